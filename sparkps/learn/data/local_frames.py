"""The one place that takes rows from outside Spark: pandas and Arrow tables, dicts, and numpy and scipy matrices."""

import json
from collections.abc import Iterator, Mapping, Set
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError, require_count
from sparkps.jit import Array
from sparkps.learn.data.decoding import nested_numbers, text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER, TEXT, VECTOR, VECTOR_TYPE
from sparkps.learn.data.layout import ColumnSpec
from sparkps.learn.data.metadata import require_same_encoding
from sparkps.learn.data.offsets import OFFSET

_BATCH_ROWS = 16_384
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"  # in a table read from Parquet that Spark wrote
_SPARK_FIELD = b"SPARK::metadata::json"  # in a field of a table from `toArrow`


def batches_of(data: Any, features: Features) -> Iterator[pa.RecordBatch]:
    """Return the model's columns of `data`, in batches of the layout that `sparkps.learn.data.layout` describes.

    `data` is a pandas or Arrow table, a dict of columns, a numpy or scipy matrix of the features alone, or one row: a
    dict of single values, a pandas series or a Spark Row.
    """
    columns = features.columns
    if hasattr(data, "asDict") and not _is_table(data):
        data = data.asDict()
    if isinstance(data, pa.Table | pa.RecordBatch):
        require_same_encoding(features, _spark_metadata(data, columns))
    arrays = _raw_columns(data, columns) if features.vector is None else _vector_column(data, columns[0])
    if features.offset is not None:
        arrays[OFFSET] = _offset_column(data, features.offset, len(next(iter(arrays.values()))))
    return (batch for batch in pa.table(arrays).to_batches(_BATCH_ROWS) if batch.num_rows)


def column_of(data: Any, name: str) -> Any:
    """Return a table's column. As in Spark, letter case counts only where it tells two columns apart."""
    return data[_name_in(data, name)]


def as_arrow(values: Any, name: str) -> pa.Array:
    """Return the values of the column `name` as one Arrow array."""
    if isinstance(values, str | bytes | Mapping | Set):  # Arrow would take its letters or its keys for the values.
        raise DataError(f"column {name!r} must be a list of values, not a {type(values).__name__}")
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"column {name!r} isn't a list of values of one type: {error}") from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def string_keys(strings: Any, position: int = 0) -> Array:
    """Return the int64 keys under which strings reach a model, so that you can look up their rows.

    With `hash_strings=True`, `ps.train` and `sparkps.torch` give a model these keys for a string column. Linear models
    and factorization machines store their coefficients under them.
    A key is the same in every process and in every version of sparkps.

    Args:
        strings: A list, or a numpy, pandas or Arrow column, of strings; or one string. None has a key of its own.
        position: The column's position in its list of `features`, or in `featuresCols`. Equal strings in different
            positions have different keys. A column that is an input of its own has the position 0.

    Returns:
        A key for each string. For one string, the array has no axes.

    Examples:
        >>> import sparkps as ps
        >>> keys = ps.string_keys(["Oslo", None, "Oslo"])
        >>> bool(keys[0] == keys[2] == ps.string_keys("Oslo"))
        True
    """
    require_count("position", position, 0)
    if _is_one_value(strings):
        return string_keys([_as_python(strings)], position).reshape(())
    array = as_arrow(strings, "strings")
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        array = pa.nulls(len(array), TEXT.arrow_type)
    if not TEXT.recognizes(array.type):
        raise DataError(f"string_keys takes strings, not {array.type}; an integer id is its own key")
    return text_keys(TEXT.cast(array), int(position))


def hash_string_columns(values: Any, what: str) -> Array | None:
    """Return a list or a matrix that has strings as int64 keys, or None if it has none.

    A matrix's other columns must hold integers, which stay as they are. `what` is its name in messages.
    """
    cells = np.asarray(values, object)  # In an array of strings, numpy would turn the numbers into strings too.
    if cells.ndim not in (1, 2) or not cells.size:
        return None
    try:
        arrays = [pa.array(column, from_pandas=True) for column in cells.reshape(len(cells), -1).T]
    except (pa.ArrowException, TypeError, OverflowError):
        return None
    if not any(TEXT.recognizes(array.type) for array in arrays):
        return None
    keys = np.empty((len(cells), len(arrays)), np.int64)
    for position, array in enumerate(arrays):
        if TEXT.recognizes(array.type) or pa.types.is_null(array.type):
            keys[:, position] = string_keys(array, position)
        elif pa.types.is_signed_integer(array.type):
            keys[:, position] = nested_numbers(array, what)
        else:
            raise DataError(
                f"{what} has strings beside values of type {array.type}. Strings reach the model as int64 keys, which "
                "a matrix of floats can't hold; give them as an input of their own, in a dict of arrays"
            )
    return keys.reshape(cells.shape)


def _name_in(data: Any, name: str) -> Any:
    """Return the table's own spelling of a column's name."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = data.schema.names
    elif hasattr(data, "keys"):
        names = list(data.keys())
    else:
        raise DataError(f"the model takes a pandas or Arrow table with its columns, not this {type(data).__name__}")
    matches = [each for each in names if each == name]
    if not matches:
        matches = [each for each in names if str(each).lower() == name.lower()]
    if len(matches) != 1:
        raise DataError(f"the model needs one column {name!r}, and the table has {names}")
    return matches[0]


def _spark_metadata(table: pa.Table | pa.RecordBatch, columns: list[ColumnSpec]) -> dict[int, dict[str, Any]]:
    """Return what Spark recorded about each of these columns of an Arrow table, by position."""
    schema = json.loads((table.schema.metadata or {}).get(_SPARK_SCHEMA, "{}"))
    in_schema = {field["name"]: field["metadata"] for field in schema.get("fields", [])}
    metadata = {}
    for column in columns:
        field = table.schema.field(_name_in(table, column.name))
        in_field = (field.metadata or {}).get(_SPARK_FIELD, "{}")
        metadata[column.position] = in_schema.get(field.name) or json.loads(in_field)
    return metadata


def _is_table(data: Any) -> bool:
    return hasattr(data, "columns")


def _is_one_value(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return True
    return not hasattr(value, "__len__") or getattr(value, "shape", None) == ()


def _is_one_vector(value: Any) -> bool:
    if hasattr(value, "toArray"):
        return True
    return not _is_one_value(value) and isinstance(next(iter(value), None), Number | np.bool_)


def _as_python(value: Any) -> Any:
    """Return one of numpy's scalars as Python's, and any other value as it is."""
    return value.item() if hasattr(value, "item") else value


def _raw_columns(data: Any, columns: list[ColumnSpec]) -> dict[str, pa.Array]:
    """Return raw columns in the layout."""
    names = [column.name for column in columns]
    if isinstance(data, np.ndarray) and data.shape[1:] == (len(columns),):
        data = dict(zip(names, data.T, strict=True))
    given = [column_of(data, name) for name in names]
    single = [name for name, values in zip(names, given, strict=True) if _is_one_value(values)]
    if len(single) == len(columns):
        given = [[_as_python(value)] for value in given]
    elif single:
        raise DataError(
            f"column {single[0]!r} is a single value, but others are lists; "
            "give a single value for every column, or a list for every column"
        )
    arrays = list(map(as_arrow, given, names))
    converted = {}
    for column, array in zip(columns, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise DataError(f"{column.what} has {len(array)} values, but {names[0]!r} has {len(arrays[0])}")
        converted.update(column.kind.convert(array, column))
    return converted


def _offset_column(data: Any, name: str, rows: int) -> pa.Array:
    """Return the offsets of a table that has so many rows."""
    column = ColumnSpec(name, 0, NUMBER)
    if isinstance(data, np.ndarray) or hasattr(data, "tocsr"):
        raise DataError(f"the model needs its offset column {name!r}, so give it a table in place of a matrix")
    (offsets,) = _raw_columns(data, [column]).values()
    if len(offsets) != rows:
        raise DataError(f"{column.what} has {len(offsets)} values, but the features have {rows}")
    return offsets


def _vector_column(data: Any, column: ColumnSpec) -> dict[str, pa.Array]:
    """Return a matrix in the layout, or a table's column of lists or of Spark's vectors."""
    if isinstance(data, np.ndarray) or hasattr(data, "tocsr"):
        return VECTOR.convert_matrix(data, column)
    values = column_of(data, column.name)
    if not _is_table(data) and _is_one_vector(values):
        values = [values]
    if not _is_one_value(values) and hasattr(next(iter(values), None), "toArray"):  # objects, as `toPandas` gives them
        structs = [None if vector is None else vector.__UDT__.serialize(vector) for vector in values]
        values = pa.array(structs, VECTOR_TYPE)
    return VECTOR.convert(as_arrow(values, column.name), column)
