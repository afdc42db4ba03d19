"""An estimator's `checkpointDir` in a real session."""

import threading

import numpy as np
import psutil
import pytest
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

import sparkps as ps
from sparkps.ml import GBTClassifier, LogisticRegression
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.spark.run.snapshot_schedule import SnapshotSchedule
from tests.support.disturbances import COLUMNS, labelled_frame


@pytest.mark.cluster
def test_an_estimator_resumes_only_its_own_checkpoint(spark, tmp_path, monkeypatch):
    def end(manager, snapshot, finish=CheckpointManager.finish_for_workers):
        finish(manager, snapshot)
        raise KeyboardInterrupt

    frame = labelled_frame(spark).cache()
    estimator = GBTClassifier(featuresCols=COLUMNS, maxIter=200, numWorkers=2, checkpointDir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "finish_for_workers", end)
        patch.setattr(SnapshotSchedule, "is_due", lambda *_: True)
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(frame)
    others = [estimator.fit(frame.where("a < 2")), estimator.fit(frame, {estimator.stepSize: 0.2})]
    assert [model.summary.resumedAt for model in others] == [0, 0]
    resumed = estimator.fit(frame)
    calm = estimator.fit(frame)
    assert resumed.summary.resumedAt > 0
    assert calm.summary.resumedAt == 0
    assert resumed.toDebugString == calm.toDebugString


@pytest.mark.cluster
def test_a_folder_that_executors_cannot_reach_is_refused(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The path names each process's own folder, as a local path does on a cluster.
    frame = labelled_frame(spark)
    for placement, who in (("driver", "worker"), ("barrier", "shard")):
        estimator = GBTClassifier(featuresCols=COLUMNS, checkpointDir="/proc/self/cwd/kept", placement=placement)
        with pytest.raises(ps.ArgumentError, match=f"{who} 0 doesn't see the driver's /proc/self/cwd/kept"):
            estimator.fit(frame)
    assert not list((tmp_path / "kept").iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(ps.StorageError, match=r"file.*Not a directory"):
        GBTClassifier(featuresCols=COLUMNS, checkpointDir=tmp_path / "file").fit(frame)


@pytest.mark.cluster
def test_parallel_fits_share_slots_and_a_folder_and_leave_nothing(spark, tmp_path, caplog):
    frame = labelled_frame(spark).cache()
    estimator = LogisticRegression(featuresCols=COLUMNS, numWorkers=3, maxIter=5)
    grid = ParamGridBuilder().addGrid(estimator.regParam, [0.0, 0.0, 10.0]).build()

    def scores(estimator):
        options = {"evaluator": BinaryClassificationEvaluator(), "numFolds": 2, "parallelism": 3, "seed": 1}
        return CrossValidator(estimator=estimator, estimatorParamMaps=grid, **options).fit(frame).avgMetrics

    assert scores(estimator) == pytest.approx(scores(estimator.setCheckpointDir(tmp_path)), abs=1e-12)
    assert "resuming" not in caplog.text
    me = psutil.Process()
    usage = []
    estimator.setParams(numWorkers=1, maxIter=1, checkpointDir=None)
    for _ in range(50):
        estimator.fit(frame)
        usage.append((threading.active_count(), me.num_fds(), me.memory_info().rss))
    threads, descriptors, memory = np.subtract(usage[-1], usage[9])
    assert threads <= 0
    assert descriptors <= 2
    assert memory < 20 << 20
    assert not list(tmp_path.iterdir())
