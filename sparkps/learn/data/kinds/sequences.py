"""The kind of an array column whose rows may differ in length, and keep their order."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.data import decoding
from sparkps.learn.data.kinds.collections import TAGS
from sparkps.learn.data.kinds.numbers import ArrayKind
from sparkps.learn.data.kinds.strings import TEXT
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, Matrix
from sparkps.learn.data.sequences import read_sequences


class SequenceKind(ColumnKind):
    """Arrays of any lengths, of numbers, strings or arrays of one shape. A null counts as an empty one.

    No type tells it: a model asks for it, in place of the kind that a column has.
    """

    def __init__(self, element: ColumnKind) -> None:
        self.name = f"sequences of {element.name}"
        self.sql_type = element.sql_type
        self.dtype = element.dtype
        self.whole = element.whole
        self.element = element

    def to_matrix(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        """Return `Sequences`. A string gives its key."""

        def decode(items: pa.Array) -> Array:
            if self.element == TEXT:
                return TEXT.keys_of(TEXT.cast(items), column)
            return decoding.nested_numbers(items, column.what, "Only the outermost arrays may differ in length")

        return read_sequences(batch.column(column.alias()), decode, self.dtype)

    def row_shape(self, metadata: Mapping[str, Any]) -> None:
        """Return None, since only the rows tell an array's length."""
        return None


def as_sequences(kind: ColumnKind) -> SequenceKind | None:
    """Return the kind that reads arrays of this kind as sequences, or None if it isn't one of arrays."""
    if isinstance(kind, ArrayKind):
        return SequenceKind(kind.element)
    return SequenceKind(TEXT) if kind == TAGS else None
