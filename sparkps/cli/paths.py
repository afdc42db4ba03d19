"""Finding the files that a command reads, and guarding them from what it writes.

A Connect client has no Hadoop, so there the questions about paths go to Spark's reader.
"""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkps.errors import ArgumentError, require
from sparkps.spark.storage.paths import hadoop_directory, literal, path_for_spark
from sparkps.spark_internals import is_connect

_FORMATS = {".parquet": "parquet", ".csv": "csv", ".tsv": "csv", ".libsvm": "libsvm", ".svm": "libsvm"}


@dataclass(frozen=True)
class InputFiles:
    """The files that a command's DATA names."""

    path: str  # as the user gave it, without credentials
    pattern: str  # as Spark's readers take it
    uris: list[str]

    @classmethod
    def find(cls, spark: SparkSession, given: str, options: Sequence[tuple[str, str]]) -> "InputFiles":
        """Return the files that a reader with these options finds. A path that doesn't exist is taken as a pattern."""
        path = path_for_spark(given)
        unreadable = os.path.isfile(path) and re.match(r"[_.]|.*:", os.path.basename(path))
        require(not unreadable, f"Spark reads no file whose name has a colon, or starts with _ or a dot; rename {path}")
        pattern = literal(path) if exists(spark, path) else str(path)
        by_name = {name.lower(): value.lower() for name, value in options}
        uris = _listed(spark, pattern, recursive=by_name.get("recursivefilelookup") == "true")
        if uris is None:
            raise ArgumentError(f"there is no file or folder {path}")
        require(uris, f"{path} is empty")
        return cls(path, pattern, uris)

    def extension(self) -> str | None:
        """Return the extension that shows the format: the path's own, or else the one that all its files have."""
        if own := _extension_of(self.path):
            return own
        extensions = set(map(_extension_of, self.uris))
        return extensions.pop() if len(extensions) == 1 else None

    def format(self) -> str:
        """Return the name of Spark's reader for the files."""
        extension = self.extension()
        if extension is None:
            raise ArgumentError(f"the name {self.path} doesn't show its format; add --format parquet, csv or libsvm")
        return _FORMATS[extension]


def check_output(spark: SparkSession, output: str, overwrite: bool, files: InputFiles, *others: str) -> None:
    """Refuse an output that exists, unless it may be overwritten and holds neither `files` nor the paths `others`."""
    output = path_for_spark(output)
    if not exists(spark, output):
        return
    require(overwrite, f"{output} already exists; to replace it, add --overwrite")
    destroys = _holds(spark, output, files, others)
    require(not destroys, f"the output {output} holds the input, which writing it would destroy")


def _holds(spark: SparkSession, output: str, files: InputFiles, others: Sequence[str]) -> bool:
    if not is_connect(spark):
        top, *inner = (
            f"{hadoop_directory(spark, path).root}/" for path in (output, *others, *map(unquote, files.uris))
        )
        return any(path.startswith(top) for path in inner)
    # Spark lists no hidden folder, so the paths' text is compared too.
    written = PurePosixPath(posixpath.normpath(output))
    if any(PurePosixPath(posixpath.normpath(path)).is_relative_to(written) for path in (files.path, *others)):
        return True
    read = set(files.uris)
    for path in others:
        read.update(_listed(spark, literal(path), recursive=True) or ())
    return not read.isdisjoint(_listed(spark, literal(output), recursive=True) or ())


def exists(spark: SparkSession, path: str) -> bool:
    """Say whether there is a file or a folder at a path."""
    if is_connect(spark):
        return _listed(spark, literal(path), recursive=True) is not None
    return hadoop_directory(spark, path).has("")


def _listed(spark: SparkSession, pattern: str, recursive: bool = False) -> list[str] | None:
    """Return the URIs of the files that Spark would read for a pattern, or None if nothing matches it."""
    try:
        return spark.read.load(pattern, "binaryFile", recursiveFileLookup=recursive).inputFiles()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return None


def _extension_of(path: str) -> str | None:
    known = [suffix for suffix in PurePosixPath(path.lower()).suffixes if suffix in _FORMATS]
    return known[-1] if known else None
