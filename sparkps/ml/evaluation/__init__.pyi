# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""Spark's evaluators, for labels of any type: strings, booleans, long ids, and numbers such as 1 and 2.

A classifier's `transform` records its classes in the metadata of its columns. These evaluators turn labels and
predictions into positions among those classes, and Spark's own evaluators then compute the figure.
"""

from collections.abc import Iterator, Sequence
from pyspark.ml._typing import ParamMap
from pyspark.ml.evaluation import ClusteringEvaluator as ClusteringEvaluator
from pyspark.ml.evaluation import Evaluator as Evaluator
from pyspark.sql import DataFrame
from typing import overload
from typing_extensions import Self
import decimal
import sparkps.ml.evaluation.classification
import sparkps.ml.evaluation.lists
import sparkps.ml.evaluation.ranking
import sparkps.ml.evaluation.regression

__all__ = [
    "BinaryClassificationEvaluator",
    "ClusteringEvaluator",
    "Evaluator",
    "MulticlassClassificationEvaluator",
    "MultilabelClassificationEvaluator",
    "NDCGEvaluator",
    "RankingEvaluator",
    "RegressionEvaluator",
]

class _BinaryClassificationEvaluatorAccessors:
    def getMetricName(self) -> str:
        """Return `metricName`: areaUnderROC or areaUnderPR."""
    def setMetricName(self, value: str) -> Self:
        """Set `metricName`: areaUnderROC or areaUnderPR."""
    def getRawPredictionCol(self) -> str:
        """Return `rawPredictionCol`: a vector with a score for each class, or the positive one's score."""
    def setRawPredictionCol(self, value: str) -> Self:
        """Set `rawPredictionCol`: a vector with a score for each class, or the positive one's score."""
    def getNumBins(self) -> int:
        """Return `numBins`: about how many points of the curve are kept; 0 keeps all."""
    def setNumBins(self, value: int) -> Self:
        """Set `numBins`: about how many points of the curve are kept; 0 keeps all."""
    def getPositiveLabel(self) -> str | bool | int | float | None:
        """Return `positiveLabel`: the class that the curve is about; by default the model's."""
    def setPositiveLabel(self, value: str | bool | int | float | decimal.Decimal | None) -> Self:
        """Set `positiveLabel`: the class that the curve is about; by default the model's."""

class _RowEvaluatorAccessors:
    def getWeightCol(self) -> str | None:
        """Return `weightCol`: a column of row weights; a row of weight 0 counts nowhere."""
    def setWeightCol(self, value: str | None) -> Self:
        """Set `weightCol`: a column of row weights; a row of weight 0 counts nowhere."""

class _LabelEvaluatorAccessors:
    def getLabelCol(self) -> str:
        """Return `labelCol`: the column of true labels."""
    def setLabelCol(self, value: str) -> Self:
        """Set `labelCol`: the column of true labels."""

class _MulticlassClassificationEvaluatorAccessors:
    def getMetricName(self) -> str:
        """Return `metricName`: f1, accuracy, weightedPrecision, weightedRecall, weightedTruePositiveRate, weightedFalsePositiveRate, weightedFMeasure, truePositiveRateByLabel, falsePositiveRateByLabel, precisionByLabel, recallByLabel, fMeasureByLabel, logLoss, hammingLoss."""
    def setMetricName(self, value: str) -> Self:
        """Set `metricName`: f1, accuracy, weightedPrecision, weightedRecall, weightedTruePositiveRate, weightedFalsePositiveRate, weightedFMeasure, truePositiveRateByLabel, falsePositiveRateByLabel, precisionByLabel, recallByLabel, fMeasureByLabel, logLoss, hammingLoss."""
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the column of predictions, or of predicted labels."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the column of predictions, or of predicted labels."""
    def getProbabilityCol(self) -> str:
        """Return `probabilityCol`: the column of the classes' probabilities, for logLoss."""
    def setProbabilityCol(self, value: str) -> Self:
        """Set `probabilityCol`: the column of the classes' probabilities, for logLoss."""
    def getMetricLabel(self) -> str | bool | int | float | None:
        """Return `metricLabel`: the class of a metric by label; by default the positive one, or else 0."""
    def setMetricLabel(self, value: str | bool | int | float | decimal.Decimal | None) -> Self:
        """Set `metricLabel`: the class of a metric by label; by default the positive one, or else 0."""
    def getPositiveLabel(self) -> str | bool | int | float | None:
        """Return `positiveLabel`: what metricLabel is by default; itself by default the model's."""
    def setPositiveLabel(self, value: str | bool | int | float | decimal.Decimal | None) -> Self:
        """Set `positiveLabel`: what metricLabel is by default; itself by default the model's."""
    def getBeta(self) -> float:
        """Return `beta`: how many times as much recall counts as precision in an F-measure."""
    def setBeta(self, value: float) -> Self:
        """Set `beta`: how many times as much recall counts as precision in an F-measure."""
    def getEps(self) -> float:
        """Return `eps`: logLoss clips probabilities to this, and to 1 minus this."""
    def setEps(self, value: float) -> Self:
        """Set `eps`: logLoss clips probabilities to this, and to 1 minus this."""

class _MultilabelClassificationEvaluatorAccessors:
    def getMetricName(self) -> str:
        """Return `metricName`: f1Measure, subsetAccuracy, accuracy, hammingLoss, precision, recall, precisionByLabel, recallByLabel, f1MeasureByLabel, microPrecision, microRecall, microF1Measure."""
    def setMetricName(self, value: str) -> Self:
        """Set `metricName`: f1Measure, subsetAccuracy, accuracy, hammingLoss, precision, recall, precisionByLabel, recallByLabel, f1MeasureByLabel, microPrecision, microRecall, microF1Measure."""
    def getMetricLabel(self) -> str | bool | int | float | None:
        """Return `metricLabel`: the label of a metric by label; for numbers, 0 by default."""
    def setMetricLabel(self, value: str | bool | int | float | decimal.Decimal | None) -> Self:
        """Set `metricLabel`: the label of a metric by label; for numbers, 0 by default."""

class _ListEvaluatorAccessors:
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the column of arrays of predicted labels."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the column of arrays of predicted labels."""

class _NDCGEvaluatorAccessors:
    def getGroupCol(self) -> str:
        """Return `groupCol`: a column of any type; rows with the same value are ranked against each other."""
    def setGroupCol(self, value: str) -> Self:
        """Set `groupCol`: a column of any type; rows with the same value are ranked against each other."""
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the column of scores."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the column of scores."""
    def getK(self) -> int:
        """Return `k`: the number of ranks that count."""
    def setK(self, value: int) -> Self:
        """Set `k`: the number of ranks that count."""
    def getGainType(self) -> str:
        """Return `gainType`: exponential, for 2^label - 1, or linear."""
    def setGainType(self, value: str) -> Self:
        """Set `gainType`: exponential, for 2^label - 1, or linear."""

class _RankingEvaluatorAccessors:
    def getMetricName(self) -> str:
        """Return `metricName`: meanAveragePrecision, meanAveragePrecisionAtK, precisionAtK, ndcgAtK, recallAtK."""
    def setMetricName(self, value: str) -> Self:
        """Set `metricName`: meanAveragePrecision, meanAveragePrecisionAtK, precisionAtK, ndcgAtK, recallAtK."""
    def getK(self) -> int:
        """Return `k`: how many of a list's first entries a metric at k looks at."""
    def setK(self, value: int) -> Self:
        """Set `k`: how many of a list's first entries a metric at k looks at."""

class _RegressionEvaluatorAccessors:
    def getMetricName(self) -> str:
        """Return `metricName`: rmse, mse, r2, mae or var."""
    def setMetricName(self, value: str) -> Self:
        """Set `metricName`: rmse, mse, r2, mae or var."""
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the column of predictions."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the column of predictions."""
    def getThroughOrigin(self) -> bool:
        """Return `throughOrigin`: whether r2 compares with a prediction of 0, and not of the mean."""
    def setThroughOrigin(self, value: bool) -> Self:
        """Set `throughOrigin`: whether r2 compares with a prediction of 0, and not of the mean."""

class BinaryClassificationEvaluator(
    _BinaryClassificationEvaluatorAccessors,
    _RowEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.classification.BinaryClassificationEvaluator,
):
    """The area under the ROC or precision-recall curve, for any two labels.

    The positive class is `positiveLabel`, or else the model's, or else the greater number. Two strings need a
    `positiveLabel` wherever the figure depends on it.

    Args:
        labelCol: the column of true labels. Defaults to 'label'.
        rawPredictionCol: a vector with a score for each class, or the positive one's score. Defaults to
            'rawPrediction'.
        weightCol: a column of row weights; a row of weight 0 counts nowhere.
        metricName: areaUnderROC or areaUnderPR. Defaults to 'areaUnderROC'.
        numBins: about how many points of the curve are kept; 0 keeps all. Defaults to 1000.
        positiveLabel: the class that the curve is about; by default the model's.

    Examples:
        >>> from sparkps.ml.evaluation import BinaryClassificationEvaluator
        >>> rows = [("churn", 0.9), ("stay", 0.6), ("churn", 0.4), ("stay", 0.1)]
        >>> scored = spark.createDataFrame(rows, ["label", "score"])
        >>> BinaryClassificationEvaluator(rawPredictionCol="score", positiveLabel="churn").evaluate(scored)
        0.75
    """
    def __init__(
        self,
        *,
        labelCol: str = 'label',
        rawPredictionCol: str = 'rawPrediction',
        weightCol: str | None = None,
        metricName: str = 'areaUnderROC',
        numBins: int = 1000,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        labelCol: str = 'label',
        rawPredictionCol: str = 'rawPrediction',
        weightCol: str | None = None,
        metricName: str = 'areaUnderROC',
        numBins: int = 1000,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class MulticlassClassificationEvaluator(
    _MulticlassClassificationEvaluatorAccessors,
    _RowEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.classification.MulticlassClassificationEvaluator,
):
    """Accuracy, precision, recall, F-measures and log loss, for any labels.

    A label that the model lacks counts as a miss.

    Args:
        labelCol: the column of true labels. Defaults to 'label'.
        predictionCol: the column of predictions, or of predicted labels. Defaults to 'prediction'.
        probabilityCol: the column of the classes' probabilities, for logLoss. Defaults to
            'probability'.
        weightCol: a column of row weights; a row of weight 0 counts nowhere.
        metricName: f1, accuracy, weightedPrecision, weightedRecall, weightedTruePositiveRate,
            weightedFalsePositiveRate, weightedFMeasure, truePositiveRateByLabel,
            falsePositiveRateByLabel, precisionByLabel, recallByLabel, fMeasureByLabel, logLoss,
            hammingLoss. Defaults to 'f1'.
        metricLabel: the class of a metric by label; by default the positive one, or else 0.
        positiveLabel: what metricLabel is by default; itself by default the model's.
        beta: how many times as much recall counts as precision in an F-measure. Defaults to 1.0.
        eps: logLoss clips probabilities to this, and to 1 minus this. Defaults to 1e-15.

    Examples:
        >>> from sparkps.ml.evaluation import MulticlassClassificationEvaluator
        >>> rows = [("cat", "cat"), ("dog", "dog"), ("fox", "dog"), ("fox", "fox")]
        >>> scored = spark.createDataFrame(rows, ["label", "prediction"])
        >>> MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
        0.75
    """
    def __init__(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        weightCol: str | None = None,
        metricName: str = 'f1',
        metricLabel: str | bool | int | float | decimal.Decimal | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        beta: float = 1.0,
        eps: float = 1e-15,
    ) -> None: ...
    def setParams(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        weightCol: str | None = None,
        metricName: str = 'f1',
        metricLabel: str | bool | int | float | decimal.Decimal | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        beta: float = 1.0,
        eps: float = 1e-15,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class MultilabelClassificationEvaluator(
    _MultilabelClassificationEvaluatorAccessors,
    _ListEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.lists.MultilabelClassificationEvaluator,
):
    """Spark's measures of predicted sets of labels, for arrays of strings or of numbers.

    Args:
        labelCol: the column of true labels. Defaults to 'label'.
        predictionCol: the column of arrays of predicted labels. Defaults to 'prediction'.
        metricName: f1Measure, subsetAccuracy, accuracy, hammingLoss, precision, recall,
            precisionByLabel, recallByLabel, f1MeasureByLabel, microPrecision, microRecall,
            microF1Measure. Defaults to 'f1Measure'.
        metricLabel: the label of a metric by label; for numbers, 0 by default.

    Examples:
        >>> from sparkps.ml.evaluation import MultilabelClassificationEvaluator
        >>> tagged = spark.createDataFrame([(["news", "sport"], ["news"])], ["label", "prediction"])
        >>> MultilabelClassificationEvaluator(metricName="recall").evaluate(tagged)
        0.5
    """
    def __init__(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        metricName: str = 'f1Measure',
        metricLabel: str | bool | int | float | decimal.Decimal | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        metricName: str = 'f1Measure',
        metricLabel: str | bool | int | float | decimal.Decimal | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class NDCGEvaluator(
    _NDCGEvaluatorAccessors,
    _RowEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.ranking.NDCGEvaluator,
):
    """The mean NDCG of groups of scored rows, as `GBTRanker` gives them.

    Rows with equal scores share their ranks' discounts. A group without a relevant row counts as 1, as in LightGBM and
    XGBoost. A group's weight is the mean of its rows' weights.

    Args:
        groupCol: a column of any type; rows with the same value are ranked against each other. Defaults
            to 'group'.
        labelCol: the column of true labels. Defaults to 'label'.
        predictionCol: the column of scores. Defaults to 'prediction'.
        weightCol: a column of row weights; a row of weight 0 counts nowhere.
        k: the number of ranks that count. Defaults to 10.
        gainType: exponential, for 2^label - 1, or linear. Defaults to 'exponential'.

    Examples:
        >>> from sparkps.ml.evaluation import NDCGEvaluator
        >>> scored = spark.createDataFrame([("a", 1, 0.2), ("a", 0, 0.9)], ["group", "label", "prediction"])
        >>> round(NDCGEvaluator().evaluate(scored), 2)
        0.63
    """
    def __init__(
        self,
        *,
        groupCol: str = 'group',
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        weightCol: str | None = None,
        k: int = 10,
        gainType: str = 'exponential',
    ) -> None: ...
    def setParams(
        self,
        *,
        groupCol: str = 'group',
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        weightCol: str | None = None,
        k: int = 10,
        gainType: str = 'exponential',
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class RankingEvaluator(
    _RankingEvaluatorAccessors,
    _ListEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.lists.RankingEvaluator,
):
    """Spark's measures of ranked lists, for arrays of strings or of numbers.

    Args:
        labelCol: the column of true labels. Defaults to 'label'.
        predictionCol: the column of arrays of predicted labels. Defaults to 'prediction'.
        metricName: meanAveragePrecision, meanAveragePrecisionAtK, precisionAtK, ndcgAtK, recallAtK.
            Defaults to 'meanAveragePrecision'.
        k: how many of a list's first entries a metric at k looks at. Defaults to 10.

    Examples:
        >>> from sparkps.ml.evaluation import RankingEvaluator
        >>> ranked = spark.createDataFrame([(["tea"], ["milk", "tea", "juice"])], ["label", "prediction"])
        >>> RankingEvaluator(metricName="precisionAtK", k=2).evaluate(ranked)
        0.5
    """
    def __init__(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        metricName: str = 'meanAveragePrecision',
        k: int = 10,
    ) -> None: ...
    def setParams(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        metricName: str = 'meanAveragePrecision',
        k: int = 10,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class RegressionEvaluator(
    _RegressionEvaluatorAccessors,
    _RowEvaluatorAccessors,
    _LabelEvaluatorAccessors,
    sparkps.ml.evaluation.regression.RegressionEvaluator,
):
    """Spark's measures of a regression's errors, for labels that are numbers or booleans.

    Args:
        labelCol: the column of true labels. Defaults to 'label'.
        predictionCol: the column of predictions. Defaults to 'prediction'.
        weightCol: a column of row weights; a row of weight 0 counts nowhere.
        metricName: rmse, mse, r2, mae or var. Defaults to 'rmse'.
        throughOrigin: whether r2 compares with a prediction of 0, and not of the mean. Defaults to
            False.

    Examples:
        >>> from sparkps.ml.evaluation import RegressionEvaluator
        >>> scored = spark.createDataFrame([(10, 11.0), (20, 17.0)], ["label", "prediction"])
        >>> RegressionEvaluator(metricName="mae").evaluate(scored)
        2.0
    """
    def __init__(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        weightCol: str | None = None,
        metricName: str = 'rmse',
        throughOrigin: bool = False,
    ) -> None: ...
    def setParams(
        self,
        *,
        labelCol: str = 'label',
        predictionCol: str = 'prediction',
        weightCol: str | None = None,
        metricName: str = 'rmse',
        throughOrigin: bool = False,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
