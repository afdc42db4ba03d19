"""A tree while it grows: its nodes so far, their best splits, and which histograms the shards hold."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import resized
from sparkps.learn.trees import node_rules
from sparkps.learn.trees.fixed_point import HESSIAN
from sparkps.learn.trees.node_rules import BUILT, DEPTH, DERIVED, KEPT, KEY, ROLE, SOURCE
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.split_records import SPLIT, SplitParams


class Step(NamedTuple):
    """The nodes that get their children next."""

    parents: Array
    waiting: Array  # nodes that may follow later, whose histograms the shards keep
    is_last: bool = False  # whether the children are sure to be leaves


class NextLevel(NamedTuple):
    """What a step asks of the workers and the shards."""

    rules: Array  # the request
    nodes: Array  # of each rule
    built: Array  # the children whose histograms the workers build, counted from the step's first


class _Nodes(NamedTuple):
    """Arrays by node, with room to spare."""

    splits: Array  # Until a node has been searched, only its `penalized_gain` is set.
    lefts: Array  # the left child, which the right one follows; 0 if there is none yet
    rules: Array
    rows: Array  # its row in the last request, or -1


class PartialTree:
    """The nodes of the tree that is growing, in the order in which they were made. It serves for tree after tree.

    With `by_level`, the children of one step are all nodes of their depth.
    """

    _params: SplitParams
    _nodes: _Nodes

    def __init__(self, features: OwnedFeatures, max_depth: int, by_level: bool) -> None:
        self._features = features
        self._max_depth = max_depth
        self._by_level = by_level
        self.size = 0
        self.first_new = 0  # the first node of the last step

    @property
    def splits(self) -> Array:
        """Each node's best `SPLIT`."""
        return self._nodes.splits[: self.size]

    @property
    def lefts(self) -> Array:
        """Each node's left child, or 0 if it has none yet."""
        return self._nodes.lefts[: self.size]

    def start(self, params: SplitParams, splits: Array) -> None:
        """Start anew with a root, whose best split is the one of `splits`."""
        rules = node_rules.of_root(self._features, params)
        if not self.size:
            self._nodes = _Nodes(np.zeros(1, SPLIT), np.zeros(1, np.int64), rules.copy(), np.zeros(1, np.int64))
        self._params = params
        self.size = 1
        self.first_new = 0
        self._nodes.lefts[0] = 0
        self._nodes.rules[0] = rules
        _record(self._nodes, 1, np.zeros(1, np.int64), splits.copy())
        if not self._max_depth:
            self._nodes.splits["penalized_gain"][0] = -np.inf

    def expand(self, step: Step) -> NextLevel:
        """Add the children of the step's parents."""
        children = 2 * len(step.parents)
        self.first_new = self.size
        self.size += children
        if self.size > len(self._nodes.lefts):
            self._nodes = _Nodes(*(resized(array, 2 * self.size) for array in self._nodes))
        _add_children(self._nodes, step.parents, self.first_new, self._features, self._params, self._by_level)
        most = children + len(step.waiting)
        rules = np.empty((most, self._nodes.rules.shape[1]), np.int64)
        level = NextLevel(rules, np.empty(most, np.int64), np.empty(children, np.int64))
        max_depth = 0 if step.is_last else self._max_depth
        rows, built = _write_request(self._nodes, step.parents, step.waiting, max_depth, level)
        return NextLevel(rules[:rows], level.nodes[:rows], level.built[:built])

    def record(self, level: NextLevel, splits: Array) -> None:
        """Take the shards' answer to a level's request."""
        _record(self._nodes, self.size, level.nodes, splits.view(np.uint8).copy().view(SPLIT))

    def in_level_order(self, is_split: Array) -> tuple[Array, Array]:
        """Return the nodes of the tree that has just these splits, and the places of the inner ones among them."""
        count = np.count_nonzero(is_split)
        nodes = np.zeros(1 + 2 * count, np.int64)
        inner = np.empty(count, np.int64)
        _list_by_level(self._nodes.lefts, is_split, nodes, inner)
        return nodes, inner


@kernel
def _add_children(
    nodes: _Nodes, parents: Array, first: int, features: OwnedFeatures, params: SplitParams, by_level: bool
) -> None:
    """Give the parents the nodes from `first` on. No node's key depends on when it is made."""
    for i in range(len(parents)):
        parent = parents[i]
        left = first + 2 * i
        nodes.lefts[parent] = left
        node_rules.inherit(nodes.rules[parent], nodes.splits[parent], features, params, nodes.rules[left : left + 2])
        for child in range(left, left + 2):
            nodes.splits[child].penalized_gain = -np.inf
            nodes.lefts[child] = 0
            if by_level:
                nodes.rules[child, KEY] = (nodes.rules[child, DEPTH] << 40) + child - first
            else:
                nodes.rules[child, KEY] = np.int64(mix(nodes.rules[parent, KEY])) ^ (child - left)


@kernel
def _write_request(nodes: _Nodes, parents: Array, waiting: Array, max_depth: int, level: NextLevel) -> tuple[int, int]:
    """Fill `level`, but for the children at `max_depth`. Return its numbers of rules and of built children."""
    row = built = 0
    for i in range(len(parents)):
        parent = parents[i]
        if nodes.rules[parent, DEPTH] + 1 >= max_depth:
            continue
        split = nodes.splits[parent]
        source = nodes.rows[parent]
        lighter = 2 * split.left[HESSIAN] > split.total[HESSIAN]
        for side in range(2):
            is_built = side == lighter or source < 0
            _write_row(nodes, nodes.lefts[parent] + side, BUILT if is_built else DERIVED, source, level, row)
            row += 1
            if is_built:
                level.built[built] = 2 * i + side
                built += 1
    for node in waiting:
        if nodes.rows[node] >= 0:
            _write_row(nodes, node, KEPT, nodes.rows[node], level, row)
            row += 1
    return row, built


@kernel
def _write_row(nodes: _Nodes, node: int, role: int, source: int, level: NextLevel, row: int) -> None:
    for column in range(level.rules.shape[1]):
        level.rules[row, column] = nodes.rules[node, column]
    level.rules[row, ROLE] = role
    level.rules[row, SOURCE] = source
    level.nodes[row] = node


@kernel
def _record(nodes: _Nodes, size: int, requested: Array, splits: Array) -> None:
    """Note which of the `size` nodes the shards now hold, and the splits of the first of those."""
    for node in range(size):
        nodes.rows[node] = -1
    for row in range(len(requested)):
        nodes.rows[requested[row]] = row
    for row in range(len(splits)):
        nodes.splits[requested[row]] = splits[row]


@kernel
def _list_by_level(lefts: Array, is_split: Array, nodes: Array, inner: Array) -> None:
    count = 0
    for place in range(len(nodes)):
        if is_split[nodes[place]]:
            inner[count] = place
            nodes[2 * count + 1] = lefts[nodes[place]]
            nodes[2 * count + 2] = lefts[nodes[place]] + 1
            count += 1
