"""SIMD vectors: several floats as one number in a kernel.

On rows of about a hundred values, the compiler's own vectorized loops spend most of their time on remainders
and overlap checks, and it won't reorder the sum of a dot product at all. Explicit vectors avoid all that.
Their lanes don't depend on the processor, so neither do the bits of a sum.
"""

import numpy as np

from sparkps.jit import Array, numba_internals

LANES = numba_internals.LANES
SHORT_LANES = numba_internals.SHORT_LANES

# All these work only in a kernel.

# A full vector has `LANES` float32 values. Its matrix is contiguous, with rows of whole vectors, as `padded` makes it.
load = numba_internals.vector_load  # (matrix, row, column) gives matrix[row, column : column + LANES].
store = numba_internals.vector_store  # (matrix, row, column, vector) writes the vector there.
broadcast = numba_internals.vector_broadcast  # (number) gives a vector with that number in every lane.

# A short vector has `SHORT_LANES` values, of the type of its contiguous array or its number: float32 or float64.
load_short = numba_internals.vector_load_short  # (array, start) gives array.flat[start : start + SHORT_LANES].
store_short = numba_internals.vector_store_short  # (array, start, vector) writes the vector there.
broadcast_short = numba_internals.vector_broadcast_short  # (number)
widened = numba_internals.vector_widened  # (vector) gives it as float64.

# These take vectors of one type.
add = numba_internals.vector_add
subtract = numba_internals.vector_subtract
multiply = numba_internals.vector_multiply
divide = numba_internals.vector_divide
minimum = numba_internals.vector_minimum
maximum = numba_internals.vector_maximum
multiply_add = numba_internals.vector_multiply_add  # (a, b, c) gives a · b + c, with the product rounded.
horizontal_sum = numba_internals.vector_horizontal_sum  # (vector) gives the sum of its lanes.


def padded(rows: int, columns: int) -> Array:
    """Return float32 zeros with `columns` rounded up to whole vectors, each of which starts a cache line."""
    width = -(-columns // LANES) * LANES
    unaligned = np.zeros(rows * width + LANES, np.float32)
    start = -unaligned.ctypes.data // unaligned.itemsize % LANES
    return unaligned[start : start + rows * width].reshape(rows, width)
