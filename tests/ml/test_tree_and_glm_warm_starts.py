"""Trees and generalized linear models continue from models and from paths, on Spark."""

import numpy as np
import pytest
from pyspark.ml import regression
from pyspark.ml.functions import array_to_vector

import sparkps as ps
from sparkps.ml import GBTRegressor, GeneralizedLinearRegression
from sparkps.ml.xgboost import SparkXGBClassifier

pytestmark = pytest.mark.slow


def test_a_path_is_read_with_the_origins_and_the_time_zone_of_its_model(spark, tmp_path):
    def rows(low):
        columns = f"{2**60 + low} + id % 4 as serial", "timestamp_seconds(id % 24 * 3600) as at", "id % 5 as added"
        return spark.range(480).selectExpr(*columns, f"{low} + id % 4 + int(id % 24 = 3) as label")

    first = GBTRegressor(featuresCols=["serial", "at"], maxIter=3, stepSize=1.0).fit(rows(0))
    first.save(str(tmp_path / "first"))
    estimator = GBTRegressor(featuresCols=["added", "at", "serial"], initialModel=tmp_path / "first", leafCol="leaves")
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        second = estimator.setMaxIter(2).fit(rows(2))
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    features = second.predictor().features
    assert (features.origins, features.zone) == ({2: 2**60}, first.predictor().features.zone)
    assert second.getNumTrees == 5
    scored = second.transform(first.setLeafCol("before").setPredictionCol("").transform(rows(1).limit(24))).collect()
    np.testing.assert_array_equal([row.leaves[:3] for row in scored], [row.before for row in scored])


def test_xgb_model_takes_a_booster(spark):
    rows = spark.range(480).selectExpr("id % 24 as hour", "int(id % 24 > 17) as label")
    first = SparkXGBClassifier(features_col=["hour"], n_estimators=2).fit(rows)
    second = SparkXGBClassifier(features_col=["hour"], n_estimators=3, xgb_model=first.get_booster()).fit(rows)
    assert second.get_booster().num_boosted_rounds() == 5
    with pytest.raises(ps.ArgumentError, match="the initial model must be a sparkps GBTRegressionModel"):
        GBTRegressor(initialModel=first)


def test_mllibs_generalized_linear_model_is_a_start_and_the_summary_claims_no_standard_errors(spark):
    rows = spark.range(0, 60, 1, 1).selectExpr("array(double(id % 3)) as x", "double(id % 3 + id % 2) as label")
    rows = rows.select(array_to_vector("x").alias("features"), "label")
    theirs = regression.GeneralizedLinearRegression().fit(rows)
    model = GeneralizedLinearRegression(initialModel=theirs).fit(rows.withColumn("label", rows.label + 11))
    assert model.intercept == pytest.approx(theirs.intercept + 1)
    assert model.coefficients[0] == pytest.approx(theirs.coefficients[0])
    with pytest.raises(ps.ArgumentError, match="a fit that continues from a model has no standard errors"):
        _ = model.summary.pValues
