"""Rows that can't be learned from give one short error."""

import time

import numpy as np
import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.ml import (
    FMClassifier,
    FMRegressor,
    GBTClassifier,
    GBTRegressor,
    LinearRegression,
    LogisticRegression,
)
from tests.ml.every_estimator.cases import COLUMNS, QUICK, X, Y, maker
from tests.support.sparkless import fit


@pytest.fixture
def frame(frame):
    """The rows, held in the JVM. If a task is cancelled over Python's rows, Spark 3.5 may fail the next job's tasks."""
    return frame.localCheckpoint()


def spoil(name, value):
    return lambda frame: frame.withColumn(name, F.when(F.col("id") == 7, value()).otherwise(F.col(name)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("label", lambda: None), "'label' has a null label"),
        (spoil("label", lambda: float("nan")), "'label' has the label NaN"),
        (spoil("label", lambda: float("inf")), "'label' has the label inf"),
        (spoil("w", lambda: -1.0), "'w' has the weight -1"),
        (spoil("features", lambda: array_to_vector(F.array("a"))), "'features' has a vector of size 1, where 2"),
        (spoil("features", lambda: None), "'features' has a null vector"),
        (lambda frame: frame.filter("id < 0"), "no rows"),
        (lambda frame: frame.limit(0), "no rows"),
        (lambda frame: frame.drop("label"), "labelCol 'label' isn't in the DataFrame"),
        (lambda frame: frame.withColumn("features", F.col("a")), "'features' is double.*featuresCols"),
        (lambda frame: frame.withColumn("label", F.current_date()), "'label' is date"),
    ],
)
@pytest.mark.parametrize("name", ["factor regression", "trees"])  # The others read their rows as one of these does.
def test_bad_data_gives_one_short_error(spark, frame, name, change, message):
    rows = change(frame.withColumns({"features": array_to_vector(F.array("a", "b")), "w": F.lit(1.0)}))
    tracker = spark.sparkContext.statusTracker()
    group = f"bad-data-{time.time()}"
    spark.sparkContext.setJobGroup(group, "")
    with pytest.raises(ps.DataError, match=message) as caught:
        maker(name)(weightCol="w", numWorkers=4).fit(rows)
    assert isinstance(caught.value, ValueError)
    assert "\n" not in str(caught.value)
    stages = [
        tracker.getStageInfo(s) for job in tracker.getJobIdsForGroup(group) for s in tracker.getJobInfo(job).stageIds
    ]
    assert not any(stage.numFailedTasks for stage in stages if stage)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.array([0.0, None, 1.0])}, "'label' has a null label"),
        ({"y": [0, np.nan, 1]}, "'label' has the label NaN"),
        ({"y": [0, np.inf, 1]}, "'label' has the label inf"),
        ({"weights": [1.0, -1.0, 1.0]}, "'weight' has the weight -1"),
        ({"x": {"features": [[1, 2], [1], [1, 2]]}}, "'features' has a vector of size 1, where 2"),
        ({"weights": [0.0, 0.0, 0.0]}, "no rows"),
    ],
)
def test_every_estimator_refuses_bad_rows(name, change, message):
    with pytest.raises(ps.DataError, match=message) as caught:
        fit(maker(name)(), **{"x": X[:3], "y": [0, 1, 1], **change})
    assert "\n" not in str(caught.value)


def test_no_rows_or_a_missing_column_is_refused(worded, any_trainer):
    for rows, message in ((worded.limit(0), "no (rows|words)"), (worded.drop("a", "text"), "isn't in the DataFrame")):
        with pytest.raises(ps.DataError, match=message):
            any_trainer().fit(rows)


def test_workers_with_vectors_of_different_sizes_are_refused(spark):
    rows = spark.range(0, 100, numPartitions=2).select(
        F.array_repeat("id", (F.col("id") / 50 + 1).cast("int")).alias("features"), (F.col("id") % 2).alias("label")
    )
    with pytest.raises(ps.DataError, match="'features' has vectors of different sizes: 1 and 2"):
        GBTClassifier(numWorkers=2).fit(rows)


@pytest.mark.parametrize(("labels", "message"), [([0, 1, 2], "more than 2 classes"), (["a"], "only the class 'a'")])
def test_the_wrong_number_of_classes_is_refused(labels, message):
    with pytest.raises(ps.DataError, match=message):
        fit(LogisticRegression(family="binomial"), X, np.resize(labels, len(X)), workers=2)


def test_divergence_is_an_error(frame):
    for kind in (LogisticRegression, LinearRegression, FMClassifier, FMRegressor):
        with pytest.raises(ps.DivergedError, match=r"step.*stepSize"):
            kind(featuresCols=COLUMNS, solver="sgd", stepSize=1e30, maxIter=2).fit(frame)
    with pytest.raises(ps.DataError, match="'label' has labels whose differences are beyond float64"):
        fit(GBTRegressor(stepSize=1.0, maxIter=1), X, np.where(X[:, 0] > 1, 1.7e308, -1.7e308))
    # Without a penalty or a least weight, a Newton step at a confident mistake has no bound.
    predictor, _ = fit(GBTClassifier(regLambda=0.0, minChildWeight=0.0, stepSize=1.0, subsamplingRate=0.1), X, Y)
    assert np.isfinite(predictor.margins(X)).all()
