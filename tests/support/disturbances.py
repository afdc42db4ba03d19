"""Work to disturb, and ways to cut the connections of workers that are threads."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

import sparkps as ps
from sparkps.client.deferring_client import DeferringClient
from sparkps.ml import FMClassifier, GBTClassifier, GBTRegressor, LogisticRegression
from sparkps.spark.cluster.jobs import Job
from sparkps.spark.run.launch import RunningWorkers
from tests.support.sparkless import problem

COLUMNS = list("abc")
X, MARGIN, Y = problem(600, 4)
RAW = pd.DataFrame(X, columns=list("abcd")).assign(s=(X[:, 0] * 3).round().astype(str).astype(object))
RAW.loc[::7, "b"] = np.nan
TRAINERS = {
    "trees": (GBTClassifier(maxIter=6, subsamplingRate=0.7), RAW, np.digitize(MARGIN, [-1, 1])),
    "sparse trees": (GBTRegressor(maxIter=6, lossType="absolute"), np.where(X > 1.7, X, 0), MARGIN),
    "lbfgs": (LogisticRegression(maxIter=50, tol=0.0, regParam=0.01, elasticNetParam=0.5), RAW, Y),
    "multinomial": (LogisticRegression(maxIter=12), X, np.digitize(MARGIN, [-1, 1])),
    "adagrad": (
        LogisticRegression(solver="adagrad", maxIter=5, batchSize=150, tol=0.1, regParam=0.01, elasticNetParam=1.0),
        RAW,
        Y,
    ),
    "factors": (FMClassifier(maxIter=3, batchSize=150, gradientBits=8), RAW, Y),
    "adamW": (FMClassifier(solver="adamW", maxIter=12, stepSize=0.1, miniBatchFraction=0.5), RAW, Y),
    "chosen penalty": (LogisticRegression(maxIter=12), RAW.assign(a=np.exp(4 * RAW.a)), Y),
}


def labelled_frame(spark):
    """Return a small DataFrame with `COLUMNS` and a binary label."""
    x, _, y = problem(1000, len(COLUMNS))
    return spark.createDataFrame(pd.DataFrame(x, columns=COLUMNS).assign(label=y))


def gradient(model, x, y):
    error = x @ model["w"] - y
    return np.mean(error**2), {"w": x.T @ error / len(y)}


def by_step(worker, batches):
    """Push six times, in a loop on `worker.step`."""
    while worker.step < 5:
        worker.table("n").push([1, 1, 1])
        worker.clock()
    worker.table("n").push([1, 1, 1])
    return worker.rank


def count_exchanges(monkeypatch):
    """Count worker 1's exchanges. At those in `cuts` its connections break: before the request, or after it."""

    class Counter:
        count = 0
        cuts = ()
        after = False  # whether the shards get the request before the cut
        strike = None  # a function to call at the cut

    def exchange(client, *arguments, real=DeferringClient.exchange, **options):
        if client.rank == 1:
            Counter.count += 1
        if client.rank != 1 or Counter.count not in Counter.cuts:
            return real(client, *arguments, **options)
        if Counter.after:
            real(client, *arguments, **options)
        if Counter.strike:
            Counter.strike()
        client.disconnect()
        raise ps.UnreachableError("cut")

    monkeypatch.setattr(DeferringClient, "exchange", exchange)
    return Counter


class Cut:
    """A function of a worker and a moment. It breaks the connections of one worker, once, at the chosen moment."""

    def __init__(self, rank, moment):
        self._due = {(rank, moment)}

    def __call__(self, worker, moment):
        if (worker.rank, moment) in self._due:
            self._due.clear()
            worker._client.disconnect()
            raise ps.UnreachableError("cut")

    def __reduce__(self):
        """Pickle as a constant, so that a run has the same fingerprint before the cut and after it."""
        return "Cut"


class Reads(RunningWorkers):
    """Workers whose input changes: each job gets the next of `reads`, and then the last.

    A read has each worker's batches, as lists of numbers.
    """

    rows_hash = "the same"
    own_processes = False
    restartable = True

    def __init__(self, *reads):
        self._reads = list(reads)

    def start(self, function):
        read = self._reads.pop(0) if len(self._reads) > 1 else self._reads[0]
        job = Job()

        def run(rank):
            batches = (pa.record_batch([pa.array(batch)], ["x"]) for batch in read[rank])
            job.results[rank] = function(rank, len(read), batches)

        for rank in range(len(read)):
            job.start_thread(partial(run, rank))
        return job


def everywhere(exchanges, work, tries=12):
    """Yield the undisturbed result, then those with a cut at seeded exchanges, the first and the last among them."""
    yield work()
    total = exchanges.count
    chosen = np.random.default_rng(0).choice(total, min(total, tries), replace=False) + 1
    for number, cut in enumerate([1, *chosen, total - 2, total - 1, total, total]):
        exchanges.count = 0
        exchanges.cuts = (cut, cut + total // 2)
        exchanges.after = number % 2 == 1
        yield work()
        # An early stop may reach the worker a step sooner than it did at first, so the last cut never comes.
        assert exchanges.count > cut or exchanges.after or exchanges.count < cut == total
