"""The kinds of columns that are read as one string a row: categories, ids and prose."""

from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.kinds.numbers import NUMBER
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, FeatureSpec, Form, Matrix
from sparkps.learn.data.steps import Distinct, Lowercase, Words

_WHOLE_DECIMAL = pa.decimal256(76, 0)


class TextKind(ColumnKind):
    """Strings, each of which is one category. A user's model gets their int64 keys."""

    name = "text"
    holds: tuple[str, ...] = ("strings",)
    sql_type = "string"
    arrow_type = pa.string()
    features: tuple[FeatureSpec, ...] = (FeatureSpec(Form.CATEGORY),)
    dtype = np.dtype(np.int64)
    hashed = True

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize each of Arrow's types of strings."""
        return str(given) in ("string", "large_string", "string_view")  # Older versions lack the last.

    def cast(self, values: pa.Array) -> pa.Array:
        """Cast to the type of strings that has no limit on a column's size."""
        return values.cast(pa.large_string())

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> pa.Array:
        """Return the strings."""
        return batch.column(column.alias())

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the string."""
        return value if value is None or isinstance(value, str) else super().read_one(value, column)

    def to_matrix(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        """Return each value's key, or the bags of its terms. Null has a key of its own."""
        return super().to_matrix(batch, column) if self.gives_bags else self.keys_of(self.read(batch, column), column)


class ProseKind(TextKind):
    """Strings that `textCols` marks. A row has the set of its words and word pairs."""

    name = "prose"
    hashed = False
    features = (FeatureSpec(Form.TERMS, (Lowercase(), Words(), Distinct())),)


class IdKind(TextKind):
    """Whole numbers that `categoricalCols` marks. Each is the category that its digits spell."""

    name = "ids"
    holds = ("whole numbers", "strings")
    hashed = False
    whole = True

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize numbers, booleans and strings."""
        return NUMBER.recognizes(given) or super().recognizes(given)

    def cast(self, values: pa.Array) -> pa.Array:
        """Leave the values for `read`, which can name their column."""
        return values

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> pa.Array:
        """Return the ids as strings."""
        return ids_as_text(batch.column(column.alias()), column.what)

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the id as a string."""
        return str(value) if type(value) is int else super().read_one(value, column)

    def keys_of(self, strings: pa.Array, column: ColumnSpec) -> Array:
        """Return the ids themselves, and for a null the key that it has among strings."""
        try:
            return strings.cast(pa.int64()).fill_null(decoding.text_key(None, column.salt)).to_numpy()
        except pa.ArrowInvalid:
            raise DataError(f"{column.what} has an id beyond 64 bits; cast it to string") from None


def ids_as_text(ids: pa.Array, what: str) -> pa.Array:
    """Return whole numbers of any type as their digits, and strings as they are. `what` is the column in messages."""
    if pa.types.is_floating(ids.type):
        ids = _floats_as_ids(ids, what)
    elif pa.types.is_boolean(ids.type):
        ids = ids.cast(pa.int8())
    elif pa.types.is_decimal(ids.type) and ids.type.scale:
        try:
            ids = ids.cast(_WHOLE_DECIMAL)
        except pa.ArrowInvalid:
            raise DataError(f"{what} has a fraction, but ids must be whole numbers") from None
    return ids.cast(pa.large_string())


def _floats_as_ids(ids: pa.Array, what: str) -> pa.Array:
    """Return floats as integers. Refuse one that may be another id, rounded."""
    values = decoding.numbers(ids, None)
    missing = np.isnan(values)
    values = np.where(missing, 0, values)
    if len(rounded := values[np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)]):
        raise DataError(
            f"{what} has the id {rounded[0]} as a float, which may have lost its last digits; give ids as integers. "
            "In pandas, a column with nulls needs the type Int64 from the start, as from dtype_backend='numpy_nullable'"
        )
    if len(fractions := values[values != np.floor(values)]):
        raise DataError(f"{what} has the value {fractions[0]}, but ids must be whole numbers; cast it to string")
    return pa.array(values.astype(np.int64), mask=missing)


TEXT = TextKind()
PROSE = ProseKind()
IDS = IdKind()
