"""Stochastic gradients, pushed to a keyed table whose optimizer runs on the shards.

A key's penalty is divided among the rows that have the key, so a step touches only the keys of its batch.
When training continues from a model, the table holds the change since then.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import DivergedError
from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel
from sparkps.kernels.elementary import power
from sparkps.kernels.keys import seed_of
from sparkps.learn.linear import batches, remembering, shared_moments
from sparkps.learn.linear.batches import INTERCEPT, WEIGHT, HeldBatch
from sparkps.learn.linear.problem import COEFFICIENTS, DERIVATIVES, MOMENTS, Problem
from sparkps.learn.linear.remembering import OldRows
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import TableRounds, Validation
from sparkps.learn.resume_log import ResumeLog
from sparkps.store import optim
from sparkps.store.codec import Quantize

_STEPS_AN_EPOCH = 128  # unless that would give a worker more than _MAX_BATCH rows a step
_MAX_BATCH = 8192  # so that a million rows a worker take the steps above; docs/benchmarks/scale.md has the figures
# What AdaGrad's squares start at in a linear model: about those of 20 rows, so that a key's first rows move it less.
# A factorization machine's factors must grow from their first few rows, so there they start at 1.
_FIRST_SQUARES = 5.0
_LONG_ROW = 25  # entries
_GREATEST_PENALTY = 1e15  # holds a coefficient at zero, and keeps its gradient's square within float32
_HOPELESS_LOSS = 10.0  # Guessing costs log 2, or ½ in a regression.
_MAX_LOSS = 1e30  # of a batch, beyond which training has diverged
_MAX_GRADIENT = 1e18  # likewise, since its square must fit float32

# The rows of a batch's penalty: the batch's part of each key's L1 penalty, its part of the L2 penalty, and a
# usual step's part of the latter. A factorization machine has those last two rows again, for its factors.
_L1, _L2, _USUAL_L2 = range(3)


class _KeyedBatch(NamedTuple):
    """A batch, and what its steps need to know of its keys."""

    batch: HeldBatch
    resolved: ArrayLike | None  # what `worker.resolve` gave, unless that was the keys themselves
    # For each batch: its penalty, with a column for each key, and the coefficients that training continues from
    by_key: SpillList[tuple[Array | None, Array | None]] | None = None
    old_rows: OldRows | None = None  # which take the place of the penalty, if the fit continues from a model

    @property
    def keys(self) -> ArrayLike:
        return self.batch.keys if self.resolved is None else self.resolved

    def penalty_and_values(self, pulled: Array) -> tuple[Array | None, Array]:
        penalty, start = self.by_key[self.batch.number] if self.by_key else (None, None)
        return penalty, pulled if start is None else pulled + start


@dataclass
class _DecayingAdaGrad(optim.Optimizer):
    """AdaGrad, in which every update also multiplies all weights by `retained`. A row catches up when it is pushed."""

    retained: float = 1.0

    state = ("squares", "last update")

    def update(self, weights: Array, state: dict[str, Array], gradient: Array, lr: float, t: int) -> None:
        weights *= power(self.retained, np.maximum(t - state["last update"], 0))
        state["last update"][:] = t
        state["squares"] += gradient**2
        weights -= lr * gradient / np.sqrt(1 + state["squares"])

    def magnitude_bound(self, pending: optim.PendingUpdates) -> float:
        """Return the bound, given that an update moves a weight by at most lr."""
        return sum(pending.largest) + pending.updates * (pending.lr + 1) + pending.gradient * pending.gradient


@dataclass(frozen=True)
class Stochastic:
    """The solvers "adagrad", "ftrl", "adam" and "sgd"."""

    name: str
    epochs: int
    step_size: float
    batch_size: int | None
    batch_fraction: float  # the greatest fraction of the rows that a batch may have
    tolerance: float
    gradient_bits: int | None
    seed: int
    decay: float = 0.0  # the fraction of every coefficient that an epoch of AdaGrad takes away
    synchronous: bool = True  # whether all workers' pushes of a step make one update
    for_long_rows: bool = False  # whether the step size is a factorization machine's default, which short rows raise
    repeats_few_rows: bool = False  # whether an epoch goes over very few rows several times, for about 128 steps
    exact = False

    def batch_count(self, rows: int, workers: int) -> int:
        """Return the number of steps in an epoch."""
        size = self.batch_size or min(math.ceil(rows / _STEPS_AN_EPOCH), _MAX_BATCH * workers)
        return math.ceil(rows / min(size, math.ceil(rows * self.batch_fraction)))

    def solve(
        self,
        worker: Worker,
        problem: Problem,
        parts: list[HeldBatch],
        initial: LinearScorer | None,
        validation: Validation | None = None,
    ) -> list[float]:
        """Train, and return each epoch's mean loss."""
        if self.for_long_rows:  # An entry's factors grow from their first values in step with the pairs it has.
            rate = self.step_size * math.sqrt(max(_LONG_ROW / problem.partners, 1))
            return replace(self, step_size=rate, for_long_rows=False).solve(worker, problem, parts, initial, validation)
        repeats = max(_STEPS_AN_EPOCH // len(parts), 1) if self.repeats_few_rows else 1
        with worker.phase("prepare"):
            codec = Quantize(self.gradient_bits, seed=seed_of(self.seed)) if self.gradient_bits else None
            optimizer = self._optimizer(problem, len(parts) if self.synchronous else len(parts) * worker.size)
            init = problem.first_factors or 0
            table = worker.keyed(COEFFICIENTS, problem.model_spec.columns, optimizer=optimizer, codec=codec, init=init)
            steps = [_KeyedBatch(part, _resolved(worker, table, part) if self.epochs else None) for part in parts]
            first = 0  # the worker's first step of training
            if problem.scaled or problem.penalized or initial or validation:
                rate = self.step_size * self._gradient_factor(problem, len(parts))
                steps, first = _prepare(worker, problem, steps, initial, rate)
            rounds = TableRounds(worker, table, problem, initial, validation) if validation else None
        losses = self._descend(worker, table, problem, steps * repeats, first, len(parts), rounds)
        after = first + len(losses) * len(steps) * repeats
        if rounds:
            rounds.finish()
            after += len(losses) + 1
        # Under SSP and ASP, this waits for the rest.
        history = (worker.all_reduce(losses) / (problem.weight * repeats)).tolist()
        if history:
            first_loss = history[0] if initial or problem.has_offsets else math.log(problem.model_spec.outputs)
            if history[-1] > _HOPELESS_LOSS + first_loss:
                raise self._diverged(f"by the last step of epoch {len(history)}")
        if problem.l1.any():
            _push_derivatives(worker, table, problem, steps, after)
        return history

    def coefficients(
        self, tables: TrainedTables, problem: Problem, initial: LinearScorer | None
    ) -> tuple[Array, Array]:
        """Return the keys in ascending order, and their rows."""
        keys, values = tables.keyed_table(COEFFICIENTS).items()
        if not np.isfinite(values).all():
            raise self._diverged("in the last step")
        values = values.astype(np.float64)
        if not (initial or problem.l1.any()):
            return keys, values
        moments = tables.keyed_table(MOMENTS).lookup(keys)
        if initial:
            values += problem.start(initial, keys, moments)
        if problem.l1.any():
            # A subgradient leaves a coefficient near zero, never at it. Zero those that a Newton step would.
            gradient, hessian = np.hsplit(tables.keyed_table(DERIVATIVES).lookup(keys), 2)
            limits = problem.weight * np.outer(problem.units(keys, moments), problem.l1)
            if problem.remembered and initial:
                terms = remembering.terms_of(problem, keys, moments, remembering.recalled(initial, keys))
                limits = problem.weight * terms.l1[:, None]
            vanishes = np.abs(gradient - hessian * values) <= limits
            values[vanishes & (keys != INTERCEPT)[:, None]] = 0
        return keys, values

    def _optimizer(self, problem: Problem, updates_an_epoch: int) -> optim.Optimizer:
        if self.decay:
            return _DecayingAdaGrad(self.step_size, retained=float(power(max(1 - self.decay, 0), 1 / updates_an_epoch)))
        decaying = optim.InverseSqrtDecay(self.step_size, _STEPS_AN_EPOCH)
        return {
            "adagrad": optim.AdaGrad(
                self.step_size, initial_accumulator=1.0 if problem.model_spec.factors else _FIRST_SQUARES
            ),
            "ftrl": optim.FTRL(self.step_size, l1=0.0),
            "adam": optim.Adam(decaying, eps=0.01),
            "sgd": optim.SGD(decaying),
        }[self.name]

    def _gradient_factor(self, problem: Problem, batch_count: int) -> float:
        """Return what a batch's summed gradient is multiplied by.

        SGD takes the mean. The others take the sum, which suits their initial accumulators.
        """
        return batch_count / problem.weight if self.name == "sgd" else 1.0

    def _descend(
        self,
        worker: Worker,
        table: KeyedTable,
        problem: Problem,
        steps: list[_KeyedBatch],
        first: int,
        batch_count: int,
        rounds: TableRounds | None,
    ) -> list[float]:
        """Train from the worker's step `first` on, and return its summed loss in each epoch.

        A new worker skips its committed steps, but takes part in every collective.
        """
        log = ResumeLog(worker, "loss")
        factor = self._gradient_factor(problem, batch_count)
        count = len(steps)
        steps_an_epoch = count + 1 if rounds else count
        losses = []
        previous = math.inf
        rows = 0
        for epoch in range(self.epochs):
            order = np.random.default_rng(seed_of(self.seed, epoch)).permutation(count)
            skipped = worker.step - first - epoch * steps_an_epoch
            total = log.take(epoch, 0.0)
            if skipped < count:
                (pulled,) = worker.pull((table, steps[order[skipped]].keys))
            for position in range(skipped, count):
                step = steps[order[position]]
                number = epoch * count + position
                loss, gradient = self._gradient(problem, step, pulled, factor, number)
                table.push(gradient, step.keys)
                total += loss
                rows += step.batch.size
                log.write(epoch, total)
                mean = problem.in_label_units(loss / max(step.batch.size, 1))
                worker.report(done=number + 1, total=self.epochs * count, loss=mean, rows=rows)
                if position + 1 < count:
                    (pulled,) = worker.clock((table, steps[order[position + 1]].keys))
                else:
                    worker.clock()
            losses.append(total)
            if rounds and rounds.end_round():
                break
            if self.tolerance and epoch + 1 < self.epochs:
                current = float(worker.all_reduce(total))
                if abs(previous - current) < self.tolerance * current:
                    break
                previous = current
        return losses

    def _gradient(
        self, problem: Problem, step: _KeyedBatch, pulled: Array, factor: float, number: int
    ) -> tuple[float, Array]:
        """Return the summed loss of step `number`, and `factor` times its gradient with the penalty."""
        penalty, values = step.penalty_and_values(pulled)
        loss, gradient = problem.model_spec.evaluate(step.batch, values, problem.base)
        if step.old_rows is not None:
            gradient = step.old_rows.completed(step.batch.number, values, gradient)
        elif penalty is not None:
            _penalize(values, penalty, problem.model_spec.outputs, self.step_size * factor, gradient)
        if factor != 1:
            gradient *= factor
        if not (loss < _MAX_LOSS and gradient.max() < _MAX_GRADIENT and gradient.min() > -_MAX_GRADIENT):
            raise self._diverged(f"in step {number}")
        return loss, gradient

    def _diverged(self, when: str) -> DivergedError:
        advice = "" if self.name == "adagrad" else ", or use solver='adagrad'"
        return DivergedError(f"training diverged {when}; lower stepSize from {self.step_size:g}{advice}")


def _resolved(worker: Worker, table: KeyedTable, part: HeldBatch) -> ArrayLike | None:
    """Resolve a batch's keys. Return None in place of the keys themselves, which must be free to spill."""
    keys = part.keys
    resolved = worker.resolve(table, keys)
    return None if resolved is keys else resolved


def _prepare(
    worker: Worker, problem: Problem, steps: list[_KeyedBatch], initial: LinearScorer | None, rate: float
) -> tuple[list[_KeyedBatch], int]:
    """Scale the batches in place. Return them with their penalties, and the number of steps that this takes."""
    parts = [step.batch for step in steps]
    by_key: SpillList[tuple[Array | None, Array | None]] = worker.memory.hold()
    old_rows = OldRows(worker, problem, initial, len(parts), rate) if problem.remembered and initial else None
    for part, shared in zip(parts, shared_moments.share(worker, parts), strict=True):
        moments = shared.moments
        penalty = None
        if old_rows is not None:
            old_rows.add_batch(part.keys, *shared)
        elif problem.penalized:
            penalty = _batch_penalty(problem, part, shared, len(parts))
        problem.scale(part, moments)
        start = None
        if initial:
            start = problem.start(initial, part.keys, moments).astype(next(iter(part.pieces)).rows.values.dtype)
        by_key.append((penalty, start))
    return [step._replace(by_key=by_key, old_rows=old_rows) for step in steps], shared_moments.steps_for(parts)


def _batch_penalty(problem: Problem, part: HeldBatch, shared: shared_moments.SharedMoments, count: int) -> Array:
    """Return the penalty of one of `count` batches."""
    # Penalties stand against the mean loss, so these multiples make them stand against the sum.
    moments = shared.moments
    own = problem.weight * shared.own_weights / np.maximum(moments[:, WEIGHT], 1e-300)
    usual = problem.weight / np.clip(moments[:, WEIGHT], 1, count)
    ridges = problem.ridge(part.keys, moments)
    penalty = np.zeros((1 + 2 * len(ridges), len(own)), np.float32)
    if problem.l1.any():
        penalty[_L1] = np.minimum(own * problem.l1[0] * problem.units(part.keys, moments), _GREATEST_PENALTY)
    for i, ridge in enumerate(ridges):
        capped = np.minimum(ridge, _GREATEST_PENALTY / problem.weight)
        penalty[_L2 + 2 * i] = own * capped
        penalty[_USUAL_L2 + 2 * i] = usual * capped
    return penalty


@kernel
def _penalize(values: Array, penalty: Array, outputs: int, rate: float, gradient: Array) -> None:
    """Add the penalty's gradient.

    A rare key takes its whole L2 penalty in a few steps, which would overshoot zero unless they were
    shortened.
    """
    factors_l2 = len(penalty) - 2
    factors_usual_l2 = len(penalty) - 1
    for i in range(len(values)):
        shortening = 1 / (1 + rate * penalty[_USUAL_L2, i])
        for c in range(outputs):
            added = penalty[_L1, i] * np.sign(values[i, c]) + penalty[_L2, i] * values[i, c]
            gradient[i, c] = (gradient[i, c] + added) * shortening
        shortening = 1 / (1 + rate * penalty[factors_usual_l2, i])
        for c in range(outputs, values.shape[1]):
            gradient[i, c] = (gradient[i, c] + penalty[factors_l2, i] * values[i, c]) * shortening


def _push_derivatives(
    worker: Worker, table: KeyedTable, problem: Problem, steps: list[_KeyedBatch], first: int
) -> None:
    """Sum each coefficient's first and second derivative of the loss, at the final model, in a step for each batch."""
    spec = problem.model_spec

    def derivatives(step: _KeyedBatch) -> Array:
        (pulled,) = worker.pull((table, step.keys))
        _, values = step.penalty_and_values(pulled)
        total = np.zeros((len(values), 2 * spec.outputs))
        for piece in step.batch.pieces:
            margins = np.empty((piece.rows.size, spec.outputs))
            _, gradient = spec.evaluate(piece, values, problem.base, margins)
            hessians = [batches.weighted_squares(piece, piece.weights * own) for own in spec.loss.curvatures(margins).T]
            total += np.column_stack([gradient, *hessians])
        if step.old_rows is not None:
            step.old_rows.add_derivatives(step.batch.number, values, *np.hsplit(total, 2))
        return total

    sums = worker.keyed(DERIVATIVES, 2 * spec.outputs, dtype="float64")
    while worker.step < first + len(steps):
        step = steps[worker.step - first]
        sums.push(derivatives(step), step.keys)
        worker.clock()
    worker.all_reduce(0)  # Under SSP and ASP, this waits for the others' pushes.
