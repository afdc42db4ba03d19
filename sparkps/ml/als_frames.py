"""An ALS model's frames: its factors, and its recommendations. Tasks compute both, a slice of the ids at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.als.factors import FEATURES, ID, Factors
from sparkps.learn.als.ids import LONG, STRING, IdColumn, is_number
from sparkps.learn.als.recommender import RECOMMENDATIONS, Question, Recommender
from sparkps.learn.als.top import Exclusions
from sparkps.spark.cluster.packages import guarded
from sparkps.spark.data import frame_columns
from sparkps.spark.data.udfs import as_lists

_EXCLUDED = "excluded"
_VALUES_A_TASK = 1 << 23  # of the factors or the results that it gives
_PRODUCTS_A_TASK = 1 << 34  # of two numbers, in a search; they take about half a second
_MOST_TASKS = 2000
_VALUES_A_BATCH = 1 << 20


def id_column(frame: DataFrame, name: str, param: str) -> tuple[Column, IdColumn]:
    """Find a column of ids, and describe it. `param` is what names it."""
    field = frame_columns.field_of(frame, name, param)
    given = frame_columns.arrow_type(field.dataType)
    values = frame_columns.values_of(field)
    if pa.types.is_string(given):
        return values, IdColumn(name, STRING)
    if pa.types.is_null(given):
        return values.cast(LONG), IdColumn(name, LONG)
    if not is_number(given):
        raise DataError(f"{param} {name!r} is {field.dataType.simpleString()}; ids must be whole numbers or strings")
    return values, IdColumn(name, field.dataType.simpleString())


def ids_like(frame: DataFrame, known: IdColumn, param: str) -> Column:
    """Find a column of ids for a model, which has strings if the model has, and otherwise numbers."""
    field = frame_columns.field_of(frame, known.name, param)
    if isinstance(field.dataType, T.NullType):
        return frame_columns.values_of(field).cast(known.plain_type)
    known.require_like(frame_columns.arrow_type(field.dataType))
    return frame_columns.values_of(field)


class Frames:
    """The frames of one model. `handle.value` is the model, in a task."""

    def __init__(self, spark: SparkSession, model: Recommender, handle: Any) -> None:
        self._spark = spark
        self._model = model
        self._handle = handle

    def factors(self, side: int) -> DataFrame:
        """Return the columns `id` and `features` of one side."""
        handle = self._handle
        column = self._model.sides[side].column
        rank = self._model.rank

        def look_up(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            factors = handle.value.sides[side]
            for keys in _keys_of_slices(factors, batches, rank):
                yield pa.record_batch([factors.ids_of(keys), as_lists(factors.rows.lookup(keys))], [ID, FEATURES])

        slices = self._slices(side, self._count(side) * rank // _VALUES_A_TASK)
        found = slices.mapInArrow(guarded(look_up), f"{ID} {column.plain_type}, {FEATURES} array<float>")
        return found.select(F.col(ID).cast(column.type).alias(ID), FEATURES)

    def search(self, question: Question, k: int, ids: DataFrame | None, exclude: DataFrame | None) -> DataFrame:
        """Return the best `k` for each distinct id in a frame's one column, or else for all.

        `exclude` has pairs of an id of the asking side and one of the answering side.
        """
        handle = self._handle
        asking = self._model.sides[question.asking].column
        answering = self._model.sides[question.answering].column
        k = min(k, self._count(question.answering))
        queries = self._count(question.asking)
        products = queries * self._count(question.answering) * self._model.rank
        tasks = min(_MOST_TASKS, 1 + max(products // _PRODUCTS_A_TASK, queries * k // _VALUES_A_TASK))
        values_a_query = max(k, self._model.rank)

        def for_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for keys in _keys_of_slices(handle.value.sides[question.asking], batches, values_a_query):
                yield _results(handle.value, question, keys, k, None)

        def for_ids(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for own in _cut(len(batch), values_a_query):
                    keys, known = handle.value.sides[question.asking].find(batch[own][ID])
                    excluded = (
                        batch[own][_EXCLUDED].filter(pa.array(known)) if _EXCLUDED in batch.schema.names else None
                    )
                    yield _results(handle.value, question, keys[known], k, excluded)

        results = f"array<struct<{ID}: {answering.plain_type}, score: float>>"
        schema = f"{ID} {asking.plain_type}, {RECOMMENDATIONS} {results}"
        if ids is None and exclude is None:
            found = self._slices(question.asking, tasks).mapInArrow(guarded(for_slices), schema)
        else:
            ids = self.factors(question.asking).select(ID) if ids is None else ids
            found = _by_id(ids, exclude, tasks).mapInArrow(guarded(for_ids), schema)
        named = f"array<struct<{_quoted(answering.name)}: {answering.type}, {question.score}: float>>"
        own_ids = F.col(ID).cast(asking.type).alias(asking.name)
        return found.select(own_ids, F.col(RECOMMENDATIONS).cast(named).alias(RECOMMENDATIONS))

    def _count(self, side: int) -> int:
        return len(self._model.sides[side].rows)

    def _slices(self, side: int, wanted: int) -> DataFrame:
        """Return a partition for each of about so many slices of a side's ids. Its one row says which that is."""
        batches = self._model.sides[side].rows.batch_count
        cuts = max(1, -(-wanted // batches))  # of each batch
        numbers = self._spark.range(batches * cuts, numPartitions=batches * cuts)
        return numbers.select((F.col("id") % batches).alias("batch"), F.floor(F.col("id") / batches), F.lit(cuts))


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _by_id(ids: DataFrame, exclude: DataFrame | None, partitions: int) -> DataFrame:
    """Return each distinct id once, with the list of those that it must not get, if there is `exclude`.

    The number of partitions is given, since Spark would choose it by the ids' few bytes, and not by their work.
    """
    distinct = ids.toDF(ID).repartition(partitions, ID).distinct()
    if exclude is None:
        return distinct
    pairs = exclude.toDF(ID, _EXCLUDED)
    if pairs.schema[ID].dataType != distinct.schema[ID].dataType:  # Spark might compare them as doubles, which round.
        return _by_id(_as_longs(distinct), _as_longs(pairs), partitions)
    lists = pairs.repartition(partitions, ID).groupBy(ID).agg(F.collect_list(_EXCLUDED).alias(_EXCLUDED))
    return distinct.join(lists.hint("shuffle_hash"), ID, "left")


def _as_longs(frame: DataFrame) -> DataFrame:
    """Return the rows whose id is a whole number of 64 bits, with that as a long."""
    whole = F.expr(f"try_cast({ID} as {LONG})")
    return frame.where(whole == F.col(ID)).withColumn(ID, whole)


def _cut(rows: int, values_a_row: int) -> Iterator[slice]:
    """Cut so many rows into batches."""
    step = max(1, _VALUES_A_BATCH // values_a_row)
    return (slice(start, start + step) for start in range(0, rows, step))


def _keys_of_slices(factors: Factors, slices: Iterable[pa.RecordBatch], values_a_key: int) -> Iterator[Array]:
    """Yield the keys in some rows of `Frames._slices`, in batches."""
    for listed in slices:
        for batch, cut, cuts in zip(*listed.to_pydict().values(), strict=True):
            keys = np.array_split(factors.rows.batch(batch).keys, cuts)[cut]
            yield from (keys[own] for own in _cut(len(keys), values_a_key))


def _results(model: Recommender, question: Question, keys: Array, k: int, lists: pa.Array | None) -> pa.RecordBatch:
    """Return the rows for some known keys. `lists` has the ids that each must not get."""
    excluded = Exclusions(np.zeros(len(keys) + 1, np.int64), np.zeros(0, np.int64))
    if lists is not None:
        other_keys, known = model.sides[question.answering].find(lists.flatten())
        queries = np.repeat(np.arange(len(keys)), pc.list_value_length(lists).fill_null(0).to_numpy())
        excluded = Exclusions.of(queries[known], other_keys[known], len(keys))
    offsets, ids, scores = model.search(question, keys, k, excluded)
    results = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([ids, scores], [ID, "score"]))
    return pa.record_batch([model.sides[question.asking].ids_of(keys), results], [ID, RECOMMENDATIONS])
