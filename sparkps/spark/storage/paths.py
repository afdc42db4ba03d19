"""What a path means to a classic session: what it means to Spark, so one without a scheme is on the default system."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkps import spark_internals
from sparkps.errors import ArgumentError, require
from sparkps.io.credentials import PublicPath, secret_options
from sparkps.io.directory import Directory, require_path
from sparkps.spark.storage.hadoop import HadoopFileSystem

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def hadoop_directory(spark: SparkSession, path: str | os.PathLike[str]) -> Directory:
    """Return the folder that a path means to a classic session."""
    public = path_for_spark(path)
    try:
        at = spark_internals.jvm_of(spark).org.apache.hadoop.fs.Path(public)
        system = at.getFileSystem(spark_internals.hadoop_configuration(spark))
        uri = str(at.makeQualified(system.getUri(), system.getWorkingDirectory()).toString())
    except (Py4JJavaError, PySparkException) as error:
        raise ArgumentError(f"Spark can't reach {public}: {spark_internals.java_message(error) or error}") from None
    local = mounted_path(uri)
    return Directory(local) if local else Directory.on(HadoopFileSystem(root_of(uri), None, spark), uri)


def hadoop_knows(spark: SparkSession, scheme: str) -> bool:
    """Say whether a classic session has the classes of a scheme's file system."""
    try:
        system = spark_internals.jvm_of(spark).org.apache.hadoop.fs.FileSystem
        system.getFileSystemClass(scheme, spark_internals.hadoop_configuration(spark))
    except Py4JJavaError:
        return False
    return True


def mounted_path(uri: str) -> str | None:
    """Return the local path of one of Hadoop's URIs, if it has one. Databricks may mount its volumes and DBFS."""
    scheme, _, rest = uri.partition(":")
    path = re.sub(r"^//[^/]*", "", rest)
    if scheme == "dbfs" and (volume := re.match(r"/Volumes(/[^/]+){3}", path)):
        return path if os.path.isdir(volume[0]) else None
    if scheme == "dbfs":
        return f"/dbfs{path}" if os.path.ismount("/dbfs") else None
    return path if scheme == "file" else None


def root_of(uri: str) -> str:
    """Return the scheme and the host of one of Hadoop's URIs."""
    scheme, host, *_ = urlsplit(uri)
    return f"{scheme}://{host}"


def path_for_spark(path: str | os.PathLike[str]) -> PublicPath:
    """Return a path without its credentials. Spark would log them, and takes its own from its configuration."""
    require_path(path)
    public = PublicPath(path)
    require(
        not secret_options(public),
        f"Spark takes no options after the ? of {public}; put credentials in its Hadoop configuration",
    )
    return public


def literal(path: str) -> str:
    """Return a path as Spark's readers must be given it, since they take it for a pattern."""
    return re.sub(r"([][{}*?\\])", r"\\\1", path)
