"""What workers and shards tell each other about splits: what makes one good, and which one is best."""

import struct
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel

SUMS = 3  # of a set of rows: the gradient, the hessian and the count


class SplitParams(NamedTuple):
    """What makes a split good, for one tree."""

    gradient_unit: float  # the value of 1 in fixed point
    hessian_unit: float
    l1: float
    l2: float
    min_hessian: float  # on each side
    min_gradient: float  # A side whose gradients sum to this size needs no `min_hessian`.
    min_rows: int
    noise: float  # Σg² / Σh
    mean_hessian: float
    width: int
    features_tried: int  # at each node, out of `width`
    seed: int
    quantized: int  # 1 if workers round their histograms, and else 0

    def to_array(self) -> Array:
        """Return the fields as bytes."""
        return np.frombuffer(_PARAMS.pack(*self), np.uint8)

    @staticmethod
    def from_array(array: Array) -> "SplitParams":
        """Return the params that `to_array` made these bytes from."""
        return SplitParams(*_PARAMS.unpack(array.data))


_PARAMS = struct.Struct("<" + "".join("q" if kind is int else "d" for kind in SplitParams.__annotations__.values()))


# A node's best split. Where there is none, `penalized_gain` is -inf.
SPLIT = np.dtype(
    [
        ("penalized_gain", np.float64),  # the gain, less what categories cost
        ("gain", np.float64),
        ("feature_index", np.int32),  # in the `BinMapper`
        ("last_bin", np.int32),  # the highest that goes left, for a numeric feature
        ("left", np.int64, SUMS),
        ("total", np.int64, SUMS),
        ("route", np.uint8, 32),  # a bit for each bin that goes left, the lowest bit first
    ],
    align=True,
)


@kernel
def set_side(route: Array, b: int, left: bool) -> None:
    """Have a `SPLIT`'s route send this bin left, or right."""
    bit = 1 << (b & 7)
    route[b >> 3] = route[b >> 3] | bit if left else route[b >> 3] & ~bit


@kernel
def goes_left(route: Array, b: int) -> int:
    """Return 1 if a `SPLIT`'s route sends this bin left, and else 0."""
    return route[b >> 3] >> (b & 7) & 1
