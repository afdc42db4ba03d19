"""Setting up a solver's problem: its penalty, its start, and what it remembers of an initial model."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.layout import Form
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear import (
    penalty,
    pilot,
    trust,
)
from sparkps.learn.linear.batches import INTERCEPT
from sparkps.learn.linear.conditioning import Conditioned, Coordinates
from sparkps.learn.linear.continuation import Continuation
from sparkps.learn.linear.curvature import RowsSeen
from sparkps.learn.linear.curvature_sums import Total
from sparkps.learn.linear.descent import Descent
from sparkps.learn.linear.finishing import Finishing
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.pilot import PilotFit, PilotSample
from sparkps.learn.linear.prior import agree_on_prior
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.reading import LabelStats
from sparkps.learn.linear.scaling import NO_VALUES
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.solver import Solver

_ROWS_TO_CHOOSE = 1000  # a penalty for an initial model that has none
_USUAL_STRENGTH = 3.0
_LEAST_SPREAD = 1e-5  # of an amount's mean


class SampleFindings(NamedTuple):
    """What fits on a sample show."""

    strength: float | None = None  # of the best penalty for a linear model, against the summed loss
    noise: float = 1.0  # the size of the errors that such a regression leaves, in the label's unit
    start: PilotFit | None = None


class SolverPlan(NamedTuple):
    """What all workers agree on before they train."""

    coordinates: Coordinates
    problem: Problem
    reg_param: float
    seen: RowsSeen  # with this fit's rows
    start: LinearScorer | None = None  # from a sample, in the solver's coordinates


class Planner(NamedTuple):
    """Makes a fit's `SolverPlan`. Every worker must make the same calls."""

    label_spec: LabelSpec
    solver: Solver
    objective: Objective
    initial: LinearScorer | None
    old_id_columns: list[int]

    def plan(
        self, worker: Worker, rows: Conditioned, so_far: Continuation, in_rows: tuple[Array, Array] | None
    ) -> SolverPlan:
        """Set the problem up, with the help of fits on a sample where it needs them.

        A continued fit has `in_rows`, from `continuation.keys_in_rows`.
        """
        if self.objective.factors and so_far.old is None:
            self._require_varied_amounts(rows)
        plan = self._penalized(worker, rows, so_far)
        so_far.require_same_loss(plan.problem.model_spec)
        problem = plan.problem
        if first := self.finishing(plan).first_model(NO_VALUES.keys):
            base = first.intercepts if problem.model_spec.fit_intercept else np.zeros(first.outputs)
            problem = problem._replace(base=base / problem.label_unit)
        id_columns = tuple(sorted({*self.old_id_columns, *rows.examples.id_columns}))
        seen = plan.seen._replace(id_columns=id_columns, prior=tuple(problem.prior or ()))
        plan = plan._replace(problem=problem, seen=seen)
        return plan if in_rows is None else self._remembering(worker, rows, so_far, plan, *in_rows)

    def _penalized(self, worker: Worker, rows: Conditioned, so_far: Continuation) -> SolverPlan:
        """Return the plan with the penalty of all rows so far, and with any start that a sample gives."""
        objective = self.objective
        labels = so_far.all_labels
        # A standardized penalty is a sum over the rows, of which a key that the old rows lack has only the new part.
        growth = 1.0 if objective.standardize is True else so_far.growth
        reg_param = objective.reg_param or 0.0
        scaled = rows.uneven and bool(objective.factors or not self.solver.exact)
        problem = objective.problem(rows, labels, reg_param * growth, scaled)
        if isinstance(self.solver, Descent):
            problem = problem._replace(label_unit=1.0, base=np.zeros(1))
            return SolverPlan(rows.coordinates, problem, reg_param, so_far.seen(problem))
        if objective.factors and objective.factors.prior:
            prior = agree_on_prior(worker, rows.examples, objective.factors.prior, so_far.old, so_far.decay)
            problem = problem._replace(prior=prior)
        seen = so_far.seen(problem)
        strength, noise, start = self._findings(worker, rows, labels, problem, self._given_choice(so_far, seen))
        if strength is not None and problem.prior:
            problem = problem._replace(prior=problem.prior.with_noise(noise)._replace(linear=strength))
        elif strength is not None:
            unit = objective.penalty_unit(rows.examples.stats, labels) / (labels.weight * growth)
            reg_param = float(f"{strength * unit:.2g}")  # so that the figure shown repeats the fit
            problem = objective.problem(rows, labels, reg_param * growth, scaled)
        if strength is not None and not so_far.chosen:
            seen = seen._replace(strength=strength, noise=noise, chosen_from=so_far.stats.rows)
        return self._with_start(SolverPlan(rows.coordinates, problem, reg_param, seen), start, rows.far_keys)

    def _given_choice(self, so_far: Continuation, seen: RowsSeen) -> RowsSeen | None:
        """Return what has the penalty that needn't be chosen. A few rows would choose one that spoils their start."""
        has_choice = so_far.old is not None and so_far.old.seen.strength is not None
        if self.initial and so_far.decay and not has_choice and so_far.stats.rows < _ROWS_TO_CHOOSE:
            return seen._replace(strength=_USUAL_STRENGTH)
        return so_far.chosen

    def _remembering(
        self, worker: Worker, rows: Conditioned, so_far: Continuation, plan: SolverPlan, present: Array, absent: Array
    ) -> SolverPlan:
        """Return the plan in which the initial model's rows count, given what `keys_in_rows` has found."""
        problem = plan.problem
        is_number = (absent >= 0) & (absent < 2 * rows.coordinates.raw_columns)  # A 0 is a value like any other.
        present = np.union1d(present, absent[is_number])
        absent = absent[~is_number]
        share = 1.0 if self.objective.standardize is True else 1 / so_far.growth
        if self.objective.reg_param is None:  # A chosen penalty doesn't grow with the rows, but it decays.
            share = 1 - so_far.decay * so_far.excess(plan.seen.strength)
        remembered = so_far.remembered(problem, present, absent, share)
        if not self.solver.exact and (first := self.finishing(plan).first_model(NO_VALUES.keys)):
            remembered = remembered._replace(outgrown=so_far.outgrown(problem, rows.ranges, first))
        plan = plan._replace(problem=problem._replace(remembered=remembered))
        if not so_far.chooses_trust:
            return plan

        def choose(sample: PilotSample) -> float:
            first = self.finishing(plan).first_model(sample.batch.keys)
            assert first is not None
            return trust.choose(plan.problem, first, sample)

        assumed = so_far.decay * pilot.on_sample(worker, rows.examples, problem, attrgetter("far"), choose)
        problem = problem._replace(remembered=remembered._replace(assumed=assumed))
        return plan._replace(problem=problem, seen=plan.seen._replace(assumed=assumed))

    def _require_varied_amounts(self, rows: Conditioned) -> None:
        """Refuse an amount that varies so little about its mean that a pair of such would be lost in rounding."""
        keys, centres, _, spreads, _ = rows.ranges
        narrow = keys[(spreads > 0) & (spreads < _LEAST_SPREAD * np.abs(centres))]
        if rows.examples.has_amounts and not np.isin(narrow, list(self.label_spec.features.names)).all():
            features = self.label_spec.features
            names = " or ".join(repr(features.name(position)) for position in features.of_form(Form.AMOUNTS))
            raise DataError(
                f"a value in {names} varies too little about its mean for a factorization machine; subtract a constant "
                "from it, or give it as a column of its own"
            )

    def _findings(
        self, worker: Worker, rows: Conditioned, labels: LabelStats, problem: Problem, chosen: RowsSeen | None
    ) -> SampleFindings:
        """Return what fits on a sample show, with any penalty that is `chosen` already. Most vectors need none."""
        model_spec = problem.model_spec
        features = self.label_spec.features
        categories = bool(features.text or features.with_terms or rows.examples.id_columns)
        # The moments alone give a quadratic's curvatures, which is all that an exact solver needs.
        quadratic = model_spec.loss.quadratic and not problem.scaled
        needs_start = len(rows.far_keys) > 0 and model_spec.fit_linear and not quadratic
        far_keys = rows.far_keys if needs_start else None
        chooses = self.objective.reg_param is None or bool(problem.prior and categories and model_spec.fit_linear)
        candidate = None
        if chooses and chosen is None:
            linear = self.objective
            if model_spec.factors:
                linear = replace(linear, standardize="numbers", factors=None)
            unit = linear.penalty_unit(rows.examples.stats, labels)
            candidate = linear.problem(rows, labels, unit, scaled=False)
        strength, noise, start = SampleFindings()
        if candidate is not None or far_keys is not None:
            fit = partial(_fit_sample, problem, far_keys, candidate, categories)
            strength, noise, start = pilot.on_sample(worker, rows.examples, problem, attrgetter("far"), fit)
        if chooses and chosen is not None:
            strength, noise = chosen.strength, chosen.noise
        return SampleFindings(strength, noise, start and PilotFit(*start))

    def _with_start(self, plan: SolverPlan, start: PilotFit | None, far_keys: Array) -> SolverPlan:
        """Return the plan that begins at the sample's coefficients for the numbers, unless it has an initial model."""
        problem = plan.problem
        if start is not None and not problem.scaled:
            problem = _with_curvatures(problem, start, far_keys)
        if start is not None and self.initial is None:
            chosen = np.isin(start.keys, np.concatenate([far_keys, plan.coordinates.centres.keys]))
            values = np.pad(start.values[chosen] * problem.label_unit, ((0, 0), (0, problem.model_spec.factors)))
            intercepts = (problem.base + start.values[start.keys == INTERCEPT][0]) * problem.label_unit
            plan = plan._replace(start=LinearScorer.from_arrays(start.keys[chosen], values, intercepts))
        if problem.box and plan.start is None:  # so that keys which no row has come within their bounds too
            no_values = np.empty((0, problem.model_spec.outputs))
            plan = plan._replace(start=LinearScorer.from_arrays(NO_VALUES.keys, no_values, problem.base))
        return plan._replace(problem=problem)

    def finishing(self, plan: SolverPlan, total: Total | None = None) -> Finishing:
        """Return what turns the tables of a fit with this plan into its model."""
        label = self.label_spec.label
        return Finishing(self.solver, plan.problem, plan.coordinates, label, self.initial, plan.start, total)


def _fit_sample(
    problem: Problem, far_keys: Array | None, candidate: Problem | None, categories: bool, sample: PilotSample
) -> SampleFindings:
    """Find a start if there are `far_keys`, and the best strength for the penalty of a linear `candidate`."""
    start = None if far_keys is None else pilot.start_for_far_values(sample, problem, far_keys)
    if candidate is None:
        return SampleFindings(start=start)
    values = np.zeros((len(sample.batch.keys), problem.model_spec.outputs))
    if start is not None and far_keys is not None:
        candidate = _with_curvatures(candidate, start, far_keys)
        far = np.isin(sample.batch.keys, far_keys)
        values[far] = start.values[np.searchsorted(start.keys, sample.batch.keys[far])]
    strength = penalty.choose(sample, candidate, values, categories)
    if problem.model_spec.factors and not problem.model_spec.loss.classifies:
        return SampleFindings(strength, penalty.unexplained(sample, candidate, values, strength), start)
    return SampleFindings(strength, start=start)


def _with_curvatures(problem: Problem, start: PilotFit, far_keys: Array) -> Problem:
    """Return the problem with the curvatures that a fit on a sample found for the keys with far values."""
    unusual = problem.unusual._replace(curvatures=start.curvatures_of(far_keys))
    return problem._replace(unusual=unusual)
