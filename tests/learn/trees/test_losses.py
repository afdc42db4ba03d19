"""The trees' losses, and what it takes to add one."""

import json
import pickle

import numpy as np
import pytest

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn import formats
from sparkps.learn.trees import losses
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.ml import GBTClassifier, GBTRegressor
from sparkps.ml.converters import choice
from sparkps.ml.params import Option
from tests.support.sparkless import fit, problem


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_the_quantile_loss_covers_its_fraction_of_the_labels(alpha):
    x, margin, _ = problem()
    y = 1000 + margin + np.random.default_rng(1).exponential(1 + np.abs(x[:, 0]))
    params = {"lossType": "absolute"} if alpha == 0.5 else {"lossType": "quantile", "quantileAlpha": alpha}
    predictor, history = fit(GBTRegressor(maxIter=60, maxDepth=4, **params), x, y, workers=2)
    assert predictor.scorer.base[0] == pytest.approx(np.quantile(y, alpha, method="inverted_cdf"), abs=1e-6)
    assert np.mean(y <= predictor.predict(x)) == pytest.approx(alpha, abs=0.02)
    assert history["loss"][-1] < 0.75 * history["loss"][0]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("params", [{"lossType": "absolute"}, {"lossType": "quantile", "quantileAlpha": 0.9}])
def test_losses_without_curvature_learn_labels_without_noise(params, noise):
    x = np.arange(600.0)[:, None] // 100
    y = np.array([7, 100, 300, 30, 600, 200]).repeat(100) + noise * np.sin(np.arange(600))
    predictor, _ = fit(GBTRegressor(stepSize=0.5, maxIter=30, **params), x, y)
    np.testing.assert_allclose(predictor.predict(x), y, atol=1)


def test_the_absolute_loss_ignores_outlying_labels():
    x, margin, _ = problem(2000)
    predictor, _ = fit(GBTRegressor(lossType="absolute", maxIter=40), x, margin + 1e4 * (np.arange(2000) % 50 == 0))
    assert np.mean(np.abs(predictor.predict(x) - margin) > 10) < 0.005


def test_an_unknown_loss_is_refused():
    with pytest.raises(ps.ArgumentError, match=r"no loss 'huber'.*'squared'"):
        losses.loss_named("huber", {}.get)


def test_every_choice_of_loss_type_has_a_class_and_every_class_is_a_choice():
    estimators = [GBTClassifier(lossType="logistic")]
    estimators += [GBTRegressor(lossType=name) for name in losses.LOSSES if name != "logistic"]
    names = [losses.loss_named(each.getLossType(), each.getOrDefault).name for each in estimators]
    assert sorted(names) == sorted(losses.LOSSES)


class ToyCounts(losses.Loss):
    """The Poisson loss. With its registration and `CountRegressor`'s Param, it is all that a new loss takes."""

    name = "toy counts"
    link = losses.LinkFunction("toy-log-link", np.exp)
    allowed_labels = "at least 0"

    def allows(self, labels):
        return labels >= 0

    def first_guess(self, rows):
        return np.log([rows.mean_label()])

    def derivatives(self, margins, labels, out):
        rates = np.exp(margins[0])
        out[0, GRADIENT] = rates - labels
        out[0, HESSIAN] = rates

    def metric(self, margins, labels):
        return np.exp(margins[0]) - labels * margins[0]


class CountRegressor(GBTRegressor):
    lossType = Option("toy counts", choice("toy counts"), "the loss")


@pytest.fixture
def toy_loss():
    losses.register(ToyCounts)
    yield
    del losses.LOSSES[ToyCounts.name]
    losses.LINKS.pop(ToyCounts.link.name, None)


def counts():
    """Return one feature with four values, and counts whose mean depends on it."""
    group = np.arange(4000) % 4
    return group[:, None] * 1.0, np.random.default_rng(0).poisson(np.array([0.2, 1, 3, 9])[group])


def save(predictor, path):
    """Save a model, and return its description in the manifest."""
    formats.write(Directory(path), formats.Saved({"model": predictor}, None))
    return json.loads((path / "model.json").read_text())["models"]["model"]


@pytest.mark.usefixtures("toy_loss")
def test_a_new_loss_with_a_link_is_fitted_and_predicts_through_its_link():
    x, y = counts()
    weights = 1.0 + np.arange(len(y)) % 3
    estimator = CountRegressor(maxIter=30, stepSize=0.5)
    predictor, history = fit(estimator, x, y, weights, workers=2)
    means = [np.average(y[group::4], weights=weights[group::4]) for group in range(4)]
    np.testing.assert_allclose(predictor.predict(x[:4]), means, rtol=1e-3)
    np.testing.assert_allclose(predictor.margins(x[:4])[:, 0], np.log(means), atol=1e-3)
    assert predictor.scorer.base[0] == pytest.approx(np.log(np.average(y, weights=weights)))
    margins = predictor.margins(x)[:, 0]
    assert history["loss"][-1] == pytest.approx(np.average(np.exp(margins) - y * margins, weights=weights), rel=1e-5)
    alone, _ = fit(estimator, x, y, weights)
    assert alone.scorer.nodes.tobytes() == predictor.scorer.nodes.tobytes()


@pytest.mark.usefixtures("toy_loss")
def test_a_link_is_saved_and_pickled_and_a_reader_that_lacks_it_refuses_the_model(tmp_path):
    x, y = counts()
    predictor, _ = fit(CountRegressor(maxIter=3), x, y)
    expected = np.exp(predictor.margins(x)[:, 0])
    assert save(predictor, tmp_path)["requires"] == ["toy-log-link"]
    np.testing.assert_array_equal(ps.load(tmp_path).predict(x), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor)).predict(x), expected)
    del losses.LINKS["toy-log-link"]
    with pytest.raises(ps.ArgumentError, match=r"toy-log-link.*upgrade sparkps"):
        ps.load(tmp_path)


def test_a_model_without_a_link_saves_no_word_of_one(tmp_path):
    predictor, _ = fit(GBTRegressor(maxIter=1), *counts())
    description = save(predictor, tmp_path)
    assert description["requires"] == []
    assert list(description["scorer"]) == ["base", "categories", "numericCategories"]


@pytest.mark.usefixtures("toy_loss")
def test_a_label_that_the_loss_does_not_allow_is_refused_by_name():
    x, y = counts()
    y[7] = -2
    with pytest.raises(ps.DataError, match=r"'label' has the label -2; with lossType='toy counts'.* at least 0"):
        fit(CountRegressor(), x, y, workers=2)
