"""A function's way back to its committed step after a recovery: it starts at step 0, and its pushes are ignored.

Its pulls meanwhile see the newest tables, not those that it saw at first. So it may not come back in the state that it
had. Where that shows, in what it remembers, in an early return or in an error, the replay has failed. A function whose
loop is written on `worker.step` can then start at its committed step instead. A trial call tells whether it is: called
at a step far beyond that one, such a function returns without a clock.
"""

from enum import Enum
from typing import Any

import numpy as np

from sparkps.errors import WorkerError
from sparkps.store.resume_state import WorkerStart

_ADVICE = (
    "While a function replays its steps, pulls give the newest tables. Call worker.resume() first, so that it starts "
    "at its committed step, and write its loop on worker.step and worker.recall()"
)
TRIAL_STEPS = 1_000_000  # beyond the committed step; not more, since a function may count up to its step


class StartMode(Enum):
    """Where a generation of workers starts its function."""

    REPLAY = "at step 0"
    TRIAL = "beyond its last step, with no effect on the run"
    RESUME = "at the committed step"


class ReplayError(WorkerError):
    """A function has come back to its committed step in another state than it had, or can't come back."""

    def __init__(self, rank: int, step: int, reason: str, advice: str = _ADVICE) -> None:
        super().__init__(f"worker {rank} can't go on from step {step} after a loss: {reason}. {advice}")


class Replay:
    """One worker's replay of the steps that it had committed."""

    def __init__(self, rank: int, start: WorkerStart) -> None:
        self._rank = rank
        self._start = start
        self._skips = dict(start.skips)  # from each late step, to the one that followed it
        self._worker_state: dict[str, Any] = {}
        self.recalled = False  # whether the function's state or its result may rest on the replayed worker state

    def recall(self, started: bool) -> dict[str, Any]:
        """Return the worker state from the steps that have been replayed.

        A function that asks before it has `started` takes its state from the answer. One that asks later will ask
        again, and then get the committed worker state, unless it has no step left to take.
        """
        if not started or self._start.finished:
            self.recalled = True
        return self._worker_state

    def end_step(self, step: int, remembered: dict[str, Any]) -> int:
        """Take what a replayed step has remembered, and return the step that followed it at first."""
        if step not in self._skips:  # A straggler's step was dropped, with what it had remembered.
            self._worker_state.update(remembered)
        return self._skips.get(step, step + 1)

    def check_state(self, committed: dict[str, Any]) -> None:
        """Raise unless the replay has remembered what the first pass did."""
        for name in sorted(committed.keys() | self._worker_state.keys()):
            if not _same(committed.get(name), self._worker_state.get(name)):
                raise ReplayError(self._rank, self._start.step, f"it remembered another value of {name!r} than before")

    def check_return(self, step: int, result: Any) -> None:
        """Raise if the function has returned before its committed step, unless nothing depends on that."""
        if self._start.finished:  # Its last pushes may have taken a step of their own.
            early = result is not None and self._skips.get(step, step + 1) < self._start.step
        else:
            early = step < self._start.step
        if early:
            raise ReplayError(self._rank, self._start.step, f"it returned in step {step}")


def _same(first: Any, second: Any) -> bool:
    """Say whether two remembered values are the same. NaN equals NaN."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, np.ndarray | float) and isinstance(second, np.ndarray | float):
        return np.array_equal(first, second, equal_nan=True)
    return type(first) is type(second) and bool(first == second)
