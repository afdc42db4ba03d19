"""The Huber loss, whose scale is fitted with the coefficients."""

import numpy as np
import pytest
from sklearn.linear_model import HuberRegressor

import sparkps as ps
from sparkps.ml import LinearRegression
from tests.learn.linear.examples import raw_table
from tests.support.sparkless import fit, problem

X, MARGIN, _ = problem(1500, 4)
NOISE = np.random.default_rng(1).standard_t(2, 1500)


def solution(predictor):
    scorer = predictor.scorer
    return np.concatenate([scorer.rows_of(np.arange(4))[:, 0], scorer.intercepts, [scorer.scale]])


@pytest.mark.parametrize(("strength", "epsilon", "intercept"), [(0.0, 1.35, True), (0.02, 2.0, False)])
def test_it_reaches_the_minimum_and_saves_its_scale(strength, epsilon, intercept):
    y = 5 * (MARGIN + NOISE)
    weights = np.random.default_rng(2).uniform(0.5, 3, 1500)
    params = {"regParam": strength, "epsilon": epsilon, "fitIntercept": intercept, "standardization": False}
    predictor, history = fit(LinearRegression(loss="huber", **params), X, y, weights, workers=2, shards=2)
    peer = HuberRegressor(epsilon=epsilon, alpha=strength * weights.sum(), fit_intercept=intercept).fit(X, y, weights)
    np.testing.assert_allclose(solution(predictor), [*peer.coef_, peer.intercept_, peer.scale_], atol=1e-3)
    sizes = np.abs(y - peer.predict(X)) / peer.scale_
    losses = peer.scale_ * (1 + np.where(sizes < epsilon, sizes**2, 2 * epsilon * sizes - epsilon**2))
    assert 2 * history["loss"][-1] == pytest.approx(np.average(losses, weights=weights) + strength * sum(peer.coef_**2))
    assert type(predictor.scorer).from_data(predictor.to_data()).scale == predictor.scorer.scale


@pytest.mark.parametrize("noise", [1.0, 1e-4, 0.0])
@pytest.mark.parametrize("wild", [1e3, 1e9])
def test_the_size_of_a_wild_label_does_not_matter(noise, wild):
    y = 1e4 + MARGIN + noise * NOISE
    y[::25] += wild
    predictor, _ = fit(LinearRegression(loss="huber"), X, y)
    assert np.abs(predictor.predict(X) - 1e4 - MARGIN).mean() < 0.2 * noise + 1e-5
    assert predictor.scorer.scale < 1.2 * noise + 1e-5


def test_raw_columns_get_a_model_that_resists_wild_labels():
    table, margin = raw_table(1500)
    table.loc[3, "size"] = 1e6
    y = margin + 0.1 * NOISE + 1e5 * (np.arange(1500) % 20 == 0)
    predictor, _ = fit(LinearRegression(loss="huber"), table, y)
    assert np.abs(predictor.predict(table) - margin).mean() < 0.03


def test_a_constant_label_is_predicted():
    predictor, _ = fit(LinearRegression(loss="huber"), X, np.full(1500, 7.0))
    np.testing.assert_allclose(predictor.predict(X), 7)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"elasticNetParam": 0.5}, "elasticNetParam must be 0"),
        ({"solver": "normal"}, "needs solver='lbfgs', not 'normal'"),
        ({"batchSize": 100}, "needs solver='lbfgs', not 'adagrad'"),
    ],
)
def test_other_penalties_and_solvers_are_refused(params, message):
    with pytest.raises(ps.ArgumentError, match=f"loss='huber'.*{message}"):
        fit(LinearRegression(loss="huber", **params), X, MARGIN)
