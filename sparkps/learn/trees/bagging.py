"""Choosing the *in-bag* rows, which a tree learns from, and packing their derivatives.

A row's draw depends on its hash and the tree's seed alone, and its probability on integer sums over all
workers. So the bag doesn't depend on how the rows are partitioned.

Sampling by gradient follows minimal-variance sampling (Ibragimov and Gusev, 2019). A row is kept with the
probability p = |g| / threshold, held between a floor and 1, and its derivatives are divided by p. So every sum
over the bag is an unbiased estimate of that over all rows. The floor keeps that true of the hessians of rows
whose gradients are 0, and bounds what one row can count for.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, uniform
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees import fixed_point
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN, FixedPointScale, pair_of

_FLOOR = 0.25  # of the fraction of rows that is asked for: the least probability
_BLOCK = 4096  # rows whose draws are made together, in a loop that is vectorized

# Workers count their rows by the *grade* of a derivative's size: the exponent of its float32, and the next two bits.
# A probability comes from the middle of a grade, so the counts give the expected number of rows exactly.
_GRADE_SHIFT = 21
_GRADES = 1 << 10
_FINITE_GRADES = _GRADES - 4
_HEADROOM = 4  # A size is below twice the middle of its grade, and a packed one should stay below 2^30.
_MIDDLE = 1 << (_GRADE_SHIFT - 1)
_MIDDLES = (np.arange(_FINITE_GRADES, dtype=np.int32) << _GRADE_SHIFT | _MIDDLE).view(np.float32).astype(np.float64)


class Odds(NamedTuple):
    """What all workers have agreed on for one tree's bag."""

    scale: FixedPointScale
    threshold: float = 0.0  # in sampling by gradient, the size from which a row is always kept


class Candidates(NamedTuple):
    """What decides which of a block's rows are in the bag."""

    derivatives: Array  # of one output: (2, rows)
    hashes: Array
    held_out: Array  # which rows are for validation; empty if none can be


class Bag:
    """Keeps each training row with the probability `fraction`, and leaves its derivatives as they are."""

    def __init__(self, stats: DatasetStats, fraction: float) -> None:
        self._stats = stats
        self._fraction = fraction
        self._drawn = np.empty(_BLOCK, bool)

    def measure(self, derivatives: Array) -> Array:
        """Return integers for each output of the derivatives, (outputs, 2, rows), for workers to add up."""
        return fixed_point.magnitudes(derivatives)

    def odds_for(self, sizes: Array) -> Odds | None:
        """Return one output's odds, given all workers' `measure` of it; or None if a derivative isn't finite."""
        scale = fixed_point.choose_scale(sizes, self._stats.rows)
        return None if scale is None else Odds(scale)

    def fill(self, block: Candidates, odds: Odds, seed: int, packed: Array, rows: Array) -> int:
        """Pack a block's derivatives, and write all row numbers to `rows`. Return how many are in the bag.

        Those come first, in ascending order.
        """
        fixed_point.pack(block.derivatives, odds.scale, packed)
        return _draw_uniformly(block.hashes, block.held_out, self._fraction, seed, self._drawn, rows)

    def weights_of(self, derivatives: Array, odds: Odds, weights: Array) -> Array:
        """Return what each row counts for if it is in the bag, given its weight. Empty weights stand for ones."""
        return weights


class GradientBag(Bag):
    """Keeps `fraction` of the training rows, preferring those with large gradients."""

    def measure(self, derivatives: Array) -> Array:
        """Count the gradients and the hessians by their grades."""
        counts = np.zeros((2, len(derivatives), 2, _GRADES), np.int64)
        _count_grades(derivatives.view(np.uint32), counts)
        return counts[0] + counts[1]

    def odds_for(self, sizes: Array) -> Odds | None:
        """Return the threshold at which the bag has its fraction, and a scale for the enlarged derivatives."""
        if sizes[:, _FINITE_GRADES:].any():
            return None
        rows = self._stats.rows
        counts = sizes[:, :_FINITE_GRADES].copy()
        counts[:, 0] -= self._stats.validation_rows  # Their derivatives are 0.
        gradient_counts, gradients = _listed(counts[GRADIENT])
        hessian_counts, hessians = _listed(counts[HESSIAN])
        threshold = _find_threshold(gradient_counts, gradients, self._floor, self._fraction * rows)
        probabilities = np.minimum(np.maximum(gradients / threshold, self._floor), 1)

        gradient_sums = gradient_counts * gradients
        hessian = math.fsum(hessian_counts * hessians)
        largest_gradient = (gradients / probabilities).max()
        scale = FixedPointScale(
            gradient=fixed_point.unit_for(math.fsum(gradient_sums), _HEADROOM * largest_gradient, rows),
            hessian=fixed_point.unit_for(hessian, _HEADROOM * hessians[-1] / self._floor, rows),
            noise=math.fsum(gradient_sums * gradients / probabilities) / hessian,
            mean_hessian=hessian / rows,
        )
        return Odds(scale, threshold)

    def fill(self, block: Candidates, odds: Odds, seed: int, packed: Array, rows: Array) -> int:
        """Draw the bag, and pack the derivatives of its rows, divided by their probabilities."""
        gradients, hessians = block.derivatives
        slope = 1 / odds.threshold
        in_bag = _draw_by_gradient(block.hashes, block.held_out, gradients, slope, self._floor, seed, self._drawn, rows)
        _pack_enlarged(gradients, hessians, slope, self._floor, odds.scale.gradient, odds.scale.hessian, packed)
        return in_bag

    def weights_of(self, derivatives: Array, odds: Odds, weights: Array) -> Array:
        """Return the weights, divided by the rows' probabilities."""
        enlarged = weights.copy() if len(weights) else np.ones(derivatives.shape[1], np.float32)
        _enlarge(derivatives[GRADIENT], 1 / odds.threshold, self._floor, enlarged)
        return enlarged

    @property
    def _floor(self) -> float:
        return _FLOOR * self._fraction


def bag_for(stats: DatasetStats, method: str, fraction: float) -> Bag:
    """Return the bag for a `samplingMethod` and a `subsamplingRate`."""
    return GradientBag(stats, fraction) if method == "gradient" and fraction < 1 else Bag(stats, fraction)


def _listed(counts: Array) -> tuple[Array, Array]:
    """Return the counts that aren't 0, and the middles of their grades."""
    (grades,) = counts.nonzero()
    return counts[grades], _MIDDLES[grades]


@kernel
def _count_grades(bits: Array, counts: Array) -> None:
    """Count in two tables by turns, since neighbours often share a grade, and would wait for each other."""
    for output in range(len(bits)):
        for i in range(bits.shape[2]):
            table = counts[i & 1, output]
            table[GRADIENT, np.uint64(bits[output, GRADIENT, i] >> _GRADE_SHIFT & _GRADES - 1)] += 1
            table[HESSIAN, np.uint64(bits[output, HESSIAN, i] >> _GRADE_SHIFT & _GRADES - 1)] += 1


@kernel
def _find_threshold(counts: Array, sizes: Array, floor: float, wanted: float) -> float:
    """Return the threshold at which rows of these ascending sizes have probabilities that sum to `wanted`."""
    low = sizes[0]  # Every row is kept.
    high = sizes[len(sizes) - 1] / floor  # Every row is at the floor.
    for _ in range(40):
        middle = math.sqrt(low) * math.sqrt(high)
        expected = 0.0
        for grade in range(len(sizes)):
            expected += counts[grade] * min(max(sizes[grade] / middle, floor), 1.0)
        if expected > wanted:
            low = middle
        else:
            high = middle
    return low


@kernel
def _probability(gradient: float, slope: float, floor: float) -> float:
    """Return a row's probability. `slope` is the inverse of the threshold."""
    grade_bits = np.float32(gradient).view(np.int32) & (_GRADES - 1) << _GRADE_SHIFT
    size = np.int32(grade_bits | _MIDDLE).view(np.float32)
    return min(max(size * slope, floor), 1.0)  # type: ignore[return-value]


@kernel
def _draw_by_gradient(
    hashes: Array, held_out: Array, gradients: Array, slope: float, floor: float, seed: int, drawn: Array, rows: Array
) -> int:
    in_bag = 0
    for first in range(0, len(rows), len(drawn)):
        own_hashes = hashes[first : first + len(drawn)]
        own_gradients = gradients[first:]
        for i in range(len(own_hashes)):
            drawn[i] = uniform(seed, own_hashes[i]) < _probability(own_gradients[i], slope, floor)
        in_bag = _place(first, drawn[: len(own_hashes)], held_out, in_bag, rows)
    return in_bag


@kernel
def _draw_uniformly(hashes: Array, held_out: Array, fraction: float, seed: int, drawn: Array, rows: Array) -> int:
    if fraction == 1 and not len(held_out):
        for i in range(len(rows)):
            rows[i] = i
        return len(rows)
    in_bag = 0
    for first in range(0, len(rows), len(drawn)):
        own_hashes = hashes[first : first + len(drawn)]
        for i in range(len(own_hashes)):
            drawn[i] = uniform(seed, own_hashes[i]) < fraction
        in_bag = _place(first, drawn[: len(own_hashes)], held_out, in_bag, rows)
    return in_bag


@kernel
def _place(first: int, drawn: Array, held_out: Array, in_bag: int, rows: Array) -> int:
    """Write the rows from `first` on to the front of `rows` if they are in the bag, or else to the back.

    `in_bag` is how many of the earlier rows are. Return that number with these rows.
    """
    own_held_out = held_out[first : first + len(drawn)]
    for i in range(len(own_held_out)):
        drawn[i] &= not own_held_out[i]
    front = np.uint64(in_bag)
    for i in range(len(drawn)):
        # The row is written to both ends, and only one end moves on, so there is no branch to miss.
        row = first + i
        rows[front] = row
        rows[np.uint64(len(rows) - 1 - row) + front] = row
        front += np.uint64(drawn[i])
    return np.int64(front)  # type: ignore[return-value]


@kernel
def _pack_enlarged(
    gradients: Array,
    hessians: Array,
    slope: float,
    floor: float,
    gradient_unit: float,
    hessian_unit: float,
    packed: Array,
) -> None:
    gradient_factor = 1.0 / gradient_unit
    hessian_factor = 1.0 / hessian_unit
    for i in range(len(packed)):
        factor = 1.0 / _probability(gradients[i], slope, floor)
        packed[i] = pair_of(gradients[i] * factor * gradient_factor, hessians[i] * factor * hessian_factor)


@kernel
def _enlarge(gradients: Array, slope: float, floor: float, weights: Array) -> None:
    for i in range(len(weights)):
        weights[i] /= _probability(gradients[i], slope, floor)
