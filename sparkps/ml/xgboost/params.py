"""XGBoost's arguments as Params: those that are built, those under another name, and those that change no result."""

import ast
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from pyspark.ml.param import Param, TypeConverters

from sparkps.errors import ArgumentError, require
from sparkps.ml.converters import choice, integer, names, number, text
from sparkps.ml.params import ClassifierParams, Option, SupervisedParams

Self = TypeVar("Self", bound="XGBParams")

# XGBoost's other spellings, and its names for the Params that all our estimators have.
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "num_workers": "numWorkers",
    "features_col": "featuresCol",
    "features_cols": "featuresCols",
    "label_col": "labelCol",
    "weight_col": "weightCol",
    "prediction_col": "predictionCol",
    "probability_col": "probabilityCol",
    "raw_prediction_col": "rawPredictionCol",
    "pred_contrib_col": "contributionsCol",
    "validation_indicator_col": "validationIndicatorCol",
    "base_margin_col": "offsetCol",
    "early_stopping_rounds": "earlyStoppingRounds",
    "qid_col": "groupCol",
    "xgb_model": "initialModel",
    "lambdarank_num_pair_per_sample": "truncationLevel",
}
_WITHOUT_EFFECT = {  # They only say how XGBoost runs.
    *("device", "use_gpu", "n_jobs", "nthread", "coll_cfg", "launch_tracker_on_driver"),
    *("force_repartition", "repartition_random_shuffle", "enable_sparse_data_optim"),
    *("importance_type", "num_class", "use_label_encoder", "validate_parameters", "verbose", "verbosity"),
}
_ONLY_AT: dict[str, tuple[Any, ...]] = {  # These would change the result at any other value, but for None.
    "booster": ("gbtree",),
    "tree_method": ("auto", "hist", "gpu_hist"),
    "num_parallel_tree": (1,),
    "multi_strategy": ("one_output_per_tree",),
    "lambdarank_pair_method": ("topk",),
    "lambdarank_unbiased": (False,),
    "callbacks": ([],),
    "feature_weights": (),
    "iteration_range": (),
    "max_cat_threshold": (),
    "max_cat_to_onehot": (),
}


def _missing(value: float) -> float | None:
    value = TypeConverters.toFloat(value)
    return None if math.isnan(value) else number(-math.inf)(value)


def _last_metric(value: str | Sequence[str]) -> str:
    """Convert a metric's name, or a list of those, of which the last decides when to stop."""
    listed = [value] if isinstance(value, str) or callable(value) else list(value)
    require(listed and isinstance(listed[-1], str), "it must be a metric's name, or a list of those")
    return str(listed[-1])


def _literal(value: Any) -> Any:
    """Convert constraints, which XGBoost also takes as text, to what JSON holds. The fit checks them."""
    try:
        value = ast.literal_eval(value) if isinstance(value, str) else value
    except SyntaxError:
        raise ValueError("it isn't a list, a tuple or a dict") from None
    if isinstance(value, dict):
        return dict(value)
    listed = [value] if isinstance(value, int) else TypeConverters.toList(value)
    return [item if isinstance(item, int | float | str) else TypeConverters.toList(item) for item in listed]


def _types(value: Sequence[str]) -> list[str]:
    return list(map(choice("q", "c", "i", "int", "float"), value))


class XGBParams(SupervisedParams):
    """The arguments that xgboost.spark's three estimators share."""

    n_estimators = Option(100, integer(0), "the number of rounds")
    learning_rate = Option(0.3, number(0, 1, above=True), "the fraction of each leaf's value that is kept")
    max_depth = Option(6, integer(0, 30), "the most splits from the root to a leaf, or 0 for no limit")
    max_leaves = Option(0, integer(0, 1 << 17), "the most leaves of a tree, or 0 for no limit")
    grow_policy = Option(
        "depthwise", choice("depthwise", "lossguide"), "how max_leaves is spent: depthwise or lossguide"
    )
    max_bin = Option(256, integer(2), "the most bins for a feature's values; above 255 it acts as 255")
    min_child_weight = Option(1.0, number(), "the least sum of hessians on each side of a split")
    gamma = Option(0.0, number(), "the least gain of a split")
    reg_lambda = Option(1.0, number(), "the L2 penalty on leaf values")
    reg_alpha = Option(0.0, number(), "the L1 penalty on leaf values")
    max_delta_step = Option(None, number(), "the greatest size of a leaf's value; 0.7 for counts, and else no limit")
    subsample = Option(1.0, number(0, 1, above=True), "the fraction of the rows that each tree learns from")
    sampling_method = Option("uniform", choice("uniform", "gradient_based"), "uniform or gradient_based")
    colsample_bytree = Option(1.0, number(0, 1, above=True), "the fraction of the features that a tree may use")
    colsample_bylevel = Option(1.0, number(0, 1, above=True), "the fraction of those that a level may use")
    colsample_bynode = Option(1.0, number(0, 1, above=True), "the fraction of those that a node may use")
    base_score = Option(None, number(-math.inf), "the prediction before the first tree; by default the best constant")
    missing = Option(None, _missing, "a value that counts as missing, as NaN and null do")
    monotone_constraints = Option(None, _literal, "1, -1 or 0 for each feature in order, or a dict of those by name")
    interaction_constraints = Option(None, _literal, "lists of the features that may occur above one leaf")
    feature_names = Option(None, names, "a name for each slot of the vectors")
    feature_types = Option(None, _types, "for each feature, 'c' if its numbers stand for categories, or else 'q'")
    eval_metric = Option(None, _last_metric, "what the validation rows measure, such as auc; of a list, the last")
    earlyStoppingRounds = Option(None, integer(1), "stop after this many rounds without a better eval_metric")

    def __getattr__(self, name: str) -> Any:
        """Return the Param that has this other name, as in `addGrid(estimator.random_state, ...)`."""
        if name not in _ALIASES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self, _ALIASES[name])

    def setParams(self: Self, **params: Any) -> Self:
        """Set Params by XGBoost's names or by ours, and return this object. None unsets one."""
        translated = {}
        for name, value in params.items():
            only_at = (1,) if name == "scale_pos_weight" and not self.hasParam(name) else _ONLY_AT.get(name)
            if only_at is not None and value is not None and value not in only_at:
                raise ArgumentError(f"{name}={value!r} would change the model, and sparkps doesn't implement it")
            if name == "early_stopping_rounds" and value == 0:
                value = None
            if name == "features_col" and isinstance(value, list | tuple):
                translated["featuresCols"] = value
            elif only_at is None and name not in _WITHOUT_EFFECT:
                translated[_ALIASES.get(name, name)] = value
        return super().setParams(**translated)

    def set_device(self: Self, value: str) -> Self:
        """Return this object as it is. sparkps trains and scores on processors, whatever the device."""
        return self

    def getOrDefault(self, param: "str | Param[Any]") -> Any:
        """Return a Param's value, or its default. It may go by XGBoost's name."""
        return super().getOrDefault(_ALIASES.get(param, param) if isinstance(param, str) else param)


class XGBClassifierParams(XGBParams, ClassifierParams):
    """The arguments of the classifier."""

    objective = Option(
        None, choice("binary:logistic", "multi:softprob", "multi:softmax"), "it follows from the number of classes"
    )
    scale_pos_weight = Option(1.0, number(above=True), "what the positive class's training rows are weighted by")


class XGBRegressorParams(XGBParams):
    """The arguments of the regressor."""

    objective = Option(
        "reg:squarederror",
        choice(
            "reg:squarederror",
            "reg:linear",
            "reg:absoluteerror",
            "reg:quantileerror",
            "reg:pseudohubererror",
            "count:poisson",
            "reg:gamma",
            "reg:tweedie",
        ),
        "the loss, such as reg:squarederror, count:poisson or reg:tweedie",
    )
    tweedie_variance_power = Option(1.5, number(1, 2), "the variance power of reg:tweedie")
    quantile_alpha = Option(None, number(0, 1 - 1e-9, above=True), "the quantile that reg:quantileerror predicts")
    huber_slope = Option(1.0, number(above=True), "the delta of reg:pseudohubererror")


class XGBRankerParams(XGBParams):
    """The arguments of the ranker."""

    objective = Option("rank:ndcg", choice("rank:ndcg", "rank:pairwise"), "rank:ndcg or rank:pairwise")
    groupCol = Option(None, text, "XGBoost's qid_col: rows with the same value are ranked against each other")
    truncationLevel = Option(32, integer(1), "XGBoost's lambdarank_num_pair_per_sample, for its method topk")
    gainType = Option("exponential", choice("exponential", "linear"), "exponential; linear if ndcg_exp_gain is False")

    def setParams(self: Self, **params: Any) -> Self:
        """Set Params by XGBoost's names or by ours, and return this object. None unsets one."""
        if "ndcg_exp_gain" in params:
            params["gainType"] = "linear" if params.pop("ndcg_exp_gain") is False else "exponential"
        return super().setParams(**params)
