"""How rows are cut into batches."""

import numpy as np
import pytest

from sparkps.io.spill import RowMemory
from sparkps.learn.data import sections
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import batches


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.int32, 0, 300), (np.int64, 0, 300), (np.int32, 0, 2**31 - 1), (np.int64, -(2**62), 2**62)],
    ids=["few indices", "few wide keys", "many indices", "hashes"],
)
@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("section_entries", [300, 10_000], ids=["pieces", "whole"])
def test_each_batch_numbers_its_own_keys_in_order_of_appearance(dtype, low, high, count, section_entries, monkeypatch):
    draw = np.random.default_rng(0)
    offsets = np.append(0, np.cumsum(draw.integers(6, size=400)))
    keys = draw.choice(draw.integers(low, high, 200, dtype), offsets[-1])
    rows = Rows(offsets, keys.copy(), np.empty(0, np.float32))
    draws = draw.integers(0, 2**64, 400, np.uint64)
    monkeypatch.setattr(batches, "_SECTION_ENTRIES", section_entries)
    layout = batches.Layout.of([draws], count, rows.entries)
    memory = RowMemory(10_000)
    chunk = batches.order_keys(draws, count), rows, np.arange(400.0), np.ones(400)
    in_order = sections.in_order(memory, [chunk], map(sum, layout.sections))
    parts = batches.cut(memory, in_order, layout, batches.slots_for([rows]))
    assert len(parts) == count
    for number, part in enumerate(parts):
        members = np.concatenate([piece.labels for piece in part.pieces]).astype(int)
        assert members.tolist() == [row for row in np.argsort(draws) if int(draws[row]) % count == number]
        expected = [key for row in members for key in keys[offsets[row] : offsets[row + 1]]]
        assert part.keys.tolist() == [*dict.fromkeys(expected), batches.INTERCEPT]
        assert [key for piece in part.pieces for key in part.keys[piece.rows.keys]] == expected
    np.testing.assert_array_equal(rows.keys, keys)
