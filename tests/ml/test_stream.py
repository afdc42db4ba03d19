"""`fitStream` on Structured Streaming. tests/learn/stream/ has what needs no Spark."""

import shutil

import numpy as np
import pytest
from pyspark.errors import StreamingQueryException
from pyspark.ml.feature import FeatureHasher
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.errors import ArgumentError, DataError, SparkPSError
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression, stream_batches
from tests.support.streams import Stream, clicks, content, read_stream, write_batches

COLUMNS = ["price", "of10", "of300", "of5000"]
DAYS = [clicks(rows, seed) for seed, rows in enumerate([300, 100, 100])]


def finished(estimator, stream, folder, **options):
    online = estimator.fitStream(stream, checkpointDir=folder, trigger={"availableNow": True}, **options)
    online.query.awaitTermination()
    return online


def test_a_stream_stops_at_a_bad_batch_and_goes_on_without_loss(spark, tmp_path):
    bad = DAYS[1].copy()
    bad.loc[7, "label"] = None
    write_batches(tmp_path / "rows", [DAYS[0], bad, DAYS[2]])
    stream = read_stream(spark, tmp_path / "rows")
    folder = tmp_path / "checkpoint"
    estimator = LogisticRegression(featuresCols=COLUMNS)
    online = estimator.fitStream(stream, checkpointDir=folder, trigger={"availableNow": True})
    with pytest.raises(StreamingQueryException, match="batch 1 stopped the stream: column 'label' has a null label"):
        online.query.awaitTermination()
    expected = Stream(estimator, tmp_path / "expected", DAYS[0]).learn(DAYS[0])
    assert content(online.latestModel().trained) == content(expected.model())

    online = finished(estimator, stream.where("label is not null"), folder)
    expected.learn(bad.dropna(), DAYS[2])
    assert (content(online.latestModel().trained), online.history) == (content(expected.model()), expected.history)

    for name in ("2", ".2.crc"):  # as if the driver had died between our commit and Spark's
        (folder / "query" / "commits" / name).unlink()
    online = finished(LogisticRegression(featuresCols=COLUMNS[::-1], initialModel="is/not/read"), stream, folder)
    assert online.query.lastProgress["batchId"] == 2
    assert (content(online.latestModel().trained), online.history) == (content(expected.model()), expected.history)
    online.latestModel().save(str(tmp_path / "model"))
    assert (ps.load(tmp_path / "model").margins(DAYS[0]) == expected.model().margins(DAYS[0])).all()

    others = [
        (LinearRegression(featuresCols=COLUMNS), stream, "the estimator was 'LogisticRegression'"),
        (LogisticRegression(featuresCols=COLUMNS[:-1]), stream, r"featuresCols was \['price', "),
        (estimator, stream.withColumn("price", F.col("price").cast("string")), "the columns' types differ"),
        (estimator.copy().setFitIntercept(False), stream, "fitIntercept was True"),
    ]
    for other, rows, message in others:
        with pytest.raises(ArgumentError, match=f"holds another model: {message}"):
            other.fitStream(rows, folder)
    for half, message in (("query", "rows would count twice"), ("state", "rows would be lost")):
        shutil.move(folder / half, tmp_path / half)
        with pytest.raises(DataError, match=message):
            estimator.fitStream(stream, folder)
        shutil.move(tmp_path / half, folder / half)


def test_a_running_stream_has_its_folder_to_itself(spark, tmp_path):
    stream = spark.readStream.schema("price double, label double").parquet(str(tmp_path))
    estimator = FMRegressor(featuresCols=["price"], checkpointDir=str(tmp_path / "_checkpoint"))
    online = estimator.fitStream(stream)
    try:
        with pytest.raises(SparkPSError, match="no model yet"):
            online.latestModel()
        with pytest.raises(ArgumentError, match=r"a query is running on .* already"):
            estimator.fitStream(stream)
        assert online.query.isActive
        assert online.history == []
    finally:
        online.stop()
    assert not online.query.isActive


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({}, {"checkpointDir": None}, "needs a checkpointDir"),
        ({}, {"trigger": {"continuous": "1 second"}}, "trigger must be a dict with one of processingTime"),
        ({}, {"maxKeys": 10}, "maxKeys must be a whole number of at least 1000"),
        ({}, {"classes": [1]}, "classes must list from 2 to 2 strings or numbers"),
        ({}, {"classes": {1, 2, 3}}, "classes must list from 2 to 2 strings or numbers"),
        ({"validationIndicatorCol": "held"}, {}, "takes no validationIndicatorCol"),
        ({"consistency": "asp"}, {}, "needs consistency='bsp'"),
        ({"classWeight": "balanced"}, {}, "would differ from batch to batch"),
    ],
)
def test_what_makes_no_sense_in_a_stream_is_refused_at_once(spark, tmp_path, params, options, message):
    stream = spark.readStream.schema("price double, label double").parquet(str(tmp_path))
    with pytest.raises(ArgumentError, match=message):
        FMClassifier(featuresCols=["price"], **params).fitStream(stream, **{"checkpointDir": tmp_path / "c"} | options)
    assert not (tmp_path / "c").exists()


def test_fit_and_fit_stream_point_to_each_other(spark, tmp_path):
    with pytest.raises(ArgumentError, match="learn a stream with fitStream"):
        LinearRegression().fit(spark.readStream.format("rate").load())
    with pytest.raises(ArgumentError, match=r"needs a streaming DataFrame.*use fit"):
        LinearRegression().fitStream(spark.range(1), tmp_path)


@pytest.mark.cluster
def test_a_large_batch_stays_in_spark_and_its_partitions_change_no_bit(spark, tmp_path, monkeypatch):
    days = [DAYS[1], clicks(1000, 5), clicks(1000, 6)]
    write_batches(tmp_path / "rows", days)
    hasher = FeatureHasher(inputCols=COLUMNS, outputCol="features", numFeatures=1 << 24)
    stream = hasher.transform(read_stream(spark, tmp_path / "rows"))
    estimator = LogisticRegression(regParam=0.002, standardization=False, maxIter=15, numWorkers=2)
    fetched = []
    collected = stream_batches._collected
    monkeypatch.setattr(stream_batches, "_collected", lambda rows: fetched.append(collected(rows)) or fetched[-1])
    monkeypatch.setattr(stream_batches, "LOCAL_BYTES", 50_000)
    first = finished(estimator, stream, tmp_path / "first")
    second = finished(estimator, stream.repartition(2), tmp_path / "second")
    assert max(map(len, fetched)) < 1000
    assert (content(first.latestModel().trained), first.history) == (
        content(second.latestModel().trained),
        second.history,
    )
    assert [entry["rows"] for entry in first.history] == [100, 1000, 1000]
    ours = first.latestModel().trained.scorer
    whole = estimator.setNumWorkers(1).fit(hasher.transform(spark.read.parquet(str(tmp_path / "rows")))).trained.scorer
    assert (ours.keys == whole.keys).all()
    assert np.corrcoef(ours.coefficients[:, 0], whole.coefficients[:, 0])[0, 1] > 0.93
