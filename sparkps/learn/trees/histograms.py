"""Building a worker's histograms of a level: on its threads, and over its blocks of rows."""

import copy

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.keys import resized
from sparkps.learn.trees import grids
from sparkps.learn.trees.bins import Bins, Cells
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.pieces import HEAD_TOTALS, Histograms, bin_dtype, joined, merged
from sparkps.learn.trees.threads import Threads

_GRID_FRACTION = 0.25  # of a level's bins. If one block fills so many, all blocks fill most.


class HistogramBuilder:
    """Builds histograms over so many bins. With `counting`, they also count rows."""

    def __init__(self, source: Bins, bins: int, counting: bool, threads: Threads) -> None:
        self._collectors = [_Collector(source, bins, 3 if counting else 2) for _ in range(threads.count)]
        self._threads = threads

    def build(self, cells: Cells, rows: Array, spans: Array, packed: Array, weights: Array | None = None) -> Histograms:
        """Return the histograms of the spans of `rows`. The next call may overwrite them.

        With `weights`, from 1 to 2^30, a second pass sums those as it would hessians, and they become the counts.
        """
        if weights is not None:
            derivatives = _with_columns(self.build(cells, rows, spans, packed), {GRADIENT: GRADIENT, HESSIAN: HESSIAN})
            return merged([derivatives, _with_columns(self.build(cells, rows, spans, weights), {COUNT: HESSIAN})])

        def collect(thread: int, own: Array) -> Histograms:
            return self._collectors[thread].collect(cells, rows, own, packed)

        return joined(self._threads.map_spans(spans, collect))


def _with_columns(histograms: Histograms, sources: dict[int, int]) -> Histograms:
    """Return a copy with all three columns, of which some come from these `sources`, and the others are 0."""
    heads, bins, sums = histograms
    new_heads = np.zeros((len(heads), HEAD_TOTALS + COUNT + 1), heads.dtype)
    new_heads[:, :HEAD_TOTALS] = heads[:, :HEAD_TOTALS]
    new_sums = np.zeros((len(sums), COUNT + 1), sums.dtype)
    for column, source in sources.items():
        new_heads[:, HEAD_TOTALS + column] = heads[:, HEAD_TOTALS + source]
        new_sums[:, column] = sums[:, source]
    return Histograms(new_heads, bins.copy(), new_sums)


class HistogramSum:
    """Adds up the histograms of a level's nodes over several blocks: in a grid if they fill one, or else as lists."""

    def __init__(self, nodes: int, bins: int) -> None:
        self._shape = nodes, bins
        self._grid: grids.Grid | None = None
        self._lists: list[Histograms] = []  # The first is the sum of all before the second.

    def add(self, histograms: Histograms) -> None:
        """Add one block's histograms, which the caller may then overwrite."""
        nodes, bins = self._shape
        if self._grid is None and not self._lists and len(histograms.bins) > _GRID_FRACTION * nodes * bins:
            self._grid = grids.zeros(nodes, bins, histograms.sums.shape[1])
        if self._grid is not None:
            self._grid = grids.added(self._grid, histograms)
            return
        self._lists.append(Histograms(*map(np.copy, histograms)))
        if sum(len(each.bins) for each in self._lists[1:]) > len(self._lists[0].bins):
            self._lists = [merged(self._lists)]

    def total(self) -> Histograms:
        """Return the sum."""
        return merged(self._lists) if self._grid is None else grids.as_lists([grids.narrowed(self._grid)])[0]


class _Collector:
    """One thread's binned rows, and the arrays that its histograms of a level go to."""

    def __init__(self, source: Bins, bins: int, columns: int) -> None:
        self._source = copy.copy(source)
        self._source.allocate_scratch()
        self._longest = bins + 1  # the most entries that one histogram writes
        self._bins = np.empty(self._longest, bin_dtype(self._longest))
        self._sums = np.empty((self._longest, columns), np.int32)

    def collect(self, cells: Cells, rows: Array, spans: Array, packed: Array) -> Histograms:
        heads = []
        used = 0
        total = np.empty(self._sums.shape[1], np.int64)
        for node, (start, stop) in enumerate(spans.tolist()):
            while start < stop:
                if used + self._longest > len(self._bins):
                    self._resize(3 * used // 2 + self._longest)
                done, filled = self._source.histogram(
                    cells, rows[start:stop], packed, self._bins[used:], self._sums[used:], total
                )
                heads.append([node, used, used + filled, *total.tolist()])
                start += done
                used += filled
        table = np.array(heads, np.int64).reshape(-1, HEAD_TOTALS + len(total))
        return Histograms(table, self._bins[:used], self._sums[:used])

    def _resize(self, capacity: int) -> None:
        self._bins = resized(self._bins, capacity)
        self._sums = resized(self._sums, capacity)
