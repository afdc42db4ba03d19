"""Fitting calibrations, and scoring with them, without Spark."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression as ScikitLogisticRegression
from sklearn.metrics import log_loss

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn import formats
from sparkps.learn.calibration.fitting import METHODS, Counts, fit_calibration, grades_of, log_odds_at, scaling_for
from sparkps.learn.calibration.maps import Scaling, log_odds
from sparkps.learn.predictor import probabilities
from sparkps.ml import GBTClassifier
from tests.support import sparkless

each_method = pytest.mark.parametrize("method", METHODS)


def calibration_of(method, margins, labels):
    """Count the rows as Spark does, and fit them."""
    outputs = margins.shape[1]
    scaling = Scaling() if outputs == 1 else scaling_for(margins, labels, np.ones(len(labels)))
    counts = []
    for output, grades in enumerate(grades_of(log_odds(scaling(margins))).T):
        distinct, cells = np.unique(grades, return_inverse=True)
        positives = np.bincount(cells, labels == (1 if outputs == 1 else output))
        counts.append(Counts(log_odds_at(distinct, outputs), positives, np.bincount(cells) * 1.0))
    return fit_calibration(method, scaling, counts)


def drawn(chances, seed=1):
    return (np.random.default_rng(seed).random((len(chances), 1)) > chances.cumsum(axis=1)).sum(axis=1)


def normal(*shape):
    return np.random.default_rng(0).normal(0, 1.5, shape)


@pytest.mark.parametrize("outputs", [1, 3, 1000])
def test_grades_keep_the_order_and_are_few(outputs):
    values = np.sinh(np.linspace(-7.5, 7.5, 3000)).reshape(-1, outputs)
    grades = grades_of(values)
    assert (np.diff(grades.ravel()) >= 0).all()
    np.testing.assert_allclose(log_odds_at(grades, outputs), values, rtol=1 / 64, atol=1 / 64)
    assert 2 * grades_of(np.full((1, outputs), np.inf)).sum() < 10**6


def test_the_sigmoid_is_a_logistic_regression_on_the_margin():
    margins = normal(20_000, 1)
    labels = drawn(probabilities(0.5 * margins - 1))
    expected = ScikitLogisticRegression(C=1e9).fit(margins, labels).decision_function(margins)
    np.testing.assert_allclose(calibration_of("sigmoid", margins, labels).margins(margins)[:, 0], expected, atol=5e-3)


@pytest.mark.parametrize("distorted", [lambda x: x**3, lambda x: x / 1000 - 1, lambda x: 30 * x])
def test_isotonic_undoes_any_increasing_distortion_and_keeps_the_order(distorted):
    truth = 0.05 + 0.9 * probabilities(np.sort(normal(20_000, 1), axis=0) - 1)
    margins = distorted(np.sort(normal(20_000, 1), axis=0))
    labels = drawn(truth)
    calibrated = probabilities(calibration_of("isotonic", margins, labels).margins(margins))[:, 1]
    assert np.abs(calibrated - truth[:, 1]).mean() < 0.015
    assert calibrated.mean() == pytest.approx(labels.mean(), abs=1e-3)
    assert (np.diff(calibrated) >= 0).all()
    assert len(np.unique(calibrated)) > 19_990


@each_method
@pytest.mark.parametrize(
    ("margins", "labels"),
    [([-5, -4, 4, 5], [0, 0, 1, 1]), ([-5, -4, 4, 5], [1, 1, 0, 0]), ([2, 2, 2], [0, 1, 1]), ([-1e9, 1e9], [0, 1])],
    ids=["separable", "reversed", "constant", "huge"],
)
def test_few_rows_give_no_certainty(method, margins, labels):
    margins = np.array(margins, float)[:, None]
    calibration = calibration_of(method, margins, np.array(labels))
    assert np.abs(calibration.margins(np.clip(margins, -1000, 1000))).max() < 2
    beyond = probabilities(calibration.margins(np.array([[-np.inf], [-100], [100], [np.inf]])))[:, 1]
    assert 0 < beyond[0] <= beyond[1] < beyond[2] <= beyond[3] < 1


@each_method
def test_many_classes_get_their_rates_back_and_an_absent_one_stays_possible(method):
    margins = normal(20_000, 4)
    truth = probabilities(margins + np.array([2, 1, 0, -30]))
    labels = drawn(truth)
    calibrated = probabilities(calibration_of(method, margins, labels).margins(margins))
    np.testing.assert_allclose(calibrated.mean(axis=0), truth.mean(axis=0), atol=0.005)
    losses = [log_loss(labels, chances, labels=range(4)) for chances in (truth, calibrated)]
    assert losses[1] < losses[0] + 0.002
    assert calibrated.min() > 0


@pytest.mark.parametrize("classes", [["churn", "stay"], [1.0, 2.0, 4.0]])
def test_a_calibrated_predictor_is_consistent_and_is_saved(classes, tmp_path):
    x, margin, y = sparkless.problem(600, 3)
    table = pd.DataFrame(x, columns=list("abc"))
    positions = (y + (margin > 1) * (len(classes) - 2)).astype(int)
    plain, _ = sparkless.fit(GBTClassifier(maxIter=3, maxDepth=3), table, np.array(classes)[positions])
    margins = plain.margins(table)
    if len(classes) == 2:
        table["base"] = x[:, 1]
        plain = replace(plain, features=replace(plain.features, offset="base"), positive_label="churn")
        margins = margins + x[:, 1:2]
    else:
        margins = margins[:, plain.layout.positions]
    calibration = calibration_of("isotonic", margins, positions)
    formats.write(Directory(tmp_path), formats.Saved({"model": replace(plain, calibration=calibration)}, None))
    assert "calibration" in json.loads((tmp_path / "model.json").read_text())["models"]["model"]["requires"]

    loaded = ps.load(tmp_path)
    found = loaded.predict_proba(table)
    np.testing.assert_allclose(found[:, loaded.layout.positions], probabilities(calibration.margins(margins)))
    assert np.abs(found - plain.predict_proba(table)).max() > 0.1
    np.testing.assert_array_equal(loaded.predict(table), np.array(loaded.classes)[found.argmax(axis=1)])
    contributions = loaded.contributions(table)
    np.testing.assert_allclose(contributions.reshape(600, -1, 4).sum(axis=2), loaded.margins(table), atol=1e-9)
    if len(classes) == 2:
        np.testing.assert_array_equal(np.sign(contributions[:, :3]), np.sign(plain.contributions(table)[:, :3]))
