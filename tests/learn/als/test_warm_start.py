"""Continuing from an ALS model."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from tests.learn.als.test_recommender import saved
from tests.support import ratings, services
from tests.support.ratings import factors, fit, rmse

OLD = ratings.table(6000, seed=1)
NEW = ratings.table(300, seed=2)
TEST = ratings.table(3000, seed=3)


def days(rated, folder, **params):
    """Return the first model, the one after six further days, and one fit on all the rows."""
    bounds = [len(rated) * share // 22 for share in range(16, 23)]
    first = model = fit(rated[: bounds[0]], **params)[0]
    for start, stop in pairwise(bounds):
        model, _ = fit(rated[start:stop], initial=saved(model, folder / str(start)), **params)
    return first, model, fit(rated, **params)[0]


def test_six_days_of_movielens_come_close_to_one_fit(tmp_path):
    train, test = ratings.movielens(services.movielens())
    models = days(train, tmp_path, rank=10, maxIter=10)
    test = test.filter(np.isfinite(models[0].predict(test)))
    first, chain, whole = (rmse(model, test) for model in models)
    assert chain < 0.97 * first
    assert chain < 1.012 * whole


def implicit_loss(model, rated, alpha=1.0):
    """Return the loss over all pairs, but for a constant."""
    users, items = (np.array(list(own.values())) for own in factors(model))
    scores = np.nan_to_num(model.predict(rated))
    weights = 1 + alpha * rated["rating"].to_numpy()
    return np.sum((users @ items.T) ** 2) + np.sum(weights * (scores - 1) ** 2 - scores**2)


def test_six_days_of_implicit_feedback_come_close_to_one_fit(tmp_path):
    train, _ = ratings.movielens(services.movielens())
    models = days(train, tmp_path, rank=10, maxIter=5, implicitPrefs=True)
    first, chain, whole = (implicit_loss(model, train) for model in models)
    assert chain < 0.95 * first
    assert chain < 1.015 * whole


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_a_day_of_implicit_feedback_may_outweigh_the_past(alpha):
    rated = ratings.table(3000, users=1000, items=300)
    params = {"implicitPrefs": True, "alpha": alpha, "maxIter": 10}
    continued, _ = fit(rated[1000:], 2, fit(rated[:1000], **params)[0], **params)
    assert implicit_loss(continued, rated, alpha) < 1.05 * implicit_loss(fit(rated, **params)[0], rated, alpha)


@pytest.mark.parametrize("decay", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("implicit", [False, True])
def test_absent_ids_keep_their_factors_and_new_ones_get_some(implicit, decay):
    first, _ = fit(OLD, implicitPrefs=implicit)
    today = pa.concat_tables([NEW, pa.table({"user": [900] * 3, "item": [0, 1, 800], "rating": [4.0] * 3}, NEW.schema)])
    model, _ = fit(today, 2, first, implicitPrefs=implicit, decay=decay)
    for old, new, name in zip(factors(first), factors(model), ("user", "item"), strict=True):
        present = set(today[name].to_pylist())
        assert new.keys() == old.keys() | present
        assert {key for key in old if (old[key] == new[key]).all()} == old.keys() - present != set()
    assert model.predict_pairs(900, 0)[0] > (0.1 if implicit else 3)


@pytest.mark.parametrize("implicit", [False, True])
def test_a_decay_of_0_goes_on_from_the_factors_alone(implicit):
    first, _ = fit(OLD, implicitPrefs=implicit, maxIter=2)
    continued, _ = fit(OLD, initial=first, implicitPrefs=implicit, maxIter=1, decay=0.0)
    assert continued.to_data().tables == fit(OLD, implicitPrefs=implicit, maxIter=3)[0].to_data().tables


def test_the_very_same_rows_count_once(tmp_path):
    first = saved(fit(NEW, initial=fit(OLD)[0])[0], tmp_path)
    rated = pa.concat_tables([NEW, OLD])
    assert fit(rated, 2, first)[0].to_data().tables == fit(rated, 2, first, decay=0.0)[0].to_data().tables
    counts = [fit(rows, initial=first)[0].sides[0].typical[0] for rows in (rated, rated[1:])]
    assert counts[1] == pytest.approx(2 * counts[0], rel=0.01)


def test_decay_sets_how_far_new_ratings_move_a_prediction():
    first, _ = fit(OLD, maxIter=10)
    changed = OLD.set_column(2, "rating", pa.array(OLD["rating"].to_numpy() + 1))
    shifts = [
        np.mean(fit(changed, initial=first, decay=decay, maxIter=10)[0].predict(OLD) - first.predict(OLD))
        for decay in (0.0, 0.25, 1.0)
    ]
    assert shifts[0] == pytest.approx(1, abs=0.03)
    assert shifts[0] > shifts[1] > shifts[2] > 0.5


def test_one_day_spoils_neither_a_model_nor_its_copy_for_serving():
    first, _ = fit(OLD, maxIter=10)
    errors = [rmse(fit(NEW, initial=start, maxIter=10)[0], TEST) for start in (first, first.for_serving())]
    assert max(errors) < 1.01 * rmse(first, TEST)
    assert rmse(fit(NEW, initial=first, maxIter=10, decay=0.0)[0], TEST) > 1.2 * rmse(first, TEST)


def test_todays_ids_may_have_another_type_of_number():
    first, _ = fit(pa.table({"user": [2**40], "item": [1], "rating": [1.0]}))
    model, _ = fit(pa.table({"user": pa.array([1], pa.int32()), "item": [1], "rating": [1.0]}), initial=first)
    assert model.user_factors["id"].to_pylist() == [1, 2**40]


@pytest.mark.parametrize(
    ("rated", "params", "message"),
    [
        (NEW, {"rank": 6}, "set rank=5"),
        (NEW, {"implicitPrefs": True}, "set implicitPrefs=False"),
        (ratings.with_strings(NEW), {}, "'user' is string, but the initial model's ids are bigint"),
    ],
)
def test_a_model_of_another_kind_is_refused(rated, params, message):
    with pytest.raises(ps.SparkPSError, match=message):
        fit(rated, initial=fit(NEW)[0], **params)
