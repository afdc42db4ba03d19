"""What the store knows of workers whose steps pass it by. No I/O, no waiting."""

import operator
from time import monotonic
from typing import Any, NamedTuple

from sparkps.errors import DeadlineError, LostError
from sparkps.settings import Settings
from sparkps.store.generation import GenerationState


class Heartbeat(NamedTuple):
    """What a worker that holds a shard tells the store from time to time."""

    step: int
    last_act: str
    has_moved: bool  # whether it has sent or received anything since its last heartbeat
    is_waiting: bool  # for another worker
    nbytes: int  # of its shard
    report: dict[str, Any]  # its progress report, or nothing if that hasn't changed


class Heartbeats:
    """The last heartbeat of each worker of a generation."""

    def __init__(self, state: GenerationState) -> None:
        self._state = state
        self._last: dict[int, Heartbeat] = {}
        self._stalls: dict[int, tuple[float, float]] = {}  # by rank: when its wait was first seen, and when last

    def take(self, rank: int, beat: Heartbeat) -> bool:
        """Record a heartbeat, and say whether it shows a worker that isn't holding the others up."""
        self._last[rank] = beat
        self._state.last_act[rank] = beat.last_act
        self._state.keep_report(rank, beat.report)
        if beat.is_waiting and not beat.has_moved:
            now = monotonic()
            since, _ = self._stalls.get(rank, (now, now))
            self._stalls[rank] = since, now
        else:
            self._stalls.pop(rank, None)
        return beat.has_moved or beat.is_waiting

    def check(self, settings: Settings) -> None:
        """Fail the generation if all its workers wait for each other, or if some have waited too long for the rest."""
        state = self._state
        if not self._stalls:
            return
        starts, ends = zip(*self._stalls.values(), strict=True)
        if len(self._stalls) == state.size and min(ends) - max(starts) > settings.lease:
            state.fail(LostError("the links between the workers were silent for spark.sparkps.lease"))
        elif max(map(operator.sub, ends, starts)) > settings.timeout:
            # A worker that holds the GIL sends no heartbeats, so its last one may still say that it waits.
            stalest = min(self._stalls, key=lambda rank: self._stalls[rank][1])
            awaited = [rank for rank in range(state.size) if rank not in self._stalls] or [stalest]
            state.fail(DeadlineError(state.overdue(awaited, settings.timeout, "timeout")))

    def status(self) -> dict[str, Any]:
        """Return the furthest step, or None if the workers have yet to connect, and the size of all shards."""
        beats = self._last.values()
        return {"step": max((beat.step for beat in beats), default=None), "bytes": sum(beat.nbytes for beat in beats)}
