"""Finding isolated, gross errors in raw numeric columns, such as typing slips, which would cost a model the column.

A column gets bounds, beyond which its values count as missing, only if all of these hold:

- some of its values are gross: about 1,000 usual deviations from its centre, or more;
- at most one row in 1,000 has such a value, or a single row does;
- the other rows clearly contradict those: fitting them would move the column's slope by 5 standard errors, and by
  a tenth of its size, or more.

In a continued fit, the initial model's rows are among the other rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.algebra import dot
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import batches, lbfgs, pilot
from sparkps.learn.linear.conditioning import Conditioned, Coordinates
from sparkps.learn.linear.curvature import Block
from sparkps.learn.linear.losses import LinearLoss
from sparkps.learn.linear.pilot import PilotSample
from sparkps.learn.linear.problem import Problem, UnusualKeys
from sparkps.learn.linear.reading import Bounds, LabeledRows, Section
from sparkps.learn.linear.scaling import ByKey, rows_of_entries
from sparkps.learn.linear.scorer import LinearScorer

_GROSS = 40.0  # in multiples of the distance at which a value is far
_ISOLATED = 0.001  # of the rows
_ERRORS = 5.0  # standard errors of the slope
_NOISY_ERRORS = 1.0
_SLOPE_FRACTION = 0.1  # A smaller change of the slope is no contradiction, however sure it is.
_HARM = 0.002  # nor is one whose square, over the slope's variance, is below this for each row
_WRONG = 10.0  # a log loss, above which a row is clearly classed wrongly
_DEVIATIONS_A_MEDIAN = 1.48  # the deviation of normal errors, over their median size
_ITERATIONS = 100
_FEWEST_ROWS = 20  # that a fit on the sample needs, to contradict anything
_GREATEST = 1e100  # a gross value's size in the sample, so that its square is finite


class EarlierRows(NamedTuple):
    """What stands for the rows of an initial model."""

    rows: float
    weight: float
    block: Block  # in the problem's units, and against the summed loss
    model: Callable[[Array], LinearScorer | None]  # in the solver's coordinates, cut down to some keys


def find_bounds(
    worker: Worker, rows: Conditioned, problem: Problem, noisy: bool = False, earlier: EarlierRows | None = None
) -> Bounds:
    """Return the bounds of the raw columns that need any. `problem` is that of a linear model.

    With `noisy` labels, such as claims, a column matters though it explains little, so less evidence is enough.
    """
    ranges = rows.ranges
    examples = rows.examples
    width = rows.coordinates.raw_columns
    numeric = (ranges.keys >= 0) & (ranges.keys < width) & np.isin(ranges.keys, rows.far_keys)
    if not numeric.any():
        return {}
    limits = ByKey.of(ranges.keys[numeric], _GROSS * ranges.reach[numeric])
    counts = np.zeros(width, np.int64)
    for far in (section.far_rows() for section in examples.sections):
        counts += np.bincount(far.keys[_gross_entries(far, limits)], minlength=width)
    counts = worker.all_reduce(counts)[limits.keys]
    all_rows = examples.stats.rows + (earlier.rows if earlier else 0)
    isolated = (counts > 0) & (counts <= max(1, _ISOLATED * all_rows))
    if not isolated.any():
        return {}
    limits = ByKey(limits.keys[isolated], limits.values[isolated])

    def suspects(section: Section) -> Array:
        far = section.far_rows()
        suspect = np.zeros(len(section.far), bool)
        suspect[np.flatnonzero(section.far)[rows_of_entries(far, _gross_entries(far, limits))]] = True
        return suspect

    def contradicted(sample: PilotSample) -> Array:
        found = _contradicted(problem, limits, noisy, sample)
        return np.union1d(found, _contradicted_earlier(problem, limits, earlier, sample)) if earlier else found

    columns = pilot.on_sample(worker, examples, problem, suspects, contradicted)
    return _in_users_values(rows.coordinates, columns, limits.at(columns, 0.0))


def _gross_entries(rows: Rows, limits: ByKey) -> Array:
    return np.flatnonzero(np.abs(rows.values) > limits.at(rows.keys, np.inf))


def _in_users_values(coordinates: Coordinates, columns: Array, limits: Array) -> Bounds:
    """Return the bounds that lie `limits` from these columns' centres in a solver's coordinates."""
    centres = coordinates.centres.at(columns, 0.0)
    magnitudes = coordinates.magnitudes.at(columns, 1.0)
    lows = (centres - limits) * magnitudes
    highs = (centres + limits) * magnitudes
    return {int(column): (float(low), float(high)) for column, low, high in zip(columns, lows, highs, strict=True)}


def condition_without(
    examples: LabeledRows, condition: Callable[[LabeledRows], Conditioned], bounds_of: Callable[[Conditioned], Bounds]
) -> tuple[Conditioned, Bounds]:
    """Use the rows up. Return them in the solver's coordinates, and the bounds beyond which a number is missing."""
    rows = condition(examples)
    bounds = bounds_of(rows)
    if bounds:
        rows.examples.sections.clear()
        cleaned = examples.sections.map(lambda own: own._replace(rows=as_missing(own.rows, bounds)))
        examples = examples._replace(sections=cleaned)
        rows = condition(examples)
    if rows.examples.sections is not examples.sections:
        examples.sections.clear()
    return rows, bounds


def as_missing(rows: Rows, bounds: Bounds) -> Rows:
    """Return the rows with NaN for each value beyond its bounds.

    They get no "missing" key, since every null would then be scored like those few rows.
    """
    rows = rows._replace(values=rows.explicit_values())
    for column, (low, high) in bounds.items():
        if not low <= 0 <= high:
            rows = _with_zeros(rows, column)
    values = rows.values.copy()
    beyond = np.zeros(rows.entries, bool)
    for column, (low, high) in bounds.items():
        beyond |= (rows.keys == column) & ((values < low) | (values > high))
    values[beyond] = np.nan
    return rows._replace(values=values)


def _with_zeros(rows: Rows, key: int) -> Rows:
    """Return the rows with an entry of 0 in each that lacks the key."""
    lacking = np.ones(rows.size, bool)
    lacking[rows_of_entries(rows, np.flatnonzero(rows.keys == key))] = False
    starts = rows.offsets[:-1][lacking]
    offsets = rows.offsets + np.append(0, np.cumsum(lacking))
    return Rows(offsets, np.insert(rows.keys, starts, key), np.insert(rows.values, starts, 0))


def _contradicted(problem: Problem, limits: ByKey, noisy: bool, sample: PilotSample) -> Array:
    """Return the columns whose gross values, in the sample's far rows, a fit on its other rows contradicts."""
    if len(sample.far) < _FEWEST_ROWS or sample.far.all():
        return np.empty(0, np.int64)
    batch = _in_limits(pilot.with_common_keys(sample.batch, limits.keys), limits)
    usual = batch._replace(weights=np.where(sample.far, 0, batch.weights))
    problem = pilot.linear_part(problem._replace(unusual=UnusualKeys(), box=None), usual.weights)
    spec = problem.model_spec
    slopes = lbfgs.minimize(problem, usual, np.zeros((len(batch.keys), spec.outputs)), _ITERATIONS)
    margins = np.empty((batch.rows.size, spec.outputs))
    loss, _ = spec.evaluate(usual, slopes, problem.base, margins)

    # A slope's variance is the noise over its curvature.
    row_curvatures = usual.weights * spec.loss.curvatures(margins).mean(axis=1)
    curvatures = batches.weighted_squares(usual, row_curvatures)
    noise = 1.0 if spec.loss.classifies else 2 * loss / problem.weight
    if spec.loss.fits_scale:  # Wild labels, which such a fit resists, mustn't count as noise.
        deviation = _DEVIATIONS_A_MEDIAN * np.median(np.abs(margins[:, 0] - batch.labels))
        noise = deviation * deviation
    enough = noise * (_NOISY_ERRORS**2 if noisy else max(_ERRORS**2, _HARM * problem.weight))
    return _moved_columns(spec.loss, batch, limits, slopes, margins, curvatures, enough)


def _contradicted_earlier(problem: Problem, limits: ByKey, earlier: EarlierRows, sample: PilotSample) -> Array:
    """Return the columns whose gross values the initial model contradicts, with the label's variance as noise."""
    batch = _in_limits(sample.batch, limits)
    model = earlier.model(batch.keys)
    assert model is not None
    spec = problem.model_spec
    units = limits.at(batch.keys, 1.0)
    slopes = model.rows_of(batch.keys)[:, : spec.outputs] * (units[:, None] / problem.label_unit)
    margins = np.empty((batch.rows.size, spec.outputs))
    spec.evaluate(batch, slopes, model.intercepts / problem.label_unit, margins)
    curvatures = earlier.block.diagonals(batch.keys).mean(axis=1) / units**2
    enough = max(_ERRORS**2, _HARM * (earlier.weight + problem.weight))
    return _moved_columns(spec.loss, batch, limits, slopes, margins, curvatures, enough)


def _in_limits(batch: batches.Batch, limits: ByKey) -> batches.Batch:
    """Return the batch with its values divided by their limits, so that the gross ones are above 1."""
    values = batch.rows.explicit_values() / limits.at(batch.keys[batch.rows.keys], 1.0)
    return batch._replace(rows=batch.rows._replace(values=np.clip(values, -_GREATEST, _GREATEST)))


def _moved_columns(
    loss: LinearLoss,
    batch: batches.Batch,
    limits: ByKey,
    slopes: Array,
    margins: Array,
    curvatures: Array,
    enough: float,
) -> Array:
    """Return the columns whose slopes their gross values would move `enough`, in squares times their curvatures."""
    values = batch.rows.values
    found = []
    for index in np.flatnonzero(np.isin(batch.keys, limits.keys)):
        entries = np.flatnonzero((batch.rows.keys == index) & (np.abs(values) > 1))
        if not len(entries):
            continue
        rows = rows_of_entries(batch.rows, entries)
        slope = np.abs(slopes[index]).max()
        change = _change_of_slope(loss, slope, values[entries], margins[rows], batch.labels[rows])
        if change > _SLOPE_FRACTION * slope and change * change * curvatures[index] > enough:
            found.append(batch.keys[index])
    return np.sort(np.array(found, np.int64))


def _change_of_slope(loss: LinearLoss, slope: float, gross: Array, margins: Array, labels: Array) -> float:
    """Return how far a column's slope would move, if the rows with these `gross` values were fitted too."""
    if loss.classifies:  # One row that is classed wrongly would take it to zero.
        return slope if loss.values(margins, labels).max() > _WRONG else 0.0
    return abs(dot(gross, labels - margins[:, 0]) / dot(gross, gross))  # The gross rows alone would set it.
