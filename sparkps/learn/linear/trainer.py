"""The one trainer of linear models and factorization machines: from rows to a solver's problem, and back to a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.layout import Form
from sparkps.learn.data.offsets import for_one_margin
from sparkps.learn.data.targets import DatasetStats, LabelSpec
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.linear import (
    batches,
    offsets,
    outliers,
    partitioned,
    penalty,
    pilot,
    reading,
    robust_labels,
    validation,
)
from sparkps.learn.linear.batches import INTERCEPT, Piece
from sparkps.learn.linear.conditioning import Conditioned, Coordinates, as_given, condition
from sparkps.learn.linear.descent import Descent
from sparkps.learn.linear.names import NO_NAMES, merge_names
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.pilot import PilotFit, PilotSample
from sparkps.learn.linear.prior import agree_on_prior
from sparkps.learn.linear.problem import COEFFICIENTS, CURVATURE, MOMENTS, SCALE, Problem
from sparkps.learn.linear.reading import Bounds, LabeledRows, LabelStats
from sparkps.learn.linear.scaling import NO_VALUES, ByKey
from sparkps.learn.linear.scorer import CentredFactorScorer, FactorScorer, LinearScorer
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import Validation
from sparkps.learn.metrics import metric_for
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.predictor import Predictor
from sparkps.learn.trainer import Resources, Training

CHOSEN_PENALTY = "regParam"  # its name among the curves that `collect` returns
_LEAST_SPREAD = 1e-5  # of an amount's mean
_DEFAULT_STOPPING = EarlyStopping(patience=10)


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
    start: LinearScorer | None = None  # from a sample, in the solver's coordinates


class WorkerResult(NamedTuple):
    """What each worker returns. Only the names differ, and `in_parts`."""

    stats: DatasetStats
    plan: SolverPlan
    curves: dict[str, list[float]]
    names: pa.Table
    bounds: Bounds
    in_parts: LinearScorer | None  # from worker 0, if the model is too large to collect; then there are no names


@dataclass(frozen=True)
class LinearTrainer:
    """The `Trainer` of these models. Calling it is a worker's work, and `collect` builds the model on the driver."""

    label_spec: LabelSpec
    solver: Solver
    objective: Objective
    seed: int
    initial: LinearScorer | None = None
    model_limit: ModelLimit = NO_LIMIT
    stopping: EarlyStopping = _DEFAULT_STOPPING

    def start(self, store: Store, resources: Resources) -> Training:
        """Return the fit. It declares no tables: the workers do, once they know the classes."""
        trainer = replace(self, model_limit=resources.model_limit)
        return Training(trainer, partial(trainer.collect, store))

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> WorkerResult:
        """Read one worker's rows, agree on the problem with the other workers, and solve it."""
        worker.resume()
        has_factors = self.objective.factors is not None
        allow_dense = self.solver.exact and not has_factors
        seed = seed_of(self.seed) >> 1
        examples = reading.read(
            worker, source, self.label_spec, allow_dense, has_factors, seed, self.solver.batch_count
        )
        with worker.phase("prepare"):
            stats = examples.stats
            names = examples.names
            metric = metric_for(self.stopping.metric, stats) if self.stopping.metric else None
            examples, labels = self._with_labels_described(worker, examples)
            rows, bounds = outliers.condition_without(
                examples, partial(self._conditioned, worker), partial(self._outlier_bounds, worker, labels=labels)
            )
            examples = rows.examples
            bounds = examples.id_columns | bounds
            plan = self._plan(worker, rows, labels)
            problem = plan.problem
            initial = self._first_model(plan)
            slots = batches.slots_for(examples.each_rows())
            in_units = (
                Piece(own.rows, own.labels / problem.label_unit, own.weights, own.given_offsets)
                for own in examples.sections.drain()
            )
            own_batches = batches.cut(worker.memory, in_units, examples.layout, slots)
            del in_units
            examples.sections.clear()
            rounds = None
            if examples.held_out:
                batch = validation.batch_of(worker, rows, self.label_spec.features, bounds, problem)
                rounds = Validation(worker, batch, problem, initial, self.stopping, metric, len(stats.classes))

            def keys() -> Iterable[Array]:
                yield from (batch.keys for batch in own_batches)
                if initial and worker.rank == 0:
                    yield initial.keys

            is_partitioned = partitioned.too_large(worker, self.model_limit, keys, problem, names)
            if is_partitioned:
                names = NO_NAMES
        losses = self.solver.solve(worker, problem, own_batches, initial, rounds)
        curves = {"loss": list(map(problem.in_label_units, losses))}
        if rounds:
            curves |= rounds.curves(problem.model_spec.loss.mllib_factor if isinstance(self.solver, Descent) else 1.0)
        in_parts = self._write_parts(worker, plan) if is_partitioned else None
        return WorkerResult(stats, plan, curves, names, bounds, in_parts)

    def collect(self, store: Store, results: list[WorkerResult]) -> tuple[Predictor, dict[str, list[float]]]:
        """Return the model in the user's own units, the history of its loss, and the penalty if it was chosen."""
        agreed = results[0]
        plan, centres = _apart_from_narrow(agreed.plan)
        scorer = agreed.in_parts
        if scorer is None:
            scorer = self.finished_scorer(store, plan, self._first_model(agreed.plan))
            names = [result.names for result in results]
            if self.initial:
                names.append(self.initial.names)
            scorer.names = merge_names(names, scorer.keys)
        if len(centres.keys):
            scorer = CentredFactorScorer(scorer.rows, scorer.intercepts, scorer.names, centres)
        baseline = agreed.plan.coordinates.baseline
        scorer.baseline = baseline.where(~np.isin(baseline.keys, centres.keys))
        curves = dict(agreed.curves)
        if self.objective.reg_param is None:
            curves[CHOSEN_PENALTY] = [plan.reg_param]
        features = self.label_spec.features
        features = replace(features, width=agreed.stats.width, bounds=features.bounds | agreed.bounds)
        return Predictor(features, agreed.stats.classes, scorer), curves

    def finished_scorer(self, tables: TrainedTables, plan: SolverPlan, initial: LinearScorer | None) -> LinearScorer:
        """Return the model for the keys that the tables show, in the user's units. `initial` is in the solver's."""
        problem = plan.problem
        outputs = problem.model_spec.outputs
        keys, values = self.solver.coefficients(tables, problem, initial)
        first, middle, last = keys.searchsorted([SCALE, INTERCEPT, INTERCEPT + 1])  # A part of a model may lack both.
        scale = float(values[first:middle].sum()) * problem.label_unit
        intercepts = (problem.base + values[middle:last, :outputs].sum(axis=0)) * problem.label_unit
        keys = np.delete(keys, slice(first, last))
        values = np.delete(values, slice(first, last), axis=0)
        if problem.scaled:
            values /= problem.scales(keys, tables.keyed_table(MOMENTS).lookup(keys))[:, None]
        with np.errstate(over="ignore"):
            is_factor = np.arange(problem.model_spec.columns) >= outputs
            # Factors are multiplied in pairs, so each takes the root of the label's unit.
            values *= np.where(is_factor, np.sqrt(problem.label_unit), problem.label_unit)
        scorer_class = FactorScorer if problem.model_spec.factors else LinearScorer
        scorer = scorer_class.from_arrays(keys, values, intercepts)
        if initial:
            absent = ~np.isin(initial.keys, keys, assume_unique=True)
            scorer = scorer.added(initial.keys[absent], initial.coefficients[absent])
        if problem.box:  # The change to the user's coordinates is exact for all that has a bound.
            scorer = problem.box.enclosing(scorer)
        scorer = plan.coordinates.for_user(scorer)
        if not (np.isfinite(scorer.coefficients).all() and np.isfinite(scorer.intercepts).all()):
            raise DataError(
                f"a coefficient is beyond the range of a double, since {self.label_spec.label!r} is too large for its "
                "feature; change the units of one of them"
            )
        scorer = _tidied(scorer, problem)
        if problem.model_spec.loss.fits_scale:
            scorer.scale = scale
        return scorer

    def _with_labels_described(self, worker: Worker, examples: LabeledRows) -> tuple[LabeledRows, LabelStats]:
        """Return the rows with the labels that the solver is to learn, and the statistics of those."""
        stats = examples.stats
        offset = self.label_spec.features.offset
        model_spec = self.objective.model_spec(stats)
        if offset is not None and model_spec.outputs > 1:
            raise for_one_margin(offset, model_spec.outputs)
        if offset is not None and not stats.classes:
            examples = examples._replace(sections=examples.sections.map(offsets.from_labels))
        labels = reading.describe_labels(worker, examples.sections)
        if offset is not None and stats.classes:
            (log_odds,) = model_spec.loss.first_guess(stats, labels, fit_intercept=True).intercepts
            labels = labels._replace(shift=offsets.shift_of_intercept(worker, examples.sections, log_odds))
        if model_spec.loss.fits_scale:
            labels = robust_labels.robust(worker, examples, labels)
        return examples, labels

    def _conditioned(self, worker: Worker, examples: LabeledRows) -> Conditioned:
        """Return the rows in the coordinates that all workers agree on."""
        model_spec = self.objective.model_spec(examples.stats)
        features = self.label_spec.features
        if isinstance(self.solver, Descent) and features.vector:  # MLlib's steps are in the user's own units.
            return as_given(examples)
        if model_spec.outputs > 1 and examples.sections[0].rows.is_dense:
            with_keys = examples.sections.map(lambda own: own._replace(rows=own.rows.take(np.arange(own.rows.size))))
            examples = examples._replace(sections=with_keys)
        bounds = self.objective.bounds
        has_free_intercept = model_spec.fit_intercept and not (bounds and bounds.on_intercepts)
        return condition(worker, examples, features, has_free_intercept and model_spec.fit_linear)

    def _outlier_bounds(self, worker: Worker, rows: Conditioned, labels: LabelStats) -> Bounds:
        """Return bounds for the raw columns whose far values a fit on a sample judges to be outliers."""
        if self.label_spec.features.vector or not len(rows.far_keys):
            return {}
        problem = replace(self.objective, factors=None).problem(rows, labels, 0.0, scaled=False)
        return outliers.find_bounds(worker, rows, problem)

    def _plan(self, worker: Worker, rows: Conditioned, labels: LabelStats) -> SolverPlan:
        """Set the problem up, with the help of fits on a sample where it needs them."""
        objective = self.objective
        reg_param = objective.reg_param or 0.0
        if objective.factors:
            self._require_varied_amounts(rows)
        scaled = rows.uneven and bool(objective.factors or not self.solver.exact)
        problem = objective.problem(rows, labels, reg_param, scaled)
        if isinstance(self.solver, Descent):
            return SolverPlan(rows.coordinates, problem._replace(label_unit=1.0, base=np.zeros(1)), reg_param)
        if objective.factors and objective.factors.prior:
            problem = problem._replace(prior=agree_on_prior(worker, rows.examples, objective.factors.prior))
        strength, noise, start = self._findings(worker, rows, labels, problem)
        if strength is not None and problem.prior:
            problem = problem._replace(prior=problem.prior.with_noise(noise)._replace(linear=strength))
        elif strength is not None:
            reg_param = strength * objective.penalty_unit(rows.examples.stats, labels) / labels.weight
            reg_param = float(f"{reg_param:.2g}")  # so that the figure shown repeats the fit
            problem = objective.problem(rows, labels, reg_param, scaled)
        return self._with_start(SolverPlan(rows.coordinates, problem, reg_param), start, rows.far_keys)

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

    def _findings(self, worker: Worker, rows: Conditioned, labels: LabelStats, problem: Problem) -> SampleFindings:
        """Return what fits on a sample show. Most fits on vectors need none."""
        model_spec = problem.model_spec
        features = self.label_spec.features
        categories = bool(features.text or features.with_terms or rows.examples.id_columns)
        # The moments alone give a quadratic's curvatures, which is all that an exact solver needs.
        quadratic = model_spec.loss.quadratic and not problem.scaled
        needs_start = len(rows.far_keys) > 0 and model_spec.fit_linear and not quadratic
        far_keys = rows.far_keys if needs_start else None
        candidate = None
        if self.objective.reg_param is None or (problem.prior and categories and model_spec.fit_linear):
            linear = self.objective
            if model_spec.factors:
                linear = replace(linear, standardize="numbers", factors=None)
            unit = linear.penalty_unit(rows.examples.stats, labels)
            candidate = linear.problem(rows, labels, unit, scaled=False)
        elif far_keys is None:
            return SampleFindings()
        fit = partial(_fit_sample, problem, far_keys, candidate, categories)
        strength, noise, start = pilot.on_sample(worker, rows.examples, problem, attrgetter("far"), fit)
        return SampleFindings(strength, noise, start and PilotFit(*start))

    def _with_start(self, plan: SolverPlan, start: PilotFit | None, far_keys: Array) -> SolverPlan:
        """Return the plan that begins at the initial model, or else at the sample's coefficients for the numbers."""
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
        if first := self._first_model(plan):
            base = first.intercepts if problem.model_spec.fit_intercept else np.zeros(first.outputs)
            problem = problem._replace(base=base / problem.label_unit)
        return plan._replace(problem=problem)

    def _first_model(self, plan: SolverPlan) -> LinearScorer | None:
        """Return the model that the solver starts from, in its coordinates."""
        first = plan.start if self.initial is None else plan.coordinates.for_solver(self.initial)
        box = plan.problem.box
        return box.enclosing(first) if box and first else first

    def _write_parts(self, worker: Worker, agreed: SolverPlan) -> LinearScorer | None:
        """Have the shards write the model as part files. In worker 0, return the scorer that reads them."""
        worker.discard(COEFFICIENTS, MOMENTS, CURVATURE)
        if worker.rank:
            return None
        initial = self._first_model(agreed)
        plan, _ = _apart_from_narrow(agreed)
        linked = agreed.coordinates.linked_keys
        trainer = replace(self, initial=None)  # The shards need it only in the solver's coordinates.

        def finish(tables: TrainedTables, keys: Array) -> LinearScorer:
            return trainer.finished_scorer(tables, plan, initial and initial.at_keys(keys))

        assert self.model_limit.folder is not None
        added = initial.keys if initial else linked
        return partitioned.write(worker, self.model_limit.folder, COEFFICIENTS, linked, added, finish)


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


def _tidied(scorer: LinearScorer, problem: Problem) -> LinearScorer:
    """Return the model without rows of zeros, and with the classes centred as MLlib has them.

    Centring changes no probability, and raises no L2 penalty. It could break a bound.
    """
    values = scorer.coefficients
    intercepts = scorer.intercepts
    if scorer.outputs > 1 and not problem.box:
        intercepts = intercepts - intercepts.mean()
        if not problem.l1.any():
            values = values - values.mean(axis=1, keepdims=True)
    if values.all():
        return scorer.from_arrays(scorer.keys, values, intercepts)
    nonzero = values.any(axis=1)
    return scorer.from_arrays(scorer.keys[nonzero], values.compress(nonzero, axis=0), intercepts)


def _apart_from_narrow(plan: SolverPlan) -> tuple[SolverPlan, ByKey]:
    """Return the plan that finishes the model, and the centres that its scorer must take from the values itself."""
    if not plan.problem.model_spec.factors or len(plan.coordinates.narrow) < 2:
        return plan, NO_VALUES
    coordinates, centres = plan.coordinates.apart_from_narrow()
    return plan._replace(coordinates=coordinates), centres
