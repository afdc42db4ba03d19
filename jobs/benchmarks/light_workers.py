"""Real fits on many light workers, without Spark. Each host is a network namespace, and its workers share a process.

It needs Linux and root. Ranks go to the hosts in turn, as Spark's tasks do.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import workloads
from namespaces import DRIVER, Network
from pyspark import cloudpickle

import sparkps as ps
from sparkps.errors import LostError
from sparkps.learn.trainer import Resources, Training
from sparkps.mesh.rounds import Rounds
from sparkps.spark.cluster.jobs import Job
from sparkps.spark.fit import DriverPart
from sparkps.spark.run import placement
from sparkps.spark.run.launch import RunningWorkers
from sparkps.spark.run.loan import LoanTerms

A_HOST = 8  # workers
MOST_HOSTS = 8
_in_rounds = threading.local()


class Steps(NamedTuple):
    """A fit's mean step, with a number for each worker. Messages and bytes are those sent and those received."""

    messages: np.ndarray
    bytes: np.ndarray
    exchanging: np.ndarray  # CPU seconds, summing included
    computing: np.ndarray  # all other CPU seconds
    wall: np.ndarray


class Fitted(NamedTuple):
    steps: Steps
    predictor: Any
    recoveries: int


def host_of(rank: int, workers: int) -> int:
    return rank % max(2, -(-workers // A_HOST))


class Cluster:
    """The hosts' processes, which stay from fit to fit. A worker that is to be killed has one to itself."""

    def __init__(self, network: Network, folder: Path, store: ps.ParameterStore) -> None:
        self._network = network
        self._folder = folder
        self._store = store
        self._pools: dict[tuple[int, bool], ProcessPoolExecutor] = {}

    def fit(
        self, estimator: Any, kind: str, workers: int, rows: int, victim: int | None = None, kill_at: int | None = None
    ) -> Fitted:
        """Fit on so many `rows` a worker. With `kill_at`, the `victim` gets SIGKILL once, at that step."""
        groups: dict[tuple[int, bool], list[int]] = {}
        for rank in range(workers):
            groups.setdefault((host_of(rank, workers), rank == victim), []).append(rank)
        killed = self._folder / "killed"
        killed.unlink(missing_ok=True)
        trainer = _Measured(estimator._trainer(workloads.TASK), victim, kill_at, killed)
        part = DriverPart(kind, trainer, ps.BSP(), None, loan=LoanTerms())
        record, (predictor, steps) = part.run(self._store, _Workers(self, groups, kind, rows, workers), workers)
        for name in self._store.table_names():
            self._store.drop(name)
        return Fitted(steps, predictor, record.recoveries)

    def run(self, group: tuple[int, bool], *arguments: Any) -> dict[int, Any]:
        if group not in self._pools:
            host = self._network.hosts[1 + group[0]]
            spawning = multiprocessing.get_context("spawn")
            self._pools[group] = ProcessPoolExecutor(1, spawning, _enter, (self._network, host, self._folder))
        try:
            return pickle.loads(self._pools[group].submit(_run_ranks, *arguments).result())
        except BrokenProcessPool:
            self._pools.pop(group).shutdown()
            raise LostError("a worker's process was killed") from None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


def on_a_cluster(scenario: Any, *arguments: Any) -> Any:
    """Return `scenario(cluster, *arguments)`, from a process on the driver's host."""
    network = Network(MOST_HOSTS)
    spawning = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        network.built(),
        ProcessPoolExecutor(1, spawning, network.enter, (DRIVER, Path(folder))) as driver,
    ):
        return driver.submit(_drive, network, Path(folder), scenario, arguments).result()


def _drive(network: Network, folder: Path, scenario: Any, arguments: tuple) -> Any:
    address = network.address(DRIVER)
    with (
        mock.patch.object(placement, "_driver_addresses", return_value=(address, address)),
        ps.ParameterStore(processes=True, settings={"progress": False}) as store,
        contextlib.closing(Cluster(network, folder, store)) as cluster,
    ):
        return scenario(cluster, *arguments)


class _Workers(RunningWorkers):
    rows_hash = ""
    own_processes = False
    restartable = True

    def __init__(self, cluster: Cluster, groups: dict, *rows: Any) -> None:
        self._cluster = cluster
        self._groups = groups
        self._rows = rows

    def start(self, function: Any) -> Job:
        job = Job()
        pickled = cloudpickle.dumps(function)

        def run(group: tuple[int, bool]) -> None:
            job.results.update(self._cluster.run(group, pickled, self._groups[group], *self._rows))

        for group in self._groups:
            job.start_thread(partial(run, group))
        return job


class _Measured(NamedTuple):
    """A trainer whose workers also return their mean step."""

    trainer: Any
    victim: int | None
    kill_at: int | None
    killed: Path

    def start(self, store: ps.ParameterStore, resources: Resources) -> Training:
        training = self.trainer.start(store, resources)

        def collect(results: list) -> tuple[Any, Steps]:
            own, steps = zip(*results, strict=True)
            return training.collect(list(own))[0], Steps(*np.transpose(steps))

        return training._replace(work=partial(self._work, training.work), collect=collect)

    def _work(self, work: Any, worker: ps.Worker, source: Any) -> tuple[Any, np.ndarray]:
        peers = worker._session._peers
        readings = []
        _in_rounds.seconds = 0.0

        def report(done: int, **_: float) -> None:
            if (worker.rank, done) == (self.victim, self.kill_at) and not self.killed.exists():
                self.killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            seconds = [_in_rounds.seconds, time.thread_time() - _in_rounds.seconds, time.perf_counter()]
            readings.append([peers.messages, sum(peers.traffic()), *seconds])

        worker.report = report
        result = work(worker, source)
        return result, np.diff(readings, axis=0).mean(axis=0)


def _enter(network: Network, host: str, folder: Path) -> None:
    network.enter(host, folder)
    sys.setswitchinterval(
        1.0
    )  # Every thread that waits for the GIL wakes this often, and that would count as its work.
    for name in ("out", "back"):
        setattr(Rounds, name, _timed(getattr(Rounds, name)))


def _timed(method: Any) -> Any:
    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        result = method(*arguments)
        _in_rounds.seconds = getattr(_in_rounds, "seconds", 0.0) + time.thread_time() - started
        return result

    return timed


def _run_ranks(pickled: bytes, ranks: list[int], kind: str, rows: int, workers: int) -> bytes:
    table = workloads.for_a_trainer(kind, rows * len(ranks), 1 + ranks[0])

    def run(index: int) -> Any:
        batches: Iterator[Any] = iter(table.slice(index * rows, rows).to_batches())
        return pickle.loads(pickled)(ranks[index], workers, batches)

    with ThreadPoolExecutor(len(ranks)) as threads:
        return cloudpickle.dumps(dict(zip(ranks, threads.map(run, range(len(ranks))), strict=True)))
