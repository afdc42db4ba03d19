"""One feature's histogram in one node, as the search for a split lays it out.

Each non-empty bin is a row of `cells`, whose columns are its sums and then the two below.
"""

import math

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees.binning import ordered
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.split_records import ROUTE_BINS, SUMS, Level, SplitParams

BIN = 3  # its number within the feature
_SORT_KEY = 4
MISSING = ROUTE_BINS  # the row for the missing bin

# Ordering k categories by their gradients finds a gain of about 0.64·k in pure noise, in units of Σg² / Σh.
# A split competes with that much taken off, or a column of many rare values would win every node.
_CATEGORY_COST = 0.64
# Groupings differ from tree to tree, so noise gets many tries. It then counts as k + 4·√k categories.
_GROUPING_MARGIN = 4.0
CATEGORY_PRIOR = 10.0  # rows' worth of hessian, which pulls a rare category towards its node when they are ordered


def new_cells() -> Array:
    """Return room for the cells of any feature."""
    return np.empty((MISSING + 1, _SORT_KEY + 1), np.int64)


@kernel
def gather(
    level: Level, first: int, stop: int, total: Array, first_bin: int, missing_bin: int, zero_bin: int, cells: Array
) -> int:
    """Copy one feature's entries to `cells`. Return the number of cells, without that of the missing bin.

    What the entries lack of the node's `total` goes to the zero bin.
    """
    bins = level.bins
    sums = level.sums
    missing = cells[MISSING]
    counting = sums.shape[1] > COUNT
    for column in range(SUMS):
        missing[column] = 0
    if bins[stop - 1] == first_bin + missing_bin:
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
        cells[cell, BIN] = b
        rest_g -= g
        rest_h -= h
        rest_n -= n
        zero_cell += b < zero_bin
        cell += np.uint64(1)
    size = stop - first
    if rest_h <= 0:
        return size

    if zero_cell == size or cells[zero_cell, BIN] != zero_bin:  # Insert a cell for the zero bin.
        for i in range(size, zero_cell, -1):
            for column in range(BIN + 1):
                cells[i, column] = cells[i - 1, column]
        for column in range(SUMS):
            cells[zero_cell, column] = 0
        cells[zero_cell, BIN] = zero_bin
        size += 1
    cells[zero_cell, GRADIENT] += rest_g
    cells[zero_cell, HESSIAN] += rest_h
    cells[zero_cell, COUNT] += rest_n
    return size


@kernel
def pool(cells: Array, size: int, bins: int) -> int:
    """Sum the cells of a feature's first `bins` in one cell, as bin 0. Return the new number of cells."""
    pooled = 0
    while pooled < size and cells[pooled, BIN] < bins:
        pooled += 1
    if not pooled:
        return size
    cells[0, BIN] = 0
    for i in range(1, pooled):
        for column in range(SUMS):
            cells[0, column] += cells[i, column]
    for i in range(pooled, size):
        for column in range(BIN + 1):
            cells[i - pooled + 1, column] = cells[i, column]
    return size - pooled + 1


@kernel
def order_categories(cells: Array, size: int, total: Array, params: SplitParams) -> None:
    """Sort the cells by their mean gradient, after which the best subset is a prefix (Fisher, 1958)."""
    prior = CATEGORY_PRIOR * params.mean_hessian / params.hessian_unit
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
def noise_gain(cells: Array, size: int, params: SplitParams, crowding: Array, grouped: int, pooled: bool) -> float:
    """Return what a split on these categories may gain from noise alone. `grouped` is a row of `crowding`, or -1.

    A group's categories were put together by the gradients of all rows. Unless the groups are `pooled`, those count
    too, by the node's share of their rows.
    """
    categories = float(size)
    if grouped >= 0 and not pooled:
        categories = 0.0
        for i in range(size):
            categories += max(crowding[grouped, cells[i, BIN]] * cells[i, HESSIAN], 1.0)
    free = max(categories - 2, 0.0)
    if grouped >= 0:
        free += _GROUPING_MARGIN * math.sqrt(free)
    return _CATEGORY_COST * params.noise * free
