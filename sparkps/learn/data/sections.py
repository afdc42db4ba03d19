"""Putting a worker's rows in an order of their own, within its memory budget, and visiting them in a random one.

Sorted rows are held in *sections*. Their lengths depend on the rows alone, so no result depends on the budget, or on
the order in which the rows arrived.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import KeyIndex, seed_of
from sparkps.learn.data import chunks
from sparkps.learn.data.chunks import Columns

_BYTES_A_HASH = 24  # of a block, while repeats are counted
_SAMPLES_A_RUN = 64  # of its keys, from which the bounds of the ranges are chosen
_WIDE_RANGES = 64  # for more than twice as many runs
_SECTION_VALUES = 1 << 22  # in a section of `SortedRows`


def draw(memory: RowMemory, hashes: SpillList[Array], seed: int) -> SpillList[Array]:
    """Empty a list of the rows' hashes. Return a random uint64 for each row, different for the repeats of a row.

    Each pass counts the repeats of as many hashes as the budget has room for.
    """
    rows = sum(map(len, hashes))
    passes = max(1, math.ceil(rows * _BYTES_A_HASH / max(memory.block_bytes, 1 << 16)))
    draws = memory.hold(np.empty(len(own), np.uint64) for own in hashes)
    for number in range(passes):
        index = KeyIndex(rows // passes)
        repeats = np.zeros(rows // passes, np.int64)
        for own, own_draws in zip(hashes, draws, strict=True):
            chosen = np.empty(len(own), np.int64)
            chosen = chosen[: _choose(own, number, passes, chosen)]
            distinct = index.add(own[chosen].view(np.int64))
            if index.size > len(repeats):
                repeats = np.append(repeats, np.zeros(index.size // 8 + len(own), np.int64))
            _draw(own, chosen, distinct, repeats, seed, own_draws)
    hashes.clear()
    return draws


@kernel
def _choose(hashes: Array, number: int, passes: int, chosen: Array) -> int:
    """Write the indices of the hashes that belong to one pass, and return how many they are."""
    count = 0
    for i in range(len(hashes)):
        chosen[count] = i
        count += (hashes[i] >> np.uint64(32)) * np.uint64(passes) >> np.uint64(32) == np.uint64(number)
    return count


@kernel
def _draw(hashes: Array, chosen: Array, distinct: Array, repeats: Array, seed: int, draws: Array) -> None:
    """Fill the `chosen` draws. `distinct` numbers their hashes, and `repeats` counts the rows of each so far."""
    for j in range(len(chosen)):
        draws[chosen[j]] = mix(hashes[chosen[j]] ^ mix(seed + repeats[distinct[j]]))
        repeats[distinct[j]] += 1


def in_order(memory: RowMemory, source: Iterable[Columns], lengths: Iterable[int]) -> Iterator[Columns]:
    """Sort rows by their first column, and yield the other columns in sections of these lengths.

    There must be at least one chunk, and the lengths must add up to the rows.
    """
    ranges = _ranges(memory, source)
    block, order = next(ranges)
    for length in lengths:
        parts = []
        while length > len(order):
            parts.append(chunks.take(block, order))
            length -= len(order)
            del block
            block, order = next(ranges)
        parts.append(chunks.take(block, order[:length]))
        order = order[length:]
        yield chunks.join(parts)


def _ranges(memory: RowMemory, source: Iterable[Columns]) -> Iterator[tuple[Columns, Array]]:
    """Yield the rows of one range of keys after another, as a block without its keys, and the order that sorts it.

    Rows that exceed a block are first sorted a block at a time, into *runs*. A range then has a slice of every run.
    Very many runs are first cut into wide ranges, each sorted in this same way, since the slices grow as their square.
    """
    runs: SpillList[Columns] = memory.hold()
    pending = iter(source)
    following: Columns | None = next(pending)
    while following is not None:
        block = chunks.join(next(chunks.in_groups(chain([following], pending), memory.block_bytes)))
        following = next(pending, None)
        if following is None and not runs:
            yield block[1:], np.argsort(block[0])
            return
        runs.append(chunks.take(block, np.argsort(block[0])))
        del block

    count = len(runs) if len(runs) <= 2 * _WIDE_RANGES else _WIDE_RANGES
    rows = sum(len(run[0]) for run in runs)
    stride = max(1, rows // (_SAMPLES_A_RUN * len(runs)))
    sample = np.sort(np.concatenate([run[0][i * stride // len(runs) :: stride].copy() for i, run in enumerate(runs)]))
    limits = sample[np.arange(1, count) * len(sample) // count]
    bounds = np.array([[0, *run[0].searchsorted(limits), len(run[0])] for run in runs])
    for starts, stops in pairwise(bounds.T):
        # Each slice is copied at once, so that only one run at a time is mapped.
        held = np.flatnonzero(stops > starts).tolist()
        slices = (chunks.take(runs[i], np.arange(starts[i], stops[i])) for i in held)
        if count < len(runs) and 0 < (stops - starts).sum() < rows:
            yield from _ranges(memory, slices)
        elif held:
            block = chunks.join(list(slices))
            yield block[1:], np.argsort(block[0])
            del block


class SortedRows:
    """Rows in the order of some keys, which can also be visited in a random order.

    That order takes the sections at random, and the rows of each at random. So one section at a time is in use.

    Attributes:
        size: The number of rows.
        sections: The rows, without their keys.
    """

    def __init__(
        self, memory: RowMemory, keys: SpillList[Array], source: SpillList[Columns], fewest_rows: int = 1
    ) -> None:
        """Empty the two lists, which have an item for each chunk. A section has at least `fewest_rows`, if it can."""
        self.size = sum(map(len, keys))
        values = sum(map(chunks.count_values, source))
        count = max(1, min(math.ceil(values / _SECTION_VALUES), self.size // fewest_rows))
        self._lengths = np.diff(np.arange(count + 1) * self.size // count)
        keyed = ((own, *chunk) for own, chunk in zip(keys.drain(), source.drain(), strict=True))
        self.sections = memory.hold(in_order(memory, keyed, self._lengths.tolist()))
        self._seed: int | None = None
        self._visits: Sequence[int] = range(count)  # the sections, in the order of `_seed`
        self._ends = self._lengths.cumsum()  # of those
        self._current: tuple[int, int, Columns, Array] = 0, 0, (), np.empty(0, np.int64)

    def window(self, start: int, stop: int, seed: int | None = None) -> Columns:
        """Return a copy of the rows at these positions of a random order, or without a `seed`, of their own.

        Positions beyond the last row go round the rows again.
        """
        if seed != self._seed:
            self._reorder(seed)
        if start == stop:
            return chunks.take(self.sections[0], np.empty(0, np.int64))
        parts = []
        while start < stop:
            position = start % self.size
            if not self._current[0] <= position < self._current[1]:
                self._enter(position)
            first, _, section, order = self._current
            rows = order[position - first :][: stop - start]
            parts.append(chunks.take(section, rows))
            start += len(rows)
        return chunks.join(parts)

    def _reorder(self, seed: int | None) -> None:
        count = len(self._lengths)
        self._seed = seed
        self._visits = range(count) if seed is None else np.random.default_rng(seed).permutation(count).tolist()
        self._ends = self._lengths[self._visits].cumsum()
        self._current = 0, 0, (), np.empty(0, np.int64)

    def _enter(self, position: int) -> None:
        """Make the section that has a position the current one, with its first and last position and its order."""
        visit = int(self._ends.searchsorted(position, side="right"))
        index = self._visits[visit]
        order = np.arange(self._lengths[index])
        if self._seed is not None:
            np.random.default_rng(seed_of(self._seed, index)).shuffle(order)
        stop = int(self._ends[visit])
        self._current = stop - len(order), stop, self.sections[index], order
