"""Fitted trees through Spark: leaves, single trees, the loss of each round, offsets, and ranking."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, mean_poisson_deviance

import sparkps as ps
import sparkps.ml
from sparkps.ml import GBTClassifier, GBTRanker, GBTRegressor
from sparkps.ml.evaluation import NDCGEvaluator
from tests.learn.trees.test_ranking import ndcg, queries


def test_a_models_trees_add_up_to_it_and_number_its_leaves_from_left_to_right(spark):
    table = pd.DataFrame({"x": np.arange(400.0) % 4, "id": np.arange(400)})
    table["label"] = np.where(table.id % 100 < 10 + 25 * table.x, "yes", "no")
    frame = spark.createDataFrame(table)
    estimator = GBTClassifier(featuresCols=["x"], maxIter=3, maxDepth=3, leafCol="leaves", positiveLabel="yes")
    model = estimator.fit(frame)
    assert [row.leaves.toArray().tolist() for row in model.transform(frame).head(4)] == [[i] * 3 for i in range(4)]
    assert model.predictLeaf({"x": 2}).toArray().tolist() == [2] * 3
    assert model.treeWeights == [1, 0.1, 0.1]
    assert [tree.numNodes for tree in model.trees] == [7] * 3
    assert (
        model.trees[0].depth
        == max(len(line) - len(line.lstrip()) for line in model.trees[0].toDebugString.split("\n")) - 4
    )
    for positive in ("yes", "no"):
        model.setPositiveLabel(positive)
        total = sum(
            weight * tree.predict({"x": 3}) for weight, tree in zip(model.treeWeights, model.trees, strict=True)
        )
        assert total == pytest.approx(model.predictor().margins({"x": 3})[0, 0])
    first, _, last = model.evaluateEachIteration(frame)
    assert first > last == pytest.approx(2 * log_loss(table.label, model.predictor().predict_proba(table)))


def test_an_offset_counts_in_transform_after_a_save_and_a_custom_loss_is_not_saved(spark, tmp_path):
    table = pd.DataFrame({"x": np.arange(400.0) % 2, "log years": np.log(1.0 + np.arange(400) % 5)})
    table["label"] = (1 + 2 * table.x) * np.exp(table["log years"])
    frame = spark.createDataFrame(table)
    estimator = GBTRegressor(featuresCols=["x"], offsetCol="log years", lossType="poisson", stepSize=0.5, maxIter=25)
    estimator.setCustomLoss(lambda margins, y: (np.exp(margins) - y, np.exp(margins)))
    estimator.fit(frame).save(str(tmp_path / "model"))
    with pytest.raises(ps.ArgumentError, match="customLoss can't be saved"):
        estimator.save(str(tmp_path / "estimator"))
    model = sparkps.ml.load(str(tmp_path / "model")).setContributionsCol("shap")
    rows = model.transform(frame).head(10)
    np.testing.assert_allclose([row.prediction for row in rows], table.label[:10], rtol=1e-3)
    np.testing.assert_allclose([np.exp(sum(row.shap)) for row in rows], table.label[:10], rtol=1e-3)
    noisy = table.assign(label=table.label + 1)
    expected = mean_poisson_deviance(noisy.label, model.predictor().predict(table))
    assert model.evaluateEachIteration(spark.createDataFrame(noisy))[-1] == pytest.approx(expected)
    rates = model.setOffsetCol(None).transform(frame.drop("log years")).head(2)
    assert [row.prediction for row in rates] == pytest.approx([1, 3], rel=1e-3)


def test_a_ranker_takes_groups_of_any_type_across_partitions(spark):
    x, y, groups = queries(2000)
    table = pd.DataFrame({"features": x.tolist(), "label": y, "id": groups, "held": groups % 5 == 0})
    half = F.col("id") - F.col("id") % 2
    query = F.struct(F.when(F.col("id") % 2 == 0, half).alias("a"), F.when(F.col("id") % 2 == 1, half).alias("b"))
    frame = spark.createDataFrame(table).withColumn("query", query).repartition(5)
    estimator = GBTRanker(groupCol="query", maxIter=8, validationIndicatorCol="held")
    model = estimator.setNumWorkers(3).fit(frame)
    alone = estimator.setNumWorkers(1).fit(frame.coalesce(1))
    assert model.trained.scorer.nodes.tobytes() == alone.trained.scorer.nodes.tobytes()
    assert model.summary.bestIteration == model.getNumTrees
    training = ~table.held.to_numpy()
    scores = model.predictor().predict(x)
    assert model.summary.ndcgAt(5) == pytest.approx(ndcg(scores[training], y[training], groups[training], 5))
    with pytest.raises(ps.DataError, match="a group in 'id'"):
        NDCGEvaluator(groupCol="id").evaluate(frame.selectExpr("label", "nullif(id, 3) as id", "1 as prediction"))
