"""The evaluators of classifiers. They give Spark's own evaluators the positions of classes in place of labels."""

from pyspark.ml import evaluation as mllib
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import ArgumentError, DataError
from sparkps.learn.data import classes
from sparkps.learn.data.classes import Classes, ClassLayout
from sparkps.ml.class_columns import layout_of, require_same_label_index
from sparkps.ml.converters import choice, integer, label_value, number, text
from sparkps.ml.evaluation.base import RowEvaluator
from sparkps.ml.evaluation.columns import MAX_LABELS, labels_in, position, predicted_position
from sparkps.ml.labels import declared_classes
from sparkps.ml.params import Option
from sparkps.ml.signatures import document_params
from sparkps.spark.data import frame_columns

__all__ = ["BinaryClassificationEvaluator", "MulticlassClassificationEvaluator"]

_MULTICLASS_METRICS = (
    "f1",
    "accuracy",
    "weightedPrecision",
    "weightedRecall",
    "weightedTruePositiveRate",
    "weightedFalsePositiveRate",
    "weightedFMeasure",
    "truePositiveRateByLabel",
    "falsePositiveRateByLabel",
    "precisionByLabel",
    "recallByLabel",
    "fMeasureByLabel",
    "logLoss",
    "hammingLoss",
)


class _ClassEvaluator(RowEvaluator):
    def _labels_in(self, dataset: DataFrame) -> Classes:
        """Return the distinct labels, in ascending order. Spark scores no row for this."""
        return labels_in(self._counted_rows(dataset), self._field(dataset, "labelCol"))


@document_params()
class BinaryClassificationEvaluator(_ClassEvaluator):
    """The area under the ROC or precision-recall curve, for any two labels.

    The positive class is `positiveLabel`, or else the model's, or else the greater number. Two strings need a
    `positiveLabel` wherever the figure depends on it.

    Examples:
        >>> from sparkps.ml.evaluation import BinaryClassificationEvaluator
        >>> rows = [("churn", 0.9), ("stay", 0.6), ("churn", 0.4), ("stay", 0.1)]
        >>> scored = spark.createDataFrame(rows, ["label", "score"])
        >>> BinaryClassificationEvaluator(rawPredictionCol="score", positiveLabel="churn").evaluate(scored)
        0.75
    """

    metricName = Option("areaUnderROC", choice("areaUnderROC", "areaUnderPR"), "areaUnderROC or areaUnderPR")
    rawPredictionCol = Option(
        "rawPrediction", text, "a vector with a score for each class, or the positive one's score"
    )
    numBins = Option(1000, integer(0), "about how many points of the curve are kept; 0 keeps all")
    positiveLabel = Option(None, label_value, "the class that the curve is about; by default the model's")

    def _evaluate(self, dataset: DataFrame) -> float:
        label = self._field(dataset, "labelCol")
        scores = self._field(dataset, "rawPredictionCol")
        layout = self._layout(label, self._labels_in(dataset), scores)
        _, positive = layout.pair
        columns = {
            "label": (position(layout.classes, label) == positive).cast("double"),
            "rawPrediction": _score(layout, scores, positive),
        }
        bins = self.getOrDefault("numBins")
        return self._measure(mllib.BinaryClassificationEvaluator, dataset, columns, numBins=bins)

    def _layout(self, label: T.StructField, found: Classes, scores: T.StructField) -> ClassLayout:
        """Return the two classes, with the positive one that this evaluation uses."""
        metric = self.getOrDefault("metricName")
        if len(found) != 2:
            raise DataError(
                f"{metric} needs two classes, and column {label.name!r} has {len(found)}: {classes.shown(found)}"
            )
        recorded = _recorded_layout(scores, label)
        layout = recorded or _layout_of_other_scores(found, scores)
        has_other_labels = any(classes.position_of(layout.learned, value) is None for value in found)
        if len(layout.learned) != 2 or has_other_labels:
            raise DataError(
                f"{metric} needs a model of the two classes in column {label.name!r} ({classes.shown(found)}), "
                f"and {scores.name!r} scores {classes.shown(layout.learned)}"
            )
        positive = self.getOrDefault("positiveLabel")
        if positive is None:
            positive = layout.positive
        depends_on_positive = metric == "areaUnderPR" or recorded is None
        if positive is None and layout.are_strings and depends_on_positive:
            raise classes.ask_for_positive(layout.learned, metric)
        return ClassLayout(layout.learned, layout.count, positive, layout.compact)


@document_params()
class MulticlassClassificationEvaluator(_ClassEvaluator):
    """Accuracy, precision, recall, F-measures and log loss, for any labels.

    A label that the model lacks counts as a miss.

    Examples:
        >>> from sparkps.ml.evaluation import MulticlassClassificationEvaluator
        >>> rows = [("cat", "cat"), ("dog", "dog"), ("fox", "dog"), ("fox", "fox")]
        >>> scored = spark.createDataFrame(rows, ["label", "prediction"])
        >>> MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
        0.75
    """

    metricName = Option("f1", choice(*_MULTICLASS_METRICS), ", ".join(_MULTICLASS_METRICS))
    predictionCol = Option("prediction", text, "the column of predictions, or of predicted labels")
    probabilityCol = Option("probability", text, "the column of the classes' probabilities, for logLoss")
    metricLabel = Option(None, label_value, "the class of a metric by label; by default the positive one, or else 0")
    positiveLabel = Option(None, label_value, "what metricLabel is by default; itself by default the model's")
    beta = Option(1.0, number(above=True), "how many times as much recall counts as precision in an F-measure")
    eps = Option(1e-15, number(0, 0.5, above=True), "logLoss clips probabilities to this, and to 1 minus this")

    def _evaluate(self, dataset: DataFrame) -> float:
        metric = self.getOrDefault("metricName")
        label = self._field(dataset, "labelCol")
        output = self._field(dataset, "probabilityCol" if metric == "logLoss" else "predictionCol")
        found = self._labels_in(dataset)
        layout = _recorded_layout(output, label)
        params = {"beta": self.getOrDefault("beta"), "eps": self.getOrDefault("eps")}
        if metric == "logLoss":
            known = layout.classes if layout else _classes_of_other_probabilities(found, output)
            # The position after the last stands for every label that the model lacks.
            probabilities = F.array_append(_as_array(output), 0.0)
            columns = {"prediction": F.lit(0.0), "probability": array_to_vector(probabilities)}
        else:
            known = layout.classes if layout else found
            if not layout:
                _check_comparable(found, output)
            columns = {"prediction": predicted_position(known, output)}
        if metric.endswith("ByLabel"):
            params["metricLabel"] = self._metric_position(known, found, layout)
        columns["label"] = position(known, label)
        return self._measure(mllib.MulticlassClassificationEvaluator, dataset, columns, **params)

    def _metric_position(self, known: Classes, found: Classes, layout: ClassLayout | None) -> float:
        """Return the position of the class that a metric by label is about."""
        metric = self.getOrDefault("metricName")
        value = self.getOrDefault("metricLabel")
        if value is None:
            value = self.getOrDefault("positiveLabel")
        if value is None and layout:
            value = layout.positive
        if value is None:
            if isinstance(known[0], str):
                raise ArgumentError(
                    f"{metric} is about one class; set metricLabel or positiveLabel to one of {classes.shown(known)}"
                )
            value = 0
        place = classes.position_of(known, value)
        if place is None or classes.position_of(found, value) is None:
            raise ArgumentError(
                f"{metric} is about the class {value!r}, and needs a metricLabel that both the rows "
                f"({classes.shown(found)}) and the model have"
            )
        return float(place)


def _recorded_layout(output: T.StructField, label: T.StructField) -> ClassLayout | None:
    """Return the classes that a sparkps model recorded in an output's metadata, if it has any."""
    if layout := layout_of(output):
        require_same_label_index(layout, label)
    return layout


def _is_vector(field: T.StructField) -> bool:
    return type(field.dataType).__name__ == "VectorUDT"


def _as_array(field: T.StructField) -> Column:
    """Return a column of vectors, or of arrays of numbers, as arrays of doubles."""
    values = frame_columns.values_of(field)
    return values.cast("array<double>") if isinstance(field.dataType, T.ArrayType) else vector_to_array(values)


def _declared_size(field: T.StructField) -> int | None:
    return field.metadata.get("ml_attr", {}).get("num_attrs")


def _score(layout: ClassLayout, scores: T.StructField, positive: int) -> Column:
    """Return a number that rises with the probability of the positive class."""
    if _is_vector(scores):
        return _as_array(scores)[positive]
    if layout_of(scores) or declared_classes(scores):
        return (predicted_position(layout.classes, scores) == positive).cast("double")
    return frame_columns.number(scores, "rawPredictionCol")


def _layout_of_other_scores(found: Classes, scores: T.StructField) -> ClassLayout:
    """Return the classes of scores whose metadata lists none.

    A vector or a prediction is of the classes 0, 1, ..., though a vector may be of -1 and 1. A number fits any two.
    """
    if _is_vector(scores):
        size = _declared_size(scores) or 2
        if size == 2 and found == [-1.0, 1.0]:
            return ClassLayout(found)
    else:
        size = declared_classes(scores)
        if not size:
            return ClassLayout(found)
    return ClassLayout([float(number) for number in range(size)])


def _classes_of_other_probabilities(found: Classes, probability: T.StructField) -> Classes:
    """Return the classes of a vector whose metadata lists none, which are its positions."""
    if not all(isinstance(value, float) and value.is_integer() and 0 <= value < MAX_LABELS for value in found):
        raise DataError(
            f"column {probability.name!r} has the classes 0, 1, ..., and the labels are {classes.shown(found)}; "
            "evaluate the column as the model's transform gave it, with its metadata"
        )
    size = _declared_size(probability) or int(found[-1]) + 1
    return [float(number) for number in range(size)]


def _check_comparable(found: Classes, prediction: T.StructField) -> None:
    """Refuse predictions whose metadata lists no classes, and whose type can't hold the labels."""
    if isinstance(found[0], str):
        fits = frame_columns.is_text(prediction)
    elif isinstance(found[0], float):
        fits = not frame_columns.is_text(prediction)
    else:
        fits = isinstance(prediction.dataType, T.LongType | T.DecimalType)
    if not fits:
        raise DataError(
            f"column {prediction.name!r} is {prediction.dataType.simpleString()}, which can't hold the labels "
            f"({classes.shown(found)}); evaluate it as the model's transform gave it, with its metadata"
        )
