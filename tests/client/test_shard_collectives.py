"""Collectives on the store's shards: what they merge, what they hold, and what they send only once."""

import time
import weakref

import numpy as np
import pytest

import sparkps as ps
from sparkps.store import checked_arithmetic, protocol
from sparkps.store.all_reduce import ALL_REDUCE

LIMIT = 64_000  # bytes; parts are merged from an eighth of it
MERGED = []  # weak references to the pieces that `add` has got


@pytest.fixture(scope="module", params=[(1, False), (2, False), (2, True)], ids=str)
def store(request):
    shards, processes = request.param
    settings = {"maxStagedBytes": LIMIT, "timeout": "60s"}
    with ps.ParameterStore(num_shards=shards, processes=processes, settings=settings) as store:
        yield store
        assert not any(shard._staging.bytes for shard in store._shards.hosts.local)


def cut(value, bounds):
    return np.array_split(value, len(bounds) - 1)


def add(pieces):
    MERGED.extend(map(weakref.ref, pieces))
    return sum(pieces[1:], pieces[0])


def add_up(memory, pieces):
    return sum(pieces[1:], pieces[0])


def count_merged(memory, pieces):
    return [len(MERGED), sum(piece() is not None for piece in MERGED)]


def summing(any_order):
    return ps.Reduction(cut, add, add_up, np.concatenate, any_order)


@pytest.mark.parametrize("any_order", [False, True])
def test_reduce_sums_more_than_a_shard_may_hold_and_goes_on_without_finished_workers(store, any_order):
    size = 2000 * store.num_shards  # a quarter of the limit, on each shard

    def work(worker, _):
        time.sleep(0.005 * (worker.size - worker.rank))
        value = np.arange(size) * (worker.rank + 1)
        return [worker.reduce(summing(any_order), value) for _ in range(1 if worker.rank in (0, 3) else 2)]

    for sums in store.run(None, work, 8):
        np.testing.assert_equal(sums, [np.arange(size) * 36, np.arange(size) * 31][: len(sums)])


@pytest.mark.parametrize(("size", "is_merged"), [(10, False), (400, True)])
def test_timing_changes_neither_the_order_nor_the_grouping_of_merges(store, size, is_merged):
    def merge(pieces):
        return [f"({''.join(name for name, _ in pieces)})", pieces[0][1]]

    naming = ps.Reduction(lambda value, bounds: [value], merge, lambda memory, pieces: merge(pieces)[0], "".join)

    def work(worker, _):
        names = []
        for order in ("0123456", "6543210", "3061524"):
            time.sleep(0.004 * order.index(str(worker.rank)))
            names.append(worker.reduce(naming, [str(worker.rank), np.ones(size)]))
        return names

    assert store.run(None, work, 7) == [["(((012)345)6)" if is_merged else "(0123456)"] * 3] * 7


def test_a_merged_piece_is_freed_while_its_worker_waits():
    MERGED.clear()
    reduction = summing(any_order=True)._replace(finish=count_merged, join=list)
    with ps.ParameterStore(settings={"maxStagedBytes": LIMIT}) as store:
        assert store.run(None, lambda worker, _: worker.reduce(reduction, np.ones(2000)), 5) == [[[6, 0]]] * 5


def test_parts_that_cant_be_merged_meet_the_limit_and_are_freed(store):
    def work(worker, _):
        return worker.combine(add_up, [np.ones(2000)])[0][0]

    with pytest.raises(ps.LimitError, match=r"parts for add_up\(\).*worker.reduce.*maxStagedBytes"):
        store.run(None, work, 5)
    assert store.run(None, work, 4) == [4] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda worker: worker.all_reduce(np.ones(2000)) if worker.rank else worker.clock(), "wait for each other"),
        (lambda worker: worker.all_reduce(np.ones(2000 + worker.rank)), "different shapes"),
        (lambda worker: worker.reduce(summing(True)._replace(merge=lambda _: 1 / 0), np.ones(4000)), "ZeroDivision"),
        (lambda worker: worker.reduce(summing(worker.rank > 0), np.ones(2)), "while others were in"),
    ],
)
def test_a_reduction_that_goes_wrong_ends_the_run_at_once(store, call, message):
    with pytest.raises(ps.SparkPSError, match=message):
        store.run(None, lambda worker, _: call(worker), 3)


def test_all_reduce_keeps_its_bits_where_a_shard_must_merge(store):
    values = np.random.default_rng(0).standard_normal((20, 1000), np.float32)
    sums = store.run(None, lambda worker, _: worker.all_reduce(values[worker.rank]).tobytes(), 20)
    assert sums == [sum(values.astype(np.float64)).astype(np.float32).tobytes()] * 20


@pytest.mark.parametrize(
    "terms",
    [
        [np.float32([1]), np.float32([2**-24]), np.float32([2**-24]), np.float32([0])],
        [np.float16([6e4]), np.float16([6e4]), np.float16([-6e4]), np.int8([1])],
        [np.int64([2**62]), np.int64([2**62]), np.int64([1]), np.int64([-(2**62)])],
        [np.int64([2**53]), np.int64([1]), np.int64([1]), np.float32([0])],
        [np.bool_([True]), np.uint8([255]), np.int8([-3]), np.float16([0.5])],
    ],
    ids=["rounding", "a float overflows midway", "an integer overflows midway", "large integers", "mixed types"],
)
def test_merging_the_first_parts_of_all_reduce_changes_no_bit(terms):
    expected = checked_arithmetic.add_up(terms, "the sum")
    parts = [[(1,), term] for term in terms]
    while len(parts) > 1:
        parts[:2] = [ALL_REDUCE.merge(parts[:2])]
        summed = ALL_REDUCE.finish({}, parts)
        assert (summed.dtype, summed.tobytes()) == (expected.dtype, expected.tobytes())


def test_a_modules_function_goes_to_each_shard_once(monkeypatch):
    calls = []

    def combine(generation, rank, call, *arguments, real=protocol.combine):
        calls.append(call.packed is not None)
        return real(generation, rank, call, *arguments)

    monkeypatch.setattr(protocol, "combine", combine)
    with ps.ParameterStore(num_shards=2) as store:
        answers = store.run(None, lambda worker, _: [worker.combine(add_up, [7] * count) for count in (1, 2, 2)], 1)
    assert answers == [[[7], [7, 7], [7, 7]]]
    assert calls == [True, False, True, False, False]
