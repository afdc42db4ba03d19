"""Finding the one scale, and the shift for each class, that give some rows' margins the least log loss."""

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.algebra import row_products
from sparkps.kernels.decompositions import shortest_solution
from sparkps.kernels.elementary import exp, log
from sparkps.learn.calibration.maps import log_softmax

LEAST_SCALE = 1e-3  # It keeps the rows in their order, even where the labels contradict that.
_NEWTON_STEPS = 50
_HALVINGS = 30  # of one step
_TOLERANCE = 1e-13  # of the mean log loss, by which a step must promise to lower it
_DEPENDENT = 1e-12  # for `shortest_solution`; adding one number to all shifts changes nothing


def with_platts_targets(weights: Array) -> Array:
    """Return the rows' weights by class as if each class had two more rows, one of them mislabelled.

    No class is then certain or impossible anywhere. The weights are (rows, classes), with a mean of 1 a row.
    """
    moved = weights / (weights.sum(axis=0) + 2)
    to_each_other_class = (moved.sum(axis=1, keepdims=True) - moved) / (weights.shape[1] - 1)
    return weights - moved + to_each_other_class


def fit_scaling(margins: Array, weights: Array) -> tuple[float, Array]:
    """Return the scale and the shifts, given the margins and each class's weight there, both as (rows, classes)."""
    centres = np.average(margins, axis=0, weights=weights.sum(axis=1))
    centred = margins - centres
    scale, shifts = _newton(np.zeros_like(centred), centred, weights)
    if scale < LEAST_SCALE:
        scale = LEAST_SCALE
        _, shifts = _newton(scale * centred, np.zeros_like(centred), weights)
    return scale, shifts - scale * centres


def _newton(fixed: Array, scaled: Array, weights: Array) -> tuple[float, Array]:
    """Return the scale and the shifts with the least log loss for the margins `fixed + scale · scaled + shifts`."""
    weights = weights / weights.sum()

    def logs_at(point: Array) -> Array:
        return log_softmax(fixed + point[0] * scaled + point[1:])

    point = np.r_[0.0, log(weights.sum(axis=0))]
    logs = logs_at(point)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = _derivatives(exp(logs), scaled, weights)
        step = shortest_solution(hessian, gradient, _DEPENDENT)
        if np.sum(step * gradient) < _TOLERANCE:
            break
        likelihood = np.sum(weights * logs)
        for _ in range(_HALVINGS):
            logs = logs_at(point - step)
            if np.sum(weights * logs) >= likelihood:
                break
            step /= 2
        else:
            break
        point -= step
    return float(point[0]), point[1:]


def _derivatives(probabilities: Array, scaled: Array, weights: Array) -> tuple[Array, Array]:
    """Return the gradient and the Hessian of the log loss, for the scale and then the shifts."""
    expected = weights.sum(axis=1, keepdims=True) * probabilities
    deviations = scaled - (probabilities * scaled).sum(axis=1, keepdims=True)
    errors = expected - weights
    gradient = np.r_[np.sum(errors * deviations), errors.sum(axis=0)]
    hessian = np.empty((len(gradient), len(gradient)))
    hessian[0, 0] = np.sum(expected * deviations**2)
    hessian[0, 1:] = hessian[1:, 0] = (expected * deviations).sum(axis=0)
    by_class = np.ascontiguousarray(expected.T), np.ascontiguousarray(probabilities.T)
    hessian[1:, 1:] = np.diag(expected.sum(axis=0)) - row_products(*by_class)
    return gradient, hessian
