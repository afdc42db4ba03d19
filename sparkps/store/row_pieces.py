"""A shard's rows in pieces that fit a message, on their way between the store and shards in the workers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.settings import Settings
from sparkps.store.partition import Arrays, Partition

_PIECE_BYTES = 8 << 20
_NO_TABLE = ""


class RowPiece(NamedTuple):
    """Some rows of one group of a partition's `contents`, or of the persistent state. They have their "keys"."""

    table: str  # its reference; empty for the persistent state
    group: str
    arrays: Arrays


def contents_of(partitions: Iterable[Partition], persistent: Arrays) -> Iterator[RowPiece]:
    """Yield all rows, in one piece for each group. The pieces are views."""
    for partition in partitions:
        for group, arrays in partition.contents().items():
            yield RowPiece(partition.spec.reference, group, {"keys": partition.keys} | arrays)
    if persistent:
        yield RowPiece(_NO_TABLE, "", persistent)


def cut_up(whole: RowPiece, settings: Settings, rows: Array | None = None) -> Iterator[RowPiece]:
    """Yield these rows of a piece, or all, in pieces that fit a message."""
    size = len(whole.arrays["keys"])
    row_bytes = sum(array.nbytes for array in whole.arrays.values()) // max(1, size)
    step = max(1, min(_PIECE_BYTES, settings.max_message_bytes // 2) // max(1, row_bytes))
    for start in range(0, size if rows is None else len(rows), step):
        chosen = slice(start, start + step) if rows is None else rows[start : start + step]
        arrays = {name: np.ascontiguousarray(array[chosen]) for name, array in whole.arrays.items()}
        yield whole._replace(arrays=arrays)


class Assembly:
    """Partitions, by their tables' references, and a persistent state, which are being filled from pieces."""

    def __init__(self, partitions: Mapping[str, Partition]) -> None:
        self.partitions = partitions
        self._persistent: list[Arrays] = []

    def add(self, piece: RowPiece) -> None:
        """Copy a piece's rows to their place."""
        if piece.table == _NO_TABLE:
            self._persistent.append({name: array.copy() for name, array in piece.arrays.items()})
        else:
            self.partitions[piece.table].restore(piece.group, piece.arrays)

    def persistent(self) -> Arrays:
        """Return the persistent state."""
        names = self._persistent[0] if self._persistent else ()
        return {name: np.concatenate([arrays[name] for arrays in self._persistent]) for name in names}
