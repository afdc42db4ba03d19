"""What the benchmarks beside TorchDistributor share: starting it, and timing both sides in turn."""

import contextlib
import io
import logging
import statistics
import time
from collections.abc import Callable

import torch
from pyspark.ml.torch.distributor import TorchDistributor
from torch import nn

import sparkps as ps

WORKERS = 2
Trained = tuple[nn.Module, float]  # a trained module, and the seconds of its training loop
Run = Callable[[], Trained]


def loop_seconds(result: ps.TrainResult) -> float:
    """Print the phases of our training loop, and return their sum."""
    phases = result.summary.toPandas()[["gradient", "update", "compute", "encode", "push", "wait", "pull"]].mean()
    listed = ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases.items())
    print(f"      {listed}; the shard's aggregation {result.metrics.get('shard aggregation')[0] / 1e9:.2f}")
    return phases.sum()


def distributed(work: Callable[[int], Trained]) -> Trained:
    """Have TorchDistributor call a function with each rank, and return the answer of rank 0."""

    def in_group() -> Trained:
        torch.distributed.init_process_group("gloo")
        trained = work(torch.distributed.get_rank())
        torch.distributed.destroy_process_group()
        return trained

    distributor = TorchDistributor(num_processes=WORKERS, local_mode=True, use_gpu=False)
    distributor.logger.setLevel(logging.WARNING)
    echo = io.StringIO()  # of its processes
    try:
        with contextlib.redirect_stdout(echo):
            return distributor.run(in_group)
    except RuntimeError:
        print(echo.getvalue())
        raise


def measure(runs: dict[str, Run], repeats: int, metric: str, score: Callable[[nn.Module], float]) -> None:
    """The runs take turns. Each one's first is shown apart, since ours then starts Python workers and imports torch."""
    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in runs}
    for _ in range(1 + repeats):
        for name, run in runs.items():
            started = time.perf_counter()
            module, loop = run()
            wall = time.perf_counter() - started
            figures[name].append((wall, loop, score(module)))
            print(f"    {name}, run {len(figures[name])}: {wall:.2f} s, of which the loop {loop:.2f} s", flush=True)
    print(f"  {'':<18}{'first':>9}{'wall':>9}{'x ours':>8}{'loop':>9}{metric:>10}")
    ours = None
    for name, (first, *rest) in figures.items():
        wall, loop, quality = map(statistics.median, zip(*rest, strict=True))
        ours = ours or wall
        print(f"  {name:<18}{first[0]:7.2f} s{wall:7.2f} s{wall / ours:8.2f}{loop:7.2f} s{quality:10.4f}", flush=True)
