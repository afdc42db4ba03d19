"""`all_reduce` for a minimum and a maximum, with shards on the driver and in the workers. Workers are threads."""

import numpy as np
import pytest

import sparkps as ps

LAYOUTS = pytest.mark.parametrize(("placement", "shards"), [("driver", 1), ("driver", 3), ("workers", 1)])


def values_of(rank):
    draw = np.random.default_rng(rank)
    return [
        draw.integers(-(2**63), 2**63, size=(5, 3)),
        draw.integers(2**63, 2**64, size=2, dtype=np.uint64),
        draw.standard_normal(20_000).astype(np.float32),
        draw.integers(-9, 9, size=(4, 2), dtype=np.int32).T,
        np.array([-np.inf, np.inf, rank]),
        np.float64(rank),
        np.array([rank == 1, rank != 1]),
        np.empty((0, 2)),
    ]


@LAYOUTS
def test_extremes_are_numpys_over_the_workers_that_have_values(placement, shards):
    def work(worker, batches):
        if worker.rank == 2:
            return None
        own = [None if worker.rank == 0 else values for values in values_of(worker.rank)]
        assert worker.all_reduce(None, "min") is None
        return [[worker.all_reduce(values, op) for values in own] for op in ("min", "max")]

    with ps.ParameterStore(None, placement, shards) as store:
        results = store.run(None, work, 7)
    given = list(zip(*map(values_of, [1, 3, 4, 5, 6]), strict=True))
    for least, greatest in filter(None, results):
        for low, high, values in zip(least, greatest, given, strict=True):
            np.testing.assert_array_equal(low, np.min(values, axis=0), strict=True)
            np.testing.assert_array_equal(high, np.max(values, axis=0), strict=True)


@LAYOUTS
@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([(1, "min"), (1, "max")], r"(?=.*all_reduce_min\(\))(?=.*all_reduce_max\(\))"),
        ([(1, "sum"), (None, "max")], r"(?=.*all_reduce\(\))(?=.*all_reduce_max\(\))"),
        ([([1, 2], "min"), ([[1, 2]], "min")], "different shapes"),
        ([(2**53 + 1, "min"), (np.inf, "min")], "float64 would round"),
        ([(1.0, "max"), (np.nan, "max")], "NaN"),
        ([(1, "mean"), (1, "mean")], '"sum", "min" or "max"'),
        ([(1, "sum"), (None, "sum")], "gives zeros"),
    ],
)
def test_calls_that_dont_agree_are_refused(placement, shards, calls, message):
    with ps.ParameterStore(None, placement, shards) as store, pytest.raises(ps.ArgumentError, match=message):
        store.run(None, lambda worker, _: worker.all_reduce(*calls[worker.rank]), 2)
