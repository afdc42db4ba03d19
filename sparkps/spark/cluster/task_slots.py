"""What sizing a fit asks of a cluster, in a session of either kind, and the errors for one that has too few slots."""

import abc
import logging
import math
import time

from sparkps.errors import ArgumentError, SlotsError
from sparkps.spark.cluster.properties import Capacity

_log = logging.getLogger("sparkps")
_SHORTFALL_SECONDS = 600.0  # after slots have failed to come, in which no default waits as long again


class TaskSlots(abc.ABC):
    """A cluster's task slots.

    Attributes:
        capacity: What its properties say.
        lacks_routes: Whether workers have failed to reach each other.
    """

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.lacks_routes = False
        self._fell_short_at = -math.inf
        self._waited_in_vain = 0.0  # seconds

    @abc.abstractmethod
    def usable(self) -> int:
        """Return how many workers could run now, if other runs were done. It is at least 1."""

    @abc.abstractmethod
    def ceiling(self) -> int:
        """Return how many could run once all executors have come that the cluster has promised, or may add."""

    @abc.abstractmethod
    def check(self, workers: int, shards: int = 0) -> None:
        """Refuse workers and new barrier shards that could never run."""

    @abc.abstractmethod
    def gather(self, wanted: int, seconds: float) -> int:
        """Have the cluster bring so many slots, and wait for them. Return how many of them there are in the end."""

    def gather_up_to(self, wanted: int, seconds: float) -> int:
        """Return how many of the `wanted` slots there are after a wait, and at least 1. Say so if that is fewer.

        There is no wait if one that was as long has lately been in vain.
        """
        if time.monotonic() < self._fell_short_at + _SHORTFALL_SECONDS and seconds <= self._waited_in_vain:
            came = min(wanted, self.usable())
            if came < wanted:
                _log.warning("sparkps: going on with %d of %d task slots, since lately no more have come", came, wanted)
            return came
        came = self.gather(wanted, seconds)
        if came < wanted:
            self.note_shortfall(self.shortage(wanted, came, seconds), seconds)
        return max(1, came)

    def note_shortfall(self, error: SlotsError, seconds: float) -> None:
        """Say why a fit or a run goes on with fewer workers than it had chosen, after a wait of so many seconds."""
        self._fell_short_at = time.monotonic()
        self._waited_in_vain = seconds
        _log.warning("sparkps: going on with fewer workers, since %s", error)

    def shortage(self, wanted: int, came: int, seconds: float) -> SlotsError:
        """Return the error for slots that haven't come."""
        message = (
            f"only {max(0, came)} of {wanted} task slots came within {seconds:.3g} s "
            "(spark.sparkps.meetingTimeout). The cluster may have no room, or another application may hold it; "
            "fewer workers (numWorkers) need less"
        )
        if self.capacity.ratio < 1:
            message += f". spark.dynamicAllocation.executorAllocationRatio is {self.capacity.ratio:g}; try 1"
        return SlotsError(message)

    def too_few(self, workers: int, shards: int, slots: int) -> ArgumentError:
        """Return the error for a cluster whose `slots` could never hold so many workers and barrier shards."""
        wanted = [
            f"{count} {noun}s" if count > 1 else f"{count} {noun}"
            for count, noun in ((workers, "worker"), (shards, "barrier shard"))
            if count
        ]
        limit = f" at {self.capacity.limited_by}" if self.capacity.elastic else ""
        return ArgumentError(
            f"{' and '.join(wanted)} need {workers + shards} task slots at once, but the cluster has {slots}{limit}; "
            "ask for fewer, or add executors"
        )
