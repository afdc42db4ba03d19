"""The ids of users and items, and their keys. A whole number is its own key, and a string's key is its hash."""

import re
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import as_arrow, text_keys
from sparkps.learn.data.kinds import TEXT

STRING = "string"
LONG = "bigint"
_TYPES = {
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    LONG: pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    STRING: pa.string(),
}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")
_LONG_DIGITS = 19


class Ids(NamedTuple):
    """A column of ids, read."""

    keys: Array
    strings: pa.Array | None  # None for numbers
    present: Array  # False for null and NaN, whose keys mean nothing


class IdColumn(NamedTuple):
    """The column of the users or of the items."""

    name: str
    type: str  # in Spark SQL's words, such as "bigint" or "decimal(10,0)"

    @property
    def has_strings(self) -> bool:
        """Whether the ids are strings, and not numbers."""
        return self.type == STRING

    @property
    def plain_type(self) -> str:
        """The type in which a model keeps the ids."""
        return STRING if self.has_strings else LONG

    def read(self, values: Any) -> Ids:
        """Read a list, or a numpy, pandas or Arrow column. Numbers may be of any type, as long as they are whole."""
        array = as_arrow(values, self.name)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        missing = pc.is_null(array, nan_is_null=True)
        present = ~missing.to_numpy(zero_copy_only=False)
        if not present.any():
            array = pa.nulls(len(array), pa.string() if self.has_strings else pa.int64())
        self.require_like(array.type)
        if self.has_strings:
            strings = array.cast(pa.large_string())
            return Ids(text_keys(strings, 0), strings, present)
        if not present.all():
            array = pc.if_else(missing, None, array)
        try:
            return Ids(array.cast(pa.int64()).fill_null(0).to_numpy(), None, present)
        except pa.ArrowInvalid as error:
            raise DataError(f"the ids in column {self.name!r} must be whole numbers of 64 bits: {error}") from None

    def require_like(self, given: pa.DataType) -> None:
        """Refuse strings where the ids are numbers, numbers where they are strings, and any other type."""
        if not (TEXT.recognizes(given) if self.has_strings else is_number(given)):
            wanted = "strings" if self.has_strings else "numbers"
            raise DataError(f"column {self.name!r} is {given}, but the model's ids are {wanted}; cast it")

    def in_own_type(self, ids: pa.Array) -> pa.Array:
        """Return strings or int64 ids in the column's type."""
        if decimal := _DECIMAL.fullmatch(self.type):
            return ids.cast(pa.decimal128(_LONG_DIGITS, 0)).cast(pa.decimal128(*map(int, decimal.groups())))
        return ids.cast(_TYPES[self.type], safe=False)  # Arrow would refuse a great float, though it is exact.


def is_number(given: pa.DataType) -> bool:
    """Say whether a type is one of integers, floats or decimals."""
    return bool(pa.types.is_integer(given) or pa.types.is_floating(given) or pa.types.is_decimal(given))


def require_same_strings(column: IdColumn, strings: pa.Array, kept: pa.Array) -> None:
    """Refuse ids that differ from the strings that are kept under their keys, which would merge two ids."""
    at = pc.index(pc.equal(strings, kept), False).as_py()
    if at >= 0:
        raise DataError(
            f"the ids {kept[at].as_py()!r} and {strings[at].as_py()!r} in column {column.name!r} have the same 64-bit "
            "hash, so the model can't tell them apart; rename one of them"
        )
