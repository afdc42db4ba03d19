"""Scaling a worker's changes so that their sum over all workers comes close to what one worker would have done.

In a step, a rare word's row moves a little on each worker, and those moves should add up. A frequent word's
row reaches its optimum on every worker, and those moves should be averaged: their sum overshoots, and
training diverges. With h as the step's summed rate × curvature, descent covers 1 − e^(−h) of the way to a
row's optimum. A worker with the fraction s of the row's uses covers 1 − e^(−sh) of it, so its change is
multiplied by

    s · (1 − e^(−h)) / (1 − e^(−sh)),

which is 1 for a rare word or a lone worker, and tends to s for a frequent word.

The curvature of an input is a multiple of the mean of o·oᵀ over the outputs o, and the other way round. It is
far greater in a few directions, the vectors' mean above all, than in the rest. One factor for all directions
would either diverge in those or stall in the others, so the steepest get one each, and the last of them
stands for the rest.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import dot, product, row_products
from sparkps.kernels.decompositions import orthonormal_rows
from sparkps.kernels.elementary import expm1

_SLOPE = 0.12  # the logistic function's typical slope at a target's score
_SAMPLE = 512  # rows from which the curvature is estimated
_DIRECTIONS = 8


class Curvature(NamedTuple):
    """The curvature of one target's loss, with respect to a row that the target is multiplied with."""

    directions: Array  # orthonormal rows, the steepest first
    sizes: Array  # along each of them; the last also stands for all other directions

    @classmethod
    def of(cls, others: Array, used: Array) -> "Curvature":
        """Estimate it from a sample of the rows of `others`.

        `used` lists those rows, each about as often as it is on the other side of a product.
        """
        sample = others[used[:: len(used) // _SAMPLE + 1]].astype(np.float64)
        basis = sample[:_DIRECTIONS]
        for _ in range(2):  # subspace iteration
            basis = orthonormal_rows(product(row_products(basis, sample), sample))
        return cls(basis.astype(np.float32), _SLOPE * np.square(row_products(basis, sample)).mean(axis=1))


def damp(changes: Array, curvature: Curvature, rates: Array, fractions: Array) -> None:
    """Scale `changes` in place.

    A row's entry of `rates` is summed over all workers' uses of it, and `fractions` has this worker's part of
    those.
    """
    h = np.clip(np.outer(rates, curvature.sizes), 1e-12, 1e30)
    s = fractions[:, None]
    _scale(changes, curvature.directions, (s * expm1(-h) / expm1(-s * h)).astype(np.float32))


@kernel
def _scale(changes: Array, directions: Array, factors: Array) -> None:
    """Multiply each row by its factor in each direction. This overwrites `factors`."""
    for i in range(len(changes)):
        row = changes[i]
        rest = factors[i, -1]
        for k in range(len(directions) - 1):
            factors[i, k] = dot(row, directions[k]) * (factors[i, k] - rest)
        for j in range(len(row)):
            row[j] *= rest
        for k in range(len(directions) - 1):
            length = factors[i, k]
            for j in range(len(row)):
                row[j] += length * directions[k, j]
