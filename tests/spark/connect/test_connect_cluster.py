"""Spark Connect with an executor of its own. A local master doesn't limit the size of a task."""

import contextlib
import os
import signal

import numpy as np
import psutil
import pyarrow as pa
import pyspark
import pytest
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps.learn.word2vec.vectors import WordVectors
from sparkps.ml import GBTClassifier, LogisticRegression, LogisticRegressionModel, Word2VecModel
from tests.conftest import stop_session
from tests.support.connect_servers import connect_server

pytest.importorskip("grpc_status")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark.ml runs on Connect from Spark 4 on"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server whose tasks may have 1 MB, under dynamic allocation and speculation."""
    stop_session()
    conf = {"rpc.message.maxSize": 1, "speculation": "true"}
    dynamic = {"enabled": "true", "shuffleTracking.enabled": "true", "maxExecutors": 2, "executorAllocationRatio": 0.4}
    conf |= {f"dynamicAllocation.{name}": value for name, value in dynamic.items()}
    with connect_server("local-cluster[2,1,1024]", tmp_path_factory.mktemp("server"), conf) as (port, process):
        yield port, psutil.Process(process.pid)


@pytest.fixture(scope="module")
def remote(server):
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server[0]}").getOrCreate()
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


def test_under_dynamic_allocation_a_default_grows_the_cluster_and_keeps_its_parts_on_viewfs(remote, tmp_path):
    remote.conf.set("fs.viewfs.mounttable.table.link./home", tmp_path.as_uri())
    remote.conf.set("spark.sparkps.maxModelBytes", "1k")
    rows = remote.range(400_000).selectExpr("concat('k', id % 200) k", "id % 200 > 80 as label")
    try:
        model = LogisticRegression(featuresCols=["k"], maxIter=5, checkpointDir="viewfs://table/home/fit").fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.maxModelBytes")
    assert (model.summary.numWorkers, model.partsDir.startswith("viewfs://table/home/fit/model-")) == (2, True)
    model.save("viewfs://table/home/model")
    loaded = LogisticRegressionModel.load("viewfs://table/home/model")
    assert loaded.transform(rows.limit(400)).where("prediction = double(label)").count() == 400
    assert ps.load(tmp_path / "model").predict({"k": ["k3", "k99"]}).tolist() == [0, 1]
    with pytest.raises(ps.ArgumentError, match=r"3 workers.*has 2 at spark.dynamicAllocation.maxExecutors"):
        GBTClassifier(featuresCols=["k"], numWorkers=3).fit(rows)


@pytest.mark.parametrize("placement", ["auto", "workers"])
def test_tables_and_metrics_go_out_with_a_run_and_come_back_despite_a_kill(remote, tmp_path, placement):
    metrics = ps.Metrics(remote)
    metrics.aggregate("rows")
    metrics.distributed("ranks")
    with ps.ParameterStore(remote, placement) as store:
        counts = store.array("counts", 10, dtype="int64", init=100)
        weights = store.keyed("weights", optimizer=ps.optim.AdaGrad(1.0))
        weights.push([3.0], [7])

        def count(worker, batches):
            ids = np.concatenate([batch["id"] for batch in batches])
            worker.table("counts").push(np.ones(len(ids), np.int64), ids % 10)
            worker.table("weights").push([2.0], [7])
            worker.keyed("new", dtype="int64").push([1], [worker.rank])
            metrics.add("rows", len(ids))
            metrics.add("ranks", worker.rank)
            worker.clock()
            if worker.rank and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return sorted(ids // 500)[0], int((counts if placement == "auto" else worker.table("counts")).pull(0))

        assert store.run(remote.range(1000, numPartitions=2), count, 2) == [(0, 200), (1, 200)]
        assert (counts.pull().tolist(), store.last_run.recoveries) == ([200] * 10, 1)
        assert weights.pull(7) == pytest.approx(-1 - 4 / 5, 1e-4)
        assert store.table("new").pull([0, 1]).tolist() == [1, 1]
        assert (metrics.get("rows")[0], metrics.values("ranks")) == (1000, [0, 1])

        def fail(worker, batches):
            worker.table("counts").push(np.ones(10, np.int64))
            worker.clock()
            raise KeyError(list(batches))

        with pytest.raises(ps.WorkerError, match=r"KeyError: \[\]"):
            store.run(None, fail, 1)
        assert counts.pull().tolist() == [200] * 10


def test_a_store_is_saved_and_loaded_by_tasks(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # The client has no Java.
    remote.conf.set("fs.viewfs.mounttable.tables.link./home", tmp_path.as_uri())
    with ps.ParameterStore(remote) as store:
        store.array("a", 2, init=[1, 2])
        store.save("viewfs://tables/home/saved")
    for spark, path in ((remote, "viewfs://tables/home/saved"), (None, tmp_path / "saved")):
        with ps.ParameterStore(spark) as store:
            store.load(path)
            assert store.table("a").pull().tolist() == [1, 2]


def test_a_run_outlives_a_rendezvous_that_goes_whenever_the_rows_are_computed(remote, server):
    pid = server[1].pid

    def end_rendezvous(batches):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "rendezvous_process" in " ".join(process.cmdline()):
                    process.kill()
        yield from batches

    rows = remote.range(100, numPartitions=1).mapInArrow(end_rendezvous, "id long").repartition(2)
    with ps.ParameterStore(remote) as store:
        assert store.run(rows, lambda worker, batches: sum(map(len, batches)), 2) == [50, 50]


def test_no_rendezvous_is_left_running(server):
    left = []
    for process in server[1].children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            left += [process] * ("rendezvous_process" in " ".join(process.cmdline()))
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(left, timeout=15)[1])
