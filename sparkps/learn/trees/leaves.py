"""The values of a tree's leaves, and the sums and quantiles over all workers' rows that those come from.

In each block of a worker's rows, a leaf's rows are a span of `rows`, an array of row numbers.
"""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel
from sparkps.learn.trees.binning import from_ordered, ordered
from sparkps.learn.trees.fixed_point import GRADIENT, GRADIENT_SHIFT, HESSIAN, HESSIAN_MASK
from sparkps.learn.trees.split_records import SplitParams

Blocks = SpillList[Array]  # an array for each block


class Leaves(NamedTuple):
    """The leaves of a new tree, which still need their values."""

    gradients: Array  # summed over all workers' in-bag rows
    hessians: Array
    spans: Array  # (blocks, leaves, 2), of this worker's in-bag rows
    params: SplitParams


def newton_steps(leaves: Leaves) -> Array:
    """Return the step that Newton's method takes for each leaf, under the tree's penalties."""
    gradients, hessians, _, params = leaves
    shrunk = np.sign(gradients) * np.maximum(np.abs(gradients) - params.l1, 0)
    curvature = hessians + params.l2
    if params.min_gradient < np.inf:
        # A leaf that passed `min_gradient` but not `min_hessian` has almost no curvature, so without a penalty its
        # step would overshoot.
        curvature = np.where(hessians < params.min_hessian, np.maximum(curvature, 1.0), curvature)
    return np.divide(-shrunk, curvature, out=np.zeros(len(gradients)), where=hessians > 0)


@kernel
def mark(rows: Array, spans: Array, is_leaf: Array, reached: Array) -> None:
    """Write each leaf's number among the nodes to `reached`, for the rows of its span."""
    for node in range(len(spans)):
        if is_leaf[node]:
            part = rows[spans[node, 0] : spans[node, 1]]
            for i in range(len(part)):
                reached[part[i]] = node


@kernel
def add_values(reached: Array, values: Array, margins: Array) -> None:
    """Add to each row's margin the value of the node that it has reached."""
    for i in range(len(margins)):
        margins[i] += values[reached[i]]


def exact_sums(worker: Worker, rows: Blocks, spans: Array, packed: Blocks) -> Array:
    """Return each leaf's fixed-point (gradient, hessian)."""
    totals = np.zeros((spans.shape[1], 2), np.int64)
    for block in zip(rows, spans, packed, strict=True):
        _sum_spans(*block, totals)
    return worker.all_reduce(totals)


@kernel
def _sum_spans(rows: Array, spans: Array, packed: Array, totals: Array) -> None:
    for leaf in range(len(spans)):
        for row in rows[spans[leaf, 0] : spans[leaf, 1]]:
            totals[leaf, GRADIENT] += packed[row] >> GRADIENT_SHIFT
            totals[leaf, HESSIAN] += packed[row] & HESSIAN_MASK


def quantiles(worker: Worker, rows: Blocks, spans: Array, derivatives: Blocks, packed: Blocks, alpha: float) -> Array:
    """Return each leaf's exact quantile of the residuals, weighted by the hessians in `packed`.

    The residuals stand in the place of the first output's gradients. This is a radix selection: each of four exchanges
    finds one byte of the answer's `ordered` code.
    """
    count = spans.shape[1]
    prefixes = np.zeros(count, np.int64)  # the bytes found so far
    wanted = None  # the answer's position, by weight, among the residuals that have those bytes
    for shift in (24, 16, 8, 0):
        counts = np.zeros((count, 256), np.int64)
        for own_rows, own_spans, own, own_packed in zip(rows, spans, derivatives, packed, strict=True):
            _count_bytes(own_rows, own_spans, own[0, GRADIENT], own_packed, prefixes, shift, counts)
        counts = worker.all_reduce(counts)
        running = np.cumsum(counts, axis=1)
        if wanted is None:
            weights = running[:, -1]
            wanted = np.ceil(alpha * weights).astype(np.int64)
            wanted = np.minimum(np.maximum(wanted, 1), weights)
        byte = (running < wanted[:, None]).sum(axis=1)
        wanted -= (running - counts)[np.arange(count), byte]
        prefixes = prefixes << 8 | byte
    return np.where(weights > 0, from_ordered(prefixes.astype(np.uint32)), 0).astype(np.float64)


@kernel
def _count_bytes(
    rows: Array, spans: Array, residuals: Array, packed: Array, prefixes: Array, shift: int, counts: Array
) -> None:
    """Among each span's residuals that start with its prefix, sum the hessians by the byte that follows."""
    for leaf in range(len(spans)):
        for row in rows[spans[leaf, 0] : spans[leaf, 1]]:
            code = np.int64(ordered(residuals[row])) >> shift
            if code >> 8 == prefixes[leaf]:
                counts[leaf, code & 255] += packed[row] & HESSIAN_MASK
