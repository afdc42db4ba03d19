"""A classifier's output columns, and the metadata by which evaluators know their classes.

Spark's evaluators know nothing of classes, so the columns are shaped to make them right, or raise:

- The binary evaluator takes position 1 as the score of every label above 0.5, and refuses a vector whose metadata
  gives another size than 2. Two numbers on one side of 0.5 therefore get a third, empty position.
- The multiclass evaluator compares `prediction` with the label as doubles, and refuses a `prediction` of another type.
  The position of a long id is therefore an int.
- Both refuse labels that are strings or booleans.
"""

import json
import math
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseVector
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from sparkps.jit import Array
from sparkps.learn.data.classes import ABSENT_MARGIN, Classes, ClassLayout, encode, type_name
from sparkps.learn.data.metadata import categories_of, require_same_categories
from sparkps.learn.predictor import Predictor

Outputs = dict[str, tuple[Column, dict[str, Any]]]  # by Param: a column and its metadata

# Keys in a column's metadata.
_LAYOUT = "sparkps_classes"  # the `ClassLayout`, as JSON
_HOLDS_LABELS = "sparkps_label"  # present if the column has the classes themselves, and not their positions

_GREATEST_CUT = 10.0  # of a margin; beyond it, a probability has few digits left to tell two margins apart
_MOST_UNROLLED = 16  # classes
_REFUSED_SIZE = 3  # of vectors for two classes that the binary evaluator must refuse


class ClassVectors(NamedTuple):
    """The SQL for a classifier's outputs, on a frame that has their vectors already."""

    raw: str
    probability: str
    position: str


Scores = str | ClassVectors  # A string names a column of `predictor.margins`, or of a regression's predictions.


def layout_of(field: StructField) -> ClassLayout | None:
    """Return the classes that `transform` recorded on one of its columns. It records none for a plain 0, 1, ..."""
    if _LAYOUT not in field.metadata:
        return None
    return ClassLayout.from_json(json.loads(field.metadata[_LAYOUT]))


def sql_type(classes: Classes) -> str:
    """Return the SQL type that holds these classes exactly."""
    if isinstance(classes[0], Decimal):
        scale = max(-value.as_tuple().exponent for value in classes)
        return f"decimal(38,{scale})"
    return type_name(classes)


def literals(classes: Classes) -> Column:
    """Return the classes as an array of `sql_type`."""
    return F.array(*map(F.lit, encode(classes)["classes"])).cast(f"array<{sql_type(classes)}>")


def vector(layout: ClassLayout, values: Array, absent: float) -> DenseVector:
    """Return one row's values for `layout.classes` as `transform` gives them."""
    padding = np.full(_vector_size(layout) - len(values), absent)
    return DenseVector(np.append(values, padding))


def follows_from_probabilities(predictor: Predictor) -> bool:
    """Say whether the classes' probabilities fill the output vector, and tell the prediction up to rounding."""
    if _vector_size(predictor.layout) != len(predictor.classes):
        return False
    if predictor.scorer.outputs > 1:
        return predictor.thresholds is None
    return len(predictor.classes) == 2 and abs(predictor.cut()) < _GREATEST_CUT


def outputs(predictor: Predictor, scores: Scores) -> Outputs:
    """Return the output columns.

    They are SQL expressions, so that Spark computes only those that a query uses.
    """
    layout = predictor.layout
    classes = layout.classes
    if isinstance(scores, ClassVectors):
        raw, probability, position = map(F.expr, scores)
    else:
        raw, probability, position = (_binary if predictor.scorer.outputs == 1 else _multinomial)(predictor, scores)
        raw, probability = array_to_vector(raw), array_to_vector(probability)
    numbered = classes == list(range(len(classes)))
    plain = numbered and layout.learned == classes and layout.positive is None and not layout.names
    recorded = {} if plain else {_LAYOUT: json.dumps(layout.to_json())}
    # A model of format 1 or 2 keeps its vectors, so only their declared size can stop the binary evaluator.
    declared_size = _REFUSED_SIZE if misleads_binary_evaluator(layout) else len(classes)
    vector_metadata = {"ml_attr": {"num_attrs": declared_size}, **recorded}
    columns: Outputs = {
        "rawPredictionCol": (raw, vector_metadata),
        "probabilityCol": (probability, vector_metadata),
    }
    if numbered:
        nominal = {"type": "nominal", "num_vals": len(classes)}
        columns["predictionCol"] = (position.cast("double"), {"ml_attr": nominal, **recorded})
    elif layout.are_doubles:
        columns["predictionCol"] = (literals(classes)[position], recorded)
    else:
        nominal = {"type": "nominal", "vals": encode(classes)["classes"]}
        position_type = "double" if layout.are_strings else "int"
        columns["predictionCol"] = (position.cast(position_type), {"ml_attr": nominal, **recorded})
        columns["predictedLabelCol"] = (literals(classes)[position], {**recorded, _HOLDS_LABELS: True})
    return columns


def holds_positions(field: StructField) -> bool:
    """Say whether a column is a `prediction` that gives the positions of strings or long ids."""
    layout = layout_of(field)
    return layout is not None and not layout.are_doubles and _HOLDS_LABELS not in field.metadata


def require_same_label_index(layout: ClassLayout, label: StructField) -> None:
    """Refuse a label whose metadata shows that another StringIndexer made it than in training."""
    require_same_categories(list(layout.names), categories_of(label.metadata) or [], f"column {label.name!r}")


def misleads_binary_evaluator(layout: ClassLayout) -> bool:
    """Say whether these are two numbers on one side of 0.5, which Spark's binary evaluator takes for one class."""
    if len(layout.classes) != 2 or layout.are_strings:
        return False
    first, second = layout.classes
    return not first <= 0.5 < second


def _vector_size(layout: ClassLayout) -> int:
    return _REFUSED_SIZE if misleads_binary_evaluator(layout) and not layout.compact else len(layout.classes)


def position_among(probabilities: str, predictor: Predictor) -> str:
    """Return the SQL for the predicted position, given that for an array of the probabilities."""
    if predictor.scorer.outputs > 1:
        return f"int(array_position({probabilities}, array_max({probabilities})) - 1)"
    negative, positive = predictor.layout.pair
    threshold = 1 / (1 + math.exp(-predictor.cut()))
    return f"case when {probabilities}[{positive}] > {threshold}d then {positive} else {negative} end"


def _binary(predictor: Predictor, margin: str) -> tuple[Column, Column, Column]:
    """Return the raw prediction, the probabilities and the predicted position, from the positive class's margin."""
    negative, positive = predictor.layout.pair

    def array(of_negative: str, of_positive: str, absent: float) -> Column:
        entries = [f"{absent}d"] * _vector_size(predictor.layout)
        entries[negative] = of_negative
        entries[positive] = of_positive
        return F.expr(f"array({', '.join(entries)})")

    raw = array(f"-{margin}", margin, ABSENT_MARGIN)
    probability = array(f"1 / (1 + exp({margin}))", f"1 / (1 + exp(-{margin}))", 0.0)
    position = F.expr(f"if({margin} > double('{predictor.cut()}'), {positive}, {negative})")
    return raw, probability, position


def _multinomial(predictor: Predictor, name: str) -> tuple[Column, Column, Column]:
    """Return the raw prediction, the probabilities and the predicted position, from a margin for each class."""
    count = len(predictor.classes)
    margins = F.col(name)
    if count <= _MOST_UNROLLED:  # Spark compiles these, and interprets a lambda.
        powers = [f"exp({name}[{position}] - array_max({name}))" for position in range(count)]
        shared_total = " + ".join(powers)  # Spark computes a repeated expression once.
        probability = F.expr(f"array({', '.join(f'{power} / ({shared_total})' for power in powers)})")
    else:
        # An expression inside a lambda would be computed again for every class.
        lowered = F.zip_with(margins, F.array_repeat(F.array_max(margins), count), lambda margin, top: margin - top)
        total = F.aggregate(lowered, F.lit(0.0), lambda sum_, margin: sum_ + F.exp(margin))
        shift = F.array_repeat(F.array_max(margins) + F.log(total), count)
        probability = F.zip_with(margins, shift, lambda margin, norm: F.exp(margin - norm))
    scores = margins
    if predictor.thresholds:
        with np.errstate(divide="ignore"):
            logs = F.array(*map(F.lit, np.log(predictor.thresholds).tolist()))
        scores = F.zip_with(margins, logs, lambda margin, log: margin - log)
    position = (F.call_function("array_position", scores, F.array_max(scores)) - 1).cast("int")
    if _vector_size(predictor.layout) > count:
        margins = F.array_append(margins, ABSENT_MARGIN)
        probability = F.array_append(probability, 0.0)
    return margins, probability, position
