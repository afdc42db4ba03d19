"""scikit-learn's tools, given a `Predictor` and a pandas frame of raw columns."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance

import sparkps as ps
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.support import sparkless
from tests.support.saved_models import LINEAR

pytestmark = pytest.mark.oldest

DRAW = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"calls": DRAW.normal(size=600), "plan": DRAW.choice(["a", "b", None], 600), "noise": DRAW.random(600)}
)
RISK = (2 * TABLE.calls + 1.5 * (TABLE.plan == "b") - 1).to_numpy()
CHURNS = DRAW.logistic(size=600) < RISK
# the negative class, the positive one, and the positiveLabel
PAIRS = [("stay", "churn", "churn"), ("no", "yes", None), (1, 2, None), (1, 0, 0), (False, True, None)]


@cache
def churn_model(negative, positive, positive_label):
    labels = np.where(CHURNS, positive, negative)
    predictor, _ = sparkless.fit(GBTClassifier(maxIter=8, maxDepth=2, stepSize=0.5), TABLE, labels)
    if isinstance(positive_label, str):  # A fit with this positiveLabel lists it last.
        predictor, _ = sparkless.fit(GBTClassifier(maxIter=8, maxDepth=2, stepSize=0.5), TABLE, CHURNS)
        predictor = replace(predictor, learned=[negative, positive])
    return replace(predictor, positive_label=positive_label), labels


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_scorers_and_inspection_are_right_for_any_two_classes(pair):
    predictor, labels = churn_model(*pair)
    assert predictor.classes_.tolist() == predictor.classes
    chances = predictor.predict_proba(TABLE)[:, predictor.classes.index(pair[1])]
    expected = {
        "roc_auc": metrics.roc_auc_score(CHURNS, chances),
        "neg_log_loss": -metrics.log_loss(CHURNS, chances),
        "accuracy": np.mean((chances > 0.5) == CHURNS),
    }
    assert {name: metrics.get_scorer(name)(predictor, TABLE, labels) for name in expected} == pytest.approx(expected)
    assert predictor.score(TABLE, labels) == pytest.approx(expected["accuracy"])

    calls, plan, noise = permutation_importance(
        predictor, TABLE, labels, scoring="roc_auc", random_state=0
    ).importances_mean
    assert calls > plan > noise + 0.01
    low, high = partial_dependence(predictor, TABLE, ["calls"], grid_resolution=2)["average"][0]
    assert low < 0.2 < 0.8 < high


def test_the_displays_show_the_positive_class():
    pytest.importorskip("matplotlib").use("agg")
    predictor, labels = churn_model(*PAIRS[0])
    roc = metrics.RocCurveDisplay.from_estimator(predictor, TABLE, labels)
    assert (roc.pos_label, roc.roc_auc > 0.85) == ("churn", True)
    reliability = CalibrationDisplay.from_estimator(predictor, TABLE, labels, n_bins=3)
    np.testing.assert_allclose(reliability.prob_true, reliability.prob_pred, atol=0.1)
    named = TABLE.dropna()
    shown = PartialDependenceDisplay.from_estimator(predictor, named, ["plan"], categorical_features=["plan"])
    plan_a, plan_b = shown.pd_results[0]["average"][0]
    assert plan_b > plan_a + 0.1


def test_many_classes_are_scored_without_those_that_no_row_had():
    labels = 1 + np.digitize(RISK, [-1, 1])
    predictor, _ = sparkless.fit(GBTClassifier(maxIter=3), TABLE, labels)
    chances = predictor.predict_proba(TABLE)
    assert chances.shape == (600, 4)
    found = metrics.get_scorer("neg_log_loss")(predictor, TABLE, labels)
    assert found == pytest.approx(-metrics.log_loss(labels, chances[:, 1:]))


def test_a_regression_is_scored_by_r2_and_cannot_be_fitted():
    predictor, _ = sparkless.fit(GBTRegressor(maxIter=8, stepSize=0.5), TABLE, RISK)
    weights = TABLE.noise
    expected = metrics.r2_score(RISK, predictor.predict(TABLE), sample_weight=weights)
    assert predictor.score(TABLE, RISK, weights) == pytest.approx(expected)
    assert permutation_importance(predictor, TABLE, RISK, random_state=0).importances_mean.argmax() == 0
    assert np.diff(partial_dependence(predictor, TABLE, ["calls"], grid_resolution=3)["average"][0]).min() > 2
    assert not hasattr(predictor, "classes_")
    with pytest.raises(ps.ArgumentError, match="fitted already"):
        predictor.fit(TABLE, RISK)


def test_a_predictor_imports_no_scikit_learn():
    script = "import sys, sparkps; sparkps.load(sys.argv[1]); sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, LINEAR], check=True)


def test_a_frozen_predictor_has_its_classes_in_the_order_of_its_probabilities():
    x = np.arange(200.0)[:, None] % 2
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(
        sparkless.fit(GBTClassifier(maxIter=5), x, 1 + x[:, 0])[0]
    )
    assert frozen.classes_[frozen.predict_proba(x[:2]).argmax(axis=1)].tolist() == [1, 2]
