"""Our evaluators take what Spark's take, and arrays of any labels too."""

import pytest
from pyspark.ml import evaluation as mllib

import sparkps.ml.evaluation
from sparkps.ml.evaluation import MultilabelClassificationEvaluator, RankingEvaluator

IDS = [10**18 + 1, 10**18 + 2, 10**18 + 3]


def test_arrays_of_strings_and_of_long_ids_are_evaluated(spark):
    columns = "label array<string>, prediction array<string>, wanted array<long>, ranked array<long>"
    rows = [(["a", "b"], ["a"], IDS[:1], IDS), (["a"], ["c"], IDS[1:2], IDS)]
    frame = spark.createDataFrame(rows, columns).coalesce(1)
    assert MultilabelClassificationEvaluator(metricName="recallByLabel", metricLabel="a").evaluate(frame) == 0.5
    assert RankingEvaluator(labelCol="wanted", predictionCol="ranked").evaluate(frame) == 0.75


@pytest.mark.parametrize("name", [name for name in mllib.__all__ if name != "Evaluator"])
def test_evaluators_have_the_params_of_sparks(spark, name):
    ours = getattr(sparkps.ml.evaluation, name)()
    theirs = getattr(mllib, name)()
    assert [method for method in dir(theirs) if method.startswith(("get", "set")) and not hasattr(ours, method)] == []
    assert (ours.getMetricName(), ours.isLargerBetter()) == (theirs.getMetricName(), theirs.isLargerBetter())
