"""Moving a model's keys to where a fit with further or reordered columns has them. `entries.py` defines the keys."""

import copy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.linear.curvature import Curvature
from sparkps.learn.linear.names import CODES, NO_NAMES, number_keys
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.row_source import MemoryRows


class _Moves:
    """Where each key goes. A hashed key stays as it is unless the model has the string behind it."""

    def __init__(self, old: Features, new: Features, positions: Array, names: pa.Table) -> None:
        before = np.arange(len(positions))
        after = positions
        self.names = names
        if old.vector is None:
            before = _plain_keys(before, len(old.names))
            after = _plain_keys(positions, len(new.names))
            self.names = _moved_names(names, old, positions)
        self._index = KeyIndex.of(np.concatenate([before, names["key"].to_numpy()]))
        self._keys = np.concatenate([after, self.names["key"].to_numpy()])

    def of(self, keys: Array) -> tuple[Array, Array]:
        """Return the new keys in ascending order, and the index that each had among these `keys`."""
        found = self._index.find(keys)
        moved = np.where(found >= 0, self._keys[found], keys)
        order = np.argsort(moved)
        return moved[order], order

    def by_key(self, numbers: ByKey) -> ByKey:
        """Return the same numbers under the new keys."""
        keys, indices = self.of(numbers.keys)
        return ByKey(keys, numbers.values[indices])


def can_reorder(scorer: LinearScorer, features: Features) -> bool:
    """Say whether a model's columns can take other positions. Hashed keys then need the strings behind them."""
    if scorer.parts or features.vector:
        return not scorer.parts
    width = len(features.names)
    movable = np.append(_plain_keys(np.arange(width), width), scorer.names["key"].to_numpy())
    return bool(np.isin(scorer.keys, movable).all())


def rekeyed(scorer: LinearScorer, old: Features, new: Features, positions: Array) -> LinearScorer:
    """Return the same model for the `new` features, in which each of the `old` ones has one of these `positions`."""
    if scorer.parts:
        raise scorer.parts.refusal("adding a column", "give only the initial model's columns, or ")
    columns = np.arange(old.reported)
    require(
        np.array_equal(positions[columns], columns) or can_reorder(scorer, old),
        f"the initial model was saved without its strings, so featuresCols must start with {old.column_names}",
    )
    moves = _Moves(old, new, positions, scorer.names)
    keys, indices = moves.of(scorer.keys)
    moved = copy.copy(scorer)
    moved.rows = MemoryRows(keys, scorer.coefficients[indices])
    moved.names = moves.names.sort_by("key")
    moved.centres = moves.by_key(scorer.centres)
    moved.baseline = moves.by_key(scorer.baseline)
    if scorer.curvature is not None:
        numbers = np.array(new.of_form(Form.NUMBER) if new.vector is None else list(new.names), np.int64)
        moved.curvature = _moved_curvature(scorer.curvature, moves, positions, np.setdiff1d(numbers, positions))
    return moved


def _plain_keys(positions: Array, width: int) -> Array:
    """Return the keys of these raw features that aren't hashes: for their numbers, missing numbers and small codes."""
    codes = 2 * width + CODES * positions[:, None] + np.arange(CODES)
    return np.concatenate([positions, width + positions, codes.ravel()])


def _moved_names(names: pa.Table, old: Features, positions: Array) -> pa.Table:
    """Return the names, in their order, with the keys and the positions that they now have."""
    columns = names["column"].to_numpy()
    keys = np.empty(len(names), np.int64)
    numbers = old.of_form(Form.NUMBER)
    for column in np.unique(columns).tolist():
        own = columns == column
        values = names["value"].filter(own).combine_chunks()
        if column in numbers:  # a factorization machine's ids
            origin = old.origins.get(column)
            ids = values.cast(pa.float64()) if origin is None else pc.subtract(values.cast(pa.int64()), origin)
            keys[own] = number_keys(ids.to_numpy(), int(positions[column]))
        else:
            keys[own] = text_keys(values, int(positions[column]))
    return pa.table([keys, positions[columns], names["value"]], NO_NAMES.schema.names).cast(NO_NAMES.schema)


def _moved_curvature(curvature: Curvature, moves: _Moves, positions: Array, added: Array) -> Curvature:
    """Return the curvature under the new keys."""
    keys, indices = moves.of(curvature.keys)
    block_keys, block_indices = moves.of(curvature.block.keys)
    return curvature._replace(
        keys=keys,
        values=curvature.values[indices],
        block=curvature.block.at_keys(curvature.block.keys[block_indices])._replace(keys=block_keys),
        seen=curvature.seen._replace(id_columns=tuple(positions[list(curvature.seen.id_columns)].tolist())),
        centres=moves.by_key(curvature.centres),
        magnitudes=moves.by_key(curvature.magnitudes),
        unread=np.union1d(positions[curvature.unread], added),
    )
