"""`sparkps evaluate`: measure a saved model on files that have labels."""

import argparse
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkps.cli import quality
from sparkps.cli.params import expected_by, is_classifier, learns_words, load_model
from sparkps.cli.paths import InputFiles
from sparkps.cli.session import session
from sparkps.cli.sources import read
from sparkps.errors import require
from sparkps.spark.data.frame_columns import column, is_text


def run(args: argparse.Namespace) -> int:
    """Print the model's metrics, beside a baseline's."""
    with session(args) as spark:
        files = InputFiles.find(spark, args.input, args.option)
        model = load_model(spark, args)
        require(not learns_words(model), f"a {type(model).__name__} predicts no label, so there is nothing to measure")
        if args.label:
            model.setLabelCol(args.label)
        print(quality.report(model, _labelled_rows(spark, files, args, model)))
    return 0


def _labelled_rows(spark: SparkSession, files: InputFiles, args: argparse.Namespace, model: Any) -> DataFrame:
    """Return the input's rows, with the features, the label and the weight in the types that they had in training."""
    predictor = model.predictor()
    label = model.getLabelCol()
    text_label = is_classifier(model) and predictor.layout.are_strings
    expected = expected_by(predictor.features)
    if text_label:
        expected = replace(expected, text=[*expected.text, label])
    else:
        expected = replace(expected, numbers=[*(expected.numbers or ()), label])
    if weight := model.getWeightCol():
        expected = replace(expected, optional_numbers=[*expected.optional_numbers, weight])

    source = read(spark, files, args, expected)
    field = source.field(label, "the label")
    source.check_labelled(field.name, args)
    source.lower(args.lowercase)
    if is_classifier(model):
        source.check_exact_classes(field.name)
    rows = source.labelled(field.name, args)
    if text_label and is_text(field):
        rows = _with_known_case(rows, field.name, predictor.layout.learned)
    return rows


def _with_known_case(rows: DataFrame, label: str, classes: list[str]) -> DataFrame:
    """Put a label in lower case where only that is a class, as it is after training with --lowercase."""
    value = column(label)
    only_in_lower_case = ~value.isin(classes) & F.lower(value).isin(classes)
    return rows.withColumn(label, F.when(only_in_lower_case, F.lower(value)).otherwise(value))
