"""Keeping the distinctions among integers and decimals that have more digits than a double.

Such a column is read as its distance from an origin, a whole number that lies among its values.
"""

import math

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.learn.data.features import Features
from sparkps.spark.data import frame_columns

_MANY_VALUES = 100_000  # A column that keeps this many as doubles has lost nothing that a model could use.
_DOUBLE_DIGITS = 15  # A double holds every decimal number of this many digits.


def find_origins(frame: DataFrame, features: Features) -> dict[int, int]:
    """Return the origin of each raw column that needs one, by position. This runs Spark jobs."""
    if features.vector is not None:
        _require_doubles_suffice(frame, frame_columns.field_of(frame, features.vector, "featuresCol"))
        return {}
    fields = [frame_columns.field_of(frame, name, "the feature column") for name in features.column_names]
    numeric = {position: field for position, field in enumerate(fields) if position not in features.kinds}
    wide = {position: field for position, field in numeric.items() if _exceeds_double(field.dataType)}
    if not wide:
        return {}
    greatest = [F.max(F.abs(frame_columns.number(field, "column"))) for field in wide.values()]
    (sizes,) = frame.select(greatest).collect()
    origins = {}
    for (position, field), size in zip(wide.items(), sizes, strict=True):
        scale = getattr(field.dataType, "scale", 0)
        if size is None or size * 10**scale < 10**_DOUBLE_DIGITS:
            continue
        origin = _origin_of(frame, field)
        if origin is not None:
            origins[position] = origin
    return origins


def _origin_of(frame: DataFrame, field: T.StructField) -> int | None:
    """Return an origin that keeps a column's values apart, or None if doubles do."""
    exact = frame_columns.values_of(field)
    origin = _least_merged(frame, exact, exact.cast("double"))
    if origin is not None and _least_merged(frame, exact, frame_columns.distance(field, origin)) is not None:
        raise DataError(
            f"column {field.name!r} has values that differ only beyond a double's 16 digits, in ranges too far "
            "apart to share an offset; if they are ids, list the column in categoricalCols"
        )
    return origin


def _exceeds_double(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.DecimalType):
        return data_type.precision > _DOUBLE_DIGITS
    return isinstance(data_type, T.LongType)


def _require_doubles_suffice(frame: DataFrame, field: T.StructField) -> None:
    """Refuse a column of arrays whose values doubles would merge. Its elements have no origins."""
    if not (isinstance(field.dataType, T.ArrayType) and _exceeds_double(field.dataType.elementType)):
        return
    entries = frame.select(F.explode(frame_columns.values_of(field)).alias("entry"))
    merged = _least_merged(entries, F.col("entry"), F.col("entry").cast("double"))
    if merged is not None:
        raise DataError(
            f"column {field.name!r} has values near {merged} that differ only beyond a double's 16 digits; "
            "give each element a column of its own, and list those in featuresCols"
        )


def _least_merged(frame: DataFrame, exact: Column, double: Column) -> int | None:
    """Return the floor of the least value that shares its double with another; None if such merging doesn't matter."""
    groups = frame.groupBy(double.alias("double")).agg(F.min(exact).alias("low"), F.max(exact).alias("high"))
    merged_low = F.when(F.col("low") < F.col("high"), F.col("low"))
    ((doubles, least),) = groups.agg(F.count("*"), F.min(merged_low)).collect()
    if least is None or doubles >= _MANY_VALUES:
        return None
    return math.floor(least)
