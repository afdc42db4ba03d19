"""Iteratively reweighted least squares, with steps that are halved until they help and keep every mean valid.

All workers hold all coefficients and get the same sums, so they take the same decisions. An iteration is a step of the
store, which commits the `Progress` so far. New workers go on from there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.errors import DivergedError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.algebra import dot
from sparkps.learn.early_stopping import BestRound, EarlyStopping
from sparkps.learn.glm import constant, deviance
from sparkps.learn.glm.deviance import Moves, Point
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.levels import Levels, likeliest_ridge
from sparkps.learn.glm.newton import StepSolver, System
from sparkps.learn.glm.old_rows import Measured, OldRows
from sparkps.learn.glm.pieces import SharedRows

# How a fit ends, or would if it had no further iteration
CONVERGED = "converged"
STOPPED_EARLY = "stopped early"
UNFINISHED = "unfinished"  # the deviance still falls
SEPARATED = "separated"  # the deviance has ceased to fall, while some means still run to the edge of their range
BLOCKED = "blocked"  # the whole step would leave the range of the means

_HALVINGS = 50
_ROUNDING = 1e-7  # of the objective, by which a step may seem to raise it
_OVERSHOOT = 0.5  # of the objective's slope along a step, with which it may rise again at the step's end
_FLAT = 1e-7  # of the first deviance; an iteration that gains less is no progress
_PERFECT = 1e-3  # of the first deviance; a binomial fit that leaves less has separated all rows
_RUNAWAY_STEPS = (3, 10)  # without progress, in which rows fade: so many show separation, and so many end the fit
_CONTRADICTED = 1e3  # Pearson's statistic is about the deviance, unless the model all but rules out some label.
_NAMED_KEYS = 3
_CONSTANT = 1e-12  # a variance below this fraction of the mean square is rounding
_PRIOR_ITERATIONS = 6  # The first so many estimate the priors of shrunk levels anew.
_SETTLING_STEPS = 8  # of a bisection for the ridge that an initial model had
_LEAST_SETTLED = 1e-4  # of its first estimate
_STEP_TOLERANCE = 0.01  # of conjugate gradients
_LEAST_SQUARES_TOLERANCES = (1e-10, 1e-6)  # the least and the greatest, where one step is the whole fit


@dataclass(frozen=True)
class Problem:
    """What is minimized: the deviance, plus a ridge times each coefficient's square."""

    family: Family
    fit_intercept: bool
    reg_param: float
    levels: Levels
    units: Array  # by which each key's values were divided, and last 1
    constants: Array  # which keys get no coefficient if they are constant
    dispersion: float | None  # in the units of the rows' weights, if the family fixes it
    counts: Array  # of the rows that have each key, and last of all rows, with an initial model's as far as they count
    are_numbers: Array  # which keys are those of raw numbers, or of their missing values


class Progress(NamedTuple):
    """The state of a fit after some iterations."""

    values: Array  # one for each key, and last the intercept
    best: Array  # those of the iteration that the validation rows prefer; empty if that is the latest
    losses: list[float]  # the mean deviance after each
    figures: list[float]  # of the validation rows
    shrinkage: list[float]  # the ridge of each group of shrunk levels
    rank: float  # the number of coefficients, where a shrunk one counts in part
    outcome: str = UNFINISHED
    has_ended: bool = False
    runaway_steps: int = 0
    runaways: tuple[int, ...] = ()  # the positions of the keys that the latest of those moved most
    before: Array = np.empty(0)  # the values at which the latest iteration measured the curvature


class Validation(NamedTuple):
    """How a fit measures its validation rows, and when it stops."""

    measure: Callable[[Array], float]  # a collective, of the coefficients
    rule: EarlyStopping


class IRLS:
    """A worker's side of one fit."""

    def __init__(self, rows: SharedRows, problem: Problem, tolerance: float) -> None:
        self._rows = rows
        self._problem = problem
        self._tolerance = tolerance
        self.own_counts = rows.counts
        self._solver = StepSolver(rows, problem.counts)
        self._old: OldRows | None = None
        self._point: Point | None = None  # the last of `run`
        self._measured: Measured | None = None  # by the latest iteration that these workers have run

    def valid_start(self, anchors: Array) -> Point:
        """Return the point of an initial model, or if that gives a row an invalid mean, one that doesn't."""
        point = self._evaluate(anchors)
        return point if point.deviance < math.inf else self._fresh_start(anchors)

    def is_contradicted(self, point: Point) -> bool:
        """Say whether a row contradicts a mean at the edge of its range, as a model has them after separation."""
        return self._problem.family.has_edge and point.sums.pearson > _CONTRADICTED * point.whole_deviance

    def measure(self, point: Point) -> Measured:
        """Return the curvature at a point."""
        return Measured(self._moments(point.curvatures), self._solver.block, self._solver.matrix(point.curvatures))

    def remember(self, old: OldRows) -> None:
        """Count an initial model's rows from now on, and start from its coefficients."""
        self._old = self._solver.old = old

    def settle_old_rows(self) -> None:
        """Give the old rows the scores at which they and the penalty leave the initial model where it is."""
        assert self._old is not None
        old = self._old
        point = self._evaluate(old.anchors)
        if point.deviance == math.inf:
            return
        moments = self._moments(point.curvatures)
        free = self._free(moments)
        progress = Progress(point.values, np.empty(0), [], [], [], 1.0)

        def scores_for(shrinkage: Array) -> Array:
            return self._ridges(point, moments, shrinkage.tolist()) * old.anchors

        def estimate(scores: Array) -> Array:
            at = point._replace(scores=point.scores + scores)
            return np.array(self._with_priors(progress, at, moments[1], free).shrinkage)

        # The greater the ridge that has shrunk the levels, the more they differ, and the smaller is its estimate.
        high = estimate(np.zeros(len(free)))
        low = high * _LEAST_SETTLED
        for _ in range(_SETTLING_STEPS):
            middle = np.sqrt(low) * np.sqrt(high)
            is_low = estimate(scores_for(middle)) > middle
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        self.remember(old.with_keys(scores=scores_for(high)[:-1]))

    def final(self, progress: Progress) -> tuple[Point, Measured]:
        """Return the point of the model that `run` has found, and the curvature of its last iteration."""
        assert self._point is not None
        point = self._evaluate(np.array(progress.best)) if len(progress.best) else self._point
        return point, self._measured or self.measure(self._evaluate(np.array(progress.before)))

    def run(self, iterations: int, validation: Validation | None) -> Progress:
        """Iterate until the fit ends, and return its last state."""
        worker = self._rows.worker
        own_rows = sum(len(piece.labels) for piece in self._rows.pieces)
        committed = worker.recall(0).get("progress")
        if committed:
            progress = Progress(*committed)
            point = self._evaluate(np.array(progress.values))
        else:
            point = self.valid_start(self._old.anchors) if self._old else self._start()
            if self._old and self.is_contradicted(point):  # Next to no curvature gives a step beyond all halving.
                point = self._fresh_start(self._old.anchors)
            progress = Progress(point.values, np.empty(0), [], [], [], 1.0)
        while not progress.has_ended and len(progress.losses) < iterations:
            before = progress.best if len(progress.best) else progress.values
            point, progress = self._iterate(point, progress)
            if validation:
                progress = _validated(progress, before, validation)
            if worker.rank == 0:
                worker.remember(progress=list(progress))
            done = len(progress.losses)
            worker.report(done=done, total=iterations, loss=progress.losses[-1], rows=done * own_rows)
            worker.clock()
        self._point = point
        return progress

    def _evaluate(self, values: Array) -> Point:
        point = deviance.evaluate(self._rows, self._problem.family, values)
        return self._old.added_to(point) if self._old and point.deviance < math.inf else point

    def _moments(self, weights: SpillList[Array]) -> Array:
        moments = deviance.moments(self._rows, weights)
        return moments + self._old.moments if self._old else moments

    def _fresh_start(self, anchors: Array) -> Point:
        """Return the point of `_start`, but with an initial model's coefficients for the keys that no row has."""
        return self._evaluate(np.where(self._rows.counts > 0, self._start().values, anchors))

    def _start(self) -> Point:
        """Return the best constant model. Where its means are invalid, return the model nearest to valid margins."""
        rows = self._rows
        family = self._problem.family

        def total(sums: Callable[[Array, Array, Array], list[float]]) -> Array:
            return rows.total(np.sum([sums(own.labels, own.weights, own.offsets) for own in rows.pieces], axis=0))

        values = np.zeros(len(rows.counts))
        intercept = constant.best_intercept(family, total)
        values[-1] = intercept if self._problem.fit_intercept else 0.0
        point = self._evaluate(values)
        if not self._problem.fit_intercept and not family.is_least_squares:
            imitation = self._evaluate(self._imitating(intercept))
            point = imitation if imitation.deviance < point.deviance else point
        if point.deviance == math.inf:
            raise DivergedError(
                f"before its first step, the fit found no coefficients that give every row a valid mean and a finite "
                f"deviance under the {family.link.name} link; use fitIntercept=True and a log link, and check the "
                "offsets and the label's unit"
            )
        return point

    def _imitating(self, intercept: float) -> Array:
        """Return the coefficients whose margins are nearest to a constant, without an intercept."""
        rows = self._rows
        weights = rows.worker.memory.hold(piece.weights for piece in rows.pieces)
        moments = deviance.moments(rows, weights)
        system = System(weights, moments[1], np.zeros(len(rows.counts)), intercept * moments[0], self._free(moments))
        return self._solver.solve(system, _LEAST_SQUARES_TOLERANCES[1])[0]

    def _free(self, moments: Array) -> Array:
        """Return which coefficients may move."""
        problem = self._problem
        squares = moments[1]
        is_constant = _scatters(moments) <= _CONSTANT * squares
        free = (squares > 0) & ~(is_constant & np.append(problem.constants, False))
        free[problem.levels.references] = False
        free[-1] &= problem.fit_intercept
        return free

    def _iterate(self, point: Point, progress: Progress) -> tuple[Point, Progress]:
        """Take one step."""
        problem = self._problem
        moments = self._moments(point.curvatures)
        if not np.isfinite(moments).all():
            raise DivergedError(f"step {len(progress.losses) + 1} overflowed; change the label's unit, or the link")
        free = self._free(moments)
        if len(progress.losses) < _PRIOR_ITERATIONS:
            progress = self._with_priors(progress, point, moments[1], free)
        if self._old:  # Of the keys that the new rows lack, only a number moves, and only if its overlaps are known.
            block = self._old.seen.block
            movable = self._rows.counts > 0
            movable[block] |= problem.are_numbers[block]
            free &= movable
        ridges = self._ridges(point, moments, progress.shrinkage)
        gradient = np.where(free, point.scores - ridges * point.values, 0.0)
        system = System(point.curvatures, moments[1], ridges, gradient, free)
        is_whole_fit = problem.family.is_least_squares and not problem.levels.shrunk
        tolerance = float(np.clip(self._tolerance, *_LEAST_SQUARES_TOLERANCES)) if is_whole_fit else _STEP_TOLERANCE
        step, is_solved = self._solver.solve(system, tolerance)
        self._measured = Measured(moments, self._solver.block, self._solver.latest)
        progress = progress._replace(before=point.values)
        trial = self._evaluate(point.values + step)
        moves = deviance.moves(self._rows, point, trial, self._tolerance)
        if not moves.beyond_tolerance or (is_whole_fit and is_solved and trial.deviance < math.inf):
            found = trial
            progress = progress._replace(outcome=CONVERGED, has_ended=True)
        else:
            found = self._shortened(point, trial, step, ridges)
            progress = self._judged(progress, point, found, moves, step)
        return found, progress._replace(values=found.values, losses=[*progress.losses, self._loss(found)])

    def _ridges(self, point: Point, moments: Array, shrinkage: list[float]) -> Array:
        problem = self._problem
        ridges = point.sums.ridges(problem.family, problem.reg_param, _scatters(moments), problem.units)
        ridges[-1] = 0
        for group, ridge in zip(problem.levels.shrunk, shrinkage, strict=True):
            ridges[group.positions] += ridge
        return ridges

    def _loss(self, point: Point) -> float:
        return point.deviance / self._rows.size

    def _with_priors(self, progress: Progress, point: Point, squares: Array, free: Array) -> Progress:
        """Estimate each shrunk group's ridge, with all other coefficients as they are, and count the rank."""
        information = squares
        if self._problem.family.has_own_curvature and self._problem.levels.shrunk:
            _, information = self._moments(point.information)
        rank = float(free.sum())
        shrinkage = []
        residual_rows = max(self._problem.counts[-1] - progress.rank, 1.0)
        dispersion = self._problem.dispersion or point.sums.pearson / residual_rows
        for group in self._problem.levels.shrunk:
            own = group.positions[free[group.positions]]
            if not (len(own) and dispersion > 0):
                shrinkage.append(0.0)
                continue
            estimates = point.values[own] + point.scores[own] / information[own]
            ridge = likeliest_ridge(estimates, information[own], max(self._problem.counts[own].sum(), 1), dispersion)
            unit = self._problem.units[own[0]]
            ridge = max(ridge, float(group.least_share / unit / unit * point.sums.weight))
            shrinkage.append(ridge)
            shares = information[own] / (information[own] + ridge)
            shared_with_intercept = shares.max() if len(own) > 1 else 0.0
            rank += shares.sum() - shared_with_intercept - len(own)
        return progress._replace(shrinkage=shrinkage, rank=float(rank))

    def _shortened(self, point: Point, trial: Point, step: Array, ridges: Array) -> Point:
        """Return the first of `trial` and its halves that is better than `point`. If there is none, return `point`."""

        def objective(at: Point) -> float:
            return at.whole_deviance + dot(ridges * at.values, at.values)

        def fall(at: Point) -> float:
            return dot(at.scores - ridges * at.values, step)

        length = 1.0
        for _ in range(_HALVINGS):
            if objective(trial) <= (1 + _ROUNDING) * objective(point) and fall(trial) >= -_OVERSHOOT * fall(point):
                return trial
            length /= 2
            trial = self._evaluate(point.values + length * step)
        return point

    def _judged(self, progress: Progress, point: Point, found: Point, moves: Moves, step: Array) -> Progress:
        """Return the progress with what a step that is beyond the tolerance says of the fit's end."""
        family = self._problem.family
        is_stuck = found is point
        if not moves.beyond_slight:
            return progress._replace(outcome=CONVERGED, has_ended=is_stuck)
        if moves.leave_range:
            return progress._replace(outcome=BLOCKED, has_ended=is_stuck)
        first_loss = max([self._loss(point), *progress.losses[:1]])
        is_flat = (point.whole_deviance - found.whole_deviance) / self._rows.size <= _FLAT * first_loss
        count = progress.runaway_steps + moves.fade_rows if is_flat and family.has_edge else 0
        is_perfect = family.name == "binomial" and self._loss(found) < _PERFECT * first_loss
        progress = progress._replace(runaway_steps=count, has_ended=is_stuck or count >= _RUNAWAY_STEPS[1])
        if count >= _RUNAWAY_STEPS[0] or (is_perfect and moves.fade_rows):
            return progress._replace(outcome=SEPARATED, runaways=self._moved_most(step))
        return progress._replace(outcome=UNFINISHED)

    def _moved_most(self, step: Array) -> tuple[int, ...]:
        """Return the positions of the few keys through which a step moves margins the most."""
        rows = self._rows
        ones = rows.worker.memory.hold(np.ones(len(piece.labels)) for piece in rows.pieces)
        mean_squares = deviance.moments(rows, ones)[1] / np.maximum(rows.counts, 1)  # of each key's entries
        sizes = (np.abs(step) * np.sqrt(mean_squares))[:-1]
        most = np.argsort(-sizes, kind="stable")[:_NAMED_KEYS]
        return tuple(most[sizes[most] > sizes.max(initial=0) / 10].tolist())


def _scatters(moments: Array) -> Array:
    """Return each feature's weighted sum of squares about its mean."""
    sums, squares = moments
    return np.maximum(squares - sums * (sums / (sums[-1] or 1.0)), 0.0)


def _validated(progress: Progress, best_before: Array, validation: Validation) -> Progress:
    """Return the progress with the latest iteration's figure. `best_before` has the best of the earlier ones."""
    figures = [*progress.figures, validation.measure(progress.values)]
    best = best_round(validation.rule, figures)
    progress = progress._replace(figures=figures, best=np.empty(0) if best.is_latest else best_before)
    return progress._replace(outcome=STOPPED_EARLY, has_ended=True) if best.ends_fit else progress


def best_round(rule: EarlyStopping, figures: list[float]) -> BestRound:
    """Return the rule's view of the validation rows' figures."""
    best = BestRound(rule)
    for figure in figures:
        best.add(figure)
    return best
