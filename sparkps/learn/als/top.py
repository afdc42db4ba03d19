"""Finding the candidates whose dot products with a query are the greatest, without a matrix of all products.

A product is summed in float32, in the order of its terms, here and in `pair_products`. So a recommendation's score is
the prediction for its pair, to the bit. Of equal scores, the lesser key comes first.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.simd import (
    LANES,
    broadcast,
    horizontal_sum,
    load,
    maximum,
    multiply_add,
    padded,
    store,
    subtract,
)

_QUERIES = 4  # in a tile, whose products are summed in registers
_CANDIDATES = 2 * LANES  # likewise
_CACHED_VALUES = 1 << 16  # of the candidates, which all queries go through before the next ones
_SLACK = 1e-3  # A rounded product may exceed the product of the norms by this fraction.


class Candidates(NamedTuple):
    """Vectors in the layout of the search, the longest first. A search ends where the rest are too short to matter."""

    keys: Array
    norms: Array
    panels: Array  # for each tile's candidates, a row for each dimension

    @staticmethod
    def of(keys: Array, vectors: Array) -> "Candidates":
        """Lay out some float32 vectors."""
        norms = norms_of(vectors)
        order = np.argsort(-norms)
        panels = padded(-(-len(keys) // _CANDIDATES) * vectors.shape[1], _CANDIDATES)
        _lay_out(vectors, order, panels)
        return Candidates(keys[order], norms[order], panels)


class Exclusions(NamedTuple):
    """The keys that each query must not get. Those of query i are `keys[offsets[i] : offsets[i + 1]]`, ascending."""

    offsets: Array
    keys: Array

    @staticmethod
    def of(queries: Array, keys: Array, count: int) -> "Exclusions":
        """Sort pairs of a query's number and a key, for `count` queries."""
        distinct, numbers = np.unique(keys, return_inverse=True)
        pairs = np.sort(queries.astype(np.int64) * len(distinct) + numbers)
        offsets = np.append(0, np.cumsum(np.bincount(queries, minlength=count)))
        return Exclusions(offsets, distinct[pairs % max(1, len(distinct))])


class Search:
    """The best `count` candidates so far for each of some queries, which are float32 vectors."""

    def __init__(self, queries: Array, count: int, exclusions: Exclusions) -> None:
        self._queries = np.ascontiguousarray(queries)
        self._norms = norms_of(queries) * (1 + _SLACK)
        self._exclusions = exclusions
        # Each row is a heap, with its worst first.
        self._scores = np.full((len(queries), count), -np.inf, np.float32)
        self._keys = np.zeros((len(queries), count), np.int64)

    def offer(self, candidates: Candidates) -> None:
        """Consider some further candidates."""
        if self._scores.size:
            tile = padded(_QUERIES, _CANDIDATES)
            _search(self._queries, self._norms, *candidates, *self._exclusions, tile, self._scores, self._keys)

    def result(self) -> tuple[Array, Array, Array]:
        """End the search. Return where each query's results start and end, and all their keys and scores."""
        _sort_heaps(self._scores, self._keys)
        found = self._scores > -np.inf
        return np.append(0, np.cumsum(found.sum(axis=1))), self._keys[found], self._scores[found]


def norms_of(vectors: Array) -> Array:
    """Return the Euclidean length of each row, as float64."""
    squares = np.empty(len(vectors))
    _sum_squares(vectors, squares)
    return np.sqrt(squares)


def pair_products(left: Array, right: Array) -> Array:
    """Return the dot product of each row of one float32 matrix with the same row of another."""
    products = np.empty(len(left), np.float32)
    _pair_products(left, right, products)
    return products


@kernel
def _sum_squares(vectors: Array, squares: Array) -> None:
    for i in range(len(vectors)):
        total = 0.0
        for j in range(vectors.shape[1]):
            total += np.float64(vectors[i, j]) * vectors[i, j]
        squares[i] = total


@kernel
def _pair_products(left: Array, right: Array, products: Array) -> None:
    for i in range(len(left)):
        total = np.float32(0)
        for j in range(left.shape[1]):
            total += left[i, j] * right[i, j]
        products[i] = total


@kernel
def _lay_out(vectors: Array, order: Array, panels: Array) -> None:
    rank = vectors.shape[1]
    for i in range(len(order)):
        for j in range(rank):
            panels[i // _CANDIDATES * rank + j, i % _CANDIDATES] = vectors[order[i], j]


@kernel
def _search(
    queries: Array,
    query_norms: Array,
    keys: Array,
    norms: Array,
    panels: Array,
    excluded_offsets: Array,
    excluded: Array,
    tile: Array,
    best_scores: Array,
    best_keys: Array,
) -> None:
    rank = queries.shape[1]
    last = len(queries) - 1
    stretch = max(1, _CACHED_VALUES // rank // _CANDIDATES) * _CANDIDATES
    for start in range(0, len(keys), stretch):
        for first in range(0, len(queries), _QUERIES):
            rows = (first, min(first + 1, last), min(first + 2, last), min(first + 3, last))
            bars, shortest = _bars(rows, query_norms, best_scores)
            for at in range(start, min(start + stretch, len(keys)), _CANDIDATES):
                if norms[np.uint64(at)] < shortest:
                    break
                if not _multiply(queries, rows, panels, at // _CANDIDATES * rank, bars, tile):
                    continue
                for query in range(first, min(first + _QUERIES, last + 1)):
                    if not _exceeds(tile, query - first, bars[query - first]):
                        continue
                    own = excluded[excluded_offsets[query] : excluded_offsets[query + 1]]
                    _offer(tile[query - first], keys[at : at + _CANDIDATES], own, best_scores[query], best_keys[query])
                bars, shortest = _bars(rows, query_norms, best_scores)


@kernel
def _bars(rows: tuple[int, ...], query_norms: Array, best_scores: Array) -> tuple[tuple[float, ...], float]:
    """Return a score just below the worst that each of a tile's queries keeps, and the least norm that reaches one."""
    shortest = np.inf
    for row in rows:
        worst = best_scores[row, 0]
        shortest = min(shortest, worst / query_norms[row] if worst > 0 else 0.0)
    first, second, third, fourth = rows
    worst_of = best_scores[:, 0]
    return (
        _below(worst_of[first]),
        _below(worst_of[second]),
        _below(worst_of[third]),
        _below(worst_of[fourth]),
    ), shortest


@kernel
def _below(score: float) -> np.float32:
    return np.float32(score - 1e-6 * abs(score) - 1e-30)


@kernel
def _multiply(
    queries: Array, rows: tuple[int, ...], panels: Array, start: int, bars: tuple[float, ...], tile: Array
) -> bool:
    """Say whether any of a tile's products is above its query's bar. If so, write them all to `tile`."""
    first, second, third, fourth = queries[rows[0]], queries[rows[1]], queries[rows[2]], queries[rows[3]]
    a = b = c = d = e = f = g = h = broadcast(0)
    for j in range(queries.shape[1]):
        left = load(panels, start + j, 0)
        right = load(panels, start + j, LANES)
        a, b = multiply_add(broadcast(first[j]), left, a), multiply_add(broadcast(first[j]), right, b)
        c, d = multiply_add(broadcast(second[j]), left, c), multiply_add(broadcast(second[j]), right, d)
        e, f = multiply_add(broadcast(third[j]), left, e), multiply_add(broadcast(third[j]), right, f)
        g, h = multiply_add(broadcast(fourth[j]), left, g), multiply_add(broadcast(fourth[j]), right, h)
    lead = maximum(subtract(maximum(a, b), broadcast(bars[0])), subtract(maximum(c, d), broadcast(bars[1])))
    other = maximum(subtract(maximum(e, f), broadcast(bars[2])), subtract(maximum(g, h), broadcast(bars[3])))
    if horizontal_sum(maximum(maximum(lead, other), broadcast(0))) == 0:
        return False
    for row, (left, right) in enumerate(((a, b), (c, d), (e, f), (g, h))):
        store(tile, row, 0, left)
        store(tile, row, LANES, right)
    return True


@kernel
def _exceeds(tile: Array, row: int, bar: float) -> bool:
    lead = subtract(maximum(load(tile, row, 0), load(tile, row, LANES)), broadcast(bar))
    return bool(horizontal_sum(maximum(lead, broadcast(0))) > 0)


@kernel
def _offer(scores: Array, keys: Array, excluded: Array, best_scores: Array, best_keys: Array) -> None:
    """Put each candidate that is better than a heap's worst in the place of that, unless it is excluded."""
    for i in range(len(keys)):
        if _is_worse(best_scores[0], best_keys[0], scores[i], keys[i]) and not _has(excluded, keys[i]):
            _sift_down(best_scores, best_keys, len(best_keys), scores[i], keys[i])


@kernel
def _is_worse(score: float, key: int, other_score: float, other_key: int) -> bool:
    return score < other_score or (score == other_score and key > other_key)


@kernel
def _has(ascending: Array, key: int) -> bool:
    low = 0
    high = len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < key:
            low = middle + 1
        else:
            high = middle
    return bool(low < len(ascending) and ascending[low] == key)


@kernel
def _sift_down(scores: Array, keys: Array, size: int, score: float, key: int) -> None:
    """Replace the worst in a heap of this size."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(scores[child + 1], keys[child + 1], scores[child], keys[child]):
            child += 1
        if not _is_worse(scores[child], keys[child], score, key):
            break
        scores[at] = scores[child]
        keys[at] = keys[child]
        at = child
    scores[at] = score
    keys[at] = key


@kernel
def _sort_heaps(all_scores: Array, all_keys: Array) -> None:
    """Sort each row, the best first."""
    for row in range(len(all_scores)):
        scores = all_scores[row]
        keys = all_keys[row]
        for size in range(len(scores) - 1, 0, -1):
            score, key = scores[size], keys[size]
            scores[size], keys[size] = scores[0], keys[0]
            _sift_down(scores, keys, size, score, key)
