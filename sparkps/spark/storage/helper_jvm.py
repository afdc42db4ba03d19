"""A small JVM with Spark's own Hadoop, for a process that has none: a task's Python, or a shard's.

It starts at first use, listens on loopback for a client with its token, and ends with the process that started it.
"""

import functools
import glob
import os
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

from py4j.protocol import Py4JError

from sparkps import spark_internals

_OPTIONS = [  # These keep it small, also in addresses, which `spark.executor.pyspark.memory` limits.
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:CompressedClassSpaceSize=64m",
    "-XX:ReservedCodeCacheSize=32m",
    "-XX:-UsePerfData",
]
_CLASS_PATHS = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "CLASSPATH", "SPARK_CLASSPATH", "SPARK_DIST_CLASSPATH")
_starting = threading.Lock()


def helper_jvm(class_path: Sequence[str]) -> Any:
    """Return Py4J's view of this process's JVM. `class_path` has what the session adds to the executor's own."""
    with _starting:
        jvm, process = _started(os.getpid(), tuple(class_path))
        if process.poll() is not None:
            _started.cache_clear()
            jvm, _ = _started(os.getpid(), tuple(class_path))
        return jvm


@functools.cache
def _started(pid: int, class_path: tuple[str, ...]) -> tuple[Any, "subprocess.Popen[bytes]"]:
    entries = [*class_path, *_own_class_path()]
    py4j = [jar for entry in entries for jar in glob.glob(os.path.join(os.path.dirname(entry), "py4j*.jar"))]
    try:
        return spark_internals.start_jvm(next(iter(py4j), ""), entries, _OPTIONS)
    except (Py4JError, ValueError, OSError) as error:
        raise OSError(
            f"Hadoop needs a JVM, and none started here ({error}); check JAVA_HOME and SPARK_HOME, and that "
            "spark.executor.pyspark.memory is unset or at least 2g for each core"
        ) from None


def _own_class_path() -> list[str]:
    """Return where this machine has Spark's jars and Hadoop's configuration, and where `--jars` arrive."""
    import pyspark

    entries = [entry for name in _CLASS_PATHS for entry in os.environ.get(name, "").split(os.pathsep) if entry]
    folders = [os.path.join(os.environ.get("SPARK_HOME") or os.path.dirname(pyspark.__file__), "jars")]
    if pyspark.TaskContext.get():
        folders += [pyspark.SparkFiles.getRootDirectory(), os.getcwd()]
    return [*entries, *(os.path.join(folder, "*") for folder in folders)]
