"""Robust summaries of the residuals of all workers' rows, from sums of integers."""

from collections.abc import Iterable

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels import exact_sums
from sparkps.learn import counters
from sparkps.learn.trees.fixed_point import HESSIAN_MASK

_GRADE_SHIFT = 21  # which leaves a float32's exponent and two more bits
_WEIGHT_UNITS = 2**20  # in a weight of 1


def median_size(worker: Worker, residuals: Iterable[Array], weights: Iterable[Array]) -> float:
    """Return the weighted median of the float32 residuals' sizes above 0, to within 12%. Empty weights are ones."""
    counts = np.zeros(1 << (31 - _GRADE_SHIFT), np.int64)
    for own, own_weights in zip(residuals, weights, strict=True):
        _count_grades(own.view(np.int32), own_weights, counts)
    running = np.cumsum(counters.summed(worker, [counts])[0])
    grade = np.searchsorted(running, (running[-1] + 1) // 2)
    return float(np.int32((2 * grade + 1) << (_GRADE_SHIFT - 1)).view(np.float32))


@kernel
def _count_grades(bits: Array, weights: Array, counts: Array) -> None:
    for i in range(len(bits)):
        size = bits[i] & 0x7FFFFFFF
        if size:
            counts[size >> _GRADE_SHIFT] += np.int64(weights[i] * _WEIGHT_UNITS) if len(weights) else _WEIGHT_UNITS


def clipped_means(worker: Worker, blocks: Iterable[tuple[Array, ...]], centres: Array, limit: float) -> Array:
    """Return each leaf's mean of the residuals less its centre, held within ±`limit`, and weighted by their hessians.

    A block has its rows' numbers, the leaves' spans of those, the residuals, and the packed derivatives.
    """
    sums = np.zeros((2, len(centres), exact_sums.POWERS), np.int64)
    for rows, spans, residuals, packed in blocks:
        in_order = np.argsort(spans[:, 0])
        leaves = np.repeat(in_order, spans[in_order, 1] - spans[in_order, 0])  # The spans cover the first rows.
        chosen = rows[: len(leaves)]
        weights = packed[chosen] & HESSIAN_MASK
        clipped = np.clip(residuals[chosen] - centres[leaves], -limit, limit)
        sums += [exact_sums.binned_sums(values, leaves, len(centres)) for values in (weights * clipped, weights)]
    totals, weights = np.apply_along_axis(exact_sums.total, 2, counters.summed(worker, [sums])[0])
    return totals / np.maximum(weights, 1)
