"""The arrays that requests and answers carry: counting their bytes, and allocating them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.store.functions import Packed

_SMALL = 32 << 10  # bytes, up to which numpy allocates faster
_SCALARS = frozenset([str, int, float, bool, type(None)])


def size_of(items: Iterable[Any]) -> int:
    """Return the bytes of the arrays in a message."""
    total = 0
    for item in items:
        kind = type(item)
        if kind in _SCALARS:
            continue
        if kind is np.ndarray or kind is Packed:
            total += item.nbytes
        elif kind is list or isinstance(item, tuple):
            total += size_of(item)
        elif kind is dict:
            total += size_of(item.values())
    return total


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return an empty array, from Arrow's memory pool if it is large.

    That pool reuses freed pages for a while, which spares a stream of large messages their page faults.
    """
    size = math.prod(shape) * dtype.itemsize
    if size <= _SMALL:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))
