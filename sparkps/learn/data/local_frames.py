"""The one place that takes rows from outside Spark: pandas and Arrow tables, dicts, and numpy and scipy matrices."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError, require_count
from sparkps.jit import Array
from sparkps.learn.data.decoding import as_arrow, first_object, nested_numbers, text_keys
from sparkps.learn.data.derived import derive
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER, TEXT, VECTOR
from sparkps.learn.data.kinds.times import TIMESTAMP
from sparkps.learn.data.layout import ColumnSpec
from sparkps.learn.data.metadata import require_same_encoding
from sparkps.learn.data.offsets import OFFSET
from sparkps.learn.data.paths import heads_of, matching

_BATCH_ROWS = 16_384
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"  # in a table read from Parquet that Spark wrote
_SPARK_FIELD = b"SPARK::metadata::json"  # in a field of a table from `toArrow`


def batches_of(data: Any, features: Features) -> Iterator[pa.RecordBatch]:
    """Return the model's columns of `data`, in batches of the layout that `sparkps.learn.data.layout` describes.

    `data` is a pandas or Arrow table, a dict of columns, a numpy or scipy matrix of the features alone, or one row: a
    dict of single values, a pandas series or a Spark Row.
    """
    columns = features.sources
    data = without_spark_row(data, features)
    if isinstance(data, pa.Table | pa.RecordBatch):
        require_same_encoding(features, _spark_metadata(data, columns))
        data = _with_instants(data)
    is_matrix = isinstance(data, np.ndarray) or hasattr(data, "tocsr")
    if is_matrix and [column.kind for column in columns] == [VECTOR]:
        arrays = VECTOR.convert_matrix(data, columns[0])
    else:
        arrays = _raw_columns(data, columns)
    if features.offset is not None:
        arrays[OFFSET] = _offset_column(data, features.offset, len(next(iter(arrays.values()))))
    return (_with_derived(batch, features) for batch in pa.table(arrays).to_batches(_BATCH_ROWS) if batch.num_rows)


def without_spark_row(data: Any, features: Features) -> Any:
    """Return a Spark Row as a dict, and all else as it is. PySpark gives a Row's instants on this machine's clock."""
    if not hasattr(data, "asDict") or _is_table(data):
        return data
    times = {features.name(position) for position, kind in features.kinds.items() if kind == TIMESTAMP}
    return data.asDict() | {
        name: time.astimezone() for name in times if isinstance(time := column_of(data, name), datetime)
    }


def column_of(data: Any, name: str) -> Any:
    """Return a table's column, or a field of one by its path, such as `loc.x`.

    As in Spark, letter case counts only where it tells two names apart.
    """
    if hasattr(data, "asDict") and not _is_table(data):
        data = data.asDict()
    names = _names_in(data)
    for head, rest in heads_of(name):
        if len(matches := matching(head, names)) == 1:
            return data[matches[0]] if rest is None else _field_of(data[matches[0]], rest, name)
    raise DataError(f"the model needs one column {name!r}, and the table has {names}")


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


def _names_in(data: Any) -> list[Any]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return list(data.schema.names)
    if not hasattr(data, "keys"):
        raise DataError(f"the model takes a pandas or Arrow table with its columns, not this {type(data).__name__}")
    return list(data.keys())


def _field_of(structs: Any, path: str, name: str) -> Any:
    """Return a field of one struct or of a column of them. `name` is its whole path."""
    if structs is None or isinstance(structs, float):
        return None
    if isinstance(structs, Mapping) or hasattr(structs, "asDict"):
        return _field_or_refusal(structs, path, name)
    if _is_one_value(structs):
        raise DataError(f"the model needs the field {name!r}, and the table has no struct there, but {structs!r}")
    if first_object(structs) is not None:  # Fields that the model doesn't read may hold anything.
        return [_field_of(struct, path, name) for struct in structs]
    array = as_arrow(structs, name)
    if array.null_count == len(array):
        return pa.nulls(len(array))
    if not pa.types.is_struct(array.type):
        raise DataError(f"the model needs the field {name!r}, and the table has no struct there, but {array.type}")
    return _field_or_refusal(dict(zip((field.name for field in array.type), array.flatten(), strict=True)), path, name)


def _field_or_refusal(fields: Any, path: str, name: str) -> Any:
    try:
        return column_of(fields, path)
    except DataError:
        names = _names_in(fields.asDict() if hasattr(fields, "asDict") else fields)
        raise DataError(f"the model needs the field {name!r}, and the struct has {names}") from None


def _spark_fields(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    return list(json.loads((table.schema.metadata or {}).get(_SPARK_SCHEMA, "{}")).get("fields", []))


def _with_instants(table: pa.Table | pa.RecordBatch) -> Any:
    """Give the zone UTC to the timestamps of a table from Spark's Parquet, whose type INT96 has none."""

    def with_zones(fields: Iterable[pa.Field], in_spark: list[dict[str, Any]]) -> list[pa.Field]:
        types = {field["name"]: field["type"] for field in in_spark}
        return [field.with_type(with_zone(field.type, types.get(field.name))) for field in fields]

    def with_zone(given: pa.DataType, in_spark: Any) -> pa.DataType:
        if pa.types.is_struct(given) and isinstance(in_spark, dict):
            return pa.struct(with_zones(given, in_spark.get("fields", [])))
        is_instant = in_spark == "timestamp" and pa.types.is_timestamp(given)
        return pa.timestamp(given.unit, "UTC") if is_instant else given

    fields = with_zones(table.schema, _spark_fields(table))
    if fields == list(table.schema):
        return table
    arrays = [
        own if own.type == field.type else own.cast(field.type)
        for own, field in zip(table.columns, fields, strict=True)
    ]
    return pa.table(arrays, table.schema.names)


def _spark_metadata(table: pa.Table | pa.RecordBatch, columns: list[ColumnSpec]) -> dict[int, dict[str, Any]]:
    """Return what Spark recorded about those of these columns that an Arrow table has at its top, by position."""
    in_schema = {field["name"]: field["metadata"] for field in _spark_fields(table)}
    metadata = {}
    for column in columns:
        if len(matches := matching(column.name, table.schema.names)) == 1:
            field = table.schema.field(matches[0])
            in_field = (field.metadata or {}).get(_SPARK_FIELD, "{}")
            metadata[column.position] = in_schema.get(field.name) or json.loads(in_field)
    return metadata


def _is_table(data: Any) -> bool:
    return hasattr(data, "columns")


def _is_one_value(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return True
    return not hasattr(value, "__len__") or getattr(value, "shape", None) == ()


def _is_one_list(value: Any) -> bool:
    """Say whether a value is one row's list, map or vector, and no column of those."""
    if isinstance(value, Mapping | Set) or hasattr(value, "toArray") or _is_one_value(value):
        return True
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return False
    first = next((item for item in value if item is not None), None)
    is_pair = isinstance(first, tuple) and len(first) == 2 and isinstance(first[0], str)
    return first is not None and (is_pair or (_is_one_value(first) and first == first))


def _as_python(value: Any) -> Any:
    """Return one of numpy's scalars as Python's, and any other value as it is."""
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.shape == ()
    return value.item() if is_scalar and value.dtype.kind not in "Mf" else value[()] if is_scalar else value


def _is_one_row(data: Any, columns: list[ColumnSpec], given: list[Any]) -> bool:
    """Say whether these are one row's values. Columns of lists tell that only if there are no others."""
    if _is_table(data):
        return False
    plain = {column.name: value for column, value in zip(columns, given, strict=True) if not column.kind.has_lists}
    if not plain:
        return any(map(_is_one_list, given))
    single = [name for name, value in plain.items() if _is_one_value(value)]
    if 0 < len(single) < len(plain):
        raise DataError(
            f"column {single[0]!r} is a single value, but others are lists; "
            "give a single value for every column, or a list for every column"
        )
    return bool(single)


def _raw_columns(data: Any, columns: list[ColumnSpec]) -> dict[str, pa.Array]:
    """Return raw columns in the layout."""
    names = [column.name for column in columns]
    if isinstance(data, np.ndarray) and data.shape[1:] == (len(columns),):
        data = dict(zip(names, data.T, strict=True))
    given = [column_of(data, name) for name in names]
    if _is_one_row(data, columns, given):
        given = [[_as_python(value)] for value in given]
    arrays = [column.kind.as_arrow(values, column) for column, values in zip(columns, given, strict=True)]
    converted = {}
    for column, array in zip(columns, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise DataError(f"{column.what} has {len(array)} values, but {names[0]!r} has {len(arrays[0])}")
        converted.update(column.kind.convert(array, column))
    return converted


def _with_derived(batch: pa.RecordBatch, features: Features) -> pa.RecordBatch:
    """Return a batch of the model's `sources`, with the columns that a pipeline derives from them."""
    if not features.derived:
        return batch
    columns = features.columns
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    first = len(columns)
    for position, blocks in features.derived.items():
        arrays |= derive(batch, blocks, first, columns[position])
        first += len(blocks)
    return pa.RecordBatch.from_pydict(arrays)


def _offset_column(data: Any, name: str, rows: int) -> pa.Array:
    """Return the offsets of a table that has so many rows."""
    column = ColumnSpec(name, 0, NUMBER)
    if isinstance(data, np.ndarray) or hasattr(data, "tocsr"):
        raise DataError(f"the model needs its offset column {name!r}, so give it a table in place of a matrix")
    (offsets,) = _raw_columns(data, [column]).values()
    if len(offsets) != rows:
        raise DataError(f"{column.what} has {len(offsets)} values, but the features have {rows}")
    return offsets
