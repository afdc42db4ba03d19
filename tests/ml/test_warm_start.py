"""What `initialModel` takes: a path, a model of MLlib's, and one that the first release saved."""

import pickle

import numpy as np
import pytest
from pyspark.ml import classification, regression
from pyspark.ml.feature import StringIndexer, VectorAssembler

import sparkps as ps
from sparkps.ml import FMRegressor, LinearRegression, LogisticRegression
from tests.support.saved_models import LINEAR, TABLE

pytestmark = pytest.mark.slow


@pytest.fixture
def rows(spark):
    columns = ["sin(id) as x", "cos(3 * id) as z", "array('Oslo', 'Lima', 'Pune')[id % 3] as town"]
    table = spark.range(0, 600, numPartitions=1).selectExpr("id", *columns)
    table = table.selectExpr("*", "x + 2 * z + sin(7 * id) as amount")
    table = table.selectExpr("*", "if(amount > 0, 1d, 0d) as label", "if(amount > 0, 'yes', 'no') as answer")
    return VectorAssembler(inputCols=["x", "z"], outputCol="features").transform(table)


def predictions(model, rows):
    return np.array(model.transform(rows).select("prediction").collect())


def test_each_fit_reads_the_path_and_a_vectors_slots_match_by_name(rows, tmp_path):
    path = str(tmp_path / "model")
    daily = LinearRegression(labelCol="amount", initialModel=path)
    with pytest.raises(ps.ArgumentError, match="where no model is saved"):
        daily.fit(rows)
    LinearRegression(labelCol="amount").fit(rows.filter("id < 200")).save(path)
    daily.fit(rows.filter("id >= 200 and id < 400")).write().overwrite().save(path)
    swapped = VectorAssembler(inputCols=["z", "x"], outputCol="features").transform(rows.drop("features"))
    daily.save(str(tmp_path / "estimator"))
    model = LinearRegression.load(str(tmp_path / "estimator")).fit(swapped.filter("id >= 400"))
    whole = LinearRegression(labelCol="amount").fit(swapped)
    np.testing.assert_allclose(model.coefficients, whole.coefficients, atol=1e-5)
    with pytest.raises(ps.ArgumentError, match="continues from a model has no standard errors"):
        _ = model.summary.pValues
    with pytest.raises(ps.ArgumentError, match="not a sparkps LogisticRegressionModel"):
        LogisticRegression(initialModel=path).fit(rows)


@pytest.mark.parametrize(
    ("theirs", "ours", "params"),
    [
        (classification.LogisticRegression, LogisticRegression, {"family": "multinomial"}),
        (regression.LinearRegression, LinearRegression, {"labelCol": "amount"}),
        (regression.FMRegressor, FMRegressor, {"labelCol": "amount"}),
    ],
)
def test_a_fit_starts_from_mllibs_model_or_its_path(theirs, ours, params, rows, tmp_path):
    start = given = theirs(maxIter=2, **params).fit(rows)
    if ours is LinearRegression:
        given = str(tmp_path / "mllib")
        start.save(given)
    model = ours(initialModel=given, solver="lbfgs", maxIter=0, **params).fit(rows)
    np.testing.assert_allclose(predictions(model, rows), predictions(start, rows), atol=1e-4)


def test_a_model_of_the_first_release_takes_columns_in_any_order_and_further_ones(rows):
    start = ps.load(LINEAR)
    estimator = LogisticRegression(featuresCols=["z", "town", "x"], labelCol="answer", initialModel=LINEAR)
    idle = estimator.copy().setMaxIter(0).fit(rows)
    assert idle.getFeaturesCols() == ["x", "town", "z"]  # It was saved without its strings, so they can't move.
    np.testing.assert_allclose(idle.predictor().margins(TABLE.assign(z=1.0)), start.margins(TABLE), atol=1e-9)
    model = estimator.fit(rows)
    assert model.summary.accuracy > 0.8
    served = model.forServing()
    assert served.predictor().scorer.curvature is None is not model.predictor().scorer.curvature
    assert served.coefficientTable().equals(model.coefficientTable())
    assert b"Curvature" in pickle.dumps(model)
    assert b"Curvature" not in pickle.dumps(served)


def test_a_label_that_was_indexed_in_another_order_is_refused(rows):
    up, down = (
        StringIndexer(inputCol="answer", outputCol="y", stringOrderType=order).fit(rows).transform(rows)
        for order in ("alphabetAsc", "alphabetDesc")
    )
    first = LogisticRegression(labelCol="y", maxIter=2).fit(up)
    with pytest.raises(ps.DataError, match="has the index 0 for 'yes'"):
        LogisticRegression(labelCol="y", initialModel=first).fit(down)
