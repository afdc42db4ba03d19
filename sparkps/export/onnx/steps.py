"""Each primitive step of an encoding, as operators."""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from sparkps.export.models import inexpressible
from sparkps.export.onnx.graph import ONNX, Tensor
from sparkps.export.onnx.values import Strings, Terms, Times, repeated, row_numbers
from sparkps.learn.data.steps import SEPARATORS, AsMissing, CalendarPart, Days, Distinct, Lowercase, Step, Within, Words
from sparkps.learn.data.time_zones import DAY
from sparkps.learn.pipelines.steps import AsSlot, Index, OneHot, Scale

_LOCALE = "C.UTF-8"  # onnxruntime's default is one that small images lack.


def through(steps: tuple[Step, ...], values: Any) -> Any:
    """Return what these steps make of a column's values."""
    for step in steps:
        values = _translated(step, values)
    return values


@singledispatch
def _translated(step: Step, values: Any) -> Any:
    raise inexpressible(ONNX, f"the step {type(step).__name__}")


@_translated.register
def _as_missing(step: AsMissing, values: Tensor) -> Tensor:
    return values.cast(np.float32).equals(np.float32(step.value)).choose(math.nan, values)


@_translated.register
def _within(step: Within, values: Tensor) -> Tensor:
    outside = ((values < step.low) | (values > step.high)) & (values.op("Abs") < math.inf)
    return outside.choose(math.nan, values)


@_translated.register
def _lowercase(step: Lowercase, values: Strings) -> Strings:
    lowered = values.tensor.then([""]).op("StringNormalizer", case_change_action="LOWER", locale=_LOCALE)
    return Strings(lowered.op("Slice", [0], [-1]), str, tuple(map(step.one, values.nulls)))


@_translated.register
def _days(step: Days, values: Times) -> Tensor:
    return values.nulls.choose(math.nan, values.microseconds.cast(np.float64) / float(DAY))


@_translated.register
def _calendar_part(step: CalendarPart, values: Times) -> Strings:
    places = (values.microseconds // step.unit % len(step.cycle)).rows_in(np.frombuffer(step.cycle, np.uint8))
    return Strings(values.nulls.choose(-1, places.cast(np.int64)), step.names.index, (-1,))


@_translated.register
def _words(step: Words, values: Strings) -> Terms:
    words = values.tensor.then(["spare row"])
    rows = row_numbers(words.length())
    for separator in SEPARATORS:
        pieces = words.op("StringSplit", delimiter=separator)
        kept = ~pieces.flat().equals("")
        words, rows = pieces.flat().op("Compress", kept), repeated(rows, pieces).op("Compress", kept)
    first, first_rows = (tensor.op("Slice", [0], [-1]) for tensor in (words, rows))
    second, second_rows = (tensor.op("Slice", [1], words.length()) for tensor in (words, rows))
    pairs = first_rows.equals(second_rows).choose(first.op("StringConcat", " ").op("StringConcat", second), "")
    return Terms(rows.then(first_rows), Strings(words.then(pairs), str, ("",)))


@_translated.register
def _distinct(step: Distinct, values: Terms) -> Terms:
    return values._replace(distinct=True)


@_translated.register
def _index(step: Index, values: Strings) -> Tensor:
    other = float(len(step.labels))
    indices = values.codes(list(step.indices)).rows_in(np.array([*step.indices.values(), other, other]))
    return (
        indices if step.keeps else indices.unless(indices.equals(other), f"{step.column} has an unseen value or a null")
    )


@_translated.register
def _one_hot(step: OneHot, values: Tensor) -> Tensor:
    is_valid = ~(values < 0.0) & (values < float(step.categories))
    values = values.unless(values.is_nan() if step.keeps else ~is_valid, f"{step.column} has an invalid index")
    places = is_valid.choose(values, float(step.categories)).cast(np.int64)
    return places.column().equals(np.arange(step.slots)).cast(np.float64)


@_translated.register
def _as_slot(step: AsSlot, values: Tensor) -> Tensor:
    return (values if step.keeps else values.unless(values.is_nan(), f"{step.column} has a null")).column()


@_translated.register
def _scale(step: Scale, values: Tensor) -> Tensor:
    return (values - np.array(step.shifts)) * np.array(step.factors)
