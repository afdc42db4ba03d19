"""Learning each micro-batch exactly once.

A batch is a warm-start fit on its rows, from the part of the model that its keys touch.

A first fit settles much that later ones keep: the classes, the penalty, and which columns hold ids. A few rows would
settle those badly. So a stream without an initial model keeps its *first rows*, and fits them afresh whenever their
number has doubled or they have a new class, until they are enough.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.learn.data import classes
from sparkps.learn.data.classes import Classes
from sparkps.learn.data.targets import LabelSpec, check_class_number
from sparkps.learn.predictor import Predictor
from sparkps.learn.stream.examples import NO_COUNTS, Batch, KeyCounts, LocalBatch, Score, count_keys, score_rows
from sparkps.learn.stream.files import StreamFiles
from sparkps.learn.stream.limits import Limits
from sparkps.learn.stream.state import StreamState, scorer_of

Result = TypeVar("Result")

FIRST_ROWS = 20_000
_FIRST_BYTES = 16 << 20
_FIRST_DECAY = 0.2  # Once the first batch has lost about this much of its weight, a fit afresh would overrate it.


class Fitter(Protocol):
    """An estimator's ordinary fit."""

    def __call__(self, batch: Batch, spec: LabelSpec, initial: Predictor | None, decay: float) -> Predictor:
        """Return the model for a batch, which continues from `initial` if that is given."""


class Plan(NamedTuple):
    """How a stream is learned. It pickles."""

    spec: LabelSpec  # whose `classes` are any that were declared
    fit: Fitter
    codes: bool  # as the scorer has it
    decay: float
    limits: Limits


class _Learned(NamedTuple):
    """What a batch makes of the state. Finding it changes nothing."""

    first_rows: pa.Table | None
    model: Predictor | None = None
    counted: KeyCounts = NO_COUNTS
    part: Predictor | None = None  # that `model` has continued from; None if it is the whole


class StreamLearner:
    """The one writer of a checkpoint. One thread gives it the batches, while others may `read` its state."""

    def __init__(self, files: StreamFiles, plan: Plan) -> None:
        self._files = files
        self._plan = plan
        self._lock = threading.Lock()
        self._state: StreamState | None = None  # until it is read from the checkpoint

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamLearner, (self._files, self._plan)

    def read(self, function: Callable[[StreamState], Result]) -> Result:
        """Call a function with the state, between two batches."""
        with self._lock:
            if self._state is None:
                self._state = StreamState.load(self._files)
            return function(self._state)

    def model(self) -> Predictor | None:
        """Return a copy of the latest model."""
        return self.read(StreamState.model)

    def history(self) -> list[dict[str, Any]]:
        """Return the latest history."""
        return list(self.read(lambda state: state.history).to_pylist())

    def has_learned(self, batch_id: int) -> bool:
        """Say whether this batch has counted already. Raise unless it is the last that has, or the one after that."""
        last = self.read(lambda state: state.progress.batch)
        if batch_id not in (last, last + 1):
            raise DataError(
                f"Spark has come to batch {batch_id}, but the model in {self._files.folder} expects batch {last + 1}; "
                "a part of that checkpoint was lost or replaced, or another query uses it"
            )
        return bool(batch_id == last)

    def learn(self, batch_id: int, batch: Batch) -> None:
        """Score the next batch, learn it, and make it count. After an error, the state is as it was."""
        plan = self._plan
        state = self.read(lambda state: state)  # Only this thread changes it.
        counted = self._count(state, batch)
        part = state.model_at(counted.keys)
        score = batch.score(partial(score_rows, plan.spec, part and part.for_serving()))
        learned = self._learned(state, batch, score, counted, part) if score.rows else None
        with self._lock:
            self._state = None  # If the commit fails, the checkpoint alone knows whether the batch has counted.
            if learned is not None:
                state.advance(batch_id, score.rows, score.mean_loss, plan.decay)
                self._apply(state, learned)
            state.commit(self._files, batch_id, plan.limits)
            self._state = state

    def _count(self, state: StreamState, batch: Batch) -> KeyCounts:
        features = state.outline.features if state.outline else state.features
        return batch.key_counts(partial(count_keys, self._plan.spec, features, self._plan.codes))

    def _learned(
        self, state: StreamState, batch: Batch, score: Score, counted: KeyCounts, part: Predictor | None
    ) -> _Learned:
        plan = self._plan
        earlier = state.first_rows
        known = self._classes_of(earlier)
        found = sorted({*known, *score.classes})
        if plan.spec.classes:
            self._require_known(list(plan.spec.classes), score)
        if earlier is None or (part and len(known) != 1 and state.progress.decayed > _FIRST_DECAY):
            assert part is not None
            self._require_known(part.learned, score)
            return self._continued(state, batch, part, counted)
        check_class_number(plan.spec, found)
        if batch.table is None:
            return self._with_large_batch(state, batch, found, counted)
        rows = _joined(earlier, self._weighing(batch.table))
        are_enough = len(rows) >= FIRST_ROWS or rows.nbytes >= _FIRST_BYTES
        kept = None if are_enough else rows
        if part and found == known and not are_enough and len(rows) < 2 * state.progress.refittedRows:
            return self._continued(state, batch, part, counted)._replace(first_rows=kept)
        if not (are_enough or self._can_fit(found)):
            return _Learned(kept)
        all_rows = LocalBatch(rows)
        return _Learned(kept, self._fit_afresh(all_rows, found), self._count(state, all_rows))

    def _continued(self, state: StreamState, batch: Batch, part: Predictor, counted: KeyCounts) -> _Learned:
        """Continue from a part of the model.

        A factorization machine settles a number's centre once. That changes every key, and so takes the whole model.
        """
        plan = self._plan
        model = plan.fit(batch, plan.spec, part, plan.decay)
        if scorer_of(model).centres.to_json() == scorer_of(part).centres.to_json():
            return _Learned(None, model, counted, part)
        whole = state.model()
        return _Learned(None, plan.fit(batch, plan.spec, whole, plan.decay), counted, whole)

    def _with_large_batch(self, state: StreamState, batch: Batch, found: Classes, counted: KeyCounts) -> _Learned:
        """Fit afresh on a batch that isn't in this process, and continue from that with any first rows."""
        model = self._fit_afresh(batch, found)
        if state.first_rows:
            earlier = LocalBatch(state.first_rows)
            model = self._plan.fit(earlier, self._plan.spec, model, 1.0)
            counted = counted.plus(self._count(state, earlier))
        return _Learned(None, model, counted)

    def _fit_afresh(self, batch: Batch, found: Classes) -> Predictor:
        spec = self._plan.spec
        if not self._can_fit(found):
            raise DataError(
                f"column {spec.label!r} has had only the class {found[0]!r} so far, and a classifier needs two; "
                "give fitStream all of them as classes=[...]"
            )
        if len(found) > 1 and not spec.classes:
            spec = replace(spec, classes=in_learned_order(found, spec.positive_label))
        return self._plan.fit(batch, spec, None, 1.0)

    def _apply(self, state: StreamState, learned: _Learned) -> None:
        state.first_rows = learned.first_rows
        if learned.model is None:
            return
        if learned.part is None:
            state.replace(learned.model, learned.counted)
            state.progress.refittedRows = state.progress.rows
        else:
            state.update(learned.model, learned.part, learned.counted, self._plan.limits.min_count)

    def _can_fit(self, found: Classes) -> bool:
        """Say whether rows with these classes tell what the model's are. A 0 or a 1 implies the other."""
        return len(found) != 1 or bool(self._plan.spec.classes) or found[0] in (0, 1)

    def _classes_of(self, rows: pa.Table | None) -> Classes:
        if not (rows and self._plan.spec.max_classes):
            return []
        return sorted(set(pc.unique(rows["label"]).to_pylist()))

    def _weighing(self, rows: pa.Table) -> pa.Table:
        return rows if self._plan.spec.weight is None else rows.filter(pc.greater(rows["weight"], 0))

    def _require_known(self, learned: Classes, score: Score) -> None:
        new = sorted(value for value in score.classes if classes.position_of(learned, value) is None)
        if new:
            raise DataError(
                f"column {self._plan.spec.label!r} has the class {new[0]!r}, and the model has only "
                f"{classes.shown(learned)}; drop such rows, or begin a new stream with all of them as classes=[...]"
            )


def in_learned_order(found: Classes, positive_label: Any) -> tuple[Any, ...]:
    """Return classes in the order of a scorer's outputs: ascending, but with a positiveLabel last."""
    ordered = classes.narrowed(sorted(found))
    if positive_label is not None and classes.positive_position(ordered, positive_label) == 0:
        ordered.reverse()
    return tuple(ordered)


def _joined(earlier: pa.Table, rows: pa.Table) -> pa.Table:
    """Return a copy of both tables' rows. The types are the later one's, since a restart may have changed them."""
    if earlier:
        rows = pa.concat_tables([earlier.cast(rows.schema), rows])
    return rows.take(np.arange(len(rows))).combine_chunks()
