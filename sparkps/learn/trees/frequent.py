"""Keys that are frequent over all workers' rows, found without sending every key, or holding every key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.chunks import in_groups
from sparkps.learn.data.targets import Targets
from sparkps.store.collectives import ByRank

RAREST = 16_384  # Among more distinct rows than this, a frequent one is in at least one row in this many.
_COUNTED_BYTES = 2 << 20  # of hashes at a time


class KeyCounts(Protocol):
    """How many of a worker's training rows have each key."""

    keys: Array  # all keys if they are `complete`, and otherwise at least the frequent ones
    complete: bool

    def counts_of(self, wanted: Array) -> Array:
        """Return the count of each of some distinct keys."""


class ListedCounts:
    """The `KeyCounts` of keys that are all known, with their counts. Up to `rarest` are `complete`."""

    def __init__(self, keys: Array, counts: Array, rarest: int) -> None:
        self.keys = keys[counts > 0]
        self.complete = len(self.keys) <= rarest
        self._counts = counts[counts > 0]

    def counts_of(self, wanted: Array) -> Array:
        """Look the counts up."""
        found = np.zeros(len(wanted) + 1, np.int64)  # The last one takes the keys that aren't wanted.
        found[KeyIndex.of(wanted).find(self.keys)] = self._counts
        return found[:-1]


class HashCounts:
    """The `KeyCounts` of the training rows' hashes, which are found in bounded memory (Misra and Gries, 1982).

    Attributes:
        lowest: The lowest distinct hashes, up to RAREST of them, in ascending order.
    """

    def __init__(self, hashes: SpillList[Array], targets: SpillList[Targets]) -> None:
        self._training: Callable[[], Iterator[Array]] = lambda: (
            own if held.validation is None else own[held.training] for own, held in zip(hashes, targets, strict=True)
        )
        self.complete = True
        self.lowest = np.empty(0, np.uint64)
        keys = np.empty(0, np.uint64)
        counts = np.empty(0, np.int64)
        for group in in_groups(self._training(), _COUNTED_BYTES):
            own_keys, own_counts = np.unique(np.concatenate(group), return_counts=True)
            self.lowest = np.unique(np.append(self.lowest, own_keys[:RAREST]), return_counts=True)[0][:RAREST]
            own_keys, own_counts = self._commonest(own_keys, own_counts)
            keys, indices = np.unique(np.append(keys, own_keys), return_inverse=True)
            keys, counts = self._commonest(keys, np.bincount(indices, np.append(counts, own_counts)).astype(np.int64))
        self.keys = keys.view(np.int64)

    def counts_of(self, wanted: Array) -> Array:
        """Count in a pass over the hashes."""
        counts = np.zeros(len(wanted) + 1, np.int64)  # The last one takes the hashes that aren't wanted.
        if len(wanted):
            index = KeyIndex.of(wanted)
            for own in self._training():
                np.add.at(counts, index.find(own.view(np.int64)), 1)
        return counts[:-1]

    def _commonest(self, keys: Array, counts: Array) -> tuple[Array, Array]:
        """Lower all counts alike until at most RAREST are left. No key of one row in RAREST can drop out that way."""
        if len(keys) <= RAREST:
            return keys, counts
        self.complete = False
        repeated = counts[counts > 1]
        lowered = counts - (np.sort(repeated)[-RAREST - 1] if len(repeated) > RAREST else 1)
        return keys[lowered > 0], lowered[lowered > 0]


def by_frequency(
    worker: Worker, columns: Sequence[KeyCounts], rows: int, total: int, rarest: int
) -> list[tuple[Array, Array]]:
    """Return each column's frequent keys and their counts, the commonest first, and of those that tie the lowest.

    Among more than `rarest` keys, a frequent one needs a row in `rarest` of the `total`. It then has that
    fraction of some worker's `rows` too, so only such keys are proposed.
    """
    offers = []
    for column in columns:
        keys = column.keys
        offers.append([keys if column.complete else keys[column.counts_of(keys) * rarest >= rows], column.complete])
    (proposed,) = worker.combine(partial(_merge_offers, rarest), [offers])

    own_counts = [column.counts_of(candidates) for (candidates, _), column in zip(proposed, columns, strict=True)]
    column_ends = np.cumsum([len(counts) for counts in own_counts])
    totals = np.split(worker.all_reduce(np.concatenate(own_counts)), column_ends[:-1])

    chosen = []
    for (candidates, complete), counts in zip(proposed, totals, strict=True):
        allowed = len(counts) if complete else np.count_nonzero(counts * rarest >= total)
        commonest = np.argsort(-counts, kind="stable")[:allowed]
        chosen.append((candidates[commonest], counts[commonest]))
    return chosen


def _merge_offers(rarest: int, memory: dict[str, Any], offers: list[Any]) -> list[tuple[Array, bool]]:
    """Return each column's proposed keys, and whether those are all of its keys and at most `rarest`."""
    merged = []
    for column in zip(*offers, strict=True):
        keys = np.unique(np.concatenate([keys for keys, _ in column]))
        merged.append((keys, len(keys) <= rarest and all(complete for _, complete in column)))
    return merged


def tell_repeats_apart(
    worker: Worker, hashes: Iterable[Array], targets: Iterable[Targets], repeated: Array, own_counts: Array
) -> None:
    """Change the hashes so that the copies of the `repeated` training rows differ, and a sample takes its fraction.

    Copies are numbered across workers by rank. They are interchangeable, so it doesn't matter which gets
    which number.
    """
    (numbers,) = worker.combine(_first_numbers, [own_counts])  # of each repeated row's next copy
    index = KeyIndex.of(repeated)
    for own, held in zip(hashes, targets, strict=True) if len(repeated) else ():
        indices = index.find(own.view(np.int64))
        copies = np.flatnonzero((indices >= 0) & held.training)
        copies = copies[np.argsort(indices[copies], kind="stable")]  # grouped by the row that they repeat
        counts = np.bincount(indices[copies], minlength=len(repeated))
        numbers = numbers + counts
        shifts = numbers - np.cumsum(counts)  # from a position in `copies` to a copy's number
        own[copies] += (np.arange(len(copies)) + shifts[indices[copies]]).astype(np.uint64)


def _first_numbers(memory: dict[str, Any], counts: list[Array]) -> ByRank:
    return ByRank(np.cumsum(counts, axis=0) - counts)
