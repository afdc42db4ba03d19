"""A part of the suite: a worker's time and peak memory with ten times the rows. It needs Linux.

A fresh process is the worker, and reads its batches from a file as from Spark, whose fixed costs would flatter the
ratio. It holds the shard, as in any fit, and also the store that the tables go back to.
"""

import multiprocessing
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import workloads
from results import Comparison, Entry

import sparkps as ps
from sparkps.ml import GBTClassifier, LogisticRegression

BATCH = 10_000
CELLS = 28
FITS = {
    "20 trees, dense": ("dense", GBTClassifier(maxIter=20)),
    "AdaGrad, clicks": ("clicks", LogisticRegression(solver="adagrad", maxIter=2)),
}


def rows_and_memory(spark: object, args: Namespace) -> Iterator[Comparison]:
    for fit, (kind, _) in FITS.items():
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = Path(folder, "rows.arrows")
            write(path, kind, args.rows)
            # The short fits stand on both sides of each long one, to share the machine's drift with it.
            counts = [args.rows, 10 * args.rows] * args.repeats + [args.rows]
            runs = [_in_new_process(path, fit, rows) for rows in counts]
            if kind == "dense":
                yield from _within_bounds(runs[1], 10 * args.rows, 1)
                yield from _within_bounds(_in_new_process(path, fit, args.rows, 8), args.rows, 8)
        print(f"{fit}:", *(f"{seconds:.3g} s" for seconds, *_ in runs), flush=True)
        few = np.median(runs[::2], axis=0)
        many = np.median(runs[1::2], axis=0)
        memory = f"{many[1] * 1e5 / args.rows:.0f} bytes a row; with its shard and the store"
        for i, (what, unit, note) in enumerate([("time", "s", "no Spark"), ("memory", "MB", memory)]):
            yardstick = Entry(f"sparkps, {args.rows:,} rows", few[i], target=1 / 11, is_peer=False)
            ours = Entry(f"sparkps, {10 * args.rows:,} rows", many[i], note)
            yield Comparison(f"Ten times the rows: {what} of {fit}", ours, [yardstick], unit)


def _within_bounds(run: tuple[float, float, float], rows: int, outputs: int) -> Iterator[Comparison]:
    """A tree for each of `outputs` grows in a round."""
    for when, megabytes, a_cell in (("at its peak", run[1], 8), ("after loading", run[2], 4)):
        bound = (a_cell * CELLS + 64 + 16 * outputs) * rows / 1e6
        ours = Entry(f"sparkps, {rows:,} rows", megabytes, f"{megabytes * 1e6 / rows:.0f} bytes a row")
        limit = Entry(f"{a_cell} bytes a cell, 64 a row, 16 a row and output", bound, target=1, is_peer=False)
        yield Comparison(f"A tree worker {when}, {max(2, outputs)} classes", ours, [limit], "MB")


def write(path: Path, kind: str, rows: int) -> None:
    """Write ten times `rows`. Values that are all ones stay behind, as they do in Spark."""

    def tables() -> Iterator[pa.Table]:
        for seed in range(10):
            table = workloads.for_a_trainer(kind, rows, seed)
            if kind == "clicks":
                table = table.set_column(2, "f0_values", pa.repeat(pa.scalar([], pa.list_(pa.float64())), rows))
            yield table.combine_chunks()

    parts = tables()
    first = next(parts)
    with pa.ipc.new_stream(str(path), first.schema) as writer:
        writer.write_table(first, BATCH)
        for table in parts:
            writer.write_table(table, BATCH)


def _in_new_process(*arguments: object) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, *arguments).result()


def _measure(path: Path, fit: str, rows: int, classes: int = 2) -> tuple[float, float, float]:
    """Return the seconds, and the peak megabytes above the idle level: of the whole fit, and after its first step."""
    trainer = FITS[fit][1]._trainer(replace(workloads.TASK, max_classes=classes))
    loading = []

    def report(**_: float) -> None:
        if not loading:
            loading.append(_take_peak())

    def work(count: int, worker: ps.Worker, _: object) -> None:
        worker.report = report
        batches = islice(pa.ipc.open_stream(pa.OSFile(str(path))), count // BATCH)
        if classes > 2:
            labels = pa.array(np.arange(BATCH, dtype=float) % classes)
            batches = (batch.drop_columns("label").append_column("label", labels) for batch in batches)
        trainer(worker, batches)

    with ps.ParameterStore(placement="workers", settings={"progress": "false"}) as store:
        store.run(None, partial(work, BATCH))  # This loads the kernels.
        if FITS[fit][0] == "clicks":
            store.drop("coefficients")
        loading.clear()
        _take_peak()
        idle = _take_peak()
        started = time.perf_counter()
        store.run(None, partial(work, rows))
        seconds = time.perf_counter() - started
        training = _take_peak()
        return seconds, max(*loading, training) - idle, training - idle


def _take_peak() -> float:
    """Return the most megabytes that were resident since the last call."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    Path("/proc/self/clear_refs").write_text("5")
    return peak
