"""A fit that continues from a model adds trees, which the rows of that model hold back."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER, PROSE
from sparkps.learn.trees import joining
from sparkps.ml import GBTClassifier, GBTRanker, GBTRegressor
from sparkps.ml.xgboost import SparkXGBClassifier, SparkXGBRegressor
from tests.learn.trees.examples import mixed_table
from tests.support.continuing import continued, reloaded
from tests.support.exports import assert_lightgbm_agrees, assert_onnx_agrees
from tests.support.saved_models import SAVED, TREES
from tests.support.sparkless import fit, problem

EFFECTS = {"a": -1.0, "b": 0.0, "c": 1.0, "new": 6.0, "newer": 3.0}


def first_trees(predictor, count):
    forest = predictor.scorer
    return replace(predictor, scorer=forest.with_nodes(forest.nodes[forest.nodes["tree"] < count], forest.base))


def shops(rows, names, seed):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame({"x": draw.standard_normal(rows), "shop": draw.choice(names, rows).astype(object)})
    return table, table.x + table.shop.map(EFFECTS) + draw.normal(0, 0.5, rows)


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (lambda n: GBTClassifier(maxIter=n, subsamplingRate=0.7), lambda y: np.digitize(y, [1, 4])),
        (lambda n: GBTRegressor(maxIter=n), lambda y: y * 1e20),
        (lambda n: GBTRegressor(maxIter=n, lossType="quantile", quantileAlpha=0.8), lambda y: y),
        (lambda n: GBTRegressor(maxIter=n, lossType="poisson"), np.abs),
        (lambda n: SparkXGBClassifier(n_estimators=n), lambda y: y > 3),
        (lambda n: GBTRanker(maxIter=n), lambda y: np.digitize(y, [1, 4])),
    ],
)
def test_on_the_same_rows_three_rounds_and_three_more_are_six(make, label, tmp_path):
    table, y = mixed_table(1500)
    rows = table, label(y)
    options = {"groups": np.arange(len(y)) // 10} if isinstance(make(1), GBTRanker) else {}
    first = reloaded(fit(make(3), *rows, **options)[0], tmp_path)
    unseen = mixed_table(2500)[0]
    expected = fit(make(6), *rows, **options)[0].margins(unseen)
    np.testing.assert_array_equal(continued(make(3), first, *rows, workers=2, **options).margins(unseen), expected)
    unchanged = continued(make(0), first, table, label(y[::-1]), **options)
    np.testing.assert_array_equal(unchanged.margins(unseen), first.margins(unseen))


@pytest.mark.parametrize("count", [20, 250, 700])
def test_old_trees_read_reordered_columns_and_new_categories_as_before_and_the_exports_agree(count, tmp_path):
    def day(seed, low):
        draw = np.random.default_rng(seed)
        shop, code = draw.integers(low, low + count, (2, 4000))
        table = pd.DataFrame({"x": draw.random(4000), "shop": [f"s{i}" for i in shop], "code": code * 1.0})
        return table, table.x + shop % 3 + code % 2

    first = fit(GBTRegressor(maxIter=4), *day(0, count // 2), nominal={2: []})[0]
    table, y = day(1, 0)
    table = table.assign(added=y % 1)[["code", "added", "shop", "x"]]
    second = reloaded(continued(GBTRegressor(maxIter=4), first, table, y + 3 * table.added), tmp_path / "model")
    assert second.scorer.used.tolist()[:3] == [0, 1, 2]
    probe = pd.concat([day(2, 0)[0][:150], day(3, count)[0][:150]]).assign(added=0.3)[list(table)]
    probe.iloc[::9, [0, 2]] = None
    np.testing.assert_array_equal(first_trees(second, 4).margins(probe), first.margins(probe))
    np.testing.assert_allclose(second.contributions(probe).sum(axis=1), second.predict(probe))
    assert second.predict_one(probe.iloc[1]) == pytest.approx(second.predict(probe)[1])
    assert_lightgbm_agrees(second, probe, tmp_path)
    if count == 250:
        assert_onnx_agrees(second, pa.Table.from_pandas(probe), tmp_path)


@pytest.mark.parametrize("count", [6, 300])
def test_joined_forests_add_up_however_their_categories_overlap(count):
    def forest_of(low, high):
        shop = np.arange(3 * count * 2) % (high - low) + low
        table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "code": shop * 1.0})
        return fit(GBTRegressor(maxIter=3), table, shop % 5, nominal={1: []})[0]

    first = forest_of(count // 2, count)
    probe = pd.DataFrame({"shop": [f"s{i}" for i in range(2 * count)], "code": np.arange(2.0 * count)})
    for second in (forest_of(0, count), forest_of(count // 2 + 1, count), forest_of(count - 1, 2 * count - 1)):
        both = replace(first, scorer=joining.joined(first.scorer, second.scorer, 2))
        expected = first.margins(probe) + second.margins(probe) - second.scorer.base
        np.testing.assert_allclose(both.margins(probe), expected, atol=1e-12)


def test_terms_keep_their_meaning_and_new_ones_are_learned():
    def notes(words, seed):
        draw = np.random.default_rng(seed)
        word = draw.choice(words, 600)
        table = pd.DataFrame({"note": [f"the {each}" for each in word], "x": draw.random(600)})
        return table, pd.Series(word).map(EFFECTS)

    estimator = GBTRegressor(maxIter=15, stepSize=0.5)
    first = fit(estimator, *notes(["a", "b", "c"], 0), features=Features.of_columns(["note", "x"], [PROSE, NUMBER]))[0]
    features = Features.of_columns(["x", "note"], [NUMBER, PROSE])
    second = continued(estimator, first, *notes(["a", "b", "new"], 1), features=features)
    probe, expected = notes(["a", "b", "c", "new"], 2)
    np.testing.assert_array_equal(first_trees(second, 15).margins(probe), first.margins(probe))
    np.testing.assert_allclose(second.predict(probe), expected, atol=0.1)


@pytest.mark.parametrize("today", [["a", "b", "c", "new"], ["a", "new", "new", "new"], ["new", "newer"]])
def test_a_new_category_is_learned_in_full_and_absent_ones_keep_their_meaning(today, tmp_path):
    estimator = GBTRegressor(maxIter=30, stepSize=0.3, maxDepth=3)
    first = fit(estimator, *shops(20_000, ["a", "b", "c"], 0))[0]
    second = continued(estimator.setSubsamplingRate(0.9), first, *shops(1000, today, 1))
    probe = pd.DataFrame({"x": 0.0, "shop": ["a", "b", "c", *today]})
    np.testing.assert_allclose(second.predict(probe), probe.shop.map(EFFECTS), atol=0.15)
    np.testing.assert_allclose(second.contributions(probe).sum(axis=1), second.predict(probe))
    assert_lightgbm_agrees(second, probe, tmp_path)


def test_a_frequent_new_id_is_learned_among_many_old_ones():
    def rows(count, fraction):
        draw = np.random.default_rng(count)
        ids = np.where(draw.random(count) < fraction, 600, draw.integers(0, 600, count))
        return pd.DataFrame({"id": ids.astype(str)}), np.where(ids == 600, 3, ids % 2) + draw.standard_normal(count)

    estimator = GBTRegressor(maxIter=20, stepSize=0.4, maxDepth=3)
    first = fit(estimator, *rows(20_000, 0))[0]
    second = continued(estimator, first, *rows(2000, 0.15))
    probe = pd.DataFrame({"id": np.arange(601).astype(str)})
    assert second.predict(probe)[600] == pytest.approx(3, abs=0.4)
    assert np.abs(second.predict(probe) - first.predict(probe))[:600].mean() < 0.05


def test_a_new_category_doesnt_hide_an_added_column():
    rows = np.arange(3000)
    estimator = GBTRegressor(maxIter=15, stepSize=0.5)
    first = fit(estimator, pd.DataFrame({"shop": (rows % 3).astype(str)}), 10 * (rows % 3))[0]
    table = pd.DataFrame({"sale": rows // 4 % 2, "shop": (rows % 4).astype(str)})[:400]
    labels = 10 * (rows[:400] % 4) + 4 * table.sale - 2
    np.testing.assert_allclose(continued(estimator, first, table, labels).predict(table), labels, atol=0.1)


def test_an_added_column_is_learned_in_full_unless_it_is_noise():
    def rows(count, seed):
        table, y = shops(count, ["a", "b"], seed)
        added, noise = np.random.default_rng(seed + 9).random((2, count))
        return table.assign(added=added, noise=noise), y + 4 * (added > 0.7)

    estimator = GBTRegressor(maxIter=30, stepSize=0.3, maxDepth=3)
    table, y = rows(20_000, 0)
    first = fit(estimator, table[["x", "shop"]], y)[0]
    second = continued(estimator, first, *rows(1000, 1))
    table, y = rows(3000, 2)
    assert np.std(first.predict(table) - y) > 1.8
    assert np.std(second.predict(table) - y) < 0.6
    assert np.std(second.predict(table.assign(noise=0.1)) - second.predict(table.assign(noise=0.9))) < 0.03


@pytest.mark.parametrize(("decay", "share"), [(1.0, 0.1), (1 / 9, 0.5), (0.0, 1.0)])
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_a_shift_is_followed_by_the_new_rows_share_of_the_weight(loss, decay, share):
    x = np.arange(900.0)[:, None] % 2
    estimator = GBTRegressor(maxIter=20, stepSize=0.5, lossType=loss, decay=decay)
    first = fit(estimator.copy().setMaxIter(1), x, np.full(900, 10.0))[0]
    second = continued(estimator, first, x[:50], np.full(50, 11.0), np.full(50, 2.0))
    np.testing.assert_allclose(second.predict(x[:2]), 10 + share, atol=0.02)
    assert second.scorer.seen.earlier_weight == pytest.approx(900 * decay)
    assert second.scorer.seen.latest_weight == 100


@pytest.mark.parametrize("has_record", [True, False])
def test_a_chain_of_small_days_ends_better_than_its_first_model(has_record, tmp_path):
    x, margin, y = problem(28_000)
    estimator = GBTClassifier(maxIter=25, stepSize=0.3, maxDepth=4)
    model = fit(estimator, x[:8000], y[:8000])[0]
    if not has_record:
        model = replace(model, scorer=model.scorer.with_seen(None))

    def error(predictor):
        return np.mean((predictor.margins(x[12_000:])[:, 0] - margin[12_000:]) ** 2)

    before = error(model)
    assert error(continued(estimator.copy().setDecay(0), model, x[8000:8500], y[8000:8500])) > 1.5 * before
    for start in range(8000, 11_000, 500):
        model = reloaded(continued(estimator, model, x[start : start + 500], y[start : start + 500]), tmp_path)
    assert error(model) < 0.95 * before


@pytest.mark.parametrize("classes", [2, 3])
def test_a_day_that_lacks_classes_moves_the_probabilities_by_its_share(classes):
    x = np.arange(1800.0)[:, None] // 900
    labels = np.array(["u", "v", "w"])[np.arange(1800) % classes]
    first = fit(GBTClassifier(maxIter=1), x, labels)[0]
    second = continued(GBTClassifier(maxIter=30, stepSize=0.5), first, x[::18], np.full(100, "v"))
    assert second.classes == first.classes
    assert second.predict_proba(x[:1])[0, 1] == pytest.approx((1800 / classes + 100) / 1900, abs=0.015)


def test_a_day_without_claims_lowers_the_rate_a_little():
    x = np.arange(900.0)[:, None] % 2
    estimator = GBTRegressor(maxIter=20, stepSize=0.5, lossType="poisson")
    first = fit(estimator, x, np.full(900, 2.0), offsets=np.full(900, np.log(2)))[0]
    second = continued(estimator, first, x[:100], np.zeros(100), offsets=np.full(100, np.log(2)))
    np.testing.assert_allclose(second.predict({"features": [[0.0]], "offset": [0.0]}), 0.9, atol=0.01)


def test_the_model_is_the_same_for_any_workers_and_memory_and_stops_early():
    table, y = mixed_table(4000)
    first = fit(GBTRegressor(maxIter=20), table[:2000], y[:2000])[0]
    estimator = GBTRegressor(maxIter=200, stepSize=1.0, earlyStoppingRounds=2, subsamplingRate=0.8)
    rows = table[2000:], y[2000:], np.arange(2000) % 3.0, np.arange(2000) % 5 == 0
    alone = continued(estimator, first, *rows).scorer
    spread = continued(estimator, first, *rows, workers=3, shards=2, memory="16k", batch_rows=100).scorer
    assert 20 < len(alone.roots) < 60
    assert alone.nodes.tobytes() == spread.nodes.tobytes()
    assert alone.seen.digest == spread.seen.digest


def test_monotone_constraints_hold_on_an_added_column_too():
    x, _, y = problem(2000, 3)
    table = pd.DataFrame(x, columns=list("abc"))
    first = fit(GBTClassifier(maxIter=5, monotoneConstraints={"a": -1}), table[:1500][["a", "b"]], y[:1500])[0]
    estimator = GBTClassifier(maxIter=20, monotoneConstraints={"a": -1, "c": 1})
    second = continued(estimator, first, table[1500:], y[1500:])
    for name, direction in (("a", -1), ("c", 1)):
        margins = np.hstack([second.margins(table[:200].assign(**{name: v})) for v in np.linspace(-2, 2, 15)])
        assert (direction * np.diff(margins)).min() >= -1e-12
        assert (direction * np.diff(margins)).max() > 0.05


def test_doubles_go_the_same_way_once_the_thresholds_are_doubles():
    x, margin, _ = problem(500, 1)
    first = fit(GBTRegressor(maxIter=3), x, margin)[0]
    at = first.scorer.nodes["threshold"][first.scorer.nodes["feature"] == 0]
    halfway = (at.astype(np.float64) + np.nextafter(at, np.float32(np.inf))) / 2
    values = np.concatenate([np.nextafter(halfway, end) for end in (-np.inf, halfway, np.inf)])[:, None]
    widened = replace(first, scorer=joining.on_doubles(first.scorer))
    np.testing.assert_array_equal(widened.margins(values), first.margins(values))
    close = 1e9 + np.arange(500.0)[:, None] % 2
    second = continued(GBTRegressor(maxIter=1, stepSize=1.0, regLambda=0.0, decay=0), first, close, close[:, 0] % 2)
    assert second.features.precise
    np.testing.assert_allclose(second.predict(close[:2]), [0, 1], atol=1e-5)


def test_a_model_for_serving_lacks_only_the_categories_that_it_has_seen(tmp_path):
    table, y = shops(300, ["a", "b"], 0)
    first = fit(GBTRegressor(maxIter=2), table, y)[0]
    served = reloaded(first.for_serving(), tmp_path)
    assert list(first.scorer.seen.categories) == [1]
    assert served.scorer.seen == replace(first.scorer.seen, categories={})
    np.testing.assert_array_equal(served.predict(table), first.predict(table))


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (GBTRegressor(lossType="poisson"), {}, "under the link 'identity', and the loss 'poisson' needs 'log-link'"),
        (GBTRegressor(lossType="absolute"), {}, "learned the mean, and the loss 'absolute' learns the quantile 0.5"),
        (GBTRegressor(monotoneConstraints={"x": -1}), {}, "break monotoneConstraints for 'x'"),
        (GBTRegressor(interactionConstraints=[["x"]]), {}, "let 'x', 'shop' interact"),
        (GBTRegressor(), {"nominal": {0: []}}, "learned 'x' as a number"),
        (GBTRegressor(), {"offsets": np.zeros(300)}, "offsetCol must be set for both or for neither"),
        (GBTRegressor(), {"features": Features.of_columns(["x"], [NUMBER])}, "lacks 'shop'"),
        (SparkXGBRegressor(missing=-1.0), {}, "has missing=None"),
    ],
)
def test_what_contradicts_the_initial_model_is_refused_by_name(estimator, options, message):
    table, y = shops(300, ["a", "c"], 0)
    first = fit(GBTRegressor(maxIter=2), table, y)[0]
    with pytest.raises(ps.ArgumentError, match=message):
        continued(estimator, first, table, np.abs(y), **options)


def test_models_that_the_release_saved_are_a_start_unless_they_are_calibrated():
    table = pd.DataFrame({"town": ["Oslo", "Lyon"] * 50, "x": np.arange(100) % 7.0})
    labels = np.where(table.town == "Lyon", "yes", "no")
    first = ps.load(TREES)
    second = continued(GBTClassifier(maxIter=20, stepSize=0.5), first, table, labels)
    np.testing.assert_array_equal(first_trees(second, len(first.scorer.roots)).margins(table), first.margins(table))
    assert second.scorer.seen.earlier_weight > 100
    assert (second.margins(table) > first.margins(table))[1::2].all()
    with pytest.raises(ps.ArgumentError, match="the initial model is calibrated"):
        continued(GBTClassifier(), ps.load(SAVED / "format-3/calibrated"), table, labels == "yes")
