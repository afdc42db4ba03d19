"""The Params by which a fit continues from a model: `initialModel` and `decay`."""

import os
from typing import Any, TypeVar

import pyspark.ml
from pyspark.ml import classification, regression
from pyspark.sql import DataFrame, SparkSession

from sparkps.errors import ArgumentError, require
from sparkps.io.credentials import PublicPath, as_given
from sparkps.learn import formats
from sparkps.learn.manifests import INITIAL
from sparkps.learn.model import Model
from sparkps.learn.pipelines.saved import class_name, metadata_in
from sparkps.ml.converters import number
from sparkps.ml.estimator import StoreEstimator
from sparkps.ml.inputs import check_frame
from sparkps.ml.params import Option
from sparkps.ml.persistence import Models, restore
from sparkps.spark.storage.folders import folder_at

Self = TypeVar("Self", bound="WarmStart")


def _model_or_path(value: pyspark.ml.Model | str | os.PathLike[str]) -> pyspark.ml.Model | str:
    return PublicPath(value) if isinstance(value, str | os.PathLike) else value


class WarmStart(StoreEstimator):
    """An estimator that can continue from a model of its `model_class`. Its trainer gets that as `_initial`."""

    initialModel = Option(None, _model_or_path, "a model to continue from, or the path of one, which each fit reads")
    decay = Option(1.0, number(0, 1), "the weight that the initial model's rows keep, from 0 (none) to 1 (in full)")

    @property
    def _initial(self) -> Any:
        """The initial model as it works without Spark, or None."""
        given = self.getOrDefault("initialModel")
        return None if given is None else self._own_model(given).predictor()

    def _converted(self, model: Any) -> Model | None:
        """Return a model of another library as one of this estimator's, or None if it can't be a start."""
        return None

    def _own_model(self, given: Any) -> Any:
        """Return a value of `initialModel` as an instance of `model_class`."""
        if isinstance(given, str):
            given = self._loaded(SparkSession.getActiveSession() or SparkSession.builder.getOrCreate(), given)
        if isinstance(given, self.model_class):
            return given
        converted = self._converted(given)
        if converted is None:
            raise ArgumentError(
                f"the initial model must be a sparkps {self.model_class.__name__}, or the path of one, "
                f"not a {type(given).__module__}.{type(given).__name__}"
            )
        return self.model_class.from_predictor(converted, given.uid)

    def _set(self, **params: Any) -> Any:
        """Set Params. An initial model of the wrong kind is refused now, and one of another library is converted."""
        given = params.get("initialModel")
        if given is not None and not isinstance(given, str | os.PathLike):
            params["initialModel"] = self._own_model(given)
        return super()._set(**params)

    def _fit(self, dataset: DataFrame) -> Any:
        given = self.getOrDefault("initialModel")
        if not isinstance(given, str):
            return super()._fit(dataset)
        check_frame(dataset)
        return self.copy().setParams(initialModel=self._loaded(dataset.sparkSession, given)).fit(dataset)

    def _loaded(self, spark: SparkSession, path: str) -> Any:
        """Return the model that sparkps has saved at a path, or that MLlib has saved under the same class's name."""
        folder = folder_at(spark, path)
        models, metadata = formats.read(folder)
        metadata = metadata or folder.run(metadata_in)
        require(metadata is not None, f"initialModel is {path}, where no model is saved")
        assert metadata is not None
        if "sparkpsFormat" in metadata:
            return restore(self.model_class, models, metadata, path)
        name = self.model_class.__name__
        kinds = [getattr(module, name) for module in (classification, regression) if hasattr(module, name)]
        require(kinds and class_name(metadata) == name, f"{path} holds a {metadata.get('class')}, not a {name}")
        return kinds[0].read().session(spark).load(as_given(path))

    def _models_to_save(self) -> Models:
        return {} if isinstance(self.getOrDefault("initialModel"), str | None) else {INITIAL: self._initial}

    @classmethod
    def _with_saved_models(cls: type[Self], models: Models, uid: str, path: str) -> Self:
        estimator = super()._with_saved_models(models, uid, path)
        if INITIAL in models:
            estimator.setParams(initialModel=cls.model_class.from_predictor(models[INITIAL], uid))
        return estimator
