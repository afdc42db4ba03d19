"""Bins and their histograms, against numpy."""

import itertools

import numpy as np
import pytest

from sparkps.learn.data.rows import Rows
from sparkps.learn.trees import binning, bins, edges, fixed_point, levels
from sparkps.learn.trees.histograms import HistogramBuilder
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.sparse_bins import SparseBins
from sparkps.learn.trees.split_records import SPLIT, SplitParams
from sparkps.learn.trees.threads import Threads


def binned(matrix, mapper):
    """Return the form of bins that suits a float32 matrix, and its cells."""
    form = bins.bins_for(mapper, len(matrix), matrix.size)
    return form, form.cells_of([Rows.dense(matrix)], len(matrix), matrix.size)


def histograms_of(source, mapper, rows, packed, counting=False):
    """Return what a worker with one thread sends one shard, for a node that has these rows."""
    form, cells = source
    builder = HistogramBuilder(form, mapper.bins, counting, Threads(1))
    return builder.build(cells, rows.astype(np.uint32), np.array([[0, len(rows)]]), packed)


def mapper_for(keys, values, rows, max_bins):
    """Return the bins that a sample of so many rows with these non-zero entries gets."""
    sample = edges.ValueSample.of(edges.sort_entries(keys, values), rows, max_bins)
    no_cuts = edges.sort_entries(keys[:0], values[:0])
    return binning.mapper_of(*edges.find_edges(sample, no_cuts, edges.Binning(max_bins, nominal=[], text={})))


def test_bins_hold_about_equal_counts_beside_a_heavy_value():
    values = np.concatenate([np.random.default_rng(0).lognormal(size=5000) - 1, np.zeros(15_000)]).astype(np.float32)
    mapper = mapper_for(np.zeros(5000, np.int32), values[:5000], len(values), max_bins=50)
    counts = np.bincount(np.searchsorted(mapper.edges[:50], values))
    assert len(counts) == 50
    assert counts[mapper.zero_bins[0]] < 15_200
    assert np.delete(counts, mapper.zero_bins[0]).max() < 150


@pytest.mark.parametrize("fraction", [0.0, np.inf], ids=["dense", "sparse"])
def test_values_go_to_the_bins_that_searchsorted_finds(fraction, monkeypatch):
    monkeypatch.setattr(bins, "_DENSE_FRACTION", fraction)
    draw = np.random.default_rng(0)
    normal = draw.standard_normal(3000)
    columns = [normal, np.exp(9 * normal), -np.exp(normal), normal * 1e-42, 1 + normal * 1e-6, normal > 0]
    x = np.column_stack([*columns, np.where(normal < -1, -np.inf, normal)]).astype(np.float32)
    x[:4] = np.array([np.nan, np.inf, -np.inf, 0])[:, None]
    rows = Rows.dense(x).take(np.arange(len(x)))
    mapper = mapper_for(rows.keys, rows.values, len(x), max_bins=255)
    source = binned(x, mapper)
    sent = histograms_of(source, mapper, np.arange(len(x)), np.ones(len(x), np.int64))
    counts = np.bincount(sent.bins, sent.sums[:, fixed_point.HESSIAN], mapper.bins)
    for f, (start, stop) in enumerate(itertools.pairwise(mapper.starts)):
        expected = np.bincount(np.searchsorted(mapper.edges[start : stop - 1], x[:, f]))
        listed = np.arange(stop - start) != mapper.zero_bins[f]  # Sparse rows leave the zero bin out.
        np.testing.assert_array_equal(counts[start:stop][listed], expected[listed])


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(("usual", "largest"), [(1.0, 1.0), (1e-3, 3e38), (3e28, 3e28), (1e-40, 1e-40)])
def test_nothing_overflows_at_two_to_the_31_rows(dense, usual, largest):
    """One block of 2^19 rows stands for 4096 like it: its accumulators and its histograms count that many times."""
    block = 2**19
    copies = 2**12
    derivatives = np.full((1, 2, block), usual, np.float32)
    derivatives[0, :, :5] = largest
    derivatives[0, 0] *= -1
    scale = fixed_point.choose_scale(fixed_point.magnitudes(derivatives)[0] * copies, block * copies)
    packed = np.empty(block, np.int64)
    fixed_point.pack(derivatives[0], scale, packed)
    np.testing.assert_allclose((packed >> 32) * scale.gradient, derivatives[0, 0], atol=scale.gradient / 2, rtol=1e-7)
    mapper = binning.mapper_of(
        np.array([0]), np.array([0, 3]), np.array([0.5, np.inf, np.inf], np.float32), np.array([False])
    )
    if dense:
        source = binned(np.ones((block, 1), np.float32), mapper)
    else:
        source = SparseBins(mapper), (np.arange(block + 1), np.ones(block, np.uint32))
    sent = histograms_of(source, mapper, np.arange(block), packed, counting=True)
    shard = levels._Levels(OwnedFeatures.of(mapper), columns=3)
    params = SplitParams._make(kind(1) for kind in SplitParams.__annotations__.values())
    shard.search_root(params, np.empty((0, 256)), [sent] * copies)
    start, stop = shard._last.spans[0]
    total = shard._last.totals[0].tolist()
    exact = [copies * sum(half.tolist()) for half in (packed >> 32, packed & 0xFFFFFFFF)]  # Python's integers
    assert shard._last.sums[start:stop].tolist() == [total] == [[*exact, 2**31]]


def test_a_sweep_takes_rows_where_their_routes_lead():
    """The routes are a range, a range with missing values on the left, a scattered set, and one that sends all left."""
    draw = np.random.default_rng(0)
    edges = np.tile(np.array([*range(254), np.inf, np.inf], np.float32), 2)
    mapper = binning.mapper_of(np.arange(2), 256 * np.arange(3), edges, np.zeros(2, bool))
    cells = draw.integers(0, 256, (20_000, 2))
    form, held = binned(np.where(cells == 255, np.nan, cells).astype(np.float32), mapper)
    every_bin = np.arange(256)
    goes_left = np.array([every_bin < 99, (every_bin < 7) | (every_bin == 255), draw.random(256) < 0.5, every_bin >= 0])
    splits = np.zeros(4, SPLIT)
    splits["feature_index"] = [0, 1, 1, 0]
    splits["route"] = np.packbits(goes_left, axis=1, bitorder="little")
    parents = np.array([0, 1, 2, 5])
    expected = np.zeros(len(cells), np.int64)
    for s, parent in enumerate(parents):
        expected = np.where(
            expected == parent, 2 * s + 2 - goes_left[s, cells[:, splits["feature_index"][s]]], expected
        )
    reached = np.empty(len(cells), np.uint8)
    assert not form.sweep(held, splits, parents, 10, reached)
    assert form.sweep(held, splits, parents, 3 * len(cells), reached)
    np.testing.assert_array_equal(reached, expected)


@pytest.mark.parametrize("width", [1, 16, 17, 24, 28, 64, 65, 1101])
def test_dense_histograms_match_bincount_at_any_width(width):
    """Wide rows are summed in passes, and these large pairs fill several histograms."""
    draw = np.random.default_rng(width)
    size = 9000
    edges = np.tile(np.array([*range(5), np.inf, np.inf], np.float32), width)
    mapper = binning.mapper_of(np.arange(width), 7 * np.arange(width + 1), edges, np.zeros(width, bool))
    x = draw.integers(1, 6, (size, width))
    source = binned(x.astype(np.float32), mapper)
    halves = draw.integers([-800_000, 1], 800_000, (size, 2))
    gradients, hessians = halves.T
    rows = np.flatnonzero(draw.random(size) < 0.9)
    sent = histograms_of(source, mapper, rows, (gradients << 32) + hessians)
    assert len(sent.heads) > 1
    for half, summed in zip(halves.T, sent.sums.T, strict=True):
        expected = np.bincount((x[rows] + mapper.starts[:-1]).ravel(), half[rows].repeat(width), mapper.bins)
        np.testing.assert_array_equal(np.bincount(sent.bins, summed, mapper.bins), expected)
