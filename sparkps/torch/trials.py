"""Trying a module before it scores a DataFrame, since Spark needs the column's type before any row."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T
from torch import nn

from sparkps.learn.data.bags import Bags
from sparkps.learn.data.kinds.sequences import SequenceKind
from sparkps.learn.data.layout import Matrix
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.columns import ColumnGroup, InputColumns
from sparkps.spark.data.frame_columns import field_of
from sparkps.spark_internals import collect_batches
from sparkps.torch.outputs import OutputTypes, named_outputs
from sparkps.torch.tensors import InputAdapter

_MOST_SIZES = 8  # that are tried for arrays
_LARGEST_SIZE = 1 << 16


def output_types(
    adapter: InputAdapter, frame: DataFrame, selected: dict[str, Column], input_columns: InputColumns
) -> OutputTypes:
    """Return the SQL type of each of the module's outputs.

    The module is tried on zeros. Where the schema doesn't tell the sizes of arrays and none of the likely ones suits,
    a Spark job reads two rows, unless the module is one of torch's own that returns one tensor.
    """
    usual = "double" if input_columns.input_types.dtype == np.float64 else "float"
    groups = input_columns.inputs
    is_known = all(_shape_of(frame, column, None) is not None for group in groups.values() for column in group.columns)
    outputs = None
    for size in [1] if is_known else likely_sizes(adapter.module):
        outputs = _tried(adapter, {name: _zeros(frame, group, size) for name, group in groups.items()})
        if outputs is not None:
            break
    if outputs is None and not (frame.isStreaming or _returns_one_tensor(adapter.module)):
        rows = frame.select([column.alias(alias) for alias, column in selected.items()]).limit(2)
        features, _ = input_columns.read(collect_batches(rows)).examples.arguments()
        outputs = _tried(adapter, features if isinstance(features, dict) else {None: features})
    if outputs is None:
        return {None: usual}
    named = named_outputs(outputs)
    if None in named and not is_known:
        return {None: usual}
    special = {torch.int32: "long", torch.int64: "long", torch.float64: "double"}
    return {name: special.get(output.dtype, usual) for name, output in named.items()}


def likely_sizes(module: nn.Module) -> list[int]:
    """Return sizes that the module may need an array to have: those that its parameters take, and 1."""
    sizes = [each.shape[min(1, each.ndim - 1)] for each in module.parameters() if each.ndim]
    distinct = list(dict.fromkeys(size for size in sizes if 1 < size <= _LARGEST_SIZE))
    return [*distinct[:_MOST_SIZES], 1]


def depth_of(frame: DataFrame, name: str) -> int:
    """Return how deeply a column's arrays are nested."""
    data_type = field_of(frame, name, "the column").dataType
    depth = 0
    while isinstance(data_type, T.ArrayType):
        data_type = data_type.elementType
        depth += 1
    return depth


def _returns_one_tensor(module: nn.Module) -> bool:
    """Say whether a module is known to return one tensor, as a stack of torch's plain layers does."""
    if type(module) is nn.Sequential and len(module):
        return _returns_one_tensor(module[-1])
    return type(module).forward.__annotations__.get("return") in (torch.Tensor, "Tensor", "torch.Tensor")


def _tried(adapter: InputAdapter, inputs: dict[str | None, Matrix]) -> Any:
    """Return the module's outputs, or None if it refuses the inputs. If it refuses real rows, scoring says why."""
    with contextlib.suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
        return adapter.outputs(inputs.get(None, inputs))
    return None


def _shape_of(frame: DataFrame, column: Any, size: int | None) -> tuple[int, ...] | None:
    """Return the shape of a column's rows. Where the schema doesn't tell it, each axis has `size`, if that is given."""
    shape = column.kind.row_shape(field_of(frame, column.name, "the column").metadata)
    return (size,) * max(depth_of(frame, column.name), 1) if shape is None and size else shape


def _zeros(frame: DataFrame, group: ColumnGroup, size: int) -> Matrix:
    """Return two rows of zeros for an input."""
    kind = group.columns[0].kind
    if kind.gives_bags:
        return Bags(np.zeros(2, np.int64), np.ones(2), np.arange(2), 2)
    shapes = [_shape_of(frame, column, size) or () for column in group.columns]
    row_shape = (sum(map(math.prod, shapes)),) if group.side_by_side else shapes[0]
    if math.prod(row_shape) > _LARGEST_SIZE and len(row_shape) > 1:
        row_shape = (1,) * (len(row_shape) - 1) + row_shape[-1:]
    zeros = np.zeros((2, *row_shape), group.dtype)
    return Sequences.dense(zeros) if isinstance(kind, SequenceKind) else zeros
