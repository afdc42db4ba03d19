"""From an estimator's Params to the rows that its workers read."""

from dataclasses import replace

from pyspark.sql import DataFrame

from sparkps.errors import ArgumentError, require
from sparkps.learn.data.continuing import with_origins_of
from sparkps.learn.data.features import Features
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.predictor import Predictor
from sparkps.ml.labels import require_same_class_names, target_columns
from sparkps.ml.params import SupervisedParams
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.data.origins import find_origins
from sparkps.spark.data.selection import describe_columns, describe_vector, feature_columns

_NOT_FOR_STREAMS = (
    "fit needs a static DataFrame; linear models and factorization machines learn a stream with fitStream"
)


def check_frame(frame: object) -> None:
    """Refuse anything but a Spark DataFrame."""
    if not is_frame(frame):
        raise ArgumentError(f"expected a Spark DataFrame, not a {type(frame).__module__}.{type(frame).__name__}")


def training_rows(
    frame: DataFrame,
    params: SupervisedParams,
    max_classes: int,
    precise: bool = False,
    initial: Predictor | None = None,
) -> tuple[DataFrame, LabelSpec]:
    """Return the columns that a trainer reads, and their description.

    With `precise`, training is to hold doubles. It does so too if the `initial` model's did.
    """
    check_frame(frame)
    require(not frame.isStreaming, _NOT_FOR_STREAMS)
    features = describe_features(frame, params)
    if precise or features.precise or (initial is not None and initial.features.precise):
        features = replace(features, precise=True, origins=find_origins(frame, features))
    if initial is not None:
        features = with_origins_of(initial.features, features)
    columns = feature_columns(frame, features)
    targets, spec = target_columns(frame, params, features, max_classes)
    if initial is not None:
        require_same_class_names(frame, params, initial.class_names)
    columns |= targets
    return frame.select(*columns.values()).toDF(*columns), spec


def describe_features(frame: DataFrame, params: SupervisedParams) -> Features:
    """Return the features that an estimator's Params choose among a frame's columns."""
    return replace(_features_without_offset(frame, params), offset=params.getOrDefault("offsetCol") or None)


def _features_without_offset(frame: DataFrame, params: SupervisedParams) -> Features:
    vector = params.getOrDefault("featuresCol")
    raw = params.getOrDefault("featuresCols")
    marking = ("categoricalCols", "textCols", "lowercaseCols")
    marks = Marks(*(params.getOrDefault(param) or () for param in marking))
    if raw is None:
        for param, marked in zip(marking, marks, strict=True):
            require(not marked, f"{param} needs featuresCols")
        return describe_vector(frame, vector)
    require(vector == "features", "set featuresCol or featuresCols, not both")
    return describe_columns(frame, raw, marks)
