"""Products of vectors and matrices, against numpy's."""

import numpy as np
import pytest

from sparkps.kernels.algebra import add_column_products, dot, product, row_products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dot_product_of_any_length_is_summed_in_doubles(dtype):
    first, second = np.random.default_rng(0).random((2, 60)).astype(dtype)
    for size in range(50):
        expected = first[:size].astype(float) @ second[:size].astype(float)
        assert dot(first[:size], second) == pytest.approx(expected, rel=1e-14)


def test_a_strided_vector_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        dot(np.ones(40)[::2], np.ones(20))


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (3, 0, 2), (5, 19, 27), (0, 4, 8)])
def test_products_are_numpys(rows, inner, columns):
    draw = np.random.default_rng(0)
    left = draw.random((inner, rows)).T
    right = draw.random((inner, columns)).astype(np.float32)
    vector = draw.random(inner)
    for a, b in ((left, right), (left, vector), (vector, right)):
        np.testing.assert_allclose(product(a, b), a @ b, rtol=1e-14)
    np.testing.assert_allclose(row_products(left, right.T), left @ right, rtol=1e-14)


def test_shapes_that_do_not_match_are_refused():
    for right in (np.ones((2, 3)), np.ones(2)):
        with pytest.raises(ValueError, match="can't multiply"):
            product(np.ones((2, 3)), right)


@pytest.mark.parametrize("shape", [(1, 1), (5, 8), (300, 13), (128, 42)])
def test_column_products_fill_the_lower_triangle(shape):
    matrix = np.random.default_rng(0).random(shape)
    total = np.ones((shape[1], shape[1]))
    add_column_products(matrix, 2.0, total)
    np.testing.assert_allclose(np.tril(total), np.tril(1 + 2 * matrix.T @ matrix), rtol=1e-14)
