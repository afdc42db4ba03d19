"""The client's side of the commit protocol that `sparkps.store.commit_log` describes."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from sparkps.client import attempts, interrupts, votes
from sparkps.client.futures import AsyncExecutor
from sparkps.client.timings import Timings
from sparkps.errors import ClosedError, SparkPSError, UnreachableError
from sparkps.jit import Array
from sparkps.net.link import Address, DirectLink, Link, SocketLink
from sparkps.net.wire import check_size
from sparkps.store import protocol
from sparkps.store.buffers import size_of
from sparkps.store.protocol import AnswerBuffers, Answers, Operation, Requests, Writes
from sparkps.store.shard import Shard

Result = TypeVar("Result")
_INTERRUPTIBLE = contextlib.nullcontext()
_LONG_LOG = 64  # commit records


class Client:
    """Connections to all shards of a store, on which a write commits at once. It pickles as the store's address.

    Calls take effect in the order in which they were made, whether they block or return futures. A caller holds
    `lock()` around every call that talks to the shards.

    `local` has the shards if they are in this process. `name` seeds rounding, which is random without it.
    """

    defers = False  # whether writes wait for a later commit
    client_id: str  # the client id, which is new for each set of connections
    _links: list[Link]
    _lock: "threading.RLock"
    _background: AsyncExecutor | None

    def __init__(self, address: Address, local: Sequence[Shard] = (), name: str = "") -> None:
        self.address = address
        self.shards = len(address.shards)
        self.nothing: Requests = [()] * self.shards  # an empty request for each shard
        self.timings = Timings(timed=self.defers)  # Only workers report theirs.
        self.sent = 0  # the nanosecond at which the last exchange's requests had left
        self.applying = 0  # nanoseconds that the slowest shard took to apply the last commit records
        self.found_by: Callable[[], Client] | None = None  # what a pickle calls, if tasks can't reach `address`
        self._name = name
        self._local = local
        self._closed = False
        self._pickle_id = ""  # names the pickle that this client came from
        self._submitted_from: attempts.WriteOrigin | None = None  # of the write that is running in the background
        self._transactions = 0  # so far
        self._pushes = 0  # so far
        self._applied = 0  # the number of commit records that this client has seen every shard apply
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_pickle_id": self._pickle_id or secrets.token_hex(8)}
        return (self.found_by, (), state) if self.found_by else (Client, (self.address,), state)

    # Reading and writing tables

    def read(self, requests: Requests, into: AnswerBuffers = None) -> Answers:
        """Ask the shards, after bringing all of them up to the latest commit."""
        if self.shards == 1:
            return self.exchange(requests, into)
        _, answers = self.decide((), requests, into)
        return answers

    def read_all(self, operation: Operation[Result]) -> list[Result]:
        """Return every shard's answer to one operation, after bringing all of them up to the latest commit."""
        return [answer for (answer,) in self.read([[operation]] * self.shards)]

    def write(
        self,
        writes: Writes,
        reads: Requests | None = None,
        into: AnswerBuffers = None,
        checksum: Callable[[], int] = int,
    ) -> Answers:
        """Commit one write on every shard or on none, then read. Work that runs again writes only once.

        `checksum` tells whether such work makes the same write as before.
        """
        self.connect()
        origin = self._submitted_from or attempts.current_origin(self._pickle_id)
        if origin and origin.replayed:
            return self.read(reads, into) if reads else []
        transaction = self.new_transaction()
        if origin:
            sequence = f"{origin.work} {protocol.tables_of(writes[0][0])}"
            request = protocol.commit_once(transaction, sequence, origin.attempt, checksum())
        else:
            request = protocol.commit(transaction)
        try:
            _, answers = self.commit(transaction, writes, request, reads, into)
        except UnreachableError:
            raise
        except SparkPSError:
            with contextlib.suppress(SparkPSError):
                self.decide([protocol.abandon(transaction)])
            raise
        except BaseException:
            self.disconnect()
            raise
        return answers

    def needs_transactions(self) -> bool:
        """Say whether a push must go through `write`, because it has several shards to reach or may be made again."""
        return self.defers or self.shards > 1 or bool(self._submitted_from or attempts.current_origin(self._pickle_id))

    def write_at_once(self, operations: Sequence[Operation], size: int, into: Sequence[Array]) -> list[Any]:
        """Return the only shard's answers to a `commit_push` and to reads. `size` bounds their arrays' bytes."""
        if self._local or not self._links or size > self.address.settings.max_message_bytes:
            with self.uninterrupted():
                return self.exchange([operations], [into])[0]
        link = self._links[0]
        try:
            link.send(operations)
            reply = link.receive(into)
        except BaseException:
            self.disconnect()
            raise
        if isinstance(reply, list):
            return reply
        raise reply

    def position(self) -> tuple[Any, ...]:
        """Return something that tells this push from every other, to seed its rounding."""
        self._pushes += 1
        return self._name or self.client_id, self._pushes

    # The order of calls

    def lock(self, strict: bool = True) -> contextlib.AbstractContextManager[Any]:
        """Wait for the futures that were started earlier, and return the lock on the connections.

        If `strict`, raise the error of a background push that failed unnoticed.
        """
        self._restart_if_forked()
        if self._background:
            self._background.drain()
            if strict:
                self._background.raise_unseen()
        return self._lock

    def submit(self, work: Callable[[], Result], writes: bool = False) -> "Future[Result]":
        """Run `work` in the background, under the lock, and return its future. `writes` says whether it writes."""
        origin = attempts.current_origin(self._pickle_id) if writes and not self.defers else None

        def locked() -> Result:
            with self._lock:
                self._submitted_from = origin
                try:
                    return work()
                finally:
                    self._submitted_from = None

        self._restart_if_forked()
        self.check_open()
        if self._background is None:
            with self._lock:
                self._background = self._background or AsyncExecutor()
        return self._background.submit(locked, writes)

    def uninterrupted(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that puts off Ctrl-C, if the shards are in this process.

        Those commit on the caller's thread, and would have to stop for good if a commit were cut short.
        """
        if self._local and threading.current_thread() is threading.main_thread():
            return interrupts.deferred()
        return _INTERRUPTIBLE

    # Committing

    def new_transaction(self) -> str:
        """Return a new transaction id."""
        self._transactions += 1
        return f"{self.client_id}:{self._transactions}"

    def commit(
        self,
        transaction: str,
        writes: Writes,
        request: Operation[Result],
        reads: Requests | None = None,
        into: AnswerBuffers = None,
    ) -> tuple[Result, Answers]:
        """Stage the writes everywhere, put `request` to the coordinator, and read. One shard takes one round trip.

        Return the answer to `request`, and those to the reads.
        """
        staging = protocol.in_transaction(writes, transaction)
        operations: list[Operation]
        if self.shards == 1:
            operations = [*staging[0], request]
        else:
            votes.stage(self.exchange, staging)
            operations = [request]
        decided, answers = self.decide(operations, reads, into)
        return decided[-1], answers

    def decide(
        self, operations: Sequence[Operation], reads: Requests | None = None, into: AnswerBuffers = None
    ) -> tuple[list[Any], Answers]:
        """Put operations to the coordinator, carry its commit records to every shard, and read.

        Return the answers to the operations, and those to the reads.
        """
        reads = reads or self.nothing
        with self.uninterrupted():
            if self.shards == 1:
                (answers,) = self.exchange([[*operations, *reads[0]]], into)
                return answers[: len(operations)], [answers[len(operations) :]]
            request = [*operations, protocol.read_log(self._applied)]
            *decided, (first, records) = self.exchange([request, *self.nothing[1:]])[0]
            return decided, self._apply_and_read(first, records, reads, into)

    def _apply_and_read(self, first: int, records: list[Any], reads: Requests, into: AnswerBuffers) -> Answers:
        """Have every shard apply the commit records, which are numbered from `first`, and then read."""
        if records:
            apply_log = protocol.apply_log(first, records)
            replies = votes.apply_log(self.exchange, [[apply_log, *operations] for operations in reads], into)
            self.applying = max(reply[0] for reply in replies)
            answers = [reply[1:] for reply in replies]
        else:
            answers = self.exchange(reads, into)
            self.applying = 0
        self._applied = first + len(records)
        if len(records) > _LONG_LOG:  # The next request would truncate the log, but a short-lived client makes none.
            self.ask_coordinator(protocol.read_log(self._applied))
        return answers

    # Single exchanges

    def ask_coordinator(self, operation: Operation[Result]) -> Result:
        """Return the coordinator's answer to one operation."""
        return self.ask_shard(0, operation)

    def ask_shard(self, shard: int, operation: Operation[Result]) -> Result:
        """Return one shard's answer to one operation."""
        requests = list(self.nothing)
        requests[shard] = [operation]
        (answer,) = self.exchange(requests)[shard]
        return answer

    def ask_all(self, operation: Operation[Result]) -> list[Result]:
        """Return every shard's answer to one operation. Unlike `read_all`, this carries no commit records."""
        return [answer for (answer,) in self.exchange([[operation]] * self.shards)]

    def for_other_shards(self, operation: Operation) -> list[list[Operation]]:
        """Return requests that put an operation to every shard but the coordinator."""
        return [[], *[[operation]] * (self.shards - 1)]

    def exchange(self, requests: Requests, into: AnswerBuffers = None, watch: bool = False) -> Answers:
        """Send each shard its operations, then gather the answers, so that the shards work at the same time.

        With `watch`, this thread stays awake for a moment, for answers that all workers get at once.
        """
        if not self._links:
            self.connect()
        links = self._links
        limit = self.address.settings.max_message_bytes
        for operations in requests:
            check_size(size_of(operations), limit)
        replies: Answers = []
        refusal = None
        try:
            for shard, link in enumerate(links):
                if requests[shard]:
                    link.send(requests[shard])
            self.sent = time.perf_counter_ns()
            if watch:
                links[0].watch()
            for shard, link in enumerate(links):
                reply = link.receive(into[shard] if into else ()) if requests[shard] else []
                if isinstance(reply, list):
                    replies.append(reply)
                else:
                    refusal = refusal or reply
        except BaseException:
            self.disconnect()  # Replies may be under way. The coordinator drops what this client left uncommitted.
            raise
        if refusal:
            raise refusal
        return replies

    # Connections

    def connect(self) -> None:
        """Connect to all shards, unless that is done."""
        self.check_open()
        if self._links:
            return
        try:
            for index in range(self.shards):
                if self._local:
                    self._links.append(DirectLink(self._local[index], self.client_id))
                else:
                    self._links.append(SocketLink(self.address, index, self.client_id))
        except BaseException:
            self.disconnect()
            raise

    def disconnect(self) -> None:
        """End the connections, and take a new client id, since the coordinator shuts out one whose connection ended."""
        links = self._links
        self._links = []
        self.client_id = secrets.token_hex(8)
        for link in links:
            link.close()

    def interrupt(self) -> None:
        """Break the connections, from another thread."""
        for link in self._links:
            link.interrupt()

    def own_host(self) -> str:
        """Return the address of the interface by which this machine reaches the coordinator."""
        self.connect()
        return self._links[0].own_host()

    def move(self, address: Address, local: Sequence[Shard]) -> None:
        """Turn to new shards, which stand in for lost ones."""
        self.disconnect()
        self.address = address
        self._local = local
        self._applied = 0

    def close(self) -> None:
        """Wait for the background's work, and disconnect for good. Raise if a push there has failed unnoticed."""
        background = self._background
        self._background = None
        if background:
            background.close()
        self._closed = True
        self.disconnect()
        if background and not self.defers:  # A worker has either committed, or failed for another reason.
            background.raise_unseen()

    def check_open(self) -> None:
        """Raise if this client has been closed."""
        if self._closed:
            raise ClosedError("the parameter store is closed, or this worker has finished")

    def traffic(self) -> tuple[int, int]:
        """Return the bytes sent and received on the open sockets."""
        counts = [link.traffic() for link in self._links]
        return sum(sent for sent, _ in counts), sum(received for _, received in counts)

    def _restart_if_forked(self) -> None:
        """Start afresh in a child process, since shards, sockets and threads still belong to its parent."""
        if self._pid != os.getpid():
            self._local = ()
            self._name = ""
            self._start()

    def _start(self) -> None:
        self.client_id = secrets.token_hex(8)
        self._pid = os.getpid()
        self._links = []
        self._lock = threading.RLock()
        self._background = None
