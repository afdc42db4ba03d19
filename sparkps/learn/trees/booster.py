"""One worker's side of a boosting round: derivatives, a tree for each output, and the new margins."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels import exact_sums
from sparkps.learn import counters
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.data.targets import Targets
from sparkps.learn.trees import bagging, leaves
from sparkps.learn.trees.bagging import Odds
from sparkps.learn.trees.builder import PackedTree, RowState, TreeBuilder, TreeParams, diverged, fill_bag
from sparkps.learn.trees.fixed_point import GRADIENT
from sparkps.learn.trees.label_scale import LabelScale
from sparkps.learn.trees.leaves import Leaves
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss

_REPORTED_ROWS = 4096  # on each worker, for the training loss, which is only reported


class Round(NamedTuple):
    """What a round commits. Losses are in the unit of training."""

    trees: list[PackedTree]
    training_loss: float  # the mean over some of the training rows
    validation_loss: float | None  # the exact mean over all validation rows


class Booster:
    """One worker's margins, and the rounds that move them. To its loss, it is the `TrainingRows`."""

    def __init__(
        self, worker: Worker, data: BinnedRows, loss: Loss, params: TreeParams, label_scale: LabelScale, threads: int
    ) -> None:
        self._worker = worker
        self._data = data
        self._loss = loss
        self.stats = data.stats
        self.nearest_label = label_scale.nearest

        hold = worker.memory.hold
        sizes = [len(targets.labels) for targets in data.targets]
        self.size = sum(sizes)  # this worker's rows
        reported = np.arange(0, self.size, self.size // _REPORTED_ROWS + 1)
        self._reported = [reported[(reported >= at.start) & (reported < at.stop)] - at.start for at in slices_of(sizes)]
        self._weights = hold(map(_training_weights, data.targets))
        self._margins = hold(np.zeros((loss.outputs, size)) for size in sizes)
        self._derivatives = hold(np.empty((loss.outputs, 2, size), np.float32) for size in sizes)
        self._packed = hold(np.empty(size, np.int64) for size in sizes)
        self._rows = hold(np.empty(size, np.uint32) for size in sizes)  # numbers, in which each node is a span
        self._state = RowState(self._weights, self._margins, self._derivatives, self._packed, self._rows)
        self._odds: list[Odds] = []  # one for each output; none while the derivatives are out of date
        self._builder = TreeBuilder(worker, data, self._state, loss, params, label_scale, threads)
        self._bag = self._builder.bag
        self.base = loss.first_guess(self)
        self._set_margins(self.base[:, None])

    def run_round(self, number: int) -> Round:
        """Grow the trees of round `number`, and add them to the margins."""
        if not self._odds:
            self._odds, _, _ = self._derive(number - 1)
        trees = [self._builder.add_tree(output, odds, number, self) for output, odds in enumerate(self._odds)]
        self._odds, training_loss, validation_loss = self._derive(number)
        return Round(trees, training_loss, validation_loss)

    def replay(self, committed: Round) -> None:
        """Move the margins as a round of earlier workers did."""
        for output, tree in enumerate(committed.trees):
            self._builder.replay(output, tree)

    def mean_label(self) -> float:
        """Return the weighted mean of the labels."""
        return self._mean(targets.labels for targets in self._data.targets)

    def mean_absolute_residual(self) -> float:
        """Return the weighted mean distance between the labels and the margins."""
        self._write_residuals()
        return self._mean(np.abs(own[0, GRADIENT]) for own in self._derivatives)

    def newton_step(self, margin: float) -> float:
        """Return the step that Newton's method takes from a margin that all rows share."""
        self._set_margins(margin)
        self._derive(0)
        own = sum(np.array([_exact_sum(values) for values in own[0]]) for own in self._derivatives)
        gradient, hessian = map(exact_sums.total, self._worker.all_reduce(own))
        return -gradient / hessian

    def residual_quantile(self, margin: float, alpha: float) -> float:
        """Return the weighted quantile of the labels less a margin that all rows share."""
        self._set_margins(margin)
        (odds,), _, _ = self._derive(0)
        training = fill_bag(bagging.bag_for(self.stats, "uniform", 1.0), self._data, self._state, 0, odds, 0)
        (quantile,) = self._quantiles(np.array([[[0, count]] for count in training]), alpha)
        return float(quantile)

    def leaf_quantiles(self, leaves: Leaves, alpha: float) -> Array:
        """Return the weighted quantile of the residuals in each leaf."""
        return self._quantiles(leaves.spans, alpha)

    def _set_margins(self, values: Array | float) -> None:
        for margins in self._margins:
            margins[:] = values

    def _mean(self, blocks: Iterable[Array]) -> float:
        """Return the weighted mean over all workers' training rows, whose weights have a mean of 1."""
        with self._worker.phase("gradients"):
            pairs = zip(blocks, self._weights, strict=True)
            own = sum(_exact_sum(values * weights if len(weights) else values) for values, weights in pairs)
        return exact_sums.total(self._worker.all_reduce(own)) / self.stats.rows

    def _derive(self, done: int) -> tuple[list[Odds], float, float | None]:
        """Compute the derivatives after `done` rounds. Return their odds, and the training and validation losses.

        All of those take one exchange.
        """
        loss = self._loss.for_round(done + 1, self)
        with self._worker.phase("gradients"):
            sizes, sums = self._derive_block(loss, 0)
            for block in range(1, len(self._rows)):
                sizes, sums = map(np.add, (sizes, sums), self._derive_block(loss, block))
        all_sizes, all_sums = counters.summed(self._worker, [sizes, sums])
        by_output = []
        for own in all_sizes:
            odds = self._bag.odds_for(own)
            if odds is None:
                raise diverged(done)
            by_output.append(odds)
        training_loss, *others = (_mean_loss(total, weight) for total, weight in all_sums)
        return by_output, training_loss, others[0] if others else None

    def _derive_block(self, loss: Loss, block: int) -> tuple[Array, Array]:
        """Compute a block's derivatives. Return the bag's `measure` of them, and the accumulators of its losses."""
        labels, given_weights, validation, *_ = self._data.targets[block]
        margins = self._margins[block]
        derivatives = self._derivatives[block]
        weights = self._weights[block]
        loss.derivatives(margins, labels, derivatives)
        if len(weights):
            with np.errstate(over="ignore", invalid="ignore"):
                derivatives *= weights
        sums = [self._loss_sums(margins, labels, self._reported[block], weights)]
        if self.stats.validation_rows:
            held_out = np.empty(0, np.int64) if validation is None else np.flatnonzero(validation)
            sums.append(self._loss_sums(margins, labels, held_out, given_weights))
        return self._bag.measure(derivatives), np.array(sums)

    def _loss_sums(self, margins: Array, labels: Array, rows: Array, weights: Array | None) -> list[Array]:
        """Return exact accumulators of the weighted losses of some of a block's rows, and of their weights."""
        counted = weights[rows] if weights is not None and len(weights) else np.ones(len(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self._loss.metric(margins.take(rows, 1), labels.take(rows))
            return [_exact_sum(counted * losses), _exact_sum(counted)]

    def _write_residuals(self) -> None:
        """Overwrite the gradients, which must be packed or out of date, with the float32 residuals."""
        with self._worker.phase("gradients"), np.errstate(over="ignore"):
            for targets, margins, own in zip(self._data.targets, self._margins, self._derivatives, strict=True):
                np.subtract(targets.labels, margins[0], out=own[0, GRADIENT], casting="same_kind")

    def _quantiles(self, spans: Array, alpha: float) -> Array:
        self._write_residuals()
        return leaves.quantiles(self._worker, self._rows, spans, self._derivatives, self._packed, alpha)


def _training_weights(targets: Targets) -> Array:
    """Return float32 weights, or an empty array for all ones.

    Validation rows get 0, since they must not count even towards the fixed-point scale.
    """
    _, weights, validation, *_ = targets
    if validation is None:
        return np.empty(0, np.float32) if weights is None else weights
    return np.where(validation, 0, 1 if weights is None else weights).astype(np.float32)


def _exact_sum(values: Array) -> Array:
    (accumulator,) = exact_sums.binned_sums(values)
    return accumulator


def _mean_loss(total: Array, weight: Array) -> float:
    return exact_sums.total(total) / exact_sums.total(weight) if weight.any() else 0.0
