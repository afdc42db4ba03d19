"""Finding each node's best split in its histogram.

With T the soft threshold at the L1 penalty, a node scores T(G)² / (H + λ), and a split gains left + right −
parent. Ties go to the lower feature, then the lower bin. In the kernels, g, h and n are fixed-point sums of
gradients and hessians, and a count of rows.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, mix
from sparkps.learn.trees.binning import ordered
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.split_records import SPLIT, SUMS, SplitParams, set_side

# Ordering k categories by their gradients finds a gain of about 0.64·k in pure noise, in units of Σg² / Σh.
# A split competes with that much taken off, or a column of many rare values would win every node.
_CATEGORY_COST = 0.64
_CATEGORY_PRIOR = 10.0  # rows' worth of hessian, which pulls a rare category towards its node when they are ordered
_NEARLY = 1 - 1e-9  # of the best score: the floor for other splits, so that rounding rules out no better one

# One feature's non-empty bins are copied to the rows of `cells`, whose columns are the sums and then these
# two.
_BIN = 3  # its number within the feature
_SORT_KEY = 4
_MISSING = 256  # the row of `cells` for the missing bin


class OwnedFeatures(NamedTuple):
    """What a search needs of a `BinMapper`, for a run of its features."""

    first: int  # the index of the first one in the mapper
    features: Array
    starts: Array
    categorical: Array
    zero_bins: Array

    def within(self, first: int, stop: int) -> "OwnedFeatures":
        """Return the features whose indices in the mapper are from `first` up to `stop`."""
        own = slice(first - self.first, stop - self.first)
        starts = self.starts[own.start : own.stop + 1]
        return OwnedFeatures(first, self.features[own], starts, self.categorical[own], self.zero_bins[own])


class Level(NamedTuple):
    """The histograms of a level's nodes, as ascending lists of their non-empty bins."""

    spans: Array  # for each node, the start and stop of its entries
    totals: Array  # for each node, its gradient, hessian and count
    bins: Array  # of each entry
    sums: Array  # int64 (entries, 2 or 3)

    @staticmethod
    def of(nodes: int, bins: Array, sums: Array) -> "Level":
        """Return a level of so many empty nodes, whose entries will go to these arrays."""
        return Level(np.zeros((nodes, 2), np.int64), np.zeros((nodes, SUMS), np.int64), bins, sums)


class SplitFinder:
    """Searches levels for their best splits. A level's bins count from the first bin of the `owned` features."""

    def __init__(self, owned: OwnedFeatures) -> None:
        features, starts, categorical, zero_bins = (np.array(array) for array in owned[1:])
        self._owned = OwnedFeatures(owned.first, features, starts - starts[0], categorical, zero_bins)
        indices = np.arange(len(features), dtype=np.uint32)
        self._feature_of = np.repeat(indices, np.diff(starts))  # each bin's index among those features
        self._cells = np.empty((_MISSING + 1, _SORT_KEY + 1), np.int64)
        self._running = np.empty((2, 256))

    def best_splits(self, level: Level, params: SplitParams, depth: int) -> Array:
        """Return a `SPLIT` for each node."""
        splits = np.zeros(len(level.totals), SPLIT)
        _search(level, self._owned, self._feature_of, params, depth, self._cells, self._running, splits)
        return splits


@kernel
def _search(
    level: Level,
    owned: OwnedFeatures,
    feature_of: Array,
    params: SplitParams,
    depth: int,
    cells: Array,
    running: Array,
    splits: Array,
) -> None:
    """Write each node's best split, if it has one, to `splits`. `cells` and `running` are scratch."""
    spans, totals, bins, sums = level
    missing = cells[_MISSING]
    one = np.uint64(1)
    for node in range(len(spans)):
        best = splits[node]
        total = totals[node]
        best.penalized_gain = -np.inf
        for column in range(SUMS):
            best.total[column] = total[column]
        hessian = total[HESSIAN] * params.hessian_unit
        too_light = hessian < 2 * params.min_hessian and params.min_gradient == np.inf
        if total[HESSIAN] <= 0 or too_light:
            continue
        parent_score = _shrunk(total[GRADIENT], params) ** 2 / (hessian + params.l2)
        least_gain = 1e-10 * parent_score  # Below that, a gain is rounding error.
        stride, shift = _permutation(params, (depth << 40) + node)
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
            floor = (parent_score + max(least_gain, best.penalized_gain)) * _NEARLY
            if _hopeless(positive_g, g - positive_g, h, count == 1, total, params, floor):
                continue
            # With no zero bin to add, no missing values and no categories, the running sums are all of its
            # splits.
            plain = h == total[HESSIAN] and bins[k - one] != end_bin - 1 and not owned.categorical[index]
            if plain and not _promising(running[GRADIENT], running[HESSIAN], count, total, params, floor):
                continue
            sampled = params.features_tried < params.width
            if sampled and (owned.features[index] * stride + shift) % params.width >= params.features_tried:
                continue

            # Try all of its splits.
            zero_bin = owned.zero_bins[index]
            categorical = owned.categorical[index]
            size = _gather(level, np.int64(first), np.int64(k), total, first_bin, end_bin, zero_bin, cells, missing)
            cost = 0.0
            if categorical:
                _order_categories(cells, size, total, params)
                cost = _CATEGORY_COST * params.noise * max(size - 2, 0)
            score, cut, missing_left = _scan(cells, size, missing, total, params, floor)
            gain = score - parent_score
            if gain > least_gain and gain - cost > best.penalized_gain:
                best.penalized_gain = gain - cost
                best.gain = gain
                best.feature_index = owned.first + index
                _record(cells, size, cut, missing, missing_left, end_bin - first_bin - 1, categorical, best)


@kernel
def _shrunk(g: int, params: SplitParams) -> float:
    """Return |T(G)|."""
    return max(abs(g * params.gradient_unit) - params.l1, 0.0)


@kernel
def _too_light(g: int, h: int, params: SplitParams) -> bool:
    """Say whether rows with these sums are too few to be one side of a split."""
    if h <= 0:
        return True
    return h * params.hessian_unit < params.min_hessian and abs(g) * params.gradient_unit < params.min_gradient


@kernel
def _score(g: int, h: int, n: int, total: Array, params: SplitParams, floor: float) -> float:
    """Return left + right for a split with these sums on its left, or -inf if it's barred or clearly below `floor`."""
    right_g = total[GRADIENT] - g
    right_h = total[HESSIAN] - h
    left = _shrunk(g, params)
    right = _shrunk(right_g, params)
    left_curvature = h * params.hessian_unit + params.l2
    right_curvature = right_h * params.hessian_unit + params.l2
    numerator = left * left * right_curvature + right * right * left_curvature
    denominator = left_curvature * right_curvature
    if numerator < floor * denominator:  # Most splits end here, without a division.
        return -np.inf
    if _too_light(g, h, params) or _too_light(right_g, right_h, params):
        return -np.inf
    if params.min_rows > 1 and min(n, total[COUNT] - n) < params.min_rows:
        return -np.inf
    return numerator / denominator


@kernel
def _hopeless(
    positive_g: int, negative_g: int, h: int, one_bin: bool, total: Array, params: SplitParams, floor: float
) -> bool:
    """Say whether no split of a sparse feature can score `floor`, which rules most of them out unscanned.

    One side lacks the zero bin, so its gradient lies between `negative_g` and `positive_g`, and its hessian
    is at most `h`. If the feature has just `one_bin` besides the zero bin, that side's hessian is `h`.
    """
    # The greatest gradient and the least curvature that either side can have.
    side = max(positive_g, -negative_g) * params.gradient_unit
    rest = max(abs(total[GRADIENT] - positive_g), abs(total[GRADIENT] - negative_g)) * params.gradient_unit
    allowed_hessian = params.min_hessian if side < params.min_gradient else 0.0
    known_hessian = h * params.hessian_unit if one_bin else 0.0
    side_curvature = max(allowed_hessian, known_hessian) + params.l2
    rest_curvature = (total[HESSIAN] - h) * params.hessian_unit + params.l2
    numerator = side * side * rest_curvature + rest * rest * side_curvature
    return h < total[HESSIAN] and numerator < floor * side_curvature * rest_curvature


@kernel
def _promising(gradients: Array, hessians: Array, size: int, total: Array, params: SplitParams, floor: float) -> bool:
    """Say whether any of these running sums may score `floor`. Unlike `_scan`, this loop is vectorized."""
    total_g = float(total[GRADIENT])
    total_h = float(total[HESSIAN])
    found = 0
    for i in range(size):
        left = gradients[i] * params.gradient_unit
        right = (total_g - gradients[i]) * params.gradient_unit
        left_curvature = hessians[i] * params.hessian_unit + params.l2
        right_curvature = (total_h - hessians[i]) * params.hessian_unit + params.l2
        numerator = left * left * right_curvature + right * right * left_curvature
        found += numerator > floor * left_curvature * right_curvature
    return found > 0


@kernel
def _permutation(params: SplitParams, node: int) -> tuple[np.int64, np.int64]:
    """Return a and b for which f → (a·f + b) mod width shuffles the features, the same way on every shard."""
    stream = mix(np.uint64(params.seed) ^ mix(node))
    stride = np.int64(stream % np.uint64(params.width))
    while True:
        stride += 1
        divisor: Any = stride
        remainder: Any = params.width
        while remainder:  # Euclid's algorithm
            divisor, remainder = remainder, divisor % remainder
        if divisor == 1:
            return stride, np.int64(mix(stream) % np.uint64(params.width))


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
    cells: Array, size: int, missing: Array, total: Array, params: SplitParams, floor: float
) -> tuple[float, int, bool]:
    """Return the best score, the last cell on its left, and whether missing values go left."""
    best = -np.inf
    cut = -1
    missing_left = False
    g = h = n = 0
    for i in range(size):
        g += cells[i, GRADIENT]
        h += cells[i, HESSIAN]
        n += cells[i, COUNT]
        score = _score(g, h, n, total, params, floor)
        if score > best:
            best = score
            cut = i
            # With no missing value to learn from, one would join the heavier side.
            missing_left = missing[HESSIAN] <= 0 and 2 * h > total[HESSIAN]
            floor = max(floor, best * _NEARLY)
        if missing[HESSIAN] > 0:
            score = _score(g + missing[GRADIENT], h + missing[HESSIAN], n + missing[COUNT], total, params, floor)
            if score > best:
                best = score
                cut = i
                missing_left = True
                floor = max(floor, best * _NEARLY)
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
