"""Building a worker's histograms of a level, on its threads."""

import copy

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.keys import resized
from sparkps.learn.trees.bins import Bins
from sparkps.learn.trees.pieces import HEAD_TOTALS, Histograms, bin_dtype, joined
from sparkps.learn.trees.threads import Threads


class HistogramBuilder:
    """Builds histograms over so many bins. With `counting`, they also count rows."""

    def __init__(self, source: Bins, bins: int, counting: bool, threads: Threads) -> None:
        self._collectors = [_Collector(source, bins, 3 if counting else 2) for _ in range(threads.count)]
        self._threads = threads

    def build(self, rows: Array, spans: Array, packed: Array) -> Histograms:
        """Return the histograms of the spans of `rows`. The next call may overwrite them."""

        def collect(thread: int, own: Array) -> Histograms:
            return self._collectors[thread].collect(rows, own, packed)

        return joined(self._threads.map_spans(spans, collect))


class _Collector:
    """One thread's binned rows, and the arrays that its histograms of a level go to."""

    def __init__(self, source: Bins, bins: int, columns: int) -> None:
        self._source = copy.copy(source)
        self._source.allocate_scratch()
        self._longest = bins + 1  # the most entries that one histogram writes
        self._bins = np.empty(self._longest, bin_dtype(self._longest))
        self._sums = np.empty((self._longest, columns), np.int32)

    def collect(self, rows: Array, spans: Array, packed: Array) -> Histograms:
        heads = []
        used = 0
        total = np.empty(self._sums.shape[1], np.int64)
        for node, (start, stop) in enumerate(spans.tolist()):
            while start < stop:
                if used + self._longest > len(self._bins):
                    self._resize(3 * used // 2 + self._longest)
                done, filled = self._source.histogram(
                    rows[start:stop], packed, self._bins[used:], self._sums[used:], total
                )
                heads.append([node, used, used + filled, *total.tolist()])
                start += done
                used += filled
        table = np.array(heads, np.int64).reshape(-1, HEAD_TOTALS + len(total))
        return Histograms(table, self._bins[:used], self._sums[:used])

    def _resize(self, capacity: int) -> None:
        self._bins = resized(self._bins, capacity)
        self._sums = resized(self._sums, capacity)
