"""A worker's rows, cut once into the batches that every epoch reuses.

A row's batch is a hash of its content and of which repeat it is. So a step covers the same rows however
they are sorted or partitioned, and whatever the number of workers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel, mix, prefetch
from sparkps.kernels.key_maps import Cut
from sparkps.kernels.keys import KeyIndex, extent, owners
from sparkps.learn.data.rows import Rows, value_at
from sparkps.store.collectives import Reduction

INTERCEPT = -1  # its key in the table
WEIGHT, SUM, SQUARES = range(3)  # the columns of `moments`
MOMENT_COLUMNS = 3
_BLOCK = 1 << 16  # keys numbered at once, so that their int64 copies stay in the cache
_AHEAD = 128  # keys between a prefetch and its use
_SLOTS_AN_ENTRY = 2  # at most, in a table with a slot for every possible key


class Batch(NamedTuple):
    """The rows of one step, with their keys numbered."""

    keys: Array  # the distinct ones, and last the intercept's
    rows: Rows  # whose own keys are indices in `keys`
    labels: Array
    weights: Array


def draw(hashes: Array, seed: int) -> Array:
    """Return a random uint64 for each row, different for the repeats of a row."""
    index = KeyIndex(len(hashes))
    distinct = index.add(hashes.view(np.int64))
    draws = np.empty(len(hashes), np.uint64)
    _draw(hashes, distinct, np.zeros(index.size, np.int64), seed, draws)
    return draws


@kernel
def _draw(hashes: Array, distinct: Array, repeats: Array, seed: int, draws: Array) -> None:
    """Fill `draws`. `distinct` numbers the hashes, and `repeats` counts the rows of each so far."""
    for i in range(len(hashes)):
        draws[i] = mix(hashes[i] ^ mix(seed + repeats[distinct[i]]))
        repeats[distinct[i]] += 1


def cut(rows: Rows, labels: Array, weights: Array, draws: Array, order: Array, count: int) -> list[Batch]:
    """Cut the rows into `count` batches by their `draws`, which `order` sorts."""
    numbering = _Numbering(rows)
    if count == 1:
        return [Batch(*numbering.of(order), labels[order], weights[order])]
    # The low bits pick the batch, since the high ones pick the sample that sets the scales.
    batch_of = (draws[order] % np.uint64(count)).astype(np.min_scalar_type(count))
    by_batch = order[np.argsort(batch_of, kind="stable")]
    ends = np.cumsum(np.bincount(batch_of, minlength=count))
    members = np.split(by_batch, ends[:-1])
    return [Batch(*numbering.of(chosen), labels[chosen], weights[chosen]) for chosen in members]


class _Numbering:
    """Numbers the keys of one batch after another, in order of appearance.

    A vector's indices usually fit a table with a slot for each, which is much faster than a hash index.
    """

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._slots = None
        if len(rows.keys):
            low, high = extent(rows.keys)
            if low >= 0 and high < _SLOTS_AN_ENTRY * rows.entries:
                self._slots = np.zeros(high + 1, np.uint32)

    def of(self, chosen: Array) -> tuple[Array, Rows]:
        """Return the `keys` and the `rows` of a batch of the chosen rows."""
        rows = self._rows
        if rows.is_dense:
            matrix = np.empty((len(chosen), rows.offsets[1]), rows.values.dtype)
            _gather(rows.values.reshape(rows.size, -1), chosen, matrix)
            dense = Rows.dense(matrix)._replace(keys=np.empty(0, np.uint32))
            return np.append(np.arange(matrix.shape[1]), INTERCEPT), dense
        part = rows.take(chosen)
        # Narrow keys are overwritten by their indices.
        indices = part.keys.view(np.uint32) if part.keys.itemsize == 4 else np.empty(part.entries, np.uint32)
        keys = np.append(self._number(part.keys, indices), rows.keys.dtype.type(INTERCEPT))
        return keys, Rows(part.offsets, indices, part.values)

    def _number(self, keys: Array, indices: Array) -> Array:
        """Return the distinct keys, and write each key's index among them to `indices`."""
        if self._slots is not None:
            distinct = np.empty(min(len(keys), len(self._slots)) + 1, keys.dtype)
            return distinct[: _number_by_slots(keys, self._slots, indices, distinct)]
        index = KeyIndex(min(len(keys) + 1, 1 << 16))
        for start in range(0, len(keys), _BLOCK):
            indices[start : start + _BLOCK] = index.add(keys[start : start + _BLOCK])
        return index.keys.astype(keys.dtype, copy=False)


@kernel
def _number_by_slots(keys: Array, slots: Array, indices: Array, distinct: Array) -> int:
    """Fill `indices` and `distinct`, and return the number of distinct keys. Nothing branches on whether a key is new.

    A slot holds its key's index plus 1. All are 0 before and after.
    """
    count = np.uint32(0)
    for k in range(len(keys)):
        if k + _AHEAD < len(keys):
            prefetch(slots, keys[np.uint64(k + _AHEAD)])
        key = keys[k]
        held = slots[np.uint64(key)]
        is_new = np.uint32(held == 0)
        distinct[count] = key
        count = np.uint32(count + is_new)
        held = np.uint32(held + is_new * count)
        slots[np.uint64(key)] = held
        indices[k] = held - np.uint32(1)
    for key in distinct[:count]:
        slots[np.uint64(key)] = 0
    return int(count)


@kernel
def _gather(source: Array, chosen: Array, matrix: Array) -> None:
    """Copy the chosen rows. They lie at random, so the start and the end of each are fetched ahead."""
    for i in range(len(chosen)):
        ahead = chosen[min(i + 16, len(chosen) - 1)]
        prefetch(source, ahead)
        prefetch(source[ahead], 16)
        prefetch(source[ahead], source.shape[1] - 1)
        row = source[chosen[i]]
        copy = matrix[i]
        for j in range(len(row)):
            copy[j] = row[j]


def moments(batch: Batch, per_row: Array | None = None) -> Array:
    """Return (Σ r, Σ r·x, Σ r·x²) over each key's entries x, with r the row's number in `per_row`, or its weight."""
    per_row = batch.weights if per_row is None else np.ascontiguousarray(per_row)
    result = np.zeros((len(batch.keys), MOMENT_COLUMNS))
    result[-1] = per_row.sum()  # The intercept is 1 in every row.
    if batch.rows.is_dense:
        result[:-1, WEIGHT] = result[-1, WEIGHT]
        sums, squares = np.zeros((2, len(result) - 1))
        _dense_moments(batch.rows.values, per_row, sums, squares)
        result[:-1, SUM] = sums
        result[:-1, SQUARES] = squares
    else:
        _moments(batch.rows, per_row, result)
    return result


@kernel
def _dense_moments(values: Array, per_row: Array, sums: Array, squares: Array) -> None:
    for i in range(len(per_row)):
        row = values[i * len(sums) :]
        weight = per_row[i]
        for j in range(len(sums)):
            sums[j] += weight * row[j]
            squares[j] += weight * row[j] * row[j]


@kernel
def _moments(rows: Rows, per_row: Array, result: Array) -> None:
    last = np.uint64(len(rows.keys) - 1)
    for i in range(len(per_row)):
        weight = per_row[i]
        for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
            prefetch(result, rows.keys[min(k + np.uint64(_AHEAD), last)])
            index = rows.keys[k]
            value = np.float64(value_at(rows, k))
            result[index, WEIGHT] += weight
            result[index, SUM] += weight * value
            result[index, SQUARES] += weight * value * value


def count_keys(worker: Worker, keys: list[Array]) -> int:
    """Return the number of distinct keys in all workers' lists."""
    return int(worker.reduce(_COUNT_KEYS, [distinct_keys(keys), worker.num_shards]))


def distinct_keys(keys: list[Array]) -> Array:
    """Return each key of the lists once."""
    index = KeyIndex()
    for listed in keys:
        index.add(listed)
    return index.keys


def _cut_keys(value: Sequence[Any], bounds: Sequence[int]) -> list[Any]:
    keys, shards = value
    cut = Cut(np.searchsorted(bounds[1:], owners(keys, shards), side="right"), len(bounds) - 1)
    return [[piece, shards] for piece in cut.pieces(keys)]


def _merge_keys(pieces: list[Any]) -> list[Any]:
    return [distinct_keys([keys for keys, _ in pieces]), pieces[0][1]]


def _count_keys(memory: dict[str, Any], pieces: list[Any]) -> int:
    return len(_merge_keys(pieces)[0])


_COUNT_KEYS = Reduction(_cut_keys, _merge_keys, _count_keys, sum, any_order=True)
