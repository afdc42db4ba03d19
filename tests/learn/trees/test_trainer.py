"""A fit's model doesn't depend on the partitioning or the weights' scale, and it stops when it should."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparkps.ml import GBTClassifier, GBTRegressor
from tests.learn.trees.examples import mixed_table
from tests.support.sparkless import fit, problem


@pytest.mark.parametrize(
    "estimator",
    [
        GBTClassifier(maxIter=5, subsamplingRate=0.7, featureSubsetStrategy="0.5", minInstancesPerNode=3),
        GBTRegressor(maxIter=5, subsamplingRate=0.5, minInfoGain=0.01),
        GBTRegressor(maxIter=5, lossType="quantile", quantileAlpha=0.8),
        GBTClassifier(
            maxIter=3, samplingMethod="gradient", subsamplingRate=0.3, minInstancesPerNode=3, minInfoGain=1e-3
        ),
        GBTRegressor(maxIter=4, samplingMethod="gradient", subsamplingRate=0.3, lossType="absolute"),
    ],
)
def test_the_model_is_the_same_for_any_workers_shards_and_order(estimator, monkeypatch):
    monkeypatch.setattr("sparkps.learn.trees.sampling._SAMPLE_ROWS", 1500)
    table, y = mixed_table()
    y = np.digitize(y, [1, 4]) if isinstance(estimator, GBTClassifier) else y.to_numpy()
    draw = np.random.default_rng(0)
    rows = np.append(np.arange(len(y)), np.arange(200))  # some rows twice
    weights = draw.uniform(0.1, 3, len(y))
    held_out = draw.random(len(y)) < 0.2
    forests = []
    for workers, shards, order in ((1, 1, rows), (3, 2, draw.permutation(rows)), (7, 11, rows[np.argsort(y[rows])])):
        predictor, history = fit(
            estimator, table.iloc[order], y[order], weights[order], held_out[order], workers, shards
        )
        forest = predictor.scorer
        forests.append((forest.nodes.tobytes(), forest.base.tobytes(), forest.categories, history["validation loss"]))
    assert len(forest.nodes) > 100
    assert forests[0] == forests[1] == forests[2]


@pytest.mark.parametrize("kind", [GBTClassifier, GBTRegressor])
def test_the_scale_of_the_weights_changes_nothing(kind):
    x, _, y = problem(1000)
    for weights, factors in ((np.ones(1000), [0.01, 0.001, 1e-50]), (1 + np.arange(1000) % 4, [0.001, 1e50])):
        expected = fit(kind(maxIter=10), x, y, weights * 1.0)[0].margins(x)
        assert expected.std() > 0.1
        for factor in factors:
            np.testing.assert_array_equal(fit(kind(maxIter=10), x, y, weights * factor)[0].margins(x), expected)


def test_a_declared_width_costs_nothing():
    keys = np.arange(1000) % 10 * 200_000_000
    x = sparse.csr_matrix((np.ones(1000), keys, np.arange(1001)), (1000, 2**31 - 1))
    predictor, _ = fit(GBTClassifier(maxIter=10), x, keys > 10**9)
    np.testing.assert_array_equal(predictor.predict(x), keys > 10**9)


@pytest.mark.parametrize("partition_cost", [0, 10**6], ids=["partitioned", "swept"])
def test_scoring_routes_rows_as_training_did(partition_cost, monkeypatch):
    """The reported loss comes from the margins that training kept, through bins; this one through thresholds."""
    monkeypatch.setattr("sparkps.learn.trees.dense_bins._PARTITION", partition_cost)
    table, y = mixed_table()
    table["edge"] = np.random.default_rng(0).choice(
        [-np.inf, -0.0, 1e-45, 1.0, np.nextafter(np.float32(1), 2), np.inf], len(y)
    )
    y = y + pd.factorize(table.edge)[0]
    predictor, history = fit(GBTRegressor(maxIter=20, subsamplingRate=0.5, maxBins=16), table, y)
    assert np.mean((predictor.predict(table) - y) ** 2) == pytest.approx(history["loss"][-1], rel=1e-6)


def test_sampling_takes_a_fraction_of_a_rows_copies():
    x = np.arange(20_000)[:, None] % 2
    y = np.arange(20_000) // 2 % 10 < 2 + 5 * x[:, 0]
    predictor, _ = fit(GBTClassifier(subsamplingRate=0.5, stepSize=0.5, maxIter=20), x, y, workers=3)
    np.testing.assert_allclose(predictor.predict_proba(x[:2])[:, 1], [0.2, 0.7], atol=0.02)


def test_early_stopping_keeps_the_best_round():
    x, _, y = problem(1000)
    held_out = np.arange(1000) % 3 == 0
    predictor, history = fit(GBTClassifier(maxIter=500, stepSize=0.5, earlyStoppingRounds=5), x, y, validation=held_out)
    kept = np.argmin(history["validation loss"]) + 1
    assert (len(predictor.scorer.roots), len(history["loss"])) == (kept, kept + 5)
    alone, _ = fit(GBTClassifier(maxIter=int(kept), stepSize=0.5), x[~held_out], y[~held_out])
    assert predictor.scorer.nodes.tobytes() == alone.scorer.nodes.tobytes()


def test_validation_tol_stops_at_the_first_round_that_gains_too_little():
    x, _, y = problem(2000)
    held_out = np.arange(2000) % 3 == 0
    predictor, history = fit(GBTClassifier(validationTol=0.01, maxDepth=3), x, y, validation=held_out)
    losses = np.array(history["validation loss"])
    falls = -np.diff(losses) / losses[1:]
    assert len(predictor.scorer.roots) == len(losses) - 1 > 10
    assert 0 < falls[-1] < 0.01 < falls[9:-1].min()
    # Ten rounds of 0.1 stand for MLlib's first tree, which it always keeps.
    predictor, _ = fit(GBTClassifier(validationTol=0.5, maxDepth=3), x, y, validation=held_out)
    assert len(predictor.scorer.roots) == 10
