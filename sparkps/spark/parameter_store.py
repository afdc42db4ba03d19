"""`ParameterStore`: it starts the shards, declares tables, and runs workers against them."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import ArrayLike, DTypeLike

from sparkps.client import checkpoints
from sparkps.client.checks import as_array, check_values
from sparkps.client.table import KeyedTable, Table, handle_for, require_keyed
from sparkps.client.worker import Work
from sparkps.errors import ArgumentError, SparkPSError, require, require_count
from sparkps.io.directory import Directory
from sparkps.jit import Array
from sparkps.report.progress import Progress
from sparkps.report.run_record import RunRecord
from sparkps.settings import PREFIX, PROPERTIES
from sparkps.spark.cluster.sessions import require_context
from sparkps.spark.run import retries, runs
from sparkps.spark.run.launch import Launcher
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.map_partitions import map_partitions
from sparkps.spark.run.placement import ShardGroup, Shards, resolve, settings_of, warn_of_unused_shards
from sparkps.store import protocol
from sparkps.store.clock import BSP, Consistency
from sparkps.store.codec import Codec
from sparkps.store.functions import pack, unpack
from sparkps.store.init import Initializer
from sparkps.store.optim import Optimizer
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec, table_dtype

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkps.client.store import Store

MAX_SHARDS = 1024


class ParameterStore:
    """Sharded tables that the driver and Spark tasks push to and pull from.

    Declare tables with `array`, `matrix` and `keyed`, and run your function against them with `map_partitions` or
    `run`. Close the store, or use it in a `with` block. It stays on the driver, but its tables' handles can be pickled.

    Args:
        spark: A classic session. Without one, everything runs on this machine, and workers are threads.
        placement: Where the shards live: "driver", or "barrier" for the tasks of a barrier stage, each of which holds
            a task slot. With "workers", each `run` takes the tables from the driver to a shard in every worker, and
            brings them back when it ends. "auto" takes "barrier" for several shards on a large cluster without dynamic
            allocation, and otherwise "driver".
        num_shards: The number of shards, up to 1024. Each holds one partition of every table.
        processes: Whether shards on the driver are processes of their own, and not threads.
        settings: Values that override the `spark.sparkps.*` properties, by their short names, as in
            `{"timeout": "60s"}`.

    Attributes:
        placement: "driver", "barrier" or "workers".
        num_shards: The number of shards.
        last_run: The steps, timings and recoveries of the last `run` that succeeded, or None.
        launcher: What starts jobs against the shards, for estimators and `ps.train`. It may change in any release.

    Examples:
        >>> import sparkps as ps
        >>> with ps.ParameterStore(num_shards=2) as store:
        ...     counts = store.array("counts", 4, dtype="int64")
        ...     counts.push([1, 1, 5], keys=[0, 0, 3])
        ...     counts.pull().tolist()
        [2, 0, 0, 5]
    """

    def __init__(
        self,
        spark: SparkSession | None = None,
        placement: str = "auto",
        num_shards: int = 1,
        *,
        processes: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        require(spark is None or hasattr(spark, "createDataFrame"), f"spark must be a SparkSession, not {spark!r}")
        require_context(spark, "a ParameterStore", "the estimators and ps.train work there")
        require_count("num_shards", num_shards)
        require(num_shards <= MAX_SHARDS, f"num_shards is {num_shards}; the limit is {MAX_SHARDS}")
        require(not processes or placement not in ("barrier", "workers"), 'processes=True is for placement="driver"')
        if processes and placement == "auto":
            placement = "driver"
        placement = resolve(spark, placement, num_shards)
        if placement == "workers":
            warn_of_unused_shards(num_shards, 1)
            num_shards = 1
        overrides = settings or {}
        unknown = sorted(set(overrides) - set(PROPERTIES))
        require(not unknown, f"unknown settings {unknown}; there are {', '.join(PROPERTIES)}")
        chosen = settings_of(spark, {PREFIX + name: value for name, value in overrides.items()})
        self._open(spark, placement, Shards(spark, placement, int(num_shards), processes, chosen))

    def _open(self, spark: SparkSession | None, placement: str, shards: ShardGroup) -> None:
        """Take over shards that are running."""
        self.placement = placement
        self.launcher = Launcher(spark, shards)
        self.num_shards: int = self.launcher.client.shards
        self.last_run: RunRecord | None = None
        self._shards = shards
        self._client = self.launcher.client
        self._tables: dict[str, Table] = {}
        # Handles keep the client alive, so the shards of an unclosed store last as long as anything can use them.
        self._finalizer = weakref.finalize(self._client, _close_later, shards, os.getpid())
        self._finalizer.atexit = False  # Every kind of shard ends with this process anyway.

    def __enter__(self) -> ParameterStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"ParameterStore(placement={self.placement!r}, num_shards={self.num_shards}, tables={list(self._tables)})"
        )

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a ParameterStore stays on the driver; in a task, use worker.table(name) or a table's handle"
        )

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all tables, with their optimizer state, as they are at one commit. Other commits wait meanwhile.

        Args:
            path: A folder that the driver and the shards share, or a URI for pyarrow. An earlier checkpoint there is
                replaced once this one is whole.
        """
        checkpoints.save(self._client, Directory(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read the tables that `save` wrote, with any number of shards. If shards were lost, start new ones first.

        A table that is declared already keeps its handle and its options, and gets the saved rows. Others are declared
        as they were, unless they used your own optimizer, schedule, codec or initializer: declare those first.

        Args:
            path: The folder or URI that `save` was given.
        """
        home = Directory(path)
        checkpoint = checkpoints.latest(home)
        if checkpoint is None:
            raise ArgumentError(f"{home} holds no finished checkpoint")
        known = {name: table.spec for name, table in self._tables.items()}
        if self.launcher.lost_shard():
            self.launcher.restart_shards()
            saved = {table["name"] for table in checkpoint.manifest["tables"]}
            self._tables = {name: table for name, table in self._tables.items() if name in saved}
        checkpoints.load(self._client, checkpoint, known, self.launcher.table_serials)

    def traffic(self) -> tuple[int, int]:
        """Return the bytes that this store's own handles have sent and received on sockets."""
        return self._client.traffic()

    def map_partitions(self, data: Any, fn: Work) -> list[Any]:
        """Call a function on every partition of the data, as ordinary tasks that needn't run at once.

        A partition's pushes commit together when `fn` returns, and only once, however often Spark runs the task.

        Args:
            data: A DataFrame or an RDD. A store without a session takes None, a sequence, or a pandas or Arrow table.
            fn: A function of a `Worker` and an iterator over the partition: Arrow record batches of a DataFrame or a
                table, and otherwise the elements.

        Returns:
            What `fn` returned for each partition, in order.

        Examples:
            >>> import sparkps as ps
            >>> def add(worker, numbers):
            ...     worker.table("total").push([sum(numbers)])
            >>> with ps.ParameterStore() as store:
            ...     total = store.array("total", 1, dtype="int64")
            ...     _ = store.map_partitions(range(101), add)
            ...     total.pull().tolist()
            [5050]
        """
        require(callable(fn), f"map_partitions takes the data, then a function, not {fn!r}")
        with retries.as_user_error():
            return map_partitions(self.launcher, data, fn)

    def run(
        self,
        data: Any,
        fn: Work,
        num_workers: int | None = None,
        consistency: Consistency | None = None,
        *,
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> list[Any]:
        """Call a function on workers that all run at once, and that commit their pushes step by step.

        A worker ends a step with `worker.clock()`. Pushes that are still staged when `fn` returns commit as a last
        step. The first error in any worker ends the run, and is raised here. Progress is shown once a worker calls
        `worker.report(done=...)`.

        When a worker is lost, `fn` runs again on all, and its pushes are ignored until it is back at its committed
        step; `worker.resume()` goes straight there. docs/faults.md has the rules.

        Args:
            data: A DataFrame, an RDD, or None for no rows. A store without a session takes None, a sequence, or a
                pandas or Arrow table.
            fn: A function of a `Worker` and an iterator over its rows, as in `map_partitions`.
            num_workers: By default, one for each partition, up to the task slots there are; without a session, one.
            consistency: `ps.BSP()`, which is the default, `ps.SSP(k)` or `ps.ASP()`.
            checkpoint_dir: A folder that the driver and all executors share, or a URI for pyarrow. With it, the run
                also survives a lost shard, and the same run in a new application resumes.

        Returns:
            What `fn` returned in each worker, by rank.

        Examples:
            >>> import sparkps as ps
            >>> def count(worker, batches):
            ...     while worker.step < 3:
            ...         worker.table("steps").push([1])
            ...         worker.clock()
            ...     return worker.table("steps").pull().tolist()
            >>> with ps.ParameterStore() as store:
            ...     steps = store.array("steps", 1, dtype="int64")
            ...     store.run(None, count, num_workers=2)
            [[6], [6]]
        """
        require(callable(fn), f"run takes the data, then a function, not {fn!r}")
        loan = LoanTerms() if self.placement == "workers" else None
        launch = runs.Launch(fn, num_workers, consistency or BSP(), "sparkps: run", loan=loan)
        with (
            retries.as_user_error(),
            self.launcher.checkpoint_manager(checkpoint_dir) as manager,
            Progress("run", self.launcher.settings.progress, unprompted=False) as progress,
        ):
            self.last_run = runs.run(self.launcher, data, launch, progress, manager)
        return [outcome.result for outcome in self.last_run.outcomes]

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
    _: type[Store] = ParameterStore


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
