"""A trained ALS model without Spark: what `sparkps.load` returns, and what the Spark model runs in its tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError, require, require_count
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.als.factors import FEATURES, ID, SEEN, Factors, directions
from sparkps.learn.als.ids import IdColumn
from sparkps.learn.als.ratings import ITEMS, SIDES, USERS
from sparkps.learn.als.top import Exclusions, Search, pair_products
from sparkps.learn.als.warm_start import SEEN_TOTALS
from sparkps.learn.data.local_frames import column_of
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import PartFiles
from sparkps.learn.row_source import PartFileRows

NAMES = ("users", "items")  # of the sides, in a saved model
RECOMMENDATIONS = "recommendations"
PREDICTION = "prediction"
# A partitioned model has four sets of files: the factors of each side, and then what each side has seen.
PART_SETS = 4
_VALUES_AT_ONCE = 1 << 22  # of the factors that `predict` copies


class Question(NamedTuple):
    """What a search is for: the side of its queries, and the side of its results."""

    asking: int
    answering: int

    @property
    def is_similarity(self) -> bool:
        """Whether the scores are cosines, and not predicted ratings."""
        return self.asking == self.answering

    @property
    def score(self) -> str:
        """The name of the results' scores."""
        return "similarity" if self.is_similarity else "rating"


ITEMS_FOR_USERS = Question(USERS, ITEMS)
USERS_FOR_ITEMS = Question(ITEMS, USERS)
SIMILAR_ITEMS = Question(ITEMS, ITEMS)


@dataclass(eq=False)
class Recommender:
    """The factors of users and items, usable without Spark. `sparkps.load` and `ALSModel.predictor()` return one.

    Its methods that recommend return an Arrow table like the Spark model's frames. It has a row for each distinct id
    that the model knows, in the order in which they were given. A model that was too large to collect reads its part
    files as it needs them.

    Attributes:
        sides: The factors of the users, and those of the items.
        implicit: Whether the model was fitted on implicit feedback.
        parts: The part files of a model that was too large to collect. Otherwise None.
        digest: The sum of the hashes of the rows that it has learned, by which a continued fit knows them again.
    """

    kind: ClassVar[str] = "als"
    known_additions: ClassVar[frozenset[str]] = frozenset()

    sides: Sequence[Factors]
    implicit: bool
    parts: PartFiles | None = None
    digest: int = 0

    def __repr__(self) -> str:
        users, items = (len(side.rows) for side in self.sides)
        return f"Recommender({users:,} users and {items:,} items of rank {self.rank})"

    @property
    def rank(self) -> int:
        """The number of factors that each user and each item has."""
        return self.sides[USERS].rows.width

    @property
    def user_factors(self) -> pa.Table:
        """An Arrow table with each user's `id` and `features`. A partitioned model raises a LimitError."""
        return self._table_of(USERS)

    @property
    def item_factors(self) -> pa.Table:
        """An Arrow table with each item's `id` and `features`. A partitioned model raises a LimitError."""
        return self._table_of(ITEMS)

    def predict(self, table: Any) -> Array:
        """Return each row's predicted rating as float32, or NaN where its user or its item is unknown.

        Args:
            table: A pandas or Arrow table, or a dict of lists, with the columns of the users and of the items.
        """
        return self.predict_pairs(*self._pairs_in(table))

    def predict_pairs(self, users: Any, items: Any) -> Array:
        """Return what `predict` does, given its two columns.

        Args:
            users: A list, or a numpy, pandas or Arrow column, of ids.
            items: As many ids of items.
        """
        user_keys, item_keys, known = self._known_pairs(users, items)
        predictions = np.full(len(known), np.nan, np.float32)
        step = max(1, _VALUES_AT_ONCE // self.rank)
        for rows in np.split(np.flatnonzero(known), range(step, known.sum(), step)):
            factors = self.sides[USERS].rows.lookup(user_keys[rows]), self.sides[ITEMS].rows.lookup(item_keys[rows])
            predictions[rows] = pair_products(*factors)
        return predictions

    def recommend(self, users: Any, k: int, exclude: Any = None) -> pa.Table:
        """Return each user's `recommendations`: the items with the highest predicted `rating`, the best first.

        Args:
            users: One id; or a list, or a numpy, pandas or Arrow column, of ids.
            k: How many items each user gets, if there are so many.
            exclude: A table, as for `predict`, of pairs that are not to be recommended.
        """
        return self._answer(ITEMS_FOR_USERS, users, k, exclude)

    def recommend_users(self, items: Any, k: int, exclude: Any = None) -> pa.Table:
        """Return each item's `recommendations`: the users with the highest predicted `rating`, the best first.

        Args:
            items: One id; or a list, or a numpy, pandas or Arrow column, of ids.
            k: How many users each item gets, if there are so many.
            exclude: A table, as for `predict`, of pairs that are not to be recommended.
        """
        return self._answer(USERS_FOR_ITEMS, items, k, exclude)

    def similar_items(self, items: Any, k: int) -> pa.Table:
        """Return each item's `recommendations`: the other items with the highest `similarity`, which is the cosine.

        Args:
            items: One id; or a list, or a numpy, pandas or Arrow column, of ids.
            k: How many other items each gets, if there are so many.
        """
        return self._answer(SIMILAR_ITEMS, items, k, None)

    def search(self, question: Question, keys: Array, k: int, excluded: Exclusions) -> tuple[Array, pa.Array, Array]:
        """Find the best `k` for some known keys. Return where each one's start and end, and all ids and scores."""
        answering = self.sides[question.answering]
        queries = self.sides[question.asking].rows.lookup(keys)
        if question.is_similarity:
            queries = directions(queries)
            excluded = Exclusions(np.arange(len(keys) + 1), keys.copy())
        search = Search(queries, min(k, len(answering.rows)), excluded)
        for candidates in answering.candidates(normalized=question.is_similarity) if len(keys) else ():
            search.offer(candidates)
        offsets, found, scores = search.result()
        return (
            offsets.astype(np.int32),
            answering.ids_of(found),
            scores.clip(-1, 1) if question.is_similarity else scores,
        )

    def input_names(self) -> list[str]:
        """Return the names of the columns of the users and of the items."""
        return [side.column.name for side in self.sides]

    def output_schema(self) -> pa.Schema:
        """Return the name and type of the one column of `output_columns`."""
        return pa.schema({PREDICTION: pa.float64()})

    def output_columns(self, table: Any) -> dict[str, Array]:
        """Return `predict(table)` as the column `prediction`."""
        return {PREDICTION: self.predict(table).astype(np.float64)}

    def for_serving(self) -> "Recommender":
        """Return the model without what stands for the ratings that it has seen."""
        parts = self.parts
        if parts:
            factor_shards = parts.shards // PART_SETS * len(SIDES)
            parts = PartFiles(parts.folder, parts.shards, [file for file in parts.files if file.shard < factor_shards])
        return replace(self, sides=[replace(side, seen=None) for side in self.sides], parts=parts)

    def to_data(self) -> ModelData:
        """Return all that a save must keep."""
        fields: dict[str, Any] = {"rank": self.rank, "implicit": self.implicit, "digest": self.digest}
        for name, side in zip(NAMES, self.sides, strict=True):
            fields[name] = {"column": side.column.name, "type": side.column.type, "typical": list(side.typical)}
        tables = {} if self.parts else {name: side.to_table() for name, side in zip(NAMES, self.sides, strict=True)}
        return ModelData(self.kind, fields, tables, self.parts)

    @classmethod
    def from_data(cls, data: ModelData) -> "Recommender":
        """Return the model whose `to_data` gave `data`."""
        rank = data.fields["rank"]
        sides = []
        for side, name in enumerate(NAMES):
            fields = data.fields[name]
            column = IdColumn(fields["column"], fields["type"])
            count, weight = fields["typical"]
            if data.parts:
                rows = PartFileRows(_part_set(data.parts, side), FEATURES, rank, np.float32)
                seen = PartFileRows(_part_set(data.parts, len(SIDES) + side), SEEN, SEEN_TOTALS + rank, np.float32)
                sides.append(Factors(column, rows, seen or None, (count, weight)))
            else:
                sides.append(Factors.from_table(column, data.tables[name], (count, weight)))
        return cls(sides, data.fields["implicit"], data.parts, data.fields["digest"])

    def _table_of(self, side: int) -> pa.Table:
        table = self.sides[side].to_table()
        return pa.table({ID: self.sides[side].column.in_own_type(table[ID]), FEATURES: table[FEATURES]})

    def _pairs_in(self, table: Any) -> list[Any]:
        return [column_of(table, name) for name in self.input_names()]

    def _known_pairs(self, users: Any, items: Any) -> tuple[Array, Array, Array]:
        """Return the keys of some pairs' users and items, and where the model knows both."""
        user_keys, known_users = self.sides[USERS].find(as_collection(users))
        item_keys, known_items = self.sides[ITEMS].find(as_collection(items))
        if len(user_keys) != len(item_keys):
            raise DataError(f"there are {len(user_keys):,} users for {len(item_keys):,} items; give pairs")
        return user_keys, item_keys, known_users & known_items

    def _answer(self, question: Question, ids: Any, k: int, exclude: Any) -> pa.Table:
        require_count("k", k, 0)
        asking = self.sides[question.asking]
        answering = self.sides[question.answering].column
        keys, known = asking.find(as_collection(ids))
        queries = KeyIndex.of(keys[known])
        pairs: list[Any] = [[], []]
        if exclude is not None:
            require(not isinstance(exclude, list | tuple | set), "exclude takes a table of users and items")
            pairs = self._pairs_in(exclude)
        *pair_keys, known = self._known_pairs(*pairs)
        numbers = queries.find(pair_keys[question.asking])
        known &= numbers >= 0
        excluded = Exclusions.of(numbers[known], pair_keys[question.answering][known], queries.size)
        offsets, found, scores = self.search(question, queries.keys, k, excluded)
        results = pa.StructArray.from_arrays([answering.in_own_type(found), scores], [answering.name, question.score])
        columns = [asking.column.in_own_type(asking.ids_of(queries.keys)), pa.ListArray.from_arrays(offsets, results)]
        return pa.table(columns, [asking.column.name, RECOMMENDATIONS])


def as_collection(ids: Any) -> Any:
    """Return one id as a list of one, a set as a list, and any other collection of ids as it is."""
    if isinstance(ids, str) or not hasattr(ids, "__len__"):
        return [ids]
    return list(ids) if isinstance(ids, set | frozenset) else ids


def _part_set(parts: PartFiles, number: int) -> PartFiles:
    """Return one set of a model's files. Each set has an equal run of the shards' numbers."""
    shards = parts.shards // PART_SETS
    own = [file._replace(shard=file.shard % shards) for file in parts.files if file.shard // shards == number]
    return PartFiles(parts.folder, shards, own)
