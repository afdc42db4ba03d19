"""Pilot fits: fits on a sample of the rows, in one worker, which prepare the fit on all of them.

The sample is chosen by the rows' hashes and sorted by them. So what it yields doesn't depend on how the
rows are partitioned, and new workers find the same again after a loss. It has at most 100,000 rows or
1,000,000 values. It holds rare kinds of rows more often, under lower weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.combiners import from_first_worker, to_first_worker
from sparkps.learn.data import chunks
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import batches, lbfgs
from sparkps.learn.linear.batches import INTERCEPT, Batch
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.reading import LabeledRows, Section
from sparkps.learn.linear.scaling import ByKey

_ROWS = 100_000
_ENTRIES = 1_000_000
_FEW_OUTPUTS = 4  # With more, the sample shrinks in proportion.
_RARE_FRACTION = 0.1  # of the sample, which is kept for the far rows, and again for the rarer of two classes
_COMMON_KEYS = 256  # the most that a start is fitted with
_COMMON_ROWS = 20  # that each of those needs
_ROUNDS = 8  # of L-BFGS, which measures the curvatures anew for each
_ITERATIONS = 20  # in a round


class PilotSample(NamedTuple):
    """Rows that stand for those of all workers."""

    batch: Batch
    far: Array  # which rows have a far value
    draws: Array


class PilotFit(NamedTuple):
    """A linear model near the minimum, in the problem's units, and each key's curvature there."""

    keys: Array  # ascending, from the intercept's
    values: Array
    curvatures: Array

    def curvatures_of(self, far_keys: Array) -> ByKey:
        """Return the curvatures of those far keys that the sample has."""
        kept = np.isin(self.keys, far_keys)
        return ByKey(self.keys[kept], self.curvatures[kept])


def on_sample(
    worker: Worker,
    examples: LabeledRows,
    problem: Problem,
    far_in: Callable[[Section], Array],
    fit: Callable[[PilotSample], Any],
) -> Any:
    """Have worker 0 run `fit` on a sample of all workers' rows, and return its result to all.

    The sample's labels are in the problem's unit. `far_in` says which of a section's rows are to count as far.
    """
    by_class, far_chance = _chances(worker, examples, far_in, problem.model_spec.outputs)
    taken = []
    for section in examples.sections:
        rows, labels, weights, draws, *_ = section
        far = far_in(section)
        chances = by_class[labels.astype(np.int64) if len(by_class) > 1 else np.zeros(len(far), np.int64)]
        chances[far] = np.maximum(far_chance, chances[far])
        chosen = np.flatnonzero(draws <= chances * 2.0**64)
        weights = weights[chosen] * by_class.max() / chances[chosen]  # The likeliest usual rows keep their weights.
        columns = rows.take(chosen), labels[chosen] / problem.label_unit, weights, far[chosen], draws[chosen]
        taken.append((*columns, section.given_offsets[chosen]) if problem.has_offsets else columns)
    (parts,) = worker.combine(to_first_worker, [list(chunks.join(taken))])
    result = fit(_joined(parts)) if worker.rank == 0 else None
    return worker.combine(from_first_worker, [result])[0]


def _chances(
    worker: Worker, examples: LabeledRows, far_in: Callable[[Section], Array], outputs: int
) -> tuple[Array, float]:
    """Return a row's probability of being in the sample, for each of two classes or for all; and a far row's least."""
    stats = examples.stats
    budget = min(_ROWS, _ENTRIES * stats.rows / max(stats.entries, 1)) * min(1.0, _FEW_OUTPUTS / outputs)
    rare_budget = _RARE_FRACTION * budget
    by_class = np.array([min(1.0, budget / stats.rows)])
    if len(stats.classes) == 2:
        own = sum(np.bincount(section.labels.astype(np.int64), minlength=2) for section in examples.sections)
        by_class = np.clip(rare_budget / np.maximum(worker.all_reduce(own), 1), by_class[0], 1.0)
    far_rows = worker.all_reduce(sum(int(far_in(section).sum()) for section in examples.sections))
    return by_class, min(rare_budget / max(far_rows, 1), 1.0)


def _joined(parts: list[Any]) -> PilotSample:
    joined = chunks.join([(Rows(*rows), *columns) for rows, *columns in parts])
    _, _, _, _, unsorted_draws, *_ = joined
    rows, labels, weights, far, draws, *offsets = chunks.take(joined, np.argsort(unsorted_draws))
    return PilotSample(batches.whole(rows, labels, weights, *offsets), far, draws)


def linear_part(problem: Problem, weights: Array) -> Problem:
    """Return the problem of a linear model, on unscaled rows that have these weights."""
    outputs = problem.model_spec.outputs
    weight = float(weights.sum())
    return problem._replace(
        model_spec=problem.model_spec._replace(factors=0),
        weight=weight,
        degrees_of_freedom=weight * problem.degrees_of_freedom / problem.weight,
        l1=problem.l1[:outputs],
        l2=problem.l2[:outputs],
        scaled=False,
        first_factors=None,
        prior=None,
        remembered=None,
    )


def start_for_far_values(sample: PilotSample, problem: Problem, far_keys: Array) -> PilotFit:
    """Minimize the objective on the sample's common keys, though some of them have far values.

    A far row that a classifier gets right soon ceases to count, and then its key's usual values decide the
    coefficient, which may be a million times the first step. So the search begins at the minimum for the
    other rows alone. It drops each coefficient that the far rows contradict, and goes on with all rows.
    """
    batch = with_common_keys(sample.batch, far_keys)
    problem = linear_part(problem, batch.weights)
    indices = np.flatnonzero(np.isin(batch.keys, far_keys))
    indices = indices[np.argsort(batch.keys[indices])]
    values = np.zeros((len(batch.keys), problem.model_spec.outputs))
    if problem.model_spec.loss.classifies and not sample.far.all():
        usual = batch._replace(weights=np.where(sample.far, 0, batch.weights))
        values = lbfgs.minimize(linear_part(problem, usual.weights), usual, values, 2 * _ITERATIONS)
        values = _without_contradicted(problem, batch, values, indices[:_COMMON_KEYS])
    for _ in range(_ROUNDS):
        curvatures = ByKey(batch.keys[indices], _curvatures(problem, batch, values)[indices])
        measured = problem._replace(unusual=problem.unusual._replace(curvatures=curvatures))
        before = values
        values = lbfgs.minimize(measured, batch, before, _ITERATIONS)
        if np.array_equal(before, values):
            break
    order = np.argsort(batch.keys)
    return PilotFit(batch.keys[order], values[order], _curvatures(problem, batch, values)[order])


def with_common_keys(batch: Batch, far_keys: Array) -> Batch:
    """Return the batch with only its far keys and its commonest, which the sample is enough to determine."""
    counts = np.bincount(batch.rows.keys, minlength=len(batch.keys))
    kept = np.zeros(len(batch.keys), bool)
    kept[np.argsort(-counts, kind="stable")[:_COMMON_KEYS]] = True
    kept = (kept & (counts >= _COMMON_ROWS)) | np.isin(batch.keys, far_keys) | (batch.keys == INTERCEPT)
    entries = kept[batch.rows.keys]
    offsets = np.append(0, np.cumsum(entries))[batch.rows.offsets]
    indices = (np.cumsum(kept) - 1).astype(np.uint32)[batch.rows.keys[entries]]
    return batch._replace(keys=batch.keys[kept], rows=Rows(offsets, indices, batch.rows.explicit_values()[entries]))


def _without_contradicted(problem: Problem, batch: Batch, values: Array, indices: Array) -> Array:
    """Set to zero each of these coefficients that raises the loss, or all coefficients if that is better still."""
    loss, _ = problem.model_spec.evaluate(batch, values, problem.base)
    for zeroed in [*indices, slice(None)]:
        trial = values.copy()
        trial[zeroed] = 0
        trial_loss, _ = problem.model_spec.evaluate(batch, trial, problem.base)
        if trial_loss < loss:
            values = trial
            loss = trial_loss
    return values


def _curvatures(problem: Problem, batch: Batch, values: Array) -> Array:
    """Return the mean loss's second derivative by each key's coefficients, or a hundredth of a usual one if more."""
    margins = np.empty((batch.rows.size, problem.model_spec.outputs))
    problem.model_spec.evaluate(batch, values, problem.base, margins)
    by_row = batch.weights * problem.model_spec.loss.curvatures(margins).max(axis=1)
    least = 0.01 * problem.unusual.spreads.at(batch.keys, 0.0) ** 2
    return np.maximum(batches.weighted_squares(batch, by_row) / problem.weight, least)
