"""The DeepFM of jobs/deepfm.py beside TorchDistributor with `nn.EmbeddingBag(sparse=True)`, on 10M ids.

Both sides have 2 workers, go through the same batches once, and hand the trained model to the driver.
For a smoke test, give --rows 20000 --ids 100000 --repeats 1.
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pyarrow as pa
import torch
import torch_race
import workloads
from pyarrow import parquet
from pyspark.sql import DataFrame, SparkSession
from torch import nn

import sparkps as ps
import sparkps.torch

WORKERS = torch_race.WORKERS
FIELDS = workloads.PAIRED_FIELDS
BATCH = 1024
DENSE_RATE = 1e-3
TEST_ROWS = 200_000
JOB = runpy.run_path(str(Path(__file__).parents[1] / "deepfm.py"))
DeepFM = JOB["DeepFM"]
# Without an epsilon, our AdaGrad and torch's are the same rule.
ROW_RATE, ROW_ACCUMULATOR = JOB["ROW_RATE"], JOB["ROW_ACCUMULATOR"]


def dense_optimizer(module: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(module.deep.parameters(), DENSE_RATE, fused=True)


OURS = {"torch.optim": dense_optimizer, "ps.optim": ps.optim.Adam(DENSE_RATE)}  # what trains the dense layers


def cached_frame(spark: SparkSession, ids: np.ndarray, labels: np.ndarray, folder: Path) -> DataFrame:
    """Write each worker's rows for both sides, and return ours with one partition for each worker."""
    frames = []
    for rank in range(WORKERS):
        own_ids, own_labels = ids[rank::WORKERS], labels[rank::WORKERS].astype(np.float32)
        np.savez(folder / f"{rank}.npz", ids=own_ids, labels=own_labels)
        listed = pa.FixedSizeListArray.from_arrays(own_ids.reshape(-1), ids.shape[1])
        parquet.write_table(pa.table({"features": listed, "label": own_labels}), folder / f"{rank}.parquet")
        frames.append(spark.read.parquet(str(folder / f"{rank}.parquet")).coalesce(1))
    frame = frames[0].union(frames[1]).cache()
    frame.count()
    return frame


def with_sparkps(frame: DataFrame, optimizer: Any) -> tuple[nn.Module, float]:
    def new_bag(dim: int) -> nn.Module:
        for_rows = ps.optim.AdaGrad(ROW_RATE, eps=0, initial_accumulator=ROW_ACCUMULATOR)
        return sparkps.torch.EmbeddingBag(dim, "sum", init=ps.init.Normal(std=0.01, seed=dim), optimizer=for_rows)

    torch.manual_seed(0)
    result = sparkps.torch.train(
        frame,
        DeepFM(FIELDS, new_bag=new_bag),
        nn.BCEWithLogitsLoss(),
        optimizer=optimizer,
        batch_size=BATCH,
        shuffle=False,
        num_workers=WORKERS,
    )
    return result.model, torch_race.loop_seconds(result)


def with_distributor(folder: Path, id_count: int) -> tuple[nn.Module, float]:
    """The peer's best case: its rows wait in numpy files, batches need no DataLoader, and Adam is the fused one.

    Both processes draw the same first rows, so DistributedDataParallel needn't send the tables.
    """

    def new_bag(dim: int) -> nn.Module:
        rows = torch.empty(id_count, dim).normal_(std=0.01, generator=torch.Generator().manual_seed(dim))
        return nn.EmbeddingBag.from_pretrained(rows, freeze=False, mode="sum", sparse=True)

    def work(rank: int) -> tuple[nn.Module, float]:
        torch.manual_seed(0)
        module = DeepFM(FIELDS, new_bag=new_bag)
        own = np.load(folder / f"{rank}.npz")
        ids, labels = torch.from_numpy(own["ids"]), torch.from_numpy(own["labels"])
        shared = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, init_sync=False)
        tables = [module.weights.weight, module.factors.weight]
        optimizers = [
            torch.optim.Adagrad(tables, ROW_RATE, eps=0, initial_accumulator_value=ROW_ACCUMULATOR),
            dense_optimizer(module),
        ]
        started = time.perf_counter()
        for batch, clicked in zip(ids.split(BATCH), labels.split(BATCH), strict=True):
            nn.functional.binary_cross_entropy_with_logits(shared(batch), clicked).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return module, time.perf_counter() - started

    return torch_race.distributed(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*OURS, "TorchDistributor"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--ids", type=int, default=10_000_000, help="the rows of each of the peer's tables")
    parser.add_argument("--repeats", type=int, default=2, help="times are medians of this many runs")
    args = parser.parse_args()
    spark = harness.session("torch")
    ids, labels = workloads.paired(args.rows - args.rows % WORKERS, 1, args.ids)
    test_ids, test_labels = map(torch.from_numpy, workloads.paired(TEST_ROWS, 2, args.ids))
    print(f"{len(ids):,} rows use {np.count_nonzero(np.bincount(ids.reshape(-1))):,} of {args.ids:,} ids")

    @torch.no_grad()
    def log_loss(module: nn.Module) -> float:
        log_odds = torch.cat([module(batch) for batch in test_ids.split(16 * BATCH)])
        return nn.functional.binary_cross_entropy_with_logits(log_odds.double(), test_labels).item()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame = cached_frame(spark, ids, labels, folder)
        runs: dict[str, torch_race.Run] = {name: lambda name=name: with_sparkps(frame, OURS[name]) for name in OURS}
        runs["TorchDistributor"] = lambda: with_distributor(folder, args.ids)
        torch_race.measure({name: runs[name] for name in args.only}, args.repeats, "log loss", log_loss)


if __name__ == "__main__":
    main()
