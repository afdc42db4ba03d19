"""A worker's client, whose writes wait for the end of its step."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from sparkps.client import votes
from sparkps.client.client import Client
from sparkps.errors import ArgumentError, SparkPSError, UnreachableError
from sparkps.net.link import Address
from sparkps.net.wire import check_size
from sparkps.store import protocol
from sparkps.store.buffers import size_of
from sparkps.store.commit_log import transaction_in_step
from sparkps.store.protocol import AnswerBuffers, Answers, Operation, Requests, Write, Writes
from sparkps.store.shard import Shard

Result = TypeVar("Result")
_HELD_BYTES = 8 << 20  # Up to this much waits in the worker, to travel with its clock.


class DeferringClient(Client):
    """A worker's client. The writes of a step are staged as one transaction, until `flush` asks for its commit.

    After a recovery the worker is `replaying`, and its writes are ignored, until `step` is back at `committed`. If the
    worker that it replaces had `finished`, all of its writes have counted already. A task of `map_partitions` has no
    `generation`.
    """

    defers = True
    _transaction: str | None  # of this step, once it has a write
    _held: list[list[Write]]  # for each shard, the writes that have yet to be staged there
    _held_bytes: int
    _pushed: set[str]  # the tables that this step has pushed to

    def __init__(self, address: Address, local: Sequence[Shard], name: str, rank: int, generation: str = "") -> None:
        super().__init__(address, local, name)
        self._generation = generation
        self.rank = rank
        self.step = 0
        self.committed = 0  # the step that the worker which this one replaces had come to
        self.finished = False
        self.started = False  # whether the worker has pushed or clocked
        self._failure: BaseException | None = None
        self.begin_step()

    @property
    def replaying(self) -> bool:
        """Whether this step has counted already."""
        return self.finished or self.step < self.committed

    @property
    def pending(self) -> bool:
        """Whether this step has writes to commit."""
        return self._transaction is not None

    def read(self, requests: Requests, into: AnswerBuffers = None) -> Answers:
        """Ask the shards. After the first step, every clock has brought them up to date already."""
        return self.exchange(requests, into) if self.step else super().read(requests, into)

    def write(
        self,
        writes: Writes,
        reads: Requests | None = None,
        into: AnswerBuffers = None,
        checksum: Callable[[], int] = int,
    ) -> Answers:
        """Add one write to this step's transaction, then read."""
        if self._may_stage(protocol.tables_of(writes[0][0])):
            self._hold(writes)
        return self.read(reads, into) if reads else []

    def position(self) -> tuple[Any, ...]:
        """Return this push's place in the job, which is the same when a step runs again."""
        self._pushes += 1
        return self._name, self.rank, self.step, self._pushes

    def new_transaction(self) -> str:
        """Return the id of this step's transaction."""
        if not self._generation:
            return super().new_transaction()
        return transaction_in_step(self.client_id, f"{self._generation} {self.step}", self.rank)

    def flush(
        self, request: Callable[[str | None], Operation[Result]], reads: Requests | None = None
    ) -> tuple[Result, Answers]:
        """Stage this step's writes, put `request(the transaction id, if any)` to the coordinator, and read."""
        with self.guard():
            result = self.commit(self._transaction or "", self._held, request(self._transaction), reads)
        self.begin_step()
        return result

    def begin_step(self) -> None:
        """Start a step without writes."""
        self._transaction = None
        self._held = [[] for _ in range(self.shards)]
        self._held_bytes = 0
        self._pushes = 0
        self._pushed = set()

    def disconnect(self) -> None:
        """End the connections. The worker can commit nothing after that."""
        self._failure = self._failure or UnreachableError("its connection to the store broke")
        super().disconnect()

    def _may_stage(self, tables: str | list[str]) -> bool:
        """Check a write to these tables, and say whether it counts."""
        self.check_open()
        self.started = True
        if not self.replaying:
            self._check_order(tables)
        return not self.replaying

    def _check_order(self, tables: str | list[str]) -> None:
        """Refuse a server function on a table that this step has pushed to, since it would run before that push."""
        if isinstance(tables, str):
            self._pushed.add(tables)
        elif self._pushed.intersection(tables):
            raise ArgumentError("server functions run ahead of their step's pushes: call this before pushing, or clock")

    def _hold(self, writes: Writes) -> None:
        """Keep writes for the clock, and stage them at once where that would keep too much."""
        sizes = [size_of(request) for request in writes]
        check_size(max(sizes), self.address.settings.max_message_bytes)
        if self._held_bytes + sum(sizes) > _HELD_BYTES:
            self._stage_held()
        self._transaction = self._transaction or self.new_transaction()
        for held, request in zip(self._held, writes, strict=True):
            held += request
        self._held_bytes += sum(sizes)
        if self._held_bytes > _HELD_BYTES:
            self._stage_held()

    def _stage_held(self) -> None:
        with self.guard():
            votes.stage(self.exchange, protocol.in_transaction(self._held, self._transaction or ""))
        self._held = [[] for _ in self._held]
        self._held_bytes = 0

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Fail for good if the block fails. With a part of a step lost, nothing more may commit, whatever is caught."""
        if self._failure:
            kind = UnreachableError if isinstance(self._failure, UnreachableError) else SparkPSError
            raise kind(f"this worker can't go on, since {self._failure}")
        try:
            yield
        except BaseException as error:
            self._failure = self._failure or SparkPSError(f"an earlier step failed: {error}")
            raise
