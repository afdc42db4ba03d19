"""Learning each micro-batch exactly once.

A batch is a warm-start fit on its rows, from the part of the model that its keys touch.

A first fit settles much that later ones keep: the classes, the penalty, and which columns hold ids. A few rows would
settle those badly. So a stream without an initial model keeps its *first rows*, and fits them afresh whenever their
number has doubled or they have a new class, until they are enough. The first fit from an initial model without a
curvature chooses how far to trust that model, so it waits for a few hundred rows.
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
_TRUSTING_ROWS = 200
_FIRST_DECAY = 0.2  # Once the first batch has lost about this much of its weight, a fit afresh would overrate it.


class Fitter(Protocol):
    """An estimator's ordinary fit."""

    def __call__(self, batch: Batch, spec: LabelSpec, initial: Predictor | None, **params: Any) -> Predictor:
        """Return the model for a batch, which continues from any `initial` one. `params` replace the estimator's."""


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
        spec = self._plan.spec
        if spec.classes:
            self._require_known(list(spec.classes), score)
        if part is None or self._may_refit(state):
            return self._with_first_rows(state, batch, score, counted, part)
        self._require_known(part.learned, score)
        if state.first_rows is not None and not state.progress.refittedRows:
            return self._without_curvature(state, batch, counted)
        return self._continued(state, partial(self._plan.fit, batch, spec), part, counted)

    def _may_refit(self, state: StreamState) -> bool:
        """Say whether the model comes from first rows that the stream still has, and that have hardly decayed."""
        if state.first_rows is None or not state.progress.refittedRows:
            return False
        return state.progress.decayed <= _FIRST_DECAY or len(self._classes_of(state.first_rows)) == 1

    def _continued(
        self, state: StreamState, fit: Callable[[Any], Predictor], part: Any, counted: KeyCounts
    ) -> _Learned:
        """Continue from a part of the model.

        A factorization machine settles a number's centre once. That changes every key, and so takes the whole model.
        """
        model = fit(part)
        if scorer_of(model).centres.to_json() == scorer_of(part).centres.to_json():
            return _Learned(None, model, counted, part)
        whole = state.model()
        return _Learned(None, fit(whole), counted, whole)

    def _with_first_rows(
        self, state: StreamState, batch: Batch, score: Score, counted: KeyCounts, part: Predictor | None
    ) -> _Learned:
        """Add a batch to the first rows, and fit those afresh if that is due."""
        spec = self._plan.spec
        known = self._classes_of(state.first_rows)
        found = sorted({*known, *score.classes})
        check_class_number(spec, found)
        if batch.table is None:
            model = self._and_first_rows(state, self._fit_afresh(batch, found))
            return _Learned(None, model, self._with_first_counts(state, counted))
        rows = self._joined(state.first_rows, batch.table)
        are_enough = len(rows) >= FIRST_ROWS or rows.nbytes >= _FIRST_BYTES
        kept = None if are_enough else rows
        is_due = are_enough or found != known or len(found) == 1 or len(rows) >= 2 * state.progress.refittedRows
        if not is_due:
            return self._continued(state, partial(self._plan.fit, batch, spec), part, counted)._replace(first_rows=kept)
        if not (are_enough or self._can_fit(found)):
            return _Learned(kept)
        all_rows = LocalBatch(rows)
        # A fit on one class would be certain of it. Without iterations, it leaves each other class half a row.
        params = {"maxIter": 0} if len(found) == 1 and not are_enough else {}
        return _Learned(kept, self._fit_afresh(all_rows, found, **params), self._count(state, all_rows))

    def _without_curvature(self, state: StreamState, batch: Batch, counted: KeyCounts) -> _Learned:
        """Continue from an initial model that has no curvature, once the rows can show how far to trust it."""
        fit = partial(self._plan.fit, spec=self._plan.spec)
        counted = self._with_first_counts(state, counted)
        part = state.model_at(counted.keys)
        if batch.table is None:
            return self._continued(
                state, lambda start: self._and_first_rows(state, fit(batch, initial=start)), part, counted
            )
        rows = self._joined(state.first_rows, batch.table)
        if len(rows) < _TRUSTING_ROWS:
            return _Learned(rows)
        return self._continued(state, lambda start: fit(LocalBatch(rows), initial=start), part, counted)

    def _and_first_rows(self, state: StreamState, model: Predictor) -> Predictor:
        """Continue from the model of a large batch with any first rows, which couldn't join that batch."""
        if not state.first_rows:
            return model
        return self._plan.fit(LocalBatch(state.first_rows), self._plan.spec, model, decay=1.0)

    def _with_first_counts(self, state: StreamState, counted: KeyCounts) -> KeyCounts:
        return counted.plus(self._count(state, LocalBatch(state.first_rows)))

    def _fit_afresh(self, batch: Batch, found: Classes, **params: Any) -> Predictor:
        spec = self._plan.spec
        if not self._can_fit(found):
            raise DataError(
                f"column {spec.label!r} has had only the class {found[0]!r} so far, and a classifier needs two; "
                "give fitStream all of them as classes=[...]"
            )
        if len(found) > 1 and not spec.classes:
            spec = replace(spec, classes=in_learned_order(found, spec.positive_label))
        return self._plan.fit(batch, spec, None, **params)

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

    def _joined(self, earlier: pa.Table, rows: pa.Table) -> pa.Table:
        """Return a copy of both tables' rows that count. Their types are the later one's, as after a restart."""
        if self._plan.spec.weight is not None:
            rows = rows.filter(pc.greater(rows["weight"], 0))
        if earlier:
            rows = pa.concat_tables([earlier.cast(rows.schema), rows])
        return rows.take(np.arange(len(rows))).combine_chunks()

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
