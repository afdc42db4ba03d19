"""How a keyed table's arrays grow."""

import resource

import numpy as np

from sparkps.store.growth import grown


def test_an_array_keeps_its_rows_and_gains_zeros_mostly_in_place():
    array = np.ones((10, 2, 3), np.float32)
    copies = 0
    for rows in range(20, 1000, 10):
        larger = grown(array, rows)
        copies += not np.shares_memory(larger, array)
        assert np.array_equal(larger[:-10], array)
        assert not larger[-10:].any()
        larger[-10:] = rows
        array = larger
    assert copies == 4


def test_no_addresses_are_reserved_where_they_are_limited(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 40, 1 << 40))
    array = grown(np.ones(10), 20)
    assert not np.shares_memory(grown(array, 21), array)
