# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""Drop-in pyspark.ml estimators that train through the parameter store.

This package also has the other names and modules of `pyspark.ml`, so `sparkps` can replace `pyspark` in an import.
"""

from collections.abc import Iterator, Sequence
from pyspark.ml._typing import ParamMap
from pyspark.ml.base import Estimator as Estimator
from pyspark.ml.base import Model as Model
from pyspark.ml.base import PredictionModel as PredictionModel
from pyspark.ml.base import Predictor as Predictor
from pyspark.ml.base import Transformer as Transformer
from pyspark.ml.base import UnaryTransformer as UnaryTransformer
from pyspark.ml.pipeline import Pipeline as Pipeline
from pyspark.ml.pipeline import PipelineModel as PipelineModel
from pyspark.ml.torch.distributor import TorchDistributor as TorchDistributor
from pyspark.sql import DataFrame
from sparkps.ml import classification as classification
from sparkps.ml import clustering as clustering
from sparkps.ml import evaluation as evaluation
from sparkps.ml import feature as feature
from sparkps.ml import fpm as fpm
from sparkps.ml import image as image
from sparkps.ml import linalg as linalg
from sparkps.ml import param as param
from sparkps.ml import recommendation as recommendation
from sparkps.ml import regression as regression
from sparkps.ml import stat as stat
from sparkps.ml import tuning as tuning
from sparkps.ml import util as util
from sparkps.ml.catalog import load as load
from typing import overload
from typing_extensions import Self
import collections.abc
import decimal
import os
import pyspark.ml.base
import pyspark.ml.linalg
import sparkps.ml.als
import sparkps.ml.factors
import sparkps.ml.glm
import sparkps.ml.linear
import sparkps.ml.trees
import sparkps.ml.word2vec
import typing

__all__ = [
    "ALS",
    "ALSModel",
    "Estimator",
    "FMClassificationModel",
    "FMClassifier",
    "FMClassifierModel",
    "FMRegressionModel",
    "FMRegressor",
    "FMRegressorModel",
    "GBTClassificationModel",
    "GBTClassifier",
    "GBTClassifierModel",
    "GBTRanker",
    "GBTRankerModel",
    "GBTRankingModel",
    "GBTRegressionModel",
    "GBTRegressor",
    "GBTRegressorModel",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "LogisticRegression",
    "LogisticRegressionModel",
    "Model",
    "Pipeline",
    "PipelineModel",
    "PredictionModel",
    "Predictor",
    "TorchDistributor",
    "Transformer",
    "UnaryTransformer",
    "Word2Vec",
    "Word2VecModel",
    "classification",
    "clustering",
    "evaluation",
    "feature",
    "fpm",
    "image",
    "linalg",
    "load",
    "param",
    "recommendation",
    "regression",
    "stat",
    "tuning",
    "util",
]

class _ALSAccessors:
    def getRatingCol(self) -> str:
        """Return `ratingCol`: the column of ratings; if it is empty text, every rating is 1."""
    def setRatingCol(self, value: str) -> Self:
        """Set `ratingCol`: the column of ratings; if it is empty text, every rating is 1."""
    def getRank(self) -> int:
        """Return `rank`: the number of factors that each user and each item gets."""
    def setRank(self, value: int) -> Self:
        """Set `rank`: the number of factors that each user and each item gets."""
    def getMaxIter(self) -> int:
        """Return `maxIter`: the number of iterations, each of which solves for both sides."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: the number of iterations, each of which solves for both sides."""
    def getRegParam(self) -> float:
        """Return `regParam`: the L2 penalty on an id's factors, for each of its ratings."""
    def setRegParam(self, value: float) -> Self:
        """Set `regParam`: the L2 penalty on an id's factors, for each of its ratings."""
    def getImplicitPrefs(self) -> bool:
        """Return `implicitPrefs`: whether a rating is only the confidence that the user likes the item."""
    def setImplicitPrefs(self, value: bool) -> Self:
        """Set `implicitPrefs`: whether a rating is only the confidence that the user likes the item."""
    def getAlpha(self) -> float:
        """Return `alpha`: with implicitPrefs, the confidence that each unit of a rating adds."""
    def setAlpha(self, value: float) -> Self:
        """Set `alpha`: with implicitPrefs, the confidence that each unit of a rating adds."""
    def getNonnegative(self) -> bool:
        """Return `nonnegative`: whether no factor may be negative."""
    def setNonnegative(self, value: bool) -> Self:
        """Set `nonnegative`: whether no factor may be negative."""
    def getNumUserBlocks(self) -> int:
        """Return `numUserBlocks`: tunes only MLlib's engine; accepted and unused."""
    def setNumUserBlocks(self, value: int) -> Self:
        """Set `numUserBlocks`: tunes only MLlib's engine; accepted and unused."""
    def getNumItemBlocks(self) -> int:
        """Return `numItemBlocks`: tunes only MLlib's engine; accepted and unused."""
    def setNumItemBlocks(self, value: int) -> Self:
        """Set `numItemBlocks`: tunes only MLlib's engine; accepted and unused."""
    def getCheckpointInterval(self) -> int:
        """Return `checkpointInterval`: tunes only MLlib's engine; accepted and unused."""
    def setCheckpointInterval(self, value: int) -> Self:
        """Set `checkpointInterval`: tunes only MLlib's engine; accepted and unused."""
    def getIntermediateStorageLevel(self) -> str:
        """Return `intermediateStorageLevel`: tunes only MLlib's engine; accepted and unused."""
    def setIntermediateStorageLevel(self, value: str) -> Self:
        """Set `intermediateStorageLevel`: tunes only MLlib's engine; accepted and unused."""
    def getFinalStorageLevel(self) -> str:
        """Return `finalStorageLevel`: tunes only MLlib's engine; accepted and unused."""
    def setFinalStorageLevel(self, value: str) -> Self:
        """Set `finalStorageLevel`: tunes only MLlib's engine; accepted and unused."""

class _ALSModelParamsAccessors:
    def getUserCol(self) -> str:
        """Return `userCol`: the column of the users' ids: whole numbers or strings."""
    def setUserCol(self, value: str) -> Self:
        """Set `userCol`: the column of the users' ids: whole numbers or strings."""
    def getItemCol(self) -> str:
        """Return `itemCol`: the column of the items' ids: whole numbers or strings."""
    def setItemCol(self, value: str) -> Self:
        """Set `itemCol`: the column of the items' ids: whole numbers or strings."""
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the output column of predicted ratings."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the output column of predicted ratings."""
    def getColdStartStrategy(self) -> str:
        """Return `coldStartStrategy`: what transform does with an unknown user or item: predict nan, or drop the row."""
    def setColdStartStrategy(self, value: str) -> Self:
        """Set `coldStartStrategy`: what transform does with an unknown user or item: predict nan, or drop the row."""
    def getBlockSize(self) -> int:
        """Return `blockSize`: tunes only MLlib's engine; accepted and unused."""
    def setBlockSize(self, value: int) -> Self:
        """Set `blockSize`: tunes only MLlib's engine; accepted and unused."""

class _WarmStartAccessors:
    def getInitialModel(self) -> pyspark.ml.base.Model | str | None:
        """Return `initialModel`: a model to continue from, or the path of one, which each fit reads."""
    def setInitialModel(self, value: pyspark.ml.base.Model | str | os.PathLike[str] | None) -> Self:
        """Set `initialModel`: a model to continue from, or the path of one, which each fit reads."""
    def getDecay(self) -> float:
        """Return `decay`: the weight that the initial model's rows keep, from 0 (none) to 1 (in full)."""
    def setDecay(self, value: float) -> Self:
        """Set `decay`: the weight that the initial model's rows keep, from 0 (none) to 1 (in full)."""

class _StoreParamsAccessors:
    def getSeed(self) -> int:
        """Return `seed`: the random seed."""
    def setSeed(self, value: int) -> Self:
        """Set `seed`: the random seed."""
    def getNumWorkers(self) -> int | None:
        """Return `numWorkers`: workers that train at once; by default the data sets it, up to the slots."""
    def setNumWorkers(self, value: int | None) -> Self:
        """Set `numWorkers`: workers that train at once; by default the data sets it, up to the slots."""
    def getNumShards(self) -> int | None:
        """Return `numShards`: shards of the parameter store; by default set by the number of workers."""
    def setNumShards(self, value: int | None) -> Self:
        """Set `numShards`: shards of the parameter store; by default set by the number of workers."""
    def getPlacement(self) -> str:
        """Return `placement`: where shards live: workers, driver, barrier or auto."""
    def setPlacement(self, value: str) -> Self:
        """Set `placement`: where shards live: workers, driver, barrier or auto."""
    def getCheckpointDir(self) -> str | None:
        """Return `checkpointDir`: a folder that all executors reach, for checkpoints and for large models."""
    def setCheckpointDir(self, value: str | os.PathLike[str] | None) -> Self:
        """Set `checkpointDir`: a folder that all executors reach, for checkpoints and for large models."""

class _FMParamsAccessors:
    def getSolver(self) -> str:
        """Return `solver`: adagrad, ftrl, adam, sgd, lbfgs, or MLlib's adamW or gd; adamW if stepSize alone is set."""
    def setSolver(self, value: str) -> Self:
        """Set `solver`: adagrad, ftrl, adam, sgd, lbfgs, or MLlib's adamW or gd; adamW if stepSize alone is set."""
    def getMaxIter(self) -> int:
        """Return `maxIter`: passes over the rows; adagrad, ftrl, adam and sgd take 10 by default."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: passes over the rows; adagrad, ftrl, adam and sgd take 10 by default."""
    def getRegParam(self) -> float:
        """Return `regParam`: a weight decay for each pass of adagrad or adamW, else an L2 penalty, as in MLlib."""
    def setRegParam(self, value: float) -> Self:
        """Set `regParam`: a weight decay for each pass of adagrad or adamW, else an L2 penalty, as in MLlib."""
    def getFactorSize(self) -> int:
        """Return `factorSize`: the factors of each feature."""
    def setFactorSize(self, value: int) -> Self:
        """Set `factorSize`: the factors of each feature."""
    def getFitLinear(self) -> bool:
        """Return `fitLinear`: whether to fit the linear term."""
    def setFitLinear(self, value: bool) -> Self:
        """Set `fitLinear`: whether to fit the linear term."""
    def getInitStd(self) -> float:
        """Return `initStd`: the standard deviation of the initial factors."""
    def setInitStd(self, value: float) -> Self:
        """Set `initStd`: the standard deviation of the initial factors."""
    def getFactorPrior(self) -> float:
        """Return `factorPrior`: the strength of an L2 penalty that fades as rows are added; 0 turns it off."""
    def setFactorPrior(self, value: float) -> Self:
        """Set `factorPrior`: the strength of an L2 penalty that fades as rows are added; 0 turns it off."""
    def getMiniBatchFraction(self) -> float:
        """Return `miniBatchFraction`: the fraction of the rows in a step of adamW or gd; for others, the most."""
    def setMiniBatchFraction(self, value: float) -> Self:
        """Set `miniBatchFraction`: the fraction of the rows in a step of adamW or gd; for others, the most."""

class _SolverParamsAccessors:
    def getSolver(self) -> str:
        """Return `solver`: lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set."""
    def setSolver(self, value: str) -> Self:
        """Set `solver`: lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set."""
    def getMaxIter(self) -> int:
        """Return `maxIter`: iterations of lbfgs, or epochs of another solver, which has 10 by default."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: iterations of lbfgs, or epochs of another solver, which has 10 by default."""
    def getTol(self) -> float:
        """Return `tol`: stop when the objective's gradient, or its progress, is below this fraction of it."""
    def setTol(self, value: float) -> Self:
        """Set `tol`: stop when the objective's gradient, or its progress, is below this fraction of it."""
    def getRegParam(self) -> float:
        """Return `regParam`: the strength of the penalty."""
    def setRegParam(self, value: float) -> Self:
        """Set `regParam`: the strength of the penalty."""
    def getFitIntercept(self) -> bool:
        """Return `fitIntercept`: whether to fit an intercept."""
    def setFitIntercept(self, value: bool) -> Self:
        """Set `fitIntercept`: whether to fit an intercept."""
    def getStepSize(self) -> float | None:
        """Return `stepSize`: a stochastic solver's learning rate; by default each has its own."""
    def setStepSize(self, value: float | None) -> Self:
        """Set `stepSize`: a stochastic solver's learning rate; by default each has its own."""
    def getBatchSize(self) -> int | None:
        """Return `batchSize`: rows in a step, over all workers; by default 1/128 of the rows, capped."""
    def setBatchSize(self, value: int | None) -> Self:
        """Set `batchSize`: rows in a step, over all workers; by default 1/128 of the rows, capped."""
    def getConsistency(self) -> str:
        """Return `consistency`: bsp, ssp or asp; only bsp repeats bit for bit."""
    def setConsistency(self, value: str) -> Self:
        """Set `consistency`: bsp, ssp or asp; only bsp repeats bit for bit."""
    def getStaleness(self) -> int:
        """Return `staleness`: under ssp, how many steps a worker may run ahead of the slowest."""
    def setStaleness(self, value: int) -> Self:
        """Set `staleness`: under ssp, how many steps a worker may run ahead of the slowest."""
    def getGradientBits(self) -> int | None:
        """Return `gradientBits`: quantize pushed gradients to this many bits."""
    def setGradientBits(self, value: int | None) -> Self:
        """Set `gradientBits`: quantize pushed gradients to this many bits."""

class _ClassifierParamsAccessors:
    def getClassWeight(self) -> str | dict[typing.Any, float] | None:
        """Return `classWeight`: 'balanced', or a dict by label; it multiplies the weights of the rows."""
    def setClassWeight(self, value: str | dict[typing.Any, float] | None) -> Self:
        """Set `classWeight`: 'balanced', or a dict by label; it multiplies the weights of the rows."""
    def getPositiveLabel(self) -> str | bool | int | float | None:
        """Return `positiveLabel`: of two classes, the one that thresholds, margins and metrics are about."""
    def setPositiveLabel(self, value: str | bool | int | float | decimal.Decimal | None) -> Self:
        """Set `positiveLabel`: of two classes, the one that thresholds, margins and metrics are about."""
    def getProbabilityCol(self) -> str:
        """Return `probabilityCol`: the output column of the classes' probabilities."""
    def setProbabilityCol(self, value: str) -> Self:
        """Set `probabilityCol`: the output column of the classes' probabilities."""
    def getRawPredictionCol(self) -> str:
        """Return `rawPredictionCol`: the output column of the classes' margins."""
    def setRawPredictionCol(self, value: str) -> Self:
        """Set `rawPredictionCol`: the output column of the classes' margins."""
    def getPredictedLabelCol(self) -> str:
        """Return `predictedLabelCol`: the output column of predicted classes, for strings and long ids."""
    def setPredictedLabelCol(self, value: str) -> Self:
        """Set `predictedLabelCol`: the output column of predicted classes, for strings and long ids."""
    def getThresholds(self) -> list[float] | None:
        """Return `thresholds`: one for each class; the greatest probability / threshold wins."""
    def setThresholds(self, value: collections.abc.Sequence[float] | None) -> Self:
        """Set `thresholds`: one for each class; the greatest probability / threshold wins."""

class _SupervisedParamsAccessors:
    def getFeaturesCol(self) -> str:
        """Return `featuresCol`: a column of vectors or numeric arrays."""
    def setFeaturesCol(self, value: str) -> Self:
        """Set `featuresCol`: a column of vectors or numeric arrays."""
    def getFeaturesCols(self) -> list[str] | None:
        """Return `featuresCols`: raw columns, or the paths of structs' fields, in place of featuresCol."""
    def setFeaturesCols(self, value: list[str] | None) -> Self:
        """Set `featuresCols`: raw columns, or the paths of structs' fields, in place of featuresCol."""
    def getLabelCol(self) -> str:
        """Return `labelCol`: the column to learn."""
    def setLabelCol(self, value: str) -> Self:
        """Set `labelCol`: the column to learn."""
    def getWeightCol(self) -> str | None:
        """Return `weightCol`: a column of row weights, each at least 0."""
    def setWeightCol(self, value: str | None) -> Self:
        """Set `weightCol`: a column of row weights, each at least 0."""
    def getPredictionCol(self) -> str:
        """Return `predictionCol`: the output column of predictions."""
    def setPredictionCol(self, value: str) -> Self:
        """Set `predictionCol`: the output column of predictions."""
    def getOffsetCol(self) -> str | None:
        """Return `offsetCol`: a column that is added to the margin, in fitting and in scoring."""
    def setOffsetCol(self, value: str | None) -> Self:
        """Set `offsetCol`: a column that is added to the margin, in fitting and in scoring."""
    def getContributionsCol(self) -> str | None:
        """Return `contributionsCol`: an output column of SHAP values: one for each column or slot, then the bias."""
    def setContributionsCol(self, value: str | None) -> Self:
        """Set `contributionsCol`: an output column of SHAP values: one for each column or slot, then the bias."""
    def getValidationIndicatorCol(self) -> str | None:
        """Return `validationIndicatorCol`: a boolean column; rows where it is true only decide when to stop."""
    def setValidationIndicatorCol(self, value: str | None) -> Self:
        """Set `validationIndicatorCol`: a boolean column; rows where it is true only decide when to stop."""
    def getEarlyStoppingRounds(self) -> int | None:
        """Return `earlyStoppingRounds`: stop after this many rounds without a better evalMetric; 10 if unset."""
    def setEarlyStoppingRounds(self, value: int | None) -> Self:
        """Set `earlyStoppingRounds`: stop after this many rounds without a better evalMetric; 10 if unset."""
    def getEvalMetric(self) -> str | None:
        """Return `evalMetric`: what the validation rows measure, such as areaUnderROC; the loss if unset."""
    def setEvalMetric(self, value: str | None) -> Self:
        """Set `evalMetric`: what the validation rows measure, such as areaUnderROC; the loss if unset."""

class _SupervisedEstimatorAccessors:
    def getCategoricalCols(self) -> list[str] | None:
        """Return `categoricalCols`: those of featuresCols whose numbers are ids, and so categories."""
    def setCategoricalCols(self, value: list[str] | None) -> Self:
        """Set `categoricalCols`: those of featuresCols whose numbers are ids, and so categories."""
    def getTextCols(self) -> list[str] | None:
        """Return `textCols`: those of featuresCols whose strings are prose, read as words and word pairs."""
    def setTextCols(self, value: list[str] | None) -> Self:
        """Set `textCols`: those of featuresCols whose strings are prose, read as words and word pairs."""
    def getLowercaseCols(self) -> list[str] | None:
        """Return `lowercaseCols`: those of featuresCols whose strings the model always reads in lower case."""
    def setLowercaseCols(self, value: list[str] | None) -> Self:
        """Set `lowercaseCols`: those of featuresCols whose strings the model always reads in lower case."""

class _GBTClassifierParamsAccessors:
    def getRegLambda(self) -> float:
        """Return `regLambda`: the L2 penalty on leaf values, at a mean weight of 1."""
    def setRegLambda(self, value: float) -> Self:
        """Set `regLambda`: the L2 penalty on leaf values, at a mean weight of 1."""
    def getLossType(self) -> str:
        """Return `lossType`: logistic, which is softmax for more than two classes."""
    def setLossType(self, value: str) -> Self:
        """Set `lossType`: logistic, which is softmax for more than two classes."""

class _GBTParamsAccessors:
    def getMaxIter(self) -> int:
        """Return `maxIter`: the number of rounds; each adds a tree, or one for each of more than two classes."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: the number of rounds; each adds a tree, or one for each of more than two classes."""
    def getValidationTol(self) -> float:
        """Return `validationTol`: a validation loss is better if it falls by this times max(loss, 0.01)."""
    def setValidationTol(self, value: float) -> Self:
        """Set `validationTol`: a validation loss is better if it falls by this times max(loss, 0.01)."""

class _GrowthParamsAccessors:
    def getStepSize(self) -> float:
        """Return `stepSize`: the fraction of each leaf's value that is kept."""
    def setStepSize(self, value: float) -> Self:
        """Set `stepSize`: the fraction of each leaf's value that is kept."""
    def getMaxDepth(self) -> int:
        """Return `maxDepth`: the most splits from the root to a leaf; with maxLeaves, only if it is set."""
    def setMaxDepth(self, value: int) -> Self:
        """Set `maxDepth`: the most splits from the root to a leaf; with maxLeaves, only if it is set."""
    def getMaxLeaves(self) -> int | None:
        """Return `maxLeaves`: the most leaves of a tree, which then grows where it gains most."""
    def setMaxLeaves(self, value: int | None) -> Self:
        """Set `maxLeaves`: the most leaves of a tree, which then grows where it gains most."""
    def getMaxBins(self) -> int:
        """Return `maxBins`: the most bins for a feature; more act as 255, and categories needn't fit."""
    def setMaxBins(self, value: int) -> Self:
        """Set `maxBins`: the most bins for a feature; more act as 255, and categories needn't fit."""
    def getRegAlpha(self) -> float:
        """Return `regAlpha`: the L1 penalty on leaf values, at a mean weight of 1."""
    def setRegAlpha(self, value: float) -> Self:
        """Set `regAlpha`: the L1 penalty on leaf values, at a mean weight of 1."""
    def getMinInstancesPerNode(self) -> int:
        """Return `minInstancesPerNode`: the fewest rows on each side of a split."""
    def setMinInstancesPerNode(self, value: int) -> Self:
        """Set `minInstancesPerNode`: the fewest rows on each side of a split."""
    def getMinChildWeight(self) -> float | None:
        """Return `minChildWeight`: the least sum of hessians on each side of a split, at a mean weight of 1; set by the data."""
    def setMinChildWeight(self, value: float | None) -> Self:
        """Set `minChildWeight`: the least sum of hessians on each side of a split, at a mean weight of 1; set by the data."""
    def getMinInfoGain(self) -> float:
        """Return `minInfoGain`: the least fall in the variance of a node's targets, as in MLlib."""
    def setMinInfoGain(self, value: float) -> Self:
        """Set `minInfoGain`: the least fall in the variance of a node's targets, as in MLlib."""
    def getMinSplitLoss(self) -> float:
        """Return `minSplitLoss`: the least gain of a split, at a mean weight of 1; XGBoost's gamma."""
    def setMinSplitLoss(self, value: float) -> Self:
        """Set `minSplitLoss`: the least gain of a split, at a mean weight of 1; XGBoost's gamma."""
    def getMaxDeltaStep(self) -> float | None:
        """Return `maxDeltaStep`: the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the loss."""
    def setMaxDeltaStep(self, value: float | None) -> Self:
        """Set `maxDeltaStep`: the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the loss."""
    def getSubsamplingRate(self) -> float:
        """Return `subsamplingRate`: the fraction of the rows that each tree learns from."""
    def setSubsamplingRate(self, value: float) -> Self:
        """Set `subsamplingRate`: the fraction of the rows that each tree learns from."""
    def getSamplingMethod(self) -> str:
        """Return `samplingMethod`: how subsamplingRate picks rows: uniform, or gradient, which prefers large gradients and corrects for that."""
    def setSamplingMethod(self, value: str) -> Self:
        """Set `samplingMethod`: how subsamplingRate picks rows: uniform, or gradient, which prefers large gradients and corrects for that."""
    def getFeatureSubsetStrategy(self) -> str:
        """Return `featureSubsetStrategy`: features tried at a node: all, sqrt, log2, onethird, n or a fraction."""
    def setFeatureSubsetStrategy(self, value: str) -> Self:
        """Set `featureSubsetStrategy`: features tried at a node: all, sqrt, log2, onethird, n or a fraction."""
    def getFeatureSubsetRateByTree(self) -> float:
        """Return `featureSubsetRateByTree`: the fraction of the features that a tree may use."""
    def setFeatureSubsetRateByTree(self, value: float) -> Self:
        """Set `featureSubsetRateByTree`: the fraction of the features that a tree may use."""
    def getFeatureSubsetRateByLevel(self) -> float:
        """Return `featureSubsetRateByLevel`: the fraction of a tree's features that its nodes of one depth may use."""
    def setFeatureSubsetRateByLevel(self, value: float) -> Self:
        """Set `featureSubsetRateByLevel`: the fraction of a tree's features that its nodes of one depth may use."""
    def getMonotoneConstraints(self) -> dict[str | int, int] | None:
        """Return `monotoneConstraints`: by column name or slot: 1 if predictions may only rise with it, -1 if they may only fall."""
    def setMonotoneConstraints(self, value: dict[typing.Any, int] | None) -> Self:
        """Set `monotoneConstraints`: by column name or slot: 1 if predictions may only rise with it, -1 if they may only fall."""
    def getInteractionConstraints(self) -> list[list[str | int]] | None:
        """Return `interactionConstraints`: lists of column names or slots; the splits above a leaf use the features of one list."""
    def setInteractionConstraints(self, value: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None) -> Self:
        """Set `interactionConstraints`: lists of column names or slots; the splits above a leaf use the features of one list."""
    def getHistogramBits(self) -> int | None:
        """Return `histogramBits`: quantize pushed histograms; exact by default, and at 32."""
    def setHistogramBits(self, value: int | None) -> Self:
        """Set `histogramBits`: quantize pushed histograms; exact by default, and at 32."""
    def getImpurity(self) -> str:
        """Return `impurity`: how splits are scored; only variance, as in MLlib."""
    def setImpurity(self, value: str) -> Self:
        """Set `impurity`: how splits are scored; only variance, as in MLlib."""
    def getMinWeightFractionPerNode(self) -> float:
        """Return `minWeightFractionPerNode`: the least fraction of all weight on each side of a split."""
    def setMinWeightFractionPerNode(self, value: float) -> Self:
        """Set `minWeightFractionPerNode`: the least fraction of all weight on each side of a split."""
    def getMaxMemoryInMB(self) -> int:
        """Return `maxMemoryInMB`: tunes only MLlib's engine; accepted and unused."""
    def setMaxMemoryInMB(self, value: int) -> Self:
        """Set `maxMemoryInMB`: tunes only MLlib's engine; accepted and unused."""
    def getCacheNodeIds(self) -> bool:
        """Return `cacheNodeIds`: tunes only MLlib's engine; accepted and unused."""
    def setCacheNodeIds(self, value: bool) -> Self:
        """Set `cacheNodeIds`: tunes only MLlib's engine; accepted and unused."""
    def getCheckpointInterval(self) -> int:
        """Return `checkpointInterval`: tunes only MLlib's engine; accepted and unused."""
    def setCheckpointInterval(self, value: int) -> Self:
        """Set `checkpointInterval`: tunes only MLlib's engine; accepted and unused."""

class _LeafParamsAccessors:
    def getLeafCol(self) -> str:
        """Return `leafCol`: an output column with the row's leaf in each tree, numbered from left to right."""
    def setLeafCol(self, value: str) -> Self:
        """Set `leafCol`: an output column with the row's leaf in each tree, numbered from left to right."""

class _RowLossEstimatorAccessors:
    def getCustomLoss(self) -> collections.abc.Callable[..., typing.Any] | None:
        """Return `customLoss`: a function (margins, labels) -> (gradients, hessians), of numpy arrays."""
    def setCustomLoss(self, value: collections.abc.Callable[..., typing.Any] | None) -> Self:
        """Set `customLoss`: a function (margins, labels) -> (gradients, hessians), of numpy arrays."""

class _GBTRankerParamsAccessors:
    def getGroupCol(self) -> str:
        """Return `groupCol`: a column of any type; rows with the same value are ranked against each other."""
    def setGroupCol(self, value: str) -> Self:
        """Set `groupCol`: a column of any type; rows with the same value are ranked against each other."""
    def getRegLambda(self) -> float:
        """Return `regLambda`: the L2 penalty on leaf values, at a mean weight of 1."""
    def setRegLambda(self, value: float) -> Self:
        """Set `regLambda`: the L2 penalty on leaf values, at a mean weight of 1."""
    def getGainType(self) -> str:
        """Return `gainType`: exponential, for 2^label - 1, or linear."""
    def setGainType(self, value: str) -> Self:
        """Set `gainType`: exponential, for 2^label - 1, or linear."""
    def getTruncationLevel(self) -> int:
        """Return `truncationLevel`: training orders so many of each group's best rows against all others."""
    def setTruncationLevel(self, value: int) -> Self:
        """Set `truncationLevel`: training orders so many of each group's best rows against all others."""

class _GBTRegressorParamsAccessors:
    def getRegLambda(self) -> float | None:
        """Return `regLambda`: the L2 penalty on leaf values, at a mean weight of 1; set by the data."""
    def setRegLambda(self, value: float | None) -> Self:
        """Set `regLambda`: the L2 penalty on leaf values, at a mean weight of 1; set by the data."""
    def getLossType(self) -> str:
        """Return `lossType`: squared, absolute, quantile, huber, poisson, gamma, tweedie."""
    def setLossType(self, value: str) -> Self:
        """Set `lossType`: squared, absolute, quantile, huber, poisson, gamma, tweedie."""
    def getQuantileAlpha(self) -> float:
        """Return `quantileAlpha`: the quantile that the quantile loss predicts."""
    def setQuantileAlpha(self, value: float) -> Self:
        """Set `quantileAlpha`: the quantile that the quantile loss predicts."""
    def getHuberDelta(self) -> float | None:
        """Return `huberDelta`: the residual beyond which the huber loss is linear; set by the data."""
    def setHuberDelta(self, value: float | None) -> Self:
        """Set `huberDelta`: the residual beyond which the huber loss is linear; set by the data."""
    def getVariancePower(self) -> float:
        """Return `variancePower`: of the tweedie loss: from 1, which is poisson, to 2, which is gamma."""
    def setVariancePower(self, value: float) -> Self:
        """Set `variancePower`: of the tweedie loss: from 1, which is poisson, to 2, which is gamma."""

class _GeneralizedLinearRegressionParamsAccessors:
    def getFamily(self) -> str:
        """Return `family`: gaussian, binomial, poisson, gamma or tweedie."""
    def setFamily(self, value: str) -> Self:
        """Set `family`: gaussian, binomial, poisson, gamma or tweedie."""
    def getLink(self) -> str | None:
        """Return `link`: identity, log, inverse, logit, probit, cloglog or sqrt; by default the family's."""
    def setLink(self, value: str | None) -> Self:
        """Set `link`: identity, log, inverse, logit, probit, cloglog or sqrt; by default the family's."""
    def getVariancePower(self) -> float:
        """Return `variancePower`: for tweedie, the power of the mean in the variance: 0, or from 1 on."""
    def setVariancePower(self, value: float) -> Self:
        """Set `variancePower`: for tweedie, the power of the mean in the variance: 0, or from 1 on."""
    def getLinkPower(self) -> float | None:
        """Return `linkPower`: for tweedie, the power in the link, where 0 is the log; 1 - variancePower if unset."""
    def setLinkPower(self, value: float | None) -> Self:
        """Set `linkPower`: for tweedie, the power in the link, where 0 is the log; 1 - variancePower if unset."""
    def getLinkPredictionCol(self) -> str | None:
        """Return `linkPredictionCol`: an output column of the margins, before the link is inverted."""
    def setLinkPredictionCol(self, value: str | None) -> Self:
        """Set `linkPredictionCol`: an output column of the margins, before the link is inverted."""
    def getFitIntercept(self) -> bool:
        """Return `fitIntercept`: whether to fit an intercept."""
    def setFitIntercept(self, value: bool) -> Self:
        """Set `fitIntercept`: whether to fit an intercept."""
    def getRegParam(self) -> float:
        """Return `regParam`: the strength of an L2 penalty; with featuresCols, rare values shrink unless set."""
    def setRegParam(self, value: float) -> Self:
        """Set `regParam`: the strength of an L2 penalty; with featuresCols, rare values shrink unless set."""
    def getMaxIter(self) -> int:
        """Return `maxIter`: the most iterations."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: the most iterations."""
    def getTol(self) -> float:
        """Return `tol`: stop when no margin moves by more than this fraction of the labels' spread."""
    def setTol(self, value: float) -> Self:
        """Set `tol`: stop when no margin moves by more than this fraction of the labels' spread."""
    def getSolver(self) -> str:
        """Return `solver`: irls, which is iteratively reweighted least squares."""
    def setSolver(self, value: str) -> Self:
        """Set `solver`: irls, which is iteratively reweighted least squares."""
    def getAggregationDepth(self) -> int:
        """Return `aggregationDepth`: tunes only MLlib's engine; accepted and unused."""
    def setAggregationDepth(self, value: int) -> Self:
        """Set `aggregationDepth`: tunes only MLlib's engine; accepted and unused."""

class _LinearRegressionParamsAccessors:
    def getSolver(self) -> str:
        """Return `solver`: auto, normal, lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set."""
    def setSolver(self, value: str) -> Self:
        """Set `solver`: auto, normal, lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set."""
    def getLoss(self) -> str:
        """Return `loss`: squaredError, or huber, which resists wild labels."""
    def setLoss(self, value: str) -> Self:
        """Set `loss`: squaredError, or huber, which resists wild labels."""
    def getEpsilon(self) -> float:
        """Return `epsilon`: under huber, errors beyond so many times the scale count linearly."""
    def setEpsilon(self, value: float) -> Self:
        """Set `epsilon`: under huber, errors beyond so many times the scale count linearly."""

class _LinearParamsAccessors:
    def getRegParam(self) -> float:
        """Return `regParam`: the strength of the penalty; with featuresCols, chosen from the data unless set."""
    def setRegParam(self, value: float) -> Self:
        """Set `regParam`: the strength of the penalty; with featuresCols, chosen from the data unless set."""
    def getElasticNetParam(self) -> float:
        """Return `elasticNetParam`: the fraction of L1 in the penalty; the rest is L2."""
    def setElasticNetParam(self, value: float) -> Self:
        """Set `elasticNetParam`: the fraction of L1 in the penalty; the rest is L2."""
    def getStandardization(self) -> bool | str:
        """Return `standardization`: penalize in units of the features' deviations; 'numbers' spares categories."""
    def setStandardization(self, value: bool | str) -> Self:
        """Set `standardization`: penalize in units of the features' deviations; 'numbers' spares categories."""
    def getAggregationDepth(self) -> int:
        """Return `aggregationDepth`: tunes only MLlib's engine; accepted and unused."""
    def setAggregationDepth(self, value: int) -> Self:
        """Set `aggregationDepth`: tunes only MLlib's engine; accepted and unused."""
    def getMaxBlockSizeInMB(self) -> float:
        """Return `maxBlockSizeInMB`: tunes only MLlib's engine; accepted and unused."""
    def setMaxBlockSizeInMB(self, value: float) -> Self:
        """Set `maxBlockSizeInMB`: tunes only MLlib's engine; accepted and unused."""

class _LogisticRegressionParamsAccessors:
    def getThreshold(self) -> float:
        """Return `threshold`: of two classes, predict the positive one where its probability is above this."""
    def setThreshold(self, value: float) -> Self:
        """Set `threshold`: of two classes, predict the positive one where its probability is above this."""
    def getFamily(self) -> str:
        """Return `family`: binomial, multinomial or auto, which is binomial for two classes."""
    def setFamily(self, value: str) -> Self:
        """Set `family`: binomial, multinomial or auto, which is binomial for two classes."""

class _BoundParamsAccessors:
    def getLowerBoundsOnCoefficients(self) -> pyspark.ml.linalg.Matrix | None:
        """Return `lowerBoundsOnCoefficients`: the least coefficients: a column for each feature, and one row, or one for each class."""
    def setLowerBoundsOnCoefficients(self, value: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None) -> Self:
        """Set `lowerBoundsOnCoefficients`: the least coefficients: a column for each feature, and one row, or one for each class."""
    def getUpperBoundsOnCoefficients(self) -> pyspark.ml.linalg.Matrix | None:
        """Return `upperBoundsOnCoefficients`: the greatest coefficients, in the same form."""
    def setUpperBoundsOnCoefficients(self, value: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None) -> Self:
        """Set `upperBoundsOnCoefficients`: the greatest coefficients, in the same form."""
    def getLowerBoundsOnIntercepts(self) -> pyspark.ml.linalg.Vector | None:
        """Return `lowerBoundsOnIntercepts`: the least intercept, or that of each class."""
    def setLowerBoundsOnIntercepts(self, value: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None) -> Self:
        """Set `lowerBoundsOnIntercepts`: the least intercept, or that of each class."""
    def getUpperBoundsOnIntercepts(self) -> pyspark.ml.linalg.Vector | None:
        """Return `upperBoundsOnIntercepts`: the greatest intercept, or that of each class."""
    def setUpperBoundsOnIntercepts(self, value: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None) -> Self:
        """Set `upperBoundsOnIntercepts`: the greatest intercept, or that of each class."""

class _Word2VecAccessors:
    def getLowercase(self) -> bool:
        """Return `lowercase`: whether the fit, and the model after it, read words in lower case."""
    def setLowercase(self, value: bool) -> Self:
        """Set `lowercase`: whether the fit, and the model after it, read words in lower case."""

class _Word2VecParamsAccessors:
    def getInputCol(self) -> str | None:
        """Return `inputCol`: a column of sentences, each an array of strings."""
    def setInputCol(self, value: str | None) -> Self:
        """Set `inputCol`: a column of sentences, each an array of strings."""
    def getOutputCol(self) -> str | None:
        """Return `outputCol`: the output column of each sentence's mean vector."""
    def setOutputCol(self, value: str | None) -> Self:
        """Set `outputCol`: the output column of each sentence's mean vector."""
    def getVectorSize(self) -> int:
        """Return `vectorSize`: the size of a word's vector."""
    def setVectorSize(self, value: int) -> Self:
        """Set `vectorSize`: the size of a word's vector."""
    def getWindowSize(self) -> int:
        """Return `windowSize`: the most words on each side of a word that are its neighbours."""
    def setWindowSize(self, value: int) -> Self:
        """Set `windowSize`: the most words on each side of a word that are its neighbours."""
    def getMinCount(self) -> int:
        """Return `minCount`: words that occur fewer times are left out."""
    def setMinCount(self, value: int) -> Self:
        """Set `minCount`: words that occur fewer times are left out."""
    def getMaxSentenceLength(self) -> int:
        """Return `maxSentenceLength`: longer sentences are cut into pieces of this many words."""
    def setMaxSentenceLength(self, value: int) -> Self:
        """Set `maxSentenceLength`: longer sentences are cut into pieces of this many words."""
    def getMaxIter(self) -> int:
        """Return `maxIter`: the number of epochs."""
    def setMaxIter(self, value: int) -> Self:
        """Set `maxIter`: the number of epochs."""
    def getStepSize(self) -> float:
        """Return `stepSize`: the initial learning rate, which falls linearly towards 0."""
    def setStepSize(self, value: float) -> Self:
        """Set `stepSize`: the initial learning rate, which falls linearly towards 0."""
    def getNumPartitions(self) -> int:
        """Return `numPartitions`: tunes only MLlib's engine; accepted and unused."""
    def setNumPartitions(self, value: int) -> Self:
        """Set `numPartitions`: tunes only MLlib's engine; accepted and unused."""
    def getArchitecture(self) -> str:
        """Return `architecture`: skipgram or cbow."""
    def setArchitecture(self, value: str) -> Self:
        """Set `architecture`: skipgram or cbow."""
    def getNegativeSamples(self) -> int:
        """Return `negativeSamples`: the random words that each prediction is contrasted with."""
    def setNegativeSamples(self, value: int) -> Self:
        """Set `negativeSamples`: the random words that each prediction is contrasted with."""
    def getSubsamplingThreshold(self) -> float | None:
        """Return `subsamplingThreshold`: words that are a greater fraction of the text are subsampled, and 0 keeps all; by default 0.001, or the fraction that 20,000 words are if that is more."""
    def setSubsamplingThreshold(self, value: float | None) -> Self:
        """Set `subsamplingThreshold`: words that are a greater fraction of the text are subsampled, and 0 keeps all; by default 0.001, or the fraction that 20,000 words are if that is more."""

class ALS(_ALSAccessors, _ALSModelParamsAccessors, _WarmStartAccessors, _StoreParamsAccessors, sparkps.ml.als.ALS):
    """Matrix factorization by alternating least squares, for explicit ratings or implicit feedback.

    It takes the place of `pyspark.ml.recommendation.ALS`, and minimizes the same loss from another random start. `fit`
    returns an `ALSModel`.

    Args:
        itemCol: the column of the items' ids: whole numbers or strings. Defaults to 'item'.
        predictionCol: the output column of predicted ratings. Defaults to 'prediction'.
        ratingCol: the column of ratings; if it is empty text, every rating is 1. Defaults to 'rating'.
        userCol: the column of the users' ids: whole numbers or strings. Defaults to 'user'.
        rank: the number of factors that each user and each item gets. Defaults to 10.
        maxIter: the number of iterations, each of which solves for both sides. Defaults to 10.
        regParam: the L2 penalty on an id's factors, for each of its ratings. Defaults to 0.1.
        implicitPrefs: whether a rating is only the confidence that the user likes the item. Defaults to
            False.
        alpha: with implicitPrefs, the confidence that each unit of a rating adds. Defaults to 1.0.
        nonnegative: whether no factor may be negative. Defaults to False.
        numUserBlocks: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        numItemBlocks: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        checkpointInterval: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        intermediateStorageLevel: tunes only MLlib's engine; accepted and unused. Defaults to
            'MEMORY_AND_DISK'.
        finalStorageLevel: tunes only MLlib's engine; accepted and unused. Defaults to
            'MEMORY_AND_DISK'.
        coldStartStrategy: what transform does with an unknown user or item: predict nan, or drop the
            row. Defaults to 'nan'.
        blockSize: tunes only MLlib's engine; accepted and unused. Defaults to 4096.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import ALS
        >>> rows = [("ann", "tea", 5), ("ann", "milk", 4), ("bob", "tea", 5), ("bob", "beer", 1), ("cem", "milk", 4)]
        >>> ratings = spark.createDataFrame(rows, ["user", "item", "rating"])
        >>> model = ALS(rank=2, nonnegative=True).fit(ratings)
        >>> unseen = model.recommendForAllUsers(1, exclude=ratings)
        >>> unseen.where("user = 'bob'").first().recommendations[0].item
        'milk'
    """
    def __init__(
        self,
        *,
        itemCol: str = 'item',
        predictionCol: str = 'prediction',
        ratingCol: str = 'rating',
        userCol: str = 'user',
        rank: int = 10,
        maxIter: int = 10,
        regParam: float = 0.1,
        implicitPrefs: bool = False,
        alpha: float = 1.0,
        nonnegative: bool = False,
        numUserBlocks: int = 10,
        numItemBlocks: int = 10,
        checkpointInterval: int = 10,
        intermediateStorageLevel: str = 'MEMORY_AND_DISK',
        finalStorageLevel: str = 'MEMORY_AND_DISK',
        coldStartStrategy: str = 'nan',
        blockSize: int = 4096,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        itemCol: str = 'item',
        predictionCol: str = 'prediction',
        ratingCol: str = 'rating',
        userCol: str = 'user',
        rank: int = 10,
        maxIter: int = 10,
        regParam: float = 0.1,
        implicitPrefs: bool = False,
        alpha: float = 1.0,
        nonnegative: bool = False,
        numUserBlocks: int = 10,
        numItemBlocks: int = 10,
        checkpointInterval: int = 10,
        intermediateStorageLevel: str = 'MEMORY_AND_DISK',
        finalStorageLevel: str = 'MEMORY_AND_DISK',
        coldStartStrategy: str = 'nan',
        blockSize: int = 4096,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> ALSModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[ALSModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, ALSModel]]: ...

class ALSModel(_ALSModelParamsAccessors, _StoreParamsAccessors, sparkps.ml.als.ALSModel):
    """A fitted `ALS`, which has factors for each user and each item. Their dot product is the predicted rating.

    Its methods that recommend return a row for each id that it knows: the id, and `recommendations`, the best first.
    """
    def setParams(
        self,
        *,
        itemCol: str = 'item',
        predictionCol: str = 'prediction',
        userCol: str = 'user',
        coldStartStrategy: str = 'nan',
        blockSize: int = 4096,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class FMClassificationModel(
    _FMParamsAccessors,
    _SolverParamsAccessors,
    _ClassifierParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.factors.FMClassificationModel,
):
    """A fitted `FMClassifier`.

    `transform` adds each row's prediction, probabilities and margins. The model consists of `intercept`, `linear` and
    `factors`, and `coefficientTable()` lists the last two by column and value.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class FMClassifier(
    _ClassifierParamsAccessors,
    _FMParamsAccessors,
    _SolverParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.factors.FMClassifier,
):
    """A factorization machine for two classes: a linear model, plus a low-rank weight for each pair of features.

    It takes the place of `pyspark.ml.classification.FMClassifier`. It also learns from raw columns, and from labels of
    any type. `fit` returns an `FMClassificationModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictedLabelCol: the output column of predicted classes, for strings and long ids. Defaults to
            'predictedLabel'.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        probabilityCol: the output column of the classes' probabilities. Defaults to 'probability'.
        rawPredictionCol: the output column of the classes' margins. Defaults to 'rawPrediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        classWeight: 'balanced', or a dict by label; it multiplies the weights of the rows.
        positiveLabel: of two classes, the one that thresholds, margins and metrics are about.
        thresholds: one for each class; the greatest probability / threshold wins.
        solver: adagrad, ftrl, adam, sgd, lbfgs, or MLlib's adamW or gd; adamW if stepSize alone is set.
            Defaults to 'adagrad'.
        maxIter: passes over the rows; adagrad, ftrl, adam and sgd take 10 by default. Defaults to 100.
        regParam: a weight decay for each pass of adagrad or adamW, else an L2 penalty, as in MLlib.
            Defaults to 0.0.
        factorSize: the factors of each feature. Defaults to 8.
        fitLinear: whether to fit the linear term. Defaults to True.
        initStd: the standard deviation of the initial factors. Defaults to 0.01.
        factorPrior: the strength of an L2 penalty that fades as rows are added; 0 turns it off.
            Defaults to 0.1.
        miniBatchFraction: the fraction of the rows in a step of adamW or gd; for others, the most.
            Defaults to 1.0.
        tol: stop when the objective's gradient, or its progress, is below this fraction of it. Defaults
            to 1e-06.
        fitIntercept: whether to fit an intercept. Defaults to True.
        stepSize: a stochastic solver's learning rate; by default each has its own.
        batchSize: rows in a step, over all workers; by default 1/128 of the rows, capped.
        consistency: bsp, ssp or asp; only bsp repeats bit for bit. Defaults to 'bsp'.
        staleness: under ssp, how many steps a worker may run ahead of the slowest. Defaults to 2.
        gradientBits: quantize pushed gradients to this many bits.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        Here neither column alone says anything about the label.

        >>> from sparkps.ml import FMClassifier
        >>> views = spark.range(2000).selectExpr(
        ...     "concat('user ', id % 4) as user", "concat('ad ', id % 5) as ad", "(id % 4 < 2) = (id % 5 < 2) as click"
        ... )
        >>> model = FMClassifier(featuresCols=["user", "ad"], labelCol="click").fit(views)
        >>> model.predict({"user": "user 0", "ad": "ad 0"}), model.predict({"user": "user 3", "ad": "ad 0"})
        (1.0, 0.0)
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> FMClassificationModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[FMClassificationModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, FMClassificationModel]]: ...

class FMRegressionModel(
    _FMParamsAccessors,
    _SolverParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.factors.FMRegressionModel,
):
    """A fitted `FMRegressor`.

    `transform` adds each row's prediction. The model consists of `intercept`, `linear` and `factors`, and
    `coefficientTable()` lists the last two by column and value.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class FMRegressor(
    _FMParamsAccessors,
    _SolverParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.factors.FMRegressor,
):
    """A factorization machine for the squared error: a linear model, plus a low-rank weight for each pair of features.

    It takes the place of `pyspark.ml.regression.FMRegressor`, and also learns from raw columns. `fit` returns an
    `FMRegressionModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        solver: adagrad, ftrl, adam, sgd, lbfgs, or MLlib's adamW or gd; adamW if stepSize alone is set.
            Defaults to 'adagrad'.
        maxIter: passes over the rows; adagrad, ftrl, adam and sgd take 10 by default. Defaults to 100.
        regParam: a weight decay for each pass of adagrad or adamW, else an L2 penalty, as in MLlib.
            Defaults to 0.0.
        factorSize: the factors of each feature. Defaults to 8.
        fitLinear: whether to fit the linear term. Defaults to True.
        initStd: the standard deviation of the initial factors. Defaults to 0.01.
        factorPrior: the strength of an L2 penalty that fades as rows are added; 0 turns it off.
            Defaults to 0.1.
        miniBatchFraction: the fraction of the rows in a step of adamW or gd; for others, the most.
            Defaults to 1.0.
        tol: stop when the objective's gradient, or its progress, is below this fraction of it. Defaults
            to 1e-06.
        fitIntercept: whether to fit an intercept. Defaults to True.
        stepSize: a stochastic solver's learning rate; by default each has its own.
        batchSize: rows in a step, over all workers; by default 1/128 of the rows, capped.
        consistency: bsp, ssp or asp; only bsp repeats bit for bit. Defaults to 'bsp'.
        staleness: under ssp, how many steps a worker may run ahead of the slowest. Defaults to 2.
        gradientBits: quantize pushed gradients to this many bits.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import FMRegressor
        >>> ratings = spark.range(2000).selectExpr(
        ...     "concat('user ', id % 4) as user",
        ...     "concat('film ', id % 5) as film",
        ...     "if((id % 4 < 2) = (id % 5 < 2), 5, 1) as stars",
        ... )
        >>> model = FMRegressor(featuresCols=["user", "film"], labelCol="stars", factorSize=4).fit(ratings)
        >>> round(model.predict({"user": "user 0", "film": "film 1"}))
        5
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'adagrad',
        maxIter: int = 100,
        regParam: float = 0.0,
        factorSize: int = 8,
        fitLinear: bool = True,
        initStd: float = 0.01,
        factorPrior: float = 0.1,
        miniBatchFraction: float = 1.0,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> FMRegressionModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[FMRegressionModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, FMRegressionModel]]: ...

class GBTClassificationModel(
    _GBTClassifierParamsAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _ClassifierParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTClassificationModel,
):
    """A fitted `GBTClassifier`.

    `transform` adds each row's prediction, probabilities and margins, and with `contributionsCol` its SHAP
    values. `importances` ranks the columns, and `toDebugString` shows the trees. With more than two
    classes, each round has one tree for each class.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        lossType: str = 'logistic',
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class GBTClassifier(
    _GBTClassifierParamsAccessors,
    _RowLossEstimatorAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _ClassifierParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTClassifier,
):
    """Gradient-boosted trees for two or more classes, grown from histograms with second-order steps.

    It takes the place of `pyspark.ml.classification.GBTClassifier`. It also learns from raw columns, with
    strings and missing values as they are, and from labels of any type. Unless `histogramBits` is 8 or 16,
    the trees are the same for any number of workers. `fit` returns a `GBTClassificationModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        leafCol: an output column with the row's leaf in each tree, numbered from left to right.
            Defaults to ''.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictedLabelCol: the output column of predicted classes, for strings and long ids. Defaults to
            'predictedLabel'.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        probabilityCol: the output column of the classes' probabilities. Defaults to 'probability'.
        rawPredictionCol: the output column of the classes' margins. Defaults to 'rawPrediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        regLambda: the L2 penalty on leaf values, at a mean weight of 1. Defaults to 1.0.
        lossType: logistic, which is softmax for more than two classes. Defaults to 'logistic'.
        customLoss: a function (margins, labels) -> (gradients, hessians), of numpy arrays.
        maxIter: the number of rounds; each adds a tree, or one for each of more than two classes.
            Defaults to 100.
        validationTol: a validation loss is better if it falls by this times max(loss, 0.01). Defaults
            to 0.0.
        stepSize: the fraction of each leaf's value that is kept. Defaults to 0.1.
        maxDepth: the most splits from the root to a leaf; with maxLeaves, only if it is set. Defaults
            to 6.
        maxLeaves: the most leaves of a tree, which then grows where it gains most.
        maxBins: the most bins for a feature; more act as 255, and categories needn't fit. Defaults to
            255.
        regAlpha: the L1 penalty on leaf values, at a mean weight of 1. Defaults to 0.0.
        minInstancesPerNode: the fewest rows on each side of a split. Defaults to 1.
        minChildWeight: the least sum of hessians on each side of a split, at a mean weight of 1; set by
            the data.
        minInfoGain: the least fall in the variance of a node's targets, as in MLlib. Defaults to 0.0.
        minSplitLoss: the least gain of a split, at a mean weight of 1; XGBoost's gamma. Defaults to
            0.0.
        maxDeltaStep: the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the
            loss.
        subsamplingRate: the fraction of the rows that each tree learns from. Defaults to 1.0.
        samplingMethod: how subsamplingRate picks rows: uniform, or gradient, which prefers large
            gradients and corrects for that. Defaults to 'uniform'.
        featureSubsetStrategy: features tried at a node: all, sqrt, log2, onethird, n or a fraction.
            Defaults to 'all'.
        featureSubsetRateByTree: the fraction of the features that a tree may use. Defaults to 1.0.
        featureSubsetRateByLevel: the fraction of a tree's features that its nodes of one depth may use.
            Defaults to 1.0.
        monotoneConstraints: by column name or slot: 1 if predictions may only rise with it, -1 if they
            may only fall.
        interactionConstraints: lists of column names or slots; the splits above a leaf use the features
            of one list.
        histogramBits: quantize pushed histograms; exact by default, and at 32.
        impurity: how splits are scored; only variance, as in MLlib. Defaults to 'variance'.
        minWeightFractionPerNode: the least fraction of all weight on each side of a split. Defaults to
            0.0.
        maxMemoryInMB: tunes only MLlib's engine; accepted and unused. Defaults to 256.
        cacheNodeIds: tunes only MLlib's engine; accepted and unused. Defaults to False.
        checkpointInterval: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        classWeight: 'balanced', or a dict by label; it multiplies the weights of the rows.
        positiveLabel: of two classes, the one that thresholds, margins and metrics are about.
        thresholds: one for each class; the greatest probability / threshold wins.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import GBTClassifier
        >>> flights = spark.range(960).selectExpr("id % 24 as hour", "if(id % 24 > 17, 'late', 'on time') as arrival")
        >>> model = GBTClassifier(featuresCols=["hour"], labelCol="arrival", maxIter=20).fit(flights)
        >>> model.predictLabel({"hour": 20})
        'late'
        >>> model.getNumTrees
        20
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        lossType: str = 'logistic',
        customLoss: collections.abc.Callable[..., typing.Any] | None = None,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        lossType: str = 'logistic',
        customLoss: collections.abc.Callable[..., typing.Any] | None = None,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> GBTClassificationModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[GBTClassificationModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, GBTClassificationModel]]: ...

class GBTRanker(
    _GBTRankerParamsAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTRanker,
):
    """Gradient-boosted trees that order the rows of each group, such as a query's results: LambdaMART on the NDCG.

    A label is a level of relevance, from 0. The rows may come in any order and any partitioning. `fit` returns a
    `GBTRankingModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        groupCol: a column of any type; rows with the same value are ranked against each other. Defaults
            to 'group'.
        labelCol: the column to learn. Defaults to 'label'.
        leafCol: an output column with the row's leaf in each tree, numbered from left to right.
            Defaults to ''.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        regLambda: the L2 penalty on leaf values, at a mean weight of 1. Defaults to 1.0.
        gainType: exponential, for 2^label - 1, or linear. Defaults to 'exponential'.
        truncationLevel: training orders so many of each group's best rows against all others. Defaults
            to 30.
        maxIter: the number of rounds; each adds a tree, or one for each of more than two classes.
            Defaults to 100.
        validationTol: a validation loss is better if it falls by this times max(loss, 0.01). Defaults
            to 0.0.
        stepSize: the fraction of each leaf's value that is kept. Defaults to 0.1.
        maxDepth: the most splits from the root to a leaf; with maxLeaves, only if it is set. Defaults
            to 6.
        maxLeaves: the most leaves of a tree, which then grows where it gains most.
        maxBins: the most bins for a feature; more act as 255, and categories needn't fit. Defaults to
            255.
        regAlpha: the L1 penalty on leaf values, at a mean weight of 1. Defaults to 0.0.
        minInstancesPerNode: the fewest rows on each side of a split. Defaults to 1.
        minChildWeight: the least sum of hessians on each side of a split, at a mean weight of 1; set by
            the data.
        minInfoGain: the least fall in the variance of a node's targets, as in MLlib. Defaults to 0.0.
        minSplitLoss: the least gain of a split, at a mean weight of 1; XGBoost's gamma. Defaults to
            0.0.
        maxDeltaStep: the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the
            loss.
        subsamplingRate: the fraction of the rows that each tree learns from. Defaults to 1.0.
        samplingMethod: how subsamplingRate picks rows: uniform, or gradient, which prefers large
            gradients and corrects for that. Defaults to 'uniform'.
        featureSubsetStrategy: features tried at a node: all, sqrt, log2, onethird, n or a fraction.
            Defaults to 'all'.
        featureSubsetRateByTree: the fraction of the features that a tree may use. Defaults to 1.0.
        featureSubsetRateByLevel: the fraction of a tree's features that its nodes of one depth may use.
            Defaults to 1.0.
        monotoneConstraints: by column name or slot: 1 if predictions may only rise with it, -1 if they
            may only fall.
        interactionConstraints: lists of column names or slots; the splits above a leaf use the features
            of one list.
        histogramBits: quantize pushed histograms; exact by default, and at 32.
        impurity: how splits are scored; only variance, as in MLlib. Defaults to 'variance'.
        minWeightFractionPerNode: the least fraction of all weight on each side of a split. Defaults to
            0.0.
        maxMemoryInMB: tunes only MLlib's engine; accepted and unused. Defaults to 256.
        cacheNodeIds: tunes only MLlib's engine; accepted and unused. Defaults to False.
        checkpointInterval: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import GBTRanker
        >>> results = spark.range(600).selectExpr("id div 6 as query", "id % 6 as matches", "id % 6 div 2 as relevance")
        >>> model = GBTRanker(featuresCols=["matches"], labelCol="relevance", groupCol="query", maxIter=10).fit(results)
        >>> model.predict({"matches": 5}) > model.predict({"matches": 2})
        True
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        groupCol: str = 'group',
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        gainType: str = 'exponential',
        truncationLevel: int = 30,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        groupCol: str = 'group',
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        gainType: str = 'exponential',
        truncationLevel: int = 30,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> GBTRankingModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[GBTRankingModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, GBTRankingModel]]: ...

class GBTRankingModel(
    _GBTRankerParamsAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTRankingModel,
):
    """A fitted `GBTRanker`.

    `transform` adds each row's score as its prediction, and needs no group. Within a group, a row with a greater score
    belongs further up. Scores of different groups can't be compared.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        groupCol: str = 'group',
        labelCol: str = 'label',
        leafCol: str = '',
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float = 1.0,
        gainType: str = 'exponential',
        truncationLevel: int = 30,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class GBTRegressionModel(
    _GBTRegressorParamsAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTRegressionModel,
):
    """A fitted `GBTRegressor`.

    `transform` adds each row's prediction, and with `contributionsCol` its SHAP values. `importances` ranks
    the columns, and `toDebugString` shows the trees.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float | None = None,
        lossType: str = 'squared',
        quantileAlpha: float = 0.5,
        huberDelta: float | None = None,
        variancePower: float = 1.5,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class GBTRegressor(
    _GBTRegressorParamsAccessors,
    _RowLossEstimatorAccessors,
    _GBTParamsAccessors,
    _GrowthParamsAccessors,
    _LeafParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.trees.GBTRegressor,
):
    """Gradient-boosted trees for the mean of a number or of a count, its median or another quantile.

    It takes the place of `pyspark.ml.regression.GBTRegressor`. It also learns from raw columns, with
    strings and missing values as they are. Unless `histogramBits` is 8 or 16, the trees are the same for
    any number of workers. `fit` returns a `GBTRegressionModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        leafCol: an output column with the row's leaf in each tree, numbered from left to right.
            Defaults to ''.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        regLambda: the L2 penalty on leaf values, at a mean weight of 1; set by the data.
        lossType: squared, absolute, quantile, huber, poisson, gamma, tweedie. Defaults to 'squared'.
        quantileAlpha: the quantile that the quantile loss predicts. Defaults to 0.5.
        huberDelta: the residual beyond which the huber loss is linear; set by the data.
        variancePower: of the tweedie loss: from 1, which is poisson, to 2, which is gamma. Defaults to
            1.5.
        customLoss: a function (margins, labels) -> (gradients, hessians), of numpy arrays.
        maxIter: the number of rounds; each adds a tree, or one for each of more than two classes.
            Defaults to 100.
        validationTol: a validation loss is better if it falls by this times max(loss, 0.01). Defaults
            to 0.0.
        stepSize: the fraction of each leaf's value that is kept. Defaults to 0.1.
        maxDepth: the most splits from the root to a leaf; with maxLeaves, only if it is set. Defaults
            to 6.
        maxLeaves: the most leaves of a tree, which then grows where it gains most.
        maxBins: the most bins for a feature; more act as 255, and categories needn't fit. Defaults to
            255.
        regAlpha: the L1 penalty on leaf values, at a mean weight of 1. Defaults to 0.0.
        minInstancesPerNode: the fewest rows on each side of a split. Defaults to 1.
        minChildWeight: the least sum of hessians on each side of a split, at a mean weight of 1; set by
            the data.
        minInfoGain: the least fall in the variance of a node's targets, as in MLlib. Defaults to 0.0.
        minSplitLoss: the least gain of a split, at a mean weight of 1; XGBoost's gamma. Defaults to
            0.0.
        maxDeltaStep: the greatest size of a leaf's value before stepSize, or 0 for no limit; set by the
            loss.
        subsamplingRate: the fraction of the rows that each tree learns from. Defaults to 1.0.
        samplingMethod: how subsamplingRate picks rows: uniform, or gradient, which prefers large
            gradients and corrects for that. Defaults to 'uniform'.
        featureSubsetStrategy: features tried at a node: all, sqrt, log2, onethird, n or a fraction.
            Defaults to 'all'.
        featureSubsetRateByTree: the fraction of the features that a tree may use. Defaults to 1.0.
        featureSubsetRateByLevel: the fraction of a tree's features that its nodes of one depth may use.
            Defaults to 1.0.
        monotoneConstraints: by column name or slot: 1 if predictions may only rise with it, -1 if they
            may only fall.
        interactionConstraints: lists of column names or slots; the splits above a leaf use the features
            of one list.
        histogramBits: quantize pushed histograms; exact by default, and at 32.
        impurity: how splits are scored; only variance, as in MLlib. Defaults to 'variance'.
        minWeightFractionPerNode: the least fraction of all weight on each side of a split. Defaults to
            0.0.
        maxMemoryInMB: tunes only MLlib's engine; accepted and unused. Defaults to 256.
        cacheNodeIds: tunes only MLlib's engine; accepted and unused. Defaults to False.
        checkpointInterval: tunes only MLlib's engine; accepted and unused. Defaults to 10.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import GBTRegressor
        >>> flats = spark.range(1000).selectExpr("id % 5 as rooms", "500 + 100 * (id % 5) as rent")
        >>> model = GBTRegressor(featuresCols=["rooms"], labelCol="rent", maxIter=20, stepSize=0.5).fit(flats)
        >>> round(model.predict({"rooms": 3}))
        800
        >>> model.importances
        {'rooms': 1.0}
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float | None = None,
        lossType: str = 'squared',
        quantileAlpha: float = 0.5,
        huberDelta: float | None = None,
        variancePower: float = 1.5,
        customLoss: collections.abc.Callable[..., typing.Any] | None = None,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        leafCol: str = '',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        regLambda: float | None = None,
        lossType: str = 'squared',
        quantileAlpha: float = 0.5,
        huberDelta: float | None = None,
        variancePower: float = 1.5,
        customLoss: collections.abc.Callable[..., typing.Any] | None = None,
        maxIter: int = 100,
        validationTol: float = 0.0,
        stepSize: float = 0.1,
        maxDepth: int = 6,
        maxLeaves: int | None = None,
        maxBins: int = 255,
        regAlpha: float = 0.0,
        minInstancesPerNode: int = 1,
        minChildWeight: float | None = None,
        minInfoGain: float = 0.0,
        minSplitLoss: float = 0.0,
        maxDeltaStep: float | None = None,
        subsamplingRate: float = 1.0,
        samplingMethod: str = 'uniform',
        featureSubsetStrategy: str = 'all',
        featureSubsetRateByTree: float = 1.0,
        featureSubsetRateByLevel: float = 1.0,
        monotoneConstraints: dict[typing.Any, int] | None = None,
        interactionConstraints: collections.abc.Sequence[collections.abc.Sequence[str | int]] | None = None,
        histogramBits: int | None = None,
        impurity: str = 'variance',
        minWeightFractionPerNode: float = 0.0,
        maxMemoryInMB: int = 256,
        cacheNodeIds: bool = False,
        checkpointInterval: int = 10,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> GBTRegressionModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[GBTRegressionModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, GBTRegressionModel]]: ...

class GeneralizedLinearRegression(
    _GeneralizedLinearRegressionParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.glm.GeneralizedLinearRegression,
):
    """A linear model of a label's mean, through a link, for counts, amounts and proportions.

    It takes the place of `pyspark.ml.regression.GeneralizedLinearRegression`. It also learns from raw columns, and from
    more than 4,096 features. `fit` returns a `GeneralizedLinearRegressionModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        linkPredictionCol: an output column of the margins, before the link is inverted.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        family: gaussian, binomial, poisson, gamma or tweedie. Defaults to 'gaussian'.
        link: identity, log, inverse, logit, probit, cloglog or sqrt; by default the family's.
        variancePower: for tweedie, the power of the mean in the variance: 0, or from 1 on. Defaults to
            0.0.
        linkPower: for tweedie, the power in the link, where 0 is the log; 1 - variancePower if unset.
        fitIntercept: whether to fit an intercept. Defaults to True.
        regParam: the strength of an L2 penalty; with featuresCols, rare values shrink unless set.
            Defaults to 0.0.
        maxIter: the most iterations. Defaults to 25.
        tol: stop when no margin moves by more than this fraction of the labels' spread. Defaults to
            1e-06.
        solver: irls, which is iteratively reweighted least squares. Defaults to 'irls'.
        aggregationDepth: tunes only MLlib's engine; accepted and unused. Defaults to 2.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import GeneralizedLinearRegression
        >>> policies = spark.range(1000).selectExpr("if(id % 2 = 0, 'town', 'country') as area", "id % 2 as rural")
        >>> policies = policies.selectExpr("area", "6 - 4 * rural as claims", "log(2) as log_years")
        >>> estimator = GeneralizedLinearRegression(family="poisson", featuresCols=["area"], labelCol="claims")
        >>> model = estimator.setOffsetCol("log_years").fit(policies)
        >>> round(model.predict({"area": "town", "log_years": 0.0}), 3)
        3.0
        >>> model.summary.rank
        2
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        linkPredictionCol: str | None = None,
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        family: str = 'gaussian',
        link: str | None = None,
        variancePower: float = 0.0,
        linkPower: float | None = None,
        fitIntercept: bool = True,
        regParam: float = 0.0,
        maxIter: int = 25,
        tol: float = 1e-06,
        solver: str = 'irls',
        aggregationDepth: int = 2,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        linkPredictionCol: str | None = None,
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        family: str = 'gaussian',
        link: str | None = None,
        variancePower: float = 0.0,
        linkPower: float | None = None,
        fitIntercept: bool = True,
        regParam: float = 0.0,
        maxIter: int = 25,
        tol: float = 1e-06,
        solver: str = 'irls',
        aggregationDepth: int = 2,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> GeneralizedLinearRegressionModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[GeneralizedLinearRegressionModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, GeneralizedLinearRegressionModel]]: ...

class GeneralizedLinearRegressionModel(
    _GeneralizedLinearRegressionParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.glm.GeneralizedLinearRegressionModel,
):
    """A fitted `GeneralizedLinearRegression`.

    `transform` adds each row's predicted mean, with its offset included. `coefficients` and `intercept` are in the
    columns' own units, and `coefficientTable()` lists the coefficients by column and value.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        linkPredictionCol: str | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        family: str = 'gaussian',
        link: str | None = None,
        variancePower: float = 0.0,
        linkPower: float | None = None,
        fitIntercept: bool = True,
        regParam: float = 0.0,
        maxIter: int = 25,
        tol: float = 1e-06,
        solver: str = 'irls',
        aggregationDepth: int = 2,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class LinearRegression(
    _LinearRegressionParamsAccessors,
    _LinearParamsAccessors,
    _SolverParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.linear.LinearRegression,
):
    """Least squares with ridge, lasso or elastic-net penalties, or Huber's robust regression.

    It takes the place of `pyspark.ml.regression.LinearRegression`, and also learns from raw columns. `fit` returns a
    `LinearRegressionModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        solver: auto, normal, lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are
            set. Defaults to 'auto'.
        loss: squaredError, or huber, which resists wild labels. Defaults to 'squaredError'.
        epsilon: under huber, errors beyond so many times the scale count linearly. Defaults to 1.35.
        regParam: the strength of the penalty; with featuresCols, chosen from the data unless set.
            Defaults to 0.0.
        elasticNetParam: the fraction of L1 in the penalty; the rest is L2. Defaults to 0.0.
        standardization: penalize in units of the features' deviations; 'numbers' spares categories.
            Defaults to True.
        aggregationDepth: tunes only MLlib's engine; accepted and unused. Defaults to 2.
        maxBlockSizeInMB: tunes only MLlib's engine; accepted and unused. Defaults to 0.0.
        maxIter: iterations of lbfgs, or epochs of another solver, which has 10 by default. Defaults to
            100.
        tol: stop when the objective's gradient, or its progress, is below this fraction of it. Defaults
            to 1e-06.
        fitIntercept: whether to fit an intercept. Defaults to True.
        stepSize: a stochastic solver's learning rate; by default each has its own.
        batchSize: rows in a step, over all workers; by default 1/128 of the rows, capped.
        consistency: bsp, ssp or asp; only bsp repeats bit for bit. Defaults to 'bsp'.
        staleness: under ssp, how many steps a worker may run ahead of the slowest. Defaults to 2.
        gradientBits: quantize pushed gradients to this many bits.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import LinearRegression
        >>> sales = spark.range(1000).selectExpr("id % 100 as visitors", "50 + 12 * (id % 100) as takings")
        >>> model = LinearRegression(featuresCols=["visitors"], labelCol="takings").fit(sales)
        >>> round(model.intercept), round(model.predict({"visitors": 10}))
        (50, 170)
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'auto',
        loss: str = 'squaredError',
        epsilon: float = 1.35,
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'auto',
        loss: str = 'squaredError',
        epsilon: float = 1.35,
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> LinearRegressionModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[LinearRegressionModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, LinearRegressionModel]]: ...

class LinearRegressionModel(
    _LinearRegressionParamsAccessors,
    _LinearParamsAccessors,
    _SolverParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    sparkps.ml.linear.LinearRegressionModel,
):
    """A fitted `LinearRegression`.

    `transform` adds each row's prediction. `coefficients` and `intercept` are in the columns' own units, and
    `coefficientTable()` lists the coefficients by column and value.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        offsetCol: str | None = None,
        predictionCol: str = 'prediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        solver: str = 'auto',
        loss: str = 'squaredError',
        epsilon: float = 1.35,
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class LogisticRegression(
    _LogisticRegressionParamsAccessors,
    _LinearParamsAccessors,
    _SolverParamsAccessors,
    _ClassifierParamsAccessors,
    _WarmStartAccessors,
    _SupervisedEstimatorAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    _BoundParamsAccessors,
    sparkps.ml.linear.LogisticRegression,
):
    """Binomial and multinomial logistic regression, with ridge, lasso or elastic-net penalties.

    It takes the place of `pyspark.ml.classification.LogisticRegression`. It also learns from raw columns, and from
    labels of any type. `fit` returns a `LogisticRegressionModel`.

    Args:
        categoricalCols: those of featuresCols whose numbers are ids, and so categories.
        contributionsCol: an output column of SHAP values: one for each column or slot, then the bias.
        featuresCol: a column of vectors or numeric arrays. Defaults to 'features'.
        featuresCols: raw columns, or the paths of structs' fields, in place of featuresCol.
        labelCol: the column to learn. Defaults to 'label'.
        lowercaseCols: those of featuresCols whose strings the model always reads in lower case.
        offsetCol: a column that is added to the margin, in fitting and in scoring.
        predictedLabelCol: the output column of predicted classes, for strings and long ids. Defaults to
            'predictedLabel'.
        predictionCol: the output column of predictions. Defaults to 'prediction'.
        probabilityCol: the output column of the classes' probabilities. Defaults to 'probability'.
        rawPredictionCol: the output column of the classes' margins. Defaults to 'rawPrediction'.
        textCols: those of featuresCols whose strings are prose, read as words and word pairs.
        validationIndicatorCol: a boolean column; rows where it is true only decide when to stop.
        weightCol: a column of row weights, each at least 0.
        threshold: of two classes, predict the positive one where its probability is above this.
            Defaults to 0.5.
        family: binomial, multinomial or auto, which is binomial for two classes. Defaults to 'auto'.
        regParam: the strength of the penalty; with featuresCols, chosen from the data unless set.
            Defaults to 0.0.
        elasticNetParam: the fraction of L1 in the penalty; the rest is L2. Defaults to 0.0.
        standardization: penalize in units of the features' deviations; 'numbers' spares categories.
            Defaults to True.
        aggregationDepth: tunes only MLlib's engine; accepted and unused. Defaults to 2.
        maxBlockSizeInMB: tunes only MLlib's engine; accepted and unused. Defaults to 0.0.
        solver: lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set. Defaults to
            'lbfgs'.
        maxIter: iterations of lbfgs, or epochs of another solver, which has 10 by default. Defaults to
            100.
        tol: stop when the objective's gradient, or its progress, is below this fraction of it. Defaults
            to 1e-06.
        fitIntercept: whether to fit an intercept. Defaults to True.
        stepSize: a stochastic solver's learning rate; by default each has its own.
        batchSize: rows in a step, over all workers; by default 1/128 of the rows, capped.
        consistency: bsp, ssp or asp; only bsp repeats bit for bit. Defaults to 'bsp'.
        staleness: under ssp, how many steps a worker may run ahead of the slowest. Defaults to 2.
        gradientBits: quantize pushed gradients to this many bits.
        classWeight: 'balanced', or a dict by label; it multiplies the weights of the rows.
        positiveLabel: of two classes, the one that thresholds, margins and metrics are about.
        thresholds: one for each class; the greatest probability / threshold wins.
        initialModel: a model to continue from, or the path of one, which each fit reads.
        decay: the weight that the initial model's rows keep, from 0 (none) to 1 (in full). Defaults to
            1.0.
        earlyStoppingRounds: stop after this many rounds without a better evalMetric; 10 if unset.
        evalMetric: what the validation rows measure, such as areaUnderROC; the loss if unset.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.
        lowerBoundsOnCoefficients: the least coefficients: a column for each feature, and one row, or
            one for each class.
        upperBoundsOnCoefficients: the greatest coefficients, in the same form.
        lowerBoundsOnIntercepts: the least intercept, or that of each class.
        upperBoundsOnIntercepts: the greatest intercept, or that of each class.

    Examples:
        >>> from sparkps.ml import LogisticRegression
        >>> customers = spark.range(1000).selectExpr("id % 10 as calls", "if(id % 10 > 6, 'churn', 'stay') as outcome")
        >>> model = LogisticRegression(featuresCols=["calls"], labelCol="outcome", regParam=0.01).fit(customers)
        >>> model.predictLabel({"calls": 9})
        'churn'
        >>> model.evaluate(customers).accuracy
        1.0
    """
    def __init__(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        threshold: float = 0.5,
        family: str = 'auto',
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        solver: str = 'lbfgs',
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
        lowerBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        upperBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        lowerBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
        upperBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        categoricalCols: list[str] | None = None,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        lowercaseCols: list[str] | None = None,
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        textCols: list[str] | None = None,
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        threshold: float = 0.5,
        family: str = 'auto',
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        solver: str = 'lbfgs',
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        initialModel: pyspark.ml.base.Model | str | os.PathLike[str] | None = None,
        decay: float = 1.0,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
        lowerBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        upperBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        lowerBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
        upperBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> LogisticRegressionModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[LogisticRegressionModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, LogisticRegressionModel]]: ...

class LogisticRegressionModel(
    _LogisticRegressionParamsAccessors,
    _LinearParamsAccessors,
    _SolverParamsAccessors,
    _ClassifierParamsAccessors,
    _SupervisedParamsAccessors,
    _StoreParamsAccessors,
    _BoundParamsAccessors,
    sparkps.ml.linear.LogisticRegressionModel,
):
    """A fitted `LogisticRegression`.

    `transform` adds each row's prediction, probabilities and margins. `coefficientTable()` lists the coefficients by
    column and value. A binomial model has `coefficients` and `intercept`, which are the positive class's. A
    multinomial one has `coefficientMatrix` and `interceptVector`.
    """
    def setParams(
        self,
        *,
        contributionsCol: str | None = None,
        featuresCol: str = 'features',
        featuresCols: list[str] | None = None,
        labelCol: str = 'label',
        offsetCol: str | None = None,
        predictedLabelCol: str = 'predictedLabel',
        predictionCol: str = 'prediction',
        probabilityCol: str = 'probability',
        rawPredictionCol: str = 'rawPrediction',
        validationIndicatorCol: str | None = None,
        weightCol: str | None = None,
        threshold: float = 0.5,
        family: str = 'auto',
        regParam: float = 0.0,
        elasticNetParam: float = 0.0,
        standardization: bool | str = True,
        aggregationDepth: int = 2,
        maxBlockSizeInMB: float = 0.0,
        solver: str = 'lbfgs',
        maxIter: int = 100,
        tol: float = 1e-06,
        fitIntercept: bool = True,
        stepSize: float | None = None,
        batchSize: int | None = None,
        consistency: str = 'bsp',
        staleness: int = 2,
        gradientBits: int | None = None,
        classWeight: str | dict[typing.Any, float] | None = None,
        positiveLabel: str | bool | int | float | decimal.Decimal | None = None,
        thresholds: collections.abc.Sequence[float] | None = None,
        earlyStoppingRounds: int | None = None,
        evalMetric: str | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
        lowerBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        upperBoundsOnCoefficients: pyspark.ml.linalg.Matrix | collections.abc.Sequence[collections.abc.Sequence[float]] | None = None,
        lowerBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
        upperBoundsOnIntercepts: pyspark.ml.linalg.Vector | collections.abc.Sequence[float] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

class Word2Vec(_Word2VecAccessors, _Word2VecParamsAccessors, _StoreParamsAccessors, sparkps.ml.word2vec.Word2Vec):
    """Word vectors by skip-gram or CBOW, with negative sampling.

    It takes the place of `pyspark.ml.feature.Word2Vec`, which uses a hierarchical softmax, so the vectors differ. `fit`
    returns a `Word2VecModel`.

    Args:
        inputCol: a column of sentences, each an array of strings.
        outputCol: the output column of each sentence's mean vector.
        lowercase: whether the fit, and the model after it, read words in lower case. Defaults to False.
        vectorSize: the size of a word's vector. Defaults to 100.
        windowSize: the most words on each side of a word that are its neighbours. Defaults to 5.
        minCount: words that occur fewer times are left out. Defaults to 5.
        maxSentenceLength: longer sentences are cut into pieces of this many words. Defaults to 1000.
        maxIter: the number of epochs. Defaults to 1.
        stepSize: the initial learning rate, which falls linearly towards 0. Defaults to 0.025.
        numPartitions: tunes only MLlib's engine; accepted and unused. Defaults to 1.
        architecture: skipgram or cbow. Defaults to 'skipgram'.
        negativeSamples: the random words that each prediction is contrasted with. Defaults to 5.
        subsamplingThreshold: words that are a greater fraction of the text are subsampled, and 0 keeps
            all; by default 0.001, or the fraction that 20,000 words are if that is more.
        seed: the random seed. Defaults to 0.
        numWorkers: workers that train at once; by default the data sets it, up to the slots.
        numShards: shards of the parameter store; by default set by the number of workers.
        placement: where shards live: workers, driver, barrier or auto. Defaults to 'auto'.
        checkpointDir: a folder that all executors reach, for checkpoints and for large models.

    Examples:
        >>> from sparkps.ml import Word2Vec
        >>> lines = ["we drink hot tea daily", "we drink hot milk daily", "they drive a red car home"] * 200
        >>> sentences = spark.createDataFrame([(line.split(),) for line in lines], ["words"])
        >>> model = Word2Vec(inputCol="words", outputCol="mean", vectorSize=16, maxIter=5).fit(sentences)
        >>> len(model.transform(sentences).first()["mean"])
        16
        >>> model.findSynonyms("tea", 2).columns
        ['word', 'similarity']
    """
    def __init__(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        lowercase: bool = False,
        vectorSize: int = 100,
        windowSize: int = 5,
        minCount: int = 5,
        maxSentenceLength: int = 1000,
        maxIter: int = 1,
        stepSize: float = 0.025,
        numPartitions: int = 1,
        architecture: str = 'skipgram',
        negativeSamples: int = 5,
        subsamplingThreshold: float | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> None: ...
    def setParams(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        lowercase: bool = False,
        vectorSize: int = 100,
        windowSize: int = 5,
        minCount: int = 5,
        maxSentenceLength: int = 1000,
        maxIter: int = 1,
        stepSize: float = 0.025,
        numPartitions: int = 1,
        architecture: str = 'skipgram',
        negativeSamples: int = 5,
        subsamplingThreshold: float | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> Word2VecModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[Word2VecModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, Word2VecModel]]: ...

class Word2VecModel(_Word2VecParamsAccessors, _StoreParamsAccessors, sparkps.ml.word2vec.Word2VecModel):
    """A fitted `Word2Vec`, which has a vector for each word.

    `transform` gives each sentence the mean of its words' vectors, in which an unknown word counts as zeros.
    """
    def setParams(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        vectorSize: int = 100,
        windowSize: int = 5,
        minCount: int = 5,
        maxSentenceLength: int = 1000,
        maxIter: int = 1,
        stepSize: float = 0.025,
        numPartitions: int = 1,
        architecture: str = 'skipgram',
        negativeSamples: int = 5,
        subsamplingThreshold: float | None = None,
        seed: int = 0,
        numWorkers: int | None = None,
        numShards: int | None = None,
        placement: str = 'auto',
        checkpointDir: str | os.PathLike[str] | None = None,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...

FMClassifierModel = FMClassificationModel
FMRegressorModel = FMRegressionModel
GBTClassifierModel = GBTClassificationModel
GBTRankerModel = GBTRankingModel
GBTRegressorModel = GBTRegressionModel
