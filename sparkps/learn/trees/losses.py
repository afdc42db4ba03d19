"""The losses that trees minimize, a class for each.

To add one, write a subclass of `Loss` here, decorate it with `@register`, and add its name to the choices
of `lossType` in `sparkps/ml/trees.py`. If it needs a new `LinkFunction`, define that here too: forests then save
and apply it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from sparkps.errors import DataError, require
from sparkps.jit import Array, kernel
from sparkps.kernels import elementary
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees import limits
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.leaves import Leaves, newton_steps
from sparkps.learn.trees.limits import SplitLimits

ParamGetter = Callable[[str], Any]  # returns the value of an estimator's Param, given its name


class LinkFunction(NamedTuple):
    """How a regression's margin relates to its prediction."""

    name: str  # such as "log-link". Saved models hold it, so it must never change.
    inverse: Callable[[Array], Array]  # from margins to predictions; it must pickle


IDENTITY = LinkFunction("identity", np.asarray)


class TrainingRows(Protocol):
    """What a loss can ask about the training rows.

    Each method is a collective: all workers must call it, and all get the same answer, whatever the
    partitioning.
    """

    stats: DatasetStats
    nearest_label: float  # for a loss that scales its labels: the point of their range that is nearest to zero

    def mean_label(self) -> float:
        """Return the weighted mean of the labels, each rounded to float32 first."""

    def mean_absolute_residual(self) -> float:
        """Return the weighted mean distance between the labels and the margins."""

    def newton_step(self, margin: float) -> float:
        """Return the step that Newton's method takes from a margin that all rows share."""

    def residual_quantile(self, margin: float, alpha: float) -> float:
        """Return the weighted quantile of the labels less a margin that all rows share."""

    def leaf_quantiles(self, leaves: Leaves, alpha: float) -> Array:
        """Return the weighted quantile of the residuals in each leaf."""


@dataclass(frozen=True)
class Loss(ABC):
    """A loss of the margin and the label. A subclass needs a `name` and the three abstract methods."""

    name: ClassVar[str]  # its value of `lossType`
    link: ClassVar[LinkFunction] = IDENTITY  # for regression; a `Predictor` turns margins into probabilities itself
    allowed_labels: ClassVar[str] = "finite"  # what `allows` takes, in words
    tolerance_floor: ClassVar[float] = 0.01  # `validationTol` is a fraction of the loss or of this, as in MLlib

    # A loss whose trees merely scale with the labels can have those divided by a power of two, so that
    # labels of any size fit float32. It then states the powers of the label's unit that its gradient and
    # its value have.
    scales_labels: ClassVar[bool] = False
    gradient_power: ClassVar[int] = 0
    value_power: ClassVar[int] = 0

    @classmethod
    def from_params(cls, get: ParamGetter) -> "Loss":
        """Return the loss that an estimator's Params describe."""
        return cls()

    @property
    def outputs(self) -> int:
        """The number of margins that a row has, which is also the number of trees in a round."""
        return 1

    @property
    def row_hessian(self) -> float:
        """A row's usual hessian in a regression, by which the default penalty and limits are scaled."""
        return 1.0

    @property
    def max_step(self) -> float:
        """The greatest size of a leaf's value before `stepSize` shrinks it, unless the user sets another."""
        return np.inf

    @abstractmethod
    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the best constant margin for each output."""

    @abstractmethod
    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write the unweighted derivatives by the margins, (outputs, rows), to `out`, (outputs, 2, rows).

        `out` is float32, and its second axis has the GRADIENT and the HESSIAN.
        """

    @abstractmethod
    def metric(self, margins: Array, labels: Array) -> Array:
        """Return each row's loss. The mean is reported, and decides when to stop early."""

    def leaf_values(self, leaves: Leaves, rows: TrainingRows) -> Array:
        """Return the best value for each leaf of a new tree, before `stepSize` shrinks it."""
        return newton_steps(leaves)

    def allows(self, labels: Array) -> Array:
        """Return which of the labels this loss is defined for."""
        return np.isfinite(labels)

    def check_labels(self, labels: Array, column: str) -> None:
        """Raise a DataError if a label isn't allowed."""
        allowed = self.allows(labels)
        if not allowed.all():
            raise DataError(
                f"column {column!r} has the label {labels[~allowed][0]:g}; "
                f"with lossType={self.name!r}, labels must be {self.allowed_labels}"
            )

    def for_dataset(self, stats: DatasetStats) -> "Loss":
        """Return the loss to train with, once the classes are known."""
        return self

    def for_round(self, number: int, rows: TrainingRows) -> "Loss":
        """Return the loss whose derivatives the trees of round `number` learn from. Rounds count from 1."""
        return self

    def default_limits(self, usual: SplitLimits, stats: DatasetStats, number: int) -> SplitLimits:
        """Return the limits on the splits of round `number`, if `minChildWeight` isn't set."""
        return usual

    def mllib_factor(self, number: int) -> float:
        """Return the size of MLlib's targets in round `number`, as a multiple of our gradients, for `minInfoGain`."""
        return 1.0


LOSSES: dict[str, type[Loss]] = {}
LINKS: dict[str, LinkFunction] = {}  # all but the identity, which saved models don't name
_LossClass = TypeVar("_LossClass", bound=type[Loss])


def register(loss: _LossClass) -> _LossClass:
    """Make a loss known by its name, and its link known to readers of saved models."""
    LOSSES[loss.name] = loss
    if loss.link != IDENTITY:
        LINKS[loss.link.name] = loss.link
    return loss


def loss_named(name: str, get: ParamGetter) -> Loss:
    """Return the registered loss of this name, with the Params that it takes."""
    require(name in LOSSES, f"trees have no loss {name!r}; they have {', '.join(map(repr, LOSSES))}")
    return LOSSES[name].from_params(get)


@register
class Squared(Loss):
    """The squared error. Its derivatives are those of half of it."""

    name = "squared"
    scales_labels = True
    gradient_power = 1
    value_power = 2

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the mean label."""
        mean = rows.nearest_label
        for _ in range(2):  # Sums are of float32, so a second pass corrects the first.
            mean += rows.newton_step(mean)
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
class Quantile(Loss):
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
    def from_params(cls, get: ParamGetter) -> Loss:
        """Return the loss for `quantileAlpha`."""
        return cls(get("quantileAlpha"))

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

    def for_round(self, number: int, rows: TrainingRows) -> Loss:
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
    def from_params(cls, get: ParamGetter) -> Loss:
        """Return the loss, whatever `quantileAlpha` is."""
        return cls(alpha=0.5)

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the absolute residuals."""
        return np.abs(labels - margins[0])


@register
class Logistic(Loss):
    """The log loss of two classes. The margin is the log odds of the second."""

    name = "logistic"
    tolerance_floor = 0.005  # MLlib's log loss is twice ours.

    def for_dataset(self, stats: DatasetStats) -> Loss:
        """Return the softmax loss if there are more than two classes."""
        return Softmax(len(stats.classes)) if len(stats.classes) > 2 else self

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return the log odds of the classes' weights."""
        negative, positive = _log_class_weights(rows.stats)
        return np.array([positive - negative])

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write p − label and p · (1 − p), with p the probability of the second class."""
        _logistic(margins[0], labels, out[0, GRADIENT], out[0, HESSIAN])

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        return elementary.softplus(np.where(labels, -margins[0], margins[0]))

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

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the log losses."""
        shifted = margins - margins.max(axis=0)
        totals = sum(elementary.exp(shifted))  # class by class, since numpy's order would depend on the rows' number
        return elementary.log(totals) - shifted[labels, np.arange(len(labels))]


def _log_class_weights(stats: DatasetStats) -> Array:
    """Return the logarithm of each class's weight. A class that only validation rows have counts as half a row."""
    half_a_row = 0.5 * sum(stats.class_weights) / stats.rows
    return elementary.log([weight or half_a_row for weight in stats.class_weights])


@kernel
def _exp(x: float) -> float:
    """Return e^x for x <= 0, to 1e-5 or better. Unlike libm, it is vectorized, and gives the same bits on any host."""
    y = max(x, -40.0) / 256.0
    series = 1.0 + y + y * y * (1 / 2 + y * (1 / 6) + y * y * (1 / 24 + y * (1 / 120)))
    for _ in range(8):
        series *= series
    return series


@kernel
def _logistic(margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
    for i in range(len(margins)):
        odds = _exp(-abs(margins[i]))  # of the less likely class
        likely = 1.0 / (1.0 + odds)
        misclassified = (margins[i] >= 0) != (labels[i] != 0)
        wrong = likely if misclassified else odds * likely  # the probability of the class that the row isn't in
        gradients[i] = -wrong if labels[i] else wrong
        hessians[i] = odds * likely * likely


@kernel
def _pinball(margins: Array, labels: Array, alpha: float, ramp: float, gradients: Array) -> None:
    """Write the quantile loss's gradients. That of a row whose margin equals its label is 0."""
    ramp = max(ramp, 1e-300)
    for i in range(len(margins)):
        excess = margins[i] - labels[i]
        size = min(abs(excess), ramp) / ramp
        gradients[i] = size * (1 - alpha if excess > 0 else -alpha)


@kernel
def _softmax(margins: Array, labels: Array, powers: Array, out: Array) -> None:
    classes = len(margins)
    for i in range(margins.shape[1]):
        top = -np.inf
        for c in range(classes):
            powers[c] = margins[c, i]
            top = max(top, powers[c])
        for c in range(classes):
            powers[c] = _exp(powers[c] - top)
        total = 0.0
        for c in range(classes):
            total += powers[c]
        for c in range(classes):
            p = powers[c] / total
            out[c, GRADIENT, i] = p - (labels[i] == c)
            # Friedman's factor allows for all margins moving at once.
            out[c, HESSIAN, i] = p * (1.0 - p) * classes / (classes - 1)
