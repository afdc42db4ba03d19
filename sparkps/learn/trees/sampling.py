"""Agreeing on bin edges, from a sample of all workers' rows.

The sample has the distinct rows with the lowest hashes, those that are often repeated, and those of very
rare classes. The first are about 100,000, or fewer where rows have over 100 non-zeros. `unseen` adds the
values that the sample misses. So the edges don't depend on how the rows are partitioned.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.chunks import in_groups
from sparkps.learn.data.rows import Rows, concatenate
from sparkps.learn.data.targets import DatasetStats, Targets
from sparkps.learn.trees import unseen
from sparkps.learn.trees.edges import Binning, Edges, Entries, ValueSample, find_edges, sort_entries
from sparkps.store.collectives import ByRank

_SAMPLE_ROWS = 100_000
_SAMPLE_ENTRIES = 10_000_000  # Long rows make the sample smaller, down to _MIN_SAMPLE_ROWS.
_MIN_SAMPLE_ROWS = 5_000
_SORTED_ENTRIES = 1 << 19  # of the sample at a time, which bounds the memory that it takes beside its values
_PROBE = 1024  # lowest hashes from which the number of distinct rows is judged
_ALL_ROWS = 2**64 - 1  # the highest hash

# A class that would fill only a few bins can't be told from its neighbours, so bins end where its values do.
_RARE_FRACTION = 1 / 64  # of the rows, which such a class has at most
_RARE_ROWS = 1024  # likewise
_RARE_CLASSES = 8  # the most that get this help


class HeldRows(NamedTuple):
    """A worker's rows before they are binned. Each list has an item for each chunk."""

    chunks: SpillList[Rows]
    hashes: SpillList[Array]
    targets: SpillList[Targets]

    def with_masks(self) -> Iterator[tuple[Rows, Array]]:
        """Yield each chunk, and which of its rows are trained on."""
        return ((chunk, targets.training) for chunk, targets in zip(self.chunks, self.targets, strict=True))


def agree_on_edges(
    worker: Worker, held: HeldRows, lowest: Array, repeated: Array, stats: DatasetStats, binning: Binning
) -> Edges:
    """Return the edges, the same on every worker.

    `lowest` has this worker's lowest distinct hashes, and `repeated` the hashes that are frequent among all workers'.
    """
    highest = _highest_hash(worker, lowest, stats)
    complete = highest == _ALL_ROWS
    rare_classes = _rare_classes(worker, held.targets, stats)
    chosen, sample_rows = _choose_rows(worker, held, highest, repeated, rare_classes)
    if not complete and stats.width > unseen.FEW_FEATURES:
        unseen.count_features(worker, held.with_masks())
    _send_sample(worker, _rows_at(held.chunks, chosen), stats.width)

    def choose_edges(memory: dict[str, Any], parts: list[Any]) -> Edges:
        sample, forced_cuts, known = memory.pop("sample")
        if known is not None:
            sample = unseen.add(sample, known, parts, binning)
        return find_edges(sample, forced_cuts, binning)

    rare_rows = []
    for label in rare_classes:
        of_class = (np.flatnonzero(own.training & (own.labels == label)) for own in held.targets)
        rare_rows.append(concatenate(list(_rows_at(held.chunks, of_class))))
    finish = partial(_finish_sample, sample_rows, binning, None if complete else stats.width)
    (known,) = worker.combine(finish, [rare_rows])
    found = None if known is None else unseen.find(held.with_masks(), unseen.KnownValues(*known))
    (edges,) = worker.combine(choose_edges, [found])
    return Edges(*edges)


def _highest_hash(worker: Worker, lowest: Array, stats: DatasetStats) -> int:
    """Return the hash below which enough distinct rows of all workers lie. Hashes are spread evenly."""
    entries_a_row = max(1.0, stats.entries / (stats.rows + stats.validation_rows))
    wanted = min(_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_ENTRIES / entries_a_row))

    def threshold(memory: dict[str, Any], by_worker: list[Array]) -> int:
        merged = np.unique(np.concatenate(by_worker))
        if len(merged) < _PROBE:
            return _ALL_ROWS
        probed_range = int(merged[_PROBE - 1])
        return min(_ALL_ROWS, int(probed_range * wanted / _PROBE))

    return int(worker.combine(threshold, [lowest[:_PROBE]])[0])


def _rare_classes(worker: Worker, targets: Iterable[Targets], stats: DatasetStats) -> Array:
    """Return the positions of the rarest classes, if any are very rare."""
    if not stats.classes:
        return np.empty(0, np.int64)
    counts = np.zeros(len(stats.classes), np.int64)
    for own in targets:
        counts += np.bincount(own.labels[own.training], minlength=len(counts))
    counts = worker.all_reduce(counts)
    rare = np.flatnonzero((counts > 0) & (counts <= min(_RARE_FRACTION * stats.rows, _RARE_ROWS)))
    return rare[np.argsort(counts[rare], kind="stable")[:_RARE_CLASSES]]


def _choose_rows(
    worker: Worker, held: HeldRows, highest: int, repeated: Array, rare_classes: Array
) -> tuple[list[Array], int]:
    """Return the indices of each chunk's rows in the sample, and the size of the sample. No row is in it twice."""
    among_repeated = KeyIndex.of(repeated)
    seen = KeyIndex()
    chosen = []
    for hashes, targets in zip(held.hashes, held.targets, strict=True):
        wanted = hashes <= np.uint64(highest)
        if len(repeated):
            wanted |= among_repeated.find(hashes.view(np.int64)) >= 0
        if len(rare_classes):
            wanted |= np.isin(targets.labels, rare_classes)
        indices = np.flatnonzero(wanted & targets.training)
        known = seen.size
        numbers = seen.add(hashes[indices].view(np.int64))
        chosen.append(indices[np.maximum.accumulate(numbers).searchsorted(np.arange(known, seen.size))])
    ((is_first, size),) = worker.combine(first_holders, [seen.keys])
    ends = np.cumsum([len(indices) for indices in chosen], dtype=np.int64)
    return [indices[kept] for indices, kept in zip(chosen, np.split(is_first, ends), strict=False)], size


def first_holders(memory: dict[str, Any], hashes: list[Array]) -> ByRank:
    """Tell each worker which of its hashes no lower rank has, and how many distinct ones there are."""
    joined = np.concatenate(hashes)
    _, firsts = np.unique(joined, return_index=True)
    is_first = np.zeros(len(joined), bool)
    is_first[firsts] = True
    return ByRank([own, len(firsts)] for own in np.split(is_first, np.cumsum([*map(len, hashes)])[:-1]))


def _rows_at(chunks: Iterable[Rows], indices: Iterable[Array]) -> Iterator[Rows]:
    """Yield the rows at each chunk's indices, without their zeros."""
    return (chunk.take(own) for chunk, own in zip(chunks, indices, strict=True) if len(own))


def _send_sample(worker: Worker, rows: Iterable[Rows], width: int) -> None:
    """Have the first shard sort the entries of all workers' sampled rows, a range of features at a time."""
    groups = in_groups(rows, min(worker.memory.block_bytes, 4 * _SORTED_ENTRIES))
    sample = worker.memory.hold(concatenate(group) for group in groups)
    ranges = max(1, math.ceil(worker.all_reduce(sum(part.entries for part in sample)) / _SORTED_ENTRIES))
    for low, high in pairwise(width * number // ranges for number in range(ranges + 1)):
        parts = [_entries_within(part, low, high) for part in sample] or [(np.empty(0, np.int32), np.empty(0, "f4"))]
        worker.combine(_keep_entries, [[np.concatenate(column) for column in zip(*parts, strict=True)]])
    sample.clear()


def _entries_within(rows: Rows, low: int, high: int) -> tuple[Array, Array]:
    """Return the keys from `low` up to `high`, and their values."""
    indices = np.empty(rows.entries, np.int64)
    indices = indices[: _find_within(rows.keys, low, high, indices)]
    return rows.keys[indices], rows.values[indices] if len(rows.values) else np.ones(len(indices), rows.values.dtype)


@kernel
def _find_within(keys: Array, low: int, high: int, indices: Array) -> int:
    count = 0
    for k in range(len(keys)):
        indices[count] = k
        count += (keys[k] >= low) & (keys[k] < high)
    return count


def _keep_entries(memory: dict[str, Any], parts: list[Any]) -> None:
    """Add the workers' (keys, values) of the next range of features to the sample in the shard's memory."""
    if "entries" not in memory:
        memory["entries"] = []
        memory["common features"] = unseen.common_features(memory)
    keys, values = map(np.concatenate, zip(*parts, strict=True))
    memory["entries"].append(_entries_of(keys, values, memory["common features"]))


def _finish_sample(
    rows: int, binning: Binning, width: int | None, memory: dict[str, Any], rare: list[Any]
) -> unseen.KnownValues | None:
    """Make the shard's entries a sample of so many rows, and return what to look for in the other rows.

    `width` is the number of features, or None if the sample has all rows. Each worker sends its rows of `rare` classes.
    """
    features = memory.pop("common features")
    sample = ValueSample.of(Entries.in_a_row(memory.pop("entries")), rows, binning.max_bins)
    classes = [concatenate([Rows(*part) for part in of_class]) for of_class in zip(*rare, strict=True)]
    by_class = [_entries_of(own.keys, own.explicit_values(), features) for own in classes]
    forced_cuts = _class_ends(by_class, sample.entries.values.dtype)
    known = None
    if width is not None:
        known = unseen.known_values(sample, np.arange(width) if features is None else features, binning)
    memory["sample"] = sample, forced_cuts, known
    return known


def _entries_of(keys: Array, values: Array, features: Array | None) -> Entries:
    """Return these entries, or just those of some features."""
    if features is not None:
        kept = KeyIndex.of(features).find(keys) >= 0
        keys = keys[kept]
        values = values[kept]
    return sort_entries(keys, values)


def _class_ends(classes: list[Entries], dtype: np.dtype[Any]) -> Entries:
    """Return cuts just below each class's least value of each feature, and at its greatest."""
    keys = [np.empty(0, np.int32)]
    values = [np.empty(0, dtype)]
    for entries in classes:
        features = entries.features.astype(np.int32)
        starts = entries.bounds[:-1]
        below_least = np.nextafter(entries.values[starts], np.array(-np.inf, dtype))
        greatest = np.fmax.reduceat(entries.values, starts)
        keys += [features, features]
        values += [below_least, greatest]
    cuts = np.concatenate(values)
    present = ~np.isnan(cuts)
    return sort_entries(np.concatenate(keys)[present], cuts[present])
