"""Bounds on a logistic regression's coefficients and intercepts: as the user gives them, and as a box for a solver."""

from typing import NamedTuple

import numpy as np

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.data.classes import ClassLayout
from sparkps.learn.linear.batches import INTERCEPT
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.linear.scorer import LinearScorer

BOUND_PARAMS = (
    "lowerBoundsOnCoefficients",
    "upperBoundsOnCoefficients",
    "lowerBoundsOnIntercepts",
    "upperBoundsOnIntercepts",
)
_ROUNDING = 1e-13  # A value within this fraction of a bound was held there by the solver.


class Box(NamedTuple):
    """The least and the greatest coefficients of some keys, with a column for each output."""

    keys: Array  # ascending, from the intercept's
    lower: Array
    upper: Array

    def at(self, keys: Array) -> tuple[Array, Array]:
        """Return the lower and the upper bounds of these keys, which are infinite for those that have none."""
        indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        found = (self.keys[indices] == keys)[:, None]
        return np.where(found, self.lower[indices], -np.inf), np.where(found, self.upper[indices], np.inf)

    def enclosing(self, scorer: LinearScorer) -> LinearScorer:
        """Return the nearest model within the box. It has a row for each key whose bounds exclude 0."""
        excludes_zero = ((self.lower > 0) | (self.upper < 0)).any(axis=1) & (self.keys != INTERCEPT)
        keys = np.union1d(scorer.keys, self.keys[excludes_zero])
        values = _within(scorer.rows_of(keys), *self.at(keys), least_size=0.0)
        intercepts = _within(scorer.intercepts, self.lower[0], self.upper[0], least_size=1.0)
        return scorer.from_arrays(keys, values, intercepts)


def _within(values: Array, lower: Array, upper: Array, least_size: float) -> Array:
    """Return the values, with a bound in the place of each that is beyond it, or only rounding away from it."""
    rounding = _ROUNDING * np.maximum(np.abs(values), least_size)
    return np.where(values - rounding <= lower, lower, np.where(values + rounding >= upper, upper, values))


class GivenBounds(NamedTuple):
    """The bounds in the user's own units."""

    params: dict[str, Array]  # those of `BOUND_PARAMS` that are set, each with a row for each class or only one
    class_count: int = 0  # what the label's metadata declares, if anything

    @property
    def on_intercepts(self) -> bool:
        """Whether an intercept has a finite bound."""
        return any(np.isfinite(self.params.get(name, np.inf)).any() for name in BOUND_PARAMS[2:])

    def box(self, classes: list[object], outputs: int, width: int, magnitudes: ByKey) -> Box:
        """Return the box for a solver that divides values by `magnitudes`, unless the bounds have another shape."""
        layout = ClassLayout(classes, self.class_count)
        height = len(layout.classes) if outputs > 1 else 1
        model = f"a model of {height} classes" if outputs > 1 else "a binomial model"
        columns = []
        shapes = [(height, width)] * 2 + [(height,)] * 2
        for name, shape, default in zip(BOUND_PARAMS, shapes, [-np.inf, np.inf] * 2, strict=True):
            given = self.params.get(name, np.full(shape, default))
            require(
                given.shape == shape,
                f"{name} must have the shape {shape} for {model} with {width} features, not {given.shape}",
            )
            columns.append(given.reshape(height, -1)[layout.positions if outputs > 1 else [0]].T)
        lower, upper, lower_intercepts, upper_intercepts = columns
        (keys,) = np.nonzero((np.isfinite(lower) | np.isfinite(upper)).any(axis=1))
        sizes = magnitudes.at(keys, np.ones(len(keys)))[:, None]
        return Box(
            np.append(INTERCEPT, keys),
            np.vstack([lower_intercepts, lower[keys] * sizes]),
            np.vstack([upper_intercepts, upper[keys] * sizes]),
        )
