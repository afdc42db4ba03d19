"""A worker's heartbeats, which tell the store how it does, and bring back word of a failure or of a snapshot."""

import contextlib
import threading
from collections.abc import Callable

from sparkps.client.assignment import Assignment
from sparkps.client.client import Client
from sparkps.errors import SparkPSError
from sparkps.store import protocol
from sparkps.store.heartbeats import Heartbeat

_SECONDS = 0.1  # between two heartbeats, as often as the driver looks
_FEW_WORKERS = 8  # More workers take turns, so that the store hears no more often than from so many.
_MOST_SECONDS = 2.0


class HeartbeatThread:
    """A thread that sends what `sample` returns, so that no step waits for the store.

    It calls `interrupt` when the generation has failed, or the store is gone.
    """

    def __init__(
        self,
        assignment: Assignment,
        rank: int,
        size: int,
        sample: Callable[[], Heartbeat],
        interrupt: Callable[[], None],
    ) -> None:
        self._client = Client(assignment.address, assignment.local)
        self._generation = assignment.job
        self._rank = rank
        self._seconds = min(_SECONDS * max(1, size / _FEW_WORKERS), _MOST_SECONDS)
        self._sample = sample
        self._interrupt = interrupt
        self._snapshot_is_due = False
        self._beating = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="sparkps-heartbeat", daemon=True)
        self._thread.start()

    @property
    def snapshot_is_due(self) -> bool:
        """Whether the store has asked for a snapshot."""
        return self._snapshot_is_due

    def snapshot_taken(self) -> None:
        """Forget the request, also one in an answer that is still on its way."""
        with self._beating:
            self._snapshot_is_due = False

    def close(self) -> None:
        """End the thread."""
        self._closed.set()
        self._client.interrupt()
        self._thread.join()

    def _beat(self) -> None:
        with contextlib.closing(self._client), contextlib.suppress(SparkPSError):
            try:
                while not self._closed.is_set():
                    with self._beating:
                        operation = protocol.heartbeat(self._generation, self._rank, self._sample())
                        self._snapshot_is_due = self._client.ask_coordinator(operation)
                    self._closed.wait(self._seconds)
            except BaseException:  # Without heartbeats, nothing would end a wait for another worker.
                self._interrupt()
                raise
