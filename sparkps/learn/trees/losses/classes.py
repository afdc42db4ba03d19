"""The losses of classes."""

from dataclasses import dataclass, field, replace

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels import elementary
from sparkps.learn import metrics
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.losses.base import RowLoss, TrainingRows, register
from sparkps.learn.trees.losses.constants import best_constant


@register
@dataclass(frozen=True)
class Logistic(RowLoss):
    """The log loss of two classes. The margin is the log odds of the second."""

    name = "logistic"
    tolerance_floor = 0.005  # MLlib's log loss is twice ours.

    softmax_factor: float | None = field(default=None, kw_only=True)  # of the hessians, in place of Friedman's

    def for_dataset(self, stats: DatasetStats) -> "Logistic":
        """Return the softmax loss if there are more than two classes."""
        count = len(stats.classes)
        if count == 2:
            return self
        factor = 1.0 if self.softmax_factor is None else self.softmax_factor * (count - 1) / count
        return Softmax(count, first_margin=self.first_margin, hessian_factor=factor)

    def for_rows(self, rows: TrainingRows) -> "Logistic":
        """Return the loss with the constant that any offsets leave, since those may hold the prior already."""
        if self.first_margin is not None or not rows.has_offsets:
            return self
        return replace(self, first_margin=best_constant(self, rows))

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the log odds of the classes' weights."""
        negative, positive = _log_class_weights(rows.stats)
        return np.array([positive - negative])

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write p − label and p · (1 − p), with p the probability of the second class."""
        _logistic(margins[0], labels, out[0, GRADIENT], out[0, HESSIAN])

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        return metrics.log_losses(margins, labels)

    def mllib_factor(self, number: int) -> float:
        """Return 2 and then 4: MLlib's first tree learns ±1, and later ones 4 · (label − probability)."""
        return 2.0 if number == 1 else 4.0


@dataclass(frozen=True)
class Softmax(Logistic):
    """The log loss of more than two classes, with a margin for each. Users ask for it as "logistic"."""

    classes: int

    @property
    def outputs(self) -> int:
        """The number of classes."""
        return self.classes

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the logarithms of the classes' weights."""
        return _log_class_weights(rows.stats)

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write the gradient, and the diagonal of the hessian."""
        _softmax(margins, labels, np.empty(self.classes), out)


def _log_class_weights(stats: DatasetStats) -> Array:
    """Return the logarithm of each class's weight. A class that only validation rows have counts as half a row."""
    half_a_row = 0.5 * sum(stats.class_weights) / stats.rows
    return elementary.log([weight or half_a_row for weight in stats.class_weights])


@kernel
def rough_exp(x: float) -> float:
    """Return e^x for x <= 0, to 1e-5 or better. Unlike libm, it is vectorized, and gives the same bits on any host."""
    y = max(x, -40.0) / 256.0
    series = 1.0 + y + y * y * (1 / 2 + y * (1 / 6) + y * y * (1 / 24 + y * (1 / 120)))
    for _ in range(8):
        series *= series
    return series


@kernel
def _logistic(margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
    for i in range(len(margins)):
        odds = rough_exp(-abs(margins[i]))  # of the less likely class
        likely = 1.0 / (1.0 + odds)
        misclassified = (margins[i] >= 0) != (labels[i] != 0)
        wrong = likely if misclassified else odds * likely  # the probability of the class that the row isn't in
        gradients[i] = -wrong if labels[i] else wrong
        hessians[i] = odds * likely * likely


@kernel
def _softmax(margins: Array, labels: Array, powers: Array, out: Array) -> None:
    classes = len(margins)
    for i in range(margins.shape[1]):
        top = -np.inf
        for c in range(classes):
            powers[c] = margins[c, i]
            top = max(top, powers[c])
        for c in range(classes):
            powers[c] = rough_exp(powers[c] - top)
        total = 0.0
        for c in range(classes):
            total += powers[c]
        for c in range(classes):
            p = powers[c] / total
            out[c, GRADIENT, i] = p - (labels[i] == c)
            # Friedman's factor allows for all margins moving at once.
            out[c, HESSIAN, i] = p * (1.0 - p) * classes / (classes - 1)
