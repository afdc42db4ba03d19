"""Shards on the driver and in a barrier stage, in real sessions."""

import os
import socket
import time

import numpy as np
import pytest

import sparkps as ps
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.run import placement


def serve_several_jobs(spark, store, workers):
    """Use the store from the driver, from `map_partitions` and from two runs. Return the shards' processes."""

    def add(worker, batches):
        for batch in batches:
            worker.table("a").push(np.ones(len(batch)), batch["id"].to_numpy())

    table = store.array("a", 10, init=1)
    frame = spark.range(10, numPartitions=3)
    store.map_partitions(frame, add)
    for _ in range(2):
        store.run(frame, add, workers)
    assert table.push_pull(np.ones(10)).tolist() == [5] * 10
    return set(table.apply(lambda _: os.getpid()))


def await_idle(spark):
    deadline = time.monotonic() + 30
    while spark.sparkContext.statusTracker().getActiveJobsIds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_barrier_shards_last_across_jobs_and_give_their_slots_back(spark):
    with ps.ParameterStore(spark, "barrier", num_shards=2) as store:
        assert len(serve_several_jobs(spark, store, 2) - {os.getpid()}) == 2
        with pytest.raises(ps.ArgumentError, match=r"3 workers and 2 barrier shards need 5 task slots .* has 4"):
            store.run(None, print, 3)
    await_idle(spark)
    assert Slots.of(spark).usable() == 4


def test_more_barrier_shards_than_slots_are_refused(spark):
    with pytest.raises(ps.ArgumentError, match=r"5 barrier shards need 5 task slots .* has 4"):
        ps.ParameterStore(spark, "barrier", num_shards=5)


def test_a_barrier_shard_that_cannot_listen_says_why(spark):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The driver's rendezvous takes the only port.
    with pytest.raises(ps.UnreachableError, match=r"a shard can't listen .* check spark.sparkps.ports"):
        ps.ParameterStore(spark, "barrier", num_shards=2, settings={"ports": port})
    await_idle(spark)
    assert Slots.of(spark).usable() == 4


@pytest.mark.cluster
def test_process_shards_serve_tasks(spark):
    with ps.ParameterStore(spark, num_shards=2, processes=True) as store:
        assert len(serve_several_jobs(spark, store, 2) - {os.getpid()}) == 2


def test_auto_spreads_shards_only_over_a_large_fixed_cluster(spark, monkeypatch):
    slots = Slots.of(spark)
    monkeypatch.setattr(slots, "ceiling", lambda: 8)
    assert placement.resolve(spark, "auto", 2) == "driver"
    monkeypatch.setattr(slots, "one_machine", False)
    assert [placement.resolve(spark, "auto", shards) for shards in (1, 2, 3)] == ["driver", "barrier", "driver"]
    monkeypatch.setattr(slots, "capacity", slots.capacity._replace(dynamic=True, elastic=True))
    assert placement.resolve(spark, "auto", 2) == "driver"
    with pytest.raises(ps.ArgumentError, match=r"spark\.dynamicAllocation\.enabled=false"):
        placement.resolve(spark, "barrier", 2)


def test_settings_come_from_the_session_unless_overridden(spark):
    spark.conf.set("spark.sparkps.timeout", "7s")
    try:
        assert placement.settings_of(spark).timeout == 7
        with ps.ParameterStore(spark, settings={"timeout": "1min"}) as store:
            assert store._client.address.settings.timeout == 60
    finally:
        spark.conf.unset("spark.sparkps.timeout")


@pytest.mark.cluster
def test_every_placement_works_with_executors_in_their_own_jvms(own_session):
    spark = own_session("local-cluster[2,2,1024]")
    for where, outside in [("barrier", 2), ("auto", 0)]:
        with ps.ParameterStore(spark, where, num_shards=2) as store:
            assert len(serve_several_jobs(spark, store, 2) - {os.getpid()}) == outside
            with pytest.raises(ps.ArgumentError, match="but the cluster has 4"):
                store.run(None, print, 5)
        await_idle(spark)
    assert_two_shards_give_the_same_weights_as_one(spark)


def assert_two_shards_give_the_same_weights_as_one(spark):
    def descend(worker, batches):
        random = np.random.default_rng(worker.rank)
        table = worker.table("w")
        for keys in random.integers(50, size=(30, 20)):
            table.push(table.pull(keys) - random.normal(size=(20, 3)), keys)
            worker.clock()

    weights = []
    for shards in (1, 2):
        with ps.ParameterStore(spark, num_shards=shards) as store:
            table = store.keyed("w", 3, init=ps.init.Normal(), optimizer=ps.optim.Adam(0.1))
            store.run(None, descend, 2)
            weights.append(table.items()[1])
    assert weights[0].shape == (50, 3)
    np.testing.assert_array_equal(*weights)


@pytest.mark.cluster
def test_a_rendezvous_that_other_jobs_crowd_out_names_the_absent_worker(own_session):
    spark = own_session("local[2]")
    with ps.ParameterStore(spark, "barrier"), ps.ParameterStore(spark, settings={"meetingTimeout": "1s"}) as store:
        Slots.of(spark).release(1)  # The barrier stage now stands for a job that sparkps doesn't know of.
        with pytest.raises(ps.DeadlineError, match=r"meetingTimeout.*worker 1 \(never started\)"):
            store.run(None, print, 2)
