"""Making a tree's leaves obey the monotone constraints exactly.

A tree rises with a feature if, at each split on it, no leaf on the left is above a leaf on the right. The search
prefers such splits, but a loss may give the leaves any values. So those are moved to the nearest that obey, by weighted
squares: from the lowest splits up, the two sides are clipped at the one value that moves them least.
"""

import numpy as np

from sparkps.jit import Array, kernel

_HALVINGS = 50  # of the range in which that value lies


def enforce(nodes: Array, directions: Array, weights: Array, values: Array) -> Array:
    """Return the nearest values for the leaves that obey. `directions` are by node, and the others by leaf."""
    is_leaf = nodes["feature"] < 0
    lefts = nodes["left"].copy()
    spans = np.zeros((len(nodes), 2), np.int64)
    _find_spans(lefts, spans)
    places = spans[is_leaf, 0]
    ordered_weights, ordered_values = np.empty((2, len(values)))
    ordered_weights[places] = weights
    ordered_values[places] = values
    # A threshold of infinity only parts the numbers from the missing values.
    _clip_splits(lefts, directions * (nodes["threshold"] < np.inf), spans, ordered_weights, ordered_values)
    return ordered_values[places]


@kernel
def _find_spans(lefts: Array, spans: Array) -> None:
    """Write where each node's leaves start and stop, among all leaves from left to right."""
    for node in range(len(lefts) - 1, -1, -1):  # Count them first.
        left = lefts[node]
        spans[node, 1] = spans[left, 1] + spans[left + 1, 1] if left else 1
    for node in range(len(lefts)):
        left = lefts[node]
        if left:
            spans[left, 0] = spans[node, 0]
            spans[left, 1] += spans[node, 0]
            spans[left + 1, 0] = spans[left, 1]
            spans[left + 1, 1] = spans[node, 1]


@kernel
def _clip_splits(lefts: Array, directions: Array, spans: Array, weights: Array, values: Array) -> None:
    for node in range(len(lefts) - 1, -1, -1):
        if directions[node]:
            lower = spans[lefts[node] + (directions[node] < 0)]
            upper = spans[lefts[node] + (directions[node] > 0)]
            _clip_sides(range(lower[0], lower[1]), range(upper[0], upper[1]), weights, values)


@kernel
def _clip_sides(lower: range, upper: range, weights: Array, values: Array) -> None:
    """Clip two runs of leaves so that none of the `lower` is above one of the `upper`."""
    low = np.inf
    high = -np.inf
    for leaf in upper:
        low = min(low, values[leaf])
    for leaf in lower:
        high = max(high, values[leaf])
    if high <= low:
        return
    for _ in range(_HALVINGS):
        middle = low / 2 + high / 2
        pull = 0.0  # upwards, of the leaves that would be clipped at `middle`
        for leaf in lower:
            pull += weights[leaf] * max(values[leaf] - middle, 0.0)
        for leaf in upper:
            pull -= weights[leaf] * max(middle - values[leaf], 0.0)
        if pull > 0:
            low = middle
        else:
            high = middle
    for leaf in lower:
        values[leaf] = min(values[leaf], high)
    for leaf in upper:
        values[leaf] = max(values[leaf], high)
