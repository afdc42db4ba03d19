"""The shards' half of L-BFGS: functions of a `KeyRoute`, which hold the point, the gradient and the history.

No vector is ever whole in one place. Shards return dot products, and workers answer with the weights of the
next direction (Chen, Wang and Zhou, 2014). Keys fall into buckets, each of which has its own sums, so the
number of shards changes no bit. A coefficient is its `scale` times a coordinate, which evens out the
curvatures.

An iteration writes only the trial point and a spare pair of the history. So the last committed iteration is
always whole, and these vectors can be persistent state, which outlasts a recovery.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.key_route import KEYS
from sparkps.errors import DataError
from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import dot
from sparkps.kernels.keys import KeyIndex, bucket_count, owners
from sparkps.learn.linear import remembering
from sparkps.learn.linear.batches import MOMENT_COLUMNS, SQUARES
from sparkps.learn.linear.problem import Problem
from sparkps.store.collectives import Reduction
from sparkps.store.functions import unpack

# The columns of `absorb`'s sums. From DOTS on, there are two for each row of the history.
PENALTY, DESCENT, SQUARED_NORM, DOTS = range(4)
_BLOCK = 1024  # coordinates that are handled together, within the cache


class _State(NamedTuple):
    """A shard's flat vectors. Of two points and two gradients, workers name the current one. The other is on trial."""

    bounds: Array  # of the buckets that have keys
    scale: Array
    l1: Array
    l2: Array
    points: Array
    gradients: Array
    lower: Array  # the coordinates' bounds, or empty arrays if none has any
    upper: Array
    precision: Array  # which holds each coordinate to its anchor; both are empty unless the fit continues from a model
    anchors: Array


def begin(memory: dict[str, Any], sums: Array, argument: list[Any]) -> Array:
    """Take the keys' moments, and any first values and `recalled` rows. Return the shard's number of coefficients."""
    packed, shards = argument
    problem: Problem = unpack(packed)
    columns = problem.model_spec.columns
    keys = memory[KEYS]
    moments, start, recalled = np.hsplit(sums, [MOMENT_COLUMNS, MOMENT_COLUMNS + columns])
    if not start.shape[1]:
        start = np.zeros((len(keys), columns))
    sizes = np.bincount(owners(keys, bucket_count(shards)))
    bounds = np.append(0, np.cumsum(sizes[sizes > 0]))
    state = _first_state(problem, keys, moments, start, recalled, bounds * columns)
    memory.update(state=state, weight=problem.weight, columns=columns)
    return np.array([start.size])


def _first_state(problem: Problem, keys: Array, moments: Array, start: Array, recalled: Array, bounds: Array) -> _State:
    """Return the state at the coefficients `start`, in coordinates along which the curvature is about 1."""
    terms = remembering.terms_of(problem, keys, moments, recalled) if problem.remembered else None
    ridge = terms.ridge if terms else problem.ridge_by_column(keys, moments)
    scales = problem.scales(keys, moments)
    of_loss = problem.model_spec.loss.greatest_curvature * moments[:, SQUARES] / scales**2 / problem.weight
    curvature = problem.unusual.curvatures.at(keys, of_loss)[:, None] + (terms.stiffness if terms else ridge)
    scale = 1 / np.sqrt(np.where(curvature > 0, curvature, 1.0))
    lower = upper = np.empty(0)
    if limits := _limits(problem, keys, start):
        start = np.clip(start, *limits)
        lower, upper = ((limit / scale).ravel() for limit in limits)
    points = np.stack([start / scale] * 2).reshape(2, -1)
    scale[problem.fixed(keys, moments) & ~start.any(axis=1)] = 0  # A scale of 0 would also lose a first value.
    l1 = np.zeros(scale.shape)
    if problem.l1.any():
        l1 = terms.l1[:, None] * scale if terms else problem.units(keys, moments)[:, None] * scale * problem.l1
    l2 = ridge * scale**2
    held = ((terms.precision * scale**2).ravel(), points[0].copy()) if terms else (np.empty(0), np.empty(0))
    return _State(bounds, scale.ravel(), l1.ravel(), l2.ravel(), points, np.zeros(points.shape), lower, upper, *held)


def _limits(problem: Problem, keys: Array, start: Array) -> tuple[Array, Array] | None:
    """Return the least and the greatest coefficients, if any has a bound. A key that no row has stays at its start."""
    limits = None if problem.box is None else problem.limits(keys)
    if not (problem.remembered and len(problem.remembered.absent)):
        return limits
    lower, upper = limits or (-np.inf, np.inf)
    absent = np.isin(keys, problem.remembered.absent)[:, None]
    return np.where(absent, start, lower), np.where(absent, start, upper)


def _to_every_shard(value: Any, bounds: Sequence[int]) -> list[Any]:
    return [value] * (len(bounds) - 1)


def allocate(memory: Any, parts: list[Any]) -> None:
    """Make the history, in which row 2i is a step, and row 2i + 1 its change of the gradient. Resume, if asked to."""
    rows, resume, keeps_best = parts[0]
    state = memory["state"]
    keys = memory[KEYS]
    memory["pairs"] = np.zeros((rows, len(state.scale)), np.float32)
    vectors = {"points": state.points, "gradients": state.gradients, "pairs": memory["pairs"]}
    if keeps_best:
        vectors["best"] = memory["best"] = np.zeros((1, len(state.scale)))
    # Persistent state has a row for each key, so these are views with the keys on their first axis.
    shape = (len(keys), memory["columns"])
    by_key = {name: array.reshape(len(array), *shape).swapaxes(0, 1) for name, array in vectors.items()}
    if resume and len(keys):
        index = KeyIndex(len(keys))
        index.add(keys)
        indices = index.find(memory.persistent["keys"])
        if len(indices) != len(keys) or (indices < 0).any():
            raise DataError("the rows have changed since the fit began; cache or checkpoint the DataFrame")
        for name, array in by_key.items():
            array[indices] = memory.persistent[name]
    memory.persistent.update(keys=keys, **by_key)


ALLOCATE = Reduction(_to_every_shard, itemgetter(0), allocate, itemgetter(0), any_order=True)


def keep(memory: dict[str, Any], parts: list[Any]) -> None:
    """Keep the coefficients at one of the two points as the best."""
    memory["best"][0] = coefficients(memory, parts[0]).ravel()


KEEP = Reduction(_to_every_shard, itemgetter(0), keep, itemgetter(0), any_order=True)


def coefficients(memory: dict[str, Any], point: int | None) -> Array:
    """Return the coefficients at one of the two points, or without a `point`, those that `keep` has kept."""
    state = memory["state"]
    values = memory["best"][0] if point is None else state.points[point] * state.scale
    return values.reshape(-1, memory["columns"])


def propose(memory: dict[str, Any], step: list[Any]) -> Array:
    """Move the trial point along a sum of the gradient and the history. Return the coefficients there."""
    current, of_gradient, of_history = step
    state = memory["state"]
    values = np.empty(len(state.scale))
    _propose(state, memory["pairs"], current, float(of_gradient), np.array(of_history), np.empty(_BLOCK), values)
    return values.reshape(-1, memory["columns"])


def absorb(memory: dict[str, Any], total: Array, where: list[int]) -> Array:
    """Take the summed gradient at the trial point, and write the pair that leads there into the history's `slot`.

    Return each bucket's sums: the penalty, the step times the old gradient, the new gradient's squared norm, and each
    of the first `used` rows of the history times the new gradient and times its change.
    """
    current, slot, used = where
    state = memory["state"]
    pairs = memory["pairs"]
    sums = np.zeros((len(state.bounds) - 1, DOTS + 2 * len(pairs)))
    _absorb(state, pairs, current, slot, used, total.ravel(), memory["weight"], np.empty(_BLOCK), sums)
    return sums


@kernel
def _steepest(point: float, gradient: float, l1: float) -> float:
    """Return the gradient with the L1 penalty. At zero, that is the subgradient of least size."""
    if point == 0:
        return gradient - min(max(gradient, -l1), l1)
    return gradient + l1 if point > 0 else gradient - l1


@kernel
def _is_held(state: _State, j: np.uint64, point: float, gradient: float) -> bool:
    """Say whether coordinate j is at one of its bounds, against which the gradient presses it."""
    if not len(state.lower):
        return False
    return bool((point <= state.lower[j] and gradient >= 0) or (point >= state.upper[j] and gradient <= 0))


@kernel
def _propose(
    state: _State, pairs: Array, current: int, of_gradient: float, of_history: Array, moves: Array, values: Array
) -> None:
    """Set the trial point, and write its coefficients to `values`. `moves` is scratch for a block."""
    for first in range(0, len(values), _BLOCK):
        last = min(first + _BLOCK, len(values))
        for j in range(last - first):
            moves[j] = 0
        for h in range(len(pairs)):
            row = pairs[h, first:last]
            weight = of_history[h]
            if weight != 0:
                for j in range(len(row)):
                    moves[j] += weight * row[j]
        for j in range(np.uint64(first), np.uint64(last)):
            point = state.points[current, j]
            l1 = state.l1[j]
            slope = _steepest(point, state.gradients[current, j], l1)
            trial = point + moves[j - np.uint64(first)] + of_gradient * slope
            # OWL-QN (Andrew and Gao, 2007): a coordinate stops at zero, and leaves it only downhill.
            if l1 > 0 and trial * (point if point != 0 else -slope) <= 0:
                trial = 0.0
            if len(state.lower):  # Likewise it stops at a bound.
                held = _is_held(state, j, point, slope)
                trial = point if held else min(max(trial, state.lower[j]), state.upper[j])
            state.points[1 - current, j] = trial
            values[j] = trial * state.scale[j]


@kernel
def _absorb(
    state: _State,
    pairs: Array,
    current: int,
    slot: int,
    used: int,
    total: Array,
    weight: float,
    slopes: Array,
    sums: Array,
) -> None:
    """Do the work of `absorb`, given the `total` of the workers' gradients. `slopes` is scratch for a block."""
    trial = 1 - current
    for bucket in range(len(sums)):
        for first in range(state.bounds[bucket], state.bounds[bucket + 1], _BLOCK):
            last = min(first + _BLOCK, state.bounds[bucket + 1])
            penalty = descent = norm = 0.0
            for j in range(np.uint64(first), np.uint64(last)):
                old = state.points[current, j]
                new = state.points[trial, j]
                l1 = state.l1[j]
                before = state.gradients[current, j]
                gradient = state.scale[j] / weight * total[j] + state.l2[j] * new
                if len(state.precision):
                    pull = state.precision[j] * (new - state.anchors[j])
                    gradient += pull
                    penalty += 0.5 * pull * (new - state.anchors[j])
                at_bound = _is_held(state, j, new, gradient)
                slope = 0.0 if at_bound else _steepest(new, gradient, l1)
                state.gradients[trial, j] = gradient
                slopes[j - np.uint64(first)] = slope
                held = old == new and (at_bound or (l1 > 0 and new == 0))
                pairs[2 * slot, j] = new - old
                pairs[2 * slot + 1, j] = 0.0 if held else gradient - before
                penalty += l1 * abs(new) + 0.5 * state.l2[j] * new * new
                descent += (new - old) * _steepest(old, before, l1)
                norm += slope * slope
            sums[bucket, PENALTY] += penalty
            sums[bucket, DESCENT] += descent
            sums[bucket, SQUARED_NORM] += norm
            for h in range(used):
                row = pairs[h, first:last]
                sums[bucket, DOTS + 2 * h] += dot(row, slopes)
                sums[bucket, DOTS + 2 * h + 1] += dot(row, pairs[2 * slot + 1, first:last])
