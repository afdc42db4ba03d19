"""A model and some labelled rows, from which all of a summary's scores are computed."""

from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructField

from sparkps.errors import DataError, SparkPSError, require
from sparkps.learn.data.classes import Classes, ClassLayout
from sparkps.ml.class_columns import require_same_label_index
from sparkps.ml.evaluation import columns
from sparkps.ml.evaluation.base import RowEvaluator
from sparkps.spark.data import frame_columns

_MEASURED_OUTPUTS = ("predictionCol", "probabilityCol", "rawPredictionCol", "predictedLabelCol")
_OTHER_OUTPUTS = ("contributionsCol", "leafCol", "linkPredictionCol")


class LabelledRows:
    """A model and the rows that it is measured on, which are weighted if they have the model's weight column."""

    def __init__(self, model: Any, rows: DataFrame) -> None:
        self._fitted = model.copy()  # Later changes to the model's Params don't reach it.
        self._rows: DataFrame | None = rows

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None}

    @property
    def predictions(self) -> DataFrame:
        """The rows, with the model's output columns."""
        return self._fitted.transform(self._frame())

    @property
    def featuresCol(self) -> str:
        """The name of the column of vectors."""
        return self._fitted.getOrDefault("featuresCol")

    @property
    def labelCol(self) -> str:
        """The name of the column of true labels."""
        return self._fitted.getOrDefault("labelCol")

    @property
    def predictionCol(self) -> str:
        """The name of the column of `predictions` that has the predictions."""
        return self._fitted.getOrDefault("predictionCol")

    @property
    def weightCol(self) -> str | None:
        """The name of the column of weights, or None if the model or the rows have none."""
        name = self._fitted.getOrDefault("weightCol")
        return name if name and name.lower() in map(str.lower, self._frame().columns) else None

    @property
    def _class_count(self) -> int:
        """The number of classes that the model has learned, which is 0 for a regression."""
        return len(self._fitted.trained.learned)

    @property
    def _layout(self) -> ClassLayout:
        return self._fitted.predictor().layout

    @cached_property
    def _found_labels(self) -> Classes:
        """A classifier's distinct labels in these rows, in ascending order."""
        label = self._label()
        require_same_label_index(self._layout, label)
        return columns.labels_in(self._counted_rows(), label)

    def _frame(self) -> DataFrame:
        if self._rows is None:
            raise SparkPSError("a pickled summary doesn't keep its rows; use model.evaluate(rows)")
        return self._rows

    def _counted_rows(self) -> DataFrame:
        """Return the rows whose weight isn't 0."""
        return columns.counted_rows(self._frame(), self.weightCol)

    def _label(self) -> StructField:
        return frame_columns.field_of(self._frame(), self.labelCol, "labelCol")

    def _weights(self) -> Column:
        return columns.weights(self._frame(), self.weightCol)

    def _check_weights(self) -> None:
        """Refuse a weight that is null, negative or not finite. Spark scores no row for this."""
        if self.weightCol is None:
            return
        weights = self._weights()
        is_good = (weights >= 0) & (weights < float("inf"))  # In Spark, NaN is greater than infinity.
        if bad := self._frame().filter(~is_good.eqNullSafe(True)).select(weights).head(1):
            raise DataError(f"column {self.weightCol!r} has the weight {bad[0][0]}; weights must be finite and >= 0")

    def _require(self, metric: str, applies: bool) -> None:
        require(applies, f"a model with {self._class_count or 'no'} classes has no {metric}")

    def _scratch_name(self, param: str) -> str:
        """Return a name for an output column that the rows don't have."""
        return f"{param}_{self._fitted.uid}"

    def _scored(self, rows: DataFrame) -> DataFrame:
        """Return rows with the model's outputs in scratch columns, and without the outputs that no score needs."""
        model = self._fitted.copy()
        model.setParams(**{param: self._scratch_name(param) for param in _MEASURED_OUTPUTS if model.hasParam(param)})
        model.setParams(**{param: None for param in _OTHER_OUTPUTS if model.hasParam(param)})
        return model.transform(rows)

    def _measure(self, evaluator: RowEvaluator) -> float:
        """Return the figure of an evaluator that reads the scratch columns."""
        evaluator.setParams(labelCol=self.labelCol, weightCol=self.weightCol)
        return float(evaluator.evaluate(self._scored(self._frame())))
