"""`ParameterStore`: it starts the shards, declares tables, and runs workers against them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, overload

from sparkps.client import checkpoints
from sparkps.client.table import Table
from sparkps.client.worker import Work
from sparkps.errors import ArgumentError, require, require_count
from sparkps.io.directory import Directory
from sparkps.report.progress import Progress
from sparkps.report.run_record import RunRecord
from sparkps.settings import PREFIX, PROPERTIES
from sparkps.spark.cluster.sessions import require_context
from sparkps.spark.cluster.task_rows import RowSchema
from sparkps.spark.connect import remote_runs
from sparkps.spark.data import by_key
from sparkps.spark.run import retries, runs, table_frames
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.map_partitions import map_partitions
from sparkps.spark.run.placement import Shards, resolve, settings_of, warn_of_unused_shards
from sparkps.spark.run.table_store import TableStore
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark_internals import is_connect
from sparkps.store.clock import BSP, Consistency

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

MAX_SHARDS = 1024


class ParameterStore(TableStore):
    """Sharded tables that the driver and Spark tasks push to and pull from.

    Declare tables with `array`, `matrix` and `keyed`, and run your function against them with `map_partitions` or
    `run`. Close the store, or use it in a `with` block. It stays on the driver, but its tables' handles can be pickled.

    Args:
        spark: A session. Without one, everything runs on this machine, and workers are threads. Under Spark Connect the
            tables live in this process, go out with each `run`, and come back with its result.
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
        require_count("num_shards", num_shards)
        require(num_shards <= MAX_SHARDS, f"num_shards is {num_shards}; the limit is {MAX_SHARDS}")
        require(not processes or placement not in ("barrier", "workers"), 'processes=True is for placement="driver"')
        if processes and placement == "auto":
            placement = "driver"
        if placement == "barrier":
            require_context(spark, 'placement="barrier"', "leave it out")
        self._spark = spark
        own_session = None if is_connect(spark) else spark
        placement = resolve(own_session, placement, num_shards)
        if placement == "workers":
            warn_of_unused_shards(num_shards, 1)
            num_shards = 1
        overrides = settings or {}
        unknown = sorted(set(overrides) - set(PROPERTIES))
        require(not unknown, f"unknown settings {unknown}; there are {', '.join(PROPERTIES)}")
        chosen = settings_of(spark, {PREFIX + name: value for name, value in overrides.items()})
        super().__init__(own_session, placement, Shards(own_session, placement, int(num_shards), processes, chosen))
        self.last_run: RunRecord | None = None
        if is_connect(spark):
            remote_runs.keep_handles_to_runs(self._client)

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all tables, with their optimizer state, as they are at one commit. Other commits wait meanwhile.

        Args:
            path: A folder that Spark can open, and that the driver and the shards share. An earlier checkpoint there is
                replaced once this one is whole.
        """
        home = shared_directory(self._spark, path)
        if self._spark is not None and is_connect(self._spark):
            remote_runs.save(self._spark, self, home)
        else:
            checkpoints.save(self._client, home)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read the tables that `save` wrote, with any number of shards. If shards were lost, start new ones first.

        A table that is declared already keeps its handle and its options, and gets the saved rows. Others are declared
        as they were, unless they used your own optimizer, schedule, codec or initializer: declare those first.

        Args:
            path: The folder or URI that `save` was given.
        """
        home = shared_directory(self._spark, path, checkpoints.OF_STORE.manifests)
        if self._spark is not None and is_connect(self._spark):
            with remote_runs.fetched(self._spark, home) as copy:
                self._load_from(copy)
        else:
            self._load_from(home)

    def _load_from(self, home: Directory) -> None:
        checkpoint = checkpoints.latest(home)
        if checkpoint is None:
            raise ArgumentError(f"{home} holds no finished checkpoint")
        known = {name: table.spec for name, table in self._tables.items()}
        if self.launcher.lost_shard():
            self.launcher.restart_shards()
            saved = {table["name"] for table in checkpoint.manifest["tables"]}
            self._tables = {name: table for name, table in self._tables.items() if name in saved}
        checkpoints.load(self._client, checkpoint, known, self.launcher.table_serials)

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
        require_context(self._spark, "map_partitions", "use store.run")
        with retries.as_user_error():
            return map_partitions(self.launcher, data, fn)

    @overload
    def run(
        self,
        data: Any,
        fn: Work,
        num_workers: int | None = None,
        consistency: Consistency | None = None,
        *,
        partition_by: str | Sequence[str] | None = None,
        schema: None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> list[Any]: ...

    @overload
    def run(
        self,
        data: Any,
        fn: Work,
        num_workers: int | None = None,
        consistency: Consistency | None = None,
        *,
        partition_by: str | Sequence[str] | None = None,
        schema: str | StructType | pa.Schema,
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> DataFrame: ...

    def run(
        self,
        data: Any,
        fn: Work,
        num_workers: int | None = None,
        consistency: Consistency | None = None,
        *,
        partition_by: str | Sequence[str] | None = None,
        schema: str | StructType | pa.Schema | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> list[Any] | DataFrame:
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
            num_workers: By default, one for each partition, up to the task slots; without a session, one.
            consistency: `ps.BSP()`, which is the default, `ps.SSP(k)` or `ps.ASP()`.
            partition_by: A column's name, or a list of them. All rows with equal values there go to one worker, and
                follow each other. Which worker it is depends only on the values and on the number of workers.
            schema: The columns of the rows that `fn` then returns or yields, as Arrow record batches or tables, pandas
                frames, or dicts of columns. It is a string such as "id long, score double", a `StructType`, or an Arrow
                schema, which is the only kind for a store without a session.
            checkpoint_dir: A folder that Spark can open, and that all executors share. With it, the run
                also survives a lost shard, and the same run in a new application resumes.

        Returns:
            What `fn` returned in each worker, by rank. With a `schema`, a DataFrame of all workers' rows, which the
            executors hold as they do a `localCheckpoint`; or without a session, an Arrow table.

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
        require(
            schema is not None or not inspect.isgeneratorfunction(fn),
            'a function that yields rows needs their schema, as in run(..., schema="id long, score double")',
        )
        loan = LoanTerms() if self.placement == "workers" else None
        launch = runs.Launch(
            fn,
            num_workers,
            consistency or BSP(),
            "sparkps: run",
            loan=loan,
            partition_by=by_key.key_names(partition_by, data, in_spark=self._spark is not None),
            schema=None if schema is None else RowSchema.of(self._spark, schema),
        )
        folder = None if checkpoint_dir is None else shared_directory(self._spark, checkpoint_dir)
        with retries.as_user_error():
            if self._spark is not None and is_connect(self._spark):
                record = remote_runs.run(self._spark, self, data, launch, folder)
            else:
                with (
                    self.launcher.checkpoint_manager(folder) as manager,
                    Progress("run", self.launcher.settings.progress, unprompted=False) as progress,
                ):
                    record = runs.run(self.launcher, data, launch, progress, manager)
        self.last_run = record._replace(rows=None)  # Spark frees the rows once nothing refers to their frame.
        if schema is not None:
            return record.rows
        return [outcome.result for outcome in record.outcomes]

    def to_frame(self, table: Table | str) -> DataFrame:
        """Return a copy of a table as it is at one commit, as a DataFrame with the columns `key` and `value`.

        A row of several numbers is an array, and rows come in no particular order. The executors read the copy from the
        shards at once, and hold it as they do a `localCheckpoint`. So later pushes don't change it, and it outlasts the
        store. A store without a session returns an Arrow table.

        Args:
            table: One of this store's tables, or its name.

        Examples:
            >>> import sparkps as ps
            >>> with ps.ParameterStore() as store:
            ...     table = store.matrix("m", 2, 2, dtype="int64", init=[[1, 2], [3, 4]])
            ...     store.to_frame(table).to_pydict()
            {'key': [0, 1], 'value': [[1, 2], [3, 4]]}
        """
        require(isinstance(table, Table | str), f"to_frame takes a table or its name, not {table!r}")
        handle = self.table(table) if isinstance(table, str) else table
        require(self.holds(handle), f"table {handle.name!r} is in another store")
        return table_frames.frame_of(self._spark, self._client, handle.spec)
