"""The client's side of a fit or a run under Spark Connect: one query, whose tasks do it all. `stage` has their side."""

from __future__ import annotations

import contextlib
import itertools
import math
import pickle
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sparkps.client import checkpoints
from sparkps.errors import (
    ArgumentError,
    DataError,
    LostError,
    RendezvousError,
    RouteError,
    ShardLostError,
    SlotsError,
    SparkPSError,
    UnreachableError,
    WorkerError,
)
from sparkps.io.directory import Directory
from sparkps.report.accumulators import add_from_workers
from sparkps.report.progress import Progress
from sparkps.report.run_record import RunRecord
from sparkps.settings import Settings
from sparkps.spark.cluster.failures import idle_kill
from sparkps.spark.cluster.packages import guarded
from sparkps.spark.cluster.properties import is_true, property_of, seconds_of
from sparkps.spark.cluster.queries import CHUNK, as_one_error, collected, in_task
from sparkps.spark.cluster.sessions import Broadcast
from sparkps.spark.cluster.task_rows import RowSchema, TaskRows
from sparkps.spark.connect import rendezvous_process
from sparkps.spark.connect.meetings import NO_RENDEZVOUS, TOO_FEW, BarrierMeeting, Meeting, RendezvousMeeting
from sparkps.spark.connect.slots import ConnectSlots
from sparkps.spark.connect.stage import DriverFunction, FitStage, StageResult, TaskWorker
from sparkps.spark.run.claims import RUN_PREFIX
from sparkps.spark.run.retries import MAX_MEETINGS, RestartScope, Retry, RetryLoop, back_off, meeting_seconds
from sparkps.spark.run.sizing import Sizes

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_IDLE_PREFIXES = ("spark.sql.execution.pyspark.udf.", "spark.python.worker.")  # The first overrides the second.


class NoRowsError(DataError):
    """Spark has proved a frame empty, and has run no task."""


class Query(NamedTuple):
    """A fit or a run as one stage. `rows` has a partition for each worker."""

    name: str
    driver_function: DriverFunction
    rows: DataFrame
    rows_hash: str
    sizes: Sizes
    settings: Settings
    folder: Directory | None = None  # for checkpoints
    may_shrink: bool = False  # as in `Launch`
    schema: RowSchema | None = None  # of the rows that the workers give

    def run(self) -> tuple[RunRecord, Any]:
        """Return the record and the result. Raise a `RouteError` if the workers can't find or reach each other.

        Any loss ends the shards too, so the whole stage runs again: from a checkpoint, or else from the start.
        """
        spark = self.rows.sparkSession
        try:
            broadcast = Broadcast(spark, self.driver_function)
        except (pickle.PicklingError, TypeError) as error:
            raise ArgumentError(f"the model and its functions can't be sent to the workers: {error}") from error
        retries = RetryLoop(self.settings, RestartScope.ALL)
        slots = ConnectSlots.of(spark)
        failed_meetings = itertools.count(1)

        def attempt(_: RestartScope) -> tuple[RunRecord, Any] | Retry:
            self._gather_slots(slots)
            opened = time.perf_counter_ns()
            try:
                result = self._run_stage(slots, broadcast)
            except SparkPSError as error:
                slots.forget()
                if NO_RENDEZVOUS in str(error):
                    self._store_rows(cleanup)
                return self._after(error, slots, (time.perf_counter_ns() - opened) / 1e9, failed_meetings)
            for terms in result.added:
                add_from_workers("", terms)
            return _on_this_clock(result, opened)._replace(recoveries=retries.recoveries), result.value

        with contextlib.ExitStack() as cleanup:
            if self._meets_at_rendezvous(slots):
                cleanup.enter_context(slots.reserve(self.sizes.workers))
            return retries.run(attempt)

    def _meets_at_rendezvous(self, slots: ConnectSlots) -> bool:
        """Say whether several ordinary tasks are to meet. Every query on a barrier stage's rows would be one too."""
        return self.sizes.workers > 1 and (self.schema is not None or not slots.has_barriers)

    def _store_rows(self, cleanup: contextlib.ExitStack) -> None:
        """Compute the rows ahead, since a rendezvous goes with an executor that idles out while they are shuffled."""
        from pyspark import StorageLevel
        from pyspark.errors import PySparkException

        with contextlib.suppress(PySparkException, SparkPSError):  # A managed service may refuse to cache.
            if not self.rows.is_cached:
                self.rows.persist(StorageLevel.DISK_ONLY)
                cleanup.callback(self.rows.unpersist)
            collected(self.rows.groupBy().count(), "reading the rows")

    def _gather_slots(self, slots: ConnectSlots) -> None:
        """Wait for a slot for each worker. Between two waits, idle executors may go to another application."""
        workers = self.sizes.workers
        for failures in itertools.count(1):
            is_last = failures == MAX_MEETINGS or self.may_shrink or not slots.capacity.elastic
            seconds = meeting_seconds(self.settings, is_last)
            if (came := slots.gather(workers, seconds)) == workers:
                return
            if is_last:
                raise slots.shortage(workers, came, seconds)
            back_off(self.settings, failures, _idle_seconds(self.rows.sparkSession))

    def _after(self, error: SparkPSError, slots: ConnectSlots, seconds: float, meetings: Iterator[int]) -> Retry:
        """Return how to go on after a stage has failed in so many seconds, or raise."""
        spark = self.rows.sparkSession
        several = self.sizes.workers > 1
        message = str(error)
        if several and slots.has_barriers and type(error) is WorkerError and _is_about_barriers(message):
            slots.has_barriers = False
            return Retry()
        if several and type(error) is UnreachableError:  # A task can't listen, or can't connect.
            raise RouteError(message.partition(". If")[0]) from None
        if several and (type(error) is RendezvousError or NO_RENDEZVOUS in message):
            is_busy = TOO_FEW in message
            if (failures := next(meetings)) == MAX_MEETINGS - 1:
                raise (SlotsError if is_busy else RouteError)(message) from None
            if is_busy:
                back_off(self.settings, failures)
            return Retry()
        if not isinstance(error, LostError | ShardLostError):
            raise error
        if seconds >= _idle_kill_seconds(spark):  # Spark's next try of the task hides why the first one died.
            raise idle_kill() from None
        return Retry(error, self._saved_steps())

    def _run_stage(self, slots: ConnectSlots, driver_function: Broadcast) -> StageResult:
        from sparkps.spark.storage.connect import load_on_the_client  # It imports PySpark.

        spark = self.rows.sparkSession
        workers, shards, *_ = self.sizes
        speculation = is_true(spark, "spark.speculation")
        meeting: Meeting = BarrierMeeting()
        if self._meets_at_rendezvous(slots):
            address = rendezvous_process.start(spark, self.settings)
            meeting = RendezvousMeeting(address, workers, min(workers, shards), speculation)
        # Spark copies a stage's only task only under a limit on a task's duration.
        is_copied = workers == 1 and speculation and property_of(spark, "spark.speculation.task.duration.threshold")
        stage = FitStage(workers, shards, self.settings, self.rows_hash, meeting, bool(is_copied))
        with _called_off_on_failure(spark, meeting), _showing_tasks(spark, self.name, self.settings.progress):
            chunks, rows = self._collect(stage, driver_function)
            if not chunks:
                raise NoRowsError("there are no rows to train on")
        outcome: StageResult | SparkPSError = load_on_the_client(spark, b"".join(chunks))
        if isinstance(outcome, SparkPSError):
            raise outcome
        return outcome._replace(record=outcome.record._replace(rows=rows))

    def _collect(self, stage: FitStage, driver_function: Broadcast) -> tuple[list[bytes], DataFrame | None]:
        """Run the stage. Return the chunks of task 0's outcome, and any rows, which stay in the executors."""
        work = guarded(partial(_work, stage, driver_function, self.schema))
        if self.schema is None:
            query = self.rows.mapInArrow(work, "chunk binary", stage.is_barrier)
            return collected(query, "the workers' job")["chunk"].to_pylist(), None
        with as_one_error(self.rows.sparkSession, "the workers' job"):
            return self.schema.run(self.rows.mapInArrow(work, self.schema.of_job))

    def _saved_steps(self) -> list[str] | None:
        """Return the steps that the runs in the folder have saved, or None if that is unknown."""
        if self.folder is None:
            return []
        try:
            return in_task(self.rows.sparkSession, partial(_steps_in, self.folder), "the look at the checkpoints")
        except SparkPSError:  # The cluster may still be recovering, and maxRecoveries bounds the tries all the same.
            return None


def _work(
    stage: FitStage, driver_function: Broadcast, schema: RowSchema | None, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Do a task's part. Task 0 yields the pickled outcome, in chunks. With a `schema`, each task yields its rows."""
    from pyspark import cloudpickle

    worker = TaskWorker(batches, TaskRows())
    try:
        outcome = stage.run_task(driver_function.read, worker)
        pickled = b"" if outcome is None else cloudpickle.dumps(outcome)
        chunks = (pickled[start : start + CHUNK] for start in range(0, len(pickled), CHUNK))
        if schema is not None:
            yield from schema.job_batches(chunks, worker.output.batches)
            return
        for chunk in chunks:
            yield pa.RecordBatch.from_arrays([pa.array([chunk], pa.binary())], ["chunk"])
    finally:
        stage.meeting.leave()


def _steps_in(base: Directory) -> list[str]:
    saved = []
    for name in base.names():
        checkpoint = checkpoints.latest(base / name) if name.startswith(RUN_PREFIX) else None
        if checkpoint and checkpoint.resume_state:
            saved.append(f"{name} {checkpoint.resume_state.steps}")
    return saved


@contextlib.contextmanager
def _called_off_on_failure(spark: SparkSession, meeting: Meeting) -> Iterator[None]:
    """End a rendezvous if the block fails, since no task may have come to it."""
    try:
        yield
    except (SparkPSError, KeyboardInterrupt):
        if isinstance(meeting, RendezvousMeeting):
            # It may have to wait for a slot, and the user must not.
            threading.Thread(target=_call_off, args=(spark, meeting), name="calling off", daemon=True).start()
        raise


def _call_off(spark: SparkSession, meeting: RendezvousMeeting) -> None:
    with contextlib.suppress(Exception):  # The session may have ended, and the rendezvous ends by itself in the end.
        in_task(spark, meeting.call_off, "the clean-up")


@contextlib.contextmanager
def _showing_tasks(spark: SparkSession, name: str, enabled: bool) -> Iterator[None]:
    """Show the progress of this thread's query, in a client that is told of it."""
    thread = threading.get_ident()

    def show(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
        if stages and threading.get_ident() == thread:
            last = max(stages, key=lambda stage: stage.stage_id)
            progress.of_tasks(inflight_tasks, last.num_completed_tasks, last.num_tasks)

    with Progress(name, enabled) as progress, contextlib.ExitStack() as stack:
        if enabled and hasattr(type(spark), "registerProgressHandler"):  # from Spark 4 on
            handler: Any = show
            spark.registerProgressHandler(handler)
            stack.callback(spark.removeProgressHandler, handler)
        yield


def _is_about_barriers(message: str) -> bool:
    """Say whether Spark has refused a barrier stage, as it does under a dynamic allocation that it doesn't show."""
    return any(words in message.lower() for words in ("barrier execution mode", "barrier mode"))


def _idle_seconds(spark: SparkSession) -> float:
    """Return after how long dynamic allocation removes an idle executor."""
    return seconds_of(spark, "spark.dynamicAllocation.executorIdleTimeout", "60s")


def _idle_kill_seconds(spark: SparkSession) -> float:
    """Return after how long Spark kills a Python task that has returned nothing."""

    def first(name: str) -> str:
        return next((prefix + name for prefix in _IDLE_PREFIXES if property_of(spark, prefix + name)), name)

    seconds = seconds_of(spark, first("idleTimeoutSeconds"), "0")
    return seconds if seconds and is_true(spark, first("killOnIdleTimeout")) else math.inf


def _on_this_clock(result: StageResult, opened: int) -> RunRecord:
    """Return the stage's record with its times on the client's clock, on which the query started at `opened`.

    All the time that the stage's tasks didn't see counts as their start, since most of it is.
    """
    record = result.record
    delay = max(0, time.perf_counter_ns() - opened - result.since_opened)
    return record._replace(
        opened=opened,
        closed=opened + delay + record.closed - record.opened,
        joined=[moment + delay for moment in record.joined],
        finished=[moment + delay for moment in record.finished],
        aggregation_spans=[spans + delay for spans in record.aggregation_spans],
    )
