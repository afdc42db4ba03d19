"""The order in which a tree's nodes are split: level by level, or always the leaf that gains most.

Best-first growth (Shi, 2007) would take an exchange for each leaf. So it is rehearsed on the nodes that are known, and
many of the leaves that it reaches are split at once. Their children may then push others out of the rehearsal, and
those splits are dropped. Once a rehearsal reaches no leaf that is still whole, it is what best-first growth would do.
"""

from typing import Protocol

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.partial_tree import PartialTree, Step

_NO_NODES = np.empty(0, np.int64)
_HELD_BINS = 1 << 24  # in the histograms that all shards hold of a best-first tree, at 20 bytes each
_FEWEST_HELD = 48  # histograms, however many bins they have
_REACH = 0.4  # of the splits that aren't settled: how far into a rehearsal a step goes


class GrowthOrder(Protocol):
    """Says which nodes of a tree are split next."""

    max_depth: int
    by_level: bool  # whether a step splits nodes of one depth
    most_nodes: int  # whose histograms the shards hold at once

    def next_step(self, tree: PartialTree) -> Step:
        """Return the next step, which has no parents once the tree is grown."""

    def final_splits(self, tree: PartialTree) -> Array:
        """Return which nodes of the grown tree keep their children."""


def order_for(max_depth: int, max_leaves: int | None, depth_wise: bool, bins: int) -> GrowthOrder:
    """Return the order for trees with these limits, whose features have so many bins in all."""
    if max_leaves is None:
        return _LevelByLevel(max_depth, 1 << max_depth)
    return _LevelByLevel(max_depth, max_leaves) if depth_wise else _BestFirst(max_depth, max_leaves, bins)


class _LevelByLevel:
    """Splits all nodes of a depth that can be split, from the left, while leaves are to spare."""

    by_level = True

    def __init__(self, max_depth: int, max_leaves: int) -> None:
        self.max_depth = max_depth
        self.most_nodes = min(max_leaves, 1 << max_depth)
        self._max_splits = max_leaves - 1

    def next_step(self, tree: PartialTree) -> Step:
        to_spare = self._max_splits - tree.size // 2
        (parents,) = (tree.splits["penalized_gain"][tree.first_new :] > -np.inf).nonzero()
        return Step(parents[:to_spare] + tree.first_new, _NO_NODES, len(parents) >= to_spare)

    def final_splits(self, tree: PartialTree) -> Array:
        return tree.lefts > 0


class _BestFirst:
    """Gives the tree that comes of always splitting the leaf that gains most. Ties go to the older leaf.

    Shards hold only `most_nodes` histograms. If a leaf has lost its own, workers build those of both its children.
    """

    by_level = False

    def __init__(self, max_depth: int, max_leaves: int, bins: int) -> None:
        self.max_depth = max_depth
        self.most_nodes = min(2 * max_leaves, max(_FEWEST_HELD, _HELD_BINS // max(bins, 1)))
        self._max_splits = max_leaves - 1

    def next_step(self, tree: PartialTree) -> Step:
        reached = self._rehearse(tree)
        (turns,) = (tree.lefts[reached] == 0).nonzero()
        if not len(turns):
            return Step(_NO_NODES, _NO_NODES)
        settled = turns[0]
        last_turn = settled + _REACH * (self._max_splits - settled)
        count = min(int(turns.searchsorted(last_turn, "right")), self.most_nodes // 3)
        whole = reached[turns]
        return Step(whole[:count], whole[count : self.most_nodes - count], bool(settled + 1 == self._max_splits))

    def final_splits(self, tree: PartialTree) -> Array:
        is_split = np.zeros(tree.size, bool)
        is_split[self._rehearse(tree)] = True
        return is_split

    def _rehearse(self, tree: PartialTree) -> Array:
        """Return the nodes in the order in which they would be split, if those not yet made had nothing to gain."""
        reached = np.empty(min(self._max_splits, tree.size), np.int64)
        heap, ages = np.empty((2, tree.size), np.int64)
        return reached[: _rehearse(tree.splits["penalized_gain"].copy(), tree.lefts, heap, ages, reached)]


@kernel
def _rehearse(gains: Array, lefts: Array, heap: Array, ages: Array, reached: Array) -> int:
    """Fill `reached` as far as there are splits, and return how far that is. `heap` holds the leaves."""
    heap[0] = ages[0] = 0
    size = 1
    for turn in range(len(reached)):
        best = heap[0]
        if not size or gains[best] == -np.inf:
            return turn
        reached[turn] = best
        size -= 1
        _sift_down(heap, size, heap[size], gains, ages)
        for side in range(2 if lefts[best] else 0):
            child = lefts[best] + side
            ages[child] = -1 - 2 * turn - side
            _sift_up(heap, size, child, gains, ages)
            size += 1
    return len(reached)


@kernel
def _goes_first(node: int, other: int, gains: Array, ages: Array) -> bool:
    return gains[node] > gains[other] or (gains[node] == gains[other] and ages[node] > ages[other])


@kernel
def _sift_up(heap: Array, place: int, node: int, gains: Array, ages: Array) -> None:
    """Put a node in the heap, whose last place is free."""
    while place and _goes_first(node, heap[(place - 1) // 2], gains, ages):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = node


@kernel
def _sift_down(heap: Array, size: int, node: int, gains: Array, ages: Array) -> None:
    """Put a node in a heap of this size, whose first place is free."""
    place = 0
    while 2 * place + 1 < size:
        below = 2 * place + 1
        if below + 1 < size and _goes_first(heap[below + 1], heap[below], gains, ages):
            below += 1
        if not _goes_first(heap[below], node, gains, ages):
            break
        heap[place] = heap[below]
        place = below
    heap[place] = node
