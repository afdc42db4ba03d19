"""A graph's inputs, one for each raw column, and the features that their encodings give."""

import math
from typing import Any

import numpy as np

from sparkps.export.models import inexpressible
from sparkps.export.onnx.graph import ONNX, Graph, Tensor
from sparkps.export.onnx.steps import through
from sparkps.export.onnx.values import Strings, Terms, Times, repeated, row_numbers
from sparkps.learn.data.decoding import NULL_SPELLINGS
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import ID_TAGS, IDS, NUMBER, SLOTS
from sparkps.learn.data.kinds.collections import MapKind, TagsKind
from sparkps.learn.data.kinds.numbers import NumberKind
from sparkps.learn.data.kinds.strings import TextKind
from sparkps.learn.data.kinds.times import TIMESTAMP, TimeKind
from sparkps.learn.data.kinds.vectors import VectorKind
from sparkps.learn.data.layout import ColumnSpec
from sparkps.learn.data.steps import AsMissing
from sparkps.learn.data.time_zones import SECOND

_NULL = int(np.iinfo(np.int64).min)  # among integers
_WHOLE = "with the least int64 for a null"


class Columns:
    """A model's features in a graph.

    Attributes:
        vector: The matrix of a model on vectors. Otherwise None.
        raw: The features of raw columns, by position.
        offsets: The offsets, if the model has any.
        count: The number of rows, as a list of one.
    """

    count: Tensor

    def __init__(self, graph: Graph, features: Features) -> None:
        self.graph = graph
        self.features = features
        self.vector: Tensor | None = None
        self.raw: dict[int, Any] = {}
        if features.vector is not None:
            missing = () if features.missing is None else (AsMissing(features.missing),)
            self.vector = through(missing, self._read(features.columns[0]))
        for column, own in features.encodings if features.vector is None else ():
            values = self._read(column)
            self.raw |= {feature.position: through(feature.steps, values) for feature in own}
        self.offsets = None if features.offset is None else self._input(ColumnSpec(features.offset, 0, NUMBER))

    def _read(self, column: ColumnSpec) -> Any:
        """Return what a column's kind reads, from an input or from those that a pipeline derives it from."""
        blocks = self.features.derived.get(column.position)
        if blocks is None:
            values = self._input(column)
        else:
            values, *others = (through(block.steps, self._input(block.column(0))) for block in blocks)
            values = values.then(*others, axis=1) if others else values
            if column.kind == IDS:
                return Strings(values.cast(np.int64), int, (_NULL,))
        if column.kind != SLOTS:
            return values
        slots = self.graph.op("Expand", np.arange(column.size or 0), values.op("Shape"))
        return self._terms(Strings(slots, int, (_NULL,)), values)

    def _input(self, column: ColumnSpec) -> Any:
        kind = column.kind
        if isinstance(kind, VectorKind):
            return self._declare(column.name, np.float64, "vectors, as dense rows", column.size or 0)
        if isinstance(kind, NumberKind):
            return self._numbers(column)
        if isinstance(kind, TimeKind):
            return self._times(column, kind)
        if isinstance(kind, TextKind):
            return self._strings(column, are_ids=kind == IDS)
        length = f"{column.name} length"
        if isinstance(kind, TagsKind):
            return self._terms(self._strings(column, kind == ID_TAGS, length))
        if isinstance(kind, MapKind):
            values = self._declare(f"{column.name}.values", np.float64, "a map's values, beside its keys", length)
            return self._terms(self._strings(column, False, length), values)
        raise inexpressible(ONNX, f"{column.what}, which holds {kind.name}")

    def _declare(self, name: str, dtype: type, description: str, *shape: int | str) -> Tensor:
        tensor = self.graph.input(name, dtype, shape, description)
        self.count = tensor.length()
        return tensor

    def _numbers(self, column: ColumnSpec) -> Tensor:
        if column.origin is None:
            return self._declare(column.name, np.float64, "numbers, with NaN for a null")
        if abs(column.origin) >= -_NULL:
            raise inexpressible(ONNX, f"{column.what}, whose numbers have more than 64 bits")
        whole = self._declare(column.name, np.int64, f"whole numbers, {_WHOLE}")
        rough = whole.cast(np.float64) - float(column.origin)
        exact = (whole - column.origin).cast(np.float64)  # It wraps around where the distance needs 64 bits.
        return whole.equals(_NULL).choose(math.nan, (rough.op("Abs") < 2.0**62).choose(exact, rough))

    def _times(self, column: ColumnSpec, kind: TimeKind) -> Times:
        where = "in UTC" if kind == TIMESTAMP else "on the clock"
        given = self._declare(column.name, np.int64, f"microseconds since 1970 {where}, {_WHOLE}")
        nulls = given.equals(_NULL)
        times = nulls.choose(0, given)
        if kind == TIMESTAMP:
            changes, offsets = (SECOND * np.array(own, np.int64) for own in (column.zone.changes, column.zone.offsets))
            times += (times + 1).count_below(changes).rows_in(offsets)
        return Times(times - times % kind.unit, nulls)

    def _strings(self, column: ColumnSpec, are_ids: bool, *shape: str) -> Strings:
        def as_id(text: str) -> int:
            if not (text.removeprefix("-").isdecimal() and _NULL <= int(text) < -_NULL):
                raise inexpressible(ONNX, f"the id {text} in {column.what}, which no int64 holds", "cast it to string")
            return int(text)

        padding = " and as padding" if shape else ""
        if are_ids:
            return Strings(self._declare(column.name, np.int64, f"ids, {_WHOLE}{padding}", *shape), as_id, (_NULL,))
        description = f"strings, with an empty one for a null{padding}"
        return Strings(self._declare(column.name, object, description, *shape), str, NULL_SPELLINGS)

    def _terms(self, names: Strings, values: Tensor | None = None) -> Terms:
        """Return the terms of padded matrices."""
        rows = repeated(row_numbers(self.count), names.tensor).then(self.count)
        listed = names._replace(tensor=names.tensor.flat().then([names.nulls[0]]))
        return Terms(rows, listed, values and values.flat().then([0.0]))
