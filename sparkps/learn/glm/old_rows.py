"""The initial model's rows in a continued fit: their part of each sum that IRLS takes over the new rows.

Vectors have a number for each key, and last the intercept's. `seen.py` has the formula.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.algebra import dot, product
from sparkps.learn.glm.deviance import Point
from sparkps.learn.glm.penalty import WorkingSums
from sparkps.learn.glm.seen import ByKeys, Seen, Totals
from sparkps.learn.linear.conditioning import Coordinates

_ROUNDING = 1e-13  # of a feature's sum of squares; a smaller scatter is that of a constant


class Measured(NamedTuple):
    """The curvature of some rows."""

    moments: Array  # Σ W·x and Σ W·x²
    block: Array  # ascending positions, the intercept's among them
    matrix: Array  # XᵀWX of those, perhaps from a sample


class OldRows(NamedTuple):
    """A record in the solver's keys, coordinates and unit of weight, and the coefficients at which it was taken."""

    seen: Seen
    anchors: Array

    @property
    def moments(self) -> Array:
        """Each feature's Σ W·x and Σ W·x²."""
        means = self._means
        sums = self.seen.totals.weight * means
        return np.array([sums, sums * means + np.append(self.seen.by_key.scatters, 0.0)])

    def added_to(self, point: Point) -> Point:
        """Return a point of the new rows with the old rows' sums at its coefficients."""
        totals = self.seen.totals
        moves = point.values - self.anchors
        first = np.append(self.seen.by_key.scores, 0.0) + totals.score * self._means
        scores = first - self.curved(moves)
        pearson = max(totals.pearson - dot(first + scores, moves), 0.0)
        distance = totals.label_mean - point.values[-1]
        squares = distance * distance + totals.label_deviation * totals.label_deviation
        own = totals.weight, totals.weight * distance, totals.weight * squares, pearson
        sums = WorkingSums(*np.add(point.sums, own).tolist())
        return point._replace(scores=point.scores + scores, sums=sums, old_deviance=pearson)

    def curved(self, vector: Array) -> Array:
        """Return XᵀWX times a vector."""
        totals, own, block, overlaps = self.seen
        means = self._means
        result = np.append(own.scatters, 0.0) * vector + totals.weight * dot(means, vector) * means
        if len(block):
            result[block] += product(overlaps, vector[block])
        return result

    def matrix(self, positions: Array) -> Array:
        """Return XᵀWX for some positions."""
        totals, own, block, overlaps = self.seen
        places = np.full(len(self.anchors), -1)
        places[block] = np.arange(len(block))
        means = self._means[positions]
        matrix = np.pad(overlaps, (0, 1))[np.ix_(places[positions], places[positions])]
        return matrix + np.diag(np.append(own.scatters, 0.0)[positions]) + np.outer(means, totals.weight * means)

    def with_keys(self, **fields: Array) -> "OldRows":
        """Return the rows with other values for some fields of `ByKeys`."""
        return self._replace(seen=self.seen._replace(by_key=self.seen.by_key._replace(**fields)))

    @property
    def _means(self) -> Array:
        return np.append(self.seen.by_key.means, 1.0)


def record_of(
    point: Point, measured: Measured, keys: Array, coordinates: Coordinates, counts: Array, weight_unit: float
) -> Seen:
    """Return the record of the rows that have these sums. `counts` are for each key, and last for all rows."""
    sums, squares = measured.moments
    weight = float(sums[-1])
    means = sums / (weight or 1.0)
    scatters = squares - sums * means
    scatters[scatters <= _ROUNDING * squares] = 0
    scores = np.where(scatters > 0, point.scores - point.scores[-1] * means, 0.0)

    # A sample gives the correlations, and all rows the diagonal.
    block = measured.block[:-1]
    matrix = measured.matrix
    overlaps = (matrix - np.outer(matrix[-1], matrix[-1]) / (matrix[-1, -1] or 1.0))[:-1, :-1]
    sampled = overlaps.diagonal()
    varies = sampled > _ROUNDING * matrix.diagonal()[:-1]
    factors = np.sqrt(np.divide(scatters[block], sampled, out=np.zeros(len(block)), where=varies))
    lower = np.tril(overlaps * np.outer(factors, factors), -1)

    working = point.sums
    label_mean = float(point.values[-1] + working.labels / (working.weight or 1.0))
    score = float(point.scores[-1])
    totals = Totals(weight_unit, weight, score, working.pearson, label_mean, working.deviation, counts[-1].tolist())
    magnitudes = coordinates.magnitudes.at(keys, np.ones(len(keys)))
    centres = coordinates.centres.at(keys, np.zeros(len(keys)))
    by_key = ByKeys(keys, magnitudes, centres, means[:-1], scatters[:-1], scores[:-1], counts[:-1])
    return Seen(totals, by_key, block, lower + lower.T)
