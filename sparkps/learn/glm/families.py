"""The families of generalized linear models. Each has a variance for every mean, a deviance, and a link.

Everything here is for rows of weight 1. A row's *score* is the derivative of minus half its deviance by its margin,
and its *information* is the expected second derivative of half its deviance: the working weight of IRLS.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparkps.errors import DataError, require
from sparkps.jit import Array
from sparkps.kernels.elementary import log
from sparkps.learn.glm.links import Link, Means, PowerLink, link_named, raised

LINKS = {  # Each family's first is its default. "tweedie" takes any power.
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "identity", "log"),
}
_VARIANCE_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "binomial": None}
_LEAST_PREDICTION = 1e-16  # of a family whose means are positive, as in MLlib
_LEAST_MEAN = 1e-150  # while fitting
_GREATEST = float(np.finfo(np.float64).max)


class RowTerms(NamedTuple):
    """What each row adds to the fit."""

    deviances: Array  # infinite where the margin gives no mean that the family allows
    scores: Array
    information: Array
    curvatures: Array  # the second derivative itself where that is always positive, and otherwise the information


@dataclass(frozen=True)
class Family:
    """A family with its link. A label's variance is a multiple of mean ^ `variance_power`, or of mean · (1 − mean)."""

    name: str
    variance_power: float | None  # None for "binomial"
    link: Link

    @staticmethod
    def of(
        name: str, link: str | None = None, variance_power: float = 0.0, link_power: float | None = None
    ) -> "Family":
        """Return the family that MLlib's Params describe. As there, only "tweedie" reads the powers, and not `link`."""
        if name == "tweedie":
            return Family(name, variance_power, PowerLink(1 - variance_power if link_power is None else link_power))
        links = LINKS[name]
        require(link in (None, *links), f"family={name!r} takes the links {', '.join(links)}, and not {link!r}")
        return Family(name, _VARIANCE_POWERS[name], link_named(link or links[0]))

    def to_json(self) -> dict[str, Any]:
        """Return the fields of a saved model that describe it."""
        if isinstance(self.link, PowerLink) and self.name == "tweedie":
            return {"family": self.name, "variancePower": self.variance_power, "linkPower": self.link.exponent}
        return {"family": self.name, "link": self.link.name}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Family":
        """Read what `to_json` wrote."""
        return Family.of(fields["family"], fields.get("link"), fields.get("variancePower", 0), fields.get("linkPower"))

    @property
    def is_least_squares(self) -> bool:
        """Whether the deviance is the sum of the margins' squared errors."""
        return self.variance_power == 0 and self.link == PowerLink(1.0)

    @property
    def has_dispersion(self) -> bool:
        """Whether the multiple in the variance is estimated. Otherwise it is 1."""
        return self.name not in ("binomial", "poisson")

    @property
    def has_edge(self) -> bool:
        """Whether a label may lie at the edge of the means' range, which a margin reaches only in the limit."""
        return (self.variance_power or 0) < 2 and not self.is_least_squares

    @property
    def needs_positive_margins(self) -> bool:
        """Whether a fit must keep every margin above 0."""
        if not isinstance(self.link, PowerLink) or self.link.exponent == 0:
            return False
        return self.variance_power != 0 or abs(self.link.exponent) != 1

    @property
    def has_own_curvature(self) -> bool:
        """Whether the deviance's second derivative differs from the information, and is always positive."""
        power = self.variance_power or 0.0
        return power > 0 and (0 < self._bend < 1 or (self._bend == 1 and power >= 2))

    @property
    def _bend(self) -> float:
        """How far a power link's exponent lies above that of the family's canonical link."""
        if self.variance_power is None or not isinstance(self.link, PowerLink):
            return 0.0
        return self.link.exponent - (1 - self.variance_power)

    def check_labels(self, labels: Array, column: str) -> None:
        """Refuse labels outside the family's range. `column` is their name in the message."""
        power = self.variance_power
        if power == 0:
            return
        if power is None:
            allowed, rule = (labels >= 0) & (labels <= 1), "from 0 to 1"
        elif power < 2:
            allowed, rule = labels >= 0, "of at least 0"
        else:
            allowed, rule = labels > 0, "above 0"
        if not allowed.all():
            family = f"family={self.name!r}" + (f" with variancePower={power:g}" if self.name == "tweedie" else "")
            raise DataError(f"column {column!r} has the label {labels[~allowed][0]:.15g}; {family} needs labels {rule}")

    def events(self, labels: Array) -> list[Array]:
        """Return which labels are above the least possible mean, and which are below the greatest.

        Rows that all lack one of the two have no finite margin that fits them best.
        """
        every = np.ones(len(labels), bool)
        if self.variance_power is None:
            return [labels > 0, labels < 1]
        return [labels != 0 if self.has_edge else every, every]

    def predictions(self, margins: Array) -> Array:
        """Return the means at these margins. One outside the family's range moves to its edge, as in MLlib."""
        with np.errstate(all="ignore"):
            means = np.nan_to_num(self.link.means(margins).values, nan=0.0)
        return np.clip(means, *self.prediction_range)

    @property
    def prediction_range(self) -> tuple[float, float]:
        """The least and the greatest prediction."""
        if self.variance_power == 0:
            return -_GREATEST, _GREATEST
        return _LEAST_PREDICTION, 1 - _LEAST_PREDICTION if self.variance_power is None else _GREATEST

    def scored(self, margins: Array) -> Means:
        """Return the `predictions` at these margins, with the link's slopes."""
        predictions = self.predictions(margins)
        with np.errstate(all="ignore"):
            return Means(predictions, self.link.means(margins).slopes, 1 - predictions)

    def variances(self, means: Means) -> Array:
        """Return the variance at each mean, for a dispersion of 1."""
        if self.variance_power is None:
            return means.values * means.complements
        return raised(means.values, self.variance_power)

    def deviances(self, labels: Array, means: Means) -> Array:
        """Return twice the log-likelihood that each row loses against a mean equal to its label."""
        power = self.variance_power
        mean = means.values
        if power is None:
            return 2 * (_times_log_ratio(labels, mean) + _times_log_ratio(1 - labels, means.complements))
        if power == 0:
            return (labels - mean) ** 2
        if power == 1:
            return 2 * (_times_log_ratio(labels, mean) - (labels - mean))
        if power == 2:
            return 2 * ((labels - mean) / mean - log(labels / mean))
        of_labels = raised(labels, 2 - power) / ((1 - power) * (2 - power))
        return 2 * (of_labels + raised(mean, 1 - power) * (mean / (2 - power) - labels / (1 - power)))

    def terms(self, labels: Array, margins: Array) -> RowTerms:
        """Return what each row adds to the fit at these margins."""
        with np.errstate(all="ignore"):
            means = self.link.means(margins)
            if self.variance_power is None:
                errors = labels * means.complements - (1 - labels) * means.values
                factors = means.slopes / np.maximum(self.variances(means), _LEAST_MEAN * _LEAST_MEAN)
            else:
                if self.variance_power != 0:
                    means = means._replace(values=np.maximum(means.values, _LEAST_MEAN))
                errors = labels - means.values
                factors = means.slopes * raised(means.values, -self.variance_power)
            deviances = self.deviances(labels, means)
            if self.needs_positive_margins:
                deviances[margins <= 0] = math.inf
            curvatures = information = factors * means.slopes
            if self.has_own_curvature:
                curvatures = information * (1 - self._bend + self._bend * labels / means.values)
            return RowTerms(deviances, factors * errors, information, curvatures)


LEAST_SQUARES = Family.of("gaussian")


def _times_log_ratio(labels: Array, means: Array) -> Array:
    """Return label · log(label / mean), which is 0 for a label of 0."""
    return labels * log(np.divide(labels, means, out=np.ones(len(labels)), where=labels > 0))
