"""The tables of a store whose shards are running: all that a trainer needs of a `ParameterStore`."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, DTypeLike

from sparkps.client.checks import as_array, check_values
from sparkps.client.table import KeyedTable, Table, handle_for, require_keyed
from sparkps.errors import SparkPSError, require, require_count
from sparkps.jit import Array
from sparkps.spark.run.launch import Launcher
from sparkps.spark.run.placement import ShardGroup
from sparkps.store import protocol
from sparkps.store.codec import Codec
from sparkps.store.functions import pack, unpack
from sparkps.store.init import Initializer
from sparkps.store.optim import Optimizer
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec, table_dtype

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkps.client.store import Store


class TableStore:
    """Declares tables on some shards, and gives their handles."""

    def __init__(self, spark: SparkSession | None, placement: str, shards: ShardGroup) -> None:
        """Take over shards that are running."""
        self.placement = placement
        self.launcher = Launcher(spark, shards)
        self.num_shards: int = self.launcher.client.shards
        self._shards = shards
        self._client = self.launcher.client
        self._tables: dict[str, Table] = {}
        # Handles keep the client alive, so the shards of an unclosed store last as long as anything can use them.
        self._finalizer = weakref.finalize(self._client, _close_later, shards, os.getpid())
        self._finalizer.atexit = False  # Every kind of shard ends with this process anyway.

    def close(self) -> None:
        """Finish the futures that are under way, then stop the shards and free the tables."""
        try:
            self._client.close()
        finally:
            if self._finalizer.detach():
                self._shards.close()

    def array(
        self,
        name: str,
        size: int,
        *,
        dtype: DTypeLike = "float32",
        init: ArrayLike | Initializer = 0,
        optimizer: Optimizer | None = None,
        codec: Codec | None = None,
    ) -> Table:
        """Declare a table of numbers, whose keys count from 0. Each shard holds a contiguous range of them.

        Args:
            name: A name that no other table of the store has.
            size: How many numbers there are.
            dtype: "float32", "float64", "int32" or "int64".
            init: The first values: one number for all, an array, or an initializer from `ps.init`.
            optimizer: One from `ps.optim`, which takes each push as a gradient. Without one, pushes are added.
            codec: One from `ps.codec`, which compresses pushes.

        Returns:
            The table's handle.
        """
        require_count("size", size)
        return self._create(name, size, (), dtype, init, optimizer=optimizer, codec=codec)

    def matrix(
        self,
        name: str,
        rows: int,
        columns: int,
        *,
        dtype: DTypeLike = "float32",
        init: ArrayLike | Initializer = 0,
        optimizer: Optimizer | None = None,
        codec: Codec | None = None,
    ) -> Table:
        """Declare a matrix, whose keys are its rows' indices. Each shard holds a contiguous range of rows.

        Args:
            name: A name that no other table of the store has.
            rows: The number of rows.
            columns: The number of values in a row.
            dtype: "float32", "float64", "int32" or "int64".
            init: The first values: one number for all, an array, or an initializer from `ps.init`.
            optimizer: One from `ps.optim`, which takes each push as a gradient. Without one, pushes are added.
            codec: One from `ps.codec`, which compresses pushes.

        Returns:
            The table's handle.
        """
        require_count("rows", rows)
        return self._create(name, rows, (columns,), dtype, init, optimizer=optimizer, codec=codec)

    def keyed(
        self,
        name: str,
        columns: int | None = None,
        *,
        dtype: DTypeLike = "float32",
        init: float | Initializer = 0,
        optimizer: Optimizer | None = None,
        codec: Codec | None = None,
        admit_after: int = 1,
        max_age: int | None = None,
    ) -> KeyedTable:
        """Declare a table with a row for any int64 key. A row appears at first use, on the shard that its hash picks.

        Args:
            name: A name that no other table of the store has.
            columns: The number of values in a row. Without it, a row is one number.
            dtype: "float32", "float64", "int32" or "int64".
            init: A new row's values: one number for all, or an initializer from `ps.init`.
            optimizer: One from `ps.optim`, which takes each push as a gradient. Without one, pushes are added.
            codec: One from `ps.codec`, which compresses pushes.
            admit_after: A key gets its row only when pushes have listed it so many times. Earlier ones are dropped.
            max_age: With a number n, every n-th update evicts the rows that none of the last n updates listed.

        Returns:
            The table's handle.

        Examples:
            >>> import sparkps as ps
            >>> with ps.ParameterStore() as store:
            ...     embeddings = store.keyed("embeddings", 2, optimizer=ps.optim.SGD(lr=0.5))
            ...     embeddings.push_pull([1, -2], 2**40).tolist()
            [-0.5, 1.0]
        """
        row_shape = () if columns is None else (columns,)
        options = {"optimizer": optimizer, "codec": codec, "admit_after": admit_after, "max_age": max_age}
        return require_keyed(self._create(name, None, row_shape, dtype, init, **options))

    def table(self, name: str) -> Table:
        """Return the handle of the table with this name, which was declared here or by a run's workers."""
        if name not in self._tables:
            require(isinstance(name, str), f"store.table takes a table's name, not {name!r}")
            with self._client.lock():
                spec = unpack(self._client.ask_coordinator(protocol.describe(name)))
                self._tables[name] = handle_for(self._client, spec)
        return self._tables[name]

    def keyed_table(self, name: str) -> KeyedTable:
        """Return the handle of the keyed table with this name. It is `table`, but a type checker knows the result."""
        return require_keyed(self.table(name))

    def table_names(self) -> list[str]:
        """Return the names of all tables, whether they were declared here or by a run's workers."""
        return list(self.launcher.ask_coordinator(protocol.names(), strict=True))

    def holds(self, table: Table) -> bool:
        """Return whether a table's handle is one of this store's."""
        return table.address == self._client.address

    def map_shards(self, fn: Callable[[int, dict[str, Partition]], Any]) -> list[Any]:
        """Call a function on every shard, where the rows are.

        Args:
            fn: A function of the shard's index and of its partitions, by their tables' names. It must change none of
                them. It may return what the function of `Table.apply` may.

        Returns:
            Each shard's answer, in the shards' order.
        """
        require(callable(fn), f"map_shards takes a function, not {fn!r}")
        with self._client.lock():
            return self._client.read_all(protocol.visit(pack(fn)))

    def drop(self, name: str) -> None:
        """Free the table with this name, so that the name can be declared again."""
        reference = self.table(name).spec.reference
        with self._client.lock():
            self._client.read_all(protocol.drop(reference))
        del self._tables[name]

    def traffic(self) -> tuple[int, int]:
        """Return the bytes that this store's own handles have sent and received on sockets."""
        return self._client.traffic()

    def _create(
        self, name: str, rows: int | None, row_shape: tuple[int, ...], dtype: DTypeLike, init: Any, **options: Any
    ) -> Table:
        """Declare a table on all shards or on none. `rows` is None for a keyed one."""
        is_array = not isinstance(init, Initializer) and as_array(init, "the values of init").ndim > 0
        require(not (is_array and rows is None), "a keyed table's init must be a number or come from ps.init")
        serial = next(self.launcher.table_serials)
        spec = TableSpec(name, rows, row_shape, table_dtype(dtype), 0 if is_array else init, serial=serial, **options)
        first_values: list[Array | None] = [None] * self.num_shards
        if is_array and rows is not None:
            values = check_values(spec, init, (rows, *row_shape), copy=False).rows
            first_values = [values[start:stop] for start, stop in pairwise(spec.bounds(self.num_shards))]
        elif not isinstance(init, Initializer):
            _check_constant(spec, init)
        with self._client.lock():
            taken = self._client.ask_coordinator(protocol.names())
            require(name not in taken, f"the store already has a table named {name!r}")
            try:
                self._client.exchange([[protocol.create(pack(spec), values)] for values in first_values])
            except SparkPSError:
                with contextlib.suppress(SparkPSError):
                    self._client.ask_all(protocol.drop(spec.reference))
                raise
        self._tables[name] = handle_for(self._client, spec)
        return self._tables[name]


if TYPE_CHECKING:  # This has mypy check that the class is a `Store`.
    _: type[Store] = TableStore


def _check_constant(spec: TableSpec, init: float) -> None:
    """Refuse a number that the table can't hold."""
    number = int(init) if spec.dtype.kind == "i" and init == int(init) else init
    check_values(spec, [[number] * spec.columns], (1, spec.columns), copy=False)


def _close_later(shards: ShardGroup, pid: int) -> None:
    """Close the shards of a store that was garbage collected, in a new thread.

    The collector calls this on any thread: perhaps one that `close` joins, or that holds a lock that it needs.
    """
    if pid == os.getpid():  # A forked child must leave its parent's shards alone.
        threading.Thread(target=shards.close, name="sparkps-close", daemon=True).start()
