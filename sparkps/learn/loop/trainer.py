"""The loop as a trainer: it declares the tables, and starts each worker's steps."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.store import Store
from sparkps.client.table import Table
from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.loop import resuming
from sparkps.learn.loop.best_rows import BestRows
from sparkps.learn.loop.buffers import Buffers
from sparkps.learn.loop.collecting import Collector, LoopResult
from sparkps.learn.loop.examples import Examples, HeldExamples, Loaded
from sparkps.learn.loop.gradients import ParameterSpec
from sparkps.learn.loop.mixing import workers_are_alike
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.rounding import RoundingReport
from sparkps.learn.loop.schedule import EpochSchedule
from sparkps.learn.loop.setup import CONTROL_ROWS, LoopSetup, Reporter
from sparkps.learn.loop.steps import WorkerLoop
from sparkps.learn.loop.trainable import Trainable
from sparkps.learn.trainer import Resources, Training
from sparkps.store.buffers import size_of
from sparkps.store.optim import Optimizer

PREFIX = "train/"  # of the tables that are of no use once the loop has ended
_LOCAL_STATE_BYTES = 64 << 20  # of all workers' own optimizers, or of their buffers, that a result keeps


class Inputs(NamedTuple):
    """How a worker gets at the rows."""

    load: Callable[[Iterable[Any], Worker], Loaded]
    names: list[str]  # what messages call each of the examples' matrices
    validation: Any  # None, or a broadcast or the like, whose `value` is the validation's `Reading`
    must_be_alike: bool = False  # whether to train only if the rows are well mixed among the workers


class LoopTrainer(NamedTuple):
    """The trainer of a user's own model."""

    model: Trainable
    inputs: Inputs
    plan: Plan
    workers: int
    earlier: resuming.State | None  # of a result to go on from
    reporter: Reporter | None

    def start(self, store: Store, resources: Resources) -> Training:
        """Declare a table for each parameter that the store optimizes, and the loop's own tables."""
        model = self.model
        plan = self.plan
        start = resuming.workers_start(self.earlier)
        optimizer = plan.table_optimizer(self.workers)
        stored = {} if model.own_optimizer else model.parameters
        tables = {name: self._declare(store, name, values, optimizer) for name, values in stored.items()}
        has_best = bool(plan.early_stopping and start.early_stopping)
        keyed = model.declare(store, with_rows=self.earlier is None or has_best)
        tables |= keyed
        best_rows = BestRows(store, f"{PREFIX}best/", keyed if plan.early_stopping else {}, plan.lockstep)
        if has_best:
            best_rows.start_from_tables()
        if self.earlier is not None:
            resuming.restore_tables(self.earlier, store, tables)
        specs = {name: ParameterSpec(values.shape, values.dtype) for name, values in model.parameters.items()}
        specs |= {name: ParameterSpec(table.shape, table.dtype) for name, table in keyed.items()}
        setup = LoopSetup(
            plan=plan,
            new_learner=model.learner_factory(plan),
            new_optimizer=model.own_optimizer,
            validates=self.inputs.validation is not None,
            reporter=self.reporter,
            specs=specs,
            table_names={name: table.name for name, table in tables.items()},
            buffers=Buffers(store, f"{PREFIX}buffers", model.buffer_shapes),
            control=store.array(f"{PREFIX}control", CONTROL_ROWS, dtype="int64"),
            best_rows=best_rows,
            start=start,
        )
        collect = Collector(model, store, setup, self.earlier, resources.model_limit.max_bytes // 2 or math.inf)
        return Training(_LoopWork(setup, self.inputs), collect)

    def _declare(self, store: Store, name: str, values: Array, optimizer: Optimizer | None) -> Table:
        """Declare a parameter's table: a matrix with a row for each index of its first axis, or else an array."""
        table_name = f"{PREFIX}parameter/{name}"
        options: dict[str, Any] = {"dtype": values.dtype, "optimizer": optimizer, "codec": self.plan.codec}
        if values.ndim <= 1:
            return store.array(table_name, values.size, init=values.reshape(-1), **options)
        rows = len(values)
        columns = math.prod(values.shape[1:])
        return store.matrix(table_name, rows, columns, init=values.reshape(rows, columns), **options)


class _LoopWork:
    """What each worker runs. It reads and checks its rows, and then takes its steps."""

    def __init__(self, setup: LoopSetup, inputs: Inputs) -> None:
        self._setup = setup
        self._inputs = inputs

    def __call__(self, worker: Worker, source: Iterable[Any]) -> LoopResult | None:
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
            validates = self._setup.validates and worker.rank == schedule.leader
            validation_rows = self._validation_rows(worker, examples, loaded.reports) if validates else None
            loop = WorkerLoop(self._setup, worker, examples, schedule, validation_rows)
        with worker.phase("update"):  # all that the steps don't count under another name
            loop.run()
        optimizer = loop.replica.get_state()
        if self._setup.new_optimizer is None:
            optimizer = _if_small(optimizer, worker)
        buffers = _if_small(loop.own_buffers(), worker) or {}
        validation = loop.reviewer.validation if loop.reviewer else None
        return LoopResult(loop.losses * schedule.visit_weight, validation, peaks, schedule.steps, optimizer, buffers)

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


def _if_small(state: dict[str, Any] | None, worker: Worker) -> dict[str, Any] | None:
    """Return a worker's own state, unless that of all workers would be too much for the driver."""
    return state if size_of([state]) * worker.size <= _LOCAL_STATE_BYTES else None
