"""Products of a worker's rows with vectors and with themselves.

Rows have positions for keys. A vector has a number for each position, and last the intercept's, whose feature is 1.
"""

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import add_column_products, dot
from sparkps.kernels.simd import SHORT_LANES, broadcast_short, load_short, multiply_add, store_short, widened
from sparkps.learn.data.rows import Rows, key_at, value_at

_CACHED_ROWS = 16  # dense ones that are used twice while they are in the cache
_BLOCK_ROWS = 1024  # that are made dense at once
_DENSE_FRACTION = 0.2  # of non-zeros, above which a dense product is faster


def margins_of(rows: Rows, vector: Array) -> Array:
    """Return X·vector."""
    margins = np.empty(rows.size)
    if rows.is_dense:
        _dense_margins(rows.values, vector, margins)
    else:
        _sparse_margins(rows, vector, margins)
    return margins


def add_weighted_rows(rows: Rows, weights: Array, total: Array) -> None:
    """Add Xᵀ·weights to `total`."""
    if rows.is_dense:
        _add_dense_rows(rows.values, weights, total)
    else:
        _add_sparse_rows(rows, weights, total)
    total[-1] += weights.sum()


def add_curved(rows: Rows, weights: Array, vector: Array, total: Array) -> None:
    """Add XᵀWX·vector to `total`, where the diagonal matrix W has the `weights`."""
    if rows.is_dense:
        _add_dense_curved(rows.values, weights, vector, np.empty(_CACHED_ROWS), total)
    else:
        add_weighted_rows(rows, weights * margins_of(rows, vector), total)


def add_moments(rows: Rows, weights: Array, moments: Array) -> None:
    """Add each feature's Σ weight·x to the first of two vectors, and its Σ weight·x² to the second."""
    sums, squares = moments
    if rows.is_dense:
        _add_dense_moments(rows.values, weights, sums, squares)
    else:
        _add_sparse_moments(rows, weights, sums, squares)
    moments[:, -1] += weights.sum()


def add_gram(rows: Rows, weights: Array, chosen: Array, columns: Array, lower: Array) -> None:
    """Add XᵀWX of the `chosen` rows to the lower triangle of a matrix, whose last column is the intercept's.

    `columns` has each position's column in the matrix, or −1 to leave it out.
    """
    if rows.entries <= _DENSE_FRACTION * rows.size * len(lower):
        _add_sparse_gram(rows, weights, chosen, columns, lower)
        return
    for first in range(0, len(chosen), _BLOCK_ROWS):
        own = chosen[first : first + _BLOCK_ROWS]
        block = np.zeros((len(own), len(lower)))
        _fill_block(rows, weights, own, columns, block)
        add_column_products(block, 1.0, lower)


@kernel
def _dense_margins(matrix: Array, vector: Array, margins: Array) -> None:
    width = len(vector) - 1
    for i in range(len(margins)):
        margins[i] = dot(matrix[i * width : (i + 1) * width], vector) + vector[width]


@kernel
def _add_dense_rows(matrix: Array, weights: Array, total: Array) -> None:
    """The sums of a few columns over a few rows stay in a register."""
    width = len(total) - 1
    whole = width - width % SHORT_LANES
    for first in range(0, len(weights), _CACHED_ROWS):
        block = range(np.uint64(first), np.uint64(min(first + _CACHED_ROWS, len(weights))))
        for j in range(0, whole, SHORT_LANES):
            sums = load_short(total, j)
            for i in block:
                row = widened(load_short(matrix, np.int64(i) * width + j))
                sums = multiply_add(broadcast_short(weights[i]), row, sums)
            store_short(total, j, sums)
        for j in range(whole, width):
            rest = 0.0
            for i in block:
                rest += weights[i] * matrix[np.int64(i) * width + j]
            total[j] += rest


@kernel
def _add_dense_curved(matrix: Array, weights: Array, vector: Array, scratch: Array, total: Array) -> None:
    width = len(vector) - 1
    for first in range(0, len(weights), _CACHED_ROWS):
        block = scratch[: len(weights) - first]
        _dense_margins(matrix[first * width :], vector, block)
        for i in range(len(block)):
            block[i] *= weights[first + i]
            total[width] += block[i]
        _add_dense_rows(matrix[first * width :], block, total)


@kernel
def _add_dense_moments(matrix: Array, weights: Array, sums: Array, squares: Array) -> None:
    width = len(sums) - 1
    for i in range(len(weights)):
        row = matrix[i * width : (i + 1) * width]
        weight = weights[i]
        for j in range(len(row)):
            weighted = weight * row[j]
            sums[j] += weighted
            squares[j] += weighted * row[j]


@kernel
def _entries_of(rows: Rows, i: int) -> range:
    return range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1]))


@kernel
def _sparse_margins(rows: Rows, vector: Array, margins: Array) -> None:
    for i in range(len(margins)):
        margin = 0.0
        for k in _entries_of(rows, i):
            margin += vector[rows.keys[k]] * value_at(rows, k)
        margins[i] = margin + vector[-1]


@kernel
def _add_sparse_rows(rows: Rows, weights: Array, total: Array) -> None:
    for i in range(len(weights)):
        weight = weights[i]
        for k in _entries_of(rows, i):
            total[rows.keys[k]] += weight * value_at(rows, k)


@kernel
def _add_sparse_moments(rows: Rows, weights: Array, sums: Array, squares: Array) -> None:
    for i in range(len(weights)):
        for k in _entries_of(rows, i):
            weighted = weights[i] * value_at(rows, k)
            sums[rows.keys[k]] += weighted
            squares[rows.keys[k]] += weighted * value_at(rows, k)


@kernel
def _fill_block(rows: Rows, weights: Array, chosen: Array, columns: Array, block: Array) -> None:
    """Write each chosen row, times the root of its weight."""
    for b in range(len(chosen)):
        i = chosen[b]
        root = np.sqrt(weights[i])
        start = rows.offsets[i]
        for k in range(start, rows.offsets[i + 1]):
            column = columns[np.uint64(key_at(rows, start, k))]
            if column >= 0:
                block[b, np.uint64(column)] += root * value_at(rows, k)
        block[b, -1] = root


@kernel
def _add_sparse_gram(rows: Rows, weights: Array, chosen: Array, columns: Array, lower: Array) -> None:
    for i in chosen:
        start = rows.offsets[i]
        for k in range(start, rows.offsets[i + 1]):
            column = columns[key_at(rows, start, k)]
            if column < 0:
                continue
            weighted = weights[i] * value_at(rows, k)
            lower[-1, column] += weighted
            for earlier in range(start, k + 1):
                other = columns[np.uint64(key_at(rows, start, earlier))]
                if other >= 0:
                    product = weighted * value_at(rows, earlier)
                    lower[np.uint64(max(column, other)), np.uint64(min(column, other))] += product
        lower[-1, -1] += weights[i]
