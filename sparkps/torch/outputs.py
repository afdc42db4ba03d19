"""What a module returns, as the values of a Spark column: one tensor as an array, and several as a struct of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from sparkps.errors import PrecisionError, require
from sparkps.jit import Array
from sparkps.torch.tensors import as_numpy

OUTPUT_TYPES = {"float": np.float32, "double": np.float64, "long": np.int64}

OutputTypes = dict[str | None, str]  # the SQL type of each output's values; a lone output is named None


def named_outputs(outputs: Any) -> dict[str | None, torch.Tensor]:
    """Return a module's outputs by their fields' names. A plain tuple's are _1, _2 and so on, and None is left out."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    elif isinstance(outputs, tuple | list):
        outputs = {f"_{number}": output for number, output in enumerate(outputs, 1)}
    named: dict[str | None, Any] = {None: outputs}
    if isinstance(outputs, Mapping):
        named = {str(name): output for name, output in outputs.items() if output is not None}
    require(
        named and all(isinstance(output, torch.Tensor) for output in named.values()),
        "transform needs a module that returns a tensor, or a tuple or a dict of tensors",
    )
    return named


def column_type(types: OutputTypes) -> str:
    """Return the SQL type of the column."""
    if None in types:
        return f"array<{types[None]}>"
    fields = (f"`{str(name).replace('`', '``')}`: array<{sql_type}>" for name, sql_type in types.items())
    return f"struct<{', '.join(fields)}>"


def as_column(parts: list[tuple[int, Any]], types: OutputTypes, rounded: set[str | None]) -> pa.Array:
    """Return the column for some batches, each given as its size and its outputs. The `rounded` may lose digits."""
    named = [(size, named_outputs(outputs)) for size, outputs in parts]
    for _, outputs in named:
        if (None in outputs) != (None in types) or types.keys() - outputs.keys():
            wanted = "float" if None in outputs else dict.fromkeys(outputs, "float")
            require(
                False, f"the module's outputs don't fit a column of {column_type(types)}; set output_type={wanted!r}"
            )
    columns = []
    for name, sql_type in types.items():
        matrices = [
            _converted(_as_rows(outputs[name], size, name), sql_type, name in rounded) for size, outputs in named
        ]
        values = np.concatenate([np.empty(0, OUTPUT_TYPES[sql_type]), *(matrix.reshape(-1) for matrix in matrices)])
        lengths = np.concatenate([[0], *(np.full(len(matrix), matrix.shape[1]) for matrix in matrices)])
        columns.append(pa.ListArray.from_arrays(lengths.cumsum().astype(np.int32), values))
    return columns[0] if None in types else pa.StructArray.from_arrays(columns, list(types))


def _as_rows(output: torch.Tensor, size: int, name: str | None) -> Array:
    """Return what a module gave for `size` rows as a matrix."""
    # A module that ends in squeeze() drops the batch's axis where the batch is one row.
    if size != 1 and output.shape[:1] != (size,):
        what = "the module's output" if name is None else f"the module's output {name!r}"
        advice = "" if name is None else "; to leave it out, list the others in a dict as output_type"
        require(False, f"transform needs a row for each of {size} rows, but {what} is {tuple(output.shape)}{advice}")
    return as_numpy(output).reshape(size, output.numel() // size)


def _converted(outputs: Array, sql_type: str, rounds: bool) -> Array:
    """Return the outputs in the column's type, unless that changes one. With `rounds`, a double may become a float."""
    are_floats = outputs.dtype.kind == "f"
    with np.errstate(invalid="ignore", over="ignore"):
        converted = outputs.astype(OUTPUT_TYPES[sql_type], copy=False)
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
