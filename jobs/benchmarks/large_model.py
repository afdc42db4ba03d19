"""Train, save, load and score a model that the driver never holds, and measure the driver's Python process.

spark-submit --properties-file conf/local.conf --master 'local[4]' jobs/benchmarks/large_model.py --gigabytes 4

It needs Linux, and four slots for two shards and two workers. The folder needs room for the model twice.
"""

import argparse
import json
import math
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkps.ml
from sparkps.ml import FMClassifier, Word2Vec

COLUMNS = 16
FACTORS = 126
ROW_BYTES = 8 + 12 * (FACTORS + 1)  # a key, and each coefficient with its curvature
WORDS = 16  # in a sentence
VECTOR = 1000  # values in a word's vector
SCORED = 100_000  # rows, at most


def factors(spark: SparkSession, size: float) -> tuple[Any, DataFrame]:
    """Every row has strings of its own, so that only the right coefficients can give back its random label."""
    rows = spark.range(math.ceil(size / ROW_BYTES / COLUMNS), numPartitions=2)
    strings = {f"c{i}": F.col("id").cast("string") for i in range(COLUMNS)}
    strings["day"] = (F.col("id") % 7).cast("string")  # A fit is refused if no column's values repeat.
    # The default prior would find that these strings predict nothing, and keep the model from memorizing them.
    estimator = FMClassifier(featuresCols=list(strings), factorSize=FACTORS, maxIter=1, factorPrior=0.0)
    return estimator, rows.withColumns(strings).withColumn("label", F.pmod(F.xxhash64("id"), F.lit(2)))


def words(spark: SparkSession, size: float) -> tuple[Any, DataFrame]:
    rows = spark.range(math.ceil(size / (4 * VECTOR) / WORDS), numPartitions=2)
    text = F.array(*((F.col("id") * WORDS + i).cast("string") for i in range(WORDS)))
    estimator = Word2Vec(inputCol="text", outputCol="mean", vectorSize=VECTOR, minCount=1, windowSize=2)
    return estimator, rows.withColumn("text", text)


def measure(estimator: Any, rows: DataFrame, folder: Path) -> dict[str, float]:
    figures: dict[str, float] = {"peak MB before": peak_megabytes()}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = work()
        figures[f"{name} s"] = round(time.perf_counter() - started, 1)
        return result

    estimator.setParams(placement="barrier", numShards=2, numWorkers=2, checkpointDir=str(folder / "checkpoints"))
    fitted = timed("fit", lambda: estimator.fit(rows))
    figures["peak MB after fit"] = peak_megabytes()
    timed("save", lambda: fitted.save(str(folder / "model")))
    shutil.rmtree(folder / "checkpoints")
    model = timed("load", lambda: sparkps.ml.load(str(folder / "model")))
    count = rows.count()
    scored = model.transform(rows.where(F.col("id") % math.ceil(count / SCORED) == 0))
    if isinstance(estimator, Word2Vec):
        right = vector_to_array("mean")[0] != 0
        timed("findSynonyms", lambda: model.findSynonymsArray("0", 10))
        timed("predict", lambda: model.predict(rows.first().text))
    else:
        right = F.col("prediction") == F.col("label")
        timed("predict", lambda: model.predict(rows.first()))
    totals = scored.select(F.count("*"), F.avg(right.cast("double")))
    figures["rows scored"], figures["share right"] = timed("transform", totals.first)
    figures["model MB"] = round(sum(file.stat().st_size for file in (folder / "model").rglob("*.arrow")) / 1e6)
    return figures | {"peak MB": peak_megabytes()}


def peak_megabytes() -> int:
    """Of this process's resident memory. `getrusage` would start from that of the JVM which launched it."""
    return round(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kind", choices=["factors", "words"], default="factors")
    parser.add_argument("--gigabytes", type=float, default=4.0, help="the model's size")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()), help="executors must reach it")
    args = parser.parse_args()
    size = args.gigabytes * 2**30
    if shutil.disk_usage(args.folder).free < 2.1 * size:
        parser.error(f"{args.folder} has no room for the model twice")
    spark = SparkSession.builder.appName("sparkps large model").config("spark.sparkps.progress", "false").getOrCreate()
    spark.conf.set("spark.sparkps.maxModelBytes", int(size / 4))
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        estimator, rows = {"factors": factors, "words": words}[args.kind](spark, size)
        print(json.dumps(measure(estimator, rows, Path(folder))))


if __name__ == "__main__":
    main()
