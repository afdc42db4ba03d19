"""Executors that are decommissioned, stopped or short of memory, on a cluster of two. The tests share it, in order."""

import contextlib
import os
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pyspark
import pytest
from pyspark import TaskContext, cloudpickle

import sparkps as ps
from sparkps.ml import GBTClassifier
from sparkps.spark.cluster.slots import Slots
from tests.conftest import session, stop_session

cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = pytest.mark.cluster
COLUMNS = [f"c{i}" for i in range(9)]


@pytest.fixture(scope="module")
def cluster():
    stop_session()
    conf = {"decommission.enabled": True, "executor.decommission.forceKillTimeout": "1s", "sparkps.lease": "2s"}
    conf |= {"network.timeout": "12s", "network.timeoutInterval": "1s", "executor.heartbeatInterval": "1s"}
    yield session("local-cluster[2,1,1024]", **{f"spark.{name}": value for name, value in conf.items()})
    stop_session()


@pytest.fixture(scope="module")
def rows(cluster):
    """Enough for two workers by default."""
    columns = [f"sin(id * {i + 1}) {name}" for i, name in enumerate(COLUMNS)]
    return cluster.range(80_000, numPartitions=2).selectExpr(*columns, "double(sin(id) > sin(2 * id)) label")


@pytest.fixture(scope="module")
def calm(rows):
    return train(rows, lambda: None)


def train(rows, strike, **options):
    """Call `strike` in the middle of the last worker's steps."""
    calls = []

    def gradient(model, x, y):
        calls.append(None)
        if len(calls) == 20 and TaskContext.get().partitionId() == 1:
            strike()
        return {"w": x.T @ (x @ model["w"] - y) / len(y)}

    return ps.train(rows, {"w": np.zeros(9)}, gradient, features=COLUMNS, batch_size=1000, **options)


def once(mark, action):
    def strike():
        if not mark.exists():
            executor = psutil.Process().parent().parent()
            command = executor.cmdline()
            mark.with_suffix(".new").write_text(f"{command[command.index('--executor-id') + 1]} {executor.pid}")
            mark.with_suffix(".new").rename(mark)
            action()

    return strike


def when_struck(mark, action):
    """Call `action` with the executor's id and its process, in the background."""

    def wait():
        while not mark.exists():
            time.sleep(0.05)
        name, pid = mark.read_text().split()
        action(name, psutil.Process(int(pid)))

    threading.Thread(target=wait, daemon=True).start()


def decommission(spark, name, for_good):
    jvm = spark._jvm
    info = jvm.org.apache.spark.scheduler.ExecutorDecommissionInfo("as planned", jvm.scala.Option.empty())
    backend = spark.sparkContext._jsc.sc().schedulerBackend()
    if for_good:
        spark.sparkContext._jsc.sc().requestTotalExecutors(2, 0, jvm.PythonUtils.toScalaMap({}))
    backend.decommissionExecutor(name, info, for_good, False)


def assert_undisturbed(result, calm):
    assert (result.summary.numWorkers, result.summary.recoveries > 0) == (2, True)
    assert result.model["w"].tobytes() == calm.model["w"].tobytes()


def test_rows_beyond_the_budget_give_the_same_model(cluster, rows, calm):
    trees = GBTClassifier(featuresCols=COLUMNS, maxIter=3, numWorkers=2)
    expected = trees.fit(rows)
    cluster.conf.set("spark.sparkps.workerMemory", "1m")
    try:
        spilled, loop = trees.fit(rows), train(rows, lambda: None)
    finally:
        cluster.conf.unset("spark.sparkps.workerMemory")
    assert spilled.toDebugString == expected.toDebugString
    assert loop.model["w"].tobytes() == calm.model["w"].tobytes()
    assert [each.summary.counts["bytes spilled"] > 10**6 for each in (expected, spilled, loop)] == [0, 1, 1]


@pytest.mark.skipif(pyspark.__version__ < "4.1", reason="An older Spark kills no idle worker.")
def test_an_idle_timeout_is_named_and_not_tried_again(cluster, rows, caplog):
    conf = {"idleTimeoutSeconds": "2", "killOnIdleTimeout": "true"}
    with contextlib.ExitStack() as stack:
        for name, value in conf.items():
            cluster.conf.set(f"spark.sql.execution.pyspark.udf.{name}", value)
            stack.callback(cluster.conf.unset, f"spark.sql.execution.pyspark.udf.{name}")
        with pytest.raises(ps.WorkerError, match="killOnIdleTimeout"):
            train(rows, lambda: time.sleep(30))
    assert "recovering" not in caplog.text


def test_a_worker_that_is_stopped_is_replaced(rows, calm, tmp_path):
    assert_undisturbed(train(rows, once(tmp_path / "mark", lambda: os.kill(os.getpid(), signal.SIGSTOP))), calm)


def test_an_executor_that_is_stopped_with_all_its_processes_is_replaced(rows, calm, tmp_path):
    stopped = []

    def stop(name, executor):
        stopped.extend([executor, *executor.children(recursive=True)])
        for process in stopped:
            process.suspend()

    when_struck(tmp_path / "mark", stop)
    try:
        assert_undisturbed(train(rows, once(tmp_path / "mark", lambda: time.sleep(5))), calm)
    finally:
        for process in stopped:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_decommissioned_executor_is_replaced(cluster, rows, calm, tmp_path):
    when_struck(tmp_path / "mark", lambda name, _: decommission(cluster, name, for_good=False))
    assert_undisturbed(train(rows, once(tmp_path / "mark", lambda: time.sleep(60))), calm)


def test_without_a_replacement_a_default_goes_on_with_fewer_and_a_number_is_refused(cluster, rows, tmp_path, caplog):
    assert Slots.of(cluster).gather(2, 60) == 2
    alone = train(rows, lambda: None, num_workers=1)
    cluster.conf.set("spark.sparkps.meetingTimeout", "5s")
    when_struck(tmp_path / "mark", lambda name, _: decommission(cluster, name, for_good=True))
    result = train(rows, once(tmp_path / "mark", lambda: time.sleep(60)))
    assert result.model["w"].tobytes() == alone.model["w"].tobytes()
    assert "going on with fewer workers, since only 1 of 2 task slots came" in caplog.text
    with pytest.raises(ps.DeadlineError, match=r"only 1 of 2 task slots came within 5 s.*meetingTimeout.*numWorkers"):
        train(rows, lambda: None, num_workers=2)
