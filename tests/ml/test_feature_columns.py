"""Feature columns keep their digits and their meaning, from a DataFrame to a saved model."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel, evaluation
from pyspark.ml.feature import OneHotEncoder, StandardScaler, StringIndexer, VectorAssembler
from pyspark.sql import functions as F

import sparkps as ps
from sparkps.ml import FMClassifier, GBTClassifier, LinearRegression, LogisticRegression


def scored_both_ways(model, rows, folder):
    """Return the rows with their predictions, which the saved model must repeat without Spark."""
    table = model.transform(rows).toPandas()
    model.save(str(folder / "model"))
    np.testing.assert_allclose(ps.load(folder / "model").predict(table), table.prediction, rtol=1e-9)
    return table


@pytest.mark.parametrize(
    ("make", "day"),
    [
        (GBTClassifier, "cast(20250701 + id % 4 as int)"),
        pytest.param(GBTClassifier, "array(20250701D + id % 4)", marks=pytest.mark.cluster),
        pytest.param(GBTClassifier, "if(id % 40 = 0, 0, 1751328000000000001 + id % 4)", marks=pytest.mark.cluster),
        pytest.param(LogisticRegression, "array((1 + id % 4) * 1e-49)", marks=pytest.mark.cluster),
        (LogisticRegression, "cast(12345678901234567890123BD + id % 4 as decimal(38, 2))"),
        (FMClassifier, "-1751328000000000001 + id % 4"),
    ],
)
def test_neighbouring_values_stay_apart(spark, tmp_path, make, day):
    rows = spark.range(0, 2000, numPartitions=2).selectExpr(f"{day} day", "double(id % 4 = 3) label")
    columns = {"featuresCol": "day"} if day.startswith("array") else {"featuresCols": ["day"]}
    estimator = make(numWorkers=2, checkpointDir=str(tmp_path / "checkpoints"), **columns)
    if make is GBTClassifier:
        estimator.setMaxIter(20)
    table = scored_both_ways(estimator.fit(rows), rows, tmp_path)
    assert (table.prediction == table.label).all()
    assert list((tmp_path / "checkpoints").iterdir()) == []


@pytest.mark.cluster
def test_ten_minutes_of_epoch_seconds_give_the_true_slope(spark):
    rows = spark.range(600).selectExpr("1751328000 + id second", "0.5 * id + 3 label")
    model = LinearRegression(featuresCols=["second"]).fit(rows)
    assert model.coefficients[0] == pytest.approx(0.5, rel=1e-6)
    assert model.predict({"second": 1751328100}) == pytest.approx(53, abs=1e-3)


@pytest.mark.parametrize(
    ("ids", "columns", "message"),
    [
        (
            "(id % 2 * 2 - 1) * 4000000000000000000 + id % 8",
            {"featuresCols": ["x"]},
            "'x' has values.*in categoricalCols",
        ),
        ("array(4000000000000000000 + id % 8)", {"featuresCol": "x"}, "'x' has values near.*featuresCols"),
    ],
)
def test_integers_that_no_offset_keeps_apart_are_refused(spark, ids, columns, message):
    with pytest.raises(ps.DataError, match=message):
        GBTClassifier(**columns).fit(spark.range(100).selectExpr(f"{ids} x", "id % 2 label"))


def test_columns_that_were_built_in_another_way_are_refused(spark, tmp_path):
    rows = spark.range(0, 90, numPartitions=1).selectExpr(
        "double(id) a", "double(-id) b", "if(id < 60, 'red', 'blue') line", "id % 2 label"
    )
    later = rows.where("a > 50")  # "blue" is now the more frequent
    first = StringIndexer(inputCol="line", outputCol="index").fit(rows)
    refitted = StringIndexer(inputCol="line", outputCol="index").fit(later)

    def prepared(indexer, inputs):
        indexed = indexer.transform(rows)
        encoded = OneHotEncoder(inputCol="index", outputCol="hot").fit(indexed).transform(indexed)
        return VectorAssembler(inputCols=inputs, outputCol="features").transform(encoded)

    inputs = ["a", "b", "index", "hot"]
    training = prepared(first, inputs)
    swapped = prepared(first, ["b", "a", "index", "hot"])
    for make in (GBTClassifier, LogisticRegression):
        model = make(maxIter=2).fit(training)
        with pytest.raises(ps.DataError, match="slot 0 of column 'features' holds 'b', where the model learned 'a'"):
            model.transform(swapped)
        with pytest.raises(ps.DataError, match="holds 'hot_blue', where the model learned 'hot_red'"):
            model.transform(prepared(refitted, inputs))
    model.transform(swapped.withMetadata("features", {"ml_attr": {}}))
    swapped.write.parquet(str(tmp_path / "swapped"))
    with pytest.raises(ps.DataError, match="slot 0 of column 'features' holds 'b'"):
        model.predictor().predict(pq.read_table(tmp_path / "swapped"))
    for columns in ({"featuresCol": "features"}, {"featuresCols": ["a", "index"]}):
        model = GBTClassifier(maxIter=1, **columns).fit(prepared(first, ["a", "index"]))
        with pytest.raises(ps.DataError, match=r"'index'.* has the index 0 for 'blue', where.*'red'"):
            model.transform(prepared(refitted, ["a", "index"]))


@pytest.mark.cluster
def test_a_reloaded_pipeline_that_keeps_invalid_values_is_scored_and_evaluated(spark, tmp_path):
    rows = spark.range(0, 90, numPartitions=1).selectExpr("id x", "char(97 + id % 3) line", "string(id > 30) late")
    stages = [
        StringIndexer(inputCols=["line", "late"], outputCols=["index", "label"], handleInvalid="keep"),
        OneHotEncoder(inputCol="index", outputCol="hot", handleInvalid="keep"),
        VectorAssembler(inputCols=["x"], outputCol="numbers"),
        StandardScaler(inputCol="numbers", outputCol="scaled"),
        VectorAssembler(inputCols=["scaled", "hot", "index"], outputCol="features"),
        GBTClassifier(maxIter=2),
    ]
    Pipeline(stages=stages).fit(rows).save(str(tmp_path / "m"))
    scored = PipelineModel.load(str(tmp_path / "m")).transform(rows.withColumn("line", F.lit("new")))
    assert evaluation.BinaryClassificationEvaluator().evaluate(scored) == 1


@pytest.mark.parametrize("make", [pytest.param(GBTClassifier, marks=pytest.mark.cluster), LogisticRegression])
def test_lower_case_is_part_of_the_model(spark, tmp_path, make):
    rows = spark.range(0, 200, numPartitions=1).selectExpr(
        "element_at(array('Yes', 'no', 'YES', 'No'), int(id % 4 + 1)) answer", "id % 2 label"
    )
    model = make(featuresCols=["answer"], lowercaseCols=["answer"]).fit(rows)
    table = scored_both_ways(model, rows.withColumn("answer", F.translate("answer", "eno", "EnO")), tmp_path)
    assert (table.prediction == table.label).all()
    assert ps.load(tmp_path / "model").predict({"answer": "nO"}).tolist() == [1]
    with pytest.raises(ps.ArgumentError, match="lowercaseCols has 'label'"):
        make(featuresCols=["answer"], lowercaseCols=["label"]).fit(rows)
