"""The part of a store's only shard that lends its tables to shards in the workers, and takes them back.

While they are away, the store has their last *snapshot*: all rows and all workers' state, as of one step. A snapshot
counts once every worker has sent its part. The last one counts only when the driver has the workers' results.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sparkps.errors import ArgumentError, LimitError, RunEndedError
from sparkps.jit import Array
from sparkps.kernels.keys import bucket_owners, group
from sparkps.settings import Settings
from sparkps.store import functions, row_pieces
from sparkps.store.generation import GenerationState
from sparkps.store.generations import Generations
from sparkps.store.heartbeats import Heartbeat, Heartbeats
from sparkps.store.local_tables import LocalTables
from sparkps.store.monitor import Monitor
from sparkps.store.partition import Partition
from sparkps.store.resume_state import SnapshotPart
from sparkps.store.row_pieces import Assembly, RowPiece
from sparkps.store.spec import TableSpec

SNAPSHOT_FRACTION = 0.25  # of `maxTableBytes`, at most, since a snapshot stays while the next arrives


class _Snapshot:
    """A snapshot that is under way. With a packed `folder`, the workers write their rows there as files."""

    def __init__(self, folder: Array | None) -> None:
        self.folder = folder
        self.partitions: dict[str, Partition] = {}
        self.assembly = Assembly(self.partitions)
        self.specs: list[TableSpec] = []
        self.parts: dict[int, SnapshotPart] = {}  # by rank
        self.nbytes = 0
        self.started = 0.0  # when the first worker began it, by `time.monotonic`


class _Loan:
    """The tables' stay with one generation of workers."""

    def __init__(self, generation: str, state: GenerationState, run_id: str) -> None:
        self.generation = generation
        self.state = state
        self.run_id = run_id
        self.heartbeats = Heartbeats(state)
        self.snapshot: _Snapshot | None = None
        self.last = _Snapshot(None)  # the one at the end of the run
        self.taken: dict[str, Any] | None = None  # what the driver has yet to learn of a finished snapshot
        self.by_shard: list[tuple[RowPiece, Array, Array]] | None = None  # each with its rows' order and their bounds
        self.borrowing: dict[int, Iterator[RowPiece]] = {}  # by position


class Lending:
    """The handlers of the operations on a loan. There is one at a time. `users` counts the store's runs and jobs."""

    def __init__(
        self,
        monitor: Monitor,
        tables: LocalTables,
        generations: Generations,
        settings: Settings,
        users: Callable[[], int],
    ) -> None:
        self._users = users
        self._monitor = monitor
        self._tables = tables
        self._generations = generations
        self._settings = settings
        self._loan: _Loan | None = None

    # What the driver asks

    def lend(self, client_id: str, generation: str, run_id: str) -> None:
        """Set all tables aside for an open generation, which must be all that uses the store."""
        if self._users() > 1:
            raise ArgumentError('with placement="workers", a store serves one run or map_partitions at a time')
        self._require_room(2 * self._tables.nbytes())
        state = self._generations.find(generation)
        state.commits_by_snapshot = True
        self._loan = _Loan(generation, state, run_id)
        self._tables.lend()

    def loan_status(self, client_id: str, generation: str) -> dict[str, Any]:
        """Return what the workers' heartbeats tell, and any snapshot that has been taken since the last call."""
        loan = self._find(generation)
        loan.heartbeats.check(self._settings)
        taken, loan.taken = loan.taken, None
        return loan.heartbeats.status() | {"snapshot": taken}

    def request_snapshot(self, client_id: str, generation: str, folder: Array | None) -> bool:
        """Have the workers take a snapshot after their next step. Say no if the store has no room for it."""
        loan = self._find(generation)
        if folder is None and loan.heartbeats.status()["bytes"] > SNAPSHOT_FRACTION * self._tables.max_bytes:
            return False
        loan.snapshot = _Snapshot(folder)
        return True

    def end_loan(self, client_id: str, generation: str, succeeded: bool) -> None:
        """Take the tables back: as the workers have left them if the run has `succeeded`, or else as last saved."""
        loan = self._loan
        if loan is None or loan.generation != generation:
            return
        try:
            if succeeded and len(loan.last.parts) == loan.state.size:
                self._adopt(loan, loan.last)
        finally:
            self._loan = None
            self._tables.take_back()
            self._monitor.notify_all()

    # What workers ask

    def lent_tables(self, client_id: str, generation: str) -> Array:
        """Return a packed list of each table's spec, counters and number of rows."""
        self._find(generation)
        return functions.pack([(each.spec, each.counters(), each.size) for each in self._tables.lent.values()])

    def borrow_rows(self, client_id: str, generation: str, position: int) -> RowPiece | None:
        """Return the next piece of the rows of one worker's shard, or None after the last."""
        loan = self._find(generation)
        if position not in loan.borrowing:
            loan.borrowing[position] = self._pieces_for(loan, position)
        return next(loan.borrowing[position], None)

    def heartbeat(self, client_id: str, generation: str, rank: int, beat: Sequence[Any]) -> bool:
        """Take a worker's heartbeat, and say whether a snapshot is due. Raise if the generation has failed."""
        loan = self._find(generation)
        if loan.heartbeats.take(rank, Heartbeat(*beat)):
            self._generations.last_heard[loan.state.client_ids[rank]] = time.monotonic()
        loan.state.check()
        return loan.snapshot is not None and not loan.snapshot.started

    def begin_snapshot(self, client_id: str, generation: str, is_last: bool, packed: Array) -> Array | None:
        """Make room for a worker's rows, and return the folder that it must write them to instead, if there is one."""
        snapshot = self._snapshot(generation, is_last)
        snapshot.started = snapshot.started or time.monotonic()
        described = functions.unpack(packed)
        snapshot.specs = [spec for spec, _, _ in described]
        if snapshot.folder is not None:
            return snapshot.folder
        snapshot.nbytes += sum(rows * spec.row_bytes for spec, _, rows in described)
        self._require_room(snapshot.nbytes + self._tables.nbytes())
        workers = self._find(generation).state.size
        for spec, counters, rows in described:
            if spec.reference not in snapshot.partitions:
                snapshot.partitions[spec.reference] = self._tables.new_partition(spec, rows * workers)
            partition = snapshot.partitions[spec.reference]
            unadmitted = counters.get("unadmitted", 0) + partition.counters().get("unadmitted", 0)
            partition.restore_counters(counters | {"unadmitted": unadmitted})
        return None

    def return_rows(self, client_id: str, generation: str, is_last: bool, piece: Sequence[Any]) -> None:
        """Take a piece of a worker's rows."""
        self._snapshot(generation, is_last).assembly.add(RowPiece(*piece))

    def end_snapshot(self, client_id: str, generation: str, is_last: bool, rank: int, part: Sequence[Any]) -> None:
        """Take the rest of a worker's part, and wait for all other workers."""
        loan = self._find(generation)
        snapshot = self._snapshot(generation, is_last)
        snapshot.parts[rank] = SnapshotPart(*part)
        if len(snapshot.parts) == loan.state.size:
            self._monitor.notify_all()
            if not is_last:
                self._finish(loan, snapshot)
        while len(snapshot.parts) < loan.state.size:
            self._monitor.wait()
            self._monitor.check_open()
            self._find(generation).state.check()

    def _require_room(self, size: int) -> None:
        if size > self._tables.max_bytes:
            raise LimitError(
                f"the driver would hold {size:,} bytes, for the tables that the workers send back and those that it "
                f"keeps meanwhile, above the limit of {self._tables.max_bytes:,}; raise spark.sparkps.maxTableBytes, "
                'or use placement="driver" or "barrier"'
            )

    def _find(self, generation: str) -> _Loan:
        if self._loan is None or self._loan.generation != generation:
            raise RunEndedError("this worker's run has ended")
        return self._loan

    def _snapshot(self, generation: str, is_last: bool) -> _Snapshot:
        loan = self._find(generation)
        loan.state.check()
        snapshot = loan.last if is_last else loan.snapshot
        assert snapshot is not None
        return snapshot

    def _pieces_for(self, loan: _Loan, position: int) -> Iterator[RowPiece]:
        if loan.by_shard is None:
            lent = self._tables.lent
            shards = loan.state.size
            loan.by_shard = []
            for whole in row_pieces.contents_of(lent.values(), self._generations.persistent_states[loan.run_id]):
                owners_of = lent[whole.table].spec.owners if whole.table else bucket_owners
                loan.by_shard.append((whole, *group(owners_of(whole.arrays["keys"], shards), shards)))
        for whole, order, bounds in loan.by_shard:
            yield from row_pieces.cut_up(whole, self._settings, order[bounds[position] : bounds[position + 1]])

    def _finish(self, loan: _Loan, snapshot: _Snapshot) -> None:
        """Make a snapshot count, and leave word of it for the driver."""
        self._adopt(loan, snapshot)
        loan.snapshot = None
        loan.taken = {"seconds": time.monotonic() - snapshot.started}
        if snapshot.folder is not None:
            by_position = sorted(snapshot.parts.values(), key=lambda part: part.position)
            loan.taken["specs"] = functions.pack(snapshot.specs)
            loan.taken["written"] = [part.written for part in by_position]
            loan.taken["resume state"] = loan.state.resume_state()

    def _adopt(self, loan: _Loan, snapshot: _Snapshot) -> None:
        loan.state.take_snapshot([snapshot.parts[rank] for rank in range(loan.state.size)])
        if snapshot.folder is not None:
            return
        loan.by_shard = None
        self._generations.persistent_states[loan.run_id] = snapshot.assembly.persistent()
        self._tables.take_back()
        for partition in snapshot.partitions.values():
            self._tables.adopt(partition, time.time_ns())
        self._tables.lend()
