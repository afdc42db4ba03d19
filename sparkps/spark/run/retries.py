"""The one retry loop: it tries work again after a loss, within a budget and as far as it can restart things.

| Loop | Scope |
|---|---|
| `map_partitions`, and a run without checkpoints | the workers |
| A run with checkpoints | all: new shards load the last checkpoint |
| A fit that starts its own store, around its run | all: the fit starts over |
| A run inside a Spark Connect stage | nothing, since a task can't start tasks |
| The Spark Connect client, around that stage | all: the stage runs again |

A loss that is beyond a loop's scope is raised as it is, for the loop around it. A loop that has spent its budget raises
`GaveUp`, which no other loop catches, and which `as_user_error` turns into the error that the user sees.
"""

import contextlib
import enum
import logging
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sparkps.errors import LostError, ShardLostError
from sparkps.settings import Settings

Result = TypeVar("Result")
LossError = LostError | ShardLostError
_log = logging.getLogger("sparkps")
MAX_MEETINGS = 3  # tries to get all workers up at once
_MAX_PAUSE_SECONDS = 30.0  # after the first of those; long enough for an executor to start
_MAX_LOSSES_AT_ONE_POINT = 3  # So many have more to do with the work than with luck.


class RestartScope(enum.IntEnum):
    """What a loss calls for, and what a loop can restart. Each includes those before it."""

    NOTHING = 0
    WORKERS = 1
    ALL = 2  # the workers and the shards


@dataclass(frozen=True)
class Retry:
    """An attempt's request for another one."""

    loss: LossError | None = None  # Without one, the next attempt is no recovery, and the caller bounds their number.
    progress: object = None  # how far the work had come, in any form that compares; None if that is unknown

    @property
    def scope(self) -> RestartScope:
        """What the loss has ended."""
        if self.loss is None:
            return RestartScope.NOTHING
        return RestartScope.ALL if isinstance(self.loss, ShardLostError) else RestartScope.WORKERS


class GaveUp(Exception):
    """A loop has no try left after this loss."""

    def __init__(self, loss: LossError, reason: str) -> None:
        super().__init__(f"{loss}\n\n{reason}")
        self.loss = loss


class RetryLoop:
    """A loop of attempts at one piece of work. `recoveries` counts the losses that it has gone on from."""

    def __init__(self, settings: Settings, scope: RestartScope) -> None:
        self.recoveries = 0
        self._budget = settings.max_recoveries
        self._scope = scope
        self._progress: list[object] = []  # at each loss

    def run(self, attempt: Callable[[RestartScope], Result | Retry]) -> Result:
        """Call `attempt` until it returns something other than a `Retry`. Its argument says what it must restart."""
        outcome = attempt(RestartScope.NOTHING)
        while isinstance(outcome, Retry):
            if outcome.loss is not None:
                if outcome.scope > self._scope:
                    raise outcome.loss
                self._spend(outcome.loss, outcome.progress)
            outcome = attempt(outcome.scope)
        return outcome

    def _spend(self, loss: LossError, progress: object) -> None:
        self._progress.append(progress)
        if self.recoveries >= self._budget:
            raise GaveUp(loss, f"Gave up after {self.recoveries} recoveries (spark.sparkps.maxRecoveries).")
        recent = self._progress[-_MAX_LOSSES_AT_ONE_POINT:]
        if progress is not None and recent.count(progress) == _MAX_LOSSES_AT_ONE_POINT:
            raise GaveUp(
                loss,
                f"Gave up after {_MAX_LOSSES_AT_ONE_POINT} losses with nothing committed in between. "
                "If workers run out of memory, use more of them, or raise spark.executor.memoryOverhead.",
            )
        self.recoveries += 1
        summary = str(loss).partition("\n")[0]
        _log.warning("sparkps: recovering, %d of %d: %s", self.recoveries, self._budget, summary)


def meeting_seconds(settings: Settings, is_last: bool) -> float:
    """Return how long to wait for slots. Of two applications that each hold half, one must give up first."""
    return settings.meeting_timeout * (1.0 if is_last else random.SystemRandom().uniform(0.5, 1.0))


def pause_seconds(settings: Settings, failures: int) -> float:
    """Return how long to leave the slots to other applications after so many failed meetings."""
    longest = min(_MAX_PAUSE_SECONDS, settings.meeting_timeout) * failures
    return random.SystemRandom().uniform(longest / 2, longest)


def back_off(settings: Settings, failures: int, idle_seconds: float = 0.0) -> None:
    """Pause after a failed meeting, so that another application can take the slots, which stay for `idle_seconds`."""
    time.sleep(min(idle_seconds, settings.meeting_timeout) + pause_seconds(settings, failures))


@contextlib.contextmanager
def as_user_error() -> Iterator[None]:
    """Around the outermost loop, raise `GaveUp` as an error of its last loss's class."""
    try:
        yield
    except GaveUp as gave_up:
        raise type(gave_up.loss)(str(gave_up)) from gave_up.loss
