"""Offsets are added to the margins in fitting."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import sparkps as ps
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression
from tests.support.sparkless import fit, problem

X, MARGIN, _ = problem(2000, 3)
_DRAW = np.random.default_rng(1)
OFFSETS = 50 + 2 * X[:, 0] + _DRAW.normal(size=2000)  # Left out, they would move a coefficient and the intercept.
Y = (_DRAW.random(2000) < special.expit(MARGIN + OFFSETS - 50)) * 1.0


def margins(predictor, x, offsets=OFFSETS):
    columns = x if isinstance(x, pd.DataFrame) else pd.DataFrame({"features": list(x)})
    return predictor.margins(columns.assign(offset=offsets))[:, 0]


def loss_of(margins):
    return np.logaddexp(0, (1 - 2 * Y) * margins).mean()


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("estimator", "slack"),
    [
        (LogisticRegression(regParam=0.0), 1e-7),
        (LogisticRegression(solver="adagrad", regParam=1e-4, elasticNetParam=1.0, maxIter=6), 0.005),
        (FMClassifier(maxIter=8, stepSize=0.2, batchSize=40), 0.005),
    ],
    ids=["lbfgs", "adagrad", "factors"],
)
def test_a_classifier_reaches_the_minimum_with_them(estimator, slack, raw):
    best = optimize.minimize(lambda w: loss_of(X @ w[1:] + w[0] + OFFSETS - 50), np.zeros(4), tol=1e-10).fun
    x = pd.DataFrame(X, columns=list("abc")) if raw else X
    predictor, _ = fit(estimator, x, Y, offsets=OFFSETS, workers=2)
    assert loss_of(margins(predictor, x)) < best + slack


def test_mllibs_steps_start_from_the_offsets():
    _, history = fit(FMClassifier(solver="gd", maxIter=1, initStd=1e-9), X, Y, offsets=OFFSETS - 50)
    assert history["loss"] == [pytest.approx(loss_of(OFFSETS - 50))]


@pytest.mark.parametrize("size", [1, 1000])
def test_the_first_intercept_gives_the_rate_of_the_classes(size):
    predictor, _ = fit(LogisticRegression(maxIter=0), X, Y, offsets=size * OFFSETS, workers=2)
    assert special.expit(margins(predictor, X, size * OFFSETS)).mean() == pytest.approx(Y.mean(), abs=1e-3)


def test_pilot_fits_see_them():
    """The offsets leave nothing to the towns but chance, and they explain the row whose size is a slip."""
    town = np.arange(2000) % 100
    offsets = 3 * np.sin(town)
    y = np.random.default_rng(2).random(2000) < special.expit(offsets + X[:, 0])
    table = pd.DataFrame({"town": town.astype(str).astype(object), "size": X[:, 0]})
    table.loc[np.argmin(y), "size"] = 1e7
    (predictor, history), (_, plain) = (fit(LogisticRegression(), table, y, offsets=own) for own in (offsets, None))
    assert history["regParam"][0] > 30 * plain["regParam"][0]
    assert list(predictor.features.bounds) == [1]


@pytest.mark.parametrize(
    "estimator",
    [LinearRegression(regParam=0.1), LinearRegression(loss="huber"), FMRegressor(solver="adamW", maxIter=3)],
    ids=["normal", "huber", "adamW"],
)
def test_a_regression_learns_what_they_leave(estimator):
    y = MARGIN + np.sin(np.arange(2000))
    found, expected = fit(estimator, X, y + 1e6 * OFFSETS, offsets=1e6 * OFFSETS)[0], fit(estimator, X, y)[0]
    np.testing.assert_allclose(margins(found, X, 0.0), expected.predict(X), atol=1e-4)


def test_a_multinomial_model_refuses_them_even_for_two_classes():
    with pytest.raises(ps.DataError, match="offsetCol 'offset' is added to one margin"):
        fit(LogisticRegression(family="multinomial"), X, Y, offsets=OFFSETS)
