"""MLlib's L2 penalty in least squares and in IRLS, which depends on the working weights and the working labels."""

import math
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.learn.glm.families import Family, RowTerms

_LEAST_INFORMATION = 1e-300
_GREATEST_UNIT = 1e100  # Beyond it, a penalty does nothing, or holds a coefficient at 0.
_GREATEST_SQUARE = 1e200  # of a row's Pearson residual, so that sums stay finite


class WorkingSums(NamedTuple):
    """Sums over rows of the least-squares problem that stands for a deviance near some margins.

    A row has the *working weight* W, its weight times its information, and the *working label* z, its margin without
    the offset plus its score over its information.
    """

    weight: float  # Σ W
    labels: float  # Σ W·(z − origin), where the origin is any number near the margins
    squares: float  # Σ W·(z − origin)²
    pearson: float  # the sum of the squared Pearson residuals

    @staticmethod
    def of(terms: RowTerms, weights: Array, margins: Array) -> "WorkingSums":
        """Return the sums of some rows, whose `margins` are without the offsets and the origin."""
        working = weights * terms.information
        scores = weights * terms.scores
        with np.errstate(over="ignore"):
            squares = terms.scores * (terms.scores / np.maximum(terms.information, _LEAST_INFORMATION))
        pearson = (weights * np.minimum(squares, _GREATEST_SQUARE)).sum()
        labels = working * margins + scores
        return WorkingSums(working.sum(), labels.sum(), ((labels + scores) * margins).sum() + pearson, pearson)

    @property
    def deviation(self) -> float:
        """The standard deviation of the working labels."""
        if not self.weight > 0:
            return 0.0
        mean = self.labels / self.weight
        return math.sqrt(max(self.squares / self.weight - mean * mean, 0.0))

    def ridges(self, family: Family, reg_param: float, scatters: Array, units: Array | float = 1.0) -> Array:
        """Return the multiple of each coefficient's square that `regParam` adds to the deviance.

        Least squares standardizes the label, and each feature by its *scatter*, Σ W·(x − mean)². Other families
        standardize neither, so the `units` by which the features were divided count there.
        """
        if family.is_least_squares:
            return scatters * (reg_param / (self.deviation or 1.0))
        return np.full(len(scatters), reg_param * self.weight) / np.clip(units, 1 / _GREATEST_UNIT, _GREATEST_UNIT) ** 2
