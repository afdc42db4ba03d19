"""Training continues from a model."""

import numpy as np
import pandas as pd
import pytest

import sparkps as ps
from sparkps.ml import LinearRegression, LinearRegressionModel, LogisticRegression
from tests.learn.linear.examples import error, raw_table
from tests.support.sparkless import fit, problem


@pytest.mark.parametrize("solver", ["lbfgs", "adagrad"])
@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_training_continues_from_a_model(kind, solver):
    table, margin = raw_table()
    y = 50 + 9 * margin if kind is LinearRegression else np.digitize(margin + problem()[0][:, 0], [0, 1.5])
    first = kind.model_class.from_predictor(fit(kind(), table, y)[0], "first").setFeaturesCols(list(table))
    expected = first.predictor().margins(table)
    later = (table.town != "Oslo").to_numpy()
    unchanged, _ = fit(kind(solver=solver, maxIter=0, initialModel=first), table[later], y[later], workers=2)
    np.testing.assert_allclose(unchanged.margins(table), expected, atol=1e-6)
    warm, cold = (
        fit(kind(solver=solver, maxIter=1, initialModel=model), table[later], y[later], workers=2)
        for model in (first, None)
    )
    assert warm[1]["loss"][-1] < 0.98 * cold[1]["loss"][-1]
    assert "Oslo" in warm[0].scorer.names["value"].to_pylist()
    np.testing.assert_allclose(warm[0].margins(table), expected, atol=0.1 * expected.std() + 0.2)
    with pytest.raises(ps.ArgumentError, match="featuresCols lacks 'year'"):
        fit(kind(initialModel=first), table[["size", "town"]], y)
    if kind is LogisticRegression:
        with pytest.raises(ps.DataError, match=r"class 3\.0, which the initial model lacks"):
            fit(kind(initialModel=first), table, y + 1)


def test_an_epoch_on_a_few_new_rows_keeps_a_model_with_a_mostly_null_column():
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"year": np.where(draw.random(4000) < 0.7, np.nan, draw.uniform(1990, 2020, 4000))})
    y = np.nan_to_num(0.1 * (table.year - 2005)) + draw.normal(0, 0.3, 4000)
    model = LinearRegressionModel.from_predictor(fit(LinearRegression(), table, y)[0], "first").setFeaturesCols(
        ["year"]
    )
    predictor, _ = fit(LinearRegression(initialModel=model, solver="adagrad", maxIter=1), table[:200], y[:200])
    assert error(predictor, table, y) < 0.35
