"""A part of the suite: ALS beside MLlib and the package `implicit`. As a program, it measures ALS's warm starts."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import race
import workloads
from pyspark.ml import recommendation as mllib
from pyspark.sql import DataFrame, SparkSession
from race import READING
from results import ROOT, Comparison, Entry
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from sparkps.ml import ALS

PARAMS = {"rank": 32, "regParam": 0.05, "maxIter": 10, "coldStartStrategy": "drop"}
BEST = 10
PEER = "implicit, no Spark"
_ROWS_A_SUITE_ROW = 5
_GREATEST_GAP = 0.01  # between our RMSE and MLlib's
_DAYS = 6
_FIRST_DAYS = 16  # The first model has as many rows as so many days.


def ratings(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    count = _ROWS_A_SUITE_ROW * args.rows
    rows, test = (workloads.load_ratings(spark, *own, args.folder) for own in ((count, 1), (args.rows, 2)))
    cores = spark.sparkContext.defaultParallelism
    ours = ALS(**PARAMS)
    theirs = mllib.ALS(**PARAMS).setNumBlocks(cores)
    pairs = _matrix(workloads.ratings(count, 1))
    fits = {
        READING: race.warm_read(ours, rows),
        "sparkps": race.warm_fit(ours, rows),
        "implicit feedback": race.warm_fit(ALS(**PARAMS, implicitPrefs=True), rows),
        "one worker": race.warm_fit(ALS(**PARAMS, numWorkers=1), rows),
        PEER: partial(_fit_peer, pairs, cores),
    }
    seconds, models = race.take_turns(fits, args.repeats)
    warm = theirs.fit(rows.sample(0.01, 0), {theirs.maxIter: 1})
    _add_mllib(seconds, models, partial(theirs.fit, rows))
    own_error, their_error = (_rmse(models[name], test) for name in ("sparkps", "MLlib"))
    verdict = "met" if own_error <= (1 + _GREATEST_GAP) * their_error else "**missed**"
    note = f"RMSE {own_error:.4f} (at most {_GREATEST_GAP:.0%} above MLlib's: {verdict})"
    others = [
        Entry("MLlib", seconds["MLlib"], f"RMSE {their_error:.4f}", 8),
        Entry("sparkps, one worker", seconds["one worker"], "the same model", is_peer=False),
        race.limit(READING, seconds),
    ]
    yield Comparison("ALS, ratings", Entry("sparkps", seconds["sparkps"], note), others)
    peer = Entry(PEER, seconds[PEER], "3 steps of conjugate gradients for each id", 1)
    yield Comparison("ALS, ratings as implicit feedback", Entry("sparkps", seconds["implicit feedback"]), [peer])
    _recommend(warm, subset=rows.sample(0.0002, 0))
    yield from _recommending(models, rows, pairs, args.repeats)


def _recommending(models: dict[str, Any], rows: DataFrame, pairs: csr_matrix, repeats: int) -> Iterator[Comparison]:
    by_peer = partial(_recommend_by_peer, models[PEER], pairs)
    calls = {
        "sparkps": partial(_recommend, models["sparkps"]),
        PEER: partial(by_peer, filter_already_liked_items=False),
        "unseen": partial(_recommend, models["sparkps"], exclude=rows),
        "unseen by the peer": partial(by_peer, filter_already_liked_items=True),
    }
    calls["unseen"]()
    seconds, results = race.take_turns(calls, repeats)
    _add_mllib(seconds, results, partial(_recommend, models["MLlib"]))
    others = [Entry("MLlib", seconds["MLlib"], target=8), Entry(PEER, seconds[PEER], target=1)]
    yield Comparison(f"ALS, {BEST} items for every user", Entry("sparkps", seconds["sparkps"]), others)
    peer = Entry(PEER, seconds["unseen by the peer"], "its pairs are already sorted by user")
    yield Comparison(f"ALS, {BEST} unseen items for every user", Entry("sparkps", seconds["unseen"]), [peer])


def _add_mllib(seconds: dict[str, float], results: dict[str, Any], call: Any) -> None:
    """MLlib takes minutes, so it runs once."""
    own_seconds, own_results = race.take_turns({"MLlib": call}, 1)
    seconds |= own_seconds
    results |= own_results


def _matrix(table: pa.Table) -> csr_matrix:
    """Return the confidences that ALS gives these pairs as implicit feedback."""
    user, item, rating = (column.to_numpy() for column in table.columns)
    return csr_matrix((1 + np.abs(rating), (user, item)))


def _fit_peer(pairs: csr_matrix, threads: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # It has threads of its own, and asks for this.
        model = AlternatingLeastSquares(
            PARAMS["rank"], PARAMS["regParam"], iterations=PARAMS["maxIter"], num_threads=threads, random_state=0
        )
        model.fit(pairs, show_progress=False)
    return model


def _recommend_by_peer(model: Any, pairs: csr_matrix, **options: Any) -> None:
    with threadpool_limits(1, "blas"):
        model.recommend(np.arange(pairs.shape[0]), pairs, N=BEST, **options)


def _recommend(model: Any, subset: DataFrame | None = None, **options: Any) -> None:
    found = model.recommendForUserSubset(subset, BEST) if subset else model.recommendForAllUsers(BEST, **options)
    found.write.format("noop").mode("overwrite").save()


def _rmse(model: Any, test: DataFrame) -> float:
    return model.transform(test).selectExpr("sqrt(avg(pow(rating - prediction, 2)))").first()[0]


def show_days(spark: SparkSession, name: str, train: pd.DataFrame, test: pd.DataFrame, **params: Any) -> None:
    """Print the quality of a first model, of six further days in three ways, and of one fit on all the rows."""
    bounds = [len(train) * day // (_FIRST_DAYS + _DAYS) for day in range(_FIRST_DAYS, _FIRST_DAYS + _DAYS + 1)]
    days = [spark.createDataFrame(train[start:stop]) for start, stop in pairwise(bounds)]
    als = ALS(**params)
    first = als.fit(spark.createDataFrame(train[: bounds[0]]))
    models = {"first model": first}
    for way, decay in (("six days", 1.0), ("six days, from forServing()", 1.0), ("six days, decay=0", 0.0)):
        with tempfile.TemporaryDirectory() as path:
            model = first
            for day in days:
                (model.forServing() if "forServing" in way else model).write().overwrite().save(path)
                model = als.copy().setParams(initialModel=path, decay=decay).fit(day)
        models[way] = model
    models["one fit"] = als.fit(spark.createDataFrame(train))
    test = test[np.isfinite(first.predictor().predict(test))]
    print(name)
    for way, model in models.items():
        print(f"  {way:<30}{_quality(model.predictor(), train, test)}", flush=True)


def _quality(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> str:
    if not model.implicit:
        return f"RMSE {np.sqrt(np.mean((model.predict(test) - test.rating) ** 2)):.4f}"
    found = model.recommend(test.user, BEST, exclude=train)
    listed = found["recommendations"].combine_chunks()
    pairs = pd.DataFrame({"user": found["user"].take(listed.value_parent_indices()), "item": listed.values.field(0)})
    return f"precision at {BEST} {len(pairs.merge(test[['user', 'item']].drop_duplicates())) / len(pairs):.4f}"


def main(args: Namespace) -> None:
    spark = harness.session()
    spark.conf.set("spark.sql.execution.arrow.pyspark.enabled", "true")
    spark.conf.set("spark.sql.execution.arrow.localRelationThreshold", "0")  # Millions of rows would lie in a plan.
    sets = {}
    if "movielens" in args.only:
        films = pd.read_pickle(Path(ROOT, "build/services/movielens"), compression="xz")
        films = pd.DataFrame({"user": films.userId, "item": films.movieId, "rating": films.rating})
        held = np.arange(len(films)) % 5 == 0
        sets["MovieLens"] = films[~held].sample(frac=1, random_state=0), films[held], {}
    if "ratings" in args.only:
        train, test = (
            workloads.ratings(*own).to_pandas() for own in ((_ROWS_A_SUITE_ROW * args.rows, 1), (args.rows, 2))
        )
        sets["ratings"] = train, test, PARAMS
    for name, (train, test, params) in sets.items():
        show_days(spark, name, train, test, **params)
        show_days(spark, f"{name} as implicit feedback", train, test, **params, implicitPrefs=True)


if __name__ == "__main__":
    main(harness.parser(__doc__, ["movielens", "ratings"]).parse_args())
