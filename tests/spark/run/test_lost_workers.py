"""Every trainer, and users' own functions, when a worker is cut off or hangs. Workers are threads."""

import itertools
import socket
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.errors import LostError
from sparkps.learn.trainer import Resources
from sparkps.ml import GBTClassifier, Word2Vec
from sparkps.spark.run import runs
from sparkps.store.shard import Shard
from tests.support import ratings
from tests.support.disturbances import MARGIN, RAW, TRAINERS, X, Y, by_step, count_exchanges, everywhere, gradient
from tests.support.sparkless import fit


@pytest.fixture
def exchanges(monkeypatch):
    return count_exchanges(monkeypatch)


@pytest.mark.parametrize("name", TRAINERS)
def test_trainers_go_on_bit_for_bit(exchanges, name):
    estimator, x, y = TRAINERS[name]

    def work():
        predictor, history = fit(estimator, x, y, workers=2, shards=1 + len(name) % 2)
        return predictor.margins(x), history

    calm, *disturbed = everywhere(exchanges, work, 3 if name in ("adamW", "chosen penalty") else 12)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


def test_trees_stop_early_at_the_same_round(exchanges):
    estimator = GBTClassifier(stepSize=0.8, earlyStoppingRounds=2)
    held = np.arange(len(Y)) % 3 == 0
    calm, *disturbed = everywhere(exchanges, lambda: fit(estimator, X, Y, validation=held, workers=2)[1], 4)
    assert len(calm["loss"]) < 20
    assert disturbed == [calm] * len(disturbed)


def test_trees_that_continue_from_a_model_go_on_bit_for_bit(exchanges):
    first, _ = fit(GBTClassifier(maxIter=2), RAW[:400].drop(columns="d"), Y[:400])
    estimator = GBTClassifier(maxIter=4, initialModel=GBTClassifier.model_class.from_predictor(first, "first"))
    rows = RAW[400:], Y[400:]
    calm, *disturbed = everywhere(exchanges, lambda: fit(estimator, *rows, workers=2)[0].margins(RAW), 3)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


def test_word_vectors_go_on_bit_for_bit(exchanges):
    words = np.random.default_rng(0).integers(30, size=(200, 6)).astype(str).tolist()
    trainer = Word2Vec(inputCol="words", vectorSize=8, maxIter=2)._trainer()

    def work():
        with ps.ParameterStore() as store:
            trainer.start(store, Resources())
            model, history = trainer.collect(store, store.run(pa.table({"words": words}), trainer, 2))
        return model.vectors, history

    calm, *disturbed = everywhere(exchanges, work, 6)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


def test_als_goes_on_bit_for_bit(exchanges):
    rated = ratings.table(600, users=40, items=30)
    first, _ = ratings.fit(rated[:300], implicitPrefs=True)

    def work():
        model, losses = ratings.fit(rated[300:], 2, first, implicitPrefs=True, maxIter=2)
        return model.to_data().tables, losses

    calm, *disturbed = everywhere(exchanges, work, 8)
    assert disturbed == [calm] * len(disturbed)


@pytest.mark.parametrize("mode", ["ssp", "asp"])
def test_asynchronous_workers_take_every_step_once(exchanges, monkeypatch, mode):
    updates = []
    close = ps.ParameterStore.close

    def count(store):
        names = ("moments", "coefficients", "derivatives", "curvature")
        updates.append([store.table(name).stats()["updates"] for name in names])
        close(store)

    monkeypatch.setattr(ps.ParameterStore, "close", count)
    estimator = TRAINERS["adagrad"][0].copy().setParams(consistency=mode, tol=1e-12, maxIter=3)
    losses = list(everywhere(exchanges, lambda: fit(estimator, RAW, Y, workers=3)[1]["loss"][-1]))
    assert updates == [[3, 36, 12, 3]] * len(updates)  # A worker pushes each of its two sums once.
    np.testing.assert_allclose(losses, losses[0], rtol=0.05)


def evaluate(model, x, y):
    return {"loss": np.mean((x @ model["w"] - y) ** 2)}


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": ps.optim.Adam(0.1), "validation": (X, MARGIN / 2), "evaluate": evaluate, "early_stopping": 2},
        {"optimizer": ps.optim.SGD(ps.optim.StepDecay(0.1, 3)), "model_averaging": True, "frequency": 2},
    ],
)
def test_the_training_loop_goes_on_bit_for_bit(exchanges, options):
    def work():
        result = ps.train((X, MARGIN), {"w": np.zeros(4)}, gradient, epochs=8, num_workers=2, **options)
        return result.model, result.history, result.best_epoch

    calm, *disturbed = everywhere(exchanges, work, 25)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


def test_a_module_keeps_its_buffers(exchanges):
    torch = pytest.importorskip("torch")
    from sparkps.torch import train

    module = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 1))

    def work():
        model = train((X + 5, MARGIN[:, None]), module, torch.nn.MSELoss(), epochs=2, num_workers=2).model
        return {name: values.numpy() for name, values in model.state_dict().items()}

    calm, *disturbed = everywhere(exchanges, work, 4)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


def by_count(worker, batches):
    for _ in range(6):
        worker.table("n").push_async([1, 1, 1])
        worker.clock()
    return worker.rank


def at_once(worker, batches):
    worker.table("n").push([6, 6, 6])
    return worker.rank


@pytest.mark.parametrize("work", [by_step, by_count, at_once])
@pytest.mark.parametrize(("mode", "shards"), [(ps.BSP(), 1), (ps.BSP(), 3), (ps.SSP(1), 2), (ps.ASP(), 1)])
def test_counts_are_exact_wherever_a_connection_drops(exchanges, work, mode, shards):
    def count():
        with ps.ParameterStore(num_shards=shards) as store:
            table = store.array("n", 3, dtype="int64")
            return store.run(None, work, 3, mode), table.pull().tolist()

    for result in everywhere(exchanges, count, 8):
        assert result == ([0, 1, 2], [18] * 3)


def test_partitions_count_once_wherever_a_connection_drops(exchanges, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 3)

    def count():
        with ps.ParameterStore(num_shards=2) as store:
            table = store.array("n", 3, dtype="int64")
            return store.map_partitions(range(3), at_once), table.pull().tolist()

    for result in everywhere(exchanges, count):
        assert result == ([0, 1, 2], [18] * 3)


def test_the_drivers_own_connections_may_drop():
    with ps.ParameterStore(num_shards=2, processes=True) as store:
        table = store.array("n", 3, dtype="int64")

        def work(worker, batches):
            while worker.step < 4:
                if worker.rank == 0:
                    with store._client.lock():
                        shard = worker.step % 2
                        for link in store._client._links[shard : shard + 1]:  # The driver may have none just now.
                            link.channel.socket.shutdown(socket.SHUT_RDWR)
                    if worker.step < 3:
                        time.sleep(0.15)
                worker.table("n").push([1, 1, 1])
                worker.clock()

        store.run(None, work, 2)
        assert table.pull().tolist() == [8] * 3


def test_tries_are_bounded_and_users_errors_get_none():
    calls = itertools.count(1)

    def lose(worker, batches, steps=0):
        next(calls)
        worker.resume()
        for _ in range(steps):
            worker.clock()
        worker._client.disconnect()
        worker.clock()

    with ps.ParameterStore(settings={"maxRecoveries": 4}) as store:
        with pytest.raises(ps.WorkerError, match=r"(?s)worker 0 was lost.*3 losses with nothing committed"):
            store.run(None, lose)
        assert next(calls) == 4
        with pytest.raises(ps.WorkerError, match=r"4 recoveries \(spark.sparkps.maxRecoveries\)"):
            store.run(None, lambda worker, batches: lose(worker, batches, 1))
        assert next(calls) == 10
        with pytest.raises(ps.WorkerError, match="ZeroDivisionError"):
            store.run(None, lambda worker, batches: next(calls) / 0)
        assert next(calls) == 12


def test_a_commit_that_its_lease_s_end_overtook_is_refused():
    with ps.ParameterStore(num_shards=2) as store:
        table = store.array("n", 4, dtype="int64")
        cut = []

        def count(worker, batches):
            worker.table("n").push([1] * 4)
            if not cut:
                worker._client._stage_held()
                cut.append(store._shards.hosts.local[0].disconnect(worker._client.client_id))

        store.map_partitions(None, count)
        assert table.pull().tolist() == [1] * 4


def test_a_function_that_starts_over_rounds_as_before(exchanges):
    def push(worker, batches):
        for _ in range(6):
            worker.table("w").push(X[:64, 0])
            worker.clock()

    def work():
        with ps.ParameterStore() as store:
            table = store.array("w", 64, codec=ps.codec.Quantize(4))
            store.run(None, push, 2)
            return table.pull()

    calm, *disturbed = everywhere(exchanges, work, 4)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))


@pytest.mark.parametrize(("workers", "mode"), [(1, ps.BSP()), (2, ps.ASP())])
def test_a_hung_worker_that_no_other_waits_for_is_named(workers, mode):
    def hang(worker, batches):
        worker.clock()
        if worker.rank == workers - 1:
            ended.wait(60)

    ended = threading.Event()
    named = pytest.raises(ps.DeadlineError, match=rf"timeout\) for 1 of {workers}: worker {workers - 1} \(ended step 0")
    with ps.ParameterStore(settings={"timeout": "0.3s"}) as store, named:
        store.run(None, hang, workers, mode)
    ended.set()


def test_a_survivor_that_hears_of_the_close_from_one_shard_does_not_fail_the_run_on_another(monkeypatch):
    work_in_run = runs.work_in_run
    handle = Shard.handle
    survivor_ended = threading.Event()
    joining = threading.Event()

    def lose_worker_1_before_it_joins(session, work):
        if survivor_ended.is_set():
            return work_in_run(session, work)
        if session.rank == 1:
            assert joining.wait(30)
            raise LostError("the task was lost")
        try:
            return work_in_run(session, work)
        finally:
            survivor_ended.set()

    def close_shard_1_last(shard, client_id, operations):
        names = [operation[0] for operation in operations]
        if shard.index == 1 and "close_run" in names:
            assert survivor_ended.wait(30)
        if "join" in names:
            joining.set()
        return handle(shard, client_id, operations)

    monkeypatch.setattr(runs, "work_in_run", lose_worker_1_before_it_joins)
    monkeypatch.setattr(Shard, "handle", close_shard_1_last)
    with ps.ParameterStore(num_shards=2) as store:
        assert store.run(None, lambda worker, batches: worker.rank, 2) == [0, 1]
        assert store.last_run.recoveries == 1
