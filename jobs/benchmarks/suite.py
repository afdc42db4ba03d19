"""`make bench`: each workload beside its peers and its limit. It rewrites the figures and the chart in the manual."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import als
import chart
import glm
import growth
import harness
import linear
import losses
import results
import tenfold
import trees
import wire
from pyspark.sql import SparkSession

PARTS = {
    "clicks": linear.clicks,
    "clicks-transform": linear.clicks_transform,
    "folded": linear.folded,
    "dense-linear": linear.dense,
    "glm": glm.families,
    "factors": linear.factors,
    "dense": trees.dense,
    "adult": trees.adult,
    "deep": trees.deep,
    "sparse": trees.sparse,
    "mllib-trees": trees.beside_mllib,
    "leaf-wise": growth.leaf_wise,
    "categories": growth.categories,
    "counts": losses.counts,
    "ranking": losses.ranking,
    "claims-and-queries": losses.real_claims_and_queries,
    "als": als.ratings,
    "tenfold": tenfold.rows_and_memory,
    "wire": wire.beside_a_socket,
}
PACKAGES = ["sparkps", "pyspark", "numba", "numpy", "pyarrow", "xgboost", "lightgbm", "vowpalwabbit", "implicit"]
DISTRIBUTIONS = {"xgboost": "xgboost-cpu"}
ROWS = 1_000_000


def machine(spark: SparkSession) -> str:
    """A virtual machine's processor may have no more of a name than "AMD EPYC", so its family and clock follow."""
    facts = dict(re.findall(r"(.+?)\s*: (.+)", Path("/proc/cpuinfo").read_text()))
    processor = f"{facts['model name']} (family {facts['cpu family']}, {float(facts['cpu MHz']) / 1000:.1f} GHz)"
    versions = ", ".join(f"{name} {version(DISTRIBUTIONS.get(name, name))}" for name in PACKAGES)
    java = spark._jvm.System.getProperty("java.specification.version")
    return f"{os.cpu_count()} cores of {processor}, Linux, Java {java}, Python {platform.python_version()}, {versions}"


def main() -> None:
    parser = harness.parser(__doc__, list(PARTS))
    parser.add_argument("--trial", action="store_true", help="only print, as with other --rows than a million")
    args = parser.parse_args()
    spark = harness.session()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        part = results.Part(f"{machine(spark)}, `--repeats {args.repeats}`", list(PARTS[name](spark, args)))
        spark.catalog.clearCache()
        print(results.table(part.comparisons), flush=True)
        if part.comparisons and args.rows == ROWS and not args.trial:
            known = results.read(results.ROOT) | {name: part}
            results.write(results.ROOT, parts := {name: known[name] for name in PARTS if name in known})
            timed = [each for name in parts if name != "tenfold" for each in parts[name].comparisons]
            chart.draw(timed, results.ROOT / "docs/benchmarks/chart.svg")


if __name__ == "__main__":
    main()
