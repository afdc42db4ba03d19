"""Finding each node's best split in its histogram.

A split gains left + right − parent, by their `scores`. Ties go to the lower feature, then the lower bin. In the
kernels, g, h and n are fixed-point sums of gradients and hessians, and a count of rows.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.binning import ordered
from sparkps.learn.trees.feature_draws import is_drawn, node_shuffle
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.node_rules import DEPTH, KEY, bounds_of, may_use
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.scores import Bounds, free_score, hopeless, node_score, promising, split_score
from sparkps.learn.trees.split_records import SPLIT, SUMS, SplitParams, set_side

# Ordering k categories by their gradients finds a gain of about 0.64·k in pure noise, in units of Σg² / Σh.
# A split competes with that much taken off, or a column of many rare values would win every node.
_CATEGORY_COST = 0.64
_CATEGORY_PRIOR = 10.0  # rows' worth of hessian, which pulls a rare category towards its node when they are ordered

# One feature's non-empty bins are copied to the rows of `cells`, whose columns are the sums and then these
# two.
_BIN = 3  # its number within the feature
_SORT_KEY = 4
_MISSING = 256  # the row of `cells` for the missing bin


class Level(NamedTuple):
    """The histograms of some nodes, as ascending lists of their non-empty bins."""

    spans: Array  # for each node, the start and stop of its entries
    totals: Array  # for each node, its gradient, hessian and count
    bins: Array  # of each entry
    sums: Array  # int64 (entries, 2 or 3)

    @staticmethod
    def of(nodes: int, bins: Array, sums: Array) -> "Level":
        """Return a level of so many empty nodes, whose entries will go to these arrays."""
        return Level(np.zeros((nodes, 2), np.int64), np.zeros((nodes, SUMS), np.int64), bins, sums)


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
        self._scratch = _Scratch(np.empty((_MISSING + 1, _SORT_KEY + 1), np.int64), np.empty((2, 256)))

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
    missing = cells[_MISSING]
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
        shuffle = node_shuffle(params, rule[KEY])
        k = np.uint64(spans[node, 0])
        stop = np.uint64(spans[node, 1])
        while k < stop:
            # Sum one feature's entries.
            index = feature_of[bins[k]]
            first_bin = owned.starts[index]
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
            if not (may_use(rule, owned, index) and is_drawn(owned.features[index], params, rule[DEPTH], shuffle)):
                continue

            # Try all of its splits.
            zero_bin = owned.zero_bins[index]
            categorical = owned.categorical[index]
            size = _gather(level, np.int64(first), np.int64(k), total, first_bin, end_bin, zero_bin, cells, missing)
            cost = 0.0
            if categorical:
                _order_categories(cells, size, total, params)
                cost = _CATEGORY_COST * params.noise * _free_categories(cells, size, crowding, owned.grouped[index])
            score, cut, missing_left = _scan(cells, size, total, params, bounds, owned.directions[index], floor)
            gain = score - parent_score
            if gain > least_gain and gain - cost > best.penalized_gain:
                best.penalized_gain = gain - cost
                best.gain = gain
                best.feature_index = owned.first + index
                _record(cells, size, cut, missing, missing_left, end_bin - first_bin - 1, categorical, best)


@kernel
def _just_below(score: float) -> float:
    """Return the floor for the rivals of a score, at which rounding rules out no better one."""
    return score - 1e-9 * abs(score)


@kernel
def _free_categories(cells: Array, size: int, crowding: Array, grouped: int) -> float:
    """Return how many categories beyond two were placed by this node's gradients.

    A group's categories were put together by the gradients of all rows. They count by the node's share of those rows.
    """
    if grouped < 0:
        return max(size - 2.0, 0.0)
    count = 0.0
    for i in range(size):
        count += max(crowding[grouped, cells[i, _BIN]] * cells[i, HESSIAN], 1.0)
    return max(count - 2, 0.0)


@kernel
def _gather(
    level: Level,
    first: int,
    stop: int,
    total: Array,
    first_bin: int,
    end_bin: int,
    zero_bin: int,
    cells: Array,
    missing: Array,
) -> int:
    """Copy one feature's entries to `cells`, and that of its missing bin to `missing`. Return the number of cells.

    What the entries lack of the node's `total` goes to the zero bin.
    """
    bins = level.bins
    sums = level.sums
    counting = sums.shape[1] > COUNT
    for column in range(SUMS):
        missing[column] = 0
    if bins[stop - 1] == end_bin - 1:
        stop -= 1
        for column in range(sums.shape[1]):
            missing[column] = sums[stop, column]

    rest_g = total[GRADIENT] - missing[GRADIENT]
    rest_h = total[HESSIAN] - missing[HESSIAN]
    rest_n = total[COUNT] - missing[COUNT]
    zero_cell = 0
    cell = np.uint64(0)
    for k in range(np.uint64(first), np.uint64(stop)):
        g = sums[k, GRADIENT]
        h = sums[k, HESSIAN]
        n = sums[k, COUNT] if counting else 0
        b = bins[k] - first_bin
        cells[cell, GRADIENT] = g
        cells[cell, HESSIAN] = h
        cells[cell, COUNT] = n
        cells[cell, _BIN] = b
        rest_g -= g
        rest_h -= h
        rest_n -= n
        zero_cell += b < zero_bin
        cell += np.uint64(1)
    size = stop - first
    if rest_h <= 0:
        return size

    if zero_cell == size or cells[zero_cell, _BIN] != zero_bin:  # Insert a cell for the zero bin.
        for i in range(size, zero_cell, -1):
            for column in range(_BIN + 1):
                cells[i, column] = cells[i - 1, column]
        for column in range(SUMS):
            cells[zero_cell, column] = 0
        cells[zero_cell, _BIN] = zero_bin
        size += 1
    cells[zero_cell, GRADIENT] += rest_g
    cells[zero_cell, HESSIAN] += rest_h
    cells[zero_cell, COUNT] += rest_n
    return size


@kernel
def _order_categories(cells: Array, size: int, total: Array, params: SplitParams) -> None:
    """Sort the cells by their mean gradient, after which the best subset is a prefix (Fisher, 1958)."""
    prior = _CATEGORY_PRIOR * params.mean_hessian / params.hessian_unit
    keys = cells[:, _SORT_KEY]
    for i in range(size):
        gradient = cells[i, GRADIENT] + prior * total[GRADIENT] / total[HESSIAN]
        hessian = max(cells[i, HESSIAN], 0) + prior
        keys[i] = ordered(np.float32(gradient / hessian))
    for gap in (57, 23, 10, 4, 1):  # a Shell sort
        for i in range(gap, size):
            j = i
            while j >= gap and keys[j - gap] > keys[j]:
                for column in range(_SORT_KEY + 1):
                    cells[j - gap, column], cells[j, column] = cells[j, column], cells[j - gap, column]
                j -= gap


@kernel
def _scan(
    cells: Array, size: int, total: Array, params: SplitParams, bounds: Bounds, direction: int, floor: float
) -> tuple[float, int, bool]:
    """Return the best score, the last cell on its left, and whether missing values go left."""
    missing = cells[_MISSING]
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
    cells: Array,
    size: int,
    cut: int,
    missing: Array,
    missing_left: bool,
    missing_bin: int,
    categorical: bool,
    best: Any,
) -> None:
    """Write the left side's sums and each bin's side to the `SPLIT` record `best`."""
    for column in range(SUMS):
        best.left[column] = missing[column] if missing_left else 0
        for i in range(cut + 1):
            best.left[column] += cells[i, column]
    # Empty bins between the sides are divided evenly. If no value is on the right, none ever goes there.
    last_bin = (cells[cut, _BIN] + cells[cut + 1, _BIN] - 1) // 2 if cut + 1 < size else missing_bin - 1
    best.last_bin = last_bin
    # A category that no row of this node has goes with the missing values.
    route = best.route
    for byte in range(len(route)):
        left_bins = 8 * missing_left if categorical else min(max(last_bin + 1 - 8 * byte, 0), 8)
        route[byte] = (1 << left_bins) - 1
    set_side(route, missing_bin, missing_left)
    if categorical:
        for i in range(size):
            set_side(route, cells[i, _BIN], i <= cut)
