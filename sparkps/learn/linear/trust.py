"""Choosing how far to trust an initial model that has no curvature, by cross-validation on a sample of the new rows."""

import math

import numpy as np

from sparkps.learn.linear import batches, lbfgs
from sparkps.learn.linear.pilot import PilotSample
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.scorer import LinearScorer

_CHOICES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.0)  # the old rows, as a multiple of the new
_CHANCE = 3.0  # A gain of up to so much log likelihood may be chance.
_FEWEST_ROWS = 50  # that can show a model to be wrong
_FOLDS = 5
_HELD_OUT = 5000  # rows, beyond which no further fold is needed
_ITERATIONS = 30
_TOLERANCE = 1e-4


def choose(problem: Problem, initial: LinearScorer, sample: PilotSample) -> float:
    """Return the greatest `assumed` whose held-out loss is about the least. It falls for as long as that gains."""
    batch = sample.batch
    if batch.rows.size < _FEWEST_ROWS:
        return _CHOICES[0]
    folds = (sample.draws >> np.uint64(16)).astype(np.int64) % _FOLDS
    count = min(_FOLDS, math.ceil(_FOLDS * _HELD_OUT / len(folds)))
    masks = [mask for mask in (folds == fold for fold in range(count)) if mask.any() and not mask.all()]
    losses: dict[float, float] = {}
    for assumed in _CHOICES:
        loss = math.fsum(_held_out_loss(problem, initial, batch, mask, assumed) for mask in masks)
        if not loss < min(losses.values(), default=math.inf):
            break
        losses[assumed] = loss
    least = min(losses.values(), default=0.0)
    weight = sum(float(batch.weights[mask].sum()) for mask in masks)
    noise = 1.0 if problem.model_spec.loss.classifies else 2 * least / weight
    return max((assumed for assumed, loss in losses.items() if loss <= least + _CHANCE * noise), default=_CHOICES[0])


def _held_out_loss(
    problem: Problem, initial: LinearScorer, batch: batches.Batch, held_out: np.ndarray, assumed: float
) -> float:
    """Return the loss of the rows that are held out, after a fit on the others."""
    assert problem.remembered is not None
    others = batch._replace(weights=np.where(held_out, 0, batch.weights))
    weight = float(others.weights.sum())
    problem = problem._replace(
        weight=weight,
        degrees_of_freedom=weight * problem.degrees_of_freedom / problem.weight,
        scaled=False,
        remembered=problem.remembered._replace(assumed=assumed),
    )
    values = lbfgs.minimize_from(problem, others, initial, _ITERATIONS, _TOLERANCE)
    spec = problem.model_spec
    evaluate = spec.evaluate_with_scale if spec.loss.fits_scale else spec.evaluate
    loss, _ = evaluate(batch._replace(weights=np.where(held_out, batch.weights, 0)), values, problem.base)
    return loss
