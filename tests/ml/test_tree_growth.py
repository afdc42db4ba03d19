"""Constraints, leaf-wise growth and wide categories through Spark, and after a save."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import StringIndexer, VectorAssembler

import sparkps as ps
import sparkps.ml
from sparkps.ml import GBTRegressor


def test_an_indexed_column_with_many_values_trains_under_constraints_and_is_saved(spark, tmp_path):
    draw = np.random.default_rng(0)
    shops = np.arange(4000) % 500
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "price": draw.integers(0, 10, 4000) * 1.0})
    table["label"] = 10.0 * (shops % 2) + table.price % 5 - table.price
    frame = spark.createDataFrame(table)
    indexed = StringIndexer(inputCol="shop", outputCol="code").fit(frame).transform(frame)
    vectors = VectorAssembler(inputCols=["code", "price"], outputCol="features").transform(indexed)

    estimator = GBTRegressor(maxIter=10, stepSize=0.6, maxBins=500, maxLeaves=6, numWorkers=2)
    estimator.setParams(monotoneConstraints={1: 1}, interactionConstraints=[["code"], [1]])
    estimator.save(str(tmp_path / "estimator"))
    loaded = GBTRegressor.load(str(tmp_path / "estimator"))
    loaded.fit(vectors).save(str(tmp_path / "model"))
    model = sparkps.ml.load(str(tmp_path / "model"))
    scored = model.transform(vectors).select("shop", "code", "price", "prediction").toPandas()
    is_odd = scored.shop.str[1:].astype(int) % 2
    assert scored.prediction[is_odd == 1].min() > scored.prediction[is_odd == 0].max()
    assert model.importances.get("price", 0) < 0.01  # The label falls with it, and predictions may only rise.
    assert "'s17'" in model.toDebugString
    without_spark = ps.load(str(tmp_path / "model")).predict(scored[["code", "price"]].to_numpy())
    np.testing.assert_array_equal(without_spark, scored.prediction)

    with pytest.raises(ps.ArgumentError, match="monotoneConstraints names 'code', which is categorical"):
        estimator.setMonotoneConstraints({"code": 1}).fit(vectors)
