"""Gradient-boosted tree estimators, and their models."""

import math
from dataclasses import replace

from pyspark.ml.linalg import SparseVector

from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.trees import inspection
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import loss_named
from sparkps.learn.trees.trainer import TreeTrainer
from sparkps.ml.converters import choice, integer, number, only
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.ml.model import ClassifierModel, SupervisedModel
from sparkps.ml.params import ClassifierParams, Option
from sparkps.ml.signatures import document_params
from sparkps.ml.tree_params import GrowthParams

__all__ = ["GBTClassificationModel", "GBTClassifier", "GBTRegressionModel", "GBTRegressor"]


class _GBTParams(GrowthParams):
    maxIter = Option(
        100, integer(0), "the number of rounds; each adds a tree, or one for each of more than two classes"
    )
    validationTol = Option(0.0, number(), "a validation loss is better if it falls by this times max(loss, 0.01)")
    leafCol = Option("", only(""), "not implemented")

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


class _GBTEstimator(_GBTParams, SupervisedEstimator):
    _partition_invariant = True
    # A lone worker needs no exchange for a level, and those would take longer than so few rows do.
    _single_worker_max_bytes = 8 << 20

    def _trainer(self, spec: LabelSpec) -> TreeTrainer:
        get = self.getOrDefault
        params = self._tree_params(spec.features)
        return TreeTrainer(spec, loss_named(get("lossType"), get), get("maxIter"), params, self._early_stopping())

    def _early_stopping(self) -> EarlyStopping:
        rule = replace(super()._early_stopping(), tolerance=self.getOrDefault("validationTol"))
        if self.isSet("validationTol") and not self.getOrDefault("earlyStoppingRounds"):
            # MLlib stops at the first round that gains too little. But its first tree is a whole step,
            # which ours take 1 / stepSize rounds to add up to, and stopping sooner would leave a nearly
            # constant model.
            return replace(rule, patience=1, lenient_rounds=math.ceil(1 / self.getOrDefault("stepSize")))
        return rule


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
