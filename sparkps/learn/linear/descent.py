"""MLlib's solvers for factorization machines, in which an iteration is one step along the mean gradient.

With g that gradient, t the iteration, and w every coefficient and the intercept:

    adamW:  w ← w − stepSize · m̂/(√v̂ + 1e-8) − regParam · w,  with m̂ and v̂ Adam's moments of g
    gd:     w ← w − stepSize/√t · (g + regParam · w)

A regression's loss is the whole squared error here, not half of it. On vectors the steps are in the user's
own units, as MLlib's are. Raw numeric columns are centred and scaled first. In a continued fit, w is the change
since the initial model.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import DivergedError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.elementary import scalar_power
from sparkps.learn.linear import shared_moments
from sparkps.learn.linear.batches import HeldBatch
from sparkps.learn.linear.problem import COEFFICIENTS, MOMENTS, Problem
from sparkps.learn.linear.remembering import OldRows
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import TableRounds, Validation
from sparkps.learn.resume_log import ResumeLog
from sparkps.store import optim

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
_WINDOW = 20  # iterations over which progress is judged
_HOPELESS = 1e100  # a loss whose gradient's square would soon overflow


@dataclass
class _AdamW(optim.Optimizer):
    """The update of "adamW"."""

    state = ("mean", "variance")
    lazy = False

    def update(self, weights: Array, state: dict[str, Array], gradient: Array, lr: float, t: int) -> None:
        state["mean"] += (1 - _BETA1) * (gradient - state["mean"])
        state["variance"] += (1 - _BETA2) * (gradient**2 - state["variance"])
        mean = state["mean"] / (1 - scalar_power(_BETA1, t))
        variance = state["variance"] / (1 - scalar_power(_BETA2, t))
        weights -= lr * mean / (np.sqrt(variance) + _EPSILON) + self.weight_decay * weights

    def magnitude_bound(self, pending: optim.PendingUpdates) -> float:
        weight, mean, variance = pending.largest
        mean += pending.gradient
        weight += pending.updates * pending.lr * mean / ((1 - _BETA1) * _EPSILON)
        return weight * pending.growth(self.weight_decay) + mean + variance + pending.gradient * pending.gradient


@dataclass
class _GradientDescent(optim.Optimizer):
    """The update of "gd"."""

    lazy = False

    def update(self, weights: Array, state: dict[str, Array], gradient: Array, lr: float, t: int) -> None:
        weights -= lr / math.sqrt(t) * (gradient + self.weight_decay * weights)

    def magnitude_bound(self, pending: optim.PendingUpdates) -> float:
        weight = pending.largest[0] + pending.lr * pending.gradient
        return weight * pending.growth(pending.lr * self.weight_decay)


@dataclass(frozen=True)
class Descent:
    """The solver "adamW" or "gd". Its problem has no penalty, since `decay` is part of its steps."""

    name: str
    iterations: int
    step_size: float
    decay: float
    batch_fraction: float  # of the rows, in an iteration
    tolerance: float
    exact = False

    def batch_count(self, rows: int, workers: int) -> int:
        """Return the number of batches, which the iterations take in turn."""
        return min(rows, round(1 / self.batch_fraction))

    def solve(
        self,
        worker: Worker,
        problem: Problem,
        parts: list[HeldBatch],
        initial: LinearScorer | None,
        validation: Validation | None = None,
    ) -> list[float]:
        """Train, and return the mean loss before each step."""
        with worker.phase("prepare"):
            table = self._declare_table(worker, problem)
            # Resolving makes rows at once, and those of later batches would decay before their first step.
            resolves = self.iterations and len(parts) == 1
            resolved = worker.resolve(table, parts[0].keys) if resolves else None
            old_rows = OldRows(worker, problem, initial, len(parts), rate=0.0) if initial else None
            starts: SpillList[Array] = worker.memory.hold()
            if problem.scaled or validation or initial:
                for part, shared in zip(parts, shared_moments.share(worker, parts), strict=True):
                    problem.scale(part, shared.moments)
                    if old_rows and initial:
                        old_rows.add_batch(part.keys, *shared)
                        starts.append(problem.start(initial, part.keys, shared.moments))
            weights = worker.all_reduce([np.sum([own.weights.sum() for own in part.pieces]) for part in parts])
            rounds = TableRounds(worker, table, problem, initial, validation) if validation else None
        turns = np.flatnonzero(weights)
        divisors = weights / problem.model_spec.loss.mllib_factor  # from our summed loss to MLlib's mean
        growth = 1 + problem.remembered.weight / problem.weight if problem.remembered else 1.0  # with the old rows
        log = ResumeLog(worker, "loss")
        history: list[float] = []
        rows = 0
        while len(history) < self.iterations and not self._converged(history):
            number = len(history)
            loss = log.take(number)
            if loss is None:
                turn = turns[number % len(turns)]
                batch = parts[turn]
                keys = batch.keys if resolved is None else resolved
                (values,) = worker.pull((table, keys))
                if old_rows:
                    values = values + starts[turn]
                total, gradient = problem.model_spec.evaluate(batch, values, problem.base)
                if old_rows:
                    gradient = old_rows.completed(turn, values, gradient) / growth
                if not (total < _HOPELESS and np.abs(gradient).max() < _HOPELESS):
                    raise self._diverged(number)
                loss = float(worker.all_reduce(total) / divisors[turn])
                table.push(gradient / divisors[turn], keys)
                log.write(number, loss)
                rows += batch.size
                worker.report(done=number + 1, total=self.iterations, loss=loss, rows=rows)
                worker.clock()
            history.append(loss)
            if rounds and rounds.end_round(has_all_rows=len(history) >= len(turns)):
                break
        if rounds:
            rounds.finish()
        return history

    def coefficients(
        self, tables: TrainedTables, problem: Problem, initial: LinearScorer | None
    ) -> tuple[Array, Array]:
        """Return the keys in ascending order, and their rows."""
        keys, values = tables.keyed_table(COEFFICIENTS).items()
        if not (np.abs(values) < _HOPELESS).all():
            raise self._diverged(self.iterations)
        if initial:
            values = values + problem.start(initial, keys, tables.keyed_table(MOMENTS).lookup(keys))
        return keys, values

    def _declare_table(self, worker: Worker, problem: Problem) -> KeyedTable:
        kind = _AdamW if self.name == "adamW" else _GradientDescent
        optimizer = kind(self.step_size, weight_decay=self.decay)
        columns = problem.model_spec.columns
        return worker.keyed(COEFFICIENTS, columns, dtype="float64", optimizer=optimizer, init=problem.first_factors)

    def _converged(self, history: list[float]) -> bool:
        latest = history[-_WINDOW:]
        return len(latest) == _WINDOW and max(latest) - min(latest) < self.tolerance * min(latest)

    def _diverged(self, step: int) -> DivergedError:
        return DivergedError(
            f"training diverged in step {step}; lower stepSize from {self.step_size:g}, or use solver='adagrad'"
        )
