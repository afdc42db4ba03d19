"""Overwriting a Pipeline or a tuning result never loses it."""

import itertools
import os
from types import SimpleNamespace

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import Binarizer
from pyspark.ml.tuning import CrossValidatorModel
from pyspark.ml.util import MLWriter

import sparkps as ps
import sparkps.ml
from sparkps.io.directory import Directory
from sparkps.ml import FMClassifier, LogisticRegression
from tests.support.saved_models import (
    FACTORS,
    LINEAR,
    MLLIB,
    TREES,
    assert_scores,
    content_of,
    files_in,
    folder_of,
)


def test_pyspark_may_not_delete_the_parts_of_a_model_that_it_saves(spark, tmp_path):
    path = tmp_path / "pipeline"
    PipelineModel([sparkps.ml.load(FACTORS)]).save(str(path))
    loaded = PipelineModel.load(str(path))
    before = files_in(path)
    tuned = CrossValidatorModel(loaded.stages[0])._set(estimator=FMClassifier(), evaluator=RegressionEvaluator())
    for holder in (loaded, PipelineModel([loaded]), tuned):
        for spelling in (str(path), path.as_uri() + "/", str(tmp_path)):
            with pytest.raises(ps.ArgumentError, match=r"only copy of the partitioned model.*Nothing was changed"):
                holder.write().overwrite().save(spelling)
    assert files_in(path) == before
    assert_scores(loaded.stages[0].predictor())
    loaded.write().overwrite().save(str(folder_of(MLLIB, tmp_path / "pipeline 2")))
    assert_scores(ps.load(next((tmp_path / "pipeline 2/stages").iterdir())))


def states_between_deletions(action, path, monkeypatch):
    """Return the folder's files before and after each deletion through Hadoop, where that changes a manifest."""
    states = [files_in(path)]

    def delete(self, name, delete=Directory.delete):
        states.append(files_in(path))
        delete(self, name)
        states.append(files_in(path))

    def manifests_in(state):
        return sorted(name for name in state if "metadata/part" in name)

    with monkeypatch.context() as patch:
        patch.setattr(Directory, "delete", delete)
        action()
    return [next(alike) for _, alike in itertools.groupby(states, manifests_in)]


def test_a_pipeline_killed_while_it_overwrites_opens_as_the_old_or_the_new(spark, tmp_path, monkeypatch):
    def opened(folder):
        binarizer, model = PipelineModel.load(str(folder)).stages
        return binarizer.getThreshold(), model.getPredictionCol()

    path = tmp_path / "a pipeline"
    binarizer = Binarizer(threshold=1.0)
    model = sparkps.ml.load(LINEAR)
    pipeline = PipelineModel([binarizer, model.setPredictionCol("old")])
    pipeline.write().overwrite().save(str(path))
    layout = {folder: sorted(os.listdir(path / folder)) for folder in ("", "stages")}
    binarizer.setThreshold(2.0)  # The stages keep their uids, and so their folders, as after another fit.
    model.setPredictionCol("new")
    states = states_between_deletions(lambda: pipeline.write().overwrite().save(str(path)), path, monkeypatch)
    assert any(not any(name.startswith("stages/") for name in state) for state in states)
    found = [opened(folder_of(state, tmp_path / str(moment))) for moment, state in enumerate(states)]
    assert [content for content, _ in itertools.groupby(found)] == [(1.0, "old"), (2.0, "new")]
    assert {folder: sorted(os.listdir(path / folder)) for folder in layout} == layout
    assert len(list(path.glob("metadata/part*"))) == 1


def test_a_pipeline_that_cannot_be_saved_leaves_the_old_one(spark, tmp_path):
    Pipeline(stages=[LogisticRegression()]).save(str(tmp_path))
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match="not MLWritable"):
        Pipeline(stages=[LogisticRegression(), SimpleNamespace(uid="unwritable")]).write().overwrite().save(
            str(tmp_path)
        )
    assert files_in(tmp_path) == before


@pytest.mark.cluster
def test_a_tuning_result_opens_after_an_interrupted_overwrite(spark, tmp_path, monkeypatch):
    def fail_at_the_best_model(self, name, content, put=Directory.put):
        if str(self) == f"{tmp_path}/bestModel":
            raise ps.StorageError("No space left on device")
        put(self, name, content)

    tuned = CrossValidatorModel(sparkps.ml.load(TREES), [0.5])
    tuned._set(estimator=LogisticRegression(), evaluator=sparkps.ml.evaluation.RegressionEvaluator())
    tuned._set(estimatorParamMaps=[{}])
    folder_of(MLLIB, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "put", fail_at_the_best_model)
        with pytest.raises(ps.StorageError, match=r"No space.*whole in .*/copy-"):
            tuned.write().overwrite().save(str(tmp_path))
    CrossValidatorModel.load(str(tmp_path)).write().overwrite().save(str(tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["bestModel", "estimator", "evaluator", "metadata"]
    assert content_of(tmp_path / "bestModel") == content_of(TREES)


def test_a_writer_that_holds_nothing_of_ours_is_left_as_it_is():
    writer = MLWriter()
    writer.instance = PipelineModel([])
    writer.nested = []
    for _ in range(5000):
        writer.nested = [writer.nested, writer.instance]
    before = dict(vars(writer))
    assert vars(writer.overwrite()).keys() == before.keys()
    assert writer.shouldOverwrite
