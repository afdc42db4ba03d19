"""Turning features into the entries of linear models and factorization machines, each a key and a value.

A vector's keys are its indices. Of n raw columns, numeric column i has the key i for its value and n + i for
"missing", and a string's key is a 64-bit hash of its column's position and its text. In a factorization
machine, a whole number v from 0 to 63 also has the key 2n + 64i + v, so that months, days and hours can pair
as categories do. Any other whole number has a hash for its key, which the model knows only if the column held
ids.
"""

from collections.abc import Container, Iterator

import numpy as np

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear.names import CODES, number_keys


def keyed_rows(chunk: Chunk, features: Features, codes: bool, id_columns: Container[int] = ()) -> Rows:
    """Return a chunk's rows with a key for each entry. A missing raw number stays NaN, beside its "missing" key.

    With `codes`, small whole numbers have keys of their own too, and so have all whole numbers of
    `id_columns`.
    """
    if features.vector is not None:
        if not np.isfinite(chunk.numbers.values).all():
            raise DataError(
                f"column {features.vector!r} has a NaN, null or infinite value in a vector; fill it, or pass the raw "
                "columns as featuresCols, where a missing value is a value of its own"
            )
        return chunk.numbers
    rows, _ = raw_entries(chunk, features, codes, id_columns)
    return rows


def raw_entries(chunk: Chunk, features: Features, codes: bool, id_columns: Container[int]) -> tuple[Rows, Array]:
    """Return the `keyed_rows` of raw columns, which all have the same length, and the column of each entry in a row."""
    size = chunk.numbers.size
    entries = []  # a column, and a key and a value for every row
    for column, name in features.names.items():
        if column in chunk.text:
            entries.append((column, text_keys(chunk.text[column], column), np.ones(size, chunk.numbers.values.dtype)))
            continue
        numbers = np.ascontiguousarray(chunk.matrix[:, column])
        if np.isinf(numbers).any():
            raise DataError(f"column {name!r} has an infinite value; make it null or drop the row")
        own = list(_number_entries(numbers, column, chunk.width))
        if codes:
            own += _code_entries(numbers, column, chunk.width, column in id_columns)
        entries += [(column, keys, values) for keys, values in own]
    columns, keys, values = zip(*entries, strict=True)
    offsets = np.arange(size + 1) * len(entries)
    return Rows(offsets, np.column_stack(keys).reshape(-1), np.column_stack(values).reshape(-1)), np.array(columns)


def _number_entries(numbers: Array, column: int, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield the entries of a column's values, and if any is missing, those that say which."""
    yield np.full(len(numbers), column), numbers
    missing = np.isnan(numbers)
    if missing.any():
        yield np.full(len(numbers), width + column), missing.astype(numbers.dtype)


def _code_entries(numbers: Array, column: int, width: int, holds_ids: bool) -> Iterator[tuple[Array, Array]]:
    """Yield the entries that take a column's whole numbers as categories, if it has any that count."""
    whole = numbers == np.floor(numbers)
    small = whole & (numbers >= 0) & (numbers < CODES)
    coded = whole if holds_ids else small
    if coded.any():
        small_keys = 2 * width + CODES * column + np.where(small, numbers, 0).astype(np.int64)
        yield np.where(small, small_keys, number_keys(numbers, column)), coded.astype(numbers.dtype)
