"""A rendezvous that outlives the task that starts it, so that the tasks of the next query can find each other there.

Without a barrier stage they have no other way, and a client may have no route to the executors. The process ends soon
after its last client has left, when its executor has gone, or if no one has come for `spark.sparkps.timeout`.
"""

from __future__ import annotations

import math
import os
import pickle
import secrets
import socket
import sys
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from sparkps.io.spill import spill_folders
from sparkps.net.interfaces import address_towards
from sparkps.net.link import Address
from sparkps.net.processes import port_of, report_port, start_server
from sparkps.net.rendezvous import RendezvousServer
from sparkps.settings import Settings
from sparkps.spark.cluster.properties import property_of
from sparkps.spark.cluster.queries import in_task

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LINGER_SECONDS = 5.0  # after the last client, for Spark's next try of a task
_LOOK_SECONDS = 0.5


def start(spark: SparkSession, settings: Settings) -> Address:
    """Start a rendezvous beside some executor, and return its address."""
    begin = partial(_start_here, settings, property_of(spark, "spark.driver.host"))
    return in_task(spark, begin, "starting the workers' rendezvous")


def _start_here(settings: Settings, driver_host: str | None) -> Address:
    """Listen at the address by which this machine reaches Spark's driver, or else at that of its own name."""
    host = address_towards(driver_host) if driver_host else socket.gethostbyname(socket.gethostname())
    secret = secrets.token_bytes(32)
    process = start_server(serve, (settings, secret, host, spill_folders()[0]))
    try:
        port = port_of(process, settings.meeting_timeout)
    except BaseException:
        process.kill()
        raise
    finally:
        threading.Thread(target=process.communicate, name="reaper", daemon=True).start()
    return Address(((host, port),), secret, settings)


def serve() -> None:
    """Serve for as long as anyone may need it. This is the main function of the process."""
    settings, secret, host, executors_folder = pickle.load(sys.stdin.buffer)
    servers = []

    def listen() -> int:
        servers.append(RendezvousServer(settings, secret, host))
        return servers[0].port

    report_port(listen)
    deadline = time.monotonic() + settings.timeout
    while servers and time.monotonic() < deadline and os.path.isdir(executors_folder):
        time.sleep(_LOOK_SECONDS)
        visitors = servers[0].visitors
        if visitors is not None:
            deadline = math.inf if visitors else min(deadline, time.monotonic() + _LINGER_SECONDS)
    os._exit(0)
