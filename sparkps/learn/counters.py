"""Summing arrays of integers over all workers, where most are zero. Only the others travel."""

from operator import itemgetter
from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.store.collectives import Reduction, to_first_shard


def summed(worker: Worker, arrays: list[Array]) -> list[Array]:
    """Return the sums of all workers' int64 arrays, whose shapes are the same on each. The sums must fit."""
    counters = np.concatenate([array.ravel() for array in arrays])
    positions, sums = worker.reduce(_SUM, _non_zeros(counters))
    counters[:] = 0
    counters[positions] = sums
    results = []
    for array in arrays:
        results.append(counters[: array.size].reshape(array.shape))
        counters = counters[array.size :]
    return results


def _non_zeros(counters: Array) -> Array:
    """Return the positions of the counters that aren't zero, and below them their values."""
    (positions,) = counters.nonzero()
    return np.array([positions, counters[positions]])


def _merge(pieces: list[Array]) -> Array:
    positions, values = np.concatenate(pieces, axis=1)
    counters = np.zeros(positions.max(initial=0) + 1, np.int64)
    add_at(counters, positions, values)
    return _non_zeros(counters)


@kernel
def add_at(counters: Array, positions: Array, values: Array) -> None:
    """Add each value to the counter at its position."""
    for i in range(len(positions)):
        counters[positions[i]] += values[i]


def sum_counters(memory: dict[str, Any], pieces: list[Array]) -> Array:
    """Return the sum of the pieces. A shard runs this for `summed`, and its name is in errors."""
    return _merge(pieces)


_SUM = Reduction(to_first_shard, _merge, sum_counters, itemgetter(0), any_order=True)
