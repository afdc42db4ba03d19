"""Parts of the suite: trees for counts, amounts and ranking, beside xgboost.spark and LightGBM."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import race
import workloads
from pyspark.sql import DataFrame, SparkSession
from race import READING
from results import Comparison, Entry
from sklearn.metrics import mean_tweedie_deviance
from trees import XGBOOST
from xgboost.spark import SparkXGBRanker, SparkXGBRegressor

from sparkps.ml import GBTRanker, GBTRegressor

_XGBOOST = {"num_workers": 2, "n_estimators": 100, "max_depth": 6, "max_bin": 255, "learning_rate": 0.1}
_LIGHTGBM = {"max_depth": 6, "num_leaves": 64, "num_threads": 2, "verbose": -1}
_TARGET = 2.5


def counts(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    x, columns = workloads.counts(args.rows, 1)
    test_x, test_columns = workloads.counts(args.rows // 5, 2)
    train = workloads.frame(spark, args.folder / f"counts-{args.rows}", lambda: (x, columns))
    test = workloads.frame(spark, args.folder / f"counts-test-{args.rows}", lambda: (test_x, test_columns))
    ours = GBTRegressor(lossType="poisson", offsetCol="offset")
    peer = SparkXGBRegressor(objective="count:poisson", base_margin_col="offset", verbose=False, **_XGBOOST)

    def score(scored: pd.DataFrame) -> str:
        return f"deviance {mean_tweedie_deviance(scored.label, scored.prediction, power=1):.4f}"

    def lightgbm_scored(model: lightgbm.Booster) -> pd.DataFrame:
        return pd.DataFrame(test_columns).assign(prediction=model.predict(test_x) * np.exp(test_columns["offset"]))

    on_arrays = partial(_lightgbm, x, columns["label"], {"objective": "poisson"}, init_score=columns["offset"])
    yield _compare("Poisson trees, counts", ours, peer, train, test, on_arrays, lightgbm_scored, score, args)


def ranking(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    x, columns = workloads.queries(args.rows, 1)
    test_x, test_columns = workloads.queries(args.rows // 5, 2)
    train = workloads.frame(spark, args.folder / f"queries-{args.rows}", lambda: (x, columns))
    test = workloads.frame(spark, args.folder / f"queries-test-{args.rows}", lambda: (test_x, test_columns))
    peer = SparkXGBRanker(qid_col="group", verbose=False, **_XGBOOST)

    def lightgbm_scored(model: lightgbm.Booster) -> pd.DataFrame:
        return pd.DataFrame(test_columns).assign(prediction=model.predict(test_x))

    on_arrays = _lightgbm_ranker(x, columns["label"], columns["group"])
    yield _compare("Ranking trees, queries", GBTRanker(), peer, train, test, on_arrays, lightgbm_scored, _ndcg, args)


def real_claims_and_queries(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    """These are small, so they show quality. LightGBM's time is without Spark."""
    if not os.environ.get("SPARKPS_DATA"):
        print("the real claims and queries are left out, since SPARKPS_DATA doesn't name the folder of the data sets")
        return
    folder = Path(os.environ["SPARKPS_DATA"])
    table = pd.read_parquet(folder / "motor_claims/claims.parquet")
    table = table.assign(offset=np.log(table.pop("expo")), fleet=table.fleet.astype(str))
    features = [name for name in table if name not in ("nclaims", "amount", "offset")]
    typed = table[features].astype({name: "category" for name in features if table[name].dtype == object})
    held = np.arange(len(table)) % 5 == 0
    table[~held].to_parquet(args.folder / "claims.parquet")
    train = spark.read.parquet(str(args.folder / "claims.parquet")).cache()
    for label, loss, power in (("nclaims", "poisson", 1), ("amount", "tweedie", 1.5)):
        ours = GBTRegressor(featuresCols=features, labelCol=label, lossType=loss, offsetCol="offset", maxDepth=4)
        # With an offset, LightGBM fits no constant of its own, so it gets the mean rate's.
        start = table.offset + np.log(table[label][~held].sum() / np.exp(table.offset[~held]).sum())
        options = {"objective": loss, "max_depth": 4}
        peer = partial(_lightgbm, typed[~held], table[label][~held], options, init_score=start[~held])
        seconds, models = race.take_turns({"sparkps": race.warm_fit(ours, train), "LightGBM": peer}, args.repeats)
        predictions = {
            "sparkps": models["sparkps"].predictor().predict(table[held]),
            "LightGBM": models["LightGBM"].predict(typed[held]) * np.exp(start[held]),
        }
        deviance = partial(mean_tweedie_deviance, table[label][held], power=power)
        first, second = (Entry(name, seconds[name], f"deviance {deviance(predictions[name]):.4g}") for name in seconds)
        yield Comparison(f"{loss.title()} trees, motor claims", first, [second])

    train = spark.read.parquet(str(folder / "ranking/train.parquet")).cache()
    learnt, test = (pd.read_parquet(folder / f"ranking/{name}.parquet") for name in ("train", "test"))
    peer = _lightgbm_ranker(np.stack(learnt.features), learnt.label.to_numpy(), learnt["query"].to_numpy())
    calls = {"sparkps": race.warm_fit(GBTRanker(groupCol="query"), train), "LightGBM": peer}
    seconds, models = race.take_turns(calls, args.repeats)
    models["sparkps"] = models["sparkps"].predictor()
    scored = {
        name: test.assign(group=test["query"], prediction=models[name].predict(np.stack(test.features)))
        for name in calls
    }
    first, second = (Entry(name, seconds[name], _ndcg(scored[name])) for name in calls)
    yield Comparison("Ranking trees, LightGBM's example queries", first, [second])


def _compare(
    work: str,
    ours: Any,
    peer: Any,
    train: DataFrame,
    test: DataFrame,
    on_arrays: Callable[[], lightgbm.Booster],
    lightgbm_scored: Callable[[lightgbm.Booster], pd.DataFrame],
    score: Callable[[pd.DataFrame], str],
    args: Namespace,
) -> Comparison:
    calls = {"sparkps": race.warm_fit(ours, train), XGBOOST: race.warm_fit(peer, train)}
    others = {"LightGBM": on_arrays, READING: race.warm_read(ours, train)}
    seconds, models = race.take_turns(calls | others, args.repeats)
    print(models["sparkps"].summary.metrics.summary())
    notes = {name: score(models[name].transform(test).drop("features").toPandas()) for name in calls}
    peers = [
        Entry(XGBOOST, seconds[XGBOOST], notes[XGBOOST], _TARGET),
        Entry("LightGBM", seconds["LightGBM"], score(lightgbm_scored(models["LightGBM"]))),
    ]
    return Comparison(
        work, Entry("sparkps", seconds["sparkps"], notes["sparkps"]), [*peers, race.limit(READING, seconds)]
    )


def _lightgbm(x: Any, y: Any, options: dict[str, Any], **columns: Any) -> lightgbm.Booster:
    return lightgbm.train(_LIGHTGBM | options, lightgbm.Dataset(x, y, **columns), 100)


def _lightgbm_ranker(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Callable[[], lightgbm.Booster]:
    """Its rows are sorted by group beforehand."""
    order = np.argsort(groups, kind="stable")
    sizes = np.unique(groups, return_counts=True)[1]
    return partial(_lightgbm, x[order], y[order], {"objective": "lambdarank"}, group=sizes)


def _ndcg(scored: pd.DataFrame) -> str:
    def discounted(order: str) -> pd.Series:
        ranks = scored.groupby("group")[order].rank(method="first", ascending=False)
        return ((2.0**scored.label - 1) * (ranks <= 10) / np.log2(ranks + 1)).groupby(scored.group).sum()

    return f"NDCG@10 {(discounted('prediction') / discounted('label')).fillna(1).mean():.4f}"
