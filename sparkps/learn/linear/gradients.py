"""A batch's loss and gradient.

Coefficients are a matrix with a row for each of the batch's keys. A linear model has a column for each
output. A factorization machine has the linear coefficient and then the factors. A row's *error* is the
derivative of its weighted loss by its margin, so the sum of the errors is the intercept's gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, prefetch
from sparkps.kernels.algebra import dot
from sparkps.kernels.elementary import scalar_exp, scalar_log
from sparkps.kernels.simd import (
    SHORT_LANES,
    add,
    broadcast_short,
    horizontal_sum,
    load_short,
    multiply,
    multiply_add,
    store_short,
    subtract,
    widened,
)
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.linear.batches import AnyBatch, Batch
from sparkps.learn.linear.losses import Formula, LinearLoss, to_errors

_BLOCK = 32  # rows whose losses are computed together, while their entries stay in the cache
_LINEAR_LEAD = 512  # entries between a prefetch and its use
_FACTORS_LEAD = 64
_CACHED_KEYS = 1 << 18  # With no more, a linear model's prefetches would cost more than they save.


class ModelSpec(NamedTuple):
    """A model's loss and shape."""

    loss: LinearLoss
    outputs: int = 1
    factors: int = 0
    fit_intercept: bool = True
    fit_linear: bool = True

    @property
    def columns(self) -> int:
        """The number of coefficients that each key has."""
        return self.outputs + self.factors

    def evaluate(
        self, batch: AnyBatch, values: Array, base: Array, margins: Array | None = None
    ) -> tuple[float, Array]:
        """Return the summed loss and its gradient, at the coefficients `values` of the batch's keys.

        `base` adds to the intercepts. Given a batch of one piece, a linear model can write each row's `margins`.
        """
        return self._evaluate(batch, values, base, margins, self.loss.formula())

    def evaluate_with_scale(self, batch: AnyBatch, values: Array, base: Array) -> tuple[float, Array]:
        """Return what `evaluate` does, for `values` and a gradient that have one more row, of the loss's scale."""
        scale = float(values[-1, 0])
        if not scale > 0:
            return math.inf, np.zeros(values.shape)
        formula = self.loss.with_scale(scale).formula()
        loss, gradient = self._evaluate(batch, values[:-1], base, None, formula)
        return loss, np.vstack([gradient, formula.scale_gradient])

    def add_curvature(self, piece: Batch, values: Array, base: Array, diagonal: Array) -> Array:
        """Add the diagonal of some rows' Gauss-Newton matrix to `diagonal`, which is like a gradient of `values`.

        Return each row's weighted second derivative of the loss by each of its margins.
        """
        rows = piece.rows
        intercepts = base + values[-1, : self.outputs]
        margins = np.zeros((rows.size, self.outputs))
        sums = np.empty((rows.size if self.factors else 0, self.columns), values.dtype)
        if self.factors:
            _factorized_margins(rows, values.ravel(), sums, margins.ravel())
        elif self.loss.classifies:  # The other losses have the same curvature at every margin.
            add_linear_terms(rows, values, margins)
        margins += intercepts
        if len(piece.offsets):
            margins += piece.offsets[:, None]
        curvatures = piece.weights[:, None] * self.loss.curvatures(margins)
        if self.factors:
            _add_factorized_squares(rows, curvatures.ravel(), values.ravel(), sums, diagonal.ravel())
        else:
            _add_squares(rows, curvatures, diagonal)
        diagonal[-1, : self.outputs] += curvatures.sum(axis=0)
        return curvatures

    def _evaluate(
        self, batch: AnyBatch, values: Array, base: Array, margins: Array | None, formula: Formula
    ) -> tuple[float, Array]:
        gradient = np.zeros(values.shape, values.dtype if self.factors else np.float64)
        intercepts = base + values[-1, : self.outputs]
        errors = np.zeros(self.outputs)
        if margins is None:
            margins = np.empty((0, self.outputs))
        loss = 0.0
        for piece in batch.pieces:
            loss += self._add_piece(piece, formula, values, intercepts, gradient, errors, margins)
        gradient[-1, : self.outputs] = errors if self.fit_intercept else 0
        if not self.fit_linear:
            gradient[:-1, 0] = 0
        return loss, gradient

    def _add_piece(
        self,
        piece: Batch,
        formula: Formula,
        values: Array,
        intercepts: Array,
        gradient: Array,
        errors: Array,
        margins: Array,
    ) -> float:
        """Add some rows' gradient and errors to those so far, and return their summed loss."""
        if self.outputs > 1:
            work = np.empty((_BLOCK, self.outputs))
            return _softmax(piece, values, intercepts, gradient, errors, margins, work, np.empty(_BLOCK))
        model = piece, formula, values.ravel(), intercepts[0], gradient.ravel()
        if self.factors:
            loss, error = _factorized(*model, np.empty((_BLOCK, self.columns), values.dtype), np.empty((2, _BLOCK)))
        elif piece.rows.is_dense:
            loss, error = _dense(*model, margins.ravel(), np.empty((2, _BLOCK)))
        else:
            loss, error = _sparse(*model, margins.ravel())
        errors[0] += error
        return loss


def _sparse(
    batch: Batch, formula: Formula, values: Array, intercept: float, gradient: Array, margins: Array
) -> tuple[float, float]:
    """Add sparse rows' gradient to `gradient`. Return the sums of their losses and of their errors.

    Reading all values before adding to any gradient leaves the cache to one of them at a time.
    """
    work, losses = np.empty((2, len(batch.labels)))
    _sparse_margins(batch.rows, values, intercept, work)
    if len(batch.offsets):
        work += batch.offsets
    if len(margins):
        margins[:] = work
    sums: tuple[float, float] = to_errors(formula, work, batch.labels, batch.weights, losses)
    _sparse_gradient(batch.rows, work, gradient)
    return sums


@kernel
def _lead(rows: Rows, i: int, entries: int) -> np.uint64:
    """Return how far ahead of row i's entries to prefetch: so many `entries`, or none if that would pass the last."""
    return np.uint64(entries if rows.offsets[i + 1] + entries <= len(rows.keys) else 0)


@kernel
def _sparse_margins(rows: Rows, values: Array, intercept: float, margins: Array) -> None:
    for i in range(len(margins)):
        lead = _lead(rows, i, _LINEAR_LEAD)
        margin = intercept
        for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
            if len(values) > _CACHED_KEYS:
                prefetch(values, rows.keys[k + lead])
            margin += values[rows.keys[k]] * value_at(rows, k)
        margins[i] = margin


@kernel
def _sparse_gradient(rows: Rows, errors: Array, gradient: Array) -> None:
    for i in range(len(errors)):
        lead = _lead(rows, i, _LINEAR_LEAD)
        error = errors[i]
        for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
            if len(gradient) > _CACHED_KEYS:
                prefetch(gradient, rows.keys[k + lead])
            gradient[rows.keys[k]] += error * value_at(rows, k)


@kernel
def _dense(
    batch: Batch, formula: Formula, values: Array, intercept: float, gradient: Array, margins: Array, work: Array
) -> tuple[float, float]:
    """Add dense rows' gradient to `gradient`. Return the sums of their losses and of their errors."""
    width = len(values) - 1
    total = errors = 0.0
    for first in range(0, len(batch.labels), _BLOCK):
        block = work[0, : len(batch.labels) - first]
        matrix = batch.rows.values[first * width :]
        for i in range(len(block)):
            block[i] = intercept + dot(matrix[i * width : (i + 1) * width], values)
            if len(batch.offsets):
                block[i] += batch.offsets[first + i]
            if len(margins):
                margins[first + i] = block[i]
        loss, error = to_errors(formula, block, batch.labels[first:], batch.weights[first:], work[1])
        total += loss
        errors += error
        _add_dense_gradient(matrix, width, block, gradient)
    return total, errors


@kernel
def _add_dense_gradient(matrix: Array, width: int, errors: Array, gradient: Array) -> None:
    """Add each error times its row of a flat matrix. The sums of a few columns at a time stay in a register."""
    whole = width - width % SHORT_LANES
    for j in range(0, whole, SHORT_LANES):
        sums = load_short(gradient, j)
        for i in range(len(errors)):
            sums = multiply_add(broadcast_short(errors[i]), widened(load_short(matrix, i * width + j)), sums)
        store_short(gradient, j, sums)
    for j in range(whole, width):
        total = 0.0
        for i in range(len(errors)):
            total += errors[i] * matrix[np.uint64(i * width + j)]
        gradient[j] += total


@kernel
def _softmax(
    batch: Batch,
    values: Array,
    intercepts: Array,
    gradient: Array,
    errors: Array,
    margins: Array,
    work: Array,
    powers: Array,
) -> float:
    """Add the rows' gradient and errors under `SoftmaxLoss` to `gradient` and `errors`. Return the summed loss.

    `work` holds a block's margins, then their exponentials, and then its errors.
    """
    rows = batch.rows
    classes = len(errors)
    total = 0.0
    for first in range(0, len(batch.labels), _BLOCK):
        block = work[: len(batch.labels) - first]
        for i in range(len(block)):
            for c in range(classes):
                block[i, c] = intercepts[c]
            for k in range(np.uint64(rows.offsets[first + i]), np.uint64(rows.offsets[first + i + 1])):
                index = rows.keys[k]
                value = np.float64(value_at(rows, k))
                for c in range(classes):
                    block[i, c] += values[index, c] * value
            if len(margins):
                for c in range(classes):
                    margins[first + i, c] = block[i, c]
        total += _to_softmax_errors(block, batch.labels[first:], batch.weights[first:], powers)
        for i in range(len(block)):
            for c in range(classes):
                errors[c] += block[i, c]
            for k in range(np.uint64(rows.offsets[first + i]), np.uint64(rows.offsets[first + i + 1])):
                index = rows.keys[k]
                value = np.float64(value_at(rows, k))
                for c in range(classes):
                    gradient[index, c] += block[i, c] * value
    return total


@kernel
def _to_softmax_errors(work: Array, labels: Array, weights: Array, powers: Array) -> float:
    """Replace the rows of margins in `work` by their errors, and return the summed loss. `powers` is scratch."""
    classes = work.shape[1]
    total = 0.0
    for i in range(len(work)):
        greatest = -np.inf
        for c in range(classes):
            greatest = max(greatest, work[i, c])
        for c in range(classes):
            work[i, c] -= greatest
        total -= weights[i] * work[i, int(labels[i])]
    flat = work.flat
    for j in range(work.size):
        flat[j] = scalar_exp(flat[j])
    for i in range(len(work)):
        power = 0.0
        for c in range(classes):
            power += work[i, c]
        powers[i] = power
        for c in range(classes):
            work[i, c] = weights[i] * (work[i, c] / power - (c == int(labels[i])))
    for i in range(len(work)):
        powers[i] = scalar_log(powers[i])
    return total + dot(powers[: len(work)], weights)


@kernel
def _factorized(
    batch: Batch, formula: Formula, values: Array, intercept: float, gradient: Array, sums: Array, work: Array
) -> tuple[float, float]:
    """Add a factorization machine's gradient to `gradient`. Return the sums of the rows' losses and of their errors.

    `values` and `gradient` are flat. `sums` and `work` are scratch for a block.
    """
    total = errors = 0.0
    for first in range(0, len(batch.labels), _BLOCK):
        block = work[0, : len(batch.labels) - first]
        for i in range(len(block)):
            block[i] = intercept + _factorized_margin(batch.rows, first + i, values, gradient, sums[i])
            if len(batch.offsets):
                block[i] += batch.offsets[first + i]
        loss, error = to_errors(formula, block, batch.labels[first:], batch.weights[first:], work[1])
        total += loss
        errors += error
        for i in range(len(block)):
            _add_factorized_gradient(batch.rows, first + i, block[i], values, sums[i], gradient)
    return total, errors


@kernel
def _factorized_margin(rows: Rows, i: int, values: Array, gradient: Array, sums: Array) -> float:
    """Return row i's margin without the intercept. Write the sums of its factors to `sums`, from column 1 on.

    Each entry pairs with the sums of those before it, which takes linear time.
    """
    entries = range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1]))
    as_value = values.dtype.type
    columns = len(sums)
    lead = _lead(rows, i, _FACTORS_LEAD)
    margin = 0.0
    for k in entries:
        ahead = rows.keys[k + lead] * columns
        prefetch(values, ahead)
        prefetch(values, ahead + columns - 1)
        prefetch(gradient, ahead)
        prefetch(gradient, ahead + columns - 1)
        margin += values[np.uint64(rows.keys[k] * columns)] * value_at(rows, k)
    whole = columns - (columns - 1) % SHORT_LANES
    for c in range(1, whole, SHORT_LANES):
        before = pairs = broadcast_short(as_value(0))
        for k in entries:
            terms = multiply(
                load_short(values, rows.keys[k] * columns + c), broadcast_short(as_value(value_at(rows, k)))
            )
            pairs = multiply_add(terms, before, pairs)
            before = add(before, terms)
        store_short(sums, c, before)
        margin += horizontal_sum(pairs)
    for c in range(whole, columns):
        total = paired = as_value(0)
        for k in entries:
            term = values[np.uint64(rows.keys[k] * columns + c)] * as_value(value_at(rows, k))
            paired += term * total
            total += term
        sums[c] = total
        margin += paired
    return margin


@kernel
def _add_factorized_gradient(rows: Rows, i: int, error: float, values: Array, sums: Array, gradient: Array) -> None:
    as_value = values.dtype.type
    columns = len(sums)
    whole = columns - (columns - 1) % SHORT_LANES
    for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
        start = rows.keys[k] * columns
        value = as_value(value_at(rows, k))
        slope = as_value(error * value)
        gradient[np.uint64(start)] += slope
        for c in range(1, whole, SHORT_LANES):
            others = subtract(load_short(sums, c), multiply(load_short(values, start + c), broadcast_short(value)))
            store_short(
                gradient, start + c, multiply_add(broadcast_short(slope), others, load_short(gradient, start + c))
            )
        for c in range(whole, columns):
            at = np.uint64(start + c)
            gradient[at] += slope * (sums[np.uint64(c)] - values[at] * value)


@kernel
def add_linear_terms(rows: Rows, values: Array, margins: Array) -> None:
    """Add to each row's margins the sum of its entries times their keys' coefficients."""
    for i in range(len(margins)):
        start = rows.offsets[i]
        for c in range(margins.shape[1]):
            total = 0.0
            for k in range(start, rows.offsets[i + 1]):
                total += values[np.uint64(key_at(rows, start, k)), c] * value_at(rows, k)
            margins[i, c] += total


@kernel
def _add_squares(rows: Rows, curvatures: Array, diagonal: Array) -> None:
    for i in range(len(curvatures)):
        start = rows.offsets[i]
        for c in range(curvatures.shape[1]):
            curvature = curvatures[i, c]
            for k in range(start, rows.offsets[i + 1]):
                value = np.float64(value_at(rows, k))
                diagonal[np.uint64(key_at(rows, start, k)), c] += curvature * value * value


@kernel
def _factorized_margins(rows: Rows, values: Array, sums: Array, margins: Array) -> None:
    for i in range(len(margins)):
        margins[i] = _factorized_margin(rows, i, values, values, sums[i])


@kernel
def _add_factorized_squares(rows: Rows, curvatures: Array, values: Array, sums: Array, diagonal: Array) -> None:
    """Add each row's curvature times the square of its margin's derivative by each coefficient."""
    as_value = values.dtype.type
    columns = sums.shape[1]
    whole = columns - (columns - 1) % SHORT_LANES
    for i in range(len(curvatures)):
        lead = _lead(rows, i, _FACTORS_LEAD)
        own = sums[i]
        for k in range(np.uint64(rows.offsets[i]), np.uint64(rows.offsets[i + 1])):
            prefetch(diagonal, rows.keys[k + lead] * columns)
            start = rows.keys[k] * columns
            value = as_value(value_at(rows, k))
            weight = as_value(curvatures[i] * value * value)
            diagonal[np.uint64(start)] += weight
            for c in range(1, whole, SHORT_LANES):
                others = subtract(load_short(own, c), multiply(load_short(values, start + c), broadcast_short(value)))
                weighted = multiply(broadcast_short(weight), others)
                store_short(diagonal, start + c, multiply_add(weighted, others, load_short(diagonal, start + c)))
            for c in range(whole, columns):
                at = np.uint64(start + c)
                other = own[np.uint64(c)] - values[at] * value
                diagonal[at] += weight * other * other
