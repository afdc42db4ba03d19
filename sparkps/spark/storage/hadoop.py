"""Any file system that a session's Hadoop configuration opens, from the driver and from tasks alike.

The driver uses its own JVM. Other processes get the session's configuration, and use it in a `helper_jvm`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from sparkps import spark_internals
from sparkps.io.file_systems import Kind
from sparkps.io.spill import spill_folders
from sparkps.net.redaction import holds_secret, redact_logs
from sparkps.spark.cluster.properties import property_of
from sparkps.spark.cluster.sessions import property_names
from sparkps.spark.storage.helper_jvm import helper_jvm

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_HADOOP_PREFIX = "spark.hadoop."
_COPY_BYTES = 1 << 20
_PICKLERS = ("pickle", "numba")  # numba has a cloudpickle of its own.


class SessionConfiguration(NamedTuple):
    """What another JVM needs in order to open a session's file systems. It holds the session's credentials."""

    class_path: tuple[str, ...]
    properties: tuple[tuple[str, str], ...] = ()  # to set on top of that JVM's own files
    written: bytes = b""  # a whole Hadoop configuration and then any delegation tokens, as Hadoop writes them
    user: str = ""  # whom the driver acts as

    @staticmethod
    def of(spark: SparkSession) -> SessionConfiguration:
        """Return all that a classic session has, or the properties that a Connect session shows."""

        def value(name: str) -> str:
            return property_of(spark, name) or ""

        class_path = value("spark.executor.extraClassPath").split(os.pathsep)
        class_path += [urlsplit(jar).path for jar in value("spark.jars").split(",")]
        if spark_internals.is_connect(spark):
            # A session's own property, such as fs.s3a.access.key, comes last and wins.
            names = sorted(property_names(spark), key=lambda name: not name.startswith(_HADOOP_PREFIX))
            wanted = [name for name in names if name.startswith(_HADOOP_PREFIX) or not name.startswith("spark.")]
            properties = tuple((name.removeprefix(_HADOOP_PREFIX), value(name)) for name in wanted)
            return SessionConfiguration(tuple(filter(None, class_path)), properties)
        jvm = spark_internals.jvm_of(spark)
        class_path += jvm.java.lang.System.getProperty("java.class.path").split(os.pathsep)
        with _scratch_file() as scratch:
            with contextlib.closing(jvm.java.io.DataOutputStream(jvm.java.io.FileOutputStream(str(scratch)))) as stream:
                spark_internals.hadoop_configuration(spark).write(stream)
                _user(jvm).getCredentials().writeTokenStorageToStream(stream)
            return SessionConfiguration(
                tuple(filter(None, class_path)), (), scratch.read_bytes(), _user(jvm).getShortUserName()
            )


@holds_secret
class HadoopFileSystem:
    """The `FileSystem` of a scheme and a host. Its paths are whole URIs, without escapes, as Hadoop shows them."""

    def __init__(self, name: str, configuration: SessionConfiguration | None, spark: SparkSession | None) -> None:
        """Take a classic session to use, or else the configuration for a helper JVM."""
        self.name = name
        self._configuration = configuration
        self._spark = spark

    def __reduce__(self) -> tuple[Any, ...]:
        redact_logs()
        if self._configuration is None:
            assert self._spark is not None
            self._configuration = SessionConfiguration.of(self._spark)
        if not _is_pickled_for_tasks():
            return HadoopFileSystem, (self.name, SessionConfiguration(self._configuration.class_path), None)
        return HadoopFileSystem, (self.name, self._configuration, None)

    def __deepcopy__(self, memo: object) -> HadoopFileSystem:
        return self

    def kind_of(self, path: str) -> Kind:
        """Ask Hadoop for the path's status."""
        with self._opened(path) as (_, system, at), _if_found():
            return "folder" if system.getFileStatus(at).isDirectory() else "file"
        return None

    def names_in(self, path: str) -> list[str]:
        """List a folder."""
        with self._opened(path) as (_, system, at), _if_found():
            return [status.getPath().getName() for status in system.listStatus(at)]
        return []

    def load(self, path: str) -> pa.Buffer:
        """Read a file by way of a private local one, which is many times faster than Py4J."""
        with self._opened(path) as (jvm, system, at), _scratch_file() as scratch:
            source = system.open(at)
            _utilities(jvm).copyBytes(source, jvm.java.io.FileOutputStream(str(scratch)), _COPY_BYTES, True)
            return pa.py_buffer(scratch.read_bytes())

    def store(self, path: str, content: bytes | pa.Buffer) -> None:
        """Write a file, with any folders above it, in the same way."""
        with self._opened(path) as (jvm, system, at), _scratch_file() as scratch:
            scratch.write_bytes(content)
            source = jvm.java.io.FileInputStream(str(scratch))
            with contextlib.closing(source), contextlib.closing(system.create(at)) as target:
                _utilities(jvm).copyBytes(source, target, _COPY_BYTES, False)
                if target.hasCapability("hsync"):
                    target.hsync()

    def delete(self, path: str) -> None:
        """Delete what is there."""
        with self._opened(path) as (_, system, at), _if_found():
            if not system.delete(at, True) and system.exists(at):
                raise OSError("the file system refused")

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[tuple[Any, Any, Any]]:
        """Yield a JVM, Hadoop's file system and its path. Turn their errors into an OSError."""
        try:
            jvm, system = self._system(path)
            yield jvm, system, jvm.org.apache.hadoop.fs.Path(path)
        except (Py4JError, PySparkException) as error:  # PySpark translates some of Java's errors.
            raise OSError(spark_internals.java_message(error) or str(error)) from None

    def _system(self, path: str) -> tuple[Any, Any]:
        if self._spark is not None and not spark_internals.is_stopped(self._spark.sparkContext):
            jvm = spark_internals.jvm_of(self._spark)
            return jvm, jvm.org.apache.hadoop.fs.Path(path).getFileSystem(self._sessions_own)
        if self._configuration is None:
            raise OSError("its Spark session has stopped")
        jvm = helper_jvm(self._configuration.class_path)
        return jvm, _system_in_helper(jvm, self._configuration, self.name)

    @functools.cached_property
    def _sessions_own(self) -> Any:
        assert self._spark is not None
        return spark_internals.hadoop_configuration(self._spark)


@functools.lru_cache(maxsize=8)
def _system_in_helper(jvm: Any, session: SessionConfiguration, root: str) -> Any:
    """Return a file system of its own for each configuration, since Hadoop's cache would mix up their credentials."""
    hadoop = jvm.org.apache.hadoop
    configuration = hadoop.conf.Configuration()
    if session.written:
        with _scratch_file() as scratch:
            scratch.write_bytes(session.written)
            with contextlib.closing(jvm.java.io.DataInputStream(jvm.java.io.FileInputStream(str(scratch)))) as stream:
                configuration.readFields(stream)
                tokens = hadoop.security.Credentials()
                tokens.readTokenStorageStream(stream)
    for name, value in session.properties:
        configuration.set(name, value)
    hadoop.security.UserGroupInformation.setConfiguration(configuration)
    if session.written:
        _user(jvm).addCredentials(tokens)
    uri = hadoop.fs.Path(f"{root}/").toUri()
    user = session.user or os.environ.get("SPARK_USER")
    if user and not hadoop.security.UserGroupInformation.isSecurityEnabled():  # An executor may run as another.
        return hadoop.fs.FileSystem.newInstance(uri, configuration, user)
    return hadoop.fs.FileSystem.newInstance(uri, configuration)


def _is_pickled_for_tasks() -> bool:
    """In a `__reduce__`, say whether PySpark or sparkps has asked for the pickle. Anyone else may be writing a file."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (module.partition(".")[0] for module in modules if module != __name__)
    return next((name for name in packages if name not in _PICKLERS), "") in ("pyspark", "sparkps")


@contextlib.contextmanager
def _if_found() -> Iterator[None]:
    """Leave the block if Hadoop finds nothing at a path."""
    try:
        yield
    except Py4JError as error:
        if spark_internals.java_class(error) != "java.io.FileNotFoundException":
            raise


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir=spill_folders()[0], prefix="sparkps-") as file:
        yield Path(file.name)


def _user(jvm: Any) -> Any:
    return jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser()


def _utilities(jvm: Any) -> Any:
    return jvm.org.apache.hadoop.io.IOUtils
