"""ALS on Spark."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import recommendation as mllib
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.io.row_files import as_fixed_lists
from sparkps.learn.als.factors import Factors
from sparkps.learn.als.ids import IdColumn
from sparkps.ml import ALS, ALSModel, als_frames
from tests.support import ratings
from tests.support.ratings import QUICK

RATED = ratings.table(600, users=40, items=30)
SCHEMA = "user long, item long, rating float"


def frame_of(spark, rated, schema=SCHEMA):
    return spark.createDataFrame([tuple(row.values()) for row in rated.to_pylist()], schema)


def model_of(rated, **params):
    return ALSModel.from_predictor(ratings.fit(rated, **params)[0], "als")


def assert_same(frame, table):
    found, expected = [row.asDict(True) for row in frame.collect()], table.to_pylist()
    assert sorted(found, key=str) == sorted(expected, key=str) != []


def test_the_params_are_mllibs(spark):
    ours, theirs = ALS(), mllib.ALS()
    for param in theirs.params:
        if param.name != "seed":
            assert ours.getOrDefault(param.name) == theirs.getOrDefault(param), param.name
    assert ours.setNumBlocks(3).getNumItemBlocks() == 3
    assert {name for name in dir(theirs) if name.startswith(("get", "set"))} <= set(dir(ours))


def test_a_fit_on_odd_columns_is_the_one_on_threads(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(als_frames, "_PRODUCTS_A_TASK", 4000)
    names = {"userCol": "the `user`.id", "itemCol": "ï tem", "ratingCol": "r.", "predictionCol": "p.`"}
    rated = pa.table(
        [pa.array(RATED["user"].to_numpy() + 2**60), RATED["item"].cast("string"), RATED["rating"]], RATED.schema.names
    )
    rows = frame_of(spark, rated, "user long, item string, rating float").toDF(*list(names.values())[:3])
    model = ALS(**QUICK, **names, numWorkers=2).fit(rows)
    assert len(model.summary.objectiveHistory) == 3
    model.save(str(tmp_path / "model"))
    model = ALSModel.load(str(tmp_path / "model"))
    local = ps.load(tmp_path / "model")
    assert local.to_data().tables == ratings.fit(rated)[0].to_data().tables
    rated = rated.rename_columns(rows.columns)
    assert_same(model.recommendForAllUsers(3, exclude=rows), local.recommend(rated[0], 3, exclude=rated))
    assert_same(model.recommendForAllItems(99), local.recommend_users(rated[1], 99))
    assert_same(model.userFactors, local.user_factors)

    pairs = [(2**60 + 1, "2"), (2**60 + 1, "new"), (None, "2"), (2**60 + 2, None)]
    test = spark.createDataFrame(pairs, "user long, item string").toDF(*rows.columns[:2]).coalesce(1)
    (known,) = local.predict_pairs(*pairs[0])
    np.testing.assert_array_equal([row["p.`"] for row in model.transform(test).collect()], [known, *[np.nan] * 3])
    assert model.setColdStartStrategy("DROP").transform(test).collect() == [(*pairs[0], known)]


@pytest.mark.cluster
def test_subsets_skip_unknown_ids_and_keep_the_type_of_known_ones(spark):
    rows = frame_of(spark, RATED).selectExpr("cast(user as decimal(9, 1)) user", "cast(item as tinyint) item")
    model = ALS(**QUICK, ratingCol="", implicitPrefs=True).fit(rows)
    local = model.predictor()
    ones = RATED.set_column(2, "rating", pa.array(np.ones(len(RATED))))
    assert local.to_data().tables == ratings.fit(ones, implicitPrefs=True)[0].to_data().tables
    some = spark.createDataFrame([(3.0, 2), (3.0, 2), (None, None), (77.0, 77), (0.0, 0)], "user double, item int")
    found = model.recommendForUserSubset(some, 2, exclude=rows)
    assert found.dtypes == [("user", "decimal(9,1)"), ("recommendations", "array<struct<item:tinyint,rating:float>>")]
    assert_same(found, local.recommend([Decimal(3), Decimal(0)], 2, exclude=RATED))
    assert_same(model.recommendForItemSubset(some, 2), local.recommend_users([2, 0], 2))
    assert_same(model.similarItems([2, 77], 4), local.similar_items(2, 4))
    assert_same(model.similarItems(2, 4), local.similar_items(2, 4))


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        (["id user", "id item"], {}, "ratingCol 'rating' isn't in"),
        (["id user", "id item", "'a' rating"], {}, "ratingCol 'rating' is string"),
        (["true user", "id item", "id rating"], {}, "userCol 'user' is boolean; ids must be whole numbers or strings"),
        (["id user", "id / 2 item", "id rating"], {}, "'item' must be whole numbers"),
        (["id user", "id rating"], {"itemCol": "USER"}, "userCol and itemCol must differ"),
    ],
)
def test_a_fit_refuses_bad_columns(spark, columns, params, message):
    with pytest.raises(ps.SparkPSError, match=message):
        ALS(**params).fit(spark.range(2, numPartitions=1).selectExpr(*columns))


def test_a_model_refuses_bad_arguments(spark):
    model = model_of(RATED)
    rows = spark.range(2).selectExpr("id user", "id item")
    stream = spark.readStream.format("rate").load().selectExpr("value user", "value item", "1 rating")
    for call, message in [
        (lambda: model.transform(rows.withColumn("user", F.lit("a"))), "the model's ids are numbers"),
        (lambda: model.transform(rows.withColumn("prediction", F.lit(1))), "already exists"),
        (lambda: model.recommendForAllUsers(-1), "numItems"),
        (lambda: model.recommendForUserSubset([1], 1), "expected a Spark DataFrame"),
        (lambda: model.recommendForAllItems(1, exclude=rows.drop("item")), "itemCol 'item' isn't in"),
        (lambda: model.recommendForAllItems(1, exclude=stream), "static"),
        (lambda: model.similarItems(stream, 1), "static"),
        (lambda: ALS().fit(stream), "static"),
    ]:
        with pytest.raises(ps.SparkPSError, match=message):
            call()


@pytest.mark.cluster
def test_transform_takes_a_stream(spark, tmp_path):
    model = model_of(RATED).setColdStartStrategy("drop")
    (tmp_path / "rows.csv").write_text("1,2,0\n999,2,0\n")
    scored = model.transform(spark.readStream.schema(SCHEMA).csv(str(tmp_path)))
    scored.writeStream.format("memory").queryName("als").trigger(availableNow=True).start().awaitTermination()
    assert spark.table("als").collect() == [(1, 2, 0, *model.predictor().predict_pairs(1, 2))]


@pytest.mark.cluster
@pytest.mark.parametrize("params", [{}, {"implicitPrefs": True, "alpha": 2.0}, {"nonnegative": True}], ids=str)
def test_from_mllibs_random_start_the_model_is_mllibs(spark, params):
    def factors_of(model):
        for frame in (model.userFactors, model.itemFactors):
            ids, features = zip(*sorted(frame.collect()), strict=True)
            yield pa.table({"id": ids, "features": as_fixed_lists(np.array(features, np.float32))})

    rated = RATED.set_column(2, "rating", pa.array(np.round(RATED["rating"].to_numpy() - 2)))  # with 0 and below
    rows = frame_of(spark, rated, "user int, item int, rating float").coalesce(1)
    start, theirs = (mllib.ALS(rank=5, maxIter=n, **params).setNumBlocks(1).fit(rows) for n in (0, 2))
    columns = IdColumn("user", "int"), IdColumn("item", "int")
    sides = [Factors.from_table(*pair, (0, 0)) for pair in zip(columns, factors_of(start), strict=True)]
    initial = ps.Recommender(sides, "implicitPrefs" in params)
    narrow = rated.cast(pa.schema({"user": pa.int32(), "item": pa.int32(), "rating": pa.float32()}))
    ours = model_of(narrow, initial=initial, decay=0.0, maxIter=2, **params)
    for found, expected in zip(ratings.factors(ours.predictor()), factors_of(theirs), strict=True):
        np.testing.assert_allclose(list(found.values()), expected["features"].to_pylist(), atol=1e-4)
    assert ours.recommendForAllUsers(2).dtypes == theirs.recommendForAllUsers(2).dtypes
    assert ours.itemFactors.dtypes == theirs.itemFactors.dtypes
    assert ours.transform(rows).dtypes == theirs.transform(rows).dtypes


@pytest.mark.cluster
def test_tuning_a_pipeline_and_saving_it(spark, tmp_path):
    als = ALS(**QUICK, coldStartStrategy="drop")
    grid = ParamGridBuilder().addGrid(als.regParam, [50.0, 0.1]).build()
    evaluator = RegressionEvaluator(labelCol="rating")
    rows = frame_of(spark, RATED).coalesce(1)
    tuning = CrossValidator(estimator=Pipeline(stages=[als]), estimatorParamMaps=grid, evaluator=evaluator, numFolds=2)
    tuning.setParallelism(2).fit(rows).bestModel.save(str(tmp_path / "best"))
    error = evaluator.evaluate(PipelineModel.load(str(tmp_path / "best")).transform(rows))
    assert error == pytest.approx(ratings.rmse(ratings.fit(RATED)[0], RATED), rel=1e-5)


@pytest.mark.cluster
def test_a_model_too_large_for_the_driver_recommends_and_goes_on_from_its_files(spark, tmp_path):
    rated = ratings.with_strings(RATED)
    rows = frame_of(spark, rated, "user string, item string, rating float")
    als = ALS(**QUICK, numWorkers=2, checkpointDir=tmp_path / "checkpoints")
    spark.conf.set("spark.sparkps.maxModelBytes", "1k")
    try:
        als.copy().setParams(placement="barrier", numShards=2).fit(rows).save(str(tmp_path / "first"))
        model = als.setInitialModel(tmp_path / "first").fit(rows)
    finally:
        spark.conf.unset("spark.sparkps.maxModelBytes")
    assert model.partsDir.startswith(str(tmp_path / "checkpoints"))
    local, _ = ratings.fit(rated, 2, ratings.fit(rated, 2)[0])
    assert_same(model.forServing().recommendForAllUsers(3), local.recommend(rated["user"], 3))
    assert_same(model.similarItems(rows, 3), local.similar_items(rated["item"], 3))
    assert_same(model.transform(rows), rated.append_column("prediction", pa.array(local.predict(rated))))
