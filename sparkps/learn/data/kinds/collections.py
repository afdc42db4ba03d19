"""The kinds of columns whose rows are sets of tags, or maps. A null counts as an empty one."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.decoding import first_object, is_list
from sparkps.learn.data.kinds.numbers import NUMBER
from sparkps.learn.data.kinds.strings import IDS, TEXT, ids_as_text
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, FeatureSpec, Form
from sparkps.learn.data.steps import Distinct
from sparkps.learn.data.terms import Terms


class TagsKind(ColumnKind):
    """Arrays of strings, of any lengths. Order and repeats count for nothing."""

    name = "tags"
    holds = ("arrays of strings",)
    sql_type = "string"
    arrow_type = pa.list_(pa.string())
    features = (FeatureSpec(Form.TERMS, (Distinct(),)),)
    has_lists = True
    element: ColumnKind = TEXT

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize lists of strings, and those that are all empty."""
        return self.accepts(given)

    def accepts(self, given: pa.DataType) -> bool:
        """Accept lists of what the element's kind reads."""
        if not is_list(given):
            return False
        return pa.types.is_null(given.value_type) or self.element.recognizes(given.value_type)

    def cast(self, values: pa.Array) -> pa.Array:
        """Leave the values for `read`."""
        return values

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> Terms:
        """Return the tags, with their repeats."""
        lists = batch.column(column.alias())
        if lists.null_count == len(lists):  # pandas has then forgotten their type.
            lists = pa.nulls(len(lists), self.arrow_type)
        return Terms.of(_lengths(lists), ids_as_text(lists.flatten(), column.what))

    def keys_of(self, strings: pa.Array, column: ColumnSpec) -> Array:
        """Return the keys that the element's kind has. No entry is left of an empty string."""
        return self.element.keys_of(pc.if_else(pc.equal(strings, ""), None, strings), column)

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the tags, with their repeats."""
        if isinstance(value, list | tuple | Set) and all(type(tag) is str for tag in value):
            return [(tag, 1.0) for tag in value if tag]
        return super().read_one(value, column)


class IdTagsKind(TagsKind):
    """Arrays of whole numbers, each of which is the tag that its digits spell."""

    name = "tags of ids"
    holds = ("arrays of ids",)
    element = IDS

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize lists of integers, or of decimals without a fraction."""
        if not is_list(given):
            return False
        element = given.value_type
        return bool(pa.types.is_integer(element) or (pa.types.is_decimal(element) and element.scale == 0))

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the tags, with their repeats."""
        if isinstance(value, list | tuple | Set) and all(type(tag) is int for tag in value):
            return [(str(tag), 1.0) for tag in value]
        return super().read_one(value, column)


class MapKind(ColumnKind):
    """Maps from strings or integers to numbers. A batch has two parts, the lists `keys` and `values`."""

    name = "maps"
    holds = ("maps from strings to numbers",)
    features = (FeatureSpec(Form.AMOUNTS),)
    has_lists = True

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize such maps."""
        if not pa.types.is_map(given):
            return False
        has_names = TEXT.recognizes(given.key_type) or pa.types.is_integer(given.key_type)
        return has_names and (NUMBER.recognizes(given.item_type) or pa.types.is_null(given.item_type))

    def as_arrow(self, values: Any, column: ColumnSpec) -> pa.Array:
        """Take dicts, and lists of pairs, as pandas holds maps. Arrow would make structs of the dicts."""
        if first_object(values) is None:
            return super().as_arrow(values, column)
        try:
            rows = [{} if null else dict(row) for row, null in zip(values, _are_null(values), strict=True)]
        except (TypeError, ValueError):
            raise DataError(f"{column.what} has a value that is no map, but the model learned it as maps") from None
        keys = decoding.as_arrow([list(row) for row in rows], column.name)
        amounts = decoding.as_arrow([list(row.values()) for row in rows], column.name).flatten()
        names = keys.flatten() if len(amounts) else pa.array([], pa.string())
        return pa.MapArray.from_arrays(keys.offsets, names, amounts)

    def convert(self, values: pa.Array, column: ColumnSpec) -> dict[str, pa.Array]:
        """Convert maps to the lists of their keys and values."""
        if values.null_count == len(values):
            values = pa.nulls(len(values), pa.map_(pa.string(), pa.float64()))
        if not self.recognizes(values.type):
            raise self.mismatch(values.type, column)
        bounds = pa.array(values.offsets.to_numpy())
        lists = pa.ListArray.from_arrays(bounds, values.values, mask=values.is_null())  # Few kernels take a map.
        keys, amounts = lists.flatten().flatten()
        offsets = np.append(0, np.cumsum(_lengths(lists)))
        return {
            column.alias("keys"): pa.LargeListArray.from_arrays(offsets, keys),
            column.alias("values"): pa.LargeListArray.from_arrays(offsets, NUMBER.cast(amounts)),
        }

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> Terms:
        """Return the entries. A null value is a missing amount."""
        keys, values = (batch.column(column.alias(part)) for part in ("keys", "values"))
        return Terms.of(_lengths(keys), keys.flatten(), decoding.numbers(values.flatten()))

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the entries."""
        if isinstance(value, Mapping) and all(type(k) is str and type(v) in (float, int) for k, v in value.items()):
            return [(key, float(amount)) for key, amount in value.items() if key]
        return super().read_one(value, column)


def _are_null(objects: Any) -> Array:
    import pandas as pd

    return pd.Series(objects, dtype=object).isna().to_numpy()


def _lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


TAGS = TagsKind()
ID_TAGS = IdTagsKind()
MAP = MapKind()
