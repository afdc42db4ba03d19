"""Estimators and models as a command's arguments describe them."""

import argparse
import json
from typing import Any

from pyspark.ml.param import Params
from pyspark.sql import SparkSession

import sparkps.ml
from sparkps.cli.paths import exists
from sparkps.cli.sources import Expected
from sparkps.errors import ArgumentError, require
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import IDS, NUMBER, PROSE, TEXT
from sparkps.learn.data.kinds.times import DATE, LOCAL_TIMESTAMP, TIMESTAMP
from sparkps.learn.data.layout import ColumnKind
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.spark.storage.paths import path_for_spark


def new_estimator(args: argparse.Namespace) -> Any:
    """Return the estimator of `sparkps.ml` that is named, with the values of --param."""
    exported = {name: getattr(sparkps.ml, name) for name in sparkps.ml.__all__}
    trainable = SupervisedEstimator | sparkps.ml.Word2Vec
    estimators = {
        name: kind for name, kind in exported.items() if isinstance(kind, type) and issubclass(kind, trainable)
    }
    if args.estimator not in estimators:
        raise ArgumentError(f"there is no estimator {args.estimator!r}; choose one of {', '.join(estimators)}")
    return estimators[args.estimator](**_values(args))


def load_model(spark: SparkSession, args: argparse.Namespace) -> Any:
    """Return the saved model that is named, with the values of --param."""
    folder = path_for_spark(args.model)
    require(exists(spark, folder), f"there is no model at {folder}")
    model = sparkps.ml.load(folder)
    require(not isinstance(model, sparkps.ml.ALSModel), f"{folder} holds an ALSModel, which only Python programs use")
    return model.setParams(**_values(args))


def learns_words(params: Params) -> bool:
    """Say whether an estimator or a model takes one column of sentences, and not features and a label."""
    return isinstance(params, sparkps.ml.Word2Vec | sparkps.ml.Word2VecModel)


def is_classifier(params: Params) -> bool:
    """Say whether an estimator or a model is about classes."""
    return params.hasParam("probabilityCol")


def expected_by(features: Features) -> Expected:
    """Return a model's columns. A file of new rows may be too small to show their types, so the model decides."""
    if features.vector is not None:
        return Expected(optional_numbers=features.offset_names, width=features.width)

    def of_kind(*kinds: ColumnKind) -> list[str]:
        return [column.name for column in features.columns if column.kind in kinds]

    numbers = of_kind(NUMBER, IDS) + features.offset_names
    times = of_kind(DATE, TIMESTAMP, LOCAL_TIMESTAMP)
    return Expected(features.column_names + features.offset_names, of_kind(TEXT, PROSE), numbers, times=times)


def typed_value(text: str) -> Any:
    """Return the number, boolean or list that an argument spells as JSON does, or else its text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def _values(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values of --param. A class or a column's name stays text, even if it looks like a number."""
    return {name: _value(name, text) for name, text in args.param}


def _value(name: str, text: str) -> Any:
    if name.endswith("Cols") and not text.startswith("["):
        return text.split(",")
    return text if name == "positiveLabel" or name.endswith("Col") else typed_value(text)
