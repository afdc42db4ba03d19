"""Checking a caller's keys and values against a table, before anything is sent."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sparkps.errors import ArgumentError
from sparkps.jit import Array, kernel
from sparkps.kernels.keys import extent
from sparkps.store import checked_arithmetic
from sparkps.store.spec import TableSpec

_KEY_DTYPES = (np.dtype(np.int64), np.dtype(np.int32))


def as_array(data: ArrayLike, what: str) -> Array:
    """Return the data as an array, or raise an ArgumentError that calls them `what`."""
    try:
        return np.asarray(data)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{what} don't form an array: {error}") from None


def check_keys(spec: TableSpec, keys: ArrayLike | None) -> tuple[Array | None, tuple[int, ...]]:
    """Return a flat copy of the keys, as int32 if they fit, and the shape of the values that they stand for."""
    if keys is None:
        if spec.rows is None:
            raise ArgumentError(f"keyed table {spec.name!r} needs keys; items() returns all of its rows")
        return None, (spec.rows, *spec.row_shape)
    array = keys if type(keys) is np.ndarray else as_array(keys, f"the keys for table {spec.name!r}")
    shape = (*array.shape, *spec.row_shape)
    if not array.size:
        return np.empty(0, np.int32), shape
    if array.dtype.kind not in "iu":
        raise ArgumentError(f"the keys for table {spec.name!r} must be 64-bit integers, not {array.dtype}")
    if array.dtype not in _KEY_DTYPES:
        if int(array.max()) >= 2**63:
            raise ArgumentError(f"key {array.max()} for table {spec.name!r} doesn't fit in int64")
        array = array.astype(np.int64)
    flat = array.ravel()
    low, high = extent(flat)
    if spec.rows is not None and (low < 0 or high >= spec.rows):
        outside = low if low < 0 else high
        raise ArgumentError(f"table {spec.name!r} has rows 0 to {spec.rows - 1}, so no row {outside}")
    fits_int32 = low >= -(2**31) and high < 2**31
    return flat.astype(np.int32 if fits_int32 else np.int64), shape


@dataclass(slots=True)
class CheckedValues:
    """A caller's values, once they are checked."""

    rows: Array  # contiguous (rows, columns) of the table's dtype
    non_zeros: int
    largest: float  # the greatest magnitude
    integers: bool  # whether they were given as integers, and the table takes them as they are


def check_values(spec: TableSpec, values: ArrayLike, shape: tuple[int, ...], copy: bool) -> CheckedValues:
    """Return values as a table takes them.

    Refuse the wrong shape or kind, and those that its type doesn't hold.

    With `copy`, the result never shares the caller's memory.
    """
    dtype = spec.dtype
    array = values if type(values) is np.ndarray else as_array(values, f"the values for table {spec.name!r}")
    if array.shape != shape and not (array.size == 0 and 0 in shape):
        raise ArgumentError(f"table {spec.name!r} expects values of shape {shape} here, not {array.shape}")
    integers = array.dtype.kind in "biu" and spec.optimizer is None and spec.codec is None
    if array.dtype != dtype:
        array = _converted(spec, array, integers)
    elif copy or not array.flags.c_contiguous:
        array = array.copy()
    array = array.reshape(-1, spec.columns)
    if dtype.kind == "i":
        low, high = extent(array.ravel()) if array.size else (0, 0)
        return CheckedValues(array, int(np.count_nonzero(array)), float(max(-low, high)), integers)
    non_zeros, largest = scan_floats(array)
    if not largest < math.inf:
        row = int(np.flatnonzero(~np.isfinite(array).all(axis=1))[0])
        raise ArgumentError(
            f"the values for table {spec.name!r} aren't all finite {spec.dtype}, first at position {row}"
        )
    return CheckedValues(array, non_zeros, largest, integers)


def _converted(spec: TableSpec, array: Array, integers: bool) -> Array:
    """Return a contiguous copy of values in the table's type, unless that can't take them."""
    allowed_kinds = "biu" if spec.dtype.kind == "i" else "biuf"
    if array.size and array.dtype.kind not in allowed_kinds:
        raise ArgumentError(f"table {spec.name!r} holds {spec.dtype}, and can't take {array.dtype} values")
    if integers and not checked_arithmetic.holds(spec.dtype, array):
        if spec.dtype.kind == "f":
            raise checked_arithmetic.rounding_error(spec.name, spec.dtype)
        raise ArgumentError(f"a value for table {spec.name!r} doesn't fit in {spec.dtype}")
    with np.errstate(over="ignore"):
        return array.astype(spec.dtype, order="C")


def count_floats(array: Array) -> tuple[int, bool]:
    """Return how many of these float32 or float64 values aren't zero, and whether any isn't finite."""
    non_zeros, largest = scan_floats(array)
    return non_zeros, not largest < math.inf


def scan_floats(array: Array) -> tuple[int, float]:
    """Return how many of these float32 or float64 values aren't zero, and the greatest magnitude or NaN."""
    return _SCANS[array.itemsize](array.ravel())


@kernel
def _scan_float32(values: Array) -> tuple[int, float]:
    non_zeros, bits = _scan(values.view(np.uint32), np.uint32(2**31 - 1))
    return non_zeros, float(np.uint32(bits).view(np.float32))


@kernel
def _scan_float64(values: Array) -> tuple[int, float]:
    non_zeros, bits = _scan(values.view(np.uint64), np.uint64(2**63 - 1))
    return non_zeros, float(np.uint64(bits).view(np.float64))


_SCANS = {4: _scan_float32, 8: _scan_float64}


@kernel
def _scan(bits: Array, without_sign: int) -> tuple[int, int]:
    """Return the count of non-zeros, and the bits of the greatest magnitude.

    Without their sign, floats order as their bits do, with infinity and then NaN at the top.
    """
    word = bits.dtype.type
    non_zeros = 0
    largest = word(0)
    for start in range(0, len(bits), 1 << 16):
        block = bits[start : start + (1 << 16)]
        in_block = np.int32(0)  # A narrow counter doubles the width of the vectorized loop.
        for i in range(len(block)):
            magnitude = word(block[i] & without_sign)
            in_block = np.int32(in_block + (magnitude != 0))
            largest = max(largest, magnitude)
        non_zeros += int(in_block)
    return non_zeros, largest
