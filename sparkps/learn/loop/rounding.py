"""Giving a model its numbers as floats, and refusing those that would lose their meaning on the way.

The model's type is the user's choice, so there is nothing finer to fall back on, and only a clear loss is refused:

- a value beyond float32's range, or a feature that has only values too small for it;
- a feature that rounding moves by a hundredth of its spread;
- a feature with large values, of which rounding merges a hundredth;
- features with large values, whose difference rounding moves by a hundredth of its spread;
- a whole number that may be an id, and that rounding changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkps.client.checks import scan_floats
from sparkps.client.worker import Worker
from sparkps.errors import DataError, PrecisionError
from sparkps.jit import Array
from sparkps.learn.data.differences import NOISE, blurred_difference
from sparkps.learn.data.layout import Matrix
from sparkps.learn.data.precision import WHOLE_IN_FLOAT32, WHOLE_IN_FLOAT64, PrecisionCheck, finite_entries
from sparkps.learn.data.rounded import distinct_pairs
from sparkps.learn.data.rows import Rows

_LOST_FRACTION = 0.01
_SMALLEST = float(np.finfo(np.float32).tiny)
_LARGEST = float(np.finfo(np.float32).max)


class RoundingReport(NamedTuple):
    """What rounding to float32 does to one input."""

    peak: float = 0.0  # the size of its largest value; 0 if nothing was rounded
    column: str | None = None  # what messages call the column whose distinctions are lost, if any
    example: float = 0.0  # one of its values

    def require_fine(self, accepted_peak: float = 0.0) -> None:
        """Refuse the input if distinctions are lost.

        Rows to validate or score may span only a small part of what the model learned from, as an hour does of ten
        years. So values of about the size that training accepted pass.
        """
        if self.column is not None and abs(self.example) > 2 * accepted_peak:
            raise PrecisionError(
                f"float32 can't tell the values of {self.column} apart, such as {self.example!r}; subtract an offset "
                "or rescale it, or give the model float64 parameters. If rounding does no harm, cast it to float"
            )


class Rounding:
    """Rounds the chunks of one input to float32, and then reports what that has lost."""

    def __init__(self) -> None:
        self._check = PrecisionCheck()
        self._columns: list[str] = []
        self._ends = np.empty(0, np.int64)  # where each column's features end

    def narrow(self, matrix: Matrix, columns: Sequence[str], widths: Sequence[int]) -> Matrix:
        """Return a matrix of doubles as float32. It has these `columns` side by side, each of its width."""
        self._columns = list(columns)
        self._ends = np.cumsum(widths)
        if not matrix.size:
            return matrix.astype(np.float32)
        if sparse.issparse(matrix):
            doubles = Rows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
            rows = self._check.narrow(doubles)
            rounded = sparse.csr_matrix((rows.values, matrix.indices, matrix.indptr), matrix.shape)
        else:
            doubles = Rows.dense(np.ascontiguousarray(matrix).reshape(len(matrix), -1))
            rows = self._check.narrow(doubles)
            rounded = rows.values.reshape(matrix.shape)
        _, peak = scan_floats(rows.values)
        if not peak < _LARGEST:  # A null label makes the peak NaN.
            self._require_in_range(doubles)
        return rounded

    def report(self, worker: Worker | None = None) -> RoundingReport:
        """Report on all chunks so far. With a `worker`, it covers all workers' rows, and every worker must call it."""
        sample = self._check.sample(worker)
        keys, values = finite_entries(sample)
        if not len(values):
            return RoundingReport()
        peak = float(np.abs(values).max())
        lost = _lost_feature(sample.size, keys, values)
        if lost is None:
            feature = blurred_difference(sample, WHOLE_IN_FLOAT32, _LOST_FRACTION)
            if feature is not None:
                lost = feature, float(values[keys == feature][0])
        if lost is None or not self._columns:  # A worker without rows leaves the error to the others.
            return RoundingReport(peak)
        feature, example = lost
        return RoundingReport(peak, self._name(feature), example)

    def _require_in_range(self, doubles: Rows) -> None:
        beyond = np.abs(doubles.values) > _LARGEST
        if beyond.any():
            index = int(beyond.argmax())
            feature = doubles.keys[index] if len(doubles.keys) else index % self._ends[-1]
            raise DataError(
                f"{self._name(feature)} has a value beyond float32's range; rescale it, or give the model float64 "
                "parameters"
            )

    def _name(self, feature: int) -> str:
        """Return what messages call the column that a feature comes from."""
        index = int(np.searchsorted(self._ends, feature, "right"))
        return self._columns[min(index, len(self._columns) - 1)]


def _lost_feature(count: int, keys: Array, values: Array) -> tuple[int, float] | None:
    """Return the feature with the largest values among those that lose distinctions, and one of those values.

    `keys` and `values` are the entries other than 0 of `count` rows.
    """
    width = int(keys.max()) + 1
    features = np.arange(width)
    if width > len(keys):  # Number the features that occur, so that no array is as long as a sparse row is wide.
        features, keys = np.unique(keys, return_inverse=True)
    low = np.full(len(features), np.inf)
    high = np.full(len(features), -np.inf)
    error = np.zeros(len(features))
    np.minimum.at(low, keys, values)
    np.maximum.at(high, keys, values)
    np.maximum.at(error, keys, np.abs(values - values.astype(np.float32)))

    size = np.maximum(-low, high)
    entries = np.bincount(keys, minlength=len(features))
    spread = np.where(entries < count, np.maximum(high, 0) - np.minimum(low, 0), high - low)
    too_small = (entries > 0) & (size < _SMALLEST)
    moved = (entries > 0) & (spread > NOISE * size) & (error > _LOST_FRACTION * spread)
    lost = too_small | moved
    large = (size >= WHOLE_IN_FLOAT32) & (high - low > NOISE * size)
    if large.any():
        chosen = large[keys]
        distinct = _count_distinct(keys[chosen], values[chosen], len(features))
        remaining = _count_distinct(keys[chosen], values[chosen].astype(np.float32), len(features))
        lost |= distinct - remaining > _LOST_FRACTION * distinct
    if not lost.any():
        return None
    worst = np.flatnonzero(lost)[size[lost].argmax()]
    return int(features[worst]), float(max(low[worst], high[worst], key=abs))


def _count_distinct(keys: Array, values: Array, features: int) -> Array:
    """Return each feature's number of distinct values."""
    distinct_keys, _ = distinct_pairs(keys, values)
    return np.bincount(distinct_keys, minlength=features)


def _greatest_size(values: Array) -> float:
    return max(-float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))) if values.size else 0.0


def require_whole_numbers_fit(values: Array, what: str) -> None:
    """Refuse whole numbers that even a double may not hold."""
    if _greatest_size(values) >= WHOLE_IN_FLOAT64:
        raise PrecisionError(
            f"{what} has whole numbers beyond 2^53, and would lose digits as floats; give ids as a long column of "
            "their own in a dict of features, or subtract an offset. If rounding does no harm, cast it to double"
        )


def require_ids_fit(values: Array, what: str) -> None:
    """Refuse whole numbers that float32 changes."""
    if _greatest_size(values) > WHOLE_IN_FLOAT32:
        with np.errstate(over="ignore"):
            changed = values[(values.astype(np.float32) != values.astype(np.float64)) & (values % 1 == 0)]
        if len(changed):
            raise PrecisionError(
                f"{what} has {int(changed[0])}, which float32 can't hold; give ids as a long column of their own in "
                "a dict of features. If it is no id, cast it to float"
            )
