"""Trees keep every distinction among doubles that float32 would lose."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparkps.learn.data.features import Features
from sparkps.learn.trees import inspection
from sparkps.learn.trees.forest import Forest
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.support.sparkless import fit, problem

DAY = np.arange(400) % 4


@pytest.mark.parametrize("form", ["raw", "dense", "sparse"])
@pytest.mark.parametrize("values", [20250701.0 + DAY, (DAY - 1) * 1e-49, (DAY - 2) * 1e200, 1 + DAY * 2.0**-52])
def test_close_tiny_and_huge_values_stay_apart(values, form):
    x = np.column_stack([values, np.zeros((400, 9))])
    x = {"raw": pd.DataFrame(x).rename(columns=str), "dense": x, "sparse": sparse.csr_matrix(x)}[form]
    predictor, _ = fit(GBTClassifier(maxIter=3), x, DAY % 2, workers=2)
    np.testing.assert_array_equal(predictor.predict(x), DAY % 2)
    np.testing.assert_allclose(predictor.contributions(x).sum(axis=1), predictor.margins(x)[:, 0], atol=1e-12)
    fields, tables = predictor.scorer.to_tables()
    reopened = replace(predictor, scorer=Forest.from_tables(fields, tables))
    np.testing.assert_array_equal(reopened.margins(x), predictor.margins(x))


def test_doubles_grow_the_trees_that_float32_grows_on_the_same_values_scaled():
    """Scaling by a power of two keeps every comparison, with missing values, zeros, categories and strings."""
    x, margin, _ = problem(2000)
    draw = np.random.default_rng(1)
    table = pd.DataFrame(np.round(x * 128) * (draw.random(x.shape) < 0.7)).rename(columns=str)
    table["code"] = draw.integers(1, 300, 2000) * 1.0
    table["edge"] = draw.choice([-np.inf, 0, 1, np.inf], 2000)
    y = margin + table.code % 3 + np.sign(table.edge)
    table = table.mask(draw.random(table.shape) < 0.05)
    tiny = table * 2.0**-200
    table["city"] = tiny["city"] = np.where(margin > 1, "Oslo", draw.choice(["Lima", None], 2000))
    estimator = GBTRegressor(maxIter=8)
    usual, _ = fit(estimator, table, y, nominal={6: []})
    precise, _ = fit(estimator, tiny[::-1], y[::-1], nominal={6: []}, workers=3, shards=2)
    assert usual.scorer.to_tables()[1]["nodes"]["threshold"].type == "float"
    assert precise.scorer.to_tables()[1]["nodes"]["threshold"].type == "double"
    assert {6, 7, 8} <= set(precise.scorer.used)
    scales = np.where(np.isin(usual.scorer.nodes["feature"], list(usual.scorer.categories)), 1, 2.0**200)
    np.testing.assert_array_equal(precise.scorer.nodes["threshold"] * scales, usual.scorer.nodes["threshold"])
    np.testing.assert_array_equal(precise.contributions(tiny), usual.contributions(table))


def test_thresholds_are_shown_in_the_columns_own_values():
    predictor, _ = fit(GBTClassifier(maxIter=1), pd.DataFrame({"day": 20250701 + DAY}), DAY > 1)
    assert "(day <= 20250702.5" in inspection.debug_lines(predictor.scorer, predictor.features, [])[2]
    shifted = Features(None, 1, {0: "day"}, origins={0: 10**18})
    assert "(day <= 1000000000020250702.5" in inspection.debug_lines(predictor.scorer, shifted, [])[2]
