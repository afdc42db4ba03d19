"""Giving each worker all the rows that have its values in some columns, as `store.run(partition_by=...)` does.

A row's worker depends only on those values and on the number of workers. A worker's rows with equal values follow each
other, in an order that is the same at every read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError, require
from sparkps.spark.cluster.jobs import Partitions
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.data import digests
from sparkps.spark.data.fingerprints import row_hash

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType

_ROLE = "partition_by's column"


def key_names(partition_by: Any, data: Any, in_spark: bool) -> tuple[str, ...]:
    """Return the names that a user has given, if the data has columns of those names."""
    if partition_by is None:
        return ()
    names = (partition_by,) if isinstance(partition_by, str) else partition_by
    are_names = isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)
    require(are_names, f"partition_by takes a column's name or a list of them, not {partition_by!r}")
    given = "None" if data is None else f"a {type(data).__name__}"
    if in_spark:
        from sparkps.spark.data import frame_columns

        require(is_frame(data), f"partition_by needs a DataFrame, not {given}; an RDD has its own partitionBy")
        for name in names:
            frame_columns.field_of(data, name, _ROLE)
    else:
        is_table = isinstance(data, pa.Table | pa.RecordBatch) or type(data).__name__ == "DataFrame"
        require(is_table and not is_frame(data), f"partition_by needs a pandas or Arrow table, not {given}")
    return tuple(names)


def of_frame(frame: DataFrame, workers: int, names: Sequence[str]) -> DataFrame:
    """Return a frame with a partition for each worker. Values are equal where Spark's `groupBy` has them so."""
    from sparkps.spark.data import frame_columns

    fields = [frame_columns.field_of(frame, name, _ROLE) for name in names]
    values = [_comparable(frame_columns.values_of(field), field.dataType) for field in fields]
    columns = [f"c{index}" for index in range(len(frame.columns))]  # The frame's own names may repeat.
    keys = [f"key{index}" for index in range(len(fields))]
    keyed = frame.select("*", *values).toDF(*columns, *keys)
    in_order = keyed.repartition(workers, *keys).sortWithinPartitions(*keys, row_hash(keyed.select(*columns)))
    return in_order.select(*columns).toDF(*frame.columns)


def of_table(data: Any, workers: int, names: Sequence[str]) -> Partitions:
    """Return a pandas or Arrow table in a part for each worker."""
    table = data if isinstance(data, pa.Table) else pa.table(data)
    for name in names:
        if table.column_names.count(name) != 1:
            raise DataError(f"{_ROLE} {name!r} must be in the table once, but that has {table.column_names}")
    hashes = digests.of_each_row([_canonical(table[name].combine_chunks()) for name in names])
    ranks = hashes % np.uint64(workers)
    order = np.argsort(hashes, kind="stable")
    return Partitions([table.take(order[ranks[order] == rank]) for rank in range(workers)])


def _comparable(column: Column, kind: DataType) -> Column:
    """Return values that Spark can hash and sort, and that are equal where these are."""
    from pyspark.sql import functions as F
    from pyspark.sql import types as T

    if isinstance(kind, T.IntegralType):  # An id then has the same worker in a frame that holds it in fewer bits.
        return column.cast("long")
    if kind.typeName() == "variant":
        return F.to_json(column)
    if not any(word in kind.simpleString() for word in ("map<", "variant")):
        return column
    if isinstance(kind, T.MapType):
        entry = T.StructType().add("key", kind.keyType).add("value", kind.valueType)
        return F.array_sort(F.transform(F.map_entries(column), lambda each: _comparable(each, entry)))
    if isinstance(kind, T.ArrayType):
        return F.transform(column, lambda each: _comparable(each, kind.elementType))
    if isinstance(kind, T.StructType):
        parts = [_comparable(column.getField(field.name), field.dataType) for field in kind]
        return F.struct(column.isNull(), *parts)
    return column


def _canonical(column: pa.Array) -> pa.Array:
    """Return values whose bits are equal where these values are. NaN equals NaN."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_signed_integer(column.type):
        return column.cast(pa.int64())
    if pa.types.is_floating(column.type):
        doubles = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(doubles), np.nan, pc.add(doubles, 0.0))  # The sum turns -0.0 into 0.0.
    return column
