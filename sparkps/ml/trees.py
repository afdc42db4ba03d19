"""Gradient-boosted tree estimators, and their models."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from pyspark.sql import DataFrame, SparkSession

from sparkps.errors import require
from sparkps.learn import formats
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.trees.losses import IDENTITY, LOSSES, Loss, loss_named
from sparkps.learn.trees.losses.custom import Custom
from sparkps.learn.trees.ranking import DEFAULT_METRIC, LambdaRank
from sparkps.learn.trees.trainer import TreeTrainer
from sparkps.ml.converters import choice, integer, number, text
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.ml.model import ClassifierModel
from sparkps.ml.params import ClassifierParams, Option
from sparkps.ml.signatures import document_params
from sparkps.ml.summaries import RankingSummary
from sparkps.ml.tree_models import BoostedModel, LeafParams, RankingModel
from sparkps.ml.tree_params import GrowthParams
from sparkps.ml.warm_start import WarmStart
from sparkps.report.summary import TrainingSummary
from sparkps.spark.fit import Fit

__all__ = [
    "GBTClassificationModel",
    "GBTClassifier",
    "GBTRanker",
    "GBTRankingModel",
    "GBTRegressionModel",
    "GBTRegressor",
]

MAX_CLASSES = 1000
_REGRESSION_LOSSES = ["squared", "absolute", "quantile", "huber", "poisson", "gamma", "tweedie"]


def _function(value: Callable[..., Any]) -> Callable[..., Any]:
    require(callable(value), "it must be a function of the margins and the labels")
    return value


class _GBTParams(GrowthParams, LeafParams):
    supportedFeatureSubsetStrategies: ClassVar[list[str]] = ["auto", "all", "onethird", "sqrt", "log2"]
    supportedImpurities: ClassVar[list[str]] = ["variance"]

    maxIter = Option(
        100, integer(0), "the number of rounds; each adds a tree, or one for each of more than two classes"
    )
    validationTol = Option(0.0, number(), "a validation loss is better if it falls by this times max(loss, 0.01)")

    def _automatic(self) -> list[str]:
        return [*super()._automatic(), "validationTol"]


class _GBTClassifierParams(_GBTParams, ClassifierParams):
    supportedLossTypes: ClassVar[list[str]] = ["logistic"]

    regLambda = Option(1.0, number(), "the L2 penalty on leaf values, at a mean weight of 1")
    lossType = Option("logistic", choice("logistic"), "logistic, which is softmax for more than two classes")


class _GBTRegressorParams(_GBTParams):
    supportedLossTypes: ClassVar[list[str]] = _REGRESSION_LOSSES

    regLambda = Option(None, number(), "the L2 penalty on leaf values, at a mean weight of 1; set by the data")
    lossType = Option("squared", choice(*_REGRESSION_LOSSES), ", ".join(_REGRESSION_LOSSES))
    quantileAlpha = Option(0.5, number(0, 1 - 1e-9, above=True), "the quantile that the quantile loss predicts")
    huberDelta = Option(None, number(above=True), "the residual beyond which the huber loss is linear; set by the data")
    variancePower = Option(1.5, number(1, 2), "of the tweedie loss: from 1, which is poisson, to 2, which is gamma")


class _GBTRankerParams(_GBTParams):
    groupCol = Option("group", text, "a column of any type; rows with the same value are ranked against each other")
    regLambda = Option(1.0, number(), "the L2 penalty on leaf values, at a mean weight of 1")
    gainType = Option("exponential", choice("exponential", "linear"), "exponential, for 2^label - 1, or linear")
    truncationLevel = Option(30, integer(1), "training orders so many of each group's best rows against all others")


@document_params()
class GBTClassificationModel(_GBTClassifierParams, BoostedModel, ClassifierModel):
    """A fitted `GBTClassifier`.

    `transform` adds each row's prediction, probabilities and margins, and with `contributionsCol` its SHAP
    values. `importances` ranks the columns, and `toDebugString` shows the trees. With more than two
    classes, each round has one tree for each class.
    """

    def evaluateEachIteration(self, dataset: DataFrame) -> list[float]:
        """Return the loss on some rows after each round. As in MLlib, it is twice the log loss.

        Args:
            dataset: Rows with the features and the label.
        """
        return [2 * loss for loss in self._losses_by_round(dataset, loss_named("logistic", self.getOrDefault))]


@document_params()
class GBTRegressionModel(_GBTRegressorParams, BoostedModel):
    """A fitted `GBTRegressor`.

    `transform` adds each row's prediction, and with `contributionsCol` its SHAP values. `importances` ranks
    the columns, and `toDebugString` shows the trees.
    """

    def evaluateEachIteration(self, dataset: DataFrame, loss: str | None = None) -> list[float]:
        """Return the mean loss on some rows after each round.

        Args:
            dataset: Rows with the features and the label.
            loss: A value of `lossType`, which by default is the model's own. "huber" needs `huberDelta`.
        """
        name = (loss or self.getOrDefault("lossType")).lower()
        measurable = [each for each in _REGRESSION_LOSSES if LOSSES[each].link in (IDENTITY, self._forest.link)]
        require(name in measurable, f"this model can be measured by {', '.join(measurable)}, not by {name!r}")
        require(name != "huber" or self.getOrDefault("huberDelta"), "set huberDelta to measure the huber loss")
        return self._losses_by_round(dataset, loss_named(name, self.getOrDefault))


@document_params()
class GBTRankingModel(_GBTRankerParams, RankingModel):
    """A fitted `GBTRanker`.

    `transform` adds each row's score as its prediction, and needs no group. Within a group, a row with a greater score
    belongs further up. Scores of different groups can't be compared.
    """


class TreeEstimator(WarmStart, SupervisedEstimator):
    """An estimator of trees, which are the same however the rows are partitioned."""

    _partition_invariant = True
    # A lone worker needs no exchange for a level, and those would take longer than so few rows do.
    _single_worker_max_bytes = 8 << 20


class RankingEstimator(TreeEstimator):
    """An estimator of trees whose workers need whole groups."""

    def _scheme(self, fit: Fit) -> str:
        return "group"

    def _summarize(self, summary: TrainingSummary, model: Any, dataset: DataFrame) -> TrainingSummary:
        return RankingSummary(summary, model, dataset)


class _GBTEstimator(_GBTParams, TreeEstimator):
    def _loss(self) -> Loss:
        raise NotImplementedError

    def _trainer(self, spec: LabelSpec) -> TreeTrainer:
        rounds = self.getOrDefault("maxIter")
        trainer = TreeTrainer(spec, self._loss(), rounds, self._tree_params(spec.features), self._early_stopping())
        return trainer.continuing(self._initial, self.getOrDefault("decay"))

    def _early_stopping(self) -> EarlyStopping:
        rule = replace(super()._early_stopping(), tolerance=self.getOrDefault("validationTol"))
        if self.isSet("validationTol") and not self.getOrDefault("earlyStoppingRounds"):
            # MLlib stops at the first round that gains too little. But its first tree is a whole step,
            # which ours take 1 / stepSize rounds to add up to, and stopping sooner would leave a nearly
            # constant model.
            return replace(rule, patience=1, lenient_rounds=math.ceil(1 / self.getOrDefault("stepSize")))
        return rule


class _RowLossEstimator(_GBTEstimator):
    customLoss = Option(None, _function, "a function (margins, labels) -> (gradients, hessians), of numpy arrays")

    def _loss(self) -> Loss:
        get = self.getOrDefault
        loss = loss_named(get("lossType"), get)
        if get("customLoss") is None:
            return loss
        has_metric = get("evalMetric") or not get("validationIndicatorCol")
        require(has_metric, "customLoss gives no value to validate by, so validationIndicatorCol needs evalMetric")
        return Custom(get("customLoss"), loss)

    def _saved(self, spark: SparkSession) -> formats.Saved:
        require(
            self.getOrDefault("customLoss") is None,
            "an estimator with customLoss can't be saved, since a save holds no code; its fitted model can be",
        )
        return super()._saved(spark)


@document_params()
class GBTClassifier(_GBTClassifierParams, _RowLossEstimator):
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
    _max_classes = MAX_CLASSES


@document_params()
class GBTRegressor(_GBTRegressorParams, _RowLossEstimator):
    """Gradient-boosted trees for the mean of a number or of a count, its median or another quantile.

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


@document_params()
class GBTRanker(_GBTRankerParams, _GBTEstimator, RankingEstimator):
    """Gradient-boosted trees that order the rows of each group, such as a query's results: LambdaMART on the NDCG.

    A label is a level of relevance, from 0. The rows may come in any order and any partitioning. `fit` returns a
    `GBTRankingModel`.

    Examples:
        >>> from sparkps.ml import GBTRanker
        >>> results = spark.range(600).selectExpr("id div 6 as query", "id % 6 as matches", "id % 6 div 2 as relevance")
        >>> model = GBTRanker(featuresCols=["matches"], labelCol="relevance", groupCol="query", maxIter=10).fit(results)
        >>> model.predict({"matches": 5}) > model.predict({"matches": 2})
        True
    """

    model_class = GBTRankingModel

    def _loss(self) -> Loss:
        get = self.getOrDefault
        require(get("groupCol"), "a ranker needs groupCol")
        return LambdaRank(get("truncationLevel"), exponential=get("gainType") == "exponential")

    def _early_stopping(self) -> EarlyStopping:
        rule = super()._early_stopping()
        return replace(rule, metric=rule.metric or DEFAULT_METRIC)
