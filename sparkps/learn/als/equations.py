"""The normal equations of ALS: summing them over ratings, and solving them. All of it is in float64.

With the other side's factors y fixed, an id's factors x minimize `Σ (w·(x·y)² − 2t·(x·y) + s) + λn·|x|²` over its
ratings r. So they solve `(Σ w·yyᵀ + λn·I) x = Σ t·y`.

| Feedback | w | t | s | n counts |
|---|---|---|---|---|
| explicit | 1 | r | r² | every rating |
| implicit | α·abs(r) | 1 + w if r > 0, else 0 | t | the positive ratings |

A *system* is a matrix of `width` columns, which is the rank rounded up to whole SIMD vectors. Its first `width` rows
are `Σ w·yyᵀ`, of which only the upper triangle counts. Three more rows follow, so the system of some ratings is the
sum of the systems of their parts.
"""

import math

import numpy as np

from sparkps.jit import Array, kernel, prefetch, prefetch_end
from sparkps.kernels.simd import (
    SHORT_LANES,
    add,
    broadcast_short,
    horizontal_sum,
    load_short,
    multiply,
    multiply_add,
    padded,
    store_short,
    widened,
)

TARGET, SUM, TOTALS = range(3)  # the further rows of a system: Σ t·y, Σ w·y, and the three numbers below
COUNT, WEIGHT, SQUARES = range(3)  # n, Σ w and Σ s
_FURTHER_ROWS = 3
_DEPTH = 48  # ratings whose products are summed in registers
_LEAST_RIDGE = 1e-13  # as a fraction of the trace. It decides among the solutions where regParam is 0.
_TINY = 1e-100
_PATIENCE = 3  # exchanges of whole sets that may bring no progress, in `_solve_nonnegative`


def width_of(rank: int) -> int:
    """Return the number of columns in the systems of this rank."""
    return -(-rank // SHORT_LANES) * SHORT_LANES


def new_systems(count: int, rank: int) -> Array:
    """Return so many systems of zeros."""
    width = width_of(rank)
    return _aligned(count, width + _FURTHER_ROWS, width)


def _aligned(*shape: int, dtype: type = np.float64) -> Array:
    """Return zeros that start at a line of the cache."""
    size = math.prod(shape)
    floats = size * np.dtype(dtype).itemsize // 4
    return padded(1, floats).reshape(-1).view(dtype)[:size].reshape(shape)


class Equations:
    """The kernels for one rank and kind of feedback, with their scratch space. `alpha` is None if that is explicit."""

    def __init__(self, rank: int, reg: float, alpha: float | None, nonnegative: bool) -> None:
        self.rank = rank
        self.width = width_of(rank)
        self._reg = reg
        self._alpha = alpha
        self._nonnegative = nonnegative
        self._panels = _aligned(2, _DEPTH, self.width)
        self._terms = _aligned(2, _DEPTH)
        self._scratch = new_systems(3, rank)
        self._vectors = _aligned(3, self.width)

    def laid_out(self, factors: Array) -> Array:
        """Return a copy of some factors for `accumulate`, in which a row takes as few lines of the cache as it can."""
        rows = _aligned(len(factors), self.width, dtype=np.float32)
        rows[:, : self.rank] = factors
        return rows

    def accumulate(self, offsets: Array, others: Array, ratings: Array, factors: Array, systems: Array) -> None:
        """Write a system for each run of ratings that `offsets` bounds. `factors` come from `laid_out`."""
        is_implicit = self._alpha is not None
        _accumulate(
            offsets, others, ratings, factors, is_implicit, self._alpha or 0.0, self._panels, self._terms, systems
        )

    def solve(self, systems: Array, priors: Array) -> Array:
        """Return the solutions, in `width` columns. `priors` has a system to add to each, or one to add to all."""
        solutions = np.empty((len(systems), self.width))
        solve = _solve_nonnegative if self._nonnegative else _solve
        solve(systems, priors, self.rank, self._reg, self._scratch, self._vectors, solutions)
        return solutions


@kernel
def _add_tile(left: Array, right: Array, depth: int, row: int, column: int, total: Array) -> None:
    """Add `left[:depth].T @ right[:depth]` to the square of `total` that starts at this row and column."""
    width = total.shape[1]
    at = row * width + column
    a = load_short(total, at)
    b = load_short(total, at + width)
    c = load_short(total, at + 2 * width)
    d = load_short(total, at + 3 * width)
    e = load_short(total, at + 4 * width)
    f = load_short(total, at + 5 * width)
    g = load_short(total, at + 6 * width)
    h = load_short(total, at + 7 * width)
    for k in range(depth):
        values = load_short(right, k * width + column)
        factors = left[k, row:]
        a = multiply_add(broadcast_short(factors[0]), values, a)
        b = multiply_add(broadcast_short(factors[1]), values, b)
        c = multiply_add(broadcast_short(factors[2]), values, c)
        d = multiply_add(broadcast_short(factors[3]), values, d)
        e = multiply_add(broadcast_short(factors[4]), values, e)
        f = multiply_add(broadcast_short(factors[5]), values, f)
        g = multiply_add(broadcast_short(factors[6]), values, g)
        h = multiply_add(broadcast_short(factors[7]), values, h)
    store_short(total, at, a)
    store_short(total, at + width, b)
    store_short(total, at + 2 * width, c)
    store_short(total, at + 3 * width, d)
    store_short(total, at + 4 * width, e)
    store_short(total, at + 5 * width, f)
    store_short(total, at + 6 * width, g)
    store_short(total, at + 7 * width, h)


@kernel
def _add_to(array: Array, at: int, values: Array) -> None:
    store_short(array, at, add(load_short(array, at), values))


@kernel
def _accumulate(
    offsets: Array,
    others: Array,
    ratings: Array,
    factors: Array,
    is_implicit: bool,
    alpha: float,
    panels: Array,
    terms: Array,
    systems: Array,
) -> None:
    """Copy some ratings' y to one panel and their w·y to the other, and multiply the two."""
    width = systems.shape[2]
    plain = panels[0]
    weighted = panels[1] if is_implicit else plain
    for unit in range(len(offsets) - 1):
        system = systems[unit]
        for at in range(0, system.size, SHORT_LANES):
            store_short(system, at, broadcast_short(0.0))
        for first in range(offsets[unit], offsets[unit + 1], _DEPTH):
            last = min(first + _DEPTH, offsets[unit + 1])
            _weigh(ratings[first:last], is_implicit, alpha, terms, system[width + TOTALS])
            own = others[first:last]
            for column in range(0, width, SHORT_LANES):
                targets = sums = broadcast_short(0.0)
                for k in range(len(own)):
                    values = widened(load_short(factors, np.int64(own[k]) * width + column))
                    store_short(plain, k * width + column, values)
                    targets = multiply_add(broadcast_short(terms[TARGET, k]), values, targets)
                    if is_implicit:
                        values = multiply(broadcast_short(terms[SUM, k]), values)
                        store_short(weighted, k * width + column, values)
                    sums = add(sums, values)
                _add_to(system, (width + TARGET) * width + column, targets)
                _add_to(system, (width + SUM) * width + column, sums)
            for later in others[last : last + _DEPTH]:
                prefetch(factors, later)
                prefetch_end(factors, later)
            for row in range(0, width, SHORT_LANES):
                for column in range(row, width, SHORT_LANES):
                    _add_tile(plain, weighted, len(own), row, column, system)


@kernel
def _weigh(ratings: Array, is_implicit: bool, alpha: float, terms: Array, totals: Array) -> None:
    """Write each rating's t and w to the rows `TARGET` and `SUM` of `terms`, and add to a system's totals."""
    count = weights = squares = 0.0
    for k in range(len(ratings)):
        rating: float = np.float64(ratings[k])
        weight = alpha * abs(rating) if is_implicit else 1.0
        target = (1.0 + weight) * (rating > 0) if is_implicit else rating
        terms[TARGET, k] = target
        terms[SUM, k] = weight
        count += rating > 0 or not is_implicit
        weights += weight
        squares += target if is_implicit else target * target
    totals[COUNT] += count
    totals[WEIGHT] += weights
    totals[SQUARES] += squares


@kernel
def add_systems(parts: Array, targets: Array, sums: Array) -> None:
    """Add each row of `parts`, which is a flattened system, to the one of `sums` that `targets` gives, in order."""
    for i in range(len(parts)):
        for at in range(0, parts.shape[1], SHORT_LANES):
            _add_to(sums[targets[i]], at, load_short(parts[i], at))


@kernel
def _assemble(system: Array, prior: Array, rank: int, reg: float, total: Array) -> float:
    """Write the sum of two systems and the ridge to `total`. Return the least that a pivot can be."""
    width = total.shape[1]
    for at in range(0, total.size, SHORT_LANES):
        store_short(total, at, add(load_short(system, at), load_short(prior, at)))
    trace = 0.0
    for i in range(rank):
        trace += total[i, i]
    least = _LEAST_RIDGE * trace + _TINY
    ridge = max(reg * system[width + TOTALS, COUNT], least)
    for i in range(rank):
        total[i, i] += ridge
    return least


@kernel
def _eliminate(system: Array, rank: int, least: float, scaled: Array, solution: Array) -> None:
    """Solve a system by its LDLᵀ decomposition, which overwrites it. `scaled` gets −Lᵀ."""
    width = system.shape[1]
    target = width + TARGET
    for first in range(0, rank, SHORT_LANES):
        for column in range(first, width, SHORT_LANES):
            _add_tile(scaled, system, first, first, column, system)
        for i in range(first, min(first + SHORT_LANES, rank)):
            row = np.uint64(i)
            for column in range(first, width, SHORT_LANES):
                values = load_short(system, i * width + column)
                for k in range(first, i):
                    factor = broadcast_short(scaled[np.uint64(k), row])
                    values = multiply_add(factor, load_short(system, k * width + column), values)
                store_short(system, i * width + column, values)
            inverse = 1.0 / max(system[row, row], least)
            remainder = system[target, row]
            solution[row] = remainder * inverse
            for column in range(first, width, SHORT_LANES):
                values = multiply(broadcast_short(-inverse), load_short(system, i * width + column))
                store_short(scaled, i * width + column, values)
                _add_to(system, target * width + column, multiply(broadcast_short(remainder), values))
    for j in range(rank - 1, 0, -1):
        value = solution[np.uint64(j)]
        for i in range(j):
            solution[i] += scaled[i, np.uint64(j)] * value
    for j in range(rank, width):
        solution[j] = 0.0


@kernel
def _solve(
    systems: Array, priors: Array, rank: int, reg: float, scratch: Array, vectors: Array, solutions: Array
) -> None:
    for unit in range(len(systems)):
        least = _assemble(systems[unit], priors[min(unit, len(priors) - 1)], rank, reg, scratch[0])
        _eliminate(scratch[0], rank, least, scratch[1], solutions[unit])


@kernel
def _solve_nonnegative(
    systems: Array, priors: Array, rank: int, reg: float, scratch: Array, vectors: Array, solutions: Array
) -> None:
    """Solve by block principal pivoting (Júdice and Pires, 1994), which ends at the exact solution.

    Each try holds some values at zero, and solves for the others. Values that came out negative are then held, and held
    ones that would rather grow are freed. Where that stops making progress, only the last of them changes sides.
    """
    whole = scratch[2]
    free = vectors[0]  # 1 or 0
    wrong = vectors[1]
    for unit in range(len(systems)):
        solution = solutions[unit]
        least = _assemble(systems[unit], priors[min(unit, len(priors) - 1)], rank, reg, whole)
        for i in range(rank):
            free[i] = 1.0
        fewest = rank + 1
        patience = _PATIENCE
        for _ in range(100 + 10 * rank):  # Rounding could make it go round for ever.
            _restrict(whole, free, rank, scratch[0])
            _eliminate(scratch[0], rank, least, scratch[1], solution)
            count = _mark_wrong(whole, free, solution, rank, wrong)
            if count == 0:
                break
            patience = _PATIENCE if count < fewest else patience - 1
            fewest = min(fewest, count)
            for i in range(rank - 1, -1, -1):
                if wrong[i]:
                    free[i] = 1.0 - free[i]
                    if patience < 0:
                        break
        for i in range(rank):
            if solution[i] <= 0:
                solution[i] = 0.0


@kernel
def _restrict(whole: Array, free: Array, rank: int, system: Array) -> None:
    """Write the system in which the values that aren't `free` are zero."""
    width = system.shape[1]
    for i in range(rank):
        for j in range(i - i % SHORT_LANES, width, SHORT_LANES):
            kept = multiply(broadcast_short(free[i]), load_short(free, j))
            store_short(system, i * width + j, multiply(kept, load_short(whole, i * width + j)))
        system[i, i] = whole[i, i]
        system[width + TARGET, i] = free[i] * whole[width + TARGET, i]


@kernel
def _mark_wrong(whole: Array, free: Array, solution: Array, rank: int, wrong: Array) -> int:
    """Mark the values that break the conditions for a minimum, and return their number."""
    count = 0
    for i in range(rank):
        is_wrong = solution[i] < 0
        if not free[i]:
            target = whole[whole.shape[1] + TARGET, i]
            slope = -target
            for j in range(rank):
                slope += whole[np.uint64(min(i, j)), np.uint64(max(i, j))] * solution[j]
            is_wrong = slope < -1e-10 * abs(target)
        wrong[i] = is_wrong
        count += is_wrong
    return count


@kernel
def summed_loss(systems: Array, solutions: Array) -> float:
    """Return `Σ (w·(x·y)² − 2t·(x·y) + s)` over the ratings of some systems, given their x."""
    width = systems.shape[2]
    loss = 0.0
    for unit in range(len(systems)):
        system = systems[unit]
        solution = solutions[unit]
        total = broadcast_short(0.0)
        for column in range(0, width, SHORT_LANES):
            above = multiply(broadcast_short(-1.0), load_short(system, (width + TARGET) * width + column))
            for i in range(column):
                above = multiply_add(broadcast_short(solution[i]), load_short(system, i * width + column), above)
            both = add(above, above)  # What lies above a square on the diagonal also stands for what lies beside it.
            for i in range(column, column + SHORT_LANES):
                factor = broadcast_short(solution[np.uint64(i)])
                both = multiply_add(factor, load_short(system, i * width + column), both)
            total = multiply_add(both, load_short(solution, column), total)
        loss += horizontal_sum(total) + system[width + TOTALS, SQUARES]
    return loss
