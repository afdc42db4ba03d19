"""The folder that a user's path means, in a session of either kind or without one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sparkps.errors import StorageError
from sparkps.io.credentials import as_given, without_credentials
from sparkps.io.directory import Directory, require_path
from sparkps.io.file_systems import scheme_of
from sparkps.io.folders import Folder
from sparkps.spark_internals import is_connect

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_OF_PYARROW = ("s3", "gs", "gcs", "hdfs", "abfs", "abfss")
_NO_FILE_SYSTEM = ("No FileSystem for scheme", "ClassNotFoundException")  # Hadoop's words


def folder_at(spark: SparkSession, path: str | os.PathLike[str]) -> Folder:
    """Return the folder for a model's `save` or `load`."""
    from sparkps.spark.storage.connect import ConnectFolder
    from sparkps.spark.storage.paths import hadoop_directory

    return ConnectFolder(spark, path) if is_connect(spark) else hadoop_directory(spark, path)


def shared_directory(spark: SparkSession | None, path: str | os.PathLike[str], holding: str = "") -> Directory:
    """Return the folder for checkpoints and part files, which the driver and the tasks all use.

    A URI goes to pyarrow if it has credentials or options, which Hadoop would ignore, or if Hadoop lacks its scheme.
    `holding` is a glob of files by which Spark Connect can find a folder that is only to be read.
    """
    require_path(path)
    given = as_given(path)
    scheme = scheme_of(given)
    if spark is None or (scheme and ("?" in given or given != without_credentials(given))):
        return Directory(path)
    from sparkps.spark.storage.connect import ConnectFolder
    from sparkps.spark.storage.paths import hadoop_directory, hadoop_knows

    if not is_connect(spark):
        if scheme in _OF_PYARROW and not hadoop_knows(spark, scheme):
            return Directory(path)
        folder = hadoop_directory(spark, path)
        # On a local default file system, a relative path is Python's, as it is for a store without a session.
        return Directory(path) if not scheme and not folder.path.startswith("/dbfs/") and folder.is_local else folder
    try:
        return ConnectFolder(spark, path).directory(holding)
    except StorageError as error:
        if scheme in _OF_PYARROW and any(words in str(error) for words in _NO_FILE_SYSTEM):
            return Directory(path)
        raise
