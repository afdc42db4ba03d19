"""A chain of fits ends where one fit on all rows does: exactly for least squares, and nearly otherwise."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import sparkps as ps
from sparkps.learn.linear.names import describe_keys
from sparkps.ml import GeneralizedLinearRegression as GLM
from tests.learn.glm.examples import CASES, name_of, rows_for, values_of
from tests.support.continuing import continued, reloaded
from tests.support.disturbances import count_exchanges
from tests.support.saved_models import SAVED
from tests.support.sparkless import fit


def chain(estimator, cuts, *arrays, folder=None, **options):
    """Fit the rows between each two cuts in turn."""
    model = None
    for start, stop in pairwise(cuts):
        own = [array[start:stop] for array in arrays]
        model = continued(estimator, model, *own, **options) if model else fit(estimator, *own, **options)[0]
        model = reloaded(model, folder) if folder else model
    return model


def shops(rows=1200):
    """Return rows whose numbers drift and go missing, and whose shops open one after another."""
    draw = np.random.default_rng(0)
    time = np.arange(rows)
    shop = draw.integers(0, 4 + 3 * time // rows)
    table = pd.DataFrame({"shop": shop.astype(str).astype(object), "time": 1e4 + time, "x": draw.integers(0, 9, rows)})
    labels = shop % 3 + time / 500 - table.x / 4 + draw.standard_normal(rows)
    return table.mask(draw.random(table.shape) < [0, 0.2, 0]), labels.to_numpy()


def coefficients(predictor):
    scorer = predictor.scorer
    names = describe_keys(scorer.keys, scorer.names, predictor.features)
    return dict(zip(zip(names["column"], names["value"], strict=True), scorer.coefficients[:, 0], strict=True))


@pytest.mark.parametrize("params", [{"regParam": 0.0}, {"regParam": 0.3}, {"regParam": 0.0, "fitIntercept": False}])
def test_least_squares_on_drifting_columns_ends_at_one_fit_on_all_rows(params, tmp_path):
    table, labels = shops()
    if params["regParam"]:  # A penalty holds a missing number near the mean of the latest rows.
        table = table.fillna(1e4)
    weights = 1.0 + np.arange(1200) // 300
    model = chain(GLM(**params), [0, 500, 900, 901, 1200], table, labels, weights, folder=tmp_path, workers=2)
    whole = fit(GLM(**params), table, labels, weights)[0]
    np.testing.assert_allclose(model.predict(table), whole.predict(table), atol=1e-5)
    assert coefficients(model).keys() == coefficients(whole).keys()


def test_a_level_that_the_new_rows_lack_keeps_its_coefficient():
    table, labels = shops()
    first = fit(GLM(regParam=0.0), table[:900], labels[:900])[0]
    today = (table.index >= 900) & table.shop.isin(["0", "5"])
    old, new = coefficients(first), coefficients(continued(GLM(regParam=0.0), first, table[today], labels[today]))
    assert [new["shop", shop] == old["shop", shop] for shop in "12345"] == [True] * 4 + [False]


def test_the_very_same_rows_count_once():
    table, labels = shops(200)
    first = fit(GLM(), table, labels)[0]
    assert coefficients(continued(GLM(), first, table, labels)) == pytest.approx(coefficients(first), abs=0.01)
    assert continued(GLM(), first, table, labels).scorer.seen.totals.counts[0] == 200


def test_decay_is_a_weight_on_the_old_rows():
    x, y, _, _ = rows_for({"family": "gaussian"}, 300)
    y[200:] += x[200:, 0]
    model = chain(GLM(decay=0.5), [0, 100, 200, 300], x, y)
    whole = fit(GLM(), x, y, np.repeat([0.25, 0.5, 1.0], 100))[0]
    np.testing.assert_allclose(values_of(model), values_of(whole), atol=1e-6)
    forgetful = chain(GLM(decay=0.0), [0, 200, 300], x, y)
    np.testing.assert_allclose(values_of(forgetful), values_of(fit(GLM(), x[200:], y[200:])[0]), atol=1e-6)


@pytest.mark.parametrize("params", CASES[1::2], ids=name_of)
def test_other_families_end_near_one_fit_on_all_rows(params):
    x, y, weights, _ = rows_for(params)
    model = chain(GLM(**params), [0, 900, 1200, 1500], x, y, weights)
    whole, first = (values_of(fit(GLM(**params), x[:n], y[:n], weights[:n])[0]) for n in (1500, 900))
    assert np.abs(values_of(model) - whole).max() < 0.15 * np.abs(first - whole).max()


@pytest.mark.parametrize("has_record", [True, False])
def test_a_chain_on_ids_improves_and_absent_ids_keep_their_coefficients(has_record):
    draw = np.random.default_rng(0)
    ids = (np.array([1500, 20]) * draw.random((20_000, 2)) ** 2).astype(int)
    margins = draw.normal(0, 0.7, (1500, 2))[ids, [0, 1]].sum(axis=1)
    table = pd.DataFrame(ids.astype(str).astype(object), columns=["user", "site"])
    labels = draw.random(20_000) < 1 / (1 + np.exp(-margins))
    estimator = GLM(family="binomial")
    first, whole = (fit(estimator, table[:n], labels[:n])[0] for n in (12_000, 15_000))
    model = first if has_record else first.for_serving()
    for start in range(12_000, 15_000, 1000):
        model = continued(estimator, model, table[start : start + 1000], labels[start : start + 1000])
    before, after, best = (np.mean((each.margins(table)[:, 0] - margins) ** 2) for each in (first, model, whole))
    assert after < (best + 0.2 * (before - best) if has_record else before)
    old, new = coefficients(first), coefficients(model)
    assert new.keys() == coefficients(whole).keys() > old.keys()
    absent = [key for key in old if key[0] == "user" and key[1] not in set(table.user[12_000:15_000])]
    assert len(absent) > 100
    assert [new[key] for key in absent] == [old[key] for key in absent]


def test_a_continued_fit_that_stops_early_goes_on_bit_for_bit_after_a_loss(monkeypatch):
    table, labels = shops(400)
    estimator = GLM(family="binomial", earlyStoppingRounds=1)
    first = fit(estimator, table[:200], labels[:200] > 0.5)[0]
    exchanges = count_exchanges(monkeypatch)

    def saved():
        exchanges.count = 0
        rows = table[200:], labels[200:] > 0.5
        fields, tables = continued(
            estimator, first, *rows, validation=np.arange(200) % 9 == 0, workers=2
        ).scorer.to_tables()
        return fields, {name: table.to_pylist() for name, table in tables.items()}

    calm = saved()
    assert "seen" in calm[1]
    for cut in (exchanges.count - 12, exchanges.count - 1):
        exchanges.cuts = (cut,)
        assert saved() == calm


def test_columns_may_be_reordered_and_added():
    table, labels = shops()
    first = fit(GLM(regParam=0.0), table[:900], labels[:900])[0]
    reordered = table[["x", "time", "shop"]]
    same = continued(GLM(maxIter=0), first, reordered[900:], labels[900:])
    np.testing.assert_allclose(same.predict(table), first.predict(table), rtol=1e-12)
    model = continued(GLM(regParam=0.0), same, reordered[900:], labels[900:])
    np.testing.assert_allclose(model.predict(table), fit(GLM(regParam=0.0), table, labels)[0].predict(table), atol=1e-5)

    added = pd.DataFrame({"price": 100.0 + np.arange(1200) % 3, "day": np.array(["on", "off"])[np.arange(1200) % 2]})
    labels = labels + 2 * added.price + 5 * (added.day == "on")
    first = fit(GLM(), table[:900], labels[:900])[0]
    model = continued(GLM(), first, added.join(table)[900:], labels[900:])
    assert np.std(first.predict(table) - labels) > 3
    assert np.mean((model.predict(added.join(table)) - labels) ** 2) < 1.3


def test_a_column_keeps_its_reference_and_gets_one_once_its_levels_are_common():
    shop = np.array(list("aaaaabbbcc") * 40 + list("abbbbbbbcc") * 80, object)
    labels = (shop == "b") + np.random.default_rng(0).standard_normal(1200)
    table = pd.DataFrame({"shop": shop})
    assert coefficients(chain(GLM(regParam=0.0), [0, 400, 1200], table, labels))["shop", "a"] == 0
    assert 0 not in coefficients(fit(GLM(), table[:400], labels[:400])[0]).values()
    model = chain(GLM(), [0, 400, 1200], table, labels)
    assert coefficients(model) == pytest.approx(coefficients(fit(GLM(), table, labels)[0]), abs=1e-7)


def test_a_model_that_the_release_saved_counts_as_ten_times_the_new_rows():
    first = ps.load(SAVED / "format-3/glm")
    table = pd.DataFrame({"town": ["t1", "t2"] * 200, "x": np.arange(400) % 5 - 2.0})
    means = first.predict(table.assign(offset=0.0))
    params = first.scorer.family.to_json()
    model = continued(GLM(**params), first, table, 1.11 * means, offsets=np.zeros(400))
    assert model.predict(table.assign(offset=0.0)).sum() / means.sum() == pytest.approx(1.01, abs=0.002)


def test_a_model_without_a_record_doesnt_take_one_days_shock_for_a_trend():
    days = np.arange(900.0)[:, None] % 30
    model = fit(GLM(), days, days[:, 0] / 100)[0].for_serving()
    for day, label in ((1.0, 0.0), (2.0, 1.0)):
        model = continued(GLM(), model, np.full((30, 1), day), np.full(30, label))
    assert model.predict(days[29:30]) == pytest.approx(0.29, abs=0.1)


def test_an_initial_model_whose_means_are_invalid_for_the_new_rows_still_counts():
    x = np.arange(400.0)[:, None] % 4
    estimator = GLM(family="poisson", link="identity")
    first = fit(estimator, x, 4 - x[:, 0])[0]
    model = continued(estimator, first, np.array([[5.0]]), [1.0])
    assert (model.predict(np.array([[5.0], [0.0]])) > [0.01, 3]).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"family": "poisson"}, "the initial model has family='gaussian', link='identity', and so must this fit"),
        ({"fitIntercept": False}, "the initial model has an intercept"),
    ],
)
def test_another_kind_of_model_is_refused(params, message):
    x, y, _, _ = rows_for({"family": "gaussian"}, 50)
    with pytest.raises(ps.ArgumentError, match=message):
        continued(GLM(**params), fit(GLM(), x, y)[0], x, y)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("keeps_record", [True, False])
def test_a_model_whose_rows_had_no_event_learns_from_the_first_events(family, keeps_record):
    table = pd.DataFrame({"x": np.arange(400) % 2})
    labels = np.arange(400) % 8 < 3  # for half the rows with an x of 0, and a quarter of the others
    estimator = GLM(family=family)
    first, _ = fit(estimator, table[:20], np.zeros(20))
    second = continued(estimator, first if keeps_record else first.for_serving(), table, labels)
    np.testing.assert_allclose(second.predict(table[:2]), [0.5, 0.25], atol=1e-4)
