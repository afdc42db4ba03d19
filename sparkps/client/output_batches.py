"""Turning what a function gives as output into record batches of the declared schema, or saying why it doesn't fit."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import ArgumentError, DataError

Column: TypeAlias = pa.Array | pa.ChunkedArray
_BATCH_BYTES = 8 << 20
_FORMS = "Arrow record batches or tables, pandas frames, or dicts of columns"
_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError)
# A value is converted to the declared type only within one of these kinds, so no number becomes a string or a time.
_KINDS = (
    (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    (pa.types.is_string, pa.types.is_large_string),
    (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz is None,),  # Only a zone would make these instants.
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,),
    (pa.types.is_date,),
    (pa.types.is_duration,),
)


def items_in(result: Any) -> Iterable[Any]:
    """Return the tables in a function's result, which is None, one table, or an iterable of tables."""
    if result is None:
        return ()
    is_one = _columns_of(result) is not None or not isinstance(result, Iterable)
    return [result] if is_one else result


def batches_in(item: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield a table's rows with the schema's columns, which are found by name, in batches of a bounded size."""
    columns = _columns_of(item)
    if columns is None:
        raise ArgumentError(f"with a schema, the function must return or yield {_FORMS}, not {type(item).__name__}")
    if not columns:
        return
    names = [name for name, _ in columns]
    if len(names) != len(schema) or set(names) != set(schema.names):
        raise DataError(f"the output has the columns {names}, but its schema has {schema.names}")
    by_name = dict(columns)
    arrays = [_converted(by_name[field.name], field) for field in schema]
    lengths = {name: len(array) for name, array in zip(schema.names, arrays, strict=True)}
    if len(set(lengths.values())) > 1:
        raise DataError(f"the output's columns differ in length: {lengths}")
    table = pa.Table.from_arrays(arrays, schema=schema)
    if table.num_rows:
        yield from table.to_batches(max(1, table.num_rows * _BATCH_BYTES // max(_BATCH_BYTES, table.nbytes)))


def as_column(values: np.ndarray) -> pa.Array:
    """Return a vector as a column of numbers, or a matrix as one with a list for each row."""
    if values.ndim < 2:
        return pa.array(values)
    rows, width, *inner = values.shape
    offsets = pa.array(np.arange(rows + 1) * width)
    return pa.LargeListArray.from_arrays(offsets, as_column(values.reshape(rows * width, *inner)))


def _columns_of(item: Any) -> list[tuple[Any, Any]] | None:
    """Return a table's names and columns, or None if this is no table."""
    pandas = sys.modules.get("pandas")
    if isinstance(item, pa.RecordBatch | pa.Table):
        return list(zip(item.schema.names, item.columns, strict=True))
    if isinstance(item, Mapping) or (pandas and isinstance(item, pandas.DataFrame)):
        return list(item.items())
    return None


def _converted(values: Any, field: pa.Field) -> Column:
    """Return a column in its declared type. Only a float may be rounded, to a narrower float."""
    what = f"the output's column {field.name!r}"
    try:
        column = _as_arrow(values, field.type)
        if not len(column) or column.null_count == len(column):
            column = pa.nulls(len(column), field.type)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not _is_like(column.type, field.type):
            raise DataError(f"{what} is {column.type}, but its schema says {field.type}")
        converted = column.cast(field.type)
    except _ARROW_ERRORS as error:
        raise DataError(f"{what} doesn't fit its schema's {field.type}: {error}") from None
    if any(values.null_count and not part.nullable for part, values in _parts(field, converted)):
        raise DataError(f"{what} has nulls, but its schema says that it has none")
    if column.type != field.type and _infinities(converted) > _infinities(column):
        raise DataError(f"{what} has a value beyond the range of its schema's {field.type}")
    return converted


def _as_arrow(values: Any, declared: pa.DataType) -> Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray):
        return as_column(values)
    if isinstance(values, str | bytes):
        raise TypeError("a column must have a value for each row")
    # Python's dicts would pass for structs.
    return pa.array(values, declared if pa.types.is_map(declared) else None)


def _is_like(given: pa.DataType, declared: pa.DataType) -> bool:
    """Say whether values of one type mean the same in the other."""
    if given == declared or pa.types.is_null(given):
        return True
    if pa.types.is_map(given) and pa.types.is_map(declared):
        return _is_like(given.key_type, declared.key_type) and _is_like(given.item_type, declared.item_type)
    if _is_list(given) and _is_list(declared):
        return _is_like(given.value_type, declared.value_type)
    if pa.types.is_struct(given) and pa.types.is_struct(declared):
        same_names = [field.name for field in given] == [field.name for field in declared]
        return same_names and all(_is_like(one.type, other.type) for one, other in zip(given, declared, strict=True))
    return any(all(any(test(each) for test in kind) for each in (given, declared)) for kind in _KINDS)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _parts(field: pa.Field, column: Column) -> Iterator[tuple[pa.Field, Column]]:
    """Yield a column with its field, and likewise all that its lists and structs hold."""
    yield field, column
    if _is_list(field.type):
        yield from _parts(field.type.value_field, pc.list_flatten(column))
    elif pa.types.is_struct(field.type):
        present = column.drop_null() if column.null_count else column
        for inner, values in zip(field.type, present.flatten(), strict=True):
            yield from _parts(inner, values)


def _infinities(column: Column) -> int:
    """Count the infinite floats anywhere in a column. Arrow's cast to a narrower float makes them without an error."""
    parts = _parts(pa.field("", column.type), column)
    floats = [values for _, values in parts if values.type in (pa.float32(), pa.float64())]
    return sum(pc.sum(pc.is_inf(values), min_count=0).as_py() for values in floats)
