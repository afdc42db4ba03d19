"""A ranker's quality on a DataFrame."""

from typing import Any

from pyspark.sql import DataFrame

from sparkps.errors import SparkPSError
from sparkps.ml.evaluation.ranking import NDCGEvaluator
from sparkps.ml.inputs import check_frame
from sparkps.report.summary import TrainingSummary
from sparkps.spark.data import frame_columns


class RankingEvaluation:
    """A ranker's quality on some rows, as `model.evaluate` returns it."""

    def __init__(self, model: Any, rows: DataFrame) -> None:
        check_frame(rows)
        self._fitted = model.copy()
        self._rows: DataFrame | None = rows

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None}

    def ndcgAt(self, k: int = 10) -> float:
        """Return the mean NDCG of the groups, as `NDCGEvaluator` measures it.

        Args:
            k: The number of ranks that count.
        """
        if self._rows is None:
            raise SparkPSError("a pickled summary doesn't keep its rows; use model.evaluate(rows)")
        scores = f"prediction_{self._fitted.uid}"
        model = self._fitted.copy().setParams(predictionCol=scores, contributionsCol=None, leafCol=None)
        shared = {name: model.getOrDefault(name) for name in ("labelCol", "groupCol", "gainType")}
        evaluator = NDCGEvaluator(predictionCol=scores, k=k, **shared)
        weight = model.getOrDefault("weightCol")
        if weight and weight.lower() in map(str.lower, self._rows.columns):
            evaluator.setParams(weightCol=weight)
        return float(evaluator.evaluate(model.transform(self._rows)))


class RankingSummary(RankingEvaluation, TrainingSummary):
    """A ranker's summary, with its quality on its training rows. Validation rows aren't among those."""

    def __init__(self, summary: TrainingSummary, model: Any, rows: DataFrame) -> None:
        vars(self).update(vars(summary))
        if indicator := model.getOrDefault("validationIndicatorCol"):
            rows = rows.filter(~frame_columns.column(indicator))
        super().__init__(model, rows)
