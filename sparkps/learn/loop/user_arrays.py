"""From a user's `(X, y)` to `Examples`, for training without Spark and for validation."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.client.checks import as_array
from sparkps.errors import DataError, require
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.decoding import as_arrow, first_object
from sparkps.learn.data.kinds import INPUT_KINDS, MAP, TEXT
from sparkps.learn.data.kinds.times import TimeKind
from sparkps.learn.data.layout import ColumnSpec, Matrix
from sparkps.learn.data.local_frames import hash_string_columns
from sparkps.learn.data.time_zones import time_zone
from sparkps.learn.loop.examples import Examples, InputTypes, check_finite, entries_of
from sparkps.learn.loop.rounding import Rounding, RoundingReport, require_ids_fit, require_whole_numbers_fit

_CHUNK_CELLS = 1 << 22  # that are copied to doubles at a time


def from_arrays(pair: Any, role: str, input_types: InputTypes) -> Examples:
    """Check a user's `(X, y)`, which messages call `role`. Numbers keep their types, and X's strings become keys."""
    require(
        isinstance(pair, tuple | list) and len(pair) == 2,
        f"{role} must be a Spark DataFrame or a pair of arrays (X, y), not a {type(pair).__name__}",
    )
    x, y = pair
    given: dict[str | None, Any] = dict(x) if isinstance(x, Mapping) else {None: x}
    require(given, f"X of {role} is an empty dict")
    inputs = {}
    input_types.marks.require_among([name for name in given if name], ["categorical", "text"], "the keys of the dict X")
    for name, values in given.items():
        raw = _raw_column(values, name or "X", input_types)
        inputs[name] = _input(values, f"{_input_name(name)} of {role}", input_types) if raw is None else raw
    labels = None
    if y is not None:
        labels = _as_matrix(y, f"y of {role}")
        _check_numbers(labels, f"y of {role}")
    examples = Examples(inputs, labels)
    sizes = [matrix.shape[0] for matrix in examples.matrices]
    if len(set(sizes)) > 1:
        raise DataError(f"X and y of {role} have different numbers of rows: {sizes}")
    return examples


def array_names(examples: Examples) -> list[str]:
    """Return what messages call each matrix of a user's arrays."""
    names = list(map(_input_name, examples.inputs))
    return names if examples.labels is None else [*names, "y"]


def rounding_reports(examples: Examples, names: list[str], input_types: InputTypes) -> list[RoundingReport]:
    """Return what the model's own conversion will do to each matrix of a user's arrays. `names` are for messages."""
    has_integers = any(matrix.dtype.kind in "iu" for matrix in examples.inputs.values())
    reports = []
    for index, (matrix, name) in enumerate(zip(examples.matrices, names, strict=True)):
        is_label = index == len(examples.inputs)
        keeps_integers = input_types.integer_labels if is_label else input_types.integers
        is_converted = (
            not isinstance(matrix, Bags) and input_types.tensors and (matrix.dtype.kind == "f" or not keeps_integers)
        )
        if is_converted and matrix.dtype.kind in "iu":
            require_whole_numbers_fit(entries_of(matrix), name)
        loses_bits = input_types.dtype == np.float32 and not np.can_cast(matrix.dtype, np.float32)
        if not (is_converted and loses_bits):
            reports.append(RoundingReport())
            continue
        if not is_label and input_types.ids_come_as_floats(has_integers):
            require_ids_fit(entries_of(matrix), name)
        reports.append(_rounding_report(matrix, name, examples.widths[index]))
    return reports


def _rounding_report(matrix: Matrix, name: str, width: int) -> RoundingReport:
    rounding = Rounding()
    rows = matrix.shape[0]
    step = max(_CHUNK_CELLS * rows // max(matrix.size, 1), 1)
    for start in range(0, rows, step):
        rounding.narrow(matrix[start : start + step].astype(np.float64, copy=False), [name], [width])
    return rounding.report()


def _input_name(name: str | None) -> str:
    return "X" if name is None else f"X[{name!r}]"


def _raw_column(values: Any, name: str, input_types: InputTypes) -> Matrix | None:
    """Return a marked column, or one of times, tags or maps, as it comes from a DataFrame. Return None for others."""
    kinds = input_types.marks.kinds_of(name)
    first = first_object(values)
    is_column = isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "to_frame")
    is_times = getattr(getattr(values, "dtype", None), "kind", "") == "M" or isinstance(first, date)
    if isinstance(first, Mapping):
        array = MAP.as_arrow(values, ColumnSpec(name, 0, MAP))
    elif kinds or is_times or is_column:
        array = as_arrow(values, name)
    else:
        return None
    if kinds:
        kind = next((kind for kind in kinds if kind.accepts(array.type)), kinds[0])
    else:
        kind = next((kind for kind in INPUT_KINDS if kind.recognizes(array.type)), TEXT)
        if not (kind.gives_bags or isinstance(kind, TimeKind)):
            return None
    column = ColumnSpec(name, 0, kind, zone=time_zone(getattr(array.type, "tz", None) or "UTC"))
    return kind.to_matrix(pa.RecordBatch.from_pydict(kind.convert(array, column)), column)


def _input(values: Any, what: str, input_types: InputTypes) -> Matrix:
    matrix = _as_matrix(values, what)
    may_have_strings = matrix.dtype.kind in "OTU"
    keys = hash_string_columns(values, what) if may_have_strings else None
    if keys is not None:
        input_types.require_keys_accepted(what)
        return keys
    _check_numbers(matrix, what)
    return matrix


def _as_matrix(values: Any, what: str) -> Matrix:
    return values.tocsr() if hasattr(values, "tocsr") else as_array(values, f"the values in {what}")


def _check_numbers(matrix: Matrix, what: str) -> None:
    if not matrix.ndim or matrix.dtype.kind not in "biuf":
        raise DataError(
            f"{what} must hold numbers, a row for each example; it is {matrix.dtype} of shape {matrix.shape}"
        )
    check_finite(matrix, what)
