"""Scoring a DataFrame with a module."""

import contextlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from torch import nn

from sparkps.errors import require, require_count
from sparkps.jit import Array
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.data.time_zones import TimeZone
from sparkps.learn.loop.examples import Examples
from sparkps.spark.cluster.sessions import broadcast, is_frame
from sparkps.spark.data.selection import choose_inputs
from sparkps.spark.data.udfs import batch_column, require_new
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.inputs import names_in
from sparkps.torch.outputs import OUTPUT_TYPES, OutputTypes, as_column, column_type
from sparkps.torch.tensors import InputAdapter, assigned_device, input_types_of
from sparkps.torch.trials import depth_of, likely_sizes, output_types
from sparkps.training.encodings import encodings_of, has_hashed_column, require_same
from sparkps.training.preparing import Columns


def transform(
    df: DataFrame,
    model: nn.Module,
    *,
    features: Columns | Mapping[str, Columns] = "features",
    output: str = "output",
    output_type: str | Mapping[str, str] | None = None,
    batch_size: int = 1024,
    hash_strings: bool = False,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
) -> DataFrame:
    """Add a column with what a module gives for each row: an array of numbers, or a struct of such arrays.

    The module is used as it is at this call, in eval mode. The result is lazy, works on streams, and passes no other
    column through Python. Sequences of one length are scored together, so no row's score depends on padding.

    Args:
        df: A Spark DataFrame.
        model: A module that returns a tensor with a row for each row of its input. A dict or a named tuple of such
            tensors gives a struct with those fields, and a plain tuple one with the fields _1, _2 and so on.
        features: The module's input, as in `sparkps.torch.train`: a column, a list of columns, or a dict of either.
        output: The name of the new column.
        output_type: "float", "double" or "long". By default it is that of the module's output for a row of zeros,
            where the schema tells a row's shape, and otherwise the module's float type. Only "float", if you give it,
            rounds. For several outputs, a dict of types by name chooses the fields. Without one, a Spark job may read
            two rows to find them, if the module needs arrays of sizes that the schema doesn't tell.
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
    given: dict[Any, Any] = dict(output_type) if isinstance(output_type, Mapping) else {None: output_type}
    require(
        output_type is None or (given and all(each in [*OUTPUT_TYPES] for each in given.values())),
        f"output_type must be one of {[*OUTPUT_TYPES]}, or a dict of those, not {output_type!r}",
    )
    require_count("batch_size", batch_size)
    require_new(output, df.columns, "output")
    learned = getattr(model, "_sparkps_encodings", {})
    reading = getattr(model, "_sparkps_reading", {})
    input_types = input_types_of(model, names_in(features))._replace(
        hash_strings=hash_strings or has_hashed_column(learned),
        marks=Marks(categorical or reading.get("categorical", ()), text or reading.get("text", ())),
        zone=TimeZone.from_json(reading["zone"]) if reading else None,
    )
    columns, input_columns = choose_inputs(df, features, None, input_types, sparse=False)
    require_same(learned, encodings_of(df, features))
    peaks = getattr(model, "_sparkps_peaks", {})
    depths = {name: depth_of(df, group.columns[0].name) for name, group in input_columns.inputs.items()}
    scorer = _ModuleScorer(model, depths)
    types: OutputTypes = given
    if None in given:
        found = output_types(scorer.load(torch.device("cpu")), df, columns, input_columns)
        types = {name: given[None] or sql_type for name, sql_type in found.items()}
    rounded = {name for name, sql_type in types.items() if output_type and sql_type == "float"}
    shared_scorer = broadcast(df.sparkSession, scorer)

    def score(batch: pa.RecordBatch) -> pa.Array:
        examples, reports = input_columns.read([batch])
        for name, report in zip(input_columns.inputs, reports, strict=True):
            report.require_fine(peaks.get(name, 0.0))
        return shared_scorer.value.score(examples, batch_size, types, rounded)

    return df.withColumn(output, batch_column(score, columns, column_type(types)))


class _ModuleScorer:
    """A module on its way to the executors, each of whose Python processes loads it once."""

    def __init__(self, module: nn.Module, depths: dict[str | None, int]) -> None:
        """`depths` says how deeply the arrays of each input are nested."""
        self._depths = depths
        for layer in embeddings_of(module).values():
            if layer.table is not None:
                layer.table.client.check_open()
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

    def score(self, examples: Examples, batch_size: int, types: OutputTypes, rounded: set[str | None]) -> pa.Array:
        """Return the module's outputs as a column."""
        if not examples.size:
            return as_column([], types, rounded)
        device = assigned_device()
        if self._adapter is None or self._adapter.device != device:
            self._adapter = self.load(device)
        adapter = self._adapter
        with torch.no_grad():
            examples = self._with_item_shapes(adapter, examples)
            padded = adapter.padded_inputs(examples.arguments()[0])
            lengths = [examples.inputs[name].lengths for name in padded]
            order, ends = _by_lengths(lengths) if padded else (None, [examples.size])
            parts = []
            for first, end in zip([0, *ends], ends, strict=False):
                for start in range(first, end, batch_size):
                    rows = slice(start, min(start + batch_size, end))
                    part = examples.take(rows if order is None else order[rows])
                    parts.append((part.size, adapter.outputs(part.arguments()[0])))
        column = as_column(parts, types, rounded)
        return column if order is None else column.take(np.argsort(order))

    def _with_item_shapes(self, adapter: InputAdapter, examples: Examples) -> Examples:
        """Where all sequences of arrays are empty, nothing tells those arrays' size. Find one that the module takes."""
        empty = {
            name: rows
            for name, rows in examples.inputs.items()
            if isinstance(rows, Sequences) and rows.values.ndim < self._depths[name]
        }
        for size in likely_sizes(adapter.module) if empty else ():
            shaped = {
                name: rows.with_values(rows.values.reshape(0, *[size] * (self._depths[name] - 1)))
                for name, rows in empty.items()
            }
            examples = replace(examples, inputs=examples.inputs | shaped)
            with contextlib.suppress(RuntimeError, ValueError):
                adapter.outputs(examples.take(slice(1)).arguments()[0])
                break
        return examples


def _by_lengths(lengths: list[Array]) -> tuple[Array, list[int]]:
    """Return an order in which rows that have the same lengths follow each other, and where each such run ends."""
    order = np.lexsort(lengths)
    changes = np.diff(np.stack(lengths)[:, order]).any(axis=0)
    return order, [*(np.flatnonzero(changes) + 1).tolist(), len(order)]
