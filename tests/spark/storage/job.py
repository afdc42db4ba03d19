"""The applications of `test_file_systems`. The arguments are a part's name, and a folder on each file system."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps import ml
from sparkps.doctor import doctor
from sparkps.spark.storage.folders import folder_at
from sparkps.spark.storage.hadoop import HadoopFileSystem

part, *homes = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
rows = spark.range(600, numPartitions=2).selectExpr("sin(id) x", "concat('k', id % 200) k", "double(sin(id) > 0) label")


def kill_at(is_fatal):
    """Write half of such a file on every file system, and then kill the whole application."""
    real = HadoopFileSystem.store

    def kill():
        for process in [*psutil.Process().parent().children(recursive=True), psutil.Process().parent()]:
            if process.pid != os.getpid():
                process.kill()
        os.kill(os.getpid(), signal.SIGKILL)

    all_torn = threading.Barrier(len(homes), kill)

    def store(system, path, content):
        if is_fatal(path):
            real(system, path, content[: len(content) // 2])
            all_torn.wait(120)
        real(system, path, content)

    HadoopFileSystem.store = store


def on_each(function):
    with ThreadPoolExecutor(len(homes)) as pool:
        return list(pool.map(function, homes))


def files_in(folder):
    """This S3 server keeps empty folders."""
    return (
        [str(folder)] if folder.is_file() else [file for name in folder.entries() for file in files_in(folder / name)]
    )


def gradient(model, x, y):
    time.sleep(0.1 if os.environ.get("DAWDLE") else 0)
    return {"w": x.T @ (x @ model["w"] - y) / len(y)}


def train(home):
    folder = home and f"{home}/checkpoints"
    options = {"features": ["x"], "batch_size": 20, "epochs": 40, "num_workers": 1, "checkpoint_dir": folder}
    return ps.train(rows, {"w": np.zeros(1)}, gradient, **options)


def trees(count):
    return ml.GBTClassifier(featuresCols=["x"], maxIter=count).fit(rows)


def die_in_a_checkpoint():
    kill_at(lambda path: "/checkpoint-00000002-" in path and path.endswith("manifest.json"))
    on_each(train)


def resume_and_die_in_a_save():
    calm = train(None).model["w"]
    for home, result in zip(homes, on_each(train), strict=True):
        assert result.summary.resumedAt > 0
        assert result.model["w"].tobytes() == calm.tobytes()
        assert files_in(folder_at(spark, f"{home}/checkpoints")) == []
    old, new = trees(2), trees(3)
    on_each(lambda home: old.save(f"{home}/model"))
    print("resumed", flush=True)
    kill_at(lambda path: "/model/save-" in path and path.endswith(".json"))
    on_each(lambda home: new.write().overwrite().save(f"{home}/model"))


def load_and_use_all_paths():
    new = trees(3)
    for home in homes:
        assert ml.load(f"{home}/model").getNumTrees == 2
        new.write().overwrite().save(f"{home}/model")
        assert ml.load(f"{home}/model").getNumTrees == 3
    linear = ml.LogisticRegression(featuresCols=["x", "k"], maxIter=5, regParam=0.1, numWorkers=2)
    expected = linear.fit(rows).transform(rows).select("probability").collect()
    spark.conf.set("spark.sparkps.maxModelBytes", "1k")
    for home, other in zip(homes, homes[1:] + homes[:1], strict=True):
        model = linear.setCheckpointDir(f"{home}/a fit").fit(rows)
        assert model.partsDir.startswith(f"{home}/a fit/model-"), model.partsDir
        model.save(f"{other}/in parts")
        folder_at(spark, model.partsDir).delete("")
        scored = ml.load(f"{other}/in parts").transform(rows).select("probability").collect()
        np.testing.assert_allclose([row[0][0] for row in scored], [row[0][0] for row in expected], 1e-9)

    stream = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 50).load()
    stream = stream.selectExpr("sin(value) x", "cos(value) label")
    for home in homes:
        for batches in (1, 2):
            online = ml.LinearRegression(featuresCols=["x"]).fitStream(stream, f"{home}/a stream", {"once": True})
            online.query.awaitTermination()
            assert len(online.history) == batches

    (hdfs,) = (home for home in homes if home.startswith("hdfs:"))
    spark.conf.set("fs.defaultFS", hdfs.rpartition("/")[0])
    with ps.ParameterStore(spark, "barrier", 1) as store:
        store.array("a", 3, init=[1, 2, 3])
        store.save("/home/tables")
    for path in ("hdfs:/home/tables", f"{hdfs}/tables"):
        with ps.ParameterStore(spark) as store:
            store.load(path)
            assert store.table("a").pull().tolist() == [1, 2, 3]
    assert doctor(spark, homes[0])
    print("used", flush=True)


globals()[part]()
spark.stop()  # A local cluster would otherwise start dozens of executors as the JVM ends.
