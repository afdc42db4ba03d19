"""The bins of all features, and the rule that puts a float32 value in one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, prefetch
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows, value_at

NAN_RANK = 0xFFFFFFFF  # what `ordered` gives for NaN
_CELLS = 1024  # in a feature's `SearchGrid`
_BLOCK = 80  # rows; no power of two, so that a block's columns fall in different cache sets
_AHEAD = 8  # entries that are prefetched


class BinMapper(NamedTuple):
    """The bins of the features that can be split, numbered end to end. Each feature's last bin is for missing values.

    A number goes to the first bin whose edge is at least that number. For a categorical feature the edges
    are the categories in ascending order, and the bin after them takes all others.
    """

    features: Array  # ascending; a feature's index is its position here
    starts: Array  # each feature's first bin, and then the number of bins
    edges: Array  # by bin
    ranks: Array  # the edges, `ordered`
    categorical: Array
    zero_bins: Array  # the bin of 0 within each feature

    @property
    def bins(self) -> int:
        """The number of bins of all features."""
        return int(self.starts[-1])

    def shard_bounds(self, shards: int) -> Array:
        """Return the index of each shard's first feature, and then the end. Shards own about as many bins."""
        return np.searchsorted(self.starts, -(-np.arange(shards + 1) * self.bins // shards))


def mapper_of(features: Array, starts: Array, edges: Array, categorical: Array) -> BinMapper:
    """Return the mapper that has these float32 edges."""
    ranks = np.empty(len(edges), np.uint32)
    zero_bins = np.empty(len(features), np.uint8)
    mapper = BinMapper(features, starts, edges, ranks, categorical, zero_bins)
    _complete(mapper)
    return mapper


def feature_indices(features: KeyIndex, rows: Rows) -> Array:
    """Return each entry's index among the `features`, or each key's if the rows are dense; -1 if it has none."""
    return features.find(rows.keys if len(rows.keys) else np.arange(rows.offsets[1]))


@kernel
def bin_of(mapper: BinMapper, index: int, value: float) -> int:
    """Return a value's bin within the feature of this index."""
    start = mapper.starts[index]
    missing_bin = mapper.starts[index + 1] - start - 1
    if value != value:
        return missing_bin
    rank = np.int64(ordered(value))
    found = start
    remaining = missing_bin
    while remaining > 1:
        half = remaining >> 1
        # The sign is the mask, since LLVM would turn a comparison into a branch, which is missed half of
        # the time.
        found += half & ((mapper.ranks[np.uint64(found + half - 1)] - rank) >> 63)
        remaining -= half
    if mapper.categorical[index] and mapper.edges[found] != value:
        return missing_bin - 1  # the bin of all other categories
    return found - start


@kernel
def ordered(value: float) -> np.uint32:
    """Return a uint32 that sorts as the float32 does, with NaN last."""
    bits = np.int32(np.float32(value + np.float32(0)).view(np.int32))  # -0 becomes 0
    flips = (bits >> 31) | 0x80000000  # all bits of a negative number, and the sign of any other
    return np.uint32(NAN_RANK if value != value else bits ^ flips)


def from_ordered(codes: Array) -> Array:
    """Turn uint32 codes back into their float32 values, in index."""
    _restore(codes)
    return codes.view(np.float32)


@kernel
def _restore(codes: Array) -> None:
    for k in range(len(codes)):
        codes[k] ^= 0x80000000 if codes[k] >> 31 else 0xFFFFFFFF


@kernel
def _complete(mapper: BinMapper) -> None:
    """Fill in `ranks` and `zero_bins`."""
    for b in range(len(mapper.edges)):
        mapper.ranks[b] = ordered(mapper.edges[b])
    for index in range(len(mapper.features)):
        mapper.zero_bins[index] = bin_of(mapper, index, np.float32(0))


def with_indices(chunks: Iterable[Rows], features: KeyIndex) -> Iterator[tuple[int, Rows, Array]]:
    """For each chunk, yield the number of its first row, the chunk, and its `feature_indices`."""
    first = 0
    for chunk in chunks:
        yield first, chunk, feature_indices(features, chunk)
        first += chunk.size


class SearchGrid(NamedTuple):
    """For each feature, a grid of equal cells over its edges, which leaves a search only the edges in one cell."""

    lows: Array  # where the grid starts
    scales: Array  # cells for each unit of the feature
    firsts: Array  # (features, cells): the bin at which the search starts
    steps: Array  # the halvings that the fullest cell needs
    ranks: Array  # (features, 256): the edges, `ordered`, and then infinity


def search_grid_of(mapper: BinMapper) -> SearchGrid:
    """Return the grid that `bin_dense` needs for this mapper."""
    size = len(mapper.features)
    grid = SearchGrid(
        lows=np.zeros(size),
        scales=np.zeros(size),
        firsts=np.empty((size, _CELLS), np.uint8),
        steps=np.zeros(size, np.int64),
        ranks=np.full((size, 256), ordered(np.float32(np.inf)), np.uint32),
    )
    _fill_grid(mapper, grid, np.empty(_CELLS, np.int64))
    return grid


@kernel
def _cell_of(value: float, low: float, scale: float) -> np.int32:
    """Return a value's cell. A greater value never has a lower one, however this rounds."""
    position = (value - low) * scale
    position = position if position > 0 else 0.0  # also for NaN
    return np.int32(position if position < _CELLS - 1.0 else _CELLS - 1.0)


@kernel
def _fill_grid(mapper: BinMapper, grid: SearchGrid, counts: Array) -> None:
    for index in range(len(mapper.features)):
        edges = mapper.edges[mapper.starts[index] : mapper.starts[index + 1] - 2]
        if len(edges) > 1 and edges[0] > -np.inf:
            grid.lows[index] = edges[0]
            grid.scales[index] = (_CELLS - 1) / (edges[len(edges) - 1] - grid.lows[index])
        for cell in range(_CELLS):
            counts[cell] = 0
        for b in range(len(edges)):
            grid.ranks[index, b] = ordered(edges[b])
            counts[_cell_of(edges[b], grid.lows[index], grid.scales[index])] += 1
        steps = 0
        for count in counts:
            while count >> steps:
                steps += 1
        below = 0
        for cell in range(_CELLS):
            grid.firsts[index, cell] = min(below, 256 - (1 << steps))  # The search must end within `ranks`.
            below += counts[cell]
        grid.steps[index] = steps


def bin_dense(rows: Rows, indices: Array, mapper: BinMapper, grid: SearchGrid, matrix: Array) -> None:
    """Write the bin of every cell to `matrix`. `indices` are the rows' `feature_indices`."""
    columns = np.empty((len(mapper.features), _BLOCK), np.float32)
    ranks = np.empty(_BLOCK, np.uint32)
    bins = np.empty(_BLOCK, np.uint32)
    _bin_dense(rows, indices, mapper, grid, columns, ranks, bins, matrix)


@kernel
def _bin_dense(
    rows: Rows,
    indices: Array,
    mapper: BinMapper,
    grid: SearchGrid,
    columns: Array,
    ranks: Array,
    bins: Array,
    matrix: Array,
) -> None:
    """Take a block of rows through each step for one feature together, so that loops are vectorized or overlap."""
    for first in range(0, len(rows.offsets) - 1, _BLOCK):
        size = min(_BLOCK, len(rows.offsets) - 1 - first)
        _transpose(rows, indices, first, size, columns)
        for f in range(len(columns)):
            values = columns[f]
            firsts = grid.firsts[f]
            edges = grid.ranks[f]
            low = grid.lows[f]
            scale = grid.scales[f]
            for i in range(_BLOCK):
                ranks[i] = ordered(values[i])
                bins[i] = _cell_of(values[i], low, scale)
            for i in range(_BLOCK):
                bins[i] = firsts[bins[i]]
            for step in range(grid.steps[f] - 1, -1, -1):  # the binary search of `bin_of`
                span = 1 << step
                for i in range(_BLOCK):
                    bins[i] += span & ((edges[np.uint64(bins[i] + span - 1)] - np.int64(ranks[i])) >> 63)
            missing = mapper.starts[f + 1] - mapper.starts[f] - 1
            if mapper.categorical[f]:
                for i in range(_BLOCK):
                    bins[i] = bins[i] if edges[bins[i]] == ranks[i] else missing - 1
            for i in range(size):
                matrix[np.uint64(first + i), f] = missing if ranks[i] == NAN_RANK else bins[i]


@kernel
def _transpose(rows: Rows, indices: Array, first: int, size: int, columns: Array) -> None:
    """Write `size` rows from `first` on to `columns`, (features, rows)."""
    for f in range(len(columns)):
        for i in range(_BLOCK):
            columns[f, i] = 0
    for i in range(size):
        start = rows.offsets[first + i]
        for k in range(start, rows.offsets[first + i + 1]):
            index = indices[np.uint64(k if len(rows.keys) else k - start)]
            if index >= 0:
                columns[np.uint64(index), i] = value_at(rows, k)


@kernel
def bin_sparse(rows: Rows, indices: Array, mapper: BinMapper, offsets: Array, entries: Array) -> None:
    """Write each row's bins, but for the zero bins, to `entries` from `offsets[0]` on, and their end to `offsets`.

    `indices` are the rows' `feature_indices`.
    """
    for i in range(len(rows.offsets) - 1):
        start = rows.offsets[i]
        out = offsets[i]
        for k in range(start, rows.offsets[i + 1]):
            if k + 2 * _AHEAD < len(rows.keys):  # The mapper of many features is far larger than the cache.
                prefetch(mapper.starts, indices[k + 2 * _AHEAD])
                prefetch(mapper.ranks, mapper.starts[indices[k + _AHEAD]])
            index = indices[k if len(rows.keys) else k - start]
            if index >= 0:
                local = bin_of(mapper, index, value_at(rows, k))
                entries[out] = mapper.starts[index] + local
                out += local != mapper.zero_bins[index]  # A zero bin is overwritten by the next entry.
        offsets[i + 1] = out
