"""The losses of linear models and factorization machines, a class for each.

The kernels in `gradients.py` compute the rows' losses between their margins and their gradient, and can't
call a method. So a loss of one margin also has a `code`, which picks its formula in `to_errors`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.elementary import exp, log, scalar_exp, scalar_log1p, softplus
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.linear.reading import LabelStats
from sparkps.learn.predictor import probabilities

_SQUARED, _LOGISTIC = range(2)


class ConstantModel(NamedTuple):
    """The best model that uses no feature."""

    intercepts: Array
    label_unit: float = 1.0  # by which labels are divided, so that this model's errors have a size of about 1


@dataclass(frozen=True)
class LinearLoss(ABC):
    """A loss of a row's margins and its label."""

    code: ClassVar[int]  # for `to_errors`
    classifies: ClassVar[bool]  # whether labels are positions among classes
    quadratic: ClassVar[bool] = False  # whether the curvature is the same at every margin
    greatest_curvature: ClassVar[float]
    mllib_factor: ClassVar[float] = 1.0  # the loss of MLlib's factorization machines, as a multiple of this one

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


class LogisticLoss(LinearLoss):
    """The log loss of two classes. The margin is the log odds of the second."""

    code = _LOGISTIC
    classifies = True
    greatest_curvature = 0.25

    def first_guess(self, stats: DatasetStats, labels: LabelStats, fit_intercept: bool) -> ConstantModel:
        """Return the log odds of the classes' weights."""
        return ConstantModel(np.diff(_log_class_weights(stats)) if fit_intercept else np.zeros(1))

    def values(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        return softplus(np.where(labels, -margins[:, 0], margins[:, 0]))

    def curvatures(self, margins: Array) -> Array:
        """Return p · (1 − p), with p the probability of the second class."""
        second = probabilities(margins)[:, 1:]
        return second * (1 - second)


class SoftmaxLoss(LinearLoss):
    """The log loss with a margin for each class. It has a kernel of its own, and so no `code`."""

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
def to_errors(code: int, work: Array, labels: Array, weights: Array, losses: Array) -> tuple[float, float]:
    """Replace each margin in `work` by the derivative of its row's weighted loss. `losses` is scratch.

    Return the sums of the losses and of those derivatives. Sums have their own loop, so the others are vectorized.
    """
    if code == _SQUARED:
        for i in range(len(work)):
            residual = work[i] - labels[i]
            work[i] = weights[i] * residual
            losses[i] = 0.5 * residual * work[i]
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
