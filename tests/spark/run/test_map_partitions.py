"""`map_partitions` and pickled handles in real Spark tasks. Functions are nested, so that they pickle by value."""

import os
import time

import numpy as np
import pytest
from pyspark import TaskContext

import sparkps as ps


@pytest.fixture
def store(spark):
    with ps.ParameterStore(spark, num_shards=2) as store:
        yield store


@pytest.mark.parametrize("kind", ["DataFrame", "RDD"])
def test_each_partition_counts_once_under_retries(spark, store, kind):
    counts = store.array("counts", 60, dtype="int64")
    ballast = store.array("ballast", 2_500_000)

    def count(worker, batches):
        for batch in batches:
            keys = batch["id"].to_numpy() if kind == "DataFrame" else [batch]
            worker.table("counts").push(np.ones(len(keys), int), keys)
        worker.table("ballast").push(np.ones(2_500_000))  # too much to hold back, so the shards stage it now
        attempt = TaskContext.get().attemptNumber()
        if (worker.rank, attempt) in [(1, 0), (1, 1)]:
            raise OSError("flaky")
        if (worker.rank, attempt) == (2, 0):
            os._exit(1)
        if (worker.rank, attempt) == (3, 0):
            return (item for item in ())  # It can't be pickled, so the task fails after its commit.
        return worker.rank, worker.size, attempt

    data = spark.range(60, numPartitions=6) if kind == "DataFrame" else spark.sparkContext.parallelize(range(60), 6)
    assert store.map_partitions(data, count) == [(rank, 6, n) for rank, n in enumerate([0, 2, 1, 1, 0, 0])]
    assert counts.pull().tolist() == [1] * 60
    assert ballast.min() == ballast.max() == 6
    assert not any(shard._staging.bytes for shard in store._shards.hosts.local)


def test_size_is_known_after_an_adaptive_shuffle(spark, store):
    frame = spark.range(1000).selectExpr("id % 50 as key").distinct()
    results = store.map_partitions(frame, lambda worker, batches: (worker.rank, worker.size, sum(map(len, batches))))
    assert [result[:2] for result in results] == [(rank, len(results)) for rank in range(len(results))]
    assert sum(rows for *_, rows in results) == 50


def test_a_partition_that_always_fails_gives_its_own_error(spark, store):
    with pytest.raises(ps.WorkerError, match="partition 0 raised ZeroDivisionError") as caught:
        store.map_partitions(spark.range(1, numPartitions=1), lambda worker, batches: 1 / 0)
    assert "org.apache.spark" not in str(caught.value)


def test_a_pickled_handles_pushes_count_once_when_spark_retries_the_task(spark, store):
    table = store.keyed("e")

    def push(number, moves_key=False, adds=False):
        attempt = TaskContext.get().attemptNumber()
        value = number + attempt if adds else number
        key = number % 2 + attempt if moves_key else number % 2
        table.push(value, key)
        if number == 5 and attempt == 0:
            raise OSError("flaky")

    numbers = spark.sparkContext.parallelize(range(8), 2)
    for times in (1, 2):
        numbers.foreach(push)
        assert table.pull([0, 1]).tolist() == [12 * times, 16 * times]
    for change in ("moves_key", "adds"):
        with pytest.raises(Exception, match="have other keys or values than before"):
            numbers.foreach(lambda number, change=change: push(number, **{change: True}))


def test_a_retry_gets_the_staging_capacity_of_the_attempt_that_failed(spark):
    def push(worker, _):
        worker.table("a").push(np.ones(6_000_000, np.float32))
        if TaskContext.get().attemptNumber() == 0:
            raise OSError("the first attempt fails")

    with ps.ParameterStore(spark, num_shards=2, settings={"maxStagedBytes": "16m"}) as store:
        table = store.array("a", 6_000_000)
        store.map_partitions(spark.sparkContext.parallelize([0], 1), push)
        assert table.sum() == 6_000_000


def test_a_partition_whose_query_fails_midway_pushes_nothing(spark, tmp_path):
    def count(worker, batches):
        rows = sum(batch.num_rows for batch in batches)
        (tmp_path / str(rows)).touch()
        worker.table("n").push(np.array([rows]))

    # During the pause the function catches up, so that the input breaks off between two batches.
    pause = "case when id = 200000 then java_method('java.lang.Thread', 'sleep', 1500L) end as pause"
    rows = spark.range(201_000, numPartitions=1).selectExpr("id", pause)
    with ps.ParameterStore(spark) as store:
        table = store.array("n", 1, dtype="int64")
        store.map_partitions(spark.range(5, numPartitions=1), count)
        with pytest.raises(ps.WorkerError, match="a bad row"):
            store.map_partitions(rows.where("assert_true(id < 200500, 'a bad row') is null"), count)
        time.sleep(1)  # The function outlives its task.
        assert [file.name for file in tmp_path.iterdir()] == ["5"]
        assert table.pull().tolist() == [5]
