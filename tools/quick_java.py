"""Write a JAVA_HOME for the tests, whose `java` starts Spark in about half the time. `make test` runs this.

The tests start over a hundred JVMs. This one maps Spark's classes from an archive, in place of loading them from their
jars. It also leaves out the optimizing compiler, which on small data costs more than it saves.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

HOME = Path(sys.prefix, "quick-java")
FLAGS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
FLAGS += " -XX:ReservedCodeCacheSize=240m"  # the usual size, which would be a fifth without that compiler
# An archive serves only a class path that starts with its jars. A JVM that it doesn't fit just starts without it.
SCRIPT = """#!/usr/bin/env bash
if [[ $1 == -cp && $2 == *{jars}/* ]]; then
  exec {java} {flags} {archive} '-Xlog:cds*=off' -cp {jars}/'*':"$2" "${{@:3}}"
fi
exec {java} "$@"
"""


def write_java(archive_flag: str) -> None:
    """Write the script, which passes all but Spark's own JVMs on unchanged."""
    real_home = os.environ.get("JAVA_HOME")
    java = f"{real_home}/bin/java" if real_home else shutil.which("java")
    paths = {"java": java, "jars": Path(pyspark.__file__).parent / "jars", "archive": f"{archive_flag}={HOME}/classes"}
    script = HOME / "bin" / "java"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(SCRIPT.format(flags=FLAGS, **{name: shlex.quote(str(path)) for name, path in paths.items()}))
    script.chmod(0o755)


def load_the_usual_classes(folder: str) -> None:
    """Do a little of what the tests do."""
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 2).getOrCreate()
    spark.range(100).selectExpr("id % 3 as k", "sin(id) as label").write.csv(f"{folder}/csv", header=True)
    spark.read.csv(f"{folder}/csv", header=True, inferSchema=True).write.parquet(f"{folder}/parquet")
    rows = spark.read.parquet(f"{folder}/parquet").cache()
    rows.repartition(2).mapInArrow(lambda batches: batches, rows.schema).groupBy("k").count().orderBy("k").toPandas()
    LinearRegression().fit(VectorAssembler(inputCols=["k"], outputCol="features").transform(rows))
    spark.stop()


def main() -> None:
    """Record the archive in a run of this file, and then make the script use it."""
    if len(sys.argv) > 1:
        load_the_usual_classes(sys.argv[1])
        return
    shutil.rmtree(HOME, ignore_errors=True)
    write_java("-XX:ArchiveClassesAtExit")
    environment = os.environ | {"JAVA_HOME": str(HOME), "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("spark-submit"), "--master", "local[2]", __file__, folder]
        subprocess.run(command, env=environment, cwd=folder, check=True)
    write_java("-XX:SharedArchiveFile")


if __name__ == "__main__":
    main()
