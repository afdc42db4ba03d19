"""A real S3 server and a real HDFS on loopback, from what `make services` has fetched."""

import contextlib
import json
import socket
import subprocess
import time

import pandas as pd
import pytest

from tests.support.paths import ROOT

SERVICES = ROOT / "build" / "services"
KEY, SECRET = "DUMMYKEY", "dummy-secret"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def _running(command, log):
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent) as process:
        try:
            yield
        finally:
            process.kill()


def _await(condition, log):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, log.read_text()[-3000:]
        time.sleep(0.2)


def movielens():
    return pd.read_pickle(_require("movielens"), compression="xz")


def _require(name):
    if not (SERVICES / name).exists():
        pytest.skip("it needs `make services`")
    return SERVICES / name


@contextlib.contextmanager
def s3(folder):
    """Yield Spark's properties for a server with the bucket `bucket`, and that bucket's URI for pyarrow."""
    import pyarrow.fs

    jars = ",".join(map(str, _require("s3a").glob("*.jar")))
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    command = [_require("seaweedfs") / "bin/weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=20"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0", *(f"-{k}={v}" for k, v in ports.items())]
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    options = f"?region=us-east-1&scheme=http&endpoint_override={endpoint}"

    def has_bucket():
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            system, _ = pyarrow.fs.FileSystem.from_uri(
                f"s3://{KEY}:{SECRET}@bucket{options}&allow_bucket_creation=true"
            )
            system.create_dir("bucket")
            with system.open_output_stream("bucket/ready") as file:
                file.write(b"yes")
            return True
        return False

    with _running(command, folder / "s3.log"):
        _await(has_bucket, folder / "s3.log")
        properties = {
            "endpoint": f"http://{endpoint}",
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": KEY,
            "secret.key": SECRET,
            # This older connector reads as numbers what a newer Hadoop's defaults give with units.
            "threads.keepalivetime": "60",
            "connection.establish.timeout": "30000",
            "connection.timeout": "200000",
            "multipart.purge.age": "86400",
        }
        conf = {f"hadoop.fs.s3a.{name}": value for name, value in properties.items()}
        yield conf | {"jars": jars}, lambda path: f"s3://{KEY}:{SECRET}@bucket/{path}{options}"


@contextlib.contextmanager
def hdfs(folder):
    """Yield the URI of a file system with one name node and one data node."""
    jars = _require("hdfs")
    (port,) = free_ports(1)
    uri = f"hdfs://127.0.0.1:{port}"
    properties = {
        "fs.defaultFS": uri,
        "hadoop.tmp.dir": folder,
        "dfs.replication": 1,
        "dfs.webhdfs.enabled": "false",
        "dfs.datanode.hostname": "localhost",
    }
    for address in ("namenode.http-address", "datanode.address", "datanode.http.address", "datanode.ipc.address"):
        properties[f"dfs.{address}"] = "127.0.0.1:0"
    listed = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in properties.items())
    (folder / "core-site.xml").write_text(f"<configuration>{listed}</configuration>")
    (folder / "hdfs-site.xml").write_text(f"<configuration>{listed}</configuration>")
    log_settings = "log4j.rootLogger=INFO,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
    (folder / "log4j.properties").write_text(f"{log_settings}log4j.appender.out.layout=org.apache.log4j.SimpleLayout")
    for name in ("hdfs", "datanode", "static"):
        (folder / "webapps" / name).mkdir(parents=True)
    java = ["java", "-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", f"{folder}:{jars}/*"]
    server = "org.apache.hadoop.hdfs.server"
    subprocess.run([*java, f"{server}.namenode.NameNode", "-format"], check=True, capture_output=True)
    with (
        _running([*java, f"{server}.namenode.NameNode"], folder / "name.log"),
        _running([*java, f"{server}.datanode.DataNode"], folder / "data.log"),
    ):
        _await(lambda: "Successfully sent block report" in (folder / "data.log").read_text(), folder / "data.log")
        yield uri
