"""Giving each worker one partition of a DataFrame or an RDD."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from sparkps import spark_internals
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.data.fingerprints import row_hash
from sparkps.spark.data.survey import Survey

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import Column, DataFrame

_BY_POSITION = ("contiguous", "round_robin", "random", "overlap")
PARTITIONINGS = ("whole", "keep", "coalesce", "hash", "group", "deal", *_BY_POSITION)
_PARTITION_BITS = 33  # `monotonically_increasing_id` is the partition's index, then this many bits that count its rows
_KEYS_A_WORKER = 64  # Among so many keys for each partition, Spark's hash all but certainly sends one there.


def for_workers(data: Any, workers: int, scheme: str, *, order_column: str | None = None, seed: int = 0) -> Any:
    """Return the rows with one partition for each worker. Only the scheme "whole" takes an RDD.

    Under each scheme, a worker gets:

    - "whole": whole partitions if there are enough, or if they are by key; otherwise an even part of the rows. Their
      order is the same at every read.
    - "keep": its partition as it is, if their number is right; otherwise as with "hash".
    - "coalesce": as with "keep", or several whole partitions where that spares a shuffle. Which ones depends on where
      they are stored.
    - "hash": the rows that the hash of their values sends there.
    - "group": the rows that the hash of their column "group" sends there, sorted by that column.
    - "deal": an even part of every partition.
    - "contiguous": one of equal blocks of the rows.
    - "round_robin": every n-th row.
    - "random": the rows that the hash of their position and of `seed` sends there.
    - "overlap": all rows.

    `order_column` asks for the rows' order, with "keep", "coalesce" and the last four schemes. Rows that are shuffled
    then get a column of that name, which grows with their position, and the first two fall back on "contiguous".
    """
    assert scheme in PARTITIONINGS, scheme
    if scheme == "whole":
        return _whole_partitions(data, workers) if is_frame(data) else _whole_rdd_partitions(data, workers)
    if scheme == "deal":
        return data.repartition(workers)  # Spark deals each partition's rows out in the order of their hashes.
    if scheme == "hash":
        return _by_hash(data, workers)
    if scheme == "group":
        return data.repartition(workers, "group").sortWithinPartitions("group")
    if scheme in _BY_POSITION:
        return _by_position(data, workers, scheme, order_column, seed)
    partitions = spark_internals.known_partitions(data)
    if partitions == workers:
        return data
    if order_column:
        return _by_position(data, workers, "contiguous", order_column, seed)
    if scheme == "coalesce" and partitions and partitions > workers and spark_internals.is_stored(data):
        return data.coalesce(workers)
    return _by_hash(data, workers)


def count_whole_partitions(data: Any) -> int | None:
    """Return the number of partitions that the scheme "whole" finds in a DataFrame or an RDD, if that is known."""
    if is_frame(data):
        return spark_internals.known_partitions(data, through_local_sort=True)
    return int(data.getNumPartitions())


def with_fixed_partitioning(data: Any) -> Any:
    """Return rows that every later job cuts into the same partitions. This runs their shuffles.

    Spark plans each query afresh: it samples new bounds for a sort, and cuts files and shuffles to suit its cores.
    """
    if not is_frame(data) or spark_internals.is_cached(data):
        return data
    return spark_internals.frame_over_own_rdd(data)


def _by_hash(frame: DataFrame, workers: int) -> DataFrame:
    from pyspark.sql import functions as F

    return frame.repartition(workers, F.xxhash64(*frame.columns))


def _whole_partitions(frame: DataFrame, workers: int) -> DataFrame:
    from pyspark.sql import functions as F

    names = [f"c{index}" for index in range(len(frame.columns))]  # The frame's own may repeat.
    named = frame.toDF(*names)
    if spark_internals.is_connect(frame):  # It shows no number of partitions, and empty ones can't be counted.
        plan = spark_internals.plan_text(frame)
        partitions: int | None = len(Survey(frame).counts)
        by_key = "RepartitionByExpression" in plan
        in_order = "Exchange" not in plan
    else:
        partitions = count_whole_partitions(frame)
        in_order = not spark_internals.ends_in_shuffle(frame)
        if partitions == workers:
            return frame if in_order else named.sortWithinPartitions(row_hash(named)).toDF(*frame.columns)
        by_key = spark_internals.ends_in_shuffle_by_key(frame)
        may_hide_a_shuffle = partitions is None or spark_internals.is_cached(frame)
        if not by_key and may_hide_a_shuffle and spark_internals.has_shuffle_by_key(frame):
            by_key = True  # What follows the shuffle, such as a UDF or a window, may keep its partitions.
            in_order = False
    if (partitions or 0) < workers and not by_key:
        return named.repartition(workers).sortWithinPartitions(row_hash(named)).toDF(*frame.columns)

    order = F.monotonically_increasing_id() if in_order else row_hash(named)
    numbered = named.select(*names, F.spark_partition_id().alias("partition"), order.alias("order"))
    routed = numbered.repartition(workers, _routes(frame, workers)[F.col("partition") % workers])
    return routed.sortWithinPartitions("partition", "order").select(*names).toDF(*frame.columns)


def _whole_rdd_partitions(rdd: RDD[Any], workers: int) -> RDD[Any]:
    def numbered(partition: int, elements: Iterable[Any]) -> Iterator[tuple[tuple[int, int], Any]]:
        return (((partition, index), element) for index, element in enumerate(elements))

    partitions = rdd.getNumPartitions()
    if partitions == workers:
        return rdd
    stay_whole = partitions > workers or rdd.partitioner is not None
    route: Any = operator.itemgetter(0) if stay_whole else sum  # of an element's (partition, index)
    return rdd.mapPartitionsWithIndex(numbered).repartitionAndSortWithinPartitions(workers, route).values()


def _by_position(frame: DataFrame, workers: int, scheme: str, order_column: str | None, seed: int) -> DataFrame:
    from pyspark.sql import functions as F

    columns = [*frame.columns, order_column] if order_column else frame.columns
    position = order_column or "sparkps_position"
    if workers == 1:
        return frame.withColumn(position, F.monotonically_increasing_id()).repartition(1).select(*columns)
    if scheme == "random":
        rank = F.pmod(F.xxhash64(position, F.lit(seed)), F.lit(workers))
    elif scheme == "overlap":
        rank = F.explode(F.sequence(F.lit(0), F.lit(workers - 1)))
    else:
        # Adaptive execution, or a coalesce, might cut the rows in one way for their count, and in another afterwards.
        if spark_internals.known_partitions(frame) is None:
            frame = frame.localCheckpoint(eager=False)
        else:
            frame = with_fixed_partitioning(frame)
        index, total = _row_index(frame, F.col(position))
        rank = index % workers if scheme == "round_robin" else _block_of(index, total, workers)
    ranked = frame.withColumn(position, F.monotonically_increasing_id()).withColumn("rank", rank)
    return ranked.repartition(workers, _routes(frame, workers)[F.col("rank").cast("int")]).select(*columns)


def _row_index(frame: DataFrame, position: Column) -> tuple[Column, int]:
    """Return a row's index in the whole frame, given its `monotonically_increasing_id`, and the number of rows.

    This runs a job, which counts each partition's rows.
    """
    from pyspark.sql import functions as F

    counts = dict(map(tuple, frame.groupBy(F.spark_partition_id()).count().collect()))
    sizes = [counts.get(partition, 0) for partition in range(max(counts, default=0) + 1)]
    *starts, total = accumulate(sizes, initial=0)
    partition = F.least(F.shiftright(position, _PARTITION_BITS).cast("int"), F.lit(len(starts) - 1))
    return _longs(starts)[partition] + position.bitwiseAND(2**_PARTITION_BITS - 1), total


def _block_of(index: Column, total: int, workers: int) -> Column:
    """Return which of `workers` blocks of nearly equal size holds the row with this index."""
    from pyspark.sql import functions as F

    size, longer = divmod(total, workers)  # The first `longer` blocks have one row more.
    block = F.when(index < longer * (size + 1), index / (size + 1)).otherwise((index - longer) / max(size, 1))
    return F.least(F.floor(block), F.lit(workers - 1))


def _routes(frame: DataFrame, workers: int) -> Column:
    """Return an array that has, for each of so many partitions, a key that Spark's hash partitioning sends there."""
    from pyspark.sql import functions as F

    keys = frame.sparkSession.range(0, _KEYS_A_WORKER * workers, numPartitions=1)
    key_of = dict(map(tuple, keys.select(F.pmod(F.hash("id"), F.lit(workers)), "id").collect()))
    return _longs([key_of[rank] for rank in range(workers)])


def _longs(numbers: list[int]) -> Column:
    """Return a constant array. One expression is far quicker to build than a literal for each number."""
    from pyspark.sql import functions as F

    return F.expr(f"array({', '.join(f'{number}L' for number in numbers)})")
