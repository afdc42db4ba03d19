"""Arrow arrays as numpy arrays: numbers, the keys of strings, and the rows of vectors. No row becomes an object."""

from collections.abc import Mapping, Set
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from sparkps.errors import DataError
from sparkps.jit import Array, kernel, mix
from sparkps.learn.data.rows import NO_KEYS, Rows

DENSE = -1  # the `size` of a dense vector, whose length is that of its values
# What stands for a null where strings can have none: an empty string, and what `str` makes of Python's nulls
NULL_SPELLINGS = ("", "None", "nan", "<NA>")
RAGGED_ADVICE = "If they are sets of ids, list the column in the option categorical"
_REMEMBERED_KEYS = 1 << 16


def as_arrow(values: Any, name: str, arrow_type: pa.DataType | None = None) -> pa.Array:
    """Return the values of the column `name` as one Arrow array. Python's objects become `arrow_type`, if given."""
    if isinstance(values, str | bytes | Mapping | Set):  # Arrow would take its letters or its keys for the values.
        raise DataError(f"column {name!r} must be a list of values, not a {type(values).__name__}")
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":  # Arrow lacks some of numpy's units.
        values = values.astype("M8[D]" if np.can_cast(values.dtype, "M8[D]") else "M8[us]")
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, arrow_type, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"column {name!r} isn't a list of values of one type: {error}") from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def first_object(values: Any) -> Any:
    """Return the first value that isn't null, of a column that holds Python's objects. Otherwise return None."""
    if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
        return None
    return next((value for value in values if value is not None and not isinstance(value, float)), None)


def is_list(given: pa.DataType) -> bool:
    """Say whether a type is one of Arrow's lists, and no map."""
    return bool(pa.types.is_list(given) or pa.types.is_large_list(given) or pa.types.is_fixed_size_list(given))


def numbers(column: pa.Array, dtype: DTypeLike | None = np.float64) -> Array:
    """Return a column's values with NaN for null: a copy of type `dtype`, or with None, perhaps a read-only view."""
    values = column.to_numpy(zero_copy_only=False)
    if dtype is None:
        return values
    with np.errstate(over="ignore"):
        return np.array(values, dtype)


def nested_numbers(column: pa.Array, what: str, advice: str = RAGGED_ADVICE) -> Array:
    """Return numbers, or lists of them nested to any depth, in their own type and perhaps as a read-only view.

    Nulls and lists of different lengths are refused. `what` is the column's name in those messages, and `advice` says
    what to do about such lists.
    """
    shape = [len(column)]
    while not column.null_count and pa.types.is_nested(column.type):
        lengths = pc.list_value_length(column).to_numpy()
        if len(lengths) and lengths.min() != lengths.max():
            raise DataError(f"{what} has arrays of different sizes, {lengths.min()} and {lengths.max()}. {advice}")
        shape.append(int(lengths.max(initial=0)))
        column = column.flatten()
    if column.null_count:
        raise DataError(f"{what} has a null; drop or fill such rows")
    return numbers(column, None if len(column) else np.float32).reshape(shape)


def text_keys(column: pa.Array, salt: int) -> Array:
    """Hash strings to int64 keys. Null is a value of its own, and each `salt` gives other keys."""
    keys = np.full(len(column), -1, np.int64)
    _, offset_buffer, text_buffer = column.buffers()
    if len(column):
        dtype = np.dtype(np.int64 if pa.types.is_large_string(column.type) else np.int32)
        offsets = np.frombuffer(offset_buffer, dtype, len(column) + 1, column.offset * dtype.itemsize)
        text = np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]].copy()
        _hash_strings((offsets - offsets[0]).astype(np.int64), text, salt, keys)
    if column.null_count:
        null_key = np.uint64(mix(-1 - salt)).astype(np.int64)
        keys[column.is_null().to_numpy(zero_copy_only=False)] = null_key
    return keys


@lru_cache(_REMEMBERED_KEYS)
def text_key(text: str | None, salt: int) -> int:
    """Return `text_keys` for one string."""
    return int(text_keys(pa.array([text], pa.string()), salt)[0])


@kernel
def _hash_strings(offsets: Array, text: Array, salt: int, keys: Array) -> None:
    for i in range(len(keys)):
        state = mix(mix(salt) + np.uint64(offsets[i + 1] - offsets[i]))
        for start in range(offsets[i], offsets[i + 1], 8):
            word = np.uint64(0)
            for k in range(start, min(start + 8, offsets[i + 1])):
                word = (word << np.uint64(8)) | np.uint64(text[k])
            state = mix(state ^ word)
        keys[i] = np.int64(state)


def vector_rows(
    size: pa.Array, index_lists: pa.Array, value_lists: pa.Array, what: str, width: int | None, dtype: DTypeLike | None
) -> tuple[Rows, int]:
    """Return the rows of a vector column and their size, given the column's three parts.

    The size must be `width` if that is known. `what` is the column's name in messages, and `dtype` is as in `numbers`.
    """
    if size.null_count:
        raise DataError(f"{what} has a null vector; drop or fill such rows")
    declared = size.to_numpy().astype(np.int64)
    dense = declared < 0
    index_offsets, indices = _flatten(index_lists, np.int32)
    value_offsets, values = _flatten(value_lists, dtype)
    index_counts = np.diff(index_offsets)
    value_counts = np.diff(value_offsets)

    sizes = np.where(dense, value_counts, declared)
    if width is None:
        width = int(sizes[0])
    if (sizes != width).any():
        raise DataError(f"{what} has a vector of size {sizes[sizes != width][0]}, where {width} is expected")
    if dense.all():
        return Rows(value_offsets, NO_KEYS, values), width

    unpaired = ~dense & (value_counts != index_counts) & (value_counts != 0)
    if unpaired.any() or not _ascending(index_offsets, indices, width):
        raise DataError(f"{what} has a sparse vector whose indices don't ascend within its size, {width}")
    if not dense.any() and len(values) in (0, len(indices)):
        return Rows(index_offsets, indices, values), width

    # The rows are of several forms, so all get explicit keys and values.
    offsets = np.concatenate([[0], np.cumsum(np.where(dense, value_counts, index_counts))])
    keys = indices
    if dense.any():
        keys = np.empty(offsets[-1], np.int32)
        _interleave_keys(dense, index_offsets, indices, offsets, keys)
    explicit = np.ones(offsets[-1], values.dtype)
    _place_values(value_offsets, values, offsets, explicit)
    return Rows(offsets, keys, explicit), width


def _flatten(lists: pa.Array, dtype: DTypeLike | None) -> tuple[Array, Array]:
    """Return the lists' offsets, from 0, and all their numbers."""
    offsets = lists.offsets.to_numpy().astype(np.int64)
    return offsets - offsets[0], numbers(lists.values[offsets[0] : offsets[-1]], dtype)


@kernel
def _ascending(offsets: Array, indices: Array, width: int) -> bool:
    """Say whether each row's indices ascend from 0 or more to less than `width`."""
    fine = True
    for i in range(len(offsets) - 1):
        row = indices[offsets[i] : offsets[i + 1]]
        if len(row):
            fine &= (row[0] >= 0) & (row[-1] < width)
            for j in range(len(row) - 1):
                fine &= row[j] < row[j + 1]
    return fine


@kernel
def _interleave_keys(dense: Array, index_offsets: Array, indices: Array, offsets: Array, keys: Array) -> None:
    """Write the keys of dense and sparse rows."""
    for i in range(len(dense)):
        for j in range(offsets[i + 1] - offsets[i]):
            keys[offsets[i] + j] = j if dense[i] else indices[index_offsets[i] + j]


@kernel
def _place_values(value_offsets: Array, values: Array, offsets: Array, explicit: Array) -> None:
    """Copy the values of the rows that have any to their places among all entries."""
    for i in range(len(offsets) - 1):
        for j in range(value_offsets[i + 1] - value_offsets[i]):
            explicit[offsets[i] + j] = values[value_offsets[i] + j]
