"""The few decompositions of matrices that fits need. Unlike LAPACK's, they give the same bits on every processor."""

import math

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import add_column_products, add_multiple, dot, product

_BLOCK = 128  # rows of a Cholesky factor that are taken from the matrix at once
_VECTORS = 16  # that are solved for at once
_ORTHOGONAL = 1e-15  # a cosine that needs no further rotation
_SWEEPS = 30  # of rotations, at most; about ten are usual


def orthonormal_rows(matrix: Array) -> Array:
    """Return orthonormal rows, the first k of which span the matrix's first k. There are no more rows than columns."""
    normals, _ = _householder(matrix)
    basis = np.eye(*normals.shape)
    _reflect_back(normals, basis)
    return basis


def singular_directions(matrix: Array) -> tuple[Array, Array]:
    """Return the singular values in descending order, and a row for the right singular vector of each.

    Rotations find even the small values accurately (Hestenes, 1958).
    """
    normals, columns = _householder(matrix.T)
    rank = len(normals)
    work = np.hstack([columns[:, :rank], np.eye(len(columns))])
    for _ in range(_SWEEPS):
        if not _rotate_pairs(work, rank):
            break
    values = np.sqrt(np.square(work[:, :rank]).sum(axis=1))
    order = np.argsort(-values, kind="stable")[:rank]
    return values[order], work[order, rank:]


def shortest_solution(matrix: Array, right: Array, tolerance: float) -> Array:
    """Return the shortest x with matrix · x = right, for a positive semi-definite matrix.

    A column depends on the others if they leave no more than `tolerance` of its diagonal element.
    """
    factor, order = _pivoted_cholesky(matrix, tolerance)
    rank = len(factor)
    x = np.zeros(len(right))
    x[:rank] = right[order[:rank]]
    _solve_lower(factor, x[:rank])
    _solve_upper(factor, x[:rank].reshape(1, rank))
    if rank < len(x):
        # Each of these rows gives a dependent column as a sum of the others, so it and a −1 make a null vector.
        dependence = factor[:, rank:].T.copy()
        _solve_upper(factor, dependence)
        overlaps = np.eye(len(dependence))
        add_column_products(np.ascontiguousarray(dependence.T), 1.0, overlaps)
        x[rank:] = shortest_solution(overlaps, product(dependence, x[:rank]), 0.0)
        x[:rank] -= product(x[rank:], dependence)
    return x[np.argsort(order)]


class Cholesky:
    """The factorization of a positive definite matrix, for solving with many right sides in turn."""

    def __init__(self, matrix: Array) -> None:
        self._factor, order = _pivoted_cholesky(matrix, 0.0)
        self._order = order[: len(self._factor)]

    def solve(self, right: Array) -> Array:
        """Return the x with matrix · x = right. It is 0 in any column that rounding has made depend on the others."""
        ordered = right[self._order]
        _solve_lower(self._factor, ordered)
        _solve_upper(self._factor, ordered.reshape(1, -1))
        x = np.zeros(len(right))
        x[self._order] = ordered
        return x


def _householder(matrix: Array) -> tuple[Array, Array]:
    """Return the unit normals of the reflections that make a matrix lower triangular, and that triangle."""
    triangle = np.array(matrix, np.float64, order="C")
    normals = np.zeros((min(triangle.shape), triangle.shape[1]))
    _reflect_to_triangle(triangle, normals)
    return normals, triangle


@kernel
def _reflect_to_triangle(rows: Array, normals: Array) -> None:
    for k in range(len(normals)):
        normal = normals[k, k:]
        row = rows[k, k:]
        length = math.sqrt(dot(row, row))
        if length > 0:
            add_multiple(1 / length, row, normal)  # The squares of a tiny row would be too coarse for a unit normal.
            normal[0] += math.copysign(1.0, normal[0])
            length = math.sqrt(dot(normal, normal))
            for j in range(len(normal)):
                normal[j] /= length
            _reflect(normals, k, rows)


@kernel
def _reflect_back(normals: Array, rows: Array) -> None:
    for k in range(len(normals) - 1, -1, -1):
        _reflect(normals, k, rows)


@kernel
def _reflect(normals: Array, k: int, rows: Array) -> None:
    """Apply reflection k, which leaves the rows and columns before k as they are."""
    normal = normals[k, k:]
    for i in range(k, len(rows)):
        add_multiple(-2.0 * dot(normal, rows[i, k:]), normal, rows[i, k:])


@kernel
def _rotate_pairs(rows: Array, width: int) -> bool:
    """Rotate each pair of rows so that their first `width` values are orthogonal. Say whether any pair needed it."""
    rotated = False
    for i in range(len(rows)):
        first = rows[i]
        for j in range(i):
            second = rows[j]
            first_square = dot(first[:width], first)
            second_square = dot(second[:width], second)
            overlap = dot(first[:width], second)
            if abs(overlap) > _ORTHOGONAL * math.sqrt(first_square * second_square):
                ratio = (second_square - first_square) / (2 * overlap)
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = cosine * tangent
                for k in range(len(first)):
                    first[k], second[k] = cosine * first[k] - sine * second[k], sine * first[k] + cosine * second[k]
                rotated = True
    return rotated


def _pivoted_cholesky(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Return an upper triangular U, and the order of rows and columns in which the matrix is UᵀU.

    U has as many rows as the matrix's rank. Only the matrix's lower triangle is read.
    """
    size = len(matrix)
    rest = np.array(matrix, np.float64, order="C")  # what the finished blocks of U leave of the matrix
    left = rest.diagonal().copy()  # what all of its rows leave of the diagonal
    factor = np.zeros((size, size))
    pivots: list[int] = []
    while len(pivots) < size and left.max() > tolerance:
        rank = len(pivots)
        pivot = int(left.argmax())
        block = factor[rank - rank % _BLOCK : rank]
        row = np.concatenate([rest[pivot, :pivot], rest[pivot:, pivot]]) - product(block[:, pivot], block)
        root = math.sqrt(left[pivot])
        factor[rank] = np.where(left > -np.inf, row / root, 0.0)
        factor[rank, pivot] = root
        left -= np.square(factor[rank])
        left[pivot] = -np.inf
        pivots.append(pivot)
        if len(block) + 1 == _BLOCK:
            add_column_products(factor[rank + 1 - _BLOCK : rank + 1], -1.0, rest)
    order = np.concatenate([np.array(pivots, np.int64), np.flatnonzero(left > -np.inf)])
    return factor[: len(pivots)].take(order, axis=1), order


@kernel
def _solve_lower(factor: Array, x: Array) -> None:
    """Replace x by (Uᵀ)⁻¹ x, where U is the factor's leading square."""
    for i in range(len(x)):
        x[i] /= factor[i, i]
        add_multiple(-x[i], factor[i, i + 1 : len(x)], x[i + 1 :])


@kernel
def _solve_upper(factor: Array, vectors: Array) -> None:
    """Replace each row x of `vectors` by U⁻¹ x. A few at a time share each row of U while it is in the cache."""
    for first in range(0, len(vectors), _VECTORS):
        for i in range(len(factor) - 1, -1, -1):
            for j in range(first, min(first + _VECTORS, len(vectors))):
                x = vectors[j]
                x[i] = (x[i] - dot(x[i + 1 :], factor[i, i + 1 :])) / factor[i, i]
