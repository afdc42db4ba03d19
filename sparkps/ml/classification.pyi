# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""All of `pyspark.ml.classification`, with sparkps's classes in place of those that it implements."""

from pyspark.ml.classification import BinaryRandomForestClassificationSummary as BinaryRandomForestClassificationSummary
from pyspark.ml.classification import BinaryRandomForestClassificationTrainingSummary as BinaryRandomForestClassificationTrainingSummary
from pyspark.ml.classification import DecisionTreeClassificationModel as DecisionTreeClassificationModel
from pyspark.ml.classification import DecisionTreeClassifier as DecisionTreeClassifier
from pyspark.ml.classification import LinearSVC as LinearSVC
from pyspark.ml.classification import LinearSVCModel as LinearSVCModel
from pyspark.ml.classification import LinearSVCSummary as LinearSVCSummary
from pyspark.ml.classification import LinearSVCTrainingSummary as LinearSVCTrainingSummary
from pyspark.ml.classification import MultilayerPerceptronClassificationModel as MultilayerPerceptronClassificationModel
from pyspark.ml.classification import MultilayerPerceptronClassificationSummary as MultilayerPerceptronClassificationSummary
from pyspark.ml.classification import MultilayerPerceptronClassificationTrainingSummary as MultilayerPerceptronClassificationTrainingSummary
from pyspark.ml.classification import MultilayerPerceptronClassifier as MultilayerPerceptronClassifier
from pyspark.ml.classification import NaiveBayes as NaiveBayes
from pyspark.ml.classification import NaiveBayesModel as NaiveBayesModel
from pyspark.ml.classification import OneVsRest as OneVsRest
from pyspark.ml.classification import OneVsRestModel as OneVsRestModel
from pyspark.ml.classification import RandomForestClassificationModel as RandomForestClassificationModel
from pyspark.ml.classification import RandomForestClassificationSummary as RandomForestClassificationSummary
from pyspark.ml.classification import RandomForestClassificationTrainingSummary as RandomForestClassificationTrainingSummary
from pyspark.ml.classification import RandomForestClassifier as RandomForestClassifier
from sparkps.ml import FMClassificationModel as FMClassificationModel
from sparkps.ml import FMClassifier as FMClassifier
from sparkps.ml import GBTClassificationModel as GBTClassificationModel
from sparkps.ml import GBTClassifier as GBTClassifier
from sparkps.ml import LogisticRegression as LogisticRegression
from sparkps.ml import LogisticRegressionModel as LogisticRegressionModel
from sparkps.ml.mllib_summaries import BinaryLogisticRegressionSummary as BinaryLogisticRegressionSummary
from sparkps.ml.mllib_summaries import BinaryLogisticRegressionTrainingSummary as BinaryLogisticRegressionTrainingSummary
from sparkps.ml.mllib_summaries import FMClassificationSummary as FMClassificationSummary
from sparkps.ml.mllib_summaries import FMClassificationTrainingSummary as FMClassificationTrainingSummary
from sparkps.ml.mllib_summaries import LogisticRegressionSummary as LogisticRegressionSummary
from sparkps.ml.mllib_summaries import LogisticRegressionTrainingSummary as LogisticRegressionTrainingSummary

__all__ = [
    "BinaryLogisticRegressionSummary",
    "BinaryLogisticRegressionTrainingSummary",
    "BinaryRandomForestClassificationSummary",
    "BinaryRandomForestClassificationTrainingSummary",
    "DecisionTreeClassificationModel",
    "DecisionTreeClassifier",
    "FMClassificationModel",
    "FMClassificationSummary",
    "FMClassificationTrainingSummary",
    "FMClassifier",
    "GBTClassificationModel",
    "GBTClassifier",
    "LinearSVC",
    "LinearSVCModel",
    "LinearSVCSummary",
    "LinearSVCTrainingSummary",
    "LogisticRegression",
    "LogisticRegressionModel",
    "LogisticRegressionSummary",
    "LogisticRegressionTrainingSummary",
    "MultilayerPerceptronClassificationModel",
    "MultilayerPerceptronClassificationSummary",
    "MultilayerPerceptronClassificationTrainingSummary",
    "MultilayerPerceptronClassifier",
    "NaiveBayes",
    "NaiveBayesModel",
    "OneVsRest",
    "OneVsRestModel",
    "RandomForestClassificationModel",
    "RandomForestClassificationSummary",
    "RandomForestClassificationTrainingSummary",
    "RandomForestClassifier",
]
