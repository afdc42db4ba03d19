"""A model's quality on a DataFrame, under the names of MLlib's summaries. Each figure is computed when first read."""

import html
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.ml.evaluation.ranking import NDCGEvaluator
from sparkps.ml.scores.confusion import ClassScores
from sparkps.ml.scores.curves import CurveScores
from sparkps.ml.scores.residuals import RegressionScores
from sparkps.ml.scores.rows import LabelledRows
from sparkps.ml.standard_errors import CoefficientStatistics, Penalty, coefficient_statistics
from sparkps.report.summary import TrainingSummary
from sparkps.spark.data import frame_columns


class Evaluation(ClassScores, CurveScores, RegressionScores):
    """A model's quality on some rows, as `model.evaluate` returns it.

    Rows are weighted if they have the model's weight column. Each figure runs Spark jobs when it is first read. One
    that doesn't suit the model, such as a regression's `accuracy`, raises an ArgumentError.
    """


class FitSummary(LabelledRows, TrainingSummary):
    """A fit's summary, with the model and its training rows. Validation rows aren't among those."""

    def __init__(self, summary: TrainingSummary, model: Any, rows: DataFrame) -> None:
        vars(self).update(vars(summary))
        super().__init__(model, rows)

    def _frame(self) -> DataFrame:
        rows = super()._frame()
        param = "validationIndicatorCol"
        if not self._fitted.getOrDefault(param):
            return rows
        indicator = frame_columns.field_of(rows, self._fitted.getOrDefault(param), param)
        return rows.filter(~frame_columns.flag(indicator, param))


class EvaluatedSummary(Evaluation, FitSummary):
    """A fit's summary, with the model's quality on its training rows. Validation rows aren't among those."""

    def __call__(self) -> "EvaluatedSummary":
        """Return this summary, since MLlib's FMClassificationModel has `summary()` as a method."""
        return self


class RankingEvaluation(LabelledRows):
    """A ranker's quality on some rows, as `model.evaluate` returns it."""

    def ndcgAt(self, k: int = 10) -> float:
        """Return the mean NDCG of the groups, as `NDCGEvaluator` measures it.

        Args:
            k: The number of ranks that count.
        """
        shared = {name: self._fitted.getOrDefault(name) for name in ("groupCol", "gainType")}
        return self._measure(NDCGEvaluator(predictionCol=self._scratch_name("predictionCol"), k=k, **shared))


class RankingSummary(RankingEvaluation, FitSummary):
    """A ranker's summary, with its quality on its training rows."""


class LinearSummary(EvaluatedSummary):
    """The summary of a linear model or a factorization machine, with what the fit chose from the data.

    Attributes:
        outlierBounds: By column, the bounds beyond which a value counts as missing.
        regParam: A linear model's penalty, whether it was set or chosen.
        standardization: The `standardization` that went with that penalty.
    """

    def __init__(self, summary: TrainingSummary, model: Any, rows: DataFrame, has_old_rows: bool = False) -> None:
        super().__init__(summary, model, rows)
        self._has_old_rows = has_old_rows  # those of an initial model
        features: Features = model.trained.features
        self.outlierBounds: dict[str, tuple[float, float]] = {}
        self._choices: list[str] = []  # a line to print for each
        for index, bounds in features.bounds.items():
            name = features.name(index)
            low, high = (bound + features.origins.get(index, 0) for bound in bounds)
            self.outlierBounds[name] = low, high
            self._choices.append(f"outliers: {name!r} counts as missing below {low:.10g} and above {high:.10g}")

    def set_penalty(self, reg_param: float, standardization: bool | str, chosen: bool) -> None:
        """Record the penalty in force. One that was `chosen` is printed too."""
        self.regParam = reg_param
        self.standardization = standardization
        if chosen:
            self._choices.append(f"penalty chosen from the data: regParam={reg_param:g}, {standardization=}")

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """The standard error of each of a LinearRegression's `coefficients`, and last that of any intercept.

        It is NaN for a coefficient that the rows don't determine. A fit with an L1 penalty or the Huber loss has none.
        """
        return list(self._statistics.standard_errors)

    @property
    def tValues(self) -> list[float]:
        """Each coefficient divided by its standard error, in the order of `coefficientStandardErrors`."""
        return list(self._statistics.t_values)

    @property
    def pValues(self) -> list[float]:
        """The two-sided p-value of each of `tValues`."""
        return list(self._statistics.p_values)

    @cached_property
    def _statistics(self) -> CoefficientStatistics:
        self._require_linear_regression("standard errors, t-values or p-values")
        get = self._fitted.getOrDefault
        require(get("loss") == "squaredError", f"a fit with loss={get('loss')!r} has no standard errors")
        require(not (self.regParam and get("elasticNetParam")), "a fit with an L1 penalty has no standard errors")
        require(not self._has_old_rows, "a fit that continues from a model has no standard errors")
        penalty = Penalty(self.regParam, self.standardization)
        return coefficient_statistics(self._fitted, self._frame(), self.degreesOfFreedom, penalty)

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *self._choices])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{html.escape(choice)}</p>" for choice in self._choices)
