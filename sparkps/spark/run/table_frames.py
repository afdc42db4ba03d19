"""A table as a DataFrame. The shards keep a view of it at one commit, while its pieces go to the executors."""

from __future__ import annotations

import contextlib
import math
import secrets
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from sparkps.client import checkpoints
from sparkps.client.client import Client
from sparkps.client.output_batches import as_column
from sparkps.errors import SparkPSError
from sparkps.net.link import Address
from sparkps.spark.cluster.packages import guarded
from sparkps.spark.cluster.queries import as_one_error
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.cluster.task_rows import RowSchema, stored
from sparkps.spark_internals import is_connect
from sparkps.store import protocol
from sparkps.store.spec import TableSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_PIECE_BYTES = 8 << 20
_PIECES_A_TASK = 4
_KEY_BYTES = 8


class _Piece(NamedTuple):
    """Some rows of one shard."""

    shard: int
    start: int
    stop: int


class _View(NamedTuple):
    """A table as it was at one commit."""

    name: str
    row_shape: tuple[int, ...]
    schema: pa.Schema
    pieces: list[_Piece]

    def read(self, client: Client, piece: _Piece) -> pa.RecordBatch:
        with client.lock(strict=False):
            keys, values = client.ask_shard(piece.shard, protocol.read_view(self.name, piece.start, piece.stop))
        rows = as_column(values.reshape(len(keys), *self.row_shape)).cast(self.schema.field("value").type)
        return pa.RecordBatch.from_arrays([pa.array(keys, pa.int64()), rows], schema=self.schema)


def frame_of(spark: SparkSession | None, client: Client, spec: TableSpec) -> DataFrame | pa.Table:
    """Return a copy of a table's keys and values, which the executors hold. Without a session, it is an Arrow table."""
    with _viewing(client, spec) as view:
        if spark is None:
            return pa.Table.from_batches([view.read(client, piece) for piece in view.pieces], view.schema)
        schema = RowSchema.of(spark, view.schema).spark
        assert schema is not None
        with as_one_error(spark, f"reading table {spec.name!r}"):
            if not view.pieces:
                return spark.createDataFrame([], schema)
            if is_connect(spark):  # The table is on the client, which no task can reach.
                tables = (pa.Table.from_batches([view.read(client, piece)]) for piece in view.pieces)
                return _union([stored(spark.createDataFrame(table, schema).coalesce(1)) for table in tables])
            Slots.of(spark).check(1)
            numbers = spark.range(len(view.pieces), numPartitions=math.ceil(len(view.pieces) / _PIECES_A_TASK))
            return stored(numbers.mapInArrow(guarded(partial(_read_pieces, client.address, view)), schema))


@contextlib.contextmanager
def _viewing(client: Client, spec: TableSpec) -> Iterator[_View]:
    """Have the shards keep a view of a table for a `with` block. Commits wait only while they take it."""
    name = secrets.token_hex(8)
    number = pa.from_numpy_dtype(spec.dtype)
    schema = pa.schema([("key", pa.int64()), ("value", pa.list_(number) if spec.row_shape else number)])
    piece_bytes = min(_PIECE_BYTES, client.address.settings.max_message_bytes // 2)
    step = max(1, piece_bytes // (_KEY_BYTES + spec.columns * spec.dtype.itemsize))
    try:
        with checkpoints.paused(client, None):
            sizes = client.ask_all(protocol.open_view(name, spec.reference))
        pieces = [
            _Piece(shard, start, min(size, start + step))
            for shard, size in enumerate(sizes)
            for start in range(0, size, step)
        ]
        yield _View(name, spec.row_shape, schema, pieces)
    finally:
        with contextlib.suppress(SparkPSError), client.lock(strict=False):
            client.ask_all(protocol.close_view(name))


def _read_pieces(address: Address, view: _View, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In a task, yield the pieces whose numbers are its rows."""
    with contextlib.closing(Client(address)) as client:
        for batch in batches:
            for number in batch.column(0).to_pylist():
                yield view.read(client, view.pieces[number])


def _union(frames: list[DataFrame]) -> DataFrame:
    """Return the rows of all frames, in a plan that stays shallow however many there are."""
    if len(frames) == 1:
        return frames[0]
    middle = len(frames) // 2
    return _union(frames[:middle]).union(_union(frames[middle:]))
