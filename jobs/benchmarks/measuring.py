"""What measuring costs a fit, whether the phases add up to its wall time, and whether a slowed worker is named.

The benchmark's own clock is `time.time`, which sparkps doesn't use.
"""

import argparse
import contextlib
import functools
import math
import pickle
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from timeit import timeit
from typing import Any
from unittest import mock

import harness
import numpy as np
import workloads
from pyspark.sql import SparkSession

import sparkps as ps
from sparkps.client.timings import Timings
from sparkps.learn.loop.steps import WorkerLoop
from sparkps.ml import GBTClassifier, LogisticRegression
from sparkps.report.run_record import RunRecord
from sparkps.report.summary import TrainingSummary, summarize
from sparkps.spark.run import runs
from sparkps.spark.run.launch import Launcher
from sparkps.spark.run.runs import Launch
from sparkps.store.generation import GenerationState

BLOCK = 100
Fit = Callable[[], Any]  # returns something with a summary


@contextlib.contextmanager
def altered(alter: Callable[[ps.Worker], None]) -> Iterator[list[RunRecord]]:
    """Alter the workers of any fit before they start. Yield a list that gets each run's record."""
    run = runs.run
    records = []

    def run_altered(launcher: Launcher, data: Any, launch: Launch, *others: Any) -> RunRecord:
        work = launch.work  # The rest of a launch stays on the driver.

        def altered_work(worker: ps.Worker, batches: Any) -> Any:
            alter(worker)
            return work(worker, batches)

        records.append(run(launcher, data, launch._replace(work=altered_work), *others))
        return records[-1]

    with mock.patch.object(runs, "run", run_altered):
        yield records


class Nothing:
    """A context made of built-in functions, since even an empty Python one would cost half as much as a phase."""

    __enter__ = int
    __exit__ = "".format


def stop_measuring(worker: ps.Worker) -> None:
    timings = worker._client.timings = Timings(timed=False)
    worker.phase = timings.phase = defaultdict(Nothing).__getitem__
    worker.report = dict
    timings.pushed = min
    timings.round_trip = min


def untimed_shards() -> Any:
    return mock.patch.object(GenerationState, "aggregated", int)


def clocked(fit: Fit) -> tuple[float, Any]:
    started = time.time()
    result = fit()
    return time.time() - started, result


def show_cost(record: RunRecord, wall: float, span: float) -> None:
    spans = [outcome.spans for outcome in record.outcomes]
    ending = timeit(lambda: (pickle.loads(pickle.dumps(spans)), summarize({}, record, int(wall * 1e9))), number=5) / 5
    count = max(len(each.ends) for each in spans)
    cost = count * span + ending
    print(f"  {count:,} spans a worker, and the summary: {cost * 1e3:.1f} ms, {cost / wall:.2%} of the fit")


def gap(summary: TrainingSummary, wall: float) -> float:
    return max(abs(summary.toPandas().loc[:, "driver":"task end"].sum(axis=1) / wall - 1))


def cost_and_sum(spark: SparkSession, fit: Fit, repeats: int, span: float) -> None:
    on = []
    off = []
    gaps = []
    named = 0
    for _ in range(repeats):
        with altered(stop_measuring), untimed_shards():
            off.append(clocked(fit)[0])
        spark.conf.set("spark.sparkps.progress", "true")
        with altered(id) as records:
            wall, result = clocked(fit)
        spark.conf.set("spark.sparkps.progress", "false")
        on.append(wall)
        gaps.append(gap(result.summary, wall))
        named += bool(result.summary.findings)
    for name, times in (("measured", on), ("unmeasured", off)):
        print(f"  {name:<11} median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")
    show_cost(records[-1], statistics.median(on), span)
    print(f"  a worker's phases differ from the wall time by at most {max(gaps):.2%}")
    print(f"  fits with a finding, though no worker was slowed: {named} of {repeats}")


def slowed(fit: Fit, rank: int) -> None:
    def halve_speed(worker: ps.Worker) -> None:
        """At each report, sleep for as long as the worker has computed since the last."""
        report = worker.report
        since = time.thread_time()
        slept = 0.0

        def report_late(**progress: float) -> None:
            nonlocal since, slept
            slept += clocked(lambda: time.sleep(time.thread_time() - since))[0]
            since = time.thread_time()
            report(**progress, slept=slept)

        if worker.rank == rank:
            worker.report = report_late

    with altered(halve_speed) as records:
        summary = fit().summary
    busy = summary.toPandas()["busy"]
    slept = records[-1].outcomes[rank].report["slept"]
    print(
        f"  worker {rank} slept {slept:.2f} s, and was busy {busy[rank] - busy[1 - rank]:.2f} s longer than the other; "
        f"the straggler named: {summary.straggler}"
    )


def examine(spark: SparkSession, fit: Fit, repeats: int, span: float) -> None:
    cost_and_sum(spark, fit, repeats, span)
    for rank in range(2):
        slowed(fit, rank)
    spark.catalog.clearCache()


def softmax_gradient(model: dict[str, np.ndarray], x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    scores = np.exp(x @ model["w"])
    scores /= scores.sum(axis=1, keepdims=True)
    scores[np.arange(len(y)), y.astype(int)] -= 1
    return {"w": x.T @ scores / len(y)}


def in_turns(fit: Fit) -> list[tuple[float, float]]:
    """Switch measuring off and on every `BLOCK` steps of one fit. Return pairs of a step's seconds, without and with.

    Those are a block's median step, since switching slows the first few, and its part of adding up the block's spans.
    """
    take_step = WorkerLoop._step
    moments = []
    adding = []

    def step(loop: WorkerLoop, *arguments: Any) -> None:
        worker = loop._worker
        if worker.step % BLOCK == 0:
            adding.append(clocked(worker._client.timings.nanoseconds)[0])
            switches.close()
            if len(adding) % 2:
                switches.enter_context(mock.patch.dict(vars(worker)))
                switches.enter_context(mock.patch.object(worker._client, "timings", None))
                switches.enter_context(mock.patch.object(loop, "_in_gradient", Nothing()))
                switches.enter_context(mock.patch("sparkps.client.transfers.perf_counter_ns", int))
                switches.enter_context(untimed_shards())
                stop_measuring(worker)
        moments.append(time.time())
        take_step(loop, *arguments)

    with contextlib.ExitStack() as switches, mock.patch.object(WorkerLoop, "_step", step):
        fit()
    seconds = np.median(np.diff(np.reshape(moments, (-1, BLOCK))), axis=1)[:-1] + np.array(adding[1:]) / BLOCK
    return list(zip(seconds[::2], seconds[1::2], strict=False))


def short_steps() -> float:
    """The hardest case: a tiny model, and neither Spark nor a socket to dilute the cost. Return a span's seconds."""
    draw = np.random.default_rng(0)
    data = draw.random((32_000, 784), np.float32), draw.integers(10, size=32_000)

    def fit(epochs: int = 2) -> Any:
        return ps.train(data, {"w": np.zeros((784, 10), np.float32)}, softmax_gradient, epochs=epochs, batch_size=64)

    fit()
    with altered(id) as records:
        walls, results = zip(*(clocked(fit) for _ in range(9)), strict=True)
    steps = results[-1].summary.counts["steps"]
    wall = statistics.median(walls)
    pairs = in_turns(functools.partial(fit, 80))
    costs = sorted(on - off for off, on in pairs)
    bare = statistics.median(off for off, _ in pairs)
    reach = round(math.sqrt(len(costs)))  # Two standard errors of the median's rank.
    low, cost, high = (costs[len(costs) // 2 + offset] for offset in (-reach, 0, reach))
    print(f"ps.train on arrays: {steps:,} steps in {wall:.2f} s")
    print(
        f"  a step takes {bare * 1e6:.0f} µs, and measuring adds {cost * 1e6:.1f} µs "
        f"(95% interval {low * 1e6:.1f} to {high * 1e6:.1f}): {cost / bare:.2%}"
    )
    span = cost * steps / len(records[-1].outcomes[0].spans.ends)
    show_cost(records[-1], wall, span)
    gaps = [gap(result.summary, wall) for result, wall in zip(results, walls, strict=True)]
    print(f"  a worker's phases differ from the wall time by at most {max(gaps):.2%}")
    return span


def network(spark: SparkSession, repeats: int, span: float) -> None:
    import fashion
    import torch

    import sparkps.torch

    with tempfile.TemporaryDirectory() as folder:
        frame = fashion.cached_frame(spark, *fashion.read(fashion.DATA, "train"), Path(folder))

        def fit() -> Any:
            options = {"batch_size": fashion.BATCH, "num_workers": fashion.WORKERS}
            return sparkps.torch.train(frame, fashion.network(), torch.nn.CrossEntropyLoss(), **options)

        print("The Fashion-MNIST network, 1 epoch")
        fit()
        examine(spark, fit, repeats, span)


def main(args: argparse.Namespace) -> None:
    span = short_steps()
    if args.only == ["loop"]:
        return
    spark = harness.session()
    if "fashion" in args.only:
        network(spark, args.repeats, span)
    estimators = {
        "clicks": LogisticRegression(solver="adagrad", maxIter=2, numWorkers=2),
        "dense": GBTClassifier(maxDepth=6, numWorkers=2),
    }
    for kind in (kind for kind in estimators if kind in args.only):
        estimator = estimators[kind]
        rows = workloads.load(spark, kind, args.rows, 1, args.folder)
        print(f"{type(estimator).__name__} on {kind}: {args.rows:,} rows")
        estimator.fit(rows, {estimator.maxIter: 1})
        examine(spark, functools.partial(estimator.fit, rows), args.repeats, span)


if __name__ == "__main__":
    main(harness.parser(__doc__, ["loop", "fashion", "clicks", "dense"]).parse_args())
