"""The records of a search for splits: what makes one good, the histograms that it reads, and which one is best."""

import struct
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel

SUMS = 3  # of a set of rows: the gradient, the hessian and the count
ROUTE_BINS = 256  # the most bins that a feature has
_MOST_SHARED_BINS = 32


class SplitParams(NamedTuple):
    """What makes a split good, for one tree."""

    gradient_unit: float  # the value of 1 in fixed point
    hessian_unit: float
    l1: float
    l2: float
    min_hessian: float  # on each side
    min_gradient: float  # A side whose gradients sum to this size needs no `min_hessian`.
    min_rows: int
    min_gain: float
    max_step: float  # the greatest size of a node's value
    noise: float  # Σg² / Σh
    mean_hessian: float
    width: int
    tree_features: int  # that the tree may use, out of `width`
    level_features: int  # that each level may use, out of the tree's
    node_features: int  # that each node tries, out of its level's
    seed: int
    quantized: int  # 1 if workers round their histograms, and else 0


_PARAMS = struct.Struct("<" + "".join("q" if kind is int else "d" for kind in SplitParams.__annotations__.values()))


def root_request(params: SplitParams, crowding: Array) -> Array:
    """Return the bytes that start a tree. `crowding` is as `SplitFinder.best_splits` takes it."""
    return np.frombuffer(_PARAMS.pack(*params) + crowding.tobytes(), np.uint8)


def read_root_request(request: Array) -> tuple[SplitParams, Array]:
    """Return what `root_request` made these bytes from."""
    crowding = request[_PARAMS.size :].copy().view(np.float64).reshape(-1, ROUTE_BINS)
    return SplitParams(*_PARAMS.unpack_from(request.data)), crowding


class Level(NamedTuple):
    """The histograms of some nodes, as ascending lists of their non-empty bins."""

    spans: Array  # for each node, the start and stop of its entries
    totals: Array  # for each node, its gradient, hessian and count
    bins: Array  # of each entry
    sums: Array  # int64 (entries, 2 or 3)

    @staticmethod
    def of(nodes: int, bins: Array, sums: Array) -> "Level":
        """Return a level of so many empty nodes, whose entries will go to these arrays."""
        return Level(np.zeros((nodes, 2), np.int64), np.zeros((nodes, SUMS), np.int64), bins, sums)


# A node's best split. Where there is none, `penalized_gain` is -inf.
SPLIT = np.dtype(
    [
        ("penalized_gain", np.float64),  # the gain, less what categories cost
        ("gain", np.float64),
        ("feature_index", np.int32),  # in the `BinMapper`
        ("last_bin", np.int32),  # the highest that goes left, for a numeric feature
        ("left", np.int64, SUMS),
        ("total", np.int64, SUMS),
        ("route", np.uint8, ROUTE_BINS // 8),  # a bit for each bin that goes left, the lowest bit first
    ],
    align=True,
)


@kernel
def shared_bins(bins: int) -> int:
    """Return how many of a wide feature's bins for categories are shared by groups. They come first."""
    return min(bins // 2 + 1, _MOST_SHARED_BINS)


@kernel
def set_side(route: Array, b: int, left: bool) -> None:
    """Have a `SPLIT`'s route send this bin left, or right."""
    bit = 1 << (b & 7)
    route[b >> 3] = route[b >> 3] | bit if left else route[b >> 3] & ~bit


@kernel
def goes_left(route: Array, b: int) -> int:
    """Return 1 if a `SPLIT`'s route sends this bin left, and else 0."""
    return route[b >> 3] >> (b & 7) & 1
