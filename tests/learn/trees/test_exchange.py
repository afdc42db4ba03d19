"""Histograms that are cut and summed in stages give the trees of one shard."""

import pickle

import numpy as np
import pytest

from sparkps.client.worker import Worker
from sparkps.learn.trees import grids, pieces
from sparkps.learn.trees.grids import Grid
from sparkps.learn.trees.pieces import HEAD_TOTALS, Histograms
from sparkps.ml import GBTClassifier, GBTRegressor
from sparkps.store.functions import portable
from tests.learn.trees.examples import mixed_table
from tests.support.sparkless import fit, problem

_RUN = {}


def in_stages(reduction, values, first, stop, memories):
    """Return the joint answer of the shards from `first` up to `stop`. Pieces meet in twos, but for the last stage."""
    bounds = np.linspace(first, stop, min(4, stop - first) + 1).astype(int).tolist()
    answers = []
    for run, parts in enumerate(zip(*(reduction.cut(value, bounds) for value in values), strict=True)):
        assert len({part is None for part in parts}) == 1
        if parts[0] is None:
            continue
        parts = portable(parts[::-1])
        if bounds[run + 1] - bounds[run] == 1:
            answers.append(reduction.finish(memories.setdefault(bounds[run], {}), parts))
        else:
            merged = [reduction.merge(parts[i : i + 2]) for i in range(0, len(parts), 2)]
            answers.append(in_stages(reduction, merged, bounds[run], bounds[run + 1], memories))
    return reduction.join(portable(answers))


def reduce_in_stages(monkeypatch, shards):
    """Have the one real shard run every reduction as so many would. Return those shards' memories."""
    memories = {}
    reductions = {}

    def reduce(worker, reduction, value, plain_bytes=None):
        reductions[worker.rank] = pickle.loads(pickle.dumps(reduction))
        return worker.combine(run_stages, [value])[0]

    monkeypatch.setitem(_RUN, "stages", lambda values: in_stages(reductions[0], values, 0, shards, memories))
    monkeypatch.setattr(Worker, "reduce", reduce)
    monkeypatch.setattr(Worker, "num_shards", shards)
    return memories


def run_stages(memory, values):
    """Run the stages. This function travels by name, so they work on the test's own memories, and not on copies."""
    return _RUN["stages"](values)


@pytest.mark.parametrize("options", [{"minInstancesPerNode": 3}, {"histogramBits": 8}])
def test_any_stages_give_the_same_trees(options, monkeypatch):
    table, y = mixed_table(1500)
    table["twin"] = table["0"]  # Its splits tie with those of a feature on another shard.
    estimator = GBTRegressor(maxIter=2, maxDepth=5, **options)
    expected = fit(estimator, table, y, workers=3)[0].scorer.nodes
    assert 0 in expected["feature"]
    for shards in (1, 3, 17, 64):
        memories = reduce_in_stages(monkeypatch, shards)
        assert fit(estimator, table, y, workers=3)[0].scorer.nodes.tobytes() == expected.tobytes()
        assert min(shards, 7) <= len(memories) <= table.shape[1]


def test_a_fit_without_any_feature_to_split_needs_one_shard(monkeypatch):
    memories = reduce_in_stages(monkeypatch, 17)
    predictor, _ = fit(GBTClassifier(maxIter=2), np.ones((40, 2)), np.arange(40) % 4 == 0, workers=2)
    assert predictor.predict_proba(np.ones((1, 2)))[0, 1] == pytest.approx(0.25, abs=1e-4)
    assert list(memories) == [0]


def random_histograms(draw, largest, nodes=(0, 0, 2), bins=3000):
    """Return histograms that each fill a random fraction of the bins, with counts."""
    listed = [np.flatnonzero(draw.random(bins) < draw.random() ** 2) for _ in nodes]
    stops = np.cumsum([len(each) for each in listed])
    heads = np.column_stack([nodes, [0, *stops[:-1]], stops, draw.integers(1, 99, (len(nodes), 3))])
    sums = draw.integers([-largest, 1, 1], largest, (stops[-1], 3), np.int32)
    return Histograms(heads, np.concatenate(listed).astype(np.uint16), sums)


def as_matrix(lists, bins=3000):
    """Return the sums by node and bin, and the totals as a last bin."""
    matrix = np.zeros((3, bins + 1, 3), np.int64)
    for each in lists:
        for node, start, stop, *totals in each.heads:
            matrix[node, each.bins[start:stop]] += each.sums[start:stop]
            matrix[node, -1] += totals
    return matrix


@pytest.mark.parametrize(("largest", "dtype"), [(1000, np.int32), (2**31 - 1, np.int64)])
def test_a_merge_gives_one_histogram_a_node_in_the_narrowest_type(largest, dtype):
    draw = np.random.default_rng(0)
    lists = [random_histograms(draw, largest) for _ in range(5)]
    merged = pieces.merged([pieces.merged(lists[:3]), *lists[3:]])
    expected = as_matrix(lists)
    np.testing.assert_array_equal(as_matrix([merged]), expected)
    assert (len(merged.heads), len(merged.bins), merged.sums.dtype) == (2, expected[:, :-1].any(axis=2).sum(), dtype)


def test_each_piece_has_its_bins_and_all_totals():
    whole = random_histograms(np.random.default_rng(1), 1000)
    bounds = np.array([0, 1, 700, 3000])
    for piece, first, stop in zip(pieces.cut(whole, bounds), bounds, bounds[1:], strict=False):
        expected = as_matrix([whole])
        expected[:, :first] = expected[:, stop:-1] = 0
        np.testing.assert_array_equal(as_matrix([piece]), expected)


def full_histograms(draw, largest, nodes, bins=3000):
    stops = bins * np.arange(1, len(nodes) + 1)
    heads = np.column_stack([nodes, stops - bins, stops, draw.integers(1, 99, (len(nodes), 3))])
    sums = draw.integers([-largest, 1, 1], largest, (stops[-1], 3), np.int32)
    return Histograms(heads, np.tile(np.arange(bins, dtype=np.uint16), len(nodes)), sums)


@pytest.mark.parametrize(("largest", "dtype"), [(1000, np.int32), (2**30, np.int64), (2**31 - 1, np.int64)])
@pytest.mark.parametrize("odd_one", ["none", "sparse", "fewer nodes"])
def test_grids_that_are_cut_and_merged_keep_their_sums(largest, dtype, odd_one):
    draw = np.random.default_rng(3)
    lists = [full_histograms(draw, largest, nodes) for nodes in [(0, 1, 2), (0, 0, 2), (0, 1, 1, 2), (0, 1, 2)]]
    if odd_one == "sparse":
        lists.append(random_histograms(draw, largest))
    elif odd_one == "fewer nodes":
        lists.append(full_histograms(draw, largest, (0, 1)))
    bounds = np.array([0, 700, 3000])
    by_run = zip(*(grids.cut(each, bounds) for each in lists), strict=True)
    for parts, first, stop in zip(by_run, bounds, bounds[1:], strict=False):
        merged = grids.merged([grids.form_of(portable(part)) for part in parts])
        assert (isinstance(merged, Grid), merged.sums.dtype) == (odd_one == "none", dtype)
        expected = as_matrix(lists)
        expected[:, :first] = expected[:, stop:-1] = 0
        np.testing.assert_array_equal(as_matrix(grids.as_lists([merged])), expected)


@pytest.mark.parametrize("placement", ["workers", "driver"])
def test_grids_give_the_trees_of_a_lone_worker(placement, monkeypatch):
    x, margin, _ = problem(30_000)
    x[:, 0] = x[:, 0] > 2  # Nearly all rows are in one bin.
    x[::7, 1] = np.nan
    estimator = GBTRegressor(maxIter=2, maxDepth=8)
    expected = fit(estimator, x, margin)[0].scorer.nodes
    forms = set()
    form_of = grids.form_of
    monkeypatch.setattr(grids, "form_of", lambda fields: forms.add(type(form_of(fields))) or form_of(fields))
    assert fit(estimator, x, margin, workers=6, placement=placement)[0].scorer.nodes.tobytes() == expected.tobytes()
    assert forms == {Grid, Histograms}


@pytest.mark.parametrize("bits", [8, 16])
def test_quantizing_has_no_bias_and_keeps_the_totals(bits):
    exact = random_histograms(np.random.default_rng(2), 2**31 - 1)
    rounded = [pieces.quantized(exact, bits, seed) for seed in range(100)]
    assert rounded[0].sums.itemsize == bits // 8
    assert rounded[0].heads[:, HEAD_TOTALS].sum() == exact.heads[:, HEAD_TOTALS].sum()
    errors = as_matrix([pieces.merged(rounded)]) / 100 - as_matrix([exact])
    assert np.abs(errors).max() < 0.35 * 2**31 / (2 ** (bits - 1) - 1)
