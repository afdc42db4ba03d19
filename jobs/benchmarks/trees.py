"""Parts of the suite: boosted trees beside xgboost.spark, MLlib and LightGBM. 100 trees, 255 bins, rate 0.1."""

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
import xgboost
from pyspark.ml import Pipeline
from pyspark.ml import classification as mllib
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import DataFrame, SparkSession
from race import NOTHING, READING
from results import Comparison, Entry
from xgboost.spark import SparkXGBClassifier

from sparkps.ml import GBTClassifier

XGBOOST = "xgboost.spark"
_SAMPLED = "sparkps, sampled by gradient"
_GOSS = "LightGBM, GOSS"
_RATE = 0.15  # of the rows, in both. GOSS takes a third of those for their gradients, and the rest at random.
_SCORINGS = 200  # of one row, that are timed together


def dense(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    train, test = workloads.both(spark, "dense", args.rows, args.folder)
    x, y = workloads.dense(args.rows, 1)
    test_x, test_y = workloads.dense(args.rows // 5, 2)
    on_arrays = {
        "LightGBM, quantized": partial(_lightgbm, x, y, use_quantized_grad=True),
        "LightGBM": partial(_lightgbm, x, y),
        _GOSS: partial(_lightgbm, x, y, data_sample_strategy="goss", top_rate=_RATE / 3, other_rate=2 * _RATE / 3),
    }
    estimators = {
        "sparkps": GBTClassifier(),
        _SAMPLED: GBTClassifier(samplingMethod="gradient", subsamplingRate=_RATE),
        XGBOOST: _xgboost(),
    }
    calls = {name: race.warm_fit(estimator, train) for name, estimator in estimators.items()}
    seconds, models = race.take_turns(
        {**calls, **on_arrays, READING: race.warm_read(GBTClassifier(), train)}, args.repeats
    )
    notes = {name: race.quality(models[name], test) for name in calls}
    notes["sparkps"] += f"; {calls['sparkps'].exchanges(0.15)}"
    notes |= {name: race.scores(test_y, models[name].predict(test_x)) for name in on_arrays}

    def comparison(work: str, ours: str, targets: dict[str, float | None]) -> Comparison:
        print(models[ours].summary.metrics.summary())
        peers = [Entry(name, seconds[name], notes[name], target) for name, target in targets.items()]
        return Comparison(work, Entry("sparkps", seconds[ours], notes[ours]), [*peers, race.limit(READING, seconds)])

    yield comparison("Trees, dense", "sparkps", {XGBOOST: 3.3, "LightGBM, quantized": 1, "LightGBM": None})
    yield comparison(f"Trees on {_RATE:.0%} of the rows by gradient, dense", _SAMPLED, {XGBOOST: 4.5, _GOSS: None})
    calls = {name: race.warm_transform(models[name], train) for name in ("sparkps", XGBOOST)}
    seconds, _ = race.take_turns({**calls, NOTHING: race.warm_nothing(train)}, 2 * args.repeats + 1)
    others = [Entry(XGBOOST, seconds[XGBOOST], target=3), race.limit(NOTHING, seconds)]
    yield Comparison("Trees' transform, dense", Entry("sparkps", seconds["sparkps"]), others)


def deep(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    rows = workloads.both(spark, "dense", args.rows, args.folder)
    yield _duel("Trees of depth 10, dense", GBTClassifier(maxDepth=10), XGBOOST, _xgboost(max_depth=10), *rows, args)


def sparse(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    rows = workloads.both(spark, "sparse", args.rows // 5, args.folder)
    # With 255 bins, xgboost's dense histograms don't fit in 23 GB. Few bins also make it far faster.
    peer = _xgboost(enable_sparse_data_optim=True, missing=0.0, max_bin=8)
    yield _duel("Trees, sparse", GBTClassifier(), f"{XGBOOST}, 8 bins", peer, *rows, args)


def beside_mllib(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    rows = workloads.both(spark, "dense", args.rows, args.folder)
    peer = mllib.GBTClassifier(maxIter=100, maxDepth=6, maxBins=255, stepSize=0.1)
    yield _duel("Trees beside MLlib's, dense", GBTClassifier(), "MLlib", peer, *rows, args)


def adult(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    """Ours starts from the raw columns. xgboost.spark gets vectors that are already indexed, assembled and cached."""
    if not os.environ.get("SPARKPS_DATA"):
        print("adult is left out, since SPARKPS_DATA doesn't name the folder of the data sets")
        return
    tables = [_adult_table(part) for part in ("data", "test")]
    columns = [name for name in tables[0] if name != "label"]
    text = [name for name in columns if tables[0][name].dtype == object]
    paths = [args.folder / f"adult-{part}.parquet" for part in ("data", "test")]
    for table, path in zip(tables, paths, strict=True):
        table.to_parquet(path)  # A frame made straight from pandas would travel with every task, cached or not.
    train, test = (spark.read.parquet(str(path)).cache() for path in paths)
    codes = [f"{name}_code" for name in text]
    indexer = StringIndexer(inputCols=text, outputCols=codes, handleInvalid="keep")
    assembler = VectorAssembler(inputCols=[name for name in columns if name not in text] + codes, outputCol="features")
    encoder = Pipeline(stages=[indexer, assembler]).fit(train)
    vectors = encoder.transform(train).select("features", "label").cache()
    estimator = GBTClassifier(featuresCols=columns)
    names = {1: f"{XGBOOST}, 1 worker", 2: f"{XGBOOST}, 2 workers"}
    peers = {name: race.warm_fit(_xgboost(num_workers=workers), vectors) for workers, name in names.items()}
    calls = {"sparkps": race.warm_fit(estimator, train), **peers, READING: race.warm_read(estimator, train)}
    seconds, models = race.take_turns(calls, 2 * args.repeats + 1)
    best = min(peers, key=seconds.__getitem__)
    others = [
        Entry(name, seconds[name], race.quality(models[name], encoder.transform(test)), 3 if name == best else None)
        for name in peers
    ]
    ours = Entry("sparkps", seconds["sparkps"], race.quality(models["sparkps"], test))
    print(models["sparkps"].summary.metrics.summary())
    yield Comparison("Trees, adult", ours, [*others, race.limit(READING, seconds)])
    yield _one_row(models["sparkps"].predictor(), tables[0][columns], tables[0].label, text, args)


def _one_row(predictor: Any, table: pd.DataFrame, labels: pd.Series, text: list[str], args: Namespace) -> Comparison:
    """XGBoost takes raw columns only as a pandas frame of categories, so it is also timed on a row of their codes."""
    kinds = dict(table[text].astype("category").dtypes)
    learnt = xgboost.DMatrix(table.astype(kinds), labels, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "nthread": 1}, learnt, 100)
    (row,) = table[:1].to_dict("records")
    typed = table[:1].astype(kinds)
    coded = typed.assign(**{name: typed[name].cat.codes for name in text}).to_numpy(np.float32)
    calls = {
        "sparkps": lambda: predictor.predict_proba_one(row),
        "XGBoost, on a frame of categories": lambda: booster.inplace_predict(typed),
        "XGBoost, on an array of codes": lambda: booster.inplace_predict(coded),
    }
    seconds, _ = race.take_turns({name: partial(_repeat, call) for name, call in calls.items()}, 5 * args.repeats)
    ours, on_frame, on_codes = (Entry(name, value / _SCORINGS) for name, value in seconds.items())
    return Comparison("One raw row of adult, no JVM", ours, [on_frame, on_codes._replace(target=5)])


def _repeat(call: Callable[[], Any]) -> None:
    for _ in range(_SCORINGS):
        call()


def _adult_table(part: str) -> pd.DataFrame:
    path = Path(os.environ["SPARKPS_DATA"], "adult", f"adult.{part}")
    table = pd.read_csv(path, skipinitialspace=True, na_values="?")
    table["label"] = table.pop("income").str.startswith(">").astype(float)
    return table


def _duel(work: str, ours: Any, name: str, peer: Any, train: DataFrame, test: DataFrame, args: Namespace) -> Comparison:
    calls = {"sparkps": race.warm_fit(ours, train), name: race.warm_fit(peer, train)}
    seconds, models = race.take_turns({**calls, READING: race.warm_read(ours, train)}, args.repeats)
    first, second = (Entry(each, seconds[each], race.quality(models[each], test)) for each in calls)
    return Comparison(work, first, [second, race.limit(READING, seconds)])


def _xgboost(**options: Any) -> SparkXGBClassifier:
    usual = {"num_workers": 2, "n_estimators": 100, "max_depth": 6, "max_bin": 255, "learning_rate": 0.1}
    return SparkXGBClassifier(**usual | options, verbose=False)


def _lightgbm(x: np.ndarray, y: np.ndarray, **options: Any) -> lightgbm.Booster:
    usual = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "num_threads": 2, "verbose": -1}
    return lightgbm.train(usual | options, lightgbm.Dataset(x, y), 100)
