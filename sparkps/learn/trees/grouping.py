"""Putting the categories of wide features into bins, anew for each tree.

Some categories are drawn for bins of their own, the heavier the likelier, so that a tree can tell how they interact
with other features. The others are ordered by the mean gradient of their in-bag rows, and neighbours share a bin.
That takes one exchange of integer sums, so the bins don't depend on how the rows are partitioned.

A *grouping* has the bin of each code, the one for other values included.
"""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel, uniform
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.trees.feature_cells import CATEGORY_PRIOR
from sparkps.learn.trees.fixed_point import GRADIENT, GRADIENT_SHIFT, HESSIAN, HESSIAN_MASK
from sparkps.learn.trees.leaves import Blocks
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.split_records import ROUTE_BINS, SplitParams, shared_bins

# Rows' worth of hessian that the other values need for a bin of their own. A few rows say little about unseen values,
# which then join the missing ones, or if there are none, the group that has the mean gradient of all rows.
_OTHER_ROWS = 50


class Groupings(NamedTuple):
    """One tree's bins for the wide features."""

    by_feature: dict[int, Array]
    crowding: Array  # as `SplitFinder.best_splits` takes it


_NO_GROUPINGS = Groupings({}, np.empty((0, ROUTE_BINS)))


def grouped_features(data: BinnedRows, nodes: Array) -> list[int]:
    """Return the wide features that a tree's nodes split on, in ascending order."""
    wide = data.bin_mapper.features[data.wide.indices].tolist()
    return [feature for feature in wide if (nodes["feature"] == feature).any()]


class Grouper:
    """A worker's side of choosing the groupings, and of writing them to its cells."""

    def __init__(self, worker: Worker, data: BinnedRows) -> None:
        self._worker = worker
        self._data = data
        indices = data.wide.indices
        self._features = data.bin_mapper.features[indices].tolist()
        self._bins = (np.diff(data.bin_mapper.starts)[indices] - 2).tolist()  # beside those for other and missing
        self._codes = slices_of([len(categories) + 2 for categories in data.wide.categories])  # laid end to end

    def regroup(self, rows: Blocks, in_bag: list[int], packed: Blocks, params: SplitParams) -> Groupings:
        """Choose and write a tree's groupings. Each block's `rows` start with so many that are in its bag."""
        if not self._features:
            return _NO_GROUPINGS
        sums = np.zeros((self._codes[-1].stop, 2), np.int64)
        with self._worker.phase("histograms"):
            for codes, own_rows, count, own_packed in zip(self._data.wide.codes, rows, in_bag, packed, strict=True):
                for own_codes, at in zip(codes, self._codes, strict=True):
                    _sum_by_code(own_codes, own_rows[:count], own_packed, sums[at])
        sums = self._worker.all_reduce(sums)
        groupings = Groupings({}, np.zeros((len(self._features), ROUTE_BINS)))
        with self._worker.phase("binning"):
            for place, (feature, bins, at) in enumerate(zip(self._features, self._bins, self._codes, strict=True)):
                grouping = group(sums[at], bins, params, seed_of(params.seed, feature))
                if grouping[-1] < bins and feature not in self._data.without_nulls:
                    grouping[-1] = bins + 1  # As on other features, unseen values go with the missing ones.
                groupings.by_feature[feature] = grouping
                groupings.crowding[place] = _crowding(grouping, sums[at][:-1, HESSIAN])
            self.write(groupings.by_feature)
        return groupings

    def write(self, by_feature: dict[int, Array]) -> None:
        """Write the bins of some wide features to the cells."""
        if not by_feature:
            return
        data = self._data
        for cells, codes in zip(data.cells, data.wide.codes, strict=True):
            for feature, grouping in by_feature.items():
                place = self._features.index(feature)
                with_missing = np.append(grouping, np.uint8(self._bins[place] + 1))
                data.bins.rewrite(cells, data.wide.indices[place], codes[place], with_missing)


def group(sums: Array, bins: int, params: SplitParams, seed: int) -> Array:
    """Return a grouping into so many bins and that for other values, given each code's (gradient, hessian)."""
    gradients, hessians = sums[:-2].T
    shared = shared_bins(bins)
    priorities = np.empty(len(hessians))
    _draw_priorities(hessians.copy(), seed, priorities)
    last_without = len(priorities) - (bins - shared) - 1
    is_alone = priorities > np.partition(priorities, last_without)[last_without]

    row_hessian = params.mean_hessian / params.hessian_unit
    gradient, hessian = sums.sum(axis=0).tolist()
    overall_mean = gradient / max(hessian, 1)
    prior = CATEGORY_PRIOR * row_hessian
    means = (gradients + prior * overall_mean) / (hessians + prior)
    grouping = _cuts(means[~is_alone], shared).searchsorted(np.append(means, overall_mean)).astype(np.uint8)
    grouping[:-1][is_alone] = shared + np.arange(np.count_nonzero(is_alone))
    if sums[-2, HESSIAN] >= _OTHER_ROWS * row_hessian:
        grouping[-1] = bins
    return grouping


def _cuts(values: Array, bins: int) -> Array:
    """Return the ascending cuts between so many bins. Half are at quantiles, and half are evenly spaced.

    So neither outliers nor a crowd take all bins, and no bin spans a wide gap.
    """
    ascending = np.sort(values)
    count = bins // 2
    even = ascending[0] + (ascending[-1] - ascending[0]) * np.arange(1, count + 1) / (count + 1)
    quantiles = ascending[np.arange(1, bins - count) * len(ascending) // (bins - count)]
    return np.sort(np.append(even, quantiles))


def _crowding(grouping: Array, hessians: Array) -> Array:
    """Return each bin's number of categories with in-bag rows, divided by the hessian of those rows."""
    return np.bincount(grouping, hessians > 0, ROUTE_BINS) / np.maximum(np.bincount(grouping, hessians, ROUTE_BINS), 1)


@kernel
def _sum_by_code(codes: Array, rows: Array, packed: Array, sums: Array) -> None:
    for row in rows:
        sums[codes[row], GRADIENT] += packed[row] >> GRADIENT_SHIFT
        sums[codes[row], HESSIAN] += packed[row] & HESSIAN_MASK


@kernel
def _draw_priorities(weights: Array, seed: int, priorities: Array) -> None:
    """Write numbers whose greatest are a sample by weight (Duffield, Lund and Thorup, 2007)."""
    for code in range(len(weights)):
        priorities[code] = weights[code] / (1.0 - uniform(seed, code))
