"""Scoring a DataFrame with a module."""

import math
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from torch import nn

from sparkps.errors import PrecisionError, require, require_count
from sparkps.jit import Array
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.time_zones import TimeZone
from sparkps.learn.loop.columns import ColumnGroup, InputColumns
from sparkps.learn.loop.examples import Examples
from sparkps.spark.cluster.sessions import broadcast, is_frame
from sparkps.spark.data.frame_columns import field_of
from sparkps.spark.data.selection import choose_inputs
from sparkps.spark.data.udfs import as_lists, batch_column, require_new
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.tensors import InputAdapter, as_numpy, assigned_device, input_types_of
from sparkps.training.encodings import encodings_of, has_hashed_column, require_same
from sparkps.training.preparing import Columns

_OUTPUT_TYPES = {"float": np.float32, "double": np.float64, "long": np.int64}


def transform(
    df: DataFrame,
    model: nn.Module,
    *,
    features: Columns | Mapping[str, Columns] = "features",
    output: str = "output",
    output_type: str | None = None,
    batch_size: int = 1024,
    hash_strings: bool = False,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
) -> DataFrame:
    """Add a column with what a module gives for each row: an array of numbers.

    The module is used as it is at this call, in eval mode. The result is lazy, works on streams, and passes no other
    column through Python.

    Args:
        df: A Spark DataFrame.
        model: A module that returns one tensor, with a row for each row of its input.
        features: The module's input, as in `sparkps.torch.train`: a column, a list of columns, or a dict of either.
        output: The name of the new column.
        output_type: "float", "double" or "long". By default it is that of the module's output for a row of zeros,
            where the schema tells a row's shape, and otherwise the module's float type. Only "float", if you give it,
            rounds.
        batch_size: The most rows that the module gets at a time.
        hash_strings: Whether strings reach the module as keys, as in training. A module that `train` returned
            remembers this, but one that was loaded from a `state_dict` doesn't.
        categorical: The columns whose numbers are ids, as in training. The module remembers them likewise.
        text: The columns that hold prose. The module remembers them too, and the time zone of training.

    Returns:
        `df` with the new column.
    """
    require(is_frame(df), f"transform takes a Spark DataFrame, then the module, not a {type(df).__name__}")
    require(isinstance(model, nn.Module), f"model must be a torch.nn.Module, not a {type(model).__name__}")
    require(
        output_type in (None, *_OUTPUT_TYPES), f"output_type must be one of {[*_OUTPUT_TYPES]}, not {output_type!r}"
    )
    require_count("batch_size", batch_size)
    require_new(output, df.columns, "output")
    learned = getattr(model, "_sparkps_encodings", {})
    reading = getattr(model, "_sparkps_reading", {})
    input_types = input_types_of(model)._replace(
        hash_strings=hash_strings or has_hashed_column(learned),
        marks=Marks(categorical or reading.get("categorical", ()), text or reading.get("text", ())),
        zone=TimeZone.from_json(reading["zone"]) if reading else None,
    )
    columns, input_columns = choose_inputs(df, features, None, input_types, sparse=False)
    require_same(learned, encodings_of(df, features))
    peaks = getattr(model, "_sparkps_peaks", {})
    scorer = _ModuleScorer(model)
    sql_type = output_type or _output_type(scorer, df, input_columns)
    shared_scorer = broadcast(df.sparkSession, scorer)

    def score(batch: pa.RecordBatch) -> pa.Array:
        examples, reports = input_columns.read([batch])
        for name, report in zip(input_columns.inputs, reports, strict=True):
            report.require_fine(peaks.get(name, 0.0))
        return shared_scorer.value.score(examples, batch_size, sql_type, rounds=output_type == "float")

    return df.withColumn(output, batch_column(score, columns, f"array<{sql_type}>"))


class _ModuleScorer:
    """A module on its way to the executors, each of whose Python processes loads it once."""

    def __init__(self, module: nn.Module) -> None:
        copied, _ = copy_with(module, [], rows=False)
        # A layer's own pickle would fetch all rows of its table, so their sources travel beside it.
        sources = {path: layer.row_source for path, layer in embeddings_of(module).items()}
        # A broadcast uses plain pickle, which can't carry a class that a script or a notebook defines.
        self._pickled = cloudpickle.dumps((copied.cpu().eval(), sources))
        self._adapter: InputAdapter | None = None

    def load(self, device: torch.device) -> InputAdapter:
        """Return a copy of the module on `device`."""
        module, sources = pickle.loads(self._pickled)
        for path, layer in embeddings_of(module).items():
            layer.row_source = sources[path]
        return InputAdapter(module, device)

    def score(self, examples: Examples, batch_size: int, sql_type: str, rounds: bool) -> pa.Array:
        """Return the module's outputs, as a list for each row."""
        if not examples.size:
            return pa.array([], pa.list_(pa.from_numpy_dtype(_OUTPUT_TYPES[sql_type])))
        device = assigned_device()
        if self._adapter is None or self._adapter.device != device:
            self._adapter = self.load(device)
        parts = []
        with torch.no_grad():
            for start in range(0, examples.size, batch_size):
                part = examples.take(slice(start, start + batch_size))
                features, _ = part.arguments()
                parts.append(_as_rows(self._adapter.outputs(features), part.size))
        return as_lists(_converted(np.concatenate(parts), sql_type, rounds))


def _as_rows(outputs: Any, size: int) -> Array:
    """Return what a module gave for `size` rows as a matrix."""
    # A module that ends in squeeze() drops the batch's axis where the batch is one row.
    fits = isinstance(outputs, torch.Tensor) and (size == 1 or outputs.shape[:1] == (size,))
    require(fits, "transform needs a module that returns one tensor, with a row for each row of its input")
    return as_numpy(outputs).reshape(size, -1)


def _converted(outputs: Array, sql_type: str, rounds: bool) -> Array:
    """Return the outputs in the column's type, unless that changes one. With `rounds`, a double may become a float."""
    are_floats = outputs.dtype.kind == "f"
    with np.errstate(invalid="ignore", over="ignore"):
        converted = outputs.astype(_OUTPUT_TYPES[sql_type], copy=False)
        if are_floats and sql_type != "long" and (rounds or outputs.itemsize <= converted.itemsize):
            return converted
        changed = converted.astype(outputs.dtype) != outputs
        if sql_type != "long":
            changed &= ~np.isnan(outputs)
    if changed.any():
        needed = "double" if are_floats else "long"
        raise PrecisionError(
            f'the module gives {outputs[changed][0]}, which a {sql_type} can\'t hold; set output_type="{needed}"'
        )
    return converted


def _output_type(scorer: _ModuleScorer, frame: DataFrame, input_columns: InputColumns) -> str:
    """Return the SQL type of the module's outputs. Spark needs it before any row, so the module is tried on zeros."""
    usual = "double" if input_columns.input_types.dtype == np.float64 else "float"
    zeros = {name: _zeros(frame, group) for name, group in input_columns.inputs.items()}
    if any(values is None for values in zeros.values()):
        return usual
    adapter = scorer.load(torch.device("cpu"))
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            dtype = adapter.outputs(zeros.get(None, zeros)).dtype
    except Exception:  # It may refuse zeros. If it refuses the real rows too, scoring them raises the error.
        return usual
    if dtype in (torch.int32, torch.int64):
        return "long"
    return "double" if dtype == torch.float64 else usual


def _zeros(frame: DataFrame, group: ColumnGroup) -> Array | None:
    """Return two rows of zeros for an input, or None if the schema doesn't tell their size."""
    shapes = []
    for column in group.columns:
        shape = column.kind.row_shape(field_of(frame, column.name, "the column").metadata)
        if shape is None:
            return None
        shapes.append(shape)
    row_shape = (sum(map(math.prod, shapes)),) if group.side_by_side else shapes[0]
    return np.zeros((2, *row_shape), group.dtype)
