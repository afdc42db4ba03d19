"""Every kind of column from a DataFrame: it is read as a local table's is."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

import sparkps as ps
from sparkps import ml
from tests.support import raw_tables
from tests.support.raw_tables import FEATURES, KINDS, PARAMS, as_frame, fitted, new_rows


@pytest.fixture
def in_zone(spark):
    """Return a function that sets the session's time zone until the test ends."""
    before = spark.conf.get("spark.sql.session.timeZone")
    yield lambda name: spark.conf.set("spark.sql.session.timeZone", name)
    spark.conf.set("spark.sql.session.timeZone", before)


def predictions(model, rows):
    return [row.prediction for row in model.transform(rows).select("prediction").collect()]


def test_trees_are_those_of_the_local_table_and_score_alike_in_any_time_zone(spark, in_zone, tmp_path):
    in_zone(raw_tables.ZONE)
    estimator = ml.GBTRegressor(maxIter=40, stepSize=0.3, maxDepth=3, contributionsCol="why", **PARAMS)
    model = estimator.fit(as_frame(spark, raw_tables.training(), tmp_path))
    assert model.predictor().features == FEATURES
    assert model.predictor().scorer.nodes.tobytes() == fitted("GBTRegressor").scorer.nodes.tobytes()
    assert set(model.importances) == set(KINDS)
    assert model.numFeatures == len(model.featureImportances) == len(KINDS)
    assert "tags['tag 2'] <= " in model.toDebugString
    assert "at.hour in {" in model.toDebugString

    model.save(str(tmp_path / "model"))
    rows = as_frame(spark, new_rows(), tmp_path)
    expected = fitted("GBTRegressor").predict(new_rows())
    np.testing.assert_array_equal(ps.load(tmp_path / "model").predict(new_rows()), expected)
    rows.selectExpr("*", "struct(at) as trip").write.parquet(str(tmp_path / "written"))
    written = pq.read_table(tmp_path / "written")
    nested = model.copy().setFeaturesCols(["trip.at" if name == "at" else name for name in KINDS])
    for table in (written, new_rows().to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_array_equal(model.predictor().predict(table), expected)
    np.testing.assert_array_equal(nested.predictor().predict(written), expected)
    in_zone("Asia/Kolkata")
    scored = ml.load(str(tmp_path / "model")).transform(rows).collect()
    np.testing.assert_array_equal([row.prediction for row in scored], expected)
    np.testing.assert_array_equal(list(map(model.predictor().predict_one, scored)), expected)
    assert list(map(model.predict, scored[:40])) == expected[:40].tolist()
    np.testing.assert_allclose([row.why for row in scored], fitted("GBTRegressor").contributions(new_rows()))


def test_a_batch_of_only_nulls_scores_whatever_their_types(spark, tmp_path):
    predictor = fitted("LinearRegression")
    model = ml.LinearRegressionModel.from_predictor(predictor, "raw").setFeaturesCols(list(KINDS))
    nulls = pa.table({field.name: pa.nulls(1, field.type) for field in new_rows().schema})
    untyped = spark.range(1).select([F.lit(None).alias(name) for name in KINDS])
    for rows in (as_frame(spark, nulls, tmp_path), untyped):
        assert predictions(model, rows) == predictor.predict(nulls).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        lambda: ml.LinearRegression(regParam=0.0, **PARAMS),
        lambda: ml.GeneralizedLinearRegression(**PARAMS),
        lambda: ml.FMRegressor(maxIter=2, numWorkers=2, **PARAMS),
        lambda: ml.xgboost.SparkXGBRegressor(n_estimators=10, features_col=list(KINDS)).setCategoricalCols(["user"]),
    ],
    ids=["LinearRegression", "GeneralizedLinearRegression", "FMRegressor", "SparkXGBRegressor"],
)
def test_the_other_estimators_report_by_column(spark, in_zone, estimator, tmp_path):
    in_zone(raw_tables.ZONE)
    model = estimator().fit(as_frame(spark, raw_tables.training(), tmp_path))
    assert model.summary.r2 > 0.4
    if hasattr(model, "coefficientTable"):
        assert set(model.coefficientTable().column) == set(KINDS)
    else:
        assert set(model.get_feature_importances("gain")) <= set(KINDS)
    if isinstance(model, ml.LinearRegressionModel | ml.GeneralizedLinearRegressionModel):
        assert len(model.summary.pValues) == len(model.coefficients) + 1


def test_ids_of_any_type_and_vectors_by_their_slots_names(spark):
    rows = spark.range(300, numPartitions=1).selectExpr(
        "cast(id % 3 as decimal(38, 10)) + 9000000000000000000 as account",
        "double(id % 2) as store",
        "array(double(id % 5)) as shelves",
        "sin(id) as a",
        "cos(id) as b",
        "if(id % 3 = 1, 5, 0) + sin(id) as label",
    )
    assembled = VectorAssembler(inputCols=["a", "b"], outputCol="v").transform(rows)
    ids = ["account", "store", "shelves"]
    model = ml.LinearRegression(featuresCols=[*ids, "v"], categoricalCols=ids).fit(assembled)
    table = model.coefficientTable().set_index(["column", "value"]).coefficient
    assert table["account"].idxmax() == "9000000000000000001"
    assert table["v", "a"] == pytest.approx(1, abs=0.01)
    row = {"account": 9000000000000000001, "store": 1, "shelves": [3], "v": [0.0, 0.0]}
    assert model.predictor().predict_one(row) == pytest.approx(5, abs=0.01)
    with pytest.raises(ps.DataError, match="slot 0 of column 'v' holds 'b', where the model learned 'a'"):
        model.transform(VectorAssembler(inputCols=["b", "a"], outputCol="v").transform(rows))
    with pytest.raises(
        (PySparkException, Py4JJavaError), match="column 'account' has a fraction, but ids must be whole numbers"
    ):
        predictions(model, assembled.withColumn("account", F.expr("1.5BD")))


def test_features_col_and_the_label_may_be_fields_of_a_struct(spark):
    rows = spark.range(50, numPartitions=1).selectExpr("named_struct('x', array(id), 'y.z', 2 * id) as `a b`")
    model = ml.LinearRegression(featuresCol="A b.x", labelCol="a b.y.z").fit(rows)
    assert predictions(model, rows)[10] == pytest.approx(20)
    assert model.predictor().input_names() == ["a b"]
    assert model.predictor().predict_one(rows.collect()[10]) == pytest.approx(20)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"featuresCols": ["loc"]}, r"name its fields by their paths, as in \['loc.x'\]"),
        ({"featuresCols": ["loc.y"]}, r"'loc.y' isn't in the DataFrame, which has \[.*'loc.x'"),
        (
            {"featuresCols": ["nested"]},
            "'nested' is array<array<int>>, and must hold numbers, booleans, strings, dates",
        ),
        ({"featuresCols": ["id"], "textCols": ["id"]}, "the text column 'id' is bigint, and must hold strings"),
        ({"featuresCols": ["day"], "categoricalCols": ["day"]}, "the categorical column 'day' is date"),
        ({"featuresCols": ["id"], "categoricalCols": ["day"]}, "categoricalCols has 'day', which isn't among"),
        (
            {"featuresCols": ["id"], "categoricalCols": ["id"], "textCols": ["ID"]},
            "in both categoricalCols and textCols",
        ),
        ({"textCols": ["id"]}, "textCols needs featuresCols"),
    ],
)
def test_a_column_that_cant_be_read_as_asked_is_refused(spark, params, message):
    columns = "id", "id as label", "named_struct('x', 1) loc", "array(array(1)) nested", "current_date() day"
    with pytest.raises(ps.SparkPSError, match=message):
        ml.GBTRegressor(**params).fit(spark.range(5).selectExpr(*columns))
