"""xgboost.spark's estimators: from XGBoost's arguments to a fit of our trees."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pyspark.sql import DataFrame

from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.learn import metrics
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.trees.builder import TreeParams
from sparkps.learn.trees.losses import IDENTITY, Loss, loss_named
from sparkps.learn.trees.losses.classes import Logistic
from sparkps.learn.trees.losses.custom import Custom
from sparkps.learn.trees.ranking import LambdaRank
from sparkps.learn.trees.trainer import TreeTrainer
from sparkps.ml.converters import number
from sparkps.ml.params import Option
from sparkps.ml.signatures import document_params
from sparkps.ml.tree_params import GrowthParams
from sparkps.ml.trees import MAX_CLASSES, RankingEstimator, TreeEstimator
from sparkps.ml.xgboost.models import BoosterView, SparkXGBClassifierModel, SparkXGBRankerModel, SparkXGBRegressorModel
from sparkps.ml.xgboost.params import XGBClassifierParams, XGBParams, XGBRankerParams, XGBRegressorParams

Self = TypeVar("Self", bound="_XGBEstimator")

_GROWTH = {  # XGBoost's names for the Params of our own estimators that mean the same
    "learning_rate": "stepSize",
    "max_bin": "maxBins",
    "min_child_weight": "minChildWeight",
    "gamma": "minSplitLoss",
    "reg_lambda": "regLambda",
    "reg_alpha": "regAlpha",
    "subsample": "subsamplingRate",
    "colsample_bytree": "featureSubsetRateByTree",
    "colsample_bylevel": "featureSubsetRateByLevel",
    "interaction_constraints": "interactionConstraints",
    "seed": "seed",
}
_METRICS = {
    "auc": "areaUnderROC",
    "aucpr": "areaUnderPR",
    "logloss": "logLoss",
    "mlogloss": "logLoss",
    "error": "accuracy",
    "merror": "accuracy",
    "rmse": "rmse",
    "mae": "mae",
}
_LOSS_TYPES = {
    "reg:absoluteerror": "absolute",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
}
_DEEPEST = 30
_COUNT_STEP = 0.7  # the default `max_delta_step` of count:poisson


class _Growth(GrowthParams):
    """Our own estimators' Params of growth, to which XGBoost's arguments are translated."""

    regLambda = Option(1.0, number(), "the L2 penalty on leaf values")

    def for_features(self, features: Features) -> TreeParams:
        """Return the Params as the trainer takes them."""
        return self._tree_params(features)


class _XGBEstimator(XGBParams, TreeEstimator):
    def setParams(self: Self, **params: Any) -> Self:
        """Set Params by XGBoost's names or by ours, and return this object. None unsets one."""
        for name in ("xgb_model", "initialModel"):
            if isinstance(params.get(name), BoosterView):
                params[name] = params[name].model
        return super().setParams(**params)

    def _loss(self) -> Loss:
        """Return the objective as one of our losses, with XGBoost's hessians."""
        raise NotImplementedError

    def _margin_of(self, score: float) -> float:
        """Return the margin that a `base_score` stands for."""
        return score

    def _max_step(self) -> float:
        return self.getOrDefault("max_delta_step") or 0.0

    def _metrics(self) -> dict[str, str | None]:
        """Return our metric for each of XGBoost's. None stands for the loss itself."""
        return dict(_METRICS)

    def _trainer(self, spec: LabelSpec) -> TreeTrainer:
        get = self.getOrDefault
        spec = replace(spec, features=self._features(spec.features))
        loss = self._loss()
        if get("offsetCol"):  # A base margin takes the place of the base score.
            loss = replace(loss, first_margin=0.0)
        elif get("base_score") is not None:
            loss = replace(loss, first_margin=self._margin_of(get("base_score")))
        trainer = TreeTrainer(spec, loss, get("n_estimators"), self._tree_params(spec.features), self._early_stopping())
        return trainer.continuing(self._initial, get("decay"))

    def _fit(self, dataset: DataFrame) -> Any:
        model = super()._fit(dataset)
        best = model.summary.bestIteration
        if best and self.getOrDefault("earlyStoppingRounds"):
            rule = self._early_stopping()
            score = model.summary.history[rule.curve][best - 1]
            is_error = self.getOrDefault("eval_metric") in ("error", "merror")
            model.setParams(bestScore=1 - score if is_error else score)
        return model

    def _features(self, features: Features) -> Features:
        """Return the features as XGBoost sees them: only `feature_types` makes numbers categories."""
        get = self.getOrDefault
        for name in ("feature_types", "feature_names"):
            fits = not (get(name) and features.width) or len(get(name)) == features.reported
            require(fits, f"{name} must have one for each of the {features.reported} features")
        amounts = features.of_form(Form.AMOUNTS)
        require(get("missing") is None or not amounts, "missing can't be set for maps, or for vectors among columns")
        others = {*features.text, *features.kinds}
        marked = [i for i, kind in enumerate(get("feature_types") or ()) if kind == "c" and i not in others]
        nominal = {feature: features.nominal.get(feature, []) for feature in marked}
        return replace(features, nominal=nominal, missing=get("missing"))

    def _tree_params(self, features: Features) -> TreeParams:
        get = self.getOrDefault
        directions = get("monotone_constraints")
        limited = get("max_leaves") > 0
        own = _Growth(
            **{ours: get(theirs) for theirs, ours in _GROWTH.items()},
            maxDepth=get("max_depth") or (None if limited else _DEEPEST),
            maxLeaves=get("max_leaves") or None,
            maxDeltaStep=self._max_step(),
            samplingMethod="uniform" if get("sampling_method") == "uniform" else "gradient",
            featureSubsetStrategy=np.format_float_positional(get("colsample_bynode"), trim="0"),
            monotoneConstraints=dict(enumerate(directions)) if isinstance(directions, list) else directions,
        )
        named = replace(features, names=features.names | dict(enumerate(get("feature_names") or ())))
        return replace(own.for_features(named), absolute_penalties=True, depth_wise=get("grow_policy") == "depthwise")

    def _early_stopping(self) -> EarlyStopping:
        get = self.getOrDefault
        patience = get("earlyStoppingRounds")
        require(not patience or get("validationIndicatorCol"), "early_stopping_rounds needs validation_indicator_col")
        given = get("eval_metric")
        known = self._metrics()
        metric = get("evalMetric") or known.get(given)
        if given and metrics.ndcg_depth(given):
            metric = given
        elif given and given not in known and patience:
            raise ArgumentError(f"sparkps doesn't implement eval_metric={given!r} here; it has {', '.join(known)}")
        if not get("validationIndicatorCol"):
            metric = None
        return EarlyStopping(patience or get("n_estimators") + 1, metric, keeps_best=bool(patience))


@document_params()
class SparkXGBClassifier(XGBClassifierParams, _XGBEstimator):
    """It takes the place of `xgboost.spark.SparkXGBClassifier`, whose names for the columns' Params work too.

    Examples:
        >>> from sparkps.ml.xgboost import SparkXGBClassifier
        >>> flights = spark.range(960).selectExpr("id % 24 as hour", "int(id % 24 > 17) as late")
        >>> model = SparkXGBClassifier(features_col=["hour"], label_col="late", n_estimators=5).fit(flights)
        >>> model.get_feature_importances()
        {'hour': 5.0}
    """

    model_class = SparkXGBClassifierModel

    @property
    def _max_classes(self) -> int:
        is_binary = self.getOrDefault("objective") == "binary:logistic" or self.getOrDefault("scale_pos_weight") != 1
        return 2 if is_binary else MAX_CLASSES

    def _loss(self) -> Loss:
        return Logistic(softmax_factor=2.0)

    def _margin_of(self, score: float) -> float:
        require(0 < score < 1, "base_score must be between 0 and 1")
        return math.log(score / (1 - score))

    def _trainer(self, spec: LabelSpec) -> TreeTrainer:
        factor = self.getOrDefault("scale_pos_weight")
        if factor != 1:
            require(spec.class_weight is None, "set scale_pos_weight or classWeight, not both")
            positive = 1 if spec.positive_label is None else spec.positive_label
            spec = replace(spec, class_weight={positive: factor}, weighs_validation=False)
        return super()._trainer(spec)


@document_params()
class SparkXGBRegressor(XGBRegressorParams, _XGBEstimator):
    """It takes the place of `xgboost.spark.SparkXGBRegressor`, whose names for the columns' Params work too."""

    model_class = SparkXGBRegressorModel

    def _loss(self) -> Loss:
        get = self.getOrDefault
        objective = get("objective")
        require(objective != "reg:quantileerror" or get("quantile_alpha"), "reg:quantileerror needs quantile_alpha")
        values = {"quantileAlpha": get("quantile_alpha"), "variancePower": get("tweedie_variance_power")}
        loss = loss_named(_LOSS_TYPES.get(objective, "squared"), values.get)
        if objective == "reg:pseudohubererror":
            return Custom(partial(_pseudo_huber, get("huber_slope")), loss)
        return replace(loss, hessian_factor=math.exp(self._max_step())) if objective == "count:poisson" else loss

    def _margin_of(self, score: float) -> float:
        if self._loss().link == IDENTITY:
            return score
        require(score > 0, f"with {self.getOrDefault('objective')}, base_score must be above 0")
        return math.log(score)

    def _max_step(self) -> float:
        is_default = self.getOrDefault("objective") == "count:poisson" and self.getOrDefault("max_delta_step") is None
        return _COUNT_STEP if is_default else super()._max_step()

    def _metrics(self) -> dict[str, str | None]:
        own_names = {
            "count:poisson": ["poisson-nloglik"],
            "reg:gamma": ["gamma-nloglik", "gamma-deviance"],
            "reg:tweedie": [f"tweedie-nloglik@{self.getOrDefault('tweedie_variance_power'):g}"],
            "reg:quantileerror": ["quantile"],
        }.get(self.getOrDefault("objective"), [])
        return {"rmse": "rmse", "mae": "mae"} | dict.fromkeys(own_names)

    def _early_stopping(self) -> EarlyStopping:
        rule = super()._early_stopping()
        objective = self.getOrDefault("objective")
        if objective == "reg:pseudohubererror" and rule.keeps_best:
            require(rule.metric, "with reg:pseudohubererror, early stopping needs eval_metric 'rmse' or 'mae'")
        return rule if objective in _LOSS_TYPES else replace(rule, metric=rule.metric or "rmse")


@document_params()
class SparkXGBRanker(XGBRankerParams, _XGBEstimator, RankingEstimator):
    """It takes the place of `xgboost.spark.SparkXGBRanker`, whose names for the columns' Params work too."""

    model_class = SparkXGBRankerModel

    def _loss(self) -> Loss:
        get = self.getOrDefault
        require(get("groupCol"), "SparkXGBRanker needs qid_col")
        by_gain = get("objective") == "rank:ndcg"
        exponential = by_gain and get("gainType") == "exponential"
        return LambdaRank(get("truncationLevel"), exponential, by_gain, hessian_factor=2.0)

    def _tree_params(self, features: Features) -> TreeParams:
        return replace(
            super()._tree_params(features), absolute_penalties=False
        )  # XGBoost normalizes these weights too.

    def _metrics(self) -> dict[str, str | None]:
        return {"ndcg": "ndcg"}

    def _early_stopping(self) -> EarlyStopping:
        rule = super()._early_stopping()
        return replace(rule, metric=rule.metric or f"ndcg@{self.getOrDefault('truncationLevel')}")


def _pseudo_huber(slope: float, margins: Array, labels: Array) -> tuple[Array, Array]:
    scale = 1 + ((margins - labels) / slope) ** 2
    return (margins - labels) / np.sqrt(scale), 1 / (scale * np.sqrt(scale))
