"""The matrix that a forest reads: a column for each feature that it uses, with categories as their codes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array, kernel
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.one_row import RowFeatures
from sparkps.learn.data.reader import Chunk, read_chunk
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.trees import codes

# By feature: the values with a code of their own. Any other has the next code.
Categories = dict[int, list[Any]]
# By the feature that stands for a term: the position of the term's column, and the term.
TermsByFeature = dict[int, tuple[int, str]]
_BLOCK_CELLS = 1 << 20  # that are scored at once


class ForestInputs:
    """Fills that matrix, from a batch or from one row.

    Attributes:
        used: The features, in ascending order.
        terms: By a raw column's position, the matrix's column for each of its terms that is used.
    """

    def __init__(self, used: Array, categories: Categories, terms: TermsByFeature, dtype: np.dtype) -> None:
        self.used = used
        self.terms: dict[int, dict[str, int]] = {}
        self._categories = categories
        self._dtype = dtype
        self._column_of = {feature: column for column, feature in enumerate(used.tolist())}
        self._lookups: dict[int, Any] = {}
        for feature, (position, term) in terms.items():
            self.terms.setdefault(position, {})[term] = self._column_of[feature]
        self._plain = used[: len(used) - len(terms)]

    def matrices(self, batch: pa.RecordBatch, features: Features, outputs: int) -> Iterator[tuple[int, Array]]:
        """Yield the first row of each block of a batch, and its matrix."""
        if batch.num_rows:
            yield from self.chunk_matrices(read_chunk(batch, features, self._dtype.type), features, outputs)

    def chunk_matrices(self, chunk: Chunk, features: Features, outputs: int) -> Iterator[tuple[int, Array]]:
        """Yield the `matrices` of rows that have been read already."""
        size = chunk.numbers.size
        width = max(1, len(self.used))
        step = max(16, _BLOCK_CELLS // (width * outputs))
        scattered = []  # rows, and what `_scatter` takes for their columns
        if features.vector is not None:
            rows = chunk.numbers
            dense = rows.entries > 0 and not len(rows.keys)
            scattered.append((rows, self._used_index.find(np.arange(chunk.width) if dense else rows.keys)))
        for position, (index, columns) in self._term_lookups.items():
            terms = chunk.terms[position]
            rows = terms.keyed(columns[index.find(text_keys(terms.names, 0))])
            scattered.append((rows, rows.keys))
        for first in range(0, size, step):
            matrix = np.zeros((min(step, size - first), width), self._dtype)
            if features.vector is None:
                matrix[:, : len(self._plain)] = chunk.matrix[first : first + step].take(self._plain, axis=1)
            for rows, columns in scattered:
                _scatter(rows, columns, first, matrix)
            for feature in self._categories:
                column = self._column_of[feature]
                lookup = self._lookup(feature, feature in chunk.text)
                if feature in chunk.text:
                    matrix[:, column] = codes.text_codes(chunk.text[feature].slice(first, step), lookup)
                else:
                    matrix[:, column] = codes.number_codes(matrix[:, column], lookup)
            yield first, matrix

    def row_matrix(self, features: Features) -> Callable[[RowFeatures], Array]:
        """Return what gives the matrix of one row."""
        plain = self._plain.tolist()
        zeros = [0.0] * (max(1, len(self.used)) - len(plain))
        dtype = self._dtype
        coded = [
            (self._column_of[feature], {value: code for code, value in enumerate(values)}, feature in features.text)
            for feature, values in self._categories.items()
        ]

        def matrix(row: RowFeatures) -> Array:
            values = [row.get(feature, 0.0) for feature in plain] + zeros
            for column, codes_of, is_text in coded:
                value = values[column]
                if value is None or value != value:
                    values[column] = math.nan
                else:
                    values[column] = codes_of.get(value if is_text else float(dtype.type(value)), len(codes_of))
            for position, columns in self.terms.items():
                for term, amount in row[position]:
                    if term in columns:
                        values[columns[term]] = amount
            return np.array([values], dtype)

        return matrix

    @cached_property
    def _used_index(self) -> KeyIndex:
        return KeyIndex.of(self.used)

    @cached_property
    def _term_lookups(self) -> dict[int, tuple[KeyIndex, Array]]:
        """For each raw column, an index of its used terms, and their columns with a last -1 for all others."""
        return {
            position: (codes.index_of_strings(list(columns)), np.array([*columns.values(), -1]))
            for position, columns in self.terms.items()
        }

    def _lookup(self, feature: int, is_text: bool) -> Any:
        """Return what finds a categorical feature's codes: an index of its strings, or an array of its numbers."""
        if feature not in self._lookups:
            values = self._categories[feature]
            self._lookups[feature] = codes.index_of_strings(values) if is_text else np.array(values, self._dtype)
        return self._lookups[feature]


@kernel
def _scatter(rows: Rows, columns: Array, first: int, matrix: Array) -> None:
    """Write the entries of the rows from `first` on to `matrix`.

    `columns` has each entry's column in `matrix`, or each key's if the rows are dense; -1 if it has none.
    """
    for i in range(len(matrix)):
        start = rows.offsets[first + i]
        for k in range(start, rows.offsets[first + i + 1]):
            column = columns[k if len(rows.keys) else key_at(rows, start, k)]
            if column >= 0:
                matrix[i, column] = value_at(rows, k)
