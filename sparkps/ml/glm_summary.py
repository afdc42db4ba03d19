"""The summaries of a generalized linear model, under MLlib's names. Each figure is computed when first read."""

import html
import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.errors import DataError, SparkPSError, require
from sparkps.jit import Array
from sparkps.learn.data.decoding import numbers
from sparkps.learn.data.offsets import OFFSET, read_offsets
from sparkps.learn.glm import irls, statistics
from sparkps.learn.glm.constant import best_intercept
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.statistics import RESIDUALS, FitSums
from sparkps.learn.glm.trainer import Findings
from sparkps.learn.linear.names import describe_keys
from sparkps.ml.row_passes import LabelColumns, each_partition
from sparkps.ml.standard_errors import CoefficientStatistics, Penalty, coefficient_statistics, estimated_keys
from sparkps.ml.summaries import Evaluation, LinearSummary
from sparkps.report.summary import TrainingSummary
from sparkps.spark.data import frame_columns
from sparkps.spark.data.udfs import batch_column

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_ROWS = 200


class GeneralizedLinearRegressionSummary(Evaluation):
    """A generalized linear model's quality on some rows, as `model.evaluate` returns it.

    Rows are weighted if they have the model's weight column. As in MLlib, weights count as they are given, so a
    binomial row's weight is its number of trials. Each figure runs Spark jobs when it is first read.
    """

    @property
    def predictionCol(self) -> str:
        """The name of the column of `predictions` that has the means. It is made up if the model has none."""
        return self._fitted.getOrDefault("predictionCol") or self._scratch_name("predictionCol")

    @property
    def predictions(self) -> DataFrame:
        """The rows, with the model's output columns."""
        return self._fitted.copy().setParams(predictionCol=self.predictionCol).transform(self._frame())

    @cached_property
    def numInstances(self) -> int:
        """The number of rows. As in MLlib, it counts those of weight 0."""
        return self._frame().count()

    @property
    def rank(self) -> int:
        """The number of coefficients, with any intercept. A reference level doesn't count, and a shrunk one in part."""
        return self._fitted.trained.scorer.rank

    @property
    def degreesOfFreedom(self) -> int:
        """`numInstances` less `rank`."""
        return self.numInstances - self.rank

    @property
    def residualDegreeOfFreedom(self) -> int:
        """The same as `degreesOfFreedom`."""
        return self.degreesOfFreedom

    @property
    def residualDegreeOfFreedomNull(self) -> int:
        """The degrees of freedom of `nullDeviance`."""
        return self.numInstances - self._fitted.getOrDefault("fitIntercept")

    @property
    def deviance(self) -> float:
        """The weighted sum of the rows' deviances."""
        return self._sums.deviance

    @cached_property
    def nullDeviance(self) -> float:
        """The deviance of the best model of these rows that has only the offsets and any intercept."""
        family = self._family
        total = partial(self._total, self._frame(), self._offsets())
        intercept = best_intercept(family, total) if self._fitted.getOrDefault("fitIntercept") else 0.0
        sums = total(lambda labels, weights, offsets: FitSums.of(family, labels, weights, offsets + intercept))
        return FitSums(*sums.tolist()).deviance

    @property
    def dispersion(self) -> float:
        """1 for the binomial and poisson families; otherwise the squared Pearson residuals over `degreesOfFreedom`."""
        if not self._family.has_dispersion:
            return 1.0
        return self._sums.pearson / self.degreesOfFreedom if self.degreesOfFreedom > 0 else math.nan

    @property
    def aic(self) -> float:
        """Akaike's information criterion. The tweedie family has one only where `variancePower` is 0, 1 or 2."""
        return self._sums.aic(self._family, self.rank)

    def residuals(self, residualsType: str = "deviance") -> DataFrame:  # type: ignore[override]
        """Return a DataFrame of each row's residual, in one column with a name such as `devianceResiduals`.

        Args:
            residualsType: "deviance", "pearson", "working" or "response".
        """
        require(residualsType in RESIDUALS, f"residualsType must be one of {RESIDUALS}, not {residualsType!r}")
        family = self._family

        def residuals(batch: pa.RecordBatch) -> pa.Array:
            return pa.array(statistics.residuals(residualsType, family, *map(numbers, batch.columns)))

        rows, margins = self._with_margins()
        inputs = LabelColumns.of(self._fitted, rows).select(rows) | {"margin": margins}
        return rows.select(batch_column(residuals, inputs, "double").alias(f"{residualsType}Residuals"))

    @cached_property
    def devianceResiduals(self) -> list[float]:
        """The least and the greatest of `residuals("deviance")`."""
        (bounds,) = self.residuals().select(F.min("devianceResiduals"), F.max("devianceResiduals")).collect()
        return list(bounds)

    @property
    def _family(self) -> Family:
        return self._fitted.trained.scorer.family

    @cached_property
    def _sums(self) -> FitSums:
        return FitSums(*self._total(*self._with_margins(), partial(FitSums.of, self._family)).tolist())

    def _with_margins(self) -> tuple[DataFrame, Column]:
        """Return the rows with their margins, and that column."""
        name = self._scratch_name("linkPredictionCol")
        model = self._fitted.copy().setParams(linkPredictionCol=name, predictionCol="", contributionsCol=None)
        return model.transform(self._frame()), frame_columns.column(name)

    def _offsets(self) -> Column:
        name = self._fitted.getOrDefault("offsetCol")
        if not name:
            return F.lit(0.0)
        return frame_columns.number(frame_columns.field_of(self._frame(), name, "offsetCol"), "offsetCol")

    def _total(self, rows: DataFrame, margins: Column, sums: Callable[[Array, Array, Array], Any]) -> Array:
        """Return the total over all rows of the `sums` of some rows' labels, weights and margins or offsets."""
        columns = LabelColumns.of(self._fitted, rows)
        family = self._family
        offset = self._fitted.getOrDefault("offsetCol") or "margin"

        def of_partition(batches: Iterable[pa.RecordBatch]) -> list[Any]:
            found = []
            for batch, labels, weights in map(columns.read, batches):
                family.check_labels(labels, columns.label)
                if len(labels):
                    found.append(sums(labels, weights, read_offsets(batch, offset)))
            return [np.sum(found, axis=0)] if found else []

        by_partition = each_partition(rows, columns.select(rows) | {OFFSET: margins}, of_partition)
        totals = [total for own in by_partition for total in own]
        if not totals:
            raise DataError("there are no rows to measure the model on")
        return np.sum(totals, axis=0)


class GeneralizedLinearRegressionTrainingSummary(GeneralizedLinearRegressionSummary, LinearSummary):
    """The `summary` of a generalized linear model. Printing it shows the table of coefficients.

    Attributes:
        numIterations: The number of iterations that ran.
        solver: "irls".
        converged: Whether the coefficients settled, or the validation rows chose an iteration.
        problem: If they didn't, a sentence that says why. Otherwise None.
        referenceLevels: By string column, the value whose coefficient was held at 0.
        shrunkColumns: The columns whose rare values were shrunk.
    """

    def __init__(self, summary: TrainingSummary, model: Any, rows: DataFrame, findings: Findings) -> None:
        super().__init__(summary, model, rows)
        self._findings = findings
        self.set_penalty(model.getOrDefault("regParam"), self._family.is_least_squares, chosen=False)
        self.numIterations = len(self.history["loss"])
        self.solver = model.getOrDefault("solver")
        self.converged = findings.outcome in (irls.CONVERGED, irls.STOPPED_EARLY)
        self.problem = None if self.converged else self._problem()
        references = self._described(findings.references)
        self.referenceLevels = dict(zip(references["column"], references["value"], strict=True))
        self.shrunkColumns = sorted(set(self._described([keys[0] for keys, _ in findings.shrunk])["column"]))
        if self.shrunkColumns:
            self._choices.append(f"rare values are shrunk in {', '.join(map(repr, self.shrunkColumns))}")
        if findings.is_continued:
            self._choices.append("the fit continued from a model, and these figures are of the new rows alone")
        if self.problem:
            self._choices.append(self.problem)

    def coefficientTable(self) -> "pd.DataFrame":
        """Return the model's `coefficientTable()` with `standardError`, `tValue` and `pValue`, and any intercept first.

        Those are NaN for a reference level, and for a coefficient that the rows don't determine.
        """
        import pandas as pd

        model = self._fitted
        coefficients, keys, indices = estimated_keys(model)
        figures = dict(zip(("standardError", "tValue", "pValue"), map(np.array, self._statistics), strict=True))
        table = self._described(keys).assign(coefficient=coefficients[indices])
        table = table.assign(**{name: values[indices] for name, values in figures.items()})
        if model.trained.features.vector is None:
            table = table.sort_values(["column", "value"], na_position="first", ignore_index=True)
        if not model.getOrDefault("fitIntercept"):
            return table
        intercept = ["(intercept)", None, model.intercept, *(values[-1] for values in figures.values())]
        return pd.DataFrame([intercept, *table.itertuples(index=False)], columns=table.columns)

    def __repr__(self) -> str:
        return f"{self._report()}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._report())}</pre>{super()._repr_html_()}"

    @cached_property
    def _statistics(self) -> CoefficientStatistics:
        require(
            not self._findings.is_continued,
            "a fit that continues from a model has no standard errors, since they need all rows; "
            "model.coefficientTable() has its coefficients",
        )
        ridges = {key: ridge for keys, ridge in self._findings.shrunk for key in keys.tolist()}
        penalty = Penalty(self.regParam, self.standardization, ridges, tuple(self._findings.references))
        return coefficient_statistics(self._fitted, self._frame(), self.degreesOfFreedom, penalty, self._family)

    def _described(self, keys: Any) -> "pd.DataFrame":
        """Return the `column` and `value` of some keys."""
        predictor = self._fitted.predictor()
        return describe_keys(np.array(keys, np.int64), predictor.scorer.names, predictor.features)

    def _problem(self) -> str:
        outcome = self._findings.outcome
        if outcome == irls.SEPARATED:
            names = ", ".join(_names(self._described(self._findings.runaways))) or "the intercept"
            return (
                f"no finite coefficients fit these rows best: the labels of some are separated from the others by "
                f"{names}, so their means run to the edge of the range. Merge or drop such features, or raise regParam"
            )
        if outcome == irls.BLOCKED:
            return (
                f"the fit hasn't converged, since under the {self._family.link.name} link its steps would give some "
                "rows an invalid mean; use a link that allows every margin, such as the log"
            )
        return f"the fit hasn't converged in {self.numIterations} iterations; raise maxIter"

    def _report(self) -> str:
        """Return the table of coefficients and the deviances, as far as they can be had."""
        lines = []
        for part in (self._table_lines, self._deviance_lines):
            try:
                lines += part()
            except SparkPSError as error:
                lines.append(f"({error})")
        return "\n".join(lines)

    def _table_lines(self) -> list[str]:
        table = self.coefficientTable()
        table = table[(table["value"] != "(missing)") | table["standardError"].notna()]  # No row lacked those numbers.
        is_shrunk = table["column"].isin(self.shrunkColumns) & table["value"].notna()
        shown = table.iloc[np.argsort(is_shrunk.to_numpy(), kind="stable")[:_PRINTED_ROWS]]
        rows = [["Feature", "Estimate", "Std Error", "T Value", "P Value"]]
        for name, figures in zip(_names(shown), shown.iloc[:, 2:].to_numpy(), strict=True):
            rows.append([name, *("" if math.isnan(figure) else f"{figure:.5g}" for figure in figures)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
        if len(table) > len(shown):
            lines.append(f"and {len(table) - len(shown):,} more, which coefficientTable() has")
        return ["Coefficients:", *lines, ""]

    def _deviance_lines(self) -> list[str]:
        family = self._family
        lines = [
            f"Dispersion of the {family.name} family, with the {family.link.name} link: {self.dispersion:.6g}",
            f"Null deviance: {self.nullDeviance:.8g} on {self.residualDegreeOfFreedomNull} degrees of freedom",
            f"Residual deviance: {self.deviance:.8g} on {self.residualDegreeOfFreedom} degrees of freedom",
        ]
        return lines if family.name == "tweedie" else [*lines, f"AIC: {self.aic:.8g}"]


def _names(table: "pd.DataFrame") -> list[str]:
    """Return a name for each `column` and `value`."""
    pairs = zip(table["column"], table["value"], strict=True)
    return [f"{column}={value}" if isinstance(value, str) else column for column, value in pairs]
