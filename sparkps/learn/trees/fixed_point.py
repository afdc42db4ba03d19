"""Gradients and hessians in fixed point, in which their sums don't depend on the order of the rows.

A row's two derivatives are packed into one int64, so that one addition updates both:

    [ gradient: signed, 32 bits | hessian: 1 to 2^30, 32 bits ]
"""

import math
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels import exact_sums

GRADIENT, HESSIAN, COUNT = range(3)  # the columns of sums; COUNT is only there if a fit counts rows
GRADIENT_SHIFT = 32
HESSIAN_MASK = 0xFFFFFFFF
LIMIT = 2**31 - 1  # for either half of a sum


class FixedPointScale(NamedTuple):
    """What 1 stands for in fixed point, and two sizes against which splits on categories are judged."""

    gradient: float
    hessian: float
    noise: float  # Σg² / Σh
    mean_hessian: float


def magnitudes(derivatives: Array) -> Array:
    """Return exact accumulators of the sizes of gradients and hessians, (outputs, 2, POWERS), for workers to add up."""
    return np.array([exact_sums.binned_magnitudes(gradients, hessians) for gradients, hessians in derivatives])


def choose_scale(sizes: Array, rows: int) -> FixedPointScale | None:
    """Return the scale for one output, given all workers' `magnitudes` of it; or None if those aren't finite."""
    gradient, hessian = map(exact_sums.total, sizes)
    if not math.isfinite(gradient + hessian):
        return None
    return FixedPointScale(
        gradient=unit_for(gradient, exact_sums.bound(sizes[GRADIENT]), rows),
        hessian=unit_for(hessian, exact_sums.bound(sizes[HESSIAN]), rows),
        noise=exact_sums.rough_squares(sizes[GRADIENT]) / hessian if hessian else 0.0,
        mean_hessian=hessian / rows or 1.0,
    )


def unit_for(total: float, bound: float, rows: int) -> float:
    """Return the power of two that 1 stands for, among sizes that have this `total` and lie below `bound`.

    The mean size gets 12 bits, or more where there are few rows, and the largest at most 30. So 2^31 rows
    sum to less than 2^61, and a worker's 32-bit sums fill up only once in some hundred thousand rows.
    """
    mean_bits = min(max(31 - rows.bit_length(), 12), 24)
    _, mean_exponent = math.frexp(total / rows)
    _, bound_exponent = math.frexp(bound)
    return math.ldexp(1.0, max(mean_exponent - mean_bits, bound_exponent - 31))


def pack(derivatives: Array, scale: FixedPointScale, packed: Array) -> None:
    """Write one output's derivatives, (2, rows), to `packed`.

    A packed hessian is at least 1, so a bin is empty exactly when its hessian is 0.
    """
    _pack(derivatives[GRADIENT], derivatives[HESSIAN], scale.gradient, scale.hessian, packed)


@kernel
def _pack(gradients: Array, hessians: Array, gradient_unit: float, hessian_unit: float, packed: Array) -> None:
    gradient_factor = 1.0 / gradient_unit
    hessian_factor = 1.0 / hessian_unit
    for i in range(len(packed)):
        packed[i] = pair_of(gradients[i] * gradient_factor, hessians[i] * hessian_factor)


@kernel
def pair_of(gradient: float, hessian: float) -> int:
    """Round a gradient and a hessian that are in their units, and pack them."""
    return (np.int64(np.int32(np.rint(gradient))) << GRADIENT_SHIFT) + max(int(np.int32(np.rint(hessian))), 1)  # type: ignore[return-value]


@kernel
def size_of(pair: int) -> int:
    """Return the most that a row adds to either half of a sum."""
    return max(abs(pair >> GRADIENT_SHIFT), pair & HESSIAN_MASK)


@kernel
def unpack(pair: int, count: int, sums: Array) -> None:
    """Write a sum of packed pairs, and its number of rows if there is a column for that."""
    sums[GRADIENT] = pair >> GRADIENT_SHIFT
    sums[HESSIAN] = pair & HESSIAN_MASK
    if len(sums) > COUNT:
        sums[COUNT] = count
