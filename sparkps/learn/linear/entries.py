"""Turning features into the entries of linear models and factorization machines, each a key and a value.

A vector's keys are its indices. Of n raw features, numeric feature i has the key i for its value and n + i for
"missing". The key of a category or a term is a 64-bit hash of its feature's position and its text. In a factorization
machine, a whole number v from 0 to 63 also has the key 2n + 64i + v, so that months, days and hours can pair
as categories do. Any other whole number has a hash for its key, which the model knows only if the column held
ids.
"""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import text_key, text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.data.one_row import RowFeatures
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows, side_by_side
from sparkps.learn.data.terms import MISSING_SUFFIX
from sparkps.learn.linear.names import CODES, number_keys


def keyed_rows(chunk: Chunk, features: Features, codes: bool, id_columns: Container[int] = ()) -> Rows:
    """Return a chunk's rows with a key for each entry. A missing raw number stays NaN, beside its "missing" key.

    With `codes`, small whole numbers have keys of their own too, and so have all whole numbers of
    `id_columns`.
    """
    if features.vector is not None:
        if not np.isfinite(chunk.numbers.values).all():
            raise not_finite(features.vector)
        return chunk.numbers
    return _joined(list(_parts(chunk, features, codes, id_columns)), chunk.numbers.size)


def raw_entries(chunk: Chunk, features: Features, codes: bool, id_columns: Container[int]) -> tuple[Rows, Array]:
    """Return the `keyed_rows` of raw columns, and each entry's column. A column's entries in a row are adjacent."""
    parts = list(_parts(chunk, features, codes, id_columns))
    with_columns = [part._replace(keys=np.full(len(part.keys), part.column)) for part in parts]
    return _joined(parts, chunk.numbers.size), _joined(with_columns, chunk.numbers.size).keys


class _Part(NamedTuple):
    """Some entries of one column."""

    column: int
    keys: Array
    values: Array
    offsets: Array | None = None  # None if each row has one entry


def _parts(chunk: Chunk, features: Features, codes: bool, id_columns: Container[int]) -> Iterator[_Part]:
    dtype = chunk.numbers.values.dtype
    for column, own in features.encodings:
        for feature, form, _ in own:
            if form is Form.CATEGORY:
                yield _Part(
                    column.position, text_keys(chunk.text[feature], feature), np.ones(chunk.numbers.size, dtype)
                )
            elif form is Form.NUMBER:
                numbers = _not_infinite(np.ascontiguousarray(chunk.matrix[:, feature]), column.name)
                entries = list(_number_entries(numbers, feature, chunk.width))
                if codes:
                    entries += _code_entries(numbers, feature, chunk.width, feature in id_columns)
                yield from (_Part(column.position, keys, values) for keys, values in entries)
            else:
                terms = chunk.terms[feature].with_missing_named()
                offsets, keys, values = terms.keyed(text_keys(terms.names, feature))
                yield _Part(column.position, keys, _not_infinite(values, column.name).astype(dtype), offsets)


def _joined(parts: list[_Part], size: int) -> Rows:
    """Return so many rows: with the parts that have one entry in each, and then with the terms."""
    single = [part for part in parts if part.offsets is None]
    rows = [Rows(part.offsets, part.keys, part.values) for part in parts if part.offsets is not None]
    if single:
        keys = np.column_stack([part.keys for part in single]).reshape(-1)
        values = np.column_stack([part.values for part in single]).reshape(-1)
        rows.insert(0, Rows(np.arange(size + 1) * len(single), keys, values))
    return side_by_side(rows)


def _not_infinite(numbers: Array, name: str) -> Array:
    if np.isinf(numbers).any():
        raise _infinite(name)
    return numbers


def _infinite(name: str) -> DataError:
    return DataError(f"column {name!r} has an infinite value; make it null or drop the row")


def not_finite(vector: str) -> DataError:
    """Return the error for a vector that has a value which isn't finite."""
    return DataError(
        f"column {vector!r} has a NaN, null or infinite value in a vector; fill it, or pass the raw columns as "
        "featuresCols, where a missing value is a value of its own"
    )


class RowEntries:
    """Gives what `keyed_rows` does for one row, with any whole number as an id, and without missing numbers."""

    def __init__(self, features: Features, codes: bool) -> None:
        self._features = features
        self._codes = codes
        encodings = features.encodings if features.vector is None else []
        self._forms = [(position, form, column.name) for column, own in encodings for position, form, _ in own]

    def __call__(self, row: RowFeatures) -> dict[int, float]:
        """Return the row's values by key."""
        if self._features.vector is not None:
            if not all(map(math.isfinite, row.values())):
                raise not_finite(self._features.vector)
            return row
        width = len(self._forms)
        entries = {}
        for feature, form, name in self._forms:
            value = row[feature]
            if form is Form.CATEGORY:
                entries[text_key(value, feature)] = 1.0
            elif form is not Form.NUMBER:
                for term, amount in value:
                    if math.isinf(amount):
                        raise _infinite(name)
                    key = text_key(term if amount == amount else term + MISSING_SUFFIX, feature)
                    entries[key] = entries.get(key, 0.0) + (amount if amount == amount else 1.0)
            elif value != value:
                entries[width + feature] = 1.0
            elif math.isinf(value):
                raise _infinite(name)
            else:
                entries[feature] = value
                if self._codes and value.is_integer():
                    entries[code_key(value, feature, width)] = 1.0
        return entries


def code_key(value: float, feature: int, width: int) -> int:
    """Return the key that a factorization machine has for a whole number."""
    if 0 <= value < CODES:
        return 2 * width + CODES * feature + int(value)
    return int(number_keys(np.array([value]), feature)[0])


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
