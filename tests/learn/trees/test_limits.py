"""The default limits on splits let trees learn from few rows, and about rare classes."""

import numpy as np
import pytest

from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.trees.single_trees import leaf_finder
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.support.sparkless import fit, problem


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        (GBTClassifier, [0, 0, 0, 1, 1, 1]),
        (GBTClassifier, [0, 0, 1, 1, 2, 2]),
        (GBTRegressor, [0, 0, 0, 1, 1, 1]),
        (GBTRegressor, [3, 1, 4, 1, 5, 9]),
    ],
)
def test_six_separable_rows_are_learned(kind, labels):
    x = np.arange(6.0)[:, None]
    np.testing.assert_allclose(fit(kind(), x, labels)[0].predict(x), labels, atol=0.01)


@pytest.mark.parametrize("params", [{}, {"regLambda": 0.0}])
def test_a_flag_that_marks_two_positives_in_2000_rows_is_learned(params):
    y = np.arange(2000) < 2
    x = np.column_stack([problem(2000)[0], y])
    predictor, _ = fit(GBTClassifier(**params), x, y)
    np.testing.assert_array_equal(predictor.predict(x), y)


def test_a_flag_in_ten_rows_is_learned_beside_a_rare_class_that_is_noise():
    flag = np.arange(5000) < 10
    y = flag | (np.arange(5000) % 50 == 0)
    np.testing.assert_array_equal(fit(GBTClassifier(), flag[:, None] * 1.0, y)[0].predict(flag[:, None] * 1.0), flag)


def test_a_least_weight_that_is_set_holds_as_it_is():
    y = np.arange(2000) < 2
    predictor, _ = fit(GBTClassifier(maxIter=3, minChildWeight=1.0), y[:, None] * 1.0, y)
    assert (predictor.scorer.nodes["feature"] < 0).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_each_leaf_has_the_least_fraction_of_the_weight(weighted):
    x, _, y = problem(2000)
    weights = np.exp(x[:, 0]) if weighted else None
    predictor, _ = fit(GBTClassifier(maxIter=5, minWeightFractionPerNode=0.1), x, y, weights, workers=2)
    leaves = leaf_finder(predictor.scorer)
    (batch,) = batches_of(x, predictor.features)
    for reached in leaves.margins(batch, predictor.features).astype(int).T:
        sizes = np.bincount(reached, weights)
        assert len(sizes) >= 4
        assert 0.1 <= sizes.min() / sizes.sum() < 0.15


@pytest.mark.parametrize("options", [{}, {"workers": 3, "memory": "20k", "batch_rows": 200, "threads": 2}])
def test_equal_weights_change_nothing_about_the_least_fraction(options):
    x, _, y = problem(2000)
    estimator = GBTClassifier(maxIter=20, minWeightFractionPerNode=0.1)
    weighted, _ = fit(estimator, x, y, np.full(2000, 3.0), **options)
    assert weighted.scorer.nodes.tobytes() == fit(estimator, x, y)[0].scorer.nodes.tobytes()
    sampled, _ = fit(estimator.setParams(samplingMethod="gradient", subsamplingRate=0.3), x, y, **options)
    assert np.bincount(sampled.scorer.nodes["tree"]).min() > 5
