"""Products of vectors and matrices, with the same bits on every processor.

BLAS, and so numpy's `@`, orders its sums by the processor and by its number of threads. Here the shapes alone
decide the order. All sums are in float64.
"""

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.simd import (
    SHORT_LANES,
    add,
    broadcast_short,
    horizontal_sum,
    load_short,
    multiply_add,
    store_short,
    widened,
)

_DEPTH = 128  # rows whose products are summed in registers
_TILE = 4  # rows of the result that are, likewise


@kernel
def dot(first: Array, second: Array) -> float:
    """Return the dot product of two contiguous vectors of floats. The second may be longer, but not shorter."""
    whole = len(first) - len(first) % SHORT_LANES
    sums = others = broadcast_short(0.0)  # The two take turns, so neither waits for the other.
    for j in range(0, whole, SHORT_LANES):
        sums, others = others, multiply_add(widened(load_short(first, j)), widened(load_short(second, j)), sums)
    rest = 0.0
    for k in range(np.uint64(whole), np.uint64(len(first))):
        rest += np.float64(first[k]) * second[k]
    return horizontal_sum(add(sums, others)) + rest


def product(left: Array, right: Array) -> Array:
    """Return `left @ right`, for two matrices, or a matrix and a vector."""
    if right.ndim == 1:
        return row_products(left, right[None])[:, 0]
    if left.ndim == 1:
        return product(left[None], right)[0]
    if left.shape[1] != len(right):
        raise ValueError(f"can't multiply the shapes {left.shape} and {right.shape}")
    result = np.zeros((len(left), right.shape[1]))
    _add_product(_doubles(left), _doubles(right), result)
    return result


def row_products(left: Array, right: Array) -> Array:
    """Return `left @ right.T`: the dot product of each row of one matrix with each row of another."""
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"can't multiply rows of {left.shape[1]} values with rows of {right.shape[1]}")
    result = np.empty((len(left), len(right)))
    _row_products(_doubles(left), _doubles(right), result)
    return result


def add_column_products(matrix: Array, factor: float, total: Array) -> None:
    """Add `factor · matrix.T @ matrix` to the lower triangle of `total`. What lies above its diagonal may change too.

    Both are contiguous float64.
    """
    panels = np.zeros((-(-matrix.shape[1] // SHORT_LANES), _DEPTH, SHORT_LANES))
    tile = np.empty((_TILE, SHORT_LANES))
    _add_column_products(matrix, factor, panels, tile, total)


def _doubles(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix, np.float64)


@kernel
def _add_product(left: Array, right: Array, result: Array) -> None:
    for i in range(len(left)):
        for k in range(len(right)):
            add_multiple(left[i, k], right[k], result[i])


@kernel
def add_multiple(factor: float, source: Array, target: Array) -> None:
    """Add `factor` times one contiguous float64 vector to another, which may be longer."""
    whole = len(source) - len(source) % SHORT_LANES
    for j in range(0, whole, SHORT_LANES):
        store_short(target, j, multiply_add(broadcast_short(factor), load_short(source, j), load_short(target, j)))
    for j in range(np.uint64(whole), np.uint64(len(source))):
        target[j] += factor * source[j]


@kernel
def _row_products(left: Array, right: Array, result: Array) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            result[i, j] = dot(left[i], right[j])


@kernel
def _add_column_products(matrix: Array, factor: float, panels: Array, tile: Array, total: Array) -> None:
    """Copy some rows at a time to `panels`, each of which has a vector's worth of columns, and multiply those."""
    width = matrix.shape[1]
    for first in range(0, len(matrix), _DEPTH):
        depth = min(_DEPTH, len(matrix) - first)
        for k in range(depth):
            for j in range(np.uint64(width)):
                panels[j // np.uint64(SHORT_LANES), k, j % np.uint64(SHORT_LANES)] = matrix[first + k, j]
        for row in range(0, width, _TILE):
            panel, lane = divmod(row, SHORT_LANES)
            for other in range(panel + 1):
                _multiply_panels(panels[panel], lane, panels[other], depth, tile)
                column = other * SHORT_LANES
                for i in range(min(_TILE, width - row)):
                    add_multiple(factor, tile[i, : width - column], total[row + i, column:])


@kernel
def _multiply_panels(left: Array, lane: int, right: Array, depth: int, tile: Array) -> None:
    """Write to `tile` the products of four columns of `left`, from `lane` on, with all columns of `right`."""
    a = b = c = d = broadcast_short(0.0)
    for k in range(depth):
        row = load_short(right, k * SHORT_LANES)
        factors = left[k, lane:]
        a = multiply_add(broadcast_short(factors[0]), row, a)
        b = multiply_add(broadcast_short(factors[1]), row, b)
        c = multiply_add(broadcast_short(factors[2]), row, c)
        d = multiply_add(broadcast_short(factors[3]), row, d)
    store_short(tile[0], 0, a)
    store_short(tile[1], 0, b)
    store_short(tile[2], 0, c)
    store_short(tile[3], 0, d)
