"""Assembling a fit's committed trees into a forest, in the features' own values."""

import numpy as np

from sparkps.jit import Array
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.data.features import Features
from sparkps.learn.trees import doubles
from sparkps.learn.trees.builder import PackedTree
from sparkps.learn.trees.forest import NODE, Forest
from sparkps.learn.trees.grouping import grouped_features
from sparkps.learn.trees.inputs import Categories
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import LinkFunction


def nodes_of(trees: list[PackedTree]) -> Array:
    """Return the nodes of all trees, each with its tree's number."""
    by_tree = [packed[0].view(NODE) for packed in trees]
    for number, tree in enumerate(by_tree):
        tree["tree"] = number
    return np.concatenate([np.empty(0, NODE), *by_tree])


def forest_of(
    data: BinnedRows, features: Features, trees: list[PackedTree], nodes: Array, base: Array, link: LinkFunction
) -> Forest:
    """Return the forest of `trees`, whose `nodes` have their final values. Thresholds get the features' own type."""
    if features.precise:
        nodes = doubles.with_thresholds(nodes, data.bin_mapper, data.edges)
    forest = Forest(nodes, base, _categories(data, nodes), link, _number_groupings(data, trees, nodes), data.terms)
    for index in np.flatnonzero(np.isin(nodes["feature"], data.without_nulls)).tolist():
        nodes["missing_left"][index] = forest.left_codes(nodes[index])[-1]  # A null counts as an unseen value.
    return forest


def _number_groupings(data: BinnedRows, trees: list[PackedTree], nodes: Array) -> list[Array]:
    """Return the trees' groupings, and write each one's number in the thresholds of its splits."""
    numbered: list[Array] = []
    for (_, _, *groupings), at in zip(trees, slices_of([len(tree[0]) // NODE.itemsize for tree in trees]), strict=True):
        tree = nodes[at]
        for feature, grouping in zip(grouped_features(data, tree), groupings, strict=True):
            splits = tree["feature"] == feature
            numbered.append(_simplified(grouping, tree["left_set"][splits]))
            tree["threshold"][splits] = len(numbered)
    return numbered


def _simplified(grouping: Array, left_sets: Array) -> Array:
    """Return a grouping that uses only the first of the bins that no split tells apart. It compresses better."""
    sides = np.unpackbits(left_sets, axis=1, bitorder="little")
    paths = np.ascontiguousarray(sides.T).view(f"V{len(sides)}").ravel()  # by bin
    _, firsts, alike = np.unique(paths, return_index=True, return_inverse=True)
    return firsts[alike].astype(np.uint8)[grouping]


def _categories(data: BinnedRows, nodes: Array) -> Categories:
    """Return the categories of each categorical feature that some node splits on."""
    used = set(np.unique(nodes["feature"]).tolist())
    return {feature: values for feature, values in sorted(data.categories().items()) if feature in used}
