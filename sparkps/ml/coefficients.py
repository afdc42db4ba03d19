"""Showing a keyed model's coefficients: as MLlib's vectors and matrices, and by name."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, SparseMatrix, SparseVector, Vector

from sparkps.jit import Array
from sparkps.learn.linear.names import describe_keys
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.ml.model import SupervisedModel

if TYPE_CHECKING:
    import pandas as pd


class _FeatureIndices(NamedTuple):
    """Where the keys' coefficients stand in a vector or a matrix."""

    indices: Array  # one for each key
    size: int  # the number of features
    is_sparse: bool  # whether so few features have a key that a sparse form is better


class KeyedModel(SupervisedModel):
    """A fitted linear model or factorization machine, which has coefficients for each key.

    In vectors and matrices, a vector column's features are its slots. For n `featuresCols` they are: each
    column's number (0 for a string column), then each column's missing number, then the string values, and a
    factorization machine's small whole numbers, in the order of their keys.
    """

    def coefficientTable(self) -> "pd.DataFrame":
        """Return a pandas frame of the coefficients by name.

        It has a row for each feature that has any, with its `column` and `value`, and is ordered by those. A
        model that is too large for the driver raises a LimitError.
        """
        scorer = self._scorer
        table = describe_keys(scorer.keys, scorer.names, self.predictor().features)
        table = table.assign(**dict(zip(self._column_titles(), scorer.coefficients.T, strict=True)))
        if self.trained.features.vector is not None:
            return table
        return table.sort_values(["column", "value"], na_position="first", ignore_index=True)

    @property
    def _learned_scorer(self) -> LinearScorer:
        """The model as the fit left it, whose values may count from origins."""
        assert isinstance(self.trained.scorer, LinearScorer)
        return self.trained.scorer

    @property
    def _intercepts(self) -> Array:
        """The intercepts of `_scorer`, which a partitioned model has too."""
        return self._learned_scorer.plain_intercepts(self.trained.features)

    @property
    def _scorer(self) -> LinearScorer:
        """The whole model, for the user's own values."""
        return self._learned_scorer.with_origins(self.trained.features, {})

    def _column_titles(self) -> list[str]:
        """Return a name for each of a key's coefficients."""
        return ["coefficient"]

    def _feature_indices(self) -> _FeatureIndices:
        keys = self._scorer.keys
        width = self.trained.features.width or 0
        if self.trained.features.vector is not None:
            return _FeatureIndices(keys, width, is_sparse=width > max(1024, 2 * len(keys)))
        hashed = (keys < 0) | (keys >= 2 * width)
        indices = np.where(hashed, 2 * width + np.cumsum(hashed) - 1, keys)
        return _FeatureIndices(indices, 2 * width + int(hashed.sum()), is_sparse=False)

    def _vector(self) -> Vector:
        """Return each feature's first coefficient."""
        indices, size, is_sparse = self._feature_indices()
        values = self._scorer.coefficients[:, 0]
        if not is_sparse:
            return DenseVector(np.bincount(indices, values, size))
        vector = SparseVector(size, [], [])  # Its constructor would check the indices one by one.
        vector.indices = indices.astype(np.int32)
        vector.values = values.copy()
        return vector

    def _matrix(self, values: Array, by_feature: bool) -> Matrix:
        """Return `values`, which has a row for each key, with a row for each feature, or else a column for each."""
        indices, size, is_sparse = self._feature_indices()
        columns = values.shape[1]
        height, width = (size, columns) if by_feature else (columns, size)
        if is_sparse:
            bounds = np.searchsorted(indices, np.arange(size + 1)) * columns
            inner_indices = np.tile(np.arange(columns), len(values))
            return SparseMatrix(height, width, bounds, inner_indices, values.flatten(), by_feature)
        dense = np.zeros((size, columns))
        dense[indices] = values
        return DenseMatrix(height, width, dense.ravel(), by_feature)
