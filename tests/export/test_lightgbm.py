"""Exported trees give the model's own predictions and contributions in LightGBM, and in shap through it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sparkps as ps
import sparkps.export
from sparkps import ml
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features
from tests.support import raw_tables, sparkless
from tests.support.exports import assert_lightgbm_agrees

X, MARGIN, Y = sparkless.problem(600)


def shops(seed, count, nulls):
    """Return a frame and its labels. `shop` has about `count` values, and `nulls` is their fraction in it."""
    draw = np.random.default_rng(seed)

    def with_nulls(values, fraction):
        return pd.Series(values).mask(draw.random(len(values)) < fraction)

    shop, line, user, index = (draw.integers(0, own, 4000) for own in (count, 4 + seed, 5 + seed, 6 + seed))
    frame = pd.DataFrame(
        {
            "the shop": with_nulls(np.char.add('shop, "', shop.astype(str)), nulls),
            "size": with_nulls(draw.normal(size=4000), 0.1),
            "unused": "same",
            "line": with_nulls(line.astype(str), 0.1),
            "user": with_nulls(pd.array(2**62 + user, "Int64"), 0.1),
            "index": with_nulls(index * 3.0, 0.1),
        }
    )
    return frame, shop % 3 + frame["size"].fillna(2) + frame.line.isna() + line % 2 + user % 2 + index % 2


def fit_shops(estimator, frame, labels):
    features = Features.of_columns(
        list(frame), [kinds.TEXT, kinds.NUMBER, kinds.TEXT, kinds.TEXT, kinds.IDS, kinds.NUMBER]
    )
    return sparkless.fit(estimator, frame, labels, features=replace(features, nominal={5: []}))[0]


@pytest.mark.parametrize(("count", "nulls"), [(20, 0.1), (400, 0.1), (1500, 0.0)])
def test_raw_columns_with_nulls_and_unseen_values_and_their_shap_values(count, nulls, tmp_path):
    predictor = fit_shops(ml.GBTRegressor(maxIter=10), *shops(0, count, nulls))
    assert bool(predictor.scorer.groupings) == (count > 255)
    frame = shops(1, count + 10, 0.1)[0][:400]
    booster, given = assert_lightgbm_agrees(predictor, frame, tmp_path, ["user"])
    np.testing.assert_allclose(booster.predict(given, pred_contrib=True), predictor.contributions(frame), atol=1e-5)


@pytest.mark.slow
def test_the_shap_package_explains_the_export(tmp_path):
    import shap

    frame, labels = shops(0, 20, 0.1)
    predictor = fit_shops(ml.GBTClassifier(maxIter=10), frame, labels > labels.median())
    booster, given = assert_lightgbm_agrees(predictor, frame[:200], tmp_path, ["user"])
    explanation = shap.TreeExplainer(booster)(given)
    found = np.column_stack([explanation.values, explanation.base_values])
    np.testing.assert_allclose(found, predictor.contributions(frame[:200]), atol=1e-5)


@pytest.mark.parametrize("features", [Features("v"), Features("v", precise=True), Features("v", missing=0.0)])
def test_values_at_and_beside_each_threshold(features, tmp_path):
    x = np.where(np.abs(X) < 0.2, 0, X)
    predictor, _ = sparkless.fit(ml.GBTRegressor(maxIter=5), x, MARGIN, features=features)
    nodes = predictor.scorer.nodes
    at = nodes["threshold"][(nodes["feature"] >= 0) & (np.abs(nodes["threshold"]) > 1e-30)].astype(np.float64)
    halfway = (at + np.nextafter(at.astype(np.float32), np.float32(np.inf))) / 2
    values = np.concatenate([np.nextafter(own, end) for own in (at, halfway) for end in (-np.inf, own, np.inf)])
    values = np.append(values, [np.nan, 0, np.inf, -np.inf, 1e300])
    assert_lightgbm_agrees(predictor, values[:, None].repeat(X.shape[1], 1), tmp_path)


@pytest.mark.parametrize(
    ("estimator", "labels", "positive"),
    [
        (ml.GBTRegressor(maxIter=5, lossType="gamma"), np.exp(MARGIN / 3), None),
        (ml.GBTRegressor(maxIter=0), MARGIN, None),
        (ml.GBTRegressor(maxIter=3), np.ones(len(X)), None),
        (ml.GBTClassifier(maxIter=5), np.where(Y, "yes", "no"), "no"),
        (ml.GBTClassifier(maxIter=5), 2.0 * pd.qcut(MARGIN, 3, labels=False), None),
    ],
)
def test_each_link_and_layout_of_classes(estimator, labels, positive, tmp_path):
    predictor, _ = sparkless.fit(estimator, X, labels)
    booster, _ = assert_lightgbm_agrees(replace(predictor, positive_label=positive), X, tmp_path)
    assert booster.dump_model()["tree_info"]


def test_what_the_format_cant_express_is_refused_and_no_file_is_written(tmp_path):
    trees = fit_shops(ml.GBTRegressor(maxIter=5), *shops(0, 1500, 0.1))

    def changed(**fields):
        return replace(trees, features=replace(trees.features, **fields))

    refusals = {
        "column 'the shop' has one meaning for nulls and another for its rare values": trees,
        "the offset in column 'exposure'": changed(offset="exposure"),
        "column 'line' is read in lower case": changed(lowercase=(3,)),
        "the value -1.0 counts as missing": changed(missing=-1.0),
        "column 'size', whose numbers have more digits than a double": changed(origins={1: 2**60}),
        "a calibration": replace(trees, calibration=object()),
        "column 'at', which holds timestamps": raw_tables.fitted("GBTRegressor"),
        "a model that isn't made of trees": raw_tables.fitted("LinearRegression"),
    }
    for message, model in refusals.items():
        with pytest.raises(ps.ArgumentError, match=f"LightGBM can't express .*{message}"):
            sparkps.export.to_lightgbm(model, tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())
