"""What the feature stages of pyspark.ml do, as steps. Where a stage would raise or skip the row, a step raises."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.kinds.numbers import NUMBER
from sparkps.learn.data.kinds.strings import TextKind, ids_as_text
from sparkps.learn.data.layout import ColumnSpec, Matrix
from sparkps.learn.data.precision import WHOLE_IN_FLOAT64
from sparkps.learn.data.steps import Step

Slots = dict[int, float]
_JAVA_DOUBLE = re.compile(r"-?\d+\.\d+(E-?\d+)?|NaN")


class LabelKind(TextKind):
    """What a StringIndexer reads: strings, and numbers or booleans as their text."""

    name = "strings to index"

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize strings, numbers and booleans."""
        return super().recognizes(given) or NUMBER.recognizes(given)

    def convert(self, values: pa.Array, column: ColumnSpec) -> dict[str, pa.Array]:
        """Spell a whole float as an id, since pandas makes floats of integers that have a null."""
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        return super().convert(_spelled(values, column.what) if pa.types.is_floating(values.type) else values, column)


def _spelled(floats: pa.Array, what: str) -> pa.Array:
    is_whole = pc.equal(floats, pc.floor(floats))
    return pc.if_else(is_whole, ids_as_text(pc.if_else(is_whole, floats, None), what), floats.cast(pa.large_string()))


LABELS = LabelKind()


def _invalid(stage: str, column: str, value: Any) -> DataError:
    return DataError(
        f"column {column!r} has {value!r}, which the pipeline's {stage} takes only under handleInvalid='keep'"
    )


@dataclass(frozen=True)
class Index(Step):
    """A StringIndexer. If it `keeps` other strings and nulls, they get the index after the last."""

    column: str
    labels: tuple[str, ...]
    keeps: bool

    @cached_property
    def indices(self) -> dict[str, float]:
        """The index of each label. One that Spark made of a float is there as `LabelKind` may spell that, too."""
        indices = {label: float(index) for index, label in enumerate(self.labels)}
        if not all(map(_JAVA_DOUBLE.fullmatch, self.labels)):
            return indices
        doubles = np.array(self.labels, np.float64)
        exact = np.abs(doubles) < WHOLE_IN_FLOAT64 / 2
        others: dict[str, float] = {}
        for values in (
            doubles[exact].astype(np.float32).astype(np.float64),
            doubles[exact],
        ):  # A float32 may be widened.
            others |= zip(_spelled(pa.array(values), self.column).to_pylist(), np.flatnonzero(exact) * 1.0, strict=True)
        return others | indices

    def batch(self, values: pa.Array) -> Array:
        """Return the strings' indices."""
        known = pa.array(self.indices, values.type)
        places = pc.index_in(values, known)
        if places.null_count and not self.keeps:
            raise _invalid("StringIndexer", self.column, values.filter(places.is_null())[0].as_py())
        return np.array([*self.indices.values(), len(self.labels)], np.float64)[places.fill_null(-1).to_numpy()]

    def one(self, value: Any) -> float:
        """Return the string's index."""
        if value not in self.indices and not self.keeps:
            raise _invalid("StringIndexer", self.column, value)
        return self.indices.get(value, float(len(self.labels)))


@dataclass(frozen=True)
class OneHot(Step):
    """A OneHotEncoder of so many `categories`. If it `keeps` other indices, they count as one more category."""

    column: str
    categories: int
    slots: int  # A category beyond them has only zeros.
    keeps: bool

    def places(self, values: Array) -> Array:
        """Return each index's slot, which may lie beyond the last."""
        is_valid = (values >= 0) & (values < self.categories)
        refused = np.isnan(values) if self.keeps else ~is_valid
        if refused.any():
            first = values[refused][0]
            if np.isnan(first):
                raise DataError(f"column {self.column!r} has a null, which the pipeline's OneHotEncoder can't take")
            raise _invalid("OneHotEncoder", self.column, float(first))
        return np.where(is_valid, values, self.categories).astype(np.int64)

    def batch(self, values: Array) -> Matrix:
        """Return a sparse matrix."""
        from scipy.sparse import csr_matrix

        places = self.places(values)
        (rows,) = np.nonzero(places < self.slots)
        return csr_matrix((np.ones(len(rows)), (rows, places[rows])), (len(values), self.slots))

    def one(self, value: float) -> Slots:
        """Return the slot that is 1, if any is."""
        place = int(value) if 0 <= value < self.categories else int(self.places(np.array([value]))[0])
        return {place: 1.0} if place < self.slots else {}


@dataclass(frozen=True)
class AsSlot(Step):
    """What a VectorAssembler does to a number. If it `keeps` a null, that is NaN."""

    column: str
    keeps: bool

    def batch(self, values: Array) -> Array:
        """Return a matrix of one column."""
        if not self.keeps and np.isnan(values).any():
            raise _invalid("VectorAssembler", self.column, None)
        return values[:, None]

    def one(self, value: float) -> Slots:
        """Return the one slot."""
        if not self.keeps and math.isnan(value):
            raise _invalid("VectorAssembler", self.column, None)
        return {0: value}


@dataclass(frozen=True)
class Scale(Step):
    """A StandardScaler on some slots: (value − shift) · factor, in the order in which Spark computes it."""

    shifts: tuple[float, ...]
    factors: tuple[float, ...]

    @cached_property
    def _is_shifted(self) -> bool:
        return any(self.shifts)

    def batch(self, values: Matrix) -> Matrix:
        """Return the scaled matrix, which stays sparse unless it is shifted."""
        if isinstance(values, np.ndarray) or self._is_shifted:
            dense = values if isinstance(values, np.ndarray) else values.toarray()
            return (dense - np.array(self.shifts)) * np.array(self.factors)
        return values.multiply(np.array(self.factors)).tocsr()

    def one(self, value: Slots) -> Slots:
        """Return the scaled slots."""
        slots = range(len(self.shifts)) if self._is_shifted else value
        return {slot: (value.get(slot, 0.0) - self.shifts[slot]) * self.factors[slot] for slot in slots}
