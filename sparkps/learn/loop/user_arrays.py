"""From a user's `(X, y)` to `Examples`, for training without Spark and for validation."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.client.checks import as_array
from sparkps.errors import DataError, require
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.decoding import as_arrow, first_object, is_list, nested_numbers, numbers
from sparkps.learn.data.kinds import INPUT_KINDS, MAP, NUMERIC_KINDS, TEXT
from sparkps.learn.data.kinds.numbers import ArrayKind
from sparkps.learn.data.kinds.sequences import SequenceKind
from sparkps.learn.data.kinds.times import TimeKind
from sparkps.learn.data.layout import ColumnSpec, Matrix
from sparkps.learn.data.local_frames import hash_string_columns
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.data.time_zones import time_zone
from sparkps.learn.loop.examples import Examples, InputTypes, check_finite, entries_of
from sparkps.learn.loop.rounding import Rounding, RoundingReport, require_ids_fit, require_whole_numbers_fit
from sparkps.learn.loop.targets import check_labels, checked_weights, read_labels, require_no_null

_CHUNK_CELLS = 1 << 22  # that are copied to doubles at a time


def from_arrays(pair: Any, role: str, input_types: InputTypes, weights: Any = None) -> Examples:
    """Check a user's `(X, y)`, which messages call `role`. Numbers keep their types, and X's strings become keys."""
    require(
        isinstance(pair, tuple | list) and len(pair) == 2,
        f"{role} must be a Spark DataFrame or a pair of arrays (X, y), not a {type(pair).__name__}",
    )
    x, y = pair
    given: dict[str | None, Any] = dict(x) if isinstance(x, Mapping) else {None: x}
    require(given, f"X of {role} is an empty dict")
    input_types.marks.require_among([name for name in given if name], ["categorical", "text"], "the keys of the dict X")
    inputs = {}
    unasked_keys = set()
    for name, values in given.items():
        what = f"{_named('X', name)} of {role}"
        matrix = _sequences(values, name, what, input_types)
        if matrix is None:
            matrix = _raw_column(values, name or "X", input_types)
        if matrix is None:
            matrix, has_keys = _input(values, what, input_types)
            if has_keys and not input_types.hash_strings:
                unasked_keys.add(name)
        inputs[name] = matrix
    has_sequences = any(isinstance(matrix, Sequences) for matrix in inputs.values())
    named: dict[str | None, Any] = dict(y) if isinstance(y, Mapping) else {} if y is None else {None: y}
    labels = {
        name: _label(values, name, f"{_named('y', name)} of {role}", input_types, has_sequences)
        for name, values in named.items()
    }
    if weights is not None:
        what = f"weight of {role}"
        given_weights = as_array(weights, f"the values in {what}")
        is_nullable = given_weights.dtype == object and given_weights.ndim == 1
        weights = checked_weights(numbers(as_arrow(weights, what), None) if is_nullable else given_weights, what)
    examples = Examples(inputs, labels, weights=weights, unasked_keys=frozenset(unasked_keys))
    sizes = [matrix.shape[0] for matrix in examples.matrices]
    if len(set(sizes)) > 1:
        parts = "X and y" if weights is None else "X, y and weight"
        raise DataError(f"{parts} of {role} have different numbers of rows: {sizes}")
    return examples


def array_names(examples: Examples) -> list[str]:
    """Return what messages call each matrix of a user's arrays."""
    names = [_named("X", name) for name in examples.inputs] + [_named("y", name) for name in examples.labels]
    return names if examples.weights is None else [*names, "weight"]


def rounding_reports(examples: Examples, names: list[str], input_types: InputTypes) -> list[RoundingReport]:
    """Return what the model's own conversion will do to each matrix of a user's arrays. `names` are for messages."""
    has_integers = any(matrix.dtype.kind in "iu" for matrix in examples.inputs.values())
    keeps = [input_types.integers] * len(examples.inputs) + list(map(input_types.keeps_integers_of, examples.labels))
    reports = []
    for index, (matrix, name, keeps_integers) in enumerate(zip(examples.matrices, names, keeps, strict=False)):
        is_label = index >= len(examples.inputs)
        if isinstance(matrix, Sequences):
            matrix = matrix.values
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
    return reports if examples.weights is None else [*reports, RoundingReport()]


def _rounding_report(matrix: Matrix, name: str, width: int) -> RoundingReport:
    rounding = Rounding()
    rows = matrix.shape[0]
    step = max(_CHUNK_CELLS * rows // max(matrix.size, 1), 1)
    for start in range(0, rows, step):
        rounding.narrow(matrix[start : start + step].astype(np.float64, copy=False), [name], [width])
    return rounding.report()


def _named(part: str, name: str | None) -> str:
    return part if name is None else f"{part}[{name!r}]"


def _as_lists(values: Any, what: str) -> pa.Array | None:
    """Return a column whose rows are lists or arrays as Arrow lists. Return None for any other."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return as_arrow(values, what) if is_list(values.type) else None
    first = first_object(values)
    if not isinstance(first, list | tuple | np.ndarray):
        return None
    if isinstance(first, np.ndarray) and first.ndim > 1:  # Arrow takes arrays of one axis only.
        values = [row.tolist() if isinstance(row, np.ndarray) else row for row in values]
    try:
        return as_arrow(values, what)
    except DataError:  # They may be the rows of a matrix, with strings beside integers.
        return None


def _sequences(values: Any, name: str | None, what: str, input_types: InputTypes) -> Sequences | None:
    """Return an input as sequences, if it has arrays and the model takes them in that form."""
    marked = input_types.marks.kinds_of(name or "X")
    if not input_types.tensors or (marked and name not in input_types.masked):
        return None
    if isinstance(values, np.ndarray) and values.ndim > 1 and values.dtype.kind in "biuf":
        if name not in input_types.masked and not (input_types.ragged_ids and values.dtype.kind in "iu"):
            return None
        check_finite(values, what)
        return Sequences.dense(values.astype(np.int64, copy=False) if values.dtype.kind in "iu" else values)
    is_string_matrix = isinstance(values, np.ndarray) and values.ndim == 2 and name in input_types.masked
    lists = _as_lists(values.tolist() if is_string_matrix else values, what)
    if lists is None:
        return None
    kind = next((kind for kind in INPUT_KINDS if kind.recognizes(_plain(lists.type))), TEXT)
    sequence_kind = input_types.sequence_kind(name, kind)
    if sequence_kind is None:
        if isinstance(kind, ArrayKind):  # Only to refuse rows of different lengths, with advice
            nested_numbers(lists, what, input_types.ragged_advice(name))
        return None
    if sequence_kind == SequenceKind(TEXT):
        input_types._replace(hash_strings=True).require_keys_accepted(what)
    column = ColumnSpec(name or "X", 0, sequence_kind)
    rows = sequence_kind.to_matrix(pa.RecordBatch.from_pydict({column.alias(): lists}), column)
    check_finite(rows, what)
    return rows.with_values(rows.values.astype(sequence_kind.dtype))


def _label(values: Any, name: str | None, what: str, input_types: InputTypes, may_be_ragged: bool) -> Matrix:
    """Return a label. For a module it may have nulls, and beside sequences, rows of any lengths."""
    if not input_types.tensors:
        matrix = _as_matrix(values, what)
        _check_numbers(matrix, what)
        return matrix
    column = _as_lists(values, what)
    if column is None:
        matrix = _as_matrix(values, what)
        # numpy makes floats of the integers in a column that has nulls.
        is_column = isinstance(values, pa.Array | pa.ChunkedArray | np.ma.MaskedArray) or hasattr(values, "to_frame")
        if matrix.ndim == 1 and (is_column or matrix.dtype == object):
            column = as_arrow(values, what)
    if column is not None:
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        kind = next((kind for kind in NUMERIC_KINDS if kind.recognizes(_plain(column.type))), None)
        if kind is None and column.null_count < len(column):
            raise DataError(f"{what} must hold numbers, a row for each example; it is {column.type}")
        integers = kind is not None and kind.dtype == np.int64 and input_types.keeps_integers_of(name)
        matrix = read_labels(column, what, integers, may_be_ragged)
    _require_numbers(entries_of(matrix), what)
    check_labels(entries_of(matrix), what)
    if name is None and isinstance(matrix, np.ndarray) and matrix.ndim == 1:
        require_no_null(matrix, what, "(X, {'y': y})")
    if may_be_ragged and isinstance(matrix, np.ndarray) and matrix.ndim > 1:
        return Sequences.dense(matrix)
    return matrix


def _plain(given: pa.DataType) -> pa.DataType:
    """Return a type with each of Arrow's lists as the plain one."""
    return pa.list_(_plain(given.value_type)) if is_list(given) else given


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


def _input(values: Any, what: str, input_types: InputTypes) -> tuple[Matrix, bool]:
    """Return an input, and whether it has the keys of strings."""
    matrix = _as_matrix(values, what)
    may_have_strings = matrix.dtype.kind in "OTU"
    keys = hash_string_columns(values, what) if may_have_strings else None
    if keys is not None:
        input_types.require_keys_accepted(what)
        return keys, True
    _check_numbers(matrix, what)
    return matrix, False


def _as_matrix(values: Any, what: str) -> Matrix:
    return values.tocsr() if hasattr(values, "tocsr") else as_array(values, f"the values in {what}")


def _check_numbers(matrix: Matrix, what: str) -> None:
    _require_numbers(matrix, what)
    check_finite(matrix, what)


def _require_numbers(matrix: Matrix, what: str) -> None:
    if not matrix.ndim or matrix.dtype.kind not in "biuf":
        raise DataError(
            f"{what} must hold numbers, a row for each example; it is {matrix.dtype} of shape {matrix.shape}"
        )
