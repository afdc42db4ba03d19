"""Trained trees, and their predictions."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array, kernel
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import read_chunk
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.predictor import Scorer
from sparkps.learn.trees import codes, shap, traversal
from sparkps.learn.trees.losses import IDENTITY, LINKS, LinkFunction
from sparkps.learn.trees.traversal import FlatNodes

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_SET_BYTES = 32  # a bit for each of 256 codes or groups
_GROUPINGS = "groupings"  # the name of their table, and among a saved model's additions
_BLOCK_CELLS = 1 << 20  # that are scored at once


def node_type(threshold: type[np.floating[Any]]) -> np.dtype[np.void]:
    """Return the type of a node whose threshold is float32, or float64 in a model of precise features.

    All trees' nodes lie in one array, each tree in level order. A row goes left if its value, in the
    threshold's type, is at most `threshold`; on a categorical feature, if its category's bit of `left_set`
    is on; and if it is missing, as `missing_left` says.

    On a categorical feature, a `threshold` above 0 is the number of one of the forest's groupings, counted from 1.
    That has the bit of each code. Otherwise a code is its own bit.
    """
    fields = [
        ("tree", np.int32),
        ("feature", np.int32),  # -1 in a leaf
        ("threshold", threshold),
        ("missing_left", np.bool_),
        ("left", np.int32),  # the left child's index in its tree; the right child follows it
        ("value", np.float64),  # what the node adds to the margin if it is a leaf
        ("gain", np.float64),
        ("cover", np.float64),  # the sum of its training rows' hessians
        ("left_set", np.uint8, _SET_BYTES),
    ]
    return np.dtype(fields)


NODE = node_type(np.float32)
# by feature: the values with a code of their own. Any other has the next code.
Categories = dict[int, list[Any]]


class Forest(Scorer):
    """Boosted trees. Each output starts at its `base`, and tree t adds to the output t mod `outputs`."""

    kind = "trees"
    known_additions = ChainMap[str, Any](LINKS, {_GROUPINGS: None}).keys()  # It follows the links that are registered.

    def __init__(
        self,
        nodes: Array,
        base: Array,
        categories: Categories,
        link: LinkFunction = IDENTITY,
        groupings: Sequence[Array] = (),
    ) -> None:
        self.nodes = nodes
        self.base = base
        self.categories = categories
        self.link = link
        self.groupings = groupings
        self.outputs = len(base)
        self.roots = np.flatnonzero(np.diff(nodes["tree"], prepend=-1))
        self.used = np.unique(nodes["feature"][nodes["feature"] >= 0]).astype(np.int64)  # features, ascending
        self._lookups: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.nodes, self.base, self.categories, self.link, self.groupings)

    def with_nodes(self, nodes: Array, base: Array) -> "Forest":
        """Return a forest without a link, of some of these trees or of other values. Its trees count from 0."""
        used = set(nodes["feature"].tolist())
        categories = {feature: values for feature, values in self.categories.items() if feature in used}
        return Forest(nodes, base, categories, IDENTITY, self.groupings)

    def left_codes(self, node: np.void) -> Array:
        """Return which codes a split on a categorical feature sends left. The last is that of all other values."""
        goes_left = np.unpackbits(node["left_set"], bitorder="little").astype(bool)
        if node["threshold"]:
            return goes_left[self.groupings[int(node["threshold"]) - 1]]
        return goes_left[: len(self.categories[node["feature"]]) + 1]

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        """Return the sums of the rows' leaves and the base."""
        margins = np.tile(self.base, (batch.num_rows, 1))
        for first, matrix in self._matrices(batch, features):
            traversal.add_margins(self._flat_nodes, matrix, margins[first : first + len(matrix)])
        return margins

    def inverse_link(self, margins: Array) -> Array:
        """Return a regression's predictions, by the link of the loss that it was trained with."""
        return self.link.inverse(margins)

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        """Return the rows' SHAP values, which add up to their margins."""
        from scipy import sparse

        per_output = (features.width or 0) + 1
        first_columns = per_output * np.arange(self.outputs)
        used_and_bias = np.append(self.used, per_output - 1)
        columns = (first_columns[:, None] + used_and_bias).reshape(-1)
        covers = self.nodes["cover"].copy()
        blocks = []
        for _, matrix in self._matrices(batch, features):
            values = shap.contributions(self._flat_nodes, covers, matrix, len(self.used), self.base)
            block = sparse.csr_matrix(values.reshape(len(matrix), -1))
            shape = (len(matrix), self.outputs * per_output)
            blocks.append(sparse.csr_matrix((block.data, columns[block.indices], block.indptr), shape))
        return sparse.vstack(blocks, "csr")

    def additions(self) -> list[str]:
        """Return names for any link and any groupings, so that a reader that would ignore them refuses the model."""
        link = [] if self.link == IDENTITY else [self.link.name]
        return [*link, _GROUPINGS] if self.groupings else link

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the base, the categories and any link as JSON, the table "nodes", and any groupings."""
        columns = {name: self.nodes[name] for name in NODE.names or () if name != "left_set"}
        sets = pa.py_buffer(self.nodes["left_set"].tobytes())
        columns["left_set"] = pa.Array.from_buffers(pa.binary(_SET_BYTES), len(self.nodes), [None, sets])
        categories = [[feature, list(map(str, values))] for feature, values in self.categories.items()]
        numeric = [feature for feature, values in self.categories.items() if _are_numbers(values)]
        fields = {"base": self.base.tolist(), "categories": categories, "numericCategories": numeric}
        if self.link != IDENTITY:
            fields["link"] = self.link.name
        tables = {"nodes": pa.table(columns)}
        if self.groupings:
            bits = pa.array([grouping.tobytes() for grouping in self.groupings], pa.large_binary())
            tables[_GROUPINGS] = pa.table({"bits": bits})
        return fields, tables

    @classmethod
    def from_tables(cls, fields: dict[str, Any], tables: dict[str, pa.Table]) -> "Forest":
        """Return the forest that `to_tables` described."""
        table = tables["nodes"]
        nodes = np.zeros(len(table), node_type(table["threshold"].type.to_pandas_dtype()))
        for name in NODE.names or ():
            column = table[name].to_numpy()
            if name == "left_set":
                column = np.frombuffer(b"".join(column), np.uint8).reshape(-1, _SET_BYTES)
            nodes[name] = column
        categories: Categories = {}
        for feature, values in fields["categories"]:
            categories[feature] = list(map(float, values)) if feature in fields["numericCategories"] else values
        link = LINKS[fields["link"]] if "link" in fields else IDENTITY
        saved = tables[_GROUPINGS]["bits"].to_pylist() if _GROUPINGS in tables else []
        groupings = [np.frombuffer(bits, np.uint8) for bits in saved]
        return cls(nodes, np.array(fields["base"], np.float64), categories, link, groupings)

    @cached_property
    def _flat_nodes(self) -> FlatNodes:
        nodes = self.nodes
        inner = nodes["feature"] >= 0
        left = np.where(inner, nodes["left"] + self.roots[nodes["tree"]], np.arange(len(nodes)))
        categorical = np.isin(nodes["feature"], list(self.categories))
        groupings, grouping_starts = self._joined_groupings(nodes["threshold"][categorical].astype(np.int64))
        return FlatNodes(
            column=np.where(inner, np.searchsorted(self.used, nodes["feature"]), 0).astype(np.uint32),
            threshold=np.where(inner, nodes["threshold"], np.inf).astype(nodes.dtype["threshold"]),
            missing_right=inner & ~nodes["missing_left"],
            left=left.astype(np.uint32),
            value=nodes["value"].copy(),
            set_of=np.where(categorical, np.cumsum(categorical) - 1, -1).astype(np.int32),
            sets=np.ascontiguousarray(nodes["left_set"][categorical]),
            grouping_starts=grouping_starts,
            groupings=groupings,
            roots=self.roots,
            depths=self._depths(inner, left),
        )

    def _joined_groupings(self, numbers: Array) -> tuple[Array, Array]:
        """Return the groupings of these numbers end to end, and where each starts. In number 0, a code is its bit."""
        if not numbers.any():
            return np.empty(0, np.uint8), np.empty(0, np.uint64)
        distinct, places = np.unique(numbers, return_inverse=True)
        own_bits = np.arange(8 * _SET_BYTES, dtype=np.uint8)
        groupings = [self.groupings[number - 1] if number else own_bits for number in distinct.tolist()]
        starts = np.cumsum([0, *map(len, groupings)]).astype(np.uint64)
        return np.concatenate(groupings), starts[places]

    def _depths(self, inner: Array, left: Array) -> Array:
        """Return each tree's depth, given which nodes are `inner` and the index of their `left` children."""
        depths = np.zeros(len(self.roots), np.int64)
        level = self.roots[inner[self.roots]]
        while len(level):
            depths[np.unique(self.nodes["tree"][level])] += 1
            children = np.concatenate([left[level], left[level] + 1])
            level = children[inner[children]]
        return depths

    @cached_property
    def _used_index(self) -> KeyIndex:
        index = KeyIndex(len(self.used))
        index.add(self.used)
        return index

    def _lookup(self, feature: int, is_text: bool) -> Any:
        """Return what finds a categorical feature's codes: an index of its strings, or an array of its numbers."""
        if feature not in self._lookups:
            values = self.categories[feature]
            dtype = self.nodes.dtype["threshold"]
            self._lookups[feature] = codes.index_of_strings(values) if is_text else np.array(values, dtype)
        return self._lookups[feature]

    def _matrices(self, batch: pa.RecordBatch, features: Features) -> Iterator[tuple[int, Array]]:
        """Yield the first row of each block, and its matrix of the used features, with categories as their codes."""
        if not batch.num_rows:
            return
        dtype = self.nodes.dtype["threshold"]
        chunk = read_chunk(batch, features, dtype.type)
        rows = chunk.numbers
        width = max(1, len(self.used))
        step = max(16, _BLOCK_CELLS // (width * self.outputs))
        if features.vector is not None:
            dense = rows.entries > 0 and not len(rows.keys)
            columns = self._used_index.find(np.arange(chunk.width) if dense else rows.keys)
        for first in range(0, batch.num_rows, step):
            matrix = np.zeros((min(step, batch.num_rows - first), width), dtype)
            if features.vector is not None:
                _scatter(rows, columns, first, matrix)
            else:
                matrix[:, : len(self.used)] = chunk.matrix[first : first + step].take(self.used, axis=1)
            for feature in self.categories:
                column = int(np.searchsorted(self.used, feature))
                lookup = self._lookup(feature, feature in chunk.text)
                if feature in chunk.text:
                    matrix[:, column] = codes.text_codes(chunk.text[feature].slice(first, step), lookup)
                else:
                    matrix[:, column] = codes.number_codes(matrix[:, column], lookup)
            yield first, matrix


def _are_numbers(categories: list[Any]) -> bool:
    return bool(categories) and not isinstance(categories[0], str)


@kernel
def _scatter(rows: Rows, columns: Array, first: int, matrix: Array) -> None:
    """Write the entries of the rows from `first` on to `matrix`.

    `columns` has each entry's column in `matrix`, or each key's if the rows are dense; -1 if it has none.
    """
    for i in range(len(matrix)):
        start = rows.offsets[first + i]
        for k in range(start, rows.offsets[first + i + 1]):
            column = columns[k if len(rows.keys) else key_at(rows, start, k)]
            if column >= 0:
                matrix[i, column] = value_at(rows, k)
