"""Whether executors reach real shards, in each placement."""

import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from pyspark.sql import SparkSession

from sparkps.client.client import Client
from sparkps.doctor.findings import OK, PROBLEM, SKIPPED, Finding, listed
from sparkps.doctor.probes import on_executors
from sparkps.errors import SparkPSError
from sparkps.net.link import Address
from sparkps.settings import Settings
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.run.placement import Shards
from sparkps.store import protocol

UNDER_CONNECT = (
    "Spark Connect has no SparkContext to start shards with. A fit with numWorkers=1 needs no route; "
    "one with more needs its tasks to reach each other on spark.sparkps.ports."
)


def check(spark: SparkSession, settings: Settings, executors: int) -> Iterator[Finding]:
    """Yield the findings on shards on the driver, and on barrier shards where the cluster can have them."""
    slots = Slots.of(spark)
    free = slots.usable()
    on_driver = list(_check_placement(spark, settings, "driver", 1, free))
    yield from on_driver
    if slots.capacity.dynamic or free < 2:
        yield Finding(SKIPPED, "routes", "Barrier shards need two slots, and dynamic allocation off.")
    elif on_driver[0].status == PROBLEM:
        yield Finding(SKIPPED, "routes", "Barrier shards need the route to the driver too.")
    else:
        shards = min(executors, free // 2)
        yield from _check_placement(spark, settings, "barrier", shards, free - shards)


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
