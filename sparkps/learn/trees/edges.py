"""Choosing bin edges from a sample's values, which are float32 or float64."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.binning import from_ordered, ordered

MIN_BINS = 8  # that even the rarest feature may have
# A feature gets all its bins once one row in this many is non-zero; a rarer one gets fewer.
_SPARSE_DETAIL = 16
BINS_FOR_A_GAP = 16  # At each end of a feature's range, one bin in this many may go to outliers.


class Binning(NamedTuple):
    """What a fit asks of its bins."""

    max_bins: int
    nominal: list[int]  # the features whose numbers stand for categories
    text: dict[int, int]  # each string feature's number of codes


class Entries(NamedTuple):
    """Values by feature. Those of `features[i]` ascend from `bounds[i]` up to `bounds[i + 1]`, with NaN last."""

    features: Array
    bounds: Array
    values: Array

    @property
    def counts(self) -> Array:
        """Each feature's number of values."""
        return np.diff(self.bounds)

    @staticmethod
    def in_a_row(parts: list["Entries"]) -> "Entries":
        """Join entries whose features ascend from one to the next."""
        features, _, values = zip(*parts, strict=True)
        bounds = np.cumsum(np.concatenate([[0], *(part.counts for part in parts)]))
        return Entries(np.concatenate(features), bounds, np.concatenate(values))

    def bounds_of(self, features: Array) -> Array:
        """Return bounds for other ascending `features`, which must include all of these."""
        return self.bounds[np.append(np.searchsorted(self.features, features), len(self.features))]

    def joined(self, others: "Entries") -> "Entries":
        """Return these entries and a few `others`, without sorting all of them again."""
        features = np.union1d(self.features, others.features)
        bounds = self.bounds_of(features)
        other_bounds = others.bounds_of(features)
        indices = np.empty(len(others.values), np.int64)
        _find_insertions(self.values, bounds, others.values, other_bounds, indices)
        values = np.insert(self.values.astype(others.values.dtype, copy=False), indices, others.values)
        return Entries(features, bounds + other_bounds, values)


class ValueSample(NamedTuple):
    """The non-zero entries of some rows. For each of their features: its number of zeros, and the bins it may have."""

    entries: Entries
    rows: int
    zeros: Array
    bins: Array

    @staticmethod
    def of(entries: Entries, rows: int, max_bins: int) -> "ValueSample":
        """Return the sample whose `rows` have these entries."""
        bins = np.maximum(max_bins * _SPARSE_DETAIL * entries.counts // rows, MIN_BINS)
        return ValueSample(entries, rows, rows - entries.counts, np.minimum(bins, max_bins))


class Edges(NamedTuple):
    """The features that can be split, and their bins' edges as a `BinMapper` describes them."""

    features: Array
    starts: Array
    values: Array
    categorical: Array

    def categories(self, index: int) -> Array:
        """Return the values of a categorical feature that have a bin of their own."""
        return self.values[self.starts[index] : self.starts[index + 1] - 2]


def sort_entries(keys: Array, values: Array) -> Entries:
    """Group values by their int32 keys."""
    if values.dtype == np.float32:  # Sorting one word for both is many times faster.
        words = np.empty(len(keys), np.uint64)
        _sortable(keys, values, words)
        words.sort()
        keys = words.view(np.int32)[1::2]  # the high halves
        values = from_ordered(words.view(np.uint32)[::2].copy())
    else:
        order = np.lexsort((values, keys))
        keys = keys[order]
        values = values[order]
    firsts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    return Entries(keys[firsts].astype(np.int64), np.append(firsts, len(keys)), values)


def find_edges(sample: ValueSample, forced_cuts: Entries, binning: Binning) -> Edges:
    """Return the edges for every feature of the sample that isn't constant.

    Each value of `forced_cuts` ends a bin: those that are at most it are cut from those above it. A wide
    gap ends one too. A gap is wide if it exceeds the distance from its inner side to the opposite quartile
    of the distinct values.
    """
    entries = sample.entries
    features = entries.features
    categorical = np.isin(features, [*binning.nominal, *binning.text])

    # Each feature's edges are first written to a slot that fits as many bins as it could get.
    most_bins = np.where(categorical, binning.max_bins, np.minimum(entries.counts + 2, binning.max_bins))
    capacities = most_bins + 1  # with the bin for missing values
    offsets = np.concatenate([[0], np.cumsum(capacities)])
    edges = np.full(offsets[-1], np.inf, entries.values.dtype)
    counts = np.zeros(len(features), np.int64)
    _find_edges(
        entries.values,
        entries.bounds,
        sample.zeros,
        sample.bins,
        forced_cuts.values,
        forced_cuts.bounds_of(features),
        offsets,
        *_scratch(entries),
        edges,
        counts,
    )
    splittable = counts > 0
    for index in np.flatnonzero(categorical & splittable).tolist():
        categories = _categories(sample, index, binning)
        slot = edges[offsets[index] : offsets[index + 1]]
        slot[:] = np.inf
        slot[: len(categories)] = categories
        counts[index] = len(categories) + 2  # with the bins for other and for missing values

    used = np.arange(offsets[-1]) < np.repeat(offsets[:-1] + counts, capacities)
    starts = np.concatenate([[0], np.cumsum(counts[splittable])])
    return Edges(features[splittable], starts, edges[used], categorical[splittable])


def find_outlier_bounds(sample: ValueSample, wanted: Array) -> Array:
    """Return a low and a high value for each `wanted` feature of the sample. Beyond them a value is an outlier."""
    _, bounds, values = sample.entries
    distinct, weights, _ = _scratch(sample.entries)
    indices = np.flatnonzero(wanted)
    outlier_bounds = np.empty((len(indices), 2))
    _find_outlier_bounds(values, bounds, sample.zeros, indices, distinct, weights, outlier_bounds)
    return outlier_bounds


def _scratch(entries: Entries) -> tuple[Array, Array, Array]:
    """Return arrays for one feature's distinct values, their weights, and whether a cut must follow each."""
    longest = entries.counts.max(initial=0) + 1
    return np.empty(longest, entries.values.dtype), np.empty(longest), np.empty(longest, bool)


def _categories(sample: ValueSample, index: int, binning: Binning) -> Array:
    """Return the values of a categorical feature that get a bin of their own."""
    features, bounds, values = sample.entries
    if features[index] in binning.text:
        return np.arange(binning.text[features[index]])
    own = values[bounds[index] : bounds[index + 1]]
    zeros = np.zeros(sample.zeros[index], values.dtype)
    return _most_frequent(np.append(own[np.isfinite(own)], zeros), binning.max_bins - 1)


def _most_frequent(values: Array, limit: int) -> Array:
    """Return up to `limit` values in ascending order. Ties go to the lower value."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:limit]])


@kernel
def first_at_least(values: Array, start: int, stop: int, wanted: float) -> int:
    """Return the first index from `start` whose value is at least `wanted`, or else `stop`. The values ascend."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def _find_insertions(values: Array, bounds: Array, others: Array, other_bounds: Array, indices: Array) -> None:
    """Write the index in `values` before which each of the `others` belongs."""
    for f in range(len(bounds) - 1):
        for k in range(other_bounds[f], other_bounds[f + 1]):
            missing = others[k] != others[k]
            indices[k] = bounds[f + 1] if missing else first_at_least(values, bounds[f], bounds[f + 1], others[k])


@kernel
def _sortable(keys: Array, values: Array, words: Array) -> None:
    """Write words that sort by key, and then by value."""
    for k in range(len(keys)):
        words[k] = np.uint64(keys[k]) << np.uint64(32) | np.uint64(ordered(values[k]))


@kernel
def _find_edges(
    values: Array,
    bounds: Array,
    zeros: Array,
    bins: Array,
    forced_cuts: Array,
    forced_bounds: Array,
    offsets: Array,
    distinct: Array,
    weights: Array,
    forced: Array,
    edges: Array,
    counts: Array,
) -> None:
    """Write each feature's edges at `offsets[f]`, and its number of bins in `counts`: 0 if it is constant."""
    for f in range(len(counts)):
        own = values[bounds[f] : bounds[f + 1]]
        size = _count_values(own, zeros[f], distinct, weights)
        has_missing = own[len(own) - 1] != own[len(own) - 1]
        if size + has_missing < 2:
            continue
        for i in range(size):
            forced[i] = False
        if size > bins[f]:
            own_cuts = forced_cuts[forced_bounds[f] : forced_bounds[f + 1]]
            if 2 * len(own_cuts) <= bins[f]:  # More would crowd out the other cuts.
                _mark_forced_cuts(distinct[:size], own_cuts, forced)
            _mark_gaps(distinct[:size], bins[f] // BINS_FOR_A_GAP, forced)
        cuts = _cut(distinct[:size], weights[:size], bins[f], forced, edges[offsets[f] : offsets[f + 1]])
        counts[f] = cuts + 2  # with the bins above the last cut, and for missing values


@kernel
def _mark_forced_cuts(distinct: Array, cuts: Array, forced: Array) -> None:
    """Mark the greatest distinct value that is at most each of `cuts`, unless it is the last of all."""
    for cut in cuts:
        index = first_at_least(distinct, 0, len(distinct), cut)
        if index == len(distinct) or distinct[index] > cut:
            index -= 1
        if 0 <= index < len(distinct) - 1:
            forced[index] = True


@kernel
def _mark_gaps(distinct: Array, most: int, forced: Array) -> None:
    """Mark up to `most` wide gaps at each end, from the inside out."""
    for step in range(-1, 2, 2):  # down, and then up
        index = _quartile(distinct, step)
        for _ in range(most):
            inside, _bound = _before_gap(distinct, index, step)
            index = inside + step
            if not 0 <= index < len(distinct):
                break
            forced[min(index, inside)] = True


@kernel
def _quartile(distinct: Array, step: int) -> int:
    """Return the index of the upper quartile for a `step` of 1, and of the lower one for -1."""
    quarter = len(distinct) // 4
    return quarter if step < 0 else len(distinct) - 1 - quarter


@kernel
def _before_gap(distinct: Array, index: int, step: int) -> tuple[int, float]:
    """Go outwards to a wide gap, or the end. Return the last index, and the value beyond which a gap there is wide."""
    opposite = np.float64(distinct[_quartile(distinct, -step)])
    while True:
        bound = distinct[index] + (distinct[index] - opposite)
        following = index + step
        if not 0 <= following < len(distinct) or step * (distinct[following] - bound) > 0:
            return index, bound
        index = following


@kernel
def _find_outlier_bounds(
    values: Array, bounds: Array, zeros: Array, indices: Array, distinct: Array, weights: Array, outlier_bounds: Array
) -> None:
    for number in range(len(indices)):
        f = indices[number]
        size = _count_values(values[bounds[f] : bounds[f + 1]], zeros[f], distinct, weights)
        own = distinct[:size]
        for side in range(2):
            step = 2 * side - 1  # down, and then up
            _, outlier_bounds[number, side] = _before_gap(own, _quartile(own, step), step)


@kernel
def _count_values(values: Array, zeros: int, distinct: Array, weights: Array) -> int:
    """Write the distinct numbers among sorted `values` and so many `zeros`, with their counts. Return how many."""
    size = 0
    for k in range(len(values) + 1):
        value = values[k] if k < len(values) else np.float32(np.nan)
        if zeros and not value < 0:
            distinct[size] = 0.0
            weights[size] = zeros
            size += 1
            zeros = 0
        if value != value:
            break
        if size and distinct[size - 1] == value:
            weights[size - 1] += 1
        else:
            distinct[size] = value
            weights[size] = 1
            size += 1
    return size


@kernel
def _cut(distinct: Array, weights: Array, bins: int, forced: Array, edges: Array) -> int:
    """Cut into bins of equal weight, in which no value counts for more than a whole bin. Return the number of cuts."""
    cap = np.inf  # on a value's weight: that of one bin, which capping lowers in turn
    remaining = np.inf  # the capped weight of the values that are in no finished bin
    for attempt in range(8):
        remaining = 0.0
        for weight in weights:
            remaining += min(weight, cap)
        if attempt < 7:
            cap = max(remaining / bins, 1.0)
    reserved = 0  # bins, one for each forced cut that is still to come
    for i in range(len(distinct)):
        reserved += forced[i]
    cuts = 0
    filled = 0.0
    for i in range(len(distinct) - 1):
        low = distinct[i]
        high = distinct[i + 1]
        reserved -= forced[i]
        free = bins - cuts - reserved
        filled += min(weights[i], cap)
        full = filled + min(weights[i + 1], cap) / 2 > remaining / free
        bin_for_each = len(distinct) - i <= free
        if forced[i] or (free > 1 and (full or bin_for_each)):
            edges[cuts] = np.float64(low) / 2 + np.float64(high) / 2
            if forced[i] and high == np.inf:  # Finite values that the sample lacks must stay on the lower side.
                edges[cuts] = max(2 * np.float64(low), 0.0)
            if not low <= edges[cuts] < high:
                edges[cuts] = low
            cuts += 1
            remaining -= filled
            filled = 0.0
    return cuts
