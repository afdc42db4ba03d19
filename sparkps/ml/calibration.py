"""Summing up a classifier's rows in Spark, to a bounded size, so that the driver can fit a calibration."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.calibration.fitting import Counts, fit_calibration, grades_of, log_odds_at, scaling_for
from sparkps.learn.calibration.maps import Calibration, Scaling, log_odds
from sparkps.learn.data.classes import position_of, shown
from sparkps.learn.data.features import Features
from sparkps.learn.predictor import Predictor
from sparkps.ml.evaluation import columns
from sparkps.ml.scores.rows import LabelledRows
from sparkps.spark.cluster.sessions import broadcast
from sparkps.spark.data.selection import feature_columns
from sparkps.spark.data.udfs import as_lists, batch_column
from sparkps.spark_internals import collect_batches

_SAMPLED_MARGINS = 2_000_000  # about the most that the driver gets, for the scaling of several outputs


class CalibrationRows(LabelledRows):
    """The rows that a classifier is calibrated on."""

    def calibration(self, method: str) -> Calibration:
        """Return the calibration of the model's own margins, whatever calibration it has already."""
        self._check_labels()
        self._check_weights()
        scaling = Scaling() if self._predictor.scorer.outputs == 1 else scaling_for(*self._sample())
        return fit_calibration(method, scaling, self._counts(scaling))

    @cached_property
    def _predictor(self) -> Predictor:
        return replace(self._fitted.predictor(), calibration=None)

    @cached_property
    def _shared_scorer(self) -> Any:
        return broadcast(self._frame().sparkSession, self._predictor.scorer_by_output().lean())

    def _check_labels(self) -> None:
        learned = self._predictor.learned
        name = self.labelCol
        columns.require_type_of(learned, self._label())
        found = self._found_labels
        if unknown := [label for label in found if position_of(learned, label) is None]:
            raise DataError(
                f"column {name!r} has {shown(unknown)}, and the model has learned only {shown(learned)}; drop such rows"
            )
        if len(found) == 1:
            raise DataError(f"calibrating needs two classes or more, and column {name!r} has only {found[0]!r}")

    def _sample(self) -> tuple[Array, Array, Array]:
        """Return some rows' margins, positions and weights. A common class's rows each stand for several."""
        outputs = self._predictor.scorer.outputs
        rows = self._counted_rows()
        sizes = dict(map(tuple, rows.groupBy(self._positions()).count().collect()))
        most = _SAMPLED_MARGINS / outputs / len(sizes)
        fractions = [min(1.0, most / sizes.get(position, 1)) for position in range(outputs)]
        sample = rows.filter(F.rand(0) < F.array(*map(F.lit, fractions))[self._positions()])
        scored = sample.select(self._of_margins(np.asarray, "array<double>"), self._positions(), self._weights())
        margins, positions, weights = _collected(scored.toDF("margins", "label", "weight"))
        positions = positions.to_numpy()
        weights = weights.to_numpy() / np.array(fractions)[positions]
        return margins.flatten().to_numpy().reshape(-1, outputs), positions, weights

    def _counts(self, scaling: Scaling) -> list[Counts]:
        """Return each output's counts. The driver gets a row for each output and grade, however many rows there are."""
        outputs = self._predictor.scorer.outputs
        by_output = self._of_margins(lambda margins: grades_of(log_odds(scaling(margins))), "array<int>")
        graded = self._counted_rows().select(F.posexplode(by_output), self._positions(), self._weights())
        is_positive = F.col("label") == (1 if outputs == 1 else F.col("output"))
        groups = graded.toDF("output", "grade", "label", "weight").groupBy("output", "grade")
        cells = groups.agg(F.sum(F.when(is_positive, F.col("weight")).otherwise(0.0)), F.sum("weight"), F.count("*"))
        output, grades, positives, totals, rows = (column.to_numpy() for column in _collected(cells))
        order = np.lexsort([grades, output])
        mean_weight = totals[order].sum() / rows.sum()
        by_cell = np.array([log_odds_at(grades, outputs), positives / mean_weight, totals / mean_weight])[:, order]
        return [Counts(*part) for part in np.split(by_cell, np.bincount(output).cumsum()[:-1], axis=1)]

    def _positions(self) -> Column:
        """Return each row's position among the learned classes."""
        return columns.position(self._predictor.learned, self._label()).cast("int")

    def _of_margins(self, function: Callable[[Array], Array], sql_type: str) -> Column:
        """Return the column of arrays that a function makes of the margins, as (rows, outputs)."""
        scorer = self._shared_scorer
        features = features_for_tasks(self._predictor.features)

        def compute(batch: pa.RecordBatch) -> pa.Array:
            return as_lists(function(scorer.value.margins(batch, features)))

        return batch_column(compute, feature_columns(self._frame(), self._predictor.features), sql_type)


def _collected(frame: DataFrame) -> list[pa.Array]:
    return [column.combine_chunks() for column in pa.Table.from_batches(collect_batches(frame)).columns]


def features_for_tasks(features: Features) -> Features:
    """Return the features without the names of a vector's slots, which may be very many, and which no task needs."""
    return replace(features, names={}, nominal={}) if features.vector else features
