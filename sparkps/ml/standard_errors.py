"""Standard errors, t-values and p-values of a linear model's coefficients, from a pass over its training rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial, reduce
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkps.errors import DataError, LimitError, require
from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.glm.covariance import Design, Products, variances
from sparkps.learn.glm.families import LEAST_SQUARES, Family
from sparkps.learn.linear.normal import MAX_FEATURES
from sparkps.ml.row_passes import LabelColumns, each_partition
from sparkps.spark.data.selection import feature_columns

_RESULT_BYTES = 1 << 28  # that all partitions' matrices may take


class Penalty(NamedTuple):
    """How a fit held its coefficients back."""

    reg_param: float = 0.0  # of an L2 penalty
    standardization: bool | str = True  # As in MLlib, only least squares reads it.
    ridges: Mapping[int, float] = MappingProxyType({})  # further multiples of some keys' squared coefficients
    references: tuple[int, ...] = ()  # the keys that were held at 0


NO_PENALTY = Penalty()


class CoefficientStatistics(NamedTuple):
    """Three lists with a number for each of `model.coefficients`, and last for the intercept, if one was fitted.

    A coefficient that wasn't estimated, or that the rows don't determine because features are collinear, has NaN.
    """

    standard_errors: list[float]
    t_values: list[float]
    p_values: list[float]  # two-sided


def coefficient_statistics(
    model: Any,
    rows: DataFrame,
    degrees_of_freedom: float,
    penalty: Penalty = NO_PENALTY,
    family: Family = LEAST_SQUARES,
) -> CoefficientStatistics:
    """Return MLlib's `coefficientStandardErrors`, `tValues` and `pValues`. It runs one Spark job, so keep the result.

    A model with more than 4,096 coefficients raises a LimitError.

    Args:
        model: A fitted linear regression. Its Params name the label, the weight and the offset.
        rows: The rows that it was fitted on, without validation rows.
        degrees_of_freedom: The number of those rows less the model's rank. It divides the squared residuals.
        penalty: The fit's L2 penalty, as in `Penalty(regParam, standardization)`.
        family: The family and link of a generalized linear model.
    """
    from scipy import special

    coefficients, keys, indices = estimated_keys(model)
    estimated = ~np.isin(keys, penalty.references)
    keys = keys[estimated]
    indices = indices[estimated]
    products = _products(model, rows, family, keys)
    fit_intercept = model.getOrDefault("fitIntercept")
    if fit_intercept:
        indices = np.append(indices, len(coefficients))
        coefficients = np.append(coefficients, model.intercept)
    dispersion = 1.0
    if family.has_dispersion:
        dispersion = products.sums.pearson / degrees_of_freedom if degrees_of_freedom > 0 else np.nan
    errors = np.full(len(coefficients), np.nan)
    matrix = _penalty_matrix(penalty, family, products, keys, model.trained.features)
    errors[indices] = np.sqrt(dispersion * variances(products, matrix, fit_intercept))
    with np.errstate(divide="ignore", invalid="ignore"):
        t_values = coefficients / errors
    sizes = np.abs(t_values)
    tails = special.stdtr(degrees_of_freedom, -sizes) if family.has_dispersion else special.ndtr(-sizes)
    return CoefficientStatistics(errors.tolist(), t_values.tolist(), (2 * tails).tolist())


def estimated_keys(model: Any) -> tuple[Array, Array, Array]:
    """Return `model.coefficients`, the keys that may have been estimated, and their positions among those."""
    features = model.trained.features
    if features.vector is not None:
        _check_count(model.numFeatures)
        return model.coefficients.toArray(), np.arange(model.numFeatures), np.arange(model.numFeatures)
    keys = model.trained.scorer.with_origins(features, {}).keys
    _check_count(len(keys))
    is_string = (keys < 0) | (keys >= 2 * features.width)
    return model.coefficients.toArray(), keys, np.where(is_string, 2 * features.width + np.cumsum(is_string) - 1, keys)


def _check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise LimitError(
            f"standard errors, t-values and p-values take at most {MAX_FEATURES:,} features, counting each value of a "
            f"string column, and this model has {count:,}"
        )


def _products(model: Any, rows: DataFrame, family: Family, keys: Array) -> Products:
    predictor = model.predictor()
    design = Design(replace(predictor, scorer=predictor.scorer.lean()), family, keys)
    labels = LabelColumns.of(model, rows)
    columns = feature_columns(rows, predictor.features) | labels.select(rows)
    fewer = rows.coalesce(max(1, _RESULT_BYTES // (8 * len(keys) ** 2 + 1024)))
    by_partition = each_partition(fewer, columns, partial(_own_products, design, labels))
    products = reduce(Products.joined, by_partition, design.products([]))
    if not (products.sums.weight > 0 and np.isfinite(products.scatter).all()):
        raise DataError("these rows give no standard errors: there are none, or their values' squares are out of range")
    return products


def _own_products(design: Design, labels: LabelColumns, batches: Iterable[pa.RecordBatch]) -> Products:
    return design.products(map(labels.read, batches))


def _penalty_matrix(penalty: Penalty, family: Family, products: Products, keys: Array, features: Features) -> Array:
    """Return the matrix P for which the penalty adds βᵀPβ to the deviance."""
    width = features.width or 0
    require(
        not (penalty.reg_param and penalty.standardization == "numbers" and features.of_form(Form.AMOUNTS)),
        "standard errors aren't implemented for maps and vectors under standardization='numbers'; set regParam",
    )
    is_number = (keys >= 0) & (keys < width)
    standardized = is_number if penalty.standardization == "numbers" else bool(penalty.standardization)
    scatters = np.where(standardized, products.scatter.diagonal(), products.sums.weight)
    never_present = (products.means == 0) & (products.scatter.diagonal() == 0)
    ridges = products.sums.ridges(family, penalty.reg_param, scatters)
    ridges += [penalty.ridges.get(key, 0.0) for key in keys.tolist()]
    ridges[never_present] = 0
    matrix = np.diag(ridges)
    if features.vector is not None:
        return matrix
    # A missing number is held back towards the column's mean, and not towards 0.
    for number in np.flatnonzero(is_number & np.isin(keys + width, keys[ridges > 0])):
        missing = np.searchsorted(keys, keys[number] + width)
        pair = np.ix_([number, missing], [number, missing])
        direction = np.array([-products.means[number] / max(1 - products.means[missing], 1e-12), 1.0])
        matrix[missing, missing] = 0
        matrix[pair] += ridges[missing] * np.outer(direction, direction)
    return matrix
