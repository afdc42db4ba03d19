"""The variances of a fitted linear model's coefficients, from the products of its features over some rows.

They are the diagonal of the inverse of XᵀWX plus the penalty, with the working weights W at the model's margins. No
model depends on them, so BLAS does the arithmetic.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.reader import read_chunk
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.penalty import WorkingSums
from sparkps.learn.linear.entries import keyed_rows
from sparkps.learn.predictor import Predictor

_DENSE_FRACTION = 0.05  # of non-zeros, above which a dense product is faster
_BLOCK_ROWS = 1024  # that are made dense at once
_DEPENDENT = 1e-12  # of the greatest eigenvalue; a direction with less is one that the rows don't determine
_INVOLVED = 1e-6  # of a coefficient's squared length; with more in such directions, it is undetermined too


class Products(NamedTuple):
    """The features' moments over some rows, under the working weights."""

    sums: WorkingSums
    means: Array
    scatter: Array  # Σ W·(x − means)(x − means)ᵀ

    def joined(self, other: "Products") -> "Products":
        """Return the moments of both sets of rows."""
        if not self.sums.weight or not other.sums.weight:
            return self if self.sums.weight else other
        sums = WorkingSums(*np.add(self.sums, other.sums))
        share = other.sums.weight / sums.weight
        gaps = other.means - self.means
        scatter = np.outer(gaps, gaps * share * self.sums.weight)
        scatter += self.scatter
        scatter += other.scatter
        return Products(sums, self.means + share * gaps, scatter)


@dataclass(frozen=True)
class Design:
    """The features of a model whose coefficients were estimated, in the user's own units."""

    predictor: Predictor
    family: Family
    keys: Array

    def products(self, batches: Iterable[tuple[pa.RecordBatch, Array, Array]]) -> Products:
        """Return the moments of some batches, each with its labels and weights."""
        size = len(self.keys)
        total = Products(WorkingSums(0.0, 0.0, 0.0, 0.0), np.zeros(size), np.zeros((size, size)))
        features = self.predictor.features
        index = KeyIndex.of(self.keys)
        for batch, labels, weights in batches:
            if not batch.num_rows:
                continue
            own_margins = self.predictor.scorer.margins(batch, features)[:, 0]
            offsets = 0.0 if features.offset is None else batch.column("offset").to_numpy()
            terms = self.family.terms(labels, own_margins + offsets)
            sums = WorkingSums.of(terms, weights, own_margins)
            if sums.weight:
                total = total.joined(Products(sums, *_moments(self._matrix(batch, index), weights * terms.information)))
        return total

    def _matrix(self, batch: pa.RecordBatch, index: KeyIndex) -> sparse.csr_matrix:
        """Return a batch's features, with a column for each key."""
        features = self.predictor.features
        chunk = read_chunk(batch, features)
        for column, origin in features.origins.items():
            chunk.matrix[:, column] += origin
        rows = keyed_rows(chunk, features, False)
        rows = rows.take(np.arange(rows.size))
        positions = index.find(rows.keys)
        values = np.where(positions < 0, 0.0, np.nan_to_num(rows.explicit_values()))
        return sparse.csr_matrix((values, np.maximum(positions, 0), rows.offsets), (rows.size, len(self.keys)))


def _moments(matrix: sparse.csr_matrix, weights: Array) -> tuple[Array, Array]:
    """Return the means and the scatter of a matrix's columns. Those that are mostly filled are centred first."""
    rows, size = matrix.shape
    weight = weights.sum()
    means = matrix.T @ weights / weight
    roots = np.sqrt(weights)[:, None]
    if matrix.nnz > _DENSE_FRACTION * rows * size:
        scatter = np.zeros((size, size))
        for first in range(0, rows, _BLOCK_ROWS):
            block = (matrix[first : first + _BLOCK_ROWS].toarray() - means) * roots[first : first + _BLOCK_ROWS]
            scatter += block.T @ block
        return means, scatter
    shifts = np.where(matrix.getnnz(axis=0) > rows / 2, means, 0.0)
    shifted = (matrix - sparse.csr_matrix(np.ones((rows, 1))) @ sparse.csr_matrix(shifts)).multiply(roots).tocsr()
    rest = means - shifts
    return means, (shifted.T @ shifted).toarray() - np.outer(rest, weight * rest)


def variances(products: Products, penalty: Array, fit_intercept: bool) -> Array:
    """Return each coefficient's variance for a dispersion of 1, and then any intercept's.

    `penalty` is a matrix. A coefficient that the rows don't determine, as among collinear features, gets NaN.
    """
    weight = products.sums.weight
    means = products.means
    curvature = products.scatter + penalty
    if not fit_intercept:
        curvature += np.outer(means, weight * means)
    is_constant = curvature.diagonal() <= weight * (_DEPENDENT * means) ** 2
    scales = np.where(is_constant, 0.0, 1 / np.sqrt(np.where(is_constant, 1.0, curvature.diagonal())))
    values, vectors = np.linalg.eigh(curvature * scales * scales[:, None])
    determined = values > _DEPENDENT * values.max(initial=0)

    # Each row has an estimate's weights on the eigenvectors. The intercept is the mean label less means · coefficients.
    estimates = vectors * scales[:, None]
    if fit_intercept:
        estimates = np.vstack([estimates, means @ estimates])
    squares = estimates**2
    found = squares[:, determined] @ (1 / values[determined])
    found[squares[:, ~determined].sum(axis=1) > _INVOLVED * squares.sum(axis=1)] = np.nan
    found[: len(means)][is_constant] = np.nan
    if fit_intercept:
        found[-1] += 1 / weight
    return found
