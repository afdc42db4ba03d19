"""Speculation, which copies a task only to another host, and dynamic allocation."""

import sys
import time
from unittest import mock

import numpy as np
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparkps as ps
from sparkps import spark_internals
from sparkps.ml import GBTClassifier
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.run import runs
from tests.support.paths import ROOT

sys.path.append(str(ROOT / "jobs" / "benchmarks"))
from namespaces import Network, UnavailableError, application, standalone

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


def fit_with_copies():
    """Return whether a fit whose slow task is copied gives the model of one worker."""
    spark = SparkSession.active()
    slow = F.udf(lambda value: time.sleep(3 * (value == 199)) or value, "long", useArrow=False)
    rows = spark.range(200, numPartitions=2).select(slow("id").alias("id")).selectExpr("id", "id > 80 as label")
    one, two = (GBTClassifier(featuresCols=["id"], maxIter=5, numWorkers=count).fit(rows) for count in (1, 2))
    return one.toDebugString.partition("\n")[2] == two.toDebugString.partition("\n")[2], two.summary.recoveries


def test_counts_are_exact_under_speculation(tmp_path):
    conf = {"spark.speculation": True, **{f"spark.speculation.{name}": value for name, value in EAGER.items()}}
    conf |= {"spark.speculation.task.duration.threshold": "1s"}
    try:
        with standalone(Network(executors=2), 2, tmp_path, conf) as driver:
            found = driver.submit(count_with_copies).result(200)
            assert driver.submit(fit_with_copies).result(200) == (True, 0)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert found == ([([50, 50], {1}, True), ([50, 50], {2}, True)], 0)


DYNAMIC = {"spark.dynamicAllocation.enabled": True, "spark.dynamicAllocation.shuffleTracking.enabled": True}


def test_an_idle_cluster_grows_for_a_default_fit_whatever_its_allocation_ratio(own_session):
    options = {"initialExecutors": 0, "maxExecutors": 2, "executorAllocationRatio": 0.3}
    spark = own_session(
        "local-cluster[2,1,1024]", **DYNAMIC, **{f"spark.dynamicAllocation.{k}": v for k, v in options.items()}
    )
    rows = spark.range(700_000, numPartitions=1).selectExpr("id % 200 id", "id % 200 > 80 as label")
    model = GBTClassifier(featuresCols=["id"], maxIter=5).fit(rows)
    assert (model.summary.numWorkers, model.predict([10]), model.predict([150])) == (2, 0, 1)
    assert model.summary.shardsInWorkers
    with pytest.raises(ps.ArgumentError, match=r"3 workers.*has 2 at spark.dynamicAllocation.maxExecutors"):
        GBTClassifier(featuresCols=["id"], numWorkers=3).fit(rows)


@pytest.mark.oldest
def test_tasks_that_ask_for_executors_free_their_slots_even_if_they_miss_the_interrupt(own_session):
    spark = own_session("local[2]")
    tracker = spark.sparkContext.statusTracker()
    with mock.patch.object(spark.sparkContext, "setInterruptOnCancel"):
        job = Slots.of(spark)._start_sleeping_tasks(2, 100)
        while not any(tracker.getStageInfo(stage).numActiveTasks for stage in tracker.getActiveStageIds()):
            time.sleep(0.1)
    assert not job.wait(2)
    assert SparkSession.active() is spark
    assert SparkSession.builder.getOrCreate().conf.get("spark.sql.codegen.wholeStage") == "true"
    job.cancel()
    with ps.ParameterStore(spark, settings={"meetingTimeout": "20s"}) as store:
        assert store.run(None, lambda worker, _: worker.size, 2) == [2, 2]


def test_idle_executors_go_but_for_the_minimum_and_those_whose_shuffle_files_a_job_may_need(own_session):
    options = {"initialExecutors": 2, "maxExecutors": 2, "executorIdleTimeout": "1h"}
    spark = own_session(
        "local-cluster[2,1,1024]", **DYNAMIC, **{f"spark.dynamicAllocation.{k}": v for k, v in options.items()}
    )
    slots = Slots.of(spark)
    context = spark.sparkContext._jsc.sc()

    def left_after_giving_back(kept):
        context.listenerBus().waitUntilEmpty()
        for _ in range(15):
            spark_internals.remove_idle_executors(spark.sparkContext, kept)
            time.sleep(0.2)
        return spark_internals.task_slots(spark.sparkContext)

    assert slots.gather(2, 100) == 2
    context.listenerBus().waitUntilEmpty()
    while sum(context.statusStore().executorList(True).apply(i).totalShuffleWrite() > 0 for i in range(3)) < 2:
        spark.range(100, numPartitions=4).repartition(2).collect()
    job = slots._start_sleeping_tasks(1, 100)
    while not spark.sparkContext.statusTracker().getActiveStageIds():
        time.sleep(0.1)
    assert left_after_giving_back(kept=0) == 2
    job.cancel()
    assert left_after_giving_back(kept=1) == 1


def run_on_both_executors(first_meeting, pause):
    """Return how many workers ran, and end the application. The two waits, which are otherwise random, are given."""
    meetings = mock.patch.object(runs, "meeting_seconds", side_effect=[first_meeting, 150])
    pauses = mock.patch.object(runs, "pause_seconds", side_effect=[pause])
    with meetings, pauses, SparkSession.active() as spark, ps.ParameterStore(spark) as store:
        return store.run(None, lambda worker, _: worker.size, 2)[0]


def test_two_applications_that_each_hold_half_of_the_slots_both_finish(tmp_path):
    """The second gives up while the executor that the first has freed for it is starting, and must free that too."""
    conf = DYNAMIC | {"spark.dynamicAllocation.initialExecutors": 1}
    conf |= {"spark.dynamicAllocation.executorIdleTimeout": "1h"}
    conf |= {"spark.executor.cores": 1, "spark.executor.memory": "512m"}
    network = Network(executors=2)
    try:
        with (
            standalone(network, 1, tmp_path, conf, slots=1) as first,
            application(network, tmp_path, conf, 1) as second,
        ):
            results = [first.submit(run_on_both_executors, 4, 4), second.submit(run_on_both_executors, 5.5, 30)]
            assert [result.result(200) for result in results] == [2, 2]
    except UnavailableError as error:
        pytest.skip(str(error))
