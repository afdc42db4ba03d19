"""A run gives with shards in the workers what it gives with a shard on the driver. Workers are threads, on sockets."""

import pickle

import numpy as np
import pytest

import sparkps as ps
from tests.net.test_tls import identity

SIZES = [1, 2, 7, 18]  # one stage, uneven groups, and three stages


def on_both(declare, work, workers):
    """Return the workers' results and all tables, with the shards on the driver and then in the workers."""
    found = []
    for placement in ("driver", "workers"):
        with ps.ParameterStore(placement=placement) as store:
            declare(store)
            results = store.run(None, work, workers)
            tables = {name: store.table(name) for name in store.table_names()}
            rows = {name: each.items() if each.shape[0] is None else each.pull() for name, each in tables.items()}
            stats = {name: (each.stats()["updates"], each.stats().get("unadmitted")) for name, each in tables.items()}
            found.append([results, rows, stats])
    return found


def assert_same(first, second, rtol=0.0):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), [second[name] for name in first]
    if isinstance(first, list | tuple):
        for one, other in zip(first, second, strict=True):
            assert_same(one, other, rtol)
    elif isinstance(first, np.ndarray):
        np.testing.assert_allclose(first, second, rtol=rtol, atol=rtol, strict=True)
    else:
        assert first == second


@pytest.mark.parametrize("workers", SIZES)
def test_pushes_and_pulls_of_every_kind(workers):
    def declare(store):
        store.array("dense", 11, init=np.arange(11), optimizer=ps.optim.Adam(0.1))
        store.matrix("rows", 40, 20, init=ps.init.Normal(seed=1), optimizer=ps.optim.SGD(0.1, momentum=0.5, lazy=False))
        store.array("counts", 3, dtype="int64")
        store.keyed("keyed", 2, optimizer=ps.optim.AdaGrad(0.1), init=0.5).push([[1.0, 2.0]], [-3])
        store.keyed("admitted", admit_after=3, max_age=2)

    def work(worker, batches):
        draw = np.random.default_rng(worker.rank)
        dense, rows, counts, keyed, admitted = map(worker.table, ["dense", "rows", "counts", "keyed", "admitted"])
        seen = []
        for step in range(4):
            keys = draw.integers(-20, 20, 9)
            if (worker.rank + step) % 3 == 0:
                rows.scale(0.5)
                rows.push(np.eye(40, 20))  # It travels as positions and values.
            dense.push(draw.normal(size=11))
            dense.push([1.0, 2.0], [3, 3])
            rows.push(draw.normal(size=(9, 20)), keys + 20)
            counts.push([2**55, 1], [0, worker.rank % 3])
            keyed.push(draw.normal(size=(9, 2)), keys)
            admitted.push(np.ones(9), keys)
            pulls = [(dense, None), (keyed, keys.reshape(3, 3)), (rows, 5), (counts, None), (keyed, [])]
            seen.append(worker.clock(*pulls[worker.rank % 3 :]))
            seen.append([keyed.lookup([-3, 99]), dense.pull(), *worker.pull((rows, keys + 20))])
        return seen

    assert_same(*on_both(declare, work, workers), rtol=0 if workers <= 4 else 1e-4)


@pytest.mark.parametrize("workers", SIZES)
def test_resolved_keys_give_what_keys_do(workers):
    def declare(store):
        store.keyed("w", 3, optimizer=ps.optim.AdaGrad(0.1), init=ps.init.Normal(seed=2))
        store.keyed("sums", dtype="float64")
        store.keyed("coasting", optimizer=ps.optim.SGD(0.1, momentum=0.5, lazy=False))

    def work(worker, batches):
        draw = np.random.default_rng(worker.rank)
        table, sums, coasting = map(worker.table, ["w", "sums", "coasting"])
        lists = [worker.resolve(table, draw.integers(0, 60, size)) for size in (25, worker.rank % 2, 10)]
        seen = []
        for step in range(6):
            keys = lists[step % 3]
            table.push(draw.normal(size=(len(keys), 3)), keys)
            if step == 3:
                table.push([[1.0, 2.0, 3.0]], [7])
            sums.push(draw.normal(size=len(keys)), keys)
            coasting.push(draw.normal(size=len(keys)), keys)
            seen.append(worker.clock((table, lists[(step + 1) % 3]), (sums, keys)))
        return seen

    assert_same(*on_both(declare, work, workers), rtol=1e-6 if workers <= 4 else 1e-4)


@pytest.mark.parametrize("workers", SIZES)
def test_a_step_refreshes_mirrors_and_asks_no_shard(workers):
    def work(worker, batches):
        draw = np.random.default_rng(worker.rank)
        table = worker.table("rows")
        mirror = table.mirror()
        seen = []
        for step in range(5):
            table.push(np.ones((2, 3)), draw.integers(0, 400, 2))
            if step < 2 and worker.rank % 3 == 1:  # This mirror falls behind the others.
                worker.clock()
            else:
                seen.append(worker.clock((table, mirror))[0].copy())
        asked = worker._session.client.traffic()
        assert asked == (0, 0) or worker.num_shards == 1
        assert 0 < len(mirror.changed) <= 2 * workers
        np.testing.assert_array_equal(mirror.values, table.pull())
        return seen

    assert_same(*on_both(lambda store: store.matrix("rows", 400, 3), work, workers))


def test_a_step_refuses_the_mirror_of_another_table():
    with ps.ParameterStore(placement="workers") as store:
        store.array("a", 3)
        store.array("b", 2)
        with pytest.raises(ps.ArgumentError, match="only beside its own table"):
            store.run(None, lambda worker, _: worker.clock((worker.table("a"), worker.table("b").mirror())), 2)


def column_sums(memory, sums, argument):
    return sums.sum(axis=0)


def one_row(memory, argument):
    return np.ones((1, 1))


@pytest.mark.parametrize("placement", ["driver", "workers"])
@pytest.mark.parametrize(
    "call",
    [
        lambda route, rank: route.send(column_sums, np.ones((2, 1))),
        lambda route, rank: route.send(column_sums, np.ones((50, 1 + rank))),
        lambda route, rank: route.fetch(one_row),
    ],
)
def test_a_route_refuses_rows_of_the_wrong_shape(placement, call):
    with ps.ParameterStore(placement=placement) as store, pytest.raises(ps.ArgumentError, match="one row for each key"):
        store.run(None, lambda worker, _: call(worker.route(np.arange(50)), worker.rank), 2)


def bytes_a_step(resolves):
    def work(worker, batches):
        table = worker.keyed("w")
        keys = np.arange(20_000) + 2**40
        keys = worker.resolve(table, keys) if resolves else keys
        for _ in range(50):
            table.push(np.ones(20_000), keys)
            (rows,) = worker.clock((table, keys))
        return rows.min(), rows.max()

    with ps.ParameterStore(placement="workers") as store:
        assert store.run(None, work, 2) == [(100, 100)] * 2
        return store.last_run.outcomes[0].counts["bytes sent"] / 50


def test_resolved_keys_travel_once():
    values = 20_000 * 4  # half of them out, and the other half back
    assert bytes_a_step(resolves=True) < 1.05 * values
    assert bytes_a_step(resolves=False) > 2.9 * values


@pytest.mark.parametrize("workers", SIZES)
def test_collectives_and_steps_go_on_as_workers_leave(workers):
    def offsets(memory, counts):
        memory["calls"] = memory.get("calls", 0) + 1
        return ps.ByRank([int(start), memory["calls"]] for start in np.cumsum([0, *counts[:-1]]))

    def work(worker, batches):
        seen = []
        for step in range(3 - worker.rank % 4):
            seen.append(worker.all_reduce(np.full(20_000, worker.rank))[::5000])
            seen.append(worker.combine(offsets, [worker.rank + 1]))
            worker.keyed(f"table {step}", dtype="int64").push([1], [worker.rank])
            worker.remember(step=step)
            worker.clock()
            seen.append([worker.recall(), worker.recall(0)])
        worker.table("last").push([1], [worker.rank % 2])
        return seen

    assert_same(*on_both(lambda store: store.array("last", 2, dtype="int64"), work, workers))


def test_a_reduction_may_merge_in_place_though_its_round_starts_again():
    def merge(pieces):
        for piece in pieces[1:]:
            pieces[0] += piece
        return pieces[0]

    reduction = ps.Reduction(
        lambda value, bounds: [value] + [None] * (len(bounds) - 2), merge, lambda _, pieces: merge(pieces), sum
    )

    def work(worker, batches):
        return None if worker.rank == 7 else worker.reduce(reduction, np.ones(1)).tolist()

    with ps.ParameterStore(placement="workers") as store:
        assert store.run(None, work, 8) == [[7.0]] * 7 + [None]


def test_workers_may_push_integers_and_floats_to_the_same_resolved_keys():
    def work(worker, batches):
        keys = worker.resolve(worker.table("t"), np.arange(worker.rank))
        worker.table("t").push([1] * len(keys), keys)

    with ps.ParameterStore(placement="workers") as store:
        table = store.keyed("t")
        store.run(None, work, 3)
        assert table.pull([0, 1]).tolist() == [2, 1]


def test_tables_that_the_driver_cannot_hold_twice_are_refused_before_the_run():
    with ps.ParameterStore(placement="workers", settings={"maxTableBytes": "1m"}) as store:
        table = store.array("t", 200_000, init=1)
        with pytest.raises(ps.LimitError, match="maxTableBytes"):
            store.run(None, lambda worker, batches: pytest.fail("it ran"), 2)
        assert table.sum() == 200_000


def test_a_worker_recalls_what_another_has_committed():
    def work(worker, batches):
        worker.remember(value=worker.rank)
        before = worker.recall((worker.rank + 1) % 5)
        worker.clock()
        return before, worker.recall((worker.rank + 1) % 5)

    with ps.ParameterStore(placement="workers") as store:
        assert store.run(None, work, 5) == [({}, {"value": (rank + 1) % 5}) for rank in range(5)]


@pytest.mark.parametrize("codec", [ps.codec.TwoBit(0.5), ps.codec.BFloat16(), ps.codec.Quantize(8)], ids=repr)
def test_a_codec_carries_the_first_stage(codec):
    def work(worker, batches):
        keys = worker.resolve(worker.table("keyed"), np.arange(30))
        for _ in range(4):
            worker.table("dense").push(np.full(30, 0.25))
            worker.table("keyed").push(np.full(30, 0.25), keys)
            worker.clock()

    with ps.ParameterStore(placement="workers") as store:
        dense = store.array("dense", 30, codec=codec)
        keyed = store.keyed("keyed", codec=codec)
        store.run(None, work, 7)
        np.testing.assert_allclose([dense.pull(), keyed.pull(range(30))], 7, rtol=1e-6)


@pytest.mark.parametrize("workers", [2, 7])
@pytest.mark.parametrize(
    ("options", "value", "resolves", "error"),
    [
        ({"dtype": "int32"}, 2**30, False, "overflow table"),
        ({}, 2**23 + 1, False, "would round"),
        ({}, 3e38, False, "overflow table"),
        ({}, 3e38, True, "overflow table"),
        ({"optimizer": ps.optim.SGD(1e30)}, 1e30, True, "diverged"),
    ],
)
def test_a_step_that_does_not_fit_changes_no_table(workers, options, value, resolves, error):
    def work(worker, batches):
        table = worker.table("t")
        keys = worker.resolve(table, np.array([1])) if resolves else [1]
        worker.table("other").push(np.ones(8))
        table.push([value], keys)
        table.push([1], [1]) if isinstance(value, int) else None
        worker.clock()

    with ps.ParameterStore(placement="workers") as store:
        table = store.keyed("t", **options)
        other = store.array("other", 8)
        table.push([1], [1]) if isinstance(value, int) else None
        before = table.lookup([1])
        with pytest.raises(ps.SparkPSError, match=error):
            store.run(None, work, workers)
        assert table.lookup([1]) == before
        assert not other.pull().any()


def test_calls_that_do_not_match_are_refused():
    def work(worker, batches):
        worker.clock() if worker.rank == 4 else worker.all_reduce(1)

    with ps.ParameterStore(placement="workers") as store:
        with pytest.raises(ps.ArgumentError, match=r"calls don't match: all_reduce\(\), clock\(\)"):
            store.run(None, work, 6)
        with pytest.raises(ps.ArgumentError, match="needs BSP without backups"):
            store.run(None, work, 2, ps.SSP(1))


def test_other_handles_are_refused_while_the_workers_have_the_tables():
    with ps.ParameterStore(placement="workers") as store:
        table = store.array("t", 2)
        with pytest.raises(ps.ArgumentError, match="is with the workers until their run ends"):
            store.run(None, lambda worker, batches: table.push([1, 1]), 2)
        with pytest.raises(ps.ArgumentError, match="works only in that worker"):
            store.run(None, lambda worker, batches: pickle.loads(pickle.dumps(worker.table("t"))).push([1, 1]), 2)
        table.push([1, 2])
        store.map_partitions([1], lambda worker, rows: worker.table("t").push([sum(rows)] * 2))
        assert table.pull().tolist() == [2, 3]


def test_the_parts_of_a_collective_are_bounded():
    with ps.ParameterStore(placement="workers", settings={"maxStagedBytes": "1m"}) as store:
        assert store.run(None, lambda worker, batches: worker.all_reduce(np.ones(50_000))[0], 9) == [9] * 9
        with pytest.raises(ps.LimitError, match="maxStagedBytes"):
            store.run(None, lambda worker, batches: worker.combine(lambda memory, parts: 0, [np.ones(50_000)]), 9)


@pytest.mark.parametrize("tls", [False, True])
def test_messages_that_fill_the_sockets_cross(tls, tmp_path):
    def work(worker, batches):
        worker.table("t").push(np.full(6_000_000, worker.rank + 1.0, np.float32))
        (values,) = worker.clock((worker.table("t"), None))
        return values.min(), values.max()

    with ps.ParameterStore(placement="workers", settings=identity(tmp_path) if tls else {}) as store:
        store.array("t", 6_000_000)
        assert store.run(None, work, 3) == [(6, 6)] * 3
