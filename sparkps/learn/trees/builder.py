"""Building one tree from a round's derivatives: its bag of rows, its splits, and the values of its leaves."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DivergedError, require
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.trees import bagging, leaves, limits, monotone, pruning
from sparkps.learn.trees.bagging import Odds
from sparkps.learn.trees.constraints import UNCONSTRAINED, Constraints
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN, FixedPointScale
from sparkps.learn.trees.forest import NODE
from sparkps.learn.trees.grouping import Grouper, grouped_features
from sparkps.learn.trees.grower import Grower, Tree
from sparkps.learn.trees.growth_order import order_for
from sparkps.learn.trees.label_scale import LabelScale
from sparkps.learn.trees.leaves import Blocks, Leaves
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss, TrainingRows
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.restraint import Restraint
from sparkps.learn.trees.split_records import SplitParams

_WEIGHT_UNITS = 1024  # in the mean weight
# A tree's nodes, as bytes, its `Tree.routes`, and the grouping of each of its `grouped_features`.
# Under a `Restraint`, the steps that its nodes have withheld come last.
PackedTree = tuple[Array, ...]


@dataclass(frozen=True)
class TreeParams:
    """How each tree is grown. Penalties and hessians count a row of the mean weight as one row.

    With `absolute_penalties`, the given `l1`, `l2`, `min_hessian` and `min_split_loss` count in the user's own weights.
    """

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
    tree_feature_rate: float = 1.0  # XGBoost's `colsample_bytree`
    level_feature_rate: float = 1.0  # its `colsample_bylevel`
    min_split_loss: float = 0.0  # its `gamma`
    max_step: float | None = None  # its `max_delta_step`, with 0 for no limit; None: the loss's own
    min_weight_fraction: float = 0.0  # of the bag's weight, on each side of a split
    absolute_penalties: bool = False
    max_leaves: int | None = None
    depth_wise: bool = False  # whether `max_leaves` is spent level by level, and not on the greatest gains
    constraints: Constraints = UNCONSTRAINED

    def at_mean_weight(self, mean_weight: float) -> "TreeParams":
        """Return the same params for weights that have been divided by their mean."""
        if not self.absolute_penalties:
            return self
        return replace(
            self,
            l1=self.l1 / mean_weight,
            l2=self.l2 and self.l2 / mean_weight,
            min_hessian=self.min_hessian and self.min_hessian / mean_weight,
            min_split_loss=self.min_split_loss / mean_weight,
            absolute_penalties=False,
        )


class RowState(NamedTuple):
    """What a fit holds of a worker's rows beside their bins. Each list has an array for each block."""

    weights: Blocks  # float32, with 0 for validation rows; empty for all ones
    margins: Blocks  # (outputs, rows)
    derivatives: Blocks  # (outputs, 2, rows), weighted
    packed: Blocks  # one output's derivatives, in fixed point
    rows: Blocks  # the rows' numbers, in which each node is a span
    withheld: Blocks  # (outputs, rows): the sums of the steps that a `Restraint` has withheld; empty without one


class TreeBuilder:
    """A worker's side of adding a tree to the margins."""

    def __init__(
        self,
        worker: Worker,
        data: BinnedRows,
        state: RowState,
        loss: Loss,
        params: TreeParams,
        label_scale: LabelScale,
        threads: int,
    ) -> None:
        params.constraints.check(data.stats)
        params = params.at_mean_weight(data.stats.mean_weight)
        self._worker = worker
        self._data = data
        self._state = state
        self._loss = loss
        self.restraint: Restraint | None = None
        self._params = params
        self._label_scale = label_scale
        self._limits = limits.choose(data.stats, params.l2, params.min_hessian, loss.row_hessian)
        self.bag = bagging.bag_for(data.stats, params.sampling, params.row_fraction)
        max_step = loss.max_step if params.max_step is None else params.max_step
        self._max_step = label_scale.scaled(max_step or math.inf, 1)

        # Exact sums travel as int32 already.
        bits = None if params.histogram_bits == 32 else params.histogram_bits
        self._quantized = bits is not None
        self._weight_units = self._room_for_weights()
        counting = params.min_rows > 1 or (params.min_weight_fraction > 0 and self._weight_units is None)
        order = order_for(params.max_depth, params.max_leaves, params.depth_wise, data.bin_mapper.bins)
        self._features = OwnedFeatures.of(data.bin_mapper, params.constraints.by_feature(data.terms), data.wide.indices)
        self._grouper = Grouper(worker, data)
        self._grower = Grower(worker, data, self._features, order, counting, bits, threads)

    def add_tree(self, output: int, odds: Odds, number: int, training: TrainingRows) -> PackedTree:
        """Grow the tree for one output of round `number`, and add it to the margins."""
        state = self._state
        scale = odds.scale
        split_params = self._split_params(output, scale, number)
        with self._worker.phase("gradients"):
            counts = fill_bag(self.bag, self._data, state, output, odds, split_params.seed)
        if self._params.min_weight_fraction:
            split_params = split_params._replace(min_rows=self._least_count(output, odds, counts))
        groupings, crowding = self._grouper.regroup(state.rows, counts, state.packed, split_params)
        tree = self._grower.grow(state.rows, counts, state.packed, split_params, crowding, self._weight_units)
        nodes, sums, spans, routes = self._pruned(tree, output, odds, number)
        is_leaf = nodes["feature"] < 0
        in_bag = spans.compress(is_leaf, 1)
        if self._quantized:
            sums[is_leaf] = leaves.exact_sums(self._worker, state.rows, in_bag, state.packed)
        gradients = sums[:, GRADIENT] * scale.gradient
        hessians = sums[:, HESSIAN] * scale.hessian
        new_leaves = Leaves(gradients[is_leaf], hessians[is_leaf], in_bag, split_params)
        values = self._loss.leaf_values(new_leaves, training)
        if not np.isfinite(values).all():
            raise diverged(number)
        nodes["cover"] = hessians
        nodes["value"][is_leaf] = self._constrained(nodes, new_leaves, values) * self._params.step_size
        others = [groupings[feature] for feature in grouped_features(self._data, nodes)]
        withheld = None
        if self.restraint:
            withheld = nodes["value"].copy()
            taken = self.restraint.take(nodes, routes, groupings, gradients, split_params)
            nodes["value"][is_leaf] = self._constrained(nodes, new_leaves, taken)
            withheld -= nodes["value"]
            nodes, routes, withheld = self.restraint.gated(nodes, routes, withheld)
            spans = np.zeros(
                (len(spans), len(nodes), 2), np.int64
            )  # Splits may have changed, so all rows go down anew.
            others.append(withheld)
        with self._worker.phase("partition"):
            self._add(output, nodes, routes, spans, withheld)
        return nodes.view(np.uint8), routes, *others

    def replay(self, output: int, tree: PackedTree) -> None:
        """Add a tree of earlier workers to the margins."""
        state = self._state
        packed_nodes, routes, *groupings = tree
        nodes = packed_nodes.view(NODE)
        withheld = groupings.pop() if self.restraint else None
        self._grouper.write(dict(zip(grouped_features(self._data, nodes), groupings, strict=True)))
        for rows in state.rows:
            rows[:] = np.arange(len(rows))
        none_in_bag = np.zeros((len(state.rows), len(nodes), 2), np.int64)
        self._add(output, nodes, routes, none_in_bag, withheld)

    def _add(self, output: int, nodes: Array, routes: Array, spans: Array, withheld: Array | None) -> None:
        """Add a tree's values to the margins, and any steps that it has withheld to the rows' sums of those."""
        state = self._state
        values = nodes["value"].copy()
        for block, reached in enumerate(self._grower.leaves_reached(nodes, routes, spans, state.rows)):
            leaves.add_values(reached, values, state.margins[block][output])
            if withheld is not None:
                leaves.add_values(reached, np.array(withheld), state.withheld[block][output])
                state.withheld[block][output] *= self._data.code_counts.opposed[block][0]

    def _room_for_weights(self) -> Blocks | None:
        """Return an array for each block, if histograms are to count weight in place of rows."""
        params = self._params
        if not (
            params.min_weight_fraction and (self._data.stats.weighted or isinstance(self.bag, bagging.GradientBag))
        ):
            return None
        require(
            params.min_rows == 1 and not self._quantized,
            "on weighted rows, minWeightFractionPerNode isn't implemented together with minInstancesPerNode or "
            "histogramBits",
        )
        return self._worker.memory.hold(np.empty(len(rows), np.int64) for rows in self._state.rows)

    def _least_count(self, output: int, odds: Odds, in_bag: list[int]) -> int:
        """Return what each side of a split must count: so many rows, or so many weight units, which this writes."""
        state = self._state
        total = sum(in_bag) if self._weight_units is None else 0
        for block, units in enumerate(self._weight_units or ()):
            weights = self.bag.weights_of(state.derivatives[block][output], odds, state.weights[block])
            units[:] = np.clip(np.rint(weights * _WEIGHT_UNITS), 1, 2**30) if len(weights) else _WEIGHT_UNITS
            total += int(units[state.rows[block][: in_bag[block]]].sum())
        return max(self._params.min_rows, math.ceil(self._params.min_weight_fraction * self._worker.all_reduce(total)))

    def _constrained(self, nodes: Array, new_leaves: Leaves, values: Array) -> Array:
        """Return the nearest values for the leaves that obey the monotone constraints and `max_step`."""
        if self._params.constraints.is_monotone and len(nodes) > 1:
            features = self._features
            directions = features.directions[features.features.searchsorted(nodes["feature"])] * (nodes["left"] > 0)
            values = monotone.enforce(nodes, directions, new_leaves.hessians + new_leaves.params.l2, values)
        return values.clip(-self._max_step, self._max_step) if self._max_step < math.inf else values

    def _pruned(self, tree: Tree, output: int, odds: Odds, number: int) -> Tree:
        """Return the tree without the splits that gain less than `min_gain`."""
        params = self._params
        state = self._state
        if not params.min_gain:
            return tree
        least_gain = self._label_scale.scaled(params.min_gain, 2 * self._loss.gradient_power)
        least_gain /= (self._loss.mllib_factor(number) * odds.scale.gradient) ** 2
        blocks = zip(state.derivatives, state.weights, strict=True)
        weights = (self.bag.weights_of(derivatives[output], odds, own) for derivatives, own in blocks)
        return pruning.prune(self._worker, tree, state.rows, state.packed, weights, least_gain)

    def _split_params(self, output: int, scale: FixedPointScale, number: int) -> SplitParams:
        params = self._params
        split_limits = self._limits[output]
        if params.min_hessian is None:
            split_limits = self._loss.default_limits(split_limits, self._data.stats, number)
        width = max(1, self._data.stats.width)
        tree_features = _floor_of(params.tree_feature_rate, width)
        level_features = _floor_of(params.level_feature_rate, tree_features)
        # A gradient that is only a sign says nothing of the size of a step.
        steps_are_known = self._loss.gradient_power > 0 or not self._loss.scales_labels
        return SplitParams(
            gradient_unit=scale.gradient,
            hessian_unit=scale.hessian,
            l1=self._label_scale.scaled(params.l1, self._loss.gradient_power),
            l2=split_limits.l2,
            min_hessian=max(split_limits.min_hessian, scale.hessian / 2),
            min_gradient=split_limits.min_gradient,
            min_rows=params.min_rows,
            min_gain=self._label_scale.scaled(params.min_split_loss, 2 * self._loss.gradient_power),
            max_step=self._max_step if steps_are_known else math.inf,
            noise=scale.noise,
            mean_hessian=scale.mean_hessian,
            width=width,
            tree_features=tree_features,
            level_features=level_features,
            node_features=_features_tried(params.feature_subset, level_features),
            seed=seed_of(params.seed, number, output),
            quantized=self._quantized,
        )


def fill_bag(bag: bagging.Bag, data: BinnedRows, state: RowState, output: int, odds: Odds, seed: int) -> list[int]:
    """Choose each block's in-bag rows, and pack their derivatives. Return their numbers."""
    counts = []
    for block, targets in enumerate(data.targets):
        held_out = np.empty(0, bool) if targets.validation is None else targets.validation
        candidates = bagging.Candidates(state.derivatives[block][output], data.hashes[block], held_out)
        counts.append(bag.fill(candidates, odds, seed, state.packed[block], state.rows[block]))
    return counts


def diverged(number: int) -> DivergedError:
    """Return the error for a round whose numbers aren't finite."""
    return DivergedError(f"training diverged in round {number}; lower stepSize, or raise regLambda")


def _floor_of(rate: float, features: int) -> int:
    """Return a fraction of the features, rounded down to at least one. 0.29 of 100 is 29, though 0.29 is inexact."""
    return max(1, math.floor(rate * features * (1 + 1e-12)))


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
