"""Removing the splits that fall short of MLlib's `minInfoGain`.

MLlib's gain is the fall in the variance of a tree's targets, weighted by the rows' weights. With G for a
sum of weighted targets and W for a sum of weights, a split gains

    (G_left / W_left − G_right / W_right)² · W_left · W_right / (W_left + W_right)².

Histograms hold hessians and not weights. So a tree grows whole, and one more exchange then finds its nodes'
weights.
"""

from collections.abc import Iterable

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.learn.trees.fixed_point import GRADIENT_SHIFT
from sparkps.learn.trees.grower import Tree
from sparkps.learn.trees.leaves import Blocks

_WEIGHT_UNIT = 2.0**-30  # Weights have a mean of 1, so those of 2^31 rows sum to 2^61 units.
_GRADIENT, _WEIGHT = range(2)  # the columns of the nodes' sums


def prune(worker: Worker, tree: Tree, rows: Blocks, packed: Blocks, weights: Iterable[Array], least: float) -> Tree:
    """Return the tree without the splits that gain less than `least`, and without all that lies below them.

    `least` is in squared units of the fixed-point gradients in `packed`. Empty `weights` stand for ones.
    """
    nodes = tree.nodes
    sums = np.zeros((len(nodes), 2), np.int64)
    for block in zip(rows, tree.spans, packed, weights, strict=True):
        _sum_nodes(nodes["left"].copy(), *block, sums)
    sums = worker.all_reduce(sums)
    weight = np.maximum(sums[:, _WEIGHT], 1) * _WEIGHT_UNIT
    mean = sums[:, _GRADIENT] / weight

    parents = np.flatnonzero(nodes["feature"] >= 0)
    left = nodes["left"][parents]
    right = left + 1
    gains = (mean[left] - mean[right]) ** 2 * weight[left] * weight[right] / weight[parents] ** 2
    return _with_splits(tree, parents, gains >= least)


def _with_splits(tree: Tree, parents: Array, passed: Array) -> Tree:
    """Keep the splits of the `parents` that have `passed`, if all above them have too."""
    kept = np.zeros(len(tree.nodes), bool)
    kept[0] = True
    for parent in parents[passed].tolist():
        left = tree.nodes["left"][parent]
        kept[left : left + 2] = kept[parent]
    splits = passed & kept[parents]

    nodes = tree.nodes.copy()
    new_leaves = parents[~splits]
    nodes[new_leaves] = 0
    nodes["feature"][new_leaves] = -1
    nodes["left"][parents[splits]] = 1 + 2 * np.arange(np.count_nonzero(splits))
    return Tree(nodes[kept], tree.sums[kept], tree.spans.compress(kept, 1), tree.routes[splits])


@kernel
def _sum_nodes(lefts: Array, rows: Array, spans: Array, packed: Array, weights: Array, sums: Array) -> None:
    """Add a block to each node's fixed-point (gradient, weight). `lefts` has its left child, or 0 for a leaf."""
    for node in range(len(lefts) - 1, -1, -1):
        left = lefts[node]
        if left:
            sums[node, _GRADIENT] = sums[left, _GRADIENT] + sums[left + 1, _GRADIENT]
            sums[node, _WEIGHT] = sums[left, _WEIGHT] + sums[left + 1, _WEIGHT]
            continue
        for row in rows[spans[node, 0] : spans[node, 1]]:
            sums[node, _GRADIENT] += packed[row] >> GRADIENT_SHIFT
            sums[node, _WEIGHT] += np.int64((weights[row] if len(weights) else 1.0) / _WEIGHT_UNIT)
