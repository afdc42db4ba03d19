"""The losses of linear models and factorization machines, a class for each.

The kernels in `gradients.py` compute the rows' losses between their margins and their gradient, and can't
call a method. So a loss of one margin also has a `code`, which picks its `Formula` in `to_errors`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.elementary import exp, log, scalar_exp, scalar_log1p, softplus
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.linear.reading import LabelStats
from sparkps.learn.predictor import probabilities

_SQUARED, _LOGISTIC, _HUBER, _SOFTMAX = range(4)


class Formula(NamedTuple):
    """A loss of one margin, as the kernels take it."""

    code: int
    epsilon: float = 0.0  # This and the rest are for the Huber loss.
    scale: float = 1.0
    scale_gradient: Array = np.zeros(1)  # to which `to_errors` adds the derivative of the summed loss by the scale


class ConstantModel(NamedTuple):
    """The best model that uses no feature."""

    intercepts: Array
    label_unit: float = 1.0  # by which labels are divided, so that this model's errors have a size of about 1


@dataclass(frozen=True)
class LinearLoss(ABC):
    """A loss of a row's margins and its label."""

    name: ClassVar[str]  # in a saved curvature
    code: ClassVar[int]  # for `to_errors`
    classifies: ClassVar[bool]  # whether labels are positions among classes
    quadratic: ClassVar[bool] = False  # whether the curvature is the same at every margin
    greatest_curvature: ClassVar[float]
    mllib_factor: ClassVar[float] = 1.0  # the loss of MLlib's factorization machines, as a multiple of this one
    fits_scale: ClassVar[bool] = False  # whether it has a scale, which is fitted with the coefficients
    label_power: ClassVar[int] = 2  # of the label's unit, which the loss has

    def formula(self) -> Formula:
        """Return the loss for one pass of the kernels."""
        return Formula(self.code)

    def with_scale(self, scale: float) -> "LinearLoss":
        """Return the loss with another scale, if it `fits_scale`."""
        return self

    @abstractmethod
    def first_guess(self, stats: DatasetStats, labels: LabelStats, fit_intercept: bool) -> ConstantModel:
        """Return the model from which the intercepts count."""

    @abstractmethod
    def values(self, margins: Array, labels: Array) -> Array:
        """Return each row's loss, given `margins` of shape (rows, outputs)."""

    @abstractmethod
    def curvatures(self, margins: Array) -> Array:
        """Return the loss's second derivative by each margin."""


class SquaredLoss(LinearLoss):
    """Half the squared error."""

    name = "squaredError"
    code = _SQUARED
    classifies = False
    quadratic = True
    greatest_curvature = 1.0
    mllib_factor = 2.0

    def first_guess(self, stats: DatasetStats, labels: LabelStats, fit_intercept: bool) -> ConstantModel:
        """Return the mean label, and the root mean square of the errors that it leaves."""
        intercept = labels.mean if fit_intercept else 0.0
        return ConstantModel(np.array([intercept]), math.hypot(labels.deviation, labels.mean - intercept) or 1.0)

    def values(self, margins: Array, labels: Array) -> Array:
        """Return half of each squared error."""
        return (margins[:, 0] - labels) ** 2 / 2

    def curvatures(self, margins: Array) -> Array:
        """Return ones."""
        return np.ones(margins.shape)


@dataclass(frozen=True)
class HuberLoss(SquaredLoss):
    """Huber's loss with a scale σ (Owen, 2007), as MLlib has it: σ/2 · (1 + H(error / σ)).

    H(z) is z² within `epsilon` of 0, and 2ε·|z| − ε² beyond. The loss is convex in the margin and the scale together.
    It takes the squared loss's first guess, from robust statistics, and its curvature, which is this one's greatest.
    """

    epsilon: float
    scale: float = 1.0

    name = "huber"
    code = _HUBER
    quadratic = False
    fits_scale = True
    label_power = 1

    def formula(self) -> Formula:
        """Return the loss for one pass of the kernels."""
        return Formula(self.code, self.epsilon, self.scale, np.zeros(1))

    def with_scale(self, scale: float) -> "HuberLoss":
        """Return the loss with another scale."""
        return replace(self, scale=scale)

    def values(self, margins: Array, labels: Array) -> Array:
        """Return each row's loss at this scale."""
        errors = margins[:, 0] - labels
        slopes = np.clip(errors / self.scale, -self.epsilon, self.epsilon)
        return self.scale * (1 - slopes**2) / 2 + slopes * errors


class LogisticLoss(LinearLoss):
    """The log loss of two classes. The margin is the log odds of the second."""

    name = "logistic"
    code = _LOGISTIC
    classifies = True
    greatest_curvature = 0.25

    def first_guess(self, stats: DatasetStats, labels: LabelStats, fit_intercept: bool) -> ConstantModel:
        """Return the log odds of the classes' weights, shifted for any offsets."""
        log_odds = np.diff(_log_class_weights(stats)) + (labels.shift or 0.0)
        return ConstantModel(log_odds if fit_intercept else np.zeros(1))

    def values(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        return softplus(np.where(labels, -margins[:, 0], margins[:, 0]))

    def curvatures(self, margins: Array) -> Array:
        """Return p · (1 − p), with p the probability of the second class."""
        second = probabilities(margins)[:, 1:]
        return second * (1 - second)


class SoftmaxLoss(LinearLoss):
    """The log loss with a margin for each class. It has a kernel of its own, in place of `to_errors`."""

    name = "softmax"
    code = _SOFTMAX
    classifies = True
    greatest_curvature = 0.25

    def first_guess(self, stats: DatasetStats, labels: LabelStats, fit_intercept: bool) -> ConstantModel:
        """Return the logarithms of the classes' weights, centred."""
        logs = _log_class_weights(stats)
        return ConstantModel(logs - logs.mean() if fit_intercept else np.zeros(len(logs)))

    def values(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        shifted = margins - margins.max(axis=1, keepdims=True)
        return log(exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels.astype(np.int64)]

    def curvatures(self, margins: Array) -> Array:
        """Return p · (1 − p) for each class's probability p."""
        each = probabilities(margins)
        return each * (1 - each)


def _log_class_weights(stats: DatasetStats) -> Array:
    """Return the logarithm of each class's weight, to which half a row is added to keep it finite."""
    half_a_row = 0.5 * sum(stats.class_weights) / stats.rows
    return log(np.array(stats.class_weights) + half_a_row)


@kernel
def to_errors(formula: Formula, work: Array, labels: Array, weights: Array, losses: Array) -> tuple[float, float]:
    """Replace each margin in `work` by the derivative of its row's weighted loss. `losses` is scratch.

    Return the sums of the losses and of those derivatives. Sums have their own loop, so the others are vectorized.
    """
    if formula.code == _SQUARED:
        for i in range(len(work)):
            residual = work[i] - labels[i]
            work[i] = weights[i] * residual
            losses[i] = 0.5 * residual * work[i]
    elif formula.code == _HUBER:
        by_scale = 0.0
        for i in range(len(work)):
            residual = work[i] - labels[i]
            slope = min(max(residual / formula.scale, -formula.epsilon), formula.epsilon)
            own_by_scale = 0.5 * weights[i] * (1 - slope * slope)
            work[i] = weights[i] * slope
            losses[i] = own_by_scale * formula.scale + work[i] * residual
            by_scale += own_by_scale
        formula.scale_gradient[0] += by_scale
    else:
        for i in range(len(work)):
            margin = work[i]
            odds = scalar_exp(-abs(margin))  # of the less likely class
            probability = (1.0 if margin >= 0 else odds) / (1.0 + odds)
            work[i] = weights[i] * (probability - labels[i])
            losses[i] = weights[i] * (scalar_log1p(odds) + max(-margin if labels[i] else margin, 0.0))
    total = errors = 0.0
    for i in range(len(work)):
        total += losses[i]
        errors += work[i]
    return total, errors
