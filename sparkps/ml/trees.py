"""Gradient-boosted tree estimators, and their models."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import SparseVector, VectorUDT
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkps.errors import require
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees import inspection
from sparkps.learn.trees.booster import TreeParams
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import loss_named
from sparkps.learn.trees.trainer import EarlyStopping, TreeTrainer
from sparkps.ml.converters import choice, integer, number, only, text
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.ml.model import ClassifierModel, Outputs, SupervisedModel
from sparkps.ml.params import ClassifierParams, Option, SupervisedParams, ignored
from sparkps.ml.signatures import document_params
from sparkps.spark.data.udfs import as_lists, batch_column

__all__ = ["GBTClassificationModel", "GBTClassifier", "GBTRegressionModel", "GBTRegressor"]

_DENSE_CONTRIBUTIONS = 2048  # the most that a dense vector holds
_PATIENCE = 10  # rounds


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


class _GBTParams(SupervisedParams):
    maxIter = Option(
        100, integer(0), "the number of rounds; each adds a tree, or one for each of more than two classes"
    )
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
    validationIndicatorCol = Option(None, text, "a boolean column; rows where it is true only decide when to stop")
    earlyStoppingRounds = Option(
        None,
        integer(1),
        "stop after this many rounds without a better validation loss: 10, or 1 if validationTol is set",
    )
    validationTol = Option(0.0, number(), "a validation loss is better if it falls by this times max(loss, 0.01)")
    contributionsCol = Option(None, text, "an output column of SHAP values: one for each feature, then the bias")
    impurity = Option("variance", choice("variance"), "how splits are scored; only variance, as in MLlib")
    leafCol = Option("", only(""), "not implemented")
    minWeightFractionPerNode = Option(0.0, only(0.0), "not implemented; see minChildWeight")
    maxMemoryInMB = ignored(256)
    cacheNodeIds = ignored(False)
    checkpointInterval = ignored(10)

    def _automatic(self) -> list[str]:
        return ["validationTol"]


class _GBTClassifierParams(_GBTParams, ClassifierParams):
    regLambda = Option(1.0, number(), "the L2 penalty on leaf values, at a mean weight of 1")
    lossType = Option("logistic", choice("logistic"), "logistic, which is softmax for more than two classes")


class _GBTRegressorParams(_GBTParams):
    regLambda = Option(None, number(), "the L2 penalty on leaf values, at a mean weight of 1: 5, or less for few rows")
    lossType = Option("squared", choice("squared", "absolute", "quantile"), "squared, absolute or quantile")
    quantileAlpha = Option(0.5, number(0, 1 - 1e-9, above=True), "the quantile that the quantile loss predicts")


class _GBTModel(SupervisedModel):
    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numTrees={self.getNumTrees}, numFeatures={self.numFeatures}"

    @property
    def getNumTrees(self) -> int:
        """The number of trees. It is a property, as in pyspark.ml."""
        return len(self._forest.roots)

    @property
    def totalNumNodes(self) -> int:
        """The number of splits and leaves in all trees."""
        return len(self._forest.nodes)

    @property
    def featureImportances(self) -> SparseVector:
        """Each feature's fraction of the gain of all splits."""
        return SparseVector(self.numFeatures, self._forest.used, inspection.importances(self._forest))

    @property
    def importances(self) -> dict[str, float]:
        """`featureImportances` by column name, greatest first. A vector's slots are listed only if they are used."""
        features = self.predictor().features
        fractions = dict.fromkeys(features.names if features.vector is None else (), 0.0)
        fractions |= zip(self._forest.used.tolist(), inspection.importances(self._forest).tolist(), strict=True)
        greatest_first = sorted(fractions, key=lambda feature: -fractions[feature])
        return {features.name(feature): fractions[feature] for feature in greatest_first}

    @property
    def toDebugString(self) -> str:
        """All trees as text, with thresholds and categories in the columns' own values."""
        predictor = self.predictor()
        lines = inspection.debug_lines(self._forest, predictor.features, list(predictor.learned))
        return "\n".join([repr(self), *lines, ""])

    @property
    def _forest(self) -> Forest:
        assert isinstance(self.trained.scorer, Forest)
        return self.trained.scorer

    def _explanations(self, predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Outputs:
        if not self.getOrDefault("contributionsCol"):
            return {}
        features = replace(predictor.features, nominal={})
        size = predictor.scorer.outputs * (self.numFeatures + 1)
        require(size < 2**31, f"a vector can't hold {size:,} contributions")

        def dense(batch: pa.RecordBatch) -> pa.Array:
            return as_lists(scorer.value.contributions(batch, features).toarray())

        def sparse(batch: pa.RecordBatch) -> pa.Array:
            matrix = scorer.value.contributions(batch, features)
            bounds = matrix.indptr.astype(np.int32)
            indices = pa.ListArray.from_arrays(bounds, matrix.indices.astype(np.int32))
            values = pa.ListArray.from_arrays(bounds, matrix.data)
            return pa.StructArray.from_arrays([indices, values], ["indices", "values"])

        if size <= _DENSE_CONTRIBUTIONS:
            return {"contributionsCol": (array_to_vector(batch_column(dense, inputs, "array<double>")), {})}
        # Parsing is the one way that SQL has to make a sparse vector.
        parts = batch_column(sparse, inputs, "indices array<int>, values array<double>")
        parts = parts.withField("type", F.lit(0)).withField("size", F.lit(size))
        vector = F.from_json(F.to_json(F.struct(parts.alias("v"))), StructType().add("v", VectorUDT()))["v"]
        return {"contributionsCol": (vector, {})}


@document_params()
class GBTClassificationModel(_GBTClassifierParams, _GBTModel, ClassifierModel):
    """A fitted `GBTClassifier`.

    `transform` adds each row's prediction, probabilities and margins, and with `contributionsCol` its SHAP
    values. `importances` ranks the columns, and `toDebugString` shows the trees. With more than two
    classes, each round has one tree for each class.
    """


@document_params()
class GBTRegressionModel(_GBTRegressorParams, _GBTModel):
    """A fitted `GBTRegressor`.

    `transform` adds each row's prediction, and with `contributionsCol` its SHAP values. `importances` ranks
    the columns, and `toDebugString` shows the trees.
    """


class _GBTEstimator(SupervisedEstimator):
    _partition_invariant = True
    # A lone worker needs no exchange for a level, and those would take longer than so few rows do.
    _single_worker_max_bytes = 8 << 20

    def _trainer(self, spec: LabelSpec) -> TreeTrainer:
        get = self.getOrDefault
        params = TreeParams(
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
        return TreeTrainer(spec, loss_named(get("lossType"), get), get("maxIter"), params, self._early_stopping())

    def _early_stopping(self) -> EarlyStopping:
        patience = self.getOrDefault("earlyStoppingRounds")
        tolerance = self.getOrDefault("validationTol")
        if self.isSet("validationTol") and patience is None:
            # MLlib stops at the first round that gains too little. But its first tree is a whole step,
            # which ours take 1 / stepSize rounds to add up to, and stopping sooner would leave a nearly
            # constant model.
            return EarlyStopping(1, tolerance, lenient_rounds=math.ceil(1 / self.getOrDefault("stepSize")))
        return EarlyStopping(patience or _PATIENCE, tolerance, lenient_rounds=0)


@document_params()
class GBTClassifier(_GBTClassifierParams, _GBTEstimator):
    """Gradient-boosted trees for two or more classes, grown from histograms with second-order steps.

    It takes the place of `pyspark.ml.classification.GBTClassifier`. It also learns from raw columns, with
    strings and missing values as they are, and from labels of any type. Unless `histogramBits` is 8 or 16,
    the trees are the same for any number of workers. `fit` returns a `GBTClassificationModel`.

    Examples:
        >>> from sparkps.ml import GBTClassifier
        >>> flights = spark.range(960).selectExpr("id % 24 as hour", "if(id % 24 > 17, 'late', 'on time') as arrival")
        >>> model = GBTClassifier(featuresCols=["hour"], labelCol="arrival", maxIter=20).fit(flights)
        >>> model.predictLabel({"hour": 20})
        'late'
        >>> model.getNumTrees
        20
    """

    model_class = GBTClassificationModel
    _max_classes = 1000


@document_params()
class GBTRegressor(_GBTRegressorParams, _GBTEstimator):
    """Gradient-boosted trees for the mean of a number, its median or another quantile.

    It takes the place of `pyspark.ml.regression.GBTRegressor`. It also learns from raw columns, with
    strings and missing values as they are. Unless `histogramBits` is 8 or 16, the trees are the same for
    any number of workers. `fit` returns a `GBTRegressionModel`.

    Examples:
        >>> from sparkps.ml import GBTRegressor
        >>> flats = spark.range(1000).selectExpr("id % 5 as rooms", "500 + 100 * (id % 5) as rent")
        >>> model = GBTRegressor(featuresCols=["rooms"], labelCol="rent", maxIter=20, stepSize=0.5).fit(flats)
        >>> round(model.predict({"rooms": 3}))
        800
        >>> model.importances
        {'rooms': 1.0}
    """

    model_class = GBTRegressionModel
