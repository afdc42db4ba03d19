"""A client with no SparkContext, against a Connect server in a process of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyspark
import pytest
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder, TrainValidationSplit, TrainValidationSplitModel
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

import sparkps as ps
from sparkps import ml
from sparkps.ml import overwriting, stream_batches
from sparkps.spark.connect.slots import ConnectSlots
from sparkps.spark.storage.folders import folder_at
from tests.conftest import session, stop_session
from tests.io.test_folders import check_contract
from tests.support import ratings, raw_tables, sparkless, streams
from tests.support.by_user import check_a_run_that_loses_a_worker
from tests.support.connect_servers import connect_server
from tests.support.guides import examples
from tests.support.paths import TESTS

pytest.importorskip("grpc_status")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark.ml runs on Connect from Spark 4 on"),
]

COLUMNS = ["a", "b", "shop"]
TREES = {"featuresCols": COLUMNS, "maxIter": 8, "subsamplingRate": 0.7}


def table(count=3000):
    """Return rows with `COLUMNS` and a binary label."""
    draw = np.random.default_rng(0)
    a = draw.standard_normal(count)
    b = draw.standard_normal(count)
    shop = draw.integers(7, size=count)
    label = (a - b + shop % 2 + 0.3 * draw.standard_normal(count) > 0.5).astype(float)
    return pd.DataFrame({"a": a, "b": b, "shop": [f"shop {i}" for i in shop], "label": label})


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    """The folder of trees that a classic session fitted."""
    path = str(tmp_path_factory.mktemp("classic") / "trees")
    ml.GBTClassifier(**TREES, numWorkers=2).fit(session("local[4,3]").createDataFrame(table())).save(path)
    stop_session()
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with connect_server("local[3,2]", folder, {"driver.maxResultSize": "24m"}) as (port, process):
        yield port, folder, psutil.Process(process.pid)


@pytest.fixture(scope="module")
def remote(server, classic):
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server[0]}").getOrCreate()
    yield spark
    spark.stop()
    os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)


@pytest.fixture
def rows(remote):
    return remote.createDataFrame(table())


def predictions(model, rows, column="probability"):
    return np.array([row[column] for row in model.transform(rows).orderBy("a").select(column).collect()])


@pytest.mark.parametrize(("workers", "shards"), [(None, None), (1, 2), (2, 3)])
def test_trees_are_those_of_a_classic_session_bit_for_bit(rows, classic, workers, shards):
    model = ml.GBTClassifier(**TREES, numWorkers=workers, numShards=shards).fit(rows)
    assert model.predictor().margins(table()).tobytes() == ps.load(classic).margins(table()).tobytes()
    assert model.toDebugString.partition("\n")[2] == ml.load(classic).toDebugString.partition("\n")[2]
    summary = model.summary
    assert (summary.numWorkers, summary.numShards) == (workers or 1, shards or 1)
    assert (summary.counts["bytes sent"] > 0) == (workers == 2)
    phases = sum(summary._times.mean(name) for name in summary._times.phases())
    assert phases == pytest.approx(summary.metrics.get("fit")[0], rel=0.1)


@pytest.mark.parametrize(
    "estimator",
    [
        lambda: ml.GBTRegressor(maxIter=20, contributionsCol="why"),
        lambda: ml.LogisticRegression(maxIter=20, numWorkers=2, numShards=2),
        lambda: ml.LinearRegression(),
        lambda: ml.FMClassifier(numWorkers=2, consistency="ssp"),
        lambda: ml.FMRegressor(),
    ],
    ids=["GBTRegressor", "LogisticRegression", "LinearRegression", "FMClassifier", "FMRegressor"],
)
def test_an_estimator_fits_transforms_saves_and_loads(rows, tmp_path, estimator):
    model = estimator().setFeaturesCols(COLUMNS).fit(rows)
    model.save(str(tmp_path / "model"))
    expected = table().sort_values("a")
    scored = predictions(type(model).load(str(tmp_path / "model")), rows, "prediction")
    assert ((scored > 0.5) == expected.label).mean() > 0.88
    np.testing.assert_allclose(ps.load(tmp_path / "model").predict(expected), scored)


def test_every_kind_of_column_and_a_vector_score_as_they_do_without_spark(remote, tmp_path):
    predictor = raw_tables.fitted("LinearRegression")
    model = ml.LinearRegressionModel.from_predictor(predictor, "raw").setFeaturesCols(list(raw_tables.KINDS))
    scored = model.transform(raw_tables.as_frame(remote, raw_tables.new_rows(), tmp_path))
    np.testing.assert_array_equal(scored.toArrow()["prediction"], predictor.predict(raw_tables.new_rows()))
    x, _, y = sparkless.problem(200)
    predictor, _ = sparkless.fit(ml.LinearRegression(), x, y)
    vectors = remote.createDataFrame([(Vectors.dense(row),) for row in x], ["features"]).coalesce(1)
    scored = ml.LinearRegressionModel.from_predictor(predictor, "vectors").transform(vectors)
    np.testing.assert_array_equal(scored.select("prediction").toArrow()[0], predictor.predict(x))


@pytest.mark.parametrize("limit", ["1g", "1k"], ids=["collected", "partitioned"])
def test_word_vectors_fit_save_and_load(remote, tmp_path, limit):
    draw = np.random.default_rng(0)
    sentences = [([f"{topic}{i}" for i in draw.integers(10, size=8)],) for topic in "xy" * 400]
    rows = remote.createDataFrame(sentences, "words array<string>")
    remote.conf.set("spark.sparkps.maxModelBytes", limit)
    try:
        words = ml.Word2Vec(inputCol="words", outputCol="v", vectorSize=16, maxIter=5, numWorkers=2)
        model = words.setCheckpointDir(str(tmp_path / "checkpoints")).fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.maxModelBytes")
    model.save(str(tmp_path / "model"))
    loaded = ml.load(str(tmp_path / "model"))
    assert loaded.partsDir == (str(tmp_path / "model") if limit == "1k" else None)
    assert [row.word[0] for row in loaded.findSynonyms("x1", 5).collect()] == ["x"] * 5
    assert loaded.getVectors().count() == 20
    assert loaded.transform(rows).first().v == model.predict(sentences[0][0])


def test_als_goes_on_from_a_path_and_recommends_from_part_files(remote, tmp_path):
    rated = ratings.table(600, users=40, items=30)
    rows = remote.createDataFrame(rated)
    als = ml.ALS(**ratings.QUICK, numWorkers=2, checkpointDir=tmp_path / "checkpoints")
    first, _ = ratings.fit(rated[:300])
    ml.ALSModel.from_predictor(first, "first").save(str(tmp_path / "first"))
    remote.conf.set("spark.sparkps.maxModelBytes", "1k")
    try:
        model = als.setInitialModel(tmp_path / "first").fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.maxModelBytes")
    assert model.partsDir
    expected, _ = ratings.fit(rated, 2, first)
    found = model.recommendForAllUsers(3, exclude=rows).toArrow().sort_by("user")
    assert found.to_pylist() == expected.recommend(range(40), 3, exclude=rated).to_pylist()
    np.testing.assert_array_equal(model.transform(rows).toArrow()["prediction"], expected.predict(rated))


def test_a_pipeline_saved_over_itself_predicts_the_same(rows, tmp_path, monkeypatch):
    def load_meanwhile(*args, replace=overwriting._replace_metadata):
        """The first call leads the path to the copy's stages, and the second back."""
        replace(*args)
        loaded.append(PipelineModel.load(path))

    loaded = []
    monkeypatch.setattr(overwriting, "_replace_metadata", load_meanwhile)
    stages = [VectorAssembler(inputCols=["a", "b"], outputCol="features"), ml.GBTClassifier(maxIter=5)]
    model = Pipeline(stages=stages).fit(rows)
    path = str(tmp_path / "a pipeline")
    model.save(path)
    PipelineModel.load(path).write().overwrite().save(path)
    assert (len(loaded), sorted(os.listdir(path))) == (2, ["metadata", "stages"])
    expected = predictions(model, rows)
    assert all(np.array_equal(predictions(each, rows), expected) for each in loaded)


def test_a_pipeline_may_not_delete_its_own_parts(remote, tmp_path):
    path = str(tmp_path / "a pipeline")
    older = TESTS / "saved/format-2/words"
    PipelineModel([ml.load(older)]).save(path)
    loaded = PipelineModel.load(path)
    with pytest.raises(ps.ArgumentError, match="only copy of the partitioned model"):
        loaded.write().overwrite().save(path)
    (words,) = loaded.stages
    words.write().overwrite().save(words.partsDir)
    assert words.getVectors().count() == len(ps.load(words.partsDir)) == len(ps.load(older))


def test_a_killed_save_opens_as_the_old_model_until_it_commits(remote, classic, tmp_path):
    path = shutil.copytree(TESTS / "saved/format-1/linear", tmp_path / "model")
    checksum = zlib.crc32((path / "model.json").read_bytes()).to_bytes(4, "big")
    (path / ".model.json.crc").write_bytes(b"crc\0\0\0\2\0" + checksum)  # as Hadoop leaves it
    shutil.copytree(classic, path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.json", "metadata"))
    (save,) = path.glob("save-*")
    shutil.copy(Path(classic, "model.json"), f"{save}.json")
    Path(f"{save}.writing").touch()
    assert isinstance(ml.load(path), ml.LogisticRegressionModel)
    Path(f"{save}.writing").unlink()
    assert isinstance(ml.load(path), ml.GBTClassificationModel)


def test_cross_validation_runs_in_parallel(rows):
    linear = ml.LogisticRegression(featuresCols=COLUMNS, maxIter=10, numWorkers=2, elasticNetParam=1.0)
    grid = ParamGridBuilder().addGrid(linear.regParam, [100.0, 0.001]).build()
    tuner = CrossValidator(
        estimator=linear, estimatorParamMaps=grid, evaluator=BinaryClassificationEvaluator(), numFolds=2, parallelism=2
    )
    best = tuner.fit(rows).bestModel
    assert best.getRegParam() == 0.001
    assert best.summary.areaUnderROC > 0.95


def test_tuning_on_string_labels_is_saved_and_loaded(rows, tmp_path):
    named = rows.withColumn("label", F.expr("if(label = 1, 'churn', 'stay')"))
    linear = ml.LogisticRegression(featuresCols=COLUMNS, regParam=0.001, positiveLabel="churn")
    evaluator = ml.evaluation.BinaryClassificationEvaluator(metricName="areaUnderPR")
    grid = ParamGridBuilder().addGrid(linear.maxIter, [0, 10]).build()
    tuner = TrainValidationSplit(estimator=linear, estimatorParamMaps=grid, evaluator=evaluator)
    tuner.fit(named).save(str(tmp_path / "tuned"))
    loaded = TrainValidationSplitModel.load(str(tmp_path / "tuned"))
    assert loaded.bestModel.getMaxIter() == 10
    assert loaded.getEvaluator().evaluate(loaded.transform(named)) > 0.95
    assert ml.evaluation.MulticlassClassificationEvaluator(metricName="logLoss").evaluate(loaded.transform(named)) < 0.3


def test_a_path_means_what_it_does_to_spark_and_an_old_copy_needs_overwrite(remote, server, classic):
    model = ml.load(classic)
    folder = server[1] / "models"
    model.save("models/best [1] ü%20")
    with pytest.raises(ps.ArgumentError, match="already exists"):
        model.setPredictionCol("other").save("models/best [1] ü%20")
    assert ml.load("models/best [1] ü%20").getPredictionCol() == "prediction"
    model.write().overwrite().save("models/best [1] ü%20")
    assert ml.load("models/best [1] ü%20").getPredictionCol() == "other"
    assert [path.name for path in folder.iterdir()] == ["best [1] ü%20"]
    with pytest.raises(ps.ArgumentError, match="wasn't saved by sparkps"):
        ml.load("models/none")
    with pytest.raises(ps.SparkPSError, match=r"\Acan't save to nowhere://model: .{1,300}\Z"):
        model.save("nowhere://model")
    with pytest.raises(ps.SparkPSError, match=r"\Acan't read nowhere://model: .{1,300}\Z"):
        ml.load("nowhere://model")


def test_a_misspelt_setting_is_refused(remote, rows):
    remote.conf.set("spark.sparkps.progres", "false")
    try:
        with pytest.raises(ps.ArgumentError, match=r"spark\.sparkps\.progres isn't"):
            ml.GBTClassifier(featuresCols=COLUMNS, maxIter=1).fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.progres")


@pytest.mark.parametrize("workers", [1, 2])
def test_the_loop_validates_and_returns_a_model_beyond_one_message(rows, workers):
    rows = rows.withColumn("y", 2 * F.col("a") - F.col("b"))
    ballast = np.random.default_rng(0).random(1_000_000)
    result = ps.train(
        rows,
        model={"w": np.zeros(2), "ballast": ballast},
        gradient=lambda model, x, y: {"w": x.T @ (x @ model["w"] - y) / len(y), "ballast": None},
        features=["a", "b"],
        label="y",
        validation=rows.limit(100),
        evaluate=lambda model, x, y: {"loss": float(np.mean((x @ model["w"] - y) ** 2))},
        optimizer=ps.optim.SGD(0.5),
        batch_size=200,
        epochs=3,
        num_workers=workers,
        scheme="round_robin",
    )
    np.testing.assert_allclose(result.model["w"], [2, -1], atol=1e-3)
    assert np.array_equal(result.model["ballast"], ballast)
    assert result.history["validation loss"][-1] < 1e-5


def test_a_module_trains_and_scores(rows):
    torch = pytest.importorskip("torch")
    import sparkps.torch

    rows = rows.withColumn("y", F.array(2 * F.col("a") - F.col("b")))
    options = {"features": ["a", "b"], "label": "y", "validation": rows.limit(50), "num_workers": 2}
    options["optimizer"] = lambda model: torch.optim.SGD(model.parameters(), 0.2)
    with pytest.raises(ps.ArgumentError, match="callbacks= needs a SparkContext"):
        sparkps.torch.train(rows, torch.nn.Linear(2, 1), torch.nn.MSELoss(), callbacks=[print], **options)
    module = sparkps.torch.train(rows, torch.nn.Linear(2, 1), torch.nn.MSELoss(), **options).model
    first = sparkps.torch.transform(rows, module, features=["a", "b"]).first()
    assert first.output == pytest.approx(first.y, abs=0.01)
    sparkps.torch.save(module, "module")
    assert not os.path.exists("module")  # A relative path is the server's.
    assert torch.equal(sparkps.torch.load("module", torch.nn.Linear(2, 1)).weight, module.weight)


@pytest.mark.parametrize("workers", [1, 2])
def test_bad_rows_and_bad_code_give_one_short_error(rows, tmp_path, workers):
    trees = ml.GBTClassifier(**TREES, numWorkers=workers)
    with pytest.raises(ps.DataError, match=r"'label'.*null") as caught:
        trees.fit(rows.withColumn("label", F.when(F.col("a") < 2, F.col("label"))))
    assert len(str(caught.value)) < 300
    with pytest.raises(ps.DataError, match="no rows"):
        trees.fit(rows.where("a > 100"))

    def gradient(model, x, y):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        raise KeyError("mine")

    with pytest.raises(ps.WorkerError, match="raised KeyError: 'mine'"):
        ps.train(rows, model={"w": np.zeros(2)}, gradient=gradient, features=["a", "b"], num_workers=workers)
    assert len((tmp_path / "calls").read_text()) <= workers


def test_an_error_ends_a_worker_that_hangs(rows):
    def gradient(model, x, y):
        if pyspark.TaskContext.get().partitionId():
            time.sleep(600)
        raise KeyError("mine")

    with pytest.raises(ps.WorkerError, match="worker 0, in step 0, raised KeyError: 'mine'"):
        ps.train(rows, model={"w": np.zeros(2)}, gradient=gradient, features=["a", "b"], num_workers=2)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_task_costs_no_bit_and_resumes_from_the_checkpoint(rows, tmp_path, workers):
    def train(folder, fatal):
        calls = []

        def gradient(model, x, y):
            calls.append(None)
            last = pyspark.TaskContext.get().partitionId() == workers - 1
            if fatal and len(calls) < 25 and not fatal.exists():
                time.sleep(0.1)
            elif fatal and last and not fatal.exists():
                fatal.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return {"w": x.T @ (x @ model["w"] - y) / len(y)}

        options = {"features": ["a", "b"], "batch_size": 30, "num_workers": workers, "checkpoint_dir": folder}
        return ps.train(rows, model={"w": np.zeros(2)}, gradient=gradient, **options)

    calm = train(None, None)
    struck = train(tmp_path / "checkpoints", tmp_path / "killed")
    assert (struck.summary.recoveries, calm.summary.recoveries) == (1, 0)
    assert struck.summary.resumedAt > 0
    assert struck.model["w"].tobytes() == calm.model["w"].tobytes()


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_worker_that_always_dies_runs_three_times(rows, tmp_path, checkpointed):
    def gradient(model, x, y):
        with open(tmp_path / "runs", "a") as file:
            file.write(".")
        os.kill(os.getpid(), signal.SIGKILL)

    folder = tmp_path / "checkpoints" if checkpointed else None
    with pytest.raises(ps.SparkPSError, match=r"(?s)Gave up after 3 losses.*memoryOverhead"):
        ps.train(rows, model={"w": np.zeros(2)}, gradient=gradient, features=["a", "b"], checkpoint_dir=folder)
    assert (tmp_path / "runs").read_text() == "..."


def test_a_model_that_spark_couldnt_return_is_refused_whatever_max_model_bytes_says(remote):
    rows = remote.range(300_000).selectExpr("concat('a rather long name, ', id % 100000) as name", "id % 2 as label")
    remote.conf.set("spark.sparkps.maxModelBytes", "1g")
    try:
        with pytest.raises(ps.LimitError, match="checkpointDir"):
            ml.FMClassifier(featuresCols=["name"], factorSize=32).fit(rows)
    finally:
        remote.conf.unset("spark.sparkps.maxModelBytes")


def test_ctrl_c_ends_the_tasks(rows, tmp_path):
    def gradient(model, x, y):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    def interrupt():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ps.train(rows, model={"w": np.zeros(2)}, gradient=gradient, features=["a", "b"], num_workers=2)
    tasks = [psutil.Process(int(path.name)) for path in tmp_path.iterdir() if psutil.pid_exists(int(path.name))]
    assert not psutil.wait_procs(tasks, timeout=30)[1]
    assert ml.GBTClassifier(**TREES, numWorkers=3).fit(rows).getNumTrees == 8


def test_what_needs_a_context_says_so(remote, rows):
    with pytest.raises(ps.ArgumentError, match='placement="driver" needs a SparkContext'):
        ml.GBTClassifier(**TREES, placement="driver").fit(rows)
    with pytest.raises(ps.ArgumentError, match="4 workers need 4 task slots at once, but the cluster has 3"):
        ml.GBTClassifier(**TREES, numWorkers=4).fit(rows)
    metrics = ps.Metrics(remote)
    metrics.aggregate("rows")
    with ps.ParameterStore(remote) as store:
        handle = store.array("a", 1)
        with pytest.raises(ps.ArgumentError, match=r"map_partitions needs a SparkContext.*use store\.run"):
            store.map_partitions(rows, print)
        for use, words in (
            (handle.pull, "only in the function of its store's run"),
            (lambda: metrics.add("rows", 1), "only the functions of store.run"),
        ):
            with pytest.raises(PySparkException, match=words):
                remote.range(1).select(F.udf(lambda _, use=use: use(), useArrow=False)("id")).collect()


def test_the_default_follows_the_rows_and_progress_shows_the_tasks(remote, monkeypatch, capsys):
    monkeypatch.setattr("sparkps.report.progress._FIRST_LINE", 0)
    rows = remote.range(1_000_000).selectExpr("id % 100 x", "id % 100 > 40 label")
    model = ml.GBTClassifier(featuresCols=["x"], maxIter=150).fit(rows)
    assert (model.summary.numWorkers, model.predict([10]), model.predict([70])) == (3, 0, 1)
    assert re.search(r"sparkps: GBTClassifier: \d of 3 tasks running", capsys.readouterr().err)


def test_where_tasks_cant_listen_a_fit_finishes_on_one_worker_and_says_why(remote, rows, classic, caplog, monkeypatch):
    monkeypatch.setattr(ConnectSlots.of(remote), "lacks_routes", False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        remote.conf.set("spark.sparkps.ports", str(taken.getsockname()[1]))
        remote.conf.set("spark.sparkps.workerMemory", "20k")
        try:
            model = ml.GBTClassifier(**TREES, numWorkers=2).fit(rows)
        finally:
            remote.conf.unset("spark.sparkps.ports")
            remote.conf.unset("spark.sparkps.workerMemory")
    assert (model.summary.numWorkers, model.summary.counts["bytes spilled"] > 0) == (1, True)
    assert model.predictor().margins(table()).tobytes() == ps.load(classic).margins(table()).tobytes()
    assert re.search(r"going on with one worker.*can't listen.*spark\.sparkps\.ports", caplog.text)


def test_a_folder_keeps_its_contract(remote, tmp_path):
    check_contract(lambda path: folder_at(remote, path), tmp_path / "folder")


def test_the_guide_runs_in_a_client_that_has_no_java(server, tmp_path):
    script = "\n".join(examples("docs/connect.md")).replace("sc://localhost", f"sc://127.0.0.1:{server[0]}")
    environment = {**os.environ, "JAVA_HOME": str(tmp_path), "PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True, timeout=200)
    assert ps.load(server[1] / "trips-model").classes == ["late", "on time"]


def test_a_model_is_tuned_saved_measured_and_calibrated(remote, tmp_path):
    rows = remote.range(3000, numPartitions=2).selectExpr(
        "id % 20 as calls", "int(rand(1) < id % 20 / 40) as label", "id >= 2000 as recent"
    )
    trees = ml.GBTClassifier(maxIter=10, stepSize=0.5, classWeight="balanced", validationIndicatorCol="recent")
    tuning = ml.tuning.HoldoutValidator(
        estimator=trees,
        estimatorParamMaps=ParamGridBuilder().addGrid(trees.maxDepth, [0, 2]).build(),
        evaluator=ml.evaluation.MulticlassClassificationEvaluator(metricName="logLoss"),
        validationIndicatorCol="recent",
        parallelism=2,
    )
    assembler = VectorAssembler(inputCols=["calls"], outputCol="features")
    Pipeline(stages=[assembler, tuning]).fit(rows).save(str(tmp_path / "tuned"))
    model = PipelineModel.load(str(tmp_path / "tuned")).stages[1].bestModel
    assert model.getMaxDepth() == 2

    rows = assembler.transform(rows)
    scores = model.calibrate(rows).evaluate(rows)
    scored = scores.predictions.toPandas()
    chances = np.array([vector[1] for vector in scored.probability])
    assert chances.mean() == pytest.approx(scored.label.mean(), abs=1e-3)
    assert scores.areaUnderROC == pytest.approx(roc_auc_score(scored.label, chances))
    assert scores.recallByThreshold.count() == len(set(chances))
    assert scores.accuracy == pytest.approx(np.mean(scored.prediction == scored.label))

    rows = rows.withColumn("label", rows.label + (rows.calls > 15).cast("int"))
    calibrated = trees.fit(rows).calibrate(rows).transform(rows).toPandas()
    means = np.mean([vector.toArray() for vector in calibrated.probability], axis=0)
    np.testing.assert_allclose(means, np.bincount(calibrated.label) / 3000, atol=0.01)


def test_a_ranker_gets_whole_groups_and_trees_measure_each_round(rows):
    rows = rows.withColumn("group", F.pmod(F.hash("a"), F.lit(100)))
    one, two = (ml.GBTRanker(**TREES, numWorkers=workers).fit(rows) for workers in (1, 2))
    assert one.trained.scorer.nodes.tobytes() == two.trained.scorer.nodes.tobytes()
    assert two.summary.ndcgAt(10) > 0.95
    losses = ml.GBTRegressor(**TREES).fit(rows).evaluateEachIteration(rows)
    assert losses == sorted(set(losses), reverse=True)


def test_a_run_by_key_gives_every_row_once_after_a_task_dies(remote, tmp_path):
    check_a_run_that_loses_a_worker(remote, "workers", tmp_path)


def test_a_stream_learns_small_and_large_batches_in_the_server(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_batches, "LOCAL_BYTES", 20_000)
    streams.write_batches(tmp_path / "rows", [table(100), table(3000)])
    estimator = ml.LogisticRegression(featuresCols=COLUMNS, regParam=0.01)
    stream = streams.read_stream(remote, tmp_path / "rows")
    online = estimator.fitStream(stream, tmp_path / "checkpoint", {"availableNow": True})
    online.query.awaitTermination()
    assert [entry["rows"] for entry in online.history] == [100, 3000]
    assert (online.latestModel().predictor().predict(table()) == table().label).mean() > 0.88
