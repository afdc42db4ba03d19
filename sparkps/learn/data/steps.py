"""The primitive steps from a column's values to a model's features.

A step says what it does to a batch and to one row, and `sparkps.export` translates it. Values have these forms:

| | In a batch | In one row |
|---|---|---|
| numbers | float64, with NaN for a null | a float |
| strings | an Arrow array | a string or None |
| times | int64 microseconds on the clock since 1970, with NO_TIME for a null | an int |
| terms | `Terms` | `RowTerms` |
"""

import math
import re
import string
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.jit import Array
from sparkps.learn.data.rows import Rows, side_by_side
from sparkps.learn.data.terms import RowTerms, Terms
from sparkps.learn.data.time_zones import DAY, NO_TIME

# What parts two words. Saved models depend on this list. It is short, since ONNX splits at one character at a time.
SEPARATORS = string.whitespace + string.punctuation + "\u00a0\u202f\u3000¡¿«»‘’‚“”„–—…•·£€¥、。，！？：；（）"
_SEPARATOR_RUN = "[" + "".join(f"\\x{ord(each):02x}" if each.isascii() else each for each in SEPARATORS) + "]+"
_split = re.compile(_SEPARATOR_RUN).split


class Step:
    """One step of an encoding."""

    def batch(self, values: Any) -> Any:
        """Return the result for a batch's values, which stay as they are."""
        raise NotImplementedError

    def one(self, value: Any) -> Any:
        """Return the result for one row's value."""
        raise NotImplementedError


@dataclass(frozen=True)
class AsMissing(Step):
    """Makes the numbers missing that equal `value` as float32, as XGBoost compares them."""

    value: float

    def batch(self, values: Array) -> Array:
        """Return the numbers with NaN for that value."""
        with np.errstate(over="ignore"):
            return np.where(values.astype(np.float32) == np.float32(self.value), np.nan, values)

    def one(self, value: float) -> float:
        """Return the number, or NaN."""
        return float(self.batch(np.array(value)))


@dataclass(frozen=True)
class Within(Step):
    """Makes the finite numbers missing that lie outside two bounds."""

    low: float
    high: float

    def batch(self, values: Array) -> Array:
        """Return the numbers with NaN for those outside."""
        return np.where(np.isfinite(values) & ((values < self.low) | (values > self.high)), np.nan, values)

    def one(self, value: float) -> float:
        """Return the number, or NaN."""
        return value if self.low <= value <= self.high or math.isinf(value) else math.nan


@dataclass(frozen=True)
class Lowercase(Step):
    """Puts each letter of a string in lower case, whatever its neighbours are."""

    def batch(self, values: pa.Array) -> pa.Array:
        """Return the strings in lower case."""
        return pc.utf8_lower(values)

    def one(self, value: str | None) -> str | None:
        """Return the string in lower case. Beyond ASCII, Python's own rules differ."""
        if value is None:
            return None
        return value.lower() if value.isascii() else str(pc.utf8_lower(value).as_py())


@dataclass(frozen=True)
class Days(Step):
    """Turns a time into its number of days since 1970."""

    def batch(self, values: Array) -> Array:
        """Return the days, with their fractions."""
        return np.where(values == NO_TIME, np.nan, values / float(DAY))

    def one(self, value: int) -> float:
        """Return the days, with their fraction."""
        return math.nan if value == NO_TIME else float(value) / DAY


@dataclass(frozen=True)
class CalendarPart(Step):
    """Names a time's place in a cycle, which has an entry for each `unit` of microseconds and starts in 1970."""

    unit: int
    cycle: bytes  # indices of `names`
    names: tuple[str, ...]

    def places(self, values: Array) -> Array:
        """Return the index of each time's name. That of a null means nothing."""
        return np.frombuffer(self.cycle, np.uint8)[values // self.unit % len(self.cycle)]

    def batch(self, values: Array) -> pa.Array:
        """Return the names."""
        return pa.array(self.names).take(pa.array(self.places(values), mask=values == NO_TIME))

    def one(self, value: int) -> str | None:
        """Return the name."""
        return None if value == NO_TIME else self.names[self.cycle[value // self.unit % len(self.cycle)]]


@dataclass(frozen=True)
class Words(Step):
    """Turns a string into terms: its words, and then each two neighbours with a space between them."""

    def batch(self, values: pa.Array) -> Terms:
        """Return the terms. Only the distinct pairs become strings."""
        pieces = pc.split_pattern_regex(values.fill_null(""), _SEPARATOR_RUN)
        words = Terms.of(pc.list_value_length(pieces).to_numpy(), pieces.flatten())
        has_next = np.ones(len(words.codes), bool)
        has_next[words.offsets[1:][np.diff(words.offsets) > 0] - 1] = False
        firsts = words.where(has_next)
        count = max(1, len(words.names))
        pairs = pa.array(firsts.codes * count + words.codes[np.flatnonzero(has_next) + 1]).dictionary_encode()
        first, second = map(words.names.take, np.divmod(pairs.dictionary.to_numpy(), count))
        pair_names = pc.binary_join_element_wise(first, second, pa.scalar(" ", first.type))
        pair_codes = len(words.names) + pairs.indices.to_numpy().astype(np.int64)
        rows = side_by_side([Rows(*words[:3]), Rows(firsts.offsets, pair_codes, firsts.values)])
        return Terms(*rows, pa.concat_arrays([words.names, pair_names]))

    def one(self, value: str | None) -> RowTerms:
        """Return the terms."""
        words = list(filter(None, _split(value or "")))
        return [(term, 1.0) for term in (*words, *map(" ".join, pairwise(words)))]


@dataclass(frozen=True)
class Distinct(Step):
    """Keeps the first of a row's equal terms."""

    def batch(self, values: Terms) -> Terms:
        """Return the terms without repeats."""
        return values.distinct()

    def one(self, value: RowTerms) -> RowTerms:
        """Return the terms without repeats."""
        return list(dict.fromkeys(value))


def through(steps: tuple[Step, ...], values: Any) -> Any:
    """Return what these steps make of a batch's values."""
    for step in steps:
        values = step.batch(values)
    return values
