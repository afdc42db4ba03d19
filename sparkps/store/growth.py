"""Adding rows to a keyed table's arrays, mostly without a copy."""

import math
import resource

import numpy as np

from sparkps.jit import Array

_CACHE_LINE = 64  # bytes
_MOST_SPARE = 512 << 20  # bytes


def grown(array: Array, rows: int) -> Array:
    """Return an array with more rows, the added ones zero, to be used in place of the given one.

    The given one must own its memory, or come from this function. Addresses are reserved for further rows, and take no
    memory until they are written. A later call extends the array into them, which spares a copy and its page faults.
    """
    shape = (rows, *array.shape[1:])
    size = math.prod(shape) * array.itemsize + _CACHE_LINE
    if array.base is not None and size <= array.base.nbytes:
        return _aligned(array.base, shape, array.dtype)
    address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)  # Spark sets it for `spark.executor.pyspark.memory`.
    spare = min(2 * size, _MOST_SPARE) if address_limit == resource.RLIM_INFINITY else 0
    larger = _aligned(np.zeros(size + spare, np.uint8), shape, array.dtype)
    larger[: len(array)] = array
    return larger


def _aligned(reserved: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return the array that starts at the bytes' first cache line, so that a row lies in as few lines as it can."""
    return np.ndarray(shape, dtype, reserved, -reserved.ctypes.data % _CACHE_LINE)
