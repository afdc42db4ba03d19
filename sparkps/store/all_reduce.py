"""The reduction behind `Worker.all_reduce`, whose sum has the same bits whether or not its first parts were merged.

A worker's part is `[the whole array's shape, values]`. A merged part has the shape, then an empty array of each type
that went into it, and then the terms that stand for the values.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.store import checked_arithmetic
from sparkps.store.collectives import Reduction, to_first_shard

_SPLIT_FROM = 1 << 14  # values, from which all shards share the work


def cut(part: Sequence[Any], bounds: Sequence[int]) -> list[Any]:
    """Divide many values evenly among the shards, and give few to the first."""
    is_merged = len(part) == 3
    size = len(part[2][0] if is_merged else part[1])
    if size < _SPLIT_FROM:
        return to_first_shard(part, bounds)
    starts = [size * (bound - bounds[0]) // (bounds[-1] - bounds[0]) for bound in bounds]
    slices = [slice(start, stop) for start, stop in pairwise(starts)]
    if is_merged:
        return [[part[0], part[1], [term[own] for term in part[2]]] for own in slices]
    return [[part[0], part[1][own]] for own in slices]


def all_reduce(memory: dict[str, Any], parts: list[Any]) -> Array:
    """Return the sum of the workers' arrays. This function's name is in errors."""
    types, terms = _unpacked(parts)
    return checked_arithmetic.add_up(terms, "the sum of all_reduce", types)


def merge(parts: list[Any]) -> list[Any]:
    """Return one part in place of those of the first ranks.

    Integers are summed only while float64 would sum them exactly too, since a later worker may give floats.
    """
    types, terms = _unpacked(parts)
    if any(term.dtype.kind == "f" for term in terms):
        terms = [checked_arithmetic.sum_in_float64(terms)]
    elif sum(map(checked_arithmetic.largest, terms)) < 2**53:
        terms = [checked_arithmetic.add_up(terms, "the sum of all_reduce")]
    return [parts[0][0], [np.empty(0, dtype) for dtype in types], terms]


def _unpacked(parts: list[Any]) -> tuple[list[np.dtype], list[Array]]:
    """Return the types that the workers gave, and the terms to add. Raise unless they gave one shape."""
    shapes = {tuple(part[0]) for part in parts}
    if len(shapes) > 1:
        raise ArgumentError(f"the workers gave all_reduce arrays of different shapes: {sorted(shapes)}")
    samples: list[Array] = []
    terms: list[Array] = []
    for part in parts:
        is_merged = len(part) == 3
        samples += part[1] if is_merged else part[1:]
        terms += part[2] if is_merged else part[1:]
    return list(dict.fromkeys(sample.dtype for sample in samples)), terms


ALL_REDUCE = Reduction(cut, merge, all_reduce, np.concatenate)
