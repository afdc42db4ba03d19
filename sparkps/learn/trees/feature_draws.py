"""Drawing the features that a tree, a level and a node may use, each from those of the one before.

Each draw shuffles the places of the features that are left, and keeps the first so many. A shuffle is a function
of one place, so shards agree without a word, and a vector's width costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import kernel, mix
from sparkps.learn.trees.split_records import SplitParams

_SWAPS = 16  # rounds of a shuffle, each of which moves half of the places


class Shuffle(NamedTuple):
    """The shuffle place → (stride · place + shift) mod the number of places, which is quick enough for every node."""

    stride: np.int64
    shift: np.int64


@kernel
def node_shuffle(params: SplitParams, key: int) -> Shuffle:
    """Return the shuffle of a level's features for the node that has this key."""
    stream = mix(np.uint64(params.seed) ^ mix(key))
    stride = np.int64(stream % np.uint64(params.level_features))
    while True:
        stride += 1
        divisor: Any = stride
        remainder: Any = params.level_features
        while remainder:  # Euclid's algorithm
            divisor, remainder = remainder, divisor % remainder
        if divisor == 1:
            return Shuffle(stride, np.int64(mix(stream) % np.uint64(params.level_features)))


@kernel
def is_drawn(feature: int, params: SplitParams, depth: int, shuffle: Shuffle) -> bool:
    """Say whether a node of this depth and `node_shuffle` tries the feature."""
    place = feature
    if params.tree_features < params.width:
        place = _shuffled(place, params.width, np.uint64(params.seed) ^ mix(-1))
        if place >= params.tree_features:
            return False
    if params.level_features < params.tree_features:
        place = _shuffled(place, params.tree_features, np.uint64(params.seed) ^ mix(-2 - depth))
        if place >= params.level_features:
            return False
    if params.node_features < params.level_features:
        return bool((place * shuffle.stride + shuffle.shift) % params.level_features < params.node_features)
    return True


@kernel
def _shuffled(place: int, places: int, stream: Any) -> Any:
    """Return where a swap-or-not shuffle (Hoang, Morris and Rogaway, 2012) takes a place.

    Unlike a `Shuffle`, it can put any two features together, which they need if a tree is to learn how they interact.
    """
    moved: Any = place
    for _ in range(_SWAPS):
        stream = mix(stream)
        partner = (np.int64(stream % np.uint64(places)) + places - moved) % places
        if mix(stream ^ np.uint64(max(moved, partner))) & np.uint64(1):
            moved = partner
    return moved
