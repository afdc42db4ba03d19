"""Runs on threads whose workers take known times, and their summaries."""

import time

import numpy as np

import sparkps as ps
from sparkps.report.summary import summarize

HISTORY = {"loss": [0.7, 0.5, 0.4], "validation loss": [0.8, 0.6]}


def summary_of(work, workers=2, consistency=None, shards=1, history=HISTORY, **table):
    started = time.perf_counter_ns()
    with ps.ParameterStore(num_shards=shards, processes=table.pop("processes", False)) as store:
        store.array("w", 1024, **table).push(np.ones(1024))  # compiles the kernels
        store.run(None, work, workers, consistency)
    return summarize(history, store.last_run, time.perf_counter_ns() - started)


def stepping(delays, steps=10, phase="compute"):
    def work(worker, _):
        w = worker.table("w")
        while worker.step < steps:
            with worker.phase(phase):
                time.sleep(delays[worker.rank])
            w.push(np.ones(1024))
            worker.clock((w, None))

    return work
