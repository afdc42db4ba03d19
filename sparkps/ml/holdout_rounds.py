"""Fitting the candidates of a `HoldoutValidator`, which may stop early on the validator's own column.

Such an estimator must be given the validation rows, and leaves them out of training itself. No other estimator may
see them, even in the same Pipeline.
"""

from typing import Any

from pyspark.ml import Estimator, Pipeline, PipelineModel
from pyspark.sql import DataFrame

from sparkps.spark.data import frame_columns

_INDICATOR = "validationIndicatorCol"
_EARLY_STOPPING = (_INDICATOR, "earlyStoppingRounds", "evalMetric", "validationTol", "early_stopping_rounds")
_ROUNDS = ("maxIter", "n_estimators")  # MLlib's name, and xgboost.spark's


def fit_candidate(estimator: Any, rows: DataFrame, indicator: str) -> Any:
    """Return a model that has learned only from the rows where the column `indicator` is false."""
    if not _stops_on(estimator, indicator):
        return estimator.fit(rows.filter(~frame_columns.column(indicator)))
    if not isinstance(estimator, Pipeline):
        return estimator.fit(rows)
    fitted: list[Any] = []
    for stage in estimator.getStages():
        if fitted:
            rows = fitted[-1].transform(rows)
        fitted.append(fit_candidate(stage, rows, indicator) if isinstance(stage, Estimator) else stage)
    return PipelineModel(fitted)


def with_best_rounds(estimator: Any, model: Any, indicator: str) -> Any:
    """Return an estimator that learns from all rows, for as many rounds as were best for `fit_candidate`'s model."""
    if not _stops_on(estimator, indicator):
        return estimator
    if isinstance(estimator, Pipeline):
        stages = zip(estimator.getStages(), model.stages, strict=True)
        return estimator.copy().setStages([with_best_rounds(stage, fitted, indicator) for stage, fitted in stages])
    rounds_param = next(filter(estimator.hasParam, _ROUNDS), None)
    if rounds_param is None:  # It is another library's, whose rounds we can't set.
        return estimator
    estimator = estimator.copy()
    for name in filter(estimator.hasParam, _EARLY_STOPPING):
        estimator.clear(estimator.getParam(name))
    if rounds := _best_rounds(model):
        estimator.set(estimator.getParam(rounds_param), rounds)
    return estimator


def _stops_on(stage: Any, indicator: str) -> bool:
    if isinstance(stage, Pipeline):
        return any(_stops_on(inner, indicator) for inner in stage.getStages())
    if not (isinstance(stage, Estimator) and stage.hasParam(_INDICATOR) and stage.isDefined(_INDICATOR)):
        return False
    return (stage.getOrDefault(_INDICATOR) or "").lower() == indicator.lower()


def _best_rounds(model: Any) -> int | None:
    """Return the round after which the validation rows got worse, if any. MLlib's trees end at that round."""
    if hasattr(model, "get_booster"):  # It has a best iteration, from 0, only if it was told to stop early.
        return getattr(model.get_booster(), "best_iteration", -1) + 1 or None
    if getattr(model, "hasSummary", False):
        best = getattr(model.summary, "bestIteration", None)
        # A fit that nothing stopped keeps its own limit, since a solver may need more rounds on more rows.
        ran_to_end = best == getattr(model.summary, "totalIterations", None)
        return None if ran_to_end or getattr(model.summary, "converged", False) else best
    return getattr(model, "getNumTrees", None)
