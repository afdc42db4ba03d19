"""Speculation, which copies a task only to another host, and dynamic allocation."""

import sys
import time

import numpy as np
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps.ml import GBTClassifier
from tests.conftest import QUICK_JVM, ROOT

sys.path.append(str(ROOT / "jobs" / "benchmarks"))
from namespaces import Network, UnavailableError, standalone

pytestmark = pytest.mark.cluster
EAGER = {"quantile": 0.1, "multiplier": 1, "minTaskRuntime": "10ms", "efficiency.enabled": False}


def dawdle(worker, batches):
    """The last partition's first attempt is slow. A copy of it isn't."""
    ids = np.concatenate([batch["id"] for batch in batches])
    worker.table("n").push(np.ones(len(ids), np.int64), ids)
    if worker.rank == 1 and TaskContext.get().attemptNumber() == 0:
        time.sleep(5)
    return len(ids)


def count_with_copies():
    spark = SparkSession.active()
    found = []
    context = spark.sparkContext._jsc.sc()
    with ps.ParameterStore(spark, "driver", 2) as store:
        table = store.array("n", 100, dtype="int64")
        frame = spark.range(100, numPartitions=2)
        for launch in (store.map_partitions, lambda *arguments: store.run(*arguments, 2, ps.ASP())):
            rows = launch(frame, dawdle)
            context.listenerBus().waitUntilEmpty()
            tracker = spark.sparkContext.statusTracker()
            (stage,) = tracker.getJobInfo(max(tracker.getJobIdsForGroup())).stageIds
            tasks = context.statusStore().taskList(stage, 0, 100)
            copied = any(tasks.apply(i).speculative() for i in range(tasks.size()))
            found.append((rows, set(table.pull().tolist()), copied))
        return found, store.last_run.recoveries


def test_counts_are_exact_under_speculation(tmp_path):
    conf = {"spark.speculation": True, **{f"spark.speculation.{name}": value for name, value in EAGER.items()}}
    conf["spark.executor.extraJavaOptions"] = QUICK_JVM
    try:
        with standalone(Network(executors=2), 2, tmp_path, conf) as driver:
            found = driver.submit(count_with_copies).result(200)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert found == ([([50, 50], {1}, True), ([50, 50], {2}, True)], 0)


def test_a_fit_waits_for_dynamic_allocation(own_session):
    options = {"enabled": True, "shuffleTracking.enabled": True, "initialExecutors": 1, "maxExecutors": 2}
    spark = own_session("local-cluster[2,1,1024]", **{f"spark.dynamicAllocation.{k}": v for k, v in options.items()})
    rows = spark.range(200, numPartitions=1).selectExpr("id", "id > 80 as label")
    model = GBTClassifier(featuresCols=["id"], maxIter=5, numWorkers=2).fit(rows)
    assert (model.summary.numWorkers, model.predict([10]), model.predict([150])) == (2, 0, 1)
    assert model.summary.shardsInWorkers
    with pytest.raises(ps.ArgumentError, match=r"3 workers.*has 2 at spark.dynamicAllocation.maxExecutors"):
        GBTClassifier(featuresCols=["id"], numWorkers=3).fit(rows)
