"""Trained trees, and their predictions."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.one_row import RowFeatures
from sparkps.learn.data.reader import Chunk
from sparkps.learn.row_predictions import RowMargins
from sparkps.learn.scorer import Scorer
from sparkps.learn.trees import shap, traversal
from sparkps.learn.trees.inputs import Categories, ForestInputs, TermsByFeature
from sparkps.learn.trees.losses import IDENTITY, LINKS, LinkFunction
from sparkps.learn.trees.seen import Seen
from sparkps.learn.trees.traversal import FlatNodes

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_SET_BYTES = 32  # a bit for each of 256 codes or groups
_GROUPINGS = "groupings"  # the name of their table, and among a saved model's additions
_TERMS = "terms"  # the name of their table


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
        terms: TermsByFeature | None = None,
        seen: Seen | None = None,
    ) -> None:
        self.seen = seen
        self.nodes = nodes
        self.base = base
        self.categories = categories
        self.link = link
        self.groupings = groupings
        self.outputs = len(base)
        self.roots = np.flatnonzero(np.diff(nodes["tree"], prepend=-1))
        self.used = np.unique(nodes["feature"][nodes["feature"] >= 0]).astype(np.int64)  # features, ascending
        self.terms = {feature: terms[feature] for feature in self.used.tolist() if feature in terms} if terms else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.nodes, self.base, self.categories, self.link, self.groupings, self.terms, self.seen)

    def with_seen(self, seen: Seen | None) -> "Forest":
        """Return the same trees with another record of their training rows."""
        return Forest(self.nodes, self.base, self.categories, self.link, self.groupings, self.terms, seen)

    def for_serving(self) -> "Forest":
        """Return the forest without the keys of the categories that it has seen."""
        return self.with_seen(replace(self.seen, categories={})) if self.seen and self.seen.categories else self

    def lean(self) -> "Forest":
        """Return just what scoring needs."""
        return self.for_serving()

    def with_nodes(self, nodes: Array, base: Array) -> "Forest":
        """Return a forest without a link, of some of these trees or of other values. Its trees count from 0."""
        used = set(nodes["feature"].tolist())
        categories = {feature: values for feature, values in self.categories.items() if feature in used}
        return Forest(nodes, base, categories, IDENTITY, self.groupings, self.terms)

    def reported(self, features: Features) -> Array:
        """Return the position of the raw column or the slot that each of `used` comes from."""
        if features.vector is not None:
            return self.used
        owners = features.owners
        return np.array([self.terms[f][0] if f in self.terms else owners[f] for f in self.used.tolist()], np.int64)

    def left_codes(self, node: np.void) -> Array:
        """Return which codes a split on a categorical feature sends left. The last is that of all other values."""
        goes_left = np.unpackbits(node["left_set"], bitorder="little").astype(bool)
        if node["threshold"]:
            return goes_left[self.groupings[int(node["threshold"]) - 1]]
        return goes_left[: len(self.categories[node["feature"]]) + 1]

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        """Return the sums of the rows' leaves and the base."""
        return self._summed(batch.num_rows, self.inputs.matrices(batch, features, self.outputs))

    def chunk_margins(self, chunk: Chunk, features: Features) -> Array:
        """Return the `margins` of rows that have been read already."""
        return self._summed(chunk.numbers.size, self.inputs.chunk_matrices(chunk, features, self.outputs))

    def _summed(self, rows: int, matrices: Iterable[tuple[int, Array]]) -> Array:
        margins = np.tile(self.base, (rows, 1))
        for first, matrix in matrices:
            traversal.add_margins(self._flat_nodes, matrix, margins[first : first + len(matrix)])
        return margins

    def row_scorer(self, features: Features) -> RowMargins:
        """Return what gives one row's margins."""
        matrix_of = self.inputs.row_matrix(features)
        nodes = self._flat_nodes

        def margins(row: RowFeatures) -> list[float]:
            sums = self.base.copy()
            traversal.add_row_margins(nodes, matrix_of(row), sums)
            return list(sums.tolist())

        return margins

    def inverse_link(self, margins: Array) -> Array:
        """Return a regression's predictions, by the link of the loss that it was trained with."""
        return self.link.inverse(margins)

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        """Return the rows' SHAP values, which add up to their margins."""
        from scipy import sparse

        per_output = features.reported + 1
        first_columns = per_output * np.arange(self.outputs)
        used_and_bias = np.append(self.reported(features), per_output - 1)
        columns = (first_columns[:, None] + used_and_bias).reshape(-1)
        covers = self.nodes["cover"].copy()
        blocks = []
        for _, matrix in self.inputs.matrices(batch, features, self.outputs):
            values = shap.contributions(self._flat_nodes, covers, matrix, len(self.used), self.base)
            block = sparse.csr_matrix(values.reshape(len(matrix), -1))
            shape = (len(matrix), self.outputs * per_output)
            blocks.append(sparse.csr_matrix((block.data, columns[block.indices], block.indptr), shape))
        contributions = sparse.vstack(blocks, "csr")
        contributions.sum_duplicates()  # of a column's features
        return contributions

    def additions(self) -> list[str]:
        """Return names for any link and any groupings, so that a reader that would ignore them refuses the model."""
        link = [] if self.link == IDENTITY else [self.link.name]
        return [*link, _GROUPINGS] if self.groupings else link

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the base, the categories and any link as JSON, the table "nodes", and any groupings and terms."""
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
        if self.terms:
            columns_of_terms, terms = zip(*self.terms.values(), strict=True)
            tables[_TERMS] = pa.table({"feature": list(self.terms), "column": columns_of_terms, "term": terms})
        if self.seen:
            seen_fields, seen_tables = self.seen.to_tables()
            return fields | seen_fields, tables | seen_tables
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
        listed = tables[_TERMS].to_pylist() if _TERMS in tables else []
        terms = {row["feature"]: (row["column"], row["term"]) for row in listed}
        base = np.array(fields["base"], np.float64)
        return cls(nodes, base, categories, link, groupings, terms, Seen.from_tables(fields, tables))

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
    def inputs(self) -> ForestInputs:
        """What makes the matrix that the trees read."""
        return ForestInputs(self.used, self.categories, self.terms, self.nodes.dtype["threshold"])


def _are_numbers(categories: list[Any]) -> bool:
    return bool(categories) and not isinstance(categories[0], str)
