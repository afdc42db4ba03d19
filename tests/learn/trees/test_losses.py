"""The trees' losses, and what it takes to add one."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import huber, softmax
from sklearn.metrics import mean_tweedie_deviance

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
    with pytest.raises(ps.ArgumentError, match=r"no loss 'hinge'.*'squared'"):
        losses.loss_named("hinge", {}.get)


def test_every_choice_of_loss_type_has_a_class_and_every_class_is_a_choice():
    estimators = [GBTClassifier(lossType="logistic")]
    estimators += [GBTRegressor(lossType=name) for name in losses.LOSSES if name != "logistic"]
    names = [losses.loss_named(each.getLossType(), each.getOrDefault).name for each in estimators]
    assert sorted(names) == sorted(losses.LOSSES)


class ToyCounts(losses.RowLoss):
    """The Poisson loss. With its registration and `CountRegressor`'s Param, it is all that a new loss takes."""

    name = "toy counts"
    link = losses.LinkFunction("toy-log-link", np.exp)
    allowed_labels = "at least 0"

    def allows(self, labels):
        return labels >= 0

    def first_guess(self, rows):
        return np.log([rows.mean_of(lambda margins, labels: labels)])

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
    assert list(description["scorer"]) == ["base", "categories", "numericCategories", "seen"]


@pytest.mark.usefixtures("toy_loss")
def test_a_label_that_the_loss_does_not_allow_is_refused_by_name():
    x, y = counts()
    y[7] = -2
    with pytest.raises(ps.DataError, match=r"'label' has the label -2; with lossType='toy counts'.* at least 0"):
        fit(CountRegressor(), x, y, workers=2)


def claims(rows=6000):
    """Return one feature with four values, the logarithms of exposures, and each row's true mean."""
    draw = np.random.default_rng(0)
    group = np.arange(rows) % 4
    offsets = np.log(draw.uniform(0.1, 2, rows))
    return pd.DataFrame({"group": group * 1.0}), offsets, np.array([0.2, 1, 3, 40])[group] * np.exp(offsets)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_a_log_link_finds_each_groups_rate_and_reports_the_deviance(name, power):
    x, offsets, means = claims(4000)
    draw = np.random.default_rng(1)
    y = draw.gamma(2, means / 2) if name == "gamma" else draw.poisson(means) * 1.0
    estimator = GBTRegressor(lossType=name, variancePower=1.3, maxIter=40, stepSize=0.5)
    predictor, history = fit(estimator, x, y, offsets=offsets, workers=3)
    scored = x.assign(offset=offsets)
    predictions = predictor.predict(scored)
    for group in range(4):
        exposures = np.exp(offsets[group::4])
        rate = (y[group::4] * exposures ** (1 - power)).sum() / (exposures ** (2 - power)).sum()
        np.testing.assert_allclose(predictions[group::4], rate * exposures, rtol=2e-3)
    assert history["loss"][-1] == pytest.approx(mean_tweedie_deviance(y, predictions, power=power), rel=1e-5)
    np.testing.assert_allclose(predictor.contributions(scored).sum(axis=1), np.log(predictions), atol=1e-9)
    alone, _ = fit(estimator, x[::-1], y[::-1], offsets=offsets[::-1])
    assert alone.scorer.nodes.tobytes() == predictor.scorer.nodes.tobytes()


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_unit_of_an_amount_changes_no_default_tweedie_model(unit):
    x, _, means = claims()
    y = np.random.default_rng(1).poisson(means) * 1.0
    plain, scaled = (fit(GBTRegressor(lossType="tweedie", maxIter=20), x, y * factor)[0] for factor in (1, unit))
    np.testing.assert_allclose(scaled.predict(x) / unit, plain.predict(x), rtol=1e-3)


def test_an_offset_is_saved_with_the_model_which_then_needs_its_column(tmp_path):
    x, offsets, means = claims()
    predictor, _ = fit(GBTRegressor(lossType="poisson", maxIter=2), x, means, offsets=offsets)
    assert save(predictor, tmp_path)["requires"] == ["log-link", "offset"]
    loaded = ps.load(tmp_path)
    assert loaded.input_names() == ["group", "offset"]
    once, twice = loaded.predict({"group": [1, 1], "offset": [0, np.log(2)]})
    assert twice == pytest.approx(2 * once)
    with pytest.raises(ps.DataError, match="needs one column 'offset'"):
        loaded.predict(x)
    with pytest.raises(ps.DataError, match="'offset' has a null offset"):
        loaded.predict({"group": 1, "offset": None})


@pytest.mark.parametrize("name", ["squared", "absolute", "huber", "logistic"])
def test_trees_learn_only_what_an_offset_leaves(name):
    x, _, _ = problem(4000, 2)
    known = 3 * x[:, 0]
    truth = known + np.sign(x[:, 1])
    draw = np.random.default_rng(1)
    if name == "logistic":
        estimator, y = GBTClassifier(), truth + draw.logistic(size=4000) > 0
    else:
        estimator, y = GBTRegressor(lossType=name), truth + 0.1 * draw.normal(size=4000)
    predictor, _ = fit(estimator.setParams(maxDepth=1, maxIter=40), x[:, 1:], y, offsets=known, workers=2)
    margins = predictor.margins({"features": x[:, 1:].tolist(), "offset": known})[:, 0]
    assert np.abs(margins - truth).mean() < 0.2


@pytest.mark.parametrize(
    ("name", "label", "offset", "message"),
    [
        ("poisson", -1, 0, "'label' has the label -1; with lossType='poisson'.* at least 0"),
        ("gamma", 0, 0, "'label' has the label 0; the gamma loss .* 'tweedie'"),
        ("poisson", 1, np.nan, "'offset' has the offset nan"),
        ("squared", 1, -np.inf, "'offset' has the offset -inf"),
        ("tweedie", 1, 365, "'offset' has the offset 365; .* give the logarithm of the exposure"),
    ],
)
def test_a_bad_label_or_offset_is_refused_by_name(name, label, offset, message):
    x, offsets, y = claims(100)
    y[7], offsets[7] = label, offset
    with pytest.raises(ps.DataError, match=message):
        fit(GBTRegressor(lossType=name), x, y, offsets=offsets, workers=2)


def test_counts_that_are_all_zero_and_an_offset_on_many_classes_are_refused():
    x, offsets, y = claims(100)
    with pytest.raises(ps.DataError, match="'label' is 0 in every row"):
        fit(GBTRegressor(lossType="poisson"), x, 0 * y)
    with pytest.raises(ps.DataError, match="one for each of 4 classes"):
        fit(GBTClassifier(), x, x.group, offsets=offsets)


def test_the_huber_loss_ignores_outliers_and_is_more_exact_than_the_absolute_loss():
    draw = np.random.default_rng(0)
    x = np.arange(8000.0)[:, None] % 100
    truth = 1e6 + 5 * np.sin(x[:, 0])
    y = truth + draw.normal(size=8000) + 1e4 * (draw.random(8000) < 0.01)
    errors = {}
    for name in ("huber", "absolute"):
        predictor, _ = fit(GBTRegressor(lossType=name, stepSize=0.3, maxIter=80), x, y)
        errors[name] = np.sqrt(np.mean((predictor.predict(x) - truth) ** 2))
    assert errors["huber"] < min(0.15, 0.95 * errors["absolute"])


def test_a_given_huber_delta_leads_to_that_losss_minimum():
    x = np.arange(2000.0)[:, None] % 2
    y = 1e-6 * np.random.default_rng(0).exponential(1 + 2 * x[:, 0])
    estimator = GBTRegressor(lossType="huber", huberDelta=1e-6, stepSize=0.5, maxIter=60)
    predictor, history = fit(estimator, x, y, workers=2)
    residuals = 1e6 * (y - predictor.predict(x))
    assert history["loss"][-1] == pytest.approx(1e-12 * huber(1, residuals).mean(), rel=1e-5, abs=0)
    for group in range(2):
        assert np.clip(residuals[group::2], -1, 1).mean() == pytest.approx(0, abs=2e-3)


def test_a_huber_delta_beyond_all_residuals_gives_the_mean():
    x = np.arange(200.0)[:, None] % 2
    y = np.random.default_rng(0).exponential(1 + 2 * x[:, 0])
    predictor, _ = fit(GBTRegressor(lossType="huber", huberDelta=1e9, stepSize=1.0, maxIter=2), x, y)
    np.testing.assert_allclose(predictor.predict(x[:2]), [y[::2].mean(), y[1::2].mean()], rtol=1e-5)


def test_a_prior_that_the_offsets_hold_is_not_counted_again():
    y = np.arange(1000) % 50 == 0
    predictor, _ = fit(GBTClassifier(maxIter=0), np.ones((1000, 1)), y, offsets=np.full(1000, -4.0), workers=2)
    assert predictor.predict_proba({"features": [1.0], "offset": -4})[0, 1] == pytest.approx(0.02, rel=1e-4)


def test_a_custom_loss_learns_what_the_same_built_in_loss_does():
    x, offsets, means = claims()
    y = np.random.default_rng(1).poisson(1000 * means)
    params = {"maxIter": 20, "regLambda": 1, "minChildWeight": 1, "maxDeltaStep": 2}
    built_in, _ = fit(GBTRegressor(lossType="poisson", **params), x, y, offsets=offsets)
    estimator = GBTRegressor(customLoss=lambda margins, y: (np.exp(margins) - y, np.exp(margins)), **params)
    custom, _ = fit(estimator, x, y, offsets=offsets, workers=2)
    scored = x.assign(offset=offsets)
    np.testing.assert_allclose(custom.predict(scored), built_in.margins(scored)[:, 0], atol=1e-3)
    linked, _ = fit(estimator.setLossType("poisson"), x, y, offsets=offsets)
    np.testing.assert_allclose(linked.predict(scored), built_in.predict(scored), rtol=1e-3)


def test_a_classifiers_custom_loss_gets_a_column_for_each_class():
    def derivatives(margins, labels):
        p = softmax(margins, axis=1)
        return p - np.eye(3)[labels], 1.5 * p * (1 - p)

    x, margin, _ = problem(1000)
    y = np.array(["a", "b", "c"])[np.digitize(margin, [-1, 1])]
    custom, built_in = (fit(GBTClassifier(maxIter=3, maxDepth=2, customLoss=f), x, y)[0] for f in (derivatives, None))
    np.testing.assert_allclose(custom.predict_proba(x), built_in.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, y: (np.where(y > 5, np.nan, m - y), 1), "returned the gradient NaN for the margin 0 and the label"),
        (lambda m, y: (m - y, np.inf), "returned the hessian inf"),
        (lambda m, y: (m[1:], m[1:]), r"gradients of shape \(99,\) for margins of \(100,\)"),
        (lambda m, y: (np.sign(m - y), 0 * m), "no hessian above 0"),
        (lambda m, y: m - y, "must return a pair"),
    ],
)
def test_what_a_custom_loss_returns_is_checked(function, message):
    x, _, y = claims(100)
    with pytest.raises(ps.DataError, match=f"customLoss.*{message}"):
        fit(GBTRegressor(customLoss=function), x, y)


@pytest.mark.parametrize(
    ("label", "name", "power", "peer"), [("nclaims", "poisson", 1, 0.5249), ("amount", "tweedie", 1.5, 82.83)]
)
def test_motor_claims_reach_lightgbms_deviance(data, label, name, power, peer):
    table = pd.read_parquet(data / "motor_claims/claims.parquet")
    table["offset"] = np.log(table.pop("expo"))
    test = table.iloc[::5]
    train = table.drop(test.index)
    columns = train.drop(columns=["nclaims", "amount", "offset"])
    predictor, _ = fit(GBTRegressor(lossType=name, maxDepth=4), columns, train[label], offsets=train.offset.to_numpy())
    assert mean_tweedie_deviance(test[label], predictor.predict(test), power=power) < 1.003 * peer
