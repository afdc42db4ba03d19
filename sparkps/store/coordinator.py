"""The coordinator: the part of shard 0 that decides every commit of the store, and keeps the workers' clock.

A commit is asked for in one of three ways: directly, by a task of `map_partitions`, or by a worker's clock. Each ends
in `Coordinator._decide`, but for a plain push to a store's only shard, which needs no commit record. Each waits first
while a client has paused the commits for a checkpoint.
"""

import time
from typing import Any

from sparkps.errors import ArgumentError, SparkPSError, WorkerError
from sparkps.jit import Array
from sparkps.store.clock import CommitRecord
from sparkps.store.commit_log import CommitLog
from sparkps.store.direct_writes import DirectWrites
from sparkps.store.generation import GenerationState
from sparkps.store.generations import Generations
from sparkps.store.map_job import MapJob
from sparkps.store.monitor import Monitor
from sparkps.store.participant import Participant
from sparkps.store.resume_state import InputMark, Residuals, ResumeState, StepState, WorkerStart


class Coordinator:
    """The handlers of the operations that only shard 0 takes. `participant` and `generations` are that shard's."""

    def __init__(self, monitor: Monitor, participant: Participant, generations: Generations) -> None:
        self.jobs: dict[str, MapJob] = {}  # each `map_partitions` that is under way
        self._monitor = monitor
        self._participant = participant
        self._is_alone = participant.is_alone
        self._committer = participant.committer
        self._refused = participant.refused
        self._generations = generations
        self._log = CommitLog()
        self._direct_writes = DirectWrites()
        self._paused_by: str | None = None  # the client that holds commits back, to save or load

    def disconnect(self, client_id: str) -> None:
        """Drop all transactions of a client that is gone, and end its pause."""
        for job in self.jobs.values():
            job.gone.add(client_id)
        if not self._monitor.end:
            self._decide([CommitRecord([], [client_id])])
        self.resume(client_id)

    # Direct commits, and the log

    def commit(self, client_id: str, transaction: str) -> None:
        """Commit a transaction."""
        self._await_resume()
        self._refused.leave(client_id)
        self._decide([CommitRecord([transaction], [])])

    def commit_push(
        self,
        client_id: str,
        table: str,
        keys: Array | None,
        sparse: bool,
        payload: list[Array],
        largest: float,
        integers: bool,
    ) -> None:
        """Commit a push to the only shard. It is staged only if the running bound can't vouch for it."""
        if not self._is_alone:
            raise ArgumentError("in a store of several shards, a push needs a transaction")
        if self._paused_by:
            self._await_resume()
        push = self._participant.checked_push(client_id, table, keys, sparse, payload, largest, integers)
        if self._committer.apply_if_sure(client_id, push):
            return
        transaction = f"{client_id}:0"  # Clients count theirs from 1.
        try:
            self._participant.stage(transaction, push)
            self.commit(client_id, transaction)
        except Exception:
            self.abandon(client_id, transaction)
            raise

    def commit_once(self, client_id: str, transaction: str, sequence: str, attempt: str, checksum: int) -> None:
        """Commit a task's direct write, unless an earlier attempt at the task has."""
        self._await_resume()
        self._refused.enter(client_id, sequence, attempt)
        with self._direct_writes.writing(sequence, attempt, checksum) as is_new:
            if is_new:
                self._decide([CommitRecord([transaction], [])])
            else:
                self.abandon(client_id, transaction)

    def abandon(self, client_id: str, transaction: str) -> None:
        """Drop a transaction."""
        self._decide([CommitRecord([], [transaction])])

    def read_log(self, client_id: str, applied: int) -> tuple[int, list[CommitRecord]]:
        """Truncate the log, and return what is left of it."""
        self._log.truncate(applied)
        return self._log.read()

    # The pause for a checkpoint

    def pause(self, client_id: str, generation: str | None) -> ResumeState | None:
        """Hold back all commits until this client resumes them or leaves. Return the generation's resume state."""
        self._await_resume()
        self._paused_by = client_id
        return self._generations.find(generation).resume_state() if generation else None

    def resume(self, client_id: str) -> None:
        """End this client's pause."""
        if self._paused_by == client_id:
            self._paused_by = None
        self._monitor.notify_all()

    # map_partitions

    def open_job(self, client_id: str, job: str) -> None:
        """Start a job's record."""
        self.jobs[job] = MapJob()

    def commit_partition(
        self, client_id: str, job: str, partition: int, transaction: str | None, digest: int | None
    ) -> None:
        """Commit a task's pushes, unless another attempt at its partition of the input has committed."""
        self._await_resume()
        if job not in self.jobs:
            raise WorkerError("this task's job has ended")
        map_job = self.jobs[job]
        map_job.check_input(partition, transaction, digest)
        self._refused.enter(client_id, job)
        self._decide([map_job.commit_record(client_id, partition, transaction)])
        map_job.commit(partition)

    def fail_partition(self, client_id: str, job: str, partition: int, error: dict[str, str]) -> None:
        """Record a task's error, unless its job has ended."""
        if job in self.jobs:
            self.jobs[job].fail(partition, error)

    def job_status(self, client_id: str, job: str) -> tuple[int, list[dict[str, str]]]:
        """Return the number of committed partitions, and the new errors."""
        return len(self.jobs[job].committed), self.jobs[job].take_errors()

    def close_job(self, client_id: str, job: str) -> None:
        """End a job, and raise if one of its commits was refused."""
        self.jobs.pop(job, None)
        self._refused.check(job)  # A speculative copy may have seemed to succeed.

    # A run's steps

    def join(self, client_id: str, generation: str, rank: int) -> WorkerStart | None:
        """Admit a worker, and wait for all others: the rendezvous. Return where it starts, unless its rank is taken."""
        state = self._generations.find(generation)
        if not state.join(rank, client_id):
            return None
        self._generations.wait(state, rank, state.absent, rendezvous=True)
        return state.start_of(rank)

    def clock(
        self,
        client_id: str,
        generation: str,
        rank: int,
        step: int,
        transaction: str | None,
        report: dict[str, Any],
        state: StepState,
    ) -> tuple[int, int, int]:
        """End a worker's step, and wait until it may go on. Return its step, its lead, and how long it was held."""
        arrived = self._monitor.arrived
        workers = self._generations.find(generation)
        clock = workers.clock
        if clock.commits_each_worker and clock.awaited(rank):  # A loss cut this worker's last wait short.
            self._generations.wait(workers, rank, lambda: clock.awaited(rank))
        self._await_resume()
        workers.check()
        if state:
            workers.records.stage(rank, step, state)
        workers.last_act[rank] = f"ended step {step}"
        workers.keep_report(rank, report)
        releases = clock.releases
        self._decide_in(workers, clock.clock(rank, step, transaction))
        self._generations.wait(workers, rank, lambda: clock.awaited(rank), may_release=clock.releases != releases)
        return clock.steps[rank], clock.lead(rank), time.perf_counter_ns() - arrived

    def finish(self, client_id: str, generation: str, rank: int, state: StepState) -> None:
        """Finish a worker. That may close the step in which the others wait."""
        workers = self._generations.find(generation)
        self._await_resume()
        workers.check()
        workers.finish(rank, state)
        self._decide_in(workers, workers.clock.finish(rank))
        self._generations.leave(client_id, generation, rank)

    def await_finish(self, client_id: str, generation: str, rank: int) -> None:
        """Wait until a worker has finished."""
        while rank not in self._generations.find(generation).finished:
            self._monitor.check_open()
            self._generations.find(generation).check()
            self._monitor.wait()

    def close_run(self, client_id: str, generation: str) -> dict[str, Any]:
        """Shut out a generation's workers, drop whatever they haven't committed, and return its last status."""
        state = self._generations.running.get(generation)
        status = self._generations.close_run(client_id, generation)
        if state:
            self._decide([CommitRecord([], list(state.client_ids.values()))])
        return status

    # What commits with a run's steps

    def recall(self, client_id: str, generation: str, rank: int) -> dict[str, Any]:
        """Return a worker's committed state."""
        return self._generations.find(generation).records.worker_state(rank)

    def mark_input(self, client_id: str, generation: str, rank: int, mark: InputMark) -> None:
        """Record how far a worker has read its input."""
        self._generations.find(generation).records.mark_input(rank, mark)

    def request_residuals(self, client_id: str, generation: str) -> bool:
        """Say whether a checkpoint would hold every residual. If not, have the workers send theirs."""
        return self._generations.find(generation).request_residuals()

    def residual_step(self, client_id: str, generation: str) -> int | None:
        """Return the step at whose start workers send their residuals, and wait."""
        state = self._generations.find(generation)
        state.check()
        return state.residual_step

    def keep_residuals(self, client_id: str, generation: str, rank: int, residuals: Residuals) -> None:
        """Keep the residuals that a worker has at the start of its step."""
        self._generations.find(generation).records.keep_residuals(rank, residuals)

    def release_workers(self, client_id: str, generation: str) -> None:
        """Let the workers that have sent their residuals go on."""
        self._generations.find(generation).residual_step = None

    def _await_resume(self) -> None:
        """Wait until no client has paused the commits."""
        while self._paused_by and not self._monitor.end:
            self._monitor.wait()
        self._monitor.check_open()

    def _decide(self, records: list[CommitRecord]) -> None:
        """Put commit records in the log, for clients to carry to all shards. A store's only shard applies them."""
        for record in records:
            if self._is_alone:
                self._committer.apply_alone(record)
            else:
                self._committer.approve(record)
                self._log.append(record)

    def _decide_in(self, state: GenerationState, records: list[CommitRecord]) -> None:
        """Decide for a generation. Its clock has moved on, so a refusal must end it before any worker's next step."""
        try:
            self._decide(records)
        except SparkPSError as error:
            state.fail(error)
            self._monitor.notify_all()
            raise
