"""Recovery from real kills of Python workers, executors, barrier shards and drivers."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from pyspark import cloudpickle
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.ml import GBTClassifier
from sparkps.spark.run.placement import BarrierHosts
from tests.conftest import ROOT
from tests.support.disturbances import COLUMNS, labelled_frame

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def first_time(mark):
    """Say whether this is the first call with this path, in any process."""
    with contextlib.suppress(FileExistsError):
        mark.touch(exist_ok=False)
        return True
    return False


def die(what):
    if what == "executor":
        psutil.Process().parent().parent().kill()
        time.sleep(60)
    os.kill(os.getpid(), signal.SIGKILL)


def counter(folder, what, clocks):
    """Count ids, a few batches a step. Partition 1 dies once midway, and once after its commit."""

    def count(worker, batches):
        def maybe(moment):
            if worker.rank == 1 and first_time(folder / moment):
                die(what)

        class Result(int):
            def __reduce__(self):
                maybe("after the commit")
                return int, (int(self),)

        rows = 0
        for number, batch in enumerate(batches):
            ids = np.array(batch.column("id") if hasattr(batch, "column") else [batch])
            worker.table("n").push(np.ones(len(ids), np.int64), ids)
            rows += len(ids)
            if clocks:
                worker.clock()
            if number == 2:
                maybe("midway")
        return Result(rows)

    return count


def check_counts(spark, tmp_path, what, kinds):
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 50)
    frame = spark.range(0, 1000, numPartitions=3)
    for kind in kinds:
        folder = tmp_path / kind
        folder.mkdir()
        with ps.ParameterStore(spark, "driver", 2) as store:
            table = store.array("n", 1000, dtype="int64")
            count = counter(folder, what, kind != "partitions")
            if kind == "partitions":
                rows = store.map_partitions(frame.repartition(4), count)
            else:
                rows = store.run(frame.rdd.map(lambda row: row.id) if kind == "rdd" else frame, count, 2)
            assert sum(rows) == 1000
            assert table.pull().tolist() == [1] * 1000
        assert len(list(folder.iterdir())) == 2


@pytest.mark.cluster
def test_counts_are_exact_when_spark_retries_nothing_and_each_query_would_sample_new_bounds(own_session, tmp_path):
    spark = own_session("local[2]", **{"spark.sql.adaptive.enabled": False})
    check_counts(spark, tmp_path, "worker", ["rdd"])
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 2000)
    frame = spark.range(0, 50_000, numPartitions=3)
    key = F.xxhash64("id")
    for name in ("run", "partitions"):
        folder = tmp_path / name
        folder.mkdir()
        with ps.ParameterStore(spark) as store:
            table = store.array("n", 50_000, dtype="int64")
            count = counter(folder, "worker", name == "run")
            if name == "run":
                store.run(frame.repartitionByRange(2, key), count)
            else:
                store.map_partitions(frame.orderBy(key), count)
            assert set(table.pull().tolist()) == {1}
        assert len(list(folder.iterdir())) == 2


@pytest.mark.cluster
def test_counts_are_exact_when_executors_die(own_session, tmp_path):
    check_counts(own_session("local-cluster[2,1,1024]"), tmp_path, "executor", ["frame", "partitions"])


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("kill", "model"), [("worker", "lbfgs"), ("executor", "trees"), ("shard", "adagrad"), ("driver", "trees")]
)
def test_a_kill_at_a_random_moment_changes_no_bit(kill, model):
    submit = [Path(sys.executable).with_name("spark-submit"), "--properties-file", ROOT / "conf" / "local.conf"]
    master = "local-cluster[2,1,1024]" if kill == "executor" else "local[4,4]"
    job = [ROOT / "jobs" / "faults.py", "--kill", kill, "--models", model, "--runs", "1", "--rows", "30000"]
    job += ["--checkpoints"] * (kill == "shard")
    submit += ["--master", master]
    done = subprocess.run([*submit, *job], capture_output=True, text=True)
    assert "1 of 1 runs gave the undisturbed model" in done.stdout, done.stdout + done.stderr[-3000:]


@pytest.mark.cluster
def test_without_checkpoints_a_lost_shard_restarts_the_fit(spark, monkeypatch, caplog):
    frame = labelled_frame(spark)
    estimator = GBTClassifier(featuresCols=COLUMNS, maxIter=3, numWorkers=2)
    calm = estimator.fit(frame)
    start = BarrierHosts.__init__
    lost = []

    def start_and_lose(hosts, *arguments):
        start(hosts, *arguments)
        if not lost:
            for process in psutil.Process().children(recursive=True):
                if hosts.endpoints[0][1] in [c.laddr.port for c in process.net_connections() if c.status == "LISTEN"]:
                    lost.append(process.kill())

    monkeypatch.setattr(BarrierHosts, "__init__", start_and_lose)
    assert estimator.setPlacement("barrier").fit(frame).toDebugString == calm.toDebugString
    assert "recovering, 1 of" in caplog.text


@pytest.mark.cluster
def test_a_fit_starts_over_when_its_table_was_written_between_two_reads(spark, tmp_path):
    written = tmp_path / "written"
    metrics = ps.Metrics(spark)
    metrics.aggregate("batches")

    def read(number):
        return number / 64, number * (5.0 if written.exists() else -3.0)

    def train(die_in):
        calls = []

        def gradient(model, x, y):
            calls.append(metrics.add("batches", 1))
            if len(calls) == die_in and first_time(written):
                die("worker")
            return {"w": np.mean(x.ravel() * model["w"] - y.ravel(), keepdims=True)}

        table = spark.sparkContext.parallelize(range(64), 1).map(read)
        rows = spark.createDataFrame(table, "features double, label double")
        return ps.train(rows, {"w": np.zeros(1)}, gradient, batch_size=8, num_workers=1)

    disturbed = train(die_in=5)
    assert (disturbed.summary.recoveries, disturbed.summary.resumedAt, metrics.get("batches")[0]) == (2, 0, 8)
    np.testing.assert_equal(disturbed.model, train(die_in=None).model)
