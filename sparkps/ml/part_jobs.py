"""Spark jobs over the part files of a model that is too large for the driver."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkps.learn.part_files import PartFile
from sparkps.net.redaction import redact_logs
from sparkps.spark.cluster.packages import diagnosed, guarded
from sparkps.spark.cluster.task_results import RESULT_SCHEMA, result_in, result_row


def each_part(spark: SparkSession, function: Callable[[PartFile], Any], files: list[PartFile]) -> list[Any]:
    """Return the function's result for each file, computed in tasks. An error of sparkps's is raised as it is."""

    def call_for_each(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch.column(0).to_pylist():
                yield result_row(partial(function, files[index]))

    redact_logs()  # The function holds the folders' credentials.
    with diagnosed():
        rows = spark.range(len(files)).mapInArrow(guarded(call_for_each), RESULT_SCHEMA).collect()
    return [result_in(pickled) for (pickled,) in rows]
