"""`fitStream`: what a batch costs beside a small and a large model, what ever new ids take, and the model's quality."""

import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import harness
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import workloads
from pyspark.sql import DataFrame, SparkSession
from sklearn.metrics import log_loss, roc_auc_score

from sparkps.io.directory import Directory
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import TEXT
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.row_source import MemoryRows
from sparkps.learn.stream import starting
from sparkps.learn.stream.examples import LocalBatch
from sparkps.learn.stream.files import StreamFiles
from sparkps.learn.stream.learner import Plan, StreamLearner
from sparkps.learn.stream.limits import Limits
from sparkps.ml import FMClassifier, LogisticRegression

BATCH_ROWS = 1000
FIRST_ROWS = 80_000
DAY_ROWS = 5000
DAYS = 6
ID_FIELDS = slice(0, 32, 3)  # of the workload "clicks"; they have from 8 to 150,000 values
_WARM_BATCHES = 5
_AVAILABLE = {"availableNow": True}


def batch_cost(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Learn the same batches from two models, which differ only in columns that the first rows didn't have."""
    first = workloads.load(spark, "clicks", 2000, 1, args.folder)
    rows = workloads.load(spark, "clicks", args.timed * BATCH_ROWS, 2, args.folder)
    rows.repartition(args.timed).write.parquet(str(folder / "batches"))
    stream = spark.readStream.schema(rows.schema).option("maxFilesPerTrigger", 1).parquet(str(folder / "batches"))
    estimator = LogisticRegression(regParam=0.005, standardization=False)
    small = estimator.fit(first)
    print(
        "Columns filled | Start | Median batch | Slowest | Written | latestModel | Restart | Spark's trigger, elapsed"
    )
    for turn, model in enumerate([small, _filled(small, args.filled)]):
        checkpoint = folder / f"cost-{turn}"
        seconds: list[float] = []
        with mock.patch.object(StreamLearner, "learn", _noting(StreamLearner.learn, seconds)):
            started, online = _timed(estimator.setInitialModel(model).fitStream, stream, checkpoint, _AVAILABLE)
            online.query.awaitTermination()
        seconds = seconds[_WARM_BATCHES:]
        triggers = [own["durationMs"]["triggerExecution"] for own in online.query.recentProgress[_WARM_BATCHES:]]
        written = sum(max(checkpoint.glob(f"state/{kind}-*")).stat().st_size for kind in ("rows", "head"))
        taken, _ = _timed(online.latestModel)
        restarted, online = _timed(estimator.fitStream, stream, checkpoint, _AVAILABLE)
        online.query.awaitTermination()
        print(
            f"{len(model.trained.scorer.keys):,} | {started:.1f} s | {np.median(seconds) * 1e3:.0f} ms | "
            f"{max(seconds) * 1e3:.0f} ms | {written / 1e6:.1f} MB | {taken:.2f} s | {restarted:.1f} s | "
            f"{np.median(triggers):.0f} ms",
            flush=True,
        )


def _noting(function: Any, seconds: list[float]) -> Any:
    """Return a function that adds the time of each call to a list."""
    return lambda *arguments: seconds.append(_timed(function, *arguments)[0])


def _filled(model: Any, count: int) -> Any:
    """Return a copy of a model in which about so many columns have a coefficient. Those added have a slight one."""
    scorer = copy(model.trained.scorer)
    drawn = np.random.default_rng(0).random(workloads.CLICK_COLUMNS) < count / workloads.CLICK_COLUMNS
    keys = np.union1d(scorer.keys, np.flatnonzero(drawn))
    scorer.curvature = scorer.curvature.at_keys(keys)
    scorer.rows = MemoryRows(keys, scorer.rows_of(keys) + 1e-6)
    filled = model.copy()
    filled.trained = replace(model.trained, scorer=scorer)
    return filled


def new_ids(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Learn rows whose visitors never come back: after one row by the defaults, and after four by `maxKeys`.

    The batches go straight to the query's learner, since Spark's own work for a trigger takes most of the time.
    """
    features = replace(Features.of_columns(["visitor", "page"], [TEXT, TEXT]), precise=True)
    spec = LabelSpec(features, "label", max_classes=2, streamed=True)
    estimator = LogisticRegression(featuresCols=features.column_names)
    draw = np.random.default_rng(0)
    for repeats, limits in ((1, Limits()), (4, Limits(max_keys=50_000))):
        files = StreamFiles(Directory(folder / f"ids-{repeats}"))
        files.claim()
        starting.begin(files, {}, features, None, limits)
        learner = StreamLearner(files, Plan(spec, estimator._fit_batch, False, 1.0, limits))
        print(f"Rows a visitor: {repeats}; {limits}\nBatches | Visitors | Keys | Table | Resident | Checkpoint | Files")
        for done in range(1, args.batches + 1):
            visitors = np.arange((done - 1) * BATCH_ROWS, done * BATCH_ROWS) // repeats
            pages = draw.integers(100, size=BATCH_ROWS)
            (rows,) = batches_of({"visitor": visitors.astype(str), "page": pages.astype(str)}, features)
            labels = pa.array(draw.integers(200, size=BATCH_ROWS) < pages).cast(pa.float64())
            learner.learn(done - 1, LocalBatch(pa.table(rows).append_column("label", labels)))
            if done % (args.batches // 4) == 0:
                table = learner.read(lambda state: state.table)
                sizes = [path.stat().st_size for path in folder.glob(f"ids-{repeats}/state/*")]
                megabytes = (table.nbytes, psutil.Process().memory_info().rss, sum(sizes))
                shown = " | ".join(f"{size / 1e6:.1f} MB" for size in megabytes)
                print(f"{done:,} | {visitors[-1] + 1:,} | {len(table):,} | {shown} | {len(sizes)}", flush=True)


def quality(spark: SparkSession, args: Namespace, folder: Path) -> None:
    """Compare one fit on all rows with streams of the same rows, by the default limits."""
    rows, test = id_rows(FIRST_ROWS + DAYS * DAY_ROWS, 1), id_rows(100_000, 2)
    columns = list(rows.columns.drop("label"))
    days = _stream_of(spark, folder / "days", _cut(rows[FIRST_ROWS:], DAY_ROWS))
    everything = _stream_of(spark, folder / "all", _cut(rows, DAY_ROWS))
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
        }
        for way, (stream, initial) in streams.items():
            checkpoint = folder / f"quality-{number}-{len(models)}"
            online = estimator.copy().setInitialModel(initial).fitStream(stream, checkpoint, _AVAILABLE)
            online.query.awaitTermination()
            models[way] = online.latestModel()
        for way, model in models.items():
            chances = model.predictor().predict_proba(test)[:, 1]
            print(f"{name} | {way} | {roc_auc_score(test.label, chances):.4f} | {log_loss(test.label, chances):.4f}")
        sys.stdout.flush()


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
    """Return the processor time of all this process's threads during a call, and its result."""
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


PARTS = {"batch": batch_cost, "ids": new_ids, "quality": quality}


def main() -> None:
    parser = harness.parser(__doc__, list(PARTS))
    parser.add_argument("--timed", type=int, default=25, help="the batches of the part `batch`")
    parser.add_argument("--filled", type=int, default=8_000_000, help="the columns that its large model has")
    parser.add_argument("--batches", type=int, default=1000, help="the batches of the part `ids`")
    args = parser.parse_args()
    spark = harness.session()
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](spark, args, Path(folder))


if __name__ == "__main__":
    main()
