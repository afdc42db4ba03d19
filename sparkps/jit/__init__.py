"""How kernels are compiled, and the few primitives that they share.

A kernel is a function over arrays that numba compiles. In one, `prefetch(array, row)` starts loading
`array[row]` into the CPU's cache; a row out of bounds is harmless.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparkps.jit.cache import cache_folder, find_kernel_file
from sparkps.jit.numba_internals import Kernel, compile_lazily, prefetch, prefetch_end

__all__ = ["Array", "cache_folder", "kernel", "mix", "prefetch", "row_at", "uniform"]

Array = NDArray[Any]
_PREFETCH_DISTANCE = 32  # rows


def kernel(function: Kernel) -> Kernel:
    """Compile a function at its first use: serial, without the GIL, and kept in `cache_folder()` for other processes.

    Kernels check no bounds, so their callers must. They can't allocate arrays either: with numba's runtime
    off, passing an array to another kernel costs no atomic reference count, which would otherwise outweigh a
    small loop's body.

    The compiler regroups no sum and fuses no product, so a kernel gives the same bits on every processor. That
    holds while it takes exp, log and the like from `sparkps.kernels.elementary`.
    """
    return compile_lazily(function, find_kernel_file)


@kernel
def row_at(array: Array, rows: Array, i: int) -> np.uint64:
    """Return `rows[i]`, and start loading a later row of `array`.

    An unsigned index needs no check for wrapping.
    """
    later = rows[min(i + _PREFETCH_DISTANCE, len(rows) - 1)]
    prefetch(array, later)
    prefetch_end(array, later)  # A row often ends in another line of the cache.
    return np.uint64(rows[i])


@kernel
def mix(value: Any) -> Any:
    """Scramble an integer into a uint64, one to one (SplitMix64; Steele, Lea and Flood, 2014)."""
    x = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def uniform(stream: Any, position: Any) -> Any:
    """Return the number in [0, 1) at `position` of a random stream.

    It has no state, so draws need no order.
    """
    return np.int64(mix(np.uint64(stream) ^ mix(position)) >> np.uint64(11)) * 2.0**-53
