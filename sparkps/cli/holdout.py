"""Keeping rows out of a fit, so that the model can be measured on them.

A row's side follows from a hash of its features and the estimator's seed. So it doesn't depend on the files' order or
partitioning, and copies of a row are never on both sides, even with another id or label. A ranker's groups stay whole.
"""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import MapType

from sparkps.errors import DataError
from sparkps.spark.data.frame_columns import field_of, group_key, values_of

_BUCKETS = 1_000_000
_MANY_COPIES = 5  # of each distinct row, on average


@dataclass(frozen=True)
class Holdout:
    """The two sides of the rows, and sentences that tell the user about them."""

    training: DataFrame
    held_out: DataFrame
    description: str


def split(rows: DataFrame, estimator: Any, fraction: float) -> Holdout:
    """Hold out about `fraction` of the rows, by the features that the estimator's Params name."""
    key = _hash_of_features(rows, estimator)
    is_held_out = F.pmod(key, F.lit(_BUCKETS)) < round(fraction * _BUCKETS)
    distinct_held_out = F.approx_count_distinct(F.when(is_held_out, key))
    total, held_out, distinct = rows.agg(F.count("*"), F.count_if(is_held_out), distinct_held_out).collect()[0]
    if held_out in (0, total):
        raise DataError(
            f"--holdout {fraction:g} would hold out {held_out:,} of the {total:,} rows, since too few of them have "
            "distinct features. Choose another fraction, or measure the model on a second file with sparkps evaluate"
        )
    description = (
        f"The saved model was trained on {total - held_out:,} of the {total:,} rows. It has not seen the other "
        f"{held_out:,}, on which it is measured below.\nTo train on all the rows, leave out --holdout."
    )
    if held_out >= _MANY_COPIES * distinct and not estimator.hasParam("groupCol"):
        description += (
            f"\nThe held-out rows have only about {distinct:,} distinct combinations of features, and training saw "
            "none of them. On new rows that repeat known combinations, the model may do better."
        )
    return Holdout(rows.filter(~is_held_out), rows.filter(is_held_out), description)


def _hash_of_features(rows: DataFrame, estimator: Any) -> Column:
    lowercase = estimator.getLowercaseCols() or ()
    names = sorted(estimator.getFeaturesCols() or [estimator.getFeaturesCol()], key=str.lower)
    if estimator.hasParam("groupCol"):
        names = [estimator.getGroupCol()]
    features = []
    for name in names:
        field = field_of(rows, name, "the column")
        values = group_key(field) if isinstance(field.dataType, MapType) else values_of(field)  # Spark hashes no map.
        features.append(F.lower(values) if name in lowercase else values)
    # A fit divides the rows among workers by their hashes too, and the word makes the two unrelated.
    return F.xxhash64(F.lit(f"holdout {estimator.getSeed()}"), *features)
