"""The metrics of validation rows, against scikit-learn's, and the weights of classes."""

import numpy as np
import pytest
from sklearn import metrics

import sparkps as ps
from sparkps.ml import GBTClassifier, GBTRegressor, LinearRegression, LogisticRegression
from tests.support.sparkless import fit, problem

X, MARGIN, Y = problem(3000)
HELD = np.arange(3000) % 3 == 0
WEIGHTS = 1.0 + np.arange(3000) % 5
THREE = np.digitize(MARGIN + np.sin(np.arange(3000)), [-1, 2])


def area_under_pr(y, scores, sample_weight):
    precisions, recalls, _ = metrics.precision_recall_curve(y, scores, sample_weight=sample_weight)
    precisions[-1] = precisions[-2]
    return metrics.auc(recalls, precisions)


def weighted_f1(y, predictions, sample_weight):
    return metrics.f1_score(y, predictions, sample_weight=sample_weight, average="weighted")


@pytest.mark.parametrize(
    ("name", "y", "method", "expected", "best"),
    [
        ("areaUnderROC", Y, "margins", metrics.roc_auc_score, max),
        ("areaUnderPR", Y, "margins", area_under_pr, max),
        ("logLoss", THREE, "predict_proba", metrics.log_loss, min),
        ("accuracy", Y, "predict", metrics.accuracy_score, max),
        ("f1", THREE, "predict", weighted_f1, max),
        ("rmse", 1e25 * (MARGIN + Y), "predict", metrics.root_mean_squared_error, min),
        ("mse", MARGIN + Y, "predict", metrics.mean_squared_error, min),
        ("r2", 1e9 + MARGIN + Y, "predict", metrics.r2_score, max),
        ("mae", MARGIN + Y, "predict", metrics.mean_absolute_error, min),
    ],
)
def test_a_metric_chooses_the_round_that_the_model_keeps(name, y, method, expected, best):
    kind = GBTRegressor if name in ("rmse", "mse", "r2", "mae") else GBTClassifier
    estimator = kind(evalMetric=name.upper(), stepSize=1.0, earlyStoppingRounds=2)
    predictor, history = fit(estimator, X, y, WEIGHTS, HELD, workers=2)
    curve = history[f"validation {name}"]
    assert history["best round"] == [curve.index(best(curve)) + 1] == [len(curve) - 2]
    figure = expected(y[HELD], getattr(predictor, method)(X[HELD]), sample_weight=WEIGHTS[HELD])
    assert best(curve) == pytest.approx(figure, rel=2e-4)
    assert fit(estimator, X, y, WEIGHTS, HELD)[1][f"validation {name}"] == curve


def test_a_metric_that_cannot_be_measured_is_refused():
    with pytest.raises(ps.ArgumentError, match="can't be 'areaUnderROC' for a model of 3 classes, which has logLoss"):
        fit(GBTClassifier(evalMetric="areaUnderROC"), X, THREE, validation=HELD)
    with pytest.raises(ps.DataError, match="only one class"):
        fit(GBTClassifier(evalMetric="areaUnderROC"), X, Y, validation=HELD & (Y == 0))
    with pytest.raises(ps.ArgumentError, match="evalMetric needs validationIndicatorCol"):
        fit(GBTClassifier(evalMetric="f1"), X, Y)
    with pytest.raises(ps.ArgumentError, match=r"evalMetric can't be 'auc'.*'areaUnderROC'"):
        GBTClassifier(evalMetric="auc")


@pytest.mark.parametrize("estimator", [LogisticRegression(), GBTClassifier(maxIter=5, maxDepth=2)])
def test_class_weights_act_as_the_same_weights_on_the_rows_do(estimator):
    names = np.array(["a", "b", "c"])[THREE]
    balanced = 1 / np.bincount(THREE, WEIGHTS)
    for given, factors in [("balanced", balanced), ({"c": 4, "a": 0.5}, np.array([0.5, 1, 4]))]:
        by_class, _ = fit(estimator.copy().setClassWeight(given), X, names, WEIGHTS, workers=2)
        by_row, _ = fit(estimator, X, names, WEIGHTS * factors[THREE])
        np.testing.assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-3)
    with pytest.raises(ps.ArgumentError, match="classWeight has 'd', which isn't among the classes: 'a', 'b', 'c'"):
        fit(estimator.copy().setClassWeight({"d": 2}), X, names)


def test_a_validation_loss_that_overflows_is_refused():
    x = X.copy()
    x[0] = 1e200
    with pytest.raises(ps.DataError, match=r"the validation loss is inf.*validationIndicatorCol"):
        fit(LinearRegression(solver="lbfgs"), x, MARGIN, validation=HELD)
