"""The keys of linear models and factorization machines, and their margins.

A vector's keys are its indices. Of n raw columns, numeric column i has the key i for its value and n + i for "missing",
and a string's key is a 64-bit hash of its column's position and its text. In a factorization machine, a whole
number v from 0 to 63 also has the key 2n + 64i + v, so that months, days and hours can pair as categories do.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array, kernel, prefetch
from sparkps.learn.features import Features, numbers, text_keys, vector_rows
from sparkps.learn.linear.names import CODES, NO_NAMES
from sparkps.learn.parts import as_fixed_lists
from sparkps.learn.predictor import Scorer
from sparkps.learn.rows import Rows, key_at, value_at
from sparkps.store.keys import KeyIndex

_AHEAD = 64  # entries


def keyed_rows(
    batch: pa.RecordBatch, features: Features, width: int | None, dtype: Any, codes: bool
) -> tuple[Rows, int]:
    """Return a batch's rows and their width. A missing raw number stays NaN, beside its "missing" key."""
    if features.vector is not None:
        rows, width = vector_rows(batch, features.vector, width, dtype)
        if not np.isfinite(rows.values).all():
            raise DataError(
                f"column {features.vector!r} has a NaN, null or infinite value in a vector; fill it, or pass the raw "
                "columns as featuresCols, where a missing value is a value of its own"
            )
        return rows, width
    width, keys, values = len(features.names), [], []
    for i, name in features.names.items():
        column = batch.column(f"f{i}")
        if i in features.text:
            keys.append(text_keys(column, i))
            values.append(np.ones(len(column), dtype))
            continue
        keys.append(np.full(len(column), i))
        values.append(numbers(column, dtype))
        if np.isinf(values[-1]).any():
            raise DataError(
                f"column {name!r} has an infinite value, or one beyond float32; make it null or drop the row"
            )
        if (missing := np.isnan(values[-1])).any():
            keys.append(np.full(len(column), width + i))
            values.append(missing.astype(dtype))
        if codes and (coded := np.isin(number := numbers(column), np.arange(CODES))).any():
            keys.append(2 * width + CODES * i + np.where(coded, number, 0).astype(np.int64))
            values.append(coded.astype(dtype))
    offsets = np.arange(batch.num_rows + 1) * len(keys)
    return Rows(offsets, np.column_stack(keys).reshape(-1), np.column_stack(values).reshape(-1)), width


class LinearScorer(Scorer):
    """margins = intercepts + Σ value · its key's row of coefficients. Keys ascend, and others have zeros."""

    kind, codes = "linear", False

    def __init__(self, keys: Array, coefficients: Array, intercepts: Array, names: pa.Table = NO_NAMES) -> None:
        self.keys, self.coefficients, self.intercepts, self.names = keys, coefficients, intercepts, names
        self.outputs = len(intercepts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.keys, self.coefficients, self.intercepts, self.names)

    def lean(self) -> "LinearScorer":
        return type(self)(self.keys, self.coefficients, self.intercepts)

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        if self.coefficients.shape[1] > 1 or self.codes:
            return self.margins_of(*self.entries(batch, features))
        rows, width = keyed_rows(batch, features, features.width, np.float64, False)
        if rows.is_dense:
            weights = self.rows_of(np.arange(width))[:, 0]
        elif (weights := self._by_key) is None:
            rows, weights = rows._replace(keys=self._lookup[0].find(rows.keys)), self._lookup[1][:, 0]
        margins = np.empty(rows.size)
        _dot_rows(rows, weights, self.intercepts[0], margins)
        return margins[:, None]

    @classmethod
    def entries(cls, batch: pa.RecordBatch, features: Features) -> Rows:
        """Return a batch's rows with their keys and values spelt out, and 0 for a missing number."""
        rows, width = keyed_rows(batch, features, features.width, np.float64, cls.codes)
        keys = np.tile(np.arange(width), rows.size) if rows.is_dense else rows.keys
        return Rows(rows.offsets, keys, np.nan_to_num(rows.spelt_values(), copy=False))

    def margins_of(self, offsets: Array, keys: Array, values: Array) -> Array:
        return self._margins(self._matrix(offsets, keys, values))

    def _matrix(self, offsets: Array, keys: Array, values: Array) -> Any:
        """Return the rows as a sparse matrix with a column for each of the model's keys, and one for all others."""
        from scipy.sparse import csr_matrix

        index, padded = self._lookup
        places = index.find(keys)
        places[places < 0] = len(padded) - 1
        return csr_matrix((values, places, offsets), (len(offsets) - 1, len(padded)))

    def _margins(self, matrix: Any) -> Array:
        return matrix @ self._lookup[1] + self.intercepts

    def rows_of(self, keys: Array) -> Array:
        index, padded = self._lookup
        return padded.take(index.find(keys), axis=0)

    def added(self, keys: Array, rows: Array) -> "LinearScorer":
        """Return the model with `rows` added to the coefficients of the distinct `keys`."""
        if not len(keys):
            return self
        union = np.union1d(self.keys, keys)
        coefficients = self.rows_of(union)
        coefficients[np.searchsorted(union, keys)] += rows
        return type(self)(union, coefficients, self.intercepts)

    def moved(self, keys: Array, offsets: Array, raw_columns: int) -> "LinearScorer":
        """Return the model that gives these margins when the values of `keys` are greater by `offsets`.

        A missing number doesn't move, so its "missing" key takes over the offset.
        """
        if not len(keys):
            return self
        moved, numeric = self._moved(keys, offsets), (keys >= 0) & (keys < raw_columns)
        keys, offsets = keys[numeric], offsets[numeric]
        return moved.added(keys + raw_columns, moved._in_place_of(keys, offsets, keys + raw_columns))

    def _moved(self, keys: Array, offsets: Array) -> "LinearScorer":
        return LinearScorer(self.keys, self.coefficients, self.intercepts - offsets @ self.rows_of(keys))

    def _in_place_of(self, keys: Array, values: Array, others: Array) -> Array:
        """Return what each of `others` must gain to stand for one of `keys` as well, with that value."""
        return values[:, None] * self.rows_of(keys)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        rows = self.coefficients.ravel() if self.coefficients.shape[1] == 1 else as_fixed_lists(self.coefficients)
        tables = {"coefficients": pa.table({"key": self.keys, "coefficient": rows})}
        if len(self.names):
            tables["names"] = self.names
        return {"intercept": self.intercepts.squeeze().tolist()}, tables

    @classmethod
    def from_tables(cls, fields: dict[str, Any], tables: dict[str, pa.Table]) -> "LinearScorer":
        keys, rows = (tables["coefficients"][name].combine_chunks() for name in ("key", "coefficient"))
        columns = getattr(rows.type, "list_size", 1)
        coefficients = np.array(rows.flatten() if columns > 1 else rows, np.float64).reshape(-1, columns)
        intercepts = np.array(fields["intercept"], np.float64, ndmin=1)
        return cls(np.array(keys, np.int64), coefficients, intercepts, tables.get("names", NO_NAMES))

    @cached_property
    def _lookup(self) -> tuple[KeyIndex, Array]:
        """An unknown key's row, -1, finds the zeros at the end."""
        index = KeyIndex(len(self.keys))
        index.add(self.keys)
        return index, np.pad(self.coefficients, ((0, 1), (0, 0)))

    @cached_property
    def _by_key(self) -> Any:
        """The only column at the keys' own places, and then a zero; None if that is much larger than the index."""
        size = int(self.keys.max(initial=0)) + 2
        if self.keys.min(initial=0) < 0 or size > 8 * len(self.keys) + (1 << 16):
            return None
        weights = np.zeros(size)
        weights[self.keys] = self.coefficients[:, 0]
        return weights


@kernel
def _dot_rows(rows: Rows, weights: Array, intercept: float, margins: Array) -> None:
    """A key that is no place in `weights` takes the last. A missing value counts as 0."""
    last = np.uint64(len(weights) - 1)
    for i in range(len(margins)):
        start, total = rows.offsets[i], 0.0
        for k in range(start, rows.offsets[i + 1]):
            if k + _AHEAD < len(rows.keys):
                prefetch(weights, rows.keys[np.uint64(k + _AHEAD)])
            value = value_at(rows, k)
            total += weights[min(np.uint64(key_at(rows, start, k)), last)] * (value if value == value else 0.0)
        margins[i] = total + intercept


class FactorScorer(LinearScorer):
    """A key's row is its linear coefficient and then its factors v. Each pair of entries adds ⟨v, v′⟩ · x · x′."""

    kind, codes = "factors", True

    def _margins(self, matrix: Any) -> Array:
        sums = matrix @ self._lookup[1]
        matrix.data = matrix.data**2
        return (sums[:, 0] + (_dots(sums, sums) - matrix @ self._norms) / 2)[:, None] + self.intercepts

    @cached_property
    def _norms(self) -> Array:
        return _dots(self._lookup[1], self._lookup[1])

    def _moved(self, keys: Array, offsets: Array) -> LinearScorer:
        rows, coefficients = self.rows_of(keys), self.coefficients.copy()
        coefficients[:, 0] -= coefficients[:, 1:] @ (offsets @ rows[:, 1:])
        own = np.zeros(rows.shape)
        own[:, 0] = offsets * _dots(rows, rows)  # A key doesn't pair with itself.
        (intercepts,) = self._margins(self._matrix(np.array([0, len(keys)]), keys, -offsets))
        return FactorScorer(self.keys, coefficients, intercepts).added(keys, own)

    def _in_place_of(self, keys: Array, values: Array, others: Array) -> Array:
        gains = super()._in_place_of(keys, values, others)
        gains[:, 0] += _dots(gains, self.rows_of(others))
        return gains


def _dots(first: Array, second: Array) -> Array:
    """Return the dot product of the factors in each row."""
    return np.einsum("ij,ij->i", first[:, 1:], second[:, 1:])
