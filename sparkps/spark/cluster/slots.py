"""Counting a cluster's task slots, and queueing this driver's runs for them."""

from __future__ import annotations

import re
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING

from sparkps import spark_internals
from sparkps.errors import ArgumentError

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

_REGISTRATION_SECONDS = 30.0  # after an application's start, in which executors may still be arriving
_DEFAULT_MAX_EXECUTORS = 2**31 - 1  # Spark's own
_by_context: weakref.WeakKeyDictionary[SparkContext, Slots] = weakref.WeakKeyDictionary()
_by_context_lock = threading.Lock()


def too_few(workers: int, shards: int, slots: int | str) -> ArgumentError:
    """Return the error for a cluster whose `slots` can't hold so many workers and barrier shards."""
    wanted = [
        f"{count} {noun}s" if count > 1 else f"{count} {noun}"
        for count, noun in ((workers, "worker"), (shards, "barrier shard"))
        if count
    ]
    return ArgumentError(
        f"{' and '.join(wanted)} need {workers + shards} task slots at once, but the cluster has {slots}; "
        "ask for fewer, or add executors"
    )


class _Reservation(threading.local):
    """Whether the current thread has reserved slots."""

    held = False


class Slots:
    """An application's task slots, and how many of them this driver's stores and runs have taken.

    All workers of a run must be up at once, so two runs that each got half of their slots would deadlock. Runs
    therefore queue here.
    """

    def __init__(self, context: SparkContext) -> None:
        conf = context.getConf()
        self._context: SparkContext = weakref.proxy(context)
        self._master = context.master or ""
        self.single_jvm = self._master == "local" or self._master.startswith("local[")
        self.one_machine = self._master.startswith("local")
        self.dynamic = not self.single_jvm and conf.get("spark.dynamicAllocation.enabled", "").lower() == "true"
        self.lacks_routes = False  # whether workers have failed to reach each other
        self._task_cpus = Fraction(conf.get("spark.task.cpus", "1"))
        self._per_executor = int(conf.get("spark.executor.cores", "0")) // self._task_cpus
        self._max_executors = int(conf.get("spark.dynamicAllocation.maxExecutors", str(_DEFAULT_MAX_EXECUTORS)))
        self._held_by_shards = 0
        self._reserved = 0  # by runs
        self._freed = threading.Condition()
        self._reservation = _Reservation()

    @staticmethod
    def of(spark: SparkSession) -> Slots:
        """Return the one instance for the session's application."""
        with _by_context_lock:
            if spark.sparkContext not in _by_context:
                _by_context[spark.sparkContext] = Slots(spark.sparkContext)
            return _by_context[spark.sparkContext]

    def usable(self) -> int:
        """Return how many workers could run now, if other runs were done. It is at least 1."""
        return max(1, self._await(1) - self._held_by_shards)

    def settled(self) -> int:
        """Return the slots that barrier shards leave free, once a young application's executors have all arrived."""
        return max(0, self._await(sys.maxsize) - self._held_by_shards)

    def any_left(self) -> bool:
        """Say whether barrier shards leave any slot for other jobs."""
        return self._registered() > self._held_by_shards

    def check(self, workers: int, shards: int = 0) -> None:
        """Refuse workers and new barrier shards that could never run beside the barrier shards that there are."""
        if self._reservation.held:
            return
        shards += self._held_by_shards
        wanted = workers + shards
        if self.dynamic:
            total = self._most_by_allocation()
            if wanted > total:
                raise too_few(workers, shards, f"{total} at spark.dynamicAllocation.maxExecutors")
        else:
            total = self._await(wanted)
            if wanted > total:
                raise too_few(workers, shards, total)

    @contextmanager
    def reserve(self, workers: int, shards: int = 0) -> Iterator[None]:
        """Wait for the slots, and hold them for the block. Stores and runs that this thread starts there use them."""
        if self._reservation.held:
            yield
            return
        self.check(workers, shards)
        wanted = workers + shards
        with self._freed:
            # Runs that are under way end or hit their own deadlines, so this wait needs none.
            while self._reserved and self._reserved + wanted + self._held_by_shards > self._registered():
                self._freed.wait(1.0)
            self._reserved += wanted
        self._reservation.held = True
        try:
            yield
        finally:
            self._reservation.held = False
            with self._freed:
                self._reserved -= wanted
                self._freed.notify_all()

    def hold(self, shards: int) -> int:
        """Count a barrier store's slots as taken. Return what to `release` when it closes."""
        if self._reservation.held:
            return 0
        with self.reserve(0, shards), self._freed:
            self._held_by_shards += shards
        return shards

    def release(self, shards: int) -> None:
        """Give back the slots that `hold` has taken."""
        with self._freed:
            self._held_by_shards -= shards
            self._freed.notify_all()

    def _registered(self) -> int:
        return spark_internals.task_slots(self._context)

    def _most_by_allocation(self) -> int:
        """Return the slots that dynamic allocation could bring."""
        seen_per_executor = self._registered() // spark_internals.executor_count(self._context)
        return self._max_executors * max(self._per_executor, seen_per_executor, 1)

    def _await(self, wanted: int) -> int:
        """Return the slots, after giving the executors of a young application time to bring the `wanted` number."""
        total = self._registered()
        while total < wanted and self._more_may_arrive(total):
            time.sleep(0.1)
            total = self._registered()
        return total

    def _more_may_arrive(self, total: int) -> bool:
        if self.single_jvm or self.dynamic:
            return False
        if time.time() > self._context.startTime / 1000 + _REGISTRATION_SECONDS:
            return False
        requested = self._requested()
        return requested == 0 or total < requested

    def _requested(self) -> int:
        """Return the slots that the application has asked for, or 0 if its settings don't say."""
        if local := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", self._master):
            executors, cores = map(int, local.groups())
            return executors * (cores // self._task_cpus)
        conf = self._context.getConf()
        by_cores = int(conf.get("spark.cores.max", "0")) // self._task_cpus
        return by_cores or int(conf.get("spark.executor.instances", "0")) * self._per_executor
