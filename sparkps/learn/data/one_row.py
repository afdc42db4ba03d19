"""Encoding one row of raw values in plain Python, by the steps that batches take too."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sparkps.errors import DataError
from sparkps.learn.data.derived import derive_one
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER, VECTOR
from sparkps.learn.data.layout import ColumnSpec
from sparkps.learn.data.local_frames import column_of, without_spark_row
from sparkps.learn.data.offsets import finite_offset
from sparkps.learn.data.steps import AsMissing

Row = Mapping[str, Any]
# A model's features by position, in the forms that `steps` lists. A vector's absent slots are 0.
RowFeatures = dict[int, Any]


class RowEncoder:
    """Gives a model's features for one row. It changes nothing of its own, so threads may share it."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._encodings = []
        for column, own in features.encodings if features.vector is None else ():
            made = [(feature.position, [step.one for step in feature.steps]) for feature in own]
            self._encodings.append((self._finder(column), column.kind.read_one, column, made))

    def features_of(self, row: Row) -> RowFeatures:
        """Return a row's features."""
        if type(row) is not dict:
            row = without_spark_row(row, self._features)
        if not self._encodings:
            return self._slots_of(row)
        features = {}
        for find, read, column, made in self._encodings:
            raw = read(find(row), column)
            for position, steps in made:
                value = raw
                for step in steps:
                    value = step(value)
                features[position] = value
        return features

    def offset_of(self, row: Row) -> float:
        """Return a row's offset, or 0 if the model has none."""
        name = self._features.offset
        if name is None:
            return 0.0
        return finite_offset(NUMBER.read_one(_value_of(name, row), ColumnSpec(name, 0, NUMBER)), name)

    def _finder(self, column: ColumnSpec) -> Callable[[Row], Any]:
        blocks = self._features.derived.get(column.position)
        if blocks is None:
            return partial(_value_of, column.name)

        def derived(row: Row) -> Any:
            value = derive_one([_value_of(block.name, row) for block in blocks], blocks)
            if column.kind == VECTOR or not isinstance(value, dict):
                return value
            return [value.get(slot, 0.0) for slot in range(column.size or 0)]

        return derived

    def _slots_of(self, row: Row) -> RowFeatures:
        features = self._features
        (column,) = features.columns
        value = self._finder(column)(row)
        slots: RowFeatures = value if features.derived else VECTOR.slots_of_one(value, column)
        if features.missing is None:
            return slots
        as_missing = AsMissing(features.missing).one
        listed = range(features.reported) if features.missing == 0 else slots
        return {slot: as_missing(slots.get(slot, 0.0)) for slot in listed}


def as_table(row: Row, features: Features) -> dict[str, list[Any]]:
    """Return the values that a model reads of one row, as a dict of columns."""
    names = [column.name for column in features.sources] + features.offset_names
    row = without_spark_row(row, features)
    return {name: [_value_of(name, row)] for name in names}


def _value_of(name: str, row: Row) -> Any:
    if type(row) is dict and name in row:
        return row[name]
    if hasattr(row, "columns") or not (hasattr(row, "keys") or hasattr(row, "asDict")):
        raise DataError(f"one row is a dict of its values by column, not a {type(row).__name__}")
    return column_of(row, name)
