"""`sparkps train`: fit an estimator on files, and save the model."""

import argparse
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructField

from sparkps.cli import holdout, quality
from sparkps.cli.params import is_classifier, learns_words, new_estimator, typed_value
from sparkps.cli.paths import InputFiles, check_output
from sparkps.cli.session import session
from sparkps.cli.sources import Expected, InputRows, read
from sparkps.errors import require
from sparkps.learn.data.kinds import NUMBER, SLOTS, TEXT
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.paths import matching
from sparkps.spark.data.frame_columns import arrow_type, is_text, paths_in
from sparkps.spark.data.selection import feature_kind
from sparkps.spark.storage.paths import path_for_spark

# The Params of columns that aren't features.
_ROLES = ("labelCol", "weightCol", "offsetCol", "groupCol", "validationIndicatorCol")
_SHOWN_NAMES = 30


def run(args: argparse.Namespace) -> int:
    """Fit and save a model, and with --holdout measure it on rows that it hasn't seen."""
    estimator = new_estimator(args)
    require(not (args.holdout and learns_words(estimator)), f"--holdout needs a label, and {args.estimator} has none")
    with session(args) as spark:
        folder = path_for_spark(args.model)
        files = InputFiles.find(spark, args.input, args.option)
        check_output(spark, folder, args.overwrite, files)
        rows = training_rows(spark, files, args, estimator)
        split = holdout.split(rows, estimator, args.holdout) if args.holdout else None

        model = estimator.fit(split.training if split else rows)
        writer = model.write().overwrite() if args.overwrite else model.write()
        writer.save(folder)
        _describe(model, args.timings)
        print(f"Saved the model to {folder}")
        if split:
            print(f"\n{split.description}\n")
            print(quality.report(model, split.held_out))
    return 0


def training_rows(spark: SparkSession, files: InputFiles, args: argparse.Namespace, estimator: Any) -> DataFrame:
    """Return the rows to fit on, and name their columns in the estimator's Params."""
    if learns_words(estimator):
        named = [estimator.getInputCol()] if estimator.isSet("inputCol") else args.features
        source = read(spark, files, args, Expected(text=args.text + named))
        return _choose_sentences(estimator, source, named, args)

    if not estimator.isSet("labelCol"):
        estimator.setLabelCol(args.label)
    roles = {role: estimator.getOrDefault(role) for role in _ROLES if estimator.hasParam(role)}
    roles = {role: name for role, name in roles.items() if name}
    named = [estimator.getFeaturesCol()] if estimator.isSet("featuresCol") else args.features
    named_either_way = named or estimator.getFeaturesCols() or []
    prose = estimator.getTextCols() or []
    source = read(spark, files, args, Expected([*roles.values(), *named_either_way, *args.drop], args.text + prose))

    label, *special = [source.field(name, role).name for role, name in roles.items()]
    excluded = [label, *special, *(source.field(name, "--drop").name for name in args.drop)]
    others = list(paths_in([field for field in source.frame.schema if field.name not in excluded]))
    others = [name for name in others if name not in excluded]
    features = [source.field(name, "--features") for name in named_either_way or others]
    require(features, f"there is no column to learn {label!r} from")
    used = [*special, *(field.name for field in features)]
    if not named:
        source.check_named(used)
    source.check_labelled(label, args, used)

    source.read_dates([field.name for field in features])
    features = [source.field(field.name, "--features") for field in features]
    lowercase = _lowercase_columns(source, args)
    if label in lowercase:
        source.lower([label])
    if is_classifier(estimator):
        source.check_exact_classes(label)
        _choose_positive(estimator, source.field(label, "labelCol"), label in lowercase)
    _choose_features(estimator, features, lowercase, bool(named))
    return source.labelled(label, args)


def _choose_sentences(estimator: Any, source: InputRows, named: Sequence[str], args: argparse.Namespace) -> DataFrame:
    names = named or source.frame.columns
    require(
        len(names) == 1, f"{args.estimator} learns from one column of sentences; name one of {names} with --features"
    )
    name = source.field(names[0], "--features").name
    estimator.setParams(inputCol=name)
    if not estimator.isSet("outputCol"):
        estimator.setParams(outputCol="vector")
    if name in _lowercase_columns(source, args):
        estimator.setParams(lowercase=True)
    return source.with_words(name)


def _choose_features(estimator: Any, fields: Sequence[StructField], lowercase: Sequence[str], named: bool) -> None:
    """Take the one vector column, unless the user has `named` others beside it, or else all the fields."""
    vectors = [field.name for field in fields if SLOTS.recognizes(arrow_type(field.dataType))]
    vectors = [name for name in vectors if not matching(name, estimator.getCategoricalCols() or ())]
    if len(vectors) == 1 and (len(fields) == 1 or not named):
        estimator.setFeaturesCol(vectors[0])
        print(f"Features: the vectors in {vectors[0]!r}")
        return
    estimator.setFeaturesCols([field.name for field in fields])
    if lowered := [field.name for field in fields if field.name in lowercase]:
        estimator.setParams(lowercaseCols=sorted({*lowered, *(estimator.getLowercaseCols() or ())}))
    marks = Marks(estimator.getCategoricalCols() or (), estimator.getTextCols() or ())
    by_title: dict[str, list[str]] = {"Numbers": [], "Categories": []}
    for field in fields:
        kind = feature_kind(marks, field.name, field)
        by_title.setdefault({NUMBER: "Numbers", TEXT: "Categories"}.get(kind, kind.name.capitalize()), []).append(
            field.name
        )
    for title, names in by_title.items():
        _print_names(title, names)


def _choose_positive(estimator: Any, label: StructField, lowercase: bool) -> None:
    """Read --param positiveLabel as the label's cells were read: "1" and "true" may be text."""
    value = estimator.getPositiveLabel()
    if value is None:
        return
    if is_text(label):
        estimator.setParams(positiveLabel=value.lower() if lowercase else value)
    else:
        estimator.setParams(positiveLabel=int(value) if value.isdecimal() else typed_value(value))


def _lowercase_columns(source: InputRows, args: argparse.Namespace) -> list[str]:
    """Return the columns of --lowercase that hold text."""
    fields = [source.field(name, "--lowercase") for name in args.lowercase]
    return [field.name for field in fields if is_text(field)]


def _print_names(title: str, names: Sequence[str]) -> None:
    if names:
        more = f", and {len(names) - _SHOWN_NAMES:,} more" if len(names) > _SHOWN_NAMES else ""
        print(f"{title}: {', '.join(names[:_SHOWN_NAMES])}{more}")


def _describe(model: Any, timings: bool) -> None:
    """Print a fitted model's classes and last losses."""
    if is_classifier(model):
        layout = model.predictor().layout
        print(f"Classes: {layout.learned}, at the positions {layout.positions} of probability")
    for name, losses in model.summary.history.items():
        print(
            f"{name[0].upper()}{name[1:]} after {len(losses)} rounds: {losses[-1]:.6g}"
            if losses
            else "No rounds were run"
        )
    if model.summary.bestIteration:
        print(f"The model is that of round {model.summary.bestIteration}, where the validation rows were best")
    if timings:
        print(model.summary.metrics.summary())
