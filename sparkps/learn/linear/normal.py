"""Least squares by the normal equations: one pass over the rows, and one factorization.

Workers sum the products of all pairs of features, of a column of ones and of the label. The intercept is
eliminated by centring, and the rest is solved by a pivoted Cholesky factorization. Where collinear columns
leave many solutions, it returns the shortest, in units of the features' deviations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import LimitError
from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import add_column_products, dot, product
from sparkps.kernels.decompositions import shortest_solution
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.linear import batches, remembering
from sparkps.learn.linear.batches import INTERCEPT, MOMENT_COLUMNS, HeldBatch
from sparkps.learn.linear.lbfgs import LBFGS
from sparkps.learn.linear.problem import Problem, write_solution
from sparkps.learn.linear.remembering import BlockTerm
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import Validation

MAX_FEATURES = 4096  # as in MLlib
_BLOCK_VALUES = 1 << 20  # that are sent to the shards at once
_BLOCK_ROWS = 2048  # that are made dense at once
_DENSE_FRACTION = 0.1  # of non-zeros, above which a dense product is faster
_DEPENDENT = 1e-13  # a column with less than this fraction of its variance of its own is a sum of others


@dataclass(frozen=True)
class NormalEquations:
    """The solvers "normal" and "auto".

    As in MLlib, an L1 penalty goes to the `iterative` solver. So do more than MAX_FEATURES features, unless
    the normal equations are `required`.
    """

    iterative: LBFGS
    required: bool
    exact = True

    def batch_count(self, rows: int, workers: int) -> int:
        """Return 1, since the one pass takes all rows."""
        return 1

    def solve(
        self,
        worker: Worker,
        problem: Problem,
        parts: list[HeldBatch],
        initial: LinearScorer | None,
        validation: Validation | None = None,
    ) -> list[float]:
        """Solve, and return the objective at the solution as the whole history."""
        (batch,) = parts
        if problem.l1.any():
            return self.iterative.solve(worker, problem, parts, initial, validation)
        keys = worker.combine(_all_keys, [batch.keys[: MAX_FEATURES + 2]])[0]
        if len(keys) > MAX_FEATURES + 1:
            if self.required:
                raise LimitError(
                    f"solver='normal' takes at most {MAX_FEATURES:,} features, counting each value of a string column, "
                    "and these rows have more; use solver='lbfgs'"
                )
            return self.iterative.solve(worker, problem, parts, initial, validation)
        moments, products = _sum_products(worker, problem, batch, keys)
        objective = 0.0
        values = np.empty(0)
        if worker.rank == 0:
            values, objective = _minimize(problem, keys, moments, products, initial)
        if validation:
            solution = worker.all_reduce(values if worker.rank == 0 else np.zeros(len(keys)))
            wanted = ByKey(keys, solution).at(validation.keys, 0.0)
            validation.add_round(wanted[:, None], np.isin(validation.keys, keys))
        own = slice(len(values))
        write_solution(worker, problem, keys[own], values[:, None], (keys[own], moments[own]))
        worker.report(done=1, total=1, rows=batch.size)
        return [float(worker.all_reduce(objective))]

    def coefficients(
        self, tables: TrainedTables, problem: Problem, initial: LinearScorer | None
    ) -> tuple[Array, Array]:
        """Return the keys in ascending order, and their rows."""
        return self.iterative.coefficients(tables, problem, initial)


def _all_keys(memory: dict[str, Any], keys: list[Array]) -> Array:
    """Return the workers' distinct keys in ascending order, or enough of them to show that they are too many."""
    return np.unique(np.concatenate(keys).astype(np.int64))[: MAX_FEATURES + 2]


def _sum_products(worker: Worker, problem: Problem, batch: HeldBatch, keys: Array) -> tuple[Array, Array]:
    """Return the moments of the ascending `keys` over all rows, and the mean products of them and the label."""
    indices = np.searchsorted(keys, batch.keys)
    moments = np.zeros((len(keys), MOMENT_COLUMNS))
    moments[indices] = batches.moments(batch)
    moments = worker.all_reduce(moments)
    products = np.zeros((len(keys) + 1, len(keys) + 1))
    own = np.append(indices, len(keys))  # The label comes last.
    products[np.ix_(own, own)] = _products(batch, problem.base[0]) / problem.weight
    for rows in np.array_split(products, products.size // _BLOCK_VALUES + 1):
        rows[:] = worker.all_reduce(rows)
    return moments, products


def _products(batch: HeldBatch, base: float) -> Array:
    """Return Σ weight · v·vᵀ, where v holds a row's features, 1 for the intercept, and its label less `base`."""
    width = len(batch.keys) - 1
    total = np.zeros((width + 2, width + 2))
    if batch.entries < _DENSE_FRACTION * batch.size * width:
        for _, rows, labels, weights, _ in batch.pieces:
            _add_sparse_products(rows, labels - base, weights, total)
        return total + total.T
    for _, rows, labels, weights, _ in batch.pieces:
        shifted = labels - base
        for first in range(0, rows.size, _BLOCK_ROWS):
            block = np.zeros((min(_BLOCK_ROWS, rows.size - first), width + 2))
            _fill_block(rows, first, shifted, weights, block)
            add_column_products(block, 1.0, total)
    return np.tril(total) + np.tril(total, -1).T


@kernel
def _fill_block(rows: Rows, first: int, labels: Array, weights: Array, block: Array) -> None:
    """Add √weight · v to each row of `block`, for the rows from `first` on."""
    for i in range(len(block)):
        root = np.sqrt(weights[first + i])
        start = rows.offsets[first + i]
        for k in range(start, rows.offsets[first + i + 1]):
            block[i, np.uint64(key_at(rows, start, k))] += root * value_at(rows, k)
        block[i, -2] = root
        block[i, -1] = root * labels[first + i]


@kernel
def _add_sparse_products(rows: Rows, labels: Array, weights: Array, half: Array) -> None:
    """Add a matrix to `half` whose sum with its transpose is Σ weight · v·vᵀ."""
    for i in range(len(labels)):
        start = np.uint64(rows.offsets[i])
        for k in range(start, np.uint64(rows.offsets[i + 1])):
            sums = half[rows.keys[k]]
            weighted = weights[i] * value_at(rows, k)
            for earlier in range(start, k):
                sums[rows.keys[earlier]] += weighted * value_at(rows, earlier)
            sums[rows.keys[k]] += weighted * value_at(rows, k) / 2
            sums[-2] += weighted
            sums[-1] += weighted * labels[i]
        half[-2, -2] += weights[i] / 2
        half[-2, -1] += weights[i] * labels[i]
        half[-1, -1] += weights[i] * labels[i] * labels[i] / 2


def _add_old_rows(problem: Problem, keys: Array, moments: Array, initial: LinearScorer, products: Array) -> Array:
    """Add the initial model's quadratic to the products, as if it came from rows. Return the keys' ridge."""
    terms = remembering.terms_of(problem, keys, moments, remembering.recalled(initial, keys))
    block = BlockTerm.of(problem, keys, moments, initial, share=1 / problem.weight)
    matrix = np.diag(terms.precision[:, 0])
    matrix[np.ix_(block.indices, block.indices)] += block.block.matrices[0]
    anchors = problem.anchors(initial, keys, moments)[:, 0]
    slopes = product(matrix, anchors)
    products += np.block([[matrix, slopes[:, None]], [slopes, dot(anchors, slopes)]])
    return terms.ridge[:, 0]


def _minimize(
    problem: Problem, keys: Array, moments: Array, products: Array, initial: LinearScorer | None
) -> tuple[Array, float]:
    """Return the best coefficients that are nearest to any initial model's, and the objective there."""
    start = problem.start(initial, keys, moments)[:, 0] if initial else np.zeros(len(keys))
    fixed = problem.fixed(keys, moments)
    if problem.remembered and initial:
        ridge = _add_old_rows(problem, keys, moments, initial, products)
        fixed |= np.isin(keys, problem.remembered.absent)
    else:
        (ridge,) = problem.ridge(keys, moments)
    intercept = int(np.searchsorted(keys, INTERCEPT))
    means = products[intercept] / products[intercept, intercept]
    if problem.model_spec.fit_intercept:
        products -= np.outer(means, products[intercept])
    curvature = products[:-1, :-1]
    slopes = products[:-1, -1]
    curvature[np.diag_indices(len(keys))] += ridge
    free = np.flatnonzero(~fixed & (curvature.diagonal() > 0) & (keys != INTERCEPT))
    scales = 1 / np.sqrt(curvature.diagonal()[free])
    values = start.copy()
    values[intercept] = 0
    if len(free):
        scaled = curvature[np.ix_(free, free)] * scales * scales[:, None]
        remaining = scales * (slopes - product(curvature, values))[free]
        values[free] += scales * shortest_solution(scaled, remaining, _DEPENDENT)
    objective = (products[-1, -1] + dot(values, product(curvature, values) - 2 * slopes)) / 2
    if problem.model_spec.fit_intercept:
        values[intercept] = means[-1] - dot(means[:-1], values)
    return values, max(float(objective), 0.0)
