"""Sending rows down a forest's trees: the form of the nodes that kernels read, and the kernel that predicts."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel

_BLOCK = 256  # rows that go through a tree together
_PADDING = 16  # of a block's columns, so that they fall in different cache sets
_TOP_DEPTH = 4  # down to which each node tests all those rows, in loops that are vectorized
_COMMON_DEPTH = 8  # down to which all those rows go, even those that have reached a leaf


class FlatNodes(NamedTuple):
    """All trees' nodes, with an array for each field. Indices count from the first tree, and a leaf leads to itself."""

    column: Array  # among the used features
    threshold: Array
    missing_right: Array
    left: Array
    value: Array
    set_of: Array  # a row of `sets`, or -1
    sets: Array  # for each split on categories, a bit for each code or group that goes left
    grouping_starts: Array  # for each of those splits, where its grouping starts
    groupings: Array  # end to end; each has the bit of every code. If there are none, a code is its own bit.
    roots: Array  # of each tree
    depths: Array  # of each tree


@kernel
def goes_right(nodes: FlatNodes, node: int, value: float) -> bool:
    """Say whether a number, a category's code or NaN goes to a node's right child."""
    missing = value != value
    if len(nodes.sets) and nodes.set_of[node] >= 0 and not missing:
        split = np.uint32(nodes.set_of[node])
        bit = np.uint8(np.int64(value))
        if len(nodes.groupings):
            bit = nodes.groupings[nodes.grouping_starts[split] + np.uint64(np.int64(value))]
        return not (nodes.sets[split, bit >> 3] >> (bit & 7)) & 1
    return (value > nodes.threshold[node]) | (missing & nodes.missing_right[node])


def add_margins(nodes: FlatNodes, matrix: Array, margins: Array) -> None:
    """Add to `margins`, (rows, outputs), the leaves that the rows of `matrix` reach."""
    columns = np.empty((matrix.shape[1], min(_BLOCK, len(matrix)) + _PADDING), matrix.dtype)
    _add_margins(nodes, matrix, columns, np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32), margins)


@kernel
def _add_margins(
    nodes: FlatNodes, matrix: Array, columns: Array, reached: Array, moving: Array, margins: Array
) -> None:
    """Take a block's rows through each level together, so that their loads overlap, and nothing branches on data."""
    for first in range(0, len(matrix), _BLOCK):
        block = matrix[first : first + _BLOCK]
        for i in range(len(block)):
            for column in range(len(columns)):
                columns[column, i] = block[i, column]
        for tree in range(len(nodes.roots)):
            for i in range(len(block)):
                reached[i] = nodes.roots[tree]
            passed = _pass_top(nodes, tree, columns, reached[: len(block)])
            for _ in range(passed, min(nodes.depths[tree], _COMMON_DEPTH)):
                for i in range(len(block)):
                    node = reached[i]
                    reached[i] = nodes.left[node] + goes_right(nodes, node, block[i, nodes.column[node]])
            if nodes.depths[tree] > _COMMON_DEPTH:
                _finish_paths(nodes, block, reached, moving)
            output = tree % margins.shape[1]
            for i in range(len(block)):
                margins[first + i, output] += nodes.value[reached[i]]


@kernel
def _pass_top(nodes: FlatNodes, tree: int, columns: Array, reached: Array) -> int:
    """Take the rows through a tree's first levels, unless one splits on categories. Return the number of levels."""
    root = nodes.roots[tree]
    end = nodes.roots[tree + 1] if tree + 1 < len(nodes.roots) else len(nodes.left)
    top = range(root, min(end, root + 2**_TOP_DEPTH - 1))  # Nodes are in level order.
    for node in top:
        if nodes.set_of[node] >= 0:
            return 0
    for node in top:
        values = columns[nodes.column[node]]
        own = np.uint32(node)
        to_left = np.uint32(nodes.left[node] - own)  # 0 in a leaf
        threshold = nodes.threshold[node]
        missing_right = nodes.missing_right[node]
        for i in range(len(reached) if to_left else 0):
            is_right = (values[i] > threshold) | (missing_right & (values[i] != values[i]))
            reached[i] += np.uint32(to_left + is_right) * np.uint32(reached[i] == own)
    return _TOP_DEPTH


@kernel
def add_row_margins(nodes: FlatNodes, matrix: Array, margins: Array) -> None:
    """Add to `margins` the leaves that the one row of `matrix` reaches."""
    for tree in range(len(nodes.roots)):
        node = np.uint32(nodes.roots[tree])
        while nodes.left[node] != node:
            node = np.uint32(nodes.left[node] + goes_right(nodes, node, matrix[0, nodes.column[node]]))
        margins[tree % len(margins)] += nodes.value[node]


@kernel
def _finish_paths(nodes: FlatNodes, block: Array, reached: Array, moving: Array) -> None:
    """Take the rows on to their leaves. Each level lists in `moving` the rows that have further to go."""
    count = np.uint64(len(block))
    for i in range(count):
        moving[i] = i
    while count:
        kept = np.uint64(0)
        for k in range(count):
            i = moving[k]
            node = reached[i]
            child = np.uint32(nodes.left[node] + goes_right(nodes, node, block[i, nodes.column[node]]))
            reached[i] = child
            moving[kept] = i
            kept += np.uint64(nodes.left[child] != child)
        count = kept
