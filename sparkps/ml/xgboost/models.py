"""xgboost.spark's models."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkps.errors import require
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees import inspection
from sparkps.ml.converters import number
from sparkps.ml.model import ClassifierModel, Outputs
from sparkps.ml.params import Option
from sparkps.ml.signatures import document_params
from sparkps.ml.tree_models import BoostedModel, RankingModel
from sparkps.ml.xgboost.params import XGBClassifierParams, XGBParams, XGBRankerParams, XGBRegressorParams

_IMPORTANCES = ("weight", "gain", "cover", "total_gain", "total_cover")


class BoosterView(NamedTuple):
    """What scripts read from `get_booster()`. It is no XGBoost booster, so it neither predicts nor saves."""

    model: Any

    @property
    def best_iteration(self) -> int:
        """The model's `best_iteration`."""
        return self.model.best_iteration

    @property
    def best_score(self) -> float:
        """The model's `best_score`."""
        return self.model.best_score

    @property
    def get_score(self) -> Callable[..., dict[str, float]]:
        """The model's `get_feature_importances`."""
        return self.model.get_feature_importances

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds that the model keeps."""
        return self.model.getNumTrees // self.model.trained.scorer.outputs


class _XGBModel(XGBParams, BoostedModel):
    bestScore = Option(None, number(-math.inf), "the best eval_metric, which a fit with early stopping sets")

    @property
    def best_score(self) -> float:
        """The `eval_metric` of the best round. Without early stopping, this raises an AttributeError."""
        if self.getOrDefault("bestScore") is None:
            raise AttributeError
        return self.getOrDefault("bestScore")

    @property
    def best_iteration(self) -> int:
        """The best round, from 0, which is the last that the model keeps. It too needs early stopping."""
        if self.getOrDefault("bestScore") is None:
            raise AttributeError
        return self.get_booster().num_boosted_rounds() - 1

    def __getattr__(self, name: str) -> Any:
        if name in ("best_iteration", "best_score"):
            raise AttributeError(f"only a fit with early_stopping_rounds has a {name}")
        return super().__getattr__(name)

    def get_booster(self) -> BoosterView:
        """Return an object with a booster's `best_iteration`, `best_score`, `get_score` and `num_boosted_rounds`."""
        return BoosterView(self)

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, float]:
        """Return the importance of each feature that a split uses, by its name, or as "f0" for a vector's slot 0.

        Args:
            importance_type: "weight" counts the splits. "gain" and "cover" are the means of their gains and of their
                hessians, and "total_gain" and "total_cover" the sums.
        """
        require(importance_type in _IMPORTANCES, f"importance_type must be one of {', '.join(_IMPORTANCES)}")
        features = self.predictor().features
        field = None if importance_type == "weight" else importance_type.removeprefix("total_")
        positions, values = inspection.split_sums(self._forest, features, field)
        if importance_type == field:
            values = values / inspection.split_sums(self._forest, features, None)[1]
        names = dict(enumerate(self.getOrDefault("feature_names") or ())) or ({} if features.vector else features.names)
        return {names.get(i, f"f{i}"): value for i, value in zip(positions.tolist(), values.tolist(), strict=True)}

    @property
    def _step_size(self) -> float:
        return self.getOrDefault("learning_rate")


@document_params()
class SparkXGBClassifierModel(XGBClassifierParams, _XGBModel, ClassifierModel):
    """A fitted `SparkXGBClassifier`. As in xgboost.spark, `pred_contrib_col` has an array for each margin."""

    def _explanations(self, predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Outputs:
        outputs = super()._explanations(predictor, scorer, inputs)
        if "contributionsCol" in outputs:
            width = self.numFeatures + 1
            starts = F.sequence(F.lit(1), F.lit(predictor.scorer.outputs * width), F.lit(width))

            def by_margin(values: Column) -> Column:
                return F.transform(starts, lambda start: F.slice(values, start, width))

            # A function of a one-item array names the values, so that Python computes them outside the inner function.
            nested = F.transform(F.array(vector_to_array(outputs["contributionsCol"][0])), by_margin)[0]
            outputs["contributionsCol"] = nested, {}
        return outputs


@document_params()
class SparkXGBRegressorModel(XGBRegressorParams, _XGBModel):
    """A fitted `SparkXGBRegressor`."""


@document_params()
class SparkXGBRankerModel(XGBRankerParams, _XGBModel, RankingModel):
    """A fitted `SparkXGBRanker`."""
