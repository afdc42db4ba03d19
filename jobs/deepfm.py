"""A DeepFM (Guo and others, 2017) on clicks, beside a logistic regression on the same fields and the same split.

    spark-submit --properties-file conf/local.conf jobs/deepfm.py [clicks.parquet]

The file has a column `label` of 0 and 1, and every other column is a field. Strings, integers and booleans are ids,
arrays of those are tags, and other numbers are cut at their quantiles. Without a file, the job draws clicks in which
each id has an effect of its own, and so have some pairs of fields, such as the ad and the site.
"""

import argparse
from collections.abc import Callable

import torch
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from torch import nn

import sparkps as ps
import sparkps.torch
from sparkps.ml import LogisticRegression

FIELDS = {"user": 50_000, "ad": 2000, "site": 300, "region": 40, "device": 8}  # the drawn ones, and their ids
PAIRS = [("ad", "site"), ("ad", "region"), ("site", "device"), ("user", "ad")]
ROW_RATE = 0.05
ROW_ACCUMULATOR = 1e-5  # Starting above zero keeps a rare id's first steps short.
ID_TYPES = (T.StringType, T.IntegralType, T.BooleanType)


def sharded_bag(dim: int) -> nn.Module:
    """Return a layer that sums rows of a keyed table."""
    optimizer = ps.optim.AdaGrad(lr=ROW_RATE, eps=0, initial_accumulator=ROW_ACCUMULATOR)
    return sparkps.torch.EmbeddingBag(dim, "sum", optimizer=optimizer)


class DeepFM(nn.Module):
    """A weight for each id, the dot products of all pairs of fields, and a network on the same embeddings."""

    def __init__(self, fields: int, dim: int = 16, new_bag: Callable[[int], nn.Module] = sharded_bag) -> None:
        super().__init__()
        self.weights = new_bag(1)
        self.factors = new_bag(dim)
        self.deep = nn.Sequential(
            nn.Linear(fields * dim, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, ids: torch.Tensor, **tags: ps.Bags) -> torch.Tensor:
        """Return the log odds of a click. `ids` has a column for each field of one id, which is a bag of one."""
        linear = self.weights(ids) + sum(self.weights(bags) for bags in tags.values())
        fields = self.factors(ids.reshape(-1, 1)).unflatten(0, ids.shape)
        if tags:
            fields = torch.cat([fields, *(self.factors(bags)[:, None] for bags in tags.values())], dim=1)
        flat = fields.flatten(1)
        pairs = (fields.sum(dim=1).square().sum(dim=1) - (flat * flat).sum(dim=1)) / 2
        return pairs + (linear + self.deep(flat))[:, 0]


def draw_clicks(spark: SparkSession, count: int) -> DataFrame:
    """Return clicks whose ids follow a power law. Each id has an effect, and each of `PAIRS` has 3 true factors."""

    def hashed(*values: Column | str) -> Column:
        return F.xxhash64(*values) / 2.0**63  # uniform from -1 to 1

    def drawn_id(name: str, size: int) -> Column:
        return F.floor(F.pow(F.lit(size), (hashed("id", F.lit(name)) + 1) / 2))

    interests = F.slice(F.array(*(drawn_id(f"interest {k}", 200) for k in range(4))), 1, F.col("id") % 5)
    ids = [drawn_id(name, size).alias(name) for name, size in FIELDS.items()]
    rows = spark.range(count).select("id", *ids, F.array_distinct(interests).alias("interests"))
    own = sum(0.8 * hashed(name, F.lit(name)) for name in FIELDS)
    own += F.aggregate("interests", F.lit(0.0), lambda total, tag: total + 0.5 * hashed(tag))
    paired = sum(hashed(a, F.lit(a + b * k)) * hashed(b, F.lit(b + a * k)) for a, b in PAIRS for k in (1, 2, 3))
    clicked = (hashed("id") + 1) / 2 < 1 / (1 + F.exp(1.5 - own - paired))
    return rows.select(*FIELDS, "interests", clicked.cast("double").alias("label"))


def as_fields(rows: DataFrame) -> DataFrame:
    """Return the label, and each other column as ids or tags that no other column has, named by its position."""
    given = rows.schema
    rows = rows.toDF(*("label" if name == "label" else f"field{i}" for i, name in enumerate(rows.columns)))
    numbers = [field.name for field in rows.schema if isinstance(field.dataType, T.FractionalType)]
    quantiles = dict(zip(numbers, rows.approxQuantile(numbers, [k / 32 for k in range(1, 32)], 0.001), strict=True))

    def encoded(name: str, field: T.StructField) -> Column:
        kind = field.dataType
        if name == "label":
            return F.col(name).cast("double")
        if name in quantiles:
            cuts = F.array(*map(F.lit, quantiles[name])).cast("array<double>")
            bucket = F.size(F.filter(cuts, lambda cut: cut < F.col(name)))
            return F.xxhash64(F.lit(name), F.when(F.col(name).isNotNull() & ~F.isnan(name), bucket))
        if isinstance(kind, ID_TYPES):
            return F.xxhash64(F.lit(name), name)
        if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, ID_TYPES):
            return F.transform(name, lambda tag: F.xxhash64(F.lit(name), tag))
        raise SystemExit(f"column {field.name!r} holds {kind.simpleString()}; make it ids, tags or numbers")

    return rows.select(*(encoded(name, field).alias(name) for name, field in zip(rows.columns, given, strict=True)))


def report(name: str, scored: DataFrame, log_odds: Column) -> None:
    """Print a model's log loss and AUC."""
    scored = scored.select(log_odds.cast("double").alias("odds"), "label").cache()
    against = F.col("odds") * (1 - 2 * F.col("label"))
    loss = scored.agg(F.mean(F.greatest(against, F.lit(0.0)) + F.log1p(F.exp(-F.abs(against))))).first()[0]
    auc = BinaryClassificationEvaluator(rawPredictionCol="odds").evaluate(scored)
    print(f"{name:<20} test log loss {loss:.4f}, AUC {auc:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", nargs="?")
    parser.add_argument("--rows", type=int, default=500_000, help="how many to draw, without a file")
    parser.add_argument("--epochs", type=int, default=10, help="the most; training stops when validation gets worse")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    spark = SparkSession.builder.appName("sparkps: DeepFM").getOrCreate()
    rows = spark.read.parquet(arguments.path) if arguments.path else draw_clicks(spark, arguments.rows)
    if "label" not in rows.columns:
        parser.error(f"the file needs a column named label, and has {rows.columns}")
    labels = {row.label for row in rows.select("label").distinct().limit(10).collect()}
    if labels != {0, 1}:
        parser.error(f"the labels must be 0 and 1, not {sorted(labels, key=str)}")
    rows = as_fields(rows).withColumn("part", F.floor(F.rand(0) * 20)).cache()
    ids = [name for name, kind in rows.dtypes if name.startswith("field") and kind == "bigint"]
    tags = [name for name, kind in rows.dtypes if kind.startswith("array")]
    if not ids:
        parser.error("the file needs a column of ids or numbers beside the label")
    train, test = rows.where("part >= 2"), rows.where("part < 2")

    # It chooses its own penalty, and learns from the rows that validate the DeepFM too.
    linear = LogisticRegression(featuresCols=ids + tags, categoricalCols=ids + tags).fit(train)
    torch.manual_seed(0)
    inputs = {"ids": ids} | {name: name for name in tags}
    result = sparkps.torch.train(
        train.where("part > 2"),
        DeepFM(len(ids) + len(tags)),
        nn.BCEWithLogitsLoss(),
        features=inputs,
        categorical=tags,
        optimizer=lambda model: torch.optim.Adam(model.parameters(), lr=0.001),
        epochs=arguments.epochs,
        batch_size=512,
        validation=train.where("part = 2"),
        early_stopping=1,
        num_workers=arguments.workers,
    )
    print(result.summary)
    report("logistic regression", linear.transform(test), vector_to_array("rawPrediction")[1])
    report("DeepFM", sparkps.torch.transform(test, result.model, features=inputs), F.col("output")[0])


if __name__ == "__main__":
    main()
