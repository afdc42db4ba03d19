"""The kernels of the normal equations, beside plain numpy."""

import numpy as np
import pytest
from scipy.optimize import nnls

from sparkps.learn.als.equations import Equations, new_systems, summed_loss
from sparkps.learn.als.warm_start import seen_of

OFFSETS = np.cumsum([0, 1, 3, 48, 49, 200])
REG = 0.03


def solved(rank, alpha, nonnegative, reg=REG, scale=1):
    """Yield each unit's y and ratings, with its system and its solution."""
    draw = np.random.default_rng(rank)
    equations = Equations(rank, reg, alpha, nonnegative)
    factors = np.zeros((500, equations.width), np.float32)
    factors[:, :rank] = scale * draw.normal(0.2, 1, (500, rank))
    others = draw.permutation(500)[: OFFSETS[-1]].astype(np.uint32)
    ratings = draw.integers(-2, 6, OFFSETS[-1]).astype(np.float32)
    ratings[0] = 2
    systems = new_systems(len(OFFSETS) - 1, rank)
    equations.accumulate(OFFSETS, others, ratings, factors, systems)
    solutions = equations.solve(systems, new_systems(1, rank))
    for unit, own in enumerate(map(slice, OFFSETS, OFFSETS[1:])):
        y = factors[others[own], :rank].astype(float)
        yield y, ratings[own].astype(float), systems[unit : unit + 1], solutions[unit : unit + 1]


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("alpha", [None, 2.5])
@pytest.mark.parametrize("rank", [1, 8, 10, 35])
def test_the_solutions_the_loss_and_the_sums_are_numpys(rank, alpha, nonnegative):
    for y, ratings, system, solution in solved(rank, alpha, nonnegative):
        weights, targets, squares, count = np.ones(len(y)), ratings, ratings**2, len(y)
        if alpha:
            weights = alpha * abs(ratings)
            targets = squares = (1 + weights) * (ratings > 0)
            count = (ratings > 0).sum()
        matrix = (y.T * weights) @ y + REG * count * np.eye(rank)
        root = np.linalg.cholesky(matrix)
        x = np.linalg.solve(matrix, targets @ y)
        if nonnegative:
            x, _ = nnls(root.T, np.linalg.solve(root, targets @ y), maxiter=1000)
        np.testing.assert_allclose(solution[0, :rank], x, atol=1e-9)
        loss = np.sum(weights * (y @ x) ** 2 - 2 * targets * (y @ x) + squares)
        assert summed_loss(system, solution) == pytest.approx(loss, abs=1e-7)
        np.testing.assert_allclose(seen_of(system, rank)[0], [count, weights.sum(), *weights @ y], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_without_a_penalty_too_few_ratings_give_the_shortest_solution(scale):
    for y, ratings, _, solution in solved(10, None, False, reg=0.0, scale=scale):
        np.testing.assert_allclose(solution[0, :10], np.linalg.pinv(y) @ ratings, atol=5e-3 / scale)
