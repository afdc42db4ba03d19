"""Running a fit, for estimators and `ps.train` alike: in a classic session, under Spark Connect, or on threads.

The caller hands over its rows once, to `Fit`. That chooses the numbers of workers and shards, gives each worker its
partition, starts a store, runs a `sparkps.learn.trainer.Trainer`, and returns what the trainer collects.
"""

from __future__ import annotations

import contextlib
import enum
import math
import os
import secrets
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sparkps import spark_internals
from sparkps.client.worker import Work
from sparkps.errors import ShardLostError
from sparkps.io.directory import Directory
from sparkps.learn.model_limit import ModelLimit
from sparkps.learn.trainer import Resources, Trainer
from sparkps.report.progress import Progress
from sparkps.report.run_record import RunRecord
from sparkps.settings import Settings
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.connect import query
from sparkps.spark.data import fingerprints
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.run import placement, retries, runs, sizing
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.retries import RestartScope, Retry, RetryLoop
from sparkps.spark.run.runs import Launch, Watcher
from sparkps.store.clock import Consistency
from sparkps.store.lending import SNAPSHOT_FRACTION
from sparkps.store.memory_limit import table_limit

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Given the rows and the number of workers, it returns a partition for each, as `partitioning.for_workers` does.
Partitioner = Callable[[Any, int], Any]


class PlacementOptions(NamedTuple):
    """Where the user wants a fit to run. None leaves a number to `sizing`."""

    workers: int | None = None
    shards: int | None = None
    placement: str = "auto"
    store: ParameterStore | None = None  # an open one, in place of `shards` and `placement`
    single_worker_max_bytes: int = 0  # the most bytes of input for which the default is one worker
    suits_workers: bool = False  # whether the fit is under BSP, and is faster with its shards in the workers


class ResumeMatch(enum.Enum):
    """What a fit must have in common with a checkpoint to resume it, beside its workers and its consistency."""

    ROWS = enum.auto()  # the trainer, and the rows however they are partitioned
    PARTITIONS = enum.auto()  # the trainer, and which worker has which rows
    WORK = enum.auto()  # what the workers run and which rows each has, as in `store.run`


class Fit:
    """The rows of a fit, and the workers and shards that it gets. Making one refuses what the cluster can't hold.

    `rows` is a DataFrame, or anything that a `Partitioner` turns into data for workers that are threads.
    """

    def __init__(
        self, name: str, rows: Any, options: PlacementOptions, checkpoint_dir: str | os.PathLike[str] | None
    ) -> None:
        self._name = name
        self._rows = rows
        self._options = options
        self._checkpoint_dir = checkpoint_dir
        self._spark: SparkSession | None = rows.sparkSession if is_frame(rows) else None
        where = "driver" if options.store else options.placement  # An open store needs no more slots.
        if self._spark is not None:
            self._sizes = sizing.choose(
                rows, options.workers, options.shards, where, options.single_worker_max_bytes, options.suits_workers
            )
        elif where == "workers":
            self._sizes = sizing.in_workers(options.workers or 1, options.shards)
        else:
            self._sizes = sizing.Sizes(options.workers or 1, options.shards or 1, where)
        self.workers = self._sizes.workers
        self._loan = None
        if (options.store or self._sizes).placement == "workers":
            self._loan = LoanTerms(required=options.store is not None or options.placement == "workers")

    def may_coalesce(self) -> bool:
        """Say whether it costs little to compute the rows in the workers' tasks alone, as a `coalesce` has it."""
        if self.workers == self._sizes.free_slots:
            return True
        return (spark_internals.estimated_bytes(self._rows) or math.inf) <= self._options.single_worker_max_bytes

    def run(
        self, trainer: Trainer, consistency: Consistency, partitioner: Partitioner, match: ResumeMatch
    ) -> tuple[RunRecord, Any]:
        """Train, and return the run's record and what the trainer has collected."""
        if self._loan:
            placement.require_lockstep(consistency)
        store = self._options.store
        settings = store.launcher.settings if store else placement.settings_of(self._spark)
        partitions = partitioner(self._rows, self.workers)
        identity = self._identity(trainer, consistency, partitions, match)
        part = DriverPart(
            self._name, trainer, consistency, self._checkpoint_dir, identity, self._resources(settings), self._loan
        )
        with retries.as_user_error():
            if store:
                return self._in_store(store, part, partitions)
            if spark_internals.is_connect(self._spark):
                return self._under_connect(part, partitions, settings)
            return self._in_new_stores(part, partitions, settings)

    def _identity(self, trainer: Trainer, consistency: Consistency, partitions: Any, match: ResumeMatch) -> str | None:
        """Return the hash that names this fit's checkpoints, or None if the run is to make its own, or has none."""
        if self._checkpoint_dir is None or match is ResumeMatch.WORK:
            return None
        if match is ResumeMatch.PARTITIONS:
            rows_hash = fingerprints.of_rows(partitions, by_partition=True)
        else:
            rows_hash = fingerprints.of_rows(self._rows, by_partition=False)
        return fingerprints.of_value((trainer, consistency, self.workers, rows_hash))

    def _resources(self, settings: Settings) -> Resources:
        if self._spark is None:
            return Resources()
        parts_folder = None
        if self._checkpoint_dir is not None:
            parts_folder = Directory(self._checkpoint_dir) / f"model-{secrets.token_hex(8)}"
        max_bytes = sizing.model_limit(self._spark, settings)
        # Under "auto", any model is collected that the driver has room for, as with shards on the driver.
        if self._loan and not (self._loan.required or parts_folder or spark_internals.is_connect(self._spark)):
            max_bytes = sys.maxsize
        limit = ModelLimit(max_bytes, parts_folder, self._sizes.placement != "driver")
        return Resources(sizing.task_cpus(self._spark), limit)

    def _in_store(self, store: ParameterStore, part: DriverPart, partitions: Any) -> tuple[RunRecord, Any]:
        with Progress(self._name.removesuffix(".fit"), store.launcher.settings.progress) as progress:
            return part.run(store, partitions, self.workers, progress)

    def _in_new_stores(self, part: DriverPart, partitions: Any, settings: Settings) -> tuple[RunRecord, Any]:
        """Run in a new store, and start over in another after a lost shard that the run couldn't restore."""
        spark = self._spark
        sizes = self._sizes

        def attempt(_: RestartScope) -> tuple[RunRecord, Any] | Retry:
            try:
                with ParameterStore(spark, sizes.placement, sizes.shards) as store:
                    return self._in_store(store, part, partitions)
            except ShardLostError as loss:
                return Retry(loss)

        with Slots.of(spark).reserve(sizes.workers, sizes.shard_slots) if spark else contextlib.nullcontext():
            return RetryLoop(settings, RestartScope.ALL).run(attempt)

    def _under_connect(self, part: DriverPart, partitions: Any, settings: Settings) -> tuple[RunRecord, Any]:
        folder = None if self._checkpoint_dir is None else Directory(self._checkpoint_dir).path
        rows_hash = ""
        if folder and not part.identity:  # The run needs it for an identity of its own, and a task can't run a job.
            rows_hash = fingerprints.of_rows(partitions, by_partition=True)
        driver_function = part._replace(checkpoint_dir=folder).run
        return query.fit(driver_function, partitions, rows_hash, self._sizes, settings, folder)


class DriverPart(NamedTuple):
    """What the driver does in a fit, given a store. It must pickle, since under Spark Connect a task does it."""

    name: str
    trainer: Trainer
    consistency: Consistency
    checkpoint_dir: str | os.PathLike[str] | None
    identity: str | None = None  # as in `Launch`
    resources: Resources = Resources()
    loan: LoanTerms | None = None  # as in `Launch`

    def run(
        self, store: ParameterStore, partitions: Any, workers: int, watch: Watcher | None = None
    ) -> tuple[RunRecord, Any]:
        """Declare the trainer's tables, run its workers, and return their record and what the trainer collects."""
        launcher = store.launcher
        room = launcher.settings.max_table_bytes or table_limit(1, 1)  # Under Spark Connect, it is this task's.
        resources = self.resources
        if self.loan:
            limit = resources.model_limit._replace(max_table_bytes=int((1 - SNAPSHOT_FRACTION) * room))
            resources = resources._replace(model_limit=limit)
        with launcher.checkpoint_manager(self.checkpoint_dir) as checkpoints:
            with launcher.detect_shard_loss():
                tables = _FitTables(store, self.trainer, resources)
                loan = self._loan_for(tables, room)
            description = f"sparkps: {self.name}"
            launch = Launch(
                tables.training.work, workers, self.consistency, description, self.identity, tables.renew, loan
            )
            record = runs.run(launcher, partitions, launch, watch, checkpoints)
            with launcher.detect_shard_loss():
                return record, tables.training.collect([outcome.result for outcome in record.outcomes])

    def _loan_for(self, tables: _FitTables, room: int) -> LoanTerms | None:
        """Return the run's terms. Under "auto", tables stay with a store that couldn't take a second copy back."""
        if self.loan is None or (not self.loan.required and 2 * tables.nbytes() > room):
            return None
        return self.loan._replace(any_order=tables.training.any_order)


class _FitTables:
    """A fit's tables in a store, and the `training` that uses them."""

    def __init__(self, store: ParameterStore, trainer: Trainer, resources: Resources) -> None:
        self._store = store
        self._start = partial(trainer.start, store, resources)
        self._found = self._updates()  # A user's store may have tables already.
        self.training = self._start()

    def renew(self) -> Work | None:
        """Declare the tables afresh, and return their work; or None, if the fit has changed a table that it found."""
        updates = self._updates()
        if any(updates.get(name) != count for name, count in self._found.items()):
            return None
        for name in updates.keys() - self._found.keys():
            self._store.drop(name)
        self.training = self._start()
        return self.training.work

    def nbytes(self) -> int:
        """Return the size of all tables."""
        return sum(self._store.table(name).stats()["bytes"] for name in self._store.table_names())

    def _updates(self) -> dict[str, int]:
        """Return each table's number of updates."""
        return {name: self._store.table(name).stats()["updates"] for name in self._store.table_names()}
