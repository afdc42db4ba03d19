"""Making features fit for a solver, whatever their magnitudes and offsets. No step here changes the objective.

Keys whose squares a double couldn't hold are divided by a power of two. Then a sample of the rows gives
each common key a range: values within it are *usual*, and those outside it are *far*. Keys that most rows
have are centred. Rows with a far value are marked, since a solver needs help with them. The model is mapped
back to the user's own values.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import product
from sparkps.kernels.keys import KeyIndex, resized
from sparkps.learn.data.rows import Rows, concatenate, value_at
from sparkps.learn.data.targets import DatasetStats

_SAMPLE_ROWS = 4096
_SAMPLE_ENTRIES = 2_000_000
_COMMON = 20  # sampled values that a key needs for a usual range
_REACH = 20.0  # how far from the centre a value is still usual, in multiples of the distance between the quartiles
_QUARTILES = 1.35  # the distance between those of normal values, in deviations
_EXTREME = 2.0**40  # A key whose greatest value lies between this and its inverse keeps its magnitude.
NARROW = 1e-3  # a spread below this fraction of the mean is lost in a sum of squares
_BLOCK = 4096  # rows or values that are handled at once


class ByKey(NamedTuple):
    """A number for each of a few keys, which ascend."""

    keys: Array
    values: Array

    @staticmethod
    def of(keys: Array, values: Array) -> "ByKey":
        """Return the numbers of distinct keys that come in any order."""
        order = np.argsort(keys)
        return ByKey(keys[order], values[order])

    @staticmethod
    def from_json(pairs: list[Any]) -> "ByKey":
        """Read what `to_json` wrote."""
        return ByKey(np.array([key for key, _ in pairs], np.int64), np.array([value for _, value in pairs], np.float64))

    def to_json(self) -> list[tuple[int, float]]:
        """Return pairs of a key and its number."""
        return list(zip(self.keys.tolist(), self.values.tolist(), strict=True))

    def where(self, kept: Array) -> "ByKey":
        """Return the keys for which `kept` is true, with their numbers."""
        return ByKey(self.keys[kept], self.values[kept])

    def joined(self, others: "ByKey") -> "ByKey":
        """Return these keys and some others, with their numbers."""
        return ByKey.of(np.append(self.keys, others.keys), np.append(self.values, others.values))

    def at(self, keys: Array, others: float | Array) -> Any:
        """Return the numbers of `keys`. Those that have none take `others`, a number or an array."""
        if not len(self.keys):
            return others
        indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.values[indices], others)


NO_VALUES = ByKey(np.empty(0, np.int64), np.empty(0))


class Ranges(NamedTuple):
    """Where the common keys' usual values lie. The first `centred` keys are centred; the others have a centre of 0."""

    keys: Array
    centre: Array
    reach: Array  # a value further than this from the centre is far
    spread: Array  # the root mean square of the other values, about the centre
    centred: int

    @property
    def centres(self) -> ByKey:
        """The centred keys, and their centres."""
        return ByKey(self.keys[: self.centred], self.centre[: self.centred])


NO_RANGES = Ranges(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0), 0)


def greatest_sizes(worker: Worker, keys: Array, values: Array) -> ByKey:
    """Return each key's greatest absolute value over all workers' entries."""
    return ByKey(*worker.combine(_merge_sizes, [_sizes([(keys, values)])])[0])


def _merge_sizes(memory: dict[str, Any], parts: list[Any]) -> ByKey:
    return _sizes(parts)


def _sizes(entries: Iterable[tuple[Array, Array]]) -> ByKey:
    """Return each key's greatest absolute value in lists of keys and values."""
    index = KeyIndex()
    sizes = np.zeros(0)
    for keys, values in entries:
        indices = index.add(keys)
        if index.size > len(sizes):
            sizes = resized(sizes, index.capacity)
        absolute = np.nan_to_num(np.abs(values), copy=False)
        np.maximum.at(sizes, indices, absolute.astype(np.float64, copy=False))
    return ByKey.of(index.keys, sizes[: index.size])


def find_magnitudes(worker: Worker, sections: Iterable[Rows]) -> ByKey:
    """Return the powers of two by which very large and very small keys are to be divided."""
    own = _sizes((_explicit_keys(rows), rows.values) for rows in sections)
    extreme = _is_extreme(own.values)
    suspects = greatest_sizes(worker, own.keys[extreme], own.values[extreme]).keys
    if not len(suspects):
        return NO_VALUES
    sizes = greatest_sizes(worker, suspects, own.at(suspects, np.zeros(len(suspects))))
    extreme = _is_extreme(sizes.values)
    return ByKey(sizes.keys[extreme], power_of_two(sizes.values[extreme]))


def divided(rows: Rows, magnitudes: ByKey) -> Rows:
    """Return the rows with each key's values divided by its magnitude."""
    if not len(magnitudes.keys):
        return rows
    return rows._replace(values=rows.values / magnitudes.at(_explicit_keys(rows), 1.0))


def _explicit_keys(rows: Rows) -> Array:
    return np.tile(np.arange(rows.offsets[1], dtype=np.int32), rows.size) if rows.is_dense else rows.keys


def power_of_two(sizes: Any) -> Any:
    """Return the greatest power of two that isn't above each positive size. Dividing by it is exact."""
    _, exponents = np.frexp(sizes)
    return np.ldexp(1.0, exponents - 1)


def _is_extreme(sizes: Array) -> Array:
    return (sizes > _EXTREME) | ((sizes > 0) & (sizes < 1 / _EXTREME))


def sample_of(rows: Rows, draws: Array, stats: DatasetStats) -> Rows:
    """Return those rows that `agree_on_ranges` needs. `draws` has a random uint64 for each row."""
    fraction = min(1.0, _SAMPLE_ROWS / stats.rows, _SAMPLE_ENTRIES / max(1, stats.entries))
    return rows.take(np.flatnonzero(draws <= fraction * 2.0**64))


def agree_on_ranges(worker: Worker, samples: list[Rows]) -> Ranges:
    """Return the keys' usual ranges, given the `sample_of` each of this worker's sections."""
    return Ranges(*worker.combine(_ranges, [concatenate(samples)])[0])


class _SortedSample(NamedTuple):
    """A sample's non-zero values by key. Within a key they ascend, with NaN last."""

    keys: Array
    starts: Array  # of each key's values
    counts: Array  # of each key's values
    present: Array  # the number of those that aren't NaN
    zeros: Array  # the number of rows that lack the key
    values: Array  # float64

    @staticmethod
    def of(sample: Rows) -> "_SortedSample":
        values = sample.explicit_values()
        order = np.lexsort((values, sample.keys))
        values = values[order].astype(np.float64)
        sorted_keys = sample.keys[order].astype(np.int64)
        keys, starts, counts = np.unique(sorted_keys, return_index=True, return_counts=True)
        present = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
        return _SortedSample(keys, starts, counts, present, sample.size - counts, values)

    def quartile(self, number: int) -> Array:
        """Return each key's first, second or third quartile among the values that are present."""
        return self.values[self.starts + self.present * number // 4]

    def sum_by_key(self, terms: Array) -> Array:
        """Return each key's sum of `terms`, of which there is one for each value."""
        return np.add.reduceat(terms, self.starts)


def _ranges(memory: dict[str, Any], samples: list[Any]) -> Ranges:
    """Return the ranges that the workers' samples show."""
    rows = concatenate([Rows(*sample) for sample in samples])
    if not rows.entries:
        return NO_RANGES
    sample = _SortedSample.of(rows)
    centred = (sample.counts > sample.zeros) & (sample.present > 0)
    middle, reach = _usual_intervals(sample, centred)
    mean, spread = _usual_moments(sample, centred, middle, reach)
    centre = mean.astype(rows.values.dtype).astype(np.float64)  # so that the rows' own type holds it exactly
    common = sample.present >= _COMMON
    chosen = np.concatenate([np.flatnonzero(centred), np.flatnonzero(~centred & common)])
    return Ranges(sample.keys[chosen], centre[chosen], reach[chosen], spread[chosen], int(centred.sum()))


def _usual_intervals(sample: _SortedSample, centred: Array) -> tuple[Array, Array]:
    """Return the middle of each key's usual values, and how far from it they reach.

    A centred key has its median, and a multiple of the distance between its quartiles. If those are equal,
    or the key is mostly absent, their distance from zero stands in. All values of a key are usual if the
    sample has few of them.
    """
    lower = sample.quartile(1)
    upper = sample.quartile(3)
    middle = np.where(centred, sample.quartile(2), 0)
    from_zero = np.maximum(np.abs(lower), np.abs(upper))
    reach = _REACH * np.where(centred & (upper > lower), upper - lower, from_zero)
    reach[sample.present < _COMMON] = np.inf
    return middle, reach


def _usual_moments(sample: _SortedSample, centred: Array, middle: Array, reach: Array) -> tuple[Array, Array]:
    """Return the mean of each key's usual values, or 0 if it isn't centred, and their root mean square about that.

    Zeros count if they are usual. Sums are of distances from the `middle`, so a large offset costs no
    precision.
    """
    distances = sample.values - np.repeat(middle, sample.counts)
    usual = np.abs(distances) <= np.repeat(reach, sample.counts)
    distances[~usual] = 0
    usual_zeros = np.where(np.abs(middle) > reach, 0, sample.zeros)
    count = np.maximum(sample.sum_by_key(usual.astype(np.int64)) + usual_zeros, 1)
    mean_distance = (sample.sum_by_key(distances) - usual_zeros * middle) / count
    mean_square = (sample.sum_by_key(distances**2) + usual_zeros * middle**2) / count
    shift = np.where(centred, mean_distance, 0)
    return middle + shift, np.sqrt(np.maximum(mean_square - shift**2, 0))


def about_zero(ranges: Ranges) -> Ranges:
    """Return the ranges for a model that can't be centred, since it has no intercept to take up the offsets."""
    return about(ranges, NO_VALUES)


def about(ranges: Ranges, centres: ByKey) -> Ranges:
    """Return the same ranges about other centres. Keys that have none are about 0."""
    keys = np.append(centres.keys, ranges.keys[~np.isin(ranges.keys, centres.keys)])
    centre = np.pad(centres.values, (0, len(keys) - len(centres.keys)))
    shifts = ByKey.of(ranges.keys, ranges.centre).at(keys, 0.0) - centre
    reach = ByKey.of(ranges.keys, ranges.reach).at(keys, np.inf) + np.abs(shifts)
    spread = np.sqrt(ByKey.of(ranges.keys, ranges.spread).at(keys, 0.0) ** 2 + shifts**2)
    return Ranges(keys, centre, reach, spread, len(centres.keys))


def with_known_spreads(ranges: Ranges, spreads: ByKey, rows: Array) -> Ranges:
    """Return the ranges in which a key that has too few values for a reach gets one from so many earlier `rows`."""
    spreads = spreads.where((rows >= _COMMON) & (spreads.values > 0))
    lacking = spreads.where(~np.isin(spreads.keys, ranges.keys))
    keys = np.append(ranges.keys, lacking.keys)
    reach = np.append(ranges.reach, np.full(len(lacking.keys), np.inf))
    spread = np.append(ranges.spread, lacking.values)
    taken = np.isinf(reach) & np.isin(keys, spreads.keys)
    spread[taken] = spreads.at(keys[taken], 0.0)
    reach[taken] = _REACH * _QUARTILES * spread[taken]
    centre = np.pad(ranges.centre, (0, len(lacking.keys)))
    return Ranges(keys, centre, reach, spread, ranges.centred)


def narrow_variances(worker: Worker, sections: Iterable[tuple[Rows, Array]], ranges: Ranges) -> ByKey:
    """Return the variances of the keys that vary little about a large mean, given uncentred rows and their weights."""
    narrow = np.flatnonzero(ranges.spread < NARROW * np.abs(ranges.centre))
    if not len(narrow):
        return NO_VALUES
    keys = ranges.keys[narrow]
    sums = np.zeros((2, len(keys)))
    weight = 0.0
    for rows, weights in sections:
        distances = np.tile(-ranges.centre[narrow], (rows.size, 1))  # from the centres, as (rows, keys)
        sparse = rows.take(np.arange(rows.size))
        entries = np.flatnonzero(np.isin(sparse.keys, keys))
        columns = np.searchsorted(keys, sparse.keys[entries])
        distances[rows_of_entries(sparse, entries), columns] += sparse.explicit_values()[entries]
        sums += [product(weights, distances), product(weights, distances**2)]
        weight += weights.sum()
    mean, mean_square = worker.all_reduce(sums) / worker.all_reduce(weight)
    return ByKey(keys, np.maximum(mean_square - mean**2, 0))


def rows_of_entries(rows: Rows, entries: Array) -> Array:
    """Return the row that each of these entries is in."""
    return np.searchsorted(rows.offsets, entries, side="right") - 1


def centre(rows: Rows, ranges: Ranges) -> tuple[Rows, Array]:
    """Return the centred rows, and which of them have a far value. Dense rows change in place.

    Others come back with all centred keys at their start. A missing value goes to its key's centre.
    """
    far = np.zeros(rows.size, bool)
    if rows.is_dense:
        width = rows.offsets[1]
        centres = np.zeros(width, rows.values.dtype)
        reaches = np.full(width, np.inf)
        centres[ranges.keys] = ranges.centre
        reaches[ranges.keys] = ranges.reach
        with np.errstate(over="ignore"):
            _centre_dense(rows.values, centres, reaches.astype(centres.dtype), far)
        return rows, far
    index = KeyIndex.of(ranges.keys)
    capacity = rows.entries + rows.size * ranges.centred  # Pages that stay unused cost nothing.
    offsets = np.zeros(rows.size + 1, np.int64)
    result = Rows(offsets, np.empty(capacity, rows.keys.dtype), np.empty(capacity, rows.values.dtype))
    for first in range(0, rows.size, _BLOCK):
        last = min(first + _BLOCK, rows.size)
        indices = index.find(rows.keys[rows.offsets[first] : rows.offsets[last]])
        _centre_sparse(rows, first, last, indices, ranges, result, far)
    return Rows(result.offsets, result.keys[: result.entries], result.values[: result.entries]), far


def less_centres(rows: Rows, centres: ByKey) -> Rows:
    """Return rows with explicit keys and values, among them all those of `centres`, which are taken from the values."""
    unlimited = np.full(len(centres.keys), np.inf)
    centred, _ = centre(rows.take(np.arange(rows.size)), Ranges(*centres, unlimited, unlimited, len(unlimited)))
    return centred


@kernel
def _centre_dense(values: Array, centres: Array, reaches: Array, far: Array) -> None:
    width = len(centres)
    for i in range(len(far)):
        row = values[i * width : (i + 1) * width]
        beyond = False
        for j in range(width):
            row[j] -= centres[j]
            beyond |= abs(row[j]) > reaches[j]
        far[i] = beyond


@kernel
def _centre_sparse(rows: Rows, first: int, last: int, indices: Array, ranges: Ranges, result: Rows, far: Array) -> None:
    """Write the rows from `first` up to `last` to `result`. `indices` has their entries' keys in `ranges`, or -1."""
    for i in range(first, last):
        start = result.offsets[i]
        for j in range(ranges.centred):
            result.keys[start + j] = ranges.keys[j]
            result.values[start + j] = -ranges.centre[j]
        out = start + ranges.centred
        for k in range(rows.offsets[i], rows.offsets[i + 1]):
            j = indices[k - rows.offsets[first]]
            value = value_at(rows, k)
            if 0 <= j < ranges.centred:
                result.values[start + j] = value - ranges.centre[j] if value == value else 0.0
            elif value == value:
                result.keys[out] = rows.keys[k]
                result.values[out] = value
                far[i] |= j >= 0 and abs(value) > ranges.reach[j]
                out += 1
        for j in range(ranges.centred):
            far[i] |= abs(result.values[start + j]) > ranges.reach[j]
        result.offsets[i + 1] = out


def far_sizes(worker: Worker, far_rows: Iterable[Rows], ranges: Ranges) -> ByKey:
    """Return the greatest size of each key that has a far value in any worker's centred rows, given those with one."""
    reaches = ByKey.of(ranges.keys, ranges.reach)

    def far_entries(rows: Rows) -> tuple[Array, Array]:
        values = rows.explicit_values()
        beyond = np.abs(values) > reaches.at(rows.keys, np.inf)
        return rows.keys[beyond], values[beyond]

    return greatest_sizes(worker, *_sizes(map(far_entries, far_rows)))


@kernel
def small_counts(values: Array) -> bool:
    """Say whether every value is a whole number from 0 to 4."""
    for first in range(0, len(values), _BLOCK):
        # A block is vectorized, and most other data fails in its first.
        block = values[first : first + _BLOCK]
        others = False
        for k in range(len(block)):
            value = block[k]
            others |= (value != 0) & (value != 1) & (value != 2) & (value != 3) & (value != 4)
        if others:
            return False
    return True
