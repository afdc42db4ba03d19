"""Folders of files on any file system that Spark can reach, through its Hadoop configuration."""

import contextlib
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from sparkps.errors import ArgumentError, StorageError
from sparkps.spark.sessions import require_context
from sparkps.store.files import Directory

Place = TypeVar("Place")  # a folder, as one file system's interface names it
_CHUNK = 8 << 20
_ARROW_SCHEMES = {"s3a": "s3", "s3n": "s3"}


class Folder:
    def __init__(self, spark: SparkSession, path: str) -> None:
        require_context(spark, "this job", "run it with a --master in place of --remote")
        assert spark._jvm is not None
        self._name, self._path = path, spark._jvm.org.apache.hadoop.fs.Path
        try:
            self._system = self._path(path).getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
            self._root = self._system.makeQualified(self._path(path))
        except Py4JJavaError as error:
            raise ArgumentError(f"Spark can't reach {path}: {error.java_exception.getMessage()}") from None

    def read(self, name: str) -> bytes:
        path = self._path(self._root, name)
        if not self._system.exists(path):
            raise FileNotFoundError(path.toString())
        try:
            with contextlib.closing(self._system.open(path)) as stream:
                return b"".join(iter(lambda: stream.readNBytes(_CHUNK), b""))
        except Py4JJavaError as error:
            raise StorageError(f"can't read {name} of {self._name}: {error.java_exception.getMessage()}") from None

    def directory(self) -> Directory:
        """Return this folder as pyarrow reaches it, from any process."""
        return _directory(self._root)

    def holds(self, other: "Folder") -> bool:
        """Say whether `other` is this folder, or lies in it."""
        return bool((other._root.toString() + "/").startswith(self._root.toString().rstrip("/") + "/"))

    def exists(self) -> bool:
        return bool(self._system.exists(self._root))

    def check_target(self, overwrite: bool) -> bool:
        """Return whether the folder exists, which is an error without `overwrite`."""
        exists = self.exists()
        if exists and not overwrite:
            raise already_exists(self._name)
        return exists

    def write(
        self, files: Mapping[str, bytes], overwrite: bool, add: Callable[[Directory], None] | None = None
    ) -> None:
        """Write the files beside the folder, then swap them in, so that a failure leaves an old copy whole.

        Before the swap, `add` may put more into the new folder.
        """
        exists = self.check_target(overwrite)
        token = secrets.token_hex(4)
        new, old = self._root.suffix(f".new-{token}"), self._root.suffix(f".old-{token}")
        try:
            for name, content in files.items():
                self._write_file(self._path(new, name), content)
            if add:
                add(_directory(new))
            swap(new, self._root, old if exists else None, self._rename)
        except Py4JJavaError as error:
            raise StorageError(f"can't save to {self._name}: {error.java_exception.getMessage()}") from None
        finally:
            with contextlib.suppress(Py4JJavaError):
                self._system.delete(new, True)
        self._system.delete(old, True)

    def _write_file(self, path: object, content: bytes) -> None:
        with contextlib.closing(self._system.create(path)) as stream:
            for start in range(0, len(content), _CHUNK):
                stream.write(content[start : start + _CHUNK])

    def _rename(self, source: object, target: object) -> None:
        if not self._system.rename(source, target):
            raise StorageError(f"can't save to {self._name}: the file system refused to rename {source} to {target}")


def swap(new: Place, target: Place, aside: Place | None, move: Callable[[Place, Place], None]) -> None:
    """Move `new` to `target`. An old copy there first goes to `aside`, and comes back if that move fails."""
    if aside is not None:
        move(target, aside)
    try:
        move(new, target)
    except BaseException:
        if aside is not None:
            move(aside, target)
        raise


def already_exists(path: str) -> ArgumentError:
    return ArgumentError(
        f"{path} already exists; to replace it, use write().overwrite().save(), or a job's --overwrite"
    )


def literal(path: str) -> str:
    """Return a path as Spark's readers must be given it, since they take it for a pattern."""
    return re.sub(r"([][{}*?\\])", r"\\\1", path)


def directory_at(uri: str) -> Directory:
    """Return the folder at one of Hadoop's URIs, as pyarrow reaches it."""
    scheme, authority, path, *_ = urlsplit(uri)
    return Directory(unquote(path) if scheme == "file" else f"{_ARROW_SCHEMES.get(scheme, scheme)}://{authority}{path}")


def _directory(path: Any) -> Directory:
    return directory_at(path.toUri().toString())
