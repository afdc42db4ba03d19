"""The one Arrow layout in which columns reach workers and scorers, and the interface of a kind of column.

The user's column at position i is the batch's column `f<i>`. A column that has several parts, as a vector has, is
`f<i>_<part>` for each part. Spark (`sparkps.spark.data.selection`) and local tables (`local_frames`) give this layout.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.bags import bags_of
from sparkps.learn.data.steps import Step, through
from sparkps.learn.data.terms import Terms
from sparkps.learn.data.time_zones import UTC, TimeZone

Matrix = Any  # a numpy array, a scipy CSR matrix, `Bags` or `Sequences`, with one row for each of a batch's rows


class Form(Enum):
    """What a feature's values are."""

    NUMBER = auto()
    CATEGORY = auto()  # a string, which linear models hash to a key, and trees number
    TERMS = auto()  # any number of strings
    AMOUNTS = auto()  # any number of strings, each with a number


class FeatureSpec(NamedTuple):
    """One feature that estimators get from a column, and the steps that make it of what the column's kind reads.

    A column's first feature has the column's name. Any other is called `<column>.<suffix>`.
    """

    form: Form
    steps: tuple[Step, ...] = ()
    suffix: str = ""


class ColumnKind:
    """How columns of some types are recognized, converted to the layout, and decoded.

    `kinds.COLUMN_KINDS` lists them all.

    Estimators see a column through `read` and the steps of `features`, and a user's own model sees it through
    `to_matrix`. Neither knows the kind. An instance is pickled for the workers.
    """

    name: str  # in saved models and in messages
    holds: tuple[str, ...]  # what messages call the values that it recognizes

    sql_type: str | None = None  # what Spark casts the values to, also inside arrays; None leaves them as they are
    arrow_type: pa.DataType  # the same type in Arrow; needed only by a kind that has `features`

    features: tuple[FeatureSpec, ...] = ()  # Without any, featuresCols refuses the kind.
    has_lists = False  # whether a row's value is itself a list, a map or a vector

    dtype: np.dtype = np.dtype(np.float64)  # the widest type that `to_matrix` gives
    whole = False  # whether those values are whole numbers, which floats must hold exactly
    hashed = False  # whether they are the keys of whole strings, which must never become floats
    sparse = False  # whether a model may ask for them as CSR matrices

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnKind) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<the kind {self.name!r}>"

    def recognizes(self, given: pa.DataType) -> bool:
        """Say whether a column of this type is of this kind. A Spark type is given as its Arrow equivalent."""
        raise NotImplementedError

    def accepts(self, given: pa.DataType) -> bool:
        """Say whether a model that has learned a column as this kind can read one of this type."""
        return self.recognizes(given)

    def as_arrow(self, values: Any, column: "ColumnSpec") -> pa.Array:
        """Return a local table's column, which may hold Python's objects, as an Arrow array."""
        return decoding.as_arrow(values, column.name)

    def convert(self, values: pa.Array, column: "ColumnSpec") -> dict[str, pa.Array]:
        """Return a local table's column in the layout, by the names that it has in a batch."""
        if values.type == self.arrow_type:
            return {column.alias(): values}
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if values.null_count == len(values):
            return {column.alias(): pa.nulls(len(values), self.arrow_type)}
        if not self.accepts(values.type):
            raise self.mismatch(values.type, column)
        return {column.alias(): self.cast(values)}

    def mismatch(self, given: pa.DataType, column: "ColumnSpec") -> DataError:
        """Return the error for a column of a type that can't be read as this kind."""
        return DataError(f"{column.what} is {given}, but the model learned it as {self.name}")

    def cast(self, values: pa.Array) -> pa.Array:
        """Return recognized values as Spark's cast to `sql_type` would."""
        return values.cast(self.arrow_type, safe=False)

    def read(self, batch: pa.RecordBatch, column: "ColumnSpec") -> Any:
        """Return a batch's column in one of the forms that `steps` lists."""
        raise NotImplementedError

    def read_one(self, value: Any, column: "ColumnSpec") -> Any:
        """Return what `read` gives for one value. A kind overrides this to take its usual values past Arrow."""
        parts = self.convert(self.as_arrow([value], column), column)
        values = self.read(pa.RecordBatch.from_pydict(parts), column)
        return values.first_row() if isinstance(values, Terms) else values.tolist()[0]

    def to_matrix(self, batch: pa.RecordBatch, column: "ColumnSpec") -> Matrix:
        """Return a batch's column for a user's own model. It may be a read-only view of the batch.

        By default it has the terms of the kind's one feature.
        """
        (spec,) = self.features
        terms = through(spec.steps, self.read(batch, column))
        return bags_of(*terms.keyed(self.keys_of(terms.names, column)))

    def keys_of(self, strings: pa.Array, column: "ColumnSpec") -> Array:
        """Return the keys under which some of the column's values reach a user's own model."""
        return decoding.text_keys(strings, column.salt)

    @property
    def gives_bags(self) -> bool:
        """Whether `to_matrix` gives `Bags`."""
        return any(spec.form in (Form.TERMS, Form.AMOUNTS) for spec in self.features)

    def row_shape(self, metadata: Mapping[str, Any]) -> tuple[int, ...] | None:
        """Return the shape of a row of `to_matrix`, or None if the column's Spark `metadata` doesn't tell it."""
        return None if self.gives_bags else ()


class ColumnSpec(NamedTuple):
    """A user's column, and where a batch has it."""

    name: str
    position: int
    kind: ColumnKind
    origin: int | None = None  # a whole number that is subtracted exactly, before the values become doubles
    salt: int = 0  # of the keys that `to_matrix` gives
    zone: TimeZone = UTC  # on whose clocks an instant is read
    size: int | None = None  # of a vector, if it is known

    @property
    def what(self) -> str:
        """What messages call the column."""
        return f"column {self.name!r}"

    def alias(self, part: str | None = None) -> str:
        """Return the name that the column, or one of its parts, has in a batch."""
        return f"f{self.position}" if part is None else f"f{self.position}_{part}"
