"""A worker's binned rows, dense or sparse: their histograms, and their partition among a tree's nodes.

A histogram sums the rows' packed pairs of a gradient and a hessian, which `fixed_point` describes. A kernel
stops before either half could overflow, and the node goes on in a further histogram. Shards add those in
int64.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.source import BatchSource
from sparkps.learn.trees.binning import BinMapper, bin_dense, bin_sparse, feature_indices, search_grid_of
from sparkps.learn.trees.dense_bins import DenseBins, aligned_rows
from sparkps.learn.trees.sparse_bins import SparseBins

_DENSE_FRACTION = 0.2  # of non-zeros, above which a byte for every cell is smaller and faster


class Bins(Protocol):
    """The bin of every value in a worker's rows."""

    def histogram(self, rows: Array, packed: Array, bins: Array, sums: Array, total: Array) -> tuple[int, int]:
        """Sum a leading part of `rows`. Return how many rows that was, and how many bins are listed.

        The bins go to `bins` in ascending order, their (gradient, hessian) or (gradient, hessian, count) to
        `sums`, and the same of all those rows to `total`. A feature's zero bin may be left out, as the rest
        of the total, and empty bins may be listed.
        """

    def partition(self, rows: Array, spans: Array, splits: Array, spare: Array) -> Array:
        """Split each `rows[start:stop]` of `spans` in place, keeping the order. Return where the right sides start.

        Span s follows `splits[s]`, which is a `SPLIT`.
        """

    def sweep(self, splits: Array, parents: Array, partitioned: int, reached: Array) -> bool:
        """Write the leaf of every row to the bytes `reached`, if that is quicker than to partition so many rows.

        Return whether it was. Split s is at the node `parents[s]`, and its children are 2s + 1 and 2s + 2.
        """

    def allocate_scratch(self) -> None:
        """Allocate the memory in which histograms are summed. Each thread calls this on a shallow copy."""


def bin_rows(chunks: BatchSource[Rows], mapper: BinMapper, non_zeros: int) -> Bins:
    """Bin the chunks, and drain them on the way, so that floats and bins are never both whole in memory."""
    size = sum(chunk.size for chunk in chunks)
    if non_zeros > _DENSE_FRACTION * size * len(mapper.features):
        matrix = aligned_rows(size, len(mapper.features))
        grid = search_grid_of(mapper)
        for first, chunk, indices in _consume(chunks, mapper):
            bin_dense(chunk, indices, mapper, grid, matrix[first:])
        return DenseBins(matrix, mapper)
    offsets = np.zeros(size + 1, np.int64)
    entries = np.empty(non_zeros + 1, np.uint32)
    for first, chunk, indices in _consume(chunks, mapper):
        bin_sparse(chunk, indices, mapper, offsets[first:], entries)
    return SparseBins(offsets, entries, mapper)


def _consume(chunks: BatchSource[Rows], mapper: BinMapper) -> Iterator[tuple[int, Rows, Array]]:
    """Drain the chunks. For each, yield the number of its first row, the chunk, and its `feature_indices`."""
    index = KeyIndex(len(mapper.features))
    index.add(mapper.features)
    first = 0
    for chunk in chunks.drain():
        yield first, chunk, feature_indices(index, chunk)
        first += chunk.size
