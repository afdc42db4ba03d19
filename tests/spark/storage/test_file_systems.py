"""Paths mean what they mean to Spark, on a real S3 server, a real HDFS and Hadoop's viewfs."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pyspark.serializers import CloudPickleSerializer

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark.storage.hadoop import HadoopFileSystem, SessionConfiguration
from sparkps.spark.storage.paths import mounted_path
from sparkps.store.functions import pack
from tests.support import services


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with services.s3(tmp_path_factory.mktemp("s3")) as server:
            yield server


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_checkpoints_saves_and_parts_survive_kills_on_every_file_system(s3, tmp_path_factory):
    conf, for_pyarrow = s3
    conf = conf | {"hadoop.fs.viewfs.mounttable.table.link./home": tmp_path_factory.mktemp("viewfs").as_uri()}
    conf |= {"ui.enabled": "false", "sparkps.checkpointInterval": "100ms"}
    conf |= {"sql.shuffle.partitions": 2, "local.dir": tmp_path_factory.mktemp("local")}
    conf |= {"executorEnv.HADOOP_USER_NAME": "yarn"}  # as on YARN, where executors aren't the user's own

    with services.hdfs(tmp_path_factory.mktemp("hdfs")) as hdfs:

        def submit(part, master, **environment):
            command = [Path(sys.executable).with_name("spark-submit"), "--master", master]
            command += [f"--conf=spark.{name}={value}" for name, value in conf.items()]
            command += [
                Path(__file__).with_name("job.py"),
                part,
                "s3a://bucket/home",
                f"{hdfs}/home",
                "viewfs://table/home",
            ]
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=400)
            assert services.SECRET not in done.stdout + done.stderr
            return done.returncode, done.stdout + done.stderr[-3000:]

        status, output = submit("die_in_a_checkpoint", "local[3]", DAWDLE="1")
        assert status == -9, output
        status, output = submit("resume_and_die_in_a_save", "local[3]")
        assert (status, "resumed\n" in output) == (-9, True), output
        status, output = submit("load_and_use_all_paths", "local-cluster[2,1,1024]")
        assert (status, "used\n" in output) == (0, True), output
    assert ps.load(for_pyarrow("home/model")).predict({"x": [-0.5, 0.5]}).tolist() == [0, 1]


@pytest.mark.cluster
def test_a_uri_with_options_goes_to_pyarrow_and_needs_no_rename_or_folder(s3, spark):
    _, for_pyarrow = s3
    with ps.ParameterStore(spark, num_shards=2) as store:
        table = store.array("a", 3)
        for _ in range(2):
            table.push(np.ones(3))
            store.save(for_pyarrow("deep/in/the/bucket"))
    assert len(Directory(for_pyarrow("deep/in/the/bucket")).names()) == 1
    with ps.ParameterStore() as store:
        store.load(for_pyarrow("deep/in/the/bucket"))
        assert store.table("a").pull().tolist() == [2, 2, 2]


@pytest.mark.parametrize("path", ["dbfs:/x", "viewfs:/x", "nowhere:/x"])
def test_a_scheme_with_one_slash_is_never_a_local_folder(spark, path):
    for session in (spark, None):
        with pytest.raises(ps.ArgumentError, match=f"can't reach {path}"):
            shared_directory(session, path)


def test_a_path_that_hadoop_rejects_is_named(spark):
    with pytest.raises(ps.ArgumentError, match=r"can't reach hdfs://127.0.0.1:99999/x: port out of range"):
        shared_directory(spark, "hdfs://127.0.0.1:99999/x")


def test_databricks_paths_are_their_mounts_where_there_are_any(monkeypatch):
    uris = ["dbfs:/Volumes/main/a/b/c", "dbfs:/tmp/x", "file:/tmp/x", "abfss://container@account/x"]
    assert list(map(mounted_path, uris)) == [None, None, "/tmp/x", None]
    monkeypatch.setattr(os.path, "ismount", "/dbfs".__eq__)
    monkeypatch.setattr(os.path, "isdir", "/Volumes/main/a/b".__eq__)
    assert list(map(mounted_path, uris)) == ["/Volumes/main/a/b/c", "/dbfs/tmp/x", "/tmp/x", None]


def test_only_a_pickle_for_tasks_has_the_sessions_credentials():
    configuration = SessionConfiguration((), (("fs.s3a.secret.key", "DUMMYSECRET"),))
    folder = Directory.on(HadoopFileSystem("s3a://bucket", configuration, None), "s3a://bucket/model")
    assert b"DUMMYSECRET" not in pickle.dumps(folder)
    for pickled in (CloudPickleSerializer().dumps(copy.deepcopy(folder)), pack(folder).tobytes()):
        assert b"DUMMYSECRET" in pickled
