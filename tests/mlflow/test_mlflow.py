"""Logging fits and serving models, against a real tracking store in SQLite."""

import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from pyspark.ml import PipelineModel
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidatorModel

import sparkps as ps
from sparkps.learn import registry
from sparkps.ml import ALSModel, GBTClassifier, GBTRegressor, LinearRegression, LogisticRegression, Word2Vec, load
from tests.support import kmeans, ratings, raw_tables
from tests.support.guides import ROOT, run_examples
from tests.support.kmeans_estimator import KMeansModel
from tests.support.sparkless import fit, problem

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
mlflow = pytest.importorskip("mlflow")
from mlflow.utils.proto_json_utils import dataframe_from_parsed_json  # noqa: E402

from sparkps.mlflow import log_model, log_training  # noqa: E402

NEEDED = ["numba", "numpy", "pandas", "pyarrow", "scipy", "tqdm"]
X, MARGIN, Y = problem(400, 2)
TABLE = pd.DataFrame({"âge.1": (X[:, 0] * 9).astype(int), "member": X[:, 1] > 0, "shop": np.where(Y, "a", "b")})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/runs.db")
        patch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.create_experiment("tests", (folder / "artifacts").as_uri()))
        yield


@pytest.fixture(autouse=True)
def _runs(store, monkeypatch):
    """Loading a model puts its code first on the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    mlflow.end_run()


def model_of(estimator, x, y):
    model = estimator.model_class.from_predictor(fit(estimator, x, y)[0], estimator.uid)
    return estimator._copyValues(model)


@pytest.fixture(scope="module")
def trees():
    labels = np.array(["low", "mid", "high"])[np.digitize(MARGIN, [-1, 1])]
    return model_of(GBTClassifier(featuresCols=list(TABLE), maxIter=5), TABLE, labels)


def served(model, **options):
    return mlflow.pyfunc.load_model(log_model(model, **options).model_uri)


def test_every_kind_of_column_is_served_from_pandas_and_from_json():
    predictor = raw_tables.fitted("GBTRegressor")
    model = GBTRegressor.model_class.from_predictor(predictor, "raw").setFeaturesCols(list(raw_tables.KINDS))
    table = raw_tables.new_rows().drop_columns("label")
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).assign(items=table["items"].to_pylist())
    pyfunc = served(model)
    assert pyfunc.metadata.get_input_schema().input_names() == table.column_names
    np.testing.assert_array_equal(pyfunc.predict(frame).prediction, predictor.predict(table))
    records = [
        row | {"price": row["price"] and float(row["price"]), "counts": dict(row["counts"] or ())}
        for row in table.drop_null().to_pylist()
    ]
    body = json.loads(json.dumps({"dataframe_records": records}, default=lambda time: time.isoformat()))
    posted = dataframe_from_parsed_json(body["dataframe_records"], "records", pyfunc.metadata.get_input_schema())
    np.testing.assert_array_equal(pyfunc.predict(posted).prediction, predictor.predict(table.drop_null()))


def curve(key):
    points = mlflow.MlflowClient().get_metric_history(mlflow.last_active_run().info.run_id, key)
    return {point.step: point.value for point in points}


def logged():
    return mlflow.get_run(mlflow.last_active_run().info.run_id).data


@pytest.mark.cluster
def test_the_guide_logs_a_fit_and_serves_what_transform_gives(spark):
    names = run_examples("docs/mlflow.md", spark)
    model = names["model"]
    run = logged()
    assert run.params.items() >= {"maxIter": "20", "maxDepth": "6", "numWorkers": "1", "labelCol": "status"}.items()
    assert curve("loss") == dict(enumerate(model.summary.history["loss"], 1))
    times = {key: value for key, value in run.metrics.items() if key.startswith("seconds/")}
    assert times.pop("seconds/fit") == model.summary.metrics.get("fit")[0] / 1e9
    assert times.pop("seconds/shard aggregation") > 0
    (phases,) = model.summary.toPandas().loc[:, "driver":"busy"].add_prefix("seconds/").to_dict("records")
    assert times == pytest.approx(phases)
    assert mlflow.artifacts.load_dict(f"{mlflow.last_active_run().info.artifact_uri}/training/timeline.json")
    expected = model.transform(names["trips"].limit(50)).toPandas()
    scores = names["served"].predict(expected)
    pd.testing.assert_frame_equal(scores[["prediction", "predictedLabel"]], expected[["prediction", "predictedLabel"]])
    np.testing.assert_allclose(scores.probability.tolist(), [vector.toArray() for vector in expected.probability])


@pytest.mark.cluster
def test_a_fit_is_logged_beside_mlflows_autologging(spark):
    rows = spark.range(100).selectExpr("id % 2 as x", "double(id % 2) as label")
    mlflow.pyspark.ml.autolog(log_models=False, log_datasets=False, log_post_training_metrics=False)
    try:
        with mlflow.start_run():
            model = GBTClassifier(featuresCols=["x"], maxIter=2).fit(rows)
            log_training(model.setPredictionCol("guess"))
    finally:
        mlflow.pyspark.ml.autolog(disable=True)
    expected = {"numWorkers": "None", "fitted.numWorkers": "1", "maxIter": "2", "fitted.predictionCol": "guess"}
    assert logged().params.items() >= expected.items()
    assert "fitted.maxIter" not in logged().params
    assert len(curve("loss")) == 2


def loop_result(evaluate):
    def gradient(model, x, y):
        return np.mean((x @ model["w"] - y) ** 2), {"w": x.T @ (x @ model["w"] - y) / len(y)}

    rows = X, MARGIN
    return ps.train(rows, {"w": np.zeros(2)}, gradient, validation=rows, evaluate=evaluate, epochs=3, early_stopping=5)


def test_a_training_loops_curves_are_logged_under_names_that_mlflow_accepts():
    result = loop_result(lambda model, x, y: {"loss": np.mean((x @ model["w"] - y) ** 2), "recall@5": 0.25})
    log_training(result)
    assert curve("validation loss") == dict(enumerate(result.history["validation loss"], 1))
    assert curve("validation recall_5") == {1: 0.25, 2: 0.25, 3: 0.25}
    assert logged().metrics["counts/best epoch"] == 3
    assert logged().metrics["seconds/gradient"] == result.summary.toPandas().gradient[0]
    with pytest.raises(ps.ArgumentError, match="both 'validation p@1' and 'validation p#1'"):
        log_training(loop_result(lambda model, x, y: {"loss": 1, "p@1": 1, "p#1": 2}))
    with pytest.raises(ps.ArgumentError, match="already holds another fit"):
        log_training(loop_result(lambda model, x, y: {"loss": 1}))
    with pytest.raises(ps.ArgumentError, match=r"result\.model"):
        log_model(result)


def test_a_model_without_a_summary_logs_its_params_but_never_its_checkpoint_folder(trees):
    log_training(trees.copy().setCheckpointDir("s3://key:secret@bucket/folder"))
    assert logged().params["maxIter"] == "5"
    assert "secret" not in str(logged().params)
    assert not logged().metrics


def test_what_isnt_a_fitted_model_is_refused_with_what_to_give(trees):
    wrong = {"bestModel": CrossValidatorModel(trees), "the stage": PipelineModel([trees]), "fit it": GBTClassifier()}
    for advice, given in wrong.items():
        for log in (log_model, log_training):
            with pytest.raises(ps.ArgumentError, match=advice):
                log(given)
    assert mlflow.active_run() is None


def test_raw_columns_are_served_in_any_of_pandas_types_and_with_nulls(trees):
    model = served(trees)
    plain = TABLE.head(4).set_axis([9, 7, 5, 3])
    gaps = plain.astype(object).where(~np.eye(4, 3, dtype=bool), None)
    for table in (
        plain.assign(unused=1)[["unused", *reversed(TABLE.columns)]],
        plain.astype({"âge.1": "float32", "shop": "category"}),
        plain.assign(**{"âge.1": Decimal("2.5")}),
        plain.assign(shop=np.nan, member=None),
        plain.head(0),
        gaps,
        gaps.infer_objects(),
        gaps.convert_dtypes(),
    ):
        scores = model.predict(table)
        assert list(scores.index) == list(table.index)
        assert list(scores.predictedLabel) == list(trees.predictor().predict(table))
        assert list(scores.probability) == trees.predictor().predict_proba(table).tolist()
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['shop'\]"):
        model.predict(plain.drop(columns="shop"))
    with pytest.raises(ps.DataError, match="'member' is string, but the model learned it as numbers"):
        model.predict(plain.assign(member="yes"))


def test_vectors_are_served_as_lists_arrays_and_sparks_own():
    model = model_of(LogisticRegression(), scipy.sparse.csr_matrix(X), 2 * Y - 1).setThreshold(0.9)
    loaded = served(model)
    expected = model.predictor().predict(X)
    assert 0 < (expected == 1).sum() < (MARGIN > 0).sum()
    for rows in (X.tolist(), list(X), [Vectors.sparse(2, [0, 1], row) for row in X]):
        np.testing.assert_array_equal(loaded.predict(pd.DataFrame({"features": rows})).prediction, expected)


@pytest.mark.parametrize("kind", [int, Decimal])
def test_long_ids_are_served_exactly(kind):
    ids = [kind(10**18 + 1), kind(10**18 + 2)]
    model = model_of(LogisticRegression(), X, Y)
    model.trained = replace(model.trained, learned=ids)
    scores = served(model).predict(pd.DataFrame({"features": X.tolist()}))
    assert list(map(kind, scores.predictedLabel)) == [ids[int(position)] for position in scores.prediction]
    assert set(map(kind, scores.predictedLabel)) == set(ids)


def test_a_kind_of_model_that_only_the_registry_knows_is_served(monkeypatch):
    monkeypatch.setattr(registry, "MODEL_KINDS", [*registry.MODEL_KINDS, kmeans.KIND])
    centres = kmeans.Centres(np.array([[0.0, 0.0], [5.0, 5.0]]), "point")
    loaded = served(KMeansModel.from_predictor(centres, "clusters"))
    assert loaded.metadata.signature.inputs.input_names() == ["point"]
    assert loaded.metadata.signature.outputs.input_dict()["prediction"].type.name == "long"
    assert list(loaded.predict(pd.DataFrame({"point": [[4, 6], [1, 0]]})).prediction) == [1, 0]


ALONE = """
import json, os, shutil, sys
import mlflow, pandas as pd

assert not shutil.which("java")
sys.modules.update(dict.fromkeys(["pyspark", "py4j", "torch", "sklearn"]))  # None makes an import fail.
# As if sparkps weren't installed. MLflow has imported its plugin.
for name in [name for name in sys.modules if name.startswith("sparkps")]:
    del sys.modules[name]
sys.meta_path = [finder for finder in sys.meta_path if "sparkps" not in finder.__module__]
sys.path = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "sparkps"))]
scores = []
for folder, rows in json.load(sys.stdin):
    scores.append(mlflow.pyfunc.load_model(folder).predict(pd.DataFrame(rows)).to_dict("list"))
print(json.dumps({"scores": scores, "code": sys.modules["sparkps"].__file__}))
"""


def python(script, folder, stdin="", **env):
    """Run a script where no program can be found, Java included."""
    env |= {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=stdin, cwd=folder, env={"PATH": "", **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def download(info, folder):
    return Path(mlflow.artifacts.download_artifacts(info.model_uri, dst_path=str(folder)))


@pytest.mark.cluster
def test_models_serve_from_their_own_code_without_pyspark_or_java(spark, trees, tmp_path):
    saved = ROOT / "tests/saved/format-2"
    sentences = [["a", "b", None], [], None, ["c", "new"]]
    text = spark.createDataFrame([(["a", "b", "c"],)] * 9, "text array<string>")
    words = Word2Vec(inputCol="text", vectorSize=3).fit(text)
    line = model_of(LinearRegression(), X, MARGIN)
    partitioned = load(saved / "factors")
    assert partitioned.partsDir
    rows = json.loads((saved / "rows.json").read_text())
    columns = {name: [row[name] for row in rows] for name in partitioned.getFeaturesCols()}
    pairs = {"user": [0, 1, 2], "item": [2, 1, 0]}
    recommender = ALSModel.from_predictor(ratings.fit(ratings.table(300, users=9, items=9))[0], "als")
    cases = [
        (recommender, pairs, "prediction", recommender.predictor().predict(pairs)),
        (trees, TABLE.to_dict("list"), "probability", trees.predictor().predict_proba(TABLE)),
        (line, {"features": X.tolist()}, "prediction", line.predictor().predict(X)),
        (words, {"text": sentences}, "vector", words.predictor().embed(sentences)),
        (partitioned, columns, "prediction", partitioned.predictor().predict(columns)),
    ]
    folders = [download(log_model(case[0], f"model{i}"), tmp_path / str(i)) for i, case in enumerate(cases)]
    kinds = {path.suffix or path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert kinds == {"MLmodel", ".yaml", ".txt", ".py", ".zip", ".json", ".parquet", ".arrow"}  # No pickles
    needed = (folders[0] / "requirements.txt").read_text().split()
    assert {pin.split("==")[0] for pin in needed} == {"mlflow-skinny", *NEEDED}
    requests = json.dumps([(str(folder), case[1]) for folder, case in zip(folders, cases, strict=True)])
    answer = json.loads(python(ALONE, tmp_path, requests))
    assert Path(answer["code"]).is_relative_to(tmp_path)
    for scores, (_, _, name, expected) in zip(answer["scores"], cases, strict=True):
        np.testing.assert_allclose(scores[name], expected, rtol=1e-9)


@pytest.mark.cluster
def test_a_package_imported_from_a_zip_is_carried_too(trees, tmp_path):
    sources = {path.relative_to(ROOT) for path in (ROOT / "sparkps").rglob("*.py")}
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for path in sources:
            archive.write(ROOT / path, path)
    (tmp_path / "model").write_bytes(pickle.dumps(trees))
    script = """
import mlflow, pickle, sparkps.mlflow
assert "code.zip" in sparkps.__file__
uri = sparkps.mlflow.log_model(pickle.load(open("model", "rb"))).model_uri
print(mlflow.artifacts.download_artifacts(uri, dst_path="copy"))
"""
    code = tmp_path / python(script, tmp_path, PYTHONPATH=str(tmp_path / "code.zip")) / "code"
    with zipfile.ZipFile(code / "sparkps_source.zip") as archive:
        assert set(map(Path, archive.namelist())) == sources


WHOSE = """
import importlib.machinery, json, sys, warnings

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import mlflow
assert not [warning for warning in caught if "sparkps" in str(warning.message)]
ours = {name for name in sys.modules if name.startswith("sparkps")}
assert ours == {"sparkps", "sparkps.errors", "sparkps.mlflow_plugin"}, ours
assert "numba" not in sys.modules
assert "sparkps" not in str(list(mlflow.tracking.context.registry.resolve_tags()))

found = []
for folder in json.load(sys.stdin):
    assert mlflow.pyfunc.load_model(folder).get_raw_model().classes == ["high", "low", "mid"]
    import sparkps.settings
    assert importlib.machinery.PathFinder.find_spec("sparkps").origin == sparkps.__file__  # as a child process would
    found.append(sparkps.settings.__file__)
    for name in [name for name in sys.modules if name.startswith("sparkps")]:  # The next model gets no help.
        del sys.modules[name]
print(json.dumps(found))
"""


@pytest.mark.cluster
def test_the_installed_sparkps_wins_over_a_models_copy_and_its_plugin_adds_nothing_to_mlflow(trees, tmp_path):
    """The first model is laid out as 0.1.0 logged them, and needs the plugin. The second has a loader of its own."""
    new = download(log_model(trees), tmp_path / "new")
    copy = tmp_path / "sparkps"
    copy.mkdir()
    (copy / "__init__.py").write_text("raise ImportError('the copy in the model was imported')")
    options = {"loader_module": "sparkps.mlflow.serving", "code_paths": [str(copy)], "pip_requirements": []}
    mlflow.pyfunc.save_model(tmp_path / "old", data_path=str(new / "data/model"), **options)
    # What pip writes for the entry point that pyproject.toml declares
    group, line = re.search(r'entry-points\."(.*)"\]\n(.*)', (ROOT / "pyproject.toml").read_text()).groups()
    installed = tmp_path / "site/sparkps-1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: sparkps\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n" + line.replace('"', ""))
    path = os.pathsep.join([str(installed.parent), str(ROOT)])
    found = python(WHOSE, installed, json.dumps([str(tmp_path / "old"), str(new)]), PYTHONPATH=path)
    assert json.loads(found) == [str(ROOT / "sparkps/settings.py")] * 2
