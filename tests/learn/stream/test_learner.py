"""What a stream learns, without Spark."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from sparkps.errors import DataError
from sparkps.learn.stream import learner, state
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression
from tests.support import sparkless
from tests.support.streams import Stream, clicks, content

QUICK = LogisticRegression(regParam=0.001, maxIter=20)


def fitted(estimator, frame, initial=None):
    """Return an ordinary fit's model. It reads doubles, as a stream does."""
    x = frame.drop(columns="label")
    estimator = estimator.copy().setFeaturesCols(list(x))
    if initial is not None:
        estimator.setInitialModel(estimator._model_of(initial))
    return sparkless.fit(estimator, x, frame["label"], features=replace(sparkless.features_of(x), precise=True))[0]


def values_in(model):
    return set(model.scorer.names["value"].to_pylist())


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(decay=0.8),
        LogisticRegression(regParam=0.005, elasticNetParam=0.5),
        LinearRegression(decay=0.5),
        FMClassifier(maxIter=2, batchSize=50, decay=0.9),
        FMRegressor(maxIter=2, batchSize=50),
    ],
    ids=["logistic", "lasso", "linear", "fm", "fm regression"],
)
def test_a_batch_is_a_warm_start_on_the_whole_model(tmp_path, estimator):
    first, *days = [clicks(rows, seed) for seed, rows in enumerate([2000, 200, 200, 200])]
    days[1].loc[:50, "price"] = None
    model = fitted(estimator, first)
    stream = Stream(estimator, tmp_path, first, initial=model).learn(*days)
    for day in days:
        model = fitted(estimator, day, model)
    assert stream.model().margins(first) == pytest.approx(model.margins(first), abs=1e-4)
    assert stream.model().scorer.names == model.scorer.names


def test_each_batch_is_scored_before_it_is_learned_and_an_empty_one_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "HISTORY_BATCHES", 3)
    days = [clicks(300, seed) for seed in range(4)]
    stream = Stream(QUICK.copy().setDecay(0.5), tmp_path, days[0]).learn(days[0][:0])
    assert stream.model() is None
    assert stream.learn(days[0]).history == [{"batchId": 1, "rows": 300, "loss": pytest.approx(math.log(2))}]
    for day in days[1:]:
        before = stream.model()
        assert content(stream.learn(day[:0]).model()) == content(before)
        assert stream.learn(day).history[-1]["loss"] == pytest.approx(log_loss(day.label, before.predict_proba(day)))
    assert [entry["batchId"] for entry in stream.history] == [3, 5, 7]


def test_the_order_of_a_batch_changes_no_bit(tmp_path):
    days = [clicks(rows, seed) for seed, rows in enumerate([100, 20, 100, 50])]
    first = Stream(LinearRegression(), tmp_path / "a", days[0]).learn(*days)
    second = Stream(LinearRegression(), tmp_path / "b", days[0]).learn(*(day[::-1] for day in days))
    assert (content(first.model()), first.history) == (content(second.model()), second.history)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["lbfgs", "adagrad"])
def test_a_stream_that_begins_with_single_rows_is_as_good_as_one_fit(tmp_path, solver):
    rows = clicks(30_000, 1)
    test = clicks(20_000, 2)
    cuts = [0, 1, 2, 3, 10, 50, 1000, *range(2000, 30_001, 2000)]
    stream = Stream(LogisticRegression(solver=solver), tmp_path, rows)
    stream.learn(*(rows[start:stop] for start, stop in pairwise(cuts)))
    assert stream.state.first_rows is None
    ours, whole = (
        own.predict_proba(test)[:, 1] for own in (stream.model(), fitted(LogisticRegression(solver=solver), rows))
    )
    assert roc_auc_score(test.label, ours) > roc_auc_score(test.label, whole) - 0.002
    assert log_loss(test.label, ours) < 1.01 * log_loss(test.label, whole)


def colours(*names):
    return pd.DataFrame({"shop": [f"sells {name}" for name in names * 20], "label": names * 20})


def test_classes_may_come_among_the_first_rows_or_be_declared(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "FIRST_ROWS", 100)
    everything = colours("red", "green", "blue")
    stream = Stream(QUICK, tmp_path / "found", everything).learn(colours("red"))
    assert stream.model() is None
    assert stream.learn(colours("green")).model().classes == ["green", "red"]
    assert (stream.learn(everything).model().predict(everything) == everything.label).all()
    with pytest.raises(
        DataError, match=r"class 'pink', and the model has only 'blue', 'green', 'red'; drop .*classes="
    ):
        stream.learn(colours("pink"))

    with pytest.raises(DataError, match="only the class 'red' so far"):
        Stream(QUICK, tmp_path / "one", everything).learn(*[colours("red")] * 5)
    stream = Stream(QUICK, tmp_path / "declared", everything, classes=("blue", "green", "red"))
    stream.learn(colours(*["red"] * 5), everything, everything, everything)
    assert (stream.model().predict(everything) == everything.label).all()


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearRegression(), FMClassifier(maxIter=2, batchSize=50)])
def test_odd_batches_leave_a_good_model_good(tmp_path, estimator):
    first, test = clicks(3000, 1), clicks(1000, 2)
    initial = fitted(estimator, first)
    odd = [clicks(rows, seed) for seed, rows in enumerate([1, 2, 30, 30, 30, 30], 3)]
    odd[2]["price"] = 20.0
    odd[3]["price"] = np.nan
    odd[4]["of300"] = None
    odd[5] = odd[5][odd[5].label == 1]
    model = Stream(estimator, tmp_path, first, initial=initial).learn(*odd).model()
    assert np.abs(model.margins(test) - initial.margins(test)).mean() < 0.15 * initial.margins(test).std()


def test_a_model_without_curvature_is_not_judged_by_a_few_rows(tmp_path):
    first, test = clicks(3000, 1), clicks(3000, 2)
    initial = fitted(LogisticRegression(), first).for_serving()
    stream = Stream(LogisticRegression(), tmp_path, first, initial=initial).learn(clicks(1, 3), clicks(30, 4))
    assert (stream.model().margins(test) == initial.margins(test)).all()
    model = stream.learn(clicks(300, 5)).model()
    assert model.scorer.curvature.seen.rows == 331
    assert log_loss(test.label, model.predict_proba(test)) < 1.01 * log_loss(test.label, initial.predict_proba(test))


def test_first_rows_of_one_class_leave_room_for_the_other(tmp_path):
    zeros = clicks(9, 1).assign(label=0.0)
    stream = Stream(LogisticRegression(), tmp_path, zeros).learn(zeros[:6], zeros[6:])
    assert stream.model().predict_proba(zeros)[:, 1] == pytest.approx(0.5 / 10)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("label", None, "'label' has a null label"), ("price", np.inf, "'price' has an infinite value")],
)
def test_a_bad_batch_changes_nothing(tmp_path, column, value, message):
    good, bad = clicks(100, 1), clicks(100, 2)
    bad.loc[50, column] = value
    stream = Stream(QUICK, tmp_path, good).learn(good)
    before = content(stream.model()), stream.history
    with pytest.raises(DataError, match=message):
        stream.learn(bad)
    for own in (stream, Stream(QUICK, tmp_path, good)):
        assert (content(own.model()), own.history) == before


def visitors(batch, repeats=1):
    """Return rows of 20 regular visitors, and of 200 that no other batch has."""
    names = [f"regular {i}" for i in range(20)] * 3 + [f"new {batch}/{i}" for i in range(200)] * repeats
    return pd.DataFrame({"visitor": names, "label": np.arange(len(names)) % 2 * 1.0})


@pytest.mark.parametrize(("repeats", "limits"), [(1, {"admission_rows": 1000}), (3, {"max_keys": 1000})])
def test_memory_and_files_stay_bounded_under_ever_new_ids(tmp_path, monkeypatch, repeats, limits):
    monkeypatch.setattr(learner, "FIRST_ROWS", 100)
    stream = Stream(QUICK.copy().setMaxIter(2), tmp_path, visitors(0), **limits)
    sizes = []
    for batch in range(20):
        stream.learn(visitors(batch, repeats))
        files = list(tmp_path.glob("state/rows-*"))
        sizes.append([len(stream.state.table), len(files), sum(path.stat().st_size for path in files)])
    assert (np.max(sizes[10:], axis=0) <= 1.1 * np.max(sizes[:10], axis=0)).all()
    assert np.max(sizes, axis=0)[0] <= 1000
    assert {f"regular {i}" for i in range(20)} | {f"new 19/{i}" for i in range(200)} <= values_in(stream.model())


def test_an_initial_model_outlasts_candidates_and_a_batch_writes_little_of_it(tmp_path):
    old = pd.DataFrame({"visitor": [f"old {i}" for i in range(20_000)] * 2, "label": [0.0, 1.0] * 20_000})
    initial = fitted(QUICK.copy().setMaxIter(2), old)
    stream = Stream(QUICK, tmp_path, old, initial=initial, admission_rows=260)
    stream.learn(*map(visitors, range(8)))
    assert values_in(initial) <= values_in(stream.model())
    assert "new 0/0" not in values_in(stream.model())
    assert stream.model().margins(old[:100]) - stream.model().scorer.intercepts == pytest.approx(
        initial.margins(old[:100]) - initial.scorer.intercepts, abs=0.01
    )
    assert max(rows.num_rows for rows in stream.files.read_rows(stream.files.read_head())) < 6000


def test_a_full_table_gives_up_candidates_before_admitted_ids(tmp_path):
    old = visitors("old", 3)
    stream = Stream(QUICK, tmp_path, old, initial=fitted(QUICK, old), max_keys=600).learn(*map(visitors, range(8)))
    assert len(stream.state.table) == 600
    assert set(old.visitor) <= values_in(stream.model())
