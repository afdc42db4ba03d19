"""Hashing a worker's batches as it reads them, so that a second read shows whether the input has changed."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array, kernel, mix
from sparkps.spark.data.fingerprints import of_data

_PLAIN = {int, float, bool, str, bytes, type(None)}  # types whose `repr` is their value
_NULL = np.uint64(0x6E756C6C6E756C6C)
_NO_OFFSETS = np.empty(0, np.int64)


def of_batch(batch: Any, ordered: bool) -> int:
    """Hash a record batch, or an element of an RDD.

    Unless `ordered`, a record batch's digest is a sum over its rows, modulo 2^64.
    """
    if not isinstance(batch, pa.RecordBatch):
        return _of_element(batch)
    hashes = np.arange(batch.num_rows, dtype=np.uint64) if ordered else np.zeros(batch.num_rows, np.uint64)
    for column in batch.columns:
        _absorb_column(column, hashes)
    return int(hashes.sum())


def of_each_row(columns: list[pa.Array]) -> Array:
    """Return a hash of each row's values in these columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        _absorb_column(column, hashes)
    return hashes


def _of_element(element: Any) -> int:
    members = element if isinstance(element, tuple | list) else (element,)
    if _PLAIN.issuperset(map(type, members)):
        return zlib.crc32(repr(tuple(members)).encode()) + 1
    return int(of_data(element), 16)


def _absorb_column(column: pa.Array, hashes: Array) -> None:
    """Mix each row's value into its hash. What lies in the buffers under a null doesn't count."""
    if not len(column):
        return
    before = hashes.copy() if column.null_count else None
    kind = column.type
    if pa.types.is_struct(kind):
        for field in column.flatten():
            _absorb_column(field, hashes)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        _absorb(_words(column.values), _offsets(column, pa.types.is_large_list(kind)), hashes)
    elif kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        content = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        large = kind in (pa.large_string(), pa.large_binary())
        _absorb(_read_only(content), _offsets(column, large), hashes)
    elif pa.types.is_decimal(kind):
        words = np.frombuffer(column.buffers()[1], np.uint64)
        offsets = np.arange(column.offset, column.offset + len(column) + 1) * (kind.bit_width // 64)
        _absorb(_read_only(words), offsets, hashes)
    elif not pa.types.is_null(kind):
        _absorb(_values(column), _NO_OFFSETS, hashes)
    if before is not None:
        nulls = column.is_null().to_numpy(zero_copy_only=False)
        hashes[nulls] = before[nulls] * np.uint64(3) + _NULL


def _words(column: pa.Array) -> Array:
    """Return an unsigned integer that stands for each value."""
    if pa.types.is_primitive(column.type) and not column.null_count:
        return _values(column)
    hashes = np.zeros(len(column), np.uint64)
    _absorb_column(column, hashes)
    return _read_only(hashes)


def _values(column: pa.Array) -> Array:
    """Return the bits of each value, or for a type that Spark doesn't send, its hash."""
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    if pa.types.is_primitive(column.type) and column.type.bit_width <= 64:
        dtype = np.dtype(f"u{column.type.bit_width // 8}")
        content = column.buffers()[1] or b""
        return _read_only(np.frombuffer(content, dtype, len(column), column.offset * dtype.itemsize))
    return _read_only(np.array([int(of_data(value)[:16], 16) for value in column.to_pylist()], np.uint64))


def _offsets(column: pa.Array, large: bool) -> Array:
    """Return where each value of a column of lists or strings starts, and where the last one ends."""
    dtype = np.dtype(np.int64 if large else np.int32)
    offsets = np.frombuffer(column.buffers()[1], dtype, len(column) + 1, column.offset * dtype.itemsize)
    return offsets.astype(np.int64)


def _read_only(array: Array) -> Array:
    """Return the array as read-only, since numba would compile the kernel again for a writable one."""
    array.flags.writeable = False
    return array


@kernel
def _absorb(words: Array, offsets: Array, hashes: Array) -> None:
    """Mix `words[offsets[i]:offsets[i + 1]]` into `hashes[i]`; without offsets, `words[i]`."""
    if len(offsets) == 0:
        for i in range(len(hashes)):
            hashes[i] = mix(hashes[i] ^ np.uint64(words[i]))
        return
    for i in range(len(hashes)):
        total = np.uint64(0)
        salt = np.uint64(0)  # It differs for each position, so the order of the words counts.
        for j in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            word = np.uint64(words[j])
            salt += np.uint64(0x9E3779B97F4A7C15)
            word = ((word ^ (word >> np.uint64(32))) + salt) * np.uint64(0xBF58476D1CE4E5B9)
            total += word ^ (word >> np.uint64(32))
        hashes[i] = mix(hashes[i] ^ total)
