"""One worker's part of the loop: its steps and, on one of the workers, the validation after each epoch."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.table import Table
from sparkps.client.worker import Worker
from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.loop.best_rows import BestRows
from sparkps.learn.loop.buffers import Buffers
from sparkps.learn.loop.examples import Examples, HeldExamples
from sparkps.learn.loop.gradients import Gradient, ParameterSpec, checked_gradients, require_finite, where
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.replica import Replica
from sparkps.learn.loop.schedule import EpochSchedule
from sparkps.learn.loop.trainable import LearnerFactory
from sparkps.learn.loop.validation import Validation

CONTROL_ROWS = 2
_PUSHES, _STOP = range(CONTROL_ROWS)  # the pushes so far, which count epochs under SSP and ASP; and whether to stop
_POLL_SECONDS = 0.005
_REPORT_SECONDS = 0.05


class LoopSetup(NamedTuple):
    """What all workers share: the options, the model's code and the tables. It holds none of the model's values."""

    plan: Plan
    new_learner: LearnerFactory
    validates: bool
    specs: dict[str, ParameterSpec]  # by parameter
    table_names: dict[str, str]  # by parameter
    buffers: Buffers
    best_rows: BestRows
    control: Table  # The driver's handle. Its writes apply at once, so that outside lockstep no step can drop them.


class WorkerLoop:
    """One worker's training. It goes on from the worker's committed state, if there is any.

    Attributes:
        losses: For each epoch, the sum of its rows' losses, and the number of those rows.
        validation: The scores so far, on the worker that validates.
    """

    def __init__(self, setup: LoopSetup, worker: Worker, examples: HeldExamples, schedule: EpochSchedule) -> None:
        plan = setup.plan
        self._setup = setup
        self._plan = plan
        self._worker = worker
        self._examples = examples
        self._schedule = schedule
        self._replica = Replica(worker, setup.specs, setup.table_names, plan)
        self._learner = setup.new_learner(worker, examples)
        self._in_gradient = worker.phase("gradient")
        self._counts_pushes = setup.validates and not plan.synchronous
        self._control = None  # this worker's own handle, where the loop needs the table
        if self._counts_pushes or plan.early_stopping:
            self._control = worker.table(setup.control.name)
        self._rows_done = 0
        self._validation_rows: Examples | None = None
        self.losses = np.zeros((plan.epochs, 2))
        self.validation: Validation | None = None
        if setup.validates and worker.rank == schedule.validator:
            self.validation = Validation(plan.early_stopping)
        self._resume(worker.recall())

    def run(self, validation_rows: Examples | None) -> None:
        """Take all remaining steps. Only the worker that has a `validation` needs `validation_rows`."""
        worker = self._worker
        schedule = self._schedule
        self._validation_rows = validation_rows
        epoch = -1
        next_report = 0.0
        stop = False
        if worker.step:  # This worker has resumed, perhaps before it had validated the last step.
            stop = self._after_step(self._control.pull() if self._control else None)
        while worker.step < self._plan.epochs * schedule.steps and not stop:
            epoch = worker.step // schedule.steps
            self._step(epoch)
            now = time.monotonic()
            if now >= next_report:
                next_report = now + _REPORT_SECONDS
                self._report(epoch, worker.step + 1)
            stop = self._after_step(self._replica.clock(self._control))
        self._report(epoch, worker.step)
        if self.validation and not stop:
            self._validate_the_rest(self.validation)

    def _resume(self, committed: dict[str, Any]) -> None:
        if not committed:
            return
        for epoch in range(self._plan.epochs):
            self.losses[epoch] = committed.get(f"loss {epoch}", 0)
        self._learner.set_buffers(committed.get("buffers", {}))
        self._replica.resume(committed)
        if self.validation:
            self.validation.resume(committed)

    def _step(self, epoch: int) -> None:
        """Work through this step's batches, and stage the pushes."""
        worker = self._worker
        schedule = self._schedule
        window = schedule.window(worker.step)
        if window.start == window.stop:
            self._learner.skip_step()
            return
        is_first_window = self._rows_done == 0
        updates = worker.step if self._plan.synchronous else worker.step * schedule.pushes // schedule.steps
        self._replica.match_table_rate(updates)
        batch_size = self._plan.batch_size
        for start in range(window.start, window.stop, batch_size):
            with self._in_gradient:
                seed = seed_of(self._plan.seed, worker.rank, epoch, start)
                batch = self._examples.batch(epoch, start, min(start + batch_size, schedule.visits))
                gradients = self._gradients(epoch, batch, seed)
            self._replica.take(gradients, last=start + batch_size >= window.stop)

        self._replica.push(schedule.fraction(worker.step), schedule.visit_weight)
        self._replica.remember()
        ends_epoch = window.stop == schedule.visits
        buffers = self._learner.changed_buffers(compare=is_first_window or ends_epoch)
        worker.remember(**{f"loss {epoch}": self.losses[epoch].tolist(), "buffers": buffers})
        if ends_epoch:
            self._setup.buffers.publish(worker, buffers, self._examples.size)
        if self._control and self._counts_pushes:
            self._control.push(1, _PUSHES)

    def _gradients(self, epoch: int, batch: Examples, seed: int) -> dict[str, Gradient]:
        """Run the model on one batch, add its loss to the epoch's, and return its checked gradients."""
        model = self._replica.model()
        rows = batch.size
        loss, given = self._learner.gradient(model, batch, seed)
        gradients = checked_gradients(given, self._setup.specs, self._worker)
        self._replica.overwrite(self._learner.edited(model))
        if loss is not None:
            self.losses[epoch] += _checked_loss(loss, self._worker) * rows, rows
        self._rows_done += rows
        return gradients

    def _report(self, epoch: int, steps_done: int) -> None:
        loss_sum, rows = self.losses[epoch]
        loss = {"loss": loss_sum / rows} if rows else {}
        all_steps = self._plan.epochs * self._schedule.steps
        self._worker.report(done=steps_done, total=all_steps, rows=self._rows_done, **loss)

    def _after_step(self, control: Array | None) -> bool:
        """Validate, if an epoch other than the last has ended. Return whether to stop."""
        pushes, told_to_stop = (0, 0) if control is None else control
        if self.validation is None:
            return bool(told_to_stop)
        schedule = self._schedule
        ended = self._worker.step // schedule.steps if self._plan.synchronous else pushes // schedule.pushes
        self._validate(self.validation, min(ended, self._plan.epochs - 1))
        return self.validation.exhausted or bool(told_to_stop)

    def _validate(self, validation: Validation, ended: int) -> None:
        """Score the model for any of the first `ended` epochs that lack a score."""
        if len(validation.scores) >= ended or validation.exhausted:
            return
        assert self._validation_rows is not None
        setup = self._setup
        with self._worker.phase("validation"):
            model = self._replica.model()
            buffers = setup.buffers.means(self._worker.keyed_table)
            # Taking the rows by index makes a copy, which `evaluate` may change.
            rows = self._validation_rows.take(np.arange(self._validation_rows.size))
            tables = setup.best_rows.to_score(validation.improvements)
            scores = self._learner.evaluate(model, buffers, tables, rows)
            is_best = validation.record(scores, model, buffers, int(ended))
            self._worker.remember(**validation.worker_state(with_best=is_best))
            if is_best:
                setup.best_rows.keep(self._worker)
            if validation.exhausted:
                control = self._control if self._plan.lockstep and self._control else setup.control
                control.push(1, _STOP)

    def _validate_the_rest(self, validation: Validation) -> None:
        """Score the last epoch. Under SSP and ASP, epochs go on ending for as long as other workers take steps."""
        epochs = self._plan.epochs
        if self._plan.synchronous:
            self._validate(validation, epochs)
        while len(validation.scores) < epochs and not validation.exhausted:
            ended = self._await_epoch(len(validation.scores) + 1)
            self._replica.pull()
            self._validate(validation, ended)

    def _await_epoch(self, epoch: int) -> int:
        """Return the number of epochs that have ended, once it is at least `epoch`."""
        with self._worker.phase("wait"):
            while True:
                ended = int(self._setup.control.pull(_PUSHES)) // self._schedule.pushes
                if ended >= epoch:
                    return ended
                time.sleep(_POLL_SECONDS)
                self._worker.raise_if_run_ended()


def _checked_loss(loss: Any, worker: Worker) -> float:
    """Return a batch's loss, if it is one finite number."""
    if not isinstance(loss, float):
        is_number = np.ndim(loss) == 0 and np.asarray(loss).dtype.kind in "iuf"
        if not is_number:
            raise ArgumentError(f"the loss {where(worker)} must be one number, not {loss!r:.80}")
    if not math.isfinite(loss):
        require_finite(loss, f"the loss {where(worker)}")
    return float(loss)
