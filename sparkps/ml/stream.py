"""`fitStream`: an estimator's part in learning a stream. `sparkps.learn.stream` has all that needs no Spark."""

import json
import math
import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkps.errors import require, require_count
from sparkps.learn.data.continuing import with_origins_of
from sparkps.learn.data.features import Features
from sparkps.learn.data.metadata import categories_of
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.stochastic import Stochastic
from sparkps.learn.linear.trainer import LinearTrainer
from sparkps.learn.predictor import Predictor
from sparkps.learn.stream import starting
from sparkps.learn.stream.examples import LocalBatch
from sparkps.learn.stream.learner import Plan, in_learned_order
from sparkps.learn.stream.limits import MIN_COUNT, Limits
from sparkps.learn.stream.state import StreamState
from sparkps.learn.trainer import Resources
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.ml.inputs import check_frame, describe_features
from sparkps.ml.labels import output_classes, require_same_class_names, target_columns
from sparkps.ml.stream_query import OnlineModel, StreamFolder
from sparkps.ml.warm_start import WarmStart
from sparkps.spark.data import frame_columns
from sparkps.spark.data.selection import feature_columns
from sparkps.spark.parameter_store import ParameterStore

_TRIGGERS = ("processingTime", "availableNow", "once")
_FEWEST_KEYS = 1000
_FEW_ROWS = 10_000
_STEPS_AN_EPOCH = 16  # for so few rows
# With another value of one of these, what the stream has learned would mean something else.
_FIXED_PARAMS: tuple[str, ...] = ("labelCol", "weightCol", "offsetCol", "positiveLabel", "family", "loss")
_FIXED_PARAMS += ("fitIntercept", "fitLinear", "factorSize")


class StreamEstimator(WarmStart, SupervisedEstimator):
    """An estimator that can learn a stream. Its trainer is a `LinearTrainer`."""

    def fitStream(
        self,
        stream: DataFrame,
        checkpointDir: str | os.PathLike[str] | None = None,
        trigger: Mapping[str, Any] | None = None,
        *,
        classes: Sequence[Any] | None = None,
        minCount: int = MIN_COUNT,
        admissionRows: int | None = None,
        maxKeys: int | None = None,
    ) -> OnlineModel:
        """Start a streaming query that scores and then learns each micro-batch, exactly once. See docs/streaming.md.

        Args:
            stream: A streaming DataFrame with the features and the label.
            checkpointDir: The folder for the model's state and for Spark's own checkpoint. If it has those already,
                the query goes on from there, and `initialModel` is ignored. By default it is the Param of that name.
            trigger: The keywords of `DataStreamWriter.trigger`, such as `{"availableNow": True}`.
            classes: All classes of the label, if the stream's first rows might lack some.
            minCount: The number of rows after which an id is admitted. Until then it is learned too, but may expire.
            admissionRows: An id that isn't admitted expires after so many rows without it. By default that is 100,000,
                or four for each admitted id if that is more.
            maxKeys: The most ids, categories and slots that the model holds; beyond it, the rarest are evicted. By
                default it is as many as take about 1 GB, or twice the initial model's if that is more.

        Returns:
            The running query, with the latest model and the history of the loss.
        """
        path = checkpointDir or self.getOrDefault("checkpointDir")
        limits = Limits(minCount, admissionRows, maxKeys)
        _check_arguments(stream, path, trigger, limits)
        self._check_stream_params()
        folder = StreamFolder(stream.sparkSession, path)
        params = self._fixed_params(stream)
        earlier = folder.call(starting.earlier_state)
        start = earlier.outline if earlier else self._initial
        columns = self._stream_columns(earlier, start)
        plain: StreamEstimator = self.copy().setParams(featuresCols=columns, initialModel=None, checkpointDir=None)
        # No batch can show that float32 will do for all later ones.
        features = replace(describe_features(stream, plain), precise=True)
        if earlier is not None:
            starting.require_same(folder.files, earlier, params, features)
            features = replace(earlier.features, vector=features.vector)
        rows, spec = plain._stream_rows(stream, features, start, classes)
        start = plain._matched(spec, start)

        folder.claim()
        if earlier is None:
            folder.call(partial(starting.begin, params=params, features=spec.features, initial=start, limits=limits))
        plan = Plan(spec, plain._fit_batch, self.hasParam("factorSize"), self.getOrDefault("decay"), limits)
        return folder.start(rows, plan, trigger, partial(plain._model_of, **self._class_fields(stream)))

    def _columns_in_place(self) -> list[str] | None:
        """Return the order that the initial model needs `featuresCols` in, if they aren't in one that will do."""
        raise NotImplementedError

    def _stream_columns(self, earlier: StreamState | None, start: Predictor | None) -> list[str] | None:
        """Return `featuresCols` in the order of the model's. A restart may list the same columns in any order."""
        given = self.getOrDefault("featuresCols")
        if earlier is None:
            estimator: StreamEstimator = self._continuing(start)
            return estimator._columns_in_place() or given
        before = earlier.features.column_names
        return before if given and sorted(given) == sorted(before) else given

    def _check_stream_params(self) -> None:
        get = self.getOrDefault
        for name in ("validationIndicatorCol", "earlyStoppingRounds", "evalMetric"):
            require(not get(name), f"fitStream takes no {name}; its history has each batch's loss before learning it")
        require(get("consistency") == "bsp", "fitStream needs consistency='bsp', so that a restart repeats the model")
        is_balanced = self.hasParam("classWeight") and get("classWeight") == "balanced"
        require(not is_balanced, "classWeight='balanced' would differ from batch to batch; give fitStream a dict")

    def _fixed_params(self, stream: DataFrame) -> dict[str, Any]:
        """Return what a restart must have too, as JSON."""
        values = {name: self.getOrDefault(name) for name in _FIXED_PARAMS if self.hasParam(name)}
        label = frame_columns.field_of(stream, self.getOrDefault("labelCol"), "labelCol")
        values["the label's type"] = "text" if frame_columns.is_text(label) else "numeric"
        if names := self._class_fields(stream).get("class_names"):
            values["the label's order of classes"] = list(names)
        return json.loads(json.dumps({"the estimator": type(self).__name__, **values}, default=str))

    def _class_fields(self, stream: DataFrame) -> dict[str, Any]:
        """Return the fields of a `Predictor` that the label's metadata gives."""
        if not self._max_classes:
            return {}
        label = frame_columns.field_of(stream, self.getOrDefault("labelCol"), "labelCol")
        return {"class_count": output_classes(label, self), "class_names": tuple(categories_of(label.metadata) or ())}

    def _stream_rows(
        self, stream: DataFrame, features: Features, start: Predictor | None, declared: Sequence[Any] | None
    ) -> tuple[DataFrame, LabelSpec]:
        """Return the columns that a trainer reads, and their description. `start` is any model to go on from."""
        if start is not None:
            features = with_origins_of(start.features, features)
            require_same_class_names(stream, self, start.class_names)
        targets, spec = target_columns(stream, self, features, self._max_classes)
        count = self._class_fields(stream).get("class_count", 0)
        if declared is None and count > 1 and start is None:
            declared = range(count)
        if declared is not None:
            spec = replace(spec, classes=_declared_classes(declared, spec))
        columns = feature_columns(stream, features) | targets
        return stream.select(*columns.values()).toDF(*columns), replace(spec, streamed=True)

    def _matched(self, spec: LabelSpec, start: Predictor | None) -> Predictor | None:
        """Return a model for the stream's columns. This also refuses Params that contradict it, or each other."""
        if start is not None and start.parts:
            raise start.parts.refusal("a stream's initial model")
        estimator: StreamEstimator = self._continuing(start)
        trainer = estimator._trainer(spec)
        assert isinstance(trainer, LinearTrainer)
        if trainer.initial is None:
            return None
        return Predictor(trainer.label_spec.features, list(trainer.label_spec.classes), trainer.initial)

    def _fit_batch(self, batch: Any, spec: LabelSpec, initial: Predictor | None, **params: Any) -> Predictor:
        """Fit a small batch on a thread of this process, and a large one in Spark."""
        estimator: StreamEstimator = self._continuing(initial).setParams(**params)
        trainer = estimator._trainer(spec)
        if not isinstance(batch, LocalBatch):
            return estimator._run(batch.rows, trainer).model
        assert isinstance(trainer, LinearTrainer)
        if initial is not None:
            trainer = replace(trainer, solver=_with_few_steps(trainer.solver, len(batch.table)))
        with ParameterStore(settings={"progress": False}) as store:
            training = trainer.start(store, Resources())
            model, _ = training.collect(store.run(batch.table, training.work, 1))
        return model

    def _continuing(self, initial: Predictor | None) -> "StreamEstimator":
        """Return a copy of the estimator that has this initial model."""
        if initial is None:
            return self.copy()
        columns = initial.features.column_names if initial.features.vector is None else None
        model = self.model_class.from_predictor(initial, self.uid).setParams(featuresCols=columns)
        return self.copy().setParams(initialModel=model)

    def _model_of(self, predictor: Predictor, **fields: Any) -> Any:
        """Return what `fit` would, for a predictor with these fields too."""
        return self._copyValues(self.model_class.from_predictor(replace(predictor, **fields), self.uid))


def _with_few_steps(solver: Solver, rows: int) -> Solver:
    """Return the solver for a small batch that continues a model. By default it would take steps of a few rows.

    AdaGrad and FTRL add up a step's gradients, so they move a key about as far in fewer steps.
    """
    if not isinstance(solver, Stochastic) or solver.name not in ("adagrad", "ftrl") or solver.batch_size:
        return solver
    size = math.ceil(rows / _STEPS_AN_EPOCH)
    return replace(solver, batch_size=size, repeats_few_rows=False) if rows <= _FEW_ROWS else solver


def _check_arguments(stream: DataFrame, path: object, trigger: object, limits: Limits) -> None:
    check_frame(stream)
    require(stream.isStreaming, "fitStream needs a streaming DataFrame, such as spark.readStream gives; use fit")
    require(path, "fitStream needs a checkpointDir, by which each batch counts exactly once")
    if trigger is not None:
        is_trigger = isinstance(trigger, Mapping) and len(trigger) == 1 and set(trigger) < set(_TRIGGERS)
        require(is_trigger, f"trigger must be a dict with one of {', '.join(_TRIGGERS)}, not {trigger!r}")
    require_count("minCount", limits.min_count)
    if limits.admission_rows is not None:
        require_count("admissionRows", limits.admission_rows)
    if limits.max_keys is not None:
        require_count("maxKeys", limits.max_keys, _FEWEST_KEYS)


def _declared_classes(declared: Sequence[Any], spec: LabelSpec) -> tuple[Any, ...]:
    """Return the classes that the user has listed, as a model holds them."""
    require(spec.max_classes, "classes is for classifiers")
    listed = np.array(list(declared) if isinstance(declared, Set) else declared, object)
    values = {value.item() if isinstance(value, np.generic) else value for value in listed.flat}
    are_strings = {isinstance(value, str) for value in values}
    is_list = len(are_strings) == 1 and 2 <= len(values) <= spec.max_classes
    require(is_list, f"classes must list from 2 to {spec.max_classes} strings or numbers, not {declared!r}")
    if any(isinstance(value, float) for value in values):
        values = set(map(float, values))
    return in_learned_order(list(values), spec.positive_label)
