"""Reading the columns of labelled rows: their weights, their distinct labels, and each label's position."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.learn.data import classes
from sparkps.learn.data.classes import Classes
from sparkps.ml.class_columns import holds_positions, literals, sql_type
from sparkps.ml.labels import class_column
from sparkps.spark.data import frame_columns

MAX_LABELS = 10_000  # distinct ones that an evaluation brings to the driver


def weights(rows: DataFrame, name: str | None) -> Column:
    """Return the weights in the column `name` as doubles, or else 1."""
    if not name:
        return F.lit(1.0)
    return frame_columns.number(frame_columns.field_of(rows, name, "weightCol"), "weightCol")


def counted_rows(rows: DataFrame, weight: str | None) -> DataFrame:
    """Return the rows whose weight, in the column of this name, isn't 0."""
    if not weight:
        return rows
    return rows.filter(~weights(rows, weight).eqNullSafe(0.0))


def labels_in(rows: DataFrame, label: T.StructField) -> Classes:
    """Return the distinct labels, in ascending order. Spark scores no row for this."""
    distinct = rows.select(class_column(label)).distinct()
    found = [row[0] for row in distinct.limit(MAX_LABELS + 1).collect()]
    if not found:
        raise DataError(f"there are no rows to evaluate {label.name!r} on")
    if any(value is None or value != value for value in found):
        raise DataError(f"column {label.name!r} has a null or NaN label; drop or fill such rows")
    if len(found) > MAX_LABELS:
        raise DataError(f"column {label.name!r} has more than {MAX_LABELS:,} classes")
    return classes.narrowed(sorted(found))


def require_type_of(known: Classes, field: T.StructField) -> None:
    """Refuse a column whose type can't hold a model's classes."""
    mixes_text_and_numbers = frame_columns.is_text(field) != isinstance(known[0], str)
    are_long_ids = not isinstance(known[0], str | float)
    is_exact = isinstance(field.dataType, T.IntegralType | T.DecimalType)
    if mixes_text_and_numbers or (are_long_ids and not is_exact):
        raise DataError(
            f"column {field.name!r} is {field.dataType.simpleString()}, which can't hold the model's classes "
            f"({classes.shown(known)})"
        )


def position(known: Classes, field: T.StructField) -> Column:
    """Return the position of a column's values among classes, as a double. Any other value gets the next position."""
    require_type_of(known, field)
    values = frame_columns.values_of(field).cast(sql_type(known))
    if isinstance(known[0], float):
        values = values + 0.0  # -0.0 becomes 0.0
    ordinal = F.call_function("array_position", literals(known), values)  # from 1, and 0 for no match
    return F.when(ordinal > 0, ordinal - 1).otherwise(len(known)).cast("double")


def predicted_position(known: Classes, prediction: T.StructField) -> Column:
    """Return the position among classes of a `prediction` or a `predictedLabel`, as a double."""
    if holds_positions(prediction):
        return frame_columns.values_of(prediction).cast("double")
    return position(known, prediction)
