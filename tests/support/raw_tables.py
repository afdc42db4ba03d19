"""A table with a column of every kind and nulls in each, whose label depends on all of them."""

from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sparkps import ml
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features, Slots
from sparkps.learn.data.kinds.times import DATE, LOCAL_TIMESTAMP, TIMESTAMP
from sparkps.learn.data.time_zones import time_zone
from tests.support import sparkless

ZONE = "America/New_York"
FIRST_ID = 2**62  # A double holds only every 1,024th whole number here.
KINDS = {
    "amount": kinds.NUMBER,
    "price": kinds.NUMBER,
    "line": kinds.TEXT,
    "user": kinds.IDS,
    "at": TIMESTAMP,
    "day": DATE,
    "local": LOCAL_TIMESTAMP,
    "tags": kinds.TAGS,
    "items": kinds.ID_TAGS,
    "counts": kinds.MAP,
    "embedding": kinds.SLOTS,
    "note": kinds.PROSE,
    "loc.x": kinds.NUMBER,
}
PARAMS = {"featuresCols": list(KINDS), "categoricalCols": ["user"], "textCols": ["note"]}
FEATURES = replace(
    Features.of_columns(list(KINDS), list(KINDS.values())),
    zone=time_zone(ZONE),
    slots={list(KINDS).index("embedding"): Slots(3, {})},
    structs=("loc",),
    precise=True,
)
_NOTES = ["Not good.", "good, not bad", "“Très” GOOD!", "bad — not so good", "", "so-so"]


def table(rows=4000, seed=0, unseen=False):
    """Return the table with its `label`. With `unseen`, it has values too that other tables lack."""
    draw = np.random.default_rng(seed)

    def column(values, arrow_type):
        return pa.array([None if draw.random() < 0.05 else value for value in values], arrow_type)

    def times():
        return np.datetime64("2024-01-01", "us") + draw.integers(0, 366 * 86_400 * 10**6, rows)

    def some(count):
        return [draw.integers(0, count + 3 * unseen, draw.integers(0, 4)).tolist() for _ in range(rows)]

    columns = {
        "amount": column(draw.normal(size=rows).tolist(), pa.float64()),
        "price": column([Decimal(int(cents)) / 100 for cents in draw.integers(0, 300, rows)], pa.decimal128(10, 2)),
        "line": column([f"line {number}" for number in draw.integers(0, 5 + unseen, rows)], pa.string()),
        "user": column((FIRST_ID + draw.integers(0, 6 + unseen, rows)).tolist(), pa.int64()),
        "at": column(times().tolist(), pa.timestamp("us", "UTC")),
        "day": column(times().astype("M8[D]").tolist(), pa.date32()),
        "local": column(times().tolist(), pa.timestamp("us")),
        "tags": column([[f"tag {tag}" if tag else None for tag in own] for own in some(8)], pa.list_(pa.string())),
        "items": column([[FIRST_ID + item if item else None for item in own] for own in some(8)], pa.list_(pa.int64())),
        "counts": column(
            [{f"key {key}": None if key == 3 else 0.001 * draw.random() for key in own} for own in some(4)],
            pa.map_(pa.string(), pa.float64()),
        ),
        "embedding": column((100 + draw.normal(size=(rows, 3)) / 100).tolist(), pa.list_(pa.float64())),
        "note": column(draw.choice(_NOTES + ["NOT  good at all"] * unseen, rows).tolist(), pa.string()),
        "loc": column([{"x": x, "y": "unused"} for x in draw.normal(size=rows)], pa.struct({"x": "f8", "y": "string"})),
    }
    plain = pa.table(columns)
    return plain.append_column("label", pa.array([sum(effects(row).values()) for row in plain.to_pylist()]))


def effects(row):
    """Return what each column adds to a row's label."""
    return {
        "amount": row["amount"] or 0.0,
        "price": float(row["price"] or 0),
        "line": 2.0 * (row["line"] == "line 1"),
        "user": 2.0 * (row["user"] == FIRST_ID + 1),
        "at": 4.0 * bool(row["at"] and pd.Timestamp(row["at"]).tz_convert(ZONE).hour == 7),
        "day": 2.0 * bool(row["day"] and row["day"].weekday() == 6),
        "local": 3.0 * bool(row["local"] and row["local"].month == 3),
        "tags": 2.0 * ("tag 2" in (row["tags"] or ())),
        "items": 2.0 * (FIRST_ID + 3 in (row["items"] or ())),
        "counts": 4000 * dict(row["counts"] or ()).get("key 1", 0.0),
        "embedding": 100 * (row["embedding"][0] - row["embedding"][1]) if row["embedding"] else 0.0,
        "note": -2.0 * ("not good" in " ".join((row["note"] or "").lower().split())),
        "loc.x": row["loc"]["x"] if row["loc"] else 0.0,
    }


training = cache(table)


@cache
def new_rows():
    """Return rows to score."""
    return table(300, seed=1, unseen=True)


@cache
def fitted(name, classes=0):
    """Return the predictor of an estimator with few rounds, for the label or for so many of its quantiles."""
    rows = training()
    labels = rows["label"].to_numpy()
    if classes:
        labels = np.array(["low", "middle", "high"])[pd.qcut(labels, classes, labels=False)].astype(object)
    params = {"maxIter": 40, "stepSize": 0.3, "maxDepth": 3} if name.startswith("GBT") else {}
    predictor, _ = sparkless.fit(getattr(ml, name)(**params), rows, labels, features=FEATURES)
    return predictor


MODELS = [
    ("GBTRegressor", 0),
    ("GBTClassifier", 3),
    ("LinearRegression", 0),
    ("LogisticRegression", 2),
    ("LogisticRegression", 3),
    ("FMRegressor", 0),
    ("GeneralizedLinearRegression", 0),
]


def as_frame(spark, rows, folder):
    """Return an Arrow table as a DataFrame of one partition. By way of a file, a time without a zone stays one."""
    pq.write_table(rows, folder / "rows.parquet")
    return spark.read.parquet(str(folder / "rows.parquet"))
