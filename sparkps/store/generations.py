"""The part of a shard that keeps track of runs' workers: who has joined, who waits for whom, and who has failed."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from sparkps import errors
from sparkps.errors import DeadlineError, RendezvousError, RunEndedError, SparkPSError
from sparkps.jit import Array
from sparkps.settings import Settings
from sparkps.store import functions
from sparkps.store.clock import NO_WRITER
from sparkps.store.collectives import Call, Collectives, CombinerState
from sparkps.store.commit_log import StagingArea
from sparkps.store.generation import GenerationState
from sparkps.store.monitor import Monitor
from sparkps.store.partition import Arrays
from sparkps.store.resume_state import ResumeState, StepState, WorkerStart

_ENDED = "this worker's run has ended"


class Generations:
    """The generations of workers that a shard knows, and the handlers of every shard's operations on them."""

    def __init__(self, monitor: Monitor, settings: Settings, staging: StagingArea[Any]) -> None:
        self.running: dict[str, GenerationState] = {}
        self.persistent_states: dict[str, Arrays] = {}  # each run's `CombinerState.persistent`, by run id
        self.last_heard: dict[str, float] = {}  # when each client last got an answer
        self._monitor = monitor
        self._settings = settings
        self._staging = staging
        self._closed: dict[str, dict[str, Any]] = {}  # generations' last statuses, in case an answer is lost

    # What the driver asks

    def open_run(
        self,
        client_id: str,
        generation: str,
        workers: int,
        consistency: Array,
        run_id: str,
        before: Sequence[Any] | None,
    ) -> None:
        """Expect a generation of workers."""
        memory = CombinerState(self.persistent_states.setdefault(run_id, {}))
        resume_state = ResumeState(*before) if before else None
        collectives = Collectives(workers, memory, self._staging)
        self.running[generation] = GenerationState(workers, functions.unpack(consistency), resume_state, collectives)

    def status(self, client_id: str, generation: str) -> dict[str, Any]:
        """Return a generation's status. The driver asks often, so this is also where silent workers are noticed."""
        state = self.find(generation)
        state.check_silence(self.last_heard, self._settings.timeout)
        return state.status()

    def close_run(self, client_id: str, generation: str) -> dict[str, Any]:
        """Shut out a generation's workers, and return its last status, with its timings and its resume state."""
        if generation not in self._closed:
            state = self.find(generation)
            del self.running[generation]
            state.collectives.reset()
            self._closed[generation] = state.status() | state.timings() | {"resume state": state.resume_state()}
            state.fail(RunEndedError(_ENDED))
            self._monitor.notify_all()
        return self._closed[generation]

    def forget(self, client_id: str, run_id: str) -> None:
        """Free what has outlasted a run's generations."""
        self.persistent_states.pop(run_id, None)
        self._closed = {name: status for name, status in self._closed.items() if not name.startswith(run_id)}

    def withdraw(self, client_id: str, generation: str, rank: int) -> Array:
        """Hand over the next piece of a worker's outcome."""
        return self.find(generation).outcome_pieces[rank].popleft()

    # What workers ask

    def join(self, client_id: str, generation: str, rank: int) -> WorkerStart | None:
        """Admit a worker, and return where it starts, unless its rank is taken."""
        state = self.find(generation)
        return state.start_of(rank) if state.join(rank, client_id) else None

    def combine(
        self, client_id: str, generation: str, rank: int, call: Sequence[Any], box: list[Any], report: dict[str, Any]
    ) -> tuple[Any, int]:
        """Contribute to a collective, and wait for it. Return the result, and how long the worker was held."""
        arrived = self._monitor.arrived
        state = self.find(generation)
        collectives = state.collectives
        state.keep_report(rank, report)
        turn = collectives.turn
        state.contribute(rank, Call(*call), box.pop())
        if collectives.takes_turns and collectives.turn != turn:
            self._monitor.notify_all()
        self.wait(state, rank, lambda: collectives.awaited(rank))
        return collectives.take_answer(rank), time.perf_counter_ns() - arrived

    def await_turn(self, client_id: str, generation: str, rank: int, name: str, window: int) -> int:
        """Wait until a worker may send its part of a collective. Return how long it was held."""
        arrived = self._monitor.arrived
        state = self.find(generation)
        collectives = state.collectives
        collectives.takes_turns = True
        state.last_act[rank] = f"called {name} in step {state.clock.steps[rank]}"
        self.wait(
            state, rank, lambda: [collectives.turn] if rank >= collectives.turn + window else [], may_release=False
        )
        return time.perf_counter_ns() - arrived

    def leave(self, client_id: str, generation: str, rank: int) -> None:
        """Have collectives stop waiting for a worker."""
        self.find(generation).leave(rank)
        self._monitor.notify_all()

    def finish(self, client_id: str, generation: str, rank: int, state: StepState) -> None:
        """Finish a worker, on a shard that has no clock to keep."""
        workers = self.find(generation)
        workers.check()
        workers.finish(rank, state)
        self.leave(client_id, generation, rank)

    def deposit(self, client_id: str, generation: str, rank: int, piece: Array) -> None:
        """Keep the next piece of a worker's outcome."""
        self.find(generation).outcome_pieces[rank].append(piece.copy())

    def replay_failed(self, client_id: str, generation: str, fault: str) -> None:
        """Record that the failure which is about to be reported comes from a replay, unless another came first."""
        state = self.find(generation)
        if state.failure is None and state.replay_fault is None:
            state.replay_fault = fault

    def fail(self, client_id: str, generation: str, error: dict[str, str]) -> None:
        """End a generation with an error, unless it is closed or being closed."""
        failure = errors.rebuild(error)
        # The driver closes the shards one by one, so a worker may bring word of another shard's close.
        if generation in self.running and not isinstance(failure, RunEndedError):
            self.running[generation].fail(failure)
        self._monitor.notify_all()

    # What the other parts of the shard ask

    def find(self, generation: str) -> GenerationState:
        """Return a generation that is running, or raise."""
        if generation not in self.running:
            raise RunEndedError(_ENDED)
        return self.running[generation]

    def wait(
        self,
        state: GenerationState,
        rank: int,
        awaited: Callable[[], Collection[int]],
        rendezvous: bool = False,
        may_release: bool = True,
    ) -> None:
        """Hold a worker until `awaited()` has no other. Raise if the generation fails, or the time is up, first.

        `may_release` is false if the worker's arrival is known to have ended no other's wait.
        """
        monitor = self._monitor
        # A worker that must wait has released no other. So it wakes none, or a step would cost W² wakings.
        if state.failure or (may_release and not awaited()):
            monitor.notify_all()
        seconds = self._settings.meeting_timeout if rendezvous else self._settings.timeout
        deadline = time.monotonic() + seconds
        while not (monitor.end or state.failure):
            ranks = awaited()
            if not ranks:
                break
            state.waiting[rank] = awaited
            state.check_deadlock()
            if time.monotonic() >= deadline:
                state.fail(_overdue(state, sorted(ranks), seconds, rendezvous))
            if state.failure:
                monitor.notify_all()
            else:
                monitor.wait(deadline - time.monotonic())
            del state.waiting[rank]
        monitor.check_open()
        state.check()

    def writer_of(self, client_id: str) -> int:
        """Return the writer that a commit record on this client's pushes will name."""
        for state in self.running.values():
            if client_id in state.ranks and state.clock.commits_each_worker:
                return state.ranks[client_id]
        return NO_WRITER

    def aggregated(self, started: int) -> None:
        """Put a commit, which has lasted from the nanosecond `started` until now, in every generation's timeline."""
        for state in self.running.values():
            state.aggregated(started)

    def refuse(self, client_ids: set[str], refusal: dict[str, str]) -> None:
        """End the generations of the clients whose commit was refused."""
        for state in self.running.values():
            if not client_ids.isdisjoint(state.client_ids.values()):
                state.failure = refusal  # even over a loss, after which new workers would skip the step

    def disconnect(self, client_id: str) -> None:
        """Fail the generation of a client that is gone, if it was a worker that hadn't finished."""
        for state in self.running.values():
            state.lose(client_id)
        self.last_heard.pop(client_id, None)


def _overdue(state: GenerationState, ranks: list[int], seconds: float, rendezvous: bool) -> SparkPSError:
    """Return the error for a wait that has outlasted its deadline."""
    if rendezvous:
        return RendezvousError(state.overdue(ranks, seconds, "meetingTimeout"))
    return DeadlineError(state.overdue(ranks, seconds, "timeout"))
