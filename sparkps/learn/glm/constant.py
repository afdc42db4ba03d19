"""The best model that has only an intercept and the offsets, with which a fit starts and a summary compares."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.learn.glm.families import Family

# It takes a function of some rows' labels, weights and offsets, and returns the sum of its arrays over all rows.
Total = Callable[[Callable[[Array, Array, Array], Any]], Array]

_EDGE = 1e-9  # the mean from which labels start that all lie at the edge of their range
_TRIES = 100
_CLOSE = 1e-13  # of the deviance; a step that would gain less isn't taken


def best_intercept(family: Family, total: Total) -> float:
    """Return the intercept with the least deviance. If none gives valid means, neither does the one returned."""
    weight, labels, sizes, offsets, offset_sizes = total(_label_sums)
    mean = labels / weight
    if family.is_least_squares:
        return float(mean - offsets / weight)
    if mean <= 0 and (family.variance_power != 0 or family.link.name != "inverse" or mean == 0):
        mean = sizes / weight or _EDGE
    if family.variance_power is None:
        mean = min(mean, 1 - _EDGE)
    intercept = float(family.link.margins(np.array([mean]))[0] - offsets / weight)
    if not (offset_sizes or family.link.name == "probit"):
        return intercept
    return _refined(lambda value: total(partial(_sums_at, family, value)), intercept, offset_sizes / weight)


def _refined(sums_at: Callable[[float], Array], intercept: float, lift: float) -> float:
    """Return the end of Newton's steps. First the intercept rises by multiples of `lift` until the means are valid."""
    deviance, score, curvature = sums_at(intercept)
    for _ in range(_TRIES // 4):
        if deviance < math.inf:
            break
        intercept += lift
        lift *= 2
        deviance, score, curvature = sums_at(intercept)
    if not (deviance < math.inf and curvature > 0):
        return intercept
    step = score / curvature
    for _ in range(_TRIES):
        if step * score <= _CLOSE * deviance:
            break
        sums = sums_at(intercept + step)
        if sums[0] < deviance and sums[2] > 0:
            intercept += step
            deviance, score, curvature = sums
            step = score / curvature
        else:
            step /= 2
    return float(intercept)


def _label_sums(labels: Array, weights: Array, offsets: Array) -> list[float]:
    return [(weights * term).sum() for term in (1, labels, np.abs(labels), offsets, np.abs(offsets))]


def _sums_at(family: Family, intercept: float, labels: Array, weights: Array, offsets: Array) -> list[float]:
    terms = family.terms(labels, offsets + intercept)
    with np.errstate(over="ignore", invalid="ignore"):
        return [(weights * term).sum() for term in (terms.deviances, terms.scores, terms.curvatures)]
