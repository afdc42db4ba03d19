"""A regression's scores, which come from its residuals."""

import math
from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER
from sparkps.learn.data.layout import Form
from sparkps.ml.evaluation.regression import RegressionEvaluator
from sparkps.ml.scores.rows import LabelledRows
from sparkps.spark.data import frame_columns


class RegressionScores(LabelledRows):
    """A regression's scores."""

    @cached_property
    def numInstances(self) -> int:
        """The number of rows whose weight isn't 0."""
        return self._counted_rows().count()

    @cached_property
    def rootMeanSquaredError(self) -> float:
        """The root of `meanSquaredError`."""
        return self._by_error("rmse")

    @cached_property
    def meanSquaredError(self) -> float:
        """The mean of the squared errors."""
        return self._by_error("mse")

    @cached_property
    def meanAbsoluteError(self) -> float:
        """The mean of the errors' sizes."""
        return self._by_error("mae")

    @cached_property
    def explainedVariance(self) -> float:
        """The mean square of the predictions' distances from the mean label."""
        return self._by_error("var")

    @cached_property
    def r2(self) -> float:
        """The fraction of the variance that is explained.

        As in MLlib, a LinearRegression without an intercept is compared with a prediction of 0, and not of the mean.
        """
        through_origin = self._is_linear_regression and not self._fitted.getOrDefault("fitIntercept")
        return self._by_error("r2", throughOrigin=through_origin)

    @property
    def r2adj(self) -> float:
        """A LinearRegression's `r2`, adjusted for its number of coefficients. Without degrees of freedom it is NaN."""
        self._require_linear_regression("r2adj")
        if self.degreesOfFreedom <= 0:
            return math.nan
        of_the_mean = self.numInstances - self._fitted.getOrDefault("fitIntercept")
        return 1 - (1 - self.r2) * of_the_mean / self.degreesOfFreedom

    @property
    def degreesOfFreedom(self) -> int:
        """`numInstances` less the number of a LinearRegression's coefficients, with any intercept.

        Of `featuresCols`, a number counts once, or twice if some rows lack it. A string column counts once for each
        value but one, since together its values stand in for an intercept.
        """
        self._require_linear_regression("degreesOfFreedom")
        return self.numInstances - self._rank

    @property
    def residuals(self) -> DataFrame:
        """A DataFrame whose one column, `residuals`, has each row's label less its prediction."""
        self._require("residuals", self._class_count == 0)
        return self._scored(self._frame()).select(self._residuals().alias("residuals"))

    @cached_property
    def devianceResiduals(self) -> list[float]:
        """The least and the greatest residual, after each is multiplied by the root of its row's weight."""
        self._require("devianceResiduals", self._class_count == 0)
        self._check_weights()
        weighted = self._residuals() * F.sqrt(self._weights())
        (bounds,) = self._scored(self._frame()).select(F.min(weighted), F.max(weighted)).collect()
        return list(bounds)

    @property
    def _is_linear_regression(self) -> bool:
        return self._class_count == 0 and self._fitted.hasParam("elasticNetParam")

    @cached_property
    def _rank(self) -> int:
        """The number of coefficients that a LinearRegression has estimated."""
        model = self._fitted
        intercepts = int(model.getOrDefault("fitIntercept"))
        features = model.predictor().features
        if features.vector is not None:
            return model.numFeatures + intercepts
        string_values = len(model.coefficients) - 2 * features.width
        numbers = len(features.of_form(Form.NUMBER))
        redundant = max(0, len(features.text) + intercepts - 1)
        return intercepts + numbers + self._numbers_with_gaps(features) + string_values - redundant

    def _numbers_with_gaps(self, features: Features) -> int:
        """Return how many raw numeric columns are missing in some row, or have outliers that count as missing."""
        rows = self._counted_rows()
        numeric = [spec for spec in features.columns if spec.kind is NUMBER and spec.position not in features.bounds]
        fields = [frame_columns.field_of(rows, spec.name, "featuresCols") for spec in numeric]
        values = [frame_columns.number(field, "featuresCols") for field in fields]
        gaps = [F.max(value.isNull() | F.isnan(value)) for value in values]
        found = rows.select(gaps).collect()[0] if gaps else ()
        return len(features.bounds) + sum(map(bool, found))

    def _require_linear_regression(self, metric: str) -> None:
        require(self._is_linear_regression, f"a {type(self._fitted).__name__} has no {metric}")

    def _residuals(self) -> Column:
        prediction = frame_columns.column(self._scratch_name("predictionCol"))
        return frame_columns.number(self._label(), "labelCol") - prediction

    def _by_error(self, metric: str, **params: Any) -> float:
        self._require(metric, self._class_count == 0)
        prediction = self._scratch_name("predictionCol")
        return self._measure(RegressionEvaluator(metricName=metric, predictionCol=prediction, **params))
