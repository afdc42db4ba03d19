"""The reductions behind `Worker.all_reduce` for a minimum and a maximum.

A part is `[the whole array's shape, values]`, or an empty list from a worker that has no values. Such a worker can't
know how many the others have, so every shard gets a piece from every worker, however few there are.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.store import checked_arithmetic
from sparkps.store.collectives import Reduction

Part = Sequence[Any]


def cut(part: Part, bounds: Sequence[int]) -> list[Part]:
    """Divide the values evenly among the shards."""
    if not part:
        return [[]] * (len(bounds) - 1)
    shape, values = part
    starts = [len(values) * (bound - bounds[0]) // (bounds[-1] - bounds[0]) for bound in bounds]
    return [[shape, values[start:stop]] for start, stop in pairwise(starts)]


def least(parts: list[Part]) -> Part:
    """Return one part that has the least of these parts' values at each position."""
    return _extreme(np.minimum, parts)


def greatest(parts: list[Part]) -> Part:
    """Return one part that has the greatest of these parts' values at each position."""
    return _extreme(np.maximum, parts)


def all_reduce_min(memory: dict[str, Any], parts: list[Part]) -> Part:
    """Return a shard's piece of the minimum. This function's name is in errors."""
    return least(parts)


def all_reduce_max(memory: dict[str, Any], parts: list[Part]) -> Part:
    """Return a shard's piece of the maximum. This function's name is in errors."""
    return greatest(parts)


def join(answers: list[Part]) -> Part:
    """Put the shards' pieces end to end."""
    if not answers[0]:
        return []
    return [answers[0][0], np.concatenate([values for _, values in answers])]


def _extreme(choose: np.ufunc, parts: list[Part]) -> Part:
    given = [part for part in parts if part]
    if not given:
        return []
    shapes = {tuple(shape) for shape, _ in given}
    if len(shapes) > 1:
        raise ArgumentError(f"the workers gave all_reduce arrays of different shapes: {sorted(shapes)}")
    dtype = np.result_type(*{values.dtype for _, values in given})
    shape, first = given[0]
    result = first.astype(dtype)
    for _, values in given:
        if dtype.kind == "f" and values.dtype.kind in "iu" and checked_arithmetic.largest(values) > 2**53:
            raise ArgumentError(
                "the workers gave all_reduce values of different types, and float64 would round their integers; "
                "give one type in all workers, and None in a worker that has no values"
            )
        choose(result, values, out=result)
    return [shape, result]


EXTREMES = {
    "min": Reduction(cut, least, all_reduce_min, join),
    "max": Reduction(cut, greatest, all_reduce_max, join),
}
