"""Rows in other forms and types, and with missing values, odd names or extreme scales."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

import sparkps as ps
from sparkps.ml import (
    FMClassifier,
    FMRegressor,
    GBTClassifier,
    LinearRegression,
    LogisticRegression,
)
from tests.ml.every_estimator.cases import BEST, QUICK, TABLE, X, Y, estimator_of, is_trees, maker, margins, outputs
from tests.support.sparkless import fit


@cache
def vectors_in(spark):
    """Return a matrix, and a frame that has it in each form."""
    x = np.where(np.abs(X) < 0.7, 0, np.where(X > 1, 1, X))[:600]  # Some sparse rows hold only ones, or nothing.
    dense = [Vectors.dense(row) for row in x]
    sparse = [Vectors.sparse(4, np.flatnonzero(row), row[row != 0]) for row in x]
    mixed = [pair[i % 2] for i, pair in enumerate(zip(dense, sparse, strict=True))]
    frame = spark.createDataFrame(
        zip(dense, sparse, mixed, x.tolist(), Y.tolist(), strict=False), ["dense", "sparse", "mixed", "array", "label"]
    )
    return x, frame.coalesce(1).localCheckpoint()


def test_sparse_dense_and_arrays_give_one_model(spark, make):
    x, frame = vectors_in(spark)
    models = [make(featuresCol=name, numWorkers=1).fit(frame) for name in frame.columns[:4]]
    for name, model in zip(frame.columns, models, strict=False):
        # L-BFGS sums a dense row in another order.
        exact = is_trees(make) or make().getSolver() not in ("lbfgs", "irls")
        np.testing.assert_allclose(margins(model, x), margins(models[0], x), rtol=0, atol=0 if exact else 1e-9)
        scorer = models[0].copy().setFeaturesCol(name)
        if scorer.hasParam("rawPredictionCol"):
            frame = scorer.setParams(rawPredictionCol="raw", predictionCol="", probabilityCol="").transform(frame)
            frame = frame.withColumn(f"of {name}", vector_to_array("raw")[1]).drop("raw")
        else:
            frame = scorer.setPredictionCol(f"of {name}").transform(frame)
    scored = np.array(frame.select(frame.columns[5:]).collect())
    np.testing.assert_allclose(scored, np.tile(margins(models[0], x)[:, None], 4), atol=1e-12)


def test_missing_features_are_learned(spark, make):
    table = TABLE.assign(a=np.where(Y == 1, np.nan, X[:, 0]), s=np.where(X[:, 1] > 0, None, "x"))
    rows = spark.createDataFrame(table).withColumn("a", F.when(~F.isnan("a") | (F.col("id") % 2 == 0), F.col("a")))
    scored = make(featuresCols=["a", "s"]).fit(rows).transform(rows).select("label", "prediction").toPandas()
    assert (scored.prediction.round() == scored.label).all()


def test_nan_in_a_vector_is_missing_for_trees_and_refused_by_the_others():
    x = np.where(Y[:, None] == 1, np.nan, X)
    assert (fit(GBTClassifier(maxIter=5), x, Y)[0].predict(x) == Y).all()
    for kind in (LogisticRegression, LinearRegression, FMClassifier, FMRegressor):
        with pytest.raises(ps.DataError, match=r"'features' has a NaN.*featuresCols"):
            fit(kind(), x, Y)


CLASSIFIERS = ("lbfgs", "adagrad", "factors", "trees")
LABELS = [("no", "yés"), (-1.0, 1.0), (3, 7), (False, True)]


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(("no", "yes"), LABELS)
def test_every_classifier_predicts_the_labels_own_values(name, no, yes):
    table = pd.DataFrame({"f": np.arange(100.0), "b": np.arange(100) >= 50})
    labels = np.where(table.b, yes, no)
    assert (fit(maker(name)(maxIter=10), table, labels)[0].predict(table) == labels).all()


@pytest.mark.parametrize(("name", "labels"), list(zip(CLASSIFIERS, LABELS, strict=True)))
def test_labels_and_features_of_any_type_are_learned(spark, name, labels):
    no, yes = labels
    rows = [(Decimal(i) / 10, float(i), i >= 50, yes if i >= 50 else no) for i in range(100)]
    frame = spark.createDataFrame(rows, ["d", "f", "b", "label"]).withColumn("f", F.col("f").cast("float"))
    model = maker(name)(featuresCols=["d", "f", "b"], maxIter=10).fit(frame)
    scored = model.transform(frame)
    assert dict(scored.dtypes)["prediction"] == "double"
    table = scored.toPandas()
    assert (table["predictedLabel" if isinstance(no, str) else "prediction"] == table.label).all()
    assert ("predictedLabel" in table) == isinstance(no, str)
    assert (model.predictor().predict(table) == table.label).all()


def test_awkward_column_names_survive_fitting_scoring_and_saving(spark, make, tmp_path):
    names = ["a.b", 'it\'s "q"', "back`tick", "prix à {payer}"]
    table = TABLE.set_axis([*names, "the `label`.", "w; drop"], axis=1).assign(**{"w; drop": 1.0})
    frame = spark.createDataFrame(table).withColumn("a.b", F.when(F.col("`a.b`") > -1.2, F.col("`a.b`")))
    model = make(featuresCols=names, labelCol="the `label`.", weightCol="w; drop", predictionCol="p.`q`").fit(frame)
    scored = model.transform(frame).toPandas()
    assert list(scored.columns[:6]) == frame.columns
    model.save(str(tmp_path / "m"))
    np.testing.assert_array_equal(ps.load(tmp_path / "m").predict(scored), scored["p.`q`"])
    if is_trees(make):
        assert set(model.importances) == set(names)
        assert all(name in model.toDebugString for name in names)
    else:
        assert set(model.coefficientTable().column) == set(names)


def test_null_sentences_in_an_awkward_column_score_alike_with_and_without_spark(worded):
    text = 'it\'s "{text}"'
    output = "p.`q`"
    rows = worded.withColumn("text", F.when(F.col("id") % 9 > 0, F.col("text"))).withColumnRenamed("text", text)
    model = estimator_of("words", text=text, output=output).fit(rows)
    np.testing.assert_allclose(outputs(model.transform(rows), output), model.predictor().predict(rows.toPandas()))


@pytest.fixture(scope="module")
def users():
    ids = np.arange(1_100_000)
    return pd.DataFrame({"user": np.where(ids % 11 == 0, "regular", ids.astype(str)).astype(object)})


def test_a_frequent_category_stands_out_among_a_million_and_new_ones_score_alike(users, make):
    if is_trees(make):
        estimator = make(maxIter=8, stepSize=0.5)
    elif make().hasParam("batchSize") and make().isSet("batchSize"):
        estimator = make(maxIter=3, batchSize=8000)
    else:
        estimator = make(maxIter=3)
    predictor, _ = fit(estimator, users, users.index % 11 == 0)
    regular, new, other = predictor.predict({"user": ["regular", "never seen", "nor this"]})
    assert regular > 0.5 > new == other


@pytest.mark.parametrize("name", QUICK)
def test_extreme_scales_outliers_and_constants_cost_no_accuracy(name):
    x = np.column_stack([X * [1e-6, 1, 1e6, 3] + [0, 0, 0, 2000], np.full(len(X), 5.0), np.zeros(len(X))])
    wild = x.copy()
    wild[np.argmax(Y), 0] = 1.0  # a million times the rest, and against the trend
    defaults = LogisticRegression(solver=name) if name == "adagrad" else QUICK[name][0]()
    # On vectors, a linear model minimizes MLlib's objective, outliers and all.
    vectors = wild if defaults.hasParam("maxDepth") else x
    for train, test in ((vectors, x), (pd.DataFrame(wild).rename(columns=str), pd.DataFrame(x).rename(columns=str))):
        assert roc_auc_score(Y, fit(defaults, train, Y)[0].margins(test)[:, 0]) > BEST - 0.003
