"""The Params that say how each tree is grown."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.learn.trees.builder import TreeParams
from sparkps.learn.trees.constraints import Constraints
from sparkps.ml.converters import choice, integer, number
from sparkps.ml.params import Option, SupervisedParams, ignored


def _strategy(value: Any) -> str:
    strategy = str(value).lower()
    if strategy.isdigit():
        valid = int(strategy) > 0
    elif strategy.replace(".", "", 1).isdigit():
        valid = 0 < float(strategy) <= 1
    else:
        valid = strategy in ("auto", "all", "sqrt", "log2", "onethird")
    require(valid, "it must be all, sqrt, log2, onethird, a number of features, or a fraction in (0, 1]")
    return strategy


def _feature_key(value: Any) -> str | int:
    """Convert a feature's name, or its slot's number."""
    if isinstance(value, str):
        return str(value)
    is_slot = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
    require(is_slot, f"{value!r} is neither a name nor the number of a slot")
    return int(value)


def _directions(value: dict[Any, int]) -> dict[str | int, int]:
    require(isinstance(value, Mapping), "it must be a dict of 1, -1 or 0 by a column's name or a slot")
    for key, direction in value.items():
        require(direction in (1, -1, 0), f"{key!r} must have 1, -1 or 0")
    return {_feature_key(key): int(direction) for key, direction in value.items()}


def _feature_lists(value: Sequence[Sequence[str | int]]) -> list[list[str | int]]:
    are_lists = not isinstance(value, str) and not any(isinstance(listed, str | Integral) for listed in value)
    require(are_lists, "it must be a list of lists of columns' names or slots")
    return [[_feature_key(key) for key in listed] for listed in value]


class GrowthParams(SupervisedParams):
    """How each tree is grown. A subclass adds `regLambda`, whose default depends on the loss."""

    stepSize = Option(0.1, number(0, 1, above=True), "the fraction of each leaf's value that is kept")
    maxDepth = Option(6, integer(0, 30), "the most splits from the root to a leaf; with maxLeaves, only if it is set")
    maxLeaves = Option(None, integer(2, 1 << 17), "the most leaves of a tree, which then grows where it gains most")
    maxBins = Option(255, integer(2), "the most bins for a feature; more act as 255, and categories needn't fit")
    regAlpha = Option(0.0, number(), "the L1 penalty on leaf values, at a mean weight of 1")
    minInstancesPerNode = Option(1, integer(1), "the fewest rows on each side of a split")
    minChildWeight = Option(
        None, number(), "the least sum of hessians on each side of a split, at a mean weight of 1; set by the data"
    )
    minInfoGain = Option(0.0, number(), "the least fall in the variance of a node's targets, as in MLlib")
    minSplitLoss = Option(0.0, number(), "the least gain of a split, at a mean weight of 1; XGBoost's gamma")
    maxDeltaStep = Option(
        None, number(), "the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the loss"
    )
    subsamplingRate = Option(1.0, number(0, 1, above=True), "the fraction of the rows that each tree learns from")
    samplingMethod = Option(
        "uniform",
        choice("uniform", "gradient"),
        "how subsamplingRate picks rows: uniform, or gradient, which prefers large gradients and corrects for that",
    )
    featureSubsetStrategy = Option(
        "all", _strategy, "features tried at a node: all, sqrt, log2, onethird, n or a fraction"
    )
    featureSubsetRateByTree = Option(1.0, number(0, 1, above=True), "the fraction of the features that a tree may use")
    featureSubsetRateByLevel = Option(
        1.0, number(0, 1, above=True), "the fraction of a tree's features that its nodes of one depth may use"
    )
    monotoneConstraints = Option(
        None, _directions, "by column name or slot: 1 if predictions may only rise with it, -1 if they may only fall"
    )
    interactionConstraints = Option(
        None, _feature_lists, "lists of column names or slots; the splits above a leaf use the features of one list"
    )
    histogramBits = Option(None, choice(8, 16, 32), "quantize pushed histograms; exact by default, and at 32")
    impurity = Option("variance", choice("variance"), "how splits are scored; only variance, as in MLlib")
    minWeightFractionPerNode = Option(0.0, number(0, 0.5), "the least fraction of all weight on each side of a split")
    maxMemoryInMB = ignored(256)
    cacheNodeIds = ignored(False)
    checkpointInterval = ignored(10)

    def _tree_params(self, features: Features) -> TreeParams:
        """Return these Params as the trainer takes them, for a fit on these features."""
        get = self.getOrDefault
        max_leaves = get("maxLeaves")
        any_depth = max_leaves is not None and not self.isSet("maxDepth")
        return TreeParams(
            step_size=get("stepSize"),
            max_depth=max_leaves - 1 if any_depth else get("maxDepth"),
            max_bins=get("maxBins"),
            l1=get("regAlpha"),
            l2=get("regLambda"),
            min_rows=get("minInstancesPerNode"),
            min_hessian=get("minChildWeight"),
            min_gain=get("minInfoGain"),
            row_fraction=get("subsamplingRate"),
            sampling=get("samplingMethod"),
            feature_subset=get("featureSubsetStrategy"),
            histogram_bits=get("histogramBits"),
            seed=get("seed"),
            tree_feature_rate=get("featureSubsetRateByTree"),
            level_feature_rate=get("featureSubsetRateByLevel"),
            min_split_loss=get("minSplitLoss"),
            max_step=get("maxDeltaStep"),
            min_weight_fraction=get("minWeightFractionPerNode"),
            max_leaves=max_leaves,
            constraints=Constraints.of(features, get("monotoneConstraints") or {}, get("interactionConstraints") or []),
        )
