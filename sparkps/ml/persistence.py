"""Saving and loading through pyspark.ml's interface. docs/formats.md describes the files."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from sparkps.errors import ArgumentError, require
from sparkps.io import saves
from sparkps.io.credentials import without_credentials
from sparkps.learn import formats, manifests, registry
from sparkps.learn.manifests import INITIAL
from sparkps.learn.model import Model
from sparkps.ml.overwriting import guard_overwrites
from sparkps.ml.params import DeclaredParams
from sparkps.ml.part_jobs import each_part
from sparkps.spark.storage.folders import folder_at
from sparkps.spark_internals import param_values, reset_uid

Self = TypeVar("Self", bound="Persistent")
Models = dict[str, Model]  # by role
Metadata = dict[str, Any]  # the class and Params, in pyspark.ml's layout
_XGBOOST = "sparkps.ml.xgboost"  # Its classes are saved under this name, whichever of its modules has them.

guard_overwrites(DeclaredParams)


class Persistent(DeclaredParams, MLReadable, MLWritable):
    """Gives an estimator or a model `save`, `write` and `load`.

    It saves the Params. A fitted model, and an estimator that has an initial one, override the hooks to save that.
    """

    def write(self) -> MLWriter:
        """Return the writer, as in `write().overwrite().save(path)`. A save that fails leaves the old content."""
        return _Writer(self._saved)

    @classmethod
    def read(cls) -> "_Reader":
        """Return the reader, whose `load(path)` opens what `save` wrote."""
        return _Reader(cls._restored)

    def _models_to_save(self) -> Models:
        return {}

    @classmethod
    def _with_saved_models(cls: type[Self], models: Models, uid: str, path: str) -> Self:
        """Return an instance with the models that `_models_to_save` gave, and no Param set."""
        instance = cls()
        reset_uid(instance, uid)
        return instance

    def _defaults_to_keep(self, defaults: dict[str, Any], version: int) -> dict[str, Any]:
        """Return those of the defaults, saved in this version of the format, that take the place of today's."""
        if version >= 3:
            return defaults
        # An estimator's defaults of 0.1 could give a useless fit, and some of those Params have another meaning.
        return {name: value for name, value in defaults.items() if name.endswith("Col")}

    def _saved(self, spark: SparkSession) -> formats.Saved:
        """Return all that a save writes."""
        chosen, defaults = param_values(self)
        models = self._models_to_save()
        if INITIAL in models:
            del chosen["initialModel"]
        metadata = {
            "class": _saved_name(type(self)),
            "timestamp": int(time.time() * 1000),
            "sparkVersion": spark.version,
            "uid": self.uid,
            "paramMap": chosen,
            "defaultParamMap": defaults,
            "sparkpsFormat": manifests.VERSION,
        }
        return formats.Saved(models, metadata)

    @classmethod
    def _restored(cls: type[Self], models: Models, metadata: Metadata, path: str) -> Self:
        """Return the instance that was saved at `path`, which has no credentials."""
        is_ours = metadata["class"].rpartition(".")[2] == cls.__name__
        require(is_ours, f"{path} holds a {metadata['class']}, not a sparkps {cls.__name__}")
        instance: Persistent = cls._with_saved_models(models, metadata["uid"], path)
        # An earlier release may have had a Param that is gone, and it saved the defaults of all.
        defaults = {name: value for name, value in metadata["defaultParamMap"].items() if instance.hasParam(name)}
        instance._setDefault(**instance._defaults_to_keep(defaults, metadata["sparkpsFormat"]))
        return cast(Self, instance.setParams(**metadata["paramMap"]))


def read_saved(spark: SparkSession, path: "str | os.PathLike[str]") -> tuple[Models, Metadata]:
    """Return the models at a path by their roles, and the metadata that sparkps saved with them."""
    models, metadata = formats.read(folder_at(spark, path))
    path = without_credentials(path)
    if metadata is None:
        raise ArgumentError(f"{path} wasn't saved by sparkps: it has no {saves.METADATA}")
    require("sparkpsFormat" in metadata, f"{path} holds a {metadata.get('class')}, which sparkps didn't save")
    return models, metadata


def restore(kind: type[Persistent], models: Models, metadata: Metadata, path: str) -> Any:
    """Return the instance of `kind` that `read_saved` found at `path`."""
    return kind.read().restore(models, metadata, without_credentials(path))


def _saved_name(kind: type) -> str:
    """Return the name by which a Pipeline finds a class again: under `sparkps.ml`, unless it is a user's own."""
    modules = map(import_module, registry.estimator_modules())
    is_registered = any(getattr(module, kind.__name__, None) is kind for module in modules)
    module = _XGBOOST if kind.__module__.startswith(f"{_XGBOOST}.") else kind.__module__
    return f"{'sparkps.ml' if is_registered else module}.{kind.__name__}"


class _Writer(MLWriter):
    def __init__(self, content: Callable[[SparkSession], formats.Saved]) -> None:
        super().__init__()
        self._content = content

    def overwrite(self) -> MLWriter:
        """Let the save replace a folder. It spares the files that its model reads, so it needs no guard."""
        self.shouldOverwrite = True
        return self

    def save(self, path: str) -> None:
        """Save to a path. Unlike PySpark's own `save`, this deletes nothing before the new copy is whole."""
        spark = self.sparkSession
        saved = self._content(spark)
        formats.write(folder_at(spark, path), saved, self.shouldOverwrite, partial(each_part, spark))


class _Reader(MLReader):
    def __init__(self, restore: Callable[[Models, Metadata, str], Any]) -> None:
        super().__init__()
        self.restore = restore

    def load(self, path: str) -> Any:
        """Return the estimator or model that is saved at a path."""
        return self.restore(*read_saved(self.sparkSession, path), without_credentials(path))
