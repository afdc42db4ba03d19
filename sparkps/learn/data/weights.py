"""Row weights, in units of their mean, so that their scale never changes a model.

The mean comes from an exact sum. It is therefore the same however the rows are partitioned, and equal weights become 1.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.learn.data import classes

_LEAST_EXPONENT = -1073  # of a double, as `frexp` gives it
_UNIT_BITS = 53 - _LEAST_EXPONENT  # Every double is a whole multiple of 2 to the minus this.
_LOW_BITS = 27
_ROWS_A_PASS = 1 << 16  # So few halves of a mantissa add up exactly in a double.
_LEAST_WEIGHT = np.finfo(np.float32).tiny

ClassWeight = str | dict[Any, float] | None  # "balanced", or the factors of some labels


class WeightSums:
    """The exact sums of a worker's weights: those of its training rows, and those of its validation rows."""

    def __init__(self) -> None:
        self._sums = [0, 0]
        self._rows = [0, 0]

    def add(self, weights: Array, validation: Array | None) -> None:
        """Count some positive float64 weights."""
        groups = [weights] if validation is None else [weights[~validation], weights[validation]]
        for index, group in enumerate(groups):
            self._sums[index] += exact_sum(group)
            self._rows[index] += len(group)

    def means(self, worker: Worker) -> list[float]:
        """Return the two means over all workers. Every worker must make the call."""
        sums = [[hex(total), rows] for total, rows in zip(self._sums, self._rows, strict=True)]  # thousands of bits
        return list(worker.combine(_mean_weights, [sums])[0])


def normalized(weights: Array, validation: Array | None, means: list[float]) -> Array:
    """Return weights as float32 with a mean of 1 over all workers' training rows.

    Validation rows are divided by their own mean, which changes no weighted average of theirs.
    """
    divisors = means[0] if validation is None else np.where(validation, means[1], means[0])
    return np.maximum((weights / divisors).astype(np.float32), _LEAST_WEIGHT)


def class_factors(class_weight: ClassWeight, learned: classes.Classes, weights: Array) -> Array:
    """Return what `classWeight` multiplies each class's rows by, given the sums of the classes' `weights`."""
    factors = np.ones(len(learned))
    if not isinstance(class_weight, dict):
        return np.divide(math.fsum(weights) / np.count_nonzero(weights), weights, out=factors, where=weights > 0)
    for label, factor in class_weight.items():
        position = classes.position_of(learned, label)
        if position is None:
            raise ArgumentError(f"classWeight has {label!r}, which isn't among the classes: {classes.shown(learned)}")
        factors[position] = factor
    return factors


def _mean_weights(state: dict[str, Any], by_worker: list[Any]) -> list[float]:
    """Return each group's mean, given every worker's sum and number of rows for it."""
    means = []
    for group in zip(*by_worker, strict=True):
        total = sum(int(digits, 16) for digits, _ in group)
        rows = sum(count for _, count in group)
        means.append(float(Fraction(total, rows << _UNIT_BITS)) if rows else 1.0)
    return means


def exact_sum(values: Array) -> int:
    """Return the sum of doubles that aren't negative, times 2 to the power of `_UNIT_BITS`."""
    total = 0
    for start in range(0, len(values), _ROWS_A_PASS):
        fractions, exponents = np.frexp(values[start : start + _ROWS_A_PASS])
        mantissas = (fractions * 2.0**53).astype(np.int64)
        shifts = exponents - _LEAST_EXPONENT
        high = np.bincount(shifts, mantissas >> _LOW_BITS)
        low = np.bincount(shifts, mantissas & ((1 << _LOW_BITS) - 1))
        for shift in np.flatnonzero(high).tolist():
            total += ((int(high[shift]) << _LOW_BITS) + int(low[shift])) << shift
    return total
