"""Whether workers have room to spill their rows, and whether the driver and the tasks share a storage path."""

import contextlib
import os
import secrets
import shutil
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from sparkps.doctor.findings import OK, PROBLEM, SKIPPED, WARNING, Finding, listed
from sparkps.doctor.probes import on_executors
from sparkps.errors import SparkPSError
from sparkps.io.directory import Directory
from sparkps.io.saves import probe_name
from sparkps.io.spill import RowMemory, spill_folders
from sparkps.settings import Settings
from sparkps.spark.cluster.queries import in_task
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark_internals import is_connect
from sparkps.store.memory_limit import row_budget

_LEAST_FREE_BYTES = 4 << 30
_DRIVERS_FILE = "driver"


def check_spill(spark: SparkSession, settings: Settings, tasks: int) -> Iterator[Finding]:
    """Yield the findings on the workers' budgets, and on the local directories that take what exceeds them."""
    if settings.executor.encrypts_disk:
        yield Finding(
            WARNING, "spill", "spark.io.encryption.enabled is true, so all of a worker's rows stay in memory."
        )
        return
    try:
        answers = on_executors(spark, partial(_try_spilling, settings), tasks, settings.meeting_timeout)
    except SparkPSError as error:
        yield Finding(PROBLEM, "spill", str(error))
        return
    hosts_by_failure = defaultdict(list)
    for host, _, _, failure in answers:
        if failure:
            hosts_by_failure[failure].append(host)
    for failure, hosts in hosts_by_failure.items():
        yield Finding(PROBLEM, "spill", f"On {listed(hosts)}, if {failure}.")
    if hosts_by_failure:
        return
    budget = min(budget for _, budget, _, _ in answers)
    free, host = min((free, host) for host, _, free, _ in answers)
    text = (
        f"A worker holds {budget / 2**20:,.0f} MiB of rows (spark.sparkps.workerMemory), and spills the rest. "
        f"The fullest disk for that, on {host}, has {free / 2**30:,.1f} GiB free."
    )
    if free < _LEAST_FREE_BYTES:
        yield Finding(WARNING, "spill", f"{text} Point spark.local.dir at a larger one.")
    else:
        yield Finding(OK, "spill", text)


def _try_spilling(settings: Settings) -> tuple[str, int, int, str]:
    """Return this host, a worker's budget, the least free bytes of a local directory, and any failure."""
    try:
        with contextlib.closing(RowMemory(1)) as memory:
            memory.hold([np.zeros(1 << 17)])
        free = min(shutil.disk_usage(folder).free for folder in spill_folders())
    except SparkPSError as error:
        return socket.gethostname(), 0, 0, str(error)
    return socket.gethostname(), row_budget(settings), free, ""


def check_storage(spark: SparkSession, settings: Settings, tasks: int, path: str | os.PathLike[str] | None) -> Finding:
    """Have the driver and each task write a file under the path, and see the other side's."""
    if path is None:
        return Finding(SKIPPED, "storage", "Give the folder for your checkpoints or models as path, or with --path.")
    advice = "Use a file system that Spark's Hadoop configuration opens, and that all executors share."

    def on_driver(function: Callable[[], Any]) -> Any:
        """Under Spark Connect, a task does the driver's part."""
        return in_task(spark, function, "the check of the storage") if is_connect(spark) else function()

    try:
        home = shared_directory(spark, path)
        probe = home / probe_name()
        try:
            on_driver(partial(probe.put, _DRIVERS_FILE, b""))
            answers = on_executors(spark, partial(_try_writing, probe), tasks, settings.meeting_timeout)
            seen = set(on_driver(probe.names))
        finally:
            with contextlib.suppress(SparkPSError):
                on_driver(probe.remove)
    except SparkPSError as error:
        return Finding(PROBLEM, "storage", f"{str(error).rstrip('.')}. {advice}")
    for host, name, failure in answers:
        if failure or name not in seen:
            return Finding(PROBLEM, "storage", f"On {host}, {failure or f'{home} is another folder'}. {advice}")
    return Finding(OK, "storage", f"The driver and {listed(host for host, _, _ in answers)} share {home}.")


def _try_writing(probe: Directory) -> tuple[str, str, str]:
    """Return this host, the name of the file that it has written, and any failure."""
    name = f"task-{secrets.token_hex(4)}"
    try:
        if probe.has(_DRIVERS_FILE):
            probe.write(name, b"")
    except SparkPSError as error:
        return socket.gethostname(), name, str(error)
    return socket.gethostname(), name, ""
