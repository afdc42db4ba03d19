"""The curves of a model of two classes, and the areas under them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.classes import position_of, shown
from sparkps.ml.evaluation import columns
from sparkps.ml.scores.confusion import f_measures
from sparkps.ml.scores.rows import LabelledRows
from sparkps.spark.data import frame_columns

_POINTS = 1000  # As in MLlib, neighbouring thresholds are merged where there are at least twice so many.


class _Curve(NamedTuple):
    """Descending thresholds, and the weights of the rows whose probability is at least each."""

    thresholds: Array
    positives: Array
    negatives: Array

    def precisions(self) -> Array:
        return self.positives / (self.positives + self.negatives)

    def recalls(self) -> Array:
        return self.positives / self.positives[-1]

    def roc(self) -> tuple[Array, Array]:
        return np.r_[0, self.negatives / self.negatives[-1], 1], np.r_[0, self.recalls(), 1]

    def pr(self) -> tuple[Array, Array]:
        precisions = self.precisions()
        return np.r_[0, self.recalls()], np.r_[precisions[0], precisions]


def _area(x: Array, y: Array) -> float:
    return float(np.sum(np.diff(x) * (y[:-1] + y[1:]) / 2))


class CurveScores(LabelledRows):
    """The curves of a model of two classes. They are about its positive class, and have about 1,000 points."""

    @property
    def scoreCol(self) -> str:
        """The name of the column of `predictions` that the thresholds apply to, which has the probabilities."""
        self._require("scoreCol", self._class_count == 2)
        return self._fitted.getOrDefault("probabilityCol")

    @property
    def areaUnderROC(self) -> float:
        """The area under `roc`. It is the same whichever class is positive."""
        return _area(*self._curve("areaUnderROC", needs_positive=False).roc())

    @property
    def areaUnderPR(self) -> float:
        """The area under `pr`."""
        return _area(*self._curve("areaUnderPR").pr())

    @property
    def roc(self) -> DataFrame:
        """The ROC curve, as the columns `FPR` and `TPR`, from (0, 0) to (1, 1)."""
        return self._table(["FPR", "TPR"], *self._curve("roc").roc())

    @property
    def pr(self) -> DataFrame:
        """The precision-recall curve, as the columns `recall` and `precision`, from a recall of 0."""
        return self._table(["recall", "precision"], *self._curve("pr").pr())

    @property
    def precisionByThreshold(self) -> DataFrame:
        """The columns `threshold` and `precision`, the greatest threshold first."""
        curve = self._curve("precisionByThreshold")
        return self._table(["threshold", "precision"], curve.thresholds, curve.precisions())

    @property
    def recallByThreshold(self) -> DataFrame:
        """The columns `threshold` and `recall`, the greatest threshold first."""
        curve = self._curve("recallByThreshold")
        return self._table(["threshold", "recall"], curve.thresholds, curve.recalls())

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        """The columns `threshold` and `F-Measure`, the greatest threshold first."""
        curve = self._curve("fMeasureByThreshold")
        return self._table(
            ["threshold", "F-Measure"], curve.thresholds, f_measures(curve.precisions(), curve.recalls())
        )

    def _table(self, names: list[str], x: Array, y: Array) -> DataFrame:
        points = list(zip(x.tolist(), y.tolist(), strict=True))
        return self._frame().sparkSession.createDataFrame(points, names)

    def _curve(self, metric: str, needs_positive: bool = True) -> _Curve:
        self._require(metric, self._class_count == 2)
        layout = self._layout
        if needs_positive:
            layout.require_positive(metric)
        found = self._found_labels
        if len(found) != 2 or any(position_of(layout.learned, label) is None for label in found):
            raise DataError(
                f"{metric} needs rows of the model's two classes ({shown(layout.learned)}), and column "
                f"{self.labelCol!r} has {shown(found)}"
            )
        return self._counted_curve

    @cached_property
    def _counted_curve(self) -> _Curve:
        self._check_weights()
        points = self._weights_by_probability()
        merged = max(1, points.count() // _POINTS)
        # The ids of a partition's rows are consecutive, and partitions are in order.
        numbered = points.orderBy(F.desc("threshold")).withColumn("id", F.monotonically_increasing_id())
        groups = numbered.groupBy(F.expr(f"id div {merged}").alias("number"))
        sums = groups.agg(F.min("threshold"), F.sum("positive"), F.sum("negative"))
        _, thresholds, positives, negatives = np.array(sorted(sums.collect())).T
        return _Curve(thresholds, positives.cumsum(), negatives.cumsum())

    def _weights_by_probability(self) -> DataFrame:
        """Return each distinct probability of the positive class, with the weights of its rows of either class."""
        layout = self._layout
        _, positive = layout.pair
        is_positive = columns.position(layout.classes, self._label()) == positive
        probabilities = vector_to_array(frame_columns.column(self._scratch_name("probabilityCol")))
        groups = self._scored(self._counted_rows()).groupBy(probabilities[positive].alias("threshold"))
        return groups.agg(
            F.sum(F.when(is_positive, self._weights()).otherwise(0.0)).alias("positive"),
            F.sum(F.when(is_positive, 0.0).otherwise(self._weights())).alias("negative"),
        )
