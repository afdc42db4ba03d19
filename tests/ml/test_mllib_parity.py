"""Linear models and factorization machines beside MLlib's."""

import itertools

import numpy as np
import pytest
from pyspark.ml import classification, regression
from pyspark.ml.linalg import Matrices, Vectors
from scipy.special import logsumexp

from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression, LogisticRegressionModel
from tests.support import datasets

CONVERGED = {"maxIter": 3000, "tol": 1e-10}
CLASSIFICATIONS = ("a9a", "dna")
PENALTIES = [(0.0, 0.0), (0.01, 0.0), (0.01, 0.5), (0.003, 1.0)]
# Every penalty with every pair of values of the other three.
SWITCHES = [(True, True, False), (True, False, True), (False, True, True), (False, False, False)]


def load(data, name):
    train, _, columns, label = getattr(datasets, name)(data)
    train = train.select_dtypes("number").dropna()
    x = train[[c for c in columns if c in train]].to_numpy(float)
    y = train[label].to_numpy(float)
    if name not in CLASSIFICATIONS:
        return x, y
    _, classes = np.unique(y, return_inverse=True)
    return x, classes.astype(float)


def solution(model):
    if hasattr(model, "coefficientMatrix"):
        return model.coefficientMatrix.toArray(), model.interceptVector.toArray()
    return model.coefficients.toArray()[None], np.array([model.intercept])


def objective(model, x, y, weights, params):
    values, intercepts = solution(model)
    margins = x @ values.T + intercepts
    squared = not hasattr(model, "coefficientMatrix")
    if squared:
        losses = (margins[:, 0] - y) ** 2 / 2
    else:
        margins = margins if len(values) > 1 else np.column_stack([0 * margins, margins])
        losses = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y.astype(int)]
    sigma = np.sqrt(np.diag(np.cov(np.column_stack([x, y]).T, aweights=weights, ddof=0 if squared else 1)))
    scaled = values * (sigma[:-1] if params["standardization"] else 1)
    mix = params["elasticNetParam"]
    penalty = mix * np.abs(scaled).sum() + (1 - mix) / 2 * (scaled**2).sum() / (sigma[-1] if squared else 1)
    return np.average(losses, weights=weights) + params["regParam"] * penalty


def compare(spark, x, y, ours, theirs, grid, unique_without_l2):
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    vectors = [
        Vectors.sparse(len(row), np.flatnonzero(row), row[row != 0]) if 0 in row else Vectors.dense(row) for row in x
    ]
    rows = zip(vectors, y.tolist(), weights.tolist(), strict=True)
    frame = spark.createDataFrame(rows, ["features", "label", "w"]).coalesce(1).cache()
    for (strength, mix), (standardize, intercept, weighted) in grid:
        params = {"regParam": strength * (1 if ours is LogisticRegression else y.std()), "elasticNetParam": mix}
        params |= {"standardization": standardize, "fitIntercept": intercept}
        if weighted:
            params["weightCol"] = "w"
        found, wanted = (kind(**params, **CONVERGED).fit(frame) for kind in (ours, theirs))
        first, second = (objective(m, x, y, weights if weighted else None, params) for m in (found, wanted))
        assert first <= second * (1 + 1e-6) + 1e-8, params
        a, b = (np.column_stack(solution(model)) for model in (found, wanted))
        gap = np.linalg.norm(a[:, :-1] - b[:, :-1]) / np.linalg.norm(b[:, :-1])
        if unique_without_l2 or (strength and mix < 1):
            assert gap < 1e-3, params
            np.testing.assert_allclose(a[:, -1], b[:, -1], rtol=1e-3, atol=1e-3, err_msg=str(params))


@pytest.mark.cluster
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["a9a", "dna", "abalone", "california_housing"])
def test_coefficients_match_over_a_grid(spark, data, name):
    classes = name in CLASSIFICATIONS
    kinds = (
        (LogisticRegression, classification.LogisticRegression)
        if classes
        else (LinearRegression, regression.LinearRegression)
    )
    grid = list(itertools.product(PENALTIES, SWITCHES))
    # MLlib is slow to converge here. So each set takes some diagonals of the grid.
    colour = name in ("dna", "abalone")
    parts = 4 if classes else 2
    grid = [case for i, case in enumerate(grid) if (i + i // len(SWITCHES)) % parts == colour]
    compare(spark, *load(data, name), *kinds, grid, unique_without_l2=not classes)


@pytest.fixture
def small(spark):
    """Correlated features, with a number and a class to learn."""
    draw = np.random.default_rng(0)
    x = draw.standard_normal((200, 1)) + 0.05 * draw.standard_normal((200, 3))
    y = 3 + x @ [4, -5, 2] + draw.normal(0, 0.1, 200)
    rows = zip(map(Vectors.dense, x), y.tolist(), (1.0 * (y > 3)).tolist(), x[:, 0].tolist(), strict=True)
    return spark.createDataFrame(rows, ["features", "label", "high", "x"]).coalesce(1)


def test_the_normal_equations_give_mllibs_answer_in_one_iteration(small):
    params = {"solver": "normal", "maxIter": 1, "regParam": 0.001}
    ours, theirs = (kind(**params).fit(small) for kind in (LinearRegression, regression.LinearRegression))
    np.testing.assert_allclose(np.column_stack(solution(ours)), np.column_stack(solution(theirs)), rtol=1e-4)
    assert ours.summary.regParam == 0.001


def test_the_huber_loss_gives_mllibs_answer(small):
    rows = small.selectExpr("features", "if(x > 1.5, 50, label) as label")
    params = {"loss": "huber", "regParam": 0.05, "epsilon": 1.5}
    ours, theirs = (kind(**params).fit(rows) for kind in (LinearRegression, regression.LinearRegression))
    found, expected = ([*model.coefficients, model.intercept, model.scale] for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_bounds_give_mllibs_answer_and_are_saved(small, tmp_path):
    params = {
        "labelCol": "high",
        "regParam": 0.01,
        "lowerBoundsOnCoefficients": Matrices.dense(1, 3, [-np.inf, 1.1, 1.5]),
        "upperBoundsOnIntercepts": Vectors.dense(-0.5),
    }
    ours, theirs = (kind(**params).fit(small) for kind in (LogisticRegression, classification.LogisticRegression))
    np.testing.assert_allclose(np.column_stack(solution(ours)), np.column_stack(solution(theirs)), atol=1e-3)
    assert (ours.coefficients[1], ours.intercept) == (1.1, -0.5)
    ours.save(str(tmp_path / "model"))
    loaded = LogisticRegressionModel.load(str(tmp_path / "model"))
    assert {name: loaded.getOrDefault(name) for name in params} == params


@pytest.mark.parametrize(
    ("kinds", "params"),
    [
        ((FMRegressor, regression.FMRegressor), {}),
        ((FMRegressor, regression.FMRegressor), {"solver": "gd"}),
        ((FMClassifier, classification.FMClassifier), {"labelCol": "high"}),
    ],
)
def test_a_factorization_machine_takes_mllibs_steps(small, kinds, params):
    """The factors start so small that they stay out of it, since the two draw them differently."""
    params = {"stepSize": 0.1, "maxIter": 6, "regParam": 0.05, "initStd": 1e-60, **params}
    ours, theirs = (kind(**params).fit(small) for kind in kinds)
    np.testing.assert_allclose([*ours.linear, ours.intercept], [*theirs.linear, theirs.intercept], rtol=1e-5)


def test_the_summary_shows_what_was_chosen(small):
    rows = small.selectExpr("string(round(x, 2)) as id", "high as label", "x")
    rows = rows.union(rows.filter("label = 0").limit(1).selectExpr("id", "label", "1e9"))
    summary = LogisticRegression(featuresCols=["id", "x"]).fit(rows).summary
    assert 100 < summary.outlierBounds["x"][1] < 1e4
    assert summary.regParam > 0
    assert list(summary.history) == ["loss"]
    for shown in (repr(summary), summary._repr_html_()):
        assert f"regParam={summary.regParam:g}" in shown
        assert "counts as missing" in shown
