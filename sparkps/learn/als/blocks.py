"""Bringing each id's ratings together in one worker, in blocks that fit its memory.

A worker *owns* the ids that `owners` gives it, and solves for their factors. An id with very many ratings is *split*:
its ratings are cut into *pieces*, which are dealt out to all workers, and its owner sums their systems. A *unit* is
what gets one system: a whole id, or a piece.

Which ratings a unit has, and their order, follow from the ratings alone. So no sum depends on the input's order or
partitions, on the number of workers, or on their memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import KeyIndex, ascending, group, owners
from sparkps.learn.als.exchange import gather, send_rows
from sparkps.learn.als.ratings import Chunk

_PIECE_ROWS = 4096  # or rank² if that is more, so that a piece's system is never much larger than its ratings
_MOST_PIECES = 1024  # of one id
_BYTES_A_ROW = 64  # about, while a block is being sorted
_MOST_ROWS = 1 << 22  # in a block, on average
_WHOLE = -1  # in place of the piece, for a rating of an id that isn't split


class Splits(NamedTuple):
    """The split ids of one side, on all workers. Their pieces are numbered in a row, and go to the workers in turn."""

    keys: Array
    bounds: Array  # Id i has the pieces from bounds[i] up to bounds[i + 1].

    @staticmethod
    def agree(worker: Worker, keys: Array, counts: Array, rank: int) -> "Splits":
        """Find them, given the ids that this worker owns. Every worker must make the call."""
        pieces = np.minimum(-(-counts // max(_PIECE_ROWS, rank * rank)), _MOST_PIECES)
        all_keys, all_pieces = zip(*gather(worker, [keys[pieces > 1], pieces[pieces > 1]]), strict=True)
        return Splits(np.concatenate(all_keys), np.append(0, np.cumsum(np.concatenate(all_pieces))))

    def keys_of(self, pieces: Array) -> Array:
        """Return the key of each piece's id."""
        return self.keys[self.bounds.searchsorted(pieces, "right") - 1]


class Block(NamedTuple):
    """Some units with all their ratings. Whole ids come first."""

    positions: Array  # of the whole ids, among those that the worker owns
    pieces: Array  # the numbers of the other units
    offsets: Array  # where each unit's ratings start, and where the last ends
    others: Array  # for each rating, the index of its other id in `other_keys`
    ratings: Array
    other_keys: Array


class _Arrived(NamedTuple):
    """Ratings that have reached their worker, sorted by block."""

    bounds: Array  # of the blocks
    units: Array  # the position of a whole id; or the number of owned ids, plus that of a piece
    other_keys: Array
    ratings: Array


def count_blocks(worker: Worker, rows: int, other_ids: int, rank: int) -> int:
    """Return the number of blocks that each worker needs for its part of all `rows`. All must make the call."""
    room = worker.memory.block_bytes
    factor_bytes = 0 if 4 * rank * other_ids <= room else 4 * rank  # that a block pulls for each row, at worst
    block_rows = max(1, min(_MOST_ROWS, room // (_BYTES_A_ROW + factor_bytes)))
    return int(max(gather(worker, -(-rows // (worker.size * block_rows)))))


def build(
    worker: Worker, chunks: SpillList[Chunk], side: int, owned: Array, splits: Splits, count: int
) -> Iterator[Block]:
    """Send the ratings to their units on one side, and yield this worker's `count` blocks. All must make the call."""
    positions = KeyIndex.of(owned)
    split_ids = KeyIndex.of(splits.keys)
    nothing = Chunk((owned[:0], owned[:0]), np.zeros(0, np.float32))
    arrived: SpillList[_Arrived] = worker.memory.hold()
    for number in range(max(gather(worker, len(chunks)))):
        chunk = chunks[number] if number < len(chunks) else nothing
        keys = chunk.keys[side]
        other_keys = chunk.keys[1 - side]
        pieces = split_ids.find(keys)
        ranks = owners(keys, worker.size)
        _choose_pieces(splits.bounds, other_keys, chunk.ratings.view(np.uint32), worker.size, pieces, ranks)
        rows = pa.record_batch([keys, pieces, other_keys, chunk.ratings], ["key", "piece", "other", "rating"])
        received = pa.Table.from_batches(send_rows(worker, rows, ranks))
        keys, pieces, other_keys, ratings = (column.to_numpy() for column in received.columns)
        units = np.where(pieces == _WHOLE, positions.find(keys), len(owned) + pieces // worker.size).astype(np.uint32)
        arrived.append(_by_block(units, other_keys, ratings, count))
    for number in range(count):
        units, offsets, *rest = _sorted(arrived, number, count)
        whole = units < len(owned)
        yield Block(units[whole], (units[~whole] - len(owned)) * worker.size + worker.rank, offsets, *rest)
    arrived.clear()


@kernel
def _choose_pieces(bounds: Array, other_keys: Array, ratings: Array, workers: int, pieces: Array, ranks: Array) -> None:
    """Turn each index of a split id in `pieces` into one of that id's pieces, and put its worker in `ranks`."""
    for i in range(len(pieces)):
        if pieces[i] != _WHOLE:
            first = bounds[pieces[i]]
            draw = np.int64(mix(mix(other_keys[i]) + np.uint64(ratings[i])) >> np.uint64(32))
            pieces[i] = first + (draw * (bounds[pieces[i] + 1] - first) >> 32)
            ranks[i] = pieces[i] % workers


def _by_block(units: Array, other_keys: Array, ratings: Array, count: int) -> _Arrived:
    if count == 1:
        return _Arrived(np.array([0, len(units)]), units, other_keys, ratings)
    order, bounds = group(units % np.uint32(count), count)
    return _Arrived(bounds, units[order], other_keys[order], ratings[order])


def _sorted(arrived: SpillList[_Arrived], number: int, count: int) -> tuple[Array, Array, Array, Array, Array]:
    """Return one block's units and its last four fields. A unit's ratings go by their other key, and then by value."""
    distinct = KeyIndex()
    pieces = []
    for rows in arrived:
        own = slice(*rows.bounds[number : number + 2])
        numbers = distinct.add(rows.other_keys[own]).astype(np.uint32)
        pieces.append((rows.units[own] // np.uint32(count), numbers, rows.ratings[own].copy()))
    units, others, ratings = map(np.concatenate, zip(*pieces, strict=True))
    by_key = ascending(distinct.keys)
    others = ascending(by_key).astype(np.uint32)[others]
    by_other, other_offsets = _counting_sort(others, units, ratings.view(np.uint32))
    by_unit, offsets = _counting_sort(by_other[:, 0], _expanded(other_offsets), by_other[:, 1])
    _sort_repeats(by_unit, offsets)
    filled = np.flatnonzero(np.diff(offsets))
    others, ratings = np.ascontiguousarray(by_unit.T)
    offsets = np.append(offsets[filled], offsets[-1])
    return filled * count + number, offsets, others, ratings.view(np.float32), distinct.keys[by_key]


def _expanded(offsets: Array) -> Array:
    """Return the number of each row's run."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.uint32), np.diff(offsets))


def _counting_sort(by: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Return two columns of uint32 as a matrix, sorted stably by a third, and where each value of that one starts."""
    offsets = np.append(0, np.cumsum(np.bincount(by)))
    pairs = np.empty((len(by), 2), np.uint32)
    _scatter(by, first, second, offsets.copy(), pairs)
    return pairs, offsets


@kernel
def _scatter(by: Array, first: Array, second: Array, ends: Array, pairs: Array) -> None:
    for i in range(len(by)):
        at = np.uint64(ends[by[i]])
        ends[by[i]] += 1
        pairs[at, 0] = first[i]
        pairs[at, 1] = second[i]


def _sort_repeats(pairs: Array, offsets: Array) -> None:
    """Sort the ratings of each pair that occurs more than once. The rows are a sorted other id, and a rating's bits."""
    continues = np.zeros(len(pairs) + 1, bool)  # whether a row has the same pair as the one before it
    continues[1:-1] = pairs[1:, 0] == pairs[:-1, 0]
    continues[offsets] = False
    rows = np.flatnonzero(continues[:-1] | continues[1:])
    runs = np.cumsum(~continues[rows], dtype=np.uint64)
    pairs[rows, 1] = np.sort(runs << np.uint64(32) | pairs[rows, 1]).astype(np.uint32)
