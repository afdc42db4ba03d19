"""Real workers, clients and shards, on a network that delays, reorders and loses messages, and cuts clients off.

A seed decides everything: the numbers of workers and shards, what each worker does, the order of all events, and the
faults. Only the driver's loop is the test's own. To look into a failure, run `World(mode, seed, ...).play()` again.

A *push* here is a pair (rank, step). It adds 1 to its own column of a table that has one row on each shard.
"""

import contextlib
import functools
import itertools
import random
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from sparkps import ASP, BSP, SSP, SparkPSError, UnreachableError, WorkerError
from sparkps.client import checkpoints
from sparkps.client.assignment import Assignment
from sparkps.client.client import Client
from sparkps.client.tasks import work_in_run
from sparkps.client.worker_session import WorkerSession
from sparkps.net.link import Address
from sparkps.settings import Settings
from sparkps.store import protocol
from sparkps.store.functions import pack
from sparkps.store.resume_state import ResumeState
from sparkps.store.shard import Shard
from sparkps.store.spec import TableSpec
from tests.support.simulation import Killed, Network, Scheduler, SimulatedMonitor

MODES = [BSP(), BSP(backup=1), BSP(backup=2), SSP(0), SSP(2), ASP()]
SETTINGS = Settings(max_table_bytes=1 << 20)
MAX_STEPS = 6  # in a worker's loop
COLUMNS = 12  # for each worker; with backups, its last push may come some steps after its loop
REPEATABLE = ["apply_log", "read_log"]  # the operations that a slow client may send when they are out of date


def pushes_in(row):
    """Return the pushes that a shard's row holds."""
    assert set(row.tolist()) <= {0, 1}, "a push has counted twice"
    return {divmod(column, COLUMNS) for column in np.flatnonzero(row).tolist()}


def ranks_that_came(memory, parts):
    return parts


class Plan:
    """What each worker does: a loop of steps, most of them with a push, and perhaps one more push as it returns."""

    def __init__(self, rng):
        self.ranks = range(rng.randint(3, 5))
        self.lengths = [rng.randint(0, MAX_STEPS) for _ in self.ranks]
        self.pushes_last = [rng.random() < 0.5 for _ in self.ranks]
        self.resumes = rng.random() < 0.5  # rather than replaying
        self.combines = rng.random() < 0.5
        self._idle = {(rank, step) for rank in self.ranks for step in range(MAX_STEPS) if rng.random() < 0.15}

    def pushes(self, rank, step):
        """Say whether a worker pushes in a step that it takes."""
        if step >= self.lengths[rank]:
            return self.pushes_last[rank]
        return (rank, step) not in self._idle

    def pushes_before(self, horizon):
        """Return all pushes of the steps before this one, where no worker skips any."""
        taken = [(rank, step) for rank in self.ranks for step in range(min(horizon, self.lengths[rank] + 1))]
        return {push for push in taken if self.pushes(*push)}


class World:
    """One run, through as many generations of workers as its faults take. `seen` counts what has happened in it."""

    def __init__(self, mode, seed, cuts):
        self.mode = mode
        self.backups = getattr(mode, "backup", 0)
        self.rng = random.Random(f"{mode} {seed}")
        self.plan = Plan(self.rng)
        self.scheduler = Scheduler(self.rng)
        self.network = Network(self.scheduler, cuts, self.keep_for_repeat)
        count = self.rng.randint(1, 4)
        self.shards = [Shard(index, count, SETTINGS, SimulatedMonitor(self.scheduler)) for index in range(count)]
        self.address = Address((("in memory", 0),) * count, b"", SETTINGS)
        self.spec = TableSpec("pushes", count, (len(self.plan.ranks) * COLUMNS,), np.dtype("int64"))
        self.updates = [[] for _ in self.shards]  # on each shard, the pushes of each update
        self.clocked = set()  # the pushes that have reached the clock
        self.repeats = []  # functions that deliver an earlier message again
        self.generation = None  # the name of the one that is running
        self.clock = None  # its clock
        self.seen = Counter()

    def play(self):
        self.scheduler.spawn("driver", self.drive)
        with mock.patch("sparkps.client.client.DirectLink", self.network.connect):
            self.scheduler.run()
        assert [shard._staging.bytes for shard in self.shards] == [0] * len(self.shards), "a push is still staged"
        return self

    # The driver

    def drive(self):
        with contextlib.closing(Client(self.address, self.shards)) as client:
            self.declare(client)
            state = None
            for number in itertools.count():
                state, succeeded = self.run_generation(client, f"run {number}", state)
                self.check_updates(state)
                if succeeded:
                    break
                self.seen["recoveries"] += 1
            self.check_end(state)
            self.scheduler.wait(self.is_quiet)
            client.read_all(protocol.names())  # The shards drop what the last clients left staged.
            self.check_updates(state)

    def declare(self, client):
        client.ask_all(protocol.create(pack(self.spec), None))
        if self.rng.random() < 0.2:  # Every commit is then voted on.
            client.ask_all(protocol.make_careful([self.spec.reference]))
        for shard, updates in zip(self.shards, self.updates, strict=True):
            self.record_updates(shard._tables[self.spec.reference], updates)

    def run_generation(self, client, generation, before):
        """Return the resume state that a generation leaves, and whether all its workers have come to their end."""
        workers = len(self.plan.ranks)
        client.read_all(protocol.open_run(generation, workers, pack(self.mode), "run", before))
        self.generation = generation
        self.record_clock(self.shards[0]._generations.find(generation).clock)
        outcomes = []
        assignment = Assignment(self.address, self.shards, generation, serial=0)
        for rank in self.plan.ranks:
            self.scheduler.spawn(f"worker {rank}", functools.partial(self.task, assignment, rank, outcomes), True)
        self.scheduler.spawn("checkpointer", lambda: self.pause_often(generation), fragile=True)
        self.scheduler.spawn("repeater", lambda: self.repeat_often(generation))
        self.scheduler.wait(lambda: len(outcomes) == workers or None in outcomes)
        succeeded = None not in outcomes
        self.generation = None
        statuses = client.read_all(protocol.close_run(generation))  # Workers that still live go on meanwhile.
        client.read_all(protocol.names())
        failure = statuses[0]["failure"]  # Other shards may hear later errors first.
        assert failure is None or (failure["kind"] == "LostError" and not succeeded), failure
        return ResumeState(*statuses[0]["resume state"]), succeeded

    def is_quiet(self):
        return all(name.startswith("driver") for name in self.scheduler.names())

    # The workers

    def task(self, assignment, rank, outcomes):
        def work(worker, _):
            try:
                self.work(worker, assignment.job)
            except AssertionError as error:  # An earlier failure of the generation would hide it.
                self.scheduler.fail(error)

        try:
            outcomes.append(work_in_run(WorkerSession(assignment, rank, len(self.plan.ranks), iter(())), work))
        except (Killed, SparkPSError):  # It has failed, and couldn't tell the store.
            outcomes.append(None)

    def work(self, worker, generation):
        plan = self.plan
        if plan.resumes:
            worker.resume()
        table = worker.table("pushes")
        rows = table.pull()
        while worker.step < plan.lengths[worker.rank]:
            if generation == self.generation and not worker._client.replaying:
                self.check_view(worker, rows)
            if plan.combines and self.mode == BSP():
                unfinished = [rank for rank in plan.ranks if worker.step < plan.lengths[rank]]
                parts = [worker.rank] * worker.num_shards
                assert worker.combine(ranks_that_came, parts) == [unfinished] * worker.num_shards
            self.push(worker)
            worker.remember(**{f"step {worker.step}": 1})
            (rows,) = worker.clock((table, None))
        self.push(worker)
        worker.remember(returned=1)

    def push(self, worker):
        if self.plan.pushes(worker.rank, worker.step):
            values = np.zeros((self.spec.rows, self.spec.columns), np.int64)
            values[:, worker.rank * COLUMNS + worker.step] = 1
            worker.table("pushes").push(values)

    # Checkpoints and repeated messages

    def pause_often(self, generation):
        """Pause the commits as a checkpoint does, and read the shards where that would have them write."""
        with contextlib.closing(Client(self.address, self.shards)) as client:
            while self.sleep(generation, 250):
                with (
                    contextlib.suppress(Killed, UnreachableError, WorkerError),
                    checkpoints.paused(client, generation) as state,
                ):
                    for _ in range(2):
                        self.check_pause(client, ResumeState(*state))

    def repeat_often(self, generation):
        while self.sleep(generation, 20):
            if self.repeats:
                self.rng.choice(self.repeats)()
                self.seen["repeats"] += 1

    def sleep(self, generation, turns):
        """Wait for up to so many turns, and say whether the generation is still running."""
        self.scheduler.sleep(self.rng.randrange(turns), unless=lambda: self.generation != generation)
        return self.generation == generation

    def keep_for_repeat(self, shard, request):
        for operation in request:
            if operation[0] in REPEATABLE:
                self.repeats.append(functools.partial(shard.handle, "repeater", [operation]))

    # What the shards do, as seen from inside

    def record_updates(self, partition, updates):
        real_commit = partition.commit

        def commit(slices, writer):
            rows = np.zeros((len(slices), 1, self.spec.columns), np.int64)
            for piece, row in zip(slices, rows, strict=True):
                piece.codec.add(piece.payload, row, None)
            updates.append([push for (row,) in rows for push in pushes_in(row)])
            real_commit(slices, writer)

        partition.commit = commit

    def record_clock(self, clock):
        real_clock = clock.clock
        real_finish = clock.finish

        def repeat(event, *arguments):
            assert event(*arguments) == [], "a repeated event has committed something"

        def end_step(rank, step, transaction):
            if transaction:
                self.clocked.add((rank, step))
            self.repeats.append(lambda: repeat(real_clock, rank, step, transaction))
            return real_clock(rank, step, transaction)

        def finish(rank):
            self.repeats.append(lambda: repeat(real_finish, rank))
            return real_finish(rank)

        clock.clock = end_step
        clock.finish = finish
        self.clock = clock

    # The invariants

    def check_view(self, worker, rows):
        """A pull at the start of a step shows what the consistency mode promises, on every shard."""
        if self.backups:
            return
        views = [pushes_in(row) for row in rows]
        own = {push for push in self.plan.pushes_before(worker.step) if push[0] == worker.rank}
        assert all(own <= view for view in views), "a worker doesn't see its own committed pushes"
        if self.mode == ASP():
            return
        horizon = worker.step - getattr(self.mode, "staleness", 0)
        if isinstance(self.mode, SSP) and worker.step == worker._client.committed:
            horizon -= min(1, self.seen["recoveries"])  # A wait that a loss cuts short is taken up at the next clock.
        for other, step in enumerate(self.clock.steps):
            assert step >= min(horizon, self.plan.lengths[other]), "a worker is too far ahead"
        due = self.plan.pushes_before(horizon)
        for view in views:
            assert view == due if self.mode == BSP() else view >= due

    def check_pause(self, client, state):
        """While commits are paused, every shard holds just the pushes that the resume state counts."""
        rows = client.ask_all(protocol.pull(self.spec.reference, None, False))
        for (row,) in rows:
            self.check_state(state, pushes_in(row))
        self.seen["pauses"] += 1

    def check_state(self, state, applied):
        """A resume state counts the applied pushes, the dropped ones, and the worker state of the same steps."""
        plan = self.plan
        for rank in plan.ranks:
            late = [step for step, _ in state.skips[rank]]
            skipped = {step for first, following in state.skips[rank] for step in range(first, following)}
            committed = [step for step in range(state.steps[rank]) if step not in skipped]
            assert self.backups or not late
            assert {step for pusher, step in applied if pusher == rank} == {
                step for step in committed if plan.pushes(rank, step)
            }
            assert state.dropped[rank] == sum(plan.pushes(rank, step) for step in late)
            remembered = {f"step {step}" for step in committed if step < plan.lengths[rank]}
            last_step_was_late = any(step >= plan.lengths[rank] for step in late)
            if rank in state.finished and not last_step_was_late:
                remembered.add("returned")
            assert state.worker_states[rank].keys() == remembered

    def check_updates(self, state):
        """All shards have applied the same updates in the same order, with no push twice, and none is missing."""
        updates = self.updates[0]
        assert all(others == updates for others in self.updates)
        counts = Counter(push for update in updates for push in update)
        assert set(counts.values()) <= {1}
        assert counts.keys() <= self.clocked
        for update in updates:
            assert update == sorted(update), "an update isn't in rank order"
            assert len({step for _, step in update}) == 1
            assert isinstance(self.mode, BSP) or len(update) == 1
        if isinstance(self.mode, BSP):
            steps = [step for (_, step), *_ in updates]
            assert steps == sorted(set(steps))
        if not self.backups:  # Only BSP's open step can have reached the clock and not have committed.
            missing = self.clocked - counts.keys()
            assert all(isinstance(self.mode, BSP) and step == state.steps[rank] for rank, step in missing)
        self.check_state(state, counts.keys())

    def check_end(self, state):
        """Every worker has finished, and each of its pushes is either applied or counted as dropped."""
        assert state.finished == list(self.plan.ranks)
        applied = {push for update in self.updates[0] for push in update}
        missing = Counter(rank for rank, _ in self.clocked - applied)
        assert [missing[rank] for rank in self.plan.ranks] == state.dropped
        assert self.backups or applied == self.plan.pushes_before(COLUMNS)
        self.seen["dropped"] += missing.total()


def play(mode, seeds, cuts):
    """Play a world for each seed, and return the counts of what has happened in them."""
    seen = Counter()
    for seed in seeds:
        try:
            seen += World(mode, seed, cuts).play().seen
        except Exception as error:
            raise AssertionError(f"World({mode}, seed={seed}, cuts={cuts}) failed") from error
    assert seen["pauses"] > 0
    assert seen["repeats"] > 0
    assert (seen["dropped"] > 0) == (getattr(mode, "backup", 0) > 0)
    return seen


@pytest.mark.parametrize("mode", MODES, ids=repr)
def test_nothing_is_lost_or_applied_twice(mode):
    assert play(mode, range(15), cuts=0)["recoveries"] == 0


@pytest.mark.parametrize("mode", MODES, ids=repr)
def test_every_step_counts_once_when_clients_are_cut_off_at_any_moment(mode):
    assert play(mode, range(15, 40), cuts=3)["recoveries"] > 10


def test_a_seed_gives_the_same_events_every_time():
    first, second, other = (World(BSP(backup=1), seed, cuts=3).play().scheduler.trace for seed in (1, 1, 2))
    assert first == second != other
