"""Training on doubles with the kernels for float32.

Edges are found among the doubles. Each value is then replaced by a code: its bin, less the bin of zero, so
that an absent entry keeps its meaning. Trees grow on the codes, and get their thresholds back at the end.
"""

import numpy as np

from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows, value_at
from sparkps.learn.trees.binning import BinMapper, feature_indices, mapper_of
from sparkps.learn.trees.edges import Edges, first_at_least
from sparkps.learn.trees.forest import node_type


def encode(chunks: SpillList[Rows], edges: Edges) -> tuple[SpillList[Rows], BinMapper]:
    """Empty the chunks. Return their float32 codes, and the mapper that bins those."""
    zero_bins = np.empty(len(edges.features), np.int64)
    _find_zero_bins(edges, zero_bins)
    features = KeyIndex.of(edges.features)

    def coded(chunk: Rows) -> Rows:
        codes = np.zeros(chunk.entries, np.float32)
        _encode(chunk, feature_indices(features, chunk), edges, zero_bins, codes)
        return chunk._replace(values=codes)

    # Each finite edge becomes the code of its own bin.
    edge_codes = np.arange(edges.starts[-1]) - np.repeat(edges.starts[:-1] + zero_bins, np.diff(edges.starts))
    coded_edges = np.where(edges.values < np.inf, edge_codes, np.inf).astype(np.float32)
    return chunks.map(coded), mapper_of(edges.features, edges.starts, coded_edges, edges.categorical)


def with_thresholds(nodes: Array, mapper: BinMapper, edges: Edges) -> Array:
    """Return the nodes with float64 thresholds in place of their codes."""
    nodes = nodes.astype(node_type(np.float64))
    coded = np.isin(nodes["feature"], edges.features[~edges.categorical]) & (nodes["threshold"] < np.inf)
    indices = np.searchsorted(edges.features, nodes["feature"][coded])
    bins = mapper.zero_bins[indices] + nodes["threshold"][coded].astype(np.int64)
    nodes["threshold"][coded] = edges.values[edges.starts[indices] + bins]
    return nodes


@kernel
def _bin_of(edges: Edges, index: int, value: float) -> int:
    """Return the bin of a value that isn't missing."""
    start = edges.starts[index]
    last = edges.starts[index + 1] - 2  # the bin before that for missing values
    found = first_at_least(edges.values, start, last, value)
    if edges.categorical[index] and edges.values[found] != value:
        return last - start
    return found - start


@kernel
def _find_zero_bins(edges: Edges, zero_bins: Array) -> None:
    for index in range(len(zero_bins)):
        zero_bins[index] = _bin_of(edges, index, 0.0)


@kernel
def _encode(rows: Rows, indices: Array, edges: Edges, zero_bins: Array, codes: Array) -> None:
    """Write each entry's code. `indices` are the rows' `feature_indices`."""
    for i in range(len(rows.offsets) - 1):
        start = rows.offsets[i]
        for k in range(start, rows.offsets[i + 1]):
            index = indices[k if len(rows.keys) else k - start]
            value = value_at(rows, k)
            if index >= 0:
                codes[k] = _bin_of(edges, index, value) - zero_bins[index] if value == value else np.nan
