"""Estimators' trainers with shards in the workers, and their recovery. Workers are threads, on sockets."""

import socket
import threading
import time

import numpy as np
import pytest
import scipy.sparse

import sparkps as ps
from sparkps.learn.trainer import Training
from sparkps.mesh.peers import Peers
from sparkps.mesh.rounds import Rounds
from sparkps.ml import FMClassifier
from sparkps.settings import Settings
from sparkps.spark.fit import DriverPart
from sparkps.spark.run import runs
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.snapshot_schedule import SnapshotSchedule
from sparkps.store.generation import GenerationState
from sparkps.store.heartbeats import Heartbeat, Heartbeats
from sparkps.store.lending import Lending
from tests.support import ratings
from tests.support.disturbances import TRAINERS
from tests.support.sparkless import fit

PLACEMENTS = ("driver", "workers")


def margins(name, **options):
    estimator, x, y = TRAINERS[name]
    predictor, history = fit(estimator, x, y, **options)
    return predictor.margins(x), history["loss"]


@pytest.mark.parametrize("name", TRAINERS)
def test_the_placement_changes_no_bit_of_few_workers_model_and_little_of_many(name):
    estimator, x, y = TRAINERS[name]
    if name == "factors":  # Random rounding depends on the number of shards.
        estimator = FMClassifier(maxIter=3, batchSize=150)
    for workers, tolerance in ((3, 0.0), (6, 0.0 if "trees" in name else 1e-3)):
        on_driver, in_workers = (fit(estimator, x, y, workers=workers, placement=each)[0] for each in PLACEMENTS)
        np.testing.assert_allclose(in_workers.margins(x), on_driver.margins(x), rtol=tolerance, atol=tolerance)


def test_a_key_starts_to_decay_with_its_first_batch_in_any_placement():
    x = scipy.sparse.random(300, 400, 0.01, random_state=0, format="csr")
    estimator = FMClassifier(solver="adamW", maxIter=3, stepSize=0.1, regParam=0.05, miniBatchFraction=0.1)
    on_driver, in_workers = (fit(estimator, x, np.arange(300) % 2, workers=2, placement=each)[0] for each in PLACEMENTS)
    np.testing.assert_array_equal(in_workers.margins(x), on_driver.margins(x))


@pytest.fixture
def losses(monkeypatch):
    """Have a snapshot due at every step, and cut the links of worker 1 in the rounds that `losses.at` lists."""

    class Losses:
        at = ()
        rounds = 0
        snapshots = 0

    def out(rounds, *arguments, real=Rounds.out):
        if rounds._position == 1:
            Losses.rounds += 1
            if Losses.at:
                time.sleep(0.004)  # for a snapshot to be asked for
            if Losses.rounds in Losses.at:
                rounds._peers.interrupt()
        return real(rounds, *arguments)

    def finish(*arguments, real=Lending._finish):
        Losses.snapshots += 1
        real(*arguments)

    monkeypatch.setattr(Rounds, "out", out)
    monkeypatch.setattr(Lending, "_finish", finish)
    monkeypatch.setattr(SnapshotSchedule, "is_due", lambda *_: bool(Losses.at))
    monkeypatch.setattr(runs, "_LOOK_SECONDS", 0.003)
    monkeypatch.setattr("sparkps.mesh.heartbeat._SECONDS", 0.003)
    return Losses


@pytest.mark.parametrize("in_files", [False, True], ids=["on the driver", "in files"])
@pytest.mark.parametrize("name", TRAINERS)
def test_a_fit_that_loses_workers_gives_the_undisturbed_model(name, in_files, losses, tmp_path):
    threads = threading.active_count()
    expected = margins(name, workers=5, placement="workers")
    total = losses.rounds
    losses.rounds = 0
    losses.at = {total * 4 // 5, total + total // 3}
    found = margins(name, workers=5, placement="workers", checkpoint_dir=tmp_path if in_files else None)
    assert losses.snapshots
    assert losses.rounds > total * 4 // 5
    np.testing.assert_array_equal(found[0], expected[0])
    assert found[1] == expected[1]
    assert not list(tmp_path.iterdir())
    assert threading.active_count() <= threads


@pytest.mark.parametrize("in_files", [False, True], ids=["on the driver", "in files"])
def test_als_loses_workers_and_gives_the_undisturbed_model(in_files, losses, tmp_path):
    def fitted(checkpoints=None):
        model, curve = ratings.fit(rated, 3, first, {"placement": "workers"}, checkpoints=checkpoints, maxIter=6)
        return model.to_data().tables, curve

    rated = ratings.with_strings(ratings.table(600, users=40, items=30))
    first, _ = ratings.fit(rated[:300])
    expected = fitted()
    total = losses.rounds
    losses.rounds = 0
    losses.at = {total - 3}  # in the last step, when the items' `seen` has been pushed and the users' hasn't
    assert fitted(tmp_path if in_files else None) == expected
    assert losses.snapshots
    assert total < losses.rounds < 2 * total - 6  # It went on from a snapshot.


@pytest.mark.parametrize("in_files", [False, True], ids=["on the driver", "in files"])
def test_every_push_counts_once_with_residuals_metrics_and_workers_that_have_left(in_files, losses, tmp_path):
    def work(worker, batches):
        for _ in range(4 if worker.rank == 2 else 30):
            worker.table("n").push([1])
            worker.table("coarse").push(np.full(2000, 0.125))
            worker.clock()
        worker.table("n").push([1000])

    losses.at = {30, 45, 70}
    with ps.ParameterStore(placement="workers") as store:
        count = store.array("n", 1, dtype="int64")
        coarse = store.array("coarse", 2000, codec=ps.codec.TwoBit(0.5))
        store.run(None, work, 3, checkpoint_dir=tmp_path if in_files else None)
        assert store.last_run.recoveries >= 2
        assert store.last_run.resumed_at > 0
        assert store.last_run.steps == [31, 31, 5]
        assert count.pull() == 3064
        assert (coarse.pull() == 3.5 + 3.5 + 0.5).all()


def test_a_worker_that_hangs_is_named():
    ended = threading.Event()

    def work(worker, batches):
        worker.clock()
        if worker.rank == 3:
            ended.wait(30)
        worker.clock()

    with (
        ps.ParameterStore(placement="workers", settings={"timeout": "0.5s"}) as store,
        pytest.raises(ps.DeadlineError, match=r"for 1 of 6: worker 3 \(called clock\(\), and is in step 1\)"),
    ):
        store.run(None, work, 6)
    ended.set()


def test_a_worker_whose_last_heartbeat_said_that_it_waited_is_named_too():
    state = GenerationState(2, ps.BSP(), None, None)
    heartbeats = Heartbeats(state)
    waiting = Heartbeat(1, "called clock()", False, True, 0, {})
    settings = Settings(timeout=0.1)
    heartbeats.take(0, waiting)
    time.sleep(0.15)
    heartbeats.take(1, waiting)
    heartbeats.check(settings)
    state.check()  # Worker 1 has only begun to wait.
    time.sleep(0.15)
    heartbeats.take(1, waiting)
    heartbeats.check(settings)
    with pytest.raises(ps.DeadlineError, match="for 1 of 2: worker 0"):
        state.check()


@pytest.mark.parametrize(("limit", "shards"), [("1500k", 1), ("3m", 2)])
def test_tables_that_the_store_cannot_hold_twice_stay_there_unless_the_workers_are_required(limit, shards):
    class Trainer:
        def start(self, store, resources):
            store.array("large", 250_000)
            return Training(lambda worker, batches: worker.num_shards, list)

    part = DriverPart("fit", Trainer(), ps.BSP(), None, loan=LoanTerms(required=False))
    with ps.ParameterStore(placement="workers", settings={"maxTableBytes": limit}) as store:
        assert part.run(store, None, 2)[1] == [shards, shards]


def test_workers_whose_links_go_silent_are_replaced(monkeypatch):
    silenced = []

    def exchange(peers, outgoing, sources, real=Peers.exchange):
        if len(silenced) < 2 and len(peers._channels) == 1:
            silenced.append(peers)
            outgoing = {}
        return real(peers, outgoing, sources)

    monkeypatch.setattr(Peers, "exchange", exchange)
    with ps.ParameterStore(placement="workers", settings={"lease": "0.3s"}) as store:
        assert store.run(None, lambda worker, batches: int(worker.all_reduce(1)), 2) == [2, 2]
        assert store.last_run.recoveries == 1


def test_workers_that_cannot_listen_use_the_stores_shard_unless_theirs_are_required(caplog):
    def work(worker, batches):
        worker.table("n").push([1])
        return worker.num_shards

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ps.ParameterStore(placement="workers", settings={"ports": port}) as store:  # Its own shard takes the port.
        table = store.array("n", 1)
        with pytest.raises(ps.UnreachableError, match=r"can't all reach each other.*spark.sparkps.ports"):
            store.run(None, work, 2)
        record = runs.run(store.launcher, None, runs.Launch(work, 2, ps.BSP(), "", loan=LoanTerms(required=False)))
        assert ([outcome.result for outcome in record.outcomes], record.recoveries, table.pull()) == ([1, 1], 0, 2)
    assert "the shards stay out of the workers" in caplog.text
