"""What the leading worker does after an epoch: it validates, keeps the best model, and reports to the callbacks."""

import math
import time

import numpy as np

from sparkps.client.worker import Worker
from sparkps.learn.loop.examples import Examples
from sparkps.learn.loop.replica import Replica
from sparkps.learn.loop.setup import PUSHES, STOP, EpochReport, LoopSetup
from sparkps.learn.loop.trainable import Arrays, Learner
from sparkps.learn.loop.validation import Validation

_POLL_SECONDS = 0.005


class Reviewer:
    """Reviews the epochs as they end, and has the outcome commit with the worker's next step."""

    def __init__(
        self, setup: LoopSetup, worker: Worker, learner: Learner, replica: Replica, rows: Examples | None
    ) -> None:
        """`rows` are the validation rows, if there are any."""
        self.validation = Validation(setup.plan)
        self._setup = setup
        self._worker = worker
        self._learner = learner
        self._replica = replica
        self._rows = rows
        if rows is not None and setup.plan.early_stopping:
            self.validation.rows_hash = str(rows.hashes().sum())
            if setup.start.early_stopping:
                self.validation.set_state(setup.start.early_stopping)

    def review(self, ended: int, loss: float) -> None:
        """Review the model for any of the first `ended` epochs that lack a score. `loss` is NaN if there is none."""
        validation = self.validation
        reviewed = len(validation.scores)
        if reviewed >= ended or validation.has_ended:
            return
        with self._worker.phase("validation"):
            model = self._replica.model()
            buffers = self._setup.buffers.means(self._worker.keyed_table)
            is_best = self._validate(ended, model, buffers)
            for epoch in range(reviewed + 1, ended + 1):
                validation.stopped = validation.stopped or self._report(epoch, loss, model, buffers)
            self._worker.remember(**validation.worker_state(with_best=is_best))
            if is_best:
                self._setup.best_rows.keep(self._worker)
            if validation.has_ended and not self._setup.plan.lockstep:
                self._setup.control.push(1, STOP)

    def review_the_rest(self, pushes_an_epoch: int, loss: float) -> None:
        """Review the epochs that go on ending under SSP and ASP, for as long as other workers take steps."""
        validation = self.validation
        while len(validation.scores) < self._setup.plan.epochs and not validation.has_ended:
            ended = self._await_pushes((len(validation.scores) + 1) * pushes_an_epoch) // pushes_an_epoch
            self._replica.pull()
            self.review(ended, loss)

    def _validate(self, ended: int, model: Arrays, buffers: Arrays) -> bool:
        """Score the model, and return whether it is kept as the best."""
        if self._rows is None:
            self.validation.record_unscored(ended)
            return False
        # Taking the rows by index makes a copy, which `evaluate` may change.
        rows = self._rows.take(np.arange(self._rows.size))
        tables = self._setup.best_rows.to_score(self.validation.improvements)
        return self.validation.record(self._learner.evaluate(model, buffers, tables, rows), model, buffers, ended)

    def _report(self, epoch: int, loss: float, model: Arrays, buffers: Arrays) -> bool:
        """Have the driver run any callbacks, and return whether one has asked to stop."""
        setup = self._setup
        if setup.reporter is None:
            return False
        scores = {} if math.isnan(loss) else {"loss": loss}
        scores |= {f"validation {name}": score for name, score in self.validation.scores[epoch - 1].items()}
        return setup.reporter(EpochReport(setup.plan.earlier_epochs + epoch, scores, model, buffers))

    def _await_pushes(self, count: int) -> int:
        """Return the number of all workers' pushes, once it is at least `count`."""
        with self._worker.phase("wait"):
            while (pushes := int(self._setup.control.pull(PUSHES))) < count:
                time.sleep(_POLL_SECONDS)
                self._worker.raise_if_run_ended()
        return pushes
