"""Initializers: random first values for a table. Give one as `init=`, or to `table.fill`.

A value depends on the seed, its row's key and its column, so not on the number of shards or the order of
first use.

Examples:
    >>> import sparkps as ps
    >>> with ps.ParameterStore() as store:
    ...     values = store.matrix("w", 100, 4, init=ps.init.Uniform(-1, 1, seed=7)).pull()
    >>> bool(-1 <= values.min() < 0 < values.max() <= 1)
    True
"""

import math
from dataclasses import dataclass

import numpy as np

from sparkps.errors import require, require_count, require_number
from sparkps.jit import Array, kernel, mix, uniform
from sparkps.kernels.elementary import scalar_cos_turns, scalar_log
from sparkps.kernels.keys import seed_of

__all__ = ["Initializer", "Normal", "Uniform"]

_BLOCK = 1 << 15  # values


class Initializer:
    """The base of all initializers.

    Attributes:
        seed: With None, the table's name is the seed, so two tables start differently but each repeats.
    """

    seed: int | None

    def fill(self, values: Array, keys: Array, table: str) -> None:
        """Write some rows' first values.

        Args:
            values: The array to fill, of shape (len(keys), columns).
            keys: The rows' keys.
            table: The table's name.
        """
        raise NotImplementedError

    def magnitude_bound(self) -> float:
        """Return a bound on the values' magnitudes.

        Without a finite one, every commit to a keyed table is tried.
        """
        return math.inf

    def _stream(self, table: str) -> int:
        return seed_of(table if self.seed is None else self.seed)

    def __post_init__(self) -> None:
        if self.seed is not None:
            require_count("seed", self.seed, 0)


@dataclass(frozen=True)
class Normal(Initializer):
    """Values from a normal distribution.

    Args:
        mean: The distribution's mean.
        std: Its standard deviation.
        seed: An integer of at least 0. By default the table's name is the seed.
    """

    mean: float = 0.0
    std: float = 0.01
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("mean", self.mean)
        require_number("std", self.std, 0)

    def fill(self, values: Array, keys: Array, table: str) -> None:
        """Draw the rows' values."""
        _fill(values, keys, self._stream(table), float(self.mean), float(self.std), True)

    def magnitude_bound(self) -> float:
        """Return the mean's magnitude, plus nine standard deviations."""
        return abs(self.mean) + 9 * self.std  # From 53 random bits, Box-Muller gives at most 8.6.


@dataclass(frozen=True)
class Uniform(Initializer):
    """Values from a uniform distribution.

    Args:
        low: The lower end of the range.
        high: The upper end.
        seed: An integer of at least 0. By default the table's name is the seed.
    """

    low: float = -0.01
    high: float = 0.01
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("low", self.low)
        require_number("high", self.high)
        require(self.low <= self.high, f"low ({self.low}) must not exceed high ({self.high})")

    def fill(self, values: Array, keys: Array, table: str) -> None:
        """Draw the rows' values."""
        _fill(values, keys, self._stream(table), float(self.low), float(self.high - self.low), False)

    def magnitude_bound(self) -> float:
        """Return the larger magnitude of the range's ends."""
        return max(-self.low, self.high)


def _fill(values: Array, keys: Array, seed: int, shift: float, scale: float, normal: bool) -> None:
    """Do `_draw` in contiguous blocks, since only those are vectorized, and a table's weights lie between its state."""
    if values.flags.c_contiguous:
        _draw(values, keys, seed, shift, scale, normal)
        return
    step = max(1, _BLOCK // values.shape[1])
    for start in range(0, len(keys), step):
        part = slice(start, start + step)
        block = np.empty(values[part].shape, values.dtype)
        _draw(block, keys[part], seed, shift, scale, normal)
        values[part] = block


@kernel
def _draw(values: Array, keys: Array, seed: int, shift: float, scale: float, normal: bool) -> None:
    """Write `shift + scale · x`, where x is standard normal, or uniform in [0, 1)."""
    for i in range(len(keys)):
        stream = mix(np.uint64(seed) ^ mix(keys[i]))
        for j in range(values.shape[1]):
            x = uniform(stream, 2 * j)
            if normal:  # Box-Muller
                x = np.sqrt(-2.0 * scalar_log(1.0 - x)) * scalar_cos_turns(uniform(stream, 2 * j + 1))
            values[i, j] = shift + scale * x
