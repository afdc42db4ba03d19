"""Predicting and recommending without Spark, from memory and from part files."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn import formats
from sparkps.learn.als import top
from sparkps.learn.als.top import Candidates, Exclusions, Search, pair_products
from sparkps.learn.model_limit import ModelLimit
from tests.support import large_models, ratings
from tests.support.ratings import fit

RATED = ratings.table(2000, users=80, items=70)


@pytest.fixture(scope="module")
def model():
    return fit(RATED)[0]


def saved(model, path):
    formats.write(Directory(path), formats.Saved({"model": model}, None))
    return ps.load(path)


@pytest.mark.parametrize("k", [0, 1, 7, 1000])
@pytest.mark.parametrize("rank", [1, 12, 700])
def test_a_search_finds_what_a_sort_of_all_products_does(rank, k):
    draw = np.random.default_rng(k)
    lengths = draw.lognormal(0, 1, (400, 1))  # so that searches end early
    vectors = (lengths * draw.normal(size=(400, rank))).astype(np.float32)[draw.integers(400, size=601)]  # with ties
    queries = draw.normal(size=(11, rank)).astype(np.float32)
    queries[5] = 0
    keys = draw.permutation(601) - 300
    pairs = draw.integers(10, size=900), draw.choice(keys, 900)
    search = Search(queries, k, Exclusions.of(*pairs, 11))
    for own in (slice(0, 3), slice(3, 601)):
        search.offer(Candidates.of(keys[own], vectors[own]))
    offsets, found, scores = search.result()
    for number, own in enumerate(map(slice, offsets, offsets[1:])):
        products = pair_products(np.tile(queries[number], (601, 1)), vectors)
        np.testing.assert_allclose(products, vectors @ queries[number], rtol=1e-3, atol=1e-3)
        order = np.lexsort([keys, -products])
        best = order[~np.isin(keys[order], pairs[1][pairs[0] == number])][:k]
        assert found[own].tolist() == keys[best].tolist()
        assert scores[own].tolist() == products[best].tolist()
    assert rank < 700 or vectors.size > top._CACHED_VALUES  # There are several stretches.


def test_recommendations_are_the_best_predictions_that_are_not_excluded(model):
    users, items = ratings.factors(model)
    seen = set(zip(RATED["user"].to_pylist(), RATED["item"].to_pylist(), strict=True))
    found = model.recommend([7, 3, 9999, None, 7], 4, exclude=RATED.to_pandas()).to_pylist()
    assert [row["user"] for row in found] == [7, 3]
    for user, recommendations in map(dict.values, found):
        unseen = sorted(
            (item for item in items if (user, item) not in seen), key=lambda item: -items[item] @ users[user]
        )
        scores = model.predict_pairs([user] * 4, unseen[:4]).tolist()
        assert recommendations == [{"item": item, "rating": score} for item, score in zip(unseen, scores, strict=False)]
    (row,) = model.recommend_users(5, 1000, exclude=RATED).to_pylist()
    assert [each["user"] for each in row["recommendations"]] == sorted(
        (user for user in users if (user, 5) not in seen), key=lambda user: -users[user] @ items[5]
    )


def test_similar_items_go_by_the_cosine_and_leave_the_item_out(model):
    items = {item: row / np.linalg.norm(row) for item, row in ratings.factors(model)[1].items()}
    (row,) = model.similar_items(np.int64(4), 1000).to_pylist()
    others = sorted(items.keys() - {4}, key=lambda item: -items[item] @ items[4])
    assert [each["item"] for each in row["recommendations"]] == others
    cosines = [items[item] @ items[4] for item in others]
    np.testing.assert_allclose([each["similarity"] for each in row["recommendations"]], cosines, atol=1e-6)


def test_ids_may_come_in_any_type_of_number(model):
    expected = [*model.predict({"user": [1], "item": [2]}), np.nan, np.nan]
    for users in (
        [1, None, -5],
        [1.0, np.nan, 1e9],
        [Decimal("1.0"), None, Decimal(999)],
        pd.Categorical([1, None, -5]),
    ):
        np.testing.assert_array_equal(model.predict(pd.DataFrame({"USER": users, "item": np.uint8(2)})), expected)
    assert model.predict({"user": [], "item": []}).shape == (0,)
    assert len(model.recommend([], 3)) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend("ann", 3), "'user' is string, but the model's ids are numbers"),
        (lambda model: model.recommend([1.5], 3), "whole numbers"),
        (lambda model: model.recommend([1], -1), "k must be"),
        (lambda model: model.recommend([1], 3, exclude=[2]), "exclude takes a table"),
        (lambda model: model.predict({"user": [1]}), "needs one column 'item'"),
        (lambda model: model.predict_pairs([1, 2], [1]), "2 users for 1 items"),
    ],
)
def test_bad_arguments_are_refused(model, call, message):
    with pytest.raises(ps.SparkPSError, match=message):
        call(model)


@pytest.mark.parametrize("rated", [RATED, ratings.with_strings(RATED)], ids=["numbers", "strings"])
def test_part_files_saves_and_copies_for_serving_all_answer_alike(rated, tmp_path, monkeypatch):
    def answers(model):
        users, items = rated["user"][:50], rated["item"][:50]
        searches = model.recommend(users, 5, rated), model.recommend_users(items, 5), model.similar_items(items, 5)
        return model.predict(rated).tolist(), *searches

    large_models.make_parts_small(monkeypatch)
    whole, _ = fit(rated)
    parted, _ = fit(rated, 3, limit=ModelLimit(1000, Directory(tmp_path / "parts"), True))
    assert len(parted.parts.files) > 12
    forms = [whole, parted, whole.for_serving(), parted.for_serving()]
    loaded = [saved(form, tmp_path / str(number)) for number, form in enumerate(forms)]
    for form in (*forms, *loaded, pickle.loads(pickle.dumps(parted))):
        assert answers(form) == answers(whole)
    sizes = [sum(file.stat().st_size for file in (tmp_path / name).rglob("*.*")) for name in "0123"]
    assert sizes[2] < 0.7 * sizes[0]
    assert sizes[3] < 0.7 * sizes[1]
    with pytest.raises(ps.LimitError, match="userFactors"):
        _ = parted.user_factors
    for starts in (loaded[:2], loaded[2:]):
        from_whole, from_parts = (fit(rated[:200], 4, start)[0].to_data().tables for start in starts)
        assert from_whole == from_parts


def test_a_model_too_large_to_collect_needs_a_folder():
    with pytest.raises(ps.LimitError, match="checkpointDir"):
        fit(RATED, 2, limit=ModelLimit(1000, None, True))
