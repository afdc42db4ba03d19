"""GeneralizedLinearRegression through Spark, beside MLlib's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import regression as mllib
from pyspark.ml.functions import array_to_vector

import sparkps as ps
from sparkps.ml import GeneralizedLinearRegression, GeneralizedLinearRegressionModel
from tests.learn.glm.examples import name_of, rows_for
from tests.support.guides import run_examples

FIGURES = [
    "deviance",
    "nullDeviance",
    "dispersion",
    "rank",
    "numInstances",
    "degreesOfFreedom",
    "residualDegreeOfFreedom",
    "residualDegreeOfFreedomNull",
    "coefficientStandardErrors",
    "tValues",
]
FULL = {"weightCol": "w", "offsetCol": "o"}
QUICK = {"family": "gamma", "link": "log", "regParam": 0.1, **FULL}
# A Spark case for each family. The trainer's own tests go through all links.
OTHERS = [
    {"family": "gaussian", "regParam": 0.3},
    {"family": "gaussian", "link": "log", **FULL},
    {"family": "binomial", "link": "probit", **FULL},
    {"family": "poisson", "fitIntercept": False, **FULL},
    {"family": "tweedie", "variancePower": 1.5, **FULL},
]


def frame_for(spark, params):
    x, labels, weights, offsets = rows_for(params, 300)
    if params["family"] == "tweedie" and "linkPower" not in params:
        labels += 1  # Under that link, MLlib diverges on labels near 0.
    table = pd.DataFrame({"x": (x * [1, 100, 0.1] + [0, 500, 0]).tolist(), "label": labels, "w": weights, "o": offsets})
    return spark.createDataFrame(table).withColumn("features", array_to_vector("x")).coalesce(2).localCheckpoint()


@pytest.mark.parametrize(
    "params", [QUICK, *(pytest.param(params, marks=pytest.mark.cluster) for params in OTHERS)], ids=name_of
)
def test_the_model_and_its_summary_are_mllibs(spark, params):
    frame = frame_for(spark, params)
    ours = GeneralizedLinearRegression(**params, linkPredictionCol="margin").fit(frame)
    theirs = mllib.GeneralizedLinearRegression(**params, linkPredictionCol="margin", tol=1e-8).fit(frame)
    np.testing.assert_allclose([*ours.coefficients, ours.intercept], [*theirs.coefficients, theirs.intercept], 1e-4)
    for name in FIGURES + ["aic"] * (params["family"] != "tweedie"):
        np.testing.assert_allclose(getattr(ours.summary, name), getattr(theirs.summary, name), 1e-4, err_msg=name)
    np.testing.assert_allclose(ours.summary.pValues, theirs.summary.pValues, atol=1e-5)
    scored = [
        summary.predictions.select("margin", "prediction").collect() for summary in (ours.summary, theirs.summary)
    ]
    np.testing.assert_allclose(*scored, atol=1e-5)
    for kind in ("deviance", "pearson", "working", "response"):
        found, expected = (model.summary.residuals(kind) for model in (ours, theirs))
        assert found.columns == expected.columns
        np.testing.assert_allclose(found.collect(), expected.collect(), atol=1e-4)


def test_raw_columns_get_a_table_of_named_coefficients(spark, tmp_path):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"area": draw.choice(["town", "country"], 3000, p=[0.7, 0.3]), "age": draw.random(3000) * 60})
    table["make"] = draw.choice(["a", "b", "c"], 3000, p=[0.6, 0.398, 0.002])
    table["label"] = draw.poisson(np.exp((table.area == "country") * -0.5 - table.age / 100)) * (table.make != "c")
    frame = spark.createDataFrame(table).coalesce(2)
    model = GeneralizedLinearRegression(family="poisson", featuresCols=["area", "age", "make"]).fit(frame)
    summary = model.summary
    assert (summary.referenceLevels, summary.shrunkColumns, summary.converged) == ({"area": "town"}, ["make"], True)
    found = summary.coefficientTable().fillna({"value": ""}).set_index(["column", "value"])
    assert found.coefficient["area", "town"] == 0
    assert np.isnan(found.standardError["area", "town"])
    counts = table.groupby("area").label.sum()
    assert found.standardError["area", "country"] == pytest.approx(np.sqrt((1 / counts).sum()), rel=0.01)
    assert found.pValue["age", ""] < 1e-6 < 0.01 < found.pValue["make", "b"]
    assert len(summary.pValues) == len(model.coefficients) + 1
    unread = pickle.loads(pickle.dumps(summary))
    assert "doesn't keep its rows" in repr(unread)
    printed = repr(summary)
    assert all(part in printed for part in ("area=country", "AIC", "shrunk in 'make'"))

    model.save(str(tmp_path / "model"))
    loaded = GeneralizedLinearRegressionModel.load(str(tmp_path / "model"))
    assert loaded.evaluate(frame).aic == summary.aic
    with pytest.raises(ps.DataError, match="'label' has the label -1"):
        _ = loaded.evaluate(frame.selectExpr("area", "age", "make", "-1 as label")).nullDeviance


def test_a_separated_fit_says_so_and_a_wide_one_has_no_standard_errors(spark):
    frame = spark.range(60).selectExpr("concat(array(id % 3 = 0, id % 2 = 0), array_repeat(false, 4095)) as x", "id")
    frame = frame.selectExpr("cast(x as array<double>) as features", "id % 3 as label")
    with pytest.warns(UserWarning, match=r"separated from the others by features\[0\],"):
        summary = GeneralizedLinearRegression(family="poisson").fit(frame).summary
    assert (summary.converged, summary.rank) == (False, 3)
    with pytest.raises(ps.LimitError, match="at most 4,096 features"):
        _ = summary.pValues


def test_the_manuals_example_finds_the_yearly_rate(spark, capsys):
    assert run_examples("docs/glm.md", spark)["yearly"] == pytest.approx(0.4, abs=0.06)
    assert "area=town" in capsys.readouterr().out
