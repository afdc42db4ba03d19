"""The workers' half of L-BFGS and OWL-QN: passes over the rows, and a recursion on the shards' dot products.

All workers get the same sums, so they all take the same decisions. An iteration is a step. It commits those
sums, from which new workers rebuild the recursion. `lbfgs_shards.py` has the other half.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.key_route import KeyRoute, ShardRoute
from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.algebra import dot
from sparkps.learn.linear import batches, lbfgs_shards, remembering, shared_moments
from sparkps.learn.linear.batches import INTERCEPT, SUM, AnyBatch, Batch, HeldBatch
from sparkps.learn.linear.lbfgs_pairs import CurvaturePairs
from sparkps.learn.linear.lbfgs_rounds import SearchRounds
from sparkps.learn.linear.problem import COEFFICIENTS, SCALE, Problem, write_solution
from sparkps.learn.linear.remembering import BlockTerm
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import Validation
from sparkps.learn.resume_log import ResumeLog
from sparkps.store.collectives import ByRank, Combiner, CombinerState, Reduction, to_first_shard
from sparkps.store.functions import pack

_PAIRS = 40  # the history's length
_PAIRS_WHEN_WIDE = 10
_WIDE = 100_000  # coefficients
_WINDOW = 20  # iterations over which progress is judged
_TRIES = 20  # shorter steps, before a direction is given up
_OF_SCALE = 0.2  # the mean of half the squares of those errors that lie within the Huber loss's epsilon
_LEAST_SCALE = 1e-12  # of a loss, below which the rows are fitted exactly


@dataclass(frozen=True)
class LBFGS:
    """The solver "lbfgs"."""

    iterations: int
    tolerance: float
    exact = True

    def batch_count(self, rows: int, workers: int) -> int:
        """Return 1, since every pass takes all rows."""
        return 1

    def solve(
        self,
        worker: Worker,
        problem: Problem,
        parts: list[HeldBatch],
        initial: LinearScorer | None,
        validation: Validation | None = None,
    ) -> list[float]:
        """Train, and return the objective after each iteration."""
        (batch,) = parts
        with worker.phase("prepare"):
            own_moments = batches.moments(batch)
            moments = own_moments  # Without scaling, the first values don't depend on them.
            if problem.scaled:
                ((moments, _),) = shared_moments.share(worker, parts)
                problem.scale(batch, moments)
            start = _start_of(problem, batch.keys, moments, initial, has_block=worker.rank == 0)
            search = _Search(worker, problem, batch, own_moments, start, bool(validation))
            rounds = search.rounds = SearchRounds(worker, problem, validation) if validation else None
        objectives = []
        for iteration, objective in enumerate(search.objectives(self.iterations, self.tolerance)):
            objectives.append(float(objective))
            if iteration:
                rows = search.passes * batch.size
                loss = problem.in_label_units(objective)
                worker.report(done=iteration, total=self.iterations, loss=loss, rows=rows)
            if rounds and rounds.ends_fit:
                break
        started_at_minimum = self.iterations and len(objectives) == 1
        if rounds and started_at_minimum:
            rounds.measure(search.current)
        values = search.best_values() if rounds and rounds.returns_to_best else search.values()
        if problem.box and problem.model_spec.outputs > 1:
            values = _with_centred_margins(worker, problem, own_moments, values)
        unshared = None if problem.scaled else (batch.keys, own_moments)
        write_solution(worker, problem, search.keys[search.owned], values[search.owned], unshared)
        return objectives if started_at_minimum else objectives[1:]

    def coefficients(
        self, tables: TrainedTables, problem: Problem, initial: LinearScorer | None
    ) -> tuple[Array, Array]:
        """Return the keys in ascending order, and their rows."""
        return tables.keyed_table(COEFFICIENTS).items()


def minimize(problem: Problem, batch: Batch, start: Array, iterations: int, tolerance: float = 1e-6) -> Array:
    """Return the coefficients of the batch's keys that L-BFGS reaches on this batch alone, in this process."""
    return _minimize(problem, batch, batches.moments(batch), _Start(start), iterations, tolerance)[: len(batch.keys)]


def minimize_from(problem: Problem, batch: Batch, initial: LinearScorer, iterations: int, tolerance: float) -> Array:
    """Return what `minimize` does for a fit that continues from a model, and then any scale of the loss."""
    moments = batches.moments(batch)
    start = _start_of(problem, batch.keys, moments, initial, has_block=True)
    return _minimize(problem, batch, moments, start, iterations, tolerance)


class _Start(NamedTuple):
    """Where a search begins, and in a continued fit, what holds it there."""

    values: Array | None  # None for zeros
    recalled: Array | None = None
    block: BlockTerm | None = None  # which one worker adds to its loss
    scale: float = 1.0  # of a loss that has one


def _minimize(
    problem: Problem, batch: Batch, moments: Array, start: _Start, iterations: int, tolerance: float
) -> Array:
    search = _Search(_LocalWorker(), problem, batch, moments, start)
    for _ in search.objectives(iterations, tolerance):
        pass
    return search.values()


def _start_of(problem: Problem, keys: Array, moments: Array, initial: LinearScorer | None, has_block: bool) -> _Start:
    values = _first_values(problem, keys, moments, initial)
    if not (problem.remembered and initial):
        return _Start(values)
    block = BlockTerm.of(problem, keys, moments, initial) if has_block else None
    scale = initial.scale / problem.label_unit if initial.curvature else 1.0
    return _Start(values, remembering.recalled(initial, keys), block, scale)


def _first_values(problem: Problem, keys: Array, moments: Array, initial: LinearScorer | None) -> Array | None:
    """Return the coefficients to start from, or None for zeros."""
    if problem.first_factors is None:
        return None if initial is None else problem.start(initial, keys, moments)
    values = np.empty((len(keys), problem.model_spec.columns))
    problem.first_factors.fill(values, keys, COEFFICIENTS)
    return values if initial is None else values + problem.start(initial, keys, moments)


def _with_centred_margins(worker: Worker, problem: Problem, own_moments: Array, values: Array) -> Array:
    """Return a bounded multinomial model whose margins have a mean of 0 over all rows and classes, as MLlib's have.

    A number that is added to all intercepts changes no probability. It is added only if they are free.
    """
    if not problem.model_spec.fit_intercept or np.isfinite(problem.limits(np.array([INTERCEPT]))).any():
        return values
    total = worker.all_reduce(dot(own_moments[:, SUM].copy(), values.mean(axis=1)))
    centred = values.copy()
    centred[-1] -= total / problem.weight + problem.base.mean()
    return centred


class _Point(NamedTuple):
    """What the shards' sums tell of one point."""

    objective: float
    descent: float  # the change of the objective that the step here should have made, to first order
    norm: float  # of the gradient
    with_gradient: Array  # the dot product of each of the history's rows with the gradient
    with_change: Array  # and with the gradient's change in the step here
    scale: float | None = None  # of a loss that has one


class _LocalWorker:
    """Stands for the workers and the shards of a search that runs in this process alone, and commits nothing."""

    rank = 0
    num_shards = 1

    def __init__(self) -> None:
        self._memory = CombinerState({})

    def route(self, keys: Array) -> KeyRoute:
        return ShardRoute(self._combine, 1, keys)

    def reduce(self, reduction: Reduction, value: Any) -> Any:
        return reduction.join(self._combine(reduction.finish, [value]))

    def recall(self, rank: int | None = None) -> dict[str, Any]:
        return {}

    def remember(self, **values: Any) -> None:
        pass

    def clock(self) -> None:
        pass

    def _combine(self, fn: Combiner, parts: Sequence[Any]) -> list[Any]:
        answer = fn(self._memory, list(parts))
        return answer if isinstance(answer, ByRank) else [answer]


def _sum_losses(memory: dict[str, Any], losses: list[float]) -> float:
    return _in_order(losses)


def _in_order(losses: list[float]) -> float:
    """Add one by one, which `sum` does only in some versions of Python."""
    return functools.reduce(operator.add, losses)


# Unlike `all_reduce`, it takes the infinite loss of a step that is far too long.
_SUM_LOSSES = Reduction(to_first_shard, _in_order, _sum_losses, _in_order)


class _Search:
    """A worker's side of one minimization. A loss's scale is one more coefficient."""

    def __init__(
        self,
        worker: Worker | _LocalWorker,
        problem: Problem,
        batch: AnyBatch,
        moments: Array,
        start: _Start,
        keeps_best: bool = False,
    ) -> None:
        self._worker = worker
        self._problem = problem
        self._batch = batch
        self._start = start
        self.keys = batch.keys
        by_key = [own for own in (start.values, start.recalled) if own is not None]
        if problem.model_spec.loss.fits_scale:
            self.keys = np.append(batch.keys, SCALE)
            values, *others = by_key or [np.zeros((len(moments), 1))]
            by_key = [np.vstack([values, start.scale]), *(np.pad(own, ((0, 1), (0, 0))) for own in others)]
            moments = np.vstack([moments, moments[-1]])  # Like the intercept, it is in every row.
        self.rounds: SearchRounds | None = None  # which measure each point after the first
        self._route = worker.route(self.keys)
        self.owned = self._route.firsts  # which of its keys this worker alone reports
        self.passes = 0
        self._history = CurvaturePairs(_PAIRS_WHEN_WIDE if self._begin(moments, by_key) > _WIDE else _PAIRS)
        self.current = 0  # which of the shards' two points is the current one
        self._slot = 0  # of the history, for the next pair
        self._accepted = 0  # points
        self._values: Array | None = None  # this worker's coefficients at the current point
        self._log = ResumeLog(worker, "point", shared=True)
        self._committed: list[Any] = []  # the points of earlier workers
        while (entry := self._log.take(len(self._committed))) is not None:
            self._committed.append(entry)
        worker.reduce(lbfgs_shards.ALLOCATE, [self._history.rows, self._log.resumed, keeps_best])

    def objectives(self, iterations: int, tolerance: float) -> Iterator[float]:
        """Go from point to point until the search converges. Yield the objective at each, the start included."""
        found = []
        point = self._next_point(None)
        while point is not None:
            found.append(point.objective)
            yield point.objective
            # A few wild labels may make up nearly all of an objective that has a scale. Its gradient has no unit.
            enough = tolerance * (point.scale or point.objective)
            flat = max(tolerance if point.scale else enough, 1e-10)
            stalled = len(found) > _WINDOW and found[-1 - _WINDOW] - point.objective <= enough
            if len(found) > iterations or stalled or point.norm <= flat or (point.scale or 1) < _LEAST_SCALE:
                return
            point = self._next_point(point)

    def values(self) -> Array:
        """Return this worker's coefficients at the current point."""
        if self._values is None:
            return self._propose(0.0, np.zeros(self._history.rows))
        return self._values

    def best_values(self) -> Array:
        """Return this worker's coefficients at the point that the `rounds` have kept."""
        return self._route.fetch(lbfgs_shards.coefficients)

    def _begin(self, moments: Array, by_key: list[Array]) -> int:
        """Give the shards the keys' moments, and any first values and `recalled` rows. Count all coefficients."""
        rows = moments
        if by_key:
            rows = np.column_stack([moments, *(np.where(self.owned[:, None], own, 0) for own in by_key)])
        return int(self._route.send(lbfgs_shards.begin, rows, [pack(self._problem), self._worker.num_shards]).sum())

    def _next_point(self, point: _Point | None) -> _Point | None:
        """Move to the first point, or to a better one than `point`. Return it, or None if there is none."""
        rounds = None if point is None else self.rounds
        if self._accepted >= len(self._committed):
            found, history_cleared = self._find_point(point)
            if found is None:
                self._values = None
                return None
            self._log.write(self._accepted, [found, history_cleared])
            if rounds:
                rounds.measure(1 - self.current)
            self._worker.clock()
        else:
            if rounds:
                rounds.replay()
            fields, history_cleared = self._committed[self._accepted]
            found = _Point(*fields)
            if history_cleared:
                self._history.slots = []
        if point is not None:
            self._history.keep(self._slot, found.with_change)
        self.current = 1 - self.current
        self._slot = self._history.spare_slot()
        self._accepted += 1
        if rounds and self._accepted >= len(self._committed):  # The shards hold only the last point that was committed.
            rounds.keep_if_best(self.current)
        return found

    def _find_point(self, point: _Point | None) -> tuple[_Point | None, bool]:
        """Return the next point if there is one, and whether the history had to be cleared for it."""
        if point is None:
            return self._evaluate(0.0, np.zeros(self._history.rows)), False
        found = self._line_search(point)
        if found is not None or not self._history.slots:
            return found, False
        self._history.slots = []  # Its direction failed, so try the gradient's.
        return self._line_search(point), True

    def _line_search(self, point: _Point) -> _Point | None:
        """Take a step that lowers the objective enough (Armijo's rule), if there is one."""
        of_gradient, of_history = self._history.direction(point.with_gradient)
        rounding = 1e-14 * point.objective
        length = 1.0
        for _ in range(_TRIES):
            trial = self._evaluate(length * of_gradient, length * of_history)
            change = trial.objective - point.objective
            if trial.descent < 0 and change <= 1e-4 * trial.descent + rounding:
                return trial
            shortening = 0.5
            if trial.descent < 0 < change < math.inf:
                # Go to the lowest point of the parabola through both ends.
                shortening = -trial.descent / (2 * (change - trial.descent))
            length *= min(max(shortening, 0.02), 0.5)
        return None

    def _propose(self, of_gradient: float, of_history: Array) -> Array:
        """Return this worker's coefficients at the point that lies this step from the current one."""
        return self._route.fetch(lbfgs_shards.propose, [self.current, of_gradient, of_history])

    def _add_old_rows(self, block: BlockTerm, values: Array, gradient: Array) -> float:
        """Add the gradient of the block, and of the old rows' hold on a loss's scale. Return those terms."""
        total = block.add_gradient(values, gradient)
        old = self._problem.remembered
        if old and self._problem.model_spec.loss.fits_scale and values[-1, 0] > 0:
            # Rows whose best scale is σ₀ cost about this much more at σ, as their squared errors are divided by it.
            ratio = self._start.scale / values[-1, 0]
            weight = _OF_SCALE * old.weight
            gradient[-1, 0] += weight * (1 - ratio * ratio)
            total += weight * values[-1, 0] * (1 - ratio) * (1 - ratio)
        return total

    def _evaluate(self, of_gradient: float, of_history: Array) -> _Point:
        """Make a pass over the rows at the point that lies this step from the current one."""
        self._values = self._propose(of_gradient, of_history)
        spec = self._problem.model_spec
        evaluate = spec.evaluate_with_scale if spec.loss.fits_scale else spec.evaluate
        loss, gradient = evaluate(self._batch, self._values, self._problem.base)
        if self._start.block is not None:
            loss += self._add_old_rows(self._start.block, self._values, gradient)
        self.passes += 1
        rows_used = 2 * max([self._slot, *self._history.slots]) + 2
        by_bucket = self._route.send(lbfgs_shards.absorb, gradient, [self.current, self._slot, rows_used])
        mean_loss = self._worker.reduce(_SUM_LOSSES, loss) / self._problem.weight
        with np.errstate(invalid="ignore", over="ignore"):  # A step may be far too long.
            sums = by_bucket.sum(axis=0)
        dots = sums[lbfgs_shards.DOTS :]
        return _Point(
            objective=mean_loss + sums[lbfgs_shards.PENALTY],
            descent=sums[lbfgs_shards.DESCENT],
            norm=math.sqrt(sums[lbfgs_shards.SQUARED_NORM]),
            with_gradient=dots[0::2],
            with_change=dots[1::2],
            scale=float(self._values[-1, 0]) if spec.loss.fits_scale else None,
        )
