"""A worker's rows as the solver takes them, with each key replaced by its position among all workers' keys."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear.batches import distinct_keys
from sparkps.learn.linear.reading import Section

_GREATEST_TERM = 1e300  # of a worker, so that the sum over all is finite


class Piece(NamedTuple):
    """Some of a worker's rows."""

    rows: Rows
    labels: Array
    weights: Array
    offsets: Array
    draws: Array  # a random uint64 for each row, which depends on its content alone


class SharedRows(NamedTuple):
    """A worker's training rows, and what all workers know of theirs."""

    worker: Worker
    pieces: SpillList[Piece]
    counts: Array  # of the rows that have each key, and last of all rows

    @property
    def size(self) -> int:
        """The number of all workers' rows."""
        return int(self.counts[-1])

    def total(self, own: Array) -> Array:
        """Return the sum of all workers' arrays. If any has a value that isn't finite, it is all infinite."""
        with np.errstate(invalid="ignore"):
            is_finite = np.abs(own) < _GREATEST_TERM
        sums = self.worker.all_reduce(np.append(np.where(is_finite, own, 0.0), not is_finite.all()))
        return np.full(own.shape, math.inf) if sums[-1] else sums[:-1].reshape(own.shape)


def all_keys(worker: Worker, chunks: Iterable[Rows]) -> Array:
    """Return the keys of all workers' rows, in ascending order. Those of dense rows are their own positions."""
    own = distinct_keys(np.arange(rows.offsets[1]) if rows.is_dense else rows.keys for rows in chunks)
    return worker.combine(_union, [own])[0]


def _union(memory: dict[str, Any], keys: list[Array]) -> Array:
    return np.sort(distinct_keys(keys))


def share(worker: Worker, sections: SpillList[Section], keys: Array) -> SharedRows:
    """Empty the sections into pieces. `keys` is what `all_keys` gives."""
    index = KeyIndex.of(keys)
    counts = np.zeros(len(keys) + 1, np.int64)

    def piece(section: Section) -> Piece:
        rows = section.rows
        counts[-1] += rows.size
        if rows.is_dense:
            counts[:-1] += rows.size
        else:
            rows = rows._replace(keys=index.find(rows.keys).astype(np.uint32))
            np.add.at(counts, rows.keys, 1)
        return Piece(rows, section.labels, section.weights, section.offsets, section.draws)

    pieces = sections.map(piece)
    return SharedRows(worker, pieces, worker.all_reduce(counts))
