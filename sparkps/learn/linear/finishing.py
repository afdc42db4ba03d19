"""From the tables of a finished fit to a model in the user's own units, whole or in part files."""

from typing import NamedTuple

import numpy as np

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.linear.batches import INTERCEPT
from sparkps.learn.linear.conditioning import Coordinates
from sparkps.learn.linear.curvature_sums import Total
from sparkps.learn.linear.problem import MOMENTS, SCALE, Problem
from sparkps.learn.linear.scaling import NO_VALUES, ByKey
from sparkps.learn.linear.scorer import CentredFactorScorer, FactorScorer, LinearScorer
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.trained_tables import TrainedTables


class Finishing(NamedTuple):
    """All that turns a fit's tables into its model."""

    solver: Solver
    problem: Problem
    coordinates: Coordinates
    label: str  # the column's name
    initial: LinearScorer | None  # in the user's coordinates
    start: LinearScorer | None = None  # from a sample, in the solver's
    total: Total | None = None  # None if the fit has made no pass

    def first_model(self, keys: Array | None = None) -> LinearScorer | None:
        """Return the model that the solver starts from, in its coordinates. It may be cut down to some `keys`."""
        first = self.start
        if self.initial is not None:
            initial = self.initial
            if keys is not None:
                needed = np.concatenate([keys, self.coordinates.linked_keys, initial.centres.keys])
                initial = initial.at_keys(np.unique(needed))
            first = self.coordinates.for_solver(initial)
        if first and self.problem.box:
            first = self.problem.box.enclosing(first)
        if first and self.initial is not None:
            first = first.with_learning_state(initial)
        return first

    def scorer(self, tables: TrainedTables, keys: Array | None = None) -> LinearScorer:
        """Return the model, without its names. With `keys`, the tables show only those, and the model has no others."""
        first = self.first_model(keys)
        if first and keys is not None:
            first = first.at_keys(keys)
        trained, scorer = self._in_solvers_coordinates(tables, first)
        scale = scorer.scale
        coordinates, centres = self._apart_from_kept_centres()
        scorer = coordinates.for_user(scorer)
        if not (np.isfinite(scorer.coefficients).all() and np.isfinite(scorer.intercepts).all()):
            raise DataError(
                f"a coefficient is beyond the range of a double, since {self.label!r} is too large for its "
                "feature; change the units of one of them"
            )
        scorer = _tidied(scorer, self.problem, None if self.initial is None else trained)
        if len(centres.keys):
            scorer = CentredFactorScorer(scorer.rows, scorer.intercepts, scorer.names, centres)
        baseline = self.coordinates.baseline
        scorer.baseline = baseline.where(~np.isin(baseline.keys, centres.keys))
        scorer.scale = scale
        scorer.curvature = first.curvature if first else None
        if self.total is not None:
            scorer.curvature = self.total.completed(tables, self.problem, trained, first)
        return scorer

    def _in_solvers_coordinates(self, tables: TrainedTables, first: LinearScorer | None) -> tuple[Array, LinearScorer]:
        """Return the keys that the fit has trained, and the model in the user's units of the label."""
        problem = self.problem
        spec = problem.model_spec
        keys, values = self.solver.coefficients(tables, problem, first)
        low, middle, high = keys.searchsorted([SCALE, INTERCEPT, INTERCEPT + 1])  # A part of a model may lack both.
        scale = float(values[low:middle].sum()) * problem.label_unit
        intercepts = (problem.base + values[middle:high, : spec.outputs].sum(axis=0)) * problem.label_unit
        keys = np.delete(keys, slice(low, high))
        values = np.delete(values, slice(low, high), axis=0)
        if problem.scaled:
            values /= problem.scales(keys, tables.keyed_table(MOMENTS).lookup(keys))[:, None]
        with np.errstate(over="ignore"):
            values *= problem.coefficient_units
        if first and problem.remembered:  # The solver has held these, but its scaling may have rounded them.
            held = np.isin(keys, problem.remembered.absent)
            values[held] = first.rows_of(keys[held])
        scorer = (FactorScorer if spec.factors else LinearScorer).from_arrays(keys, values, intercepts)
        if first:
            absent = ~np.isin(first.keys, keys, assume_unique=True)
            scorer = scorer.added(first.keys[absent], first.coefficients[absent])
        if problem.box:  # The change to the user's coordinates is exact for all that has a bound.
            scorer = problem.box.enclosing(scorer)
        if spec.loss.fits_scale:
            scorer.scale = scale
        return keys, scorer

    def _apart_from_kept_centres(self) -> tuple[Coordinates, ByKey]:
        """Return the coordinates that finish the model, and the centres that its scorer must take from the values.

        A continued factorization machine keeps those of all numbers. A key's row then depends on no other key's.
        """
        coordinates = self.coordinates
        if not self.problem.model_spec.factors:
            return coordinates, NO_VALUES
        if self.initial is not None:
            return coordinates.apart_from(coordinates.centred_numbers)
        return coordinates.apart_from(coordinates.narrow) if len(coordinates.narrow) > 1 else (coordinates, NO_VALUES)


def _tidied(scorer: LinearScorer, problem: Problem, trained: Array | None) -> LinearScorer:
    """Return the model without rows of zeros, and with the classes centred as MLlib has them.

    Centring changes no probability, and raises no L2 penalty. It could break a bound. It is for the `trained` keys.
    """
    values = scorer.coefficients
    intercepts = scorer.intercepts
    if scorer.outputs > 1 and not problem.box:
        intercepts = intercepts - intercepts.mean()
        if not problem.l1.any():
            means = values.mean(axis=1, keepdims=True)
            if trained is not None:
                means[~np.isin(scorer.keys, trained)] = 0
            values = values - means
    if values.all():
        return scorer.from_arrays(scorer.keys, values, intercepts)
    nonzero = values.any(axis=1)
    return scorer.from_arrays(scorer.keys[nonzero], values.compress(nonzero, axis=0), intercepts)
