"""The kernels of ranking: each group's order by score, its NDCG, and LambdaMART's derivatives (Burges, 2010)."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels import elementary
from sparkps.learn.trees.losses.classes import rough_exp

_COUNTED_ROWS = 384  # In a group of up to so many, a row finds its position by counting the better ones.
_LANES = 16  # of a sum, whose order is fixed
_LEAST_GAP = np.float32(0.01)  # which is added to the distance between two scores


class Groups(NamedTuple):
    """A block's rows by group. Within a group they follow their hashes, so ties don't depend on the input's order."""

    bounds: Array  # each group's first position, and then the number of rows
    rows: Array  # by position, the row's number in the block
    gains: Array  # by position; float32


class Ranked(NamedTuple):
    """Room for one value at each position of a block."""

    scores: Array  # float32, less the greatest of their group
    order: Array  # each group's positions, the best first


class _Sorted(NamedTuple):
    """Room for one group's rows in the order of their scores, with a multiple of `_LANES` to spare. All is float32."""

    scores: Array
    powers: Array  # the exponentials of the scores
    gains: Array
    gradients: Array
    hessians: Array
    pulls: Array  # of one row's pairs: the gradient that it gets from each
    curvatures: Array
    lanes: Array


def discounts_for(groups: Groups) -> Array:
    """Return what a gain counts for at each rank that a group has."""
    ranks = np.arange(np.diff(groups.bounds).max(initial=0))
    return (elementary.log(2.0) / elementary.log(ranks + 2.0)).astype(np.float32)


def rank(groups: Groups, margins: Array) -> Ranked:
    """Return the order of each group's rows by their margins."""
    ranked = Ranked(np.empty(len(margins), np.float32), np.empty(len(margins), np.uint32))
    _rank_small_groups(groups, margins, ranked)
    for group in np.flatnonzero(np.diff(groups.bounds) > _COUNTED_ROWS).tolist():
        start, stop = groups.bounds[group : group + 2]
        ranked.order[start:stop] = start + np.argsort(-ranked.scores[start:stop], kind="stable")
    return ranked


def discounted_gains(groups: Groups, ranked: Ranked, discounts: Array, depth: int) -> Array:
    """Return each group's DCG over its first `depth` ranks."""
    totals = np.empty(len(groups.bounds) - 1)
    _sum_gains(groups, ranked.order, discounts, depth, totals)
    return totals


def write_derivatives(groups: Groups, ranked: Ranked, discounts: Array, depth: int, ideals: Array, out: Array) -> None:
    """Write each row's gradient and hessian to `out`, (2, rows), from the pairs with a row of the first `depth` ranks.

    A pair counts for what swapping it would change its group's DCG, as a fraction of `ideals`. Where those are empty,
    all pairs of different gains count alike. A group whose ideal is 0 gets zeros.
    """
    room = _Sorted(*np.zeros((len(_Sorted._fields), len(discounts) + 3 * _LANES), np.float32))
    _write_derivatives(groups, ranked, discounts, depth, ideals, room, out)


@kernel
def _rank_small_groups(groups: Groups, margins: Array, ranked: Ranked) -> None:
    """Write all groups' scores, and the order of the small ones."""
    for group in range(len(groups.bounds) - 1):
        start = groups.bounds[group]
        rows = groups.rows[start : groups.bounds[group + 1]]
        scores = ranked.scores[start : start + len(rows)]
        top = -np.inf
        for i in range(len(rows)):
            top = max(top, margins[rows[i]])
        for i in range(len(rows)):
            scores[i] = margins[rows[i]] - top
        for i in range(len(rows) if len(rows) <= _COUNTED_ROWS else 0):
            score = scores[i]
            position = np.int32(i)
            better = np.int32(0)
            for j in range(len(scores)):
                better = np.int32(better + ((scores[j] > score) | ((scores[j] == score) & (np.int32(j) < position))))
            ranked.order[start + better] = start + i


@kernel
def _sum_gains(groups: Groups, order: Array, discounts: Array, depth: int, totals: Array) -> None:
    for group in range(len(totals)):
        best_first = order[groups.bounds[group] : groups.bounds[group + 1]]
        total = 0.0
        for i in range(min(depth, len(best_first))):
            total += np.float64(groups.gains[best_first[i]]) * discounts[i]
        totals[group] = total


@kernel
def _write_derivatives(
    groups: Groups, ranked: Ranked, discounts: Array, depth: int, ideals: Array, room: _Sorted, out: Array
) -> None:
    by_gain = len(ideals) > 0
    for group in range(len(groups.bounds) - 1):
        best_first = ranked.order[groups.bounds[group] : groups.bounds[group + 1]]
        size = len(best_first)
        ideal = ideals[group] if by_gain else 1.0
        for i in range(size):
            room.scores[i] = ranked.scores[best_first[i]]
            room.gains[i] = groups.gains[best_first[i]] / max(ideal, 1e-30)
        for i in range(size):
            room.powers[i] = rough_exp(room.scores[i])
            room.gradients[i] = 0
            room.hessians[i] = 0
        total = 0.0
        for i in range(min(depth, size - 1) if ideal > 0 else 0):
            total += _add_pairs(room, discounts, i, size, by_gain)
        # A group's pull grows only with the logarithm of its pairs', so that large groups don't drown the others.
        factor = elementary.scalar_log1p(2 * total) / (2 * total * np.log(2.0)) if total > 0 else 0.0
        for i in range(size):
            row = groups.rows[best_first[i]]
            out[0, row] = room.gradients[i] * factor
            out[1, row] = room.hessians[i] * factor


@kernel
def _add_pairs(room: _Sorted, discounts: Array, i: int, size: int, by_gain: bool) -> float:
    """Add the derivatives of the pairs of rank i with the lower ranks. Return the sum of their gradients' sizes."""
    scores, powers, gains = room.scores[i + 1 : size], room.powers[i + 1 :], room.gains[i + 1 :]
    gradients, hessians, lower_discounts = room.gradients[i + 1 :], room.hessians[i + 1 :], discounts[i + 1 :]
    pulls, curvatures = room.pulls, room.curvatures
    score, power, gain, discount = room.scores[i], room.powers[i], room.gains[i], discounts[i]
    least_gap = _LEAST_GAP if room.scores[size - 1] < 0 else np.float32(1)
    for j in range(len(scores)):
        lead = gain - gains[j]
        change = lead * (discount - lower_discounts[j]) if by_gain else np.float32((lead > 0) - np.float32(lead < 0))
        change /= least_gap + (score - scores[j])
        swapped = powers[j] / (power + powers[j])  # the probability that the lower row is the better one
        pulls[j] = -change * (swapped if lead > 0 else np.float32(1) - swapped)
        curvatures[j] = abs(change) * swapped * (np.float32(1) - swapped)
    for j in range(len(scores)):
        gradients[j] -= pulls[j]
    for j in range(len(scores)):
        hessians[j] += curvatures[j]
    lanes = room.lanes
    for lane in range(_LANES):
        pulls[len(scores) + lane] = 0
        curvatures[len(scores) + lane] = 0
    for lane in range(3 * _LANES):
        lanes[lane] = 0
    for first in range(0, len(scores), _LANES):
        for lane in range(_LANES):
            lanes[lane] += pulls[first + lane]
            lanes[_LANES + lane] += curvatures[first + lane]
            lanes[2 * _LANES + lane] += abs(pulls[first + lane])
    total = 0.0
    for lane in range(_LANES):
        room.gradients[i] += lanes[lane]
        room.hessians[i] += lanes[_LANES + lane]
        total += lanes[2 * _LANES + lane]
    return total
