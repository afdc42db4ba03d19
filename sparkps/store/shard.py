"""A shard: the object that takes clients' requests, and hands each operation to the part whose job it is.

| Part | Job |
|---|---|
| `TableServer` | declares, reads and drops tables |
| `Participant` | stages changes, applies commit records, and votes |
| `Generations` | keeps track of runs' workers, and runs their collectives |
| `ContentsServer` | hands out and replaces whole partitions |
| `CheckpointServer` | saves and loads the shard's partitions |
| `Coordinator` | on shard 0 alone: decides all commits, and keeps the workers' clock |
| `Lending` | on shard 0 alone: lends the tables to shards in the workers |

The parts share one lock, the `Monitor`'s. An operation's handler is a method that takes the client's id, and then the
operation's arguments. It runs under the lock, and `sparkps.store.protocol` has its contract.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from sparkps.errors import ArgumentError, ClosedError
from sparkps.settings import Settings
from sparkps.store import protocol
from sparkps.store.changes import Change
from sparkps.store.checkpoint_server import CheckpointServer
from sparkps.store.commit_log import StagingArea
from sparkps.store.coordinator import Coordinator
from sparkps.store.generations import Generations
from sparkps.store.lending import Lending
from sparkps.store.local_tables import LocalTables
from sparkps.store.monitor import Monitor
from sparkps.store.participant import Participant
from sparkps.store.protocol import Operation, Write
from sparkps.store.table_contents import ContentsServer
from sparkps.store.table_server import TableServer
from sparkps.store.voting import is_vote

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")
_Route = tuple[str, Callable[..., Any]]  # an operation's name, and its handler
_APPLY_LOG = protocol.apply_log.__name__
_STATUS = protocol.status.__name__


class Shard:
    """Shard number `index` of `count`. It is safe to call from many threads."""

    def __init__(self, index: int, count: int, settings: Settings, monitor: Monitor | None = None) -> None:
        self.index = index
        self.count = count
        self.settings = settings
        self._monitor = monitor = monitor or Monitor()
        self._tables = LocalTables(index, count, settings.max_table_bytes)
        self._staging: StagingArea[Change] = StagingArea(settings.max_staged_bytes)
        self._generations = Generations(monitor, settings, self._staging)
        participant = Participant(monitor, self._tables, self._staging, self._generations)
        self._coordinator = Coordinator(monitor, participant, self._generations) if index == 0 else None
        table_server = TableServer(monitor, self._tables, settings)
        checkpoints = CheckpointServer(self._tables, self._generations, self._is_busy)
        self._handlers = _Handlers(_routes_of_every_shard(table_server, participant, self._generations, checkpoints))
        self._handlers.update(_routes_of_contents(ContentsServer(self._tables)))
        if self._coordinator:
            self._handlers.update(_routes_of_the_coordinator(self._coordinator))
            self._handlers.update(
                _routes_of_a_loan(Lending(monitor, self._tables, self._generations, settings, self._users))
            )

    def handle(self, client_id: str, operations: Sequence[Operation]) -> list[Any]:
        """Run a client's operations in order, and return their answers. A vote ends the request early."""
        arrived = time.perf_counter_ns()
        monitor = self._monitor
        with monitor.lock:
            if monitor.end:
                monitor.check_open()
            monitor.arrived = arrived
            answers = []
            for name, *arguments in operations:
                answers.append(self._handlers[name](client_id, *arguments))
                if name == _APPLY_LOG and is_vote(answers[-1]):  # The later operations must see the commit.
                    break
            if operations and operations[0][0] != _STATUS:  # Asking how the others do is no progress.
                self._generations.last_heard[client_id] = time.monotonic()
            return answers

    def disconnect(self, client_id: str) -> None:
        """Forget a client that is gone. What it staged and never committed is dropped, and its generation fails."""
        with self._monitor.lock:
            self._generations.disconnect(client_id)
            if self._coordinator:
                self._coordinator.disconnect(client_id)
            self._monitor.notify_all()

    def close(self) -> None:
        """Free the tables, and answer every request with a `ClosedError` from here on."""
        with self._monitor.lock:
            self._monitor.stop(ClosedError("the parameter store is closed"))
            self._tables.take_back()
            self._tables.clear()
            self._staging.clear()
            self._generations.persistent_states.clear()

    def _is_busy(self) -> bool:
        """Say whether a run or a `map_partitions` is under way."""
        return self._users() > 0

    def _users(self) -> int:
        """Return how many runs and calls of `map_partitions` are under way."""
        return len(self._generations.running) + (len(self._coordinator.jobs) if self._coordinator else 0)


class _Handlers(dict[str, Callable[..., Any]]):
    """The dispatch table: each operation's handler, by the operation's name."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        raise ArgumentError(f"this shard takes no operation named {name!r}")


class _Bind(Generic[_Arguments, _Answer]):
    """Pairs an operation with its handler, so that mypy checks that their arguments and their answers agree."""

    def __init__(self, constructor: Callable[_Arguments, Operation[_Answer]]) -> None:
        self._name = constructor.__name__

    def to(self, handler: Callable[Concatenate[str, _Arguments], _Answer]) -> _Route:
        return self._name, handler


class _BindWrite(Generic[_Arguments]):
    """Like `_Bind`, for a write. Its handler also takes the transaction id."""

    def __init__(self, constructor: Callable[_Arguments, Write]) -> None:
        self._name = constructor.__name__

    def to(self, handler: Callable[Concatenate[str, str, _Arguments], str | None]) -> _Route:
        return self._name, handler


def _routes_of_every_shard(
    tables: TableServer, participant: Participant, generations: Generations, checkpoints: CheckpointServer
) -> list[_Route]:
    return [
        _Bind(protocol.create).to(tables.create),
        _Bind(protocol.ensure).to(tables.ensure),
        _Bind(protocol.drop).to(tables.drop),
        _Bind(protocol.names).to(tables.names),
        _Bind(protocol.describe).to(tables.describe),
        _Bind(protocol.specs).to(tables.specs),
        _Bind(protocol.pull).to(tables.pull),
        _Bind(protocol.items).to(tables.items),
        _Bind(protocol.open_view).to(tables.open_view),
        _Bind(protocol.read_view).to(tables.read_view),
        _Bind(protocol.close_view).to(tables.close_view),
        _Bind(protocol.changes).to(tables.changes),
        _Bind(protocol.stats).to(tables.stats),
        _Bind(protocol.evict).to(tables.evict),
        _Bind(protocol.apply).to(tables.apply),
        _Bind(protocol.visit).to(tables.visit),
        _BindWrite(protocol.push).to(participant.push),
        _BindWrite(protocol.update).to(participant.update),
        _Bind(protocol.make_careful).to(participant.make_careful),
        _Bind(protocol.check_loaded).to(participant.check_loaded),
        _Bind(protocol.apply_log).to(participant.apply_log),
        _Bind(protocol.vote).to(participant.vote),
        _Bind(protocol.verdict).to(participant.verdict),
        _Bind(protocol.save).to(checkpoints.save),
        _Bind(protocol.load).to(checkpoints.load),
        _Bind(protocol.unload).to(checkpoints.unload),
        _Bind(protocol.adopt).to(checkpoints.adopt),
        _Bind(protocol.open_run).to(generations.open_run),
        _Bind(protocol.status).to(generations.status),
        _Bind(protocol.close_run).to(generations.close_run),
        _Bind(protocol.forget).to(generations.forget),
        _Bind(protocol.join).to(generations.join),
        _Bind(protocol.combine).to(generations.combine),
        _Bind(protocol.await_turn).to(generations.await_turn),
        _Bind(protocol.leave).to(generations.leave),
        _Bind(protocol.finish).to(generations.finish),
        _Bind(protocol.deposit).to(generations.deposit),
        _Bind(protocol.withdraw).to(generations.withdraw),
        _Bind(protocol.replay_failed).to(generations.replay_failed),
        _Bind(protocol.fail).to(generations.fail),
    ]


def _routes_of_contents(server: ContentsServer) -> list[_Route]:
    return [
        _Bind(protocol.contents).to(server.contents),
        _Bind(protocol.begin_contents).to(server.begin_contents),
        _Bind(protocol.add_contents).to(server.add_contents),
        _Bind(protocol.copy_contents).to(server.copy_contents),
        _Bind(protocol.end_contents).to(server.end_contents),
    ]


def _routes_of_the_coordinator(coordinator: Coordinator) -> list[_Route]:
    return [
        _Bind(protocol.commit).to(coordinator.commit),
        _Bind(protocol.commit_push).to(coordinator.commit_push),
        _Bind(protocol.commit_once).to(coordinator.commit_once),
        _Bind(protocol.abandon).to(coordinator.abandon),
        _Bind(protocol.read_log).to(coordinator.read_log),
        _Bind(protocol.pause).to(coordinator.pause),
        _Bind(protocol.resume).to(coordinator.resume),
        _Bind(protocol.open_job).to(coordinator.open_job),
        _Bind(protocol.commit_partition).to(coordinator.commit_partition),
        _Bind(protocol.fail_partition).to(coordinator.fail_partition),
        _Bind(protocol.job_status).to(coordinator.job_status),
        _Bind(protocol.close_job).to(coordinator.close_job),
        _Bind(protocol.clock).to(coordinator.clock),
        _Bind(protocol.await_finish).to(coordinator.await_finish),
        _Bind(protocol.recall).to(coordinator.recall),
        _Bind(protocol.mark_input).to(coordinator.mark_input),
        _Bind(protocol.request_residuals).to(coordinator.request_residuals),
        _Bind(protocol.residual_step).to(coordinator.residual_step),
        _Bind(protocol.keep_residuals).to(coordinator.keep_residuals),
        _Bind(protocol.release_workers).to(coordinator.release_workers),
        # Every shard takes these three, but the coordinator has more to do for them.
        _Bind(protocol.join).to(coordinator.join),
        _Bind(protocol.finish).to(coordinator.finish),
        _Bind(protocol.close_run).to(coordinator.close_run),
    ]


def _routes_of_a_loan(lending: Lending) -> list[_Route]:
    return [
        _Bind(protocol.lend).to(lending.lend),
        _Bind(protocol.loan_status).to(lending.loan_status),
        _Bind(protocol.request_snapshot).to(lending.request_snapshot),
        _Bind(protocol.end_loan).to(lending.end_loan),
        _Bind(protocol.lent_tables).to(lending.lent_tables),
        _Bind(protocol.borrow_rows).to(lending.borrow_rows),
        _Bind(protocol.heartbeat).to(lending.heartbeat),
        _Bind(protocol.begin_snapshot).to(lending.begin_snapshot),
        _Bind(protocol.return_rows).to(lending.return_rows),
        _Bind(protocol.end_snapshot).to(lending.end_snapshot),
    ]
