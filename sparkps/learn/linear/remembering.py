"""The terms by which a continued fit remembers the initial model's rows. `curvature.py` says what stands for them.

A key's coefficients w, which were w₀ in the initial model, add this to the objective:

    l1 · |w| + ridge/2 · w² + precision/2 · (w − w₀)²

The *precision* is the key's saved curvature, which has the penalties of earlier fits in it. So a known key pays only
the new rows' part of the penalty, and a new key pays the whole. The block's keys have its quadratic too.

A model without a curvature is assumed to have seen `assumed` times as many rows as the new ones, and rows like them.
"""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.linear.batches import INTERCEPT, WEIGHT
from sparkps.learn.linear.curvature import Block
from sparkps.learn.linear.prior import Prior
from sparkps.learn.linear.problem import Problem, usual_values
from sparkps.learn.linear.scorer import LinearScorer

# A fit on many rows stops short of its minimum, which a fit on a few nearly reaches. So their part of a factorization
# machine's prior is greater by up to this fraction.
_FOR_FEW_ROWS = 0.5


class Terms(NamedTuple):
    """Some keys' terms, in the solver's units and against the mean loss."""

    l1: Array  # for each key
    ridge: Array  # for each of its columns
    precision: Array
    stiffness: Array  # the sum of those two and of the block's diagonal


def recalled(initial: LinearScorer, keys: Array) -> Array:
    """Return a row for each key: its saved curvature, and then 1 if the initial model has a coefficient for it."""
    coefficients = initial.rows_of(keys)
    saved = np.zeros(coefficients.shape) if initial.curvature is None else initial.curvature.rows_of(keys)
    return np.column_stack([saved, coefficients.any(axis=1)])


def terms_of(problem: Problem, keys: Array, moments: Array, saved: Array) -> Terms:
    """Return the terms of these keys, given what `recalled` has found `saved` for them."""
    old = problem.remembered
    assert old is not None
    spec = problem.model_spec
    is_known = saved[:, -1] > 0
    precision = saved[:, :-1] * old.conversion
    in_block = np.zeros(precision.shape)
    in_block[:, : spec.outputs] = old.block.diagonals(keys)
    if old.assumed:
        is_assumed = (is_known | (keys == INTERCEPT)) & ~(precision + in_block).any(axis=1)
        curvature = assumed_curvature(problem, moments[:, WEIGHT]) * usual_values(moments) ** 2
        precision += np.where(is_assumed, curvature / problem.weight, 0)[:, None]
    squared_scales = problem.scales(keys, moments)[:, None] ** 2
    precision /= squared_scales
    in_block /= squared_scales

    anew = problem._replace(l2=problem.l2 * old.share, prior=None).ridge_by_column(keys, moments)
    if problem.prior:
        anew += _growth_of_prior(problem, moments, (precision + in_block)[:, 0])
    whole = problem.ridge_by_column(keys, moments)
    if (anew < 0).any():
        precision = _released(precision, np.maximum(-anew, 0), whole, in_block > 0)
    ridge = np.maximum(np.maximum(anew, 0), whole - precision)
    l1 = whole_l1 = problem.l1[0] * problem.units(keys, moments) if problem.l1.any() else np.zeros(len(keys))
    if problem.l1.any():
        # The old rows may have all but paid a zero's penalty, and the more so the more of them have the key.
        paid = np.sqrt((precision + in_block).max(axis=1) / problem.weight)
        l1 = np.maximum(old.share * whole_l1, np.where(is_known, 0, whole_l1 - paid))
    absent = np.isin(keys, np.append(old.absent, INTERCEPT))  # None of these has a penalty.
    ridge[absent] = 0
    return Terms(np.where(absent, 0, l1), ridge, precision, ridge + precision + in_block)


def assumed_curvature(problem: Problem, weights: Array) -> Array:
    """Return the curvature that is assumed for keys of the value 1, whose new rows have these weights."""
    assert problem.remembered is not None
    return problem.remembered.assumed * (1 + problem.model_spec.loss.greatest_curvature * weights)


def _released(precision: Array, excess: Array, whole: Array, is_in_block: Array) -> Array:
    """Return the precisions without the `excess` of a penalty that was chosen earlier over the `whole` one of now.

    A number's penalty went by its spread in the old rows. But the block has its loss, so its precision is all penalty.
    """
    kept = np.divide(whole, whole + excess, out=np.ones(whole.shape), where=excess > 0)
    return np.where(is_in_block, kept * precision, np.maximum(precision - excess, 0))


def _growth_of_prior(problem: Problem, moments: Array, linear_curvatures: Array) -> Array:
    """Return what the new rows add to a factorization machine's prior, which depends on how many rows have a key.

    The curvature of a key's linear coefficient tells how many of the old rows had it.
    """
    old = problem.remembered
    assert old is not None
    assert problem.prior is not None
    paid = old.prior or Prior(0.0, 0.0)
    old_rows = np.maximum(problem.weight * linear_curvatures - paid.linear, 0) / max(old.of_a_row, 1e-300)
    old_rows = np.minimum(old_rows, old.weight)
    factors = problem.prior.on_factors(old_rows + moments[:, WEIGHT]) - paid.on_factors(old_rows)
    factors *= 1 + _FOR_FEW_ROWS * old.weight / (old.weight + problem.weight)
    linear = np.full(len(factors), problem.prior.linear - paid.linear)
    return np.column_stack([linear] + [np.maximum(factors, 0)] * problem.model_spec.factors) / problem.weight


class BlockTerm(NamedTuple):
    """The block's quadratic, for the coefficients of a batch that has all its keys."""

    indices: Array  # of those keys in the batch
    block: Block  # in the solver's units, and against the summed loss
    anchors: Array  # their initial coefficients

    @staticmethod
    def of(problem: Problem, keys: Array, moments: Array, initial: LinearScorer, share: float = 1.0) -> "BlockTerm":
        """Return so great a `share` of the term, for a batch with these keys."""
        assert problem.remembered is not None
        block = problem.remembered.block
        indices = _indices_in(keys, block)
        own_keys = keys[indices]
        block = block.at_keys(own_keys)
        scales = problem.scales(own_keys, moments[indices])
        matrices = block.matrices * (share * problem.weight / np.outer(scales, scales))
        anchors = problem.anchors(initial, own_keys, moments[indices])[:, : len(matrices)]
        return BlockTerm(indices, block._replace(matrices=matrices), anchors)

    def add_gradient(self, values: Array, gradient: Array) -> float:
        """Add the term's gradient at the batch's coefficients `values`, and return the term."""
        outputs = self.anchors.shape[1]
        moves = values[self.indices, :outputs] - self.anchors
        slopes = self.block.times(moves)
        gradient[self.indices, :outputs] += slopes
        return float((moves * slopes).sum()) / 2


class OldRows:
    """The terms of a continued fit, divided among one worker's batches. They stand against the summed loss.

    A batch has its rows' part of each key's terms, and those of worker 0 have equal parts of the block.

    Args:
        count: The number of batches.
        rate: The learning rate. A gradient is shortened, so that a step of this rate doesn't overshoot the terms.
    """

    def __init__(self, worker: Worker, problem: Problem, initial: LinearScorer, count: int, rate: float) -> None:
        self._problem = problem
        self._initial = initial
        self._count = count
        self._rate = rate
        self._has_block = worker.rank == 0
        self._block: BlockTerm | None = None
        # For each batch: its keys' L1 penalty, ridge, precision, anchors and shortening, and its indices of the block
        self._terms: SpillList[tuple[Array, ...]] = worker.memory.hold()

    def add_batch(self, keys: Array, moments: Array, own_weights: Array) -> None:
        """Take the next batch, given its keys' moments in all rows and their weights in its own."""
        problem = self._problem
        assert problem.remembered is not None
        terms = terms_of(problem, keys, moments, recalled(self._initial, keys))
        if self._has_block and self._block is None:
            self._block = BlockTerm.of(problem, keys, moments, self._initial, 1 / self._count)
        shares = np.full(len(keys), 1 / self._count)  # for those of the block's keys that no row has
        np.divide(own_weights, moments[:, WEIGHT], out=shares, where=moments[:, WEIGHT] > 0)
        own = problem.weight * shares[:, None]
        usual = (problem.weight / np.clip(moments[:, WEIGHT], 1, self._count))[:, None]
        shortening = 1 / (1 + self._rate * usual * terms.stiffness)
        shortening[np.isin(keys, problem.remembered.absent)] = 0
        anchors = problem.anchors(self._initial, keys, moments)
        indices = _indices_in(keys, problem.remembered.block)
        self._terms.append(
            (own * terms.l1[:, None], own * terms.ridge, own * terms.precision, anchors, shortening, indices)
        )

    def completed(self, number: int, values: Array, gradient: Array) -> Array:
        """Return the gradient of a step on batch `number`, given that of its loss at these coefficients."""
        l1, ridge, precision, anchors, shortening, indices = self._terms[number]
        total = gradient + l1 * np.sign(values) + ridge * values + precision * (values - anchors)
        if self._block is not None:
            self._block._replace(indices=indices).add_gradient(values, total)
        return total * shortening

    def add_derivatives(self, number: int, values: Array, first: Array, second: Array) -> None:
        """Add the first and the second derivatives of the old rows' loss to those of batch `number`."""
        _, _, precision, anchors, _, indices = self._terms[number]
        first += precision * (values - anchors)
        second += precision
        if self._block is not None:
            self._block._replace(indices=indices).add_gradient(values, first)
            second[indices] += self._block.block.diagonals(self._block.block.keys)


def _indices_in(keys: Array, block: Block) -> Array:
    """Return the indices of the block's keys among these, in the block's order. Those that they lack are left out."""
    places = block.indices_of(keys)
    (indices,) = np.nonzero(places >= 0)
    return indices[np.argsort(places[indices])]
