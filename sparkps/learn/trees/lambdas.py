"""The kernels of ranking: each group's order by score, its NDCG, and LambdaMART's derivatives (Burges, 2010)."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels import elementary, simd
from sparkps.kernels.simd import add, divide, maximum, minimum, multiply, subtract
from sparkps.kernels.simd import broadcast_short as each
from sparkps.kernels.simd import load_short as load
from sparkps.kernels.simd import store_short as store
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.losses.classes import rough_exp

_COUNTED_ROWS = 384  # In a group of up to so many, a row finds its position by counting the better ones.
_LOG_TWO = 0.6931471805599453
_HUGE = np.float32(1e30)  # It turns any difference above 0 into at least 1.
# The rows of the *room*, which has a column for each rank of one group. A power is the exponential of a score.
_SCORE, _POWER, _GAIN, _DISCOUNT, _PRESENT, _GRADIENT, _HESSIAN = range(7)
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
    room = simd.padded(_HESSIAN + 1, len(discounts) + simd.SHORT_LANES)
    room[_DISCOUNT, : len(discounts)] = discounts
    _write_derivatives(groups, ranked, depth, ideals, room, out)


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
def _write_derivatives(groups: Groups, ranked: Ranked, depth: int, ideals: Array, room: Array, out: Array) -> None:
    by_gain = len(ideals) > 0
    for group in range(len(groups.bounds) - 1):
        best_first = ranked.order[groups.bounds[group] : groups.bounds[group + 1]]
        size = len(best_first)
        ideal = ideals[group] if by_gain else 1.0
        _sort_into(room, ranked.scores, groups.gains, best_first, 1 / max(ideal, 1e-30))
        least_gap = _LEAST_GAP if room[_SCORE, size - 1] < 0 else np.float32(1)  # Before the first tree, all are tied.
        total = 0.0
        for i in range(min(depth, size - 1) if ideal > 0 else 0):
            total += _add_pairs(room, i, size, least_gap, by_gain)
        # A group's pull grows only with the logarithm of its pairs', so that large groups don't drown the others.
        factor = elementary.scalar_log1p(2 * total) / (2 * total * _LOG_TWO) if total > 0 else 0.0
        for i in range(size):
            row = groups.rows[best_first[i]]
            out[GRADIENT, row] = room[_GRADIENT, i] * factor
            out[HESSIAN, row] = room[_HESSIAN, i] * factor


@kernel
def _sort_into(room: Array, scores: Array, gains: Array, best_first: Array, gain_factor: float) -> None:
    """Write a group's rows to `room` in the order of their ranks, and then absent ones to fill the last vector."""
    size = len(best_first)
    for i in range(size):
        room[_SCORE, i] = scores[best_first[i]]
        room[_GAIN, i] = gains[best_first[i]] * gain_factor
    own_scores, powers, present = room[_SCORE], room[_POWER], room[_PRESENT]
    for i in range(size):
        powers[i] = rough_exp(own_scores[i])
    for i in range(size + simd.SHORT_LANES):
        present[i] = i < size
    room[_GRADIENT, : size + simd.SHORT_LANES] = 0
    room[_HESSIAN, : size + simd.SHORT_LANES] = 0


@kernel
def _add_pairs(room: Array, i: int, size: int, least_gap: float, by_gain: bool) -> float:
    """Add the derivatives of the pairs of rank i with the lower ranks. Return the sum of their gradients' sizes."""
    width = room.shape[1]
    zero, one, huge = each(np.float32(0)), each(np.float32(1)), each(_HUGE)
    score, power, gain = each(room[_SCORE, i]), each(room[_POWER, i]), each(room[_GAIN, i])
    gradient = hessian = total = zero
    for j in range((i + 1) // simd.SHORT_LANES * simd.SHORT_LANES, size, simd.SHORT_LANES):
        lead = subtract(gain, load(room, _GAIN * width + j))
        ahead, behind = maximum(lead, zero), maximum(subtract(zero, lead), zero)
        fall = maximum(subtract(each(room[_DISCOUNT, i]), load(room, _DISCOUNT * width + j)), zero)  # 0 up to rank i
        if not by_gain:
            ahead, behind = minimum(multiply(ahead, huge), one), minimum(multiply(behind, huge), one)
            fall = minimum(multiply(fall, huge), one)
        gap = add(each(least_gap), maximum(subtract(score, load(room, _SCORE * width + j)), zero))
        weight = divide(multiply(fall, load(room, _PRESENT * width + j)), gap)
        lower_power = load(room, _POWER * width + j)
        inverse = divide(one, add(power, lower_power))
        kept, swapped = multiply(power, inverse), multiply(lower_power, inverse)  # the probabilities of the two orders
        up, down = multiply(multiply(weight, ahead), swapped), multiply(multiply(weight, behind), kept)
        curvature = add(multiply(up, kept), multiply(down, swapped))
        store(room, _GRADIENT * width + j, add(load(room, _GRADIENT * width + j), subtract(up, down)))
        store(room, _HESSIAN * width + j, add(load(room, _HESSIAN * width + j), curvature))
        gradient = add(gradient, subtract(down, up))
        hessian = add(hessian, curvature)
        total = add(total, add(up, down))
    room[_GRADIENT, i] += simd.horizontal_sum(gradient)
    room[_HESSIAN, i] += simd.horizontal_sum(hessian)
    return simd.horizontal_sum(total)
