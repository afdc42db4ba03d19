"""The figures of a generalized linear model's summary, as MLlib defines them. Weights count as they are given."""

import math
from typing import NamedTuple

import numpy as np

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.links import Means, raised

RESIDUALS = ("deviance", "pearson", "working", "response")
_TWEEDIE_FLOOR = 0.1  # MLlib's deviance puts this in the place of a smaller label, in one of its terms.


class FitSums(NamedTuple):
    """Sums over the rows that have a positive weight."""

    rows: float
    weight: float
    deviance: float
    pearson: float  # the squared Pearson residuals
    likelihood: float  # the part of the log-likelihood that the other sums don't give

    @staticmethod
    def of(family: Family, labels: Array, weights: Array, margins: Array) -> "FitSums":
        """Return the sums of some rows."""
        means = family.scored(margins)
        deviance = (weights * _deviances(family, labels, means)).sum()
        pearson = (weights * (labels - means.values) ** 2 / family.variances(means)).sum()
        likelihood = _likelihoods(family, labels, weights, means).sum()
        return FitSums(len(labels), weights.sum(), deviance, pearson, likelihood)

    def aic(self, family: Family, rank: int) -> float:
        """Return Akaike's information criterion. A dispersion that the likelihood has counts as a parameter."""
        power = family.variance_power
        require(power in (None, 0, 1, 2), "the tweedie family has an AIC only where variancePower is 0, 1 or 2")
        if power in (None, 1):
            return 2 * (rank - self.likelihood)
        if self.deviance <= 0:
            return -math.inf
        if power == 0:
            likelihood = -self.rows * (math.log(2 * math.pi * self.deviance / self.rows) + 1) / 2
        else:
            shape = self.weight / self.deviance
            likelihood = self.weight * (shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5)
        return 2 * (rank + 1 - likelihood - self.likelihood)


def residuals(kind: str, family: Family, labels: Array, weights: Array, margins: Array) -> Array:
    """Return each row's residual of one of the kinds in `RESIDUALS`."""
    means = family.scored(margins)
    errors = labels - means.values
    with np.errstate(divide="ignore", invalid="ignore"):
        if kind == "deviance":
            return np.copysign(np.sqrt(np.maximum(weights * _deviances(family, labels, means), 0)), errors)
        if kind == "pearson":
            return errors * np.sqrt(weights / family.variances(means))
        return errors / means.slopes if kind == "working" else errors


def _deviances(family: Family, labels: Array, means: Means) -> Array:
    """Return MLlib's deviances. They differ from the family's own by a term that no model changes."""
    deviances = family.deviances(labels, means)
    power = family.variance_power
    if power is None or not 1 < power < 2:
        return deviances
    floored = labels * raised(np.maximum(labels, _TWEEDIE_FLOOR), 1 - power)
    return deviances + np.where(labels < _TWEEDIE_FLOOR, 2 * (floored - raised(labels, 2 - power)) / (1 - power), 0)


def _likelihoods(family: Family, labels: Array, weights: Array, means: Means) -> Array:
    """Return each row's term of `FitSums.likelihood`. Counts are made whole as MLlib makes them."""
    from scipy.special import gammaln, xlogy

    power = family.variance_power
    if power is None:
        trials = np.floor(weights + 0.5)
        hits = np.floor(labels * weights + 0.5)
        ways = gammaln(trials + 1) - gammaln(hits + 1) - gammaln(trials - hits + 1)
        return ways + xlogy(hits, means.values) + xlogy(trials - hits, means.complements)
    if power == 0:
        return np.log(weights) / 2
    if power == 1:
        counts = np.floor(labels)
        return weights * (xlogy(counts, means.values) - means.values - gammaln(counts + 1))
    return -weights * np.log(labels) if power == 2 else np.zeros(len(labels))
