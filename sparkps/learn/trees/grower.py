"""Growing one tree, level by level. Every worker gets the same splits from the shards, so all build the same tree.

A worker keeps the numbers of the rows that a tree learns from in one array, which splits reorder in place. A
node's rows are then a *span* of it, a (start, stop) pair.
"""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.trees import leaves
from sparkps.learn.trees.binning import BinMapper
from sparkps.learn.trees.bins import Bins
from sparkps.learn.trees.exchange import Exchange
from sparkps.learn.trees.fixed_point import COUNT, HESSIAN
from sparkps.learn.trees.forest import NODE
from sparkps.learn.trees.histograms import HistogramBuilder
from sparkps.learn.trees.pieces import Histograms
from sparkps.learn.trees.split_records import SPLIT, SplitParams
from sparkps.learn.trees.threads import Threads


class Tree(NamedTuple):
    """A tree's nodes in level order, whose values are still to be set."""

    nodes: Array
    sums: Array  # fixed-point (gradient, hessian), by node
    spans: Array  # (nodes, 2): where each node's in-bag rows are
    routes: Array  # for each inner node, a bit for each bin that goes left


class Grower:
    """A worker's side of growing trees: it builds histograms, and partitions its rows by the shards' splits.

    With `counting`, histograms also count rows. With `bits`, they are quantized on their way to the shards.
    """

    def __init__(
        self,
        worker: Worker,
        bins: Bins,
        mapper: BinMapper,
        max_depth: int,
        counting: bool,
        bits: int | None,
        threads: int,
    ) -> None:
        self._worker = worker
        self._bins = bins
        self._mapper = mapper
        self._max_depth = max_depth
        self._threads = Threads(threads)
        self._builder = HistogramBuilder(bins, mapper.bins, counting, self._threads)
        self._exchange = Exchange(worker, mapper, max_depth, bits)

    def grow(self, rows: Array, spare: Array, packed: Array, params: SplitParams) -> Tree:
        """Grow a tree on the in-bag `rows`."""
        spans = np.array([[0, len(rows)]])
        splits = self._exchange.split_root(params, self._histograms(rows, spans, packed))
        spans_by_level = [spans]
        splits_by_level = [splits]
        for depth in range(1, self._max_depth + 1):
            parents = _nodes_with_a_split(splits)
            if not len(parents):
                break
            chosen = splits.take(parents)
            with self._worker.phase("partition"):
                spans = self._partition(rows, spans.take(parents, 0), chosen, spare)
            spans_by_level.append(spans)
            if depth < self._max_depth:
                built, built_spans = _lighter_children(parents, chosen, spans)
                splits = self._exchange.split_level(built, self._histograms(rows, built_spans, packed))
                splits_by_level.append(splits)
        return self._assemble(_joined_splits(splits_by_level), np.concatenate(spans_by_level))

    def add_tree(self, nodes: Array, routes: Array, spans: Array, rows: Array, spare: Array, margins: Array) -> None:
        """Add a tree's values to the margins of all `rows`.

        `spans` are the nodes' in-bag rows, which come first. All that follow are still to be sent down the tree.
        """
        values = nodes["value"].copy()
        reached = spare.view(np.min_scalar_type(len(nodes) - 1))[: len(rows)]  # Small numbers stay in the cache.
        is_leaf = nodes["feature"] < 0
        others = rows[spans[0, 1] :]
        if len(others):
            (parents,) = (~is_leaf).nonzero()
            splits = np.zeros(len(parents), SPLIT)
            splits["feature_index"] = self._mapper.features.searchsorted(nodes["feature"][parents])
            splits["route"] = routes
            if self._bins.sweep(splits, parents, len(others) * _depth_of(parents), reached):
                leaves.add_values(reached, values, margins)
                return
            leaves.mark(others, self._send_down(others, spare, splits, parents), is_leaf, reached)
        leaves.mark(rows, spans, is_leaf, reached)
        leaves.add_values(reached, values, margins)

    def _send_down(self, rows: Array, spare: Array, splits: Array, parents: Array) -> Array:
        """Partition the rows by the splits of the nodes `parents`, and return all nodes' spans."""
        spans = np.empty((1 + 2 * len(parents), 2), np.int64)
        spans[0] = 0, len(rows)
        first = 0  # the level's first split
        while first < len(parents):
            stop = parents.searchsorted(1 + 2 * first)  # Earlier splits have made so many nodes.
            level = slice(first, stop)
            spans[1 + 2 * first : 1 + 2 * stop] = self._partition(rows, spans[parents[level]], splits[level], spare)
            first = int(stop)
        return spans

    def _histograms(self, rows: Array, spans: Array, packed: Array) -> Histograms:
        with self._worker.phase("histograms"):
            return self._builder.build(rows, spans, packed)

    def _partition(self, rows: Array, spans: Array, splits: Array, spare: Array) -> Array:
        """Apply a split to each node of `spans`. Return the spans of their children, each left one before its right."""

        def count_left(thread: int, own: Array) -> Array:
            """Split one thread's spans, and return how many rows of each go left."""
            starts = own[:, 0]
            # Each thread uses `spare` from its first row on, so that no two overlap.
            first = starts[starts < own[:, 1]].min(initial=len(spare)) if thread else 0
            return self._bins.partition(rows, own, splits, spare[first:]) - starts

        middles = sum(self._threads.map_spans(spans, count_left, whole=True), spans[:, 0])
        children = spans.repeat(2, axis=0)
        children[::2, 1] = middles  # where the left children stop
        children[1::2, 0] = middles  # where the right children start
        return children

    def _assemble(self, searched: Array, spans: Array) -> Tree:
        """Return the tree, given the best split of each node in level order, but for those at the greatest depth."""
        inner = _nodes_with_a_split(searched)[: len(spans) // 2]
        splits = searched.take(inner)
        order = np.arange(len(inner))
        mapper = self._mapper
        index = splits["feature_index"]
        categorical = mapper.categorical[index]
        first_bins = mapper.starts[index]
        missing_bins = mapper.starts[index + 1] - first_bins - 1
        routes = splits["route"].copy()

        nodes = np.zeros(len(spans), NODE)
        nodes["feature"] = -1
        nodes["feature"][inner] = mapper.features[index]
        nodes["threshold"][inner] = np.where(categorical, 0, mapper.edges[first_bins + splits["last_bin"]])
        nodes["missing_left"][inner] = routes[order, missing_bins >> 3] >> (missing_bins & 7) & 1
        nodes["left"][inner] = 1 + 2 * order
        nodes["gain"][inner] = splits["gain"]
        nodes["left_set"][inner] = np.where(categorical[:, None], routes, 0)
        return Tree(nodes, _node_sums(searched["total"][0], splits), spans, routes)


def _depth_of(parents: Array) -> int:
    """Return the most splits from the root to a leaf, given the nodes that have one."""
    node = 2 * len(parents)  # The last node is among the deepest.
    depth = 0
    while node:
        node = parents[(node - 1) // 2]
        depth += 1
    return depth


def _nodes_with_a_split(splits: Array) -> Array:
    (nodes,) = (splits["penalized_gain"] > -np.inf).nonzero()
    return nodes


def _lighter_children(parents: Array, splits: Array, child_spans: Array) -> tuple[Array, Array]:
    """Return each parent's lighter child, numbered as `split_level` takes them, and the spans of their rows.

    Workers build only those children's histograms. Shards get the siblings' by subtraction.
    """
    sides = 2 * splits["left"][:, HESSIAN] > splits["total"][:, HESSIAN]
    return 2 * parents + sides, child_spans.take(np.arange(0, len(child_spans), 2) + sides, 0)


def _joined_splits(levels: list[Array]) -> Array:
    """Return the levels' splits end to end. Joining their bytes is faster than `np.concatenate` on records."""
    return np.frombuffer(b"".join(level.data for level in levels), SPLIT)


def _node_sums(root: Array, splits: Array) -> Array:
    """Return the (gradient, hessian) of the root and then of each split's two children."""
    sums = np.empty((1 + 2 * len(splits), len(root)), np.int64)
    sums[0] = root
    sums[1::2] = splits["left"]
    sums[2::2] = splits["total"] - splits["left"]
    return sums[:, :COUNT]
