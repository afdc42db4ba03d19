"""Learning to rank: the derivatives against a plain loop over pairs, and whole fits."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

import sparkps as ps
from sparkps.learn.trees import lambdas
from sparkps.learn.trees.ranking import with_whole_groups
from sparkps.ml import GBTRanker, GBTRegressor
from tests.support.disturbances import count_exchanges
from tests.support.sparkless import fit


def queries(rows, seed=0, size=20):
    """Return features, labels and groups. Three features set a group's level, and say nothing of its order."""
    draw = np.random.default_rng(seed)
    groups = draw.integers(0, rows // size, rows)
    x = np.hstack([draw.normal(size=(rows, 4)), draw.normal(size=(rows, 3))[groups]])
    merit = x[:, 0] + x[:, 1] * x[:, 2] + 0.5 * draw.normal(size=rows) + 2 * (x[:, 4] + x[:, 5] * x[:, 6])
    return x, np.digitize(merit, [0, 1.5, 3, 4.5]), groups


def ndcg(scores, labels, groups, k=10):
    each = [(2.0 ** labels[groups == group] - 1, scores[groups == group]) for group in np.unique(groups)]
    return np.mean([ndcg_score([gains], [own], k=k) if gains.any() else 1 for gains, own in each])


def plain_derivatives(scores, gains, depth):
    order = np.argsort(-scores, kind="stable")
    discounts = 1 / np.log2(np.arange(len(scores)) + 2)
    ideal = (np.sort(gains)[::-1] * discounts)[:depth].sum()
    result = np.zeros((2, len(scores)))
    total = 0
    for i, first in enumerate(order[:depth]):
        for j, second in enumerate(order[i + 1 :], i + 1):
            high, low = (first, second) if gains[first] > gains[second] else (second, first)
            gap = scores[high] - scores[low]
            change = (gains[high] - gains[low]) * (discounts[i] - discounts[j]) / ideal / (0.01 + abs(gap))
            wrong = 1 / (1 + np.exp(gap))
            result[0, [high, low]] += -change * wrong, change * wrong
            result[1, [high, low]] += change * wrong * (1 - wrong)
            total += 2 * change * wrong
    return result * np.log2(1 + total) / total


def test_the_derivatives_are_those_of_a_plain_loop_over_pairs():
    draw = np.random.default_rng(0)
    bounds = np.cumsum([0, 5, 17, 70, 500])
    gains = np.float32(2 ** draw.integers(0, 4, bounds[-1]) - 1)
    scores = draw.normal(size=bounds[-1]).round(1) + 1000  # with ties
    groups = lambdas.Groups(bounds, np.arange(bounds[-1], dtype=np.uint32), gains)
    discounts = lambdas.discounts_for(groups)
    ideals = lambdas.discounted_gains(groups, lambdas.rank(groups, gains.astype(float)), discounts, 8)
    out = np.empty((2, bounds[-1]), np.float32)
    lambdas.write_derivatives(groups, lambdas.rank(groups, scores), discounts, 8, ideals, out)
    for rows in map(slice, bounds, bounds[1:]):
        np.testing.assert_allclose(out[:, rows], plain_derivatives(scores[rows], gains[rows], 8), rtol=1e-3, atol=1e-6)


def test_a_ranker_beats_a_regression_where_groups_have_different_levels():
    x, y, groups = queries(6000)
    test_x, test_y, test_groups = queries(6000, seed=1)
    ranker, _ = fit(GBTRanker(maxIter=40), x, y, groups=groups)
    regression, _ = fit(GBTRegressor(maxIter=40), x, y)
    ranked, regressed = (ndcg(model.predict(test_x), test_y, test_groups) for model in (ranker, regression))
    assert ranked > regressed + 0.02


def test_the_trees_are_the_same_for_any_workers_order_batches_and_memory():
    x, y, groups = queries(12_000)
    x = x.round(1)
    groups[:3000] = 7
    options = {"groups": groups, "weights": 1.0 + groups % 3, "validation": np.arange(len(y)) % 5 == 0}
    estimator = GBTRanker(maxIter=5, subsamplingRate=0.8)
    alone, history = fit(estimator, x, y, **options)
    backwards = {name: values[::-1] for name, values in options.items()}
    spread, spread_history = fit(estimator, x[::-1], y[::-1], workers=3, batch_rows=300, memory="64k", **backwards)
    assert spread.scorer.nodes.tobytes() == alone.scorer.nodes.tobytes()
    assert spread_history == history


def test_validation_groups_are_measured_by_the_ndcg_and_end_the_fit():
    x, y, groups = queries(4000)
    held = groups % 4 == 0
    estimator = GBTRanker(maxIter=300, stepSize=0.5, evalMetric="NDCG@3", earlyStoppingRounds=5)
    predictor, history = fit(estimator, x, y, groups=groups, validation=held, workers=2)
    curve = history["validation ndcg@3"]
    assert len(predictor.scorer.roots) == np.argmax(curve) + 1 == len(curve) - 5
    assert max(curve) == pytest.approx(ndcg(predictor.predict(x[held]), y[held], groups[held], 3), abs=0.01)


def test_one_huge_group_is_ranked():
    x = np.random.default_rng(0).normal(size=(100_000, 2))
    predictor, history = fit(GBTRanker(maxIter=40), x, np.digitize(x[:, 0], [2, 3]), groups=np.zeros(len(x), int))
    assert history["loss"][-1] < 0.1
    assert x[predictor.predict(x).argmax(), 0] > 2.5


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([0, 1, -1], [1, 1, 1], "'label' has the label -1; a ranker's labels must be from 0 to 31"),
        ([0, 1, 500], [1, 1, 1], "the label 500.*gainType='linear'"),
        ([0, 1, 2], [1, 1, None], "'group' has a null group"),
        ([0, 1, 2], [1, 2, 3], "no group of 'group' has two different values of 'label'"),
    ],
)
def test_bad_labels_and_groups_are_refused_by_name(labels, groups, message):
    with pytest.raises(ps.DataError, match=message):
        fit(GBTRanker(), np.eye(3), labels, groups=groups, workers=2)


def test_batches_are_cut_where_groups_end():
    keys = [[1, 1], [1, 1], [2, 2], [], [2, 3, 4], [4], [5]]
    batches = [pa.record_batch({"group": pa.array(own, pa.int64())}) for own in keys]
    assert [batch["group"].to_pylist() for batch in with_whole_groups(batches)] == [[1] * 4, [2, 2, 2, 3], [4, 4], [5]]


def test_the_public_queries_reach_lightgbms_ndcg(data):
    train, test = (pd.read_parquet(data / f"ranking/{name}.parquet") for name in ("train", "test"))
    predictor, _ = fit(GBTRanker(), np.stack(train.features), train.label, groups=pd.factorize(train["query"])[0])
    assert ndcg(predictor.predict(np.stack(test.features)), test.label.to_numpy(), test["query"].to_numpy()) > 0.743


@pytest.mark.parametrize(
    "estimator",
    [GBTRanker(), GBTRegressor(lossType="tweedie", evalMetric="mae"), GBTRegressor(lossType="huber")],
    ids=["ranker", "tweedie", "huber"],
)
def test_a_fit_with_offsets_that_loses_a_worker_gives_the_undisturbed_trees(estimator, monkeypatch):
    x, y, groups = queries(1000)
    options = {"offsets": x[:, 0] / 5, "validation": groups % 4 == 0, "workers": 2}
    options["groups"] = groups if estimator.hasParam("groupCol") else None

    def result():
        predictor, history = fit(estimator.setParams(maxIter=6, maxDepth=3), x, y, **options)
        return predictor.scorer.nodes.tobytes(), history

    counter = count_exchanges(monkeypatch)
    expected = result()
    total = counter.count
    counter.count, counter.cuts = 0, (3 * total // 4,)
    assert result() == expected
    assert total < counter.count < 1.75 * total  # The committed rounds were replayed, and not grown again.
