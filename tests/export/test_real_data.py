"""Exports and single rows agree with the model on every real data set, also with nulls and unseen values put in."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkps import ml
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features
from tests.support import datasets, sparkless
from tests.support.exports import assert_lightgbm_agrees, assert_onnx_agrees

pytestmark = pytest.mark.slow

CLASSIFIERS = (ml.GBTClassifier, ml.LogisticRegression, ml.FMClassifier)
REGRESSIONS = (ml.GBTRegressor, ml.LinearRegression, ml.FMRegressor)


def check(estimator, train, test, labels, folder, ids=(), **options):
    column_kinds = [
        kinds.IDS if name in ids else kinds.TEXT if train[name].dtype == object else kinds.NUMBER for name in train
    ]
    features = Features.of_columns(list(train), column_kinds)
    predictor, _ = sparkless.fit(estimator, train, labels, features=features, **options)
    test = test[:500].reset_index(drop=True)
    test = test.mask(np.random.default_rng(0).random(test.shape) < 0.05)
    test.loc[::9, list(test.select_dtypes(object))] = "never seen"
    assert_onnx_agrees(predictor, pa.table(test.astype(dict.fromkeys(ids, "Int64"))), folder)
    singles = np.array(list(map(predictor.predict_one, test.to_dict("records"))))
    expected = predictor.predict(test)
    assert singles.tolist() == (expected.tolist() if predictor.learned else pytest.approx(expected))
    if predictor.scorer.kind == "trees":
        assert_lightgbm_agrees(predictor, test, folder, ids)


@pytest.mark.parametrize(
    ("name", "estimators"),
    [
        *((name, CLASSIFIERS) for name in ("adult", "bank_marketing", "higgs", "a9a")),
        *((name, CLASSIFIERS[:2]) for name in ("letter", "dna")),
        *((name, REGRESSIONS) for name in ("california_housing", "abalone")),
    ],
)
def test_classes_and_numbers(data, name, estimators, tmp_path):
    train, test, columns, label = getattr(datasets, name)(data)
    train = train[:: 1 + len(train) // 5000]
    for make in estimators:
        check(make(maxIter=5), train[columns], test[columns], train[label], tmp_path)


@pytest.mark.parametrize(
    "estimator",
    [
        *(ml.GBTRegressor(maxIter=10, lossType=loss) for loss in ("poisson", "tweedie", "huber")),
        ml.GeneralizedLinearRegression(family="poisson"),
    ],
)
def test_claims_by_postcode(data, estimator, tmp_path):
    claims = pd.read_parquet(data / "motor_claims/claims.parquet")[::8]
    columns = claims.drop(columns=["nclaims", "amount"])
    columns = columns.astype(dict.fromkeys(columns.select_dtypes(exclude="number"), object)).astype({"postcode": int})
    check(estimator, columns[500:], columns, claims.nclaims[500:], tmp_path, ["postcode"])


def test_a_ranker(data, tmp_path):
    train, test = (pd.read_parquet(data / "ranking" / f"{part}.parquet") for part in ("train", "test"))
    estimator = ml.GBTRanker(maxIter=10, groupCol="group")
    predictor, _ = sparkless.fit(estimator, np.stack(train.features), train.label, groups=train["query"])
    assert_onnx_agrees(predictor, np.stack(test.features), tmp_path)
    assert_lightgbm_agrees(predictor, np.stack(test.features), tmp_path)


def test_prose_of_many_classes(data, tmp_path):
    train, test = (pd.read_csv(data / "banking77" / f"{part}.csv") for part in ("train", "test"))
    features = Features.of_columns(["text"], [kinds.PROSE])
    for estimator in (ml.LogisticRegression(maxIter=5, regParam=0.001), ml.GBTClassifier(maxIter=1)):
        predictor, _ = sparkless.fit(estimator, train[::4], train.category[::4], features=features)
        assert_onnx_agrees(predictor, pa.table(test[::4]), tmp_path)
