"""Starting a store's workers: as a Spark job, as threads, or in tasks that are running already."""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from sparkps.client.assignment import Assignment
from sparkps.client.client import Client
from sparkps.client.worker import Work
from sparkps.errors import ClosedError, ShardLostError, UnreachableError, require
from sparkps.io.directory import Directory
from sparkps.report.accumulators import add_from_workers
from sparkps.settings import Settings
from sparkps.spark.cluster.jobs import Job, SparkJob, TaskFunction, ThreadJob, on_partitions, on_partitions_with_rows
from sparkps.spark.cluster.sessions import is_frame, is_rdd
from sparkps.spark.cluster.task_rows import RowSchema
from sparkps.spark.data import digests
from sparkps.spark.data.partitioning import with_fixed_partitioning
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.spark.run.claims import SizeNote
from sparkps.spark.run.placement import ShardGroup
from sparkps.store import protocol

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Answer = TypeVar("Answer")


class RunningWorkers(abc.ABC):
    """Workers that are running already, each with its rows. A store without a session takes it in place of data."""

    rows_hash: str  # as `fingerprints.of_rows` gives it
    own_processes: bool  # whether each worker has a process to itself
    restartable: bool  # whether `start` may be called again after a loss

    @abc.abstractmethod
    def start(self, function: TaskFunction) -> Job:
        """Have every worker call the function on its rows."""


class JobInput:
    """A job's data, through all its tries."""

    def __init__(self, data: Any) -> None:
        self.given = data
        self._fixed = None

    def fixed(self) -> Any:
        """Return the data with the same partitions for every try. The first call may run Spark jobs."""
        # Before Python 3.12, a `cached_property` would hold up all other inputs meanwhile.
        if self._fixed is None:
            self._fixed = with_fixed_partitioning(self.given)
        return self._fixed


class Launcher:
    """The driver's end of one store. It starts jobs against the shards, notices a lost shard, and restarts them all."""

    def __init__(self, spark: SparkSession | None, shards: ShardGroup) -> None:
        self.spark = spark
        self.client = Client(shards.address, shards.local, "driver")
        self.job_serials = itertools.count()
        self.table_serials = itertools.count()
        self.add_to_metrics: Callable[[str, dict[str, Any]], None] = add_from_workers  # what a run's worker has added
        self._shards = shards

    @property
    def settings(self) -> Settings:
        """The store's settings."""
        return self.client.address.settings

    def assignment(self, job: str, serial: int, data: Any) -> Assignment:
        """Return what a worker needs to reach the shards and join the job."""
        in_spark = self.spark is not None
        already_running = isinstance(data, RunningWorkers)
        return Assignment(
            self.client.address,
            () if in_spark else self._shards.local,  # Tasks are other processes.
            job,
            serial,
            in_spark,
            own_process=in_spark or (already_running and data.own_processes),
            digest=digests.of_batch if in_spark or already_running else None,  # Threads share rows that are in memory.
            run_id=job,
        )

    @contextlib.contextmanager
    def started(
        self, data: JobInput, threads: int, function: TaskFunction, description: str, schema: RowSchema | None = None
    ) -> Iterator[Job]:
        """Start the function on every partition, and cancel what still runs at the end of the block.

        Data in memory is cut into a partition for each of so many `threads`. With a `schema`, the function may return
        its result `WithRows`, and Spark's data has that many partitions too.
        """
        job: Job
        spark = self.spark
        if spark is not None and schema is not None:
            job = SparkJob(
                spark, description, lambda: on_partitions_with_rows(spark, data.fixed(), threads, function, schema)
            )
        elif spark is not None:
            job = SparkJob(spark, description, lambda: on_partitions(data.fixed(), function))
        elif isinstance(data.given, RunningWorkers):
            job = data.given.start(function)
        else:
            job = ThreadJob(data.given, threads, function)
        try:
            yield job
        finally:
            job.cancel()

    def ask_coordinator(self, operation: protocol.Operation[Answer], strict: bool = False) -> Answer:
        """Return the coordinator's answer to one operation. `strict` is as in `Client.lock`."""
        with self.client.lock(strict):
            return self.client.ask_coordinator(operation)

    def lost_shard(self) -> str | None:
        """Return why some shard can't be reached, if that is so even on a new connection."""
        with self.client.lock(strict=False):
            self.client.disconnect()
            self.client.check_open()
            try:
                self.client.ask_all(protocol.names())
            except (UnreachableError, ClosedError) as error:
                without_advice = str(error).partition(". If")[0]
                return f"a shard was lost: {without_advice}"
        return None

    @contextlib.contextmanager
    def detect_shard_loss(self) -> Iterator[None]:
        """Raise a `ShardLostError` in place of the error that a lost shard causes."""
        try:
            yield
        except (UnreachableError, ClosedError):
            if lost := self.lost_shard():
                raise ShardLostError(lost) from None
            raise

    def restart_shards(self) -> None:
        """Replace all shards by new, empty ones, and turn the driver's handles to those."""
        with self.client.lock(strict=False):
            self._shards.restart()
            self.client.move(self._shards.address, self._shards.local)

    def checkpoint_manager(
        self, folder: Directory | None, note: SizeNote | None = None
    ) -> contextlib.AbstractContextManager[CheckpointManager | None]:
        """Return a `with` block that gives the manager of one run's checkpoints in a folder, or None without one."""
        if folder is None:
            return contextlib.nullcontext()
        return CheckpointManager(self.client, self.table_serials, self.restart_shards, folder, note)


def name_of(work: Work) -> str:
    """Return a function's name after a space, for Spark's UI. A trainer or a lambda has none worth showing."""
    name = getattr(work, "__name__", "")
    return f" {name}()" if name.isidentifier() else ""


def require_spark_data(data: object) -> None:
    """Refuse anything but a DataFrame or an RDD."""
    require(
        is_frame(data) or is_rdd(data),
        f"a store with a session takes a Spark DataFrame or an RDD, not a {type(data).__name__}",
    )
