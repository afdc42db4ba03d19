"""The Params that say how each tree is grown."""

from typing import Any

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.learn.trees.builder import TreeParams
from sparkps.ml.converters import choice, integer, number, only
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


class GrowthParams(SupervisedParams):
    """How each tree is grown. A subclass adds `regLambda`, whose default depends on the loss."""

    stepSize = Option(0.1, number(0, 1, above=True), "the fraction of each leaf's value that is kept")
    maxDepth = Option(6, integer(0, 30), "the most splits from the root to a leaf")
    maxBins = Option(255, integer(2, 256), "the most bins for a feature's values; 256 acts as 255")
    regAlpha = Option(0.0, number(), "the L1 penalty on leaf values, at a mean weight of 1")
    minInstancesPerNode = Option(1, integer(1), "the fewest rows on each side of a split")
    minChildWeight = Option(
        None, number(), "the least sum of hessians on each side of a split, at a mean weight of 1; set by the data"
    )
    minInfoGain = Option(0.0, number(), "the least fall in the variance of a node's targets, as in MLlib")
    subsamplingRate = Option(1.0, number(0, 1, above=True), "the fraction of the rows that each tree learns from")
    samplingMethod = Option(
        "uniform",
        choice("uniform", "gradient"),
        "how subsamplingRate picks rows: uniform, or gradient, which prefers large gradients and corrects for that",
    )
    featureSubsetStrategy = Option(
        "all", _strategy, "features tried at a node: all, sqrt, log2, onethird, n or a fraction"
    )
    histogramBits = Option(None, choice(8, 16, 32), "quantize pushed histograms; exact by default, and at 32")
    impurity = Option("variance", choice("variance"), "how splits are scored; only variance, as in MLlib")
    minWeightFractionPerNode = Option(0.0, only(0.0), "not implemented; see minChildWeight")
    maxMemoryInMB = ignored(256)
    cacheNodeIds = ignored(False)
    checkpointInterval = ignored(10)

    def _tree_params(self, features: Features) -> TreeParams:
        """Return these Params as the trainer takes them, for a fit on these features."""
        get = self.getOrDefault
        return TreeParams(
            step_size=get("stepSize"),
            max_depth=get("maxDepth"),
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
        )
