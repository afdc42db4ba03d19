"""One worker's side of a boosting round: derivatives, a tree for each output, and the new margins."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DivergedError
from sparkps.jit import Array
from sparkps.kernels import exact_sums
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.data.targets import Targets
from sparkps.learn.trees import bagging, counters, leaves, limits, pruning
from sparkps.learn.trees.bagging import Odds
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN, FixedPointScale
from sparkps.learn.trees.forest import NODE
from sparkps.learn.trees.grower import Grower, Tree
from sparkps.learn.trees.label_scale import LabelScale
from sparkps.learn.trees.leaves import Leaves
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss
from sparkps.learn.trees.split_records import SplitParams

_REPORTED_ROWS = 4096  # on each worker, for the training loss, which is only reported
_PackedTree = tuple[Array, Array]  # a tree's nodes, as bytes, and its `Tree.routes`


@dataclass(frozen=True)
class TreeParams:
    """How each tree is grown. Penalties and hessians count a row of the mean weight as one row."""

    step_size: float
    max_depth: int
    max_bins: int
    l1: float
    l2: float | None  # None: chosen from the data
    min_rows: int
    min_hessian: float | None  # None: chosen from the data
    min_gain: float  # as MLlib measures it
    row_fraction: float
    sampling: str  # "uniform" or "gradient"
    feature_subset: str  # MLlib's `featureSubsetStrategy`
    histogram_bits: int | None
    seed: int


class Round(NamedTuple):
    """What a round commits. Losses are in the unit of training."""

    trees: list[_PackedTree]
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
        self._params = params
        self._label_scale = label_scale
        self._limits = limits.choose(data.stats, params.l2, params.min_hessian)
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
        self._bag = bagging.bag_for(data.stats, params.sampling, params.row_fraction)
        self._odds: list[Odds] = []  # one for each output; none while the derivatives are out of date

        # Exact sums travel as int32 already.
        bits = None if params.histogram_bits == 32 else params.histogram_bits
        self._quantized = bits is not None
        counting = params.min_rows > 1
        self._grower = Grower(worker, data, params.max_depth, counting, bits, threads)
        self.base = loss.first_guess(self)
        self._set_margins(self.base[:, None])

    def run_round(self, number: int) -> Round:
        """Grow the trees of round `number`, and add them to the margins."""
        if not self._odds:
            self._odds, _, _ = self._derive(number - 1)
        trees = [self._add_tree(output, odds, number) for output, odds in enumerate(self._odds)]
        self._odds, training_loss, validation_loss = self._derive(number)
        return Round(trees, training_loss, validation_loss)

    def replay(self, committed: Round) -> None:
        """Move the margins as a round of earlier workers did."""
        for output, (packed_nodes, routes) in enumerate(committed.trees):
            nodes = packed_nodes.view(NODE)
            for rows in self._rows:
                rows[:] = np.arange(len(rows))
            none_in_bag = np.zeros((len(self._rows), len(nodes), 2), np.int64)
            self._grower.add_tree(nodes, routes, none_in_bag, self._rows, (own[output] for own in self._margins))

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
        training = self._fill(bagging.bag_for(self.stats, "uniform", 1.0), 0, odds, 0)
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
                raise _diverged(done)
            by_output.append(odds)
        training_loss, *others = (_mean_loss(total, weight) for total, weight in all_sums)
        return by_output, training_loss, others[0] if others else None

    def _derive_block(self, loss: Loss, block: int) -> tuple[Array, Array]:
        """Compute a block's derivatives. Return the bag's `measure` of them, and the accumulators of its losses."""
        labels, given_weights, validation = self._data.targets[block]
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

    def _fill(self, bag: bagging.Bag, output: int, odds: Odds, seed: int) -> list[int]:
        """Choose each block's in-bag rows, and pack their derivatives. Return their numbers."""
        counts = []
        for block, (_, _, validation) in enumerate(self._data.targets):
            held_out = np.empty(0, bool) if validation is None else validation
            candidates = bagging.Candidates(self._derivatives[block][output], self._data.hashes[block], held_out)
            counts.append(bag.fill(candidates, odds, seed, self._packed[block], self._rows[block]))
        return counts

    def _add_tree(self, output: int, odds: Odds, number: int) -> _PackedTree:
        """Grow the tree for one output of round `number`, and add it to the margins."""
        scale = odds.scale
        split_params = self._split_params(output, scale, number)
        nodes, sums, spans, routes = self._grow(output, odds, number, split_params)
        is_leaf = nodes["feature"] < 0
        in_bag = spans.compress(is_leaf, 1)
        if self._quantized:
            sums[is_leaf] = leaves.exact_sums(self._worker, self._rows, in_bag, self._packed)
        gradients = sums[:, GRADIENT] * scale.gradient
        hessians = sums[:, HESSIAN] * scale.hessian
        new_leaves = Leaves(gradients[is_leaf], hessians[is_leaf], in_bag, split_params)
        values = self._loss.leaf_values(new_leaves, self) * self._params.step_size
        if not np.isfinite(values).all():
            raise _diverged(number)
        nodes["cover"] = hessians
        nodes["value"][is_leaf] = values
        with self._worker.phase("partition"):
            self._grower.add_tree(nodes, routes, spans, self._rows, (own[output] for own in self._margins))
        return nodes.view(np.uint8), routes

    def _grow(self, output: int, odds: Odds, number: int, split_params: SplitParams) -> Tree:
        """Choose the in-bag rows, and return their tree without the splits that gain less than `min_gain`."""
        params = self._params
        with self._worker.phase("gradients"):
            in_bag = self._fill(self._bag, output, odds, split_params.seed)
        tree = self._grower.grow(self._rows, in_bag, self._packed, split_params)
        if not params.min_gain:
            return tree
        least_gain = self._label_scale.scaled(params.min_gain, 2 * self._loss.gradient_power)
        least_gain /= (self._loss.mllib_factor(number) * odds.scale.gradient) ** 2
        blocks = zip(self._derivatives, self._weights, strict=True)
        weights = (self._bag.weights_of(derivatives[output], odds, own) for derivatives, own in blocks)
        return pruning.prune(self._worker, tree, self._rows, self._packed, weights, least_gain)

    def _split_params(self, output: int, scale: FixedPointScale, number: int) -> SplitParams:
        params = self._params
        split_limits = self._limits[output]
        if params.min_hessian is None:
            split_limits = self._loss.default_limits(split_limits, self.stats, number)
        width = max(1, self.stats.width)
        return SplitParams(
            gradient_unit=scale.gradient,
            hessian_unit=scale.hessian,
            l1=self._label_scale.scaled(params.l1, self._loss.gradient_power),
            l2=split_limits.l2,
            min_hessian=max(split_limits.min_hessian, scale.hessian / 2),
            min_gradient=split_limits.min_gradient,
            min_rows=params.min_rows,
            noise=scale.noise,
            mean_hessian=scale.mean_hessian,
            width=width,
            features_tried=_features_tried(params.feature_subset, width),
            seed=seed_of(params.seed, number, output),
            quantized=self._quantized,
        )


def _training_weights(targets: Targets) -> Array:
    """Return float32 weights, or an empty array for all ones.

    Validation rows get 0, since they must not count even towards the fixed-point scale.
    """
    _, weights, validation = targets
    if validation is None:
        return np.empty(0, np.float32) if weights is None else weights
    return np.where(validation, 0, 1 if weights is None else weights).astype(np.float32)


def _features_tried(strategy: str, width: int) -> int:
    """Return how many features a node tries, by MLlib's `featureSubsetStrategy`."""
    named = {
        "auto": width,
        "all": width,
        "sqrt": math.isqrt(width - 1) + 1,
        "log2": (width - 1).bit_length(),
        "onethird": width / 3,
    }
    if strategy in named:
        count = named[strategy]
    elif strategy.isdigit():
        count = int(strategy)
    else:
        count = float(strategy) * width
    return max(1, min(width, math.ceil(count)))


def _exact_sum(values: Array) -> Array:
    (accumulator,) = exact_sums.binned_sums(values)
    return accumulator


def _mean_loss(total: Array, weight: Array) -> float:
    return exact_sums.total(total) / exact_sums.total(weight) if weight.any() else 0.0


def _diverged(number: int) -> DivergedError:
    return DivergedError(f"training diverged in round {number}; lower stepSize, or raise regLambda")
