"""Searching for the best constant margin of a loss that has no formula for it."""

import math

import numpy as np

from sparkps.jit import Array
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.losses.base import RowLoss, TrainingRows

_SEARCH_STEPS = 60
_CLOSE = 1e-7  # of the margin: a step that ends the search


def mean_derivative(loss: RowLoss, rows: TrainingRows, margin: float, column: int) -> float:
    """Return the mean of one derivative, with this margin added to each row's offset."""

    def term(offsets: Array, labels: Array) -> Array:
        out = np.empty((1, 2, len(labels)), np.float32)
        loss.derivatives(offsets + margin, labels, out)
        return out[0, column]

    return rows.mean_of(term)


def best_constant(loss: RowLoss, rows: TrainingRows) -> float:
    """Return the margin at which the mean gradient is 0, or else 0.

    Newton's steps may at most double the margin, and halving takes over where they leave the bracket.
    """
    low, high = -math.inf, math.inf
    margin = 0.0
    for _ in range(_SEARCH_STEPS):
        gradient, hessian = (mean_derivative(loss, rows, margin, column) for column in (GRADIENT, HESSIAN))
        low, high = (low, margin) if gradient > 0 else (margin, high)
        size = min(abs(gradient) / hessian if hessian else math.inf, max(abs(margin), 1.0))
        if not gradient or size <= _CLOSE * abs(margin):
            return margin
        margin -= math.copysign(size, gradient)
        if not low < margin < high:
            margin = (low + high) / 2
    return margin if math.isfinite(high - low) else 0.0
