"""A whole fit or run inside the tasks of one stage. Each has a worker, and task 0 does the driver's part too.

The tasks find each other at a meeting. From then on they use a rendezvous in task 0:

| Key | Set by | Value |
|---|---|---|
| `ready <rank>` | each other task | True, once it has reached every shard |
| `work <try>` | task 0 | the function that each worker runs |
| `outcome <try> <rank>` | each other task | that function's result, or its error |

If a task's connection ends early, those of its keys that it hasn't set get a `LostError`. A lone task needs none of
that, and calls its shards directly.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from sparkps import errors
from sparkps.client.client import Client
from sparkps.errors import ClosedError, LostError, RendezvousError, SparkPSError, UnreachableError
from sparkps.net.rendezvous import RendezvousClient, RendezvousServer
from sparkps.report.run_record import RunRecord
from sparkps.settings import Settings
from sparkps.spark.cluster.jobs import Job, TaskFunction
from sparkps.spark.cluster.queries import stage_error
from sparkps.spark.cluster.task_rows import TaskRows
from sparkps.spark.connect.meetings import BarrierMeeting, Meeting
from sparkps.spark.connect.stage_shards import StageShards
from sparkps.spark.run.launch import RunningWorkers
from sparkps.spark.run.table_store import TableStore

# It runs a fit in a store, on so many workers, and returns the run's record and the fit's result.
DriverFunction = Callable[[TableStore, RunningWorkers, int], tuple[RunRecord, Any]]
_TRIES = 2  # The second is for workers that have found no routes to each other, before they read any row.
_LEAVING_SECONDS = 2.0  # for the workers of a failed fit


class StageResult(NamedTuple):
    """What task 0 hands back from a fit that has succeeded."""

    record: RunRecord
    value: Any
    since_opened: int  # nanoseconds from the run's opening to the end of task 0
    added: list[dict[str, Any]]  # to the client's metrics, by each worker


class TaskWorker(NamedTuple):
    """The rows that a task's worker reads, and those that it gives."""

    batches: Iterator[pa.RecordBatch]
    output: TaskRows

    def call(self, function: TaskFunction, rank: int, count: int) -> Any:
        """Return the result of a worker's function. Its rows stay in this task."""
        return self.output.take_from(function(rank, count, self.batches))


class FitStage(NamedTuple):
    """What all tasks of the stage are told."""

    workers: int
    shards: int
    settings: Settings
    rows_hash: str
    meeting: Meeting
    speculative: bool = False  # whether Spark may start a copy of a lone task while the first still runs

    @property
    def is_barrier(self) -> bool:
        """Whether it is a barrier stage."""
        return self.workers > 1 and isinstance(self.meeting, BarrierMeeting)

    def run_task(
        self, load_driver_function: Callable[[], DriverFunction], worker: TaskWorker
    ) -> StageResult | SparkPSError | None:
        """Do the current task's part. Task 0 returns the fit, or its error, since Spark would retry a raised one.

        The caller leaves the `meeting`, once the task has given Spark all that it has.
        """
        from pyspark import TaskContext

        context = TaskContext.get()
        assert context is not None
        return self._run_attempt(context.partitionId(), context.attemptNumber(), load_driver_function, worker)

    def _run_attempt(
        self, rank: int, attempt: int, load: Callable[[], DriverFunction], worker: TaskWorker
    ) -> StageResult | SparkPSError | None:
        if attempt and not self.speculative:  # Spark's own tries would multiply the client's.
            loss = LostError("the worker's task died; its first attempt in Spark's UI shows how")
            if self.workers == 1:
                return loss
            self.meeting.await_first_attempt(rank)
            raise stage_error(loss)  # The other tasks may be waiting for this one.
        try:
            shards = StageShards(rank, self.workers, self.shards, self.settings, self.meeting)
        except SparkPSError as error:
            return error if rank == 0 else None
        with contextlib.closing(shards):
            if rank == 0:
                return self._drive(shards, load, worker)
            self._work(shards, rank, worker)
            return None

    def _drive(
        self, shards: StageShards, load_driver_function: Callable[[], DriverFunction], worker: TaskWorker
    ) -> StageResult | SparkPSError:
        """Do the part of task 0: the driver's, and that of worker 0."""
        if shards.rendezvous:
            seconds = self.settings.meeting_timeout
            if not (self.is_barrier or shards.rendezvous.wait(_keys("ready", self.workers), seconds)):
                return RendezvousError(
                    f"the {self.workers} workers didn't all meet within {seconds:g} s (spark.sparkps.meetingTimeout); "
                    "each needs a slot, and a route to the others"
                )
            with _ending_the_stage():
                _check_routes(shards)
                _gather(shards.rendezvous, "ready", self.workers)
        store = TableStore(None, "barrier", shards)
        added: list[dict[str, Any]] = []
        store.launcher.add_to_metrics = lambda _, terms: added.append(terms)
        workers = _StageWorkers(self, shards.rendezvous, worker)
        try:
            record, value = load_driver_function()(store, workers, self.workers)
        except Exception as error:
            plain = errors.rebuild(errors.describe(error))
            if workers.job and not workers.job.wait(_LEAVING_SECONDS):  # Only a failed task makes Spark stop the rest.
                raise stage_error(plain) from None
            return plain
        finally:
            with contextlib.suppress(SparkPSError):
                store.close()
        return StageResult(record, value, time.perf_counter_ns() - record.opened, added)

    def _work(self, shards: StageShards, rank: int, worker: TaskWorker) -> None:
        """Do the part of any other task: run a worker, then wait until task 0 is done with this task's shards."""
        ready = f"ready {rank}"
        outcomes = [f"outcome {number} {rank}" for number in range(_TRIES)]
        try:
            _check_routes(shards)
            rendezvous = RendezvousClient(shards.rendezvous_address, f"task {rank}")
        except SparkPSError as error:
            if self.is_barrier:
                raise stage_error(error) from None
            return  # Task 0 says that the workers didn't meet, while a failed task would pass for a lost one.
        with contextlib.closing(rendezvous):
            rendezvous.set_if_lost([ready, *outcomes], LostError(f"task {rank} lost its connection to task 0"))
            # The run's own deadlines bound these waits: when one passes, task 0 closes the rendezvous, and says why.
            with contextlib.suppress(UnreachableError, ClosedError):
                rendezvous.set(ready, True)
                for number, outcome in enumerate(outcomes):
                    (function,) = rendezvous.get([f"work {number}"])
                    try:
                        rendezvous.set(outcome, worker.call(function, rank, self.workers))
                    except SparkPSError as error:
                        rendezvous.set(outcome, error)
            rendezvous.await_close()


def _check_routes(shards: StageShards) -> None:
    """Raise unless this task reaches every shard."""
    with contextlib.closing(Client(shards.address)) as client:
        client.connect()


def _keys(name: str, tasks: int) -> list[str]:
    return [f"{name} {rank}" for rank in range(1, tasks)]


def _gather(rendezvous: RendezvousServer, name: str, tasks: int) -> list[Any]:
    """Wait for the values that the other tasks set under this name, and return them. Raise any that is an error."""
    values = rendezvous.get(_keys(name, tasks))
    for value in values:
        if isinstance(value, SparkPSError):
            raise value
    return values


@contextlib.contextmanager
def _ending_the_stage() -> Iterator[None]:
    """Fail the stage for an error in the block, since the other tasks are waiting and can't be told."""
    try:
        yield
    except SparkPSError as error:
        raise stage_error(error) from None


class _StageWorkers(RunningWorkers):
    """The stage's tasks as the workers of one generation. Their rows can be read only once."""

    own_processes = True
    restartable = False

    def __init__(self, stage: FitStage, rendezvous: RendezvousServer | None, worker: TaskWorker) -> None:
        self.rows_hash = stage.rows_hash
        self.job: Job | None = None
        self._tries = 0
        self._count = stage.workers
        self._rendezvous = rendezvous
        self._worker = worker

    def start(self, function: TaskFunction) -> Job:
        if self._tries == _TRIES or (self.job and not self.job.wait(_LEAVING_SECONDS)):
            raise LostError("the stage's workers didn't all meet")
        if self._rendezvous:
            self._rendezvous.set(f"work {self._tries}", function)
        self.job = Job()
        self.job.start_thread(partial(self._run, self.job, function, f"outcome {self._tries}"))
        self._tries += 1
        return self.job

    def _run(self, job: Job, function: TaskFunction, key: str) -> None:
        """Run worker 0, and then gather the outcomes of the others."""
        outcomes = [self._worker.call(function, 0, self._count)]
        if self._rendezvous:
            outcomes += _gather(self._rendezvous, key, self._count)
        job.results = dict(enumerate(outcomes))
