"""A classic session's task slots: counting them, bringing more, and queueing this driver's runs for them."""

from __future__ import annotations

import contextlib
import math
import threading
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sparkps import spark_internals
from sparkps.spark.cluster.jobs import SparkJob
from sparkps.spark.cluster.properties import Capacity
from sparkps.spark.cluster.task_slots import TaskSlots

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

_REGISTRATION_SECONDS = 30.0  # after an application's start, in which executors that no setting promises may arrive
_QUIET_SECONDS = 3.0  # without a new one of those, after which a default expects no more
_FIRST_EXECUTOR_SECONDS = 120.0
_LOOK_SECONDS = 0.1
_IDLE_LOOK_SECONDS = 0.5  # between two looks for executors to give back
_SLEEP_MILLISECONDS = 100  # for each row of a task that asks for an executor
_by_context: weakref.WeakKeyDictionary[SparkContext, Slots] = weakref.WeakKeyDictionary()
_by_context_lock = threading.Lock()


class _Reservation(threading.local):
    """Whether the current thread has reserved slots."""

    held = False


class Slots(TaskSlots):
    """An application's task slots, and how many of them this driver's stores and runs have taken.

    All workers of a run must be up at once, so two runs that each got half of their slots would deadlock. Runs
    therefore queue here.
    """

    def __init__(self, spark: SparkSession) -> None:
        super().__init__(Capacity.of(spark))
        self._context: SparkContext = weakref.proxy(spark.sparkContext)
        self.one_machine = self.capacity.master.startswith("local")
        self._held_by_shards = 0
        self._reserved = 0  # by runs
        self._freed = threading.Condition()
        self._reservation = _Reservation()
        self._per_executor = 0  # slots, as last seen
        self._last_growth = 0, 0.0  # the slots, and when they came to that

    @staticmethod
    def of(spark: SparkSession) -> Slots:
        """Return the one instance for the session's application."""
        with _by_context_lock:
            if spark.sparkContext not in _by_context:
                _by_context[spark.sparkContext] = Slots(spark)
            return _by_context[spark.sparkContext]

    def usable(self) -> int:
        """Count the slots of the executors that have registered."""
        return max(1, self._registered() - self._held_by_shards)

    def ceiling(self) -> int:
        """Go by the properties. Where those don't say, let a young application's executors arrive."""
        return max(1, self._most(math.inf, _QUIET_SECONDS) - self._held_by_shards)

    def any_left(self) -> bool:
        """Say whether barrier shards leave any slot for other jobs."""
        return self._registered() > self._held_by_shards

    def check(self, workers: int, shards: int = 0) -> None:
        """Count the barrier shards that there are too."""
        if self._reservation.held:
            return
        shards += self._held_by_shards
        most = self._most(workers + shards, math.inf)
        if workers + shards > most:
            raise self.too_few(workers, shards, most)

    def gather(self, wanted: int, seconds: float) -> int:
        """Wait for executors to register. A cluster adds them only for tasks that wait, so give it some that sleep."""
        deadline = time.monotonic() + seconds
        total = wanted + self._held_by_shards
        with contextlib.ExitStack() as stack:
            if self.capacity.elastic and seconds and self._registered() < total:
                stack.callback(self._start_sleeping_tasks(self.capacity.tasks_for(wanted), seconds).cancel)
            while self._registered() < total and time.monotonic() < deadline and not self.capacity.single_jvm:
                time.sleep(_LOOK_SECONDS)
        return min(total, self._registered()) - self._held_by_shards

    def give_back(self, seconds: float) -> None:
        """Pause. Under dynamic allocation, let idle executors go meanwhile, since another application may want them.

        Once isn't enough: an executor may still be starting, or ending a cancelled task.
        """
        deadline = time.monotonic() + seconds
        kept = int(self._context.getConf().get("spark.dynamicAllocation.minExecutors", "0"))
        while (left := deadline - time.monotonic()) > 0:
            if self.capacity.dynamic:
                spark_internals.remove_idle_executors(self._context, kept)
            time.sleep(min(left, _IDLE_LOOK_SECONDS))

    @contextlib.contextmanager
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
        slots = spark_internals.task_slots(self._context)
        if slots > self._last_growth[0]:
            self._last_growth = slots, time.monotonic()
            self._per_executor = slots // spark_internals.executor_count(self._context)
        return slots

    def _most(self, wanted: float, quiet_seconds: float) -> int:
        """Return the slots that the cluster may come to have, or at least the `wanted` number."""
        capacity = self.capacity
        if self._registered() >= wanted or capacity.single_jvm:
            return self._registered()
        if not (self._per_executor or (capacity.per_executor and capacity.slots())):  # Only an executor can tell.
            self.gather(1, _FIRST_EXECUTOR_SECONDS)
        if promised := capacity.slots(self._per_executor):
            return max(promised, self._registered())
        while (
            self._registered() < wanted
            and time.time() < self._context.startTime / 1000 + _REGISTRATION_SECONDS
            and time.monotonic() < self._last_growth[1] + quiet_seconds
        ):
            time.sleep(_LOOK_SECONDS)
        return self._registered()

    def _start_sleeping_tasks(self, count: int, seconds: float) -> SparkJob:
        """Start tasks that sleep a little for each of their rows.

        A task that is just starting may miss the interrupt that cancels it. Without generated code, it also looks
        for a cancellation before each row.
        """
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate().newSession()
        spark.conf.set("spark.sql.codegen.wholeStage", "false")
        rows = count * math.ceil(1000 * seconds / _SLEEP_MILLISECONDS)

        def sleep() -> dict[int, None]:
            spark.sparkContext.setInterruptOnCancel(True)
            call = f"java_method('java.lang.Thread', 'sleep', {_SLEEP_MILLISECONDS}L)"
            spark.range(rows, numPartitions=count).where(f"{call} = ''").collect()
            return {}

        return SparkJob(spark, "sparkps: waiting for executors", sleep)
