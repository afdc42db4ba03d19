"""A worker's binned rows, dense or sparse: their histograms, and their partition among a tree's nodes.

A histogram sums the rows' packed pairs of a gradient and a hessian, which `fixed_point` describes. A kernel
stops before either half could overflow, and the node goes on in a further histogram. Shards add those in
int64.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from sparkps.jit import Array
from sparkps.learn.data.rows import Rows
from sparkps.learn.trees.binning import BinMapper
from sparkps.learn.trees.dense_bins import DenseBins
from sparkps.learn.trees.sparse_bins import SparseBins

Cells = tuple[Any, ...]  # the bin of every value in a block of rows, in the form that its `Bins` gives it
_DENSE_FRACTION = 0.2  # of non-zeros, above which a byte for every cell is smaller and faster


class Bins(Protocol):
    """One form of binned rows. Rows are numbered within their block, whose `cells` each method is given."""

    def bytes_for(self, rows: int, non_zeros: int) -> int:
        """Return the size of the cells of so many rows."""

    def cells_of(self, chunks: Iterable[Rows], rows: int, non_zeros: int) -> Cells:
        """Bin the chunks of a block, one at a time."""

    def histogram(
        self, cells: Cells, rows: Array, packed: Array, bins: Array, sums: Array, total: Array
    ) -> tuple[int, int]:
        """Sum a leading part of `rows`. Return how many rows that was, and how many bins are listed.

        The bins go to `bins` in ascending order, their (gradient, hessian) or (gradient, hessian, count) to
        `sums`, and the same of all those rows to `total`. A feature's zero bin may be left out, as the rest
        of the total, and empty bins may be listed.
        """

    def partition(self, cells: Cells, rows: Array, spans: Array, splits: Array, spare: Array) -> Array:
        """Split each `rows[start:stop]` of `spans` in place, keeping the order. Return where the right sides start.

        Span s follows `splits[s]`, which is a `SPLIT`.
        """

    def sweep(self, cells: Cells, splits: Array, parents: Array, partitioned: int, reached: Array) -> bool:
        """Write the leaf of every row to the bytes `reached`, if that is quicker than to partition so many rows.

        Return whether it was. Split s is at the node `parents[s]`, and its children are 2s + 1 and 2s + 2.
        """

    def rewrite(self, cells: Cells, index: int, codes: Array, bins: Array) -> None:
        """Put each row in the bin that its code has in `bins`, for a feature that was binned as missing in all rows."""

    def allocate_scratch(self) -> None:
        """Allocate the memory in which histograms are summed. Each thread calls this on a shallow copy."""


def bins_for(mapper: BinMapper, rows: int, non_zeros: int) -> Bins:
    """Return the form that suits a worker's rows."""
    is_dense = non_zeros > _DENSE_FRACTION * rows * len(mapper.features)
    return DenseBins(mapper) if is_dense else SparseBins(mapper)
