"""Which of a worker's rows each step covers, and how much its push weighs."""

import numpy as np

from sparkps.jit import Array
from sparkps.learn.loop.plan import Plan


class EpochSchedule:
    """The steps of an epoch. All workers take the same ones, so `worker.step` alone says where a worker is.

    An epoch has as many steps as the worker with the most rows needs. One with fewer has nothing to push in the last
    of them. With backups it goes round its rows again instead, since an idle worker would close steps ahead of the
    busy ones, and have their pushes dropped. Its pushes then weigh less, so that every row counts the same.

    Attributes:
        steps: The steps of an epoch.
        visits: The rows that this worker goes through in an epoch, with any repeats.
        visit_weight: What one of those visits counts for.
        pushes: The pushes of an epoch, by all workers together.
        leader: The rank of the first worker that has rows. It validates, and speaks for all.
    """

    def __init__(self, counts: Array, rank: int, plan: Plan) -> None:
        """Make the schedule of the worker of this rank. `counts` has every worker's number of rows."""
        longest = int(counts.max())
        has_rows = counts > 0
        self._rank = rank
        self._visits = np.where(has_rows, longest, 0) if plan.backup else counts  # by worker
        self._window_rows = min(longest, plan.window * plan.batch_size) if plan.window else longest
        self._full_steps = int(self._visits.min()) // self._window_rows  # In these, every worker's window is full.
        self._fixed_fraction = None
        if plan.backup:
            # No worker knows which others a step accepts. Of the largest ones' rows, the fractions add up to at most 1.
            self._fixed_fraction = float(counts[rank] / np.sort(counts)[plan.backup :].sum())

        windows = (self._visits + self._window_rows - 1) // self._window_rows  # by worker
        self.steps = int(windows.max())
        self.visits = int(self._visits[rank])
        self.visit_weight = int(counts[rank]) / self.visits
        self.pushes = int(windows.sum())
        self.leader = int(has_rows.argmax())

    def window(self, step: int) -> slice:
        """Return this worker's part of the step, as positions in the epoch's order of rows."""
        start = step % self.steps * self._window_rows
        return slice(min(start, self.visits), min(start + self._window_rows, self.visits))

    def fraction(self, step: int) -> float:
        """Return this worker's fraction of the rows that the step accepts."""
        if self._fixed_fraction is not None:
            return self._fixed_fraction
        step_in_epoch = step % self.steps
        if step_in_epoch < self._full_steps:
            return 1 / len(self._visits)
        remaining = np.maximum(self._visits - step_in_epoch * self._window_rows, 0)
        rows = np.minimum(remaining, self._window_rows)
        return float(rows[self._rank] / rows.sum())
