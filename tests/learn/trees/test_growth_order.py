"""A tree with a limit on its leaves is the one that splitting a leaf at a time would give."""

import numpy as np
import pytest
from scipy import sparse

from sparkps.learn.trees import growth_order, inspection
from sparkps.learn.trees.exchange import Exchange
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.learn.trees.examples import mixed_table, paths_of, with_tree_params
from tests.support.sparkless import fit, problem

ONE_TREE = {"maxIter": 1, "stepSize": 1.0, "regLambda": 0.0}


def naive_best_first(x, y, leaves, max_depth):
    """Return each row's prediction, from trying every split of every leaf."""

    def with_best_split(rows, depth):
        best = (0, rows, depth, None)
        for values in x[rows].T if depth < max_depth else []:
            for cut in np.unique(values)[:-1]:
                sides = rows[values <= cut], rows[values > cut]
                gain = sum(y[side].sum() ** 2 / len(side) for side in sides) - y[rows].sum() ** 2 / len(rows)
                if gain > best[0]:
                    best = (gain, rows, depth, sides)
        return best

    tree = [with_best_split(np.arange(len(y)), 0)]
    while len(tree) < leaves and any(leaf[3] for leaf in tree):
        tree.sort(key=lambda leaf: leaf[0])
        _, _, depth, sides = tree.pop()
        tree += [with_best_split(side, depth + 1) for side in sides]
    result = np.empty(len(y))
    for _, rows, _, _ in tree:
        result[rows] = y[rows].mean()
    return result


@pytest.mark.parametrize(("leaves", "depth"), [(2, None), (3, None), (12, None), (60, None), (20, 5), (40, 4)])
def test_a_tree_matches_naive_best_first_growth(leaves, depth):
    draw = np.random.default_rng(leaves)
    x = draw.integers(0, 12, (600, 4)).astype(float)
    y = np.exp(x[:, 0] / 3) * np.sin(x[:, 1]) + x[:, 2] + draw.standard_normal(600)
    estimator = GBTRegressor(maxLeaves=leaves, **ONE_TREE, **({"maxDepth": depth} if depth else {}))
    predictor, _ = fit(estimator, x, y, workers=2, shards=2)
    np.testing.assert_allclose(predictor.predict(x), naive_best_first(x, y, leaves, depth or leaves), atol=1e-3)
    (paths,) = paths_of(predictor.scorer)
    assert len(paths) == min(leaves, 2 ** (depth or leaves))


@pytest.mark.parametrize("options", [{"featureSubsetStrategy": "0.5", "subsamplingRate": 0.8}, {"minInfoGain": 0.01}])
def test_neither_the_steps_nor_the_partitioning_change_a_tree(options, monkeypatch):
    monkeypatch.setattr("sparkps.learn.trees.threads._FEWEST_ROWS", 50)
    table, y = mixed_table()
    estimator = GBTRegressor(maxIter=3, maxLeaves=50, **options)
    expected = fit(estimator, table, y)[0].scorer.nodes.tobytes()
    assert fit(estimator, table[::-1], y[::-1], workers=3, shards=2, threads=3)[0].scorer.nodes.tobytes() == expected
    assert fit(estimator, table, y, memory="60k", batch_rows=200)[0].scorer.nodes.tobytes() == expected
    monkeypatch.setattr(growth_order, "_REACH", 0)  # a leaf at a time
    assert fit(estimator, table, y)[0].scorer.nodes.tobytes() == expected


def test_shards_hold_few_histograms_and_exchanges_are_fewer_than_leaves(monkeypatch):
    x = sparse.random(3000, 60, 0.1, "csr", random_state=0)
    y = x @ np.linspace(-1, 1, 60) > 0
    held = []
    split_level = Exchange.split_level
    monkeypatch.setattr(Exchange, "split_level", lambda *given: held.append(len(given[1])) or split_level(*given))
    estimator = GBTClassifier(maxIter=1, maxLeaves=100, minChildWeight=0.0)
    expected = fit(estimator, x, y)[0].scorer.nodes
    assert len(expected) == 199
    assert len(held) < 50
    assert max(held) > 9
    held.clear()
    monkeypatch.setattr(growth_order, "_HELD_BINS", 0)
    monkeypatch.setattr(growth_order, "_FEWEST_HELD", 9)
    assert fit(estimator, x, y)[0].scorer.nodes.tobytes() == expected.tobytes()
    assert max(held) == 9


def test_depth_wise_growth_spends_the_leaves_level_by_level():
    x, margin, _ = problem(1000)
    whole = fit(GBTRegressor(maxDepth=4, **ONE_TREE), x, margin)[0].scorer
    forest = fit(with_tree_params(GBTRegressor(maxLeaves=11, **ONE_TREE), depth_wise=True), x, margin)[0].scorer
    (paths,) = paths_of(forest)
    assert [len(path) for path in paths] == [4] * 6 + [3] * 5
    np.testing.assert_array_equal(forest.nodes["threshold"][:10], whole.nodes["threshold"][:10])


def test_a_very_deep_tree_scores_explains_and_prints():
    """Each split takes one row off, since each row has a feature of its own."""
    x = sparse.identity(1100, format="csr")
    y = np.arange(1100.0) ** 2
    predictor, _ = fit(GBTRegressor(maxLeaves=1100, **ONE_TREE), x, y)
    np.testing.assert_allclose(predictor.predict(x), y, atol=10)
    lines = inspection.debug_lines(predictor.scorer, predictor.features, [])
    assert max(len(line) - len(line.lstrip()) for line in lines) > 1000

    shallower, _ = fit(GBTRegressor(maxLeaves=80, **ONE_TREE), x, y)
    some = x[1000::10]
    np.testing.assert_allclose(shallower.contributions(some).sum(axis=1), shallower.predict(some))
