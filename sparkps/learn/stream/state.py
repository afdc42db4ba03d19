"""A stream's state as of one batch: the model, in a key table and an outline, and what else a restart needs.

A *sweep* goes round the table's slots, by a few times as many as each batch touches. It drops the candidates that have
expired, and the batch's row file has the swept slots beside the touched ones. Once the sweep has gone round, the row
files from before are outdated. So no batch writes the whole model, and the files hold little more than one copy of it.
"""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.kernels.elementary import exp, log
from sparkps.learn.data.features import Features
from sparkps.learn.linear.names import NO_NAMES
from sparkps.learn.linear.scorer import FactorScorer, LinearScorer
from sparkps.learn.predictor import Predictor
from sparkps.learn.row_source import MemoryRows
from sparkps.learn.stream.examples import NO_COUNTS, KeyCounts
from sparkps.learn.stream.files import Head, StreamFiles
from sparkps.learn.stream.limits import Limits
from sparkps.learn.stream.table import KeyTable

HISTORY_BATCHES = 1000
_NO_HISTORY = pa.schema({"batchId": pa.int64(), "rows": pa.int64(), "loss": pa.float64()}).empty_table()
_SWEPT_A_TOUCHED = 3
_FEWEST_SWEPT = 4096
_MOST_FILES = 256  # of one round of the sweep
_FULL_DECAY = 800.0  # exp of minus this is 0
_NO_KEYS = np.empty(0, np.int64)
_MODEL = "model."  # before the names of the outline's tables


@dataclass
class Progress:
    """How far a stream has come."""

    batch: int = -1  # the id of the last batch that has counted
    rows: int = 0
    decayed: float = 0.0  # the sum of -log(decay) over the batches
    initialKeys: int = 0
    refittedRows: int = 0  # the first rows that the model was last fitted afresh on
    sweep: tuple[int, int] = (0, 0)  # the rounds that it has finished, and its next slot
    rowFiles: list[dict[str, Any]] = field(default_factory=list)  # each with the `sweep` after its batch


class StreamState:
    """All that a checkpoint holds.

    Attributes:
        params: The Params that a restart must have too.
        features: The stream's features, as they were described when it began.
        progress: How far it has come.
        history: The latest batches' ids, rows and losses.
        first_rows: The rows so far, while a later batch may still be fitted together with them. After that, None.
        outline: The model without any keys, or None before there is a model.
        table: What the model holds for each key.
    """

    def __init__(self, params: dict[str, Any], features: Features) -> None:
        self.params = params
        self.features = features
        self.progress = Progress()
        self.history = _NO_HISTORY
        self.first_rows: pa.Table | None = pa.table({})
        self.outline: Predictor | None = None
        self.table = KeyTable(1)
        self._admitted: int | None = None  # keys, once they have been counted
        self._changed: list[Array] = []  # the slots that the next row file must have

    @staticmethod
    def of_head(head: Head) -> "StreamState":
        """Return a saved state without its table."""
        fields = head.fields
        state = StreamState(fields["params"], Features.from_json(fields["features"]))
        state.progress = Progress(**{name: fields[name] for name in vars(state.progress)})
        state.history = head.tables["history"]
        state.first_rows = head.tables.get("firstRows")
        if described := fields["model"]:
            tables = {
                name.removeprefix(_MODEL): table for name, table in head.tables.items() if name.startswith(_MODEL)
            }
            kind = FactorScorer if described["kind"] == FactorScorer.kind else LinearScorer
            state.outline = Predictor.from_json(described, kind.from_tables(described["scorer"], tables))
        return state

    @staticmethod
    def load(files: StreamFiles) -> "StreamState":
        """Return the state as of the latest batch that has counted."""
        head = files.require_head()
        state = StreamState.of_head(head)
        if state.outline is not None:
            width = scorer_of(state.outline).rows.width
            state.table = KeyTable.from_arrow(width, head.fields["keys"], files.read_rows(head))
        return state

    def model_at(self, keys: Array) -> Predictor | None:
        """Return the part of the model that rows with these keys can change, without its names."""
        if self.outline is None:
            return None
        slots = self.table.find(_union(keys, self._pinned_keys()))
        return self._model_of(slots[slots >= 0], NO_NAMES)

    def model(self) -> Predictor | None:
        """Return a copy of the whole model."""
        if self.outline is None:
            return None
        slots = np.argsort(self.table.keys)
        return self._model_of(slots, self.table.names(slots))

    def seed(self, model: Predictor, min_count: int) -> None:
        """Begin with an initial model, whose keys count as admitted."""
        if scorer_of(model).curvature is not None:
            self.first_rows = None
        self.replace(model, NO_COUNTS)
        # The curvature is a rough count of the rows that have had the key.
        self.table["count"][:] = np.clip(self.table["curvature"][:, 0], min_count, 2**40)
        self.progress.initialKeys = len(self.table)

    def advance(self, batch: int, rows: int, loss: float, decay: float) -> None:
        """Note a batch that has rows. All curvature decays now, though a key's is only multiplied when it is read."""
        self.progress.rows += rows
        self.progress.decayed -= float(log(np.array([decay]))[0]) if decay else -_FULL_DECAY
        latest = pa.table([[batch], [rows], [loss]], schema=_NO_HISTORY.schema)
        self.history = pa.concat_tables([self.history[1 - HISTORY_BATCHES :], latest]).combine_chunks()

    def replace(self, model: Predictor, counted: KeyCounts) -> None:
        """Take a whole model in the place of the present one."""
        self.table = KeyTable(scorer_of(model).rows.width)
        self._admitted = None
        self._changed = []
        self.progress.rowFiles = []
        self.update(model, None, counted, 0)

    def update(self, model: Predictor, part: Predictor | None, counted: KeyCounts, min_count: int) -> None:
        """Take a model that has continued from a `part` of this one, on rows whose keys are `counted`."""
        scorer = scorer_of(model)
        table = self.table
        curvature = scorer.curvature
        given = _NO_KEYS if part is None else scorer_of(part).keys
        curved = _NO_KEYS if curvature is None else curvature.keys
        keys = _union(given, curved, scorer.keys, scorer.names["key"].to_numpy())
        slots = table.add(keys)
        table["coefficient"][slots] = scorer.rows_of(keys)
        table["curvature"][slots] = 0 if curvature is None else curvature.rows_of(keys)
        table["decayed"][slots] = self.progress.decayed
        before = table["count"][slots]
        after = before + MemoryRows(counted.keys, counted.counts[:, None]).lookup(keys)[:, 0]
        table["count"][slots] = after
        table["seen"][slots[after > before]] = self.progress.rows
        if self._admitted is not None:
            self._admitted += int(np.count_nonzero((before < min_count) & (after >= min_count)))
        table.name(scorer.names)
        self._changed.append(slots)
        self.outline = replace(model, scorer=scorer.at_keys(_NO_KEYS))

    def commit(self, files: StreamFiles, batch: int, limits: Limits) -> None:
        """Keep the table within its limits, and make the batch count."""
        files.require_claim()
        progress = self.progress
        progress.batch = batch
        if self._changed:
            changed = self._sweep(limits)
            file = files.write_rows(batch, self.table.to_arrow(changed))
            rounds, slot = progress.sweep
            needed = [earlier for earlier in progress.rowFiles if tuple(earlier["sweep"]) > (rounds - 1, slot)]
            progress.rowFiles = [*needed, file | {"sweep": progress.sweep}]
            self._changed = []
        head = self._head()
        files.write_head(head)
        files.delete_all_but(head)

    def _sweep(self, limits: Limits) -> Array:
        """Move the sweep on, and evict. Return all slots that it has passed or that have changed."""
        table = self.table
        progress = self.progress
        if self._admitted is None:
            self._admitted = int(np.count_nonzero(table["count"] >= limits.min_count))
        rounds, start = progress.sweep
        length = max(
            _SWEPT_A_TOUCHED * sum(map(len, self._changed)), math.ceil(len(table) / _MOST_FILES), _FEWEST_SWEPT
        )
        swept = np.arange(start, min(start + length, len(table)))
        expired = limits.expired(table, swept, progress.rows, self._admitted)
        self._remove(expired[~np.isin(table.keys[expired], self._pinned_keys())], limits)
        excess = len(table) - limits.most_keys(table.width, progress.initialKeys)
        if excess > 0:
            rows = self.history["rows"][-1].as_py() if len(self.history) else 1
            pinned = table.find(self._pinned_keys())
            self._remove(limits.rarest(table, excess, progress.rows, rows, self._admitted, pinned), limits)
        progress.sweep = (rounds, start + length) if start + length < len(table) else (rounds + 1, 0)
        slots = _union(swept, *self._changed)
        return slots[slots < len(table)]

    def _remove(self, slots: Array, limits: Limits) -> None:
        assert self._admitted is not None
        self._admitted -= int(np.count_nonzero(self.table["count"][slots] >= limits.min_count))
        self._changed.append(self.table.remove(slots))

    def _pinned_keys(self) -> Array:
        """Return the keys that any batch may change: those of the curvature's dense block, and of raw numbers."""
        assert self.outline is not None
        features = self.outline.features
        numbers = np.arange(0 if features.vector else 2 * len(features.names))
        scorer = scorer_of(self.outline)
        return np.union1d(numbers, scorer.curvature.block_keys if scorer.curvature else scorer.centres.keys)

    def _model_of(self, slots: Array, names: pa.Table) -> Predictor:
        """Return the model with the keys of these slots, which are in the order of their keys."""
        assert self.outline is not None
        table = self.table
        scorer = copy.copy(scorer_of(self.outline))
        keys = table.keys[slots]
        coefficients = table["coefficient"].take(slots, axis=0)
        nonzero = coefficients.any(axis=1)
        scorer.rows = MemoryRows(keys[nonzero], coefficients[nonzero])
        scorer.names = names
        if scorer.curvature is not None:
            kept = exp(table["decayed"][slots] - self.progress.decayed)
            values = (table["curvature"].take(slots, axis=0) * kept[:, None]).astype(np.float32)
            scorer.curvature = scorer.curvature._replace(keys=keys, values=values)
        return replace(self.outline, scorer=scorer)

    def _head(self) -> Head:
        fields = {"params": self.params, "features": self.features.to_json(), "keys": len(self.table), "model": None}
        tables = {"history": self.history}
        if self.first_rows is not None:
            tables["firstRows"] = self.first_rows
        if self.outline is not None:
            data = self.outline.to_data()
            fields["model"] = {"kind": data.kind, "scorer": data.fields, **data.outer_fields}
            tables |= {_MODEL + name: table for name, table in data.tables.items()}
        return Head(fields | vars(self.progress), tables)


def scorer_of(model: Predictor) -> LinearScorer:
    """Return the scorer of a stream's model."""
    assert isinstance(model.scorer, LinearScorer)
    return model.scorer


def _union(*lists: Array) -> Array:
    """Return the lists' distinct values in order. They are mostly sorted, so this is far quicker than `np.unique`."""
    values = np.sort(np.concatenate(lists), kind="stable")
    return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))
