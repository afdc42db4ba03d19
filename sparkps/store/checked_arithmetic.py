"""Arithmetic that gives the right result, or raises an ArgumentError.

numpy's own wraps around, or gives infinity.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array

_LOW = 2**26  # Integers that are cut here have parts whose sums float64 holds exactly, for up to 2^26 terms.
_LIMB = 16  # bits
_BLOCK = 1 << 15  # values that are widened at a time
BinaryOperation = Callable[[Array, Array], Array]


def split_high_low(values: Array) -> tuple[Array, Array]:
    """Return two float64 arrays that add up to the values: multiples of 2^26, and the remainders."""
    if values.itemsize < 8:
        values = values.astype(np.float64)
    low = np.fmod(values, values.dtype.type(_LOW))
    return (values - low).astype(np.float64), low.astype(np.float64)


def is_sum(result: Array, terms: Sequence[tuple[Array, Array]]) -> Array:
    """Say where `result` is exactly the sum of the terms, which are integers as `split_high_low` gives them."""
    high, low = split_high_low(result)
    for term_high, term_low in terms:
        high = high - term_high
        low = low - term_low
    return np.asarray(high + low == 0)


def holds(dtype: np.dtype, integers: Array) -> bool:
    """Say whether this type has every one of the integers."""
    if not integers.size:
        return True
    low = int(integers.min())
    high = int(integers.max())
    if dtype.kind == "i":
        return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
    if max(-low, high) <= 2 ** (np.finfo(dtype).nmant + 1):
        return True
    return bool(is_sum(integers.astype(dtype), [split_high_low(integers)]).all())


def largest(values: Array) -> int | float:
    """Return the greatest magnitude."""
    low = values.min(initial=0).item()
    high = values.max(initial=0).item()
    return max(-low, high)


def total(values: Array) -> int | float:
    """Return the sum: of integers exactly, whatever its size, and of floats in float64."""
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return float(values.sum(dtype=np.float64))
    if largest(values) * values.size < 2**63:
        return int(values.sum(dtype=np.int64))
    return sum(int(limb.sum()) << shift for shift, limb in _limbs(values))


def dot(a: Array, b: Array) -> int | float:
    """Return the sum of the products, in the same way as `total`."""
    a = a.reshape(len(a), -1)
    b = b.reshape(len(b), -1)
    if "f" in (a.dtype.kind, b.dtype.kind):
        return float(np.einsum("ij,ij->", a, b, dtype=np.float64))
    if largest(a) * largest(b) * a.size < 2**63:
        return int(np.einsum("ij,ij->", a, b, dtype=np.int64))
    b_limbs = _limbs(b)
    return sum(int(total(x * y)) << (i + j) for i, x in _limbs(a) for j, y in b_limbs)


def euclidean_norm(values: Array) -> float:
    """Return the Euclidean norm, also where the squares are too large or too small for float64."""
    rows = values.reshape(len(values), -1)
    squares = float(np.einsum("ij,ij->", rows, rows, dtype=np.float64))
    if 1e-250 < squares < math.inf:
        return math.sqrt(squares)
    unit = float(largest(values))
    if not unit:
        return 0.0
    return unit * math.sqrt(np.square(rows / unit).sum())


def require_fit(result: int | float, what: str) -> int | float:
    """Return a reduction's result, if int64 or float64 holds it."""
    if isinstance(result, int) and not -(2**63) <= result < 2**63:
        raise ArgumentError(f"{what} is {result}, which doesn't fit in int64")
    if not math.isfinite(result):
        raise ArgumentError(f"{what} doesn't fit in float64")
    return result


def sum_in_float64(arrays: Sequence[Array]) -> Array:
    """Return the sum of arrays of one shape, in their order. It may hold infinity or NaN."""
    summed = np.zeros(arrays[0].shape)
    with np.errstate(all="ignore"):
        for array in arrays:
            summed += array
    return summed


def add_up(arrays: Sequence[Array], what: str, types: Sequence[np.dtype] = ()) -> Array:
    """Return the sum of arrays of one shape, in their order: int64 for integers, or else their widest float type.

    If some of the arrays are sums already, `types` are those of all the terms, and count in place of the arrays'.
    """
    if any(array.dtype.kind == "f" for array in arrays):
        dtype = np.result_type(*(types or arrays))
        with np.errstate(all="ignore"):
            summed = sum_in_float64(arrays).astype(dtype, copy=False)
        fits = bool(np.isfinite(summed).all())
    else:
        dtype = np.dtype(np.int64)
        summed = np.zeros(arrays[0].shape, np.int64)
        for array in arrays:
            summed += array.astype(np.int64, copy=False)
        fits = sum(map(largest, arrays)) < 2**63 or bool(is_sum(summed, list(map(split_high_low, arrays))).all())
    if not fits:
        raise ArgumentError(f"{what} overflows {dtype}")
    return summed


def write(values: Array, operation: BinaryOperation, operand: Array | float, table: str, adds: bool) -> None:
    """Set `values` to `operation(values, operand)`, unless integers would overflow.

    An operation that `adds` integers to a float whose value is an integer mustn't round either.
    """
    operands = np.broadcast_to(operand, values.shape)
    rows = max(1, _BLOCK // values[0].size)
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        other = operands[start : start + rows]
        if values.dtype.kind == "i":
            block[...] = _integer_result(block, operation, other, table)
            continue
        result = operation(block.astype(np.float64), other.astype(np.float64)).astype(values.dtype)
        if adds and other.dtype.kind == "i" and not _is_exact(result, block, operation, other):
            raise rounding_error(table, values.dtype)
        block[...] = result


def rounding_error(table: str, dtype: np.dtype) -> ArgumentError:
    """Return the error for integers that a table of floats can't hold."""
    return ArgumentError(
        f"table {table!r} holds {dtype}, which would round these integers, or their sums, beyond "
        f'2^{np.finfo(dtype).nmant + 1}; declare it with dtype="int64", or give floats if rounding does no harm'
    )


def overflow_error(table: str, dtype: np.dtype) -> ArgumentError:
    """Return the error for a result that is too large for its table."""
    wider = dtype.name.replace("32", "64")
    advice = f'; declare it with dtype="{wider}"' if dtype.itemsize < 8 else ""
    return ArgumentError(f"the result would overflow table {table!r}, which holds {dtype}{advice}")


def _is_exact(result: Array, values: Array, operation: BinaryOperation, integers: Array) -> bool:
    """Say whether a linear operation has rounded nothing, wherever the value before it was an integer."""
    if max(largest(result), largest(values), largest(integers)) < 2 ** np.finfo(values.dtype).nmant:
        return True
    high, low = (operation(*pair) for pair in zip(split_high_low(values), split_high_low(integers), strict=True))
    return bool((is_sum(result, [(high, low)]) | (low % 1 != 0)).all())


def _integer_result(values: Array, operation: BinaryOperation, operand: Array, table: str) -> Array:
    """Return the operation's result in int64, or refuse one that the table can't hold.

    A result that has wrapped around in int64 is a multiple of 2^64 away from its estimate in float64.
    """
    result = operation(values.astype(np.int64), operand.astype(np.result_type(operand, np.int64)))
    if result.dtype.kind != "i":
        raise ArgumentError(f"table {table!r} holds {values.dtype}, and can't take {result.dtype} values")
    estimate = operation(values.astype(np.float64), operand.astype(np.float64))
    if not holds(values.dtype, result) or (np.abs(estimate - result) > 2.0**62).any():
        raise overflow_error(table, values.dtype)
    return result


def _limbs(integers: Array) -> list[tuple[int, Array]]:
    """Return pairs of a shift and 16 bits of each value. Only the last have a sign."""
    wide = integers.astype(np.int64, copy=False)
    last = 64 - _LIMB
    limbs = [(shift, (wide >> shift) & (2**_LIMB - 1)) for shift in range(0, last, _LIMB)]
    return [*limbs, (last, wide >> last)]
