"""The scores and curves of `evaluate` and of a training summary, beside MLlib's and scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import classification, regression
from pyspark.ml.feature import VectorAssembler
from sklearn import metrics

import sparkps as ps
from sparkps.learn.data.features import Features
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.ml import LinearRegression, LogisticRegression, LogisticRegressionModel
from tests.support.sparkless import problem

X, MARGIN, Y = problem(3000, 2)
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(label=Y, amount=MARGIN + Y, w=1 + np.arange(3000) % 3 / 2)
CURVES = ["roc", "pr", "precisionByThreshold", "recallByThreshold", "fMeasureByThreshold"]


def vectors(spark, count):
    rows = spark.createDataFrame(TABLE[:count]).coalesce(1)
    return VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(rows)


def model_of(classes):
    """Return a model whose margin is the column `a`, without a fit."""
    scorer = LinearScorer.from_arrays(np.array([0]), np.array([[1.0]]), np.array([0.0]))
    predictor = ps.Predictor(Features(None, 1, {0: "a"}), classes, scorer)
    return LogisticRegressionModel.from_predictor(predictor, "model").setFeaturesCols(["a"])


def public_members(summary):
    return [name for name in dir(type(summary)) if not name.startswith("_")]


def value_of(summary, name):
    value = getattr(summary, name)
    return value(2.0) if callable(value) else value


@pytest.mark.slow
def test_a_classifiers_summary_has_all_of_mllibs_with_its_values(spark):
    rows = vectors(spark, 200)
    params = {"weightCol": "w", "regParam": 0.01, "threshold": 0.6, "tol": 1e-9}
    ours, theirs = (
        kind(**params).fit(rows).summary for kind in (LogisticRegression, classification.LogisticRegression)
    )
    for name in public_members(theirs):
        found, wanted = value_of(ours, name), value_of(theirs, name)
        if name in CURVES:
            pd.testing.assert_frame_equal(found.toPandas(), wanted.toPandas(), atol=1e-5)
        elif name == "predictions":
            assert found.columns == wanted.columns
        elif name == "objectiveHistory":
            assert found[-1] == pytest.approx(wanted[-1])
        elif name != "totalIterations":
            assert found == pytest.approx(wanted), name


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=pytest.mark.cluster)])
def test_a_regressions_summary_has_all_of_mllibs_with_its_values(spark, intercept):
    rows = vectors(spark, 30)
    params = {"labelCol": "amount", "weightCol": "w", "fitIntercept": intercept, "regParam": 0.1}
    ours, theirs = (kind(**params).fit(rows).summary for kind in (LinearRegression, regression.LinearRegression))
    for name in public_members(theirs):
        found, wanted = getattr(ours, name), getattr(theirs, name)
        if name == "residuals":
            pd.testing.assert_frame_equal(found.toPandas(), wanted.toPandas(), atol=1e-5)
        elif name.endswith("Col"):
            assert found == wanted
        elif name not in ("predictions", "objectiveHistory", "totalIterations"):
            assert found == pytest.approx(wanted, rel=1e-4), name


@pytest.mark.cluster
def test_a_string_columns_values_cost_one_degree_of_freedom_less_than_their_number(spark):
    table = TABLE[:60].assign(town=np.resize(["Oslo", "Lima", "Pune"], 60))
    line = LinearRegression(featuresCols=["a", "town"], labelCol="amount", regParam=0.0)
    rows = spark.createDataFrame(table).coalesce(1)
    summary = line.fit(rows).summary
    assert summary.degreesOfFreedom == 60 - 4
    assert line.fit(rows.replace(table.a[0], None, "a")).summary.degreesOfFreedom == 60 - 5
    design = np.column_stack([table.a, pd.get_dummies(table.town)]).astype(float)
    _, (squares,), *_ = np.linalg.lstsq(design, table.amount, rcond=None)
    expected = np.sqrt(squares / 56 * np.linalg.inv(design.T @ design)[0, 0])
    assert summary.coefficientStandardErrors[0] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ps.ArgumentError, match="L1 penalty has no standard errors"):
        _ = line.setParams(regParam=0.1, elasticNetParam=0.5).fit(rows).summary.pValues


def test_scores_follow_the_positive_one_of_two_strings_and_curves_are_short(spark):
    table = TABLE.assign(label=np.where(Y, "churn", "stay"), why=0)
    rows = spark.createDataFrame(table)
    model = model_of(["churn", "stay"]).setWeightCol("w")
    with pytest.raises(ps.ArgumentError, match="areaUnderPR depends on which class is positive"):
        _ = model.evaluate(rows).areaUnderPR
    with pytest.raises(ps.ArgumentError, match="a model with 2 classes has no residuals"):
        _ = model.evaluate(rows).residuals

    scores = model.setParams(positiveLabel="churn", contributionsCol="why").evaluate(rows)
    churn = model.predictor().predict_proba(table)[:, 0]
    weighted = {"sample_weight": table.w}
    precision, recall, _ = metrics.precision_recall_curve(Y, churn, **weighted)
    assert scores.areaUnderROC == pytest.approx(metrics.roc_auc_score(Y, churn, **weighted), abs=1e-4)
    assert scores.areaUnderPR == pytest.approx(metrics.auc(recall, precision), abs=1e-3)
    assert scores.logLoss == pytest.approx(metrics.log_loss(Y, churn, **weighted))
    thresholds = scores.recallByThreshold.toPandas()
    assert len(thresholds) == 1000
    assert thresholds.recall[500] == pytest.approx(
        np.average(churn[Y == 1] >= thresholds.threshold[500] - 1e-12, weights=table.w[Y == 1])
    )


def test_a_label_that_the_model_lacks_is_a_miss_and_a_bad_weight_is_refused(spark):
    rows = [(1.0, 7, 1.0), (1.0, 7, 2.0), (-1.0, 7, 1.0), (-1.0, 3, 1.0), (1.0, 5, 1.0), (1.0, 9, 0.0)]
    rows = spark.createDataFrame(rows, "a double, label int, w double").coalesce(1)
    model = model_of([3.0, 7.0]).setWeightCol("w")
    scores = model.evaluate(rows)
    assert scores.labels == [3, 5, 7]
    assert (scores.precisionByLabel, scores.recallByLabel) == ([0.5, 0, 0.75], [1, 0, 0.75])
    assert (scores.falsePositiveRateByLabel, scores.accuracy) == ([0.2, 0, 0.5], 4 / 6)
    with pytest.raises(ps.DataError, match=r"two classes \(3.0, 7.0\), and column 'label' has 3.0, 5.0, 7.0"):
        _ = scores.roc
    with pytest.raises(ps.DataError, match=r"column 'w' has the weight -1\.0"):
        _ = model.evaluate(rows.replace(2.0, -1.0, "w")).accuracy
