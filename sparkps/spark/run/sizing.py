"""How many workers and shards a fit gets, and where the shards live. docs/benchmarks/scale.md has the figures."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from sparkps import spark_internals
from sparkps.errors import LimitError
from sparkps.settings import PREFIX, Settings
from sparkps.spark.cluster.sessions import require_context
from sparkps.spark.cluster.slots import Slots, too_few
from sparkps.spark.run import placement
from sparkps.spark_internals import is_connect

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

BYTES_A_WORKER = 4 << 20  # Below this, another worker only adds traffic.
_FEW_WORKERS = 8  # So many queue only briefly, even at one shard.
_BYTES_A_SHARD_HOLDER = 32 << 20  # Such a worker computes for about as long as a step's stages take.
_RESULT_FRACTION = 0.9  # of Spark's limit on a result, for the model. The rest is for its curves and timings.
_MOST_BYTES_A_WORKER = 128 << 20  # A worker holds its rows. This is the partition that Spark gives a task by default.


class Sizes(NamedTuple):
    """The numbers of a fit's workers and shards, and where the shards live."""

    workers: int
    shards: int  # of the store
    placement: str
    shard_slots: int = 0  # the task slots that the shards hold
    free_slots: int = 0  # those that are left for workers, if that is known


def choose(
    rows: DataFrame,
    workers: int | None,
    shards: int | None,
    wanted_placement: str,
    single_worker_max_bytes: int = 0,
    suits_workers: bool = False,
) -> Sizes:
    """Return a fit's sizes. This fills in what the user has left open, and refuses what the cluster can't hold.

    By default, an input of up to `single_worker_max_bytes` gets one worker. "auto" puts the shards in the workers if
    that `suits` the fit, and the user has asked for no number of shards.
    """
    spark = rows.sparkSession
    prefers_workers = wanted_placement == "auto" and suits_workers and shards is None
    if is_connect(spark):
        return _in_one_stage(spark, workers or 1, shards, "workers" if prefers_workers else wanted_placement)
    cluster = Slots.of(spark)
    slots = cluster.usable()
    hold_shards = wanted_placement == "workers" or (prefers_workers and not cluster.lacks_routes)
    wanted_workers = workers or _enough_workers(rows, slots, single_worker_max_bytes, hold_shards)
    if hold_shards:
        cluster.check(wanted_workers)
        return in_workers(wanted_workers, shards)._replace(free_slots=cluster.usable())
    barrier_shards = shards or _barrier_shards(wanted_workers, slots, workers, wanted_placement)

    where = placement.resolve(spark, wanted_placement, barrier_shards)
    if wanted_placement == "auto" and workers and workers + barrier_shards > slots:
        where = "driver"
    if where == "driver":
        shards = shards or shards_for(wanted_workers, "driver")
        shard_slots = 0
    else:
        shards = barrier_shards
        shard_slots = barrier_shards
    workers = workers or max(1, min(wanted_workers, slots - shard_slots))
    cluster.check(workers, shard_slots)
    return Sizes(workers, shards, where, shard_slots, cluster.usable() - shard_slots)


def in_workers(workers: int, shards: int | None) -> Sizes:
    """Return the sizes with a shard in every worker. The store itself has one."""
    placement.warn_of_unused_shards(shards, workers)
    return Sizes(workers, 1, "workers")


def _barrier_shards(workers: int, slots: int, chosen_workers: int | None, wanted_placement: str) -> int:
    """Return the default number of shards if they are to hold slots. `chosen_workers` is the user's number, if any."""
    unused = slots - (chosen_workers or 0)
    affordable = min(slots // placement.SLOTS_A_SHARD, unused)
    # Even a small cluster gives two slots to shards, unless the user's workers leave a barrier stage fewer.
    fewest = 1 if chosen_workers and wanted_placement == "barrier" and unused < 2 else 2
    return min(shards_for(workers, "barrier"), max(fewest, affordable))


def workers_for(size: int, hold_shards: bool = False) -> int:
    """Return the workers for `size` bytes of input, were there slots for all.

    Workers that `hold_shards` add a stage for each fourfold of their number, so they grow with the size. Others queue
    at the coordinator for a time that goes as their number W, and compute for one that goes as size / W. So past the
    first few, their best W grows as the root of the size, until each worker has all that it should hold.
    """
    useful = size / BYTES_A_WORKER
    most_bytes = _BYTES_A_SHARD_HOLDER if hold_shards else _MOST_BYTES_A_WORKER
    return math.ceil(max(1, min(useful, _FEW_WORKERS), math.sqrt(useful), size / most_bytes))


def shards_for(workers: int, where: str) -> int:
    """Return the shards for so many workers, with the placement "driver" or "barrier".

    Each of S shards handles bytes that go as W / S, but a worker sends messages that go as S, so the best S grows as
    the root of W. On the driver all those messages take turns at one GIL, which leaves little to gain beyond two.
    """
    if workers <= _FEW_WORKERS:
        return 1
    return 2 if where == "driver" else math.ceil(math.sqrt(workers))


def task_cpus(spark: SparkSession) -> int:
    """Return the threads that a task may run: its cores, of which Spark may give it a fraction, rounded up."""
    return math.ceil(_cores_a_task(spark))


def model_limit(spark: SparkSession, settings: Settings) -> int:
    """Return the bytes above which a model stays in files.

    Under Spark Connect a collected model is a task's result, so Spark's own limit holds whatever ours is.
    """
    limit = settings.max_model_bytes or _result_limit(spark)
    if is_connect(spark):
        return min(limit, _returnable_bytes(spark))
    return limit


def check_returnable(spark: SparkSession, size: int) -> None:
    """Refuse, before training, a model of `size` bytes that Spark Connect couldn't hand back afterwards."""
    if not is_connect(spark):
        return
    limit = _returnable_bytes(spark)
    if size > limit:
        raise LimitError(
            f"the model takes {size:,} bytes, and under Spark Connect at most {limit:,} can come back from a task; "
            "raise spark.driver.maxResultSize on the server"
        )


def speculates_alone(spark: SparkSession) -> bool:
    """Say whether Spark may copy a stage's only task, which it does only under a limit on a task's duration."""
    enabled = is_true(spark, "spark.speculation")
    return enabled and property_of(spark, "spark.speculation.task.duration.threshold") is not None


def _cores_a_task(spark: SparkSession) -> Fraction:
    return Fraction(property_of(spark, "spark.task.cpus") or 1)


def _returnable_bytes(spark: SparkSession) -> int:
    """Return the size of the largest model that a task can return."""
    return int(_RESULT_FRACTION * _result_limit(spark))


def _result_limit(spark: SparkSession) -> int:
    """Return Spark's limit on the bytes of a job's results."""
    size = (property_of(spark, "spark.driver.maxResultSize") or "1g").lower()
    is_zero = not size.strip("0 kmgtb")
    if is_zero or "-" in size or "p" in size:  # To Spark, 0 and below mean no limit; petabytes are as good as none.
        return 2**62
    return Settings.parse({f"{PREFIX}maxModelBytes": size}).max_model_bytes or 0


def _in_one_stage(spark: SparkSession, workers: int, shards: int | None, wanted_placement: str) -> Sizes:
    """Return the sizes under Spark Connect, where the shards live in the workers' tasks."""
    if wanted_placement == "driver":
        require_context(spark, 'placement="driver"', "leave it out, and the shards share the workers' tasks")
    placement.check(wanted_placement)
    if workers > 1 and not is_true(spark, "spark.dynamicAllocation.enabled"):
        slots = _connect_slots(spark)
        if slots is not None and workers > slots:
            raise too_few(workers, 0, slots)
    if wanted_placement == "workers":
        return in_workers(workers, shards)
    return Sizes(workers, shards or shards_for(workers, "barrier"), "barrier")


def _connect_slots(spark: SparkSession) -> int | None:
    """Return the cluster's slots, or None if that is unknown. Spark would wait ten minutes before it refused a stage.

    A range has a partition for each core, unless a property says otherwise.
    """
    if property_of(spark, "spark.default.parallelism") or property_of(spark, "spark.sql.leafNodeDefaultParallelism"):
        return None
    ((cores,),) = spark.range(1 << 16).selectExpr("spark_partition_id() p").selectExpr("max(p) + 1").collect()
    return int(cores) // _cores_a_task(spark)


def is_true(spark: SparkSession, name: str) -> bool:
    """Say whether a property of the session is true."""
    return (property_of(spark, name) or "").lower() == "true"


def property_of(spark: SparkSession, name: str) -> str | None:
    """Return a property of the session, if it is set and can be read."""
    from pyspark.errors import PySparkException

    try:
        return spark.conf.get(name, None)
    except PySparkException:  # A managed service may hide a property.
        return None


def _enough_workers(rows: DataFrame, slots: int, single_worker_max_bytes: int, hold_shards: bool) -> int:
    """Return the default number of workers. It is the number of partitions if that is close, which spares a shuffle."""
    size = spark_internals.estimated_bytes(rows)
    if size is not None and size <= single_worker_max_bytes:
        return 1
    partitions = spark_internals.known_partitions(rows)
    wanted = min(slots, partitions or slots) if size is None else min(slots, workers_for(size, hold_shards))
    if partitions and wanted <= partitions <= min(slots, 2 * wanted - 1):
        return partitions
    return max(1, wanted)
