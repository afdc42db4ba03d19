"""Assembling a fit's committed trees into a forest, in the features' own values."""

import numpy as np

from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.trees import doubles
from sparkps.learn.trees.builder import PackedTree
from sparkps.learn.trees.forest import NODE, Categories, Forest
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
    return Forest(nodes, base, _categories(data, nodes), link)


def _categories(data: BinnedRows, nodes: Array) -> Categories:
    """Return the categories of each categorical feature that some node splits on."""
    edges = data.edges
    categories: Categories = {}
    for index in np.flatnonzero(edges.categorical & np.isin(edges.features, nodes["feature"])).tolist():
        feature = int(edges.features[index])
        categories[feature] = data.names.get(feature, edges.categories(index).tolist())
    return categories
