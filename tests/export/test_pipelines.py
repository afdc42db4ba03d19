"""A saved PipelineModel scores without Spark as it does with it, and exports as a bare model does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import MinMaxScaler, OneHotEncoder, StandardScaler, StringIndexer, VectorAssembler

import sparkps as ps
from sparkps import ml
from sparkps.export import to_mllib
from sparkps.learn.pipelines.stages import INDEXER, Stage, predictor_of
from tests.support import sparkless
from tests.support.exports import assert_lightgbm_agrees, assert_onnx_agrees, onnx_outputs


def table(seed, rows=300):
    """With the seed 1, it has values that training lacks."""
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": draw.normal(1000, 30, rows),
            "count": draw.integers(0, 9, rows),
            "line": draw.choice([None, "red", "blue", "green", "new"][: 4 + seed], rows),
            "floor": draw.integers(0, 3 + seed, rows),
            "rate": draw.integers(0, 3 + seed, rows) / 2,
            "slot": draw.integers(0, 3 + seed, rows).astype(float),
        }
    )
    margin = (frame["size"] - 1000) / 30 + (frame.line == "red") + frame.floor % 2 + frame.rate + (frame.slot == 1)
    return frame.assign(outcome=np.where(margin + draw.normal(size=rows) / 3 > 1.5, "late", "early"))


def saved(spark, stages, path):
    model = Pipeline(stages=stages).fit(spark.createDataFrame(table(0)).coalesce(1).cache())
    model.save(str(path))
    return model


def indexers(**params):
    names = ["line", "floor", "rate"]
    return [
        StringIndexer(inputCol="outcome", outputCol="label"),
        StringIndexer(inputCols=names, outputCols=[f"{name} index" for name in names], **params),
    ]


def ported(estimator):
    """Return stages of every kind, with a scaler before the last assembler and one after it."""
    return [
        *indexers(handleInvalid="keep"),
        OneHotEncoder(inputCols=["line index", "floor index"], outputCols=["lines", "floors"]),
        OneHotEncoder(inputCol="slot", outputCol="slots", handleInvalid="keep", dropLast=False),
        VectorAssembler(inputCols=["size", "count"], outputCol="numbers"),
        StandardScaler(inputCol="numbers", outputCol="centred", withMean=True),
        VectorAssembler(inputCols=["lines", "centred", "rate index", "floors", "slots"], outputCol="all"),
        StandardScaler(inputCol="all", outputCol="features"),
        estimator,
    ]


def indexed_for_trees(estimator):
    assembler = VectorAssembler(inputCols=["size", "line index", "floor index", "rate index"], outputCol="features")
    return [*indexers(handleInvalid="keep"), assembler, estimator]


@pytest.mark.slow
@pytest.mark.parametrize(
    "stages",
    [
        lambda: ported(ml.LogisticRegression(regParam=0.01)),
        lambda: ported(ml.GBTClassifier(maxIter=10)),
        lambda: indexed_for_trees(ml.GBTClassifier(maxIter=10)),
        lambda: [*indexers(handleInvalid="keep"), ml.GBTClassifier(maxIter=5, featuresCols=["line index", "size"])],
    ],
    ids=["linear", "trees", "trees on indices", "featuresCols"],
)
def test_it_opens_without_spark_and_exports(spark, stages, tmp_path):
    model = saved(spark, stages(), tmp_path / "model")
    predictor = ps.load(tmp_path / "model")
    frame = table(1)
    rows = spark.createDataFrame(frame).coalesce(1)
    expected = np.stack(model.transform(rows.drop("outcome")).toPandas().probability)
    np.testing.assert_allclose(predictor.predict_proba(frame), expected, atol=1e-14)
    singles = pd.DataFrame(map(predictor.predict_proba_one, frame.to_dict("records")))
    np.testing.assert_allclose(singles, expected, atol=1e-12)
    assert list(predictor.explain_one(frame.iloc[0])) == [*predictor.input_names(), "(bias)"]
    for source in (predictor, model):
        assert_onnx_agrees(predictor, pa.table(frame), tmp_path, source)
    if isinstance(model.stages[-1], ml.LogisticRegressionModel):
        found = to_mllib(model).transform(rows.drop("outcome")).toPandas().probability
        np.testing.assert_allclose(np.stack(found), expected, atol=1e-14)
    else:
        names = predictor.input_names()
        assert_lightgbm_agrees(predictor, frame[names], tmp_path, {"floor", "rate"} & set(names))


def test_indexed_numbers_match_in_the_types_that_pandas_and_python_give_them(tmp_path):
    def pipeline(labels):
        predictor, _ = sparkless.fit(ml.GBTRegressor(maxIter=5), pd.DataFrame({"i": [0, 1, 2] * 20}), [0, 1, 2] * 20)
        params = {"inputCol": "x", "outputCol": "i", "handleInvalid": "keep"}
        return predictor_of([Stage(INDEXER, params, {"labelsArray": [labels]}), predictor])

    for labels, values in [
        (["40000000001", "40000000002", "7"], pd.Series([40000000001, 40000000002, None])),
        (["0.1", "2.0", "0.3"], pd.Series([0.1, 2, 0.3], dtype=np.float32)),
    ]:
        predictor = pipeline(labels)
        expected = predictor.predict({"x": labels})
        np.testing.assert_array_equal(predictor.predict({"x": values}), expected)
        assert [predictor.predict_one({"x": float(value)}) for value in values] == expected.tolist()
        assert_lightgbm_agrees(predictor, values.to_frame("x"), tmp_path, ["x"])
    with pytest.raises(ps.DataError, match="may have lost its last digits"):
        predictor.predict({"x": pd.Series([2**62 + 1, None])})


def test_an_invalid_value_fails_as_in_spark_and_a_vector_is_an_input(spark, tmp_path):
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    pairs = VectorAssembler(inputCols=["size", "count"], outputCol="pair")
    stages = [
        StringIndexer(inputCol="line", outputCol="index"),
        VectorAssembler(inputCols=["rate", "pair", "index"], outputCol="features"),
        ml.LinearRegression(labelCol="slot"),
    ]
    frame = table(0).dropna()
    rows = pairs.transform(spark.createDataFrame(frame).coalesce(1))
    model = Pipeline(stages=stages).fit(rows)
    PipelineModel([model]).save(str(tmp_path / "model"))
    predictor = ps.load(tmp_path / "model")
    given = pa.table(frame.assign(pair=frame[["size", "count"]].to_numpy().tolist()))
    np.testing.assert_allclose(predictor.predict(given), model.transform(rows).toPandas().prediction, rtol=1e-12)
    session = assert_onnx_agrees(predictor, given, tmp_path)
    for name, value, stage in (("line", "new", "StringIndexer"), ("rate", None, "VectorAssembler")):
        row = given.to_pylist()[0] | {name: value}
        for score in (predictor.predict, predictor.predict_one):
            with pytest.raises(ps.DataError, match=f"'{name}' has {value!r}, which the pipeline's {stage} takes only"):
                score(row)
        with pytest.raises(InvalidArgument, match=f"{name} has a"):
            onnx_outputs(session, pa.Table.from_pylist([row], given.schema))


@pytest.mark.slow
def test_another_stage_is_refused_by_name(spark, tmp_path):
    assembler = VectorAssembler(inputCols=["size"], outputCol="raw")
    stages = [assembler, MinMaxScaler(inputCol="raw", outputCol="features"), ml.LinearRegression(labelCol="rate")]
    model = saved(spark, stages, tmp_path / "model")
    PipelineModel([assembler]).save(str(tmp_path / "stages alone"))
    for refused in (lambda: ps.load(tmp_path / "model"), lambda: to_mllib(model)):
        with pytest.raises(ps.ArgumentError, match=r"has the stage \S*MinMaxScalerModel, which needs Spark"):
            refused()
    with pytest.raises(ps.ArgumentError, match="must have one classifier or regression of sparkps, as its last"):
        ps.load(tmp_path / "stages alone")
