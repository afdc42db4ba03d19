# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""All of `pyspark.ml.regression`, with sparkps's classes in place of those that it implements."""

from pyspark.ml.regression import AFTSurvivalRegression as AFTSurvivalRegression
from pyspark.ml.regression import AFTSurvivalRegressionModel as AFTSurvivalRegressionModel
from pyspark.ml.regression import DecisionTreeRegressionModel as DecisionTreeRegressionModel
from pyspark.ml.regression import DecisionTreeRegressor as DecisionTreeRegressor
from pyspark.ml.regression import IsotonicRegression as IsotonicRegression
from pyspark.ml.regression import IsotonicRegressionModel as IsotonicRegressionModel
from pyspark.ml.regression import RandomForestRegressionModel as RandomForestRegressionModel
from pyspark.ml.regression import RandomForestRegressor as RandomForestRegressor
from sparkps.ml import FMRegressionModel as FMRegressionModel
from sparkps.ml import FMRegressor as FMRegressor
from sparkps.ml import GBTRegressionModel as GBTRegressionModel
from sparkps.ml import GBTRegressor as GBTRegressor
from sparkps.ml import GeneralizedLinearRegression as GeneralizedLinearRegression
from sparkps.ml import GeneralizedLinearRegressionModel as GeneralizedLinearRegressionModel
from sparkps.ml import LinearRegression as LinearRegression
from sparkps.ml import LinearRegressionModel as LinearRegressionModel
from sparkps.ml.glm_summary import GeneralizedLinearRegressionSummary as GeneralizedLinearRegressionSummary
from sparkps.ml.glm_summary import GeneralizedLinearRegressionTrainingSummary as GeneralizedLinearRegressionTrainingSummary
from sparkps.ml.mllib_summaries import LinearRegressionSummary as LinearRegressionSummary
from sparkps.ml.mllib_summaries import LinearRegressionTrainingSummary as LinearRegressionTrainingSummary

__all__ = [
    "AFTSurvivalRegression",
    "AFTSurvivalRegressionModel",
    "DecisionTreeRegressionModel",
    "DecisionTreeRegressor",
    "FMRegressionModel",
    "FMRegressor",
    "GBTRegressionModel",
    "GBTRegressor",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "GeneralizedLinearRegressionSummary",
    "GeneralizedLinearRegressionTrainingSummary",
    "IsotonicRegression",
    "IsotonicRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "LinearRegressionSummary",
    "LinearRegressionTrainingSummary",
    "RandomForestRegressionModel",
    "RandomForestRegressor",
]
