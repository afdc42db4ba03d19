"""The `Bins` of rows that have a byte for each cell."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, prefetch, row_at
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows
from sparkps.learn.trees.binning import BinMapper, bin_dense, search_grid_of, with_indices
from sparkps.learn.trees.fixed_point import (
    COUNT,
    GRADIENT,
    GRADIENT_SHIFT,
    HESSIAN,
    HESSIAN_MASK,
    LIMIT,
    size_of,
    unpack,
)
from sparkps.learn.trees.split_records import goes_left

_CACHE_LINE = 64  # bytes
_TRANSPOSED_ROWS = 4096  # at once, which stay in the cache
_AHEAD = 96  # rows that a partition prefetches
_SUMS_AHEAD = 48  # rows that a histogram prefetches
_SUMMED_ROWS = 1024  # at once, which stay in the second cache
_PASS_WORDS = 4  # that are summed together: the sums of their 16 features fill a first cache of 32 KB
_FILLING_ROWS = 1024  # So many leave few bins empty, and their histogram lists all.
_SCATTERED = 32  # A node's cells are prefetched if it has fewer rows than one in this many.
_SWEPT_ROWS = 16_384  # at once

# What one row costs, as a multiple of its sweep by a split on a range of bins.
_SWEEP_BY_TABLE = 20
_PARTITION = 50


class DenseCells(NamedTuple):
    """A byte for each cell, twice: by row for histograms, and by feature for partitions and sweeps."""

    by_row: Array  # in whole 4-byte words. A short row never straddles two cache lines.
    by_feature: Array


class DenseBins:
    """Makes and reads `DenseCells`."""

    def __init__(self, mapper: BinMapper) -> None:
        features = len(mapper.features)
        self._mapper = mapper
        self._starts = mapper.starts
        self._features = KeyIndex.of(mapper.features)
        self._grid = search_grid_of(mapper)
        self._words = max(1, math.ceil(features / 4))  # A row without features still has a word of padding.
        self._stride = max(4, 1 << (features - 1).bit_length()) if features <= _CACHE_LINE else 4 * self._words
        # A 0 for each word of the first pass. A tuple's length is part of its type, so a loop over it is unrolled.
        self._lead = (0,) * ((self._words - 1) % _PASS_WORDS + 1)

    def bytes_for(self, rows: int, non_zeros: int) -> int:
        """Return the size of both copies."""
        return rows * (self._stride + self._features.size)

    def cells_of(self, chunks: Iterable[Rows], rows: int, non_zeros: int) -> DenseCells:
        """Bin by row, and copy that by feature."""
        memory = np.zeros(rows * self._stride + _CACHE_LINE, np.uint8)
        by_row = memory[-memory.ctypes.data % _CACHE_LINE :][: rows * self._stride].reshape(rows, self._stride)
        for first, chunk, indices in with_indices(chunks, self._features):
            bin_dense(chunk, indices, self._mapper, self._grid, by_row[first:])
        by_feature = np.empty((self._features.size, rows), np.uint8)
        for first in range(0, rows, _TRANSPOSED_ROWS):
            some = slice(first, first + _TRANSPOSED_ROWS)
            by_feature[:, some] = by_row[some, : len(by_feature)].T
        return DenseCells(by_row, by_feature)

    def allocate_scratch(self) -> None:
        """Allocate 256 sums for each feature."""
        # The sums of a row's padding are never read.
        self._pairs = np.zeros(256 * self._stride, np.int64)
        self._counts = np.zeros((self._features.size, 256), np.int32)

    def histogram(
        self, cells: tuple[Array, ...], rows: Array, packed: Array, bins: Array, sums: Array, total: Array
    ) -> tuple[int, int]:
        """Sum a leading part of `rows`, zero bins included."""
        by_row, _ = cells
        done = _sum_dense(by_row.view("<u4"), self._lead, self._words, rows, packed, self._pairs, total)
        if len(total) > COUNT:
            _count_dense(by_row, rows[:done], self._counts)
        elif done >= _FILLING_ROWS:
            _drain_all(self._pairs, self._starts, bins, sums.ravel())
            return done, int(self._starts[-1])
        return done, _drain_dense(self._pairs, self._counts, self._starts, bins, sums)

    def partition(self, cells: tuple[Array, ...], rows: Array, spans: Array, splits: Array, spare: Array) -> Array:
        """Split each span by the column of its split's feature."""
        _, by_feature = cells
        middles = np.empty(len(spans), np.int64)
        _partition_dense(by_feature, rows, spans, splits, spare, np.empty(256, np.uint8), middles)
        return middles

    def sweep(self, cells: tuple[Array, ...], splits: Array, parents: Array, partitioned: int, reached: Array) -> bool:
        """Pass each split over its whole column. That is vectorized where it sends one range of bins right."""
        if 2 * len(splits) > np.iinfo(np.uint8).max:
            return False
        ranges = np.empty((len(splits), 2), np.uint8)
        cost = _find_ranges(splits, self._starts, ranges)
        if cost * len(reached) > _PARTITION * partitioned:
            return False
        _, by_feature = cells
        _sweep(by_feature, splits, parents, ranges, np.empty(256, np.uint8), reached)
        return True

    def rewrite(self, cells: tuple[Array, ...], index: int, codes: Array, bins: Array) -> None:
        """Overwrite a feature's byte in both copies."""
        by_row, by_feature = cells
        _rewrite(codes, bins, index, by_row, by_feature[index])


@kernel
def _rewrite(codes: Array, bins: Array, index: int, by_row: Array, column: Array) -> None:
    for row in range(len(codes)):
        column[row] = by_row[row, index] = bins[codes[row]]


@kernel
def _sum_dense(
    matrix: Array, lead: tuple[int, ...], words: int, rows: Array, packed: Array, pairs: Array, total: Array
) -> int:
    """Add a leading part of `rows` to `pairs`, and return its length.

    One pass over a block of rows sums its `lead` words, and further passes sum the others. The last of those fetches
    the next block, so that memory isn't idle. Stores are what limits this, so nothing is copied.
    """
    done = bound = summed = 0
    last = np.uint64(len(rows) - 1)
    while done < len(rows) and bound <= LIMIT:
        first = done
        for i in range(first, min(first + _SUMMED_ROWS, len(rows))):
            ahead = rows[min(np.uint64(i + _SUMS_AHEAD), last)]
            prefetch(matrix, ahead)
            prefetch(packed, ahead)
            row = rows[np.uint64(i)]
            pair = packed[row]
            bound += size_of(pair)
            if bound > LIMIT:
                break
            for w in range(np.uint64(len(lead))):
                _add_word(pairs, w, matrix[row, w], pair)
            summed += pair
            done += 1
        for first_word in range(len(lead), words, _PASS_WORDS):
            own = pairs[1024 * first_word :]
            is_last = first_word + _PASS_WORDS >= words
            for j in range(np.uint64(first), np.uint64(done)):
                if is_last:
                    prefetch(matrix, rows[min(j + np.uint64(_SUMMED_ROWS), last)])
                row = rows[j]
                pair = packed[row]
                for w in range(np.uint64(_PASS_WORDS)):
                    _add_word(own, w, matrix[row, np.uint64(first_word) + w], pair)
    unpack(summed, done, total)
    return done


@kernel
def _add_word(pairs: Array, index: np.uint64, word: np.uint32, pair: int) -> None:
    """Add a row to the sums of the four features whose bins are the bytes of its word number `index`."""
    start = index * np.uint64(1024)
    bins = np.uint64(word)
    byte = np.uint64(255)
    pairs[start + (bins & byte)] += pair
    pairs[start + np.uint64(256) + (bins >> np.uint64(8) & byte)] += pair
    pairs[start + np.uint64(512) + (bins >> np.uint64(16) & byte)] += pair
    pairs[start + np.uint64(768) + (bins >> np.uint64(24))] += pair


@kernel
def _count_dense(matrix: Array, rows: Array, counts: Array) -> None:
    for i in range(len(rows)):
        row = row_at(matrix, rows, i)
        for f in range(len(counts)):
            counts[f, matrix[row, f]] += 1


@kernel
def _drain_dense(pairs: Array, counts: Array, starts: Array, bins: Array, sums: Array) -> np.int64:
    """Move the non-empty bins to `bins` and `sums`, leaving zeros behind. Return how many there are."""
    out = np.uint64(0)
    for f in range(len(starts) - 1):
        own = pairs[256 * f :]
        for b in range(np.uint64(starts[f + 1] - starts[f])):
            pair = own[b]
            own[b] = 0
            bins[out] = starts[f] + np.int64(b)
            sums[out, GRADIENT] = pair >> GRADIENT_SHIFT
            sums[out, HESSIAN] = pair & HESSIAN_MASK
            if sums.shape[1] > COUNT:
                sums[out, COUNT] = counts[f, b]
                counts[f, b] = 0
            out += np.uint64(pair != 0)  # An empty bin is overwritten by the next one.
    return np.int64(out)


@kernel
def _drain_all(pairs: Array, starts: Array, bins: Array, sums: Array) -> None:
    """Move every bin to `bins` and to the flat `sums`, leaving zeros behind. These loops are vectorized."""
    for f in range(len(starts) - 1):
        first = starts[f]
        own = pairs[256 * f :]
        own_bins = bins[first : starts[f + 1]]
        own_sums = sums[2 * first :]
        for b in range(len(own_bins)):
            own_bins[b] = first + b
        for b in range(len(own_bins)):
            own_sums[2 * b + GRADIENT] = own[b] >> GRADIENT_SHIFT
            own_sums[2 * b + HESSIAN] = own[b] & HESSIAN_MASK
            own[b] = 0


@kernel
def _write_sides(route: Array, sides: Array) -> None:
    """Write a 1 for each bin that goes left, and a 0 for each other."""
    for b in range(256):
        sides[b] = goes_left(route, b)


@kernel
def _partition_dense(
    columns: Array, rows: Array, spans: Array, splits: Array, spare: Array, sides: Array, middles: Array
) -> None:
    for s in range(len(spans)):
        column = columns[splits[s].feature_index]
        part = rows[spans[s, 0] : spans[s, 1]]
        _write_sides(splits[s].route, sides)
        if _SCATTERED * len(part) < len(column):
            left = _split_rows(column, sides, True, part, spare)
        else:
            left = _split_rows(column, sides, False, part, spare)
        right = part[left:]
        for i in range(len(right)):
            right[i] = spare[i]
        middles[s] = spans[s, 0] + left


@kernel
def _split_rows(column: Array, sides: Array, prefetching: bool, part: Array, spare: Array) -> np.int64:
    """Move the rows that go left to the start of `part`, and the others to `spare`. Return how many go left."""
    left = np.uint64(0)
    for i in range(len(part)):
        if prefetching:
            prefetch(column, part[np.uint64(min(i + _AHEAD, len(part) - 1))])
        # The row is written to both sides, and only one side moves on, so there is no branch to miss.
        row = part[i]
        part[left] = row
        spare[np.uint64(i) - left] = row
        left += np.uint64(sides[column[row]])
    return np.int64(left)


@kernel
def _find_ranges(splits: Array, starts: Array, ranges: Array) -> int:
    """Write the first bin that each split sends right, and how many: 0 if they aren't a range. Return the cost."""
    cost = 0
    for s in range(len(splits)):
        index = splits[s].feature_index
        count = last = 0
        first = 255
        for b in range(starts[index + 1] - starts[index]):
            if not goes_left(splits[s].route, b):
                first = min(first, b)
                last = b
                count += 1
        is_range = count == last + 1 - first and 0 < count < 256
        ranges[s, 0] = first
        ranges[s, 1] = count if is_range else 0
        cost += 1 if is_range else _SWEEP_BY_TABLE
    return cost


@kernel
def _sweep(columns: Array, splits: Array, parents: Array, ranges: Array, sides: Array, reached: Array) -> None:
    for start in range(0, len(reached), _SWEPT_ROWS):
        nodes = reached[start : start + _SWEPT_ROWS]
        for i in range(len(nodes)):
            nodes[i] = 0
        for s in range(len(splits)):
            column = columns[splits[s].feature_index, start:]
            parent = np.uint8(parents[s])
            left = np.uint8(2 * s + 1)
            first = ranges[s, 0]
            count = ranges[s, 1]
            if count:
                for i in range(len(nodes)):
                    child = np.uint8(left + (np.uint8(column[i] - first) < count))  # A lower bin wraps around.
                    nodes[i] = child if nodes[i] == parent else nodes[i]
            else:
                _write_sides(splits[s].route, sides)
                for i in range(len(nodes)):
                    step = left + 1 - sides[column[i]] - parent
                    nodes[i] += step * (nodes[i] == parent)
