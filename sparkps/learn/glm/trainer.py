"""The trainer of generalized linear models: from rows to the problem that IRLS solves, and back to a model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import DataError, LimitError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.decoding import numbers
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import BEST_ROUND, EarlyStopping
from sparkps.learn.glm import irls, levels, pieces
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.initial import InitialModel, matched
from sparkps.learn.glm.irls import IRLS, Problem, Progress, Validation
from sparkps.learn.glm.levels import Levels
from sparkps.learn.glm.old_rows import record_of
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.glm.seen import COUNTS, record_bytes
from sparkps.learn.glm.validation import ValidationRows
from sparkps.learn.linear import outliers, reading
from sparkps.learn.linear.batches import NO_OFFSETS
from sparkps.learn.linear.conditioning import Conditioned, Coordinates, condition
from sparkps.learn.linear.names import merge_names
from sparkps.learn.linear.normal import MAX_FEATURES
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.reading import LabeledRows
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.metrics import metric_for
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.predictor import Predictor
from sparkps.learn.trainer import Resources, Training

FINDINGS = "findings"  # the name of the `Findings` among the curves that `collect` returns
_KEY_BYTES = 16  # of a key and its coefficient
_LEAST_VARIANCE = 1e-10  # of a feature's mean square, without an intercept


class Findings(NamedTuple):
    """What a summary needs to know of a fit, beside its model and its curves."""

    outcome: str  # as `irls.py` names it
    runaways: list[int]  # the keys whose coefficients grow without bound, if it is SEPARATED
    references: list[int]  # the keys of the reference levels
    shrunk: list[tuple[Array, float]]  # groups of keys, with the ridge on each in the units of the user's weights
    is_continued: bool = False  # whether the fit had an initial model


class _Result(NamedTuple):
    """What worker 0 returns beside its names."""

    features: Features
    scorer: GLMScorer
    curves: dict[str, Any]


@dataclass(frozen=True)
class GLMTrainer:
    """The `Trainer` of these models. Calling it is a worker's work, and `collect` builds the model on the driver."""

    label_spec: LabelSpec
    family: Family
    fit_intercept: bool
    reg_param: float | None  # None for no penalty but that which shrinks the rare levels of raw columns
    iterations: int
    tolerance: float
    stopping: EarlyStopping
    seed: int
    model_limit: ModelLimit = NO_LIMIT
    initial: InitialModel | None = None

    def continuing(self, model: Predictor | None, decay: float) -> "GLMTrainer":
        """Return the trainer that continues from a model, if one is given."""
        if model is None:
            return self
        spec, initial = matched(model, decay, self.label_spec, self.family, self.fit_intercept)
        return replace(self, label_spec=spec, initial=initial)

    def start(self, store: Store, resources: Resources) -> Training:
        """Return the fit. It needs no tables, since every worker holds all coefficients."""
        return Training(replace(self, model_limit=resources.model_limit), self.collect)

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> tuple[pa.Table, _Result | None]:
        """Read one worker's rows, and fit the model with the other workers. Return the strings that the rows have."""
        worker.resume()
        examples = reading.read(
            worker,
            map(self._checked, source),
            self.label_spec,
            allow_dense=True,
            codes=False,
            seed=seed_of(self.seed) >> 1,
            batch_count=lambda rows, workers: 1,
        )
        trainer: GLMTrainer = replace(self, initial=self.initial and self.initial.beside(examples.digest))
        return trainer._fit(worker, examples)

    def _fit(self, worker: Worker, examples: LabeledRows) -> tuple[pa.Table, _Result | None]:
        with worker.phase("prepare"):
            stats = examples.stats
            metric = metric_for(self.stopping.metric, stats) if self.stopping.metric else None
            keys = pieces.all_keys(worker, examples.each_rows())
            keys = np.union1d(keys, self.initial.keys) if self.initial else keys
            has_room = self._has_room(worker, keys, examples.names)
            treatment, columns, level_counts = self._levels(worker, examples, keys)
            in_coordinates = partial(condition, worker, features=self.label_spec.features, centre=self.fit_intercept)
            conditioned, bounds = outliers.condition_without(
                examples, in_coordinates, partial(self._outlier_bounds, worker)
            )
            features = replace(self.label_spec.features, width=stats.width)
            if self.iterations or not self.initial:
                features = replace(features, bounds=bounds | features.bounds)
            self._require_spread(conditioned, keys)
            rows = pieces.share(worker, conditioned.examples.sections, keys)
            counts = np.column_stack([self._with_old(keys, rows.counts[:, None], slice(1)), level_counts])
            problem = self._problem(conditioned, keys, treatment, counts[:, 0])
            fit = IRLS(rows, problem, self.tolerance)
            if self.initial:
                self.initial.take_up(fit, problem, keys, columns, conditioned)

        def model_at(values: Array) -> LinearScorer:
            return self._for_user(conditioned.coordinates, keys, values)

        validation = None
        if examples.held_out:
            held_out = ValidationRows(worker, examples.held_out, features, self.family, metric)
            validation = Validation(lambda values: held_out.measure(model_at(values)), self.stopping)
        progress = fit.run(self.iterations, validation)
        final = fit.final(progress) if progress.losses and has_room else None
        if worker.rank:
            return examples.names, None
        scorer = self._scorer(model_at, progress, conditioned)
        if final:
            with np.errstate(over="ignore", invalid="ignore"):
                seen = record_of(*final, keys, conditioned.coordinates, counts, stats.mean_weight)
            digest = (examples.digest + (self.initial.digest if self.initial else 0)) % reading.DIGESTS
            seen = seen._replace(totals=seen.totals._replace(digest=digest))
            scorer.seen = seen if seen.is_finite else None
        findings = _findings(progress, treatment, keys, stats.mean_weight)._replace(is_continued=bool(self.initial))
        curves = self._curves(progress) | {FINDINGS: findings}
        return examples.names, _Result(features, scorer, curves)

    def _scorer(self, model_at: Callable[[Array], LinearScorer], progress: Progress, rows: Conditioned) -> GLMScorer:
        """Return the model of the best iteration. Without any iteration, an initial model stays as it is."""
        if self.initial and not progress.losses:
            return self.initial.scorer
        linear = model_at(np.array(progress.best if len(progress.best) else progress.values))
        scorer = GLMScorer(linear.rows, linear.intercepts)
        scorer.baseline = rows.coordinates.baseline
        if self.initial:  # Contributions go on counting from the same row.
            earlier = self.initial.scorer.baseline
            keys = np.union1d(earlier.keys, scorer.baseline.keys)
            scorer.baseline = ByKey(keys, earlier.at(keys, scorer.baseline.at(keys, np.zeros(len(keys)))))
        scorer.family = self.family
        width = rows.examples.stats.width
        as_in_mllib = self.label_spec.features.vector is not None and width <= MAX_FEATURES
        scorer.rank = width + self.fit_intercept if as_in_mllib else round(progress.rank)
        return scorer

    def collect(self, results: list[tuple[pa.Table, Any]]) -> tuple[Predictor, dict[str, Any]]:
        """Return the model, and its curves with the `Findings`."""
        features, scorer, curves = results[0][1]
        earlier = [self.initial.scorer.names] if self.initial else []
        scorer.names = merge_names([*(names for names, _ in results), *earlier], scorer.keys)
        return Predictor(features, [], scorer), curves

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Refuse a label outside the family's range. The reader refuses those that aren't finite."""
        labels = numbers(batch.column("label"))
        counted = np.isfinite(labels)
        if self.label_spec.weight is not None:
            counted &= numbers(batch.column("weight")) > 0
        self.family.check_labels(labels[counted], self.label_spec.label)
        return batch

    def _has_room(self, worker: Worker, keys: Array, names: pa.Table) -> bool:
        """Say whether the driver has room for the record of the rows. Refuse a model that is too large by itself."""
        limit = self.model_limit
        size = _KEY_BYTES * len(keys) + int(worker.all_reduce(names.nbytes))
        if limit.applies and size > limit.max_bytes:
            raise LimitError(
                f"the model would take {size:,} bytes on the driver, and the limit is {limit.max_bytes:,}. A "
                "generalized linear model has no part files, so raise spark.sparkps.maxModelBytes (by default "
                "spark.driver.maxResultSize), or use fewer features"
            )
        return not limit.applies or size + record_bytes(len(keys)) <= limit.max_bytes

    def _levels(self, worker: Worker, examples: LabeledRows, keys: Array) -> tuple[Levels, Array, Array]:
        """Return the treatment of the raw columns' levels, each key's feature, and what `levels.count` gives.

        Under a penalty, each level has a coefficient like any other, and nothing is counted.
        """
        features = self.label_spec.features
        no_counts = np.zeros((len(keys) + 1, COUNTS - 1))
        if features.vector is not None or (self.reg_param and not self.initial):
            return Levels(), np.empty(0, np.int64), no_counts
        names = examples.names
        if self.initial and not worker.rank:
            names = pa.concat_tables([names, self.initial.scorer.names])
        columns = levels.columns_of(worker, keys, names, len(features.names))
        if self.reg_param:
            return Levels(), columns, no_counts
        counts = self._with_old(keys, levels.count(worker, examples.sections, keys, self.family), slice(1, None))
        treatment = levels.treat(
            counts,
            keys,
            columns,
            features,
            shrink=self.reg_param is None,
            fit_intercept=self.fit_intercept,
            preferred=self.initial.references(keys) if self.initial else np.zeros(len(keys), bool),
        )
        return treatment, columns, counts

    def _with_old(self, keys: Array, counts: Array, fields: slice) -> Array:
        """Return some of the `COUNTS` of the new rows, with those of any initial model added."""
        return counts + self.initial.counts(keys, counts, fields) if self.initial else counts

    def _outlier_bounds(self, worker: Worker, rows: Conditioned) -> outliers.Bounds:
        """Return bounds for the raw columns whose far values contradict a least-squares fit of the label."""
        if self.label_spec.features.vector or not len(rows.far_keys):
            return {}
        if not self.family.is_least_squares:  # The offsets aren't in the label's unit.
            sections = worker.memory.hold(own._replace(given_offsets=NO_OFFSETS) for own in rows.examples.sections)
            rows = rows._replace(examples=rows.examples._replace(sections=sections))
        objective = Objective(0.0, 0.0, standardize=True, fit_intercept=self.fit_intercept, as_mllib=False)
        labels = reading.describe_labels(worker, rows.examples.sections)
        problem = objective.problem(rows, labels, 0.0, scaled=False)
        return outliers.find_bounds(worker, rows, problem, noisy=not self.family.is_least_squares)

    def _require_spread(self, rows: Conditioned, keys: Array) -> None:
        """Refuse an uncentred feature that rounding would merge with any others that add up to a constant."""
        narrow, variances = rows.unusual.variances
        mean_squares = ByKey.of(rows.ranges.keys, rows.ranges.spread**2).at(narrow, 0.0)
        lost = narrow[(variances > 0) & (variances < _LEAST_VARIANCE * mean_squares)]
        if len(lost) and len(keys) > 1:
            raise DataError(
                f"{self.label_spec.features.name(int(lost[0]))!r} varies too little about its mean for a fit without "
                "an intercept; set fitIntercept=True, or subtract a constant from it"
            )

    def _problem(self, rows: Conditioned, keys: Array, treatment: Levels, counts: Array) -> Problem:
        """Return what IRLS minimizes. As in MLlib, a vector's constant slot goes unused even without an intercept."""
        drops_constants = self.fit_intercept or self.label_spec.features.vector is not None
        constants = drops_constants & (rows.unusual.variances.at(keys, np.zeros(len(keys))) == 0)
        dispersion = None if self.family.has_dispersion else min(1.0, 1 / rows.examples.stats.mean_weight)
        units = np.append(rows.coordinates.magnitudes.at(keys, np.ones(len(keys))), 1.0)
        reg_param = self.reg_param or 0.0
        are_numbers = (keys >= 0) & (keys < 2 * rows.coordinates.raw_columns)
        return Problem(
            self.family, self.fit_intercept, reg_param, treatment, units, constants, dispersion, counts, are_numbers
        )

    def _for_user(self, coordinates: Coordinates, keys: Array, values: Array) -> LinearScorer:
        """Return the model in the user's units. A vector's slots that have no coefficient are left out."""
        kept = (values[:-1] != 0) | (self.label_spec.features.vector is None)
        scorer = coordinates.for_user(LinearScorer.from_arrays(keys[kept], values[:-1][kept, None], values[-1:]))
        if not (np.isfinite(scorer.coefficients).all() and np.isfinite(scorer.intercepts).all()):
            raise DataError(
                f"a coefficient is beyond the range of a double; change the unit of {self.label_spec.label!r} or of "
                "its features"
            )
        return scorer

    def _curves(self, progress: Progress) -> dict[str, Any]:
        curves: dict[str, Any] = {"loss": list(progress.losses)}
        if progress.figures:
            curves[self.stopping.curve] = list(progress.figures)
            curves[BEST_ROUND] = [irls.best_round(self.stopping, progress.figures).number]
        return curves


def _findings(progress: Progress, treatment: Levels, keys: Array, mean_weight: float) -> Findings:
    groups = zip(treatment.shrunk, progress.shrinkage, strict=False)  # There are no ridges before the first iteration.
    return Findings(
        outcome=irls.STOPPED_EARLY if len(progress.best) and progress.outcome != irls.CONVERGED else progress.outcome,
        runaways=keys[list(progress.runaways)].tolist(),
        references=keys[treatment.references].tolist(),
        shrunk=[(keys[group.positions], ridge * mean_weight) for group, ridge in groups],
    )
