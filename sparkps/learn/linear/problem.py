"""What a solver minimizes, in the solver's own units.

The objective is MLlib's: the weighted mean loss, plus l1 · Σ|σβ| + l2/2 · Σ(σβ)², where σ is a feature's
standard deviation, or 1 without `standardize`. Intercepts have no penalty. A factorization machine adds its
`Prior`.

`scaling.py` says what a key's *usual* and *far* values are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.linear.batches import INTERCEPT, MOMENT_COLUMNS, SQUARES, SUM, WEIGHT, HeldBatch
from sparkps.learn.linear.box import Box
from sparkps.learn.linear.curvature import Block
from sparkps.learn.linear.gradients import ModelSpec
from sparkps.learn.linear.prior import Prior
from sparkps.learn.linear.scaling import NO_VALUES, ByKey
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.store.init import Normal

COEFFICIENTS = "coefficients"  # a table's name
MOMENTS = "moments"  # another
DERIVATIVES = "derivatives"  # and a third, of the stochastic solvers under an L1 penalty
SCALE = -2  # the key of a loss's scale, among the coefficients
_CONSTANT = 1e-12  # a variance below this fraction of the mean square is rounding
_GREATEST_UNIT = 1e100  # Any penalty in this unit holds a coefficient at zero, and its square is still finite.


@dataclass(frozen=True)
class FirstFactors(Normal):
    """A factorization machine's first values: random factors, and linear coefficients of zero."""

    def fill(self, values: Array, keys: Array, table: str) -> None:
        """Write the first values of these keys."""
        super().fill(values, keys, table)
        values[:, 0] = 0


class UnusualKeys(NamedTuple):
    """What is known of the few keys that their moments don't describe well enough."""

    magnitudes: ByKey = NO_VALUES  # by which very large and very small values were divided
    variances: ByKey = NO_VALUES  # of keys that vary little about a large mean, and aren't centred
    spreads: ByKey = NO_VALUES  # of the usual values, for keys that have far ones too
    least_scales: ByKey = NO_VALUES  # which keep a stochastic step on a far value from being too long
    curvatures: ByKey = NO_VALUES  # of the mean loss near its minimum, where far rows may have ceased to count


class Remembered(NamedTuple):
    """What a continued fit knows of the initial model's rows, beside each key's own curvature. See `remembering.py`."""

    conversion: Array  # for each column, from a saved curvature to one against the mean loss, with the decay
    block: Block  # so converted, for those of its keys that the fit trains
    absent: (
        Array  # keys that no row has, though centring or dense rows give them entries. They keep their coefficients.
    )
    share: float  # of the L1 and L2 penalties, which a known key pays again, or if negative gets back
    prior: Prior | None = None  # what the old rows' curvature has in it of a factorization machine's
    assumed: float = 0.0
    weight: float = 0.0  # of the old rows
    of_a_row: float = 1.0  # the mean curvature of their losses
    outgrown: ByKey = NO_VALUES  # numbers whose factors start afresh, each with the part of its slope that it starts at


class Problem(NamedTuple):
    """One fit's objective. Methods that take `moments` need those of all workers' rows, from before scaling."""

    model_spec: ModelSpec
    weight: float  # of all rows
    degrees_of_freedom: float  # the divisor of variances
    l1: Array  # for each column of the coefficients
    l2: Array
    standardize: bool
    scaled: bool  # whether each key's values are divided by their root mean square
    label_unit: float  # by which a regression's labels are divided
    base: Array  # the intercepts count from here
    first_factors: FirstFactors | None = None
    prior: Prior | None = None
    fits_constants: bool = False  # whether a constant feature gets a coefficient; in MLlib it doesn't
    partners: float = 1.0  # the other entries in an entry's row, on average, with which it pairs
    unusual: UnusualKeys = UnusualKeys()
    numbers: int | None = None  # if set, only the keys below it are standardized, and by their usual spreads
    has_amounts: bool = False  # With `numbers`, each other key then counts in units of its usual value.
    has_offsets: bool = False  # whether the rows have offsets, which a regression has taken from its labels by now
    box: Box | None = None  # which holds the coefficients, and the intercepts with their `base`
    remembered: Remembered | None = None  # if the fit continues from a model. The penalties are then those of all rows.

    @property
    def needs_moments(self) -> bool:
        """Whether the keys' moments matter to their scales or their penalties."""
        return bool(self.scaled or self.prior or self.remembered or (self.standardize and self.penalized))

    @property
    def coefficient_units(self) -> Array:
        """The unit of each column. Factors are multiplied in pairs, so each takes the root of the label's unit."""
        spec = self.model_spec
        return np.array([self.label_unit] * spec.outputs + [np.sqrt(self.label_unit)] * spec.factors)

    @property
    def penalized(self) -> bool:
        """Whether the objective has any penalty."""
        return bool(self.l1.any() or self.l2.any() or self.prior)

    def in_label_units(self, loss: float, power: int | None = None) -> float:
        """Return a loss, or a figure with this `power` of the label's unit, as the user's own labels give it."""
        figure = float(loss)
        for _ in range(self.model_spec.loss.label_power if power is None else power):
            figure *= self.label_unit
        return figure

    def limits(self, keys: Array) -> tuple[Array, Array]:
        """Return the least and the greatest values of these keys' rows, in a problem that has a `box`."""
        assert self.box is not None
        lower, upper = self.box.at(keys)
        base = np.outer(keys == INTERCEPT, self.base)
        return lower - base, upper - base

    def scales(self, keys: Array, moments: Array) -> Array:
        """Return what the solver divides each key's values by."""
        if not self.scaled:
            return np.ones(len(moments))
        return np.maximum(usual_values(moments), self.unusual.least_scales.at(keys, 0.0))

    def scale(self, part: HeldBatch, moments: Array) -> None:
        """Divide a batch's values by their scales, in place."""
        if self.scaled:
            scales = self.scales(part.keys, moments)
            for piece in part.pieces:
                piece.rows.values[:] = piece.rows.values / scales[piece.rows.keys]

    def deviations(self, keys: Array, moments: Array) -> Array:
        """Return each key's standard deviation, which is exactly 0 for a constant."""
        squares = moments[:, SQUARES] - moments[:, SUM] ** 2 / self.weight
        squares = np.where(squares > _CONSTANT * moments[:, SQUARES], squares, 0)
        if len(self.unusual.variances.keys):
            squares = self.weight * self.unusual.variances.at(keys, squares / self.weight)
        return np.sqrt(squares / max(self.degrees_of_freedom, 1e-300))

    def fixed(self, keys: Array, moments: Array) -> Array:
        """Return which keys are constants that the solver leaves as they are."""
        if self.fits_constants or (self.remembered and self.remembered.weight):
            return np.zeros(len(keys), bool)
        return (self.deviations(keys, moments) == 0) & _are_features(keys)

    def units(self, keys: Array, moments: Array) -> Array:
        """Return what each key's coefficients are multiplied by in the penalty."""
        if not self.standardize:
            units = 1 / np.maximum(self.unusual.magnitudes.at(keys, 1.0), 1 / _GREATEST_UNIT)
        elif self.numbers is None:
            units = self.deviations(keys, moments)
        else:
            spreads = self.unusual.spreads.at(keys, self.deviations(keys, moments))
            others = self.unusual.spreads.at(keys, usual_values(moments)) if self.has_amounts else 1.0
            units = np.where((keys >= 0) & (keys < self.numbers), spreads, others)
        return np.where(_are_features(keys), units / self.scales(keys, moments), 0)

    def ridge(self, keys: Array, moments: Array) -> list[Array]:
        """Return the whole L2 penalty on each key's outputs, and then that on its factors, if it has any."""
        squares = self.units(keys, moments) ** 2 if self.l2.any() else np.zeros(len(keys))
        if not self.model_spec.factors:
            return [self.l2[0] * squares]
        if self.prior is None:
            return [self.l2[0] * squares, self.l2[-1] * squares]
        linear = np.where(keys == INTERCEPT, 0, self.prior.linear / self.weight)
        if len(self.unusual.spreads.keys):
            # Far values raise a key's scale, and must not raise its prior with it.
            scales = self.scales(keys, moments)
            linear *= (self.unusual.spreads.at(keys, scales) / scales) ** 2
        factors = self.prior.on_factors(moments[:, WEIGHT]) / self.weight
        if not self.l2.any():
            return [linear, factors]
        return [linear + self.l2[0] * squares, factors + self.l2[-1] * squares]

    def ridge_by_column(self, keys: Array, moments: Array) -> Array:
        """Return the `ridge` of each of the keys' coefficients."""
        ridges = self.ridge(keys, moments)
        return np.column_stack([ridges[0]] * self.model_spec.outputs + [ridges[-1]] * self.model_spec.factors)

    def anchors(self, initial: LinearScorer, keys: Array, moments: Array) -> Array:
        """Return the coefficients of the model that training starts from."""
        return initial.rows_of(keys) * (self.scales(keys, moments)[:, None] / self.coefficient_units)

    def start(self, initial: LinearScorer, keys: Array, moments: Array) -> Array:
        """Return what that model adds to the table's first values. A key that has factors there gets no random ones."""
        values = self.anchors(initial, keys, moments)
        if self.remembered and len((outgrown := self.remembered.outgrown).keys):
            values[:, : self.model_spec.outputs] *= outgrown.at(keys, 1.0)[:, None]
            values[np.isin(keys, outgrown.keys), self.model_spec.outputs :] = 0
        if self.first_factors is not None and self.remembered:
            first = np.empty(values.shape)
            self.first_factors.fill(first, keys, COEFFICIENTS)
            values -= first * values[:, 1:].any(axis=1, keepdims=True)
        return values


def usual_values(moments: Array) -> Array:
    """Return the root mean square of each key's values, over the rows that have it."""
    ones = np.ones(len(moments))
    return np.sqrt(np.divide(moments[:, SQUARES], moments[:, WEIGHT], out=ones, where=moments[:, SQUARES] > 0))


def _are_features(keys: Array) -> Array:
    return (keys != INTERCEPT) & (keys != SCALE)


def write_solution(
    worker: Worker, problem: Problem, keys: Array, values: Array, moments: tuple[Array, Array] | None
) -> None:
    """Add an exact solver's coefficients to their table, in a step of its own, unless earlier workers have.

    `moments` are this worker's keys and their moments, if those aren't in their table yet.
    """
    table = worker.keyed(COEFFICIENTS, problem.model_spec.columns, dtype="float64")
    summed = worker.keyed(MOMENTS, MOMENT_COLUMNS, dtype="float64") if moments and problem.needs_moments else None
    if not worker.recall().get("solved"):
        table.push(values, keys)
        if summed is not None and moments:
            summed.push(moments[1], moments[0])
        worker.remember(solved=True)
        worker.clock()
