"""Solving for one step of IRLS: (XᵀWX + ridges) · step = gradient.

With few or short rows and few features, workers sum the whole matrix, and each solves it. Otherwise they run conjugate
gradients, where an iteration is a pass over the rows. Its preconditioner is the matrix of the commonest features on a
sample of the rows, and the diagonal for the others. Where collinear features leave many steps, both ways give about the
shortest, in units of the features' deviations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.algebra import dot
from sparkps.kernels.decompositions import Cholesky, shortest_solution
from sparkps.learn.glm import products
from sparkps.learn.glm.old_rows import OldRows
from sparkps.learn.glm.pieces import SharedRows
from sparkps.learn.glm.seen import BLOCK_KEYS

_MOST_COLUMNS = BLOCK_KEYS  # of a matrix that is summed
_COLUMNS_AN_ENTRY = 4  # of a row, in the matrix of a model that has more features than that
_SHORT_ROW = 32  # entries, whose products cost no more than a few passes
_ROWS_A_COLUMN = 100  # in the sample; an iteration then leaves about a tenth of the error
_SAMPLE_PRODUCTS = (2e8, 1e10)  # that the sample's matrix may take in any case, and at most
_DEPENDENT = 1e-13  # a column with less than this fraction of its variance of its own is a sum of others
_LIFT = 1e-9  # of the diagonal, which makes the preconditioner definite
_MISSED = 0.5  # A feature with less than this fraction of its squares in the sample gets the rest on the diagonal.
_ITERATIONS = 200


class System(NamedTuple):
    """The equations of one step. Its vectors have a number for each key, and last the intercept's."""

    weights: SpillList[Array]  # W, for each piece
    squares: Array  # the diagonal of XᵀWX
    ridges: Array
    gradient: Array
    free: Array  # which coefficients may move


class StepSolver:
    """Solves the systems of one fit. All workers make the same calls, and get the same steps.

    Attributes:
        block: The positions that the matrix has: those with the greatest `counts` of entries, and the intercept's.
        old: An initial model's rows, whose curvature is added to that of the new ones.
        latest: The `matrix` that the latest system had.
    """

    def __init__(self, rows: SharedRows, counts: Array) -> None:
        self._rows = rows
        self.old: OldRows | None = None
        self.latest = np.empty((0, 0))
        entries = rows.counts.sum() / rows.size  # in a row
        size = len(counts) if len(counts) <= _MOST_COLUMNS else min(_MOST_COLUMNS, int(_COLUMNS_AN_ENTRY * entries))
        commonest = np.argsort(-counts[:-1], kind="stable")[: size - 1]
        self.block = np.append(np.sort(commonest), len(counts) - 1)
        self._columns = np.full(len(counts), -1, np.int32)
        self._columns[self.block] = np.arange(len(self.block))
        filled = min(entries, size)
        least, most = (2 * count / (filled * filled) for count in _SAMPLE_PRODUCTS)
        sampled = min(max(_ROWS_A_COLUMN * size, least), most)
        self._fraction = 1.0 if filled <= _SHORT_ROW or 2 * sampled >= rows.size else sampled / rows.size

    def solve(self, system: System, tolerance: float) -> tuple[Array, bool]:
        """Return the step, and whether it leaves no more than this fraction of the gradient."""
        if self._fraction == 1 and len(self.block) == len(system.gradient):
            return _exact_step(self._matrix(system), system), True
        return self._conjugate_gradients(system, tolerance)

    def _matrix(self, system: System) -> Array:
        self.latest = self.matrix(system.weights)
        return self.latest

    def matrix(self, by_piece: SpillList[Array]) -> Array:
        """Return XᵀWX for the block's features, as the sample estimates it, given each piece's weights."""
        lower = np.zeros((len(self.block), len(self.block)))
        for piece, weights in zip(self._rows.pieces, by_piece, strict=True):
            chosen = np.flatnonzero(piece.draws <= self._fraction * 2.0**64)
            products.add_gram(piece.rows, weights, chosen, self._columns, lower)
        triangle = np.tril_indices(len(lower))
        lower[triangle] = self._rows.total(lower[triangle]) / self._fraction
        matrix = np.tril(lower) + np.tril(lower, -1).T
        return matrix + self.old.matrix(self.block) if self.old else matrix

    def _preconditioner(self, system: System) -> Callable[[Array], Array]:
        """Return a function that about solves the system for any right side."""
        diagonal = np.where(system.free, system.squares + system.ridges, np.inf)
        kept = system.free[self.block]
        block = self.block[kept]
        matrix = self._matrix(system)[np.ix_(kept, kept)]
        missed = system.squares[block] - matrix.diagonal()
        missed[matrix.diagonal() >= _MISSED * system.squares[block]] = 0
        matrix[np.diag_indices(len(block))] += system.ridges[block] + missed + _LIFT * diagonal[block]
        scales = 1 / np.sqrt(diagonal[block])
        factors = Cholesky(matrix * scales * scales[:, None])

        def solve(right: Array) -> Array:
            solution = right / diagonal
            solution[block] = scales * factors.solve(scales * right[block])
            return solution

        return solve

    def _conjugate_gradients(self, system: System, tolerance: float) -> tuple[Array, bool]:
        precondition = self._preconditioner(system)
        step = np.zeros(len(system.gradient))
        residual = system.gradient.copy()
        direction = precondition(residual)
        size = dot(residual, direction)
        enough = tolerance * tolerance * size
        for _ in range(_ITERATIONS):
            if size <= enough:
                break
            curved = self._curved(system, direction)
            curvature = dot(direction, curved)
            if not 0 < curvature < np.inf:
                break
            step += size / curvature * direction
            residual -= size / curvature * curved
            preconditioned = precondition(residual)
            size, size_before = dot(residual, preconditioned), size
            direction = preconditioned + size / size_before * direction
        return step, size <= enough

    def _curved(self, system: System, vector: Array) -> Array:
        """Return the system's matrix times a vector."""
        total = np.zeros(len(vector))
        for piece, weights in zip(self._rows.pieces, system.weights, strict=True):
            products.add_curved(piece.rows, weights, vector, total)
        curved = self._rows.total(total) + system.ridges * vector
        return curved + self.old.curved(vector) if self.old else curved


def _exact_step(matrix: Array, system: System) -> Array:
    """Return the solution, given all of XᵀWX. Centring takes a free intercept out of the equations."""
    gradient = system.gradient
    weight = matrix[-1, -1]
    means = matrix[-1] / weight if system.free[-1] else np.zeros(len(gradient))
    curvature = matrix - np.outer(means, matrix[-1]) + np.diag(system.ridges)
    free = np.flatnonzero(system.free[:-1] & (curvature.diagonal()[:-1] > 0))
    step = np.zeros(len(gradient))
    if len(free):
        scales = 1 / np.sqrt(curvature.diagonal()[free])
        scaled = curvature[np.ix_(free, free)] * scales * scales[:, None]
        step[free] = scales * shortest_solution(scaled, scales * (gradient - means * gradient[-1])[free], _DEPENDENT)
    if system.free[-1]:
        step[-1] = gradient[-1] / weight - dot(means, step)
    return step
