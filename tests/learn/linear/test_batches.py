"""How rows are cut into batches."""

import numpy as np
import pytest

from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import batches


def test_repeats_of_a_row_spread_over_the_batches():
    draws = batches.draw(np.zeros(4000, np.uint64), 1)
    assert np.bincount((draws % np.uint64(8)).astype(int)).min() > 400


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.int32, 0, 300), (np.int64, 0, 300), (np.int32, 0, 2**31 - 1), (np.int64, -(2**62), 2**62)],
    ids=["few indices", "few wide keys", "many indices", "hashes"],
)
@pytest.mark.parametrize("count", [1, 7])
def test_each_batch_numbers_its_own_keys_in_order_of_appearance(dtype, low, high, count):
    draw = np.random.default_rng(0)
    offsets = np.append(0, np.cumsum(draw.integers(6, size=400)))
    keys = draw.choice(draw.integers(low, high, 200, dtype), offsets[-1])
    rows = Rows(offsets, keys.copy(), np.empty(0, np.float32))
    draws = batches.draw(np.arange(400, dtype=np.uint64), 1)
    parts = batches.cut(rows, np.arange(400.0), np.ones(400), draws, np.argsort(draws), count)
    assert sorted(np.concatenate([part.labels for part in parts])) == list(range(400))
    for part in parts:
        expected = [key for row in part.labels.astype(int) for key in keys[offsets[row] : offsets[row + 1]]]
        assert part.keys.tolist() == [*dict.fromkeys(expected), batches.INTERCEPT]
        assert part.keys[part.rows.keys].tolist() == expected
    np.testing.assert_array_equal(rows.keys, keys)
