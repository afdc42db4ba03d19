"""A shard's work for one level of a tree: sum the workers' histograms, derive their siblings, and search them all.

Sums are int64, so their order doesn't matter. A level takes two kernel calls, however many nodes it has.
The public functions finish the reductions of `exchange`, which describes their pieces and answers.
"""

from typing import Any

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.trees import grids
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.pieces import HEAD_NODE, HEAD_START, HEAD_STOP, HEAD_TOTALS, Histograms, joined
from sparkps.learn.trees.split_records import SplitParams
from sparkps.learn.trees.splitting import Level, OwnedFeatures, SplitFinder


def set_up_shard(memory: dict[str, Any], pieces: list[Any]) -> list[None]:
    """Prepare the shard for a fit. One piece has its `OwnedFeatures`, and all others are empty."""
    memory["features"] = OwnedFeatures(*max(pieces, key=len))
    memory.pop("levels", None)
    return []


def split_root(memory: dict[str, Any], pieces: list[Any]) -> Array:
    """Start a tree, and return the root's split. The request has the `SplitParams`."""
    request, histograms = _unpacked(pieces)
    if "levels" not in memory:
        memory["levels"] = _Levels(memory["features"], columns=histograms[0].sums.shape[1])
    levels: _Levels = memory["levels"]
    return levels.search_root(SplitParams.from_array(request), histograms).view(np.uint8)


def split_level(memory: dict[str, Any], pieces: list[Any]) -> Array:
    """Go one level down, and return its nodes' splits.

    The request lists the children whose histograms the workers built. Each is twice its parent's index in the
    last level, plus 1 if it is on the right.
    """
    built, histograms = _unpacked(pieces)
    levels: _Levels = memory["levels"]
    return levels.search_next(np.array(built), histograms).view(np.uint8)


def _unpacked(pieces: list[Any]) -> tuple[Array, list[Histograms]]:
    """Return the request that the pieces share, and their histograms."""
    return pieces[0][0], grids.as_lists([grids.form_of(piece[1:]) for piece in pieces])


class _Levels:
    """The histograms of a shard's features in the last level. Two levels' arrays take turns, and outlast a tree."""

    _params: SplitParams
    _depth: int

    def __init__(self, owned: OwnedFeatures, columns: int) -> None:
        self._finder = SplitFinder(owned)
        self._first_bin = int(owned.starts[0])
        own_bins = np.arange(owned.starts[-1] - self._first_bin, dtype=np.uint32)
        self._scratch = np.zeros((len(own_bins), columns), np.int64)
        # The root is treated as the left child of this node, which lists every bin and has no rows.
        self._above_root = Level.of(1, own_bins, np.zeros_like(self._scratch))
        self._above_root.spans[0] = 0, len(own_bins)
        self._last = self._allocate(0)
        self._spare = self._allocate(0)

    def search_root(self, params: SplitParams, histograms: list[Histograms]) -> Array:
        self._params = params
        self._depth = 0
        self._descend(self._above_root, np.zeros(1, np.int64), histograms)
        root = self._last._replace(spans=self._last.spans[:1], totals=self._last.totals[:1])
        return self._finder.best_splits(root, params, 0)

    def search_next(self, built: Array, histograms: list[Histograms]) -> Array:
        self._depth += 1
        self._descend(self._last, built, histograms)
        return self._finder.best_splits(self._last, self._params, self._depth)

    def _descend(self, parents: Level, built: Array, histograms: list[Histograms]) -> None:
        """Make the `built` children and their siblings the last level."""
        sent = joined(histograms)
        starts, stops = parents.spans.T
        parent_entries = int((stops - starts).sum())
        # Siblings have at most their parents' bins, and built children at most those that were sent. Each
        # node needs one entry more, to which its empty bins are written.
        needed = parent_entries + min(parent_entries, len(sent.bins)) + 2 * len(built)
        spare = self._spare
        if needed > len(spare.bins):
            spare = self._allocate(needed + needed // 8)
        children = Level.of(2 * len(built), spare.bins, spare.sums)
        _fill_children(parents, built, sent, self._first_bin, self._params.quantized, self._scratch, children)
        self._spare = self._last
        self._last = children

    def _allocate(self, capacity: int) -> Level:
        return Level.of(0, np.empty(capacity, np.uint32), np.empty((capacity, self._scratch.shape[1]), np.int64))


@kernel
def _fill_children(
    parents: Level, built: Array, sent: Histograms, first_bin: int, quantized: int, scratch: Array, children: Level
) -> None:
    """Write the histograms of each built child and its sibling. `scratch` has zeros for each bin from `first_bin`."""
    head = 0
    next_entry = 0
    for i in range(len(built)):
        parent = built[i] >> 1
        side = built[i] & 1
        child = 2 * i + side
        sibling = 2 * i + 1 - side

        first_head = head
        sent_entries = 0
        while head < len(sent.heads) and sent.heads[head, HEAD_NODE] == i:
            sent_entries += _add_histogram(sent, head, first_bin, scratch, children.totals[child])
            head += 1

        parent_entries = parents.spans[parent, 1] - parents.spans[parent, 0]
        sibling_start = next_entry + min(parent_entries, sent_entries) + 1
        child_stop, sibling_stop = _subtract(parents, parent, scratch, children, next_entry, sibling_start)
        children.spans[child, 0] = next_entry
        children.spans[child, 1] = child_stop
        children.spans[sibling, 0] = sibling_start
        children.spans[sibling, 1] = sibling_stop
        for column in range(children.totals.shape[1]):
            children.totals[sibling, column] = parents.totals[parent, column] - children.totals[child, column]
        next_entry = sibling_stop

        if quantized:
            # Rounding may have emptied a parent's bin that the child has rows in, which then stays behind.
            for j in range(first_head, head):
                for k in range(sent.heads[j, HEAD_START], sent.heads[j, HEAD_STOP]):
                    for column in range(scratch.shape[1]):
                        scratch[sent.bins[k] - first_bin, column] = 0


@kernel
def _add_histogram(sent: Histograms, head: int, first_bin: int, scratch: Array, totals: Array) -> int:
    """Add one histogram to `scratch`, and its totals to `totals`. Return its number of entries."""
    heads, bins, sums = sent
    counting = scratch.shape[1] > COUNT
    for column in range(scratch.shape[1]):
        totals[column] += heads[head, HEAD_TOTALS + column]
    start = heads[head, HEAD_START]
    stop = heads[head, HEAD_STOP]
    for k in range(np.uint64(start), np.uint64(stop)):
        b = np.uint64(bins[k] - first_bin)
        scratch[b, GRADIENT] += sums[k, GRADIENT]
        scratch[b, HESSIAN] += sums[k, HESSIAN]
        if counting:
            scratch[b, COUNT] += sums[k, COUNT]
    return stop - start


@kernel
def _subtract(
    parents: Level, parent: int, scratch: Array, children: Level, child_start: int, sibling_start: int
) -> tuple[np.int64, np.int64]:
    """Move a child's sums out of `scratch`, and give its sibling the rest of the parent's. Return where both stop."""
    counting = scratch.shape[1] > COUNT
    bins = children.bins
    sums = children.sums
    child = np.uint64(child_start)
    sibling = np.uint64(sibling_start)
    for k in range(np.uint64(parents.spans[parent, 0]), np.uint64(parents.spans[parent, 1])):
        b = parents.bins[k]
        gradient = scratch[b, GRADIENT]
        hessian = scratch[b, HESSIAN]
        sibling_gradient = parents.sums[k, GRADIENT] - gradient
        sibling_hessian = parents.sums[k, HESSIAN] - hessian
        scratch[b, GRADIENT] = 0
        scratch[b, HESSIAN] = 0
        bins[child] = b
        sums[child, GRADIENT] = gradient
        sums[child, HESSIAN] = hessian
        bins[sibling] = b
        sums[sibling, GRADIENT] = sibling_gradient
        sums[sibling, HESSIAN] = sibling_hessian
        if counting:
            count = scratch[b, COUNT]
            scratch[b, COUNT] = 0
            sums[child, COUNT] = count
            sums[sibling, COUNT] = parents.sums[k, COUNT] - count
        # An empty bin is overwritten by the next one, which saves a branch.
        child += np.uint64((gradient | hessian) != 0)
        sibling += np.uint64((sibling_gradient | sibling_hessian) != 0)
    return np.int64(child), np.int64(sibling)
