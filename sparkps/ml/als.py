"""ALS and its model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkps.errors import DataError, require, require_count
from sparkps.learn.als.ids import LONG, IdColumn, is_number
from sparkps.learn.als.ratings import COLUMNS, ITEMS, RATING, SIDES, USERS
from sparkps.learn.als.recommender import (
    ITEMS_FOR_USERS,
    SIMILAR_ITEMS,
    USERS_FOR_ITEMS,
    Question,
    Recommender,
    as_collection,
)
from sparkps.learn.als.trainer import FactorTrainer
from sparkps.ml.als_frames import Frames, id_column, ids_like
from sparkps.ml.converters import choice, flag, integer, number, text
from sparkps.ml.inputs import check_frame
from sparkps.ml.model import StoreModel
from sparkps.ml.params import Option, StoreParams, ignored
from sparkps.ml.signatures import document_params
from sparkps.ml.warm_start import WarmStart
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.data import frame_columns
from sparkps.spark.data.udfs import batch_column, require_new

__all__ = ["ALS", "ALSModel"]

_ID_PARAMS = ("userCol", "itemCol")


class _ALSModelParams(StoreParams):
    userCol = Option("user", text, "the column of the users' ids: whole numbers or strings")
    itemCol = Option("item", text, "the column of the items' ids: whole numbers or strings")
    predictionCol = Option("prediction", text, "the output column of predicted ratings")
    coldStartStrategy = Option(
        "nan", choice("nan", "drop"), "what transform does with an unknown user or item: predict nan, or drop the row"
    )
    blockSize = ignored(4096)


@document_params()
class ALSModel(_ALSModelParams, StoreModel):
    """A fitted `ALS`, which has factors for each user and each item. Their dot product is the predicted rating.

    Its methods that recommend return a row for each id that it knows: the id, and `recommendations`, the best first.
    """

    trained: Recommender

    @classmethod
    def from_predictor(cls, predictor: Any, uid: str) -> Any:
        """Make a model with default Params, but for the predictor's `userCol` and `itemCol`.

        Args:
            predictor: What the estimator's trainer collects, and `sparkps.load` returns.
            uid: The model's uid, which is usually its estimator's.
        """
        model = super().from_predictor(predictor, uid)
        return model.setParams(**dict(zip(_ID_PARAMS, predictor.input_names(), strict=True)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, rank={self.rank}" if hasattr(self, "trained") else self.uid

    @property
    def rank(self) -> int:
        """The number of factors that each user and each item has."""
        return self.trained.rank

    @property
    def userFactors(self) -> DataFrame:
        """The columns `id` and `features`, with a row for each user."""
        return self._frames(None).factors(USERS)

    @property
    def itemFactors(self) -> DataFrame:
        """The columns `id` and `features`, with a row for each item."""
        return self._frames(None).factors(ITEMS)

    def predictor(self) -> Recommender:
        """Return the model as `sparkps.load` would: it predicts and recommends without Spark."""
        names = map(self.getOrDefault, _ID_PARAMS)
        return replace(
            self.trained, sides=[side.named(name) for side, name in zip(self.trained.sides, names, strict=True)]
        )

    def recommendForAllUsers(self, numItems: int, exclude: DataFrame | None = None) -> DataFrame:
        """Return each user's best items, each with its predicted `rating`.

        Args:
            numItems: How many items each user gets, if there are so many.
            exclude: Pairs in `userCol` and `itemCol` that are not to be recommended, such as the training rows.
        """
        return self._search(ITEMS_FOR_USERS, "numItems", numItems, None, exclude)

    def recommendForAllItems(self, numUsers: int, exclude: DataFrame | None = None) -> DataFrame:
        """Return each item's best users, each with the predicted `rating`.

        Args:
            numUsers: How many users each item gets, if there are so many.
            exclude: Pairs in `userCol` and `itemCol` that are not to be recommended, such as the training rows.
        """
        return self._search(USERS_FOR_ITEMS, "numUsers", numUsers, None, exclude)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int, exclude: DataFrame | None = None) -> DataFrame:
        """Return some users' best items, each with its predicted `rating`.

        Args:
            dataset: The users, in `userCol`.
            numItems: How many items each user gets, if there are so many.
            exclude: Pairs in `userCol` and `itemCol` that are not to be recommended, such as the training rows.
        """
        check_frame(dataset)
        return self._search(ITEMS_FOR_USERS, "numItems", numItems, dataset, exclude)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int, exclude: DataFrame | None = None) -> DataFrame:
        """Return some items' best users, each with the predicted `rating`.

        Args:
            dataset: The items, in `itemCol`.
            numUsers: How many users each item gets, if there are so many.
            exclude: Pairs in `userCol` and `itemCol` that are not to be recommended, such as the training rows.
        """
        check_frame(dataset)
        return self._search(USERS_FOR_ITEMS, "numUsers", numUsers, dataset, exclude)

    def similarItems(self, items: DataFrame | list[Any] | int | str, k: int) -> DataFrame:
        """Return the other items that are most like some items, each with its `similarity`: the factors' cosine.

        Args:
            items: A frame that has them in `itemCol`, a list of ids, or one id.
            k: How many other items each gets, if there are so many.
        """
        if isinstance(items, DataFrame) or is_frame(items):
            return self._search(SIMILAR_ITEMS, "k", k, items, None)
        require_count("k", k, 0)
        factors = self.predictor().sides[ITEMS]
        keys, known = factors.find(as_collection(items))
        ids = factors.ids_of(keys[known])
        listed = SparkSession.active().createDataFrame(zip(ids.to_pylist()), f"id {factors.column.plain_type}")
        return self._frames(listed).search(SIMILAR_ITEMS, k, listed, None)

    def _frames(self, dataset: DataFrame | None) -> Frames:
        dataset = SparkSession.active().range(0) if dataset is None else dataset
        return Frames(dataset.sparkSession, self.predictor(), self._handle(dataset))

    def _handle(self, dataset: DataFrame) -> Any:
        """Return a handle whose `value` is the model, in a task."""
        served = self.predictor().for_serving()
        return self._broadcast(dataset, served, served.input_names())

    def _ids(self, dataset: DataFrame, side: int) -> Column:
        return ids_like(dataset, self.predictor().sides[side].column, _ID_PARAMS[side])

    def _search(self, question: Question, name: str, k: int, dataset: Any, exclude: DataFrame | None) -> DataFrame:
        """Return the best `k` for the ids in `dataset`, or for all. `name` is the argument that gave `k`."""
        require_count(name, k, 0)
        ids = None if dataset is None else dataset.select(self._ids(dataset, question.asking))
        if exclude is not None:
            check_frame(exclude)
            exclude = exclude.select(*(self._ids(exclude, side) for side in question))
        streams = [frame for frame in (ids, exclude) if frame is not None and frame.isStreaming]
        require(not streams, "recommending needs static DataFrames; for a stream, call it within foreachBatch")
        return self._frames(exclude if ids is None else ids).search(question, k, ids, exclude)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        check_frame(dataset)
        name = self.getOrDefault("predictionCol")
        require(name, "predictionCol can't be empty")
        require_new(name, dataset.columns, "predictionCol")
        model = self._handle(dataset)

        def predict(batch: pa.RecordBatch) -> pa.Array:
            predictions = model.value.predict_pairs(*(batch[column] for column in COLUMNS))
            return pa.array(predictions, mask=np.isnan(predictions))

        # Nulls stay in the JVM, since on their way through pandas they would turn 64-bit ids into doubles.
        users, items = ids = [self._ids(dataset, side) for side in SIDES]
        fillers = ["" if side.column.has_strings else 0 for side in self.trained.sides]
        inputs = {COLUMNS[side]: F.coalesce(ids[side], F.lit(fillers[side])) for side in SIDES}
        scores = F.when(users.isNotNull() & items.isNotNull(), batch_column(predict, inputs, "float"))
        if self.getOrDefault("coldStartStrategy") == "drop":  # With a filter, Spark would compute each score twice.
            return dataset.select("*", F.explode(F.array_compact(F.array(scores))).alias(name))
        return dataset.select("*", F.coalesce(scores, F.lit(float("nan")).cast("float")).alias(name))


@document_params()
class ALS(_ALSModelParams, WarmStart):
    """Matrix factorization by alternating least squares, for explicit ratings or implicit feedback.

    It takes the place of `pyspark.ml.recommendation.ALS`, and minimizes the same loss from another random start. `fit`
    returns an `ALSModel`.

    Examples:
        >>> from sparkps.ml import ALS
        >>> rows = [("ann", "tea", 5), ("ann", "milk", 4), ("bob", "tea", 5), ("bob", "beer", 1), ("cem", "milk", 4)]
        >>> ratings = spark.createDataFrame(rows, ["user", "item", "rating"])
        >>> model = ALS(rank=2, nonnegative=True).fit(ratings)
        >>> unseen = model.recommendForAllUsers(1, exclude=ratings)
        >>> unseen.where("user = 'bob'").first().recommendations[0].item
        'milk'
    """

    model_class = ALSModel
    _partition_invariant = True

    ratingCol = Option("rating", text, "the column of ratings; if it is empty text, every rating is 1")
    rank = Option(10, integer(1, 4096), "the number of factors that each user and each item gets")
    maxIter = Option(10, integer(0, 1_000_000), "the number of iterations, each of which solves for both sides")
    regParam = Option(0.1, number(), "the L2 penalty on an id's factors, for each of its ratings")
    implicitPrefs = Option(False, flag, "whether a rating is only the confidence that the user likes the item")
    alpha = Option(1.0, number(), "with implicitPrefs, the confidence that each unit of a rating adds")
    nonnegative = Option(False, flag, "whether no factor may be negative")
    numUserBlocks = ignored(10)
    numItemBlocks = ignored(10)
    checkpointInterval = ignored(10)
    intermediateStorageLevel = ignored("MEMORY_AND_DISK")
    finalStorageLevel = ignored("MEMORY_AND_DISK")

    def setNumBlocks(self, value: int) -> "ALS":
        """Set `numUserBlocks` and `numItemBlocks`, which tune only MLlib's engine.

        Args:
            value: The number for both.
        """
        return self.setParams(numUserBlocks=value, numItemBlocks=value)

    def _plan(self, dataset: DataFrame) -> tuple[DataFrame, FactorTrainer]:
        check_frame(dataset)
        require(not dataset.isStreaming, "fit needs a static DataFrame; only transform takes a stream")
        require(
            self.getOrDefault("userCol").lower() != self.getOrDefault("itemCol").lower(),
            "userCol and itemCol must differ",
        )
        values, columns = zip(
            *(id_column(dataset, self.getOrDefault(param), param) for param in _ID_PARAMS), strict=True
        )
        selected = dict(zip(COLUMNS, values, strict=True))
        if name := self.getOrDefault("ratingCol"):
            field = frame_columns.field_of(dataset, name, "ratingCol")
            given = frame_columns.arrow_type(field.dataType)
            if not (is_number(given) or pa.types.is_boolean(given) or pa.types.is_null(given)):
                raise DataError(f"ratingCol {name!r} is {field.dataType.simpleString()}, and must be numeric; cast it")
            selected[RATING] = frame_columns.values_of(field).cast("float")
        return dataset.select(*selected.values()).toDF(*selected), self._trainer(list(columns))

    def _trainer(self, columns: list[IdColumn]) -> FactorTrainer:
        get = self.getOrDefault
        initial: Recommender | None = self._initial
        if initial:
            self._require_like(initial)
            columns = [_widened(column, old.column) for column, old in zip(columns, initial.sides, strict=True)]
        return FactorTrainer(
            columns=columns,
            rating=get("ratingCol") or None,
            rank=get("rank"),
            reg=get("regParam"),
            alpha=get("alpha") if get("implicitPrefs") else None,
            nonnegative=get("nonnegative"),
            iterations=get("maxIter"),
            seed=get("seed"),
            initial=initial,
            decay=get("decay"),
        )

    def _require_like(self, initial: Recommender) -> None:
        """Refuse an initial model whose factors don't mean what this fit's do."""
        for param, old in (("rank", initial.rank), ("implicitPrefs", initial.implicit)):
            new = self.getOrDefault(param)
            require(new == old, f"the initial model has {param}={old}, and this fit has {new}; set {param}={old}")


def _widened(column: IdColumn, old: IdColumn) -> IdColumn:
    """Return today's column of ids, with a type that also holds those of the initial model."""
    if column.has_strings != old.has_strings:
        raise DataError(f"column {column.name!r} is {column.type}, but the initial model's ids are {old.type}; cast it")
    return column if column.type == old.type else column._replace(type=LONG)
