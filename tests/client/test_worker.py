"""Runs whose workers are threads, on shards that are called directly and on shards in other processes."""

import contextlib
import queue
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.store.monitor import Monitor
from tests.support.disturbances import Cut


@pytest.fixture(scope="module", params=[(1, False), (3, False), (2, True)], ids=str)
def running(request):
    shards, processes = request.param
    with ps.ParameterStore(num_shards=shards, processes=processes, settings={"timeout": "60s"}) as store:
        yield store


@pytest.fixture
def store(running):
    yield running
    for name in list(running._tables):
        running.drop(name)
    assert not any(shard._staging.bytes for shard in running._shards.hosts.local)


def test_a_bsp_pull_sees_exactly_the_pushes_of_earlier_steps(store):
    """This is the scenario of Multiverso's test of its array table."""
    delta = np.arange(1, 501)
    store.array("a", 500, dtype="int64")

    def work(worker, _):
        table = worker.table("a")
        for i in range(1, 31):
            for _ in range(3):
                table.push(delta)
            np.testing.assert_array_equal(table.pull(), 3 * (i - 1) * worker.size * delta)
            worker.clock()
            np.testing.assert_array_equal(table.pull(), 3 * i * worker.size * delta)
        return worker.rank, worker.step

    assert store.run(None, work, 4) == [(rank, 30) for rank in range(4)]


def test_a_finished_worker_holds_no_one_back(store):
    table = store.array("a", 3)

    def work(worker, _):
        sums = []
        for _ in range(2 * worker.rank):
            sums.append(worker.all_reduce(1))
            worker.table("a").push(np.ones(3))
            worker.clock()
        worker.table("a").push(np.ones(3))  # left to commit as a last step, while others are in all_reduce
        return sums

    assert store.run(None, work, 3) == [[], [2, 2], [2, 2, 1, 1]]
    assert table.pull().tolist() == [9] * 3


def test_bsp_sums_in_rank_order_whatever_the_timing(store):
    table = store.array("a", 3, dtype="float64", optimizer=ps.optim.SGD(1))
    terms = [1e17, 1.0, -1e17, 2.0]

    def work(worker, _):
        time.sleep(0.01 * (worker.size - worker.rank))
        worker.table("a").push(np.full(3, terms[worker.rank]))
        return worker.clock((worker.table("a"), None), (worker.table("a"), [2]))

    assert [[part.tolist() for part in pulls] for pulls in store.run(None, work, 4)] == [[[-2] * 3, [-2]]] * 4
    assert table.stats()["updates"] == 1


@pytest.mark.parametrize("rows", [10, 1_500_000], ids=["held", "staged early"])
def test_a_worker_may_reuse_its_array_before_the_clock(store, rows):
    table = store.array("a", rows)

    def work(worker, _):
        values = np.empty(rows, np.float32)
        for value in (1, 2, 4):
            values[:] = value
            if value == 2:
                worker.table("a").push_async(values)
            else:
                worker.table("a").push(values)
        values[:] = 100
        assert worker.table("a").sum() == 0

    store.run(None, work, 2)
    assert (table.pull() == 14).all()


def test_ssp_keeps_its_bound_and_uses_it(store):
    table = store.matrix("steps", 6, 3, dtype="int32")
    ahead = threading.Event()

    def work(worker, _):
        mine = np.tile(np.eye(3, dtype=int)[worker.rank], (6, 1))
        assert worker.rank or ahead.wait(30)
        for step in range(20):
            seen = worker.table("steps").pull()
            assert seen.min() >= step - 2
            assert (seen[:, worker.rank] == step).all()
            if step == 2:
                ahead.set()
            worker.table("steps").push(mine)
            worker.clock()
            if worker.rank == 0:
                time.sleep(0.002)

    store.run(None, work, 3, ps.SSP(2))
    assert (table.pull() == 20).all()


@pytest.mark.parametrize(("consistency", "dropped"), [(ps.ASP(), 0), (ps.BSP(backup=1), 1)], ids=repr)
def test_others_pass_a_straggler(store, consistency, dropped):
    table = store.array("a", 3)
    passed = threading.Barrier(3)

    def work(worker, _):
        if worker.rank == 0:
            passed.wait(30)
        for _ in range(5 if worker.rank else 1):
            worker.table("a").push([1], [worker.rank])
            worker.clock()
        if worker.rank:
            passed.wait(30)
        return worker.step

    assert store.run(None, work, 3, consistency) == [5 if dropped else 1, 5, 5]
    assert store.last_run.dropped == [dropped, 0, 0]
    assert table.pull().tolist() == [1 - dropped, 5, 5]


@pytest.mark.parametrize("values", [np.int32(3), np.ones((2, 0)), np.arange(60_000, dtype="f4").reshape(3, -1).T])
def test_all_reduce_sums_arrays_of_any_shape_and_layout(store, values):
    for total in store.run(None, lambda worker, _: worker.all_reduce(values * (worker.rank + 1)), 3):
        np.testing.assert_array_equal(total, 6 * values)


def running_total(memory, parts):
    memory["total"] = total = memory.get("total", parts[0]["x"])
    total += parts[1]["x"]
    return {"total": total, "ranks": [part["rank"] for part in parts]}


def test_combine_keeps_memory_and_shares_no_array_with_workers(store):
    def work(worker, _):
        x = np.ones(50_000, np.int64)
        for call in range(3):
            for answer in worker.combine(running_total, [{"x": x, "rank": worker.rank}] * worker.num_shards):
                assert answer["ranks"] == [0, 1]
                assert (answer["total"] == 2 + call).all()
                answer["total"][:] = -1
        assert (x == 1).all()

    store.run(None, work, 2)


def test_persistent_state_outlasts_a_recovery_and_the_rest_of_memory_does_not(store):
    cut = Cut(1, "once")

    def count_calls(memory, parts):
        memory["calls"] = memory.get("calls", 0) + 1
        memory.persistent.setdefault("keys", np.zeros(1, np.int64))
        memory.persistent["calls"] = memory.persistent.get("calls", np.zeros(1)) + 1
        return [memory["calls"], int(memory.persistent["calls"][0])]

    def work(worker, _):
        (counts,) = worker.combine(count_calls, [None])
        cut(worker, "once")
        return counts

    assert store.run(None, work, 2) == [[1, 2]] * 2


def test_a_worker_that_polls_learns_that_another_has_failed(store):
    errors = queue.Queue()
    polling = threading.Event()

    def work(worker, _):
        if worker.rank == 0:
            assert polling.wait(30)
            raise KeyError("mine")
        worker.raise_if_run_ended()
        polling.set()
        try:
            while True:
                worker.raise_if_run_ended()
                time.sleep(0.01)
        except ps.WorkerError as error:
            errors.put(str(error))

    with pytest.raises(ps.WorkerError, match="mine"):
        store.run(None, work, 2)
    assert errors.get(timeout=30) == "this worker's run has ended"


def test_by_rank_answers_each_unfinished_worker_with_its_own(store):
    def offsets(memory, parts):
        return ps.ByRank(np.arange(sum(parts[:index]), sum(parts[: index + 1])) for index in range(len(parts)))

    def work(worker, _):
        return worker.combine(offsets, [worker.rank + 1])[0].tolist() if worker.rank != 1 else None

    assert store.run(None, work, 4) == [[0], None, [1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(ps.ArgumentError, match="1 answers for 2 workers"):
        store.run(None, lambda worker, _: worker.combine(lambda memory, parts: ps.ByRank([0]), [1]), 2)


@pytest.mark.parametrize("processes", [False, True])
def test_workers_declare_a_keyed_table_once(processes):
    def work(worker, _):
        width = int(worker.all_reduce(1))
        table = worker.keyed("e", width, dtype="int64")
        table.push(np.ones((2, width), np.int64), [-1, worker.rank])
        worker.clock()
        return table.pull([-1, 2, 9]).tolist()

    with ps.ParameterStore(num_shards=2, processes=processes) as store:
        for runs in (1, 2):  # The second run finds the table as the first left it.
            assert store.run(None, work, 3) == [[[3 * runs] * 3, [runs] * 3, [0] * 3]] * 3
        with pytest.raises(ps.ArgumentError, match=r"keyed needs store\.run"):
            store.map_partitions(None, lambda worker, _: worker.keyed("f"))


def test_combine_sends_a_closure_as_it_stands(store):
    def work(worker, _):
        state = []
        answers = []

        def length(memory, parts):
            return len(state)

        for _ in range(2):
            state.append(0)
            answers += worker.combine(length, [None])
        return answers

    assert store.run(None, work, 2) == [[1, 2]] * 2


def test_combine_runs_the_lowest_ranks_closure_whoever_comes_last(store):
    def work(worker, _):
        answers = []
        rank = worker.rank
        for last in range(worker.size):
            if rank == last:
                time.sleep(0.02)
            answers += worker.combine(lambda memory, parts: rank, [None])
        return answers

    assert store.run(None, work, 3) == [[0, 0, 0]] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda worker: worker.all_reduce(np.ones(worker.rank + 1)), "different shapes"),
        (lambda worker: worker.all_reduce(1) if worker.rank else worker.clock(), "wait for each other"),
        (lambda worker: worker.all_reduce(1) if worker.rank else worker.combine(max, [1]), "while others were in"),
        (lambda worker: worker.combine(lambda memory, parts: 1 / 0, [1]), "ZeroDivisionError on a shard"),
        (lambda worker: worker.combine(lambda memory, parts: {1}, [1]), "can't travel"),
    ],
)
def test_collectives_that_go_wrong_end_the_run_at_once(store, call, message):
    with pytest.raises(ps.SparkPSError, match=message):
        store.run(None, lambda worker, _: call(worker), 2)


def test_the_first_error_is_raised_and_its_step_never_counts(store):
    table = store.array("a", 3)

    def work(worker, _):
        while True:
            worker.table("a").push(np.ones(3))
            if (worker.rank, worker.step) == (1, 2):
                raise KeyError("mine")
            worker.clock()

    with pytest.raises(ps.WorkerError, match="worker 1, in step 2, raised KeyError: 'mine'"):
        store.run(None, work, 3)
    assert table.pull().tolist() == [6] * 3


def test_server_functions_commit_with_the_step(store):
    a = store.array("a", 3, init=8)
    b = store.array("b", 3)

    def work(worker, _):
        worker.table("b").fill(2)
        worker.table("a").divide(worker.table("b"))
        worker.table("a").push(np.ones(3))
        return worker.table("a").sum()

    assert store.run(None, work) == [24]
    assert (a.sum(), b.sum()) == (15, 6)


def test_a_failing_function_behind_a_push_is_refused_and_the_store_lives(store):
    a = store.array("a", 3)
    store.array("b", 3)

    def work(worker, _):
        worker.table("a").push(np.ones(3))
        worker.table("b").update(lambda values: 1 / 0)
        with contextlib.suppress(ps.ArgumentError):
            worker.clock()
        try:
            worker.clock()
        except ps.SparkPSError as error:
            later.append(str(error))

    later = []
    with pytest.raises(ps.SparkPSError, match="ZeroDivisionError"):
        store.run(None, work)
    assert "an earlier step failed: the server function raised ZeroDivisionError" in later[0]
    assert a.sum() == 0


def test_data_without_a_session_is_divided_among_the_workers(store):
    table = store.array("a", 1, dtype="int64")

    def add(worker, batches):
        for batch in batches:
            worker.table("a").push(batch["x"].to_numpy().sum(), 0)

    store.map_partitions(pa.table({"x": range(101)}), add)
    assert table.pull(0) == 5050
    assert store.run(range(5), lambda _, items: list(items), 2) == [[0, 1], [2, 3, 4]]


def test_a_step_does_not_commit_without_its_failed_background_push():
    def work(worker, _):
        worker.table("a").push([1], [0])
        worker.table("a").push_async(np.ones(10_000))

    with ps.ParameterStore(settings={"maxMessageBytes": "20k"}) as store:
        table = store.array("a", 10_000)
        with pytest.raises(ps.LimitError, match="an earlier push_async failed"):
            store.run(None, work)
        assert table.sum() == 0


def test_a_worker_that_hangs_is_named_and_shut_out():
    release = threading.Event()
    tried = threading.Event()

    def work(worker, _):
        worker.clock()
        worker.table("a").push([1])
        try:
            assert worker.rank == 0 or release.wait(30)
            worker.clock()
        finally:
            if worker.rank:
                tried.set()

    with ps.ParameterStore(settings={"timeout": "300ms"}) as store:
        table = store.array("a", 1)
        with pytest.raises(ps.DeadlineError, match=r"spark.sparkps.timeout.*worker 1 \(ended step 0\)"):
            store.run(None, work, 2)
        release.set()
        assert tried.wait(30)
        assert table.sum() == 0


def test_a_step_that_releases_no_one_wakes_no_one(monkeypatch):
    wakings = []
    real_notify_all = Monitor.notify_all
    monkeypatch.setattr(Monitor, "notify_all", lambda monitor: (wakings.append(1), real_notify_all(monitor)))
    counted = threading.Event()

    def work(worker, _):
        if worker.rank:
            return counted.wait(30)
        before = len(wakings)
        for _ in range(5):
            worker.clock()
        woken = len(wakings) - before
        counted.set()
        return woken

    with ps.ParameterStore() as store:
        assert store.run(None, work, 2, consistency=ps.SSP(5)) == [0, True]
