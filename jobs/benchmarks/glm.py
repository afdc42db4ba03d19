"""A part of the suite: generalized linear regression on 200 dense features, beside MLlib, for every family."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import race
from pyspark.ml import regression as mllib
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from race import READING
from results import Comparison, Entry

from sparkps.ml import GeneralizedLinearRegression

FEATURES = 200
FAMILIES = {
    "gaussian": {},
    "binomial": {},
    "poisson": {},
    "gamma": {"link": "log"},
    "tweedie": {"variancePower": 1.5, "linkPower": 0.0},
}
_ROWS_A_GROUP = 20_000
_GREATEST_GAP = 1e-3  # between our coefficients and MLlib's


def families(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    rows = _load(spark, args)
    for family, params in FAMILIES.items():
        ours, theirs = (
            kind(family=family, labelCol=family, **params)
            for kind in (GeneralizedLinearRegression, mllib.GeneralizedLinearRegression)
        )
        calls = {READING: race.warm_read(ours, rows), "sparkps": race.warm_fit(ours, rows)}
        seconds, models = race.take_turns({**calls, "MLlib": race.warm_fit(theirs, rows)}, args.repeats)
        values = {name: np.append(models[name].coefficients, models[name].intercept) for name in ("sparkps", "MLlib")}
        gap = np.abs(values["sparkps"] - values["MLlib"]).max()
        verdict = "met" if gap <= _GREATEST_GAP else "**missed**"
        notes = {name: f"iterations: {models[name].summary.numIterations}" for name in values}
        note = f"{notes['sparkps']}; coefficients within {gap:.0e} of MLlib's ({_GREATEST_GAP:g} at most: {verdict})"
        others = [Entry("MLlib", seconds["MLlib"], notes["MLlib"], 3), race.limit(READING, seconds)]
        yield Comparison(f"Generalized linear regression, {family}", Entry("sparkps", seconds["sparkps"], note), others)


def _load(spark: SparkSession, args: Namespace) -> DataFrame:
    """Return a cached frame of `features` and a label for each family, written to the folder at first use."""
    path = args.folder / f"glm-{args.rows}"
    if not path.exists():
        path.mkdir(parents=True)
        draw = np.random.default_rng(1)
        for i, part in enumerate(np.array_split(np.arange(args.rows), 2)):
            with pq.ParquetWriter(path / f"{i}.parquet", _generate(draw, 1).schema, use_dictionary=False) as writer:
                for first in range(0, len(part), _ROWS_A_GROUP):
                    writer.write_table(_generate(draw, min(_ROWS_A_GROUP, len(part) - first)))
    frame = spark.read.parquet(str(path)).withColumn("features", array_to_vector("features")).cache()
    frame.count()
    return frame


def _generate(draw: np.random.Generator, rows: int) -> pa.Table:
    """Return normal features that share one factor, and labels that follow one margin."""
    x = draw.standard_normal((rows, FEATURES)) + 0.5 * draw.standard_normal((rows, 1))
    margin = 0.2 + x @ np.random.default_rng(0).normal(0, 0.04, FEATURES)
    mean = np.exp(margin)
    labels = {
        "gaussian": draw.normal(margin),
        "binomial": draw.random(rows) < mean / (1 + mean),
        "poisson": draw.poisson(mean),
        "gamma": draw.gamma(2, mean / 2),
        "tweedie": draw.gamma(draw.poisson(np.sqrt(mean)), np.sqrt(mean)),
    }
    features = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * FEATURES, x.ravel())
    return pa.table({"features": features} | {name: values.astype(np.float64) for name, values in labels.items()})
