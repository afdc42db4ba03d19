"""One attempt at a worker's work, as the library sees it. The user's function sees it through a `Worker`."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client import residuals
from sparkps.client.assignment import Assignment, Outcome
from sparkps.client.attempts import WriteOrigin
from sparkps.client.deferring_client import DeferringClient
from sparkps.client.inputs import Batches
from sparkps.client.key_route import KeyRoute, ShardRoute
from sparkps.client.local_rows import LocalRows
from sparkps.client.mirror import Mirror
from sparkps.client.output import MARK, OutputRows
from sparkps.client.replay import TRIAL_STEPS, Replay, ReplayError, StartMode
from sparkps.client.shard_collectives import ShardCollectives
from sparkps.client.table import Table, handle_for
from sparkps.client.transfers import Pull, Selection
from sparkps.errors import require
from sparkps.io.spill import RowMemory
from sparkps.jit import Array
from sparkps.store import protocol
from sparkps.store.all_reduce import ALL_REDUCE
from sparkps.store.buffers import size_of
from sparkps.store.collectives import Combiner, Reduction
from sparkps.store.functions import pack, portable, unpack
from sparkps.store.memory_limit import row_budget
from sparkps.store.protocol import Answers, Operation
from sparkps.store.resume_state import Residuals, StepState, WorkerRecord, WorkerStart
from sparkps.store.spec import TableSpec

Answer = TypeVar("Answer")
Pulls = Sequence[tuple[Table, ArrayLike | Mirror | None]]
_REPORT_SECONDS = 0.1  # as often as the driver looks
_CHECKPOINT_POLL_SECONDS = 0.02


class WorkerSession:
    """A worker's client and input, all that commits with its steps besides pushes, and its way back after a recovery.

    `in_run` is false for a task of `map_partitions`, which has no steps.

    Attributes:
        store_client: The client that reaches the store.
        client: The client that reaches the tables. Here it is the same one.
        output: The rows that the function has given, in a run that has a schema.
    """

    def __init__(
        self, assignment: Assignment, rank: int, size: int, source: Iterator[Any], in_run: bool = True
    ) -> None:
        self.assignment = assignment
        self.rank = rank
        self.size = size
        self.in_run = in_run
        generation = assignment.job if in_run else ""
        self.client = DeferringClient(
            assignment.address, assignment.local, f"job {assignment.serial}", rank, generation
        )
        self.store_client = self.client
        self.batches = Batches(source, rank, assignment.digest, assignment.ordered)
        settings = assignment.address.settings
        self.memory = RowMemory(row_budget(settings), may_spill=not settings.executor.encrypts_disk)
        self.output: OutputRows | None = None
        if assignment.output:
            self.output = OutputRows(assignment.output, rank, self.memory.budget, not settings.executor.encrypts_disk)
        self.replay: Replay | None = None  # while the function takes its committed steps again
        self._collectives = ShardCollectives(self.client, assignment.job, rank, bool(assignment.local))
        self.discarded: set[str] = set()  # the tables that nothing reads after the run
        self._attempt = secrets.token_hex(8)
        self._in_lockstep = False
        self._worker_state: dict[str, Any] = {}  # what this step has remembered
        self._metrics = WorkerRecord()  # what this step has added to metrics
        self._metrics_lock = threading.Lock()
        self._residuals: dict[str, LocalRows] = {}  # by table
        self._saved_residuals: Residuals = {}  # at the committed step, also for tables that have no handle yet
        self._report: dict[str, Any] = {}
        self._report_unsent = False
        self._report_due = 0.0

    def ask_store(self, operation: Operation[Answer]) -> Answer:
        """Return the coordinator's answer to one operation."""
        with self.store_client.lock():
            return self.store_client.ask_coordinator(operation)

    def finish(self) -> None:
        """Commit the pushes since the last clock as a step of their own, and tell every shard that it is done."""
        client = self.client
        generation = self.assignment.job
        with client.timings.phase("push"), client.lock():
            if client.pending:
                client.ask_all(protocol.leave(generation, self.rank))  # The clock may wait for workers in a collective.
                self.clock(())
            finish = protocol.finish(generation, self.rank, self.take_state())
            client.flush(lambda _: finish, client.for_other_shards(protocol.finish(generation, self.rank, {})))

    def interrupt(self) -> None:
        """Break the connections, from another thread."""
        self.store_client.interrupt()

    def close(self) -> None:
        """Free what the session holds beside `store_client`."""
        self.memory.close()

    # Tables

    def table(self, name: str) -> Table:
        """Return a new handle."""
        return handle_for(self.client, unpack(self.ask_store(protocol.describe(name))))

    def declare(self, spec: TableSpec) -> None:
        """Make a table, unless its name is taken, and wait until it exists."""
        if self.rank == 0:
            with self.client.lock():
                self.client.ask_all(protocol.ensure(spec.name, pack(spec)))
        self.reduce(ALL_REDUCE, [(), np.zeros(1)], None)

    def resolve(self, table: Table, keys: ArrayLike) -> ArrayLike:
        """Return the keys, since the shards keep nothing for a worker."""
        return keys

    # Recovery

    def start_at(self, start: WorkerStart) -> None:
        """Take up what the worker that this one replaces had committed."""
        client = self.client
        client.committed = start.step
        client.finished = start.finished
        self._in_lockstep = start.in_lockstep
        self._saved_residuals = start.residuals or {}
        self.batches.expect(start.mark)
        if self.output and start.step:
            self.output.expect(self._committed_state(self.rank).get(MARK))
        if self.assignment.start_mode is StartMode.TRIAL:
            client.committed = start.step + TRIAL_STEPS
            client.finished = True
        if self.assignment.start_mode is not StartMode.REPLAY:
            self.resume()
        elif client.replaying:
            self.replay = Replay(self.rank, start)

    def resume(self) -> None:
        """Go straight to the committed step."""
        client = self.client
        with client.lock():
            require(not client.started, "worker.resume() must come before the worker's first push or clock")
            if client.replaying:
                client.step = client.committed
                self.replay = None
                self._worker_state = {}

    def check_return(self, result: Any) -> None:
        """Raise if the function has returned from a replay that didn't do what the first pass had."""
        if replay := self.replay:
            replay.check_return(self.client.step, result)
            if replay.recalled and result is not None:
                replay.end_step(self.client.step, self._worker_state)
                replay.check_state(self._committed_state(self.rank))

    # Worker state, metrics and residuals

    def remember(self, values: dict[str, Any]) -> None:
        """Add a copy of these values to the worker state that commits with this step."""
        self._worker_state.update(portable(values))

    def recall(self, rank: int) -> dict[str, Any]:
        """Return a worker's state as of the start of this step."""
        client = self.client
        is_own = rank == self.rank
        past_committed_step = 0 < client.committed <= client.step
        if self.replay and is_own and not past_committed_step:
            return portable(self.replay.recall(client.started))
        if client.step == 0 and (self.replay or (is_own and not client.finished)):
            return {}
        return self._committed_state(rank)

    def add_to_metric(self, key: str, term: Any) -> None:
        """Add a number or a list to a metric, to count with this step. A checkpoint may take it to another driver."""
        if not self.client.replaying:
            with self._metrics_lock:
                self._metrics.add({f"{self.assignment.run_id} {key}": term})

    def track_residual(self, table: str, residual: LocalRows) -> None:
        """Give a new handle's residual its committed values, and have it commit with each step."""
        self._residuals[table] = residual
        residuals.restore(table, residual, self._saved_residuals)

    def origin(self) -> WriteOrigin:
        """Return where a write through a handle that isn't this worker's comes from."""
        work = f"{self.assignment.run_id} {self.assignment.rewinds} {self.rank} {self.client.step}"
        return WriteOrigin(work, self._attempt, self.client.replaying)

    # Steps

    def clock(self, pulls: Pulls) -> list[Array]:
        """Commit this step, wait until the next may start, and pull."""
        report = self.take_report()
        with self.client.timings.phase("pull" if pulls else "push"), self.client.lock():
            return self._pull_with(pulls, lambda reads: self._end_step(reads, report))

    def pull(self, pulls: Pulls) -> list[Array]:
        """Pull from several tables in one round trip."""
        with self.client.timings.phase("pull"), self.client.lock():
            return self._pull_with(pulls, self.client.read)

    def _pull_with(self, pulls: Pulls, ask: Callable[[list[list[Operation]]], Answers]) -> list[Array]:
        shards = self.client.shards
        planned = [Pull(Selection(table.spec, shards, keys)) for table, keys in pulls if not isinstance(keys, Mirror)]
        answers = ask([[pull.requests[shard][0] for pull in planned] for shard in range(shards)])
        rows = (pull.result([[reply[i]] for reply in answers]) for i, pull in enumerate(planned))
        return [keys.refresh() if isinstance(keys, Mirror) else next(rows) for _, keys in pulls]

    def _begin_clock(self) -> bool:
        """Check that the function may end a step, and say whether that has counted already."""
        self.client.started = True
        if self.assignment.start_mode is not StartMode.REPLAY:
            self._check_skipping()
        if self.output:
            self._worker_state.update(self.output.end_step(self.client.step))
        return self.client.replaying

    def _end_step(self, reads: list[list[Operation]], report: dict[str, Any]) -> Answers:
        """Do the work of `clock`. The caller holds the client's lock."""
        client = self.client
        if self._begin_clock():
            answers = client.read(reads)
            self._end_replayed_step()
            self._count_step(lead=0, held=0)
            return answers
        generation = self.assignment.job
        state = self.take_state()
        withholds_residuals = state.get("residuals", {}) is None
        if withholds_residuals:
            reads[0].append(protocol.residual_step(generation))
        (client.step, lead, held), answers = client.flush(
            lambda transaction: protocol.clock(generation, self.rank, client.step, transaction, report, state), reads
        )
        if withholds_residuals and answers[0].pop() == client.step:
            self._await_checkpoint()
        self._count_step(lead, held)
        return answers

    def take_state(self) -> StepState:
        """Return what commits with this step apart from its pushes, and start the next step's afresh."""
        state = self._take_additions()
        if self.batches.has_new_mark:
            state["mark"] = self.batches.take_mark()
        if self.client.finished:
            return state
        if self._residuals and residuals.are_small(self._residuals):
            state["residuals"] = self._all_residuals()
        elif self._residuals:  # Only workers in lockstep can be taken back to a state in which all residuals are known.
            state["residuals"] = None if self._in_lockstep else {}
        return state

    def _take_additions(self) -> StepState:
        """Return what this step has remembered and added to metrics, and start the next step's afresh."""
        state: StepState = {}
        if self.client.finished:
            return state
        if self._worker_state:
            state["worker_state"] = self._worker_state
            self._worker_state = {}
        if self._metrics.added:
            with self._metrics_lock:
                state["added"] = self._metrics.added
                self._metrics = WorkerRecord()
        return state

    # Collectives

    def combine(self, fn: Combiner, parts: Mapping[int, Any], plain_bytes: int | None) -> list[Any]:
        """Take part in `Worker.combine`, with these parts by shard."""
        with self.client.timings.phase("pull"), self.client.lock():
            self._before_collective(list(parts.values()), plain_bytes)
            return self._collectives.combine(fn, parts, self.take_report())

    def reduce(self, reduction: Reduction, value: Any, plain_bytes: int | None) -> Any:
        """Take part in `Worker.reduce`."""
        with self.client.timings.phase("pull"), self.client.lock():
            self._before_collective(value, plain_bytes)
            return self._collectives.reduce(reduction, value, self.take_report())

    def route(self, keys: Array) -> KeyRoute:
        """Take part in `Worker.route`."""
        return ShardRoute(lambda fn, parts: self.combine(fn, dict(enumerate(parts)), None), self.client.shards, keys)

    def _before_collective(self, value: Any, plain_bytes: int | None) -> None:
        """Count the bytes of a contribution, and mark the rows that other workers' steps may come to depend on."""
        size = size_of([value])
        counts = self.client.timings.counts
        counts["bytes before the codec"] += size if plain_bytes is None else plain_bytes
        counts["bytes after the codec"] += size
        self._mark_input()

    def _mark_input(self) -> None:
        if self.batches.has_new_mark:
            self.ask_store(protocol.mark_input(self.assignment.job, self.rank, self.batches.take_mark()))

    # Reports

    def report(self, progress: dict[str, float | str]) -> None:
        """Add to the progress report that goes to the driver."""
        self._report.update(progress)
        self._report_unsent = True

    def take_report(self) -> dict[str, Any]:
        """Return the progress report with the timings so far, if it is new and due. Otherwise it is empty."""
        if not self._report_unsent:
            return {}
        now = time.monotonic()
        if now < self._report_due:
            return {}
        self._report_unsent = False
        self._report_due = now + _REPORT_SECONDS
        return {**portable(self._report), "nanoseconds": self.client.timings.nanoseconds()}

    def outcome(self, result: Any) -> Outcome:
        """Return what the worker hands back, with its function's result."""
        sent, received = self.client.traffic()
        timings = self.client.timings
        counts = {**timings.counts, "bytes sent": sent, "bytes received": received}
        counts["bytes spilled"] = self.memory.spilled_bytes
        spent = timings.nanoseconds()
        spans = timings.spans() if self.in_run else None
        return Outcome(result, spent, counts, portable(self._report), spans, self._metrics.added)

    def _count_step(self, lead: int, held: int) -> None:
        """Count a step that ended `lead` steps ahead of the slowest worker, after a wait of `held` nanoseconds."""
        client = self.client
        timings = client.timings
        # With several shards, the coordinator held an earlier exchange than the last.
        sent = client.sent - held if client.shards > 1 else client.sent
        timings.round_trip(sent, held + client.applying)
        timings.counts["steps"] += 1
        if lead:
            timings.counts["staleness"] += lead
            timings.counts["greatest staleness"] = max(timings.counts["greatest staleness"], lead)

    def _check_skipping(self) -> None:
        """Raise if a function that was started at a later step turns out to take the earlier ones again."""
        client = self.client
        if self.assignment.start_mode is StartMode.TRIAL:
            raise ReplayError(self.rank, client.step, "its loop isn't written on worker.step")
        if client.committed and self.batches.is_behind:
            raise ReplayError(self.rank, client.committed, "it doesn't skip the batches of its earlier steps")

    def _end_replayed_step(self) -> None:
        """Move on from a step that had committed before."""
        client = self.client
        replay = self.replay
        client.step = replay.end_step(client.step, self._worker_state) if replay else client.step + 1
        client.begin_step()
        self._worker_state = {}
        if replay and not client.replaying:
            self.replay = None
            if replay.recalled:
                replay.check_state(self._committed_state(self.rank))
            for table, residual in self._residuals.items():
                residuals.restore(table, residual, self._saved_residuals)

    def _committed_state(self, rank: int) -> dict[str, Any]:
        return portable(self.ask_store(protocol.recall(self.assignment.job, int(rank))))

    def _all_residuals(self) -> Residuals:
        return self._saved_residuals | residuals.copy_of(self._residuals)

    def _await_checkpoint(self) -> None:
        """Leave the residuals with the coordinator, and take no step until the driver has saved them."""
        client = self.client
        generation = self.assignment.job
        client.ask_coordinator(protocol.keep_residuals(generation, self.rank, self._all_residuals()))
        while client.ask_coordinator(protocol.residual_step(generation)) == client.step:
            time.sleep(_CHECKPOINT_POLL_SECONDS)
