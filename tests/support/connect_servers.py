"""A Spark Connect server on loopback, in a process of its own."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pyspark


@contextlib.contextmanager
def connect_server(master, folder, conf):
    """Yield the port and the process of a server that works in `folder`. The names in `conf` lack their "spark."."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    conf = conf | {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port}
    conf |= {"ui.enabled": "false", "sql.shuffle.partitions": 4, "driver.host": "127.0.0.1"}
    home = Path(pyspark.__file__).parent
    command = [home / "bin" / "spark-submit", "--master", master]
    command += [f"--conf=spark.{name}={value}" for name, value in conf.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    with subprocess.Popen(command, cwd=folder, env={**os.environ, "SPARK_HOME": str(home)}) as process:
        try:
            yield port, process
        finally:
            process.terminate()
