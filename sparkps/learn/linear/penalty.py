"""Choosing a linear model's penalty by cross-validation on a sample of the rows.

The choice is a strength against the summed loss, which is the precision of a prior on the coefficients.
That doesn't depend on the number of rows, so it carries over from the sample to all of them.

The strengths that are tried lie on a grid: that of *step* s is 10^(s / 2).
"""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from sparkps.jit import Array
from sparkps.learn.linear import lbfgs, pilot
from sparkps.learn.linear.pilot import PilotSample
from sparkps.learn.linear.problem import Problem

_FOLDS = 5
_MANY_CLASSES = 10
_HELD_OUT = 5000  # rows, beyond which no further fold is needed
_FIRST_STEP = 3
_WEAKEST_STEP = -8
_STRONGEST_STEP = 12
_ITERATIONS = 30
_TOLERANCE = 1e-3
_SLIGHT = 0.002  # of the held-out loss; a penalty that gains less isn't worth its bias
_FLAT = 1e-4  # of the held-out loss; a smaller change counts as none
_SURE = 1.5  # standard errors
# Least squares loses about a fraction of (coefficients / rows) of its error to chance. Rare categories are
# less even.
_ROWS_A_NUMBER = 10
_ROWS_A_CATEGORY = 100


class _Folds:
    """Fits on the sample without each fold. Each fit starts from the one before it."""

    def __init__(self, sample: PilotSample, problem: Problem, start: Array) -> None:
        self._batch = sample.batch
        self._problem = problem
        if problem.model_spec.loss.classifies:
            fold_of = _by_class(sample.batch.labels)
        else:
            fold_of = (sample.draws >> np.uint64(16)).astype(np.int64) % _FOLDS
        # One far row could outweigh all others that are held out, so far rows are trained on, unless most
        # rows are far.
        if sample.far.mean() <= 0.5:
            fold_of[sample.far] = -1
        count = min(_FOLDS, math.ceil(_FOLDS * _HELD_OUT / len(fold_of)))
        masks = [fold_of == fold for fold in range(count)]
        self._held_out = [mask for mask in masks if mask.any() and not mask.all()]
        self._values = [start] * len(self._held_out)

    def __len__(self) -> int:
        return len(self._held_out)

    @property
    def weight(self) -> float:
        """The weight of all rows that are held out."""
        return float(sum(self._batch.weights[held_out].sum() for held_out in self._held_out))

    def losses(self, strength: float) -> Array:
        """Return the weighted loss of every row that is held out, at one strength."""
        return np.concatenate(list(self._each(strength)))

    def _each(self, strength: float) -> Iterator[Array]:
        for fold, held_out in enumerate(self._held_out):
            batch = self._batch._replace(weights=np.where(held_out, 0, self._batch.weights))
            problem = pilot.linear_part(self._problem, batch.weights)
            multiple = strength / problem.weight
            problem = problem._replace(l1=problem.l1 * multiple, l2=problem.l2 * multiple)
            self._values[fold] = lbfgs.minimize(problem, batch, self._values[fold], _ITERATIONS, _TOLERANCE)
            margins = np.empty((batch.rows.size, problem.model_spec.outputs))
            problem.model_spec.evaluate(batch, self._values[fold], problem.base, margins)
            losses = problem.model_spec.loss.values(margins[held_out], batch.labels[held_out])
            yield self._batch.weights[held_out] * losses


def _by_class(labels: Array) -> Array:
    """Return each row's fold, which each class's rows take in turn. A class's only row gets -1, for none."""
    fold_of = np.empty(len(labels), np.int64)
    fold_of[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.where(counts[classes] > 1, fold_of, -1)


def choose(sample: PilotSample, problem: Problem, start: Array, categories: bool) -> float:
    """Return the strength whose held-out loss is least, or 0 if the rows determine the model well without one.

    `problem` has a penalty of strength 1. A regression needs none once it has 10 rows for each key, or 100
    if it has `categories`. A classifier with `categories` always gets one, since a category of one class
    would have no finite coefficient. With more than 10 classes and under 5 rows for each, the strength is
    1.
    """
    classifies = problem.model_spec.loss.classifies
    outputs = problem.model_spec.outputs
    rows = sample.batch.rows.size
    if outputs > _MANY_CLASSES and rows < _FOLDS * outputs:
        return 1.0  # Most held-out rows would be of a class that their fit has hardly seen.
    rows_needed = (len(sample.batch.keys) - 1) * (_ROWS_A_CATEGORY if categories else _ROWS_A_NUMBER)
    folds = _Folds(sample, problem, start)
    if not folds or (not classifies and rows >= rows_needed):
        return 0.0
    losses = {_FIRST_STEP: folds.losses(_strength(_FIRST_STEP))}
    may_vanish = not (classifies and categories)
    errors = 0.0 if classifies and not categories else _SURE
    if _try_weaker(folds, losses, _SLIGHT if may_vanish else 0.0, errors, classifies):
        return 0.0 if may_vanish else _strength(_best(losses))
    _try_stronger(folds, losses)
    return _strength(_best(losses))


def _try_weaker(folds: _Folds, losses: dict[int, Array], fraction: float, errors: float, classifies: bool) -> bool:
    """Add weaker steps to `losses` until one `_is_worse` than the best. Say whether the loss levels off before that."""
    for step in range(_FIRST_STEP - 1, _WEAKEST_STEP - 1, -1):
        losses[step] = folds.losses(_strength(step))
        best = losses[_best(losses)]
        if _is_worse(losses[step], best, fraction, errors):
            return False
        if step < 0 and abs(losses[step].sum() - losses[step + 1].sum()) <= _FLAT * best.sum():
            return True
    return not classifies  # A regression that is no worse at the weakest step needs no penalty.


def _try_stronger(folds: _Folds, losses: dict[int, Array]) -> None:
    """Add stronger steps to `losses`, for as long as the strongest is the best, and clearly gains."""
    while _best(losses) == max(losses) < _STRONGEST_STEP:
        step = max(losses) + 1
        losses[step] = folds.losses(_strength(step))
        if losses[step].sum() > (1 - _FLAT) * losses[step - 1].sum():
            return


def unexplained(sample: PilotSample, problem: Problem, start: Array, strength: float) -> float:
    """Return the root mean square of a regression's held-out errors at this strength, in the label's unit."""
    folds = _Folds(sample, problem, start)
    return math.sqrt(2 * folds.losses(strength).sum() / folds.weight) if folds else 1.0


def _strength(step: int) -> float:
    return math.sqrt(Fraction(10) ** step)


def _best(losses: dict[int, Array]) -> int:
    return min(losses, key=lambda step: losses[step].sum())


def _is_worse(losses: Array, best: Array, fraction: float, errors: float) -> bool:
    """Say whether the rows' losses exceed the best by over this fraction, and by over so many standard errors."""
    excess = losses - best
    return bool(excess.mean() > max(fraction * best.mean(), errors * excess.std() / math.sqrt(len(excess))))
