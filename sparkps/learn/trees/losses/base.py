"""What a loss of trees is, what it can ask about the rows, and the registry of losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from sparkps.errors import DataError, require
from sparkps.jit import Array
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees.leaves import Leaves, newton_steps
from sparkps.learn.trees.limits import SplitLimits

ParamGetter = Callable[[str], Any]  # returns the value of an estimator's Param, given its name
Self = TypeVar("Self", bound="Loss")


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
    label: str  # the column's name
    has_offsets: bool
    nearest_label: float  # for a loss that scales its labels: the point of their range that is nearest to zero

    def in_training_unit(self, value: float) -> float:
        """Return a value of the label as a loss that scales its labels sees it. This one is no collective."""

    def mean_of(self, term: Callable[[Array, Array], Array]) -> float:
        """Return the weighted mean of a function of the margins, (outputs, rows), and the labels."""

    def median_absolute_residual(self) -> float:
        """Return the weighted median of the distances above 0 between the labels and the margins, to within 12%."""

    def mean_absolute_residual(self) -> float:
        """Return the weighted mean distance between the labels and the margins."""

    def derivative_sums(self, margin: float) -> tuple[float, float]:
        """Return the sums of the gradients and of the hessians, with this margin added to each row's offset."""

    def residual_quantile(self, margin: float, alpha: float) -> float:
        """Return the weighted quantile of the labels less a margin that all rows share."""

    def leaf_quantiles(self, leaves: Leaves, alpha: float) -> Array:
        """Return the weighted quantile of the residuals in each leaf."""

    def leaf_clipped_means(self, leaves: Leaves, centres: Array, limit: float) -> Array:
        """Return each leaf's weighted mean of the residuals less its centre, each held within ±`limit`."""


@dataclass(frozen=True)
class Loss(ABC):
    """What trees minimize, as far as building a tree depends on that."""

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

    first_margin: float | None = field(default=None, kw_only=True)  # in place of `first_guess`, in the label's unit
    hessian_factor: float = field(default=1.0, kw_only=True)  # by which all hessians are multiplied

    @classmethod
    def from_params(cls: type[Self], get: ParamGetter) -> Self:
        """Return the loss that an estimator's Params describe."""
        return cls()

    @property
    def outputs(self) -> int:
        """The number of margins that a row has, which is also the number of trees in a round."""
        return 1

    @property
    def target(self) -> str:
        """What the loss learns of the label, in words. Saved models hold it, so it must never change."""
        return "mean"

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

    def check_offsets(self, offsets: Array, column: str) -> None:  # noqa: B027
        """Raise a DataError if a finite offset isn't allowed. By default all are."""

    def for_dataset(self: Self, stats: DatasetStats) -> Self:
        """Return the loss to train with, once the classes are known."""
        return self

    def for_rows(self: Self, rows: TrainingRows) -> Self:
        """Return the loss to train with, given the rows. It may ask only for means, at margins that are the offsets."""
        return self

    def at_first_guess(self: Self, rows: TrainingRows) -> Self:
        """Return the loss to report, given the rows with their first margins."""
        return self

    def for_round(self: Self, number: int, rows: TrainingRows) -> Self:
        """Return the loss whose derivatives the trees of round `number` learn from. Rounds count from 1."""
        return self

    def default_limits(self, usual: SplitLimits, stats: DatasetStats, number: int) -> SplitLimits:
        """Return the limits on the splits of round `number`, if `minChildWeight` isn't set."""
        return usual

    def mllib_factor(self, number: int) -> float:
        """Return the size of MLlib's targets in round `number`, as a multiple of our gradients, for `minInfoGain`."""
        return 1.0


class RowLoss(Loss):
    """A loss of one row's margins and label. A subclass needs a `name`, `first_guess` and these two methods."""

    @abstractmethod
    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write the unweighted derivatives by the margins, (outputs, rows), to `out`, (outputs, 2, rows).

        `out` is float32, and its second axis has the GRADIENT and the HESSIAN.
        """

    @abstractmethod
    def metric(self, margins: Array, labels: Array) -> Array:
        """Return each row's loss. The mean is reported, and decides when to stop early."""


LOSSES: dict[str, type[RowLoss]] = {}
LINKS: dict[str, LinkFunction] = {}  # all but the identity, which saved models don't name
_LossClass = TypeVar("_LossClass", bound=type[RowLoss])


def register(loss: _LossClass) -> _LossClass:
    """Make a loss known by its name, and its link known to readers of saved models."""
    LOSSES[loss.name] = loss
    if loss.link != IDENTITY:
        LINKS[loss.link.name] = loss.link
    return loss


def loss_named(name: str, get: ParamGetter) -> RowLoss:
    """Return the registered loss of this name, with the Params that it takes."""
    require(name in LOSSES, f"trees have no loss {name!r}; they have {', '.join(map(repr, LOSSES))}")
    return LOSSES[name].from_params(get)
