"""One worker's part of the loop: its steps, and what all workers do when an epoch ends."""

import math
import time
from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.loop.examples import Examples, HeldExamples
from sparkps.learn.loop.gradients import Gradient, checked_gradients, require_finite, where
from sparkps.learn.loop.joined_replica import ClippingReplica, OptimizingReplica
from sparkps.learn.loop.joining import clipped, norm_of
from sparkps.learn.loop.replica import Replica
from sparkps.learn.loop.review import Reviewer
from sparkps.learn.loop.schedule import EpochSchedule
from sparkps.learn.loop.setup import PUSHES, LoopSetup
from sparkps.learn.loop.trainable import Arrays

_REPORT_SECONDS = 0.05


class WorkerLoop:
    """One worker's training. It goes on from the worker's committed state, if there is any.

    Attributes:
        losses: For each epoch, the sum of its rows' losses, and the number of those rows.
        replica: The worker's copy of the model.
        reviewer: On the leader, if epochs are validated or reported.
    """

    def __init__(
        self,
        setup: LoopSetup,
        worker: Worker,
        examples: HeldExamples,
        schedule: EpochSchedule,
        validation_rows: Examples | None,
    ) -> None:
        """Only the leader needs `validation_rows`."""
        plan = setup.plan
        self._setup = setup
        self._plan = plan
        self._worker = worker
        self._examples = examples
        self._schedule = schedule
        self.replica = _new_replica(setup, worker, schedule)
        self._learner = setup.new_learner(worker, examples)
        self._in_gradient = worker.phase("gradient")
        self._control = worker.table(setup.control.name) if setup.reviews and not plan.lockstep else None
        self._watches_score = setup.new_optimizer is not None and setup.new_optimizer.watches_score
        self._awaits_review = plan.lockstep and bool(plan.early_stopping or setup.reporter or self._watches_score)
        self._rows_done = 0
        self._has_ended = False
        self.losses = np.zeros((plan.epochs, 2))
        self.reviewer: Reviewer | None = None
        if setup.reviews and worker.rank == schedule.leader:
            self.reviewer = Reviewer(setup, worker, self._learner, self.replica, validation_rows)
        self._start()
        self._resume(worker.recall())

    def run(self) -> None:
        """Take all remaining steps."""
        worker = self._worker
        schedule = self._schedule
        epoch = -1
        next_report = 0.0
        stop = self._has_ended
        if worker.step and not stop:  # This worker has resumed, perhaps before the last epoch was reviewed.
            stop = self._after_step(self._control.pull() if self._control else None)
        while worker.step < self._plan.epochs * schedule.steps and not stop:
            epoch = worker.step // schedule.steps
            self._step(epoch)
            now = time.monotonic()
            if now >= next_report:
                next_report = now + _REPORT_SECONDS
                self._report(epoch, worker.step + 1)
            stop = self._after_step(self.replica.clock(self._control))
        self._report(epoch, worker.step)
        if self._awaits_review and not self._has_ended:
            # All workers commit the end together, so that none goes on alone after a recovery.
            worker.remember(ended=True)
            self.replica.remember()
            worker.clock()
        if self.reviewer and not stop and not self._plan.lockstep:
            if self._plan.synchronous:
                self.reviewer.review(self._plan.epochs, _mean(self.losses[-1]))
            self.reviewer.review_the_rest(schedule.pushes, _mean(self.losses[-1]))

    def own_buffers(self) -> Arrays:
        """Return the buffers that this worker has changed."""
        return self._learner.changed_buffers(compare=True)

    def _start(self) -> None:
        """Take over from the result that training goes on from, if there is one."""
        start = self._setup.start
        own = start.own_buffers[self._worker.rank] if len(start.own_buffers) == self._worker.size else {}
        self._learner.set_buffers((start.buffers or {}) | own)
        if start.optimizers:
            state = start.optimizers[self._worker.rank % len(start.optimizers)]
            if state is not None:
                self.replica.set_state(state)

    def _resume(self, committed: dict[str, Any]) -> None:
        if not committed:
            return
        for epoch in range(self._plan.epochs):
            self.losses[epoch] = committed.get(f"loss {epoch}", 0)
        self._has_ended = committed.get("ended", False)
        self._learner.set_buffers(committed.get("buffers", {}))
        self.replica.resume(committed)
        if self.reviewer:
            self.reviewer.validation.resume(committed)

    def _step(self, epoch: int) -> None:
        """Work through this step's batches, and stage the pushes."""
        worker = self._worker
        plan = self._plan
        schedule = self._schedule
        window = schedule.window(worker.step)
        if window.start == window.stop:
            self._learner.skip_step()
            self.replica.skip_step()
            self.replica.remember()
            return
        is_first_window = self._rows_done == 0
        steps = self._setup.start.steps + worker.step
        self.replica.match_table_rate(steps if plan.synchronous else steps * schedule.pushes // schedule.steps)
        overall_epoch = plan.earlier_epochs + epoch
        for start in range(window.start, window.stop, plan.batch_size):
            with self._in_gradient:
                seed = seed_of(plan.seed, worker.rank, overall_epoch, start)
                batch = self._examples.batch(overall_epoch, start, min(start + plan.batch_size, schedule.visits))
                gradients = self._gradients(epoch, batch, seed)
            self.replica.take(gradients, last=start + plan.batch_size >= window.stop)

        self.replica.push(schedule.fraction(worker.step), schedule.visit_weight)
        self.replica.remember()
        ends_epoch = window.stop == schedule.visits
        buffers = self._learner.changed_buffers(compare=is_first_window or ends_epoch)
        worker.remember(**{f"loss {epoch}": self.losses[epoch].tolist(), "buffers": buffers})
        if ends_epoch:
            self._setup.buffers.publish(worker, buffers, self._examples.size)
        if self._control and not plan.synchronous:
            self._control.push(1, PUSHES)

    def _gradients(self, epoch: int, batch: Examples, seed: int) -> dict[str, Gradient]:
        """Run the model on one batch, add its loss to the epoch's, and return its checked gradients."""
        model = self.replica.model()
        rows = batch.size
        loss, given = self._learner.gradient(model, batch, seed)
        gradients = checked_gradients(given, self._setup.specs, self._worker)
        self.replica.overwrite(self._learner.edited(model))
        if loss is not None:
            self.losses[epoch] += _checked_loss(loss, self._worker) * rows, rows
        self._rows_done += rows
        if self._plan.max_grad_norm and not self._plan.joins_batches:
            return clipped(gradients, norm_of(gradients), self._plan.max_grad_norm)
        return gradients

    def _report(self, epoch: int, steps_done: int) -> None:
        loss = {"loss": _mean(self.losses[epoch])} if self.losses[epoch, 1] else {}
        all_steps = self._plan.epochs * self._schedule.steps
        self._worker.report(done=steps_done, total=all_steps, rows=self._rows_done, **loss)

    def _after_step(self, control: Array | None) -> bool:
        """Do what is due if an epoch has ended. Return whether to stop."""
        ended, steps_since = divmod(self._worker.step, self._schedule.steps)
        if self._plan.lockstep:
            return not steps_since and ended <= self._plan.epochs and self._end_epoch(ended)
        pushes, told_to_stop = (0, 0) if control is None else control
        if self.reviewer is None:
            return bool(told_to_stop)
        if not self._plan.synchronous:
            ended = int(pushes) // self._schedule.pushes
        ended = min(ended, self._plan.epochs - 1)  # The last epoch is reviewed on the final model.
        self.reviewer.review(ended, _mean(self.losses[ended - 1]))
        return self.reviewer.validation.has_ended or bool(told_to_stop)

    def _end_epoch(self, ended: int) -> bool:
        """End an epoch in lockstep. If its review may change what comes next, all workers wait for that."""
        reviewer = self.reviewer
        losses = self.losses[ended - 1]
        loss = _mean(self._worker.all_reduce(losses) if self._awaits_review else losses)
        if reviewer:
            reviewer.review(ended, loss)
        stop = False
        score = loss
        if self._awaits_review and self._setup.reviews:
            verdict = None
            if reviewer:
                if self._watches_score and self._setup.validates:
                    score = reviewer.validation.monitored("the scheduler")
                verdict = [reviewer.validation.has_ended, score if self._watches_score else 0.0]
            stop, score = self._worker.all_reduce(verdict, "max")
        self.replica.end_epoch(self._plan.earlier_epochs + ended, float(score) if self._watches_score else None)
        return bool(stop)


def _new_replica(setup: LoopSetup, worker: Worker, schedule: EpochSchedule) -> Replica:
    plan = setup.plan
    if setup.new_optimizer is not None:
        steps = setup.start.steps + plan.epochs * schedule.steps
        optimizer = setup.new_optimizer(steps)
        return OptimizingReplica(worker, setup.specs, setup.table_names, plan, optimizer, schedule.leader)
    kind = ClippingReplica if plan.max_grad_norm and plan.joins_batches else Replica
    return kind(worker, setup.specs, setup.table_names, plan)


def _mean(losses: Array) -> float:
    """Return the mean from a sum of losses and a number of rows, or NaN if there are no rows."""
    loss_sum, rows = losses
    return float(loss_sum / rows) if rows else math.nan


def _checked_loss(loss: Any, worker: Worker) -> float:
    """Return a batch's loss, if it is one finite number."""
    if not isinstance(loss, float):
        is_number = np.ndim(loss) == 0 and np.asarray(loss).dtype.kind in "iuf"
        if not is_number:
            raise ArgumentError(f"the loss {where(worker)} must be one number, not {loss!r:.80}")
    if not math.isfinite(loss):
        require_finite(loss, f"the loss {where(worker)}")
    return float(loss)
