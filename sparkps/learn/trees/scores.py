"""The score of a node and of a split, and cheap tests that rule out all splits of a feature.

With T the soft threshold at the L1 penalty α, a node's value is v = −T(G) / (H + λ), and it scores T(G)² / (H + λ).
Where `Bounds` move v, it scores −(2·G·v + 2·α·|v| + (H + λ)·v²), which is less. So the tests ignore the bounds.
In the kernels, g, h and n are fixed-point sums of gradients and hessians, and a count of rows.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.split_records import SplitParams


class Bounds(NamedTuple):
    """The least and the greatest value that a node and its children may have."""

    low: float
    high: float


@kernel
def _shrunk(g: int, params: SplitParams) -> float:
    """Return |T(G)|."""
    return max(abs(g * params.gradient_unit) - params.l1, 0.0)


@kernel
def _curvature(h: int, params: SplitParams) -> float:
    """Return H + λ."""
    return h * params.hessian_unit + params.l2


@kernel
def node_value(g: int, h: int, params: SplitParams, bounds: Bounds) -> float:
    """Return the best value of a node within the bounds."""
    size = _shrunk(g, params) / _curvature(h, params)
    return min(max(-size if g > 0 else size, bounds.low), bounds.high)


@kernel
def free_score(g: int, h: int, params: SplitParams) -> float:
    """Return the score that a node would have without bounds."""
    return _shrunk(g, params) ** 2 / _curvature(h, params)


@kernel
def node_score(g: int, h: int, params: SplitParams, bounds: Bounds) -> float:
    """Return a node's score."""
    value = node_value(g, h, params, bounds)
    if bounds.low < value < bounds.high:
        return free_score(g, h, params)
    slope = g * params.gradient_unit * value + params.l1 * abs(value)
    return -(2 * slope + _curvature(h, params) * value * value)


@kernel
def split_score(
    g: int, h: int, n: int, total: Array, params: SplitParams, bounds: Bounds, direction: int, floor: float
) -> float:
    """Return left + right for a split with these sums on its left, or -inf if it's barred or clearly below `floor`.

    A `direction` of 1 bars a left value above the right one, and -1 bars one below it.
    """
    right_g = total[GRADIENT] - g
    right_h = total[HESSIAN] - h
    left = _shrunk(g, params)
    right = _shrunk(right_g, params)
    left_curvature = _curvature(h, params)
    right_curvature = _curvature(right_h, params)
    numerator = left * left * right_curvature + right * right * left_curvature
    denominator = left_curvature * right_curvature
    if numerator < floor * denominator:  # Most splits end here, without a division.
        return -np.inf
    if _too_light(g, h, params) or _too_light(right_g, right_h, params):
        return -np.inf
    if params.min_rows > 1 and min(n, total[COUNT] - n) < params.min_rows:
        return -np.inf
    if direction and direction * (node_value(right_g, right_h, params, bounds) - node_value(g, h, params, bounds)) < 0:
        return -np.inf
    if bounds.low > -np.inf or bounds.high < np.inf:
        return node_score(g, h, params, bounds) + node_score(right_g, right_h, params, bounds)
    return numerator / denominator


@kernel
def _too_light(g: int, h: int, params: SplitParams) -> bool:
    """Say whether rows with these sums are too few to be one side of a split."""
    if h <= 0:
        return True
    return h * params.hessian_unit < params.min_hessian and abs(g) * params.gradient_unit < params.min_gradient


@kernel
def hopeless(
    positive_g: int, negative_g: int, h: int, one_bin: bool, total: Array, params: SplitParams, floor: float
) -> bool:
    """Say whether no split of a sparse feature can score `floor`, which rules most of them out unscanned.

    One side lacks the zero bin, so its gradient lies between `negative_g` and `positive_g`, and its hessian
    is at most `h`. If the feature has just `one_bin` besides the zero bin, that side's hessian is `h`.
    """
    # The greatest gradient and the least curvature that either side can have.
    side = max(positive_g, -negative_g) * params.gradient_unit
    rest = max(abs(total[GRADIENT] - positive_g), abs(total[GRADIENT] - negative_g)) * params.gradient_unit
    allowed_hessian = params.min_hessian if side < params.min_gradient else 0.0
    known_hessian = h * params.hessian_unit if one_bin else 0.0
    side_curvature = max(allowed_hessian, known_hessian) + params.l2
    rest_curvature = (total[HESSIAN] - h) * params.hessian_unit + params.l2
    numerator = side * side * rest_curvature + rest * rest * side_curvature
    return h < total[HESSIAN] and numerator < floor * side_curvature * rest_curvature


@kernel
def promising(gradients: Array, hessians: Array, size: int, total: Array, params: SplitParams, floor: float) -> bool:
    """Say whether any of these running sums may score `floor`. Unlike a full scan, this loop is vectorized."""
    total_g = float(total[GRADIENT])
    total_h = float(total[HESSIAN])
    found = 0
    for i in range(size):
        left = gradients[i] * params.gradient_unit
        right = (total_g - gradients[i]) * params.gradient_unit
        left_curvature = hessians[i] * params.hessian_unit + params.l2
        right_curvature = (total_h - hessians[i]) * params.hessian_unit + params.l2
        numerator = left * left * right_curvature + right * right * left_curvature
        found += numerator > floor * left_curvature * right_curvature
    return found > 0
