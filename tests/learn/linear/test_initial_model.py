"""A fit continues from a model, and remembers that model's rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import sparkps as ps
from sparkps.learn.data.features import Features, Slots
from sparkps.learn.linear import curvature_sums
from sparkps.learn.linear.names import describe_keys
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression
from tests.learn.linear.examples import EPOCH, error, loss, raw_table
from tests.support import raw_tables
from tests.support.continuing import continued, reloaded
from tests.support.disturbances import count_exchanges
from tests.support.sparkless import fit, problem
from tests.support.streams import clicks

TABLE, MARGIN = raw_table()
NOISY = MARGIN + problem()[0][:, 0]
AMOUNT = 50 + 9 * NOISY
FLAG = NOISY > 1
CLASSES = np.digitize(NOISY, [0, 1.5])
QUICK = {"maxIter": 3, "batchSize": 250}
FITS = {
    "normal": (LinearRegression(), AMOUNT),
    "huber": (LinearRegression(loss="huber"), AMOUNT),
    "sgd": (LinearRegression(solver="sgd", **QUICK), AMOUNT),
    "lbfgs": (LogisticRegression(), FLAG),
    "softmax": (LogisticRegression(), CLASSES),
    "lasso": (LogisticRegression(regParam=0.002, elasticNetParam=0.7), FLAG),
    "adagrad lasso": (LogisticRegression(regParam=0.002, elasticNetParam=0.7, **QUICK), CLASSES),
    "factors": (FMRegressor(factorSize=3, **QUICK), AMOUNT),
    "factors by lbfgs": (FMClassifier(factorSize=3, solver="lbfgs", maxIter=20), FLAG),
    "adamW": (FMClassifier(factorSize=3, stepSize=0.05, maxIter=40), FLAG),
}


def by_name(predictor):
    scorer = predictor.scorer
    names = describe_keys(scorer.keys, scorer.names, predictor.features)
    return dict(zip(zip(names["column"], names["value"], strict=True), scorer.coefficients.tolist(), strict=True))


def chain(estimator, x, y, cuts, folder=None, **options):
    """Return the first model and the last, after a fit on the rows between each two cuts."""
    first, _ = fit(estimator, x[: cuts[0]], y[: cuts[0]])
    model = first
    for start, stop in zip(cuts, [*cuts[1:], len(y)], strict=True):
        model = reloaded(model, folder) if folder else model
        model = continued(estimator, model, x[start:stop], y[start:stop], **options)
    return first, model


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), LogisticRegression(solver="adagrad", batchSize=500), FMClassifier(batchSize=500)],
    ids=["lbfgs", "adagrad", "factors"],
)
def test_six_small_days_end_where_one_fit_on_all_rows_does(estimator, tmp_path):
    rows = clicks(140_000, 0)
    x, y = rows.drop(columns="label"), rows["label"].to_numpy()
    first, last = chain(estimator, x[:110_000], y[:110_000], range(80_000, 110_000, 5000), tmp_path)
    whole, _ = fit(estimator, x[:110_000], y[:110_000])
    unseen = x[110_000:], y[110_000:]
    first_auc, last_auc, whole_auc = (roc_auc_score(unseen[1], m.margins(unseen[0])) for m in (first, last, whole))
    assert last_auc > max(first_auc, whole_auc - 0.002)
    assert loss(last, *unseen) < min(loss(first, *unseen), 1.01 * loss(whole, *unseen))


@pytest.mark.parametrize("solver", ["normal", "lbfgs"])
@pytest.mark.parametrize("decay", [1.0, 0.5, 0.0])
def test_least_squares_by_days_is_one_fit_in_which_old_days_have_less_weight(solver, decay):
    days = np.arange(4000) // 1000
    table = TABLE.assign(time=EPOCH + 21.7 * np.arange(4000), weekday=days, promotion=days == 2)
    y = AMOUNT * 10.0**days + 0.01 * np.arange(4000)
    weights = np.random.default_rng(0).uniform(1, 2, 4000) * 3.0**days
    estimator = LinearRegression(solver=solver, regParam=0.0, decay=decay, tol=1e-12, maxIter=500)
    model, _ = fit(estimator, table[:1000], y[:1000], weights[:1000])
    for own in (days == day for day in range(1, 4)):
        model = continued(estimator, model, table[own], y[own], weights[own], workers=2)
    counted = weights * decay ** (3 - days)
    whole, _ = fit(estimator, table, y, counted)
    kept = table[counted > 0]
    np.testing.assert_allclose(model.predict(kept), whole.predict(kept), atol=1e-4 * y.std())


@pytest.mark.parametrize("mix", [0.0, 1.0])
def test_the_very_same_rows_count_once_so_a_fit_can_go_on_or_take_another_penalty(mix):
    first, _ = fit(LogisticRegression(regParam=0.3, maxIter=2), TABLE, FLAG)
    estimator = LogisticRegression(regParam=0.001, elasticNetParam=mix)
    model = continued(estimator, first, TABLE[::-1], FLAG[::-1], workers=2)
    np.testing.assert_allclose(model.margins(TABLE), fit(estimator, TABLE, FLAG)[0].margins(TABLE), atol=1e-3)
    assert model.scorer.curvature.seen.rows == 4000


def test_a_fit_of_few_epochs_estimates_the_curvature_from_some_of_its_rows(monkeypatch):
    rows = clicks(30_000, 0)
    x, y = rows.drop(columns="label"), rows["label"].to_numpy()
    estimator = LogisticRegression(solver="adagrad", maxIter=1, regParam=0.0)
    exact = fit(estimator, x, y)[0].scorer.curvature
    monkeypatch.setattr(curvature_sums, "_FEW_ROWS", 0)
    rough = fit(estimator, x, y)[0].scorer.curvature
    estimated, measured = (own.values + own.block.diagonals(own.keys) for own in (rough, exact))
    assert 0.05 < np.median(np.abs(np.log(estimated / measured))) < 0.6
    assert estimated.sum() == pytest.approx(measured.sum(), rel=0.05)


@pytest.mark.parametrize("name", ["adagrad lasso", "factors"])
def test_a_clock_that_leaps_far_beyond_its_old_range_spoils_nothing(name):
    estimator, y = FITS[name]
    estimator = estimator.copy().setParams(**({"elasticNetParam": 0.0} if "lasso" in name else {}))
    table = TABLE.assign(clock=np.random.default_rng(1).uniform(0, 10, 4000) + 36_000 * (np.arange(4000) >= 3000))
    first, model = chain(estimator, table, y, [3000])
    expected = first.margins(table.assign(clock=5.0))
    assert np.abs(model.margins(table) - expected).mean() < 0.25 * expected.std()


def test_the_block_of_a_sample_holds_correlated_columns(monkeypatch):
    monkeypatch.setattr(curvature_sums, "_PRODUCTS", 20_000)
    x, _, _ = problem(20_000)
    x[:, 1] = x[:, 0] + 0.01 * x[:, 1]
    y = x[:, 0] - x[:, 1] + 0.1 * np.random.default_rng(1).normal(size=20_000)
    estimator = LinearRegression()
    _, model = chain(estimator, x, y, [10_000], workers=2)
    np.testing.assert_allclose(model.scorer.coefficients, fit(estimator, x, y)[0].scorer.coefficients, atol=0.01)


@pytest.mark.parametrize("name", FITS)
def test_a_few_rows_leave_a_model_nearly_as_it_was_and_an_absent_category_exactly(name):
    estimator, y = FITS[name]
    mostly_oslo = TABLE.assign(town=TABLE.town.where(np.arange(4000) % 2 == 0, "Oslo"))  # So that key is centred.
    first, _ = fit(estimator, mostly_oslo, y)
    expected = first.margins(TABLE)
    few = np.flatnonzero(~TABLE.town.isin(["Oslo", "Lima"]))[:30]
    rows = TABLE.iloc[few], y[few]
    idle = estimator.copy().setParams(maxIter=0, solver="lbfgs" if name == "normal" else estimator.getSolver())
    np.testing.assert_allclose(continued(idle, first, *rows).margins(TABLE), expected, atol=1e-5)
    model = continued(estimator, first, *rows, workers=2)
    assert 0 < np.abs(model.margins(TABLE) - expected).mean() < 0.05 * expected.std()
    own = slice(1, None) if "FM" in type(estimator).__name__ else slice(None)  # A linear term follows the centres.
    for town in ("Oslo", "Lima"):
        assert by_name(model).get(("town", town), [])[own] == by_name(first).get(("town", town), [])[own]
    assert model.scorer.scale == pytest.approx(first.scorer.scale, rel=0.05)


@pytest.mark.parametrize("name", ["normal", "lbfgs", "lasso", "adagrad lasso", "factors"])
def test_a_new_category_and_a_new_column_get_weights(name):
    estimator, y = FITS[name]
    first, _ = fit(estimator, TABLE[:2000], y[:2000])
    noise = NOISY - MARGIN
    today = TABLE.assign(visits=2000 + noise, town=TABLE.town.where((NOISY < 1.5) | (TABLE.index % 2 == 0), "Quito"))[
        2000:
    ]
    model = continued(estimator, first, today[["visits", "town", "year", "size"]], y[2000:])
    assert model.features.column_names == ["visits", "town", "year", "size"]
    usual = today.assign(visits=2000.0, town="Pune")
    rise = model.margins(usual.assign(visits=2001.0)) - model.margins(usual)
    assert rise[:, -1].mean() > 0.5
    assert np.abs(by_name(model)["town", "Quito"]).max() > 0


@pytest.mark.parametrize("name", ["LinearRegression", "FMRegressor"])
def test_columns_of_every_kind_match_by_name(name):
    first = raw_tables.fitted(name)
    names = [*reversed(raw_tables.KINDS), "added"]
    kinds = [raw_tables.KINDS.get(column, raw_tables.KINDS["day"]) for column in names]
    slots = {names.index("embedding"): Slots(3, {})}
    features = replace(Features.of_columns(names, kinds), slots=slots, structs=("loc",))
    rows = raw_tables.new_rows()
    rows = rows.append_column("added", rows["day"].take(np.arange(len(rows))[::-1]))
    labels = rows["label"].to_numpy()
    kind = getattr(ps.ml, name)
    idle = continued(kind(solver="lbfgs", maxIter=0), first, rows, labels, features=features)
    np.testing.assert_allclose(idle.predict(rows), first.predict(rows), atol=0.2 if name == "FMRegressor" else 1e-6)

    without_added = replace(Features.of_columns(names[:-1], kinds[:-1]), slots=slots, structs=("loc",))
    estimator = kind(solver="lbfgs", maxIter=50, **({"initStd": 1e-9} if name == "FMRegressor" else {}))
    moved, in_place = (continued(estimator, first, rows, labels, features=f) for f in (without_added, first.features))
    np.testing.assert_allclose(moved.predict(rows), in_place.predict(rows), atol=0.02)


def test_a_factorization_machine_goes_on_taking_numbers_as_ids():
    draw = np.random.default_rng(0)
    users = 1000 + draw.integers(0, 400, 6000)
    table = pd.DataFrame({"user": users, "hour": draw.integers(0, 4, 6000)})
    y = users % 2 + 0.1 * draw.normal(size=6000)
    estimator = FMRegressor(factorSize=2, batchSize=50)
    first, _ = fit(estimator, table, y)
    # Nearly all of these occur once, and the new one lies far beyond the others.
    today = pd.DataFrame({"hour": 1, "user": [*range(1000, 1400, 2), *[9000] * 50]})
    model = continued(estimator, first, today, np.where(today.user == 9000, 4.0, 0.0))
    assert model.predict({"user": 9000, "hour": 1}) == pytest.approx(4, abs=0.5)
    assert error(model, table, y) < 1.2 * error(first, table, y)


@pytest.mark.parametrize("dense", [False, True])
def test_a_slot_of_zeros_keeps_its_coefficient(dense):
    x, _, y = problem()
    estimator = LogisticRegression(regParam=0.01, standardization=False)
    first, _ = fit(estimator, x * (x > 0.5), y)
    today = x[:500] * (x[:500] > 0.5) * [1, 1, 1, 0, 1, 1]
    model = continued(estimator, first, today if dense else scipy.sparse.csr_matrix(today), y[:500])
    assert (model.scorer.coefficients == first.scorer.coefficients).ravel().tolist() == [0, 0, 0, 1, 0, 0]


def test_a_model_for_serving_is_trusted_as_far_as_the_new_rows_bear_it_out():
    rows = clicks(40_000, 0)
    x, y = rows.drop(columns="label"), rows["label"].to_numpy()
    estimator = LogisticRegression()
    today = x[20_000:22_000], y[20_000:22_000]
    unseen = x[22_000:], y[22_000:]
    good, wrong = (fit(estimator, x[:20_000], labels)[0].for_serving() for labels in (y[:20_000], 1 - y[:20_000]))
    assert "curvature" not in good.to_data().tables
    assert loss(continued(estimator, good, *today), *unseen) < 1.001 * loss(good, *unseen)
    model = good
    for few in (slice(1), slice(1, 2), slice(2, 5), slice(5, 35)):
        model = continued(estimator, model, today[0][few], today[1][few])
        assert loss(model, *unseen) < 1.005 * loss(good, *unseen)
    model = continued(estimator, continued(estimator, wrong, x[:1], y[:1]), *today)
    assert loss(model, *unseen) < 0.8 * loss(wrong, *unseen)
    assert loss(continued(LogisticRegression(decay=0), good, *today), *unseen) > 1.01 * loss(good, *unseen)
    assert loss(continued(estimator, wrong, *today), *unseen) < 1.02 * loss(fit(estimator, *today)[0], *unseen)


@pytest.mark.parametrize("name", ["softmax", "adagrad lasso", "factors"])
def test_other_workers_and_placements_change_only_the_rounding_and_a_loss_changes_nothing(name, monkeypatch):
    estimator, y = FITS[name]
    _, expected = chain(estimator, TABLE, y, [2000, 3000])
    _, spread = chain(estimator, TABLE, y, [2000, 3000], workers=3, placement="workers")
    np.testing.assert_allclose(spread.margins(TABLE), expected.margins(TABLE), atol=2e-3)
    exchanges = count_exchanges(monkeypatch)
    calm = continued(estimator, expected, TABLE[:500], y[:500], workers=2).to_data()
    for number, cut in enumerate([exchanges.count // 2, *range(exchanges.count - 6, exchanges.count)]):
        exchanges.count, exchanges.cuts, exchanges.after = 0, (cut,), number % 2 == 1
        assert continued(estimator, expected, TABLE[:500], y[:500], workers=2).to_data() == calm


def test_an_epoch_on_a_few_new_rows_keeps_a_model_with_a_mostly_null_column():
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"year": np.where(draw.random(4000) < 0.7, np.nan, draw.uniform(1990, 2020, 4000))})
    y = np.nan_to_num(0.1 * (table.year - 2005)) + draw.normal(0, 0.3, 4000)
    first, _ = fit(LinearRegression(), table, y)
    assert error(continued(LinearRegression(solver="adagrad", maxIter=1), first, table[:200], y[:200]), table, y) < 0.35


def test_a_column_that_was_all_null_learns_from_its_first_values():
    table = TABLE.assign(time=np.where(np.arange(4000) < 2000, np.nan, EPOCH + 1000 * (NOISY - MARGIN)))
    _, model = chain(LinearRegression(solver="adagrad"), table, AMOUNT, [1000, 2000])
    assert error(model, table[2000:], AMOUNT[2000:]) < 1


@pytest.mark.parametrize(
    ("first", "estimator", "x", "message"),
    [
        ("lbfgs", LogisticRegression(), TABLE[["size", "town"]], "featuresCols lacks 'year'"),
        ("lbfgs", LogisticRegression(), TABLE.astype({"year": str}), "learned column 'year' as number"),
        ("lbfgs", LogisticRegression(), np.ones((4000, 3)), "learned from featuresCols="),
        ("lbfgs", LogisticRegression(fitIntercept=False), TABLE, r"learned an intercept.*forServing"),
        ("normal", LinearRegression(loss="huber"), TABLE, r"another loss.*forServing"),
        ("factors", FMRegressor(), TABLE, "has factorSize=3"),
    ],
)
def test_what_the_initial_model_cannot_follow_is_refused(first, estimator, x, message):
    fitted, y = FITS[first]
    with pytest.raises(ps.ArgumentError, match=message):
        continued(estimator, fit(fitted, TABLE, y)[0], x, y)


def test_the_new_rows_may_lack_a_class_but_not_add_one():
    estimator, y = FITS["softmax"]
    first, _ = fit(estimator, TABLE, y)
    assert continued(estimator, first, TABLE[y == 2][:20], y[y == 2][:20]).classes == [0, 1, 2]
    with pytest.raises(ps.DataError, match=r"class 3\.0, which the initial model lacks"):
        continued(estimator, first, TABLE, y + 1)


@pytest.mark.parametrize("varied", ["weights", "offsets"])
def test_rows_that_differ_only_in_weights_or_offsets_are_new_rows(varied):
    x, y = pd.DataFrame({"segment": ["a", "a", "b", "b"]}), [0, 1, 0, 1]
    days = [9000.0, 1000.0, 5000.0, 5000.0], [1.0, 9.0, 5.0, 5.0]
    if varied == "offsets":
        days = [1.0, 1.0, 2.0, 2.0], [4.0, 4.0, 8.0, 8.0]
    estimator = LinearRegression(regParam=0.0)
    model = continued(estimator, fit(estimator, x, y, **{varied: days[0]})[0], x, y, **{varied: days[1]})
    whole, _ = fit(estimator, pd.concat([x, x]), y + y, **{varied: days[0] + days[1]})
    scored = x.assign(offset=0.0)
    np.testing.assert_allclose(model.predict(scored), whole.predict(scored), atol=1e-4)


@pytest.mark.parametrize(("rows", "slips"), [(1, 1), (10, 1), (1000, 3)])
@pytest.mark.parametrize("slip", [1e5, -1e5])
@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearRegression(fitIntercept=False)])
def test_the_old_rows_count_in_finding_a_later_days_outliers(rows, slips, slip, estimator):
    x, margin, y = problem(5000)
    x = pd.DataFrame(x, columns=list("abcdef")).assign(town=np.where(np.arange(5000) % 3, "Oslo", "Lima"))
    y = y if isinstance(estimator, LogisticRegression) else margin + y
    first, _ = fit(estimator, x[1000:], y[1000:])
    today = x[:rows].assign(a=np.where(np.arange(rows) < slips, slip, x.a[:rows]))
    model = continued(estimator, first, today, y[:rows])
    assert np.abs(model.margins(x) - first.margins(x)).mean() < 0.1


def test_the_strong_penalty_that_a_tiny_first_fit_chose_does_not_stay():
    x, _, y = problem()
    x = pd.DataFrame(x, columns=list("abcdef")).assign(town=np.where(np.arange(4000) % 3, "Oslo", "Lima"))
    estimator = LogisticRegression()
    first, _ = fit(estimator, pd.concat([x[:10]] * 2), [0] * 10 + [1] * 10)
    model = continued(estimator, first, x, y)
    assert first.scorer.curvature.seen.strength >= 30
    assert loss(model, x, y) < 1.002 * loss(fit(estimator, x, y)[0], x, y)
