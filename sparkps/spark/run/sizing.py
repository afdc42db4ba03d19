"""How many workers and shards a fit gets, and where the shards live. docs/benchmarks/scale.md has the figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from sparkps import spark_internals
from sparkps.settings import Settings
from sparkps.spark.cluster.sessions import is_frame, require_context
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.cluster.task_slots import TaskSlots
from sparkps.spark.data.partitioning import count_whole_partitions
from sparkps.spark.data.survey import Survey
from sparkps.spark.run import placement

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

BYTES_A_WORKER = 4 << 20  # Below this, another worker only adds traffic.
_FEW_WORKERS = 8  # So many queue only briefly, even at one shard.
_BYTES_A_SHARD_HOLDER = 32 << 20  # Such a worker computes for about as long as a step's stages take.
_MOST_BYTES_A_WORKER = 128 << 20  # This is the partition that Spark gives a task by default.
_SHORT_WAIT_SECONDS = 20.0  # for more executors, by a fit that those at hand would soon finish


class PlacementOptions(NamedTuple):
    """Where the user wants a fit to run. None leaves a number to this module."""

    workers: int | None = None
    shards: int | None = None
    placement: str = "auto"
    store: Any = None  # an open `ParameterStore`, in place of `shards` and `placement`
    single_worker_max_bytes: int = 0  # the most bytes of input for which the default is one worker
    suits_workers: bool = False  # whether the fit is under BSP, and is faster with its shards in the workers

    def holds_shards(self, cluster: TaskSlots) -> bool:
        """Say whether the workers are to hold the shards. "auto" wants that if it suits, and no number is asked for."""
        prefers = self.placement == "auto" and self.suits_workers and self.shards is None and not self.store
        return (self.placement == "workers" and not self.store) or (prefers and not cluster.lacks_routes)


class Sizes(NamedTuple):
    """The numbers of a fit's workers and shards, and where the shards live."""

    workers: int
    shards: int  # of the store
    placement: str
    shard_slots: int = 0  # the task slots that the shards hold


def choose(
    spark: SparkSession,
    cluster: TaskSlots,
    survey: Survey,
    options: PlacementOptions,
    settings: Settings,
    wanted_workers: int | None = None,
) -> Sizes:
    """Return a fit's sizes. This fills in what the user has left open, and refuses what the cluster can't hold.

    A default goes by the rows and by what the cluster may grow to, unless there are `wanted_workers`, as from a
    checkpoint. It waits for the executors, and goes on with fewer if they don't come.
    """
    if options.workers:
        # Only shards that may hold slots of their own need to know how many there will be.
        slots = options.workers if options.holds_shards(cluster) else cluster.ceiling()
        sizes = _with_shards(spark, cluster, options, options.workers, slots)
        cluster.check(sizes.workers, sizes.shard_slots)
        return sizes
    slots = cluster.ceiling()
    wanted = wanted_workers or _enough_workers(survey, slots, options, options.holds_shards(cluster))
    sizes = _with_shards(spark, cluster, options, min(wanted, slots), slots)
    needed = sizes.workers + sizes.shard_slots
    cluster.check(sizes.workers, sizes.shard_slots)
    if needed <= cluster.usable():
        return sizes
    seconds = settings.meeting_timeout if wanted_workers else _patience(survey, cluster, settings)
    came = cluster.gather_up_to(needed, seconds)
    return sizes if came == needed else _with_shards(spark, cluster, options, min(wanted, came), came)


def workers_of_run(cluster: TaskSlots, data: Any, settings: Settings) -> int:
    """Return the default workers of `store.run`: one for each partition, up to the slots.

    A cluster that can grow is asked for more slots than it has only as far as a frame's size calls for them.
    """
    survey = Survey(data) if is_frame(data) else None
    slots = cluster.ceiling()
    if cluster.capacity.elastic:
        slots = min(slots, max(cluster.usable(), workers_for(survey.bytes()) if survey else 1))
    if survey and spark_internals.is_connect(data):
        slots = min(slots, max(1, len(survey.counts)))
    elif data is not None:
        slots = min(slots, count_whole_partitions(data) or slots)
    if slots <= cluster.usable():
        return slots
    return cluster.gather_up_to(slots, _patience(survey if cluster.capacity.elastic else None, cluster, settings))


def _patience(survey: Survey | None, cluster: TaskSlots, settings: Settings) -> float:
    """Return how long a default waits for more executors."""
    enough = _BYTES_A_SHARD_HOLDER * cluster.usable()
    is_small = survey is not None and survey.bytes(enough) < enough
    return min(settings.meeting_timeout, _SHORT_WAIT_SECONDS) if is_small else settings.meeting_timeout


def in_workers(workers: int, shards: int | None) -> Sizes:
    """Return the sizes with a shard in every worker. The store itself has one."""
    placement.warn_of_unused_shards(shards, workers)
    return Sizes(workers, 1, "workers")


def workers_for(size: float, hold_shards: bool = False) -> int:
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


def _enough_workers(survey: Survey, slots: int, options: PlacementOptions, hold_shards: bool) -> int:
    """Return the default number of workers. It is the number of partitions if that is close, which spares a shuffle."""
    if slots == 1:
        return 1
    fills_slots = slots * (BYTES_A_WORKER if slots <= _FEW_WORKERS else _MOST_BYTES_A_WORKER)
    size = survey.bytes(enough=max(fills_slots, options.single_worker_max_bytes + 1))
    if size <= options.single_worker_max_bytes:
        return 1
    wanted = min(slots, workers_for(size, hold_shards))
    partitions = spark_internals.known_partitions(survey.rows)
    if partitions and wanted < partitions <= min(slots, 2 * wanted - 1) and not survey.is_uneven(partitions):
        return partitions
    return wanted


def _with_shards(spark: SparkSession, cluster: TaskSlots, options: PlacementOptions, workers: int, slots: int) -> Sizes:
    """Return the sizes for so many workers, of whom a default leaves out any whose slots barrier shards need."""
    wanted = "driver" if options.store else options.placement  # An open store needs no more slots.
    placement.check(wanted)
    if not isinstance(cluster, Slots) and wanted == "driver":
        require_context(spark, 'placement="driver"', "leave it out, and the shards share the workers' tasks")
    if options.holds_shards(cluster):
        return in_workers(workers, options.shards)
    if not isinstance(cluster, Slots):  # Under Spark Connect, the shards live in the workers' tasks.
        return Sizes(workers, options.shards or shards_for(workers, "barrier"), "barrier")
    shards = options.shards or _barrier_shards(workers, slots, options.workers, wanted)
    where = placement.resolve(spark, wanted, shards, slots)
    if where == "driver" or (wanted == "auto" and options.workers and workers + shards > slots):
        return Sizes(workers, options.shards or shards_for(workers, "driver"), "driver")
    return Sizes(options.workers or max(1, min(workers, slots - shards)), shards, where, shards)


def _barrier_shards(workers: int, slots: int, chosen_workers: int | None, wanted_placement: str) -> int:
    """Return the default number of shards if they are to hold slots. `chosen_workers` is the user's number, if any."""
    unused = slots - (chosen_workers or 0)
    affordable = min(slots // placement.SLOTS_A_SHARD, unused)
    # Even a small cluster gives two slots to shards, unless the user's workers leave a barrier stage fewer.
    fewest = 1 if chosen_workers and wanted_placement == "barrier" and unused < 2 else 2
    return min(shards_for(workers, "barrier"), max(fewest, affordable))
