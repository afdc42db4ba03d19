"""What a step costs with many workers: counted on light workers, and projected to a cluster.

docs/benchmarks/scale.md has the method. It needs Linux and root, and no Spark.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import scale_model
import workloads
from light_workers import Cluster, on_a_cluster
from scale_model import Traffic, distinct_keys, histogram_bytes
from scipy.optimize import nnls

from sparkps.ml import FMClassifier, GBTClassifier, LogisticRegression

COUNTED = (4, 16, 64)  # workers
CHECKED = (10, 37)
PROJECTED = (10, 100, 1000)
BATCHES = (1024, 2048, 4096, 8192, 16_384)  # rows of one worker in a step
CORE_ROWS = 1_000_000
STEPS = 8
TURNS = 5  # of a lone worker and of two
VICTIM = 37


class Work(NamedTuple):
    """A fit. A light worker has `rows` in a step, and then a hundredth of them, to tell messages from bytes."""

    estimator: Any
    kind: str
    rows: int
    row_bytes: int = 0  # of a key's values
    has_batches: bool = False

    def fit(self, cluster: Cluster, workers: int, rows: int, steps: int = STEPS, **kill: Any) -> Any:
        estimator = self.estimator.copy()
        if self.has_batches:
            estimator.setParams(maxIter=1, batchSize=rows * workers)
        else:
            estimator.setMaxIter(steps)
        return cluster.fit(estimator, self.kind, workers, rows * (steps if self.has_batches else 1), **kill)

    def default_rows(self, workers: int) -> int:
        """Return a worker's rows in a step, at a million rows a core."""
        if not self.has_batches:
            return CORE_ROWS
        return CORE_ROWS // self.estimator._trainer(workloads.TASK).solver.batch_count(CORE_ROWS * workers, workers)

    def traffic(self, rows: int, rounds: float) -> Traffic:
        if self.kind == "dense":
            return Traffic(rounds, lambda n: histogram_bytes(n * rows), False, True, scale_model.FEATURES)
        columns = workloads.FOLDED_COLUMNS if self.kind == "folded" else workloads.CLICK_COLUMNS
        return Traffic(rounds, lambda n: distinct_keys(columns, n * rows) * self.row_bytes, True)


WORK = {
    "trees": Work(GBTClassifier(), "dense", 50_000),
    "adagrad": Work(LogisticRegression(solver="adagrad"), "clicks", 4096, 4, True),
    "factors": Work(FMClassifier(), "folded", 4096, 36, True),
    "lbfgs": Work(LogisticRegression(regParam=2e-5, standardization=False), "clicks", 32_768, 8),
}


def count(cluster: Cluster, work: Work) -> tuple[float, float, float]:
    """Print the busiest worker's step. Return its rounds, and the CPU seconds of a message and of a byte."""
    work.fit(cluster, 64, 64)  # This loads the kernels.
    full = {workers: work.fit(cluster, workers, work.rows).steps for workers in COUNTED}
    for workers, steps in full.items():
        print(f"  {workers:3} workers: {steps.messages.max():.0f} messages, {steps.bytes.max() / 1e6:.2f} MB")
    growth = [full[64][field].max() / full[16][field].max() for field in range(2)]
    print("  From 16 to 64 workers: {:.2f} times the messages, {:.2f} times the bytes (at most 2)".format(*growth))

    runs = [*full.values(), *(work.fit(cluster, workers, work.rows // 100).steps for workers in COUNTED)]
    relative = np.array([[run.messages.mean(), run.bytes.mean()] / run.exchanging.mean() for run in runs])
    a_message, a_byte = nnls(relative, np.ones(len(runs)))[0]
    print(f"  CPU at each end, summing included: {a_message * 1e6:.1f} µs a message, {a_byte * 1e9:.2f} ns a byte")
    rounds = full[4].messages.max() / 12  # To each of three partners, a round sends and receives twice.
    traffic = work.traffic(work.rows, rounds)
    for workers in CHECKED:
        steps = work.fit(cluster, workers, work.rows).steps
        loads = scale_model.loads(traffic, workers)
        messages, moved = sum(load.messages for load in loads), sum(load.bytes for load in loads)
        errors = [
            messages.max() / steps.messages.max(),
            moved.max() / steps.bytes.max(),
            (messages * a_message + moved * a_byte).mean() / steps.exchanging.mean(),
        ]
        print(
            f"  The model's error at {workers} workers:",
            *map("{} {:+.0%}".format, ["messages", "bytes", "CPU"], np.subtract(errors, 1)),
        )
    return rounds, a_message, a_byte


def kill_one(cluster: Cluster, work: Work) -> bool:
    """Say whether 64 workers give the same model when one is killed."""
    rows = work.rows // 8
    calm, disturbed = (work.fit(cluster, 64, rows, victim=VICTIM, kill_at=step) for step in (None, STEPS // 2))
    x, _ = workloads.generate(work.kind, 10_000, 0)
    return disturbed.recoveries == 1 and np.array_equal(calm.predictor.margins(x), disturbed.predictor.margins(x))


def project(cluster: Cluster, work: Work, rounds: float, a_message: float, a_byte: float) -> None:
    """Print the efficiency at a million rows a core: one worker's time for a row, over that of each of many."""
    rows = work.default_rows(PROJECTED[0])
    steps = CORE_ROWS // rows if work.has_batches else 30
    turns = [[work.fit(cluster, workers, rows, steps).steps for workers in (1, 2)] for _ in range(TURNS)]
    alone, both, computing = np.median([[one.wall[0], two.wall.max(), two.computing.max()] for one, two in turns], 0)
    print(f"  With {rows:,} rows, a lone worker's step takes {alone * 1e3:.1f} ms")
    print(f"  That of two takes {both * 1e3:.1f} ms, of which each computes for {computing * 1e3:.1f}")

    def step(workers: int, size: int) -> tuple[float, np.ndarray]:
        seconds = scale_model.exchange_seconds(work.traffic(size, rounds), workers, a_message, a_byte)
        return alone / (computing + seconds.sum() * rows / size), seconds

    for workers in PROJECTED:
        efficiency, seconds = step(workers, work.default_rows(workers))
        parts = "CPU {:.1f} ms, links {:.1f} ms, latency {:.1f} ms".format(*seconds * 1e3)
        print(f"  Projected at {workers:4} workers: {efficiency:.0%} efficiency; exchanges: {parts}")
    for size in BATCHES if work.has_batches else ():
        print(f"  Projected with {size:6} rows a step:", *(f"{step(workers, size)[0]:.0%}" for workers in PROJECTED))


def run(cluster: Cluster, names: list[str]) -> bool:
    same = []
    for name in names:
        print(name, flush=True)
        work = WORK[name]
        costs = count(cluster, work)
        same.append(kill_one(cluster, work))
        print(f"  With worker {VICTIM} of 64 killed, the model is {'the same' if same[-1] else 'DIFFERENT'}")
        project(cluster, work, *costs)
    return all(same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORK), default=list(WORK))
    raise SystemExit(not on_a_cluster(run, parser.parse_args().only))
