"""How tags, words and maps reach a user's own model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkps.jit import Array


@dataclass(frozen=True)
class Bags:
    """Any number of int64 keys for each row, each with a value. A PyTorch module gets the arrays as tensors.

    A column of tags, a map, or a column that `text` marks reaches the model of `ps.train` in this form.

    Attributes:
        keys: Those of all rows, end to end. A string's is what `ps.string_keys` gives, and an id is its own.
        values: One for each key: a map's number, and otherwise 1.
        rows: The row that each key is in. They ascend.
        count: The number of rows, which `len` gives too.

    Examples:
        >>> import numpy as np
        >>> import sparkps as ps
        >>> bags = ps.Bags(keys=np.array([7, 8, 7]), values=np.ones(3), rows=np.array([0, 0, 2]), count=3)
        >>> np.bincount(bags.rows, bags.values, len(bags)).tolist()  # each row's sum
        [2.0, 0.0, 1.0]
    """

    keys: Any
    values: Any
    rows: Any
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, chosen: Array | slice) -> "Bags":
        chosen = np.arange(*chosen.indices(self.count)) if isinstance(chosen, slice) else chosen
        starts = self.rows.searchsorted(chosen)
        lengths = self.rows.searchsorted(chosen, "right") - starts
        rows = np.repeat(np.arange(len(chosen)), lengths)
        entries = np.arange(len(rows)) + (starts - np.cumsum(lengths) + lengths)[rows]
        return Bags(self.keys[entries], self.values[entries], rows, len(chosen))

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, as an array's shape has it."""
        return (self.count,)

    @property
    def size(self) -> int:
        """The number of keys."""
        return len(self.keys)

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.values.dtype


def bags_of(offsets: Array, keys: Array, values: Array) -> Bags:
    """Return the bags of rows whose entries start at these offsets. An entry with a missing value is left out."""
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    present = ~np.isnan(values)
    return Bags(keys[present], values[present], rows[present], len(offsets) - 1)


def join_bags(parts: Sequence[Bags]) -> Bags:
    """Return the rows of all parts, in order."""
    firsts = np.cumsum([0, *map(len, parts)])
    keys = np.concatenate([part.keys for part in parts])
    values = np.concatenate([part.values for part in parts])
    rows = np.concatenate([part.rows + first for part, first in zip(parts, firsts, strict=False)])
    return Bags(keys, values, rows, int(firsts[-1]))
