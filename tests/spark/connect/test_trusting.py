"""Tuning, calibration and a summary's curves, from a client with no SparkContext."""

import os

import numpy as np
import pyspark
import pytest
from pyspark.sql import SparkSession
from sklearn.metrics import roc_auc_score

from sparkps.ml import GBTClassifier, Pipeline, PipelineModel
from sparkps.ml.evaluation import MulticlassClassificationEvaluator
from sparkps.ml.feature import VectorAssembler
from sparkps.ml.tuning import HoldoutValidator, ParamGridBuilder
from tests.conftest import stop_session
from tests.support.connect_servers import connect_server

pytest.importorskip("grpc_status")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark.ml runs on Connect from Spark 4 on"),
]


@pytest.fixture
def remote(tmp_path):
    stop_session()
    with connect_server("local[3,2]", tmp_path, {}) as (port, _):
        spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        yield spark
        spark.stop()
        os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)


def test_a_model_is_tuned_saved_measured_and_calibrated(remote, tmp_path):
    rows = remote.range(3000, numPartitions=2).selectExpr(
        "id % 20 as calls", "int(rand(1) < id % 20 / 40) as label", "id >= 2000 as recent"
    )
    trees = GBTClassifier(maxIter=10, stepSize=0.5, classWeight="balanced", validationIndicatorCol="recent")
    tuning = HoldoutValidator(
        estimator=trees,
        estimatorParamMaps=ParamGridBuilder().addGrid(trees.maxDepth, [0, 2]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
        validationIndicatorCol="recent",
        parallelism=2,
    )
    assembler = VectorAssembler(inputCols=["calls"], outputCol="features")
    Pipeline(stages=[assembler, tuning]).fit(rows).save(str(tmp_path / "tuned"))
    model = PipelineModel.load(str(tmp_path / "tuned")).stages[1].bestModel
    assert model.getMaxDepth() == 2

    rows = assembler.transform(rows)
    scores = model.calibrate(rows).evaluate(rows)
    scored = scores.predictions.toPandas()
    chances = np.array([vector[1] for vector in scored.probability])
    assert chances.mean() == pytest.approx(scored.label.mean(), abs=1e-3)
    assert scores.areaUnderROC == pytest.approx(roc_auc_score(scored.label, chances))
    assert scores.recallByThreshold.count() == len(set(chances))
    assert scores.accuracy == pytest.approx(np.mean(scored.prediction == scored.label))

    rows = rows.withColumn("label", rows.label + (rows.calls > 15).cast("int"))
    calibrated = trees.fit(rows).calibrate(rows).transform(rows).toPandas()
    means = np.mean([vector.toArray() for vector in calibrated.probability], axis=0)
    np.testing.assert_allclose(means, np.bincount(calibrated.label) / 3000, atol=0.01)
