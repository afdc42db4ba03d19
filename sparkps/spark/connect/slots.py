"""The task slots of a Spark Connect session, which can only be counted by running tasks."""

from __future__ import annotations

import contextlib
import logging
import math
import secrets
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sparkps.errors import ArgumentError, LimitError, RouteError, SparkPSError, UnreachableError
from sparkps.net.link import Address
from sparkps.net.rendezvous import RendezvousClient
from sparkps.spark.cluster.properties import Capacity, cores_a_task, property_of
from sparkps.spark.cluster.queries import collected, in_tasks
from sparkps.spark.cluster.task_slots import TaskSlots
from sparkps.spark.connect import rendezvous_process
from sparkps.spark.run.placement import settings_of

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_log = logging.getLogger("sparkps")
_FRESH_SECONDS = 15.0  # for which a count holds
_PROBE_SECONDS = 5.0  # for a task to reach another executor
_FEWEST_CORES = 2  # that Spark shows, even if it has none
_by_session: weakref.WeakKeyDictionary[SparkSession, ConnectSlots] = weakref.WeakKeyDictionary()
_by_session_lock = threading.Lock()


class ConnectSlots(TaskSlots):
    """A Connect session's slots.

    Attributes:
        has_barriers: Whether the server takes barrier stages, as far as is known.
    """

    def __init__(self, spark: SparkSession) -> None:
        super().__init__(Capacity.of(spark))
        self.has_barriers = not self.capacity.elastic
        self._session = weakref.ref(spark)
        self._counted_at = -math.inf
        self._shown = 0  # the slots that Spark's default parallelism suggests
        self._proven = 0  # those that there certainly are
        self._has_met = False  # whether tasks have ever met at a rendezvous
        self._reserved = 0  # by this client's queries
        self._freed = threading.Condition()

    @staticmethod
    def of(spark: SparkSession) -> ConnectSlots:
        """Return the one instance for the session."""
        with _by_session_lock:
            if spark not in _by_session:
                _by_session[spark] = ConnectSlots(spark)
            return _by_session[spark]

    def usable(self) -> int:
        """Return the slots that are certain."""
        self._refresh()
        return max(1, self._proven)

    def ceiling(self) -> int:
        """Go by the properties, and by Spark's default parallelism. Workers without routes are of no use."""
        return 1 if self.lacks_routes else self._most()

    def check(self, workers: int, shards: int = 0) -> None:
        """Refuse only what is known not to fit."""
        is_known = self.capacity.single_jvm or self.capacity.slots()
        if workers > 1 and is_known and not self._is_overridden() and workers > self._most():
            raise self.too_few(workers, 0, self._most())

    def gather(self, wanted: int, seconds: float) -> int:
        """Start tasks that wait for each other, and count them. Raise a `RouteError` if they can't meet."""
        if wanted == 1 or (wanted <= self.usable() and (self.has_barriers or self._has_met)):
            return wanted
        spark = self._spark
        try:
            address = rendezvous_process.start(spark, settings_of(spark))
            count_in = partial(_count_in, address, wanted, seconds)
            answers = in_tasks(spark, count_in, self.capacity.tasks_for(wanted), "waiting for executors")
        except (UnreachableError, LimitError, ArgumentError) as error:
            raise RouteError(str(error)) from None
        came = max(count for count, _ in answers)
        failure = next((failure for _, failure in answers if failure), None)
        if came < wanted and failure:
            raise RouteError(f"a task {failure}")
        self._has_met = True
        self._counted_at = time.monotonic()
        self._proven = came if came < wanted else max(came, self._proven)
        return came

    @contextlib.contextmanager
    def reserve(self, workers: int) -> Iterator[None]:
        """Wait until this client's other queries leave so many slots. Each might otherwise get only some of its own."""
        with self._freed:
            self._freed.wait_for(lambda: not self._reserved or self._reserved + workers <= self._proven)
            self._reserved += workers
        try:
            yield
        finally:
            with self._freed:
                self._reserved -= workers
                self._freed.notify_all()

    def note_missing_routes(self, error: RouteError) -> None:
        """Say why the work goes on with one worker, and spare the session's later defaults the attempt."""
        self.lacks_routes = True
        _log.warning(
            "sparkps: going on with one worker, since the workers can't find or reach each other: %s. For more, open "
            "spark.sparkps.ports between the executors",
            error,
        )

    def forget(self) -> None:
        """Have the slots counted anew, after a loss."""
        self._counted_at = -math.inf

    @property
    def _spark(self) -> SparkSession:
        spark = self._session()
        assert spark is not None
        return spark

    def _most(self) -> int:
        self._refresh()
        capacity = self.capacity
        # Without a number of cores for each executor, those at hand may all be one executor's.
        return max(1, self._shown, self._proven, capacity.slots(self._shown))

    def _is_overridden(self) -> bool:
        """Say whether a property hides the cluster's cores from the default parallelism."""
        names = "spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism"
        return any(property_of(self._spark, name) for name in names)

    def _refresh(self) -> None:
        """Look at how many partitions a range gets, which is one for each core."""
        if time.monotonic() < self._counted_at + _FRESH_SECONDS:
            return
        partitions = self._spark.range(1 << 16).selectExpr("spark_partition_id() p").selectExpr("max(p) + 1")
        cores = collected(partitions, "counting the cores").column(0)[0].as_py()
        self._shown = cores // cores_a_task(self._spark)
        is_certain = (cores > _FEWEST_CORES or self.capacity.single_jvm) and not self._is_overridden()
        self._proven = self._shown if is_certain else 0
        self._counted_at = time.monotonic()


def _count_in(address: Address, wanted: int, seconds: float) -> tuple[int, str]:
    """Return how many tasks have met, or else why this one couldn't."""
    settings = address.settings
    probed = replace(address, settings=replace(settings, connect_timeout=min(settings.connect_timeout, _PROBE_SECONDS)))
    try:
        with contextlib.closing(RendezvousClient(probed, secrets.token_hex(8))) as rendezvous:
            return rendezvous.count_in(wanted, seconds), ""
    except SparkPSError as error:
        return 0, str(error).partition(". If")[0]
