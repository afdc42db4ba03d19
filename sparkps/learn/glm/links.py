"""Link functions, which tie a row's margin to the mean of its label."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.elementary import exp, expm1, log, log1p, power

POWERS = {"identity": 1.0, "log": 0.0, "inverse": -1.0, "sqrt": 0.5}  # of the power links that have names
_PROBIT_SCALE = 1.7  # The logistic function of this multiple of x is within 0.01 of the normal distribution at x.
SERIES_BELOW = 3.0  # standard deviations; beyond them, the normal tail comes from a continued fraction
TERMS = 40  # of either


class Means(NamedTuple):
    """What a link makes of some margins."""

    values: Array
    slopes: Array  # the derivatives by the margins
    complements: Array  # 1 − values, with all its digits where a probability is near 1


@dataclass(frozen=True)
class PowerLink:
    """The link margin = mean ^ `exponent`, where an exponent of 0 stands for the logarithm."""

    exponent: float

    @property
    def name(self) -> str:
        """Its name among the values of `link`, or "power"."""
        return next((name for name, exponent in POWERS.items() if exponent == self.exponent), "power")

    def margins(self, means: Array) -> Array:
        """Return the margins that give these means."""
        return log(means) if self.exponent == 0 else raised(means, self.exponent)

    def means(self, margins: Array) -> Means:
        """Return the means at these margins. They are NaN where a root of a negative margin would be needed."""
        if self.exponent == 0:
            values = slopes = exp(margins)
        elif self.exponent == 1:
            values = margins
            slopes = np.ones(len(margins))
        else:
            values = raised(margins, 1 / self.exponent)
            slopes = values / (self.exponent * margins)
        return Means(values, slopes, 1 - values)


@dataclass(frozen=True)
class ProbabilityLink:
    """The link "logit", "probit" or "cloglog", whose means lie between 0 and 1."""

    name: str

    def margins(self, means: Array) -> Array:
        """Return the margins that give these means. For "probit" they are rough, and serve only as a start."""
        if self.name == "cloglog":
            return log(-log1p(-means))
        log_odds = log(means) - log1p(-means)
        return log_odds if self.name == "logit" else log_odds / _PROBIT_SCALE

    def means(self, margins: Array) -> Means:
        """Return the means at these margins."""
        if self.name == "cloglog":
            rates = exp(margins)
            return Means(-expm1(-rates), exp(margins - rates), exp(-rates))
        sizes = np.abs(margins)
        if self.name == "logit":
            odds = exp(-sizes)
            tails = odds / (1 + odds)
            slopes = tails * (1 - tails)
        else:
            slopes = exp(-sizes * sizes / 2) / math.sqrt(2 * math.pi)
            tails = _normal_tails(sizes, slopes)
        is_low = margins < 0
        return Means(np.where(is_low, tails, 1 - tails), slopes, np.where(is_low, 1 - tails, tails))


Link = PowerLink | ProbabilityLink


def link_named(name: str) -> Link:
    """Return the link that a value of the Param `link` names."""
    return PowerLink(POWERS[name]) if name in POWERS else ProbabilityLink(name)


def raised(bases: Array, exponent: float) -> Array:
    """Return the powers of some numbers. Under a whole exponent they may be negative."""
    if exponent < 0:
        return 1 / raised(bases, -exponent)
    if exponent == 0:
        return np.ones(np.shape(bases))
    if exponent == 0.5:
        return np.sqrt(bases)
    if exponent == 1:
        return bases
    if exponent == 2:
        return bases * bases
    if exponent % 1:
        return power(bases, exponent)
    sizes = power(np.abs(bases), exponent)
    return np.copysign(sizes, bases) if exponent % 2 else sizes


def _normal_tails(sizes: Array, densities: Array) -> Array:
    """Return the normal probability beyond each size, given the density there. scipy's depends on the processor."""
    near = np.minimum(sizes, SERIES_BELOW)
    sums = np.ones(len(sizes))
    _sum_series(near, sums)
    tails = 0.5 - densities * near * sums
    far = np.flatnonzero(sizes > SERIES_BELOW)
    fractions = sizes[far]
    _continue_fractions(sizes[far], fractions)
    tails[far] = densities[far] / fractions
    return tails


@kernel
def _sum_series(x: Array, sums: Array) -> None:
    """Turn ones into 1 + x²/3 + x⁴/(3·5) + …"""
    for term in range(TERMS, 0, -1):
        factor = 1 / (2 * term + 1)
        for i in range(len(x)):
            sums[i] = 1 + sums[i] * (x[i] * x[i] * factor)


@kernel
def _continue_fractions(x: Array, fractions: Array) -> None:
    """Turn a copy of x into x + 1/(x + 2/(x + 3/…)), which is the density over the tail."""
    for term in range(TERMS, 0, -1):
        for i in range(len(x)):
            fractions[i] = x[i] + term / fractions[i]
