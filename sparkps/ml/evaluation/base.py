"""What the evaluators share: their label and weight columns, and the call of Spark's own evaluator."""

from collections.abc import Callable
from typing import Any

from pyspark.ml import evaluation as mllib
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkps.ml.converters import text
from sparkps.ml.evaluation.columns import counted_rows, weights
from sparkps.ml.params import DeclaredParams, Option
from sparkps.spark.data import frame_columns

SparkEvaluatorClass = Callable[..., mllib.Evaluator]

_LOSSES = ("weightedFalsePositiveRate", "falsePositiveRateByLabel", "logLoss", "hammingLoss", "rmse", "mse", "mae")


class LabelEvaluator(DeclaredParams, mllib.Evaluator, DefaultParamsReadable[Any], DefaultParamsWritable):
    """An evaluator that compares predictions with labels. A subclass declares `metricName`."""

    labelCol = Option("label", text, "the column of true labels")

    def isLargerBetter(self) -> bool:
        """Return whether tuning should maximize the metric."""
        return self.getOrDefault("metricName") not in _LOSSES

    def _field(self, dataset: DataFrame, param: str) -> T.StructField:
        """Return the field of the column that a Param names."""
        return frame_columns.field_of(dataset, self.getOrDefault(param), param)


class RowEvaluator(LabelEvaluator):
    """An evaluator of rows that have one label each, and perhaps a weight."""

    weightCol = Option(None, text, "a column of row weights; a row of weight 0 counts nowhere")

    def _weight(self, dataset: DataFrame) -> Column:
        return weights(dataset, self.getOrDefault("weightCol"))

    def _counted_rows(self, dataset: DataFrame) -> DataFrame:
        """Return the rows whose weight isn't 0."""
        return counted_rows(dataset, self.getOrDefault("weightCol"))

    def _measure(
        self, spark_class: SparkEvaluatorClass, dataset: DataFrame, columns: dict[str, Column], **params: Any
    ) -> float:
        """Return what one of Spark's evaluators gives for `columns`, which have its default names."""
        columns = columns | {"weight": self._weight(dataset)}
        rows = self._counted_rows(dataset).select([column.alias(name) for name, column in columns.items()])
        evaluator = spark_class(metricName=self.getOrDefault("metricName"), weightCol="weight", **params)
        return float(evaluator.evaluate(rows))
