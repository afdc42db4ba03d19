"""A part of the suite: a worker's time and peak memory with ten times the rows. It needs Linux.

A fresh process is the worker, and reads its batches from a file as from Spark, whose fixed costs would flatter the
ratio. The shard is another process.
"""

import multiprocessing
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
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
FITS = {
    "20 trees, dense": ("dense", GBTClassifier(maxIter=20)),
    "AdaGrad, clicks": ("clicks", LogisticRegression(solver="adagrad", maxIter=2)),
}


def rows_and_memory(spark: object, args: Namespace) -> Iterator[Comparison]:
    for fit, (kind, _) in FITS.items():
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = Path(folder, "rows.arrows")
            _write(path, kind, args.rows)
            # The short fits stand on both sides of each long one, to share the machine's drift with it.
            counts = [args.rows, 10 * args.rows] * args.repeats + [args.rows]
            runs = [_in_new_process(path, fit, rows) for rows in counts]
        print(f"{fit}:", *(f"{seconds:.3g} s" for seconds, *_ in runs), flush=True)
        few, many = np.median(runs[::2], axis=0), np.median(runs[1::2], axis=0)
        peak, training = many[1:] * 1e6 / (10 * args.rows)
        memory = f"the worker alone; {peak:.0f} bytes a row at the peak, and {training:.0f} after the first step"
        for i, (what, unit, note) in enumerate([("time", "s", "no Spark"), ("memory", "MB", memory)]):
            yardstick = Entry(f"sparkps, {args.rows:,} rows", few[i], target=1 / 11, is_peer=False)
            ours = Entry(f"sparkps, {10 * args.rows:,} rows", many[i], note)
            yield Comparison(f"Ten times the rows: {what} of {fit}", ours, [yardstick], unit)


def _write(path: Path, kind: str, rows: int) -> None:
    """Write ten times `rows`. Values that are all ones stay behind, as they do in Spark."""

    def tables() -> Iterator[pa.Table]:
        for seed in range(10):
            table = workloads.for_a_trainer(kind, rows, seed)
            if kind == "clicks":
                table = table.set_column(2, "values", pa.repeat(pa.scalar([], pa.list_(pa.float64())), rows))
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


def _measure(path: Path, fit: str, rows: int) -> tuple[float, float, float]:
    """Return the seconds, and the peak megabytes above the idle level: of the whole fit, and after its first step."""
    trainer, loading = FITS[fit][1]._trainer(workloads.TASK), []

    def report(**_: float) -> None:
        if not loading:
            loading.append(_take_peak())

    def work(count: int, worker: ps.Worker, _: object) -> None:
        worker.report = report
        trainer(worker, islice(pa.ipc.open_stream(pa.OSFile(str(path))), count // BATCH))

    with ps.ParameterStore(processes=True, settings={"progress": "false"}) as store:
        store.run(None, partial(work, BATCH))  # This loads the kernels.
        if FITS[fit][0] == "clicks":
            store.drop("coefficients")
        loading.clear()
        _take_peak()
        idle, started = _take_peak(), time.perf_counter()
        store.run(None, partial(work, rows))
        seconds, training = time.perf_counter() - started, _take_peak()
        return seconds, max(*loading, training) - idle, training - idle


def _take_peak() -> float:
    """Return the most megabytes that were resident since the last call."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    Path("/proc/self/clear_refs").write_text("5")
    return peak
