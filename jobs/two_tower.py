"""A two-tower recommender on MovieLens, trained with in-batch negatives, beside the most popular movies.

    spark-submit --properties-file conf/local.conf jobs/two_tower.py ratings.csv [--movies movies.csv]

The file is MovieLens's ratings.csv, ratings.dat or u.data, or any CSV or Parquet with the columns userId and movieId.
Every rating counts as a sign of interest. A random fifth is held out, and a user's recall is the share of their
held-out movies that are among their k recommendations.
"""

import argparse
import sys

import numpy as np
import pandas as pd
import torch
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from torch import nn

import sparkps as ps
import sparkps.torch
from sparkps.cli import sources
from sparkps.cli.arguments import declare_reading
from sparkps.cli.paths import InputFiles

SEPARATORS = {".dat": "::", ".data": "\t"}  # of the older MovieLens files, which have no header
TEMPERATURE = 0.2
SCORES_AT_ONCE = 10_000_000


class Tower(nn.Module):
    """A unit vector for each id: its embedding, plus what a small network makes of that."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.ids = sparkps.torch.Embedding(dim, init=ps.init.Normal(std=0.1), optimizer=ps.optim.AdaGrad(lr=0.1))
        self.network = nn.Sequential(nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = self.ids(ids)
        return nn.functional.normalize(rows + self.network(rows), dim=1)


class TwoTowers(nn.Module):
    def __init__(self, dim: int = 32) -> None:
        super().__init__()
        self.users = Tower(dim)
        self.movies = Tower(dim)

    def forward(self, user: torch.Tensor, movie: torch.Tensor, log_count: torch.Tensor) -> torch.Tensor:
        """Return the logit of each of the batch's movies for each of its users."""
        logits = self.users(user) @ self.movies(movie).T / TEMPERATURE
        # A movie is a negative as often as it is rated, so the popular ones would be pushed down (Yi and others, 2019).
        logits = logits - log_count
        repeats = (movie[:, None] == movie).fill_diagonal_(False)  # A row's own movie is no negative for it.
        return logits.masked_fill(repeats, -torch.inf)


def in_batch_loss(logits: torch.Tensor, _: None) -> torch.Tensor:
    """Return the cross entropy of picking each user's own movie among those of the batch."""
    return nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def read(spark: SparkSession, path: str, columns: list[str], arguments: argparse.Namespace) -> DataFrame:
    """Return two columns of a file as text: those of these names, or the first two if it has no header."""
    files = InputFiles.find(spark, path, arguments.option)
    separator = next((value for suffix, value in SEPARATORS.items() if files.path.endswith(suffix)), None)
    if separator and not arguments.format:
        options = {"sep": separator, "encoding": "ISO-8859-1", **dict(arguments.option)}
        rows = spark.read.options(**options).csv(files.pattern, f"{columns[0]} string, {columns[1]} string")
    else:
        found = sources.read(spark, files, arguments, sources.Expected(text=columns, numbers=()))
        rows = found.frame.select([found.field(name, "the column").name for name in columns]).toDF(*columns)
    return rows.select([F.trim(F.col(name).cast("string")).alias(name) for name in columns])


def recommend(users: DataFrame, movies: pd.DataFrame, k: int) -> DataFrame:
    """Add to each user the k movies that they haven't `seen` whose `vector` has the greatest product with their own."""
    shared = users.sparkSession.sparkContext.broadcast((pd.Index(movies["movie"]), np.stack(movies["vector"])))

    @F.pandas_udf("array<long>")
    def best(vectors: pd.Series, seen: pd.Series) -> pd.Series:
        ids, matrix = shared.value
        chosen = []
        step = max(1, SCORES_AT_ONCE // len(ids))
        for start in range(0, len(vectors), step):
            own = seen.iloc[start : start + step]
            scores = np.stack(vectors.iloc[start : start + step]) @ matrix.T
            scores[
                np.repeat(np.arange(len(own)), own.map(len)), ids.get_indexer(np.concatenate(own.tolist()))
            ] = -np.inf
            top = torch.from_numpy(scores).topk(min(k, len(ids)))
            chosen += map(np.compress, top.values.isfinite().numpy(), ids.to_numpy()[top.indices.numpy()])
        return pd.Series(chosen)

    return users.withColumn("recommended", best("vector", "seen"))


def recall(recommended: DataFrame) -> float:
    found = F.size(F.array_intersect("recommended", "wanted")) / F.size("wanted")
    return recommended.agg(F.mean(found)).first()[0]


def show(recommended: DataFrame, names: DataFrame) -> None:
    """Print the first recommendations of three users. `names` has each `movie`'s `title`."""
    for row in recommended.orderBy(F.length("userId"), "userId").limit(3).collect():
        first = row.recommended[:5]
        titles = dict(names.where(F.col("movie").isin(first)).select("movie", "title").collect())
        print(f"User {row.userId}:")
        for movie in first:
            print(f"  {titles[movie]}{' (held out)' if movie in row.wanted else ''}")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--movies", help="a file with the columns movieId and title, such as movies.csv or movies.dat")
    parser.add_argument("-k", type=int, default=20, help="how many movies each user is recommended")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int)
    declare_reading(parser, labelled=False)
    arguments = parser.parse_args()
    if arguments.k < 1:
        parser.error("-k must be at least 1")
    return arguments


def main() -> None:
    arguments = parse()
    spark = SparkSession.builder.appName("sparkps: two towers").getOrCreate()
    ratings = read(spark, arguments.path, ["userId", "movieId"], arguments).where("userId != '' and movieId != ''")
    ratings = (
        ratings.distinct().withColumns({"user": F.xxhash64("userId"), "movie": F.xxhash64("movieId")}).localCheckpoint()
    )
    is_held_out = F.xxhash64("user", "movie") % 5 == 0
    train = ratings.where(~is_held_out)
    seen = train.groupBy("userId", "user").agg(F.collect_list("movie").alias("seen"))
    wanted = ratings.where(is_held_out).groupBy("user").agg(F.collect_list("movie").alias("wanted"))
    users = seen.join(wanted, "user").localCheckpoint()
    if users.isEmpty():
        raise ps.DataError("no user has enough ratings to hold some out")
    movies = train.groupBy("movieId", "movie").agg(F.log(F.count("*")).alias("log_count")).localCheckpoint()
    names = movies.withColumn("title", F.concat(F.lit("movie "), "movieId"))
    if arguments.movies:
        titles = read(spark, arguments.movies, ["movieId", "title"], arguments)
        names = names.join(titles, "movieId", "left").select(
            "movie", F.coalesce(titles.title, names.title).alias("title")
        )
    print(f"{ratings.count():,} ratings; {movies.count():,} movies to recommend to {users.count():,} users")

    torch.manual_seed(0)
    result = sparkps.torch.train(
        train.join(movies.drop("movieId"), "movie"),
        TwoTowers(),
        in_batch_loss,
        features={"user": "user", "movie": "movie", "log_count": "log_count"},
        label=None,
        optimizer=lambda model: torch.optim.AdamW(model.parameters(), lr=0.001),
        epochs=arguments.epochs,
        batch_size=512,
        num_workers=arguments.workers,
    )
    print(f"The loss went from {result.history['loss'][0]:.3f} to {result.history['loss'][-1]:.3f}")

    # Each tower scores its own side alone, which is what makes retrieval cheap.
    user_vectors = sparkps.torch.transform(users, result.model.users, features="user", output="vector")
    movie_vectors = sparkps.torch.transform(movies, result.model.movies, features="movie", output="vector")
    personal = recommend(user_vectors, movie_vectors.orderBy("movie").toPandas(), arguments.k).localCheckpoint()
    popularity = movies.withColumn("vector", F.array("log_count")).orderBy("movie").toPandas()
    popular = recommend(users.withColumn("vector", F.array(F.lit(1.0))), popularity, arguments.k)
    print(f"recall@{arguments.k}: two towers {recall(personal):.4f}, most popular {recall(popular):.4f}")
    show(personal, names)


if __name__ == "__main__":
    try:
        main()
    except (ps.ArgumentError, ps.DataError) as error:
        sys.exit(f"two_tower.py: {error}")
