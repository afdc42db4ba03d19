"""A fit is sized by its rows, whatever Spark estimates, and one large partition is spread."""

import numpy as np
import pytest

import sparkps as ps
from sparkps.ml import GBTClassifier, LogisticRegression
from sparkps.spark.data.survey import Survey


def test_the_size_is_that_of_the_rows_and_not_of_their_source(spark, tmp_path):
    spark.range(100_000).selectExpr(*(f"double(id % 3) c{i}" for i in range(20))).write.parquet(str(tmp_path / "few"))
    assert Survey(spark.read.parquet(str(tmp_path / "few"))).bytes() == 100_000 * 20 * 8
    derived = spark.range(1000).selectExpr("array_repeat(rand(1), 500) v", "repeat('x', 92) s", "array('ab', null) w")
    assert Survey(derived).bytes() == 1000 * (4000 + 100 + 10)
    left, right = (spark.range(3000).selectExpr("id", f"id * 2 {name}") for name in "ab")
    assert Survey(left.hint("merge").join(right, "id")).bytes() == 3000 * 24
    assert Survey(spark.range(9).where("id > 9")).bytes() == 0


def test_a_frame_that_fails_as_it_is_counted_gives_one_short_error(spark):
    rows = spark.range(9).where("if(id = 5, raise_error('as planned'), true)").selectExpr("id x", "id > 3 label")
    with pytest.raises(ps.WorkerError, match=r"\Areading the rows failed: .{0,300}as planned"):
        GBTClassifier(featuresCols=["x"]).fit(rows)


def test_one_oversized_partition_is_spread_over_the_workers(spark):
    columns = [f"sin(id * {i + 1}) c{i}" for i in range(15)]
    rows = spark.range(400_000, numPartitions=4).where("id < 100000 or id % 100 = 0").selectExpr(*columns)
    rows = rows.selectExpr("*", "double(c0 > 0) label")
    names = rows.columns[:-1]
    assert not Survey(rows.where("c1 > 0.99")).is_uneven(4)

    def rows_by_worker(summary):
        return summary.toPandas()["rows"].to_numpy(float)

    trees = GBTClassifier(featuresCols=names, maxIter=1, numWorkers=2).fit(rows)
    linear = LogisticRegression(featuresCols=names, maxIter=1, regParam=0.1).fit(rows)
    loop = ps.train(
        rows, {"w": 0.0}, lambda *_: {"w": 0.0}, features=names, batch_size=9999, shuffle=False, num_workers=4
    )
    for summary, workers in ((trees.summary, 2), (linear.summary, 4), (loop.summary, 4)):
        np.testing.assert_allclose(
            rows_by_worker(summary) / rows_by_worker(summary).sum(), [1 / workers] * workers, 0.05
        )
