"""A worker's rows, cut once into the batches that every epoch reuses.

A row's batch comes from its *draw*, a hash of its content and of which repeat it is. So a step covers the same
rows however they are sorted or partitioned, and whatever the number of workers.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array, kernel, prefetch
from sparkps.kernels.key_maps import Cut
from sparkps.kernels.keys import KeyIndex, extent, owners
from sparkps.learn.data.chunks import Columns, group_sizes, slices_of
from sparkps.learn.data.rows import NO_KEYS, Rows, value_at
from sparkps.store.collectives import Reduction

INTERCEPT = -1  # its key in the table
NO_OFFSETS = np.empty(0)  # for rows whose margins have none
WEIGHT, SUM, SQUARES = range(3)  # the columns of `moments`
MOMENT_COLUMNS = 3
_BLOCK = 1 << 16  # keys numbered at once, so that their int64 copies stay in the cache
_AHEAD = 128  # keys between a prefetch and its use
_SLOTS_AN_ENTRY = 2  # at most, in a table with a slot for every possible key
_SECTION_ENTRIES = 1 << 20
_ENTRIES_A_ROW = 8  # that its label, weight and offset are worth


class Piece(NamedTuple):
    """Some rows of a batch."""

    rows: Rows
    labels: Array
    weights: Array
    offsets: Array = NO_OFFSETS  # which are added to the margins


class Batch(NamedTuple):
    """The rows of one step, or a piece of them, with their keys numbered."""

    keys: Array  # the distinct ones of the whole step, and last the intercept's
    rows: Rows  # whose own keys are indices in `keys`
    labels: Array
    weights: Array
    offsets: Array = NO_OFFSETS  # which are added to the margins

    @property
    def pieces(self) -> Iterable["Batch"]:
        """The batch itself, so that it can stand for a `HeldBatch`."""
        return (self,)


class HeldBatch(NamedTuple):
    """A batch whose arrays are in the worker's lists, and so perhaps on disk. A large one has several pieces."""

    all_keys: SpillList[Array]
    all_pieces: SpillList[Piece]
    number: int
    size: int  # its rows
    entries: int

    @property
    def keys(self) -> Array:
        """The keys, as a `Batch` has them."""
        return self.all_keys[self.number]

    @property
    def pieces(self) -> Iterable[Batch]:
        """Its rows, a piece at a time."""
        keys = self.keys
        count = len(self.all_pieces) // len(self.all_keys)
        return (Batch(keys, *self.all_pieces[self.number * count + index]) for index in range(count))


AnyBatch = Batch | HeldBatch


class Layout(NamedTuple):
    """How a worker's rows, sorted by `order_keys`, divide into pieces of batches and into sections.

    A section has several whole batches, or one piece of a large batch. It depends on the worker's rows alone.
    """

    pieces_a_batch: int
    sections: list[list[int]]  # the lengths of each one's pieces

    @property
    def batch_count(self) -> int:
        """The number of batches."""
        return sum(map(len, self.sections)) // self.pieces_a_batch

    @staticmethod
    def of(draws: Iterable[Array], count: int, entries: int) -> "Layout":
        """Return the layout of `count` batches, for rows that have these draws and so many entries in all."""
        sizes = np.zeros(count, np.int64)
        for own in draws:
            np.add.at(sizes, own % np.uint64(count), 1)
        rows = int(sizes.sum())
        most = max(1, _SECTION_ENTRIES * rows // max(1, entries + _ENTRIES_A_ROW * rows))
        pieces = max(1, math.ceil(sizes.max() / most))
        lengths = np.diff(sizes[:, None] * np.arange(pieces + 1) // pieces)
        return Layout(pieces, group_sizes(lengths.ravel().tolist(), most))


def order_keys(draws: Array, count: int) -> Array:
    """Return keys that sort rows by their batches, and within each by their draws.

    The low bits of a draw pick the batch, since the high ones pick the sample that sets the scales.
    """
    if count == 1:
        return draws
    rest, batch = np.divmod(draws, np.uint64(count))
    return batch * np.uint64(2**63 // count + 1) + (rest >> np.uint64(1))


def cut(
    memory: RowMemory, sections: Iterable[Columns], layout: Layout, slots: int, in_all: Array = NO_KEYS
) -> list[HeldBatch]:
    """Cut sections, which have the columns of a `Piece`, into batches. `slots` is what `slots_for` gives, or 0.

    Every batch has the keys `in_all`, whether or not its rows do.
    """
    numbering = _Numbering(slots if slots <= memory.block_bytes else 0)
    all_keys: SpillList[Array] = memory.hold()
    all_pieces: SpillList[Piece] = memory.hold()
    pieces = _pieces(sections, layout)
    result = []
    for number in range(layout.batch_count):
        size = entries = 0
        for piece in islice(pieces, layout.pieces_a_batch):
            numbered = numbering.add(piece.rows)
            all_pieces.append(piece._replace(rows=numbered))
            size += numbered.size
            entries += numbered.entries
        all_keys.append(_with_keys(numbering.finish(), in_all))
        result.append(HeldBatch(all_keys, all_pieces, number, size, entries))
    return result


def _with_keys(keys: Array, further: Array) -> Array:
    """Return a batch's keys with those `further` ones that it lacks, before the intercept's."""
    if not len(further):
        return keys
    lacking = np.ones(len(further) + 1, bool)
    lacking[KeyIndex.of(further).find(keys)] = False
    return np.insert(keys, len(keys) - 1, further[lacking[:-1]])


def whole(rows: Rows, labels: Array, weights: Array, offsets: Array = NO_OFFSETS) -> Batch:
    """Return a few rows as one batch, in their order."""
    numbering = _Numbering(slots_for([rows]))
    numbered = numbering.add(rows)
    return Batch(numbering.finish(), numbered, labels, weights, offsets)


def slots_for(chunks: Iterable[Rows]) -> int:
    """Return the size of a table with a slot for each of the rows' possible keys, or 0 if that would be too large."""
    low = high = entries = 0
    for rows in chunks:
        if len(rows.keys):
            own_low, own_high = extent(rows.keys)
            low = min(low, int(own_low))
            high = max(high, int(own_high))
            entries += rows.entries
    return high + 1 if low == 0 and high < _SLOTS_AN_ENTRY * entries else 0


def _pieces(sections: Iterable[Columns], layout: Layout) -> Iterator[Piece]:
    """Yield each piece. Only its rows may still be views of a section."""
    for (rows, *columns), lengths in zip(sections, layout.sections, strict=True):
        for span in slices_of(lengths):
            yield Piece(rows.select(span), *(column[span].copy() for column in columns))


class _Numbering:
    """Numbers the keys of one batch after another, in order of appearance.

    A vector's indices usually fit a table with a slot for each, which is much faster than a hash index.
    """

    def __init__(self, slots: int) -> None:
        self._slots = np.zeros(slots, np.uint32)
        self._index: KeyIndex | None = None
        self._found: list[Array] = []  # the batch's distinct keys, by the pieces that had them first
        self._count = 0  # of those

    def add(self, rows: Rows) -> Rows:
        """Return a piece of the batch with indices for its keys, and without zeros unless it is dense."""
        if rows.is_dense:
            self._found = [np.arange(rows.offsets[1])]
            return rows._replace(keys=np.empty(0, np.uint32))
        if len(rows.values):
            rows = rows.take(np.arange(rows.size))
        keys = rows.keys
        indices = np.empty(len(keys), np.uint32)
        if len(self._slots):
            new = np.empty(min(len(keys), len(self._slots)) + 1, keys.dtype)
            new = new[: _number_by_slots(keys, self._slots, self._count, indices, new)].copy()
        else:
            index = self._index = self._index or KeyIndex(min(len(keys) + 1, 1 << 16))
            for start in range(0, len(keys), _BLOCK):
                indices[start : start + _BLOCK] = index.add(keys[start : start + _BLOCK])
            new = index.keys[self._count :].astype(keys.dtype)
        self._found.append(new)
        self._count += len(new)
        return Rows(rows.offsets, indices, rows.values)

    def finish(self) -> Array:
        """Return the batch's `keys`, and start the next batch."""
        keys = np.concatenate([*self._found, np.full(1, INTERCEPT, self._found[0].dtype)])
        if len(self._slots):
            self._slots[keys[:-1]] = 0
        self._index = None
        self._found = []
        self._count = 0
        return keys


@kernel
def _number_by_slots(keys: Array, slots: Array, known: int, indices: Array, new: Array) -> int:
    """Fill `indices`, and write the keys that are `new` after so many `known` ones. Return how many are.

    A slot holds its key's index plus 1, or 0. Nothing branches on whether a key is new.
    """
    first = np.uint32(known)
    count = first
    for k in range(len(keys)):
        if k + _AHEAD < len(keys):
            prefetch(slots, keys[np.uint64(k + _AHEAD)])
        key = keys[k]
        held = slots[np.uint64(key)]
        is_new = np.uint32(held == 0)
        new[np.uint32(count - first)] = key
        count = np.uint32(count + is_new)
        held = np.uint32(held + is_new * count)
        slots[np.uint64(key)] = held
        indices[k] = held - np.uint32(1)
    return int(count - first)


def moments(batch: AnyBatch) -> Array:
    """Return (Σ w, Σ w·x, Σ w·x²) over each key's entries x, with w the weight of the entry's row."""
    result = np.zeros((len(batch.keys), MOMENT_COLUMNS))
    for piece in batch.pieces:
        weight = piece.weights.sum()
        result[-1] += weight  # The intercept is 1 in every row.
        if piece.rows.is_dense:
            sums, squares = np.zeros((2, len(result) - 1))
            _dense_moments(piece.rows.values, piece.weights, sums, squares)
            result[:-1] += np.column_stack([np.full(len(sums), weight), sums, squares])
        else:
            _moments(piece.rows, piece.weights, result)
    return result


def weighted_squares(batch: Batch, weights: Array) -> Array:
    """Return Σ w·x² over each key's entries x, with these weights for the rows."""
    return moments(batch._replace(weights=np.ascontiguousarray(weights)))[:, SQUARES]


@kernel
def _dense_moments(values: Array, per_row: Array, sums: Array, squares: Array) -> None:
    for i in range(len(per_row)):
        row = values[i * len(sums) :]
        weight = per_row[i]
        for j in range(len(sums)):
            sums[j] += weight * row[j]
            squares[j] += weight * row[j] * row[j]


@kernel
def _moments(rows: Rows, per_row: Array, result: Array) -> None:
    last = np.uint64(len(rows.keys) - 1)
    for i in range(len(per_row)):
        weight = per_row[i]
        for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
            prefetch(result, rows.keys[min(k + np.uint64(_AHEAD), last)])
            index = rows.keys[k]
            value = np.float64(value_at(rows, k))
            result[index, WEIGHT] += weight
            result[index, SUM] += weight * value
            result[index, SQUARES] += weight * value * value


def count_keys(worker: Worker, keys: Iterable[Array]) -> int:
    """Return the number of distinct keys in all workers' lists."""
    return int(worker.reduce(_COUNT_KEYS, [distinct_keys(keys), worker.num_shards]))


def distinct_keys(keys: Iterable[Array]) -> Array:
    """Return each key of the lists once."""
    index = KeyIndex()
    for listed in keys:
        index.add(listed)
    return index.keys


def _cut_keys(value: Sequence[Any], bounds: Sequence[int]) -> list[Any]:
    keys, shards = value
    cut = Cut(np.searchsorted(bounds[1:], owners(keys, shards), side="right"), len(bounds) - 1)
    return [[piece, shards] for piece in cut.pieces(keys)]


def _merge_keys(pieces: list[Any]) -> list[Any]:
    return [distinct_keys([keys for keys, _ in pieces]), pieces[0][1]]


def _count_keys(memory: dict[str, Any], pieces: list[Any]) -> int:
    return len(_merge_keys(pieces)[0])


_COUNT_KEYS = Reduction(_cut_keys, _merge_keys, _count_keys, sum, any_order=True)
