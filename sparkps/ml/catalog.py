"""Finding the estimators and models that the registry names, and loading a model whose class isn't known."""

import os
from importlib import import_module
from typing import Any

from pyspark.sql import SparkSession

from sparkps.errors import require
from sparkps.io.credentials import without_credentials
from sparkps.learn.registry import estimator_modules
from sparkps.ml import xgboost
from sparkps.ml.estimator import StoreEstimator
from sparkps.ml.model import StoreModel
from sparkps.ml.persistence import read_saved, restore


def public_classes() -> dict[str, type]:
    """Return the estimators and models by name. A model also goes by its estimator's name with "Model" added."""
    classes = {}
    for module in map(import_module, estimator_modules()):
        for name in module.__all__:
            cls = getattr(module, name)
            classes[name] = cls
            if issubclass(cls, StoreEstimator):
                classes[f"{name}Model"] = cls.model_class
    return classes


def load(path: "str | os.PathLike[str]") -> Any:
    """Load a saved model, whatever its class, through the current Spark session.

    Args:
        path: The folder that the model was saved to, on any file system that Spark can read.

    Returns:
        The model, of the class that was saved.
    """
    spark = SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
    models, metadata = read_saved(spark, path)
    shown_path = without_credentials(path)
    name = metadata["class"].removeprefix("sparkps.ml.")
    classes = public_classes() | {f"xgboost.{name}": getattr(xgboost, name) for name in xgboost.__all__}
    model_classes = {key: cls for key, cls in classes.items() if issubclass(cls, StoreModel)}
    require(name in model_classes, f"{shown_path} holds a {name}, not one of sparkps's models")
    return restore(model_classes[name], models, metadata, shown_path)
