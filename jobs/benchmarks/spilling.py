"""A worker's peak memory and its time, with all rows in memory and under a budget. It needs Linux.

"budgets" runs each trainer in a fresh process that reads its batches from a file, so that no cost of Spark's hides
that of spilling. "fits" times whole fits on cached vectors of the same shape. "memory" measures a real task's process.
"large" is for a run under a memory limit, and leaves the budget at its default.
"""

import multiprocessing
import os
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import harness
import numpy as np
import pyarrow as pa
import tenfold
import workloads
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame, SparkSession

import sparkps as ps
from sparkps.io.spill import SpillList
from sparkps.learn.trainer import Resources
from sparkps.ml import GBTClassifier, LogisticRegression, Word2Vec
from sparkps.ml.evaluation import BinaryClassificationEvaluator

ROWS = 2_000_000
WIDTH = 60
BATCH = tenfold.BATCH
FITS = {
    "100 trees": ("wide", GBTClassifier(maxIter=100)),
    "L-BFGS": ("wide", LogisticRegression(maxIter=30, tol=0.0)),
    "AdaGrad": ("clicks", LogisticRegression(solver="adagrad", maxIter=2)),
    "Word2Vec": ("words", Word2Vec(vectorSize=16, windowSize=2)),
    "ps.train": ("arrays", None),
}


def budgets(args: Namespace) -> dict[str, int]:
    """Each trainer gets a quarter of what it holds when it has room for all rows. Return those budgets."""
    quarters = {}
    for name in args.fits:
        kind, _ = FITS[name]
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = Path(folder, "rows.arrows")
            _write(path, kind)
            _, _, held = _in_new_process(path, name, "20g")
            quarters[name] = held // 4
            runs = [[_in_new_process(path, name, size) for size in ("20g", held // 4)] for _ in range(args.repeats)]
        (whole, whole_peak, _), (spilled, peak, _) = (map(median, zip(*each, strict=True)) for each in zip(*runs))  # noqa: B905
        print(
            f"{name}: {held / 1e6:.0f} MB of rows take {whole:.2f} s, at a peak of {whole_peak:.0f} MB. With a quarter "
            f"of that, they take {spilled:.2f} s ({spilled / whole:.2f} times), at a peak of {peak:.0f} MB.",
            flush=True,
        )
    return quarters


def whole_fits(spark: SparkSession, quarters: dict[str, int], repeats: int) -> None:
    """The first fit of each estimator warms up, and the two budgets then take turns."""
    frame, columns = _frame(spark, ROWS, WIDTH, 1)
    rows = VectorAssembler(inputCols=columns, outputCol="features").transform(frame).select("features", "label")
    rows = rows.coalesce(1).cache()

    def seconds(name: str, budget: str | int) -> float:
        spark.conf.set("spark.sparkps.workerMemory", str(budget))
        started = time.perf_counter()
        FITS[name][1].copy().setNumWorkers(1).fit(rows)
        return time.perf_counter() - started

    for name in (name for name in quarters if FITS[name][0] == "wide"):
        seconds(name, "20g")
        runs = [(seconds(name, "20g"), seconds(name, quarters[name])) for _ in range(repeats)]
        whole, spilled = map(median, zip(*runs, strict=True))
        print(f"{name}, through Spark: {whole:.2f} s, and {spilled:.2f} s ({spilled / whole:.2f} times).", flush=True)
    rows.unpersist()


def in_a_task(spark: SparkSession) -> None:
    """The task's process has run a small fit before, as an idle worker of a busy cluster has."""
    frame, columns = _frame(spark, ROWS, WIDTH, 1)
    trees = GBTClassifier(featuresCols=columns, maxIter=20, numWorkers=1)
    spark.conf.set("spark.sparkps.workerMemory", "100000000")
    trees.fit(frame.limit(BATCH))
    pid = spark.range(1, numPartitions=1).mapInArrow(_own_pid, "pid long").collect()[0].pid
    _take_peak(pid)
    idle = _take_peak(pid)
    summary = trees.fit(frame).summary
    added = _take_peak(pid) - idle
    print(
        f"Trees on {ROWS:,} rows of {WIDTH} features, with a budget of 100 MB: the worker held {added:.0f}"
        f" MB more than its idle {idle:.0f} MB, and spilled {summary.counts['bytes spilled'] / 1e6:.0f} MB."
    )
    spark.conf.unset("spark.sparkps.workerMemory")


def large(spark: SparkSession, rows: int) -> None:
    frame, columns = _frame(spark, rows, 28, 1)
    model = GBTClassifier(featuresCols=columns, maxIter=20).fit(frame)
    print(model.summary)
    area = BinaryClassificationEvaluator().evaluate(model.transform(_frame(spark, 100_000, 28, 2)[0]))
    print(f"{rows:,} rows: spilled {model.summary.counts['bytes spilled'] / 1e9:.1f} GB; AUC {area:.4f}")


def _frame(spark: SparkSession, rows: int, width: int, seed: int) -> tuple[DataFrame, list[str]]:
    """Return rows that Spark computes as they are read, and their features' names."""
    names = [f"x{i}" for i in range(width)]
    features = [f"float(rand({100 * seed + i})) AS {name}" for i, name in enumerate(names)]
    label = f"double(x0 * x1 + abs(x2 - x3) + x4 / 4 + rand({seed}) / 2 > 0.95) AS label"
    return spark.range(rows, numPartitions=2).selectExpr(*features).selectExpr("*", label), names


def _own_pid(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for _ in batches:
        yield pa.record_batch({"pid": [os.getpid()]})


def _take_peak(pid: int) -> float:
    """Return the most megabytes that a process has had resident since the last call."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak


def _write(path: Path, kind: str) -> None:
    if kind == "arrays":
        return
    if kind == "clicks":
        tenfold.write(path, kind, ROWS // 10)
        return
    draw = np.random.default_rng(0)

    def batch() -> pa.RecordBatch:
        if kind == "words":
            words = pa.array((50_000 ** draw.random(20 * BATCH)).astype(int)).cast(pa.string())
            return pa.record_batch({"words": pa.ListArray.from_arrays(np.arange(BATCH + 1, dtype="i4") * 20, words)})
        x, y = workloads.dense(BATCH, draw.integers(1 << 30))
        x = np.hstack([x, draw.standard_normal((BATCH, WIDTH - x.shape[1]), np.float32)])
        (features,) = workloads.batches_of(x, workloads.TASK.features)
        return pa.Table.from_batches([features]).append_column("label", pa.array(y)).to_batches()[0]

    with pa.ipc.new_stream(str(path), batch().schema) as writer:
        for _ in range(ROWS // BATCH):
            writer.write_batch(batch())


def _in_new_process(*arguments: object) -> tuple[float, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, *arguments).result()


def _measure(path: Path, name: str, budget: str | int) -> tuple[float, float, int]:
    """Return the seconds, the peak megabytes above the idle level, and the bytes of the rows that training holds."""
    held = [0]
    arrays = None
    if name == "ps.train":
        x = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
        arrays = x, x[:, 0].copy()
    real_report = ps.Worker.report

    def report(worker: ps.Worker, **values: Any) -> None:
        lists: list[SpillList[Any]] = list(worker.memory._lists)
        held[0] = held[0] or sum(each.resident_bytes for each in lists)
        real_report(worker, **values)

    def run(rows: int, memory: str | int) -> None:
        settings = {"progress": "false", "workerMemory": memory}
        with ps.ParameterStore(placement="workers", settings=settings) as store:
            if arrays:
                model = {"w": np.zeros(WIDTH, np.float32)}
                ps.train(
                    (arrays[0][:rows], arrays[1][:rows]), model, _least_squares, epochs=5, batch_size=1024, store=store
                )
                return
            batches = islice(pa.ipc.open_stream(pa.OSFile(str(path))), rows // BATCH)
            store.run(None, partial(_on_batches, _work_for(name, store), batches))

    run(3 * BATCH, "1m")  # This loads the kernels.
    ps.Worker.report = report
    _take_peak(os.getpid())
    idle = _take_peak(os.getpid())
    started = time.perf_counter()
    run(ROWS, budget)
    return time.perf_counter() - started, _take_peak(os.getpid()) - idle, held[0]


def _on_batches(work: Callable[..., Any], batches: Iterator[pa.RecordBatch], worker: ps.Worker, _: object) -> None:
    work(worker, batches)


def _work_for(name: str, store: ps.ParameterStore) -> Callable[..., Any]:
    kind, estimator = FITS[name]
    trainer = estimator._trainer() if kind == "words" else estimator._trainer(workloads.TASK)
    return trainer.start(store, Resources()).work


def _least_squares(model: dict[str, np.ndarray], x: np.ndarray, y: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    error = x @ model["w"] - y
    return float(error @ error) / len(y), {"w": 2 * error @ x / len(y)}


def main() -> None:
    parser = harness.parser(__doc__, ["budgets", "fits", "memory", "large"])
    parser.set_defaults(only=["budgets", "fits", "memory"], rows=30_000_000)
    parser.add_argument("--fits", nargs="+", choices=list(FITS), default=list(FITS))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    quarters = budgets(args) if {"budgets", "fits"} & set(args.only) else {}
    if "memory" in args.only:
        in_a_task(harness.session())
    if "fits" in args.only:
        whole_fits(harness.session(), quarters, args.repeats)
    if "large" in args.only:
        large(harness.session(), args.rows)


if __name__ == "__main__":
    main()
