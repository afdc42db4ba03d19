"""The base classes of fitted models: `transform` and its kin, on top of a predictor that needs no Spark."""

import secrets
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyspark.ml
from pyspark.ml.linalg import Vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.errors import SparkPSError, require
from sparkps.io import saves
from sparkps.io.credentials import PublicPath
from sparkps.jit import Array
from sparkps.learn import manifests
from sparkps.learn.calibration.fitting import METHODS
from sparkps.learn.data.classes import ABSENT_MARGIN, positive_position
from sparkps.learn.data.features import Features
from sparkps.learn.data.local_frames import without_spark_row
from sparkps.learn.manifests import MODEL
from sparkps.learn.model import Model
from sparkps.learn.predictor import Predictor
from sparkps.ml import class_columns, jvm_scoring
from sparkps.ml.calibration import CalibrationRows, features_for_tasks
from sparkps.ml.class_columns import Outputs, Scores
from sparkps.ml.contributions import contributions_column
from sparkps.ml.inputs import check_frame
from sparkps.ml.labels import param_that_needs_positive
from sparkps.ml.params import ClassifierParams, StoreParams, SupervisedParams
from sparkps.ml.persistence import Models, Persistent
from sparkps.ml.summaries import EvaluatedSummary, Evaluation
from sparkps.report.summary import TrainingSummary
from sparkps.spark.cluster.sessions import broadcast
from sparkps.spark.data.selection import feature_columns
from sparkps.spark.data.udfs import as_lists, batch_column, require_new
from sparkps.spark_internals import is_connect, reset_uid

Self = TypeVar("Self", bound="StoreModel")
Classifier = TypeVar("Classifier", bound="ClassifierModel")

_EXPLANATIONS = ("contributionsCol", "linkPredictionCol", "leafCol")  # the outputs that only Python computes


class _LastBroadcast(NamedTuple):
    """What a model has sent to the executors, so that the next `transform` needn't send it again."""

    context: Any  # a SparkContext, or a Connect session
    variant: Any
    handle: Any  # whose `value` is the content, in a task


class StoreModel(StoreParams, Persistent, pyspark.ml.Model):
    """A fitted model. `predictor()` gives the part of it that is saved, and that works without Spark."""

    trained: Model  # as the fit left it, before the model's Params apply
    _summary: TrainingSummary | None = None
    _last_broadcast: _LastBroadcast | None = None

    @classmethod
    def from_predictor(cls: type[Self], predictor: Model, uid: str) -> Self:
        """Make a model with default Params.

        Args:
            predictor: What the estimator's trainer collects, and `sparkps.load` returns.
            uid: The model's uid, which is usually its estimator's.
        """
        model = cls()
        model.trained = predictor
        reset_uid(model, uid)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_last_broadcast"}

    @property
    def hasSummary(self) -> bool:
        """Whether the model has a `summary`. A fitted one does, and a loaded one doesn't."""
        return self._summary is not None

    @property
    def summary(self) -> TrainingSummary:
        """How the fit went: its curves, and where the time was spent. A loaded model raises a SparkPSError."""
        if self._summary is None:
            raise SparkPSError("a loaded model has no training summary, nor has a copy from forServing()")
        return self._summary

    @summary.setter
    def summary(self, summary: TrainingSummary) -> None:
        self._summary = summary

    @property
    def partsDir(self) -> str | None:
        """The folder that a model too large for the driver reads from, and which must outlast it. Otherwise None."""
        parts = self.trained.parts
        return PublicPath(parts.folder.path) if parts else None

    def predictor(self) -> Model:
        """Return the model as `sparkps.load` would: it needs no Spark."""
        return self.trained

    def forServing(self: Self) -> Self:
        """Return a copy of the model without what only further learning needs. It predicts the same, and is smaller.

        It still works as an `initialModel`, but a fit must then estimate how far to trust it.
        """
        served = self.copy()
        served.trained = self.trained.for_serving()
        served._summary = None  # noqa: SLF001 - It holds the whole model.
        return served

    def _broadcast(self, dataset: DataFrame, content: Any, variant: Any = None) -> Any:
        """Return a handle on `content`, which each Python process of an executor loads once.

        The last call's handle serves again, unless `variant` has changed.
        """
        spark = dataset.sparkSession
        context = spark if is_connect(spark) else spark.sparkContext
        last = self._last_broadcast
        if last is None or last.context is not context or last.variant != variant:
            last = self._last_broadcast = _LastBroadcast(context, variant, broadcast(spark, content))
        return last.handle

    def _models_to_save(self) -> Models:
        return {MODEL: self.predictor()}

    @classmethod
    def _with_saved_models(cls: type[Self], models: Models, uid: str, path: str) -> Self:
        if MODEL not in models:
            raise manifests.damaged(path, f"{saves.MANIFEST} is missing")
        return cls.from_predictor(models[MODEL], uid)

    def _defaults_to_keep(self, defaults: dict[str, Any], version: int) -> dict[str, Any]:
        """Return them all, since they describe how the model was fitted."""
        return defaults


class SupervisedModel(SupervisedParams, StoreModel):
    """A fitted model that predicts a label from features."""

    trained: Predictor
    summary: EvaluatedSummary

    @classmethod
    def from_predictor(cls, predictor: Any, uid: str) -> Any:
        """Make a model with default Params, but for the predictor's `featuresCols` and `offsetCol`.

        Args:
            predictor: What the estimator's trainer collects, and `sparkps.load` returns.
            uid: The model's uid, which is usually its estimator's.
        """
        features = predictor.features
        names = features.column_names if features.vector is None else None
        return super().from_predictor(predictor, uid).setParams(featuresCols=names, offsetCol=features.offset)

    def __repr__(self) -> str:
        if not hasattr(self, "trained"):
            return self.uid
        classes = f"numClasses={len(self.trained.classes)}, " if self.trained.learned else ""
        return f"{type(self).__name__}: uid={self.uid}, {classes}numFeatures={self.numFeatures}"

    @property
    def numFeatures(self) -> int:
        """The number of `featuresCols`, or the size of the vectors in `featuresCol`."""
        return self.trained.features.reported

    def predictor(self) -> Predictor:
        """Return the model as `sparkps.load` would: it scores pandas and Arrow tables, without Spark."""
        features = replace(self.trained.features, offset=self.getOrDefault("offsetCol") or None)
        if features.vector is not None:
            return replace(self.trained, features=replace(features, vector=self.getOrDefault("featuresCol")))
        names = self.getOrDefault("featuresCols") or []
        return replace(self.trained, features=features.with_column_names(names))

    def predict(self, value: Any) -> float:
        """Return one row's `prediction`, computed on the driver.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        (prediction,) = self.trained.scorer.inverse_link(self._margins_of(value)[:, 0])
        return float(prediction)

    def evaluate(self, dataset: DataFrame) -> Evaluation:
        """Return the model's quality on some rows. Each figure runs a Spark job when it is first read.

        Args:
            dataset: Rows with the features and the label. They are weighted if they have the model's weight
                column.
        """
        check_frame(dataset)
        return Evaluation(self, dataset)

    def _margins_of(self, value: Any) -> Array:
        """Return the margins of one row, in any form that `predict` takes, as a matrix."""
        predictor = self.predictor()
        return predictor.margins(self._one_row(value, predictor.features))

    @staticmethod
    def _one_row(value: Any, features: Features) -> dict[str, list[Any]]:
        """Return one row as a dict of columns. As in MLlib, features that come without names have an offset of 0."""
        value = without_spark_row(value, features)
        if not hasattr(value, "keys"):
            names = features.column_names
            values = value if features.vector is None else [value]
            require(len(values) == len(names), f"predict takes a value for each of {names}")
            value = dict.fromkeys(features.offset_names, 0.0) | dict(zip(names, values, strict=True))
        return {name: [item] for name, item in value.items()}

    def _transform(self, dataset: DataFrame) -> DataFrame:
        check_frame(dataset)
        own = self.predictor()
        predictor = replace(own, scorer=own.scorer_by_class())
        scratch = f"scores_{secrets.token_hex(4)}"
        explains = any(self.hasParam(param) and self.getOrDefault(param) for param in _EXPLANATIONS)
        if in_jvm := None if explains else jvm_scoring.with_scores(dataset, own, scratch):
            scored, scores = in_jvm
            outputs = self._outputs(predictor, scores)
        else:
            variant = (predictor.layout.flipped, predictor.features.offset, predictor.calibration)
            scorer = self._broadcast(dataset, predictor.scorer.lean(), variant)
            inputs = feature_columns(dataset, predictor.features)
            scored = dataset.withColumn(scratch, _scores(predictor, scorer, inputs))
            outputs = self._outputs(predictor, scratch) | self._explanations(predictor, scorer, inputs)
        added: dict[str, Column] = {}
        for param, (values, metadata) in outputs.items():
            if name := self.getOrDefault(param):
                require_new(name, [*dataset.columns, *added], param)
                added[name] = values.alias(name, metadata=metadata)
        return scored.select("*", *added.values()).drop(*(name for name in scored.columns if name.startswith(scratch)))

    def _outputs(self, predictor: Predictor, scores: Scores) -> Outputs:
        """Return the output columns."""
        return {"predictionCol": (F.col(str(scores)), {})}

    def _explanations(self, predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Outputs:
        """Return any output columns that need the features again. `scorer.value` is the scorer, in a task."""
        if not self.getOrDefault("contributionsCol"):
            return {}
        return {"contributionsCol": (contributions_column(predictor, scorer, inputs), {})}


class ClassifierModel(ClassifierParams, SupervisedModel):
    """A fitted classifier."""

    @property
    def classes(self) -> list[Any]:
        """The class at each position of `probability` and `rawPrediction`. A small whole number is its own position."""
        return list(self.trained.classes)

    @property
    def numClasses(self) -> int:
        """The length of `classes`."""
        return len(self.trained.classes)

    def predictor(self) -> Predictor:
        """Return the model as `sparkps.load` would, with its thresholds and `positiveLabel`. It needs no Spark."""
        predictor = replace(super().predictor(), positive_label=self.getOrDefault("positiveLabel"))
        layout = predictor.layout
        if layout.positive is not None:
            positive_position(layout.learned, layout.positive)
        if dependent := param_that_needs_positive(self):
            layout.require_positive(dependent)
        thresholds = self._thresholds()
        if thresholds is None:
            return replace(predictor, thresholds=None)
        if self.getOrDefault("thresholds") is None:  # They come from `threshold`, which is the positive class's.
            thresholds = layout.spread_pair(np.array(thresholds), 1.0).tolist()
        return replace(predictor, thresholds=layout.thresholds(thresholds))

    def predict(self, value: Any) -> float:
        """Return one row's `prediction`: its class, or for strings and long ids the class's position.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        position = self._position_of(value)
        return float(self.trained.classes[position] if self.trained.layout.are_doubles else position)

    def predictLabel(self, value: Any) -> Any:
        """Return one row's class, in the label's own values.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        return self.trained.classes[self._position_of(value)]

    def predictRaw(self, value: Any) -> Vector:
        """Return one row's `rawPrediction`: a margin for each of `classes`.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        predictor = self.predictor()
        margins = predictor.raw_predictions(self._margins_of(value))[0]
        return class_columns.vector(predictor.layout, margins, ABSENT_MARGIN)

    def predictProbability(self, value: Any) -> Vector:
        """Return one row's `probability`: one for each of `classes`.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        predictor = self.predictor()
        return class_columns.vector(predictor.layout, predictor.probabilities(self._margins_of(value))[0], 0.0)

    def calibrate(self: Classifier, dataset: DataFrame, method: str = "isotonic") -> Classifier:
        """Return a copy of the model whose probabilities match how often the classes occur in some rows.

        Its margins, contributions and predictions follow those probabilities. Its coefficients or trees, and its
        `summary`, stay those of the fit. A calibration that the model has already is replaced.

        Args:
            dataset: Rows with the features and the label, which the fit should not have seen. They are weighted if
                they have the model's weight column, and `classWeight` doesn't apply to them.
            method: "isotonic" fits any increasing curve to the margins. "sigmoid" only scales and shifts them.
        """
        require(method in METHODS, f"method must be {' or '.join(map(repr, METHODS))}, not {method!r}")
        check_frame(dataset)
        require(not dataset.isStreaming, "calibrate needs a static DataFrame, not a stream")
        calibrated = self.copy()
        calibrated.trained = replace(self.trained, calibration=CalibrationRows(self, dataset).calibration(method))
        return calibrated

    def _position_of(self, value: Any) -> int:
        return int(self.predictor().choose(self._margins_of(value))[0])

    def _thresholds(self) -> list[float] | None:
        return self.getOrDefault("thresholds")

    def _outputs(self, predictor: Predictor, scores: Scores) -> Outputs:
        return class_columns.outputs(predictor, scores)


def _scores(predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Column:
    """Return the one column that Python computes: a regression's predictions, or a classifier's margins."""
    features = features_for_tasks(predictor.features)

    def predictions(batch: pa.RecordBatch) -> pa.Array:
        return pa.array(scorer.value.inverse_link(scorer.value.margins(batch, features)[:, 0]))

    def positive_margins(batch: pa.RecordBatch) -> pa.Array:
        return pa.array(scorer.value.margins(batch, features)[:, 0])

    def margins(batch: pa.RecordBatch) -> pa.Array:
        return as_lists(scorer.value.margins(batch, features))

    if not predictor.learned:
        return batch_column(predictions, inputs, "double")
    if predictor.scorer.outputs == 1:
        return batch_column(positive_margins, inputs, "double")
    return batch_column(margins, inputs, "array<double>")
