"""Passes over a DataFrame's labelled rows, for the figures of a summary that SQL can't compute."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import numbers
from sparkps.learn.data.targets import positive_weights
from sparkps.ml.evaluation.columns import weights as weights_of
from sparkps.ml.labels import class_column
from sparkps.spark.cluster.packages import diagnosed, guarded
from sparkps.spark.cluster.queries import CHUNK
from sparkps.spark.cluster.task_results import result_in, result_row
from sparkps.spark.data import frame_columns

Result = TypeVar("Result")


class LabelColumns(NamedTuple):
    """The user's names for a model's label and weight."""

    label: str
    weight: str | None

    @staticmethod
    def of(model: Any, rows: DataFrame) -> "LabelColumns":
        """Return a model's columns. Rows are weighted only if they have its weight column."""
        weight = model.getOrDefault("weightCol")
        is_weighted = weight and weight.lower() in map(str.lower, rows.columns)
        return LabelColumns(model.getOrDefault("labelCol"), weight if is_weighted else None)

    def select(self, rows: DataFrame, of_classes: bool = False) -> dict[str, Column]:
        """Return the columns by their names in a batch."""
        field = frame_columns.field_of(rows, self.label, "labelCol")
        label = class_column(field) if of_classes else frame_columns.number(field, "labelCol")
        return {"label": label, "weight": weights_of(rows, self.weight)}

    def read_weights(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
        """Return a batch's rows that have a positive weight, and their weights."""
        return positive_weights(batch, self.weight)

    def read(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array, Array]:
        """Return a batch's rows that have a positive weight, with their numeric labels and their weights."""
        batch, weights = self.read_weights(batch)
        labels = numbers(batch.column("label"))
        if not np.isfinite(labels).all():
            raise DataError(f"column {self.label!r} has a null, NaN or infinite label; drop or fill such rows")
        return batch, labels, weights


def each_partition(
    rows: DataFrame, columns: dict[str, Column], function: Callable[[Iterable[pa.RecordBatch]], Result]
) -> list[Result]:
    """Return what `function` makes of each partition's batches of the named columns.

    An error of sparkps's is raised as it is.
    """
    selected = rows.select(*columns.values()).toDF(*columns)
    with diagnosed():
        pieces = selected.mapInArrow(guarded(partial(_in_pieces, function)), "piece binary, is_last boolean").collect()
    results = []
    pending = []
    for piece, is_last in pieces:
        pending.append(piece)
        if is_last:
            results.append(result_in(b"".join(pending)))
            pending = []
    return results


def _in_pieces(function: Callable[[Any], Any], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the function's result in rows that are small enough for Spark Connect."""
    filled = (batch for batch in batches if batch.num_rows)
    pickled = result_row(partial(function, filled)).column(0)[0].as_py()
    for start in range(0, len(pickled), CHUNK):
        piece = pa.array([pickled[start : start + CHUNK]], pa.binary())
        yield pa.record_batch([piece, pa.array([start + CHUNK >= len(pickled)])], ["piece", "is_last"])
