"""Telling whether the workers' rows are alike, as they would be if they were dealt out at random.

Rows that differ in kind, as after sorting by label, spoil batch normalization, long windows, SSP and ASP. A shuffle
costs as much as an epoch, so it is left out where the rows are well mixed already. Each worker gives the means of a
sample of its rows. The workers are unlike if any mean is further from the others' than chance allows.
"""

import math

import numpy as np
from scipy import sparse

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.layout import Matrix
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.examples import HeldExamples
from sparkps.learn.loop.targets import NULL_INTEGER, nulls_in

_SAMPLE_CELLS = 250_000
_READ_CELLS = 4_000_000  # of all matrices together, so that the labels of wide rows get a larger sample
_MIN_SAMPLE_ROWS = 64
_MAX_SAMPLE_ROWS = 4096
_MAX_COLUMNS = 1024  # A wider matrix has its columns added up into this many.
_MARGIN = 1.5  # standard errors beyond the largest gap that chance is expected to give
_CONSTANT = 1e-12  # A column is constant if its deviation is at most this fraction of its mean.


def workers_are_alike(worker: Worker, held: HeldExamples) -> bool:
    """Return one answer for all workers that have rows, each of which must call this. The rows must be shuffled."""
    row_cells = sum(matrix.size for matrix in held.first(_MIN_SAMPLE_ROWS).matrices) / _MIN_SAMPLE_ROWS
    examples = held.first(min(max(int(_READ_CELLS / max(row_cells, 1)), _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS))
    moments = []
    for index, matrix in enumerate(examples.matrices):
        sample = _as_columns(_sample(matrix))
        if 0 <= index - len(examples.inputs) < len(examples.labels):
            sample = _label_columns(sample)
        with np.errstate(over="ignore", invalid="ignore"):
            moments.append([len(sample), sample.mean(axis=0), sample.var(axis=0)])
    (alike,) = worker.combine(_are_alike, [moments])
    return bool(alike)


def _label_columns(labels: Array) -> Array:
    """Return columns whose means show how labels differ, also in being null."""
    nulls = np.isnan(labels) | (labels == NULL_INTEGER)
    labels = np.where(nulls, 0, labels)
    # Classes 0 and 2 have the same mean as class 1.
    waves = [np.cos(labels * [1, 2, 3])] if labels.shape[1] == 1 else []
    return np.hstack([labels, *waves, nulls.mean(axis=1, keepdims=True)])


def _sample(matrix: Matrix) -> Matrix:
    """Return the first rows, which hold about `_SAMPLE_CELLS` values."""
    row_cells = matrix.size // matrix.shape[0]
    return matrix[: max(_SAMPLE_CELLS // max(row_cells, 1), _MIN_SAMPLE_ROWS)]


def _as_columns(matrix: Matrix) -> Array:
    """Return the rows as a dense matrix of doubles, with at most `_MAX_COLUMNS` columns."""
    if isinstance(matrix, Sequences):  # the rows' lengths, and the sums of their values
        values = np.where(nulls_in(matrix.values), 0, matrix.values)
        sums = np.bincount(matrix.rows, values.sum(axis=tuple(range(1, values.ndim)), dtype=np.float64), len(matrix))
        return np.column_stack([matrix.lengths, sums]).astype(np.float64)
    if isinstance(matrix, Bags):
        entries = sparse.coo_matrix(
            (matrix.values, (matrix.rows, matrix.keys % _MAX_COLUMNS)), (len(matrix), _MAX_COLUMNS)
        )
    elif sparse.issparse(matrix):
        entries = sparse.coo_matrix(matrix, dtype=np.float64)
    else:
        flat = matrix.reshape(len(matrix), -1)
        if flat.shape[1] <= _MAX_COLUMNS:
            return flat.astype(np.float64)
        entries = sparse.coo_matrix(flat * 1.0)
    rows, columns = entries.shape
    positions = (entries.row, entries.col % _MAX_COLUMNS)
    return sparse.coo_matrix((entries.data, positions), (rows, min(columns, _MAX_COLUMNS)), np.float64).toarray()


def _are_alike(memory: dict[str, Array], by_worker: list[list[list[Array]]]) -> bool:
    """On a shard, compare the workers. Each gives, for each matrix, its sample's size, means and variances."""
    if len(by_worker) == 1:
        return True
    gaps_by_matrix = []
    for moments in zip(*by_worker, strict=True):
        counts, means, variances = map(np.array, zip(*moments, strict=True))
        gaps_by_matrix.append(_gaps(counts, means, variances))
    gaps = np.concatenate(gaps_by_matrix)
    largest_by_chance = math.sqrt(2 * math.log(max(len(gaps), 1)))
    return not (gaps > largest_by_chance + _MARGIN).any()


def _gaps(counts: Array, means: Array, variances: Array) -> Array:
    """Return how far each worker's mean of each column is from the mean of all, in standard errors."""
    total = counts.sum()
    with np.errstate(all="ignore"):
        offsets = means - means[0]  # Equal means are then exactly equal to their own mean.
        offsets -= np.average(offsets, axis=0, weights=counts)
        variance = np.average(variances + offsets**2, axis=0, weights=counts)
        errors = np.sqrt(variance * (1 / counts - 1 / total)[:, None])
        varies = variance > (_CONSTANT * means[0]) ** 2
        return (np.abs(offsets) / errors)[:, varies].reshape(-1)
