"""The Params that come from XGBoost have its meanings."""

import itertools

import numpy as np
import pytest
import xgboost

from sparkps.ml import GBTRegressor
from tests.learn.trees.examples import paths_of, with_tree_params
from tests.support.sparkless import fit, problem


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"minSplitLoss": 2e7}, {"gamma": 2e7}),
        ({"maxDeltaStep": 250.0}, {"max_delta_step": 250.0}),
        ({"regAlpha": 5e4}, {"alpha": 5e4}),
        ({"minChildWeight": 900.0}, {"min_child_weight": 900.0}),
        ({"maxLeaves": 9}, {"max_leaves": 9, "grow_policy": "lossguide"}),
        ({"interactionConstraints": [[0, 1], [1, 3]]}, {"interaction_constraints": "[[0, 1], [1, 3]]"}),
    ],
)
def test_absolute_penalties_give_xgboosts_trees(ours, theirs):
    draw = np.random.default_rng(0)
    x = draw.integers(0, 8, (800, 4)).astype(float)
    y = 100 * (x[:, 0] + x[:, 1] * np.sin(x[:, 2]) + x[:, 3] + draw.standard_normal(800))
    weights = draw.uniform(10, 50, 800)

    def predictions(**options):
        estimator = GBTRegressor(maxIter=3, maxDepth=4, stepSize=0.5, regLambda=70.0, **options)
        return fit(with_tree_params(estimator, absolute_penalties=True), x, y, weights, workers=2)[0].predict(x)

    usual = {"max_depth": 4, "eta": 0.5, "lambda": 70.0, "base_score": np.average(y, weights=weights), "nthread": 1}
    rows = xgboost.DMatrix(x, y, weight=weights)
    expected = xgboost.train(usual | theirs, rows, 3).predict(rows)
    np.testing.assert_allclose(predictions(**ours), expected, atol=0.05)
    assert np.abs(predictions() - expected).max() > 5


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_max_delta_step_bounds_a_leaf_before_the_step_size(loss):
    x, margin, _ = problem(500)
    for limit, greatest in ((0.5, pytest.approx(0.05)), (0.0, pytest.approx(0.4, abs=0.3))):
        forest = fit(GBTRegressor(maxIter=2, lossType=loss, maxDeltaStep=limit), x, margin)[0].scorer
        assert np.abs(forest.nodes["value"]).max() == greatest


def test_trees_and_levels_draw_their_features_from_each_other():
    x = np.random.default_rng(0).standard_normal((1000, 7))
    y = np.random.default_rng(1).standard_normal(1000)  # Noise makes a tree use all that it may.
    estimator = GBTRegressor(maxIter=60, maxDepth=7, featureSubsetRateByTree=0.7, featureSubsetRateByLevel=0.5)
    forest = fit(estimator, x, y)[0].scorer
    trees = paths_of(forest)
    by_tree = [set(itertools.chain(*paths)) for paths in trees]
    by_level = [{path[depth] for path in paths if len(path) > depth} for paths in trees for depth in range(7)]
    assert (max(map(len, by_tree)), max(map(len, by_level))) == (4, 2)
    assert np.mean([len(used) == 4 for used in by_tree]) > 0.7
    assert len({pair for used in by_tree for pair in itertools.combinations(sorted(used), 2)}) == 21
    shared = fit(estimator.setMaxIter(5), x, y, workers=2, shards=3)[0].scorer.nodes
    assert shared.tobytes() == forest.nodes[: len(shared)].tobytes()


def test_a_node_draws_from_its_trees_features():
    x, _, _ = problem(500, 8)
    options = {"featureSubsetRateByTree": 0.5, "featureSubsetStrategy": "0.5"}
    forest = fit(GBTRegressor(maxIter=200, maxDepth=1, stepSize=0.001, **options), x, x[:, 3])[0].scorer
    assert len(forest.nodes) == 600
    assert np.mean(forest.nodes["feature"][forest.roots] == 3) == pytest.approx(0.25, abs=0.08)
