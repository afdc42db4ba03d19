"""Robust summaries of the residuals of all workers' rows, from sums of integers."""

from collections.abc import Iterable

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.learn import counters
from sparkps.learn.trees.fixed_point import HESSIAN_MASK

_GRADE_SHIFT = 21  # which leaves a float32's exponent and two more bits
_WEIGHT_UNITS = 2**20  # in a weight of 1
_LIMIT_UNITS = 2**16  # in the limit of a clipped residual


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
    totals = np.zeros((2, len(centres)), np.int64)
    for rows, spans, residuals, packed in blocks:
        _sum_clipped(rows, spans, residuals, packed, centres, limit, totals)
    sums, weights = worker.all_reduce(totals)
    return sums / np.maximum(weights, 1) * (limit / _LIMIT_UNITS)


@kernel
def _sum_clipped(
    rows: Array, spans: Array, residuals: Array, packed: Array, centres: Array, limit: float, totals: Array
) -> None:
    for leaf in range(len(spans)):
        for row in rows[spans[leaf, 0] : spans[leaf, 1]]:
            fraction = min(max((residuals[row] - centres[leaf]) / limit, -1.0), 1.0)
            weight = packed[row] & HESSIAN_MASK
            totals[0, leaf] += weight * np.int64(np.rint(fraction * _LIMIT_UNITS))
            totals[1, leaf] += weight
