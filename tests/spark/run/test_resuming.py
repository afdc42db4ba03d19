"""Going on from a checkpoint, in a new application or after a lost shard. Workers are threads."""

import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.spark.data import fingerprints
from sparkps.spark.run import sizing
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from tests.support.disturbances import MARGIN, TRAINERS, Cut, X, by_step, count_exchanges, gradient
from tests.support.eager_checkpoints import Ended, checkpoint_eagerly
from tests.support.sparkless import fit


@pytest.fixture
def saved(monkeypatch):
    return checkpoint_eagerly(monkeypatch)


@pytest.mark.parametrize("name", ["trees", "lbfgs", "factors"])
def test_a_new_application_resumes_with_other_shards(saved, tmp_path, caplog, name):
    estimator, x, y = TRAINERS[name]
    if name == "factors":  # Random rounding depends on the number of shards.
        estimator = estimator.copy().setParams(gradientBits=None)
    calm = fit(estimator, x, y, workers=2, checkpoint_dir=tmp_path)[0].margins(x)
    step = 9 if name == "factors" else 3
    saved(step)
    with pytest.raises(Ended):
        fit(estimator, x, y, workers=2, shards=2, checkpoint_dir=tmp_path)
    for other, labels in ((estimator.copy().setSeed(1).setMaxIter(1), y), (estimator, y[::-1])):
        fit(other, x, labels, workers=2, checkpoint_dir=tmp_path)
    assert "resuming" not in caplog.text
    np.testing.assert_array_equal(
        fit(estimator, x, y, workers=2, shards=3, checkpoint_dir=tmp_path)[0].margins(x), calm
    )
    assert f"resuming at step {step} " in caplog.text
    assert not list(tmp_path.iterdir())


def test_the_loop_resumes_only_the_same_model_and_code(saved, tmp_path):
    def train(start=0.0, function=gradient):
        options = {"optimizer": ps.optim.Adam(0.1), "epochs": 2, "num_workers": 2, "checkpoint_dir": tmp_path}
        return ps.train((X, MARGIN), {"w": np.full(4, start)}, function, **options)

    calm = train()
    saved(6)
    with pytest.raises(Ended):
        train()
    assert train(start=1.0).summary.resumedAt == train(function=lambda *a: gradient(*a)).summary.resumedAt == 0
    resumed = train()
    assert resumed.summary.resumedAt == 6
    np.testing.assert_equal((resumed.model, resumed.history), (calm.model, calm.history))


def test_a_run_resumes_only_with_the_same_keys_and_gives_the_rows_of_its_earlier_steps(saved, tmp_path):
    def work(worker, batches):
        worker.resume()
        while worker.step < 5:
            yield {"step": [worker.step]}
            worker.clock()

    def run(column):
        options = {"partition_by": column, "schema": pa.schema([("step", pa.int64())]), "checkpoint_dir": tmp_path}
        with ps.ParameterStore() as store:
            rows = store.run(pa.table({"a": [1], "b": [1]}), work, **options)
            return store.last_run.resumed_at, rows["step"].to_pylist()

    saved(3)
    with pytest.raises(Ended):
        run("a")
    assert run("b") == (0, [0, 1, 2, 3, 4])
    assert run("a") == (3, [0, 1, 2, 3, 4])


def test_a_lost_shard_is_restored(saved, tmp_path, monkeypatch):
    exchanges = count_exchanges(monkeypatch)
    with ps.ParameterStore(num_shards=2, processes=True) as store:
        table = store.array("n", 3, dtype="int64")
        table.push([100] * 3)
        exchanges.cuts = [18]
        exchanges.strike = lambda: store._shards.hosts.processes[1].kill()
        assert store.run(None, by_step, 2, checkpoint_dir=tmp_path) == [0, 1]
        assert table.pull().tolist() == [112] * 3
        assert (store.last_run.recoveries, store.last_run.resumed_at) == (1, 3)
        exchanges.count = 0
        exchanges.cuts = [5]
        with pytest.raises(ps.UnreachableError, match=r"shard was lost.*shard 1.*checkpoint_dir"):
            store.run(None, by_step, 2)


def test_a_run_outlasts_a_full_disk(saved, tmp_path, monkeypatch, caplog):
    def fill_the_disk(worker, batches):
        monkeypatch.setattr("os.fsync", lambda descriptor: open("/dev/full", "wb", buffering=0).write(b"x"))  # noqa: SIM115
        return by_step(worker, batches)

    monkeypatch.setattr(fingerprints, "of_value", lambda value: "same")
    with ps.ParameterStore() as store:
        table = store.array("n", 3, dtype="int64")
        store.run(None, fill_the_disk, 2, checkpoint_dir=tmp_path)
        assert table.sum() == 36
    assert "without a new checkpoint" in caplog.text
    assert "No space left" in caplog.text


def test_handles_outlive_a_resumed_run_that_loses_a_shard(saved, tmp_path, monkeypatch):
    def application(lose):
        with ps.ParameterStore(num_shards=2, processes=True) as store:
            table = store.array("n", 3, dtype="int64")
            begin = CheckpointManager.begin
            if lose:

                def begin_and_lose(*arguments):
                    state = begin(*arguments)
                    store._shards.hosts.processes[1].kill()
                    return state

                monkeypatch.setattr(CheckpointManager, "begin", begin_and_lose)
            store.run(None, by_step, 2, checkpoint_dir=tmp_path.as_uri())
            return table.pull().tolist(), store.last_run.recoveries, store.last_run.resumed_at

    saved(3)
    with pytest.raises(Ended):
        application(lose=False)
    assert application(lose=True) == ([12] * 3, 1, 3)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_large_residual_is_saved_with_checkpoints_or_else_the_fit_starts_over(tmp_path, monkeypatch, checkpointed):
    x = np.random.default_rng(0).standard_normal((64, 2000))
    cut = Cut(1, "once")
    progressed = threading.Event()

    def eager(manager, run, steps, tick=CheckpointManager.tick):
        manager._schedule.is_due = lambda: True
        tick(manager, run, steps)
        if any(manager._saved_at):
            progressed.set()

    def clock(worker, *pulls, real=ps.Worker.clock):
        if checkpointed and not progressed.is_set():
            time.sleep(0.05)
        if worker.step == 36:
            cut(worker, "once")
        return real(worker, *pulls)

    def train(**options):
        options |= {"codec": ps.codec.TwoBit(0.05), "batch_size": 8, "epochs": 10, "num_workers": 2}
        return ps.train((x, x[:, 0]), {"w": np.zeros(2000)}, gradient, optimizer=ps.optim.SGD(0.001), **options)

    calm = train()
    monkeypatch.setattr(CheckpointManager, "tick", eager)
    monkeypatch.setattr(ps.Worker, "clock", clock)
    disturbed = train(checkpoint_dir=tmp_path if checkpointed else None)
    assert (disturbed.summary.recoveries, disturbed.summary.resumedAt > 0) == (1, checkpointed)
    np.testing.assert_equal(disturbed.model, calm.model)


def test_another_versions_checkpoint_is_named_and_left_alone(saved, tmp_path, monkeypatch, caplog):
    def application():
        with ps.ParameterStore() as store:
            store.array("n", 3, dtype="int64")
            store.run(None, by_step, 2, checkpoint_dir=tmp_path)
            return store.last_run.resumed_at

    saved(3)
    with pytest.raises(Ended):
        application()
    files = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("sparkps.source.HASH", "newer")
    assert application() == 0
    assert f"starting afresh; another version of sparkps wrote {files[0]}" in caplog.text
    assert sorted(tmp_path.rglob("*")) == files


def test_bad_rows_leave_no_folder_behind(tmp_path):
    with pytest.raises(ps.DataError):
        fit(TRAINERS["lbfgs"][0], X, np.full(len(X), np.inf), checkpoint_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_resumed_default_takes_the_number_of_workers_that_it_had(spark, tmp_path, monkeypatch):
    rows = spark.range(400, numPartitions=1).selectExpr("sin(id) features", "2 * sin(id) label")

    def train(chosen, folder):
        def gradient(model, x, y):
            time.sleep(0.01)
            return {"w": np.mean(x * (x * model["w"] - y))}

        monkeypatch.setattr(sizing, "_enough_workers", lambda *_: chosen)
        return ps.train(rows, {"w": 0.0}, gradient, batch_size=2, epochs=2, checkpoint_dir=folder)

    def end(manager, snapshot, finish=CheckpointManager.finish_for_workers):
        finish(manager, snapshot)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "finish_for_workers", end)
        with pytest.raises(KeyboardInterrupt):
            train(2, tmp_path)
    resumed = train(3, tmp_path)
    assert (resumed.summary.numWorkers, resumed.summary.resumedAt > 0) == (2, True)
    assert resumed.model == train(2, None).model
    assert train(3, tmp_path).summary.numWorkers == 3
