"""The `Folder` of a Spark Connect session, whose client has no Hadoop and may see none of the cluster's disks.

Spark's own reader fetches files. No writer of Spark's can name a file, so a task does all else.
"""

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkps.errors import StorageError
from sparkps.io.directory import Directory
from sparkps.io.file_systems import FileSystem, Kind
from sparkps.io.folders import Folder
from sparkps.io.saves import probe_name
from sparkps.spark.cluster.failures import first_line
from sparkps.spark.cluster.queries import CHUNK, collected, in_task
from sparkps.spark.storage.hadoop import HadoopFileSystem, SessionConfiguration
from sparkps.spark.storage.paths import literal, mounted_path, path_for_spark, root_of

Result = TypeVar("Result")


class ConnectFolder:
    """A path in a Connect session. What runs in a task first has Spark write a probe there, which makes the folder."""

    def __init__(self, spark: SparkSession, path: "str | os.PathLike[str]") -> None:
        self._spark = spark
        self._name = path_for_spark(path)
        self._path = self._name.rstrip("/")
        self._uri: str | None = None  # where Spark takes the path to be, once a listing has shown that
        self._reached: Directory | None = None  # the same, once a task has seen the folder

    def __str__(self) -> str:
        return str(self._name)

    def is_file(self) -> bool:
        """Say whether the path itself is a file, by Spark's reader."""
        return self._has_match(literal(self._path)) and not self._has_match(f"{literal(self._path)}/*")

    def entries(self, inner: str = "") -> list[str]:
        """Return the names in the folder `inner`, as a task sees them."""
        return self.run(methodcaller("entries", inner))

    def entries_including(self, patterns: Sequence[str]) -> list[str]:
        """Return only the files at the top that match these globs, by Spark's reader."""
        try:
            found = self._files(f"{literal(self._path)}/{{{','.join(patterns)}}}").inputFiles()
        except FileNotFoundError:
            return []
        if found:
            self._uri = found[0].rpartition("/")[0]
        return sorted(uri.rpartition("/")[2] for uri in found)

    def get(self, name: str) -> bytes:
        """Return a file's content by Spark's reader, or raise FileNotFoundError."""
        try:
            files = self._files(literal(f"{self._path}/{name}"))
        except FileNotFoundError:
            raise FileNotFoundError(name) from None
        starts = F.explode(F.sequence(F.lit(1), F.length("content"), F.lit(CHUNK)))
        files = files.where("length > 0").select("content", starts.alias("start"))
        chunks = collected(files.select(F.expr(f"substring(content, start, {CHUNK})")), f"reading {self}")
        return b"".join(chunks.column(0).to_pylist())

    def put(self, name: str, content: bytes) -> None:
        """Write a file, in a task."""
        self.run(methodcaller("put", name, content))

    def delete(self, name: str) -> None:
        """Delete a file or a folder, in a task."""
        self.run(methodcaller("delete", name))

    def run(self, function: Callable[[Folder], Result]) -> Result:
        """Call a function in a task, with this folder as the task reaches it."""
        return in_task(self._spark, partial(function, self._reach()), f"saving to {self}")

    def directory(self, holding: str = "") -> Directory:
        """Return this folder as tasks reach it. If any file in it matches the glob `holding`, nothing is written."""
        if holding:
            with contextlib.suppress(FileNotFoundError):
                for found in self._files(f"{literal(self._path)}/{holding}").inputFiles()[:1]:
                    self._uri = found.rsplit("/", holding.count("/") + 1)[0]
        return self._reach() if self._uri is None else self._directory_at(self._uri)

    def _reach(self) -> Directory:
        """Have Spark write a probe, which shows where it takes the path to be, and have a task find it there."""
        if self._reached is None:
            name = probe_name()
            probe = f"{self._path}/{name}"
            try:
                self._spark.range(1, numPartitions=1).selectExpr("''").write.text(probe)
            except PySparkException as error:
                raise StorageError(f"can't save to {self}: {first_line(error)}") from None
            written = self._files(literal(probe)).inputFiles()[0]  # <folder>/<probe>/<file>
            directory = self._directory_at(written.rsplit("/", 2)[0])
            in_task(self._spark, partial(_remove_probe, directory, name), f"saving to {self}")
            self._reached = directory
        return self._reached

    def _directory_at(self, uri: str) -> Directory:
        """Return the folder at one of Hadoop's URIs, which may have escapes."""
        uri = unquote(uri)
        look = partial(mounted_path, uri)
        if local := in_task(self._spark, look, f"finding {self}") if uri.startswith("dbfs:") else look():
            return Directory(local)
        system = HadoopFileSystem(root_of(uri), SessionConfiguration.of(self._spark), None)
        return Directory.on(TaskFileSystem(self._spark, system), uri)

    def _has_match(self, pattern: str) -> bool:
        try:
            return bool(self._files(pattern).inputFiles())
        except FileNotFoundError:
            return False

    def _files(self, pattern: str) -> DataFrame:
        """Return the files that match a glob, or raise FileNotFoundError."""
        files = self._spark.read.format("binaryFile").load(pattern)
        try:
            _ = files.schema  # Connect resolves the path only when something needs it.
        except PySparkException as error:
            if "PATH_NOT_FOUND" not in str(error):
                raise StorageError(f"can't read {self}: {first_line(error)}") from None
            raise FileNotFoundError(pattern) from None
        return files


class TaskFileSystem:
    """A `FileSystem` for a Connect client, whose every operation is a task. It pickles as the tasks' own."""

    def __init__(self, spark: SparkSession, system: FileSystem) -> None:
        self.name = system.name
        self._spark = spark
        self._system = system

    def __reduce__(self) -> tuple[Any, ...]:
        return itemgetter(0), ((self._system,),)

    def kind_of(self, path: str) -> Kind:
        """Ask a task."""
        return self._in_task(partial(self._system.kind_of, path))

    def names_in(self, path: str) -> list[str]:
        """Ask a task."""
        return self._in_task(partial(self._system.names_in, path))

    def load(self, path: str) -> pa.Buffer:
        """Ask a task."""
        return self._in_task(partial(self._system.load, path))

    def store(self, path: str, content: "bytes | pa.Buffer") -> None:
        """Ask a task."""
        self._in_task(partial(self._system.store, path, content))

    def delete(self, path: str) -> None:
        """Ask a task."""
        self._in_task(partial(self._system.delete, path))

    def _in_task(self, function: Callable[[], Result]) -> Result:
        return in_task(self._spark, function, f"a task on {self.name}")


def load_on_the_client(spark: SparkSession, pickled: bytes) -> Any:
    """Load a task's result, so that the client reaches any folder in it through tasks."""

    def through_tasks(*arguments: Any) -> TaskFileSystem:
        return TaskFileSystem(spark, HadoopFileSystem(*arguments))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return through_tasks if found is HadoopFileSystem else found

    return Unpickler(io.BytesIO(pickled)).load()


def _remove_probe(folder: Directory, name: str) -> None:
    if name not in folder.entries():
        raise StorageError(f"can't save to {folder}: Spark wrote {name} there, and a task doesn't see it")
    folder.delete(name)
