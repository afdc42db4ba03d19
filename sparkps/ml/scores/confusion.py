"""A classifier's scores for any number of classes. All but the log loss come from one confusion matrix."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import functions as F

from sparkps.jit import Array
from sparkps.learn.data.classes import Classes, position_of
from sparkps.ml.evaluation import columns
from sparkps.ml.evaluation.classification import MulticlassClassificationEvaluator
from sparkps.ml.scores.rows import LabelledRows


class _Confusion(NamedTuple):
    """The weights of some kinds of rows, for each label that the rows have."""

    labels: Classes
    actual: Array  # the rows that have the label
    predicted: Array  # the rows for which it is predicted
    hit: Array  # the rows of both kinds

    def precisions(self) -> Array:
        return ratios(self.hit, self.predicted)

    def recalls(self) -> Array:
        return self.hit / self.actual

    def false_positive_rates(self) -> Array:
        return ratios(self.predicted - self.hit, self.actual.sum() - self.actual)

    def f_measures(self, beta: float) -> Array:
        return f_measures(self.precisions(), self.recalls(), beta)

    def mean(self, by_label: Array) -> float:
        return float(np.average(by_label, weights=self.actual))


def ratios(parts: Array, wholes: Array) -> Array:
    """Return each part's fraction of its whole, or 0 where the whole is 0."""
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)


def f_measures(precisions: Array, recalls: Array, beta: float = 1.0) -> Array:
    """Return the harmonic means in which a recall counts `beta` times as much as its precision."""
    return ratios((1 + beta * beta) * precisions * recalls, beta * beta * precisions + recalls)


class ClassScores(LabelledRows):
    """A classifier's scores. A list by label follows `labels`."""

    @property
    def probabilityCol(self) -> str:
        """The name of the column of `predictions` that has the classes' probabilities."""
        self._require("probabilityCol", self._class_count > 0)
        return self._fitted.getOrDefault("probabilityCol")

    @property
    def labels(self) -> list[Any]:
        """The labels that the rows have. Numbers ascend, and other labels are in the order of `model.classes`."""
        return list(self._confusion("labels").labels)

    @property
    def accuracy(self) -> float:
        """The fraction of the rows whose class is predicted."""
        confusion = self._confusion("accuracy")
        return float(confusion.hit.sum() / confusion.actual.sum())

    @cached_property
    def logLoss(self) -> float:
        """The mean of −log of the probability that a row's own class gets, which counts as at least 1e-15."""
        self._require("logLoss", self._class_count > 0)
        self._check_weights()
        probability = self._scratch_name("probabilityCol")
        return self._measure(MulticlassClassificationEvaluator(metricName="logLoss", probabilityCol=probability))

    @property
    def precisionByLabel(self) -> list[float]:
        """Of the rows for which a label is predicted, the fraction that have it."""
        return self._confusion("precisionByLabel").precisions().tolist()

    @property
    def recallByLabel(self) -> list[float]:
        """Of the rows that have a label, the fraction for which it is predicted."""
        return self._confusion("recallByLabel").recalls().tolist()

    @property
    def truePositiveRateByLabel(self) -> list[float]:
        """The same as `recallByLabel`."""
        return self.recallByLabel

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        """Of the rows that don't have a label, the fraction for which it is predicted."""
        return self._confusion("falsePositiveRateByLabel").false_positive_rates().tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        """Return each label's F-measure.

        Args:
            beta: How many times as much recall counts as precision.
        """
        return self._confusion("fMeasureByLabel").f_measures(beta).tolist()

    @property
    def weightedPrecision(self) -> float:
        """The mean of the labels' precisions, weighted by their rows."""
        confusion = self._confusion("weightedPrecision")
        return confusion.mean(confusion.precisions())

    @property
    def weightedRecall(self) -> float:
        """The mean of the labels' recalls, weighted by their rows."""
        confusion = self._confusion("weightedRecall")
        return confusion.mean(confusion.recalls())

    @property
    def weightedTruePositiveRate(self) -> float:
        """The same as `weightedRecall`."""
        return self.weightedRecall

    @property
    def weightedFalsePositiveRate(self) -> float:
        """The mean of the labels' false positive rates, weighted by their rows."""
        confusion = self._confusion("weightedFalsePositiveRate")
        return confusion.mean(confusion.false_positive_rates())

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        """Return the mean of the labels' F-measures, weighted by their rows.

        Args:
            beta: How many times as much recall counts as precision.
        """
        confusion = self._confusion("weightedFMeasure")
        return confusion.mean(confusion.f_measures(beta))

    def _confusion(self, metric: str) -> _Confusion:
        self._require(metric, self._class_count > 0)
        return self._counted_confusion

    @cached_property
    def _counted_confusion(self) -> _Confusion:
        self._check_weights()
        classes = self._layout.classes
        labels = self._ordered_labels()
        scored = self._scored(self._counted_rows())
        cells = scored.groupBy(
            columns.position(labels, self._label()).cast("int"),
            columns.predicted_position(classes, scored.schema[self._scratch_name("predictionCol")]).cast("int"),
        )
        matrix = np.zeros((len(labels), len(classes) + 1))  # The last column is for labels that the model lacks.
        for label, prediction, weight in cells.agg(F.sum(self._weights())).collect():
            matrix[label, prediction] = weight
        own_columns = [_place(classes, label) for label in labels]
        hit = matrix[np.arange(len(labels)), own_columns]
        return _Confusion(labels, matrix.sum(axis=1), matrix.sum(axis=0)[own_columns], hit)

    def _ordered_labels(self) -> Classes:
        layout = self._layout
        columns.require_type_of(layout.classes, self._label())
        if layout.are_doubles:
            return self._found_labels
        return sorted(self._found_labels, key=lambda label: _place(layout.classes, label))


def _place(classes: Classes, label: Any) -> int:
    """Return a label's position among the classes, or else the position after the last."""
    position = position_of(classes, label)
    return len(classes) if position is None else position
