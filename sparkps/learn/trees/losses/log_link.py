"""The losses of counts and amounts, whose prediction is the exponential of the margin."""

from dataclasses import dataclass, replace

import numpy as np

from sparkps.errors import DataError
from sparkps.jit import Array, kernel
from sparkps.kernels import elementary
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.losses.base import LinkFunction, ParamGetter, RowLoss, TrainingRows, register

LOG = LinkFunction("log-link", elementary.exp)
_GREATEST_OFFSET = 60.0  # in size; the exponential of a greater one is close to the end of float32
_MAX_STEP = (
    2.0  # Newton's step grows with the ratio of the labels to the predictions, though their logarithm is wanted.
)
_NOISY_FRACTION = 0.005  # of the rows: the most that the defaults count as one row, however noisy the labels are


@register
@dataclass(frozen=True)
class Tweedie(RowLoss):
    """The deviance of labels whose variance is the `power` of their mean: from 1, for counts, to 2."""

    name = "tweedie"
    link = LOG
    allowed_labels = "at least 0"
    tolerance_floor = 0.0  # The deviance has the label's unit, to some power.

    power: float = 1.5
    base: float = 0.0  # the best constant margin
    dispersion: float = 1.0  # the hessians of as many rows as it takes for their noise to equal their mean

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Tweedie":
        """Return the loss for `variancePower`."""
        return cls(get("variancePower"))

    @property
    def row_hessian(self) -> float:
        """The dispersion, so that the defaults ask for more rows where claims are rare."""
        return self.dispersion

    @property
    def max_step(self) -> float:
        """A step that changes a prediction about sevenfold."""
        return _MAX_STEP

    def allows(self, labels: Array) -> Array:
        """Return which labels aren't negative. At a power of 2, they must be positive."""
        return labels > 0 if self.power == 2 else labels >= 0

    def check_labels(self, labels: Array, column: str) -> None:
        """Raise a DataError if a label isn't allowed."""
        if self.power == 2 and not labels.all():
            raise DataError(
                f"column {column!r} has the label 0; the gamma loss takes only labels above 0, "
                "and 'tweedie' with a variancePower below 2 takes zeros too"
            )
        super().check_labels(labels, column)

    def check_offsets(self, offsets: Array, column: str) -> None:
        """Raise a DataError for an offset that can't be a logarithm."""
        if (far := np.abs(offsets) > _GREATEST_OFFSET).any():
            raise DataError(
                f"column {column!r} has the offset {offsets[far][0]:g}; with lossType={self.name!r} it is added to the "
                "logarithm of the prediction, so give the logarithm of the exposure"
            )

    def for_rows(self, rows: TrainingRows) -> "Tweedie":
        """Return the loss with the best constant margin, and the dispersion around that."""
        power = self.power
        observed = rows.mean_of(lambda offsets, labels: labels * elementary.exp((1 - power) * offsets[0]))
        expected = rows.mean_of(lambda offsets, labels: elementary.exp((2 - power) * offsets[0]))
        if not observed and self.first_margin is not None:  # An initial model says what these rows can't.
            observed = expected * float(elementary.exp(self.first_margin))
        if not 0 < observed < np.inf:
            cause = "too large; scale it down" if observed else "0 in every row, so it has no logarithm to learn"
            raise DataError(f"column {rows.label!r} is {cause}")
        base = float(elementary.log(observed / expected))
        hessian = expected * float(elementary.exp((2 - power) * base))

        def relative_squares(offsets: Array, labels: Array) -> Array:
            out = np.empty((1, 2, len(labels)), np.float32)
            self.derivatives(offsets + base, labels, out)
            return (out[0, GRADIENT].astype(np.float64) / hessian) ** 2

        noisy_rows = min(rows.mean_of(relative_squares), _NOISY_FRACTION * rows.stats.rows)
        return replace(self, base=base, dispersion=hessian * max(noisy_rows, 1.0))

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the constant at which the gradients sum to 0."""
        return np.array([self.base])

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write those of half the deviance."""
        if self.power == 1:
            _poisson(margins[0], labels, out[0, GRADIENT], out[0, HESSIAN])
        else:
            _tweedie(margins[0], labels, self.power, out[0, GRADIENT], out[0, HESSIAN])

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the deviances."""
        power = self.power
        log_ratios = elementary.log(np.where(labels > 0, labels, 1.0)) - margins[0]
        means = elementary.exp(margins[0])
        if power == 1:
            return 2 * (labels * log_ratios - labels + means)
        if power == 2:
            return 2 * (labels / means - 1 - log_ratios)
        saturated = elementary.power(labels, 2 - power) / ((1 - power) * (2 - power))
        return 2 * (saturated - elementary.exp((1 - power) * margins[0]) * (labels / (1 - power) - means / (2 - power)))


@register
class Poisson(Tweedie):
    """The deviance of counts."""

    name = "poisson"

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Poisson":
        """Return the loss, whatever `variancePower` is."""
        return cls(1.0)


@register
class Gamma(Tweedie):
    """The deviance of positive amounts whose deviation is proportional to their mean."""

    name = "gamma"
    allowed_labels = "above 0"

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Gamma":
        """Return the loss, whatever `variancePower` is."""
        return cls(2.0)


@kernel
def _poisson(margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
    for i in range(len(margins)):
        mean = elementary.scalar_exp(margins[i])
        gradients[i] = mean - labels[i]
        hessians[i] = mean


@kernel
def _tweedie(margins: Array, labels: Array, power: float, gradients: Array, hessians: Array) -> None:
    for i in range(len(margins)):
        observed = labels[i] * elementary.scalar_exp((1 - power) * margins[i])
        expected = elementary.scalar_exp((2 - power) * margins[i])
        gradients[i] = expected - observed
        hessians[i] = (2 - power) * expected + (power - 1) * observed
