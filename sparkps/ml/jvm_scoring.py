"""Scoring a linear model on vectors in the JVM, where handing the rows to Python would take longer than the sums.

MLlib's own models do the sums, so this needs a classic session. SQL checks the rows, as the reader would. Each call to
the JVM takes milliseconds, so expressions are written as text.
"""

from typing import Any

import numpy as np
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.ml.regression import LinearRegressionModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from sparkps.jit import Array
from sparkps.learn.data.classes import ABSENT_MARGIN, ClassLayout
from sparkps.learn.data.metadata import require_same_encoding
from sparkps.learn.glm.links import PowerLink
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.linear.entries import not_finite
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.predictor import Predictor
from sparkps.ml.class_columns import ClassVectors, Scores, follows_from_probabilities, position_among
from sparkps.spark.data import frame_columns
from sparkps.spark_internals import is_connect, mllib_transform

_MOST_COEFFICIENTS = 1 << 18  # Each task gets a copy of them.
_MEANS = {"logit": "1 / (1 + exp(-{0}))", "cloglog": "-expm1(-exp({0}))"}  # of the links that aren't powers
_GREATEST = "1.7976931348623157e308d"  # among finite doubles; in SQL, NaN is greater still


def with_scores(frame: DataFrame, predictor: Predictor, name: str) -> tuple[DataFrame, Scores] | None:
    """Add the scores, by way of columns whose names start with `name`. Return None if this is no case for the JVM."""
    features = predictor.features
    scorer = predictor.scorer
    if features.vector is None or not isinstance(scorer, LinearScorer) or not _suits(frame, predictor, scorer):
        return None
    field = frame_columns.field_of(frame, features.vector, "featuresCol")
    if not isinstance(field.dataType, VectorUDT) or frame_columns.libsvm_size(field) not in (None, features.width):
        return None
    require_same_encoding(features, {0: field.metadata})
    plan = _Plan(frame, field, predictor, scorer, name)
    if features.offset is None and predictor.learned and follows_from_probabilities(predictor):
        return plan.with_class_vectors()
    return plan.with_margins()


def logistic_arguments(layout: ClassLayout, coefficients: Array, intercepts: Array) -> list[Any]:
    """Return MLlib's arguments: the matrix, intercepts, number of classes, and whether it's multinomial."""
    is_multinomial = len(intercepts) > 1 or len(layout.classes) > 2
    if is_multinomial and len(intercepts) == 1:
        coefficients, intercepts = np.pad(coefficients, ((0, 0), (1, 0))), np.append(0.0, intercepts)
    if is_multinomial:
        coefficients, intercepts = layout.spread(coefficients, 0.0), layout.spread(intercepts, ABSENT_MARGIN)
    elif layout.positions[1] == 0:
        coefficients, intercepts = -coefficients, -intercepts
    matrix = DenseMatrix(len(intercepts), len(coefficients), coefficients.T.ravel(), isTransposed=True)
    return [matrix, DenseVector(intercepts), len(layout.classes), is_multinomial]


def _suits(frame: DataFrame, predictor: Predictor, scorer: LinearScorer) -> bool:
    if scorer.codes or scorer.parts or predictor.calibration or is_connect(frame.sparkSession):
        return False
    if isinstance(scorer, GLMScorer) and scorer.family.link.name == "probit":  # SQL lacks the normal distribution.
        return False
    margins = 1 if scorer.outputs == 1 else len(predictor.classes)
    return 0 < predictor.features.reported * margins <= _MOST_COEFFICIENTS


class _Plan:
    """A frame that gains columns. Spark computes only those that a query uses."""

    def __init__(
        self, frame: DataFrame, field: StructField, predictor: Predictor, scorer: LinearScorer, name: str
    ) -> None:
        self._predictor = predictor
        self._scorer = scorer
        self._name = name
        self._coefficients = scorer.rows_of(np.arange(predictor.features.reported))
        self._refusal = _raising(str(not_finite(field.name)))
        given = frame_columns.values_of(field)
        columns = {f"{name}_given": given, f"{name}_parts": F.unwrap_udt(given)}
        if (offset := predictor.features.offset) is not None:
            offsets = frame_columns.field_of(frame, offset, "offsetCol")
            columns[f"{name}_offset"] = frame_columns.number(offsets, "offsetCol")
        self._rows = frame.withColumns(columns).selectExpr("*", f"{self._checked(field.name)} as {name}_vectors")

    def with_margins(self) -> tuple[DataFrame, Scores]:
        """Add a classifier's `margins`, or a regression's predictions."""
        scorer = self._scorer
        if scorer.outputs > 1:
            (raw,) = self._add_class_vectors("RawPredictionCol")
            scores = self._given(_is_finite(_greatest_size(f"{raw}_parts.values")), f"{raw}_parts.values")
        else:
            scores = self._single_margin()
        if isinstance(scorer, GLMScorer):
            scores = _means(scorer, scores)
        return self._rows.selectExpr("*", f"{scores} as {self._name}"), self._name

    def with_class_vectors(self) -> tuple[DataFrame, Scores]:
        """Add a classifier's vectors, which MLlib makes much faster than `array_to_vector` does."""
        raw, probability = self._add_class_vectors("RawPredictionCol", "ProbabilityCol")
        values = f"{probability}_parts.values"
        if self._scorer.outputs == 1:
            raw_values, is_inside = f"{raw}_parts.values[1]", f"{values}[1] > 0d and {values}[1] < 1d"
        else:
            raw_values, is_inside = _greatest_size(f"{raw}_parts.values"), f"array_min({values}) between 1e-300d and 1d"
        # A probability of 0 or 1 may come from an infinite value, so only then are the row's values searched.
        given = f"{self._name}_parts.values"
        is_sound = f"{is_inside} or (array_max({given}) > {_GREATEST} or array_min({given}) < -{_GREATEST}) is not true"
        return self._rows, ClassVectors(
            raw=self._given(_is_finite(raw_values), raw),
            probability=self._given(is_sound, probability),
            position=self._given(is_sound, position_among(values, self._predictor)),
        )

    def _single_margin(self) -> str:
        sums = f"{self._name}_sums"
        arguments = [DenseVector(self._coefficients[:, 0]), float(self._scorer.intercepts[0]), 1.0]
        self._add(LinearRegressionModel, arguments, {"PredictionCol": sums})
        margins = self._given(_is_finite(sums), sums)
        if (offset := self._predictor.features.offset) is not None:
            refusal = _raising(f"column {offset!r} has a null offset, or one that isn't finite; drop or fill such rows")
            margins += f" + if({_is_finite(f'{self._name}_offset')}, {self._name}_offset, {refusal})"
        return f"-({margins})" if self._predictor.layout.flipped else f"({margins})"

    def _checked(self, column: str) -> str:
        """Return the vectors, or raise on one that is null or of another size."""
        name = self._name
        width = len(self._coefficients)
        size = f"case when {name}_parts.type = 0y then {name}_parts.size else size({name}_parts.values) end"
        null = _text(f"column {column!r} has a null vector; drop or fill such rows")
        start = _text(f"column {column!r} has a vector of size ")
        message = (
            f"case when {name}_given is null then {null} else {start} || {size} || ', where {width} is expected' end"
        )
        return f"case when {size} = {width} then {name}_given else raise_error({message}) end"

    def _given(self, is_sound: str, result: str) -> str:
        """Return a result, or raise where a value that isn't finite has spoilt it."""
        return f"case when {is_sound} then {result} else {self._refusal} end"

    def _add_class_vectors(self, *outputs: str) -> list[str]:
        """Add some outputs of a logistic regression, and their parts. Return the names of their columns.

        Each is computed from the features, since turning one vector into the other takes as long.
        """
        arguments = logistic_arguments(self._predictor.layout, self._coefficients, self._scorer.intercepts)
        unused = dict.fromkeys(["RawPredictionCol", "ProbabilityCol", "PredictionCol"], "")
        names = [f"{self._name}_{output}" for output in outputs]
        self._add(
            LogisticRegressionModel,
            arguments,
            *(unused | {output: name} for output, name in zip(outputs, names, strict=True)),
        )
        self._rows = self._rows.withColumns({f"{name}_parts": F.unwrap_udt(name) for name in names})
        return names

    def _add(self, kind: type, arguments: list[Any], *outputs: dict[str, str]) -> None:
        setters = [{"FeaturesCol": f"{self._name}_vectors", **own} for own in outputs]
        self._rows = mllib_transform(kind, arguments, setters, self._rows)


def _is_finite(number: str) -> str:
    return f"({number} >= -{_GREATEST} and {number} <= {_GREATEST})"


def _greatest_size(values: str) -> str:
    return f"greatest(array_max({values}), -array_min({values}))"


def _text(text: str) -> str:
    """Return any text as SQL, in a form that needs no escapes."""
    return f"cast(x'{text.encode().hex()}' as string)"


def _raising(message: str) -> str:
    return f"raise_error({_text(message)})"


def _means(scorer: GLMScorer, margin: str) -> str:
    """Return the SQL for `Family.predictions`."""
    link = scorer.family.link
    if not isinstance(link, PowerLink):
        means = _MEANS[link.name].format(margin)
    else:
        means = f"exp({margin})" if link.exponent == 0 else f"power({margin}, double('{1 / link.exponent}'))"
    least, greatest = scorer.family.prediction_range
    return f"least(greatest(nanvl({means}, 0d), double('{least}')), double('{greatest}'))"
