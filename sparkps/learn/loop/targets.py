"""Reading what a module's loss needs beside its outputs: labels, which may be null, and the rows' weights."""

import math

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.layout import Matrix
from sparkps.learn.data.sequences import Sequences, read_sequences, require_one_length

NULL_INTEGER = np.iinfo(np.int64).min  # a null among integer labels, as a worker holds them. Among floats it is NaN.


def null_of(dtype: np.dtype) -> float:
    """Return what stands for a null among labels of a type."""
    return NULL_INTEGER if dtype.kind == "i" else np.nan


def nulls_in(labels: Array) -> Array:
    """Return which labels are null."""
    return np.isnan(labels) if labels.dtype.kind == "f" else labels == NULL_INTEGER


def count_labels(labels: Matrix) -> tuple[int, bool]:
    """Return how many of a label's values aren't null, and whether a batch of its rows may have a null."""
    if not isinstance(labels, Sequences | np.ndarray):
        return math.prod(labels.shape), bool(np.isnan(labels.data).any())
    values = labels.values if isinstance(labels, Sequences) else labels
    nulls = int(np.count_nonzero(nulls_in(values)))
    return values.size - nulls, nulls > 0 or isinstance(labels, Sequences)


def read_labels(column: pa.Array, what: str, integers: bool, ragged: bool = False) -> Matrix:
    """Return numbers, or lists of them, as int64 if they are to be `integers`, and otherwise as floats.

    With `ragged`, lists give `Sequences`. Otherwise a null list has a null in each place, and where all are null, the
    result has no columns.
    """
    dtype = np.dtype(np.int64 if integers else np.float64)
    if not decoding.is_list(column.type):
        if column.null_count == len(column):
            return np.full(len(column), null_of(dtype), dtype)
        if integers:
            return column.cast(pa.int64()).fill_null(NULL_INTEGER).to_numpy()
        is_float = pa.types.is_floating(column.type)
        return decoding.numbers(column if is_float else column.cast(pa.float64(), safe=False), None)
    rows = read_sequences(column, lambda items: read_labels(items, what, integers), dtype)
    if ragged:
        return rows
    if not rows.size:
        return np.empty((len(rows), 0), dtype)
    require_one_length(rows.lengths[column.is_valid().to_numpy(zero_copy_only=False)], what)
    return rows.padded(null_of(dtype))


def filled(labels: Matrix) -> Matrix:
    """Return a batch's labels, with nulls after the ends of sequences."""
    return labels.padded(null_of(labels.dtype)) if isinstance(labels, Sequences) else labels


def check_labels(values: Array, what: str) -> None:
    """Refuse an infinite label."""
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise DataError(f"{what} has an infinite value; drop such rows, or make those labels null")


def require_no_null(labels: Array, what: str, remedy: str) -> None:
    """Refuse a null in a module's only label, if that is one number. There it is bad data, and no masked task."""
    if nulls_in(labels).any():
        raise DataError(
            f"{what} has a null or NaN; drop such rows, or to have them masked, name the label, as in {remedy}"
        )


def checked_weights(weights: Array, what: str) -> Array:
    """Return the rows' weights as doubles, unless one is null, negative or infinite."""
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise DataError(f"{what} must hold a number for each row; it is {weights.dtype} of shape {weights.shape}")
    weights = weights.astype(np.float64)
    if np.isnan(weights).any():
        raise DataError(f"{what} has a null or NaN weight; drop such rows, or give them the weight 0")
    if len(wrong := weights[(weights < 0) | np.isinf(weights)]):
        raise DataError(f"{what} has the weight {wrong[0]}, but weights must be finite, and not negative")
    return weights
