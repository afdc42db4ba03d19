"""Partitioned models through Spark, held to the same models collected. A small limit makes a small model too large."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.functions import vector_to_array

import sparkps as ps
import sparkps.ml
from sparkps.ml import FMClassifier, LogisticRegression, Word2Vec
from tests.support.large_models import (
    LABELS,
    STEPS,
    TABLE,
    TEXT,
    WORDS,
    assert_same_synonyms,
    make_parts_small,
)
from tests.support.paths import ROOT


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    make_parts_small(monkeypatch)


@pytest.fixture
def large(spark, tmp_path):
    """The Params of a fit whose model is partitioned."""
    spark.conf.set("spark.sparkps.maxModelBytes", "1k")
    yield {"numWorkers": 2, "checkpointDir": str(tmp_path / "check points")}
    spark.conf.unset("spark.sparkps.maxModelBytes")


def vectors(frame, name):
    return np.array([row[0] for row in frame.select(vector_to_array(name)).collect()])


@pytest.mark.cluster
def test_a_partitioned_model_is_trained_saved_and_scored(spark, large, tmp_path):
    rows = spark.createDataFrame(TABLE.assign(label=LABELS["three"]))
    path = str(tmp_path / "a 100% model")
    estimator = LogisticRegression(featuresCols=list(TABLE), maxIter=3, numWorkers=2)
    whole = estimator.fit(rows)
    model = estimator.copy().setParams(**large).fit(rows)
    assert whole.partsDir is None
    assert model.partsDir.startswith(large["checkpointDir"])
    assert len(pickle.dumps(model.predictor().scorer.lean())) < 3000
    model.save(path)
    shutil.rmtree(large["checkpointDir"])
    type(model).load(path).write().overwrite().save(path)
    loaded = sparkps.ml.load(path)
    expected = whole.predictor().predict_proba(TABLE)
    np.testing.assert_allclose(vectors(loaded.transform(rows), "probability"), expected, atol=1e-9)
    np.testing.assert_allclose(ps.load(path).predict_proba(TABLE), expected, atol=1e-9)
    np.testing.assert_allclose(loaded.predictProbability(dict(TABLE.iloc[0])), expected[0], atol=1e-9)
    np.testing.assert_allclose(loaded.interceptVector, whole.interceptVector, atol=1e-9)
    for needs_all in (
        loaded.coefficientTable,
        lambda: loaded.coefficientMatrix,
        lambda: estimator.copy().setParams(initialModel=loaded, checkpointDir=None).fit(rows),
    ):
        with pytest.raises(ps.LimitError, match=r"needs the whole model.*maxModelBytes"):
            needs_all()

    with pytest.raises(ps.DataError, match=r"check points.*part-00000-00000\.arrow is missing"):
        model.write().overwrite().save(path)
    assert os.listdir(tmp_path) == ["a 100% model"]
    np.testing.assert_allclose(ps.load(path).predict_proba(TABLE), expected, atol=1e-9)
    whole.write().overwrite().save(path)
    assert not list(Path(path).rglob("*.arrow"))


@pytest.mark.cluster
def test_a_pipeline_of_partitioned_models_predicts_as_collected_ones_do(spark, large, tmp_path):
    table = TABLE[:400].assign(label=LABELS["two"][:400], text=TEXT)
    rows = spark.createDataFrame(table)
    path = str(tmp_path / "pipeline")
    stages = [Word2Vec(**WORDS, outputCol="mean", numWorkers=2), FMClassifier(featuresCols=list(TABLE), **STEPS)]
    whole = [stage.fit(rows) for stage in stages]
    for stage in stages:
        with pytest.raises(ps.LimitError, match=r"^the model would .*checkpointDir.*maxModelBytes"):
            stage.copy().setParams(placement="barrier", numWorkers=2).fit(rows)
    Pipeline(stages=[stages[0].setParams(**large), stages[1].setParams(**large, placement="barrier", numShards=2)]).fit(
        rows
    ).save(path)
    shutil.rmtree(large["checkpointDir"])
    loaded = PipelineModel.load(path)
    with pytest.raises(ps.ArgumentError, match="only copy of the partitioned model"):
        loaded.write().overwrite().save(path)
    words, machine = loaded.stages
    scored = loaded.transform(rows)
    assert all(stage.partsDir.startswith(path) for stage in loaded.stages)
    np.testing.assert_array_equal(vectors(scored, "mean"), whole[0].predictor().embed(TEXT))
    np.testing.assert_allclose(vectors(scored, "probability"), whole[1].predictor().predict_proba(table), atol=1e-6)
    assert machine.evaluate(rows).accuracy == whole[1].evaluate(rows).accuracy
    assert words.predict(TEXT[0]) == whole[0].predict(TEXT[0])
    assert words.getVectors().sort("word").collect() == whole[0].getVectors().sort("word").collect()
    assert_same_synonyms(words.findSynonyms("w1", 7).collect(), whole[0].findSynonymsArray("w1", 7))


@pytest.mark.cluster
@pytest.mark.skipif(psutil.virtual_memory().total < 6e9, reason="the shards need about 3 GB")
def test_the_driver_never_holds_a_model_of_1_gb(tmp_path):
    submit = [Path(sys.executable).with_name("spark-submit"), "--master", "local[4]"]
    job = [ROOT / "jobs/benchmarks/large_model.py", "--gigabytes", "1", "--folder", tmp_path]
    done = subprocess.run([*submit, *job], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    figures = json.loads(done.stdout.splitlines()[-1])
    assert figures["peak MB after fit"] - figures["peak MB before"] < 100
    assert figures["peak MB"] < 700
    assert figures["model MB"] > 1000
    assert figures["share right"] > 0.99
    assert not os.listdir(tmp_path)
