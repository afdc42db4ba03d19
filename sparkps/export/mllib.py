"""A linear model on vectors as MLlib's own model."""

from typing import Any

import numpy as np
from pyspark.ml import PipelineModel, classification, regression
from pyspark.ml.linalg import DenseVector
from pyspark.sql import SparkSession

from sparkps.errors import ArgumentError, LimitError
from sparkps.export.models import as_predictor, inexpressible, is_pipeline
from sparkps.jit import Array
from sparkps.learn.data.classes import shown
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.predictor import Predictor
from sparkps.ml.jvm_scoring import logistic_arguments
from sparkps.spark_internals import is_connect, new_mllib_model

_MLLIB = "MLlib"
_COLUMNS = ("labelCol", "predictionCol", "probabilityCol", "rawPredictionCol")
_MOST_COEFFICIENTS = 1 << 27  # 1 GiB, which goes to the JVM as one array of bytes


def as_mllib(model: Any) -> Any:
    """Return MLlib's model for a fitted model or a predictor, or a PipelineModel that ends with it."""
    if is_pipeline(model):
        as_predictor(model, "to_mllib")  # It refuses a stage that a Scala job might lack.
        return PipelineModel([*model.stages[:-1], as_mllib(model.stages[-1])])
    predictor = as_predictor(model, "to_mllib")
    scorer = _linear_scorer(predictor)
    spark = SparkSession.getActiveSession()
    if spark is None or is_connect(spark):
        raise ArgumentError("to_mllib needs an active classic session, since MLlib's models live in its JVM")
    width = predictor.features.reported
    if width * scorer.outputs > _MOST_COEFFICIENTS:
        raise LimitError(f"to_mllib takes at most {_MOST_COEFFICIENTS:,} coefficients, not {width * scorer.outputs:,}")
    coefficients = np.zeros((width, scorer.outputs))
    coefficients[scorer.keys] = scorer.coefficients
    params: dict[str, Any] = {"featuresCol": predictor.features.vector}
    kind: Any
    if predictor.learned:
        kind, arguments = (
            classification.LogisticRegressionModel,
            logistic_arguments(predictor.layout, coefficients, scorer.intercepts),
        )
        params |= _thresholds(predictor, is_multinomial=arguments[-1])
    elif isinstance(scorer, GLMScorer):
        kind, arguments = regression.GeneralizedLinearRegressionModel, _regression(coefficients, scorer)
        params |= scorer.family.to_json()
        if predictor.features.offset is not None:
            params["offsetCol"] = predictor.features.offset
    else:
        kind, arguments = regression.LinearRegressionModel, [*_regression(coefficients, scorer), float(scorer.scale)]
    if model is not predictor:
        params |= {name: model.getOrDefault(name) for name in _COLUMNS if model.hasParam(name)}
    return new_mllib_model(kind, arguments, params)


def _linear_scorer(predictor: Predictor) -> LinearScorer:
    features = predictor.features
    scorer = predictor.scorer
    classes = predictor.classes
    if not isinstance(scorer, LinearScorer) or scorer.codes:
        raise inexpressible(_MLLIB, f"a model of the kind {scorer.kind!r}; only linear ones go there", "use to_onnx")
    if features.derived:
        raise inexpressible(_MLLIB, "a pipeline that sparkps.load has opened", "give what PipelineModel.load returns")
    if features.vector is None:
        raise inexpressible(_MLLIB, "featuresCols, since its models read one column of vectors", "use to_onnx")
    if predictor.calibration is not None:
        raise inexpressible(_MLLIB, "a calibration", "use to_onnx")
    if features.offset is not None and not isinstance(scorer, GLMScorer):
        raise inexpressible(_MLLIB, f"the offset in column {features.offset!r}", "use to_onnx")
    if predictor.layout.are_doubles and classes != list(range(len(classes))):
        raise inexpressible(_MLLIB, f"the classes {shown(classes)}, since its own are 0, 1, ...", "use to_onnx")
    return scorer


def _regression(coefficients: Array, scorer: LinearScorer) -> list[Any]:
    return [DenseVector(coefficients[:, 0]), float(scorer.intercepts[0])]


def _thresholds(predictor: Predictor, is_multinomial: bool) -> dict[str, Any]:
    if predictor.thresholds is None:
        return {}
    thresholds = predictor.layout.thresholds(predictor.thresholds)
    return {"thresholds": thresholds} if is_multinomial else {"threshold": thresholds[1] / sum(thresholds)}
