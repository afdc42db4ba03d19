"""What the path to a node means for its split, and where a shard gets the node's histogram.

A node's *rule* is a row of int64 with the columns below. A level's request is the rules of its new nodes, each left
child before its sibling, and then those of the nodes whose histograms are kept for a later level.
"""

from typing import Any

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.scores import Bounds, node_value
from sparkps.learn.trees.split_records import SplitParams

ROLE = 0  # BUILT, DERIVED or KEPT
SOURCE = 1  # the row in the last request of a new node's parent, or of a kept node; -1 if that had none
DEPTH = 2
KEY = 3  # from which the node draws its features
_LOW = 4  # the bits of its `Bounds`
_HIGH = 5
_PARENT_FEATURE = 6  # as an index in the mapper
_LISTS = 7  # from here on, a bit for each list of the interaction constraints that has all features of the path

# Workers send a built node's histogram. That of a derived node is its parent's, less its sibling's.
BUILT, DERIVED, KEPT = range(3)


def of_root(features: OwnedFeatures, params: SplitParams) -> Array:
    """Return the request for a root."""
    rules = np.zeros((1, _LISTS + features.memberships.shape[1]), np.int64)
    rules[0, SOURCE] = -1
    rules.view(np.float64)[0, _LOW : _HIGH + 1] = -params.max_step, params.max_step
    rules[0, _LISTS:] = -1
    return rules


@kernel
def bounds_of(rule: Array) -> Bounds:
    """Return the bounds on the values of a node and its children."""
    return Bounds(np.int64(rule[_LOW]).view(np.float64), np.int64(rule[_HIGH]).view(np.float64))


@kernel
def may_use(rule: Array, owned: OwnedFeatures, index: int) -> bool:
    """Say whether the interaction constraints let a node split on one of the owned features."""
    if len(rule) == _LISTS or rule[DEPTH] == 0 or rule[_PARENT_FEATURE] == owned.first + index:
        return True
    shared = 0
    for word in range(len(rule) - _LISTS):
        shared |= rule[_LISTS + word] & owned.memberships[index, word]
    return shared != 0


@kernel
def inherit(parent: Array, split: Any, features: OwnedFeatures, params: SplitParams, children: Array) -> None:
    """Write the depth, the bounds and the allowed features of a `SPLIT`'s two children, given all `features`."""
    index = split.feature_index
    for child in children:
        child[DEPTH] = parent[DEPTH] + 1
        child[_LOW] = parent[_LOW]
        child[_HIGH] = parent[_HIGH]
        child[_PARENT_FEATURE] = index
        for word in range(len(parent) - _LISTS):
            child[_LISTS + word] = parent[_LISTS + word] & features.memberships[index, word]

    last_number_bin = features.starts[index + 1] - features.starts[index] - 2
    if features.directions[index] and split.last_bin < last_number_bin:
        bounds = bounds_of(parent)
        g = split.left[GRADIENT]
        h = split.left[HESSIAN]
        left = node_value(g, h, params, bounds)
        right = node_value(split.total[GRADIENT] - g, split.total[HESSIAN] - h, params, bounds)
        lower = 0 if features.directions[index] > 0 else 1  # the side whose values must be the lower
        children[lower, _HIGH] = children[1 - lower, _LOW] = np.float64((left + right) / 2).view(np.int64)
