"""A 784-256-10 network on Fashion-MNIST beside TorchDistributor: 2 workers, Adam, 128 rows a worker, 3 epochs.

The data is by Xiao, Rasul and Vollgraf (MIT licence), from Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pyarrow as pa
import torch
import torch_race
from pyarrow import parquet
from pyspark.sql import DataFrame, SparkSession
from torch import nn

import sparkps as ps
import sparkps.torch

WORKERS = torch_race.WORKERS
BATCH = 128
EPOCHS = 3
RATE = 1e-3
DATA = Path("/usr/share/datasets/fashion-mnist")
OURS: dict[str, dict[str, Any]] = {
    "gradients": {},
    "averaging-8": {"model_averaging": True, "frequency": 8},
    "averaging-epoch": {"model_averaging": True, "frequency": "epoch"},
}


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    def numbers(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    return numbers("images-idx3", 16).reshape(-1, 784) / np.float32(255), numbers("labels-idx1", 8).astype(np.int64)


def cached_frame(spark: SparkSession, x: np.ndarray, y: np.ndarray, folder: Path) -> DataFrame:
    for rank in range(WORKERS):
        features = pa.FixedSizeListArray.from_arrays(x[rank::WORKERS].reshape(-1), 784)
        parquet.write_table(pa.table({"features": features, "label": y[rank::WORKERS]}), folder / f"{rank}.parquet")
    frame = spark.read.parquet(str(folder / "*.parquet")).repartition(WORKERS).cache()
    frame.count()
    return frame


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def with_sparkps(frame: DataFrame, options: dict[str, Any]) -> tuple[nn.Module, float]:
    options = {"epochs": EPOCHS, "batch_size": BATCH, "num_workers": WORKERS, **options}
    result = sparkps.torch.train(frame, network(), nn.CrossEntropyLoss(), optimizer=ps.optim.Adam(RATE), **options)
    return result.model, torch_race.loop_seconds(result)


def with_distributor(folder: Path) -> tuple[nn.Module, float]:
    """The peer's best case: its rows wait in numpy files, batches need no DataLoader, and Adam is the fused one."""

    def work(rank: int) -> tuple[nn.Module, float]:
        module = network()
        x, y = (torch.from_numpy(np.load(folder / f"{name}{rank}.npy")) for name in "xy")
        shared = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
        optimizer = torch.optim.Adam(shared.parameters(), RATE, fused=True)
        started = time.perf_counter()
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(x)).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(shared(x[rows]), y[rows]).backward()
                optimizer.step()
        return module, time.perf_counter() - started

    return torch_race.distributed(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*OURS, "TorchDistributor"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument("--repeats", type=int, default=3, help="times are medians of this many runs")
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is missing; install dataset-fashion-mnist, or give the idx files' folder as --data")
    spark = harness.session("torch")
    x, y = read(args.data, "train")
    test_x, test_y = read(args.data, "t10k")

    def accuracy(module: nn.Module) -> float:
        return (module(torch.from_numpy(test_x)).argmax(dim=1).numpy() == test_y).mean()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame = cached_frame(spark, x, y, folder)
        for rank in range(WORKERS):
            np.save(folder / f"x{rank}.npy", x[rank::WORKERS])
            np.save(folder / f"y{rank}.npy", y[rank::WORKERS])
        runs: dict[str, torch_race.Run] = {name: lambda name=name: with_sparkps(frame, OURS[name]) for name in OURS}
        runs["TorchDistributor"] = lambda: with_distributor(folder)
        torch_race.measure({name: runs[name] for name in args.only}, args.repeats, "accuracy", accuracy)


if __name__ == "__main__":
    main()
