"""Matrix factorization written straight on tables: a rating is predicted as mean + user · item.

    spark-submit --properties-file conf/local.conf jobs/factorize.py [ratings.parquet] [--output folder]

The file has the columns user, item (integers or strings) and rating. Without one, the job draws ratings of rank 4 plus
noise. With --output, it writes each user's and each item's factors as Parquet.
"""

import argparse
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.io.credentials import without_credentials

Batches = Iterator[pa.RecordBatch]
COLUMNS = ["user", "item", "rating"]


def draw_ratings(spark: SparkSession, count: int, noise: float = 0.1) -> DataFrame:
    """Return ratings by count / 100 users of count / 200 items, whose true factors are hashes of their ids."""

    def factor(column: str, k: int) -> F.Column:
        return F.xxhash64(column, F.lit(f"{column} {k}")) / 2.0**63

    user = F.floor(F.rand(1) * (count // 100))
    item = F.floor(F.rand(2) * (count // 200))
    pairs = spark.range(count).select(user.alias("user"), item.alias("item"))
    signal = sum(factor("user", k) * factor("item", k) for k in range(4))
    return pairs.withColumn("rating", 3 + signal + noise * F.randn(3))


def factorize(
    store: ps.ParameterStore, ratings: DataFrame, mean: float, rank: int, epochs: int, batch_size: int = 2048
) -> None:
    """Fit the store's tables "users" and "items"."""
    for name in ("users", "items"):
        optimizer = ps.optim.AdaGrad(lr=0.2, weight_decay=0.002, initial_accumulator=0.1)
        store.keyed(name, rank, init=ps.init.Normal(std=0.1), optimizer=optimizer)

    def descend(worker: ps.Worker, batches: Batches) -> None:
        parts = list(batches)
        if not parts:
            return
        rows = pa.Table.from_batches(parts)
        user, item, rating = (rows[column].to_numpy() for column in COLUMNS)
        users = worker.table("users")
        items = worker.table("items")
        random = np.random.default_rng(worker.rank)
        steps = len(rating) // batch_size + 1
        for _ in range(epochs):
            for batch in np.array_split(random.permutation(len(rating)), steps):
                # One call commits the last batch's pushes and pulls this batch's rows.
                u, v = worker.clock((users, user[batch]), (items, item[batch]))
                error = (mean + (u * v).sum(axis=1) - rating[batch])[:, None]
                users.push(error * v, user[batch])
                items.push(error * u, item[batch])
                worker.report(done=worker.step, total=epochs * steps, loss=float(np.square(error).mean()))

    # One worker has all of a user's ratings, so only the items' rows are ever stale.
    store.run(ratings, descend, consistency=ps.SSP(staleness=2), partition_by="user")


def factors(store: ps.ParameterStore, ids: DataFrame, column: str) -> DataFrame:
    """Return the distinct ids in a column, each with its row of the column's table."""
    keyed = ids.select(column, F.xxhash64(column).alias("key")).distinct()
    return keyed.join(store.to_frame(f"{column}s"), "key").select(column, F.col("value").alias("factors"))


def rmse(store: ps.ParameterStore, ratings: DataFrame, mean: float) -> float:
    def squares(worker: ps.Worker, batches: Batches) -> np.ndarray:
        total = np.zeros(2)
        for batch in batches:
            user, item, rating = (batch[column].to_numpy() for column in COLUMNS)
            u = worker.keyed_table("users").lookup(user)
            v = worker.keyed_table("items").lookup(item)
            total += np.square(mean + (u * v).sum(axis=1) - rating).sum(), len(rating)
        return total

    total, count = np.sum(store.map_partitions(ratings, squares), axis=0)
    return math.sqrt(total / count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", nargs="?", type=without_credentials)
    parser.add_argument("--ratings", type=int, default=500_000, help="how many to draw, without a file")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", type=without_credentials, help="a new folder for the factors")
    arguments = parser.parse_args()

    spark = SparkSession.builder.appName("sparkps: factorize").getOrCreate()
    raw = spark.read.parquet(arguments.path) if arguments.path else draw_ratings(spark, arguments.ratings)
    keys = [F.xxhash64(column).alias(column) for column in COLUMNS[:2]]
    ratings = raw.dropna(subset=COLUMNS).select(*keys, F.col("rating").cast("double"))
    train, test = ratings.cache().randomSplit([0.9, 0.1], seed=0)
    if test.isEmpty():
        parser.error("there are too few ratings to hold a tenth out")
    mean, deviation = train.agg(F.mean("rating"), F.stddev("rating")).first()
    with ps.ParameterStore(spark) as store:
        factorize(store, train, mean, arguments.rank, arguments.epochs)
        print(f"test RMSE {rmse(store, test, mean):.4f}; the ratings' standard deviation is {deviation:.4f}")
        if arguments.output:
            for column in COLUMNS[:2]:
                factors(store, raw, column).write.parquet(f"{arguments.output}/{column}s")


if __name__ == "__main__":
    main()
