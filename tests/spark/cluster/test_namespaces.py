"""A standalone cluster whose hosts are network namespaces that this module makes and removes.

It has the properties of conf/standalone.conf. Each host has two networks, of which the first leads nowhere.
The tests share it, in order: each of the last two takes an executor away for good.
"""

import contextlib
import functools
import gc
import io
import re
import sys
import time
from unittest.mock import ANY

import numpy as np
import pytest
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps.doctor import doctor, routes
from sparkps.ml import LogisticRegression
from sparkps.net.server import ShardServer
from sparkps.spark.cluster.slots import Slots
from tests.support.paths import ROOT

sys.path.append(str(ROOT / "jobs" / "benchmarks"))
from namespaces import DRIVER, Network, UnavailableError, standalone, this_host

pytestmark = pytest.mark.cluster

LEASE = 3  # seconds, as are the next three
CONNECT = 4
SPARK_TIMEOUT = 20
SLACK = 10
STEPS = 40
CUT_AT = 30
CONF = dict(re.findall(r"^(spark\.\S+) +(\S+)$", (ROOT / "conf/standalone.conf").read_text(), re.M)) | {
    "spark.executor.memory": "1g",
    "spark.sparkps.lease": LEASE,
    "spark.sparkps.connectTimeout": CONNECT,
    "spark.sparkps.checkpointInterval": "100ms",
    "spark.network.timeout": f"{SPARK_TIMEOUT}s",
    "spark.network.timeoutInterval": "1s",
    "spark.executor.heartbeatInterval": "1s",
    "spark.sql.shuffle.partitions": 3,
}


@pytest.fixture(scope="module")
def network():
    return Network(executors=3)


@pytest.fixture(scope="module")
def on_driver(network, tmp_path_factory):
    """Call `scenario(network, *arguments)` in the driver's process."""
    try:
        with standalone(network, 4, tmp_path_factory.mktemp("cluster"), CONF) as driver:
            yield lambda scenario, *arguments: driver.submit(scenario, network, *arguments).result(120)
    except UnavailableError as error:
        pytest.skip(str(error))


def fit(network, placement, shards=None):
    rows = SparkSession.active().range(3000, numPartitions=3).selectExpr("sin(id) AS x", "id % 7 / 7 AS noise")
    frame = rows.selectExpr("x", "x > noise AS label")
    estimator = LogisticRegression(featuresCols=["x"], maxIter=15, numWorkers=3, numShards=shards, placement=placement)
    model = estimator.fit(frame)
    accuracy = model.transform(frame).where("prediction = double(label)").count() / 3000
    return model.coefficients[0], accuracy, model.summary.shardsInWorkers


def test_all_placements_train_the_same_model(on_driver):
    weight, accuracy, _ = on_driver(fit, "driver", 2)
    assert accuracy > 0.85  # Always answering "no" scores 0.65.
    assert on_driver(fit, "barrier", 2) == (weight, accuracy, False)
    assert on_driver(fit, "auto") == (weight, accuracy, True)


def examine(network, folder):
    with contextlib.redirect_stdout(io.StringIO()) as report:
        return doctor(SparkSession.active(), folder), report.getvalue()


def test_the_doctor_finds_the_example_sound(on_driver, tmp_path):
    sound, report = on_driver(examine, tmp_path)
    assert sound, report
    assert "12 workers on" in report


def fit_without_routes(network):
    """Return what "workers" raises, the fit of "auto", and whether later fits are spared the probe."""
    spark = SparkSession.active()
    for host in network.hosts[1:]:
        for port in range(42000, 42004):
            network.block(host, port)
    spark.conf.set("spark.sparkps.ports", "42000-42003")
    try:
        with pytest.raises(ps.UnreachableError) as error:
            fit(network, "workers")
        return (
            str(error.value),
            fit(network, "auto"),
            Slots.of(spark).lacks_routes,
            " ".join(routes._between_workers(spark, 3, "be slow")),
        )
    finally:
        spark.conf.set("spark.sparkps.ports", CONF["spark.sparkps.ports"])


def test_without_routes_between_executors_the_shards_stay_on_the_driver(on_driver):
    message, (_, accuracy, in_workers), is_remembered, finding = on_driver(fit_without_routes)
    assert re.match(r"warning routes Fits will be slow: the workers can't all reach .*spark.sparkps.ports", finding)
    assert "can't all reach each other" in message
    assert "spark.sparkps.ports" in message
    assert (accuracy > 0.85, in_workers, is_remembered) == (True, False, True)


def listening_addresses(network, placement):
    """Return the addresses that a shard announces, and that its socket is bound to."""

    def bound(_):
        return [each.server_address for each in gc.get_objects() if type(each) is ShardServer and each.fileno() >= 0]

    with ps.ParameterStore(SparkSession.active(), placement) as store:
        (addresses,) = store.array("a", 1).apply(bound)
        return [list(shard) for shard in store._client.address.shards], addresses


@pytest.mark.parametrize("placement", ["driver", "barrier"])
def test_a_shard_listens_only_at_the_address_that_it_announces(on_driver, placement):
    announced, bound = on_driver(listening_addresses, placement)
    assert bound == announced


def fail_to_connect(network, placement, settings):
    started = time.monotonic()
    with pytest.raises(ps.UnreachableError) as error:  # noqa: SIM117
        with ps.ParameterStore(SparkSession.active(), placement, settings=settings) as store:
            store.run(None, lambda worker, _: None, 3)
    return str(error.value), time.monotonic() - started


@pytest.mark.parametrize("placement", ["driver", "barrier"])
@pytest.mark.parametrize("fault", ["first network", "blocked port"])
def test_no_route_is_an_early_error_with_the_address_and_the_setting(network, on_driver, fault, placement):
    if fault == "first network":
        settings = {"host": network.first_address(DRIVER)}
        address = f"{network.first_address(DRIVER)}:"
        setting = "host"
    else:
        port = 41001 if placement == "barrier" else 41000
        network.block(DRIVER, port)
        settings = {"ports": port}
        address = f"{network.address(DRIVER)}:{port}"
        setting = "ports"
    message, seconds = on_driver(fail_to_connect, placement, settings)
    assert f"can't connect to shard 0 at {address}" in message
    assert f"spark.sparkps.{setting}" in message
    assert seconds < 2 * CONNECT + SLACK, "Spark's four tries of a task aren't waited for"


def count(network, victim, cut, worker, _):
    """Each step adds the last one's sum, so a step that is lost, repeated or stale changes the result."""
    table = worker.table("a")
    while worker.step < STEPS:
        if worker.step == CUT_AT and this_host() == victim and not cut.exists():
            cut.write_text(str(time.time()))
            network.cut(victim)
        table.push(table.pull() % 1009 + np.arange(6) * (worker.rank + 1))
        time.sleep(0.03)
        worker.clock()
    return this_host()


def counted(workers):
    values = np.zeros(6, np.int64)
    for _ in range(STEPS):
        values += sum(values % 1009 + np.arange(6) * (rank + 1) for rank in range(workers))
    return values.tolist()


def run_with_a_cut(network, placement, workers, folder, settings):
    """Cut off a host that has a worker, and any barrier shard 0. Return the outcome, and the seconds since the cut."""
    cut = folder / "cut"
    barrier = placement == "barrier"
    shards = 1 if placement == "workers" else 2
    with ps.ParameterStore(SparkSession.active(), placement, shards, settings=settings) as store:
        table = store.array("a", 6, dtype="int64")
        victim = table.apply(lambda _: this_host())[0] if barrier else network.hosts[-1]
        work = functools.partial(count, network, victim, cut)
        try:
            hosts = store.run(None, work, workers, checkpoint_dir=folder / "checkpoints" if barrier else None)
        except ps.SparkPSError as error:
            return error, time.time() - float(cut.read_text())
        assert victim not in hosts
        run = store.last_run
        return (table.pull().tolist(), run.recoveries, run.resumed_at), time.time() - float(cut.read_text())


def wait_on_a_silent_shard(network):
    """Return the error of a pull from a barrier shard that was cut off, and the seconds that it took."""
    with ps.ParameterStore(SparkSession.active(), "barrier") as store:
        table = store.array("a", 1)
        (victim,) = table.apply(lambda _: this_host())
        network.cut(victim)
        started = time.monotonic()
        try:
            with pytest.raises(ps.UnreachableError) as error:
                table.pull()
            return str(error.value), time.monotonic() - started
        finally:
            network.mend(victim)


def test_a_call_to_a_shard_that_was_cut_off_ends_with_the_lease(on_driver):
    message, seconds = on_driver(wait_on_a_silent_shard)
    assert "silent for spark.sparkps.lease" in message
    assert LEASE - 1 < seconds < LEASE + 3


@pytest.mark.parametrize("placement", ["driver", "workers"])
def test_without_recoveries_a_cut_is_a_clear_error(network, on_driver, tmp_path, placement):
    try:
        error, seconds = on_driver(run_with_a_cut, placement, 3, tmp_path, {"maxRecoveries": 0})
    finally:
        network.mend(network.hosts[-1])
    assert isinstance(error, ps.WorkerError), error
    assert error.args[0].startswith("worker ")
    assert "spark.sparkps.maxRecoveries" in str(error)
    assert seconds < LEASE + SLACK


def test_a_run_outlives_a_workers_host(on_driver, tmp_path):
    outcome, seconds = on_driver(run_with_a_cut, "driver", 3, tmp_path, {})
    assert outcome == (counted(3), ANY, CUT_AT)
    assert outcome[1] >= 1
    assert seconds < SPARK_TIMEOUT + 2 * SLACK


def test_a_run_outlives_a_barrier_shards_host(on_driver, tmp_path):
    outcome, seconds = on_driver(run_with_a_cut, "barrier", 2, tmp_path, {})
    assert outcome == (counted(2), ANY, ANY)
    assert outcome[1] >= 1
    assert seconds < SPARK_TIMEOUT + 3 * SLACK
