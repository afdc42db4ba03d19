"""Spark Connect with an executor of its own. A local master doesn't limit the size of a task."""

import os

import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps.errors import RendezvousError
from sparkps.learn.word2vec.vectors import WordVectors
from sparkps.ml import GBTClassifier, Word2VecModel
from tests.conftest import QUICK_JVM, stop_session
from tests.support.connect_servers import connect_server

pytest.importorskip("grpc_status")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark.ml runs on Connect from Spark 4 on"),
]


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """A session whose tasks may have 1 MB, under dynamic allocation."""
    stop_session()
    conf = {"rpc.message.maxSize": 1, "executor.extraJavaOptions": QUICK_JVM}
    dynamic = {"enabled": "true", "shuffleTracking.enabled": "true", "initialExecutors": 1, "maxExecutors": 2}
    conf |= {f"dynamicAllocation.{name}": value for name, value in dynamic.items()}
    with connect_server("local-cluster[2,1,1024]", tmp_path_factory.mktemp("server"), conf) as (port, _):
        spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        yield spark
        spark.stop()
        os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)


@pytest.mark.usefixtures("remote")
def test_a_model_larger_than_a_task_may_be_is_saved(tmp_path):
    for count in (2_000, 8_000):  # 2 MB travel in the plan, and 8 MB as an artifact.
        vectors = np.random.default_rng(0).random((count, 250), np.float32)
        words = WordVectors.from_arrays(
            pa.array([f"w{i}" for i in range(count)]), np.ones(count, np.int64), vectors, "text"
        )
        Word2VecModel.from_predictor(words, "words").write().overwrite().save(str(tmp_path / "model"))
        np.testing.assert_array_equal(ps.load(tmp_path / "model").vectors, vectors)
    np.testing.assert_array_equal(Word2VecModel.load(str(tmp_path / "model")).predictor().vectors, vectors)


def test_under_dynamic_allocation_workers_meet_in_the_checkpoint_folder(remote, tmp_path):
    rows = remote.range(200).selectExpr("id", "id > 80 as label")
    estimator = GBTClassifier(featuresCols=["id"], maxIter=5, numWorkers=2)
    with pytest.raises(ps.ArgumentError, match="set checkpointDir"):
        estimator.fit(rows)
    model = estimator.setCheckpointDir(str(tmp_path)).fit(rows)
    assert (model.summary.numShards, model.predict([10]), model.predict([150])) == (2, 0, 1)
    assert not list(tmp_path.iterdir())


def test_workers_that_lack_slots_say_so_and_leave_nothing(remote, tmp_path):
    rows = remote.range(200).selectExpr("id", "id > 80 as label")
    estimator = GBTClassifier(featuresCols=["id"], numWorkers=3, checkpointDir=str(tmp_path))
    remote.conf.set("spark.sparkps.meetingTimeout", "2s")
    try:
        with pytest.raises(RendezvousError, match="each needs a slot"):
            estimator.fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.meetingTimeout")
    assert not list(tmp_path.iterdir())
