"""Features with more categories than bins are learned, and their models keep every promise of other trees."""

import pickle
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparkps.learn.trees import categories, inspection, single_trees
from sparkps.learn.trees.forest import Forest
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.learn.test_quality import LIGHTGBM, our_score, peer_rmse
from tests.support import datasets, services
from tests.support.sparkless import fit

ONE_SPLIT = {"maxIter": 1, "maxDepth": 1, "stepSize": 1.0, "regLambda": 0.0}


def shops(rows=8000, count=700, seed=0):
    """Return rows, their noisy labels and their true means. Each of many shops has a level of its own."""
    draw = np.random.default_rng(seed)
    shop = draw.integers(0, count, rows)
    x = draw.standard_normal(rows).astype(np.float32)
    mean = np.random.default_rng(1).standard_normal(count)[shop] + x
    table = pd.DataFrame({"shop": [f"é{number}" for number in shop], "x": x, "kind": draw.choice(list("abc"), rows)})
    table.loc[::50, "shop"] = None
    return table, mean + 0.3 * draw.standard_normal(rows), mean


def as_numbers(table, width):
    """Return the shops' numbers in slot 3 of a matrix, between two other features."""
    matrix = np.zeros((len(table), width))
    matrix[:, 3] = table.shop.str[1:].astype(float)
    matrix[:, 1] = table.kind == "a"
    matrix[:, 4] = table.x
    return matrix


@pytest.fixture(scope="module")
def fitted():
    table, y, _ = shops()
    return fit(GBTRegressor(maxIter=30, maxDepth=4, stepSize=0.2, subsamplingRate=0.8), table, y)


def test_every_category_is_learned(fitted):
    table, _, mean = shops(2000, seed=5)
    errors = (fitted[0].predict(table) - mean)[table.shop.notna()]
    assert len(fitted[0].scorer.categories[0]) > 690
    assert errors.std() < 0.3  # With 254 of the shops it would be 0.8.


def test_unseen_values_score_alike_and_near_the_mean(fitted):
    first, second, missing = fitted[0].predict({"shop": ["new", "", None], "x": [0.0] * 3, "kind": ["a"] * 3})
    assert first == second
    assert max(abs(first), abs(missing)) < 0.5


def test_contributions_and_single_trees_add_up(fitted):
    predictor, _ = fitted
    table = shops(100, count=800, seed=6)[0]
    margins = predictor.predict(table)
    np.testing.assert_allclose(predictor.contributions(table).sum(axis=1), margins)
    trees = single_trees.weighted_trees(predictor.scorer, np.ones(30))
    np.testing.assert_allclose(
        sum(type(predictor)(predictor.features, [], tree).predict(table) for tree in trees), margins
    )


def test_the_model_is_saved_with_its_groupings(fitted):
    predictor, _ = fitted
    forest = predictor.scorer
    assert forest.additions() == ["groupings"]
    assert "groupings" in Forest.known_additions
    table = shops(500, count=800, seed=6)[0]
    for copy in (Forest.from_tables(*forest.to_tables()), pickle.loads(pickle.dumps(forest))):
        np.testing.assert_array_equal(
            type(predictor)(predictor.features, [], copy).predict(table), predictor.predict(table)
        )


@pytest.mark.parametrize("form", ["strings", "dense", "sparse", "doubles"])
def test_one_split_separates_any_set_of_categories(form):
    codes = np.arange(6000) % 1500
    y = (np.random.default_rng(0).random(1500) < 0.4)[codes] * 1.0
    numbers = np.zeros((6000, 40 if form == "sparse" else 2))
    numbers[:, 0] = codes + (2**40 if form == "doubles" else 0)
    x = {"strings": pd.DataFrame({"c": codes.astype(str)}), "sparse": sparse.csr_matrix(numbers)}.get(form, numbers)
    nominal = None if form == "strings" else {0: []}
    predictor, _ = fit(GBTRegressor(maxBins=1500, **ONE_SPLIT), x, y, workers=2, nominal=nominal)
    assert predictor.features.precise == (form == "doubles")
    np.testing.assert_allclose(predictor.predict(x), y, atol=1e-5)

    _, _, condition, value, *_ = inspection.debug_lines(predictor.scorer, predictor.features, [])
    *shown, more = map(float, re.findall(r"\d[\d.]*", condition.split("{")[1]))
    label = (float(value.split()[-1]) > 0) != ("not in" in condition)
    assert set(y[np.array(shown, np.int64) % 2**40]) == {label}
    assert len(shown) + more == np.count_nonzero(y[:1500] == label)


@pytest.mark.parametrize("width", [None, 5, 200], ids=["strings", "dense", "sparse"])
def test_the_model_is_the_same_however_the_rows_are_held(width, monkeypatch):
    table, y, _ = shops(3000, count=400)
    x = table if width is None else sparse.csr_matrix(as_numbers(table, width))
    if width == 200:
        monkeypatch.setattr("sparkps.learn.trees.bins._DENSE_FRACTION", 2.0)
    held_out = np.arange(3000) % 7 == 0
    estimator = GBTClassifier(maxIter=3, maxLeaves=12, subsamplingRate=0.7, minInstancesPerNode=2)
    models = []
    for order, options in (
        (np.arange(3000), {}),
        (np.argsort(y), {"workers": 4, "shards": 2}),
        (np.arange(3000)[::-1], {"memory": "60k", "batch_rows": 200}),
    ):
        rows = x.iloc[order] if width is None else x[order]
        labels = np.digitize(y, [-1, 1])[order]
        predictor, history = fit(estimator, rows, labels, None, held_out[order], nominal=width and {3: []}, **options)
        forest = predictor.scorer
        models.append((forest.nodes.tobytes(), forest.categories, [own.tobytes() for own in forest.groupings]))
    assert len(forest.groupings) > 5
    assert models[0] == models[1] == models[2]
    # Training sent the validation rows through its cells, and scoring sends them through the groupings.
    likelihoods = predictor.predict_proba(rows)[np.arange(3000), labels][held_out[order]]
    assert -np.log(likelihoods).mean() == pytest.approx(min(history["validation loss"]))


@pytest.mark.parametrize("max_bins", [2, 3, 32])
def test_few_bins_also_group_the_categories(max_bins):
    table, y, _ = shops(2000, count=100)
    predictor, history = fit(GBTRegressor(maxIter=10, stepSize=0.5, maxBins=max_bins), table, y)
    assert np.mean((predictor.predict(table) - y) ** 2) == pytest.approx(history["loss"][-1], rel=1e-6)
    assert max_bins == 2 or history["loss"][-1] < 0.5


def test_among_too_many_values_only_frequent_ones_are_kept(monkeypatch):
    monkeypatch.setattr(categories, "MOST_CATEGORIES", 1000)
    values = np.concatenate([np.arange(3000) % 300, 300 + np.arange(1200) % 400, 1000 + np.arange(2000)])
    table = pd.DataFrame({"c": values.astype(str)})
    predictor, _ = fit(GBTRegressor(**ONE_SPLIT), table, values % 2, workers=3)
    assert sorted(map(int, predictor.scorer.categories[0])) == list(range(300))


def test_a_column_of_many_meaningless_values_is_hardly_used():
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"id": draw.integers(0, 1000, 8000).astype(str), "x": draw.standard_normal(8000)})
    predictor, _ = fit(GBTRegressor(maxIter=30, maxDepth=4), table, np.sin(3 * table.x) + draw.standard_normal(8000))
    features = predictor.scorer.nodes["feature"]
    assert np.count_nonzero(features == 0) < 0.02 * np.count_nonzero(features == 1)


def test_workers_without_rows_or_without_strings_take_part():
    table = pd.DataFrame({"empty": pd.Series([None] * 8, dtype="string"), "c": [*"ababa", None, None, None]})
    y = [0, 1, 0, 1, 0, 2, 2, 2]
    predictor, _ = fit(GBTRegressor(maxBins=2, maxIter=1, stepSize=1.0, regLambda=0.0), table, y, workers=10)
    np.testing.assert_allclose(predictor.predict(table), y, atol=1e-5)


def test_default_trees_beat_lightgbm_on_movielens_ids():
    ratings = services.movielens()
    split = datasets.split(ratings[["userId", "movieId"]].astype(str).assign(rating=ratings.rating), "rating")
    assert our_score(GBTRegressor(), split) < peer_rmse(lightgbm.LGBMRegressor(**LIGHTGBM), split)
