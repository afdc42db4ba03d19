"""Running one function on every partition, in the background: as a Spark job, or as threads without a session."""

from __future__ import annotations

import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sparkps import spark_internals
from sparkps.errors import ArgumentError, PackageError
from sparkps.spark.cluster import package_reports, task_input
from sparkps.spark.cluster.task_rows import RowSchema, TaskRows, WithRows

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame, SparkSession

TaskFunction = Callable[[int, int, Iterator[Any]], Any]  # of a partition's index, the number of them, and its batches
_PARTITIONS = "sparkps.partitions"  # a local property of the job
_CANCEL_SECONDS = 10.0


class Job:
    """Work on all partitions that runs in the background.

    Once `wait` returns True, either `error` is set or `results` has each partition's result by index. If the
    tasks give rows, and have left them in the executors, `rows` is their DataFrame.
    """

    def __init__(self) -> None:
        self.results: dict[int, Any] = {}
        self.rows: DataFrame | None = None
        self.error: BaseException | None = None
        self._threads: list[tuple[threading.Thread, threading.Event]] = []  # each with a sign that its body has ended

    def start_thread(self, body: Callable[[], None], kind: type[threading.Thread] = threading.Thread) -> None:
        """Run a part of the job in a new thread. The first error of any part becomes the job's."""
        ended = threading.Event()

        def run() -> None:
            try:
                body()
            except BaseException as error:
                self.error = self.error or error
            finally:
                ended.set()

        thread = kind(target=run, name="sparkps-job", daemon=True)
        thread.start()
        self._threads.append((thread, ended))

    def wait(self, seconds: float) -> bool:
        """Wait up to so long for the job to end, and say whether it has."""
        deadline = time.monotonic() + seconds
        for thread, ended in self._threads:
            # Before Python 3.13, Ctrl-C in a join makes a running thread pass for ended, so its job would run on.
            if not ended.wait(max(0.0, deadline - time.monotonic())):
                return False
            thread.join(_CANCEL_SECONDS)
        return True

    def cancel(self) -> None:
        """Stop what still runs. Threads can't be stopped, and end at their next call to the store."""

    def task_failure(self) -> str | None:
        """Return Spark's message for the first failed task of the job's last stage, if there is one."""
        return None


class ThreadJob(Job):
    """A job with a thread for each partition of data that is in memory."""

    def __init__(self, data: Any, partitions: int, function: TaskFunction) -> None:
        super().__init__()

        def run(index: int, batches: Iterator[Any]) -> None:
            self.results[index] = function(index, partitions, batches)

        for index, batches in enumerate(_split(data, partitions)):
            self.start_thread(partial(run, index, batches))


class Partitions(NamedTuple):
    """A table in memory that has been cut into its partitions already."""

    tables: list[pa.Table]


def _split(data: Any, partitions: int) -> list[Iterator[Any]]:
    """Cut a table into runs of record batches, and any other sequence into runs of elements."""
    if isinstance(data, Partitions):
        return [(batch for batch in table.to_batches() if batch.num_rows) for table in data.tables]
    if data is None:
        data = ()
    elif type(data).__module__.startswith("pandas") or isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    if not (isinstance(data, Sequence | pa.Table) or hasattr(data, "__array__")):
        raise ArgumentError(
            f"a store without a session takes None, a sequence, or a pandas or Arrow table, not a {type(data).__name__}"
        )
    bounds = [len(data) * index // partitions for index in range(partitions + 1)]
    parts = [data[start:stop] for start, stop in pairwise(bounds)]
    return [iter(part.to_batches() if isinstance(part, pa.Table) else part) for part in parts]


class SparkJob(Job):
    """A Spark action in a thread of its own.

    It has a tag and no job group, so that a notebook can still cancel it through the cell's group.
    """

    def __init__(self, spark: SparkSession, description: str, action: Callable[[], dict[int, Any] | WithRows]) -> None:
        from pyspark import InheritableThread

        super().__init__()
        self._context = spark.sparkContext
        self._tag = f"sparkps-{secrets.token_hex(8)}"

        def run() -> None:
            self._context.addJobTag(self._tag)
            self._context.setLocalProperty(package_reports.JOB, self._tag)
            self._context.setJobDescription(description)
            output = action()
            self.results, self.rows = output if isinstance(output, WithRows) else (output, None)

        self.start_thread(run, InheritableThread)

    def wait(self, seconds: float) -> bool:
        """Wait as any job does. An executor's wrong packages set `error` even while other tasks still run."""
        ended = super().wait(seconds)
        if message := package_reports.report_of(self._context, self._tag):
            self.error = PackageError(message)
        return ended

    def cancel(self) -> None:
        """Have Spark cancel the job, and wait a while for it to end."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not self.wait(0.1) and time.monotonic() < deadline and not spark_internals.is_stopped(self._context):
            self._context.cancelJobsWithTag(self._tag)  # repeated, since the job may not have been submitted yet

    def task_failure(self) -> str | None:
        """Ask Spark for the first failed task's message."""
        return spark_internals.first_task_failure(self._context, self._tag)


def on_partitions(data: DataFrame | RDD[Any], function: TaskFunction) -> dict[int, Any]:
    """Run a function on each partition of a DataFrame or an RDD, and return its results by partition."""
    from pyspark import RDD

    of_frame = not isinstance(data, RDD)

    def on_elements(elements: Iterator[Any]) -> list[tuple[bytes]]:
        return [(_pickled_result(function, iter(elements), of_frame),)]

    def on_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        pickled = _pickled_result(function, batches, of_frame)
        yield pa.RecordBatch.from_arrays([pa.array([pickled], pa.binary())], ["result"])

    if isinstance(data, RDD):
        rdd = data.mapPartitions(package_reports.reporting(data.context, on_elements))
    else:
        checked = package_reports.reporting(data.sparkSession.sparkContext, on_batches)
        rdd = data.mapInArrow(checked, "result binary").rdd
    # Adaptive execution settles the number only here, by running the shuffles that the job then reads.
    rdd.context.setLocalProperty(_PARTITIONS, str(rdd.getNumPartitions()))
    return dict(pickle.loads(pickled) for (pickled,) in rdd.collect())


def on_partitions_with_rows(
    spark: SparkSession, data: DataFrame | RDD[Any], count: int, function: TaskFunction, schema: RowSchema
) -> WithRows:
    """Do as `on_partitions`, on `count` partitions, with a function that may return its result `WithRows`."""
    from pyspark import RDD

    of_frame = not isinstance(data, RDD)

    def task(batches: Iterator[Any]) -> Iterator[pa.RecordBatch]:
        rows = TaskRows()
        pickled = _pickled_result(lambda *arguments: rows.take_from(function(*arguments)), iter(batches), of_frame)
        yield from schema.job_batches([pickled], rows.batches)

    spark.sparkContext.setLocalProperty(_PARTITIONS, str(count))
    checked = package_reports.reporting(spark.sparkContext, task)
    if isinstance(data, RDD):
        results, rows = schema.run(schema.job_frame(spark, data.mapPartitions(checked)))
    else:
        results, rows = schema.run(data.mapInArrow(checked, schema.of_job))
    return WithRows(dict(map(pickle.loads, results)), rows)


def _pickled_result(function: TaskFunction, batches: Iterator[Any], of_frame: bool) -> bytes:
    """In a task, return the pickle of its partition's index and of the function's result."""
    from pyspark import TaskContext, cloudpickle

    context = TaskContext.get()
    assert context is not None
    index = context.partitionId()
    count = int(context.getLocalProperty(_PARTITIONS) or 0)
    result = function(index, count, task_input.detecting_loss(batches, index, of_frame))
    pickled = cloudpickle.dumps((index, result))
    task_input.drain(batches)
    return bytes(pickled)
