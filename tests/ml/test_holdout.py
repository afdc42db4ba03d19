"""`HoldoutValidator`: which rows each fit sees, and what is saved."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, regression
from pyspark.ml.feature import MaxAbsScaler, VectorAssembler

import sparkps as ps
from sparkps.ml import GBTClassifier, GBTRegressor, LinearRegression
from sparkps.ml.evaluation import RegressionEvaluator
from sparkps.ml.tuning import HoldoutValidator, HoldoutValidatorModel, ParamGridBuilder


def days(spark, label, recent="id >= 80"):
    return spark.range(100, numPartitions=1).selectExpr("id as day", f"double({label}) as label", f"{recent} as recent")


def validator(estimator, param, values, **params):
    grid = ParamGridBuilder().addGrid(param, values).build()
    params = {"evaluator": RegressionEvaluator(), "validationIndicatorCol": "recent", **params}
    return HoldoutValidator(estimator=estimator, estimatorParamMaps=grid, **params)


def test_settings_learn_from_the_past_and_the_best_from_all_rows(spark, tmp_path):
    rows = days(spark, "if(id < 80, id, 40)")  # The trend ends, so the flatter line is the better one.
    line = LinearRegression(featuresCols=["day"], numWorkers=1)
    tuning = validator(line, line.regParam, [0.0, 1000.0], parallelism=2, collectSubModels=True)
    model = tuning.fit(rows)
    assert model.subModels[0].predict([90]) == pytest.approx(90)
    assert model.validationMetrics[0] == pytest.approx(np.sqrt(np.mean(np.arange(40, 60) ** 2)))
    assert (model.bestModel.getRegParam(), model.bestModel.summary.numInstances) == (1000, 100)
    assert not rows.storageLevel.useMemory

    path = str(tmp_path / "model")
    model.copy({line.predictionCol: "guess"}).save(path)
    loaded = HoldoutValidatorModel.load(path)
    assert (loaded.uid, loaded.validationMetrics, len(loaded.subModels)) == (model.uid, model.validationMetrics, 2)
    assert loaded.getEstimatorParamMaps() == model.getEstimatorParamMaps()
    assert loaded.transform(rows).first().guess == ps.load(f"{path}/bestModel").predict({"day": 0})[0]
    with pytest.raises(ps.ArgumentError, match="HoldoutValidatorModel, not a HoldoutValidator"):
        HoldoutValidator.load(path)


@pytest.mark.parametrize("column", ["RECENT", pytest.param("other", marks=pytest.mark.cluster)])
def test_early_stopping_on_the_same_column_sets_the_rounds_of_the_refit(spark, column):
    rows = days(spark, "if(id < 80, id, 60)").selectExpr("*", "day % 5 = 0 as other")
    trees = GBTRegressor(featuresCol="scaled", validationIndicatorCol=column, evalMetric="mae", maxIter=30)
    stages = [VectorAssembler(inputCols=["day"], outputCol="x"), MaxAbsScaler(inputCol="x", outputCol="scaled"), trees]
    model = validator(Pipeline(stages=stages), trees.maxDepth, [2], collectSubModels=True).fit(rows)
    (_, scaler, tried), (_, final_scaler, final) = model.subModels[0].stages, model.bestModel.stages
    assert (scaler.maxAbs[0], final_scaler.maxAbs[0], final.getMaxDepth()) == (79, 99, 2)
    if column == "other":
        assert (tried.summary.numInstances, final.summary.numInstances) == (64, 80)
    else:
        assert (tried.summary.numInstances, final.summary.numInstances) == (80, 100)
        assert 1 < final.getNumTrees == tried.summary.bestIteration < 30
    assert (trees.getValidationIndicatorCol(), trees.getMaxIter()) == (column, 30)


@pytest.mark.cluster
def test_sparks_own_estimator_is_tuned_and_saved_inside_a_pipeline(spark, tmp_path):
    rows = days(spark, "if(id < 80, id, 60)")
    trees = regression.GBTRegressor(validationIndicatorCol="recent", maxIter=4)
    stages = [VectorAssembler(inputCols=["day"], outputCol="features"), validator(trees, trees.maxDepth, [0, 1])]
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    model = Pipeline.load(str(tmp_path / "pipeline")).fit(rows)
    model.write().overwrite().save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))
    best = model.stages[1].bestModel
    assert (best.getMaxDepth(), best.isSet("validationIndicatorCol")) == (1, False)
    assert best.getMaxIter() == trees.setMaxDepth(1).fit(stages[0].transform(rows)).getNumTrees < 4
    assert loaded.transform(rows).collect() == model.transform(rows).collect()


@pytest.mark.slow
def test_stages_and_dicts_in_a_grid_are_saved_and_a_failed_overwrite_spares_them(spark, tmp_path):
    trees = GBTClassifier()
    pipeline = Pipeline(stages=[])
    tuning = validator(pipeline, pipeline.stages, [[trees]])
    tuning.getEstimatorParamMaps()[0][trees.classWeight] = {0: 1.0, 1: 3.0}
    path = str(tmp_path / "tuning")
    tuning.save(path)
    with pytest.raises(ps.ArgumentError, match="Params of other estimators"):
        validator(pipeline, trees.maxDepth, [1]).write().overwrite().save(path)
    (stages, weights) = HoldoutValidator.load(path).getEstimatorParamMaps()[0].values()
    assert ([stage.uid for stage in stages], weights) == ([trees.uid], {0: 1, 1: 3})


@pytest.mark.parametrize(
    ("recent", "message"),
    [
        ("if(id = 3, null, id > 80)", "'recent' has a null"),
        ("id % 2", "'recent' is bigint, and must be boolean"),
        ("true", "'recent' is false in no row"),
        ("false", "'recent' is true in no row"),
    ],
)
def test_a_bad_indicator_is_refused(spark, recent, message):
    line = LinearRegression(featuresCols=["day"])
    with pytest.raises(ps.DataError, match=message):
        validator(line, line.regParam, [0.0]).fit(days(spark, "id", recent))


def test_missing_and_wrong_params_are_refused():
    with pytest.raises(ps.ArgumentError, match="needs evaluator and validationIndicatorCol"):
        HoldoutValidator(estimator=LinearRegression(), estimatorParamMaps=[{}]).fit(None)
    with pytest.raises(ps.ArgumentError, match="at least one dict of Params"):
        HoldoutValidator(estimatorParamMaps=[{"regParam": 0.1}])
