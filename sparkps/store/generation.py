"""One generation of a run's workers, as a shard sees it. No I/O, no waiting.

A generation is the set of workers that start together. After a loss, a new one goes on from their resume state.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection
from time import monotonic, perf_counter_ns
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError, DeadlineError, LostError, SparkPSError, describe, rebuild
from sparkps.jit import Array
from sparkps.store.clock import Clock, Consistency
from sparkps.store.collectives import Call, Collectives
from sparkps.store.resume_state import ResumeState, SnapshotPart, StepState, WorkerStart
from sparkps.store.worker_records import WorkerRecords

MAX_SPANS = 50_000  # in each worker's and each shard's timeline; totals go on counting
_MAX_NAMED = 5  # workers in one error message


class GenerationState:
    """A generation's members, clock, collectives and first failure. Only the coordinator's clock and records move."""

    def __init__(
        self, workers: int, consistency: Consistency, before: ResumeState | None, collectives: Collectives
    ) -> None:
        self.size = workers
        self.clock = Clock(workers, consistency)
        if before:
            self.clock.resume(before.steps, before.dropped, before.finished, before.skips)
        self.records = WorkerRecords(self.clock, before)
        self.collectives = collectives
        self.client_ids: dict[int, str] = {}  # by rank
        self.ranks: dict[str, int] = {}  # by client id
        self.finished: set[int] = set()
        self.waiting: dict[int, Callable[[], Collection[int]]] = {}  # for each blocked worker, whom it waits for
        self.failure: dict[str, str] | None = None
        self.replay_fault: str | None = None  # if the failure is that of a replay
        self.last_act = ["never started"] * workers  # for error messages
        self.residual_step: int | None = None  # at which workers wait, with their residuals, for a checkpoint
        self.outcome_pieces: defaultdict[int, deque[Array]] = defaultdict(deque)  # by rank, on their way to the driver
        self.commits_by_snapshot = False  # whether the workers hold the shards, so that only their snapshots count
        self._absent = set(range(workers))
        self._reports: list[dict[str, Any]] = [{} for _ in range(workers)]
        self._finished_before = set(before.finished if before else ())  # in an earlier generation
        self._last_steps: dict[int, int] = {}  # of the workers that have left
        self._silent = [0.0] * workers  # seconds without a request from each worker that is neither done nor waiting
        self._opened = perf_counter_ns()
        self._joined_at = [0] * workers  # nanoseconds since `_opened`
        self._finished_at = [0] * workers
        self._aggregation = 0  # nanoseconds
        self._spans: list[tuple[int, int]] = []

    # Joining and leaving

    def join(self, rank: int, client_id: str) -> bool:
        """Admit a worker, unless its rank is taken, as it is for a speculative copy. Say whether it was admitted."""
        if self.client_ids.setdefault(rank, client_id) != client_id:
            return False
        self.ranks[client_id] = rank
        self._absent.discard(rank)
        self.last_act[rank] = "joined"
        self._joined_at[rank] = perf_counter_ns() - self._opened
        return True

    def absent(self) -> Collection[int]:
        """Return the ranks that have yet to join."""
        return self._absent

    def leave(self, rank: int) -> None:
        """Record that a worker's function has returned. No collective waits for it, and this step is its last."""
        self.collectives.leave(rank)
        self._last_steps.setdefault(rank, self.clock.steps[rank])
        self._advance_collective()

    def finish(self, rank: int, state: StepState) -> None:
        """Record that a worker has no more steps. Its `state` commits at once."""
        self.records.commit(rank, state)
        self.finished.add(rank)
        self._finished_at[rank] = perf_counter_ns() - self._opened

    # Resuming

    def start_of(self, rank: int) -> WorkerStart:
        """Return what a worker takes up from the one that it replaces."""
        record = self.records.record_of(rank)
        return WorkerStart(
            step=self.clock.steps[rank],
            finished=rank in self._finished_before,
            skips=list(self.clock.skips[rank]),
            mark=record.mark,
            residuals=record.residuals,
            in_lockstep=self.clock.in_lockstep,
        )

    def resume_state(self) -> ResumeState:
        """Return all that a new generation needs to go on from the last commit."""
        clock = self.clock
        past_last_step = {rank for rank, last in self._last_steps.items() if clock.steps[rank] > last}
        finished = set() if self.commits_by_snapshot else self.finished | past_last_step
        ranks = range(self.size)
        return ResumeState(
            steps=list(clock.steps),
            dropped=list(clock.dropped),
            finished=sorted(self._finished_before | finished),
            worker_states=[self.records.worker_state(rank) for rank in ranks],
            skips=[list(skips) for skips in clock.skips],
            records=[self.records.record_of(rank).plain() for rank in ranks],
            pooled_digest=self.records.pooled_digest,
        )

    def take_snapshot(self, parts: list[SnapshotPart]) -> None:
        """Commit what the workers have done since their last snapshot. The parts are by rank."""
        for rank, part in enumerate(parts):
            self.records.commit(rank, part.state)
        self._finished_before |= {rank for rank, part in enumerate(parts) if part.finished}
        self.clock.resume([part.step for part in parts], self.clock.dropped, [])

    def request_residuals(self) -> bool:
        """Say whether a checkpoint would hold every residual. If not, have the workers send theirs after this step."""
        working = [rank for rank in range(self.size) if rank not in self.collectives.left]
        if all(self.records.record_of(rank).residuals is not None for rank in working):
            return True
        latest = max(self.clock.steps)
        if self.residual_step is None or self.residual_step < latest:
            self.residual_step = latest + 1
        return False

    # Collectives

    def contribute(self, rank: int, call: Call, value: Any) -> None:
        """Take a worker's value for a collective, and run that if it is the last. An error ends the generation."""
        if self.failure:
            return
        try:
            self.collectives.contribute(rank, call, value)
        except SparkPSError as error:
            self.fail(error)
        self.last_act[rank] = f"called {call.name} in step {self.clock.steps[rank]}"
        self._advance_collective()

    def _advance_collective(self) -> None:
        if self.failure:
            return
        started = perf_counter_ns()
        try:
            if self.collectives.advance():
                self.aggregated(started)
        except SparkPSError as error:
            self.fail(error)

    # Failing

    def fail(self, error: SparkPSError) -> None:
        """End the generation with this error, unless it has failed already."""
        self.failure = self.failure or describe(error)

    def check(self) -> None:
        """Raise the generation's failure, if it has one."""
        if self.failure:
            raise rebuild(self.failure)

    def lose(self, client_id: str) -> None:
        """Fail if this client, which is gone, is a worker that hasn't finished."""
        rank = self.ranks.get(client_id)
        if rank is not None and rank not in self.finished:
            self.fail(LostError(f"worker {rank} was lost; the last it did: {self.last_act[rank]}"))

    def check_deadlock(self) -> None:
        """Fail if every unfinished worker waits for another, as when one clocks while the rest are in a collective."""
        if len(self.waiting) + len(self.finished) == self.size and all(whom() for whom in self.waiting.values()):
            acts = "; ".join(f"worker {rank} {self.last_act[rank]}" for rank in sorted(self.waiting)[:_MAX_NAMED])
            self.fail(ArgumentError(f"the workers wait for each other, since their calls don't match: {acts}"))

    def check_silence(self, last_heard: dict[str, float], seconds: float) -> None:
        """Fail if no worker waits, and none has been heard from for so many seconds. `last_heard` is by client id."""
        now = monotonic()
        ranks = sorted(self.client_ids.keys() - self.finished - self.waiting.keys())
        self._silent = [0.0] * self.size
        for rank in ranks:
            self._silent[rank] = now - last_heard.get(self.client_ids[rank], now)
        if not ranks or self.absent() or self.waiting:
            return
        if min(self._silent[rank] for rank in ranks) > seconds:
            self.fail(DeadlineError(self.overdue(ranks, seconds, "timeout")))

    def overdue(self, ranks: list[int], seconds: float, setting: str) -> str:
        """Return the message for a wait on these workers that has outlasted the named setting."""
        who = "; ".join(f"worker {rank} ({self.last_act[rank]})" for rank in ranks[:_MAX_NAMED])
        return f"waited {seconds:g} s (spark.sparkps.{setting}) for {len(ranks)} of {self.size}: {who}"

    # Progress and timings

    def keep_report(self, rank: int, report: dict[str, Any]) -> None:
        """Keep a worker's progress report for the driver, unless it is empty."""
        if report:
            self._reports[rank] = report

    def aggregated(self, started: int) -> None:
        """Record that the shard has been applying pushes, or combining, from the nanosecond `started` until now."""
        ended = perf_counter_ns()
        self._aggregation += ended - started
        if len(self._spans) < MAX_SPANS:
            self._spans.append((started, ended))

    def status(self) -> dict[str, Any]:
        """Return how the generation is doing. The lists are by rank, and "absent" and "waiting" count workers."""
        return {
            "failure": self.failure,
            "replay fault": self.replay_fault,
            "absent": len(self.absent()),
            "steps": list(self.clock.steps),
            "dropped": list(self.clock.dropped),
            "reports": list(self._reports),
            "silent": self._silent,
            "waiting": len(self.waiting),
        }

    def timings(self) -> dict[str, Any]:
        """Return when workers came and went, and when the shard aggregated, in nanoseconds since the opening."""
        return {
            "joined": list(self._joined_at),
            "finished": list(self._finished_at),
            "aggregation": self._aggregation,
            "spans": np.array(self._spans, np.int64).reshape(-1, 2) - self._opened,
        }
