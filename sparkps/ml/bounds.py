"""The Params that bound a logistic regression's coefficients and intercepts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, Vector
from pyspark.sql import SparkSession

from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.learn import formats
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear.box import BOUND_PARAMS, GivenBounds
from sparkps.ml.params import Option
from sparkps.ml.persistence import Persistent


def _matrix(value: Matrix | Sequence[Sequence[float]]) -> Matrix:
    """Convert a matrix, or a list of its rows."""
    array = _numbers(value, "a Matrix", 2)
    return value if isinstance(value, Matrix) else DenseMatrix(len(array), array.shape[1], array.ravel("F"))


def _vector(value: Vector | Sequence[float]) -> Vector:
    """Convert a vector, or a list."""
    array = _numbers(value, "a Vector", 1)
    return value if isinstance(value, Vector) else DenseVector(array)


def _numbers(value: Any, kind: str, dimensions: int) -> Array:
    array = np.array(value.toArray() if isinstance(value, Matrix | Vector) else value, np.float64)
    require(array.ndim == dimensions, f"it must be {kind}")
    require(not np.isnan(array).any(), "it has a NaN; an infinite number stands for no bound")
    return array


class BoundParams(Persistent):
    """The bounds, in the user's own units. They are saved as lists."""

    lowerBoundsOnCoefficients = Option(
        None, _matrix, "the least coefficients: a column for each feature, and one row, or one for each class"
    )
    upperBoundsOnCoefficients = Option(None, _matrix, "the greatest coefficients, in the same form")
    lowerBoundsOnIntercepts = Option(None, _vector, "the least intercept, or that of each class")
    upperBoundsOnIntercepts = Option(None, _vector, "the greatest intercept, or that of each class")

    def _bound_arrays(self) -> dict[str, Array]:
        """Return the bounds that are set, by their Params' names."""
        values = {name: self.getOrDefault(name) for name in BOUND_PARAMS}
        return {name: np.array(value.toArray(), np.float64) for name, value in values.items() if value is not None}

    def _given_bounds(self, spec: LabelSpec) -> GivenBounds | None:
        """Return the bounds if any is set, unless no model of these features could keep them."""
        arrays = self._bound_arrays()
        if not arrays:
            return None
        _require_room(arrays, *BOUND_PARAMS[:2])
        _require_room(arrays, *BOUND_PARAMS[2:])
        for name, array in arrays.items():
            if array.ndim == 1:
                require(self.getOrDefault("fitIntercept"), f"{name} needs fitIntercept=True")
            _require_plain_numbers(name, array, spec.features)
        further = len(spec.features.names) - spec.features.reported if spec.features.vector is None else 0
        for name, unbounded in zip(BOUND_PARAMS, (-np.inf, np.inf), strict=False):
            if name in arrays:
                arrays[name] = np.pad(arrays[name], ((0, 0), (0, further)), constant_values=unbounded)
        return GivenBounds(arrays, spec.class_count)

    def _saved(self, spark: SparkSession) -> formats.Saved:
        saved = super()._saved(spark)
        assert saved.metadata is not None
        for name, array in self._bound_arrays().items():
            listed = array.astype(object)
            listed[array == np.inf] = "inf"  # JSON has no number for it.
            listed[array == -np.inf] = "-inf"
            saved.metadata["paramMap"][name] = listed.tolist()
        return saved


def _require_room(arrays: dict[str, Array], lower_name: str, upper_name: str) -> None:
    """Refuse a pair of bounds between which no finite value lies."""
    lower = arrays.get(lower_name, np.array(-np.inf))
    upper = arrays.get(upper_name, np.array(np.inf))
    require((lower < np.inf).all(), f"{lower_name} has inf, which no value reaches; -inf stands for no bound")
    require((upper > -np.inf).all(), f"{upper_name} has -inf, which no value reaches; inf stands for no bound")
    if lower.ndim and upper.ndim:
        require(
            lower.shape == upper.shape,
            f"{lower_name} has the shape {lower.shape}, but {upper_name} has {upper.shape}",
        )
        crossed = np.argwhere(lower > upper)
        if len(crossed):
            raise ArgumentError(f"{lower_name} is above {upper_name} at {crossed[0].tolist()}")


def _require_plain_numbers(name: str, array: Array, features: Features) -> None:
    """Refuse a finite bound on a string column, or on an intercept that the fit moves to a column's origin."""
    if array.ndim == 2 and array.shape[1] == features.reported:
        for position in filter(lambda position: position < features.reported, [*features.text, *features.with_terms]):
            require(
                np.isinf(array[:, position]).all(),
                f"{name} bounds {features.name(position)!r}, whose values have a coefficient each; make that bound "
                "infinite",
            )
    if array.ndim == 1 and np.isfinite(array).any() and features.origins:
        raise ArgumentError(
            f"{name} can't hold beside {features.name(min(features.origins))!r}, whose values are too large for a "
            "double to keep apart; subtract a constant from that column"
        )
