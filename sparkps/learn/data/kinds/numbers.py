"""The kinds of columns that hold numbers, booleans, or arrays of one shape."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, FeatureSpec, Form, Matrix

_DIGITS = 75  # Arrow's widest decimal has 76, and a difference needs one more than its terms.
_PLAIN_NUMBERS = (float, int, np.floating, np.integer, np.bool_, Decimal)


class _NumericKind(ColumnKind):
    """Numbers or booleans, which a user's model gets in the type in which they arrive."""

    holds: tuple[str, ...] = ("numbers",)

    def to_matrix(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        return decoding.nested_numbers(batch.column(column.alias()), column.what)


class BooleanKind(_NumericKind):
    """Booleans, which a PyTorch module may use as a mask."""

    name = "booleans"
    holds = ("booleans",)
    dtype = np.dtype(np.bool_)

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize booleans."""
        return bool(pa.types.is_boolean(given))


class IntegerKind(_NumericKind):
    """Integers of any width, which may be ids."""

    name = "integers"
    dtype = np.dtype(np.int64)
    whole = True

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize integers."""
        return bool(pa.types.is_integer(given))


class WholeDecimalKind(_NumericKind):
    """Decimals without a fraction. They arrive as doubles, but may be ids."""

    name = "whole decimals"
    sql_type = "double"
    whole = True

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize decimals of scale 0."""
        return bool(pa.types.is_decimal(given) and given.scale == 0)


class FloatKind(_NumericKind):
    """Single-precision numbers, which a float32 model takes without rounding."""

    name = "floats"
    dtype = np.dtype(np.float32)

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize float32."""
        return bool(pa.types.is_float32(given))


class NumberKind(_NumericKind):
    """Any number or boolean, as a double. Estimators read all numeric columns as this kind."""

    name = "numbers"
    holds = ("numbers", "booleans")
    sql_type = "double"
    arrow_type = pa.float64()
    features = (FeatureSpec(Form.NUMBER),)

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize integers, floats, decimals and booleans."""
        tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
        return any(test(given) for test in tests)

    def convert(self, values: pa.Array, column: ColumnSpec) -> dict[str, pa.Array]:
        """Subtract the column's origin first, if it has one."""
        if column.origin is not None and values.null_count < len(values):
            values = self._less_origin(values, column, column.origin)
        return super().convert(values, column)

    def cast(self, values: pa.Array) -> pa.Array:
        """Cast a decimal by way of its text: Arrow's own cast isn't always the nearest double, as Spark's is."""
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string())
        return super().cast(values)

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> Array:
        """Return the numbers, perhaps as a read-only view."""
        return decoding.numbers(batch.column(column.alias()), None)

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the number."""
        if value is None:
            return math.nan
        if column.origin is None and isinstance(value, _PLAIN_NUMBERS):
            return float(value)
        return super().read_one(value, column)

    def _less_origin(self, values: pa.Array, column: ColumnSpec, origin: int) -> pa.Array:
        if not (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
            raise DataError(
                f"{column.what} is {values.type}, but the model learned digits that only integers and decimals keep; "
                "in pandas, a column with nulls needs the type Int64"
            )
        wide = pa.decimal256(_DIGITS, getattr(values.type, "scale", 0))
        return pc.subtract(values.cast(wide), pa.scalar(Decimal(origin), wide))


class ArrayKind(_NumericKind):
    """Arrays of one numeric kind, nested to any depth. All rows must have one shape."""

    holds = ("arrays of numbers",)

    def __init__(self, element: ColumnKind) -> None:
        self.name = f"arrays of {element.name}"
        self.sql_type = element.sql_type
        self.dtype = element.dtype
        self.whole = element.whole
        self.element = element

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize lists whose innermost values are of the element's kind."""
        if not pa.types.is_list(given):
            return False
        return self.element.recognizes(given.value_type) or self.recognizes(given.value_type)

    def row_shape(self, metadata: Mapping[str, Any]) -> None:
        """Return None, since only the rows tell an array's length."""
        return None


NUMBER = NumberKind()
