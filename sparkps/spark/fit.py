"""Running a fit, for estimators and `ps.train` alike: in a classic session, under Spark Connect, or on threads.

The caller hands over its rows once, to `Fit`. That chooses the numbers of workers and shards, gives each worker its
partition, starts a store, runs a `sparkps.learn.trainer.Trainer`, and returns what the trainer collects.
"""

from __future__ import annotations

import contextlib
import enum
import logging
import math
import os
import secrets
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sparkps.errors import RouteError, ShardLostError, SlotsError
from sparkps.learn.model_limit import ModelLimit
from sparkps.learn.trainer import Resources, Trainer
from sparkps.report.progress import Progress
from sparkps.report.run_record import RunRecord
from sparkps.settings import Settings
from sparkps.spark.cluster.properties import cores_a_task, is_single_jvm
from sparkps.spark.cluster.queries import in_task
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.cluster.task_slots import TaskSlots
from sparkps.spark.connect.query import Query
from sparkps.spark.connect.slots import ConnectSlots
from sparkps.spark.data import fingerprints
from sparkps.spark.data.survey import Survey
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.run import claims, placement, result_limits, retries, sizing
from sparkps.spark.run.driver_part import DriverPart
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.retries import RestartScope, Retry, RetryLoop
from sparkps.spark.run.sizing import PlacementOptions, Sizes
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark_internals import is_connect
from sparkps.store.clock import Consistency

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_log = logging.getLogger("sparkps")
# Given the rows and the number of workers, it returns a partition for each, as `partitioning.for_workers` does.
Partitioner = Callable[[Any, int], Any]


class ResumeMatch(enum.Enum):
    """What a fit must have in common with a checkpoint to resume it, beside its workers and its consistency."""

    ROWS = enum.auto()  # the trainer, and the rows however they are partitioned
    PARTITIONS = enum.auto()  # the trainer, and which worker has which rows
    WORK = enum.auto()  # what the workers run and which rows each has, as in `store.run`


def settings_for(spark: SparkSession | None, options: PlacementOptions) -> Settings:
    """Return the settings of a fit: those of the user's store, or else the session's."""
    return options.store.launcher.settings if options.store else placement.settings_of(spark)


class Fit:
    """The rows of a fit, and the workers and shards that it gets. Making one refuses what the cluster can't hold.

    `rows` is a DataFrame, or anything that a `Partitioner` turns into data for workers that are threads. Outside
    Spark Connect, the thread that runs the fit calls `poll` ten times a second.
    """

    def __init__(
        self,
        name: str,
        rows: Any,
        options: PlacementOptions,
        checkpoint_dir: str | os.PathLike[str] | None,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        self._poll = poll
        self._name = name
        self._given_rows = rows
        self._options = options
        self._spark: SparkSession | None = rows.sparkSession if is_frame(rows) else None
        self._settings = settings_for(self._spark, options)
        self._folder = None if checkpoint_dir is None else shared_directory(self._spark, checkpoint_dir)
        self._survey = Survey(rows)
        self._key = None  # of the note by which the same fit finds the number of workers that this one chooses
        if self._spark is None:
            where = "driver" if options.store else options.placement
            workers = options.workers or 1
            in_workers = where == "workers"
            self._sizes = (
                sizing.in_workers(workers, options.shards) if in_workers else Sizes(workers, options.shards or 1, where)
            )
            return
        self._slots: TaskSlots = ConnectSlots.of(self._spark) if is_connect(self._spark) else Slots.of(self._spark)
        if self._folder and not options.workers:
            self._key = fingerprints.of_value((name, rows.schema.simpleString(), self._survey.row_count))
        self._choose(self._resumed_workers())

    @property
    def workers(self) -> int:
        """The number of workers. A default may still become fewer as the fit runs."""
        return self._sizes.workers

    def may_coalesce(self) -> bool:
        """Say whether it costs little to compute the rows in the workers' tasks alone, as a `coalesce` has it."""
        if is_connect(self._spark):
            return False
        if self.workers + self._sizes.shard_slots >= self._slots.usable():
            return True
        most = self._options.single_worker_max_bytes
        return self._survey.bytes(enough=most + 1) <= most

    def coalesces_repeatably(self) -> bool:
        """Say whether a `coalesce` always joins the same partitions. It goes by where they lie, so it needs one JVM."""
        return isinstance(self._slots, Slots) and is_single_jvm(self._slots.capacity.master)

    def is_uneven(self) -> bool:
        """Say whether the rows must be shuffled, since whole partitions would give some worker far too many."""
        return self._survey.is_uneven(self.workers)

    def run(
        self, plan: Callable[[], tuple[Trainer, Partitioner]], consistency: Consistency, match: ResumeMatch
    ) -> tuple[RunRecord, Any]:
        """Train, and return the run's record and what the trainer has collected.

        `plan` is called again whenever the fit starts over with fewer `workers`.
        """
        while True:
            try:
                return self._run(*plan(), consistency, match)
            except SlotsError as error:
                if not self._may_shrink or self.workers == 1:
                    raise
                self._slots.note_shortfall(error, self._settings.meeting_timeout)
                self._choose(max(1, min(self.workers - 1, self._slots.usable())))
            except RouteError as error:
                if not is_connect(self._spark) or self.workers == 1:
                    raise
                self._go_on_alone(error)

    @property
    def _rows(self) -> Any:
        return self._given_rows if self._spark is None else self._survey.rows

    @property
    def _may_shrink(self) -> bool:
        return self._spark is not None and not (self._options.workers or self._options.store)

    @property
    def _loan(self) -> LoanTerms | None:
        options = self._options
        if (options.store or self._sizes).placement != "workers":
            return None
        return LoanTerms(required=options.store is not None or options.placement == "workers")

    def _choose(self, wanted_workers: int | None) -> None:
        assert self._spark is not None
        try:
            self._sizes = sizing.choose(
                self._spark, self._slots, self._survey, self._options, self._settings, wanted_workers
            )
        except RouteError as error:
            self._go_on_alone(error)

    def _go_on_alone(self, error: RouteError) -> None:
        assert isinstance(self._slots, ConnectSlots)
        self._slots.note_missing_routes(error)
        self._options = self._options._replace(workers=1, shards=None)
        self._choose(None)

    def _resumed_workers(self) -> int | None:
        """Return the number of workers with which this fit has left a checkpoint, if the cluster could have them."""
        if self._spark is None or self._folder is None or self._key is None:
            return None
        look = partial(claims.noted_workers, self._folder, self._key)
        workers = in_task(self._spark, look, "the look at the checkpoints") if is_connect(self._spark) else look()
        if workers and workers > self._slots.ceiling():
            _log.warning("sparkps: starting afresh, since the checkpoint in %s needs %d workers", self._folder, workers)
            return None
        return workers

    def _run(
        self, trainer: Trainer, partitioner: Partitioner, consistency: Consistency, match: ResumeMatch
    ) -> tuple[RunRecord, Any]:
        if self._loan:
            placement.require_lockstep(consistency)
        partitions = partitioner(self._rows, self.workers)
        part = DriverPart(
            name=self._name,
            trainer=trainer,
            consistency=consistency,
            folder=self._folder,
            identity=self._identity(trainer, consistency, partitions, match),
            resources=self._resources(),
            loan=self._loan,
            note=claims.SizeNote(self._key, self.workers) if self._key else None,
            may_shrink=self._may_shrink,
        )
        with retries.as_user_error():
            if self._options.store:
                return self._in_store(self._options.store, part, partitions)
            if is_connect(self._spark):
                return self._under_connect(part, partitions)
            return self._in_new_stores(part, partitions)

    def _identity(self, trainer: Trainer, consistency: Consistency, partitions: Any, match: ResumeMatch) -> str | None:
        """Return the hash that names this fit's checkpoints, or None if the run is to make its own, or has none."""
        if self._folder is None or match is ResumeMatch.WORK:
            return None
        if match is ResumeMatch.PARTITIONS:
            rows_hash = fingerprints.of_rows(partitions, by_partition=True)
        else:
            rows_hash = fingerprints.of_rows(self._rows, by_partition=False)
        return fingerprints.of_value((trainer, consistency, self.workers, rows_hash))

    def _resources(self) -> Resources:
        if self._spark is None:
            return Resources()
        parts_folder = self._folder and self._folder / f"model-{secrets.token_hex(8)}"
        max_bytes = result_limits.model_limit(self._spark, self._settings)
        # Under "auto", any model is collected that the driver has room for, as with shards on the driver.
        if self._loan and not (self._loan.required or parts_folder or is_connect(self._spark)):
            max_bytes = sys.maxsize
        limit = ModelLimit(max_bytes, parts_folder, self._sizes.placement != "driver")
        return Resources(math.ceil(cores_a_task(self._spark)), limit)

    def _in_store(self, store: ParameterStore, part: DriverPart, partitions: Any) -> tuple[RunRecord, Any]:
        with Progress(self._name.removesuffix(".fit"), self._settings.progress) as progress:

            def watch(status: dict[str, Any]) -> None:
                progress(status)
                self._poll()

            return part.run(store, partitions, self.workers, watch)

    def _in_new_stores(self, part: DriverPart, partitions: Any) -> tuple[RunRecord, Any]:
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
            return RetryLoop(self._settings, RestartScope.ALL).run(attempt)

    def _under_connect(self, part: DriverPart, partitions: Any) -> tuple[RunRecord, Any]:
        rows_hash = ""
        if (
            self._folder and not part.identity
        ):  # The run needs it for an identity of its own, and a task can't run a job.
            rows_hash = fingerprints.of_rows(partitions, by_partition=True)
        name = self._name.removesuffix(".fit")
        return Query(
            name, part.run, partitions, rows_hash, self._sizes, self._settings, self._folder, self._may_shrink
        ).run()
