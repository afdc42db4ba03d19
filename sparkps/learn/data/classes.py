"""A classifier's classes: their exact values, and the position of each in the vectors of probabilities.

Classes are strings or floats. Where a double can't tell them apart, they are ints or Decimals, as their column was.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array

Classes = list[Any]  # all of one of `_TYPES`

ABSENT_MARGIN = -1000.0  # of a class that no row had: finite, and low enough for a probability of exactly 0
_TYPES: dict[str, type] = {"double": float, "string": str, "long": int, "decimal": Decimal}
_EXACT_INTEGERS = 2**53  # A double holds every whole number up to here.
_SHOWN = 4  # classes in a message
_SMALL = 100  # MLlib's own limit on the classes that it infers from the greatest label


def fits_double(value: Any) -> bool:
    """Say whether an int or a Decimal can be told again from the nearest double."""
    return bool(-_EXACT_INTEGERS <= value <= _EXACT_INTEGERS and Decimal(repr(float(value))) == value)


def narrowed(classes: Classes) -> Classes:
    """Return ints or Decimals as floats, if that loses nothing."""
    if all(isinstance(value, int | Decimal) and fits_double(value) for value in classes):
        return [float(value) for value in classes]
    return classes


def position_of(classes: Sequence[Any], value: Any) -> int | None:
    """Return the position of the class that a label of any type stands for, or None."""
    are_floats = isinstance(classes[0], float)
    if isinstance(classes[0], str):
        value = str(value)
    elif not (are_floats and isinstance(value, float)):
        try:
            value = Decimal(int(value) if isinstance(value, bool) else str(value))
        except InvalidOperation:
            return None
        if are_floats and value.is_finite() and fits_double(value):
            value = float(value)
    return classes.index(value) if value in classes else None


def positive_position(classes: Sequence[Any], value: Any) -> int:
    """Return the position of the `positiveLabel` among two classes."""
    if len(classes) != 2:
        raise ArgumentError(f"positiveLabel is for two classes, and the label has {len(classes)}: {shown(classes)}")
    position = position_of(classes, value)
    if position is None:
        raise ArgumentError(f"positiveLabel is {value!r}, and must be one of the classes: {shown(classes)}")
    return position


def ask_for_positive(classes: Sequence[Any], dependent: str, option: str = "positiveLabel") -> ArgumentError:
    """Return the error for a result that would otherwise depend on how two strings sort."""
    first, second = classes
    return ArgumentError(f"{dependent} depends on which class is positive; set {option} to {first!r} or {second!r}")


def shown(classes: Sequence[Any]) -> str:
    """Return the first few classes, for a message."""
    first = ", ".join(map(repr, classes[:_SHOWN]))
    return f"{first}, ..." if len(classes) > _SHOWN else first


def type_name(classes: Sequence[Any]) -> str:
    """Return the name of the classes' type: "double", "string", "long" or "decimal"."""
    for name, python_type in _TYPES.items():
        if classes and isinstance(classes[0], python_type):
            return name
    return "double"


def encode(classes: Sequence[Any]) -> dict[str, Any]:
    """Return classes as JSON. Ints and Decimals become text, which no reader of JSON rounds."""
    name = type_name(classes)
    if name in ("long", "decimal"):
        return {"classType": name, "classes": [format(Decimal(value), "f") for value in classes]}
    return {"classType": name, "classes": list(classes)}


def decode(fields: dict[str, Any]) -> Classes:
    """Return the classes that `encode` was given. Formats 1 and 2 have only floats or strings, and no type."""
    if "classType" not in fields:
        return list(fields["classes"])
    return list(map(_TYPES[fields["classType"]], fields["classes"]))


@dataclass(frozen=True)
class ClassLayout:
    """Where the classes that a model learned stand in its vectors of probabilities and margins.

    As in MLlib, a small whole number is its own position, so `classes` may list numbers that no row had. Other numbers
    ascend. Strings and exact ids keep the order of `learned`.
    """

    learned: Classes  # in the order of the scorer's outputs; with one output, that is the margin of the second
    count: int = 0  # the number of classes that the label's metadata declares
    positive: Any = None  # the positiveLabel, if one was given
    compact: bool = False  # Models of formats 1 and 2 have no positions for absent numbers, and need no positiveLabel.
    names: tuple[str, ...] = ()  # what the label's indexer called the classes 0, 1, ...

    @cached_property
    def classes(self) -> Classes:
        """The class at each position."""
        if not self.are_doubles:
            return list(self.learned)
        ascending = sorted(self.learned)
        whole = ascending[0] >= 0 and all(value.is_integer() for value in ascending)
        small = ascending[-1] < max(_SMALL, 2 * len(ascending), self.count)
        if whole and small and not self.compact:
            return [float(number) for number in range(max(self.count, int(ascending[-1]) + 1))]
        return ascending

    @cached_property
    def positions(self) -> list[int]:
        """The position of each learned class."""
        by_class = {value: position for position, value in enumerate(self.classes)}
        return [by_class[value] for value in self.learned]

    @cached_property
    def pair(self) -> tuple[int, int]:
        """The positions of the negative and the positive one of two classes."""
        first, second = self.positions
        return (second, first) if self.flipped else (first, second)

    @property
    def is_in_order(self) -> bool:
        """Whether `classes` are the learned ones, in their order."""
        return self.positions == list(range(len(self.classes)))

    @property
    def flipped(self) -> bool:
        """Whether the positive class is the one that the scorer learned as negative."""
        return self.positive is not None and positive_position(self.learned, self.positive) == 0

    @property
    def are_doubles(self) -> bool:
        """Whether a column of doubles can hold the classes themselves."""
        return bool(self.learned) and isinstance(self.learned[0], float)

    @property
    def are_strings(self) -> bool:
        """Whether the classes are strings, whose order means nothing."""
        return bool(self.learned) and isinstance(self.learned[0], str)

    @property
    def lacks_positive(self) -> bool:
        """Whether only the alphabet would say which of two classes is positive."""
        return len(self.learned) == 2 and self.are_strings and self.positive is None and not self.compact

    def require_positive(self, dependent: str, option: str = "positiveLabel") -> None:
        """Raise if the layout `lacks_positive`."""
        if self.lacks_positive:
            raise ask_for_positive(self.learned, dependent, option)

    def spread(self, values: Array, absent: float = ABSENT_MARGIN) -> Array:
        """Return values whose last axis follows `learned` with that axis following `classes`."""
        return self._at_positions(values, self.positions, absent)

    def spread_pair(self, values: Array, absent: float = ABSENT_MARGIN) -> Array:
        """Return values whose last axis is the negative and the positive class with that axis following `classes`."""
        return self._at_positions(values, list(self.pair), absent)

    def thresholds(self, given: Sequence[float]) -> list[float]:
        """Return a threshold for each of `classes`. Those given may leave out the classes that no row had."""
        present = sorted(self.positions)
        if len(given) == len(self.classes):
            given = [given[position] for position in present]
        if len(given) != len(present):
            raise ArgumentError(
                f"thresholds must have a number for each of the {len(self.classes)} classes "
                f"({shown(self.classes)}), not {list(given)}"
            )
        return list(self._at_positions(np.array(given), present, 1.0).tolist())

    def to_json(self) -> dict[str, Any]:
        """Return the layout as fields of a manifest, or of a column's metadata."""
        positive = None if self.positive is None else positive_position(self.learned, self.positive)
        return encode(self.learned) | {
            "classCount": self.count,
            "positiveClass": positive,
            "compact": self.compact,
            "classNames": list(self.names),
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "ClassLayout":
        """Return the layout that a manifest of any version describes."""
        learned = decode(fields)
        positive = None if fields.get("positiveClass") is None else learned[fields["positiveClass"]]
        names = tuple(fields.get("classNames", ()))
        return ClassLayout(learned, fields.get("classCount", 0), positive, fields.get("compact", True), names)

    def _at_positions(self, values: Array, positions: list[int], absent: float) -> Array:
        """Return the values with their last axis moved to `positions` among the classes, and `absent` elsewhere."""
        if positions == list(range(len(self.classes))):
            return values
        result = np.full((*values.shape[:-1], len(self.classes)), absent)
        result[..., positions] = values
        return result
