"""xgboost.spark's classes on our trees, against XGBoost itself."""

import doctest

import numpy as np
import pandas as pd
import pytest
import xgboost
import xgboost.spark
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.tuning import ParamGridBuilder
from scipy import sparse

import sparkps as ps
import sparkps.ml.xgboost
from sparkps.ml.xgboost import SparkXGBClassifier, SparkXGBRanker, SparkXGBRegressor
from tests.support.sparkless import fit, problem

DRAW = np.random.default_rng(0)
X = problem(3000, 4)[0].round(1)  # Each value has a bin of its own, in both libraries.
MARGIN = X[:, 0] + X[:, 1] * X[:, 2] + DRAW.normal(size=3000)
COUNTS = DRAW.poisson(np.exp(MARGIN / 3))
WEIGHTS = DRAW.uniform(5, 50, 3000)
PENALTIES = {"reg_lambda": 300, "reg_alpha": 40, "gamma": 60, "min_child_weight": 200}


@pytest.mark.parametrize(
    ("y", "arguments"),
    [
        (MARGIN, {}),
        (MARGIN, PENALTIES),
        (MARGIN, {"max_leaves": 6, "base_score": 3.0}),
        (MARGIN, {"max_leaves": 6, "grow_policy": "lossguide", "max_depth": 0}),
        (MARGIN, {"missing": 0.0}),
        (MARGIN, {"interaction_constraints": "[[0, 1], [2, 3]]", "max_delta_step": 0.5}),
        (MARGIN, {"objective": "reg:pseudohubererror", "huber_slope": 2, "base_score": 0.0}),
        (COUNTS, {"objective": "count:poisson"}),
        (COUNTS, {"objective": "reg:tweedie", "tweedie_variance_power": 1.2, **PENALTIES}),
        (COUNTS + 0.5, {"objective": "reg:gamma"}),
        (MARGIN > 1, {"objective": "binary:logistic", **PENALTIES}),
        (MARGIN > 1, {"objective": "binary:logistic", "scale_pos_weight": 3, "base_score": 0.4, **PENALTIES}),
        (np.digitize(MARGIN, [-1, 1]), {"objective": "multi:softprob", **PENALTIES}),
    ],
)
def test_the_same_arguments_give_xgboosts_predictions(y, arguments):
    arguments = {"n_estimators": 4, "max_depth": 3, **arguments}
    if arguments.get("objective", "reg").startswith(("binary", "multi")):
        ours = fit(SparkXGBClassifier(**arguments), X, y, WEIGHTS)[0].predict_proba(X)
        theirs = xgboost.XGBClassifier(n_jobs=1, **arguments).fit(X, y, sample_weight=WEIGHTS).predict_proba(X)
    else:
        ours = fit(SparkXGBRegressor(**arguments), X, y, WEIGHTS)[0].predict(X)
        theirs = xgboost.XGBRegressor(n_jobs=1, **arguments).fit(X, y, sample_weight=WEIGHTS).predict(X)
    np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=2e-3)


def test_a_missing_zero_is_the_same_in_sparse_and_dense_vectors_and_wide_ones_are_refused():
    x = np.where(X > 0, X, 0)
    y = (x[:, 0] == 0) | (x[:, 0] > 1)
    predictor, _ = fit(SparkXGBClassifier(missing=0.0, n_estimators=3, max_depth=1), sparse.csr_matrix(x), y)
    assert (predictor.predict(x) == y).all()
    assert (predictor.predict(sparse.csr_matrix(x)) == y).all()
    assert predictor.to_data().requires == ["missing"]
    with pytest.raises(ps.DataError, match="size 5,000, and missing=0 takes at most"):
        fit(SparkXGBClassifier(missing=0.0), sparse.eye(4, 5000, format="csr"), [0, 1, 0, 1])


def test_every_argument_of_xgboost_spark_is_taken_at_its_default():
    for name in ("SparkXGBClassifier", "SparkXGBRegressor", "SparkXGBRanker"):
        theirs = getattr(xgboost.spark, name)()
        defaults = {param.name: value for param, value in theirs.extractParamMap().items()}
        del defaults["arbitrary_params_dict"], defaults["features_cols"]
        assert getattr(sparkps.ml.xgboost, name)(**defaults).getOrDefault("learning_rate") == 0.3


@pytest.mark.parametrize(
    "argument",
    [
        {"booster": "dart"},
        {"num_parallel_tree": 4},
        {"tree_method": "exact"},
        {"objective": "survival:cox"},
        {"feature_weights": [1, 2]},
        {"rate_drop": 0.1},
    ],
)
def test_an_argument_that_is_not_built_is_refused_by_name(argument):
    with pytest.raises(ps.ArgumentError, match=next(iter(argument))):
        SparkXGBRegressor(**argument)


def test_a_grid_takes_xgboosts_names():
    estimator = SparkXGBRanker(qid_col="query", eta=0.2, features_col=["a", "b"])
    (choice,) = ParamGridBuilder().addGrid(estimator.max_depth, [2]).addGrid(estimator.random_state, [7]).build()
    tuned = estimator.copy(choice)
    names = ("max_depth", "random_state", "qid_col", "learning_rate", "featuresCols")
    assert list(map(tuned.getOrDefault, names)) == [2, 7, "query", 0.2, ["a", "b"]]


def test_a_saved_pipeline_has_xgboosts_best_iteration_importances_and_contributions(spark, tmp_path):
    held = np.arange(3000) % 4 == 0
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=(MARGIN > 0) * 1, held=held, base=X[:, 3] / 4)
    arguments = {"max_depth": 2, "learning_rate": 1.0, "early_stopping_rounds": 3, "eval_metric": ["auc", "logloss"]}
    columns = {"validation_indicator_col": "held", "base_margin_col": "base", "pred_contrib_col": "shap"}
    frame = spark.createDataFrame(table)
    estimator = SparkXGBClassifier(features_col=list("abcd"), **arguments, **columns)
    Pipeline(stages=[estimator]).fit(frame).save(str(tmp_path / "saved"))
    (model,) = PipelineModel.load(str(tmp_path / "saved")).stages

    x, y, base = table[list("abcd")], table.label, table.base
    validation = {"eval_set": [(x[held], y[held])], "base_margin_eval_set": [base[held]], "verbose": False}
    peer = xgboost.XGBClassifier(n_jobs=1, **arguments).fit(x[~held], y[~held], base_margin=base[~held], **validation)
    assert model.best_iteration == model.get_booster().best_iteration == peer.best_iteration
    assert model.best_score == pytest.approx(peer.best_score, rel=1e-3)
    kept = peer.get_booster()[: peer.best_iteration + 1]
    for kind in ("weight", "gain", "total_cover"):
        assert model.get_feature_importances(kind) == pytest.approx(kept.get_score(importance_type=kind), rel=1e-2)
    expected = kept.predict(xgboost.DMatrix(x[:5], base_margin=base[:5]), pred_contribs=True, strict_shape=True)
    np.testing.assert_allclose([row.shap for row in model.transform(frame.limit(5)).collect()], expected, atol=1e-2)


@pytest.mark.parametrize("name", ["SparkXGBClassifier", "SparkXGBRegressor", "SparkXGBRanker"])
def test_xgboosts_own_examples_run_with_the_import_changed(spark, name, capsys):
    scope = {"spark": spark}
    for example in doctest.DocTestParser().get_examples(getattr(xgboost.spark, name).__doc__):
        exec(example.source.replace("xgboost.spark", "sparkps.ml.xgboost"), scope)
    (model,) = [value for value in scope.values() if type(value).__name__ == f"{name}Model"]
    assert type(model) is getattr(sparkps.ml.xgboost, f"{name}Model")
    assert "prediction" in model.transform(scope["df_test"]).columns
