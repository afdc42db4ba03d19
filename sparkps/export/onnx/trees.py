"""A forest's margins, as one TreeEnsembleRegressor.

That operator has no sets, so a split on categories is a chain of tests for equality. It also rounds its sums to
float32. So each leaf has two targets: a coarse part, whose sums float32 holds exactly, and the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from sparkps.export.onnx.columns import Columns
from sparkps.export.onnx.graph import Tensor
from sparkps.export.onnx.values import Strings, as_matrix
from sparkps.jit import Array
from sparkps.learn.trees.forest import Forest

_COARSE_BITS = 22
_NO_VALUE = -1.0  # which no code equals


class _Tests(NamedTuple):
    """What each of a forest's nodes becomes."""

    columns: Array  # of the operator's matrix
    values: list[Array]  # a threshold, or the codes that take the true branch
    true_is_right: Array


def margins(forest: Forest, columns: Columns) -> Tensor:
    """Return the margins, (rows, outputs)."""
    if not len(forest.used):
        constants = forest.base + np.bincount(
            forest.nodes["tree"] % forest.outputs, forest.nodes["value"], forest.outputs
        )
        return columns.graph.op("Expand", constants, columns.count.then([forest.outputs]))
    parts = _matrix_parts(forest, columns)
    tests = _tests_of(forest, parts)
    first, *others = (part for part, _ in parts.values())
    values = np.where(forest.nodes["feature"] < 0, forest.nodes["value"], 0)
    _, exponent = math.frexp(np.maximum.reduceat(np.abs(values), forest.roots).sum())
    unit = math.ldexp(1.0, exponent - _COARSE_BITS)
    sums = first.then(*others, axis=1).op("TreeEnsembleRegressor", **_attributes(forest, tests, values / unit))
    coarse, rest = (sums.cast(np.float64).columns(np.arange(part, 2 * forest.outputs, 2)) for part in (0, 1))
    return (coarse + rest) * unit + forest.base


# By its first feature or its grouping: some columns of the matrix, and their features
Parts = dict[int | tuple[int, int], tuple[Tensor, list[int]]]


def _matrix_parts(forest: Forest, columns: Columns) -> Parts:
    """Return numbers as the thresholds' type rounds them, and categories as codes. A null has the last code."""

    def rounded(values: Tensor) -> Tensor:
        return values.cast(forest.nodes.dtype["threshold"]).cast(np.float64)

    parts: Parts = {}
    numbers = [feature for feature in forest.used.tolist() if feature not in forest.categories | forest.terms]
    if numbers and columns.vector:
        parts[numbers[0]] = rounded(columns.vector.columns(numbers)), numbers
    elif numbers:
        first, *others = (columns.raw[feature].column() for feature in numbers)
        parts[numbers[0]] = rounded(first.then(*others, axis=1)), numbers
    for position, terms in forest.inputs.terms.items():
        features = forest.used[list(terms.values())].tolist()
        parts[features[0]] = rounded(as_matrix(columns.raw[position], list(terms), columns.count)), features
    for feature, categories in forest.categories.items():
        values = columns.vector.columns(feature) if columns.vector else columns.raw[feature]
        if isinstance(values, Strings):
            codes = values.codes(categories)
        else:
            known = {math.inf: len(categories)} | {value: code for code, value in enumerate(categories)}
            codes = values.is_nan().choose(
                len(categories) + 1, (rounded(values) + 0.0).looked_up(known, len(categories))
            )
        for number in np.unique(forest.nodes["threshold"][forest.nodes["feature"] == feature]).astype(int).tolist():
            bins = codes.rows_in(_bins_of(forest, feature, number)) if number else codes
            parts[feature, number] = bins.cast(np.float64).column(), [feature]
    return parts


def _bins_of(forest: Forest, feature: int, grouping: int) -> Array:
    """Return what the matrix has for each of a feature's codes, under the grouping of this number or under none."""
    if not grouping:
        return np.arange(len(forest.categories[feature]) + 2)
    return np.append(forest.groupings[grouping - 1].astype(np.int16), np.int16(256))


def _tests_of(forest: Forest, parts: Parts) -> _Tests:
    places: dict[int | tuple[int, int], int] = {}
    for key, (_, features) in parts.items():
        for own in [key] if isinstance(key, tuple) else features:
            places[own] = len(places)
    nodes = forest.nodes
    tests = _Tests(np.zeros(len(nodes), np.int64), list(nodes["threshold"][:, None]), np.zeros(len(nodes), bool))
    for index in np.flatnonzero(nodes["feature"] >= 0).tolist():
        node = nodes[index]
        feature = int(node["feature"])
        if feature not in forest.categories:
            tests.columns[index] = places[feature]
            continue
        tests.columns[index] = places[feature, int(node["threshold"])]
        bins = _bins_of(forest, feature, int(node["threshold"]))
        goes_left = np.append(forest.left_codes(node), node["missing_left"])
        left, right = (np.flatnonzero(np.bincount(bins[side])) for side in (goes_left, ~goes_left))
        tests.true_is_right[index] = len(right) < len(left)
        shorter = min(left, right, key=len)
        tests.values[index] = shorter if len(shorter) else np.array([_NO_VALUE])
    return tests


def _attributes(forest: Forest, tests: _Tests, leaf_values: Array) -> dict[str, object]:
    """Return the operator's attributes. Each of the forest's nodes has as many of its nodes as it has tests."""
    nodes = forest.nodes
    lengths = np.array(list(map(len, tests.values)))
    starts = np.cumsum(lengths) - lengths
    roots = forest.roots[nodes["tree"]]
    ids = starts - starts[roots]  # within the tree
    is_leaf = nodes["feature"] < 0
    left = np.where(is_leaf, roots, roots + nodes["left"])
    true = ids[left + tests.true_is_right]
    false = np.where(is_leaf, 0, ids[left + (~is_leaf & ~tests.true_is_right)])
    is_set = np.isin(nodes["feature"], list(forest.categories))

    owner = np.repeat(np.arange(len(nodes)), lengths)
    own_ids = np.arange(len(owner)) - starts[roots[owner]]
    is_last = own_ids == (ids + lengths - 1)[owner]
    leaves = np.flatnonzero(is_leaf)
    coarse = np.rint(leaf_values[leaves])
    return {
        "n_targets": 2 * forest.outputs,
        "nodes_treeids": nodes["tree"][owner].tolist(),
        "nodes_nodeids": own_ids.tolist(),
        "nodes_featureids": tests.columns[owner].tolist(),
        "nodes_modes": np.select([is_leaf, is_set], ["LEAF", "BRANCH_EQ"], "BRANCH_LEQ")[owner].tolist(),
        "nodes_values_as_tensor": numpy_helper.from_array(np.concatenate(tests.values).astype(np.float64)),
        "nodes_truenodeids": true[owner].tolist(),
        "nodes_falsenodeids": np.where(is_last, false[owner], own_ids + 1).tolist(),
        "nodes_missing_value_tracks_true": (nodes["missing_left"] & ~is_leaf & ~is_set)[owner].astype(int).tolist(),
        "target_treeids": nodes["tree"][leaves].repeat(2).tolist(),
        "target_nodeids": ids[leaves].repeat(2).tolist(),
        "target_ids": (2 * (nodes["tree"][leaves, None] % forest.outputs) + [0, 1]).ravel().tolist(),
        "target_weights_as_tensor": numpy_helper.from_array(
            np.column_stack([coarse, leaf_values[leaves] - coarse]).ravel()
        ),
    }
