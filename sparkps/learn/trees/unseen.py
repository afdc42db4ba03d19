"""The values that the sample for the bins misses, such as a flag that is set in ten rows of millions.

A feature is *open* if it has bins to spare after each of its sampled values has got one. That covers one
that the sample lacks, or shows as constant. Workers look through all their rows for other values of the
open features, which then join the sample. Of the other features they look only for outliers, beyond bounds
that the sample gives.

Each step keeps what ranks first by a count over all workers or by a hash, so partitioning changes nothing.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels.keys import KeyIndex, owners, resized
from sparkps.learn.data.rows import Rows, value_at
from sparkps.learn.trees.binning import feature_indices
from sparkps.learn.trees.edges import (
    BINS_FOR_A_GAP,
    MIN_BINS,
    Binning,
    ValueSample,
    find_outlier_bounds,
    first_at_least,
    sort_entries,
)

FEW_FEATURES = 1 << 18  # So many get bins however rare they are.
_MOST_FEATURES = 1 << 21
_FEWEST_ROWS = 5  # in which any further feature must be non-zero
_KEYS_AT_ONCE = 1 << 22  # that all workers send to be counted, and that one holds of unseen values

MaskedChunks = Iterable[tuple[Rows, Array]]  # each with a flag for its training rows


class KnownValues(NamedTuple):
    """The features that are open or have bounds for outliers, and what the sample has of each."""

    features: Array
    bounds: Array  # where each feature's `values` start, and then their end
    values: Array  # each open feature's distinct non-zero numbers, in ascending order
    bounded: Array  # the indices of the features that aren't open
    outlier_bounds: Array  # for each of those, a low and a high value
    has_zero: Array
    limits: Array  # the most values that a feature can use


class UnseenValues(NamedTuple):
    """What one worker's rows have and the sample lacks. Indices are among the features of `KnownValues`."""

    indices: Array
    values: Array
    with_zero: Array  # the indices of features that are 0 in some row, but in none of the sample


def count_features(worker: Worker, chunks: MaskedChunks) -> None:
    """Have the first shard keep the features that are non-zero in the most training rows, for `common_features`.

    Features are counted a group at a time, which bounds the shard's memory for any width and any number of
    workers.
    """
    index = KeyIndex()
    counts = np.zeros(0, np.int64)
    for chunk, own in chunks:
        indices = index.add(chunk.take(np.flatnonzero(own)).keys)
        if index.size > len(counts):
            counts = resized(counts, index.capacity)
        _count(indices, counts)
    groups = max(1, math.ceil(worker.all_reduce(index.size) / _KEYS_AT_ONCE))
    group_of = owners(index.keys, groups)
    for group in range(groups):
        indices = np.flatnonzero(group_of == group)
        worker.combine(_keep_most_common, [[index.keys[indices].astype(np.int32), counts[indices]]])


def _keep_most_common(memory: dict[str, Any], parts: list[Any]) -> None:
    """Add the workers' (features, counts) to those in `memory`, and keep the most common in descending order."""
    earlier = memory.get("counts", (np.empty(0, np.int32), np.empty(0, np.int64)))
    keys, counts = map(np.concatenate, zip(*parts, earlier, strict=True))
    features, indices = np.unique(keys, return_inverse=True)
    totals = np.bincount(indices, counts, len(features)).astype(np.int64)
    kept = np.argsort(-totals, kind="stable")[:_MOST_FEATURES]
    memory["counts"] = features[kept], totals[kept]


def common_features(memory: dict[str, Any]) -> Array | None:
    """Return the features that may have bins, in ascending order; or None for all, if they weren't counted."""
    if "counts" not in memory:
        return None
    features, counts = memory.pop("counts")
    kept = max(FEW_FEATURES, np.count_nonzero(counts >= _FEWEST_ROWS))
    return np.sort(features[:kept]).astype(np.int64)


def known_values(sample: ValueSample, features: Array, binning: Binning) -> KnownValues | None:
    """Return what is known of the ascending `features`, which include the sample's; or None if none needs a look."""
    entries = sample.entries
    is_new = np.ones(len(entries.values), bool)
    is_new[1:] = entries.values[1:] != entries.values[:-1]
    is_new[entries.bounds[:-1]] = True
    is_new &= ~np.isnan(entries.values)

    sampled = np.searchsorted(features, entries.features)
    distinct = np.zeros(len(features), np.int64)
    distinct[sampled] = np.add.reduceat(is_new, entries.bounds[:-1], dtype=np.int32)
    has_zero = np.ones(len(features), bool)
    has_zero[sampled] = sample.zeros > 0
    limits = np.full(len(features), min(MIN_BINS, binning.max_bins))
    limits[sampled] = sample.bins
    limits[np.isin(features, binning.nominal)] = binning.max_bins
    limits[np.isin(features, list(binning.text))] = 2  # Its codes are known, so it only must not look constant.

    is_open = distinct + has_zero < limits
    is_bounded = ~is_open & (limits >= BINS_FOR_A_GAP) & ~np.isin(features, binning.nominal)
    listed = is_open | is_bounded
    if not listed.any():
        return None
    outlier_bounds = find_outlier_bounds(sample, is_bounded[sampled])
    lows, highs = outlier_bounds.T
    has_zero[is_bounded] |= (lows <= 0) & (highs >= 0)  # A zero is then no outlier.
    values = entries.values[is_new & np.repeat(is_open[sampled], entries.counts)]
    bounds = np.concatenate([[0], np.cumsum(np.where(is_open, distinct, 0)[listed])])
    bounded = np.flatnonzero(is_bounded[listed])
    return KnownValues(features[listed], bounds, values, bounded, outlier_bounds, has_zero[listed], limits[listed])


def find(chunks: MaskedChunks, known: KnownValues) -> UnseenValues:
    """Look through this worker's training rows for outliers, and for values that the sample lacks."""
    index = KeyIndex.of(known.features)
    usual_ranges = np.tile([np.inf, -np.inf], (len(known.features), 1))  # That of an open feature is empty.
    usual_ranges[known.bounded] = known.outlier_bounds
    latest = np.zeros(len(known.features))
    non_zeros = np.zeros(len(known.features), np.int64)
    indices = [np.empty(0, np.int32)]  # The first part has been subsampled.
    values = [np.empty(0, np.float32)]
    rows = 0
    for chunk, own in chunks:
        rows += int(own.sum())
        new_indices = np.empty(chunk.entries, np.int32)
        new_values = np.empty(chunk.entries, chunk.values.dtype)
        known_indices = feature_indices(index, chunk)
        count = _scan(chunk, own, known_indices, known, usual_ranges, latest, non_zeros, new_indices, new_values)
        indices.append(new_indices[:count].copy())
        values.append(new_values[:count].copy())
        if sum(map(len, indices[1:])) > max(_KEYS_AT_ONCE, len(indices[0])):
            kept_indices, kept_values = _subsampled(indices, values, known.limits)
            indices = [kept_indices]
            values = [kept_values]
    with_zero = np.flatnonzero(~known.has_zero & (non_zeros < rows))
    return UnseenValues(*_subsampled(indices, values, known.limits), with_zero)


def add(sample: ValueSample, known: KnownValues, parts: list[Any], binning: Binning) -> ValueSample:
    """Return the sample with each of the workers' `UnseenValues`, once."""
    found = [UnseenValues(*part) for part in parts]
    indices, values = _subsampled([each.indices for each in found], [each.values for each in found], known.limits)
    entries = sample.entries.joined(sort_entries(known.features[indices].astype(np.int32), values))
    sampled = np.searchsorted(entries.features, sample.entries.features)
    zeros = np.full(len(entries.features), sample.rows)
    zeros[sampled] = sample.zeros
    with_zero = known.features[np.concatenate([each.with_zero for each in found])]
    zeros[np.searchsorted(entries.features, with_zero)] = 1
    bins = np.full(len(entries.features), min(MIN_BINS, binning.max_bins))
    bins[sampled] = sample.bins
    return ValueSample(entries, sample.rows, zeros, bins)


def _subsampled(index_parts: list[Array], value_parts: list[Array], limits: Array) -> tuple[Array, Array]:
    """Join the parts, and keep each feature's distinct values with the lowest hashes, up to its limit."""
    indices = np.concatenate(index_parts)
    values = np.concatenate(value_parts)
    bits = values.astype(np.float64).view(np.uint64)
    hashes = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)  # one to one
    order = np.lexsort((hashes, indices))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(indices[order]) != 0) | (np.diff(hashes[order]) != 0)
    indices = indices[order[is_new]]
    values = values[order[is_new]]
    within_feature = np.arange(len(indices)) - np.searchsorted(indices, indices)
    kept = within_feature < limits[indices]
    return indices[kept], values[kept]


@kernel
def _count(indices: Array, counts: Array) -> None:
    for index in indices:
        counts[index] += 1


@kernel
def _scan(
    rows: Rows,
    training: Array,
    indices: Array,
    known: KnownValues,
    usual_ranges: Array,
    latest: Array,
    non_zeros: Array,
    new_indices: Array,
    new_values: Array,
) -> int:
    """Write the training rows' entries whose values are new, and return how many. Count the `non_zeros` too.

    `indices` are the rows' `feature_indices` among the known features. A value that repeats its feature's
    `latest` is skipped, so a flag costs no search, and is written once.
    """
    count = 0
    for i in range(len(training)):
        if not training[i]:
            continue
        start = rows.offsets[i]
        for k in range(start, rows.offsets[i + 1]):
            index = indices[k if len(rows.keys) else k - start]
            value = value_at(rows, k)
            if index < 0 or value == 0:
                continue
            non_zeros[index] += 1
            if value == latest[index] or (value != value and latest[index] != latest[index]):
                continue
            if usual_ranges[index, 0] <= value <= usual_ranges[index, 1]:
                continue
            latest[index] = value
            stop = known.bounds[index + 1]
            found = first_at_least(known.values, known.bounds[index], stop, value)
            if found == stop or known.values[found] != value:
                new_indices[count] = index
                new_values[count] = value if value == value else np.nan
                count += 1
    return count
