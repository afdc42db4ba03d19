"""`store.run` under Spark Connect. The tables live on the client, go out with the stage, and come back with its result.

They travel as the files of a checkpoint. A run that fails leaves them as they were.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sparkps.client import attempts, checkpoints
from sparkps.client.client import Client
from sparkps.client.worker import Worker
from sparkps.client.worker_session import WorkerSession
from sparkps.errors import ArgumentError, RouteError, require, require_count
from sparkps.io.directory import Directory
from sparkps.report.run_record import RunRecord
from sparkps.spark.cluster.queries import in_task
from sparkps.spark.cluster.sessions import is_frame
from sparkps.spark.connect.query import NoRowsError, Query
from sparkps.spark.connect.slots import ConnectSlots
from sparkps.spark.data import fingerprints
from sparkps.spark.run import placement, runs, sizing
from sparkps.spark.run.launch import RunningWorkers
from sparkps.spark.run.result_limits import check_within, returnable_bytes
from sparkps.spark.run.table_store import TableStore
from sparkps.store.clock import check_consistency
from sparkps.store.functions import pack
from sparkps.store.spec import TableSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_loading = threading.local()  # Its `worker` is the one whose function is being loaded.


def keep_handles_to_runs(client: Client) -> None:
    """Have a store's pickled handles reach the tables of the run that they are in, since tasks can't reach these."""
    client.found_by = _client_of_this_run


def _client_of_this_run() -> Client:
    worker: WorkerSession | None = getattr(_loading, "worker", None)
    require(worker, "under Spark Connect, a table's handle works in a task only in the function of its store's run")
    assert worker is not None
    return Client(worker.assignment.address, worker.assignment.local)


def save(spark: SparkSession, store: TableStore, home: Directory) -> None:
    """Have a task write the tables as a checkpoint, since the client may not reach the folder."""
    in_task(spark, partial(checkpoints.put_files, home, _Tables.of(store).files), f"saving to {home}")


def fetched(spark: SparkSession, home: Directory) -> contextlib.AbstractContextManager[Directory]:
    """Have a task read the last checkpoint, and return a context that has a local copy of it."""
    files = in_task(spark, partial(checkpoints.files_of_latest, home), f"reading {home}")
    if not files:
        raise ArgumentError(f"{home} holds no finished checkpoint")
    return _in_local_folder(files)


def run(
    spark: SparkSession, store: TableStore, data: DataFrame | None, launch: runs.Launch, folder: Directory | None
) -> RunRecord:
    """Run on the cluster, and put the tables that come back in the store. Its other users wait meanwhile."""
    require(data is None or is_frame(data), f"under Spark Connect, run takes a DataFrame or None, not {data!r:.80}")
    slots = ConnectSlots.of(spark)
    settings = store.launcher.settings
    if launch.workers is not None:
        require_count("num_workers", launch.workers)
        slots.check(launch.workers)
        return _on_workers(spark, store, data, launch, folder)
    try:
        workers = sizing.workers_of_run(slots, data, settings)
        return _on_workers(spark, store, data, launch._replace(workers=workers), folder)
    except RouteError as error:
        slots.note_missing_routes(error)
    return _on_workers(spark, store, data, launch._replace(workers=1), folder)


def _on_workers(
    spark: SparkSession, store: TableStore, data: DataFrame | None, launch: runs.Launch, folder: Directory | None
) -> RunRecord:
    assert launch.workers is not None
    workers = int(launch.workers)
    launcher = store.launcher
    check_consistency(launch.consistency, workers)
    if launch.loan:
        placement.require_lockstep(launch.consistency)
    no_rows = spark.range(workers, numPartitions=workers)
    rows = no_rows if data is None else launch.rows_by_worker(data, workers)
    if folder:
        rows_hash = "" if data is None else fingerprints.of_rows(rows, by_partition=True)
        launch = launch._replace(identity=fingerprints.of_value((launch.definition, rows_hash)))
    with launcher.client.lock():
        tables = _Tables.of(store)
        limit = returnable_bytes(spark)
        check_within(limit, tables.size, "the tables")
        serial = next(launcher.job_serials)

        def query_on(frame: DataFrame) -> Query:
            work = partial(_call_pickled, pack(launch.work).tobytes(), frame is not no_rows)
            part = _DriverPart(tables, launch._replace(work=work), serial, folder, limit)
            sizes = sizing.Sizes(workers, 1, "barrier")
            return Query("run", part.run, frame, "", sizes, launcher.settings, folder, schema=launch.schema)

        try:
            record, returned = query_on(rows).run()
        except NoRowsError:
            record, returned = query_on(no_rows).run()
        returned.load_into(store)
    return record


class _Tables(NamedTuple):
    """All tables of a store, with their optimizer state."""

    specs: dict[str, TableSpec]
    files: dict[str, bytes]  # by name

    @staticmethod
    def of(store: TableStore) -> _Tables:
        with tempfile.TemporaryDirectory() as path:
            specs = checkpoints.save(store.launcher.client, Directory(path))
            return _Tables(specs, checkpoints.files_of_latest(Directory(path)))

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))

    def load_into(self, store: TableStore) -> None:
        with _in_local_folder(self.files) as folder:
            checkpoint = checkpoints.latest(folder)
            assert checkpoint is not None
            checkpoints.load(store.launcher.client, checkpoint, self.specs, store.launcher.table_serials)


@contextlib.contextmanager
def _in_local_folder(files: dict[str, bytes]) -> Iterator[Directory]:
    with tempfile.TemporaryDirectory() as path:
        checkpoints.put_files(Directory(path), files)
        yield Directory(path)


class _DriverPart(NamedTuple):
    """What task 0 does in a run."""

    tables: _Tables
    launch: runs.Launch
    serial: int
    folder: Directory | None
    most_bytes: int  # of the tables that can come back

    def run(self, store: TableStore, running: RunningWorkers, workers: int) -> tuple[RunRecord, _Tables]:
        launcher = store.launcher
        launcher.job_serials = itertools.count(self.serial)
        self.tables.load_into(store)
        with launcher.checkpoint_manager(self.folder) as manager:
            record = runs.run(launcher, running, self.launch._replace(workers=workers), None, manager)
            tables = _Tables.of(store)
            check_within(self.most_bytes, tables.size, "the tables")  # An error here keeps the checkpoints.
            return record, tables


def _call_pickled(pickled: bytes, has_rows: bool, worker: Worker, batches: Iterator[Any]) -> Any:
    """Load the user's function only now, so that the handles in it can find the run's tables, and call it."""
    _loading.worker = attempts.current_worker(pickled=True)
    try:
        work = pickle.loads(pickled)
    finally:
        _loading.worker = None
    return work(worker, batches if has_rows else iter(()))
