"""`sparkps predict`: add a saved model's predictions to the rows of files."""

import argparse
from collections.abc import Collection

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from sparkps.cli.params import expected_by, learns_words, load_model
from sparkps.cli.paths import InputFiles, check_output
from sparkps.cli.session import session
from sparkps.cli.sources import Expected, read
from sparkps.spark.data.frame_columns import column
from sparkps.spark.storage.paths import path_for_spark


def run(args: argparse.Namespace) -> int:
    """Write the input's rows, with the model's columns added."""
    with session(args) as spark:
        output = path_for_spark(args.output)
        files = InputFiles.find(spark, args.input, args.option)
        check_output(spark, output, args.overwrite, files, args.model)
        model = load_model(spark, args)
        words = learns_words(model)
        expected = (
            Expected(text=[model.getInputCol()], numbers=()) if words else expected_by(model.predictor().features)
        )
        source = read(spark, files, args, expected)
        source.lower(args.lowercase)
        rows = source.with_words(model.getInputCol()) if words else source.frame

        scored = model.transform(rows)
        if args.output_format == "csv":
            scored = _flattened(scored, rows.columns)
        writer = scored.write.format(args.output_format).mode("overwrite" if args.overwrite else "error")
        writer.options(header=True, escape='"').save(str(output))
        print(f"Added the columns {', '.join(scored.columns[len(rows.columns) :])}")
        print(f"Wrote the predictions to {output}")
    return 0


def _flattened(scored: DataFrame, inputs: Collection[str]) -> DataFrame:
    """Return the rows with nested values as JSON, since CSV has no lists."""

    def cell(field: StructField) -> Column:
        kind = field.dataType.typeName()
        values = column(field.name)
        if kind not in ("vectorudt", "array", "map", "struct"):
            return values
        if kind == "vectorudt":  # An input's vectors may be wide and sparse, so they keep their indices.
            values = F.unwrap_udt(values) if field.name in inputs else vector_to_array(values)
        return F.to_json(values).alias(field.name)

    return scored.select([cell(field) for field in scored.schema])
