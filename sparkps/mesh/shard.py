"""The shard in a worker. Its own worker commits to it, and any worker may read it."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sparkps.client.checks import scan_floats
from sparkps.errors import ArgumentError, ClosedError
from sparkps.jit import Array
from sparkps.settings import Settings
from sparkps.store import changes, protocol, trials
from sparkps.store.changes import Change, StagedPush
from sparkps.store.clock import NO_WRITER
from sparkps.store.collectives import CombinerState, run_on_shard
from sparkps.store.generation import MAX_SPANS
from sparkps.store.local_tables import LocalTables
from sparkps.store.monitor import Monitor
from sparkps.store.partition import Partition
from sparkps.store.table_server import TableServer
from sparkps.store.value_bounds import PushBound

_READS = (protocol.pull, protocol.items, protocol.changes, protocol.stats, protocol.apply, protocol.visit)


class WorkerShard:
    """Shard number `index` of `count`, and the `Service` through which other workers read it.

    It changes only within a round, when all workers are in that round. A commit that it refuses ends the generation,
    and the store takes no rows from a generation that has failed. So it needs neither a log nor a vote.

    Attributes:
        memory: What combiners get.
        worker_state: What its worker has remembered, in the steps that have ended.
    """

    def __init__(self, index: int, count: int, settings: Settings) -> None:
        self.index = index
        self.count = count
        self.settings = settings
        self.tables = LocalTables(index, count, settings.max_table_bytes)
        self.memory = CombinerState({})
        self.worker_state: dict[str, Any] = {}
        self._monitor = Monitor()
        self.lock = self._monitor.lock  # It guards the tables, since a pull may add rows.
        server = TableServer(self._monitor, self.tables, settings)
        self._handlers = {read.__name__: getattr(server, read.__name__) for read in _READS}
        self._handlers[protocol.recall.__name__] = lambda *_: dict(self.worker_state)
        self._aggregation = 0  # nanoseconds
        self._spans: list[tuple[int, int]] = []

    # What other workers ask

    def handle(self, client_id: str, operations: Sequence[Any]) -> list[Any]:
        """Answer a worker's reads."""
        if any(name not in self._handlers for name, *_ in operations):
            raise ArgumentError('with placement="workers", a handle from worker.table works only in that worker')
        with self.lock:
            self._monitor.check_open()
            return [self._handlers[name](client_id, *arguments) for name, *arguments in operations]

    def disconnect(self, client_id: str) -> None:
        """Do nothing, since a reader leaves nothing behind."""

    def close(self) -> None:
        """Free the tables and the memory, and answer every read with an error from here on."""
        with self.lock:
            self._monitor.stop(ClosedError("the worker that held this shard has ended"))
            self.tables.clear()
            self.memory = CombinerState({})

    # What its own worker does

    def adopt(self, partition: Partition) -> None:
        """Add a partition that has been loaded."""
        with self.lock:
            self.tables.adopt(partition, 0)

    def run(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Return `fn(memory, *arguments)`."""
        with self.aggregating():
            return run_on_shard(fn, self.memory, *arguments)

    def commit(self, staged: Sequence[Change]) -> None:
        """Apply a step's changes, or raise if their results don't fit. The caller holds the lock."""
        pushes = [change for change in staged if isinstance(change, StagedPush)]
        for push in pushes:
            partition = push.partition
            self.tables.check_growth(partition, push.push_slice.keys)
            _allow_for(partition, push.bound, [other.bound for other in pushes if other.partition is partition])
        if trials.needed(staged):
            for partition in trials.attempt(staged, NO_WRITER):
                partition.value_bound.measured = False
        changes.commit(staged, NO_WRITER)

    def commit_rows(self, partition: Partition, rows: Array, sums: Array) -> None:
        """Apply one update to distinct rows of floats, and raise if it doesn't fit. The caller holds the lock."""
        _, largest = scan_floats(sums)
        bound = PushBound(largest, False)
        _allow_for(partition, bound, [bound])
        needs_check = partition.value_bound.is_careful_at(partition.updates + 1)
        with np.errstate(all="ignore"):
            partition.commit_rows(rows, sums)
        if needs_check and not np.isfinite(partition.cells[rows]).all():
            raise trials.not_finite_error(partition.spec)

    @contextlib.contextmanager
    def aggregating(self) -> Iterator[None]:
        """Count the block's time as the shard's."""
        started = time.perf_counter_ns()
        yield
        ended = time.perf_counter_ns()
        self._aggregation += ended - started
        if len(self._spans) < MAX_SPANS:
            self._spans.append((started, ended))

    def timings(self, origin: int) -> dict[str, Any]:
        """Return how long the shard has aggregated, and when, in nanoseconds since `origin`."""
        return {"aggregation": self._aggregation, "spans": np.array(self._spans, np.int64).reshape(-1, 2) - origin}

    def nbytes(self) -> int:
        """Return the size of what a snapshot holds of this shard."""
        with self.lock:
            return self.tables.nbytes() + sum(array.nbytes for array in list(self.memory.persistent.values()))


def _allow_for(partition: Partition, push: PushBound, step: list[PushBound]) -> None:
    """Add one of a step's pushes to a partition's bound, and make it careful if that can't vouch for them."""
    bound = partition.value_bound
    if not (bound.careful or bound.add(push)):
        bound.careful = not bound.measure(partition.cells[: partition.size], step)
