"""Every kind of model on every kind of column, without Spark: what it learns, and that all ways to score it agree."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn import formats
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features, Slots
from sparkps.learn.linear.names import describe_keys
from sparkps.ml import FMRegressor, GBTClassifier, GBTRegressor, LinearRegression, LogisticRegression
from tests.support import raw_tables, sparkless
from tests.support.raw_tables import FEATURES, KINDS, MODELS, fitted, new_rows, training

every_model = pytest.mark.parametrize(("name", "classes"), MODELS)


@pytest.mark.parametrize(
    ("name", "worst"), [("LinearRegression", 0.3), ("GeneralizedLinearRegression", 0.3), ("GBTRegressor", 0.7)]
)
def test_each_columns_contribution_is_its_true_effect(name, worst):
    rows = raw_tables.table(500, seed=2)
    true = pd.DataFrame(map(raw_tables.effects, rows.to_pylist()))
    found = pd.DataFrame(fitted(name).contributions(rows)[:, :-1], columns=list(KINDS))
    errors = (found - true).std() / true.std()
    assert errors.max() < worst, errors


def test_a_factorization_machine_learns_from_them_too():
    rows = raw_tables.table(500, seed=2).drop_null()
    assert fitted("FMRegressor").score(rows, rows["label"]) > 0.7


@every_model
def test_arrow_pandas_dicts_and_single_rows_give_the_same(name, classes):
    predictor = fitted(name, classes)
    table = new_rows()
    margins = predictor.margins(table)
    frame = table.to_pandas(integer_object_nulls=True).assign(items=table["items"].to_pylist())
    for other in (frame, table.to_pydict()):
        np.testing.assert_array_equal(predictor.margins(other), margins)
    rows = table.to_pylist()
    np.testing.assert_array_equal(np.concatenate([predictor.margins(row) for row in rows[:30]]), margins[:30])
    with ThreadPoolExecutor(4) as threads:
        predictions = list(threads.map(pickle.loads(pickle.dumps(predictor)).predict_one, rows))
    expected = predictor.predict(table).tolist()
    assert predictions == (expected if classes else pytest.approx(expected, abs=1e-8))
    assert predictor.predict_one(frame.iloc[0]) == predictions[0]
    assert pickle.loads(pickle.dumps(predictor)).predict_one(rows[0]) == predictions[0]
    if classes:
        chances = pd.DataFrame(map(predictor.predict_proba_one, rows))
        assert list(chances) == predictor.classes
        np.testing.assert_allclose(chances, predictor.predict_proba(table), atol=1e-9)


@every_model
def test_explain_one_is_by_column_and_adds_up_to_the_predicted_classs_margin(name, classes):
    predictor = fitted(name, classes)
    for row in new_rows().to_pylist()[:5]:
        explained = predictor.explain_one(row)
        assert list(explained) == [*KINDS, "(bias)"]
        (margins,) = predictor.margins(row)
        assert sum(explained.values()) == pytest.approx(abs(margins[0]) if classes == 2 else margins.max())
    if classes == 3:
        assert sum(predictor.explain_one(row, "low").values()) == pytest.approx(margins[predictor.classes.index("low")])


@pytest.mark.parametrize("params", [{"maxDepth": 2}, {"maxDepth": 10}, {"maxLeaves": 40}])
def test_a_batch_reaches_the_leaves_of_single_rows_in_trees_of_any_shape(params):
    x, margin, _ = sparkless.problem(700)
    x[::7, 0] = np.nan
    predictor, _ = sparkless.fit(GBTRegressor(maxIter=5, **params), x, np.exp(margin))
    assert [predictor.predict_one({"features": row}) for row in x] == predictor.predict(x).tolist()


def test_one_row_takes_the_offset_thresholds_and_the_positive_class():
    x, _, y = sparkless.problem(500)
    offsets = x[:, 0] / 2
    table = {"features": x.tolist(), "offset": offsets.tolist()}
    for estimator in (GBTClassifier(maxIter=5), LogisticRegression()):
        predictor, _ = sparkless.fit(estimator, x, 2 * y + 1, offsets=offsets)
        predictor = replace(predictor, thresholds=[0.2, 0.8], positive_label=1.0)
        rows = pa.table(table).to_pylist()
        assert list(map(predictor.predict_one, rows)) == predictor.predict(table).tolist()
        np.testing.assert_allclose(pd.DataFrame(map(predictor.predict_proba_one, rows)), predictor.predict_proba(table))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"amount": "12"}, "column 'amount' is string, but the model learned it as numbers"),
        ({"amount": np.inf}, "column 'amount' has an infinite value"),
        ({"amount": [1.0, 2.0]}, "column 'amount' is list"),
        ({"line": 1}, "column 'line' is int64, but the model learned it as text"),
        ({"loc": 3}, "needs the field 'loc.x', and the table has no struct there"),
    ],
)
def test_one_row_with_a_bad_value_is_refused(row, message):
    with pytest.raises(ps.DataError, match=message):
        fitted("LinearRegression").predict_one(new_rows().to_pylist()[0] | row)


def test_one_row_needs_every_column_and_is_no_table():
    with pytest.raises(ps.DataError, match="needs one column 'price'"):
        fitted("GBTRegressor").predict_one({"AMOUNT": 1})
    with pytest.raises(ps.DataError, match="one row is a dict of its values by column, not a Table"):
        fitted("GBTRegressor").predict_one(new_rows())


def test_coefficients_are_listed_under_the_columns_own_names():
    scorer = fitted("LinearRegression").scorer
    table = describe_keys(scorer.keys, scorer.names, FEATURES).assign(coefficient=scorer.coefficients[:, 0])
    assert set(table.column) == set(KINDS)
    greatest = table.dropna().sort_values("coefficient").groupby("column").value.last()
    assert greatest[["at", "day", "local", "tags", "counts", "embedding", "user"]].tolist() == [
        *("hour=7", "weekday=Sunday", "month=March", "tag 2", "key 1", "0", str(raw_tables.FIRST_ID + 1))
    ]


def test_trees_on_terms_are_the_same_for_any_workers_and_batches_and_memory():
    rows = training().slice(0, 1500)
    labels = rows["label"].to_numpy()
    held_out = np.arange(len(labels)) % 5 == 0
    estimator = GBTRegressor(maxIter=6, subsamplingRate=0.7)
    one, _ = sparkless.fit(estimator, rows, labels, features=FEATURES, validation=held_out)
    many, _ = sparkless.fit(
        estimator, rows, labels, features=FEATURES, validation=held_out, workers=3, batch_rows=100, memory="1m"
    )
    assert one.scorer.terms
    assert (one.scorer.terms, one.scorer.nodes.tobytes()) == (many.scorer.terms, many.scorer.nodes.tobytes())


@pytest.mark.parametrize("make", [GBTRegressor, LinearRegression, FMRegressor])
def test_columns_with_nothing_in_them_and_workers_without_rows_do_no_harm(make):
    table = {"tags": [[], None, []], "counts": [None, {}, {}], "note": ["", None, "?"]}
    features = replace(Features.of_columns(list(table), [kinds.TAGS, kinds.MAP, kinds.PROSE]), precise=True)
    predictor, _ = sparkless.fit(make(maxIter=5), table, [2.0, 2.0, 2.0], features=features, workers=4)
    assert predictor.predict_one({"tags": ["a"], "counts": {"b": 1}, "note": "c d"}) == pytest.approx(2, abs=0.01)


def test_an_interaction_constraint_covers_all_of_a_columns_features():
    rows = training()
    estimator = GBTRegressor(maxIter=10, interactionConstraints=[["at", "tags"]])
    predictor, _ = sparkless.fit(estimator, rows, rows["label"].to_numpy(), features=FEATURES)
    forest = predictor.scorer
    column_of = dict(zip(forest.used.tolist(), map(FEATURES.name, forest.reported(FEATURES)), strict=True))
    splits = forest.nodes[forest.nodes["feature"] >= 0]
    by_tree = pd.Series(map(column_of.get, splits["feature"])).groupby(splits["tree"]).agg(frozenset)
    assert {columns for columns in by_tree if len(columns) > 1} == {frozenset({"at", "tags"})}
    with pytest.raises(ps.ArgumentError, match="names 'at', which holds timestamps, not numbers"):
        sparkless.fit(GBTRegressor(monotoneConstraints={"at": 1}), rows, rows["label"].to_numpy(), features=FEATURES)


def test_a_factorization_machine_refuses_an_amount_whose_pairs_rounding_would_lose():
    x = 1e9 + np.random.default_rng(0).normal(size=(200, 2))
    features = replace(Features.of_columns(["v"], [kinds.SLOTS]), slots={0: Slots(2, {})}, precise=True)
    with pytest.raises(ps.DataError, match="a value in 'v' varies too little about its mean"):
        sparkless.fit(FMRegressor(), {"v": x.tolist()}, x[:, 0] - 1e9, features=features)


def test_a_saved_model_scores_the_same_in_another_time_zone_without_importing_pyspark(tmp_path):
    rows = new_rows().to_pylist()[:20]
    (tmp_path / "rows").write_bytes(pickle.dumps(rows))
    names = ["GBTRegressor", "FMRegressor"]
    for name in names:
        formats.write(Directory(tmp_path / name), formats.Saved({"model": fitted(name)}, None))
    script = f"""
import os, pickle, sys, time
os.environ["TZ"] = "Asia/Tokyo"
time.tzset()
import sparkps
rows = pickle.load(open("{tmp_path}/rows", "rb"))
print([list(map(sparkps.load("{tmp_path}/" + name).predict_one, rows)) for name in {names}])
assert not {{"pyspark", "py4j"}} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.strip() == str([list(map(fitted(name).predict_one, rows)) for name in names])


@pytest.mark.slow
def test_logistic_regression_on_prose_is_as_accurate_as_scikit_learns_on_word_counts(data):
    train, test = (pd.read_csv(data / "banking77" / f"{part}.csv") for part in ("train", "test"))
    features = Features.of_columns(["text"], [kinds.PROSE])
    predictor, _ = sparkless.fit(LogisticRegression(), train, train.category, features=features)
    assert predictor.score(test, test.category) > 0.889 - 0.01
