"""`fitStream`: what a batch costs beside a small and a large model, what ever new ids take, and the model's quality."""

import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
import psutil
import workloads
from pyspark.sql import DataFrame, SparkSession
from sklearn.metrics import log_loss, roc_auc_score

from sparkps.learn.row_source import MemoryRows
from sparkps.ml import FMClassifier, LogisticRegression

BATCH_ROWS = 1000
FIRST_ROWS = 80_000
DAY_ROWS = 5000
DAYS = 6
ID_FIELDS = slice(0, 32, 3)  # of the workload "clicks"; they have from 8 to 150,000 values
_WARM_BATCHES = 10
_AVAILABLE = {"availableNow": True}


def batch_cost(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Learn the same batches from two models, which differ only in columns that the first rows didn't have."""
    first = workloads.load(spark, "clicks", 2000, 1, args.folder)
    rows = workloads.load(spark, "clicks", args.timed * BATCH_ROWS, 2, args.folder)
    rows.repartition(args.timed).write.parquet(str(folder / "batches"))
    stream = spark.readStream.schema(rows.schema).option("maxFilesPerTrigger", 1).parquet(str(folder / "batches"))
    estimator = LogisticRegression(regParam=0.005, standardization=False)
    small = estimator.fit(first)
    print("Columns filled | Start | Median batch | Slowest | Spark's whole trigger | Written | latestModel | Restart")
    for turn, model in enumerate([small, small, _filled(small, args.filled)]):  # The first turn warms the JVM.
        checkpoint = folder / f"cost-{turn}"
        started, online = _timed(estimator.setInitialModel(model).fitStream, stream, checkpoint, _AVAILABLE)
        online.query.awaitTermination()
        durations = [progress["durationMs"] for progress in online.query.recentProgress[_WARM_BATCHES:]]
        ours, whole = ([own[name] for own in durations] for name in ("addBatch", "triggerExecution"))
        written = sum(max(checkpoint.glob(f"state/{kind}-*")).stat().st_size for kind in ("rows", "head"))
        taken, _ = _timed(online.latestModel)
        restarted, online = _timed(estimator.fitStream, stream, checkpoint, _AVAILABLE)
        online.query.awaitTermination()
        if turn:
            print(
                f"{len(model.trained.scorer.keys):,} | {started:.1f} s | {np.median(ours):.0f} ms | {max(ours)} ms | "
                f"{np.median(whole):.0f} ms | {written / 1e6:.1f} MB | {taken:.2f} s | {restarted:.1f} s"
            )


def _filled(model: Any, count: int) -> Any:
    """Return a copy of a model in which about so many columns have a coefficient. Those added have a slight one."""
    scorer = copy(model.trained.scorer)
    drawn = np.random.default_rng(0).random(workloads.CLICK_COLUMNS) < count / workloads.CLICK_COLUMNS
    keys = np.union1d(scorer.keys, np.flatnonzero(drawn))
    curvature = scorer.curvature
    scorer.curvature = curvature._replace(keys=keys, values=MemoryRows(curvature.keys, curvature.values).lookup(keys))
    scorer.rows = MemoryRows(keys, scorer.rows_of(keys) + 1e-6)
    filled = model.copy()
    filled.trained = replace(model.trained, scorer=scorer)
    return filled


def new_ids(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Learn rows whose visitors never come back: after one row by the defaults, and after four by `maxKeys`."""
    numbers = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", BATCH_ROWS).load()
    estimator = LogisticRegression(featuresCols=["visitor", "page"])
    for repeats, limits in ((1, {}), (4, {"maxKeys": 50_000})):
        stream = numbers.selectExpr(
            f"concat('visitor ', value div {repeats}) as visitor",
            "concat('page ', pmod(hash(value), 100)) as page",
            "pmod(hash(value, 1), 200) < pmod(hash(value), 100) as label",
        )
        checkpoint = folder / f"ids-{repeats}"
        online = estimator.fitStream(stream, checkpoint, **limits)
        print(f"Rows a visitor: {repeats}; {limits}\nBatches | Visitors so far | Keys | Resident | Checkpoint | Files")
        for batches in (args.batches // 10, args.batches // 4, args.batches // 2, args.batches):
            while (online.query.lastProgress or {"batchId": 0})["batchId"] + 1 < batches:
                online.query.awaitTermination(0.1)
            keys, sizes = online._source.read(partial(_keys_and_files, checkpoint))
            print(
                f"{batches:,} | {batches * BATCH_ROWS // repeats:,} | {keys:,} | "
                f"{psutil.Process().memory_info().rss / 1e6:.0f} MB | {sum(sizes) / 1e6:.1f} MB | {len(sizes)}",
                flush=True,
            )
        online.stop()


def _keys_and_files(checkpoint: Path, state: Any) -> tuple[int, list[int]]:
    return len(state.table), [path.stat().st_size for path in checkpoint.glob("state/*")]


def quality(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Compare one fit on all rows with streams of the same rows, by the default limits."""
    rows, test = id_rows(FIRST_ROWS + DAYS * DAY_ROWS, 1), id_rows(100_000, 2)
    columns = list(rows.columns.drop("label"))
    days = _stream_of(spark, folder / "days", _cut(rows[FIRST_ROWS:], DAY_ROWS))
    everything = _stream_of(spark, folder / "all", _cut(rows, DAY_ROWS))
    in_thousands = _stream_of(spark, folder / "thousands", _cut(rows, BATCH_ROWS))
    estimators = {
        "LogisticRegression": LogisticRegression(featuresCols=columns),
        "LogisticRegression, adagrad": LogisticRegression(featuresCols=columns, solver="adagrad"),
        "FMClassifier": FMClassifier(featuresCols=columns),
    }
    print("Estimator | Model | AUC | Log loss")
    for number, (name, estimator) in enumerate(estimators.items()):
        first = estimator.fit(spark.createDataFrame(rows[:FIRST_ROWS]))
        models = {"the first rows": first, "one fit on all rows": estimator.fit(spark.createDataFrame(rows))}
        streams = {
            "six days, from the first model": (days, first),
            "all rows, in batches of 5,000": (everything, None),
            "all rows, in batches of 1,000": (in_thousands, None),
        }
        for way, (stream, initial) in streams.items():
            checkpoint = folder / f"quality-{number}-{len(models)}"
            online = estimator.copy().setInitialModel(initial).fitStream(stream, checkpoint, _AVAILABLE)
            online.query.awaitTermination()
            models[way] = online.latestModel()
        for way, model in models.items():
            chances = model.predictor().predict_proba(test)[:, 1]
            print(f"{name} | {way} | {roc_auc_score(test.label, chances):.4f} | {log_loss(test.label, chances):.4f}")


def id_rows(count: int, seed: int) -> pd.DataFrame:
    """Return columns of string ids, and a label that a weight for each id decides."""
    ids = workloads.clicks(count, seed)[0][:, ID_FIELDS]
    margins = np.random.default_rng(0).normal(0, 0.5, ids.max() + 1)[ids].sum(axis=1)
    labels = np.random.default_rng(seed + 100).random(count) < 1 / (1 + np.exp(1 - margins))
    return pd.DataFrame(ids.astype(str)).add_prefix("field").assign(label=labels.astype(float))


def _cut(rows: pd.DataFrame, size: int) -> Iterable[pd.DataFrame]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _stream_of(spark: SparkSession, folder: Path, batches: Iterable[pd.DataFrame]) -> DataFrame:
    folder.mkdir()
    for number, batch in enumerate(batches):
        batch.to_parquet(folder / f"{number}.parquet", index=False)
        os.utime(folder / f"{number}.parquet", (number, number))  # Spark reads the oldest file first.
    schema = spark.read.parquet(str(folder)).schema
    return spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(folder))


def _timed(function: Any, *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


PARTS = {"batch": batch_cost, "ids": new_ids, "quality": quality}


def main() -> None:
    parser = harness.parser(__doc__, list(PARTS))
    parser.add_argument("--timed", type=int, default=40, help="the batches of the part `batch`")
    parser.add_argument("--filled", type=int, default=8_000_000, help="the columns that its large model has")
    parser.add_argument("--batches", type=int, default=1000, help="the batches of the part `ids`")
    args = parser.parse_args()
    spark = harness.session()
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](spark, args, Path(folder))


if __name__ == "__main__":
    main()
