"""Tasks that give rows beside their results. The rows stay in the executors, and only the results reach the driver.

Such a job's frame has a column for the results, and then the rows' columns. It is stored as a local checkpoint, which
has no lineage: Spark can't run the tasks again for it, even once an executor has taken some of the rows along.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sparkps import spark_internals
from sparkps.errors import ArgumentError, LostError, require
from sparkps.spark.cluster.failures import message_of
from sparkps.spark.cluster.packages import guarded

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_RESULT = "result"
_FRAGMENT_BYTES = 8 << 10  # Spark hands a task 10,000 rows at a time, however large they are.
_LOST_BLOCK = re.compile(r"Checkpoint block \S+ not found")  # Spark's words


class WithRows(NamedTuple):
    """A result, with the rows that go with it: a task's record batches, or a whole job's DataFrame."""

    result: Any
    rows: Any


class TaskRows:
    """Where a task sets its function's rows aside, until it can give them to Spark."""

    def __init__(self) -> None:
        self.batches: Iterable[pa.RecordBatch] = ()

    def take_from(self, returned: Any) -> Any:
        """Keep the rows of what the function has returned, in place of any earlier ones. Return its result."""
        result, self.batches = returned if isinstance(returned, WithRows) else (returned, ())
        return result


class RowSchema(NamedTuple):
    """The declared columns of some rows, in Arrow's terms and, where there is a session, in Spark's."""

    arrow: pa.Schema
    spark: StructType | None

    @staticmethod
    def of(spark: SparkSession | None, schema: Any) -> RowSchema:
        """Return the schema that a user has given as a DDL string, a `StructType` or an Arrow schema."""
        if spark is None:
            require(isinstance(schema, pa.Schema), f"a store without a session takes an Arrow schema, not {schema!r}")
            found = RowSchema(schema, None)
        else:
            found = _in_both_terms(spark, schema)
        names = found.arrow.names
        require(names and len(set(names)) == len(names), f"schema needs columns with distinct names, not {names}")
        return found

    @property
    def of_job(self) -> StructType:
        """The columns of the job's frame. Their names are fixed, so that none of the user's can clash."""
        from pyspark.sql import types as T

        assert self.spark is not None
        columns = [T.StructField(f"c{index}", field.dataType) for index, field in enumerate(self.spark)]
        return T.StructType([T.StructField(_RESULT, T.BinaryType()), *columns])

    def job_batches(self, results: Iterable[bytes], rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield what a task gives to the job's frame: a row for each result, and then its rows."""
        names = self.of_job.names
        for result in results:
            nulls = [pa.array([None], field.type) for field in self.arrow]
            yield pa.RecordBatch.from_arrays([pa.array([result], pa.binary()), *nulls], names)
        for batch in rows:
            yield pa.RecordBatch.from_arrays([pa.nulls(batch.num_rows, pa.binary()), *batch.columns], names)

    def run(self, job: DataFrame) -> tuple[list[bytes], DataFrame]:
        """Compute a job's frame once. Return the tasks' results, and a frame of their rows."""
        assert self.spark is not None
        try:
            held = stored(job)
            is_row = held[_RESULT].isNull()
            results = [bytes(result) for (result,) in held.where(~is_row).select(_RESULT).collect()]
        except Exception as error:
            if _LOST_BLOCK.search(message_of(error)):
                raise LostError("an executor was lost with the rows that its worker had given") from error
            raise
        columns = [held[f"c{index}"].alias(each.name, metadata=each.metadata) for index, each in enumerate(self.spark)]
        return results, held.where(is_row).select(*columns)

    def job_frame(self, spark: SparkSession, batches: RDD[pa.RecordBatch]) -> DataFrame:
        """Return the job's frame, from an RDD of what `job_batches` yields.

        Only a frame's tasks can give Arrow to Spark, so the batches pass through a frame of their bytes.
        """
        join = partial(_joined, spark_internals.arrow_schema(self.of_job))
        fragments = spark.createDataFrame(
            batches.flatMap(guarded(_fragments)), "bytes binary, last boolean", verifySchema=False
        )
        return fragments.mapInArrow(guarded(join), self.of_job)


def stored(frame: DataFrame) -> DataFrame:
    """Compute a frame once, and return its rows as the executors now hold them."""
    held = frame.localCheckpoint(eager=True)
    if spark_internals.is_connect(held):
        return held
    # Spark would take the size of the tasks' input for that of their rows, and might broadcast them in a join.
    return spark_internals.frame_over_own_rdd(held)


def _joined(schema: pa.Schema, fragments: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the batches that `_fragments` has cut up."""
    parts: list[bytes] = []
    for batch in fragments:
        for part, is_last in zip(batch.column(0).to_pylist(), batch.column(1).to_pylist(), strict=True):
            parts.append(part)
            if is_last:
                yield pa.ipc.read_record_batch(pa.py_buffer(b"".join(parts)), schema)
                parts = []


def _fragments(batch: pa.RecordBatch) -> Iterator[tuple[bytes, bool]]:
    """Yield a batch's bytes in fragments, each with whether it is the last."""
    message = batch.serialize().to_pybytes()
    for start in range(0, len(message), _FRAGMENT_BYTES):
        yield message[start : start + _FRAGMENT_BYTES], start + _FRAGMENT_BYTES >= len(message)


def _in_both_terms(spark: SparkSession, schema: Any) -> RowSchema:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    try:
        if isinstance(schema, str):
            schema = spark.createDataFrame([], schema).schema
        elif isinstance(schema, pa.Schema):
            schema = from_arrow_schema(schema, prefer_timestamp_ntz=True)
        require(
            isinstance(schema, StructType),
            f'schema must be a string such as "id long, score double", a StructType or an Arrow schema, not {schema!r}',
        )
        return RowSchema(spark_internals.arrow_schema(schema), schema)
    except (PySparkException, Py4JJavaError) as error:
        cause = message_of(error).strip().partition("\n")[0]
        raise ArgumentError(f"Spark can't take the schema {schema!r}: {cause}") from None
