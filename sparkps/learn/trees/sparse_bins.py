"""The `Bins` of rows that are mostly zeros."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, prefetch
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows
from sparkps.learn.trees.binning import BinMapper, bin_sparse, with_indices
from sparkps.learn.trees.edges import first_at_least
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


class SparseCells(NamedTuple):
    """Each row's bins in ascending order, without the zero bins, unless those come of a `rewrite`."""

    offsets: Array
    entries: Array


class SparseBins:
    """Makes and reads `SparseCells`."""

    def __init__(self, mapper: BinMapper) -> None:
        self._mapper = mapper
        self._features = KeyIndex.of(mapper.features)

    def bytes_for(self, rows: int, non_zeros: int) -> int:
        """Return the size of the offsets and of the entries."""
        return 8 * rows + 4 * non_zeros

    def cells_of(self, chunks: Iterable[Rows], rows: int, non_zeros: int) -> SparseCells:
        """Bin the entries."""
        cells = SparseCells(np.zeros(rows + 1, np.int64), np.empty(non_zeros + 1, np.uint32))
        for first, chunk, indices in with_indices(chunks, self._features):
            bin_sparse(chunk, indices, self._mapper, cells.offsets[first:], cells.entries)
        return cells

    def allocate_scratch(self) -> None:
        """Allocate a sum for each bin."""
        bins = self._mapper.bins
        self._pairs = np.zeros(bins, np.int64)
        self._counts = np.zeros(bins, np.int32)
        self._touched = np.zeros(bins // 8 + 1, np.uint8)  # one flag for every cache line of `_pairs`

    def histogram(
        self, cells: tuple[Array, ...], rows: Array, packed: Array, bins: Array, sums: Array, total: Array
    ) -> tuple[int, int]:
        """Sum a leading part of `rows`, without the zero bins."""
        offsets, entries = cells
        done = _sum_sparse(offsets, entries, rows, packed, self._pairs, self._counts, self._touched, total)
        return done, _drain_sparse(self._pairs, self._counts, self._touched, bins, sums)

    def partition(self, cells: tuple[Array, ...], rows: Array, spans: Array, splits: Array, spare: Array) -> Array:
        """Split each span by searching its rows for the split's feature."""
        middles = np.empty(len(spans), np.int64)
        offsets, entries = cells
        _partition_sparse(offsets, entries, self._mapper, rows, spans, splits, spare, middles)
        return middles

    def sweep(self, cells: tuple[Array, ...], splits: Array, parents: Array, partitioned: int, reached: Array) -> bool:
        """Decline, since there are no columns to sweep."""
        return False

    def rewrite(self, cells: tuple[Array, ...], index: int, codes: Array, bins: Array) -> None:
        """Overwrite each row's entry of a feature. It stays listed even in the zero bin."""
        offsets, entries = cells
        first_bin = self._mapper.starts[index]
        _rewrite(codes, bins, first_bin, first_bin / self._mapper.bins, offsets, entries)


@kernel
def _rewrite(codes: Array, bins: Array, first_bin: int, guess: float, offsets: Array, entries: Array) -> None:
    for row in range(len(codes)):
        entries[_gallop(entries, offsets[row], offsets[row + 1], first_bin, guess)] = first_bin + bins[codes[row]]


@kernel
def _sum_sparse(
    offsets: Array,
    entries: Array,
    rows: Array,
    packed: Array,
    pairs: Array,
    counts: Array,
    touched: Array,
    total: Array,
) -> int:
    """Add a leading part of `rows` to `pairs`, and return its length."""
    done = bound = summed = 0
    while done < len(rows):
        prefetch(entries, offsets[rows[min(done + 2, len(rows) - 1)]])
        row = rows[done]
        pair = packed[row]
        bound += size_of(pair)
        if bound > LIMIT:
            break
        for entry in entries[offsets[row] : offsets[row + 1]]:
            pairs[entry] += pair
            touched[entry >> np.uint32(3)] = 1
            if len(total) > COUNT:
                counts[entry] += 1
        summed += pair
        done += 1
    unpack(summed, done, total)
    return done


@kernel
def _drain_sparse(pairs: Array, counts: Array, touched: Array, bins: Array, sums: Array) -> np.int64:
    """Move the non-empty bins to `bins` and `sums`, leaving zeros behind. Return how many there are."""
    out = np.uint64(0)
    for line in range(len(touched)):
        if touched[line]:
            touched[line] = 0
            for b in range(np.uint64(8 * line), np.uint64(min(8 * line + 8, len(pairs)))):
                pair = pairs[b]
                pairs[b] = 0
                bins[out] = b
                sums[out, GRADIENT] = pair >> GRADIENT_SHIFT
                sums[out, HESSIAN] = pair & HESSIAN_MASK
                if sums.shape[1] > COUNT:
                    sums[out, COUNT] = counts[b]
                    counts[b] = 0
                out += np.uint64(pair != 0)
    return np.int64(out)


@kernel
def _partition_sparse(
    offsets: Array,
    entries: Array,
    mapper: BinMapper,
    rows: Array,
    spans: Array,
    splits: Array,
    spare: Array,
    middles: Array,
) -> None:
    for s in range(len(spans)):
        index = splits[s].feature_index
        part = rows[spans[s, 0] : spans[s, 1]]
        first_bin = mapper.starts[index]
        end_bin = mapper.starts[index + 1]
        guess = first_bin / mapper.starts[-1]  # the fraction of a row's entries that come before the feature's
        left = right = 0
        for i in range(len(part)):
            ahead = part[min(i + 8, len(part) - 1)]
            prefetch(entries, offsets[ahead] + int(guess * (offsets[ahead + 1] - offsets[ahead])))
            row = part[i]
            found = _gallop(entries, offsets[row], offsets[row + 1], first_bin, guess)
            listed = found < offsets[row + 1] and entries[found] < end_bin
            b = entries[found] - first_bin if listed else mapper.zero_bins[index]
            if goes_left(splits[s].route, b):
                part[left] = row
                left += 1
            else:
                spare[right] = row
                right += 1
        for i in range(right):
            part[left + i] = spare[i]
        middles[s] = spans[s, 0] + left


@kernel
def _gallop(entries: Array, start: int, stop: int, wanted: int, guess: float) -> int:
    """Return the first index from `start` whose entry is at least `wanted`, or else `stop`.

    The search widens from the fraction `guess` of the way, which touches few cache lines.
    """
    low = high = start + int(guess * (stop - start))
    step = 4
    while low > start and entries[low - 1] >= wanted:
        high = low - 1
        low = max(start, low - step)
        step *= 2
    while high < stop and entries[high] < wanted:
        low = high + 1
        high = min(stop, high + step)
        step *= 2
    return first_at_least(entries, low, high, wanted)
