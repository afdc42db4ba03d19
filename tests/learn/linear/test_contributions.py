"""Contributions are Shapley values against the model's baseline."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparkps.learn.data.local_frames import batches_of
from sparkps.ml import FMRegressor, LinearRegression, LogisticRegression
from tests.learn.linear.examples import EPOCH, raw_table
from tests.support.sparkless import fit, problem

FACTORS = FMRegressor(solver="lbfgs", maxIter=10, initStd=0.3, factorPrior=0.0)


def shapley_values(predictor, rows, baseline):
    """Return the values by their definition, as (rows, outputs, players + 1). `baseline` is a row, as a dict."""
    players = list(rows)

    def worth(present):
        mixed = rows.assign(**{name: baseline[name] for name in players if name not in present})
        return predictor.margins(mixed.to_numpy() if predictor.features.vector else mixed)

    values = []
    for player in players:
        others = [name for name in players if name != player]
        groups = [group for size in range(len(players)) for group in itertools.combinations(others, size)]
        gains = [(worth({*group, player}) - worth(group)) / math.comb(len(others), len(group)) for group in groups]
        values.append(sum(gains) / len(players))
    return np.stack([*values, worth(())], axis=2)


@pytest.mark.parametrize("estimator", [LogisticRegression(maxIter=5), FACTORS], ids=["three classes", "factors"])
@pytest.mark.parametrize("raw", [True, False])
def test_they_are_the_shapley_values(estimator, raw):
    table, margin = raw_table(600)
    hour = np.arange(600) % 24
    if raw:
        table = table.assign(hour=hour)
        baseline = {"town": "never seen"}
    else:
        table = pd.DataFrame({"a": table.year.fillna(0), "rare": 2.5 * (hour < 3), "b": hour})
        baseline = {"rare": 0.0}
    x = table if raw else table.to_numpy()
    predictor, _ = fit(estimator, x, np.digitize(margin * (hour - 12), [-3, 3]))
    baseline |= dict(zip(table.columns[predictor.scorer.baseline.keys], predictor.scorer.baseline.values, strict=True))
    assert baseline["hour" if raw else "b"] == pytest.approx(11.5)
    expected = shapley_values(predictor, table[:40], baseline)
    np.testing.assert_allclose(predictor.contributions(x[:40]), expected.reshape(40, -1), atol=1e-8)


@pytest.mark.parametrize("estimator", [LinearRegression(), FACTORS], ids=["linear", "factors"])
@pytest.mark.parametrize("times", [1, 2])
def test_times_give_values_of_the_labels_size_and_the_baseline_is_saved(estimator, times):
    x, y, _ = problem(600, 3)
    x[:, :times] = EPOCH + 1000 * x[:, :times]
    table = pd.DataFrame(x, columns=list("abc"))
    table.loc[::20, "a"] = np.nan
    predictor, _ = fit(estimator, table, y)
    values = predictor.contributions(table)
    assert np.abs(values).max() < 2 * np.abs(y).max()
    np.testing.assert_allclose(values.sum(axis=1), predictor.predict(table), atol=1e-7)
    saved = replace(predictor, scorer=type(predictor.scorer).from_data(predictor.to_data()))
    np.testing.assert_array_equal(saved.contributions(table), values)


def test_those_of_a_wide_vector_are_as_sparse_as_it_is():
    draw = np.random.default_rng(0)
    keys = draw.choice(2**31 - 2, 20)[draw.integers(20, size=500)]
    x = sparse.csr_matrix((np.ones(500), keys, np.arange(501)), (500, 2**31 - 2))
    predictor, _ = fit(LogisticRegression(maxIter=3), x, keys % 2)
    (batch,) = batches_of(x, predictor.features)
    values = predictor.scorer.contributions(batch, predictor.features)
    np.testing.assert_array_equal(values.indices, np.column_stack([keys, np.full(500, 2**31 - 2)]).ravel())
    np.testing.assert_allclose(values.data.reshape(-1, 2).sum(axis=1), predictor.margins(x)[:, 0])
