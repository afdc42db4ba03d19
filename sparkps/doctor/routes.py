"""Whether executors reach real shards in each placement, and workers each other."""

import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from pyspark.sql import SparkSession

from sparkps.client.client import Client
from sparkps.client.worker import Worker
from sparkps.doctor.findings import OK, PROBLEM, SKIPPED, WARNING, Finding, listed
from sparkps.doctor.probes import on_executors
from sparkps.errors import SparkPSError
from sparkps.net.link import Address
from sparkps.settings import Settings
from sparkps.spark.cluster.properties import UNLIMITED
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.connect.slots import ConnectSlots
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.run.placement import Shards
from sparkps.store import protocol

_MOST_WORKERS = 64  # Each of them connects to every other.
_TABLE = "routes"


def check(spark: SparkSession, settings: Settings, executors: int) -> Iterator[Finding]:
    """Yield the findings on shards on the driver, in the workers, and in a barrier stage if there can be one."""
    slots = Slots.of(spark)
    free = slots.usable()
    on_driver = list(_check_placement(spark, settings, "driver", 1, free))
    yield from on_driver
    if on_driver[0].status != PROBLEM:
        workers = max(free, min(2, slots.ceiling()))  # An idle cluster may have to grow for this.
        yield _between_workers(spark, workers, "keep their shards on the driver, which is slower")
    if slots.capacity.dynamic or free < 2:
        yield Finding(SKIPPED, "routes", "Barrier shards need two slots, and dynamic allocation off.")
    elif on_driver[0].status == PROBLEM:
        yield Finding(SKIPPED, "routes", "Barrier shards need the route to the driver too.")
    else:
        shards = min(executors, free // 2)
        yield from _check_placement(spark, settings, "barrier", shards, free - shards)


def under_connect(spark: SparkSession) -> Iterator[Finding]:
    """Yield the findings on the slots of a Spark Connect session, and on the routes between its tasks."""
    slots = ConnectSlots.of(spark)
    most = slots.ceiling()
    yield Finding(OK, "slots", "No limit, as the cluster grows." if most >= UNLIMITED // 2 else f"Up to {most}.")
    yield _between_workers(spark, min(most, max(2, slots.usable())), "have one worker")


def _between_workers(spark: SparkSession, slots: int, otherwise: str) -> Finding:
    """Run workers that hold shards, and have each of them pull from all."""
    workers = min(slots, _MOST_WORKERS)
    if workers < 2:
        return Finding(SKIPPED, "routes", "Routes between workers need two slots.")
    try:
        with ParameterStore(spark, "workers", settings={"progress": "false", "maxRecoveries": 0}) as store:
            store.array(_TABLE, workers)
            hosts = store.run(None, _pull_from_all, workers)
    except SparkPSError as error:
        cause = str(error).partition("\n")[0].partition(". Open")[0].rstrip(".")
        return Finding(
            WARNING, "routes", f"Fits will {otherwise}: {cause}. Open spark.sparkps.ports between executors."
        )
    return Finding(OK, "routes", f"{workers} workers on {listed(hosts)} reached each other.")


def _pull_from_all(worker: Worker, batches: object) -> str:
    worker.table(_TABLE).pull()
    worker.all_reduce(0)
    return socket.gethostname()


def _check_placement(
    spark: SparkSession, settings: Settings, placement: str, count: int, tasks: int
) -> Iterator[Finding]:
    """Start `count` shards, and yield whether so many tasks could reach them."""
    instead = '. Or use placement="driver".' if placement == "barrier" else "."
    try:
        with closing(Shards(spark, placement, count, False, settings)) as shards:
            address = shards.address
            deadline = settings.meeting_timeout + settings.connect_timeout
            answers = on_executors(spark, partial(_reach_shards, address), tasks, deadline)
            if placement == "barrier":
                _, failure = _reach_shards(address)
                answers.append(("the driver", failure))
    except SparkPSError as error:
        yield Finding(PROBLEM, "routes", f'With placement="{placement}": {str(error).rstrip(".")}{instead}')
        return
    hosts_by_failure = defaultdict(list)
    for host, failure in answers:
        if failure:
            hosts_by_failure[failure].append(host)
    for failure, hosts in hosts_by_failure.items():
        yield Finding(PROBLEM, "routes", f"{listed(hosts)} {failure}{instead}")
    if not hosts_by_failure:
        who = listed(host for host, _ in answers)
        where = listed(f"{host}:{port}" for host, port in address.shards)
        yield Finding(OK, "routes", f'With placement="{placement}", {who} reached {where}.')


def _reach_shards(address: Address) -> tuple[str, str]:
    """Return this host, and why some shard didn't answer it. That is an empty text if all did."""
    try:
        with closing(Client(address)) as client:
            client.ask_all(protocol.names())
    except SparkPSError as error:
        return socket.gethostname(), str(error)
    return socket.gethostname(), ""
