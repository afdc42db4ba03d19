"""The loop as a trainer: it declares the tables, starts each worker's steps, and collects the result."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.store import Store
from sparkps.client.table import Table
from sparkps.client.worker import Worker
from sparkps.errors import DataError, require
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.loop.best_rows import BestRows
from sparkps.learn.loop.buffers import Buffers
from sparkps.learn.loop.examples import Examples, HeldExamples, Loaded
from sparkps.learn.loop.gradients import ParameterSpec, require_finite
from sparkps.learn.loop.mixing import workers_are_alike
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.rounding import RoundingReport
from sparkps.learn.loop.schedule import EpochSchedule
from sparkps.learn.loop.steps import CONTROL_ROWS, LoopSetup, WorkerLoop
from sparkps.learn.loop.trainable import Arrays, Trainable
from sparkps.learn.loop.validation import Validation
from sparkps.learn.trainer import Resources, Training
from sparkps.store.optim import Optimizer

PREFIX = "train/"  # of the tables that are of no use once the loop has ended

History = dict[str, list[float]]  # curves by name, with a number for each epoch


class Inputs(NamedTuple):
    """How a worker gets at the rows."""

    load: Callable[[Iterable[Any], Worker], Loaded]
    names: list[str]  # what messages call each of the examples' matrices
    validation: Any  # None, or a broadcast or the like, whose `value` is the validation's `Reading`
    must_be_alike: bool = False  # whether to train only if the rows are well mixed among the workers


class _LoopResult(NamedTuple):
    losses: Array  # for each epoch: the sum of its rows' losses, and the number of those rows
    validation: Validation | None
    peaks: dict[str | None, float]  # each input's `RoundingReport.peak`


class LoopTrainer(NamedTuple):
    """The trainer of a user's own model."""

    model: Trainable
    inputs: Inputs
    plan: Plan
    workers: int

    def start(self, store: Store, resources: Resources) -> Training:
        """Declare a table for each parameter, and the loop's own tables."""
        model = self.model
        plan = self.plan
        optimizer = plan.table_optimizer(self.workers)
        tables = {name: self._declare(store, name, values, optimizer) for name, values in model.parameters.items()}
        keyed = model.declare(store)
        specs = {name: ParameterSpec(values.shape, values.dtype) for name, values in model.parameters.items()}
        specs |= {name: ParameterSpec(table.shape, table.dtype) for name, table in keyed.items()}
        setup = LoopSetup(
            plan=plan,
            new_learner=model.learner_factory(plan),
            validates=self.inputs.validation is not None,
            specs=specs,
            table_names={name: table.name for name, table in (tables | keyed).items()},
            buffers=Buffers(store, f"{PREFIX}buffers", model.buffer_shapes),
            control=store.array(f"{PREFIX}control", CONTROL_ROWS, dtype="int64"),
            best_rows=BestRows(store, f"{PREFIX}best/", keyed if plan.early_stopping else {}, plan.lockstep),
        )
        return Training(_LoopWork(setup, self.inputs), partial(self._collect, store, setup))

    def _declare(self, store: Store, name: str, values: Array, optimizer: Optimizer | None) -> Table:
        """Declare a parameter's table: a matrix with a row for each index of its first axis, or else an array."""
        require(values.size, f"parameter {name!r} is empty: its shape is {values.shape}")
        require(np.isfinite(values).all(), f"parameter {name!r} starts with NaN or infinity")
        table_name = f"{PREFIX}parameter/{name}"
        options: dict[str, Any] = {"dtype": values.dtype, "optimizer": optimizer, "codec": self.plan.codec}
        if values.ndim <= 1:
            return store.array(table_name, values.size, init=values.reshape(-1), **options)
        rows = len(values)
        columns = math.prod(values.shape[1:])
        return store.matrix(table_name, rows, columns, init=values.reshape(rows, columns), **options)

    def _collect(
        self, store: Store, setup: LoopSetup, results: list[_LoopResult | None]
    ) -> tuple[Any, History, int | None] | None:
        """Return the trained model, its history and its best epoch; or None, if the rows weren't well mixed."""
        finished = [result for result in results if result is not None]
        if not finished:
            self.model.discard(store)
            return None
        validation = next((result.validation for result in finished if result.validation), Validation(None))
        history = _history(finished, validation, self.plan)
        setup.best_rows.restore(validation.improvements)
        parameters, buffers = validation.best or _final_values(store, setup)
        for name, values in parameters.items():
            require_finite(values, f"after the last step, parameter {name!r}")
        trained = self.model.finish(parameters, buffers, finished[0].peaks)
        return trained, history, validation.best_epoch or None


def _history(results: list[_LoopResult], validation: Validation, plan: Plan) -> History:
    """Return the mean loss of each epoch, if the model gave losses, and each validation score."""
    epochs = len(validation.scores) or plan.epochs
    totals = np.asarray(sum(result.losses for result in results))
    loss_sums, rows = totals[:epochs].T
    history = {"loss": (loss_sums / rows).tolist()} if rows.all() else {}
    if validation.scores:
        for name in validation.scores[0]:
            history[f"validation {name}"] = [scores[name] for scores in validation.scores]
    return history


def _final_values(store: Store, setup: LoopSetup) -> tuple[Arrays, Arrays]:
    """Return the parameters that aren't keyed, and the buffers' means."""
    parameters = {
        name: store.table(setup.table_names[name]).pull().reshape(spec.shape)
        for name, spec in setup.specs.items()
        if not spec.is_keyed
    }
    return parameters, setup.buffers.means(store.keyed_table)


class _LoopWork:
    """What each worker runs. It reads and checks its rows, and then takes its steps."""

    def __init__(self, setup: LoopSetup, inputs: Inputs) -> None:
        self._setup = setup
        self._inputs = inputs

    def __call__(self, worker: Worker, source: Iterable[Any]) -> _LoopResult | None:
        """Train. Return None if this worker has no rows, or if the rows must be well mixed and aren't."""
        plan = self._setup.plan
        worker.resume()
        with worker.phase("load"):
            loaded = self._inputs.load(source, worker)
        for report in loaded.reports:
            report.require_fine()
        counts = self._row_counts(worker, loaded.chunks)
        if not loaded.chunks:
            return None  # A worker that has finished holds no one back.
        peaks = {name: report.peak for name, report in zip(loaded.chunks[0].inputs, loaded.reports, strict=False)}
        with worker.phase("set-up"):
            examples = HeldExamples(worker, loaded, plan)
            if self._inputs.must_be_alike and not workers_are_alike(worker, examples):
                return None
            schedule = EpochSchedule(counts, worker.rank, plan)
            loop = WorkerLoop(self._setup, worker, examples, schedule)
            validation_rows = self._validation_rows(worker, examples, loaded.reports) if loop.validation else None
        with worker.phase("update"):  # all that the steps don't count under another name
            loop.run(validation_rows)
        return _LoopResult(loop.losses * schedule.visit_weight, loop.validation, peaks)

    def _row_counts(self, worker: Worker, chunks: SpillList[Examples]) -> Array:
        """Return every worker's number of rows, once all are known to have rows of the same size."""
        sizes = np.zeros((worker.size, 1 + len(self._inputs.names)), np.int64)
        if chunks:
            sizes[worker.rank] = sum(chunk.size for chunk in chunks), *chunks[0].widths
        sizes = worker.all_reduce(sizes)
        counts, widths_by_matrix = sizes[:, 0], sizes[:, 1:].T
        if not counts.any():
            raise DataError("there are no rows to train on")
        for name, widths in zip(self._inputs.names, widths_by_matrix[:, counts > 0], strict=True):
            if widths.min() != widths.max():
                raise DataError(f"{name} has rows of different sizes, {widths.min()} and {widths.max()}")
        return counts

    def _validation_rows(
        self, worker: Worker, training_rows: HeldExamples, training_reports: list[RoundingReport]
    ) -> Examples:
        """Load the validation rows, and check them against this worker's training rows."""
        with worker.phase("validation"):
            rows, reports = self._inputs.validation.value
        if rows.widths != training_rows.widths:
            raise DataError(
                f"the validation rows have the sizes {rows.widths} for "
                f"{' and '.join(self._inputs.names)}, but the training rows have {training_rows.widths}"
            )
        for report, accepted in zip(reports, training_reports, strict=True):
            report.require_fine(accepted.peak)
        return rows
