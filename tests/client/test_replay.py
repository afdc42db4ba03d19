"""A user's function after a loss: its pushes, worker state, metrics and residuals. Workers are threads."""

import itertools
import threading

import numpy as np
import pytest

import sparkps as ps
from sparkps.client import checkpoints
from sparkps.io.directory import Directory
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from tests.support.disturbances import Cut, Reads


def by_step(worker, batches, log):
    while worker.step < 10:
        log()
        yield


def by_batch(worker, batches, log):
    for _ in batches:
        log()
        yield


def by_count(worker, batches, log):
    for _ in range(10):
        log()
        yield


def from_step(worker, batches, log):
    for _ in range(worker.step, 10):
        log()
        yield


def resumed(worker, batches, log):
    worker.resume()
    yield from by_step(worker, batches, log)


@pytest.mark.parametrize("logs", [False, True])
@pytest.mark.parametrize("loop", [by_step, by_batch, by_count, from_step, resumed])
def test_every_loop_counts_once_whether_or_not_it_logs_its_step(loop, logs):
    cut = Cut(1, 6)
    metrics = ps.Metrics()
    metrics.aggregate("steps")
    metrics.distributed("numbers")

    def work(worker, batches):
        def log():
            if logs:
                print(worker.step, worker.recall(), worker.recall(0))

        log()
        for _ in loop(worker, batches, log):
            worker.table("own").push([1])
            direct.push([1])
            direct.push_async([1]).result()
            metrics.add("steps", 1)
            metrics.add("numbers", worker.step)
            cut(worker, worker.step)
            worker.clock()
        metrics.add("steps", 100)

    with ps.ParameterStore(num_shards=2 if logs else 1) as store:
        own = store.array("own", 1)
        direct = store.array("direct", 1)
        store.run(range(20), work, 2)
        assert (store.last_run.recoveries, store.last_run.resumed_at) == (1, 6)
        assert (own.sum(), direct.sum()) == (20, 40)
    assert metrics.get("steps")[0] == 220
    assert metrics.values("numbers") == [*range(10), *range(10)]


def with_momentum(cut, resumes, reads_table):
    """Return a function whose pushes depend on a value that it remembers."""

    def work(worker, batches):
        if resumes:
            worker.resume()
        velocity = worker.recall().get("velocity", 0.0)
        while worker.step < 8:
            velocity = velocity / 2 + 1 - (worker.table("w").pull(0) / 16 if reads_table else 0)
            worker.table("w").push([velocity])
            worker.remember(velocity=velocity)
            cut(worker, worker.step)
            worker.clock()
        cut(worker, "end")
        return velocity

    return work


def outcome(work, **options):
    with ps.ParameterStore() as store:
        table = store.array("w", 1, dtype="float64")
        return store.run(None, work, 2, **options), table.sum()


@pytest.mark.parametrize("moment", [5, "end"])
@pytest.mark.parametrize(("resumes", "reads_table"), [(True, True), (False, True), (False, False)])
def test_remembered_state_gives_the_undisturbed_result(resumes, reads_table, moment):
    undisturbed = outcome(with_momentum(Cut(1, None), resumes, reads_table))
    assert outcome(with_momentum(Cut(1, moment), resumes, reads_table)) == undisturbed


def descending(cut, loop, logs=False):
    """Return SGD that keeps its losses, which a replay can't compute again."""

    def work(worker, batches):
        def log():
            if logs:
                print(worker.step)

        log()
        table = worker.table("w")
        losses = worker.recall().get("losses", [])
        for _ in loop(worker, batches, log):
            error = float(table.pull(0)) - 3 - worker.rank
            losses.append(float(worker.all_reduce(error**2)))
            table.push([-error / 8])
            worker.remember(losses=losses)
            cut(worker, len(losses) - 1)
            worker.clock()
        cut(worker, "end")
        return losses

    return work


@pytest.mark.parametrize("moment", [1, 5, "end"])
@pytest.mark.parametrize("loop", [by_step, from_step])
def test_a_loop_on_the_step_goes_on_from_its_committed_losses(loop, moment):
    with ps.ParameterStore(num_shards=2) as store:
        table = store.array("w", 1, dtype="float64")
        losses = store.run(None, descending(Cut(1, moment), loop, logs=moment == 5), 2)
        assert (store.last_run.recoveries, store.last_run.resumed_at) == (1, 10 if moment == "end" else moment)
        assert (losses, table.sum()) == outcome(descending(Cut(1, None), loop))


@pytest.mark.parametrize("logs", [False, True])
def test_another_loop_whose_losses_a_replay_cannot_rebuild_starts_over_or_is_refused(tmp_path, logs):
    undisturbed = outcome(descending(Cut(1, None), by_count))
    assert outcome(descending(Cut(1, 5), by_count, logs), checkpoint_dir=tmp_path) == undisturbed
    with pytest.raises(ps.WorkerError, match=r"from step 5 .* another value of 'losses'.*worker.resume\(\)"):
        outcome(descending(Cut(1, 5), by_count, logs))


def test_a_loop_on_the_step_that_would_read_its_first_batches_again_is_refused():
    def without_skipping(worker, batches, log):
        while worker.step < 10:
            yield next(batches)

    rows = Reads([[[number] for number in range(10)]] * 2)
    with ps.ParameterStore() as store:
        store.array("w", 1)
        with pytest.raises(ps.WorkerError, match="another value of 'losses'"):
            store.run(rows, descending(Cut(1, 5), without_skipping), 2)


def until_it_converges(cut):
    def work(worker, batches):
        seen = None
        while worker.step < 8:
            pulled = worker.table("w").pull(0)
            if pulled == seen:
                break
            seen = pulled
            worker.table("w").push([1])
            cut(worker, worker.step)
            worker.clock()

    return work


def checking_its_pulls(cut):
    def work(worker, batches):
        while worker.step < 8:
            assert worker.table("w").pull(0) == 2 * worker.step
            worker.table("w").push([1])
            cut(worker, worker.step)
            worker.clock()

    return work


def recalling_at_its_end(cut):
    def work(worker, batches):
        for step in range(8):
            worker.remember(**{f"seen {step}": float(worker.table("w").pull(0))})
            worker.table("w").push([1])
            cut(worker, step)
            worker.clock()
        cut(worker, "end")
        return worker.recall()

    return work


@pytest.mark.parametrize("moment", [5, "end"])
@pytest.mark.parametrize("function", [until_it_converges, checking_its_pulls, recalling_at_its_end])
def test_the_newest_tables_that_a_replay_pulls_change_no_result(function, moment):
    assert outcome(function(Cut(1, moment))) == outcome(function(Cut(1, None)))


def test_an_error_in_a_replay_leaves_the_checkpoint_and_reaches_the_driver(tmp_path, monkeypatch):
    cut = Cut(0, 2)
    saved = threading.Event()
    broken = tmp_path / "broken"

    def eager(manager, run, steps, tick=CheckpointManager.tick):
        manager._schedule.is_due = lambda: True
        tick(manager, run, steps)
        if manager._saved_at == [2]:
            saved.set()

    def work(worker, batches):
        if broken.exists():
            raise OSError("for now")
        while worker.step < 4:
            if worker.step == 2 and saved.wait(30):
                broken.touch()
            cut(worker, worker.step)
            worker.clock()

    monkeypatch.setattr(CheckpointManager, "tick", eager)
    with ps.ParameterStore() as store, pytest.raises(ps.WorkerError, match="raised OSError: for now"):
        store.run(None, work, 1, checkpoint_dir=tmp_path / "runs")
    (home,) = (tmp_path / "runs").iterdir()
    assert checkpoints.latest(Directory(home)).resume_state[:3] == ([2], [0], [])


def test_resume_after_a_clock_is_refused():
    with pytest.raises(ps.ArgumentError, match="before the worker's first push or clock"):
        outcome(lambda worker, batches: (worker.clock(), worker.resume()))


def test_a_stragglers_dropped_step_leaves_no_worker_state_and_is_replayed_as_it_went():
    cut = Cut(0, 2)
    passed = threading.Event()

    def work(worker, batches):
        worker.recall()
        if worker.rank == 0:
            assert passed.wait(30)
        for turn in range(4 if worker.rank == 0 else 5):
            worker.table("w").push([worker.rank == 0])
            worker.remember(**{f"turn {turn}": 1})
            cut(worker, turn)
            worker.clock()
        passed.set()
        return sorted(worker.recall())

    (remembered, _), total = outcome(work, consistency=ps.BSP(backup=1))
    assert (remembered, total) == (["turn 1", "turn 2", "turn 3"], 3)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_small_residual_commits_with_the_step(keyed):
    def train(cut):
        def work(worker, batches):
            for _ in range(12):
                table = worker.table("w")
                keys = np.arange(16)[worker.step % 3 :]
                table.push(np.sin(keys) - table.pull(keys) / 4, keys)
                cut(worker, worker.step)
                worker.clock()

        with ps.ParameterStore() as store:
            codec = ps.codec.TwoBit(0.5)
            table = store.keyed("w", codec=codec) if keyed else store.array("w", 16, codec=codec)
            store.run(None, work, 2)
            return table.pull(np.arange(16)).tolist(), store.last_run.resumed_at

    assert train(Cut(1, 7)) == (train(Cut(1, None))[0], 7)


def test_a_second_pass_over_the_batches_is_an_error():
    def in_chunks(worker, batches):
        first = next(batches)
        rest = iter(batches)
        return [first, *iter(lambda: list(itertools.islice(rest, 2)), [])]

    with ps.ParameterStore() as store:
        assert store.run(range(4), in_chunks) == [[0, [1, 2], [3]]]
        assert store.run([], lambda worker, batches: [next(batches, None), *batches]) == [[None]]
        for call in (store.run, store.map_partitions):
            with pytest.raises(ps.ArgumentError, match="read only once"):
                call(range(4), lambda worker, batches: [list(batches), list(batches)])
