"""One worker's side of a boosting round: derivatives, a tree for each output, and the new margins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels import exact_sums
from sparkps.learn import counters, metrics
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import Targets
from sparkps.learn.metrics import Scored
from sparkps.learn.trees import bagging, leaves, residuals
from sparkps.learn.trees.bagging import Odds
from sparkps.learn.trees.builder import PackedTree, RowState, TreeBuilder, TreeParams, diverged, fill_bag
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.initial import InitialForest
from sparkps.learn.trees.label_scale import LabelScale
from sparkps.learn.trees.leaves import Leaves
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss, RowLoss
from sparkps.learn.trees.restraint import Restraint

_REPORTED_ROWS = 4096  # on each worker, for the training loss, which is only reported
LossType = TypeVar("LossType", bound=Loss)


class Task(NamedTuple):
    """What a booster needs beside its rows and its loss."""

    params: TreeParams
    label: str  # the column's name
    has_offsets: bool
    label_scale: LabelScale
    metric: str | None  # that the validation rows measure, in place of the loss
    threads: int


class Round(NamedTuple):
    """What a round commits. Losses are in the unit of training."""

    trees: list[PackedTree]
    training_loss: float  # the mean over some of the training rows
    validation: float | None  # the loss or the metric, over all validation rows


class Booster(ABC, Generic[LossType]):
    """One worker's margins, and the rounds that move them. To its loss, it is the `TrainingRows`."""

    def __init__(self, worker: Worker, data: BinnedRows, loss: LossType, task: Task) -> None:
        self._worker = worker
        self._data = data
        self._task = task
        self.stats = data.stats
        self.label = task.label
        self.has_offsets = task.has_offsets
        self.nearest_label = task.label_scale.nearest

        hold = worker.memory.hold
        sizes = [len(targets.labels) for targets in data.targets]
        self.size = sum(sizes)  # this worker's rows
        self._state = RowState(
            weights=hold(map(_training_weights, data.targets)),
            margins=hold(np.empty((loss.outputs, size)) for size in sizes),
            derivatives=hold(np.empty((loss.outputs, 2, size), np.float32) for size in sizes),
            packed=hold(np.empty(size, np.int64) for size in sizes),
            rows=hold(np.empty(size, np.uint32) for size in sizes),
            withheld=hold(),
        )
        self._set_margins(0.0)
        self._odds: list[Odds] = []  # one for each output; none while the derivatives are out of date
        self._loss = loss = loss.for_rows(self)
        self._builder = TreeBuilder(worker, data, self._state, loss, task.params, task.label_scale, task.threads)
        if loss.first_margin is None:
            self.base = loss.first_guess(self)
        else:
            self.base = np.full(loss.outputs, self.in_training_unit(loss.first_margin))
        self._set_margins(self.base[:, None])
        for block, initial in enumerate(data.initial_margins.drain()):
            offsets = data.targets[block].offsets
            self._state.margins[block][:] = initial if offsets is None else initial + offsets
        data.initial_margins.clear()
        self._loss = loss.at_first_guess(self)

    def restrain(self, initial: InitialForest, features: Features) -> float:
        """Have an initial model's rows hold the trees back. Return the weight that they keep, as the user gives it."""
        stats = self.stats
        weight = initial.recorded_weight(self._data.digest)
        if weight is None:
            (odds, *_), _ = self._derive(initial.rounds)
            weight = initial.estimated_rows(odds.scale.mean_hessian)
            weight *= 1.0 if self._task.params.absolute_penalties else stats.mean_weight
        if weight:
            ratio = weight / stats.mean_weight / stats.rows
            self._builder.restraint = Restraint(initial, self._data, ratio, features, self._task.params.constraints)
            for margins in self._state.margins:
                self._state.withheld.append(np.zeros(margins.shape))
        return weight

    def run_round(self, number: int) -> Round:
        """Grow the trees of round `number`, and add them to the margins."""
        if not self._odds:
            self._odds, _ = self._derive(number - 1)
        trees = [self._builder.add_tree(output, odds, number, self) for output, odds in enumerate(self._odds)]
        self._odds, (training_loss, *others) = self._derive(number)
        return Round(trees, training_loss, self._validation_figure(others) if self.stats.validation_rows else None)

    def replay(self, committed: Round) -> None:
        """Move the margins as a round of earlier workers did."""
        for output, tree in enumerate(committed.trees):
            self._builder.replay(output, tree)

    def in_training_unit(self, value: float) -> float:
        """Return a value of the label as the loss sees it."""
        return self._task.label_scale.scaled(value, 1)

    def mean_of(self, term: Callable[[Array, Array], Array]) -> float:
        """Return the weighted mean of a function of the margins and the labels."""
        with np.errstate(over="ignore", invalid="ignore"):
            pairs = zip(self._state.margins, self._data.targets, strict=True)
            return self._mean(term(margins, targets.labels) for margins, targets in pairs)

    def median_absolute_residual(self) -> float:
        """Return about the weighted median of the distances above 0 between the labels and the margins."""
        return residuals.median_size(self._worker, self._residuals(), self._state.weights)

    def mean_absolute_residual(self) -> float:
        """Return the weighted mean distance between the labels and the margins."""
        return self._mean(map(np.abs, self._residuals()))

    def derivative_sums(self, margin: float) -> tuple[float, float]:
        """Return the sums of the gradients and of the hessians, with this margin added to each row's offset."""
        self._set_margins(margin)
        self._derive(0)
        own = sum(np.array([exact_sum(values) for values in own[0]]) for own in self._state.derivatives)
        gradient, hessian = map(exact_sums.total, self._worker.all_reduce(own))
        return gradient, hessian

    def residual_quantile(self, margin: float, alpha: float) -> float:
        """Return the weighted quantile of the labels less a margin that all rows share."""
        self._set_margins(margin)
        (odds,), _ = self._derive(0)
        training = fill_bag(bagging.bag_for(self.stats, "uniform", 1.0), self._data, self._state, 0, odds, 0)
        (quantile,) = self._quantiles(np.array([[[0, count]] for count in training]), alpha)
        return float(quantile)

    def leaf_quantiles(self, leaves: Leaves, alpha: float) -> Array:
        """Return the weighted quantile of the residuals in each leaf."""
        return self._quantiles(leaves.spans, alpha)

    def leaf_clipped_means(self, leaves: Leaves, centres: Array, limit: float) -> Array:
        """Return each leaf's weighted mean of the residuals less its centre, each held within ±`limit`."""
        state = self._state
        blocks = zip(state.rows, leaves.spans, self._residuals(), state.packed, strict=True)
        return residuals.clipped_means(self._worker, blocks, centres, limit)

    @abstractmethod
    def _derive_block(self, loss: LossType, block: int) -> list[list[Array]]:
        """Write a block's unweighted derivatives. Return pairs of accumulators: of weighted losses, and of weights.

        The first pair is the training rows'. Any others go to `_validation_figure`.
        """

    def _validation_figure(self, means: list[float]) -> float:
        """Return what the validation rows measure, given the means of `_derive_block`'s further pairs."""
        return means[0]

    def _set_margins(self, values: Array | float) -> None:
        for margins, targets in zip(self._state.margins, self._data.targets, strict=True):
            margins[:] = values if targets.offsets is None else values + targets.offsets

    def _mean(self, blocks: Iterable[Array]) -> float:
        """Return the weighted mean over all workers' training rows, whose weights have a mean of 1."""
        with self._worker.phase("gradients"):
            pairs = zip(blocks, self._state.weights, strict=True)
            own = sum(exact_sum(_weighted(values, weights)) for values, weights in pairs)
        return exact_sums.total(self._worker.all_reduce(own)) / self.stats.rows

    def _derive(self, done: int) -> tuple[list[Odds], list[float]]:
        """Compute the derivatives after `done` rounds. Return their odds, and the mean losses, from one exchange."""
        loss = self._loss.for_round(done + 1, self)
        with self._worker.phase("gradients"):
            sizes, sums = self._measured_block(loss, 0)
            for block in range(1, len(self._state.rows)):
                sizes, sums = map(np.add, (sizes, sums), self._measured_block(loss, block))
        all_sizes, all_sums = counters.summed(self._worker, [sizes, sums])
        by_output = []
        for own in all_sizes:
            odds = self._builder.bag.odds_for(own)
            if odds is None:
                raise diverged(done)
            by_output.append(odds)
        return by_output, [_mean_loss(total, weight) for total, weight in all_sums]

    def _measured_block(self, loss: LossType, block: int) -> tuple[Array, Array]:
        """Compute a block's derivatives. Return the bag's `measure` of them, and the accumulators of its losses."""
        sums = self._derive_block(loss, block)
        derivatives = self._state.derivatives[block]
        weights = self._state.weights[block]
        with np.errstate(over="ignore", invalid="ignore"):
            if self._builder.restraint and not loss.scales_labels:
                # The old rows' loss is taken to be quadratic. A loss of residuals has seen the withheld steps already.
                derivatives[:, GRADIENT] += derivatives[:, HESSIAN] * self._state.withheld[block]
            if len(weights):
                derivatives *= weights
            if loss.hessian_factor != 1:
                derivatives[:, HESSIAN] *= loss.hessian_factor
        return self._builder.bag.measure(derivatives), np.array(sums)

    def _residuals(self) -> Iterator[Array]:
        """Yield each block's float32 residuals. They overwrite the gradients, which must be packed or out of date."""
        for block, (targets, own) in enumerate(zip(self._data.targets, self._state.derivatives, strict=True)):
            with self._worker.phase("gradients"), np.errstate(over="ignore"):
                np.subtract(targets.labels, self._unrestrained(block)[0], out=own[0, GRADIENT], casting="same_kind")
            yield own[0, GRADIENT]

    def _unrestrained(self, block: int) -> Array:
        """Return a block's margins with any withheld steps added."""
        margins = self._state.margins[block]
        return margins + self._state.withheld[block] if self._builder.restraint else margins

    def _quantiles(self, spans: Array, alpha: float) -> Array:
        state = self._state
        for _ in self._residuals():
            pass
        return leaves.quantiles(self._worker, state.rows, spans, state.derivatives, state.packed, alpha)


class RowBooster(Booster[RowLoss]):
    """The booster of a loss of single rows."""

    def __init__(self, worker: Worker, data: BinnedRows, loss: RowLoss, task: Task) -> None:
        self._metric = metrics.metric_for(task.metric, data.stats) if task.metric else None
        sizes = [len(targets.labels) for targets in data.targets]
        reported = np.arange(0, sum(sizes), sum(sizes) // _REPORTED_ROWS + 1)
        self._reported = [reported[(reported >= at.start) & (reported < at.stop)] - at.start for at in slices_of(sizes)]
        super().__init__(worker, data, loss, task)

    def _derive_block(self, loss: RowLoss, block: int) -> list[list[Array]]:
        targets = self._data.targets[block]
        margins = self._state.margins[block]
        learning = self._unrestrained(block) if loss.scales_labels else margins
        loss.derivatives(learning, targets.labels, self._state.derivatives[block])
        sums = [self._loss_sums(_scored(margins, targets.labels, self._state.weights[block], self._reported[block]))]
        if self.stats.validation_rows and not self._metric:
            sums.append(self._loss_sums(_held_out(margins, targets)))
        return sums

    def _loss_sums(self, rows: Scored) -> list[Array]:
        """Return exact accumulators of the weighted losses of some rows, and of their weights."""
        with np.errstate(over="ignore", invalid="ignore"):
            return [exact_sum(rows.weights * self._loss.metric(rows.scores, rows.labels)), exact_sum(rows.weights)]

    def _validation_figure(self, means: list[float]) -> float:
        if not self._metric:
            return means[0]
        blocks = map(_held_out, self._state.margins, self._data.targets)
        predicted = (rows._replace(scores=self._loss.link.inverse(rows.scores)) for rows in blocks)
        with self._worker.phase("validation"):
            return self._metric.measure(self._worker, predicted, len(self.stats.classes))


def exact_sum(values: Array) -> Array:
    """Return the exact accumulator of some values."""
    (accumulator,) = exact_sums.binned_sums(values)
    return accumulator


def _scored(margins: Array, labels: Array, weights: Array | None, rows: Array) -> Scored:
    """Return some of a block's rows. Empty weights stand for ones."""
    counted = weights[rows] if weights is not None and len(weights) else np.ones(len(rows))
    return Scored(margins.take(rows, 1), labels.take(rows), counted)


def _held_out(margins: Array, targets: Targets) -> Scored:
    return _scored(margins, targets.labels, targets.weights, np.flatnonzero(~targets.training))


def _weighted(values: Array, weights: Array) -> Array:
    """Return the values times their `_training_weights`. A validation row gives 0, even for an infinite value."""
    return np.where(weights > 0, values, 0) * weights if len(weights) else values


def _training_weights(targets: Targets) -> Array:
    """Return float32 weights, or an empty array for all ones.

    Validation rows get 0, since they must not count even towards the fixed-point scale.
    """
    weights = targets.weights
    if targets.validation is None:
        return np.empty(0, np.float32) if weights is None else weights
    return np.where(targets.validation, 0, 1 if weights is None else weights).astype(np.float32)


def _mean_loss(total: Array, weight: Array) -> float:
    return exact_sums.total(total) / exact_sums.total(weight) if weight.any() else 0.0
