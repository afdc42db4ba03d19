"""Estimators and models in plain `pickle`, which joblib, multiprocessing and Spark's broadcasts use."""

import pickle

import pytest

import sparkps as ps
from sparkps import ml

ESTIMATORS = [name for name in ml.__all__ if hasattr(getattr(ml, name), "model_class")]


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_keeps_its_params_and_their_checks(name):
    estimator = getattr(ml, name)(maxIter=3, placement="driver")
    twin = copied(estimator)
    assert twin.extractParamMap() == estimator.extractParamMap()
    assert twin.setPlacement("AUTO").getPlacement() == "auto"
    with pytest.raises(ps.ArgumentError, match="maxIter can't be -1"):
        twin.setMaxIter(-1)


@pytest.mark.parametrize("name", ["LogisticRegression", "GBTRegressor", "Word2Vec"])
def test_a_model_that_has_been_used_keeps_its_predictions_and_summary(spark, name):
    rows = spark.range(40).selectExpr("id as x", "double(id > 20) as label", "array('a', string(id % 2)) as words")
    columns = {"inputCol": "words"} if name == "Word2Vec" else {"featuresCols": ["x"]}
    model = getattr(ml, name)(maxIter=2, numWorkers=1, **columns).fit(rows)
    expected = model.transform(rows).collect()
    twin = copied(model)
    assert twin.transform(rows).collect() == expected
    assert twin.summary.history == model.summary.history
