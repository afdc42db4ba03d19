"""Histograms with a cell for every bin, the form in which they travel when few bins are empty.

A grid needs no numbers for its bins. It is cut by slicing, and summed by adding arrays.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.keys import extent
from sparkps.learn.trees import pieces
from sparkps.learn.trees.fixed_point import LIMIT
from sparkps.learn.trees.pieces import HEAD_NODE, HEAD_START, HEAD_STOP, HEAD_TOTALS, Histograms
from sparkps.store.buffers import allocate

_TOO_LARGE = LIMIT + 1  # for int32
_FULL_ENOUGH = 0.7  # entries for each cell, from which a grid is about as small as a list


class Grid(NamedTuple):
    """The histograms of a level's first nodes, over a run of bins."""

    first_bin: int
    largest: int  # No sum has a greater size, unless this is `_TOO_LARGE`.
    totals: Array  # (nodes, 2 or 3)
    sums: Array  # (nodes, bins, 2 or 3): int32, or int64 where that may be too small


def form_of(fields: Sequence[Any]) -> Grid | Histograms:
    """Return the grid or the list that has travelled as these fields."""
    return Grid(*fields) if len(fields) == len(Grid._fields) else Histograms(*fields)


def cut(whole: Grid | Histograms, bounds: Array) -> Sequence[Grid | Histograms]:
    """Return the histograms of the bins from each of `bounds` up to the next, as grids if they are full enough."""
    edges = bounds.tolist()
    if isinstance(whole, Histograms):
        whole = _where_full(whole, edges[0], edges[-1])
    if isinstance(whole, Histograms):
        return pieces.cut(whole, bounds)
    first, largest, totals, sums = whole
    return [Grid(start, largest, totals, sums[:, start - first : stop - first]) for start, stop in pairwise(edges)]


def merged(parts: Sequence[Grid | Histograms]) -> Grid | Histograms:
    """Return the sum of several workers' histograms of the same bins."""
    return _sum_if_alike(parts) or pieces.merged(as_lists(parts))


def as_lists(parts: Sequence[Grid | Histograms]) -> list[Histograms]:
    """Return lists that have the same sum as the parts."""
    total = _sum_if_alike(parts)
    return [_listed(part) if isinstance(part, Grid) else part for part in ([total] if total else parts)]


def zeros(nodes: int, bins: int, columns: int) -> Grid:
    """Return an empty grid of all bins, to be `added` to."""
    return Grid(0, 0, np.zeros((nodes, columns), np.int64), np.zeros((nodes, bins, columns), np.int64))


def added(grid: Grid, histograms: Histograms) -> Grid:
    """Return a grid of int64 with the histograms added to it, in place."""
    heads, bins, sums = histograms
    _fill(heads, bins, sums.ravel(), 0, grid.totals, grid.sums.reshape(len(grid.sums), -1))
    return grid._replace(largest=_TOO_LARGE)


def narrowed(grid: Grid) -> Grid:
    """Return the grid in int32, if its sums fit."""
    largest = int(max(-grid.sums.min(initial=0), grid.sums.max(initial=0)))
    return grid._replace(largest=largest, sums=grid.sums.astype(np.int32)) if largest <= LIMIT else grid


@kernel
def _add_all(sums: Array, cells: Array) -> int:
    """Add to the cells, in a loop that is vectorized. Return the greatest size of a true sum."""
    largest = 0
    for k in range(len(sums)):
        total = np.int64(cells[k]) + sums[k]
        cells[k] = total
        largest = max(largest, abs(total))
    return largest


def _where_full(histograms: Histograms, first_bin: int, stop_bin: int) -> Grid | Histograms:
    """Return exact histograms of these bins as a grid, if they fill most of it. Return others as they are."""
    heads, bins, sums = histograms
    if not len(bins) or sums.itemsize < 4:
        return histograms
    nodes = int(heads[-1, HEAD_NODE]) + 1
    width = stop_bin - first_bin
    shape = nodes, width, sums.shape[1]
    if len(bins) < _FULL_ENOUGH * nodes * width:
        return histograms
    if _is_a_grid(heads, width, len(bins)):
        low, high = extent(sums.ravel())
        return Grid(first_bin, min(max(-low, high), _TOO_LARGE), heads[:, HEAD_TOTALS:], sums.reshape(shape))
    for dtype in (np.int32, np.int64):
        totals = np.zeros((nodes, sums.shape[1]), np.int64)
        cells = np.zeros(shape, dtype)
        largest = _fill(heads, bins, sums.ravel(), first_bin, totals, cells.reshape(nodes, -1))
        if largest <= LIMIT:
            break
    return Grid(first_bin, min(largest, _TOO_LARGE), totals, cells)


@kernel
def _is_a_grid(heads: Array, width: int, entries: int) -> bool:
    """Say whether each node has one histogram, with all `width` bins, and those lie in the order of the nodes."""
    for node in range(len(heads)):
        if heads[node, HEAD_NODE] != node or heads[node, HEAD_START] != node * width:
            return False
    return entries == len(heads) * width


@kernel
def _fill(heads: Array, bins: Array, sums: Array, first_bin: int, totals: Array, cells: Array) -> int:
    """Add the histograms to `totals` and `cells`, and return the greatest size that a true sum has had.

    `sums` are flat, and so is each node's row of `cells`.
    """
    columns = totals.shape[1]
    largest = 0
    for head in heads:
        node = head[HEAD_NODE]
        own = cells[node]
        start = head[HEAD_START]
        stop = head[HEAD_STOP]
        for column in range(columns):
            totals[node, column] += head[HEAD_TOTALS + column]
        if columns * (stop - start) == len(own):  # It lists every bin.
            largest = max(largest, _add_all(sums[columns * start : columns * stop], own))
            continue
        for column in range(np.uint64(columns)):
            for k in range(np.uint64(start), np.uint64(stop)):
                cell = np.uint64(bins[k] - first_bin) * np.uint64(columns) + column
                total = np.int64(own[cell]) + sums[k * np.uint64(columns) + column]
                own[cell] = total
                largest = max(largest, abs(total))
    return largest


def _sum_if_alike(parts: Sequence[Grid | Histograms]) -> Grid | None:
    """Return the parts' sum, if all are grids of one shape. It may overwrite the first."""
    grids = [part for part in parts if isinstance(part, Grid) and part.sums.shape == parts[0].sums.shape]
    if len(grids) < len(parts):
        return None
    first_bin, _, totals, sums = grids[0]
    largest = min(sum(grid.largest for grid in grids), _TOO_LARGE)
    sums = sums.astype(np.int32 if largest <= LIMIT else np.int64, copy=False)
    for grid in grids[1:]:
        sums += grid.sums
        totals = totals + grid.totals
    return Grid(first_bin, largest, totals, sums)


def _listed(grid: Grid) -> Histograms:
    """Return a grid as a list that has all of its bins."""
    nodes, width, columns = grid.sums.shape
    heads = np.empty((nodes, HEAD_TOTALS + columns), np.int64)
    bins = allocate((nodes * width,), pieces.bin_dtype(grid.first_bin + width))
    _list(grid.first_bin, width, np.ascontiguousarray(grid.totals), heads, bins)
    return Histograms(heads, bins, np.ascontiguousarray(grid.sums).reshape(-1, columns))


@kernel
def _list(first_bin: int, width: int, totals: Array, heads: Array, bins: Array) -> None:
    for node in range(len(heads)):
        heads[node, HEAD_NODE] = node
        heads[node, HEAD_START] = node * width
        heads[node, HEAD_STOP] = (node + 1) * width
        for column in range(totals.shape[1]):
            heads[node, HEAD_TOTALS + column] = totals[node, column]
        own = bins[node * width :]
        for b in range(width):
            own[b] = first_bin + b
