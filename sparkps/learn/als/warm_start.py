"""Continuing from a model: what stands for the ratings that it has seen, and how that enters the normal equations.

The old ratings of an id count as `decay · (x − x₀)ᵀ P (x − x₀)`, where x₀ is its old factors, and P is the curvature
`Σ w·yyᵀ + λn·I` of their loss. P itself would be rank/2 times as large as the factors. So a model keeps only n, `Σ w`
and `Σ w·y` for each id, in a row that is called `seen`. With the mean `m = Σ w·y / Σ w`, they give

    P ≈ Σ w · (mmᵀ + ½ (1 − 1/n) · C) + λn·I,

where C is the covariance of y over all ratings. That is exact for an id with one rating. The ½ is there because few
ratings leave most directions free, which C would not.

Implicit feedback also has the term `(x·y)²` for every pair, rated or not. For a pair of old ids it becomes
`decay · (x·y − x₀·y₀)²`, with both sides' current factors; a fixed `Y₀ᵀY₀` in P would let x and y grow together.
It stays as it is for pairs with a new id, and what `decay` takes away goes to the pairs of today's ids.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels.algebra import add_column_products, add_multiple, dot
from sparkps.kernels.keys import owners
from sparkps.learn.als.equations import COUNT, SUM, TARGET, TOTALS, WEIGHT, new_systems
from sparkps.learn.als.factors import ID, Factors
from sparkps.learn.row_source import MemoryRows

SEEN_TOTALS = 2  # A row of `seen` starts with n and Σ w, at COUNT and WEIGHT. Σ w·y follows.
_SPREAD = 0.5
_ROWS_AT_ONCE = 1 << 14


class Moments(NamedTuple):
    """One side's old factors y, summed over all workers."""

    mean: Array  # over the ratings
    covariance: Array  # likewise

    @staticmethod
    def of(worker: Worker, factors: Array, weights: Array) -> "Moments":
        """Sum them, given this worker's old factors and the weights of their ratings. All must make the call."""
        roots = np.sqrt(weights.astype(np.float64))[:, None]
        sums = worker.all_reduce(gram_of(np.hstack([factors * roots, roots])))
        sums = sums / (sums[-1, -1] or 1)
        mean = sums[-1, :-1]
        return Moments(mean, sums[:-1, :-1] - mean[:, None] * mean)


def gram_of(vectors: Array) -> Array:
    """Return `vectors.T @ vectors` as float64, with the same bits on every processor."""
    total = np.zeros((vectors.shape[1], vectors.shape[1]))
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        add_column_products(np.array(vectors[start : start + _ROWS_AT_ONCE], np.float64), 1.0, total)
    return np.tril(total) + np.tril(total, -1).T


def owned_ids(worker: Worker, old: Factors) -> Iterator[tuple[Array, pa.Array | None]]:
    """Yield the keys and strings of the old ids that this worker owns. It reads only the files that may have some."""
    parts = old.rows.parts
    for number in range(old.rows.batch_count):
        if parts:  # Shards and workers both own equal ranges of the keys' hashes.
            shard = parts.files[number].shard
            if (shard + 1) * worker.size < worker.rank * parts.shards:
                continue
            if shard * worker.size > (worker.rank + 1) * parts.shards:
                continue
        rows: MemoryRows = old.rows.batch(number)
        own = owners(rows.keys, worker.size) == worker.rank
        yield rows.keys[own], rows.attributes[ID].filter(pa.array(own)) if old.column.has_strings else None


def seen_of(systems: Array, rank: int) -> Array:
    """Return the rows of `seen` for the ratings in some systems."""
    width = systems.shape[2]
    return np.hstack([systems[:, width + TOTALS, :SEEN_TOTALS], systems[:, width + SUM, :rank]])


class Prior:
    """What the old ratings add to the systems of one side's ids, which are given by their positions in a worker.

    Attributes:
        is_old: Which ids the initial model has.
        factors: Their old factors, and zeros for the others.
        seen: What stands for their old ratings, after the decay.
    """

    def __init__(self, old: Factors, keys: Array, decay: float) -> None:
        self.is_old = old.rows.contains(keys)
        self.factors = old.rows.lookup(keys)
        if old.seen is None:
            self.seen = np.zeros((len(keys), SEEN_TOTALS + old.rows.width), np.float32)
            self.seen[self.is_old, :SEEN_TOTALS] = old.typical
        else:
            self.seen = old.seen.lookup(keys)
        self._has_sums = old.seen is not None
        self._decay = decay

    def moments(self, worker: Worker) -> Moments:
        """Return this side's moments. Every worker must make the call."""
        return Moments.of(worker, self.factors[self.is_old], self.seen[self.is_old, WEIGHT])

    def meet(self, other: Moments, reg: float) -> None:
        """Take the other side's moments, and apply the decay."""
        if not self._has_sums:
            self.seen[:, SEEN_TOTALS:] = self.seen[:, [WEIGHT]] * other.mean
        self.seen *= np.float32(self._decay)
        self._covariance = other.covariance
        self._reg = reg

    def systems(self, positions: Array, gram: Array, cross: Array) -> Array:
        """Return a system for each of some ids. It includes the other side's `pair_terms`."""
        systems = new_systems(len(positions), self.factors.shape[1])
        is_old = self.is_old[positions]
        old = self.factors[positions].astype(np.float64)
        seen = self.seen[positions].astype(np.float64)
        _write_priors(is_old, old, seen, self._covariance, self._reg, gram, cross, systems)
        return systems


@kernel
def _write_priors(
    is_old: Array,
    factors: Array,
    seen: Array,
    covariance: Array,
    reg: float,
    gram: Array,
    cross: Array,
    systems: Array,
) -> None:
    """Add P to the zeros of each old id's matrix, and (P + cross)·x₀ to those of its target. Then add `gram`."""
    for unit in range(len(systems)):
        system = systems[unit]
        count = seen[unit, COUNT]
        weight = seen[unit, WEIGHT]
        sums = seen[unit, SEEN_TOTALS:]
        spread = _SPREAD * weight * (1 - 1 / max(count, 1.0))
        for i in range(len(sums)):
            if is_old[unit]:
                add_multiple(sums[i] / weight if weight > 0 else 0.0, sums, system[i])
                add_multiple(spread, covariance[i], system[i])
                system[i, i] += reg * count
                system[system.shape[1] + TARGET, i] = dot(factors[unit], system[i]) + dot(factors[unit], cross[i])
            add_multiple(1.0, gram[i], system[i])
