"""Sorting and shuffling give the same rows under any budget."""

import numpy as np
import pytest
from scipy import sparse

from sparkps.io.spill import RowMemory
from sparkps.learn.data import sections
from sparkps.learn.data.rows import Rows

BUDGETS = [10**9, 200_000, 1]


@pytest.mark.parametrize("budget", BUDGETS)
def test_repeats_of_a_row_get_the_same_distinct_draws_under_any_budget(budget):
    hashes = np.random.default_rng(0).integers(0, 2**64, 3000, np.uint64).repeat(np.arange(3000) % 9)
    hashes[::3] = 0
    whole, memory = RowMemory(10**9), RowMemory(budget)
    (expected,) = sections.draw(whole, whole.hold([hashes]), 1)
    draws = np.concatenate(list(sections.draw(memory, memory.hold(np.array_split(hashes, 7)), 1)))
    np.testing.assert_array_equal(draws, expected)
    assert len(set(draws)) == len(hashes)


@pytest.mark.parametrize(("budget", "wide_ranges"), [*((budget, 64) for budget in BUDGETS), (200_000, 2)])
@pytest.mark.parametrize("arrival", ["random", "sorted"])
def test_every_kind_of_column_comes_out_sorted_in_sections_of_the_given_lengths(
    budget, arrival, wide_ranges, monkeypatch
):
    monkeypatch.setattr(sections, "_WIDE_RANGES", wide_ranges)
    keys = np.random.default_rng(0).permutation(5000) if arrival == "random" else np.arange(5000)
    matrix = np.column_stack([keys, keys % 3]).astype(np.float32)
    parts = zip(np.array_split(keys, 23), np.array_split(matrix, 23), strict=True)
    source = [(own, x, Rows.dense(x), Rows.dense(x).take(np.arange(len(x))), sparse.csr_matrix(x)) for own, x in parts]
    lengths = [0, 1, 3000, 0, 1999]
    found = list(sections.in_order(RowMemory(budget), source, lengths))
    assert [len(section[0]) for section in found] == lengths
    x, dense, keyed, csr = found[2]
    np.testing.assert_array_equal(x, matrix[np.argsort(keys)][1:3001])
    np.testing.assert_array_equal(dense.values, x.ravel())
    np.testing.assert_array_equal(keyed.values, x[x != 0])
    np.testing.assert_array_equal(csr.toarray(), x)


def test_an_epoch_visits_every_row_once_in_an_order_of_its_own_and_then_goes_round(monkeypatch):
    monkeypatch.setattr(sections, "_SECTION_VALUES", 100)
    memory = RowMemory(1)
    rows = sections.SortedRows(memory, memory.hold([np.arange(950)]), memory.hold([(np.arange(950),)]))
    assert len(rows.sections) == 10
    first, second = (
        np.concatenate([rows.window(start, start + 64, seed)[0] for start in range(0, 1024, 64)]) for seed in (1, 2)
    )
    assert sorted(first[:950]) == sorted(second[:950]) == rows.window(0, 950)[0].tolist() == list(range(950))
    assert first[950:].tolist() == first[:74].tolist()
    assert abs(np.corrcoef(first % 95, second % 95)[0, 1]) < 0.1
