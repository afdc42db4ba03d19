"""Running a query or a function in tasks, from a Spark Connect client, so that a failure is one short error."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from sparkps import errors
from sparkps.errors import SparkPSError
from sparkps.spark.cluster.cancellation import cancellable
from sparkps.spark.cluster.failures import error_for, message_of
from sparkps.spark.cluster.packages import guarded
from sparkps.spark.cluster.sessions import Broadcast
from sparkps.spark.cluster.task_results import RESULT_SCHEMA, result_in, result_row

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Result = TypeVar("Result")
CHUNK = 2 << 20  # bytes in a row. Connect can't cut a row to fit its messages.
_STAGE_ERROR = "sparkps ends the stage: "  # and then an error, as JSON


def collected(frame: DataFrame, what: str) -> pa.Table:
    """Return a query's rows. Ctrl-C stops its tasks too. A failure is one short error, which says `what` failed."""
    with as_one_error(frame.sparkSession, what):
        return frame.toArrow()


@contextlib.contextmanager
def as_one_error(spark: SparkSession, what: str) -> Iterator[None]:
    """Run the block's queries as `collected` does, in any kind of session."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    with cancellable(spark):
        try:
            yield
            return
        except (PySparkException, Py4JJavaError) as error:
            message = message_of(error).partition("\nJVM stacktrace:")[0]
    ours = re.search(f"{_STAGE_ERROR}({{.*}})", message)
    raise errors.rebuild(json.loads(ours[1])) if ours else error_for(what, message)


def stage_error(error: SparkPSError) -> RuntimeError:
    """Return what a task raises to fail its stage, so that `collected` raises `error`."""
    return RuntimeError(_STAGE_ERROR + json.dumps(errors.describe(error)))


def in_task(spark: SparkSession, function: Callable[[], Result], what: str) -> Result:
    """Call a function in one task, and return its result."""
    (result,) = in_tasks(spark, function, 1, what)
    return result


def in_tasks(spark: SparkSession, function: Callable[[], Result], count: int, what: str) -> list[Result]:
    """Call a function in each of so many tasks, and return its results. An error of sparkps's is raised as it is."""
    # The function may hold a whole model, which in a frame's rows would count against the size of a task.
    work = guarded(partial(_call, Broadcast(spark, function)))
    rows = collected(spark.range(count, numPartitions=count).mapInArrow(work, RESULT_SCHEMA), what)
    return [result_in(pickled) for pickled in rows.column(0).to_pylist()]


def _call(function: Any, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield one row, with the function's result or with its error."""
    for _ in batches:
        yield result_row(lambda: function.read()())
