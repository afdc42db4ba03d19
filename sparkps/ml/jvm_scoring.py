"""Scoring a linear model on vectors in the JVM, where handing the rows to Python would take longer than the sums.

MLlib's own models give the margins, so this needs a classic session. SQL checks the rows, as the reader would.
"""

import numpy as np
from pyspark.ml import classification, regression
from pyspark.ml.linalg import DenseMatrix, DenseVector, SparseVector, VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from sparkps.jit import Array
from sparkps.learn.data.classes import ABSENT_MARGIN
from sparkps.learn.data.metadata import require_same_encoding
from sparkps.learn.glm.links import PowerLink
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.linear.entries import not_finite
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.predictor import Predictor
from sparkps.spark.data import frame_columns
from sparkps.spark_internals import is_connect, mllib_transform

_MOST_COEFFICIENTS = 1 << 18  # Each task gets a copy of them.
_SCRATCH = ("vectors", "parts", "sparse", "dense", "offset")  # the ends of the names of columns on the way
_MEANS = {"logit": "1 / (1 + exp(-{0}))", "cloglog": "-expm1(-exp({0}))"}  # of the links that aren't powers


def with_scores(frame: DataFrame, predictor: Predictor, name: str) -> DataFrame | None:
    """Add a regression's predictions or a classifier's margins, or return None if this is no case for the JVM.

    `name` needs no quotes, and no other column's name starts with it.
    """
    features = predictor.features
    scorer = predictor.scorer
    if features.vector is None or not isinstance(scorer, LinearScorer) or not _suits(frame, predictor, scorer):
        return None
    field = frame_columns.field_of(frame, features.vector, "featuresCol")
    width = features.reported
    if not isinstance(field.dataType, VectorUDT) or frame_columns.libsvm_size(field) not in (None, width):
        return None
    require_same_encoding(features, {0: field.metadata})
    rows = _with_checked_vectors(frame, field, width, name)
    coefficients = scorer.rows_of(np.arange(width))
    if scorer.outputs > 1:
        rows = _with_class_margins(rows, predictor, coefficients, scorer.intercepts, name)
        greatest = f"greatest(array_max({name}), -array_min({name}))"
    else:
        rows = _with_margin(rows, coefficients[:, 0], float(scorer.intercepts[0]), name)
        greatest = f"abs({name})"
    scores = f"if({greatest} < double('inf'), {name}, raise_error({_text(str(not_finite(features.vector)))}))"
    if features.offset is not None:
        offsets = frame_columns.number(frame_columns.field_of(frame, features.offset, "offsetCol"), "offsetCol")
        rows = rows.withColumn(f"{name}_offset", offsets)
        refusal = _text(
            f"column {features.offset!r} has a null offset, or one that isn't finite; drop or fill such rows"
        )
        scores += f" + if(abs({name}_offset) < double('inf'), {name}_offset, raise_error({refusal}))"
    if isinstance(scorer, GLMScorer):
        scores = _means(scorer, f"({scores})")
    elif scorer.outputs == 1 and predictor.layout.flipped:
        scores = f"-({scores})"
    return rows.withColumn(name, F.expr(scores)).drop(*(f"{name}_{part}" for part in _SCRATCH))


def _suits(frame: DataFrame, predictor: Predictor, scorer: LinearScorer) -> bool:
    if scorer.codes or scorer.parts or predictor.calibration or is_connect(frame.sparkSession):
        return False
    if isinstance(scorer, GLMScorer) and scorer.family.link.name == "probit":  # SQL lacks the normal distribution.
        return False
    margins = 1 if scorer.outputs == 1 else len(predictor.classes)
    return 0 < predictor.features.reported * margins <= _MOST_COEFFICIENTS


def _text(text: str) -> str:
    """Return any text as SQL, in a form that needs no escapes."""
    return f"string(x'{text.encode().hex()}')"


def _with_checked_vectors(frame: DataFrame, field: StructField, width: int, name: str) -> DataFrame:
    """Add the vectors and their parts. Reading the vectors raises on one that is null or of another size."""
    given = frame_columns.values_of(field)
    rows = frame.withColumns({f"{name}_vectors": given, f"{name}_parts": F.unwrap_udt(given)})
    size = f"if({name}_parts.type = 0, {name}_parts.size, size({name}_parts.values))"
    null = _text(f"column {field.name!r} has a null vector; drop or fill such rows")
    wrong = f"{_text(f'column {field.name!r} has a vector of size ')} || {size} || ', where {width} is expected'"
    checked = f"if({size} = {width}, {name}_vectors, raise_error(if({name}_vectors is null, {null}, {wrong})))"
    return rows.withColumn(f"{name}_vectors", F.expr(checked))


def _with_margin(rows: DataFrame, weights: Array, intercept: float, name: str) -> DataFrame:
    """MLlib adds the products in their order, as `LinearScorer` does, if one of two vectors is sparse and one dense."""
    listed = SparseVector(len(weights), [], [])  # Its constructor would check the indices one by one.
    listed.indices = np.arange(len(weights), dtype=np.int32)
    listed.values = weights.copy()
    for form, vector in (("sparse", DenseVector(weights)), ("dense", listed)):
        columns = {"FeaturesCol": f"{name}_vectors", "PredictionCol": f"{name}_{form}"}
        rows = mllib_transform(regression.LinearRegressionModel, [vector, intercept, 1.0], columns, rows)
    return rows.withColumn(name, F.expr(f"if({name}_parts.type = 0, {name}_sparse, {name}_dense)"))


def _with_class_margins(
    rows: DataFrame, predictor: Predictor, coefficients: Array, intercepts: Array, name: str
) -> DataFrame:
    layout = predictor.layout
    count = len(layout.classes)
    matrix = DenseMatrix(count, len(coefficients), layout.spread(coefficients, 0.0).T.ravel(), isTransposed=True)
    arguments = [matrix, DenseVector(layout.spread(intercepts, ABSENT_MARGIN)), count, True]
    columns = {"FeaturesCol": f"{name}_vectors", "RawPredictionCol": name, "ProbabilityCol": "", "PredictionCol": ""}
    rows = mllib_transform(classification.LogisticRegressionModel, arguments, columns, rows)
    return rows.withColumn(name, F.unwrap_udt(F.col(name))["values"])


def _means(scorer: GLMScorer, margin: str) -> str:
    """Return the SQL for `Family.predictions`."""
    link = scorer.family.link
    if not isinstance(link, PowerLink):
        means = _MEANS[link.name].format(margin)
    else:
        means = f"exp({margin})" if link.exponent == 0 else f"power({margin}, double('{1 / link.exponent}'))"
    least, greatest = scorer.family.prediction_range
    return f"least(greatest(nanvl({means}, 0d), double('{least}')), double('{greatest}'))"
