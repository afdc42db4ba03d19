"""Where keys go, found once, so that their rows can follow without them.

A `Cut` divides one list of keys among several receivers. A `Union` joins the lists that reach one receiver.
"""

from collections.abc import Sequence

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array, kernel, row_at
from sparkps.kernels.keys import KeyIndex, group


class Cut:
    """The division of some rows into `count` pieces, given the piece of each row. Pieces keep the rows' order."""

    def __init__(self, piece_of_row: Array, count: int) -> None:
        self._size = len(piece_of_row)
        self._indices: list[Array] = []  # of each piece's rows; none if there is one piece
        if count > 1:
            order, starts = group(piece_of_row, count)
            self._indices = np.split(order.astype(np.uint32), starts[1:-1])

    def pieces(self, rows: Array) -> list[Array]:
        """Return each piece of the rows. A lone piece is the array itself."""
        _require_rows([rows], [self._size])
        return [taken(rows, indices) for indices in self._indices] or [rows]

    def joined(self, pieces: Sequence[Array]) -> Array:
        """Undo `pieces`."""
        if not self._indices:
            return pieces[0]
        _require_rows(pieces, [*map(len, self._indices)])
        rows = np.empty((self._size, *pieces[0].shape[1:]), pieces[0].dtype)
        for piece, indices in zip(pieces, self._indices, strict=True):
            _put(_as_matrix(piece), indices, _as_matrix(rows))
        return rows


class Union:
    """The distinct keys of several lists, in the order of their first appearance, and where each list's keys are.

    Attributes:
        size: The number of distinct keys.
    """

    def __init__(self, size: int, indices: list[Array | slice]) -> None:
        self.size = size
        self._indices = indices  # of each list's keys; a first list without repeats needs only a slice

    @staticmethod
    def of(lists: Sequence[Array]) -> tuple[Array, "Union"]:
        """Return the distinct keys, and their union."""
        index = KeyIndex(sum(map(len, lists)))
        first = index.add(lists[0])
        indices = [slice(index.size) if index.size == len(first) else first.astype(np.uint32)]
        indices += [index.add(keys).astype(np.uint32) for keys in lists[1:]]
        return index.keys.astype(np.result_type(*{keys.dtype for keys in lists})), Union(index.size, indices)

    @staticmethod
    def of_one(keys: Array) -> tuple[Array, "Union"]:
        """Return what `of` does for one list without repeats, with no hashing."""
        return keys, Union(len(keys), [slice(len(keys))])

    def reordered(self, order: Array) -> "Union":
        """Return the union whose distinct keys are `keys[order]`."""
        places = np.empty(self.size, np.uint32)
        places[order] = np.arange(self.size)
        return Union(self.size, [*self.spread(places)])

    def firsts(self) -> list[Array]:
        """Return, for each list, which of its keys no earlier list has."""
        seen = np.zeros(self.size, bool)
        firsts = []
        for indices in self._indices:
            firsts.append(~taken(seen, indices))
            seen[indices] = True
        return firsts

    def sum(self, pieces: Sequence[Array]) -> Array:
        """Return each distinct key's sum in float64, given each list's matrix of rows. They are added in order."""
        _require_rows(pieces, self.sizes())
        total = np.empty((self.size, pieces[0].shape[1]))
        copied = int(isinstance(self._indices[0], slice))
        filled = len(pieces[0]) * copied
        total[:filled] = pieces[0][:filled]
        total[filled:] = 0
        for piece, indices in zip(pieces[copied:], self._indices[copied:], strict=True):
            _add(piece, indices, total)
        return total

    def rows_of(self, number: int, rows: Array) -> Array:
        """Return the rows of one list, given those of the distinct keys. The first list's may be a view."""
        _require_rows([rows], [self.size])
        return taken(rows, self._indices[number])

    def add(self, number: int, piece: Array, total: Array) -> None:
        """Add the matrix of one list's rows to that of the distinct keys."""
        _require_rows([piece, total], [self.sizes()[number], self.size])
        indices = self._indices[number]
        if isinstance(indices, slice):
            total[indices] += piece
        else:
            _add(piece, indices, total)

    def sizes(self) -> list[int]:
        """Return the length of each list."""
        return [indices.stop if isinstance(indices, slice) else len(indices) for indices in self._indices]

    def spread(self, rows: Array) -> list[Array]:
        """Return each list's rows, given those of the distinct keys. The first list's may be a view."""
        _require_rows([rows], [self.size])
        return [taken(rows, indices) for indices in self._indices]


def taken(rows: Array, indices: Array | slice) -> Array:
    """Return `rows[indices]`, for a slice or for unsigned indices that are in bounds."""
    if isinstance(indices, slice):
        return rows[indices]
    result = np.empty((len(indices), *rows.shape[1:]), rows.dtype)
    _take(_as_matrix(rows), indices, _as_matrix(result))
    return result


def _require_rows(arrays: Sequence[Array], sizes: list[int]) -> None:
    """Raise unless the arrays have so many rows, all of one shape. The kernels check no bounds."""
    for array, size in zip(arrays, sizes, strict=True):
        expected = (size, *arrays[0].shape[1:2])
        if array.shape != expected:
            raise ArgumentError(f"there must be one row for each key, so the shape {expected}, not {array.shape}")


def _as_matrix(rows: Array) -> Array:
    return rows if rows.ndim == 2 else rows.reshape(len(rows), 1)


# An inner loop over one column would cost more than its body, so each kernel has a loop without it.


@kernel
def _take(rows: Array, indices: Array, result: Array) -> None:
    if rows.shape[1] == 1:
        for i in range(len(indices)):
            result[i, 0] = rows[indices[i], 0]
        return
    for i in range(len(indices)):
        row = row_at(rows, indices, i)
        for j in range(rows.shape[1]):
            result[i, j] = rows[row, j]


@kernel
def _put(piece: Array, indices: Array, rows: Array) -> None:
    if rows.shape[1] == 1:
        for i in range(len(indices)):
            rows[indices[i], 0] = piece[i, 0]
        return
    for i in range(len(indices)):
        for j in range(rows.shape[1]):
            rows[indices[i], j] = piece[i, j]


@kernel
def _add(piece: Array, indices: Array, total: Array) -> None:
    if total.shape[1] == 1:
        for i in range(len(indices)):
            total[indices[i], 0] += piece[i, 0]
        return
    for i in range(len(indices)):
        row = row_at(total, indices, i)
        for j in range(total.shape[1]):
            total[row, j] += piece[i, j]
