"""Inputs that give other rows when they are read again. Workers are threads, which read as tasks do."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn.trainer import Training
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.spark.run.driver_part import DriverPart
from tests.support.disturbances import Cut, Reads

FIRST = [[[1], [2], [3]], [[10], [20], [30]]]
CHANGED = [[[1], [2], [3]], [[15], [20], [30]]]


def streaming(cut):
    """Return work that takes a step for each batch, and declares a table whose width follows the batch."""

    def work(worker, batches):
        for batch in batches:
            worker.keyed("declared", len(batch)).push(np.ones(len(batch)), 0)
            worker.table("sum").push(batch["x"].to_numpy().sum(), 0)
            cut(worker, worker.step)
            worker.clock()

    return work


@pytest.mark.parametrize(
    "second",
    [CHANGED, [FIRST[0], [[20], [10], [30]]], [FIRST[0], [[10]]], [FIRST[0], [[10, 20], [30]]]],
    ids=["value", "order", "shorter", "other batches"],
)
def test_a_run_goes_back_to_its_first_tables_or_names_the_change(second, tmp_path):
    def work(cut):
        def add(worker, batches):
            for batch in batches:
                worker.table("sum").push(batch["x"].to_numpy().sum(), 0)
                cut(worker, worker.step)
                worker.clock()

        return add

    with ps.ParameterStore(num_shards=2) as store:
        table = store.array("sum", 1, init=1000)
        store.run(Reads(FIRST, second), work(Cut(1, 2)), 2, checkpoint_dir=tmp_path)
        assert table.sum() == 1000 + sum(sum(batch) for batches in second for batch in batches)
        with pytest.raises(ps.ChangedInputError, match=r"worker 1, or their order, changed.*checkpoint_dir"):
            store.run(Reads(FIRST, second), work(Cut(1, 2)), 2)
    assert not list(tmp_path.iterdir())


def test_a_run_that_has_committed_nothing_starts_over_with_new_tables():
    with ps.ParameterStore() as store:
        table = store.array("sum", 1)
        store.run(Reads([[[1]], [[2]]], [[[3, 4]], [[5, 6]]]), streaming(Cut(1, 0)), 2)
        assert (table.sum(), store.table("declared").pull(0).tolist()) == (18, [2, 2])


def summing(cut, folder=None):
    """Return a fit that adds up its rows in each of four steps."""

    def work(worker, batches):
        worker.resume()
        total = sum(batch["x"].to_numpy().sum() for batch in batches)
        while worker.step < 4:
            worker.table("sum").push(total, 0)
            cut(worker, worker.step)
            worker.clock()

    def start(store, resources):
        store.array("sum", 1)
        return Training(work, lambda results: store.table("sum").sum())

    return DriverPart("fit", SimpleNamespace(start=start), ps.BSP(), folder, "the same")


def fitted(fit, reads):
    with ps.ParameterStore() as store:
        record, total = fit.run(store, reads, 2)
    return total, record.resumed_at


def test_a_fit_starts_over_for_other_rows_but_not_for_another_order():
    assert fitted(summing(Cut(1, 2)), Reads(FIRST, CHANGED)) == (4 * 71, 0)
    assert fitted(summing(Cut(1, 2)), Reads(FIRST, [[[3, 1], [2]], [[30, 20, 10]]])) == (4 * 66, 2)


@pytest.mark.parametrize(("second", "expected"), [(CHANGED, (4 * 71, 0)), ([[[1, 30]], [[2, 3, 10, 20]]], (4 * 66, 2))])
def test_a_checkpoint_is_resumed_only_with_the_rows_that_its_workers_read(tmp_path, monkeypatch, second, expected):
    ended = threading.Event()

    def end(manager, run, steps, tick=CheckpointManager.tick):
        if steps == [2, 2]:
            manager._schedule.is_due = lambda: True
            tick(manager, run, steps)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "tick", end)
        with pytest.raises(KeyboardInterrupt):
            fitted(summing(lambda worker, step: step == 2 and ended.wait(30), Directory(tmp_path)), Reads(FIRST))
    ended.set()
    assert fitted(summing(Cut(1, None), Directory(tmp_path)), Reads(second)) == expected


def test_map_partitions_names_a_committed_partition_that_has_changed():
    def work(cut):
        def add(worker, batches):
            worker.table("sum").push(sum(batch["x"].to_numpy().sum() for batch in batches), 0)
            metrics.add("partitions", 1)
            cut(worker, "end")

        return add

    metrics = ps.Metrics()
    metrics.aggregate("partitions")
    with ps.ParameterStore() as store:
        table = store.array("sum", 1)
        store.map_partitions(Reads(FIRST, [FIRST[0], [[30, 20, 10]]]), work(Cut(0, "end")))
        assert (table.sum(), metrics.get("partitions")[0]) == (66, 2)
        with pytest.raises(ps.ChangedInputError, match="partition 1 changed"):
            store.map_partitions(Reads(FIRST, CHANGED), work(Cut(0, "end")))
