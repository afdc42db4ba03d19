"""Finding features that float32 holds well one by one, but whose difference it blurs, as of a start and an end time."""

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.algebra import row_products
from sparkps.kernels.decompositions import singular_directions
from sparkps.learn.data.rows import Rows

_MOST_FEATURES = 64  # those with the largest values
NOISE = 1e-13  # of a value's size. Doubles that differ by less differ only in how they were computed.


def blurred_difference(sample: Rows, least_size: float, fraction: float, constant_too: bool = False) -> int | None:
    """Return a feature of a weighted sum that rounding moves by `fraction` of its spread, if there is such a sum.

    `sample` has doubles, with explicit keys. A feature counts if it is common, and reaches `least_size`.
    With `constant_too`, so does a sum that only rounding makes vary, such as kelvins less degrees Celsius.
    """
    features, matrix = _common_columns(sample, least_size)
    matrix = matrix[np.isfinite(matrix).all(axis=1)]
    if min(matrix.shape) < 2:
        return None
    sizes = np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
    errors = (matrix - matrix.astype(np.float32)) / sizes
    scaled = matrix / sizes
    lengths, directions = singular_directions(scaled - scaled.mean(axis=0))
    spreads = lengths / np.sqrt(len(matrix))
    moved = row_products(directions, errors).std(axis=1) > fraction * np.maximum(spreads, NOISE)
    blurred = moved & ((spreads > NOISE) | constant_too)
    if not blurred.any():
        return None
    narrowest = directions[blurred][-1]
    return int(features[np.abs(narrowest).argmax()])


def _common_columns(sample: Rows, least_size: float) -> tuple[Array, Array]:
    """Return the features that count, and their values as a matrix."""
    features, indices = np.unique(sample.keys, return_inverse=True)
    finite = np.isfinite(sample.values)
    sizes = np.zeros(len(features))
    np.maximum.at(sizes, indices[finite], np.abs(sample.values[finite]))
    common = 2 * np.bincount(indices[finite], minlength=len(features)) >= sample.size
    chosen = np.flatnonzero(common & (sizes >= least_size) & (sizes <= np.finfo(np.float32).max))
    chosen = chosen[np.argsort(-sizes[chosen], kind="stable")[:_MOST_FEATURES]]
    columns = np.full(len(features), len(chosen))  # One more column takes the other features.
    columns[chosen] = np.arange(len(chosen))
    matrix = np.zeros((sample.size, len(chosen) + 1))
    matrix[sample.row_of_entries(), columns[indices]] = sample.values
    return features[chosen], matrix[:, :-1]
