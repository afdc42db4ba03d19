"""Taking rows from chunks, and joining chunks.

A *chunk* is a tuple of columns with the same rows. A column is an array, a CSR matrix, `Bags`, `Sequences` or `Rows`.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from sparkps.io.spill import bytes_in
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags, join_bags
from sparkps.learn.data.rows import Rows, concatenate
from sparkps.learn.data.sequences import Sequences, join_sequences

Columns = tuple[Any, ...]
Item = TypeVar("Item")


def take(chunk: Columns, rows: Array | slice) -> Columns:
    """Return a copy of the rows at some indices, or a slice of them, which may be a view."""
    return tuple(column.select(rows) if isinstance(column, Rows) else column[rows] for column in chunk)


def join(chunks: Sequence[Columns]) -> Columns:
    """Return the rows of all chunks, in order. A lone chunk isn't copied."""
    return chunks[0] if len(chunks) == 1 else tuple(map(_joined_column, zip(*chunks, strict=True)))


def count_values(chunk: Columns) -> int:
    """Return the number of values that a chunk stores."""
    return sum(column.entries if isinstance(column, Rows) else column.size for column in chunk)


def in_groups(items: Iterable[Item], most_bytes: int) -> Iterator[list[Item]]:
    """Yield lists of consecutive items. Each ends once it has so many bytes."""
    group: list[Item] = []
    size = 0
    for item in items:
        group.append(item)
        size += bytes_in(item)
        if size >= most_bytes:
            yield group
            group = []
            size = 0
    if group:
        yield group


def slices_of(sizes: Iterable[int]) -> list[slice]:
    """Return the consecutive slices that have these sizes."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def group_sizes(sizes: Iterable[int], most: int) -> list[list[int]]:
    """Return the sizes in consecutive groups that add up to at most so much, or that have one size alone."""
    groups: list[list[int]] = []
    total = 0
    for size in sizes:
        if not groups or total + size > most:
            groups.append([])
            total = 0
        groups[-1].append(size)
        total += size
    return groups


def _joined_column(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Bags):
        return join_bags(parts)
    if isinstance(parts[0], Sequences):
        return join_sequences(parts)
    if isinstance(parts[0], Rows):
        return concatenate(parts)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
