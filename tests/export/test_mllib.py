"""MLlib's own models score as the exported ones do."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

import sparkps as ps
from sparkps import ml
from sparkps.export import to_mllib
from tests.support import sparkless

X, MARGIN, Y = sparkless.problem(200, 3)


def model_of(estimator, labels, x=X, **options):
    predictor, _ = sparkless.fit(estimator, x, labels, **options)
    return estimator._copyValues(estimator.model_class.from_predictor(predictor, "model"))


@pytest.mark.parametrize(
    ("make", "labels", "offsets"),
    [
        (lambda: ml.LinearRegression(predictionCol="guess"), MARGIN, None),
        (lambda: ml.LogisticRegression(threshold=0.8, positiveLabel="no"), np.where(Y, "yes", "no"), None),
        (lambda: ml.LogisticRegression(thresholds=[0.2, 0.3, 0.5]), pd.qcut(MARGIN + X[:, 1], 3, labels=False), None),
        (lambda: ml.LogisticRegression(threshold=0.3), 2 * Y, None),
        (lambda: ml.GeneralizedLinearRegression(family="tweedie", variancePower=1.5, linkPower=0), Y, X[:, 0]),
    ],
    ids=["regression", "binomial", "multinomial", "an absent class", "tweedie with an offset"],
)
def test_predictions_agree(spark, make, labels, offsets):
    model = model_of(make(), labels, offsets=offsets)
    exported = to_mllib(model)
    assert type(exported).__module__.startswith("pyspark.ml")
    rows = spark.createDataFrame([(Vectors.dense(row), float(row[0])) for row in X], ["features", "offset"])
    found = exported.transform(rows.coalesce(1)).toPandas()
    expected = model.predictor().output_columns({"features": X.tolist(), "offset": X[:, 0]})
    np.testing.assert_allclose(found[model.getPredictionCol()], expected["prediction"], rtol=1e-12)
    if "probability" in expected:
        np.testing.assert_allclose(np.stack(found.probability), expected["probability"], atol=1e-14)


@pytest.mark.slow
def test_the_jvms_own_reader_loads_the_save(spark, tmp_path):
    model = model_of(ml.LogisticRegression(threshold=0.7), Y)
    to_mllib(model.predictor()).save(str(tmp_path / "model"))
    loaded = spark._jvm.org.apache.spark.ml.classification.LogisticRegressionModel.load(str(tmp_path / "model"))
    assert (loaded.intercept(), loaded.getThreshold()) == (model.intercept, 0.7)


def test_what_mllib_cant_express_is_refused():
    refusals = {
        "a model of the kind 'trees'": model_of(ml.GBTRegressor(maxIter=1), MARGIN),
        "featuresCols": model_of(ml.LinearRegression(featuresCols=["a"]), MARGIN, pd.DataFrame({"a": X[:, 0]})),
        "the offset in column 'offset'": model_of(ml.LinearRegression(), MARGIN, offsets=X[:, 0]),
        "the classes -1.0, 1.0": model_of(ml.LogisticRegression(), 2 * Y - 1),
    }
    for message, model in refusals.items():
        with pytest.raises(ps.ArgumentError, match=f"MLlib can't express {message}"):
            to_mllib(model)
