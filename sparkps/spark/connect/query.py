"""The client's side of a fit under Spark Connect: one query, whose tasks do it all. `stage` has their side."""

from __future__ import annotations

import contextlib
import json
import pickle
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sparkps import errors
from sparkps.client import checkpoints
from sparkps.errors import (
    ArgumentError,
    DataError,
    LostError,
    ShardLostError,
    SparkPSError,
    UnreachableError,
    WorkerError,
)
from sparkps.io.directory import Directory
from sparkps.report.run_record import RunRecord
from sparkps.settings import Settings
from sparkps.spark.cluster.cancellation import cancellable
from sparkps.spark.cluster.failures import NO_ROUTE, first_line, is_loss
from sparkps.spark.cluster.packages import diagnose, guarded
from sparkps.spark.cluster.sessions import Broadcast
from sparkps.spark.connect.meetings import BarrierMeeting, FolderMeeting, Meeting
from sparkps.spark.connect.stage import STAGE_ERROR, DriverFunction, FitStage, StageResult
from sparkps.spark.run import sizing
from sparkps.spark.run.claims import RUN_PREFIX
from sparkps.spark.run.retries import RestartScope, Retry, RetryLoop
from sparkps.spark.run.sizing import Sizes

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

CHUNK = 2 << 20  # bytes in a row. Connect can't cut a row to fit its messages.


def fit(
    driver_function: DriverFunction,
    rows: DataFrame,
    rows_hash: str,
    sizes: Sizes,
    settings: Settings,
    folder: str | None = None,
) -> tuple[RunRecord, Any]:
    """Run a fit as one stage, and return its record and its result. `rows` has a partition for each worker.

    Any loss ends the shards too, so the whole stage runs again: from a checkpoint in `folder`, or else from the start.
    """
    spark = rows.sparkSession
    speculative = sizes.workers == 1 and sizing.speculates_alone(spark)
    try:
        broadcast = Broadcast(spark, driver_function)
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentError(f"the model and its functions can't be sent to the workers: {error}") from error
    retries = RetryLoop(settings, RestartScope.ALL)

    def attempt(_: RestartScope) -> tuple[RunRecord, Any] | Retry:
        opened = time.perf_counter_ns()
        stage = FitStage(sizes.workers, sizes.shards, settings, rows_hash, _meeting(spark, sizes, folder), speculative)
        try:
            with _ended_on_failure(spark, stage.meeting):
                result = _run_stage(stage, broadcast, rows)
        except (LostError, ShardLostError) as loss:
            return Retry(loss, _saved_steps(spark, folder))
        return _on_this_clock(result, opened)._replace(recoveries=retries.recoveries), result.value

    return retries.run(attempt)


def _meeting(spark: SparkSession, sizes: Sizes, folder: str | None) -> Meeting:
    """Return how the tasks of a new stage find each other. Spark has no barrier stage under dynamic allocation."""
    if sizes.workers == 1 or not sizing.is_true(spark, "spark.dynamicAllocation.enabled"):
        return BarrierMeeting()
    if folder is None or sizes.placement != "workers" or sizing.is_true(spark, "spark.speculation"):
        raise ArgumentError(
            "under Spark Connect with dynamic allocation, several workers find each other in the checkpoint folder. "
            "So set checkpointDir, and leave the placement, the number of shards and BSP as they are, with "
            "spark.speculation off; or set spark.dynamicAllocation.enabled=false"
        )
    return FolderMeeting(folder, sizing.property_of(spark, "spark.driver.host"))


def _run_stage(stage: FitStage, driver_function: Broadcast, rows: DataFrame) -> StageResult:
    def work(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import cloudpickle

        outcome = stage.run_task(driver_function.read, batches)
        if outcome is None:
            return
        pickled = cloudpickle.dumps(outcome)
        for start in range(0, len(pickled), CHUNK):
            yield pa.RecordBatch.from_arrays([pa.array([pickled[start : start + CHUNK]], pa.binary())], ["chunk"])

    query = rows.mapInArrow(guarded(work), "chunk binary", barrier=stage.is_barrier)
    chunks = collected(query, "the workers' job")["chunk"]
    if not len(chunks):  # Spark proved the frame empty, and ran no task.
        raise DataError("there are no rows to train on")
    outcome: StageResult | SparkPSError = pickle.loads(b"".join(chunks.to_pylist()))
    if isinstance(outcome, SparkPSError):
        raise _with_advice(outcome)
    return outcome


@contextlib.contextmanager
def _ended_on_failure(spark: SparkSession, meeting: Meeting) -> Iterator[None]:
    """Have a task remove the meeting's folder if the block fails, since task 0 does so only once all have met."""

    def end(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        meeting.end()
        yield from batches

    try:
        yield
    except SparkPSError:
        if isinstance(meeting, FolderMeeting):
            with contextlib.suppress(SparkPSError):
                collected(spark.range(1, numPartitions=1).mapInArrow(guarded(end), "id long"), "the clean-up")
        raise


def _saved_steps(spark: SparkSession, folder: str | None) -> list[str] | None:
    """Return the steps that the runs in a folder have saved, or None if that is unknown. Only tasks may reach it."""
    if folder is None:
        return []

    def look(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        base = Directory(folder)
        saved = []
        for name in base.names():
            checkpoint = checkpoints.latest(base / name) if name.startswith(RUN_PREFIX) else None
            if checkpoint and checkpoint.resume_state:
                saved.append(f"{name} {checkpoint.resume_state.steps}")
        yield pa.RecordBatch.from_arrays([pa.array(saved, pa.string())], ["saved"])

    query = spark.range(1, numPartitions=1).mapInArrow(guarded(look), "saved string")
    try:
        return list(collected(query, "the look at the checkpoints")["saved"].to_pylist())
    except SparkPSError:  # The cluster may still be recovering, and maxRecoveries bounds the tries all the same.
        return None


def collected(frame: DataFrame, what: str) -> pa.Table:
    """Return a query's rows. Ctrl-C stops its tasks too. A failure is one short error, which says `what` failed."""
    from pyspark.errors import PySparkException

    with cancellable(frame.sparkSession):
        try:
            return frame.toArrow()
        except PySparkException as error:
            raise _error_of(str(error).partition("\nJVM stacktrace:")[0], what) from None


def _error_of(message: str, what: str) -> SparkPSError:
    """Return the error to raise for Spark's message about a failed query."""
    if ours := re.search(f"{STAGE_ERROR}({{.*}})", message):
        return _with_advice(errors.rebuild(json.loads(ours[1])))
    kind = LostError if is_loss(message) else WorkerError
    return diagnose(message) or kind(f"{what} failed: {first_line(message)}")


def _with_advice(error: SparkPSError) -> SparkPSError:
    if NO_ROUTE in str(error) and type(error) is UnreachableError:
        return UnreachableError(f"a task {error}. Where tasks can't reach each other at all, use one worker")
    return error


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
