"""Linear models on vectors are scored in the JVM, with the results and the refusals of Python."""

import numpy as np
import pandas as pd
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import StructType

from sparkps import ml
from tests.support import sparkless

X, MARGIN, Y = sparkless.problem(200, 20)
X[np.abs(X) < 0.5] = 0
SCHEMA = StructType().add("it's", VectorUDT()).add("offset", "double")


def model_of(estimator, labels, **options):
    predictor, _ = sparkless.fit(estimator, X, labels, **options)
    return estimator.model_class.from_predictor(predictor, "model").setFeaturesCol("it's")


def rows_of(spark, rows):
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), SCHEMA)


def mixed(spark):
    """Return the rows, dense and sparse in turn."""
    sparse = [Vectors.sparse(len(row), np.flatnonzero(row), row[row != 0]) for row in X]
    rows = [(sparse[i] if i % 2 else Vectors.dense(row), float(row[0])) for i, row in enumerate(X)]
    return rows_of(spark, rows)


def scored(model, rows, column):
    result = model.transform(rows)
    assert "Python" not in result._jdf.queryExecution().executedPlan().toString()
    assert result.columns[:2] == SCHEMA.names
    assert not [name for name in result.columns if name.startswith("scores")]
    return np.array([row[column] for row in result.select(column).collect()])


@pytest.mark.parametrize("offsets", [None, X[:, 0]], ids=["plain", "offset"])
def test_two_classes_with_a_threshold_for_the_first(spark, offsets):
    table = {"it's": X.tolist(), "offset": X[:, 0]}
    model = model_of(ml.LogisticRegression(regParam=0.1), Y, offsets=offsets).setPositiveLabel(0.0).setThreshold(0.3)
    predictor = model.predictor()
    rows = mixed(spark)
    np.testing.assert_allclose(scored(model, rows, "rawPrediction")[:, :1], predictor.margins(table), atol=1e-14)
    np.testing.assert_allclose(scored(model, rows, "probability"), predictor.predict_proba(table), atol=1e-14)
    np.testing.assert_array_equal(scored(model, rows, "prediction"), predictor.predict(table))


def test_several_classes_and_each_link(spark):
    rows = mixed(spark)
    model = model_of(ml.LogisticRegression(regParam=0.1), 2.0 * pd.qcut(MARGIN, 3, labels=False))
    np.testing.assert_allclose(scored(model, rows, "probability"), model.predictor().predict_proba(X), atol=1e-14)
    np.testing.assert_array_equal(scored(model, rows, "prediction"), model.predictor().predict(X))
    model = model_of(ml.GeneralizedLinearRegression(family="binomial", regParam=0.01), Y)
    for family, link in [("binomial", "logit"), ("binomial", "cloglog"), ("poisson", "log"), ("gamma", "inverse")]:
        model.trained.scorer.family = model.trained.scorer.family.of(family, link, 0, None)
        np.testing.assert_allclose(scored(model, rows, "prediction"), model.predictor().predict(X), rtol=1e-13)


def test_a_bad_row_is_refused_by_its_cause(spark):
    model = model_of(ml.LinearRegression(), MARGIN, offsets=X[:, 0])
    refusals = {
        "has a null vector": (None, 0.0),
        "has a vector of size 2, where 20 is expected": (Vectors.sparse(2, {}), 0.0),
        "has a NaN, null or infinite value in a vector": (Vectors.sparse(20, {3: np.nan}), 0.0),
        "has a null offset": (Vectors.dense(X[0]), None),
    }
    for message, row in refusals.items():
        with pytest.raises((PySparkException, Py4JJavaError), match=f"column .(it's|offset). {message}"):
            scored(model, rows_of(spark, [row]), "prediction")
    with pytest.raises((PySparkException, Py4JJavaError), match="has a NaN, null or infinite value in a vector"):
        scored(
            model_of(ml.LogisticRegression(), Y), rows_of(spark, [(Vectors.sparse(20, {3: np.inf}), 0.0)]), "prediction"
        )


def test_a_stream_gets_the_same_predictions(spark, tmp_path):
    model = model_of(ml.LinearRegression(), MARGIN)
    mixed(spark).write.parquet(str(tmp_path / "rows"))
    stream = model.transform(spark.readStream.schema(SCHEMA).parquet(str(tmp_path / "rows"))).select("prediction")
    query = stream.writeStream.format("memory").queryName("jvm_scores").trigger(availableNow=True).start()
    query.awaitTermination()
    found = [row.prediction for row in spark.table("jvm_scores").collect()]
    assert found == pytest.approx(model.predictor().predict(X), abs=1e-14)
