"""Scoring one row in plain Python, which takes microseconds where a batch of one row takes a millisecond."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.learn.calibration.maps import Calibration
from sparkps.learn.data.classes import ClassLayout
from sparkps.learn.data.features import Features
from sparkps.learn.data.one_row import Row, RowEncoder, RowFeatures

RowMargins = Callable[[RowFeatures], list[float]]  # gives a margin for each of a scorer's outputs
_NARROW = 1024  # slots


def margins_of_rows(
    features: Features, scorer: RowMargins, calibration: Calibration | None, layout: ClassLayout
) -> Callable[[Row], list[float]]:
    """Return what gives `Predictor.margins` for one row of raw values."""
    encoder = RowEncoder(features)
    is_rearranged = bool(layout.learned) and not layout.is_in_order
    flipped = layout.flipped

    def margins(row: Row) -> list[float]:
        values = scorer(encoder.features_of(row))
        if features.offset is not None:
            values[0] += encoder.offset_of(row)
        if calibration is not None:
            (values,) = calibration.margins(np.array([values])).tolist()
        if len(values) == 1:
            return [-values[0]] if flipped else values
        return list(layout.spread(np.array(values)).tolist()) if is_rearranged else values

    return margins


def row_probabilities(margins: list[float], layout: ClassLayout) -> dict[Any, float]:
    """Return each class's probability, given one row's `Predictor.margins`."""
    if len(margins) == 1:
        negative, positive = layout.pair
        (margin,) = margins
        margins = [-math.inf] * len(layout.classes)
        margins[negative] = 0.0
        margins[positive] = margin
    greatest = max(margins)
    powers = [math.exp(margin - greatest) for margin in margins]
    total = sum(powers)
    return {label: power / total for label, power in zip(layout.classes, powers, strict=True)}


def by_column(contributions: Array, features: Features) -> dict[str, float]:
    """Return one margin's contributions by name. A pipeline's are by raw column, and a wide vector's lack zeros."""
    *values, bias = contributions.tolist()
    if features.vector is None:
        names = [_raw_name(features, position) for position in range(len(values))]
    elif features.derived:
        names = [block.name for block in features.derived[0] for _ in range(block.slots or 0)]
    else:
        slots = np.flatnonzero(contributions[:-1]).tolist() if len(values) > _NARROW else range(len(values))
        names, values = list(map(features.name, slots)), [values[slot] for slot in slots]
    summed = dict.fromkeys(names, 0.0)
    for name, value in zip(names, values, strict=True):
        summed[name] += value
    return summed | {"(bias)": bias}


def _raw_name(features: Features, position: int) -> str:
    """Return the name of the one raw column that a model's column is derived from, or else its own."""
    blocks = features.derived.get(position, ())
    return blocks[0].name if len(blocks) == 1 else features.name(position)
