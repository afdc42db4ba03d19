"""A worker's session with shards in the workers. Its steps commit there, and reach the store in snapshots."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from sparkps.client.assignment import Assignment, Outcome
from sparkps.client.checkpoints import SavedTables
from sparkps.client.checks import check_keys
from sparkps.client.key_route import KeyRoute
from sparkps.client.mirror import Mirror
from sparkps.client.table import Table
from sparkps.client.worker_session import Pulls, WorkerSession
from sparkps.errors import ArgumentError, require
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.mesh import connecting, snapshots
from sparkps.mesh.calls import AnyFlow, Call, Calls
from sparkps.mesh.client import MeshClient, mesh_handle
from sparkps.mesh.collectives import CombineFlow, ReduceFlow
from sparkps.mesh.heartbeat import HeartbeatThread
from sparkps.mesh.key_paths import KeyPath, MeshRoute
from sparkps.mesh.peers import Peers
from sparkps.mesh.resolved import Resolution, ResolvedKeys, can_resolve
from sparkps.mesh.rounds import Flow, Rounds
from sparkps.mesh.step import CHANGED_PULL, LISTED_PULL, RESOLVED_PULL, WHOLE_PULL, Label, StepFlow
from sparkps.store import protocol
from sparkps.store.collectives import Combiner, Reduction, name_of
from sparkps.store.functions import portable
from sparkps.store.heartbeats import Heartbeat
from sparkps.store.resume_state import SnapshotPart, StepState, WorkerRecord, WorkerStart
from sparkps.store.spec import TableSpec

_CLOCK = Call("clock()")
_PULL = Call("pull()")
_SNAPSHOT, _PENDING = 1, 2  # flags: one is due; a worker has left pushes


class MeshPlan(NamedTuple):
    """What the workers of a generation are told about their shards."""

    any_order: bool  # as in `connecting.connect`
    connect_seconds: float
    saved: SavedTables | None = None  # where the tables are, if they aren't the store's


class MeshSession(WorkerSession):
    """A session whose `client` reaches the shards in the workers, once it has started."""

    client: MeshClient

    def __init__(self, plan: MeshPlan, assignment: Assignment, rank: int, size: int, source: Iterator[Any]) -> None:
        super().__init__(assignment, rank, size, source)
        self._plan = plan
        self._open = contextlib.ExitStack()
        self._peers: Peers | None = None
        self._resolved: list[ResolvedKeys] = []
        self._resolutions: SpillList[Resolution] = self.memory.hold()
        self._unsaved_state: dict[str, Any] = {}  # what the steps since the last snapshot have remembered
        self._unsaved_metrics = WorkerRecord()
        self._is_done = False  # whether every push of the function is in
        self._unsent_report: dict[str, Any] = {}
        self._traffic_at_heartbeat: object = None

    # Starting and ending

    def start_at(self, start: WorkerStart) -> None:
        """Connect to the other workers, and fill this one's shard."""
        assignment = self.assignment
        plan = self._plan
        store = self.store_client
        timings = store.timings
        self._shard, address, self._ranks, stages, channels = connecting.connect(
            self._open, store, self._gather, assignment.job, self.rank, self.size, plan.any_order, plan.connect_seconds
        )
        self.client = MeshClient(address, self._shard, stages[0].bounds, f"job {assignment.serial}", self.rank)
        self.client.timings = timings
        self._open.callback(self.client.close)
        self._peers = Peers(channels, timings, stays_awake=assignment.own_process)
        self._rounds = Rounds(self._peers, stages, self._shard.index, timings)
        self._calls = Calls(self._rounds, self.rank)
        self._heartbeat = HeartbeatThread(assignment, self.rank, self.size, self._sample, self._interrupt_steps)
        self._open.callback(self._heartbeat.close)

        if plan.saved:
            snapshots.load(plan.saved, self._shard)
        else:
            snapshots.borrow(store, assignment.job, self._shard)
        self._shard.worker_state = super()._committed_state(self.rank)
        super().start_at(start)
        self._first_step = self.client.committed
        self._gather(None)  # No one may read a shard before it is filled.

    def finish(self) -> None:
        """Take part in the others' calls until all have left, and then give the tables back."""
        client = self.client
        with client.lock(), client.guard():
            if not client.pending:
                self._end_own_step(advance=False)
            while True:
                call, flags = self._calls.next_announced(_PENDING if client.pending else 0)
                if call is None and not flags & _PENDING:
                    break
                self._follow(call or _CLOCK)
        store = self.store_client
        with client.timings.phase("push"):
            snapshots.give_back(store, self.assignment.job, self._shard, self.rank, self._take_part(), self.discarded)
            store.ask_coordinator(protocol.finish(self.assignment.job, self.rank, {}))

    def outcome(self, result: Any) -> Outcome:
        """Add the shard's timings, and the traffic between the workers."""
        assert self._peers is not None
        outcome = super().outcome(result)
        for sent, received in (self._peers.traffic(), self.store_client.traffic()):
            outcome.counts["bytes sent"] += sent
            outcome.counts["bytes received"] += received
        return outcome._replace(shard=self._shard.timings(self.client.timings.origin))

    def interrupt(self) -> None:
        """Break all connections, from another thread."""
        super().interrupt()
        self._interrupt_steps()

    def close(self) -> None:
        """End the connections, and free the shard."""
        self._open.close()
        super().close()

    # Tables

    def table(self, name: str) -> Table:
        """Return a new handle."""
        partitions = self._shard.tables.by_name()
        require(name in partitions, f"the store has no table named {name!r}; it has {sorted(partitions)}")
        return mesh_handle(self.client, partitions[name].spec)

    def declare(self, spec: TableSpec) -> None:
        """Have every worker make its partition of a table, unless the name is taken."""
        self._ensure(spec)
        self._call(Call("keyed()", spec), Flow)

    def resolve(self, table: Table, keys: ArrayLike) -> ArrayLike:
        """Take the keys to their shards, unless the table doesn't allow that."""
        spec = table.spec
        if not can_resolve(spec):
            return keys
        checked, _ = check_keys(spec, keys)
        assert checked is not None
        with self.client.lock(), self.client.guard():
            new_path = partial(KeyPath, checked, partial(spec.owners, shards=self.size))
            path, _ = self._calls.make(Call("resolve()"), new_path)
            with self.client.timings.phase("push"), self._shard.lock, self._shard.aggregating():
                resolved = ResolvedKeys(self._resolutions, checked, path, self._shard, spec)
        self._resolved.append(resolved)
        return resolved

    # Steps

    def clock(self, pulls: Pulls) -> list[Array]:
        """Run the step as a round of all workers."""
        client = self.client
        if self._begin_clock():
            rows = [keys.refresh() if isinstance(keys, Mirror) else table.pull(keys) for table, keys in pulls]
            self._end_replayed_step()
            return rows
        if not self.assignment.ordered:
            self._mark_input()
        with client.lock():
            return self._exchange(_CLOCK, pulls)

    def pull(self, pulls: Pulls) -> list[Array]:
        """Run the pulls as a round of all workers."""
        with self.client.lock():
            return self._exchange(_PULL, pulls)

    # Collectives

    def combine(self, fn: Combiner, parts: Mapping[int, Any], plain_bytes: int | None) -> list[Any]:
        """Take the parts to their shards in stages."""
        self._before_collective(list(parts.values()), plain_bytes)
        return self._call(Call(name_of(fn), fn), lambda: CombineFlow(self._shard, fn, self.rank, parts)).result

    def reduce(self, reduction: Reduction, value: Any, plain_bytes: int | None) -> Any:
        """Sum the value in stages."""
        self._before_collective(value, plain_bytes)
        return self._call(
            Call(name_of(reduction.finish), reduction), lambda: ReduceFlow(self._shard, reduction, value)
        ).result

    def route(self, keys: Array) -> KeyRoute:
        """Take the keys to their shards in stages."""
        return MeshRoute(lambda name, new_flow: self._call(Call(name), new_flow), self._shard, keys)

    def _call(self, call: Call, new_flow: Callable[[], AnyFlow]) -> AnyFlow:
        """Take a flow to the shards and back."""
        self._publish_report()
        with self.client.lock(), self.client.guard():
            flow, _ = self._calls.make(call, new_flow)
            self._rounds.back(flow)
        return flow

    def _exchange(self, call: Call, pulls: Pulls) -> list[Array]:
        """Run a step or a pull, and return the rows. The caller holds the client's lock."""
        is_step = call is _CLOCK
        own = dict(self.client.staged) if is_step else {}
        planned = [_plan_pull(own, table, keys) for table, keys in pulls]
        new_flow = partial(StepFlow, self._shard, self._resolved, own, self._end_own_step if is_step else None)
        self._publish_report()
        with self.client.guard():
            flow, flags = self._calls.make(call, new_flow, _SNAPSHOT if self._heartbeat.snapshot_is_due else 0)
            self._return(call, flow, flags)
        return [flow.rows(label).reshape(shape)[()] for label, shape in planned]

    def _return(self, call: Call, flow: Flow, flags: int) -> None:
        """Bring a flow back, and take a snapshot if one is due after this step."""
        self._rounds.back(flow)
        if call.name == _CLOCK.name and flags & _SNAPSHOT:
            with self.client.timings.phase("snapshot"):
                snapshots.take(self.store_client, self.assignment.job, self._shard, self.rank, self._take_part())
                self._heartbeat.snapshot_taken()

    def _follow(self, call: Call) -> None:
        """Take part in a call of the workers that haven't left. A step takes this one's last pushes along."""
        flow = Flow()
        if call.name == _CLOCK.name:
            flow = StepFlow(self._shard, self._resolved, dict(self.client.staged), self._end_last_step)
        elif call.name == _PULL.name:
            flow = StepFlow(self._shard, self._resolved, {})
        elif isinstance(call.subject, Reduction):
            flow = ReduceFlow(self._shard, call.subject, None)
        elif isinstance(call.subject, TableSpec):
            self._ensure(call.subject)
        elif call.subject is not None:
            flow = CombineFlow(self._shard, call.subject, self.rank, {})
        else:
            raise ArgumentError(f"worker {self.rank} has returned, but the others' {call.name} needs all workers")
        self._return(call, flow, self._calls.follow(call, flow))

    def _end_own_step(self, advance: bool = True) -> None:
        """Count what this step has remembered and added, and go on to the next, or else be done."""
        client = self.client
        state = self._take_additions()
        self._shard.worker_state.update(state.get("worker_state", {}))
        self._unsaved_state.update(state.get("worker_state", {}))
        self._unsaved_metrics.add(state.get("added", {}))
        if advance:
            client.step += 1
            client.timings.counts["steps"] += 1
            client.begin_step()
        else:
            self._is_done = True

    def _end_last_step(self) -> None:
        if not self._is_done:
            self._end_own_step()
            self._is_done = True

    def _take_part(self) -> SnapshotPart:
        """Return what a snapshot has of this worker, beside its shard."""
        state: StepState = {"worker_state": self._unsaved_state, "added": self._unsaved_metrics.added}
        self._unsaved_state = {}
        self._unsaved_metrics = WorkerRecord()
        if self.batches.has_new_mark:
            state["mark"] = self.batches.take_mark()
        if self._residuals:
            state["residuals"] = self._all_residuals()
        return SnapshotPart(self._shard.index, max(self.client.step, self._first_step), self._is_done, state)

    def _committed_state(self, rank: int) -> dict[str, Any]:
        if rank != self.rank and self.client.step <= self._first_step:
            return super()._committed_state(rank)
        with self.client.lock():
            return portable(self.client.ask_shard(self._ranks.index(rank), protocol.recall(self.assignment.job, rank)))

    def _ensure(self, spec: TableSpec) -> None:
        with self._shard.lock:
            if spec.name not in self._shard.tables.by_name():
                self._shard.tables.create(spec, None)

    def _gather(self, value: Any) -> list[Any]:
        """Return every worker's value, by way of the store."""
        (values,) = self._collectives.combine(_connect_the_workers, {0: value}, {}, timed=False)
        return list(values)

    # Heartbeats

    def _publish_report(self) -> None:
        self._unsent_report = self.take_report() or self._unsent_report

    def _sample(self) -> Heartbeat:
        """Return the next heartbeat. Its thread calls this."""
        assert self._peers is not None
        client = self.client
        traffic = self._rounds.count, self._peers.traffic(), client.traffic()
        has_moved = traffic != self._traffic_at_heartbeat
        self._traffic_at_heartbeat = traffic
        report, self._unsent_report = self._unsent_report, {}
        act = f"called {self._calls.last}, and is in step {client.step}" if self._calls.last else "joined"
        return Heartbeat(client.step, act, has_moved, self._peers.is_waiting, self._shard.nbytes(), report)

    def _interrupt_steps(self) -> None:
        if self._peers:
            self._peers.interrupt()
            self.client.interrupt()


def _connect_the_workers(memory: dict[str, Any], values: list[Any]) -> list[Any]:
    return values


def _plan_pull(own: dict[Label, Any], table: Table, keys: ArrayLike | Mirror | None) -> tuple[Label, Sequence[int]]:
    """Add a pull to what a worker gives to a step. Return its label, and the shape of its rows."""
    spec = table.spec
    given: Any = None
    if isinstance(keys, Mirror):
        like = CHANGED_PULL, spec.reference, 0
        given = keys
        shape = keys.values.shape
    elif isinstance(keys, ResolvedKeys) and can_resolve(spec):
        like = RESOLVED_PULL, spec.reference, keys.number
        shape = (len(keys), *spec.row_shape)
    else:
        given, shape = check_keys(spec, keys)
        like = WHOLE_PULL if given is None else LISTED_PULL, spec.reference, 0
    label = (*like, sum(other[:3] == like for other in own))
    own[label] = given
    return label, shape
