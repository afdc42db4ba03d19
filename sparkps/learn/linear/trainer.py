"""The one trainer of linear models and factorization machines: from rows to a solver's problem, and back to a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.layout import Form
from sparkps.learn.data.offsets import for_one_margin
from sparkps.learn.data.targets import DatasetStats, LabelSpec
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.linear import (
    batches,
    continuation,
    curvature_sums,
    offsets,
    outliers,
    partitioned,
    reading,
    robust_labels,
    validation,
)
from sparkps.learn.linear.batches import HeldBatch, Piece
from sparkps.learn.linear.conditioning import Conditioned, as_given, condition
from sparkps.learn.linear.continuation import Continuation
from sparkps.learn.linear.curvature import CURVATURE, Curvature
from sparkps.learn.linear.curvature_sums import BlockSample, Total
from sparkps.learn.linear.descent import Descent
from sparkps.learn.linear.finishing import Finishing
from sparkps.learn.linear.names import NO_NAMES, merge_names
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.planning import Planner, SolverPlan
from sparkps.learn.linear.problem import COEFFICIENTS, DERIVATIVES, MOMENTS, Problem
from sparkps.learn.linear.reading import Bounds, LabeledRows, LabelStats
from sparkps.learn.linear.scaling import NO_VALUES
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.validation import Validation
from sparkps.learn.metrics import metric_for
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.predictor import Predictor
from sparkps.learn.trainer import Resources, Training

CHOSEN_PENALTY = "regParam"  # its name among the curves that `collect` returns
_DEFAULT_STOPPING = EarlyStopping(patience=10)


class WorkerResult(NamedTuple):
    """What each worker returns. Only the names differ, and what worker 0 alone has."""

    stats: DatasetStats
    plan: SolverPlan
    curves: dict[str, list[float]]
    names: pa.Table
    bounds: Bounds
    total: Total | None  # from worker 0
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
    decay: float = 1.0  # the weight that the initial model's rows keep

    def start(self, store: Store, resources: Resources) -> Training:
        """Return the fit. It declares no tables: the workers do, once they know the classes."""
        trainer = replace(self, model_limit=resources.model_limit)
        return Training(trainer, partial(trainer.collect, store))

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> WorkerResult:
        """Read one worker's rows, agree on the problem with the other workers, and solve it."""
        worker.resume()
        examples = self._read(worker, source)
        with worker.phase("prepare"):
            stats = examples.stats
            names = examples.names
            metric = metric_for(self.stopping.metric, stats) if self.stopping.metric else None
            examples, labels = self._with_labels_described(worker, examples)
            so_far = Continuation.of(self._old_curvature, self.decay, examples, labels, self.label_spec.streamed)
            in_rows = continuation.keys_in_rows(worker, examples, so_far.old) if self.initial else None
            rows, bounds = outliers.condition_without(
                examples, partial(self._conditioned, worker), partial(self._outlier_bounds, worker, so_far)
            )
            bounds = self._id_bounds(rows.examples) | bounds
            plan = self._planner.plan(worker, rows, so_far, in_rows)
            problem = plan.problem
            sample = curvature_sums.choose_block(worker, rows.examples, problem, self.solver, so_far.old, so_far.decay)
            own_batches = _batches_of(worker, rows.examples, problem)
            held_out = []
            if rows.examples.held_out:
                held_out = [validation.batch_of(worker, rows, self.label_spec.features, bounds, problem)]
            own_keys = batches.distinct_keys(own.keys for own in own_batches + held_out) if self.initial else None
            first = self._planner.finishing(plan).first_model(own_keys)
            rounds = None
            if held_out:
                rounds = Validation(worker, held_out[0], problem, first, self.stopping, metric, len(stats.classes))
            is_partitioned = self._is_too_large(worker, problem, own_batches, names)
        losses = self.solver.solve(worker, problem, own_batches, first, rounds)
        curves = {"loss": list(map(problem.in_label_units, losses))}
        if rounds:
            curves |= rounds.curves(problem.model_spec.loss.mllib_factor if isinstance(self.solver, Descent) else 1.0)
        total = self._measured(worker, plan, so_far, own_batches, sample, first) if losses else None
        in_parts = self._write_parts(worker, plan, total) if is_partitioned else None
        total = None if worker.rank else total
        return WorkerResult(stats, plan, curves, NO_NAMES if is_partitioned else names, bounds, total, in_parts)

    def collect(self, store: Store, results: list[WorkerResult]) -> tuple[Predictor, dict[str, list[float]]]:
        """Return the model in the user's own units, the history of its loss, and the penalty if it was chosen."""
        agreed = results[0]
        scorer = agreed.in_parts
        if scorer is None:
            scorer = self._planner.finishing(agreed.plan, agreed.total).scorer(store)
            names = [result.names for result in results]
            if self.initial:
                names.append(self.initial.names)
            scorer.names = merge_names(names, np.concatenate(list(partitioned.keys_of(scorer))))
        curves = dict(agreed.curves)
        if self.objective.reg_param is None:
            curves[CHOSEN_PENALTY] = [agreed.plan.reg_param]
        features = self.label_spec.features
        features = replace(features, width=agreed.stats.width, bounds=features.bounds | agreed.bounds)
        return Predictor(features, agreed.stats.classes, scorer), curves

    @property
    def _planner(self) -> Planner:
        return Planner(self.label_spec, self.solver, self.objective, self.initial, self._old_id_columns)

    @property
    def _old_curvature(self) -> Curvature | None:
        return None if self.initial is None else self.initial.curvature

    @property
    def _old_id_columns(self) -> list[int]:
        """The numeric columns that the initial factorization machine took as ids."""
        if self.initial is None:
            return []
        if self.initial.curvature is not None:
            return list(self.initial.curvature.seen.id_columns)
        numbers = self.label_spec.features.of_form(Form.NUMBER)
        return list(np.intersect1d(self.initial.names["column"].to_numpy(), numbers).tolist())

    def _read(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> LabeledRows:
        """Return the worker's rows. A new id counts, however far it is from those of the initial model."""
        has_factors = self.objective.factors is not None
        allow_dense = self.solver.exact and not has_factors
        ids = self._old_id_columns
        features = self.label_spec.features
        bounds = {column: own for column, own in features.bounds.items() if column not in ids}
        spec = replace(self.label_spec, features=replace(features, bounds=bounds))
        seed = seed_of(self.seed) >> 1
        return reading.read(worker, source, spec, allow_dense, has_factors, seed, self.solver.batch_count, ids)

    def _id_bounds(self, examples: LabeledRows) -> Bounds:
        """Return the bounds of the columns of ids, which include those that the initial model has for them."""
        bounds = {}
        for column, (low, high) in examples.id_columns.items():
            old_low, old_high = self.label_spec.features.bounds.get(column, (low, high))
            bounds[column] = min(low, old_low), max(high, old_high)
        return bounds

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
        old = self._old_curvature
        is_centred = old is not None and len(old.centres.keys) > 0
        if isinstance(self.solver, Descent) and features.vector and not is_centred:
            return as_given(examples)  # MLlib's steps are in the user's own units.
        if model_spec.outputs > 1 and examples.sections[0].rows.is_dense:
            with_keys = examples.sections.map(lambda own: own._replace(rows=own.rows.take(np.arange(own.rows.size))))
            examples = examples._replace(sections=with_keys)
        bounds = self.objective.bounds
        has_free_intercept = model_spec.fit_intercept and not (bounds and bounds.on_intercepts)
        may_centre = has_free_intercept and model_spec.fit_linear
        require(
            may_centre or not is_centred,
            f"the initial model learned an intercept without bounds, and linear terms; {continuation.FORGET}",
        )
        return condition(worker, examples, features, may_centre, old)

    def _outlier_bounds(self, worker: Worker, so_far: Continuation, rows: Conditioned) -> Bounds:
        """Return bounds for the raw columns whose far values a fit on a sample judges to be outliers."""
        if self.label_spec.features.vector or not len(rows.far_keys):
            return {}
        problem = replace(self.objective, factors=None).problem(rows, so_far.all_labels, 0.0, scaled=False)
        old = so_far.old
        if old is None or not so_far.decay:
            return outliers.find_bounds(worker, rows, problem)
        so_far.require_same_loss(problem.model_spec)
        block = old.block._replace(matrices=old.block.matrices * (so_far.decay / so_far.units(problem)[0]))
        model = Finishing(self.solver, problem, rows.coordinates, self.label_spec.label, self.initial).first_model
        earlier = outliers.EarlierRows(so_far.decay * old.seen.rows, so_far.old_weight, block, model)
        return outliers.find_bounds(worker, rows, problem, earlier=earlier)

    def _is_too_large(self, worker: Worker, problem: Problem, parts: list[HeldBatch], names: pa.Table) -> bool:
        """Say whether the model must be written as part files, as it must if the initial model is in such."""
        if self.initial and self.initial.parts:
            if self.model_limit.folder is None:
                raise self.initial.parts.refusal("continuing without a checkpointDir", "set one, or ")
            return True

        def keys() -> Iterable[Array]:
            yield from (batch.keys for batch in parts)
            yield from partitioned.keys_of(None if worker.rank else self.initial)

        return partitioned.too_large(worker, self.model_limit, keys, problem, names)

    def _measured(
        self,
        worker: Worker,
        plan: SolverPlan,
        so_far: Continuation,
        parts: list[HeldBatch],
        sample: BlockSample,
        first: LinearScorer | None,
    ) -> Total:
        """Measure the rows' curvature at the trained model. An exact solver's table has all of that, not a change."""
        problem = plan.problem
        start = partial(problem.start, first) if first and not self.solver.exact else None
        block = curvature_sums.measure(worker, problem, parts, sample, start)
        _, magnitudes, centres, _, _, unread = plan.coordinates
        no_values = np.empty((0, problem.model_spec.columns))
        new = Curvature(NO_VALUES.keys, no_values, block, plan.seen, centres, magnitudes, unread)
        return Total.of(new, so_far.old, so_far.units(problem), so_far.decay, sample.fraction, so_far.stats.rows)

    def _write_parts(self, worker: Worker, plan: SolverPlan, total: Total | None) -> LinearScorer | None:
        """Have the shards write the model as part files. In worker 0, return the scorer that reads them."""
        worker.discard(COEFFICIENTS, MOMENTS, DERIVATIVES, CURVATURE)
        if worker.rank:
            return None
        assert self.model_limit.folder is not None
        finishing = self._planner.finishing(plan, total)
        first = self.initial or finishing.first_model()
        linked = plan.coordinates.linked_keys
        return partitioned.write(worker, self.model_limit.folder, COEFFICIENTS, linked, first, finishing.scorer)


def _batches_of(worker: Worker, examples: LabeledRows, problem: Problem) -> list[HeldBatch]:
    """Use the training rows up, and return them as batches. Those of worker 0 have all keys of a remembered block."""
    slots = batches.slots_for(examples.each_rows())
    in_units = (
        Piece(own.rows, own.labels / problem.label_unit, own.weights, own.given_offsets)
        for own in examples.sections.drain()
    )
    in_all = problem.remembered.block.keys if problem.remembered and worker.rank == 0 else NO_VALUES.keys
    parts = batches.cut(worker.memory, in_units, examples.layout, slots, in_all)
    examples.sections.clear()
    return parts
