"""Looking at a forest's trees one by one: each as a forest of its own, a row's leaves, and its margins by round."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkps.jit import Array, kernel
from sparkps.learn.data.features import Features
from sparkps.learn.trees.forest import Forest

_CELLS = 1 << 22  # rows times trees, that are scored at once


def tree_weights(forest: Forest, step_size: float) -> Array:
    """Return MLlib's weights for the trees: 1 in the first round, and then the step size."""
    return np.where(np.arange(len(forest.roots)) < forest.outputs, 1.0, step_size)


def weighted_trees(forest: Forest, weights: Array) -> list[Forest]:
    """Return each tree as a forest, such that their weighted sums are the margins. The first round's hold the base."""
    trees = []
    for number, nodes in enumerate(np.split(forest.nodes.copy(), forest.roots[1:]) if len(forest.roots) else []):
        nodes["tree"] = 0
        base = forest.base[number] if number < forest.outputs else 0.0
        nodes["value"] = np.where(nodes["feature"] < 0, (nodes["value"] + base) / weights[number], 0.0)
        trees.append(forest.with_nodes(nodes, np.zeros(1)))
    return trees


def depth_of(tree: Forest) -> int:
    """Return the most splits from the root to a leaf, in a forest of one tree."""
    nodes = tree.nodes
    depth = 0
    level = nodes[:1]
    while len(left := level["left"][level["feature"] >= 0]):
        level = nodes[np.concatenate([left, left + 1])]
        depth += 1
    return depth


def leaf_finder(forest: Forest) -> Forest:
    """Return a forest with an output for each tree, which is the number of the row's leaf, from left to right."""
    nodes = forest.nodes.copy()
    left = np.where(nodes["feature"] < 0, -1, nodes["left"] + forest.roots[nodes["tree"]])
    firsts = np.zeros(len(nodes), np.int64)
    _number_leaves(left, np.ones(len(nodes), np.int64), firsts)
    nodes["value"] = firsts
    return forest.with_nodes(nodes, np.zeros(len(forest.roots)))


def leaves_of(finder: Forest, batch: pa.RecordBatch, features: Features) -> Array:
    """Return a `leaf_finder`'s outputs, (rows, trees). A forest may have no trees."""
    return finder.margins(batch, features) if finder.outputs else np.empty((batch.num_rows, 0))


def margins_by_round(forest: Forest, batch: pa.RecordBatch, features: Features) -> Iterator[tuple[slice, Array]]:
    """Yield slices of a batch's rows, and their margins after each round, as (rounds, outputs, rows)."""
    trees = len(forest.roots)
    by_tree = forest.with_nodes(forest.nodes, np.zeros(trees))
    step = max(1, _CELLS // trees)
    for first in range(0, batch.num_rows, step):
        values = by_tree.margins(batch.slice(first, step), features)
        by_round = values.T.reshape(-1, forest.outputs, len(values))
        yield slice(first, first + step), np.cumsum(by_round, axis=0) + forest.base[:, None]


@kernel
def _number_leaves(left: Array, counts: Array, firsts: Array) -> None:
    """Count the leaves under each node, and then write the number of its first one. Children follow their parents."""
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            counts[node] = counts[left[node]] + counts[left[node] + 1]
    for node in range(len(left)):
        if left[node] >= 0:
            firsts[left[node]] = firsts[node]
            firsts[left[node] + 1] = firsts[node] + counts[left[node]]
