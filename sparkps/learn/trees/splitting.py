"""Finding each node's best split in its histogram.

A split gains left + right − parent, by their `scores`. Ties go to the lower feature, then the lower bin. In the
kernels, g, h and n are fixed-point sums of gradients and hessians, and a count of rows.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.feature_cells import BIN, MISSING, gather, new_cells, noise_gain, order_categories, pool
from sparkps.learn.trees.feature_draws import is_drawn, node_shuffle
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.node_rules import DEPTH, KEY, bounds_of, may_use
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.scores import Bounds, free_score, hopeless, node_score, promising, split_score
from sparkps.learn.trees.split_records import (
    ROUTE_BINS,
    SPLIT,
    SUMS,
    Level,
    SplitParams,
    goes_left,
    set_side,
    shared_bins,
)


class _Goal(NamedTuple):
    """What a node's split is measured against."""

    parent_score: float
    least_gain: float
    bounds: Bounds


class _Scratch(NamedTuple):
    """What a search holds of the feature at hand."""

    cells: Array
    running: Array  # the running sums of its gradients, and of its hessians


class SplitFinder:
    """Searches levels for their best splits. A level's bins count from the first bin of the `owned` features."""

    def __init__(self, owned: OwnedFeatures) -> None:
        copied = OwnedFeatures(owned.first, *map(np.array, owned[1:]))
        self._owned = copied._replace(starts=copied.starts - copied.starts[0])
        indices = np.arange(len(copied.features), dtype=np.uint32)
        self._feature_of = np.repeat(indices, np.diff(copied.starts))  # each bin's index among those features
        self._scratch = _Scratch(new_cells(), np.empty((2, ROUTE_BINS)))

    def best_splits(self, level: Level, rules: Array, params: SplitParams, crowding: Array) -> Array:
        """Return a `SPLIT` for each of the level's first nodes, whose `rules` these are.

        `crowding` has a row for each grouped feature: each bin's categories, for a unit of its fixed-point hessian.
        """
        splits = np.zeros(len(rules), SPLIT)
        _search(level, rules, self._owned, self._feature_of, params, crowding, self._scratch, splits)
        return splits


@kernel
def _search(
    level: Level,
    rules: Array,
    owned: OwnedFeatures,
    feature_of: Array,
    params: SplitParams,
    crowding: Array,
    scratch: _Scratch,
    splits: Array,
) -> None:
    """Write each node's best split, if it has one, to `splits`."""
    spans, totals, bins, sums = level
    cells, running = scratch
    one = np.uint64(1)
    for node in range(len(splits)):
        best = splits[node]
        total = totals[node]
        best.penalized_gain = -np.inf
        for column in range(SUMS):
            best.total[column] = total[column]
        hessian = total[HESSIAN] * params.hessian_unit
        too_light = hessian < 2 * params.min_hessian and params.min_gradient == np.inf
        if total[HESSIAN] <= 0 or too_light:
            continue
        rule = rules[node]
        bounds = bounds_of(rule)
        parent_score = node_score(total[GRADIENT], total[HESSIAN], params, bounds)
        rounding_error = 1e-10 * max(free_score(total[GRADIENT], total[HESSIAN], params), -parent_score)
        least_gain = max(rounding_error, params.min_gain)
        goal = _Goal(parent_score, least_gain, bounds)
        shuffle = node_shuffle(params, rule[KEY])
        k = np.uint64(spans[node, 0])
        stop = np.uint64(spans[node, 1])
        while k < stop:
            # Sum one feature's entries.
            index = feature_of[bins[k]]
            end_bin = owned.starts[index + 1]
            first = k
            g = h = positive_g = 0
            while k < stop and bins[k] < end_bin:
                g += sums[k, GRADIENT]
                positive_g += max(sums[k, GRADIENT], 0)
                h += sums[k, HESSIAN]
                running[GRADIENT, k - first] = g
                running[HESSIAN, k - first] = h
                k += one
            count = np.int64(k - first)

            # Pass over it if cheap tests show that it can't win, or if this node doesn't try it.
            floor = _just_below(parent_score + max(least_gain, best.penalized_gain))
            if hopeless(positive_g, g - positive_g, h, count == 1, total, params, floor):
                continue
            # With no zero bin to add, no missing values and no categories, the running sums are all of its
            # splits.
            plain = h == total[HESSIAN] and bins[k - one] != end_bin - 1 and not owned.categorical[index]
            if plain and not promising(running[GRADIENT], running[HESSIAN], count, total, params, floor):
                continue
            if may_use(rule, owned, index) and is_drawn(owned.features[index], params, rule[DEPTH], shuffle):
                entries = range(np.int64(first), np.int64(k))
                _try_feature(level, entries, owned, index, params, crowding, goal, floor, cells, best)


@kernel
def _try_feature(
    level: Level,
    entries: range,
    owned: OwnedFeatures,
    index: int,
    params: SplitParams,
    crowding: Array,
    goal: _Goal,
    floor: float,
    cells: Array,
    best: Any,
) -> None:
    """Try all splits of the feature that has these entries. Write the best to the `SPLIT` record, if it is better.

    A feature whose categories are grouped is tried again with its shared bins as one. That costs far less, so the
    categories with bins of their own can be split where those in the groups have nothing to tell.
    """
    first_bin = owned.starts[index]
    missing_bin = owned.starts[index + 1] - first_bin - 1
    categorical = owned.categorical[index]
    grouped = owned.grouped[index]
    for attempt in range(2 if grouped >= 0 else 1):
        size = gather(
            level, entries.start, entries.stop, best.total, first_bin, missing_bin, owned.zero_bins[index], cells
        )
        pooled = shared_bins(missing_bin - 1) if attempt else 0
        if pooled:
            size = pool(cells, size, pooled)
        cost = 0.0
        if categorical:
            order_categories(cells, size, best.total, params)
            cost = noise_gain(cells, size, params, crowding, grouped, pooled > 0)
        score, cut, missing_left = _scan(cells, size, best.total, params, goal.bounds, owned.directions[index], floor)
        gain = score - goal.parent_score
        if gain > goal.least_gain and gain - cost > best.penalized_gain:
            best.penalized_gain = gain - cost
            best.gain = gain
            best.feature_index = owned.first + index
            _record(cells, size, cut, missing_left, missing_bin, categorical, best)
            for b in range(1, pooled):
                set_side(best.route, b, goes_left(best.route, 0))


@kernel
def _just_below(score: float) -> float:
    """Return the floor for the rivals of a score, at which rounding rules out no better one."""
    return score - 1e-9 * abs(score)


@kernel
def _scan(
    cells: Array, size: int, total: Array, params: SplitParams, bounds: Bounds, direction: int, floor: float
) -> tuple[float, int, bool]:
    """Return the best score, the last cell on its left, and whether missing values go left."""
    missing = cells[MISSING]
    best = -np.inf
    cut = -1
    missing_left = False
    g = h = n = 0
    for i in range(size):
        g += cells[i, GRADIENT]
        h += cells[i, HESSIAN]
        n += cells[i, COUNT]
        # The last cut parts the numbers from the missing values, which are in no order with them.
        score = split_score(g, h, n, total, params, bounds, direction if i + 1 < size else 0, floor)
        if score > best:
            best = score
            cut = i
            # With no missing value to learn from, one would join the heavier side.
            missing_left = missing[HESSIAN] <= 0 and 2 * h > total[HESSIAN]
            floor = max(floor, _just_below(best))
        if missing[HESSIAN] > 0:
            left_g = g + missing[GRADIENT]
            left_h = h + missing[HESSIAN]
            score = split_score(left_g, left_h, n + missing[COUNT], total, params, bounds, direction, floor)
            if score > best:
                best = score
                cut = i
                missing_left = True
                floor = max(floor, _just_below(best))
    return best, cut, missing_left


@kernel
def _record(
    cells: Array, size: int, cut: int, missing_left: bool, missing_bin: int, categorical: bool, best: Any
) -> None:
    """Write the left side's sums and each bin's side to the `SPLIT` record `best`."""
    for column in range(SUMS):
        best.left[column] = cells[MISSING, column] if missing_left else 0
        for i in range(cut + 1):
            best.left[column] += cells[i, column]
    # Empty bins between the sides are divided evenly. If no value is on the right, none ever goes there.
    last_bin = (cells[cut, BIN] + cells[cut + 1, BIN] - 1) // 2 if cut + 1 < size else missing_bin - 1
    best.last_bin = last_bin
    # A category that no row of this node has goes with the missing values.
    route = best.route
    for byte in range(len(route)):
        left_bins = 8 * missing_left if categorical else min(max(last_bin + 1 - 8 * byte, 0), 8)
        route[byte] = (1 << left_bins) - 1
    set_side(route, missing_bin, missing_left)
    if categorical:
        for i in range(size):
            set_side(route, cells[i, BIN], i <= cut)
