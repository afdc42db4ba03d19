"""A table of a model's metrics on labelled rows, beside those of a baseline.

The baseline ignores the features. It is the best constant for the rows that are measured: their mean label, or their
classes' frequencies. So a model that doesn't beat it has learned nothing of use.
"""

import math
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.cli.params import is_classifier
from sparkps.cli.sources import is_missing
from sparkps.errors import DataError
from sparkps.learn.data import classes
from sparkps.ml.evaluation import (
    BinaryClassificationEvaluator,
    MulticlassClassificationEvaluator,
    NDCGEvaluator,
    RegressionEvaluator,
)
from sparkps.spark.data.frame_columns import column, field_of, number

_MEASURED = ("predictionCol", "probabilityCol")
_OUTPUTS = (*_MEASURED, "rawPredictionCol", "predictedLabelCol")


class _Score(NamedTuple):
    name: str
    model: float
    baseline: float
    better: str  # "higher" or "lower"


def report(model: Any, rows: DataFrame) -> str:
    """Return the table, with its notes. Rows are weighted if they have the model's weight column."""
    weight = model.getWeightCol()
    weighted = bool(weight) and weight.lower() in map(str.lower, rows.columns)
    scored = _scored(model, rows, weight if weighted else None).cache()
    try:
        _check_labels(scored, model.getLabelCol())
        if is_classifier(model):
            metrics, notes = _of_classifier(scored, model.predictor().layout.learned)
        elif model.hasParam("groupCol"):
            metrics, notes = _of_ranker(scored, model.getGainType())
        else:
            metrics, notes = _of_regressor(scored)
    finally:
        scored.unpersist()
    if weighted:
        notes.append(f"Rows are weighted by {weight!r}.")
    lines = [f"{'':<12}{'model':>12}{'baseline':>12}"]
    for metric in metrics:
        lines.append(
            f"{metric.name:<12}{_shown(metric.model):>12}{_shown(metric.baseline):>12}   {metric.better} is better"
        )
    return "\n".join([*lines, "", *notes])


def _scored(model: Any, rows: DataFrame, weight: str | None) -> DataFrame:
    """Return the label, the weight and the model's outputs, under the names that the evaluators expect."""
    outputs = {param: f"{param}_{model.uid}" for param in _OUTPUTS if model.hasParam(param)}  # No input has these.
    unused = dict.fromkeys(filter(model.hasParam, ("contributionsCol", "leafCol", "linkPredictionCol")))
    model = model.copy().setParams(**outputs, **unused)
    weights = number(field_of(rows, weight, "weightCol"), "weightCol") if weight else F.lit(1.0)
    columns = [column(model.getLabelCol()).alias("label"), weights.alias("weight")]
    columns += [column(outputs[param]).alias(param.removesuffix("Col")) for param in _MEASURED if param in outputs]
    if model.hasParam("groupCol"):
        columns.append(column(field_of(rows, model.getGroupCol(), "groupCol").name).alias("group"))
    return model.transform(rows).select(columns).filter(~F.col("weight").eqNullSafe(0.0))


def _check_labels(scored: DataFrame, name: str) -> None:
    missing = is_missing(scored.schema["label"])
    unusable_weight = F.expr("weight IS NULL OR isnan(weight) OR weight < 0")
    total, unlabelled, unweighted = scored.agg(
        F.count("*"), F.count_if(missing), F.count_if(unusable_weight)
    ).collect()[0]
    if not total:
        raise DataError("there are no rows to measure the model on")
    if unlabelled:
        raise DataError(f"{name!r} is missing in {unlabelled:,} rows. To leave such rows out, add --skip-unlabelled")
    if unweighted:
        raise DataError(f"the weight is missing or negative in {unweighted:,} rows")


def _of_classifier(scored: DataFrame, learned: list[Any]) -> tuple[list[_Score], list[str]]:
    by_label = scored.groupBy("label").agg(F.sum("weight").alias("weight"))
    weights = {row.label: row.weight for row in by_label.collect()}
    total = sum(weights.values())
    frequencies = [weight / total for weight in weights.values()]
    commonest = max(sorted(weights), key=weights.__getitem__)
    top = max(frequencies)
    unknown = sorted(label for label in weights if classes.position_of(learned, label) is None)
    if len(unknown) == len(weights):
        raise DataError(f"no label ({classes.shown(unknown)}) is a class of the model ({classes.shown(learned)})")

    def measure(name: str) -> float:
        return MulticlassClassificationEvaluator(metricName=name, weightCol="weight").evaluate(scored)

    entropy = sum(frequency * math.log(1 / frequency) for frequency in frequencies)
    metrics = [
        _Score("Accuracy", measure("accuracy"), top, "higher"),
        _Score("Log loss", measure("logLoss"), entropy, "lower"),
    ]
    notes = [f"The baseline gives each class its frequency in these rows, and so always predicts {commonest!r}."]
    if len(learned) > 2:
        metrics.append(_Score("Weighted F1", measure("f1"), top * 2 * top / (1 + top), "higher"))
    elif len(weights) == 2 and not unknown:
        area = BinaryClassificationEvaluator(rawPredictionCol="probability", numBins=0, weightCol="weight").evaluate(
            scored
        )
        metrics.append(_Score("ROC AUC", area, 0.5, "higher"))
    else:
        notes.append("There is no ROC AUC, since it needs rows of the model's two classes and of no other.")
    if unknown:
        fraction = sum(weights[label] for label in unknown) / total
        notes.append(
            f"{fraction:.2%} of the rows count as wrong, since the model has no class {classes.shown(unknown)}."
        )
    return metrics, notes


def _of_ranker(scored: DataFrame, gain_type: str) -> tuple[list[_Score], list[str]]:
    evaluator = NDCGEvaluator(weightCol="weight", gainType=gain_type)
    unordered = evaluator.evaluate(scored.withColumn("prediction", F.lit(0.0)))
    metric = _Score("NDCG@10", evaluator.evaluate(scored), unordered, "higher")
    return [metric], ["The baseline puts each group's rows in a random order."]


def _of_regressor(scored: DataFrame) -> tuple[list[_Score], list[str]]:
    label = number(scored.schema["label"], "the label")
    mean = _weighted_means(scored, label)[0]
    variance, deviation = _weighted_means(scored, (label - mean) ** 2, F.abs(label - mean))

    def measure(name: str) -> float:
        return RegressionEvaluator(metricName=name, weightCol="weight").evaluate(scored)

    error = measure("rmse")
    metrics = [_Score("RMSE", error, math.sqrt(variance), "lower"), _Score("MAE", measure("mae"), deviation, "lower")]
    if variance > 0:
        metrics.append(_Score("R2", 1 - error**2 / variance, 0.0, "higher"))
    return metrics, [f"The baseline always predicts the mean of these rows, {_shown(mean)}."]


def _weighted_means(scored: DataFrame, *values: Column) -> list[float]:
    return list(scored.agg(*(F.sum(value * F.col("weight")) / F.sum("weight") for value in values)).collect()[0])


def _shown(value: float) -> str:
    """Return a number with four significant digits or more."""
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if value else "0"
