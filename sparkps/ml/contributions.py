"""The output column that says what each feature adds to a row's margins."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkps.errors import require
from sparkps.learn.predictor import Predictor
from sparkps.spark.data.udfs import as_lists, batch_column

_DENSE_CONTRIBUTIONS = 2048  # the most that a dense vector holds


def contributions_column(predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Column:
    """Return vectors with each feature's contribution and then the bias. `scorer.value` is the scorer, in a task."""
    features = replace(predictor.features, nominal={})
    size = predictor.scorer.outputs * (features.reported + 1)
    require(size < 2**31, f"a vector can't hold {size:,} contributions")

    def dense(batch: pa.RecordBatch) -> pa.Array:
        return as_lists(scorer.value.contributions(batch, features).toarray())

    def sparse(batch: pa.RecordBatch) -> pa.Array:
        matrix = scorer.value.contributions(batch, features)
        bounds = matrix.indptr.astype(np.int32)
        indices = pa.ListArray.from_arrays(bounds, matrix.indices.astype(np.int32))
        values = pa.ListArray.from_arrays(bounds, matrix.data)
        return pa.StructArray.from_arrays([indices, values], ["indices", "values"])

    if size <= _DENSE_CONTRIBUTIONS:
        return array_to_vector(batch_column(dense, inputs, "array<double>"))
    # Parsing is the one way that SQL has to make a sparse vector.
    parts = batch_column(sparse, inputs, "indices array<int>, values array<double>")
    parts = parts.withField("type", F.lit(0)).withField("size", F.lit(size))
    return F.from_json(F.to_json(F.struct(parts.alias("v"))), StructType().add("v", VectorUDT()))["v"]
