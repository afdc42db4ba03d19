"""Decompositions of matrices, against LAPACK's."""

import numpy as np
import pytest

from sparkps.kernels.decompositions import orthonormal_rows, shortest_solution, singular_directions


def of_rank(rows, columns, rank):
    draw = np.random.default_rng(0)
    return draw.standard_normal((rows, rank)) @ draw.standard_normal((rank, columns))


@pytest.mark.parametrize(("rows", "columns", "rank"), [(8, 100, 8), (8, 20, 3), (8, 20, 0), (8, 3, 3), (1, 1, 1)])
def test_orthonormal_rows_span_the_leading_rows_whatever_the_rank(rows, columns, rank):
    matrix = of_rank(rows, columns, rank)
    basis = orthonormal_rows(matrix)
    np.testing.assert_allclose(basis @ basis.T, np.eye(min(rows, columns)), atol=1e-14)
    np.testing.assert_allclose(np.tril(matrix @ basis.T) @ basis, matrix, atol=1e-13)


@pytest.mark.parametrize(("rows", "columns", "rank"), [(500, 64, 64), (50, 9, 4), (3, 10, 3), (5, 4, 0)])
def test_singular_values_are_lapacks(rows, columns, rank):
    matrix = of_rank(rows, columns, rank)
    values, directions = singular_directions(matrix)
    np.testing.assert_allclose(values, np.linalg.svd(matrix, compute_uv=False), atol=1e-11)
    np.testing.assert_allclose(directions @ directions.T, np.eye(len(values)), atol=1e-13)
    np.testing.assert_allclose(np.linalg.norm(matrix @ directions.T, axis=0), values, atol=1e-11)


def test_a_tiny_singular_value_is_found():
    start, gap = np.random.default_rng(0).standard_normal((2, 1000))
    matrix = np.column_stack([start, start + 1e-12 * gap])
    values, _ = singular_directions(matrix)
    assert values[1] == pytest.approx(1e-12 * np.linalg.norm(gap) / np.sqrt(2), rel=0.01, abs=0)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (7, 7), (7, 2), (128, 128), (300, 300), (300, 260), (4, 0)])
def test_the_shortest_solution_is_that_of_the_pseudoinverse(size, rank):
    rows = of_rank(2 * size, size, rank) if rank < size else np.random.default_rng(0).standard_normal((2 * size, size))
    matrix = rows.T @ rows / max(np.square(rows).sum(axis=0).max(), 1)
    right = matrix @ np.arange(1, size + 1)
    expected = np.linalg.pinv(matrix, 1e-12) @ right
    np.testing.assert_allclose(shortest_solution(matrix, right, 1e-13), expected, atol=1e-7)


@pytest.mark.parametrize("tiny", [1e-158, 1e-161, 1e-200])
def test_a_column_whose_squares_underflow_leaves_the_others_as_they_are(tiny):
    """Repeats of one column come to this, since each reflection leaves only the rounding of the one before."""
    matrix = np.random.default_rng(0).standard_normal((6, 3)) * [tiny, 1, 1]
    np.testing.assert_allclose(singular_directions(matrix)[0], np.linalg.svd(matrix, compute_uv=False), atol=1e-13)
