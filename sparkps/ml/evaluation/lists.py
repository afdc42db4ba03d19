"""The evaluators of rows that have an array of labels each. Spark's take only doubles, so labels become hashes."""

from typing import Any

from pyspark.ml import evaluation as mllib
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import ArgumentError, DataError
from sparkps.ml.converters import choice, integer, label_value, text
from sparkps.ml.evaluation.base import LabelEvaluator, SparkEvaluatorClass
from sparkps.ml.params import Option
from sparkps.ml.signatures import document_params
from sparkps.spark.data import frame_columns

__all__ = ["MultilabelClassificationEvaluator", "RankingEvaluator"]

_MULTILABEL_METRICS = (
    "f1Measure",
    "subsetAccuracy",
    "accuracy",
    "hammingLoss",
    "precision",
    "recall",
    "precisionByLabel",
    "recallByLabel",
    "f1MeasureByLabel",
    "microPrecision",
    "microRecall",
    "microF1Measure",
)
_RANKING_METRICS = ("meanAveragePrecision", "meanAveragePrecisionAtK", "precisionAtK", "ndcgAtK", "recallAtK")


class _ListEvaluator(LabelEvaluator):
    predictionCol = Option("prediction", text, "the column of arrays of predicted labels")

    def _element_type(self, dataset: DataFrame) -> str:
        """Return the SQL type in which labels and predictions are compared."""
        fields = [self._field(dataset, param) for param in ("labelCol", "predictionCol")]
        kinds = [getattr(field.dataType, "elementType", None) for field in fields]
        if all(isinstance(kind, T.StringType) for kind in kinds):
            return "string"
        if all(isinstance(kind, T.IntegralType | T.DecimalType) for kind in kinds):
            scale = max(getattr(kind, "scale", 0) for kind in kinds)
            return f"decimal(38,{scale})"
        if all(isinstance(kind, T.NumericType | T.BooleanType) for kind in kinds):
            return "double"
        found = " and ".join(f"{field.name!r} is {field.dataType.simpleString()}" for field in fields)
        raise DataError(f"labels and predictions must both be arrays of strings, or of numbers, but {found}")

    def _measure(self, spark_class: SparkEvaluatorClass, dataset: DataFrame, **params: Any) -> float:
        """Return what one of Spark's evaluators gives for the hashes of the labels and the predictions."""
        array_type = f"array<{self._element_type(dataset)}>"
        columns = []
        for name in ("label", "prediction"):
            arrays = frame_columns.values_of(self._field(dataset, f"{name}Col")).cast(array_type)
            columns.append(F.transform(arrays, _hashed).alias(name))
        evaluator = spark_class(metricName=self.getOrDefault("metricName"), **params)
        return float(evaluator.evaluate(dataset.select(columns)))


@document_params()
class MultilabelClassificationEvaluator(_ListEvaluator):
    """Spark's measures of predicted sets of labels, for arrays of strings or of numbers.

    Examples:
        >>> from sparkps.ml.evaluation import MultilabelClassificationEvaluator
        >>> tagged = spark.createDataFrame([(["news", "sport"], ["news"])], ["label", "prediction"])
        >>> MultilabelClassificationEvaluator(metricName="recall").evaluate(tagged)
        0.5
    """

    metricName = Option("f1Measure", choice(*_MULTILABEL_METRICS), ", ".join(_MULTILABEL_METRICS))
    metricLabel = Option(None, label_value, "the label of a metric by label; for numbers, 0 by default")

    def _evaluate(self, dataset: DataFrame) -> float:
        metric = self.getOrDefault("metricName")
        if not metric.endswith("ByLabel"):
            return self._measure(mllib.MultilabelClassificationEvaluator, dataset)
        element_type = self._element_type(dataset)
        value = self.getOrDefault("metricLabel")
        if value is None and element_type == "string":
            raise ArgumentError(f"{metric} is about one label; set metricLabel")
        label = F.lit(0 if value is None else value).cast(element_type)
        ((label_hash,),) = dataset.sparkSession.range(1).select(_hashed(label)).collect()
        return self._measure(mllib.MultilabelClassificationEvaluator, dataset, metricLabel=label_hash)


@document_params()
class RankingEvaluator(_ListEvaluator):
    """Spark's measures of ranked lists, for arrays of strings or of numbers.

    Examples:
        >>> from sparkps.ml.evaluation import RankingEvaluator
        >>> ranked = spark.createDataFrame([(["tea"], ["milk", "tea", "juice"])], ["label", "prediction"])
        >>> RankingEvaluator(metricName="precisionAtK", k=2).evaluate(ranked)
        0.5
    """

    metricName = Option("meanAveragePrecision", choice(*_RANKING_METRICS), ", ".join(_RANKING_METRICS))
    k = Option(10, integer(1), "how many of a list's first entries a metric at k looks at")

    def _evaluate(self, dataset: DataFrame) -> float:
        return self._measure(mllib.RankingEvaluator, dataset, k=self.getOrDefault("k"))


def _hashed(value: Column) -> Column:
    """Return 53 bits of a hash, which a double holds exactly."""
    return F.shiftrightunsigned(F.xxhash64(value), 64 - 53).cast("double")
