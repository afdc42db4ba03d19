"""`calibrate`, from the rows in Spark to a saved model's columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sparkps as ps
import sparkps.ml
from sparkps.ml import GBTClassifier, LogisticRegression, calibration
from tests.learn.test_calibration import calibration_of
from tests.support import sparkless

X, MARGIN, _ = sparkless.problem(2000, 2)
CHURNS = np.random.default_rng(1).logistic(size=2000) < MARGIN / 3 - 1.4
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(label=np.where(CHURNS, "churn", "stay"))


def matrix(table, name):
    return np.array([vector.toArray() for vector in table[name]])


def model_of(estimator, labels):
    """Return a model that was fitted without Spark."""
    predictor, _ = sparkless.fit(estimator, TABLE[["a", "b"]], labels)
    return estimator.model_class.from_predictor(predictor, "model").setFeaturesCols(["a", "b"])


def test_balanced_weights_are_undone_and_the_model_is_saved(spark, tmp_path):
    rows = spark.createDataFrame(TABLE).coalesce(2)
    balanced = GBTClassifier(featuresCols=["a", "b"], classWeight="balanced", maxIter=10, maxDepth=2, numWorkers=1)
    model = balanced.fit(rows)
    before = model.predictor().predict_proba(TABLE)[:, 0]
    assert before.mean() > CHURNS.mean() + 0.2

    model.transform(rows)  # What this has sent to the executors must not serve the calibrated model.
    calibrated = model.calibrate(rows.filter("a > 0"), "sigmoid").calibrate(rows)
    expected = calibration_of("isotonic", model.predictor().margins(TABLE), ~CHURNS)
    np.testing.assert_array_equal(calibrated.predictor().calibration.maps[0], expected.maps[0])
    np.testing.assert_array_equal(model.predictor().predict_proba(TABLE)[:, 0], before)

    calibrated.setParams(positiveLabel="churn", thresholds=[0.3, 0.7], contributionsCol="why").save(str(tmp_path / "m"))
    loaded = sparkps.ml.load(tmp_path / "m")
    scored = loaded.transform(rows).toPandas()
    after = matrix(scored, "probability")[:, 0]
    assert after.mean() == pytest.approx(CHURNS.mean(), abs=1e-3)
    assert roc_auc_score(CHURNS, after) == pytest.approx(roc_auc_score(CHURNS, before), abs=1e-9)
    np.testing.assert_array_equal(scored.predictedLabel == "churn", after > 0.3)
    np.testing.assert_allclose(matrix(scored, "why").sum(axis=1), matrix(scored, "rawPrediction")[:, 0], atol=1e-9)
    np.testing.assert_allclose(ps.load(tmp_path / "m").predict_proba(TABLE)[:, 0], after)
    assert loaded.predictProbability(list(X[0]))[0] == pytest.approx(after[0])


def test_many_classes_are_calibrated_to_the_weighted_rows(spark, monkeypatch):
    monkeypatch.setattr(calibration, "_SAMPLED_MARGINS", 3000)
    grades = np.where(CHURNS, 5, 1 + (MARGIN + X[:, 0] ** 3 > 0))
    table = TABLE.assign(label=grades, w=np.where(grades == 1, 3e-6, 1e-6))
    model = model_of(LogisticRegression(maxIter=5), grades).setWeightCol("w")
    calibrated = model.calibrate(spark.createDataFrame(table).coalesce(2))
    means = np.average(calibrated.predictor().predict_proba(table), axis=0, weights=table.w)
    np.testing.assert_allclose(means, np.bincount(grades, table.w) / table.w.sum(), atol=0.01)


@pytest.mark.parametrize(
    ("label", "weight", "message"),
    [
        ("'stay'", "1", "needs two classes or more, and column 'label' has only 'stay'"),
        ("if(id = 0, 'gone', 'stay')", "1", "column 'label' has 'gone', and the model has learned only"),
        ("if(id = 0, null, 'stay')", "1", "column 'label' has a null"),
        ("id", "1", "column 'label' is bigint, which can't hold the model's classes"),
        ("if(id = 0, 'churn', 'stay')", "double('nan')", "column 'w' has the weight nan"),
    ],
)
def test_bad_rows_are_refused(spark, label, weight, message):
    model = model_of(LogisticRegression(maxIter=1, regParam=0.1), TABLE.label).setWeightCol("w")
    rows = spark.range(4, numPartitions=1).selectExpr("id as a", "id as b", f"{label} as label", f"{weight} as w")
    with pytest.raises(ps.DataError, match=message):
        model.calibrate(rows)
    with pytest.raises(ps.ArgumentError, match="method must be 'isotonic' or 'sigmoid', not 'platt'"):
        model.calibrate(rows, "platt")
