"""Bounds on a logistic regression's coefficients and intercepts."""

import numpy as np
import pytest
from scipy import optimize, special

import sparkps as ps
from sparkps.ml import LogisticRegression
from tests.learn.linear.examples import raw_table
from tests.support.sparkless import fit, problem

INF = np.inf
_X, MARGIN, _ = problem(1500, 4)
X = np.column_stack([(_X + _X[:, :1]) * [1, 0.1, 7, 1] + [3, 0, 0, -1], np.full(1500, 2.0), np.zeros(1500)])
SCORES = MARGIN + np.random.default_rng(1).logistic(size=1500)
LOWER = np.array([[-0.3, 0.0, -INF, 0.1, 0.7, 0.7], [0.0] * 6, [-INF, -1.1, 0.3, -INF, -INF, -INF]])
UPPER = np.array([[INF, 9.0, 0.01, 0.1, 0.9, INF], [INF] * 6, [0.2, INF, INF, 0.6, INF, -0.1]])


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("greatest_intercept", [INF, -0.7])
def test_it_reaches_the_minimum_within_them_and_keeps_them_exactly(outputs, greatest_intercept):
    y = np.digitize(SCORES, [0] if outputs == 1 else [-1, 1])
    lower = np.column_stack([LOWER[:outputs], np.full(outputs, -INF)])
    upper = np.column_stack([UPPER[:outputs], [greatest_intercept, INF, INF][:outputs]])

    def objective(flat):
        w = flat.reshape(outputs, -1)
        margins = np.pad(X @ w[:, :-1].T + w[:, -1], ((0, 0), (int(outputs == 1), 0)))
        losses = special.logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
        return losses.mean() + 0.01 / 2 * ((w[:, :-1] * X.std(axis=0, ddof=1)) ** 2).sum()

    estimator = LogisticRegression(
        regParam=0.01,
        lowerBoundsOnCoefficients=lower[:, :-1],
        upperBoundsOnCoefficients=upper[:, :-1],
        upperBoundsOnIntercepts=upper[:, -1],
    )
    scorer = fit(estimator, X, y, workers=2, shards=2)[0].scorer
    found = np.column_stack([scorer.rows_of(np.arange(6)).T, scorer.intercepts])
    assert ((lower <= found) & (found <= upper)).all()
    if outputs > 1 and greatest_intercept == INF:
        assert (X @ found[:, :-1].T + found[:, -1]).mean() == pytest.approx(0, abs=1e-6)
    bounds = optimize.Bounds(lower.ravel(), upper.ravel())
    best = optimize.minimize(objective, found.ravel(), bounds=bounds, tol=1e-13)
    assert objective(found) < best.fun + 1e-6
    assert (found[0, 3], found[0, 5]) == (0.1, 0.7)
    assert (found == lower)[:, :3].any() or (found == upper)[:, :3].any()


def test_numbers_among_raw_columns_may_have_bounds():
    table, margin = raw_table(1500)
    y = margin + np.random.default_rng(1).logistic(size=1500) > 0
    predictor, _ = fit(LogisticRegression(upperBoundsOnCoefficients=[[0.1, 300, INF]]), table, y)
    assert predictor.scorer.rows_of(np.arange(2)).ravel().tolist() == [0.1, 300]
    assert predictor.predict_proba(table)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-4)
    with pytest.raises(ps.ArgumentError, match="upperBoundsOnCoefficients bounds 'town'"):
        fit(LogisticRegression(upperBoundsOnCoefficients=[[0.1, 300, 1]]), table, y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"elasticNetParam": 0.1}, "elasticNetParam must be 0"),
        ({"solver": "adam"}, "needs solver='lbfgs'"),
        ({"family": "multinomial"}, r"must have the shape \(2, 6\) for a model of 2 classes"),
        ({"upperBoundsOnCoefficients": [[1, -1, 1, 1, 1, 1]]}, r"is above upperBoundsOnCoefficients at \[0, 1\]"),
        ({"upperBoundsOnCoefficients": [[1]]}, "has the shape"),
        ({"lowerBoundsOnIntercepts": [INF]}, "has inf, which no value reaches"),
        ({"lowerBoundsOnIntercepts": [0], "fitIntercept": False}, "needs fitIntercept=True"),
    ],
)
def test_bounds_that_no_model_could_keep_are_refused(params, message):
    with pytest.raises(ps.ArgumentError, match=f"lowerBoundsOn.*{message}"):
        fit(LogisticRegression(lowerBoundsOnCoefficients=LOWER[:1], **params), X, SCORES > 0)
