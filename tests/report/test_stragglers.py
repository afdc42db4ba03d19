"""Naming stragglers and skew, in real runs and in made-up times."""

import time
from collections import Counter
from unittest import mock

import numpy as np
import pytest

import sparkps as ps
from sparkps.report.breakdown import WorkerTimes
from sparkps.report.stragglers import find_skew, find_straggler
from sparkps.report.summary import summarize
from tests.report.timed_runs import stepping, summary_of
from tests.support import sparkless


def test_the_slowed_worker_is_named_with_its_phase(slowed):
    assert (slowed.straggler, slowed.skewed) == (1, None)
    (finding,) = slowed.findings
    assert finding.startswith("Worker 1 is a straggler")
    assert '"dawdle"' in finding
    assert finding in str(slowed)


@pytest.mark.parametrize("consistency", [ps.SSP(2), ps.ASP(), ps.BSP(backup=1)])
def test_the_slowed_worker_is_named_in_every_mode(consistency):
    summary = summary_of(stepping([0.005, 0.005, 0.06], steps=12), 3, consistency)
    frame = summary.toPandas()
    assert summary.straggler == 2
    if consistency == ps.BSP(backup=1):
        assert summary.counts["dropped pushes"] == frame["dropped pushes"].sum() >= frame["dropped pushes"][2] > 0
        assert "pushes were dropped" in summary.findings[0]
    else:
        greatest = summary.counts["greatest staleness"]
        if consistency == ps.SSP(2):
            assert greatest == 2
        else:
            assert greatest > 2
        assert 0 < summary.metrics.get("mean staleness")[0] < greatest
        assert frame["mean staleness"][0] > frame["mean staleness"][2]


def test_a_slowed_worker_of_a_tree_fit_is_named_and_its_delay_is_counted():
    from sparkps.ml import GBTClassifier

    x, _, y = sparkless.problem(400)
    report = ps.Worker.report
    slept = []

    def report_late(worker, **progress):
        if worker.rank:
            started = time.time()
            time.sleep(0.1)
            slept.append(time.time() - started)
        report(worker, **progress)

    sparkless.fit(GBTClassifier(maxIter=1, maxDepth=2), x, y, workers=2)  # loads the kernels
    store = ps.ParameterStore()
    with mock.patch.object(ps.Worker, "report", report_late), mock.patch("sparkps.ParameterStore", return_value=store):
        started = time.time_ns()
        sparkless.fit(GBTClassifier(maxIter=5, maxDepth=2), x, y, workers=2)
    summary = summarize({}, store.last_run, time.time_ns() - started)
    assert summary.straggler == 1
    assert summary.toPandas()["compute"][1] >= sum(slept) >= 0.5 > summary.toPandas()["compute"][0]


def times(busy, rows=None, steps=10, dropped=0, load=0):
    counts = Counter({"steps": steps, "dropped pushes": dropped})
    return WorkerTimes(Counter(compute=busy * 1e9, load=load * 1e9), counts, rows, 0, (busy + load) * 1e9, None)


@pytest.mark.parametrize(
    ("workers", "straggler", "skewed"),
    [
        ([times(9, 1000)], None, None),
        ([times(10, 1000), times(12, 1100), times(9, 950)], None, None),
        ([times(0.001), times(0.02)], None, None),  # too short to matter
        ([times(1, 3), times(1, 1)], None, None),  # too few rows to matter
        ([times(1, 1000), times(3, 1000), times(1, 1000), times(4, 1000)], 3, None),
        ([times(2, load=3), times(1, load=3)], 0, None),
        ([times(2, load=30), times(1, load=30)], None, None),
        ([times(13), times(10)], None, None),
        ([times(1, 500), times(19, 9500)], None, 1),  # slow only for its rows
        ([times(0.1, 0), times(9, 9000)], None, 1),
        ([times(2, 2000), times(1, 1000), times(5, 1000)], 2, 0),
        ([times(5, 10000, 100), times(5, 10000, 100), times(5, 2000, 20, dropped=19)], 2, None),
        ([times(5, 10000, 100), times(5, 2000, 20, dropped=19)], 1, None),
    ],
)
def test_a_straggler_is_told_from_skew_and_from_chance(workers, straggler, skewed):
    found = [finding and finding.rank for finding in (find_straggler(workers), find_skew(workers))]
    assert found == [straggler, skewed]


def test_skew_is_read_from_the_last_report():
    def work(worker, _):
        for step in range(1, 4):
            worker.clock()
            worker.report(done=step, rows=np.int64(step * (950 if worker.rank else 50)))

    summary = summary_of(work)
    assert summary.toPandas()["rows"].tolist() == [150, 2850]
    assert "worker 1 had 95% of them" in summary.findings[-1]
