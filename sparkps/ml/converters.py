"""Converters: functions that check a value which is given for a Param, and return it in the form that is stored.

A converter refuses a value with a TypeError or a ValueError, whose text `Option` puts after the Param's name. Its
annotations are the Param's types in `help()` and in editors. It is pickled with its estimator or model, so it can't
be a closure or a lambda.
"""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from pyspark.ml.param import TypeConverters

from sparkps.errors import require
from sparkps.io.credentials import PublicPath

T = TypeVar("T")
Converter = Callable[[Any], T]


@dataclass(frozen=True)
class _OfType(Generic[T]):
    """A converter whose type depends on the values that it was made from, so that no annotation can state it."""

    value_type: type[T]
    convert: Converter[T]

    def __call__(self, value: Any) -> T:
        return self.convert(value)


def types_of(convert: Converter[Any]) -> tuple[Any, Any]:
    """Return the type that a converter takes and the one that it returns. If it takes `Any`, both are the latter."""
    if isinstance(convert, _OfType):
        return convert.value_type, convert.value_type
    signature = inspect.signature(convert)
    (value,) = signature.parameters.values()
    returned = signature.return_annotation
    taken = returned if value.annotation is Any else value.annotation
    return taken, returned


def text(value: str) -> str:
    """Convert a string."""
    return TypeConverters.toString(value)


def flag(value: bool) -> bool:
    """Convert a boolean."""
    return TypeConverters.toBoolean(value)


def path(value: str | os.PathLike[str]) -> str:
    """Convert a path or a URL, to text that is shown without its credentials."""
    return PublicPath(value)


def integer(low: float = -math.inf, high: float = math.inf) -> Converter[int]:
    """Return a converter of the integers from `low` to `high`."""
    return partial(_integer, low, high)


def _integer(low: float, high: float, value: int) -> int:
    require(low <= TypeConverters.toInt(value) <= high, f"it must be from {low} to {high}")
    return int(value)


def number(low: float = 0.0, high: float = math.inf, above: bool = False) -> Converter[float]:
    """Return a converter of the finite numbers from `low` to `high`. `above` excludes `low` itself."""
    return partial(_number, low, high, above)


def _number(low: float, high: float, above: bool, value: float) -> float:
    value = TypeConverters.toFloat(value)
    high_enough = value > low if above else value >= low
    floor = f"above {low:g}" if above else f"at least {low:g}"
    ceiling = f" and at most {high:g}" if high < math.inf else ""
    require(high_enough and value <= high and math.isfinite(value), f"it must be {floor}{ceiling}")
    return float(value)


def choice(*options: T) -> Converter[T]:
    """Return a converter that takes one of `options`, which have one type. A string may be in any case."""
    return _OfType(type(options[0]), partial(_choice, options))


def _choice(options: tuple[T, ...], value: Any) -> T:
    known = [_lowered(option) for option in options]
    require(_lowered(value) in known, f"it must be one of {', '.join(map(repr, options))}")
    return options[known.index(_lowered(value))]


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def unchecked(value_type: type[T]) -> Converter[T]:
    """Return a converter that takes any value, for a Param that has no effect. Editors show `value_type`."""
    return _OfType(value_type, _without_numpy)


def _without_numpy(value: Any) -> Any:
    """Return numpy's values as Python's own, which JSON can hold."""
    return np.asarray(value).tolist()


def names(value: list[str]) -> list[str]:
    """Convert a list of distinct column names."""
    require(not isinstance(value, str), "it must be a list of column names")
    listed = TypeConverters.toListString(value)
    require(listed and len(set(listed)) == len(listed), "it must list at least one column, and each only once")
    return listed


def some_names(value: list[str]) -> list[str]:
    """Convert a list of distinct column names, which may be empty."""
    return [] if isinstance(value, list | tuple) and not value else names(value)


def class_thresholds(value: Sequence[float]) -> list[float]:
    """Convert a classifier's thresholds, one for each class."""
    listed = TypeConverters.toListFloat(value)
    in_range = all(0 <= threshold < math.inf for threshold in listed)
    require(
        len(listed) > 1 and in_range and listed.count(0) <= 1,
        "it must have one for each class, above 0, though one may be 0",
    )
    return listed


def class_weight(value: str | dict[Any, float]) -> str | dict[Any, float]:
    """Convert "balanced", or a dict of weights by label. A boolean label becomes 0 or 1, as it does in a model."""
    if not isinstance(value, dict):
        require(_lowered(value) == "balanced", "it must be 'balanced', or a dict of weights by label")
        return "balanced"
    labels = [int(label) if isinstance(label, bool) else label for label in map(label_value, value)]
    return dict(zip(labels, map(number(above=True), value.values()), strict=True))


def label_value(value: str | bool | int | float | Decimal) -> str | bool | int | float:
    """Convert a value that names a class. A Decimal becomes text, which JSON holds exactly."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        return str(value)
    is_label = isinstance(value, str | int | float) and value == value  # NaN names no class.
    require(is_label, "it must be a string, a number or a boolean")
    return value
