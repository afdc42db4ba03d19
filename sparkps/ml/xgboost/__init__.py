"""xgboost.spark's classes, with XGBoost's arguments, defaults and meanings, on the trees of sparkps.

Replacing `xgboost.spark` by `sparkps.ml.xgboost` in an import line is enough. XGBoost needn't be installed.
"""

from sparkps.ml.xgboost.estimators import SparkXGBClassifier, SparkXGBRanker, SparkXGBRegressor
from sparkps.ml.xgboost.models import SparkXGBClassifierModel, SparkXGBRankerModel, SparkXGBRegressorModel

__all__ = [
    "SparkXGBClassifier",
    "SparkXGBClassifierModel",
    "SparkXGBRanker",
    "SparkXGBRankerModel",
    "SparkXGBRegressor",
    "SparkXGBRegressorModel",
]
