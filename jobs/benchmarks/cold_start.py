"""The first fit of a fresh session on the adult data, with an empty and a warm kernel cache, beside xgboost.spark's;
and the time from a fresh process to the first prediction of such a model.

Every fit has a process and a JVM of its own. SPARKPS_DATA names the folder that holds adult/adult.data.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def adult(raw: bool) -> Any:
    """Return the cached rows: raw columns, or a vector of numbers and category codes. No Python worker has started."""
    from pyspark.ml.feature import StringIndexer, VectorAssembler
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.ui.showConsoleProgress", "false")
    spark = builder.config("spark.sparkps.progress", "false").getOrCreate()
    path = str(Path(os.environ["SPARKPS_DATA"], "adult", "adult.data"))
    rows = spark.read.csv(path, header=True, inferSchema=True, ignoreLeadingWhiteSpace=True)
    rows = rows.withColumn("label", rows["income"].startswith(">").cast("double")).drop("income")
    text = [name for name, kind in rows.dtypes if kind == "string"]
    codes = [f"{name} code" for name in text]
    numbers = [name for name in rows.columns[:-1] if name not in text]
    # Every session does this work, so that all JVMs are equally warm.
    indexed = StringIndexer(inputCols=text, outputCols=codes).fit(rows).transform(rows)
    vectors = VectorAssembler(inputCols=numbers + codes, outputCol="features").transform(indexed)
    chosen = rows if raw else vectors.select("features", "label")
    chosen.cache().count()
    return chosen


def ours(rows: Any) -> None:
    from sparkps.ml import GBTClassifier

    GBTClassifier(featuresCols=rows.columns[:-1], maxIter=100, maxDepth=6, stepSize=0.1).fit(rows)


def theirs(rows: Any) -> None:
    from xgboost.spark import SparkXGBClassifier

    SparkXGBClassifier(n_estimators=100, max_depth=6, learning_rate=0.1, max_bin=255, verbose=False).fit(rows)


def fit_seconds(fit: Callable[[Any], None], count: int) -> list[float]:
    """Time a session's first fits. The first includes importing the library."""
    rows = adult(raw=fit is ours)
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        fit(rows)
        seconds.append(time.perf_counter() - started)
    rows.sparkSession.stop()
    return seconds


def in_new_session(fit: Callable[[Any], None], count: int) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(fit_seconds, fit, count).result()


def import_seconds(statement: str) -> float:
    program = f"import time; started = time.perf_counter(); {statement}; print(time.perf_counter() - started)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3))


def save_models(folder: str) -> None:
    """Save trees and a linear model of the raw columns, and one row."""
    from sparkps.ml import GBTClassifier, LogisticRegression

    rows = adult(raw=True)
    for make in (GBTClassifier, LogisticRegression):
        make(featuresCols=rows.columns[:-1]).fit(rows).save(f"{folder}/{make.__name__}")
    Path(folder, "row.json").write_text(json.dumps(rows.first().asDict()))
    rows.sparkSession.stop()


def first_prediction_seconds(model: Path) -> float:
    """Time a new interpreter, from its start to its first prediction."""
    row = (model.parent / "row.json").read_text()
    program = "import json, sys, sparkps; print(sparkps.load(sys.argv[1]).predict_proba_one(json.loads(sys.argv[2])))"
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-uc", program, model, row], stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            raise RuntimeError("the process made no prediction")
        return time.perf_counter() - started


def first_predictions(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(save_models, folder).result()
        for name in ("GBTClassifier", "LogisticRegression"):
            pairs = []
            for _ in range(repeats):
                with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
                    pairs.append([first_prediction_seconds(Path(folder, name)) for _ in range(2)])
            empty, warm = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{name:<36}{empty:6.2f} s to the first prediction, {warm:.2f} s with a warm kernel cache", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="sessions of each kind")
    parser.add_argument("--no-fits", action="store_true", help="time only the imports and the first predictions")
    args = parser.parse_args()
    if not os.environ.get("SPARKPS_DATA"):
        parser.error("set SPARKPS_DATA to the folder that holds adult/adult.data")
    for name in ("PYSPARK_GATEWAY_PORT", "PYSPARK_GATEWAY_SECRET"):  # Under spark-submit, sessions would share its JVM.
        os.environ.pop(name, None)
    for statement in ("import sparkps", "from sparkps import ParameterStore", "import sparkps.ml"):
        print(f"{statement:<36}{import_seconds(statement):6.2f} s", flush=True)
    kinds = [("xgboost.spark", theirs), ("sparkps, empty kernel cache", ours), ("sparkps, warm kernel cache", ours)]
    first_predictions(args.repeats)
    for _ in range(0 if args.no_fits else args.repeats):
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            for name, fit in kinds:
                first, second = in_new_session(fit, 2)
                print(f"{name:<36}{first:6.2f} s for the first fit, {second:.2f} s for the second", flush=True)


if __name__ == "__main__":
    main()
