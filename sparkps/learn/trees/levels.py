"""A shard's work for one level of a tree: sum the workers' histograms, derive their siblings, and search them all.

A *level* is the nodes of one exchange, whose depths differ in a tree that grows leaf by leaf. Its request has a row for
each of them, as `node_rules` describes. Sums are int64, so their order doesn't matter. A level takes two kernel calls,
however many nodes it has. The public functions finish the reductions of `exchange`, which describes their pieces.
"""

from typing import Any

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.kernels.keys import resized
from sparkps.learn.trees import grids, node_rules
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.learn.trees.node_rules import BUILT, KEPT, ROLE, SOURCE
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.pieces import HEAD_NODE, HEAD_START, HEAD_STOP, HEAD_TOTALS, Histograms, joined
from sparkps.learn.trees.split_records import Level, SplitParams, read_root_request
from sparkps.learn.trees.splitting import SplitFinder

_HEADROOM = 1.25  # entries that there is room for, for each that is in use after they have been compacted


def set_up_shard(memory: dict[str, Any], pieces: list[Any]) -> list[None]:
    """Prepare the shard for a fit. One piece has its `OwnedFeatures`, and all others are empty."""
    memory["features"] = OwnedFeatures(*max(pieces, key=len))
    memory.pop("levels", None)
    return []


def split_root(memory: dict[str, Any], pieces: list[Any]) -> Array:
    """Start a tree, and return the root's split. The request is a `root_request`."""
    request, histograms = _unpacked(pieces)
    if "levels" not in memory:
        memory["levels"] = _Levels(memory["features"], columns=histograms[0].sums.shape[1])
    levels: _Levels = memory["levels"]
    return levels.search_root(*read_root_request(request), histograms).view(np.uint8)


def split_level(memory: dict[str, Any], pieces: list[Any]) -> Array:
    """Go on to the next level, and return its new nodes' splits."""
    rules, histograms = _unpacked(pieces)
    levels: _Levels = memory["levels"]
    return levels.search_next(np.array(rules), histograms).view(np.uint8)


def _unpacked(pieces: list[Any]) -> tuple[Array, list[Histograms]]:
    """Return the request that the pieces share, and their histograms."""
    return pieces[0][0], grids.as_lists([grids.form_of(piece[1:]) for piece in pieces])


class _Levels:
    """The histograms of a shard's features in the last level. Their entries lie in arrays that outlast a tree.

    A built child's entries go to the end of those in use, and its sibling's overwrite their parent's. So a node that
    waits for a later level is moved only when the arrays are full.
    """

    _params: SplitParams
    _crowding: Array

    def __init__(self, owned: OwnedFeatures, columns: int) -> None:
        self._owned = owned
        self._finder = SplitFinder(owned)
        self._first_bin = int(owned.starts[0])
        self._scratch = np.zeros((owned.starts[-1] - self._first_bin, columns), np.int64)
        self._last = Level.of(0, np.empty(0, np.uint32), np.empty((0, columns), np.int64))
        self._used = 0  # entries

    def search_root(self, params: SplitParams, crowding: Array, histograms: list[Histograms]) -> Array:
        self._params = params
        self._crowding = crowding
        self._used = 0
        return self.search_next(node_rules.of_root(self._owned, params), histograms)

    def search_next(self, rules: Array, histograms: list[Histograms]) -> Array:
        sent = joined(histograms)
        # A built child has at most the entries that were sent, and needs one more, to which its empty bins are written.
        needed = min(len(sent.bins), len(rules) * len(self._scratch)) + len(rules)
        if self._used + needed > len(self._last.bins):
            self._make_room(rules[:, SOURCE], needed)
        level = Level.of(len(rules), self._last.bins, self._last.sums)
        quantized = self._params.quantized
        new, self._used = _fill(self._last, rules, sent, self._first_bin, quantized, self._scratch, self._used, level)
        self._last = level
        return self._finder.best_splits(level, rules[:new], self._params, self._crowding)

    def _make_room(self, sources: Array, needed: int) -> None:
        """Drop all entries but those of the nodes `sources`, and make room for so many more."""
        last = self._last
        nodes = np.unique(sources[sources >= 0])
        self._used = _compact(last, nodes[last.spans[nodes, 0].argsort()])
        capacity = int(_HEADROOM * (self._used + needed))
        if capacity > len(last.bins):
            bins, sums = (resized(entries[: self._used], capacity) for entries in (last.bins, last.sums))
            self._last = last._replace(bins=bins, sums=sums)


@kernel
def _compact(level: Level, nodes: Array) -> int:
    """Move the entries of `nodes`, which are in the order of their spans, to the front. Return how many there are."""
    used = 0
    for node in nodes:
        start = level.spans[node, 0]
        size = level.spans[node, 1] - start
        if used < start:
            for k in range(size):
                level.bins[used + k] = level.bins[start + k]
                for column in range(level.sums.shape[1]):
                    level.sums[used + k, column] = level.sums[start + k, column]
        level.spans[node, 0] = used
        used += size
        level.spans[node, 1] = used
    return used


@kernel
def _fill(
    last: Level, rules: Array, sent: Histograms, first_bin: int, quantized: int, scratch: Array, used: int, level: Level
) -> tuple[int, int]:
    """Write the level's histograms. Return how many of its nodes are new, and how many entries are then `used`.

    `scratch` has zeros for each bin from `first_bin`.
    """
    head = built = kept = 0
    for node in range(len(rules)):
        source = rules[node, SOURCE]
        if rules[node, ROLE] == KEPT:
            _take_over(last, source, level, node)
            kept += 1
        if rules[node, ROLE] != BUILT:
            continue

        first_head = head
        while head < len(sent.heads) and sent.heads[head, HEAD_NODE] == built:
            _add_histogram(sent, head, first_bin, scratch, level.totals[node])
            head += 1
        built += 1
        level.spans[node, 0] = used
        if source < 0:
            _move_all(scratch, level, node)
        else:
            _take_over(last, source, level, node ^ 1)
            _subtract(scratch, level, node, node ^ 1)
        used = level.spans[node, 1]

        if quantized:
            # Rounding may have emptied a parent's bin that the child has rows in, which then stays behind.
            for j in range(first_head, head):
                for k in range(sent.heads[j, HEAD_START], sent.heads[j, HEAD_STOP]):
                    for column in range(scratch.shape[1]):
                        scratch[sent.bins[k] - first_bin, column] = 0
    return len(rules) - kept, used


@kernel
def _take_over(last: Level, source: int, level: Level, node: int) -> None:
    """Give a node the entries and the totals of the last level's node `source`."""
    for end in range(2):
        level.spans[node, end] = last.spans[source, end]
    for column in range(level.totals.shape[1]):
        level.totals[node, column] = last.totals[source, column]


@kernel
def _add_histogram(sent: Histograms, head: int, first_bin: int, scratch: Array, totals: Array) -> None:
    """Add one histogram to `scratch`, and its totals to `totals`."""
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


@kernel
def _move_all(scratch: Array, level: Level, node: int) -> None:
    """Move the sums out of `scratch`, to the entries from a node's start on."""
    entry = level.spans[node, 0]
    for b in range(len(scratch)):
        filled = (scratch[b, GRADIENT] | scratch[b, HESSIAN]) != 0
        level.bins[entry] = b
        for column in range(scratch.shape[1]):
            level.sums[entry, column] = scratch[b, column]
            scratch[b, column] = 0
        entry += filled
    level.spans[node, 1] = entry


@kernel
def _subtract(scratch: Array, level: Level, child_node: int, sibling_node: int) -> None:
    """Move a child's sums out of `scratch`, and take them from its sibling, which so far has their parent's."""
    spans, totals, bins, sums = level
    counting = scratch.shape[1] > COUNT
    child = np.uint64(spans[child_node, 0])
    sibling = np.uint64(spans[sibling_node, 0])
    for k in range(sibling, np.uint64(spans[sibling_node, 1])):
        b = bins[k]
        gradient = scratch[b, GRADIENT]
        hessian = scratch[b, HESSIAN]
        sibling_gradient = sums[k, GRADIENT] - gradient
        sibling_hessian = sums[k, HESSIAN] - hessian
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
            sums[sibling, COUNT] = sums[k, COUNT] - count
        # An empty bin is overwritten by the next one, which saves a branch.
        child += np.uint64((gradient | hessian) != 0)
        sibling += np.uint64((sibling_gradient | sibling_hessian) != 0)
    spans[child_node, 1] = child
    spans[sibling_node, 1] = sibling
    for column in range(totals.shape[1]):
        totals[sibling_node, column] -= totals[child_node, column]
