"""Rows of any lengths, which are padded only a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array


@dataclass(frozen=True)
class Sequences:
    """Any number of items for each row, in order. An item is a number, or an array of one shape.

    Attributes:
        values: The items of all rows, end to end. If there are none, their shape may be unknown.
        offsets: Where each row starts, from 0, and where the last one ends.
        length: The length of every row, if they are known to have the same one. Such rows are quicker to take.
    """

    values: Array
    offsets: Array
    length: int | None = None

    @staticmethod
    def of(lengths: Array, values: Array) -> "Sequences":
        """Return rows that have so many of the items each."""
        is_even = len(lengths) > 0 and lengths.min() == lengths.max()
        return Sequences(values, np.append(0, np.cumsum(lengths, dtype=np.int64)), int(lengths[0]) if is_even else None)

    @staticmethod
    def dense(matrix: Array) -> "Sequences":
        """Return the rows of an array that has at least two axes."""
        count, length, *item = matrix.shape
        return Sequences(matrix.reshape(count * length, *item), np.arange(count + 1) * length, length)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, chosen: Array | slice) -> "Sequences":
        if self.length:
            return Sequences.dense(self.padded(0)[chosen])
        starts = self.offsets[:-1][chosen]
        lengths = self.offsets[1:][chosen] - starts
        shifts = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        return Sequences.of(lengths, self.values[np.arange(len(shifts)) + shifts])

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and the shape of an item."""
        return len(self), *self.values.shape[1:]

    @property
    def size(self) -> int:
        """The number of values."""
        return self.values.size

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.values.dtype

    @property
    def lengths(self) -> Array:
        """Each row's number of items."""
        return np.diff(self.offsets)

    @property
    def rows(self) -> Array:
        """The row that each item is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def with_values(self, values: Array) -> "Sequences":
        """Return rows of the same lengths that have these items."""
        return Sequences(values, self.offsets, self.length)

    def mask(self) -> Array:
        """Return which places of `padded` have an item."""
        lengths = self.lengths
        return np.arange(lengths.max(initial=1)) < lengths[:, None]

    def padded(self, filler: Any) -> Array:
        """Return the rows as an array, filled up at their ends to the longest, and to at least one item."""
        if self.length:
            return self.values.reshape(len(self), self.length, *self.values.shape[1:])
        mask = self.mask()
        padded = np.full((*mask.shape, *self.values.shape[1:]), filler, self.dtype)
        padded[mask] = self.values
        return padded


def join_sequences(parts: Sequence[Sequences]) -> Sequences:
    """Return the rows of all parts, in order."""
    lengths = np.concatenate([part.lengths for part in parts])
    return Sequences.of(lengths, np.concatenate([part.values for part in parts]))


def read_sequences(lists: pa.Array, decode: Callable[[pa.Array], Array], dtype: np.dtype) -> Sequences:
    """Return Arrow lists, with a null as an empty row. `decode` makes an array of all items, if there are any."""
    if lists.null_count == len(lists):  # pandas has then forgotten their type.
        return Sequences.of(np.zeros(len(lists), np.int64), np.empty(0, dtype))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return Sequences.of(lengths, decode(lists.flatten()) if lengths.any() else np.empty(0, dtype))


def require_one_length(lengths: Array, what: str) -> None:
    """Refuse arrays of different lengths, in the column that messages call `what`."""
    if len(lengths) and lengths.min() != lengths.max():
        raise DataError(f"{what} has arrays of different sizes, {lengths.min()} and {lengths.max()}")
