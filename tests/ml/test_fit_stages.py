"""How a fit is laid out on executors and in Spark's stages."""

import numpy as np
import pandas as pd
import pytest

from sparkps.ml import GBTClassifier, LogisticRegression
from tests.support.sparkless import problem

X, MARGIN, Y = problem(600, 3)


@pytest.mark.cluster
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(maxIter=2), GBTClassifier(maxIter=10)], ids=["linear", "trees"]
)
def test_two_shards_give_the_same_model_as_one_on_executors_of_their_own(own_session, estimator):
    spark = own_session("local-cluster[2,1,1024]")
    table = pd.DataFrame(X, columns=list("abc")).assign(label=Y, s=(X[:, 0] * 3).astype(int).astype(str))
    frame = spark.createDataFrame(table)
    one, two = (estimator.setParams(featuresCols=list("abcs"), numWorkers=2, numShards=n).fit(frame) for n in (1, 2))
    np.testing.assert_array_equal(one.predictor().margins(table), two.predictor().margins(table))
    assert two.transform(frame).filter("prediction = label").count() > 450


@pytest.mark.parametrize(("workers", "partitions"), [(1, 3), (2, 2), (2, 5)])
def test_stored_rows_reach_the_trees_in_one_stage(spark, workers, partitions):
    rows = spark.range(0, 600, 1, partitions).selectExpr("id % 7 x", "id % 7 > 2 label")
    context = spark.sparkContext
    group = f"one stage {workers} {partitions}"
    context.setLocalProperty("spark.jobGroup.id", group)
    try:
        GBTClassifier(featuresCols=["x"], maxIter=1, numWorkers=workers).fit(rows)
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    job = max(context.statusTracker().getJobIdsForGroup(group))
    assert len(context.statusTracker().getJobInfo(job).stageIds) == 1
