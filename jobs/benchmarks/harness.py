"""What the benchmark programs share: their arguments, and a session."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from pyspark.sql import SparkSession


def parser(description: str | None, parts: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="times are medians of this many runs")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "sparkps-workloads")
    return parser


def session(*peers: str) -> SparkSession:
    spark = SparkSession.builder.appName("sparkps benchmark").config("spark.sparkps.progress", "false").getOrCreate()
    versions = ", ".join(f"{name} {version(name)}" for name in ("pyspark", "numba", "pyarrow", *peers))
    print(f"{spark.sparkContext.master}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    return spark
