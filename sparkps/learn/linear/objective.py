"""What the user asks to have minimized, and its translation into a solver's problem."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.linear import normal
from sparkps.learn.linear.box import GivenBounds
from sparkps.learn.linear.conditioning import Conditioned
from sparkps.learn.linear.gradients import ModelSpec
from sparkps.learn.linear.losses import HuberLoss, LinearLoss, LogisticLoss, SoftmaxLoss, SquaredLoss
from sparkps.learn.linear.prior import partners_of
from sparkps.learn.linear.problem import FirstFactors, Problem
from sparkps.learn.linear.reading import LabelStats


class Factors(NamedTuple):
    """What a factorization machine adds to a linear model."""

    size: int
    deviation: float  # of their first values
    prior: float  # the strength of the `Prior`
    fit_linear: bool
    seed: int


@dataclass(frozen=True)
class Objective:
    """An estimator's Params, as far as they describe the model and its penalty."""

    reg_param: float | None  # None to choose it from the rows
    l1_fraction: float  # the fraction of the penalty that is L1
    standardize: bool | str  # "numbers" leaves categories and missing values as they are
    fit_intercept: bool
    multinomial: bool = False  # even with two classes
    normal_equations: bool = False  # MLlib's penalty then uses biased variances
    factors: Factors | None = None
    as_mllib: bool = True  # whether a constant feature goes unused even where no intercept does its work
    epsilon: float | None = None  # of the Huber loss, if that takes the place of the squared error
    bounds: GivenBounds | None = None

    def model_spec(self, stats: DatasetStats) -> ModelSpec:
        """Return the model's shape and its loss."""
        loss: LinearLoss = LogisticLoss() if stats.classes else SquaredLoss()
        if self.epsilon is not None:
            loss = HuberLoss(self.epsilon)
        outputs = 1
        if self.multinomial or len(stats.classes) > 2:
            loss = SoftmaxLoss()
            outputs = len(stats.classes)
        if self.factors is None:
            return ModelSpec(loss, outputs, 0, self.fit_intercept)
        return ModelSpec(loss, outputs, self.factors.size, self.fit_intercept, self.factors.fit_linear)

    def problem(self, rows: Conditioned, labels: LabelStats, reg_param: float, scaled: bool) -> Problem:
        """Return the problem with this penalty. Its intercepts count from the best constant model."""
        stats = rows.examples.stats
        spec = self.model_spec(stats)
        intercepts, label_unit = spec.loss.first_guess(stats, labels, self.fit_intercept)
        l1 = np.full(spec.columns, reg_param * self.l1_fraction / label_unit)
        l2 = np.full(spec.columns, reg_param * (1 - self.l1_fraction) / self.penalty_unit(stats, labels))
        if spec.factors:  # MLlib's penalty stands against its own loss, in the label's units.
            l2 /= spec.loss.mllib_factor
            l2[spec.outputs :] /= label_unit
        problem = Problem(
            model_spec=spec,
            weight=labels.weight,
            degrees_of_freedom=self._degrees_of_freedom(stats, labels),
            l1=l1,
            l2=l2,
            standardize=bool(self.standardize),
            scaled=scaled,
            label_unit=label_unit,
            base=intercepts / label_unit,
            fits_constants=not (self.fit_intercept or self.as_mllib),
            unusual=rows.unusual,
            numbers=stats.width if self.standardize == "numbers" else None,
            has_amounts=rows.examples.has_amounts,
            has_offsets=labels.shift is not None,
            box=self.bounds and self.bounds.box(stats.classes, spec.outputs, stats.width, rows.unusual.magnitudes),
        )
        if self.factors is None:
            return problem
        first_factors = FirstFactors(0.0, self.factors.deviation, self.factors.seed)
        return problem._replace(first_factors=first_factors, partners=partners_of(rows.examples))

    def penalty_unit(self, stats: DatasetStats, labels: LabelStats) -> float:
        """Return what `regParam` is divided by in the solver's L2 penalty.

        MLlib divides that of least squares by the label's deviation. The Huber loss grows with the label's unit, and
        its penalty with the square of that.
        """
        if self.epsilon is not None:
            return 1 / SquaredLoss().first_guess(stats, labels, self.fit_intercept).label_unit
        if stats.classes or self.factors or not labels.deviation:
            return 1.0
        return labels.deviation * math.sqrt(labels.weight / max(self._degrees_of_freedom(stats, labels), 1e-300))

    def _degrees_of_freedom(self, stats: DatasetStats, labels: LabelStats) -> float:
        biased = self.normal_equations and stats.width <= normal.MAX_FEATURES
        return labels.weight if biased else labels.degrees_of_freedom
