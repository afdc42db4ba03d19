"""Saving a fitted model, and scoring with it."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.io.directory import Directory
from tests.ml.every_estimator.cases import (
    Y,
    outputs,
    scores,
)


def test_a_model_is_saved_over_an_old_copy_and_scored_without_a_jvm(worded, any_estimator, tmp_path, monkeypatch):
    rows = worded.withColumn("s", (F.col("b") > 0).cast("string"))
    path = tmp_path / "a model"
    old, model = (any_estimator(columns).fit(rows) for columns in (["a"], ["a", "s", "d"]))
    assert [thread.name for thread in threading.enumerate() if thread.name.startswith("sparkps")] == []
    table = rows.toPandas()
    scored = model.transform(rows).collect()
    expected = np.array([row.p for row in scored])
    assert expected.std() > 0.01
    old.save(str(path))
    with pytest.raises(ps.ArgumentError, match="already exists"):
        model.save(str(path))

    with pytest.raises(ps.StorageError, match="can't write"):
        model.save(str(path / "model.json" / "inside a file"))

    def fill_the_disk(self, target, content, write=Directory.put):
        if target.endswith(".json"):
            raise OSError("No space left on device")
        write(self, target, content)

    with monkeypatch.context() as patch:
        patch.setattr(Directory, "put", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            model.write().overwrite().save(str(path))
    np.testing.assert_array_equal(scores(ps.load(path), table), scores(old.predictor(), table))
    model.write().overwrite().save(path.as_uri().replace("%20", " "))
    assert [entry.name for entry in tmp_path.iterdir()] == ["a model"]
    loaded = type(model).load(str(path))
    assert (loaded.uid, loaded.transform(rows).columns[-1], loaded.hasSummary) == (model.uid, "p", False)
    assert loaded.transform(rows).collect() == scored
    table.to_parquet(tmp_path / "rows.parquet")
    script = (
        "import sys, numpy, pandas, sparkps;"
        "numpy.save('predicted', sparkps.load('a model').predict(pandas.read_parquet('rows.parquet')));"
        "assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "predicted.npy"), expected)


def test_transform_is_lazy_streams_and_leaves_other_columns_alone(spark, worded, any_trainer, tmp_path):
    model = any_trainer().fit(worded)
    failing = F.raise_error("computed")
    model.transform(worded.withColumns({"a": failing.cast("double"), "text": failing.cast("array<string>")}))
    scored = model.transform(worded.withColumn("odd", F.expr("map(id, make_ym_interval(1, 2))")))
    (call,) = (
        line
        for line in scored._jdf.queryExecution().executedPlan().toString().splitlines()
        if "ArrowEvalPython" in line
    )
    assert "odd" not in call
    assert "id#" not in call
    assert scored._jdf.queryExecution().toRdd().count() == len(Y)
    worded.write.parquet(str(tmp_path / "in"))
    stream = model.transform(spark.readStream.schema(worded.schema).parquet(str(tmp_path / "in"))).select("id", "p")
    stream.writeStream.trigger(availableNow=True).start(
        str(tmp_path / "out"), checkpointLocation=str(tmp_path / "c")
    ).awaitTermination()
    streamed = outputs(spark.read.parquet(str(tmp_path / "out")))
    np.testing.assert_array_equal(streamed, model.predictor().predict(worded.toPandas()))
