"""One worker's side of a boosting round: derivatives, a tree for each output, and the new margins."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DivergedError
from sparkps.jit import Array
from sparkps.kernels import exact_sums
from sparkps.kernels.keys import seed_of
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
        self.labels, weights, validation = data.targets

        size = len(self.labels)
        self._validation_rows = np.empty(0, np.int64) if validation is None else np.flatnonzero(validation)
        self._weights = _training_weights(weights, validation)
        self._reported = np.arange(0, size, size // _REPORTED_ROWS + 1)
        self._margins = np.zeros((loss.outputs, size))
        self._derivatives = np.empty((loss.outputs, 2, size), np.float32)
        self._bag = bagging.bag_for(data, params.sampling, params.row_fraction)
        self._odds: list[Odds] = []  # one for each output; none while the derivatives are out of date
        self._packed = np.empty(size, np.int64)
        self._rows = np.empty(size, np.uint32)  # row numbers, in which each node of a tree is a span
        self._spare = np.empty(size, np.uint32)

        # Exact sums travel as int32 already.
        bits = None if params.histogram_bits == 32 else params.histogram_bits
        self._quantized = bits is not None
        counting = params.min_rows > 1
        self._grower = Grower(worker, data.bins, data.bin_mapper, params.max_depth, counting, bits, threads)
        self.base = loss.first_guess(self)
        self._margins[:] = self.base[:, None]

    def run_round(self, number: int) -> Round:
        """Grow the trees of round `number`, and add them to the margins."""
        if not self._odds:
            self._odds, _, _ = self._derive(number - 1)
        trees = [self._add_tree(output, odds, number) for output, odds in enumerate(self._odds)]
        self._odds, training_loss, validation_loss = self._derive(number)
        return Round(trees, training_loss, validation_loss)

    def replay(self, committed: Round) -> None:
        """Move the margins as a round of earlier workers did."""
        for margins, (packed_nodes, routes) in zip(self._margins, committed.trees, strict=True):
            nodes = packed_nodes.view(NODE)
            self._rows[:] = np.arange(len(self._rows))
            none_in_bag = np.zeros((len(nodes), 2), np.int64)
            self._grower.add_tree(nodes, routes, none_in_bag, self._rows, self._spare, margins)

    def mean(self, values: Array) -> float:
        """Return the weighted mean over all workers' training rows, whose weights have a mean of 1."""
        with self._worker.phase("gradients"):
            own = _exact_sum(values * self._weights if len(self._weights) else values)
        return exact_sums.total(self._worker.all_reduce(own)) / self.stats.rows

    def mean_absolute_residual(self) -> float:
        """Return the weighted mean distance between the labels and the margins."""
        with self._worker.phase("gradients"):
            residuals = self._residuals()
            sizes = np.abs(residuals, out=residuals)
        return self.mean(sizes)

    def newton_step(self, margin: float) -> float:
        """Return the step that Newton's method takes from a margin that all rows share."""
        self._margins[:] = margin
        self._derive(0)
        own = np.array([_exact_sum(values) for values in self._derivatives[0]])
        gradient, hessian = map(exact_sums.total, self._worker.all_reduce(own))
        return -gradient / hessian

    def residual_quantile(self, margin: float, alpha: float) -> float:
        """Return the weighted quantile of the labels less a margin that all rows share."""
        self._margins[:] = margin
        (odds,), _, _ = self._derive(0)
        all_rows = bagging.bag_for(self._data, "uniform", 1.0)
        training = all_rows.fill(self._derivatives[0], odds, 0, self._packed, self._rows)
        (quantile,) = self._quantiles(np.array([[0, training]]), alpha)
        return float(quantile)

    def leaf_quantiles(self, leaves: Leaves, alpha: float) -> Array:
        """Return the weighted quantile of the residuals in each leaf."""
        return self._quantiles(leaves.spans, alpha)

    def _derive(self, done: int) -> tuple[list[Odds], float, float | None]:
        """Compute the derivatives after `done` rounds. Return their odds, and the training and validation losses.

        All of those take one exchange.
        """
        loss = self._loss.for_round(done + 1, self)
        with self._worker.phase("gradients"):
            loss.derivatives(self._margins, self.labels, self._derivatives)
            if len(self._weights):
                with np.errstate(over="ignore", invalid="ignore"):
                    self._derivatives *= self._weights
            sizes = self._bag.measure(self._derivatives)
            sums = [self._loss_sums(self._reported, self._weights)]
            if self.stats.validation_rows:
                sums.append(self._loss_sums(self._validation_rows, self._data.targets.weights))
        all_sizes, all_sums = counters.summed(self._worker, [sizes, np.array(sums)])
        by_output = []
        for own in all_sizes:
            odds = self._bag.odds_for(own)
            if odds is None:
                raise _diverged(done)
            by_output.append(odds)
        training_loss, *others = (_mean_loss(total, weight) for total, weight in all_sums)
        return by_output, training_loss, others[0] if others else None

    def _loss_sums(self, rows: Array, weights: Array | None) -> list[Array]:
        """Return exact accumulators of these rows' weighted losses, and of their weights."""
        counted = weights[rows] if weights is not None and len(weights) else np.ones(len(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self._loss.metric(self._margins.take(rows, 1), self.labels.take(rows))
            return [_exact_sum(counted * losses), _exact_sum(counted)]

    def _residuals(self) -> Array:
        """Return the float32 residuals. They overwrite the gradients, which must be packed or out of date."""
        gradients = self._derivatives[0, GRADIENT]
        with np.errstate(over="ignore"):
            return np.subtract(self.labels, self._margins[0], out=gradients, casting="same_kind")

    def _quantiles(self, spans: Array, alpha: float) -> Array:
        return leaves.quantiles(self._worker, self._rows, spans, self._residuals(), self._packed, alpha)

    def _add_tree(self, output: int, odds: Odds, number: int) -> _PackedTree:
        """Grow the tree for one output of round `number`, and add it to the margins."""
        scale = odds.scale
        split_params = self._split_params(output, scale, number)
        nodes, sums, spans, routes = self._grow(output, odds, number, split_params)
        is_leaf = nodes["feature"] < 0
        in_bag = spans[is_leaf]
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
            self._grower.add_tree(nodes, routes, spans, self._rows, self._spare, self._margins[output])
        return nodes.view(np.uint8), routes

    def _grow(self, output: int, odds: Odds, number: int, split_params: SplitParams) -> Tree:
        """Choose the in-bag rows, and return their tree without the splits that gain less than `min_gain`."""
        params = self._params
        derivatives = self._derivatives[output]
        with self._worker.phase("gradients"):
            in_bag = self._bag.fill(derivatives, odds, split_params.seed, self._packed, self._rows)
        tree = self._grower.grow(self._rows[:in_bag], self._spare, self._packed, split_params)
        if not params.min_gain:
            return tree
        least_gain = self._label_scale.scaled(params.min_gain, 2 * self._loss.gradient_power)
        least_gain /= (self._loss.mllib_factor(number) * odds.scale.gradient) ** 2
        weights = self._bag.weights_of(derivatives, odds, self._weights)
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


def _training_weights(weights: Array | None, validation: Array | None) -> Array:
    """Return float32 weights, or an empty array for all ones.

    Validation rows get 0, since they must not count even towards the fixed-point scale.
    """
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
