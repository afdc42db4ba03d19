"""A stream's micro-batches: a small one comes to this process as Arrow, and a large one stays on the executors.

Which of the two a batch is depends on its rows alone, so a batch that Spark runs again is learned in the same way.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkps.errors import DataError
from sparkps.learn.stream.examples import Batch, KeyCounts, LocalBatch, Score
from sparkps.ml.row_passes import each_partition
from sparkps.spark.cluster.packages import diagnosed, guarded
from sparkps.spark.cluster.sessions import broadcast
from sparkps.spark.data.fingerprints import row_hash
from sparkps.spark.data.survey import width_of
from sparkps.spark_internals import collect_batches

LOCAL_BYTES = 16 << 20  # the most that a small batch has, at 8 bytes a number
_BYTES_A_VALUE = 8
_BYTES_A_PARTITION = 8 << 20  # of a large batch
_KEY_COUNTS = pa.schema({"key": pa.int64(), "rows": pa.int64()})


class LargeBatch(NamedTuple):
    """A `Batch` on the executors. Its partitions, and the order in each, depend only on the rows' values."""

    rows: DataFrame

    @property
    def table(self) -> None:
        """None, since the rows aren't in this process."""

    def key_counts(self, count: Callable[[pa.RecordBatch], KeyCounts]) -> KeyCounts:
        """Count in tasks, and sum in Spark, so that each key comes here once."""
        counts = self.rows.mapInArrow(guarded(partial(_count_each, count)), "key long, rows long")
        with diagnosed():
            summed = collect_batches(counts.groupBy("key").agg(F.sum("rows").alias("rows")))
        table = pa.Table.from_batches(summed, _KEY_COUNTS).sort_by("key")
        return KeyCounts(table["key"].to_numpy(), table["rows"].to_numpy())

    def score(self, score: Callable[[pa.RecordBatch], Score]) -> Score:
        """Score in tasks."""
        sent = broadcast(self.rows.sparkSession, score)
        try:
            columns = {name: F.col(name) for name in self.rows.columns}
            return Score.total(each_partition(self.rows, columns, partial(_score_all, sent)))
        finally:
            sent.destroy()


class BatchReader:
    """Fetches one query's batches. One job does for a small batch, unless a row is far wider than any before."""

    def __init__(self) -> None:
        self._local_bytes = LOCAL_BYTES
        self._widest = 0  # the most bytes of a row in the last batch that was measured

    @contextlib.contextmanager
    def read(self, rows: DataFrame) -> Iterator[Batch]:
        """Yield the batch of these rows, whose columns have a trainer's names."""
        widths = {field.name: width_of(field.name, field.dataType) for field in rows.schema}
        width = " + ".join(f"bigint(coalesce({own or _BYTES_A_VALUE}, 0))" for own in widths.values() if own)
        fixed = _BYTES_A_VALUE * list(widths.values()).count(None)
        width = f"{fixed} + {width or 0}"
        if (table := self._if_surely_small(rows, widths, width)) is not None:
            yield LocalBatch(table)
            return
        with _persisted(rows):
            ((size, widest),) = rows.selectExpr(f"sum({width})", f"max({width})").collect()
            self._widest = widest or 0
            if (size or 0) <= self._local_bytes:
                yield LocalBatch(_collected(rows))
                return
            hashes = row_hash(rows)
            in_order = rows.repartition(math.ceil(size / _BYTES_A_PARTITION), hashes).sortWithinPartitions(hashes)
            with _persisted(in_order):
                yield LargeBatch(in_order)

    def _if_surely_small(self, rows: DataFrame, widths: dict[str, str | None], width: str) -> pa.Table | None:
        """Return the rows if they are few, and none is wide. What this fetches is small, whatever the batch is."""
        if not self._widest:
            return None
        widest = 2 * self._widest
        most = self._local_bytes // widest
        columns = [f"if({width} <= {widest}, {name}, null) as {name}" if own else name for name, own in widths.items()]
        table = _collected(rows.selectExpr(*columns, f"{width} <= {widest} as fits").limit(most + 1))
        if not table:
            return table
        return table.drop_columns("fits") if len(table) <= most and table["fits"].to_numpy().all() else None


def _collected(rows: DataFrame) -> pa.Table:
    batches = collect_batches(rows)
    return pa.Table.from_batches(batches) if batches else pa.table({})


@contextlib.contextmanager
def _persisted(rows: DataFrame) -> Iterator[None]:
    rows.persist()
    try:
        yield
    finally:
        rows.unpersist()


def _count_each(
    count: Callable[[pa.RecordBatch], KeyCounts], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    with contextlib.suppress(DataError):  # Scoring or fitting raises it again, and without a failed task.
        for batch in batches:
            yield pa.record_batch(list(count(batch)), schema=_KEY_COUNTS)


def _score_all(sent: Any, batches: Iterator[pa.RecordBatch]) -> Score:
    return Score.total(map(sent.value, batches))
