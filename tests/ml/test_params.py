"""Declared Params: their checks, their defaults and their maps."""

import numpy as np
import pytest

import sparkps as ps
import sparkps.ml
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec
from sparkps.ml import (
    FMClassifier,
    FMRegressor,
    GBTClassifier,
    GBTRegressor,
    LinearRegression,
    LogisticRegression,
)


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        (LogisticRegression, {"solver": "newton"}, "solver can't be 'newton'.*adagrad"),
        (LogisticRegression, {"gradientBits": 7}, "gradientBits can't be 7"),
        (LogisticRegression, {"regParam": float("nan")}, "regParam can't be nan"),
        (LogisticRegression, {"lowerBoundsOnIntercepts": [[0]]}, "lowerBoundsOnIntercepts.*must be a Vector"),
        (LogisticRegression, {"maxiter": 3}, "did you mean 'maxIter'"),
        (LinearRegression, {"loss": "absolute"}, "loss can't be 'absolute'.*huber"),
        (LinearRegression, {"initialModel": GBTRegressor()}, "must be a sparkps LinearRegressionModel"),
        (GBTClassifier, {"featuresCols": "a"}, "a list of column names"),
        (GBTClassifier, {"maxBins": 1}, "maxBins can't be 1"),
        (GBTRegressor, {"featureSubsetStrategy": "1.5"}, "featureSubsetStrategy can't be"),
    ],
)
def test_a_bad_param_is_refused_by_name(kind, params, message):
    with pytest.raises(ps.ArgumentError, match=message):
        kind(**params)


def test_params_have_getters_setters_and_defaults():
    trees = GBTClassifier(cacheNodeIds=True).setMaxDepth(3)
    assert (trees.getMaxDepth(), trees.getMaxIter(), trees.getMaxBins(), trees.getSeed()) == (3, 100, 255, 0)
    assert trees.copy({trees.maxDepth: 4}).getMaxDepth() == 4
    assert "regLambda: the L2 penalty" in trees.explainParams()


def test_defaults_follow_the_solver():
    assert (LogisticRegression().getSolver(), LogisticRegression().getMaxIter()) == ("lbfgs", 100)
    stepped = LogisticRegression(consistency="asp")
    assert (stepped.getSolver(), stepped.getMaxIter(), stepped.setMaxIter(3).getMaxIter()) == ("adagrad", 10, 3)
    assert (FMRegressor(solver="ADAMW").getSolver(), LinearRegression(solver="normal").getMaxIter()) == ("adamW", 100)
    with pytest.warns(UserWarning, match="doesn't use gradientBits"):
        LogisticRegression(solver="lbfgs", gradientBits=8)._solver()


@pytest.mark.filterwarnings("error:solver=")
@pytest.mark.parametrize("params", [{"threshold": 0.8}, {"thresholds": [1, 4]}, {"stepSize": 0.1, "threshold": 0.8}])
def test_the_param_map_gives_the_same_estimator(params):
    estimator = LogisticRegression(aggregationDepth=np.int64(2), **params)
    again = estimator.copy(estimator.extractParamMap())
    assert (again.getThreshold(), again._solver()) == (0.8, estimator._solver())
    assert type(again.getAggregationDepth()) is int


@pytest.mark.parametrize(
    "kind", [LogisticRegression, LinearRegression, FMClassifier, FMRegressor, GBTClassifier, GBTRegressor]
)
def test_the_param_map_leaves_to_the_fit_what_it_chooses(kind):
    estimator = kind(featuresCols=["a"])
    spec = LabelSpec(Features(None, 1, {0: "a"}), "label", max_classes=estimator._max_classes)
    assert estimator.copy(estimator.extractParamMap())._trainer(spec) == estimator._trainer(spec)
