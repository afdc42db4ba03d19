"""The base classes of estimators. Their `fit` selects columns, runs a trainer, and wraps its result in a Model."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkps.errors import PrecisionError
from sparkps.learn.data.metadata import categories_of
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import BEST_ROUND
from sparkps.learn.trainer import Trainer
from sparkps.ml.converters import some_names
from sparkps.ml.inputs import training_rows
from sparkps.ml.labels import output_classes
from sparkps.ml.params import Option, StoreParams, SupervisedParams
from sparkps.ml.persistence import Persistent
from sparkps.ml.summaries import EvaluatedSummary
from sparkps.report.run_record import RunRecord
from sparkps.report.summary import TrainingSummary, summarize
from sparkps.spark.data import frame_columns, partitioning
from sparkps.spark.fit import Fit, Partitioner, ResumeMatch
from sparkps.spark.run.sizing import BYTES_A_WORKER, PlacementOptions
from sparkps.store.clock import BSP, Consistency


class _FitResult(NamedTuple):
    model: Any  # as the trainer collects it, without Spark
    history: dict[str, Any]
    record: RunRecord


class StoreEstimator(StoreParams, Persistent, Estimator):
    """An estimator that trains through a parameter store. It needs no label.

    A subclass sets `model_class` and writes `_plan`. All else has a default.
    """

    model_class: ClassVar[Any]  # the class of the fitted model, a `StoreModel`
    _partition_invariant: ClassVar[bool] = False  # whether the model is the same however the rows are partitioned
    _depends_on_partitioning: ClassVar[bool] = False  # whether the rows of a step depend on which worker has which
    _single_worker_max_bytes: ClassVar[int] = BYTES_A_WORKER  # Up to this much input, the default is one worker.

    @property
    def _initial(self) -> Any:
        """The model that the fit continues from, if the estimator has a `WarmStart`. Otherwise None."""
        return None

    def _plan(self, dataset: DataFrame) -> tuple[DataFrame, Trainer]:
        """Return the columns that the workers read, and their trainer."""
        raise NotImplementedError

    def _consistency(self) -> Consistency:
        """Return the workers' consistency mode."""
        return BSP()

    def _summarize(self, summary: TrainingSummary, model: Any, dataset: DataFrame) -> TrainingSummary:
        """Return the model's `summary`, given the curves and timings that every fit has."""
        return summary

    def _fit(self, dataset: DataFrame) -> Any:
        started = time.perf_counter_ns()
        result = self._train(dataset)
        model = self._copyValues(self.model_class.from_predictor(result.model, self.uid))
        (best_round,) = result.history.pop(BEST_ROUND, [None])
        summary = summarize(result.history, result.record, time.perf_counter_ns() - started)
        summary.bestIteration = best_round
        model.summary = self._summarize(summary, model, dataset)
        return model

    def _train(self, dataset: DataFrame) -> _FitResult:
        return self._run(*self._plan(dataset))

    def _run(self, rows: DataFrame, trainer: Trainer) -> _FitResult:
        get = self.getOrDefault
        where = PlacementOptions(
            get("numWorkers"),
            get("numShards"),
            get("placement"),
            single_worker_max_bytes=self._single_worker_max_bytes,
            suits_workers=self._consistency() == BSP(),
        )
        fit = Fit(f"{type(self).__name__}.fit", rows, where, get("checkpointDir"))

        def plan() -> tuple[Trainer, Partitioner]:
            return trainer, partial(partitioning.for_workers, scheme=self._scheme(fit))

        match = ResumeMatch.PARTITIONS if self._depends_on_partitioning else ResumeMatch.ROWS
        record, (model, history) = fit.run(plan, self._consistency(), match)
        return _FitResult(model, history, record)

    def _scheme(self, fit: Fit) -> str:
        """Return how the rows go to the workers, as a scheme of `partitioning.for_workers`."""
        if fit.workers > 1 and not isinstance(self._consistency(), BSP):
            return "hash"  # Each worker's steps count alone, so none may have a biased part of the rows.
        if fit.is_uneven():
            return "hash"
        if (fit.workers == 1 or self._partition_invariant) and fit.may_coalesce():
            return "coalesce"
        return "keep"


class SupervisedEstimator(SupervisedParams, StoreEstimator):
    """An estimator that learns a label from features. A subclass sets `model_class` and writes `_trainer`."""

    categoricalCols = Option(None, some_names, "those of featuresCols whose numbers are ids, and so categories")
    textCols = Option(None, some_names, "those of featuresCols whose strings are prose, read as words and word pairs")
    lowercaseCols = Option(None, some_names, "those of featuresCols whose strings the model always reads in lower case")

    @property
    def _max_classes(self) -> int:
        """The most classes that the label may have, or 0 for regression."""
        return 0

    def _trainer(self, label_spec: LabelSpec) -> Trainer:
        """Return the trainer for columns of this description."""
        raise NotImplementedError

    def _plan(self, dataset: DataFrame, precise: bool = False) -> tuple[DataFrame, Trainer]:
        rows, label_spec = training_rows(dataset, self, self._max_classes, precise, self._initial)
        return rows, self._trainer(label_spec)

    def _summarize(self, summary: TrainingSummary, model: Any, dataset: DataFrame) -> TrainingSummary:
        return EvaluatedSummary(summary, model, dataset)

    def _train(self, dataset: DataFrame) -> _FitResult:
        """Train on float32, and again on doubles if that is too coarse for the rows."""
        try:
            result = self._run(*self._plan(dataset))
        except PrecisionError:
            result = None
        if result is None:  # This is outside the handler, so that an error here isn't shown as caused by that one.
            result = self._run(*self._plan(dataset, precise=True))
        if not self._max_classes:
            return result
        label = frame_columns.field_of(dataset, self.getOrDefault("labelCol"), "labelCol")
        class_names = tuple(categories_of(label.metadata) or ())
        model = replace(result.model, class_count=output_classes(label, self), class_names=class_names)
        return result._replace(model=model)
