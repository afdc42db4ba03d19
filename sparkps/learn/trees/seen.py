"""What a forest records of its training rows, for the fits that continue from it. No prediction depends on it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.data.decoding import text_keys

SEEN = "seen"  # the name of its field, and of its table
_VERSION = 1


@dataclass(frozen=True)
class Seen:
    """The rows that a forest has learned from. Weights are as the user gave them, times any decay since."""

    earlier_weight: float  # of the rows of all fits but the latest
    latest_weight: float
    digest: int  # of the latest fit's rows, in any order
    loss: str  # its `Loss.target`
    categories: dict[int, Array] = field(default_factory=dict)  # by feature, their ascending `category_keys`

    def moved(self, positions: Array) -> "Seen":
        """Return the record for features that have these new positions."""
        return replace(self, categories={int(positions[feature]): keys for feature, keys in self.categories.items()})

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the saved field, and the table of any categories."""
        fields = {
            "version": _VERSION,
            "earlierWeight": self.earlier_weight,
            "latestWeight": self.latest_weight,
            "digest": str(self.digest),
            "loss": self.loss,
        }
        if not self.categories:
            return {SEEN: fields}, {}
        keys = pa.array(list(self.categories.values()), pa.large_list(pa.int64()))
        return {SEEN: fields}, {SEEN: pa.table({"feature": list(self.categories), "keys": keys})}

    @staticmethod
    def from_tables(fields: dict[str, Any], tables: dict[str, pa.Table]) -> "Seen | None":
        """Return what `to_tables` described, or None for a forest that has no such record."""
        own = fields.get(SEEN)
        if own is None or own["version"] != _VERSION:
            return None
        categories = {}
        if SEEN in tables:
            listed = zip(tables[SEEN]["feature"].to_pylist(), tables[SEEN]["keys"], strict=True)
            categories = {feature: np.array(keys.values, np.int64) for feature, keys in listed}
        return Seen(own["earlierWeight"], own["latestWeight"], int(own["digest"]), own["loss"], categories)


def category_keys(categories: list[Any]) -> Array:
    """Return an int64 for each of a feature's categories: a string's hash, or a number's bits."""
    if categories and isinstance(categories[0], str):
        return text_keys(pa.array(categories, pa.large_string()), 0)
    return (np.array(categories, np.float64) + 0.0).view(np.int64)
