"""The losses of a residual: the label less the margin."""

from dataclasses import dataclass, replace

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees import limits
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.leaves import Leaves
from sparkps.learn.trees.limits import SplitLimits
from sparkps.learn.trees.losses.base import ParamGetter, RowLoss, TrainingRows, register

_DELTAS_A_MEDIAN = 2.0  # of the residuals' sizes. With normal noise that is 1.35 deviations, which is 95% efficient.


@register
class Squared(RowLoss):
    """The squared error. Its derivatives are those of half of it."""

    name = "squared"
    scales_labels = True
    gradient_power = 1
    value_power = 2

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the mean label."""
        mean = rows.nearest_label
        for _ in range(2):  # Sums are of float32, so a second pass corrects the first.
            gradient, hessian = rows.derivative_sums(mean)
            mean -= gradient / hessian
        return np.array([mean])

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write margin − label, and 1."""
        with np.errstate(over="ignore"):
            np.subtract(margins[0], labels, out=out[0, GRADIENT], casting="same_kind")
        out[0, HESSIAN] = 1

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the squared residuals."""
        return (labels - margins[0]) ** 2

    def mllib_factor(self, number: int) -> float:
        """Return 1 and then 2: MLlib's first tree learns the label, and later ones 2 · residual."""
        return 1.0 if number == 1 else 2.0


@register
@dataclass(frozen=True)
class Quantile(RowLoss):
    """The pinball loss, which is least at the quantile `alpha`. It has no curvature.

    Its gradient is only a sign. Signs can't tell rows that are nearly met from rows that are far off on the
    same side, and a leaf that has both only creeps up to the former. So every second round has a *ramp*:
    there the gradient grows with the residual, up to the residuals' mean size. The other rounds keep to
    signs, which lead to the true quantile.
    """

    name = "quantile"
    scales_labels = True
    value_power = 1

    alpha: float = 0.5
    ramp: float = 0.0  # the residual at which the gradient reaches its full size

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Quantile":
        """Return the loss for `quantileAlpha`."""
        return cls(get("quantileAlpha"))

    @property
    def target(self) -> str:
        """The quantile."""
        return f"quantile {self.alpha:g}"

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the labels' quantile."""
        quantile = rows.nearest_label
        for _ in range(2):  # Residuals are float32, so a second pass corrects the first.
            quantile += rows.residual_quantile(quantile, self.alpha)
        return np.array([quantile])

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write the gradient, and 1 in place of the hessian."""
        _pinball(margins[0], labels, self.alpha, self.ramp, out[0, GRADIENT])
        out[0, HESSIAN] = 1

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the pinball losses."""
        residuals = labels - margins[0]
        return np.maximum(self.alpha * residuals, (self.alpha - 1) * residuals)

    def leaf_values(self, leaves: Leaves, rows: TrainingRows) -> Array:
        """Return the quantile of each leaf's residuals."""
        return rows.leaf_quantiles(leaves, self.alpha)

    def for_round(self, number: int, rows: TrainingRows) -> "Quantile":
        """Return the loss with a ramp, in every second round."""
        return replace(self, ramp=rows.mean_absolute_residual()) if self._has_ramp(number) else self

    def default_limits(self, usual: SplitLimits, stats: DatasetStats, number: int) -> SplitLimits:
        """Ask for more rows on each side in a round with a ramp."""
        return limits.with_ramp(usual, stats, self.alpha) if self._has_ramp(number) else usual

    def mllib_factor(self, number: int) -> float:
        """Return 2: MLlib's trees learn the residual's sign."""
        return 2.0

    @staticmethod
    def _has_ramp(number: int) -> bool:
        return number % 2 == 0


@register
class Absolute(Quantile):
    """The absolute error, which trains as the quantile loss for the median."""

    name = "absolute"

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Absolute":
        """Return the loss, whatever `quantileAlpha` is."""
        return cls(alpha=0.5)

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the absolute residuals."""
        return np.abs(labels - margins[0])


@register
@dataclass(frozen=True)
class Huber(Quantile):
    """Half the squared error up to a residual of `delta`, and linear beyond that.

    Splits follow the clipped residuals. A leaf's minimum lies within `delta` of its median, which therefore brings far
    rows near in one step. Without a `delta`, each round takes one from the residuals. The first measures the loss.
    """

    name = "huber"
    value_power = 2

    delta: float | None = None  # in the label's unit, until `for_rows` has converted it
    measuring_delta: float = 0.0

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Huber":
        """Return the loss for `huberDelta`."""
        return cls(delta=get("huberDelta"), measuring_delta=get("huberDelta") or 0.0)

    @property
    def target(self) -> str:
        """The mean, but for outliers."""
        return "robust mean"

    def for_rows(self, rows: TrainingRows) -> "Huber":
        """Return the loss with its delta in the unit of training."""
        if self.delta is not None:
            delta = rows.in_training_unit(self.delta)
            return replace(self, delta=delta, measuring_delta=delta)
        return self

    def for_round(self, number: int, rows: TrainingRows) -> "Huber":
        """Return the loss whose gradients reach their full size at the round's delta."""
        return replace(self, ramp=self._delta_for(rows))

    def at_first_guess(self, rows: TrainingRows) -> "Huber":
        """Return the loss with the delta that measures it."""
        return replace(self, measuring_delta=self._delta_for(rows))

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the Huber losses."""
        sizes = np.abs(labels - margins[0])
        clipped = np.minimum(sizes, self.measuring_delta)
        return clipped * (sizes - clipped / 2)

    def leaf_values(self, leaves: Leaves, rows: TrainingRows) -> Array:
        """Return one step towards each leaf's minimum, from the nearest point within delta of its median."""
        delta = self._delta_for(rows)
        medians = rows.leaf_quantiles(leaves, 0.5)
        starts = medians - np.clip(medians, -delta, delta)
        return starts + rows.leaf_clipped_means(leaves, starts, delta)

    def _delta_for(self, rows: TrainingRows) -> float:
        return self.delta or _DELTAS_A_MEDIAN * rows.median_absolute_residual()

    @staticmethod
    def _has_ramp(number: int) -> bool:
        return True


@kernel
def _pinball(margins: Array, labels: Array, alpha: float, ramp: float, gradients: Array) -> None:
    """Write the quantile loss's gradients. That of a row whose margin equals its label is 0."""
    ramp = max(ramp, 1e-300)
    for i in range(len(margins)):
        excess = margins[i] - labels[i]
        size = min(abs(excess), ramp) / ramp
        gradients[i] = size * (1 - alpha if excess > 0 else -alpha)
