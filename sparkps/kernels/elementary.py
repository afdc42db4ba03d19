"""Exponentials, logarithms and a cosine, with the same bits on every processor.

numpy and the C library choose their code for these functions by the processor, and the choices round
differently. The ones here use only operations that IEEE 754 defines exactly. They work in float64, within
about a unit in the last place. They have no branches, so a kernel's loop over them is vectorized.

`exp`, `expm1`, `log`, `log1p`, `softplus` and `power` take arrays or numbers, and warn of nothing. Kernels call
the functions whose names start with `scalar_`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkps.jit import Array, kernel

_LN2_HIGH = float.fromhex("0x1.62e42fefp-1")  # short enough that its product with any exponent is exact
_LN2_LOW = float.fromhex("0x1.473de6af278edp-34")  # the rest of log 2
_INVERSE_LN2 = float.fromhex("0x1.71547652b82fep0")
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds a number to a whole one, which the sum's low bits then hold.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_SMALLEST_NORMAL = 2.0**-1022
_LIFT_BITS = 54  # 2 to this power makes any subnormal number normal
_LIFT = 2.0**_LIFT_BITS
_OVERFLOWS = 710.0  # e to this power
_UNDERFLOWS = -746.0
_BELOW_AN_ULP = -40.0  # e to this power, beside 1

# Twelve terms of Taylor series: of (e^r − 1 − r) / r² in r, of 2 (atanh(s) − s) / s³ in s², and of sin(a) / a in a²
_EXP_SERIES = tuple(1 / math.factorial(n + 2) for n in range(12))
_ATANH_SERIES = tuple(2 / (2 * n + 3) for n in range(12))
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(12))


def exp(values: ArrayLike) -> Any:
    """Return e^x for each x."""
    return _map(_exp_each, values)


def expm1(values: ArrayLike) -> Any:
    """Return e^x − 1 for each x, accurately for a small x too."""
    return _map(_expm1_each, values)


def log(values: ArrayLike) -> Any:
    """Return the natural logarithm of each value."""
    return _map(_log_each, values)


def log1p(values: ArrayLike) -> Any:
    """Return log(1 + x) for each x, accurately for a small x too."""
    return _map(_log1p_each, values)


def softplus(values: ArrayLike) -> Any:
    """Return log(1 + e^x) for each x, without overflow."""
    return log1p(exp(-np.abs(values))) + np.maximum(values, 0)


def power(bases: ArrayLike, exponents: ArrayLike) -> Any:
    """Return each base, which must not be negative, to the power of its exponent.

    The error is about 1 + |log(result)| units in the last place.
    """
    return exp(np.where(np.equal(exponents, 0), 0.0, log(bases)) * exponents)


def _map(each: Callable[[Array, Array], None], values: ArrayLike) -> Any:
    """Return a kernel's results in the shape of the values: a float64 array, or a number for a number."""
    given = np.asarray(values, np.float64)
    results = np.empty(given.shape)
    each(given.ravel(), results.ravel())
    return results[()]


@kernel
def _exp_each(values: Array, results: Array) -> None:
    for i in range(len(values)):
        results[i] = scalar_exp(values[i])


@kernel
def _expm1_each(values: Array, results: Array) -> None:
    for i in range(len(values)):
        results[i] = scalar_expm1(values[i])


@kernel
def _log_each(values: Array, results: Array) -> None:
    for i in range(len(values)):
        results[i] = scalar_log(values[i])


@kernel
def _log1p_each(values: Array, results: Array) -> None:
    for i in range(len(values)):
        results[i] = scalar_log1p(values[i])


@kernel
def scalar_exp(x: float) -> float:
    """Return e^x."""
    exponent, head, tail = _split_exp(x, _UNDERFLOWS)
    half = exponent >> 1  # The whole power of two may be out of range where the result isn't.
    return (1.0 + (head + tail)) * _two_to(half) * _two_to(exponent - half)


@kernel
def scalar_expm1(x: float) -> float:
    """Return e^x − 1."""
    exponent, head, tail = _split_exp(x, _BELOW_AN_ULP)
    half_scale = _two_to(exponent - 1)
    half_result = (half_scale - 0.5 + half_scale * head) + half_scale * tail
    return head + tail if exponent == 0 else 2.0 * half_result


@kernel
def scalar_log(x: float) -> float:
    """Return the natural logarithm of x."""
    return _log_plus(np.float64(x), 0.0)


@kernel
def scalar_log1p(x: float) -> float:
    """Return log(1 + x)."""
    rounded = 1.0 + x
    lost = x - (rounded - 1.0)
    return _log_plus(rounded, lost / rounded)


@kernel
def scalar_power(base: float, exponent: float) -> float:
    """Return what `power` does."""
    return scalar_exp(scalar_log(base) * exponent) if exponent != 0 else 1.0


@kernel
def scalar_cos_turns(turns: float) -> float:
    """Return cos(2π · turns), for fewer than 2^51 turns."""
    from_whole = abs(turns - (turns + _ROUNDER - _ROUNDER))
    angle = 2.0 * math.pi * (0.25 - from_whole)
    return angle * _polynomial(_SINE_SERIES, angle * angle)


@kernel
def _split_exp(x: float, lowest: float) -> tuple[int, float, float]:
    """Return k, a head and a smaller tail, with e^x = 2^k · (1 + head + tail). An x below `lowest` counts as that."""
    above = lowest if x < lowest else x  # These comparisons let NaN through.
    bounded = _OVERFLOWS if above > _OVERFLOWS else above
    shifted = bounded * _INVERSE_LN2 + _ROUNDER
    k = shifted - _ROUNDER
    high = bounded - k * _LN2_HIGH
    low = k * _LN2_LOW
    r = high - low
    return _bits_of(shifted) - _ROUNDER_BITS, high, r * r * _polynomial(_EXP_SERIES, r) - low


@kernel
def _log_plus(x: float, small: float) -> float:
    """Return log(x) + small.

    With x = 2^k · (1 + f), and 1 + f between √½ and √2, log(1 + f) is 2 atanh(s) for s = f / (2 + f).
    """
    is_subnormal = x < _SMALLEST_NORMAL
    bits = _bits_of(x * _LIFT if is_subnormal else x)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    f = _from_bits(bits - (exponent << _MANTISSA_BITS)) - 1.0
    k = _from_bits(exponent + _ROUNDER_BITS) - (_ROUNDER + _LIFT_BITS if is_subnormal else _ROUNDER)
    s = f / (2.0 + f)
    beyond_f = s * (s * s * _polynomial(_ATANH_SERIES, s * s) - f)  # since 2s = f − s·f
    result = k * _LN2_HIGH + (f + (beyond_f + (k * _LN2_LOW + small)))
    unless_positive = -math.inf if x == 0 else math.nan
    if_positive = result if x < math.inf else x
    return if_positive if x > 0 else unless_positive


@kernel
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Return the sum of twelve terms c[n] · x^n, by Estrin's scheme, whose products don't wait for each other."""
    x2 = x * x
    x4 = x2 * x2
    first = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    second = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    third = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    return first + (second + third * x4) * x4


@kernel
def _two_to(exponent: int) -> float:
    return _from_bits((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS)


@kernel
def _bits_of(x: float) -> Any:
    return np.float64(x).view(np.int64)


@kernel
def _from_bits(bits: int) -> Any:
    return np.int64(bits).view(np.float64)
