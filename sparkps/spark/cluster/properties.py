"""What Spark's own properties say about a cluster, in a session of either kind."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from sparkps.settings import ExecutorMemory

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

UNLIMITED = 2**31 - 1
_DATABRICKS = "spark.databricks.clusterUsageTags."
_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LEAST_OVERHEAD = "384m"  # Spark's own


def property_of(spark: SparkSession, name: str) -> str | None:
    """Return a property of the session, if it is set and can be read."""
    from pyspark.errors import PySparkException

    try:
        return spark.conf.get(name, None)
    except PySparkException:  # A managed service may hide a property.
        return None


def is_true(spark: SparkSession, name: str) -> bool:
    """Say whether a property of the session is true."""
    return (property_of(spark, name) or "").strip().lower() == "true"


def bytes_of(spark: SparkSession, name: str, default: str, unit: str = "m") -> int:
    """Return a property that is a size. A number alone counts in `unit`."""
    match = re.fullmatch(r"(-?\d+)\s*(?:([kmgtp])i?b?|(b))?", (property_of(spark, name) or default).strip().lower())
    assert match is not None, f"Spark has accepted {name}"
    return int(match[1]) << 10 * "bkmgtp".index(match[2] or match[3] or unit)


def seconds_of(spark: SparkSession, name: str, default: str) -> float:
    """Return a property that is a time. A number alone counts in seconds."""
    match = re.fullmatch(r"(\d+)\s*([a-z]*)", (property_of(spark, name) or default).strip().lower())
    assert match is not None, f"Spark has accepted {name}"
    return int(match[1]) * _SECONDS[match[2]]


def cores_a_task(spark: SparkSession) -> Fraction:
    """Return `spark.task.cpus`, which may be a fraction."""
    return Fraction(property_of(spark, "spark.task.cpus") or 1)


class Capacity(NamedTuple):
    """The task slots that a cluster has promised, or may grow to."""

    master: str
    dynamic: bool  # whether Spark's dynamic allocation is on, which rules out barrier stages
    elastic: bool  # whether executors come and go, by that or by Databricks' autoscaling
    per_executor: int  # slots; 0 if the properties don't say
    executors: int  # that it has promised, or at most if it is elastic; 0 if the properties don't say
    most_slots: int  # whatever the executors
    ratio: float  # the fraction of waiting tasks for which it adds slots
    limited_by: str  # the setting that gives `executors`

    @staticmethod
    def of(spark: SparkSession) -> Capacity:
        """Read the session's properties."""

        def number(name: str, default: int = 0) -> int:
            return int(property_of(spark, name) or default)

        master = property_of(spark, "spark.master") or ""
        task_cpus = cores_a_task(spark)
        in_containers = master.startswith(("yarn", "k8s"))
        cores = number("spark.executor.cores", int(in_containers))
        most_cores = 0 if in_containers else number("spark.cores.max")
        if local := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", master):
            cores = cores or int(local[2])
            most_cores = min(most_cores or UNLIMITED, int(local[1]) * int(local[2]))
        dynamic = not is_single_jvm(master) and is_true(spark, "spark.dynamicAllocation.enabled")
        autoscaling = (property_of(spark, f"{_DATABRICKS}clusterScalingType") or "").lower() == "autoscaling"
        if dynamic:
            limited_by = "spark.dynamicAllocation.maxExecutors"
            executors = number(limited_by, UNLIMITED)
        elif autoscaling:
            limited_by = "its maximum of workers"
            executors = number(f"{_DATABRICKS}clusterMaxWorkers", UNLIMITED)
        else:
            limited_by = "spark.executor.instances"
            executors = number(limited_by, 2) if in_containers else 0
        ratio = float(property_of(spark, "spark.dynamicAllocation.executorAllocationRatio") or 1) if dynamic else 1.0
        most_slots = most_cores // task_cpus or UNLIMITED
        return Capacity(
            master, dynamic, dynamic or autoscaling, cores // task_cpus, executors, most_slots, ratio, limited_by
        )

    @property
    def single_jvm(self) -> bool:
        """Whether the driver's JVM runs the tasks."""
        return is_single_jvm(self.master)

    def slots(self, seen_per_executor: int = 0) -> int:
        """Return the slots that the cluster has promised or may grow to, or 0 if its properties don't say."""
        if self.single_jvm:
            return 0
        by_executors = self.executors * (self.per_executor or seen_per_executor or 1)
        slots = min(by_executors or UNLIMITED, self.most_slots)
        return slots if self.elastic or slots < UNLIMITED else 0

    def tasks_for(self, slots: int) -> int:
        """Return how many tasks must wait, for the cluster to add so many slots."""
        return math.ceil(slots / self.ratio)


def executor_memory(spark: SparkSession) -> ExecutorMemory:
    """Return how an executor's memory is divided."""
    master = property_of(spark, "spark.master") or ""
    heap = bytes_of(spark, "spark.driver.memory" if is_single_jvm(master) else "spark.executor.memory", "1g")
    off_heap = bytes_of(spark, "spark.memory.offHeap.size", "0", "b") * is_true(spark, "spark.memory.offHeap.enabled")
    cores = int(property_of(spark, "spark.executor.cores") or 0) or None
    if local := re.fullmatch(r"local(?:\[(\d+).*)?", master):
        cores = int(local[1] or 1)
    beside_jvm = None
    if master.startswith(("yarn", "k8s")):
        cores = cores or 1
        factor = float(property_of(spark, "spark.executor.memoryOverheadFactor") or (0.1 if master == "yarn" else 0.4))
        least = bytes_of(spark, "spark.executor.minMemoryOverhead", _LEAST_OVERHEAD)
        overhead = bytes_of(spark, "spark.executor.memoryOverhead", "0") or max(least, int(factor * heap))
        beside_jvm = overhead + bytes_of(spark, "spark.executor.pyspark.memory", "0")
    encrypts_disk = is_true(spark, "spark.io.encryption.enabled")
    return ExecutorMemory(
        heap + off_heap, beside_jvm, cores, float(cores_a_task(spark)), encrypts_disk, is_single_jvm(master)
    )


def is_single_jvm(master: str) -> bool:
    """Say whether a master runs its tasks in the driver's own JVM."""
    return master == "local" or master.startswith("local[")
