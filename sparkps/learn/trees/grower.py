"""Growing one tree, a level at a time. Every worker gets the same splits from the shards, so all build the same tree.

A worker's rows lie in blocks, of which there is one unless they exceed its memory budget. Each block has an array of
its rows' numbers, which splits reorder in place. A node's rows are then a *span* of it, a (start, stop) pair. A level
takes one pass over the blocks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.trees import leaves
from sparkps.learn.trees.bins import Cells
from sparkps.learn.trees.exchange import Exchange
from sparkps.learn.trees.fixed_point import COUNT
from sparkps.learn.trees.forest import NODE
from sparkps.learn.trees.growth_order import GrowthOrder
from sparkps.learn.trees.histograms import HistogramBuilder, HistogramSum
from sparkps.learn.trees.leaves import Blocks
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.partial_tree import PartialTree
from sparkps.learn.trees.pieces import Histograms
from sparkps.learn.trees.split_records import SPLIT, SplitParams
from sparkps.learn.trees.threads import Threads

_NO_HISTOGRAMS = Histograms(*np.empty((3, 0)))


class Tree(NamedTuple):
    """A tree's nodes in level order, whose values are still to be set."""

    nodes: Array
    sums: Array  # fixed-point (gradient, hessian), by node
    spans: Array  # (blocks, nodes, 2): where each node's in-bag rows are
    routes: Array  # for each inner node, a bit for each bin that goes left


class Grower:
    """A worker's side of growing trees: it builds histograms, and partitions its rows by the shards' splits.

    With `counting`, histograms also count rows. With `bits`, they are quantized on their way to the shards.
    """

    def __init__(
        self,
        worker: Worker,
        data: BinnedRows,
        features: OwnedFeatures,
        order: GrowthOrder,
        counting: bool,
        bits: int | None,
        threads: int,
    ) -> None:
        self._worker = worker
        self._bins = data.bins
        self._cells = data.cells
        self._mapper = data.bin_mapper
        self._order = order
        self._tree = PartialTree(features, order.max_depth, order.by_level)
        self._spare = np.empty(max(len(targets.labels) for targets in data.targets), np.uint32)
        self._threads = Threads(threads)
        self._builder = HistogramBuilder(data.bins, self._mapper.bins, counting, self._threads)
        self._exchange = Exchange(worker, self._mapper, features, order.most_nodes, bits)

    def grow(
        self,
        rows: Blocks,
        in_bag: list[int],
        packed: Blocks,
        params: SplitParams,
        crowding: Array,
        weights: Blocks | None = None,
    ) -> Tree:
        """Grow a tree on the in-bag rows, of which each block's `rows` start with so many.

        With whole-number `weights`, histograms count those in place of rows.
        """
        tree = self._tree
        spans = np.array([[[0, count]] for count in in_bag])
        _, histograms = self._pass(rows, spans, packed, weights, None, np.zeros(1, np.int64))
        tree.start(params, self._exchange.split_root(params, crowding, histograms))
        while len((step := self._order.next_step(tree)).parents):
            splits = tree.splits.take(step.parents)
            level = tree.expand(step)
            built = level.built if len(level.built) else None
            new_spans, histograms = self._pass(rows, spans.take(step.parents, 1), packed, weights, splits, built)
            spans = np.concatenate([spans, new_spans], axis=1)
            if built is not None:
                tree.record(level, self._exchange.split_level(level.rules, histograms))
        nodes, inner = tree.in_level_order(self._order.final_splits(tree))
        return self._assemble(tree.splits["total"][0], inner, tree.splits.take(nodes[inner]), spans.take(nodes, 1))

    def leaves_reached(self, nodes: Array, routes: Array, spans: Array, rows: Blocks) -> Iterator[Array]:
        """Yield the leaf of each of a block's `rows`, in an array that the next block overwrites.

        `spans` are the nodes' in-bag rows, which come first. All that follow are still to be sent down the tree.
        """
        is_leaf = nodes["feature"] < 0
        (parents,) = (~is_leaf).nonzero()
        splits = np.zeros(len(parents), SPLIT)
        splits["feature_index"] = self._mapper.features.searchsorted(nodes["feature"][parents])
        splits["route"] = routes
        for cells, own_rows, own_spans in zip(self._cells, rows, spans, strict=True):
            # Small numbers stay in the cache.
            reached = self._spare.view(np.min_scalar_type(len(nodes) - 1))[: len(own_rows)]
            others = own_rows[own_spans[0, 1] :]
            if not (
                len(others) and self._bins.sweep(cells, splits, parents, len(others) * _depth_of(parents), reached)
            ):
                if len(others):
                    leaves.mark(others, self._send_down(cells, others, splits, parents), is_leaf, reached)
                leaves.mark(own_rows, own_spans, is_leaf, reached)
            yield reached

    def _pass(
        self,
        rows: Blocks,
        spans: Array,
        packed: Blocks,
        weights: Blocks | None,
        splits: Array | None,
        built: Array | None,
    ) -> tuple[Array, Histograms]:
        """Go over the blocks once: apply any `splits` to the nodes, and make histograms of any that are `built`.

        Return the spans after the splits, and the histograms.
        """
        new_spans = []
        histograms = _NO_HISTOGRAMS
        total = HistogramSum(len(built), self._mapper.bins) if built is not None and len(rows) > 1 else None
        blocks = zip(self._cells, rows, spans, packed, weights or [None] * len(rows), strict=True)
        for cells, own_rows, own_spans, own_packed, own_weights in blocks:
            if splits is not None:
                with self._worker.phase("partition"):
                    own_spans = self._partition(cells, own_rows, own_spans, splits)
            new_spans.append(own_spans)
            if built is not None:
                with self._worker.phase("histograms"):
                    histograms = self._builder.build(cells, own_rows, own_spans.take(built, 0), own_packed, own_weights)
                    if total:
                        total.add(histograms)
        return np.array(new_spans), total.total() if total else histograms

    def _send_down(self, cells: Cells, rows: Array, splits: Array, parents: Array) -> Array:
        """Partition a block's rows by the splits of the nodes `parents`, and return all nodes' spans."""
        spans = np.empty((1 + 2 * len(parents), 2), np.int64)
        spans[0] = 0, len(rows)
        first = 0  # the level's first split
        while first < len(parents):
            stop = parents.searchsorted(1 + 2 * first)  # Earlier splits have made so many nodes.
            level = slice(first, stop)
            spans[1 + 2 * first : 1 + 2 * stop] = self._partition(cells, rows, spans[parents[level]], splits[level])
            first = int(stop)
        return spans

    def _partition(self, cells: Cells, rows: Array, spans: Array, splits: Array) -> Array:
        """Apply a split to each node of `spans`. Return the spans of their children, each left one before its right."""
        spare = self._spare

        def count_left(thread: int, own: Array) -> Array:
            """Split one thread's spans, and return how many rows of each go left."""
            starts = own[:, 0]
            # Each thread skips as much of `spare` as the spans before its own have rows, so that no two overlap.
            first = np.diff(spans[: (starts < own[:, 1]).argmax()]).sum() if thread else 0
            return self._bins.partition(cells, rows, own, splits, spare[first:]) - starts

        middles = sum(self._threads.map_spans(spans, count_left, whole=True), spans[:, 0])
        children = spans.repeat(2, axis=0)
        children[::2, 1] = middles  # where the left children stop
        children[1::2, 0] = middles  # where the right children start
        return children

    def _assemble(self, total: Array, inner: Array, splits: Array, spans: Array) -> Tree:
        """Return the tree whose root has the sums `total`, and whose `inner` nodes have these splits."""
        order = np.arange(len(inner))
        mapper = self._mapper
        index = splits["feature_index"]
        categorical = mapper.categorical[index]
        first_bins = mapper.starts[index]
        missing_bins = mapper.starts[index + 1] - first_bins - 1
        routes = splits["route"].copy()

        nodes = np.zeros(spans.shape[1], NODE)
        nodes["feature"] = -1
        nodes["feature"][inner] = mapper.features[index]
        nodes["threshold"][inner] = np.where(categorical, 0, mapper.edges[first_bins + splits["last_bin"]])
        nodes["missing_left"][inner] = routes[order, missing_bins >> 3] >> (missing_bins & 7) & 1
        nodes["left"][inner] = 1 + 2 * order
        nodes["gain"][inner] = splits["gain"]
        nodes["left_set"][inner] = np.where(categorical[:, None], routes, 0)
        return Tree(nodes, _node_sums(total, splits), spans, routes)


def _depth_of(parents: Array) -> int:
    """Return the most splits from the root to a leaf, given the nodes that have one."""
    node = 2 * len(parents)  # The last node is among the deepest.
    depth = 0
    while node:
        node = parents[(node - 1) // 2]
        depth += 1
    return depth


def _node_sums(root: Array, splits: Array) -> Array:
    """Return the (gradient, hessian) of the root and then of each split's two children."""
    sums = np.empty((1 + 2 * len(splits), len(root)), np.int64)
    sums[0] = root
    sums[1::2] = splits["left"]
    sums[2::2] = splits["total"] - splits["left"]
    return sums[:, :COUNT]
