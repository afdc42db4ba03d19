"""Feature rows in compact arrays, and a hash of their content."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, mix, prefetch

NO_KEYS = np.empty(0, np.int32)
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying a hash by it loses no bits
_AHEAD = 16  # rows between a prefetch and its use
_LINE = 16  # entries in a cache line
_FETCHED = 128  # entries of a row that are prefetched, at most; the processor then follows by itself


class Rows(NamedTuple):
    """Rows of features, in compressed sparse row form. An absent entry is 0, and NaN is a missing value.

    Row i has the entries from `offsets[i]` up to `offsets[i + 1]`. To save memory, keys or values may be implicit: with
    no `keys`, rows are dense and an entry's key is its index in its row; with no `values`, every entry is 1.
    """

    offsets: Array
    keys: Array
    values: Array

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def entries(self) -> int:
        """The number of entries in all rows."""
        return int(self.offsets[-1])

    @property
    def is_dense(self) -> bool:
        """Whether there are values whose keys are implicit."""
        return len(self.values) > len(self.keys)

    @staticmethod
    def dense(matrix: Array) -> "Rows":
        """Return the rows of a matrix, as a view of it if it is contiguous."""
        return Rows(np.arange(len(matrix) + 1) * matrix.shape[1], NO_KEYS, matrix.reshape(-1))

    def take(self, rows: Array) -> "Rows":
        """Return these rows with explicit keys, and without zeros."""
        capacity = int((self.offsets[rows + 1] - self.offsets[rows]).sum())
        offsets = np.zeros(len(rows) + 1, np.int64)
        keys = np.empty(capacity, self.keys.dtype)
        values = np.empty(capacity if len(self.values) else 0, self.values.dtype)
        _take(self, rows.astype(np.int64, copy=False), offsets, keys, values)
        return Rows(offsets, keys[: offsets[-1]], values[: offsets[-1]])

    def select(self, rows: Array | slice) -> "Rows":
        """Return these rows, dense if they are. A slice is a view, and other sparse rows lose their zeros."""
        if isinstance(rows, slice):
            offsets = self.offsets[rows.start : rows.stop + 1]
            entries = slice(offsets[0], offsets[-1])
            return Rows(offsets - offsets[0], self.keys[entries], self.values[entries])
        if not self.is_dense:
            return self.take(rows)
        matrix = np.empty((len(rows), self.offsets[1]), self.values.dtype)
        _gather(self.values.reshape(self.size, -1), rows, matrix)
        return Rows.dense(matrix)

    def explicit_values(self) -> Array:
        """Return a value for each entry, also where they are implicit ones."""
        return self.values if len(self.values) else np.ones(self.entries, self.values.dtype)

    def row_of_entries(self) -> Array:
        """Return the row that each entry is in."""
        return np.repeat(np.arange(self.size), np.diff(self.offsets))

    def densified(self, width: int) -> "Rows":
        """Return these sparse rows as dense ones of this width."""
        matrix = np.zeros((self.size, width), self.values.dtype)
        matrix[self.row_of_entries(), self.keys] = self.explicit_values()
        return Rows.dense(matrix)

    def hashes(self, salts: Array) -> Array:
        """Hash each row together with its entry of `salts`. A row has the same hash in dense and in sparse form."""
        result = np.empty(self.size, np.uint64)
        _hash_rows(self, salts, result)
        return result


def concatenate(chunks: Sequence[Rows]) -> Rows:
    """Join chunks that are all dense, or that all have explicit keys."""
    chunks = chunks or [Rows(np.zeros(1, np.int64), NO_KEYS, np.empty(0, np.float32))]
    lengths = np.concatenate([[0], *(np.diff(chunk.offsets) for chunk in chunks)])
    only_ones = not any(len(chunk.values) for chunk in chunks)
    values = np.concatenate([chunk.values if only_ones else chunk.explicit_values() for chunk in chunks])
    return Rows(np.cumsum(lengths), np.concatenate([chunk.keys for chunk in chunks]), values)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    """Return rows that have the entries of each part in turn. The parts have explicit keys and values."""
    if len(parts) == 1:
        return parts[0]
    offsets = np.sum([part.offsets for part in parts], axis=0)
    keys = np.empty(offsets[-1], parts[0].keys.dtype)
    values = np.empty(offsets[-1], parts[0].values.dtype)
    starts = offsets[:-1].copy()
    for part in parts:
        lengths = np.diff(part.offsets)
        places = np.repeat(starts - part.offsets[:-1], lengths) + np.arange(part.entries)
        keys[places] = part.keys
        values[places] = part.values
        starts += lengths
    return Rows(offsets, keys, values)


@kernel
def key_at(rows: Rows, start: int, k: int) -> int:
    """Return the key of entry `k`, whose row begins at the entry `start`."""
    return np.int64(rows.keys[np.uint64(k)]) if len(rows.keys) else k - start  # type: ignore[return-value]


@kernel
def value_at(rows: Rows, k: int) -> Any:
    """Return the value of entry `k`, in the rows' own type."""
    return rows.values[np.uint64(k)] if len(rows.values) else np.float32(1)


@kernel
def _take(source: Rows, rows: Array, offsets: Array, keys: Array, values: Array) -> None:
    """Copy each row whole, in loops that are vectorized, and then drop its zeros if it has any."""
    for i in range(len(rows)):
        prefetch(source.offsets, rows[min(i + 2 * _AHEAD, len(rows) - 1)])
        _fetch_row(source, rows[min(i + _AHEAD, len(rows) - 1)])
        start = np.uint64(source.offsets[rows[i]])
        length = np.uint64(source.offsets[rows[i] + 1]) - start
        out = np.uint64(offsets[i])
        for j in range(length):
            keys[out + j] = source.keys[start + j] if len(source.keys) else np.int64(j)
        has_zero = False
        if len(values):
            for j in range(length):
                values[out + j] = source.values[start + j]
                has_zero |= source.values[start + j] == 0
        offsets[i + 1] = _drop_zeros(keys, values, out, out + length) if has_zero else out + length


@kernel
def _gather(source: Array, chosen: Array, matrix: Array) -> None:
    """Copy the chosen rows. They lie at random, so the start and the end of each are fetched ahead."""
    for i in range(len(chosen)):
        ahead = chosen[min(i + _AHEAD, len(chosen) - 1)]
        prefetch(source, ahead)
        prefetch(source[ahead], _LINE)
        prefetch(source[ahead], source.shape[1] - 1)
        row = source[chosen[i]]
        copy = matrix[i]
        for j in range(len(row)):
            copy[j] = row[j]


@kernel
def _drop_zeros(keys: Array, values: Array, start: np.uint64, stop: np.uint64) -> np.uint64:
    """Move the entries that aren't 0 towards `start`, and return their end. Nothing branches on the data."""
    out = start
    for k in range(start, stop):
        value = values[k]
        keys[out] = keys[k]
        values[out] = value
        out += np.uint64(value != 0)
    return out


@kernel
def _fetch_row(rows: Rows, i: int) -> None:
    start = rows.offsets[i]
    for k in range(start, min(rows.offsets[i + 1], start + _FETCHED) + _LINE - 1, _LINE):
        if len(rows.keys):
            prefetch(rows.keys, k)
        if len(rows.values):
            prefetch(rows.values, k)


@kernel
def _hash_rows(rows: Rows, salts: Array, result: Array) -> None:
    for i in range(len(result)):
        start = rows.offsets[i]
        total = mix(salts[i])
        for k in range(start, rows.offsets[i + 1]):
            value = value_at(rows, k)
            if value != 0:
                bits = np.uint64(np.float32(value).view(np.uint32)) if value == value else np.uint64(1)
                word = np.uint64(key_at(rows, start, k)) ^ (bits << np.uint64(32))
                if np.float32(value) != value and value == value:  # never so for float32, and then compiled away
                    word ^= mix(np.float64(value).view(np.uint64))
                total += mix(word)
        result[i] = mix(total)
