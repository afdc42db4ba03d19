"""Sampling by gradient is unbiased, keeps its fraction of the rows, and learns nearly as much as all rows do."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss

import sparkps as ps
from sparkps.errors import DivergedError
from sparkps.learn.trees import bagging
from sparkps.learn.trees.booster import Booster
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.support.sparkless import fit, problem

ROWS = 10_000
SAMPLED = {"samplingMethod": "gradient", "subsamplingRate": 0.15}


def bags(gradients, hessians, fraction, seeds):
    """Yield the in-bag rows of each seed, and their derivatives. Every fifth row is a validation row."""
    held_out = np.arange(ROWS) % 5 == 0
    hashes = np.random.default_rng(0).integers(0, 2**64, ROWS, np.uint64)
    stats = SimpleNamespace(rows=4 * ROWS // 5, validation_rows=ROWS // 5)
    derivatives = np.array([gradients, hessians], np.float32) * ~held_out
    bag = bagging.bag_for(stats, "gradient", fraction)
    odds = bag.odds_for(bag.measure(derivatives[None])[0])
    packed = np.empty(ROWS, np.int64)
    rows = np.empty(ROWS, np.uint32)
    for seed in range(seeds):
        in_bag = rows[: bag.fill(bagging.Candidates(derivatives, hashes, held_out), odds, seed, packed, rows)]
        assert not held_out[in_bag].any()
        pairs = packed[in_bag]
        yield in_bag, (pairs >> 32) * odds.scale.gradient, (pairs & 0xFFFFFFFF) * odds.scale.hessian
    np.testing.assert_array_equal(np.sort(rows), np.arange(ROWS))


@pytest.mark.parametrize("fraction", [0.05, 0.6])
@pytest.mark.parametrize("shape", ["normal", "heavy tails", "mostly zero", "equal", "zero", "huge", "tiny"])
def test_a_bag_has_its_fraction_of_the_rows_and_unbiased_sums(shape, fraction):
    draw = np.random.default_rng(1)
    normal = draw.standard_normal(ROWS)
    gradients = {
        "normal": normal,
        "heavy tails": normal * np.exp(2 * draw.standard_normal(ROWS)),
        "mostly zero": normal * (draw.random(ROWS) < 0.03),
        "equal": np.sign(normal),
        "zero": 0 * normal,
        "huge": 5e37 * normal,
        "tiny": 1e-41 * normal,
    }[shape].astype(np.float32)
    hessians = draw.uniform(0.1, 2, ROWS)
    groups = np.abs(gradients).argsort(kind="stable").argsort() * 4 // ROWS  # by the gradients' size
    sizes = []
    sums = []
    for rows, *derivatives in bags(gradients, hessians, fraction, seeds=100):
        sizes.append(len(rows))
        sums.append([np.bincount(groups[rows], values, 4) for values in (np.abs(derivatives[0]), derivatives[1])])
    assert np.mean(sizes) == pytest.approx(fraction * 0.8 * ROWS, rel=0.02)

    training = np.arange(ROWS) % 5 > 0
    exact = np.array([np.bincount(groups, values * training, 4) for values in (np.abs(gradients), hessians)])
    standard_errors = np.std(sums, axis=0) / 10
    assert (np.abs(np.mean(sums, axis=0) - exact) <= 4 * standard_errors + 1e-4 * exact).all()


def test_rows_with_large_gradients_are_always_kept_as_they_are():
    gradients = np.where(np.arange(ROWS) % 100 == 1, -1000.0, 1.0)
    for rows, sampled, _ in bags(gradients, np.ones(ROWS), 0.1, seeds=3):
        assert sampled[rows % 100 == 1].tolist() == [-1000] * 100


def test_it_learns_as_much_as_all_rows_do_and_more_than_a_uniform_sample():
    x, _, _ = problem(12_000)
    y = np.digitize(x[:, 0] * x[:, 1], [-1.5, 1.5])
    weights = 1.0 + np.arange(8000) % 3

    def loss(**options):
        predictor, _ = fit(GBTClassifier(maxIter=25, maxDepth=4, stepSize=0.5, **options), x[:8000], y[:8000], weights)
        return log_loss(y[8000:], predictor.predict_proba(x[8000:]))

    by_gradient = loss(**SAMPLED)
    assert by_gradient < 0.8 * loss(subsamplingRate=0.15)
    assert by_gradient < 1.1 * loss()


@pytest.mark.parametrize("options", [{}, {"histogramBits": 8}])
def test_probabilities_stay_right_although_the_bag_is_mostly_of_the_rare_class(options):
    x = np.arange(40_000)[:, None] % 2
    y = np.arange(40_000) // 2 % 100 < 2 + 8 * x[:, 0]
    predictor, _ = fit(GBTClassifier(maxIter=25, stepSize=0.3, **SAMPLED, **options), x, y, workers=2)
    np.testing.assert_allclose(predictor.predict_proba(x[:2])[:, 1], [0.02, 0.1], rtol=0.08)


@pytest.mark.parametrize(("loss", "alpha"), [("absolute", 0.5), ("quantile", 0.9)])
def test_leaves_get_the_quantile_of_all_rows(loss, alpha):
    x = np.arange(20_000)[:, None] % 2
    y = np.random.default_rng(0).exponential(1 + 4 * x[:, 0])
    predictor, _ = fit(GBTRegressor(maxIter=20, stepSize=0.3, lossType=loss, quantileAlpha=alpha, **SAMPLED), x, y)
    best = np.array([np.quantile(y[side::2], alpha) for side in range(2)])
    least = mean_pinball_loss(y, best[x[:, 0]], alpha=alpha)
    assert mean_pinball_loss(y, predictor.predict(x), alpha=alpha) < 1.002 * least


def test_min_info_gain_counts_the_rows_that_the_bag_stands_for():
    flag = np.arange(20_000)[:, None] % 2
    y = flag[:, 0] + np.random.default_rng(0).standard_normal(20_000)  # The split gains 0.25.
    for least, nodes in ((0.2, 3), (0.3, 1)):
        predictor, _ = fit(GBTRegressor(maxIter=1, minInfoGain=least, **SAMPLED), flag, y, 1.0 + np.arange(20_000) % 3)
        assert len(predictor.scorer.nodes) == nodes


def test_min_instances_counts_the_rows_in_the_bag():
    x, margin, _ = problem(2000)
    predictor, _ = fit(GBTRegressor(maxIter=1, minInstancesPerNode=50, **SAMPLED), x, margin)
    assert 3 <= np.count_nonzero(predictor.scorer.nodes["feature"] < 0) <= 6  # The bag has about 300 rows.


def test_a_rate_of_one_samples_nothing_and_an_empty_bag_learns_nothing():
    x, _, y = problem(500)
    plain = fit(GBTClassifier(maxIter=2), x, y)[0].scorer.nodes
    assert fit(GBTClassifier(maxIter=2, samplingMethod="gradient"), x, y)[0].scorer.nodes.tobytes() == plain.tobytes()
    predictor, _ = fit(GBTClassifier(maxIter=2, samplingMethod="gradient", subsamplingRate=1e-12), x, y)
    np.testing.assert_allclose(predictor.predict_proba(x)[:, 1], y.mean())


def test_a_gradient_that_is_not_finite_ends_the_fit(monkeypatch):
    monkeypatch.setattr(
        "sparkps.learn.trees.losses.residuals.Squared.first_guess", lambda self, rows: np.array([1e300])
    )
    x, margin, _ = problem(100)
    with pytest.raises(DivergedError, match="diverged in round 0"):
        fit(GBTRegressor(**SAMPLED), x, margin)


@pytest.mark.parametrize("options", [SAMPLED, {"maxLeaves": 20, "monotoneConstraints": {1: -1}, "histogramBits": 8}])
def test_a_recovery_gives_the_same_trees(options, monkeypatch):
    x, margin, _ = problem(2000)
    x[:, 0] = (margin * 100).round()  # categories that need groupings
    estimator = GBTRegressor(maxIter=5, **options)
    expected = fit(estimator, x, margin, workers=2, nominal={0: []})[0].scorer
    assert len(expected.groupings) == 5
    due = {(1, 4)}

    def run_round(booster, number, real=Booster.run_round):
        if (booster._worker.rank, number) in due:
            due.clear()
            booster._worker._client.disconnect()
            raise ps.UnreachableError("cut")
        return real(booster, number)

    monkeypatch.setattr(Booster, "run_round", run_round)
    forest = fit(estimator, x, margin, workers=2, nominal={0: []})[0].scorer
    assert forest.nodes.tobytes() == expected.nodes.tobytes()
    np.testing.assert_array_equal(forest.groupings, expected.groupings)
    assert not due
