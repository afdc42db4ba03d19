"""Exported graphs give the model's own predictions in onnxruntime."""

from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkps as ps
import sparkps.export
from sparkps import ml
from sparkps.learn.calibration.maps import Calibration, Polyline, Scaling
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds.strings import TextKind
from sparkps.learn.data.kinds.times import TIMESTAMP
from sparkps.learn.data.layout import FeatureSpec, Form
from sparkps.learn.data.steps import Lowercase, Words
from sparkps.learn.data.time_zones import SECOND, time_zone
from sparkps.learn.linear.names import NO_NAMES
from tests.support import sparkless
from tests.support.exports import assert_onnx_agrees, onnx_outputs
from tests.support.raw_tables import KINDS, MODELS, fitted, new_rows

X, MARGIN, Y = sparkless.problem(600)


@pytest.mark.parametrize(("name", "classes"), MODELS)
def test_every_kind_of_column_with_nulls_and_unseen_values(name, classes, tmp_path):
    predictor = fitted(name, classes)
    session = assert_onnx_agrees(predictor, new_rows(), tmp_path)
    assert {given.name for given in session.get_inputs()} == {*KINDS, "counts.values"}
    nulls = pa.table({field.name: pa.nulls(1, field.type) for field in new_rows().schema})
    for table in (nulls, new_rows().slice(0, 1), new_rows().slice(0, 0)):
        found = onnx_outputs(session, table)["prediction"]
        np.testing.assert_allclose(found, predictor.output_columns(table)["prediction"], atol=1e-8)


@pytest.mark.parametrize("precise", [False, True])
def test_values_at_and_beside_each_threshold(precise, tmp_path):
    features = Features("features", precise=precise)
    predictor, _ = sparkless.fit(ml.GBTRegressor(maxIter=5), X, MARGIN, features=features)
    at = predictor.scorer.nodes["threshold"].astype(np.float64)
    halfway = (at + np.nextafter(at.astype(np.float32), np.float32(np.inf))) / 2
    values = np.concatenate([np.nextafter(own, end) for own in (at, halfway) for end in (-np.inf, own, np.inf)])
    values = np.append(values, [np.nan, np.inf, -np.inf, 1e300])
    assert_onnx_agrees(predictor, values[:, None].repeat(X.shape[1], 1), tmp_path)


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (ml.GBTRegressor(maxIter=5, lossType="poisson"), np.rint(np.exp(MARGIN / 3))),
        (ml.GBTRegressor(maxIter=5), 1e9 + MARGIN),
        (ml.GBTRegressor(maxIter=0), MARGIN),
        (ml.GBTRegressor(maxIter=3), np.ones(len(X))),
        (ml.GBTClassifier(maxIter=5), 2 * Y - 1),
        (ml.FMClassifier(maxIter=5), Y),
        (ml.LinearRegression(regParam=100.0, elasticNetParam=1.0), MARGIN),
        *((ml.GeneralizedLinearRegression(family="binomial", link=link), Y) for link in ("logit", "probit", "cloglog")),
        *((ml.GeneralizedLinearRegression(family="poisson", link=link), 20 + MARGIN) for link in ("log", "sqrt")),
        (ml.GeneralizedLinearRegression(family="gamma"), 20 + MARGIN),
        (ml.GeneralizedLinearRegression(family="tweedie", variancePower=1.3), 20 + MARGIN),
    ],
)
def test_each_link_with_an_offset(estimator, labels, tmp_path):
    predictor, _ = sparkless.fit(estimator, X, labels, offsets=X[:, 0] / 1000)
    far = X * np.linspace(0, 30, len(X))[:, None]
    assert_onnx_agrees(predictor, pa.table({"features": far.tolist(), "offset": X[:, 1]}), tmp_path)


@pytest.mark.parametrize("classes", [[1.0, 3.0], [0.0, 2.0, 5.0], ["b", "a"]])
def test_absent_classes_thresholds_the_positive_class_and_a_calibration(classes, tmp_path):
    labels = np.array(classes)[pd.qcut(MARGIN + X[:, 0] ** 2, len(classes), labels=False)]
    predictor, _ = sparkless.fit(ml.LogisticRegression(), X, labels)
    assert_onnx_agrees(predictor, X, tmp_path)
    outputs = predictor.scorer.outputs
    line = Polyline(np.array([-4.0, -1.0, -0.5, 0.0, 2.0]), np.array([-3.0, -2.0, -2.0, 0.5, 1.0]))
    calibration = Calibration("isotonic", Scaling(0.7, np.linspace(0, 1, outputs)), [line] * outputs)
    positive = predictor.learned[0] if len(classes) == 2 else None
    thresholds = [0.7, 0.3, 0.0][: len(classes)]
    for changes in ({"calibration": calibration}, {"thresholds": thresholds}):
        assert_onnx_agrees(replace(predictor, positive_label=positive, **changes), X, tmp_path)


@pytest.mark.parametrize("make", [ml.GBTRegressor, ml.LinearRegression, ml.FMRegressor])
def test_wide_categories_lower_case_outliers_large_numbers_and_whole_numbers(make, tmp_path):
    def table(seed, count):
        draw = np.random.default_rng(seed)
        shop = draw.zipf(1.2, 6000) % count
        columns = {
            "shop": np.where(draw.random(6000) < 0.05, None, np.char.add("SHÖP ", shop.astype(str))),
            "code": draw.integers(-5, count // 4, 6000).astype(float),
            "index": np.where(draw.random(6000) < 0.05, np.nan, draw.integers(0, count // 2, 6000)),
            "serial": 2**62 + draw.integers(0, 100, 6000),
            "start": 1.7e9 + draw.normal(size=6000),
            "end": 1.7e9 + draw.normal(size=6000),
            "size": np.append(1e9, draw.normal(size=5999)),
        }
        labels = shop % 3 + columns["code"] % 2 + np.nan_to_num(columns["index"]) % 2 + columns["serial"] % 128 / 50
        return pa.table(columns), labels + columns["end"] - columns["start"] + columns["size"].clip(-3, 3)

    rows, labels = table(0, 900)
    features = Features.of_columns(rows.column_names, [kinds.TEXT, *[kinds.NUMBER] * 6])
    features = replace(features, lowercase=(0,), nominal={2: []}, origins={3: 2**62}, precise=True)
    predictor, _ = sparkless.fit(make(maxIter=10), rows, labels, features=features)
    assert predictor.scorer.groupings if make is ml.GBTRegressor else predictor.features.bounds
    scored = table(1, 1200)[0].slice(0, 500)
    session = assert_onnx_agrees(predictor, scored, tmp_path)
    singles = list(map(predictor.predict_one, scored.to_pylist()))
    np.testing.assert_allclose(singles, onnx_outputs(session, scored)["prediction"], rtol=1e-9, atol=1e-9)


def test_the_value_that_counts_as_missing(tmp_path):
    x = np.rint(X)
    predictor, _ = sparkless.fit(ml.GBTRegressor(maxIter=5), x, MARGIN, features=Features("features", missing=0.0))
    assert_onnx_agrees(predictor, x, tmp_path)
    assert [predictor.predict_one({"features": row}) for row in x] == predictor.predict(x).tolist()


def test_the_hour_on_both_sides_of_each_change_of_the_clocks(tmp_path):
    zone = time_zone("Europe/London")
    hours = [datetime(2024, 1, 1, hour, tzinfo=timezone.utc) for hour in range(24)] * 5
    features = replace(Features.of_columns(["at"], [TIMESTAMP]), zone=zone)
    predictor, _ = sparkless.fit(ml.LinearRegression(), {"at": hours}, np.arange(120) % 24 % 5, features=features)
    instants = np.add.outer(np.array(zone.changes) * SECOND, [-1, 0]).ravel()
    assert_onnx_agrees(predictor, pa.table({"at": pa.array(instants, pa.timestamp("us", "UTC"))}), tmp_path)


def test_pythons_nulls_are_nulls_unless_the_model_has_learned_their_spelling(tmp_path):
    frame = pd.DataFrame({"garage": ["None"] * 100 + ["small"] * 100 + ["large"] * 20 + [None] * 20})
    estimator = ml.LinearRegression(regParam=0.05, elasticNetParam=1.0)
    predictor, _ = sparkless.fit(estimator, frame, [0] * 200 + [5] * 20 + [-5] * 20)
    session = assert_onnx_agrees(predictor, pa.table(frame), tmp_path)
    (found,) = session.run(None, {"garage": np.array([np.nan, pd.NA, "None"], object)})
    np.testing.assert_allclose(found, predictor.predict({"garage": [None, None, "None"]}))


def test_what_a_graph_cant_express_is_refused_and_no_file_is_written(tmp_path):
    unnamed, _ = sparkless.fit(ml.LinearRegression(), pd.DataFrame({"shop": ["a", "b"] * 9}), [0, 1] * 9)
    unnamed.scorer.names = NO_NAMES
    clashing, _ = sparkless.fit(ml.LinearRegression(), pd.DataFrame({"prediction": MARGIN}), MARGIN)
    features = Features.of_columns(["id"], [kinds.IDS])
    long_ids, _ = sparkless.fit(ml.LinearRegression(), {"id": ["1", str(10**20)] * 9}, [0, 1] * 9, features=features)
    refusals = {
        "saved without the strings behind its keys": unnamed,
        "an input with the name of the output 'prediction'": clashing,
        f"the id {10**20} in column 'id'": long_ids,
        "can't export this GBTRegressor; fit it first": ml.GBTRegressor(),
    }
    for message, model in refusals.items():
        with pytest.raises(ps.ArgumentError, match=message):
            sparkps.export.to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_kind_that_is_made_of_steps_needs_no_more_for_single_rows_and_exports(tmp_path):
    class TitleKind(TextKind):
        name = "titles"
        features = (FeatureSpec(Form.CATEGORY, (Lowercase(),)), FeatureSpec(Form.TERMS, (Words(),), "words"))

    table = pa.table({"title": ["Head Chef", "head chef", "Chef", "Head of Sales"] * 25})
    features = Features.of_columns(["title"], [TitleKind()])
    predictor, _ = sparkless.fit(ml.LinearRegression(regParam=1e-6), table, [3, 3, 1, 2] * 25, features=features)
    assert predictor.predict_one({"title": "Head Chef"}) == pytest.approx(3, abs=0.01)
    assert_onnx_agrees(predictor, pa.table({"title": ["Head Head", "CHEF", None]}), tmp_path)
