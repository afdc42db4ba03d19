"""From an estimator's Params to the label, weight and validation columns that its workers read."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.learn.data.features import Features
from sparkps.learn.data.metadata import categories_of, require_same_categories
from sparkps.learn.data.targets import LabelSpec
from sparkps.ml.params import SupervisedParams
from sparkps.spark.data import frame_columns

_INDEXED_AS_INVALID = "__unknown"  # the last category of a StringIndexer that keeps invalid values


def target_columns(
    frame: DataFrame, params: SupervisedParams, features: Features, max_classes: int
) -> tuple[dict[str, Column], LabelSpec]:
    """Return the columns that `sparkps.learn.data.targets` reads, and what is to be learned from `features`."""
    label = frame_columns.field_of(frame, params.getOrDefault("labelCol"), "labelCol")
    if features.vector is None and label.name.lower() in map(str.lower, features.column_names):
        raise DataError(f"labelCol {label.name!r} is also among featuresCols")
    columns = {"label": class_column(label) if max_classes else frame_columns.number(label, "labelCol")}
    weight = _optional_column(params, "weightCol")
    if weight:
        field = frame_columns.field_of(frame, weight, "weightCol")
        columns["weight"] = frame_columns.number(field, "weightCol")
    validation = _optional_column(params, "validationIndicatorCol")
    if validation:
        field = frame_columns.field_of(frame, validation, "validationIndicatorCol")
        columns["validation"] = frame_columns.flag(field, "validationIndicatorCol")
    group = _optional_column(params, "groupCol")
    if group:
        columns["group"] = frame_columns.group_key(frame_columns.field_of(frame, group, "groupCol"))
    spec = LabelSpec(features, label.name, weight, validation, max_classes, group=group)
    if max_classes:
        spec = replace(
            spec,
            class_count=declared_classes(label),
            positive_label=params.getOrDefault("positiveLabel"),
            needs_positive=param_that_needs_positive(params) or _metric_that_needs_positive(params),
            class_weight=params.getOrDefault("classWeight"),
        )
    return columns, spec


def require_same_class_names(frame: DataFrame, params: SupervisedParams, learned: tuple[str, ...]) -> None:
    """Refuse a label that a StringIndexer has numbered in another way than that of an initial model."""
    label = frame_columns.field_of(frame, params.getOrDefault("labelCol"), "labelCol")
    require_same_categories(list(learned), categories_of(label.metadata) or [], f"labelCol {label.name!r}")


def _optional_column(params: SupervisedParams, param: str) -> str | None:
    """Return the column that a Param names, or None if the estimator lacks the Param or it is empty."""
    if not params.hasParam(param):
        return None
    return params.getOrDefault(param) or None


def class_column(label: T.StructField) -> Column:
    """Return a label as double or string, or as it is where a double might merge its classes."""
    if isinstance(label.dataType, T.LongType | T.DecimalType):
        return frame_columns.values_of(label)
    return frame_columns.number_or_text(label, "labelCol")


def declared_classes(label: T.StructField) -> int:
    """Return the number of classes that pyspark.ml's metadata, such as StringIndexer's, gives a label, or 0."""
    attribute = label.metadata.get("ml_attr", {})
    if frame_columns.is_text(label) or attribute.get("type") not in ("nominal", "binary"):
        return 0
    if attribute["type"] == "binary":
        return 2
    return int(attribute.get("num_vals", len(attribute.get("vals", ()))))


def output_classes(label: T.StructField, params: SupervisedParams) -> int:
    """Return the number of classes that a label's metadata gives a model's vectors, or 0.

    A StringIndexer that keeps invalid values declares one more class for them. Where MLlib's classifier takes only two
    classes, its model of two labels leaves that one out, and so works with Spark's binary evaluator.
    """
    binary_in_mllib = not params.hasParam("family") or params.getOrDefault("family") == "binomial"
    categories = categories_of(label.metadata) or []
    if binary_in_mllib and categories[2:] == [_INDEXED_AS_INVALID]:
        return 2
    return declared_classes(label)


def param_that_needs_positive(params: SupervisedParams) -> str | None:
    """Return a classifier's Param whose present value treats two classes differently, if it has one."""
    if len(set(params.getOrDefault("thresholds") or ())) > 1:
        return "thresholds"
    if params.hasParam("threshold") and params.getOrDefault("threshold") != 0.5:
        return "threshold"
    one_sided = filter(params.hasParam, ("contributionsCol", "offsetCol", "monotoneConstraints", "customLoss"))
    return next(filter(params.getOrDefault, one_sided), None)


def _metric_that_needs_positive(params: SupervisedParams) -> str | None:
    return "evalMetric='areaUnderPR'" if params.getOrDefault("evalMetric") == "areaUnderPR" else None
