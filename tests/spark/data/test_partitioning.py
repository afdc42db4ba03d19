"""Which rows each scheme gives to which worker."""

import pytest
from pyspark.sql import functions as F

from sparkps import spark_internals
from sparkps.spark.data.partitioning import PARTITIONINGS, for_workers

ALL = list(range(22))


@pytest.fixture
def rows(spark):
    return spark.range(len(ALL), numPartitions=4)


def by_worker(frame, order="id"):
    """Return each partition's ids."""
    found = frame.select("id", F.col(order).alias("order"), F.spark_partition_id().alias("worker")).collect()
    found.sort(key=lambda row: row.order)
    return [[row.id for row in found if row.worker == worker] for worker in range(frame.rdd.getNumPartitions())]


@pytest.mark.parametrize("scheme", sorted(set(PARTITIONINGS) - {"overlap", "group"}))
def test_each_row_goes_to_one_worker(rows, scheme):
    frame = for_workers(rows, 3, scheme)
    parts = by_worker(frame)
    assert frame.columns == ["id"]
    assert len(parts) == 3
    assert sorted(row for part in parts for row in part) == ALL


def test_schemes_by_position_follow_the_rows_order_and_can_pass_it_on(rows):
    def ordered(scheme, workers=3):
        return by_worker(for_workers(backwards, workers, scheme, order_column="at"), "at")

    backwards = rows.selectExpr("21 - id AS id")
    ids = ALL[::-1]
    assert ordered("contiguous") == ordered("keep") == [ids[:8], ids[8:15], ids[15:]]
    assert ordered("round_robin") == [ids[0::3], ids[1::3], ids[2::3]]
    assert ordered("overlap") == [ids] * 3
    assert ordered("coalesce", 1) == [ids]


def test_the_random_scheme_follows_its_seed(rows):
    first, again, other = (by_worker(for_workers(rows, 3, "random", seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_a_shuffle_is_spared_only_where_the_scheme_allows_it(rows):
    def shuffles(frame, workers, scheme):
        return spark_internals.ends_in_shuffle(for_workers(frame, workers, scheme))

    assert all(for_workers(rows, 4, scheme) is rows for scheme in ("keep", "coalesce", "whole"))
    assert shuffles(rows, 4, "hash")
    assert shuffles(rows, 2, "keep")
    assert not shuffles(rows, 2, "coalesce")
    assert shuffles(rows, 5, "coalesce")
    assert shuffles(rows.repartition(4), 2, "coalesce")
