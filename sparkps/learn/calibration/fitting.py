"""Fitting a calibration from the weights of rows at each of a fixed set of log odds.

Each class is fitted against all others. Both methods give a map that strictly increases, so that rows keep their
order, and after which the rows' mean probability is the class's rate.

- "sigmoid" is Platt's logistic regression on the log odds, with his targets, which are never quite 0 or 1.
- "isotonic" pools neighbouring rows until the pools' rates increase, and joins the pools' centres by straight lines.
  Each pool gets a few more rows at the sigmoid's rate, so a small one can't claim certainty.

Several classes' probabilities are then divided by their sum, which would undo much of a large correction. So their
margins are first scaled and shifted together, by a fit to a sample, which leaves the maps little to do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.elementary import exp, log, softplus
from sparkps.learn.calibration.maps import Calibration, Polyline, Scaling, log_softmax
from sparkps.learn.calibration.scaling import LEAST_SCALE, fit_scaling, with_platts_targets

METHODS = ("isotonic", "sigmoid")

_GREATEST_LOG_ODDS = 1023  # Rows beyond count as having these.
_FINEST_BITS = 14  # of the mantissa, in a grade of one output; all outputs together have as many grades
_COARSEST_BITS = 5
_ONE = np.float32(1).view(np.int32)

_CERTAIN = 30.0  # the log odds at which a sigmoid's map levels off, so that no probability rounds to 1
_PRIOR_ROWS = 10.0  # that a pool gets from the sigmoid
_TOLERANCE = 1e-10  # of a shift, in log odds
# With several outputs, a map is converted to logarithms of probabilities at its own knots and at these log odds.
_CONVERSION_KNOTS = np.arange(-8, 12.25, 0.25)


class Counts(NamedTuple):
    """The weights of one class's rows, and of all rows, at each of some ascending log odds. Their mean is 1 a row."""

    log_odds: Array
    positives: Array
    totals: Array


def grades_of(log_odds: Array) -> Array:
    """Return log odds, as (rows, outputs), rounded to integer *grades*, of which there are under a million in all.

    A grade is the exponent and the first bits of 1 + |log odds| as a float32, with the sign of the log odds.
    """
    sizes = (np.minimum(np.abs(log_odds), _GREATEST_LOG_ODDS) + 1).astype(np.float32)
    shift = _dropped_bits(log_odds.shape[1])
    steps = (sizes.view(np.int32) - _ONE + (1 << (shift - 1))) >> shift
    return np.where(log_odds < 0, -steps, steps)


def log_odds_at(grades: Array, outputs: int) -> Array:
    """Return the log odds that grades stand for."""
    sizes = ((np.abs(grades).astype(np.int32) << _dropped_bits(outputs)) + _ONE).view(np.float32)
    return np.sign(grades) * (sizes.astype(np.float64) - 1)


def _dropped_bits(outputs: int) -> int:
    kept = max(_COARSEST_BITS, _FINEST_BITS - (outputs.bit_length() - 1))
    return np.finfo(np.float32).nmant - kept


def scaling_for(margins: Array, labels: Array, weights: Array) -> Scaling:
    """Return the scaling of several outputs, given a sample's margins, its classes' positions and its weights."""
    by_class = np.zeros(margins.shape)
    by_class[np.arange(len(labels)), labels] = weights / weights.mean()
    # A number that is added to all of a row's margins changes no probability, so any such will do.
    lowered = np.maximum(log_softmax(margins), -_GREATEST_LOG_ODDS)
    return Scaling(*fit_scaling(lowered, with_platts_targets(by_class)))


def fit_calibration(method: str, scaling: Scaling, by_output: Sequence[Counts]) -> Calibration:
    """Return the calibration for a scorer, given the counts of each of its outputs after a scaling."""
    maps = [_fit_map(method, counts) for counts in by_output]
    return Calibration(method, scaling, maps if len(maps) == 1 else list(map(_between_log_probabilities, maps)))


def _fit_map(method: str, counts: Counts) -> Polyline:
    """Return a map from log odds to log odds."""
    targets = with_platts_targets(np.column_stack([counts.totals - counts.positives, counts.positives]))
    smoothed = counts._replace(positives=targets[:, 1])
    if not counts.positives.any():  # The rows show only that this class is rare.
        return _straight(1.0, min(0.0, _best_shift(smoothed)))
    scale, (negative, positive) = fit_scaling(np.column_stack([np.zeros(len(targets)), counts.log_odds]), targets)
    sigmoid = _straight(scale, positive - negative)
    if method == "sigmoid":
        return sigmoid
    pools = _pooled(counts)
    from_sigmoid = _PRIOR_ROWS * _sigmoid(sigmoid(pools.log_odds))
    pools = _pooled(Counts(pools.log_odds, pools.positives + from_sigmoid, pools.totals + _PRIOR_ROWS))
    rates = np.minimum(pools.positives / pools.totals, _sigmoid(_CERTAIN))
    line = _with_tails(pools.log_odds, log(rates / (1 - rates)))
    shift = _best_shift(smoothed._replace(log_odds=line(counts.log_odds)))
    return Polyline(line.inputs, line.outputs + shift)


def _best_shift(counts: Counts) -> float:
    """Return what must be added to the log odds for the rows' mean probability to be their rate."""
    high = 2.0 * _GREATEST_LOG_ODDS
    low = -high
    while high - low > _TOLERANCE:
        middle = (low + high) / 2
        if np.sum(counts.totals * _sigmoid(counts.log_odds + middle)) > counts.positives.sum():
            high = middle
        else:
            low = middle
    return low


def _pooled(counts: Counts) -> Counts:
    """Return pools of neighbours whose rates strictly increase, each at its rows' mean log odds."""
    starts: list[int] = []
    pools: list[tuple[float, float]] = []
    for start, (positives, total) in enumerate(zip(counts.positives.tolist(), counts.totals.tolist(), strict=True)):
        while pools and pools[-1][0] / pools[-1][1] >= positives / total:
            earlier_positives, earlier_total = pools.pop()
            positives += earlier_positives
            total += earlier_total
            start = starts.pop()
        starts.append(start)
        pools.append((positives, total))
    pooled_positives, totals = np.array(pools).T
    return Counts(np.add.reduceat(counts.log_odds * counts.totals, starts) / totals, pooled_positives, totals)


def _straight(slope: float, intercept: float) -> Polyline:
    outputs = np.array([-_CERTAIN, _CERTAIN])
    return _with_tails((outputs - intercept) / slope, outputs)


def _with_tails(inputs: Array, outputs: Array) -> Polyline:
    """Return the map through these knots, which goes on at the least slope for one more unit of log odds."""
    reach = 1 / LEAST_SCALE
    return Polyline(
        np.r_[inputs[0] - reach, inputs, inputs[-1] + reach], np.r_[outputs[0] - 1, outputs, outputs[-1] + 1]
    )


def _between_log_probabilities(line: Polyline) -> Polyline:
    """Return nearly the same map as one between log odds, for the logarithms of the probabilities."""
    knots = np.union1d(line.inputs[line.inputs < _CONVERSION_KNOTS[-1]], _CONVERSION_KNOTS)
    inputs, first = np.unique(-softplus(-knots), return_index=True)
    return Polyline(inputs, -softplus(-line(knots[first])))


def _sigmoid(margins: Array | float) -> Array:
    return exp(-softplus(-margins))
