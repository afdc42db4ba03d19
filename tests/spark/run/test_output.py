"""Rows as a run's output. Without a session, workers are threads, and the rows are an Arrow table."""

import datetime
import decimal
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.spark.cluster import task_rows
from tests.support.by_user import check_a_run_that_loses_a_worker
from tests.support.disturbances import Cut

SCHEMA = pa.schema([pa.field("id", pa.int32(), nullable=False), ("x", pa.list_(pa.float32()))])
STEPS = pa.schema([("rank", pa.int64()), ("step", pa.int64()), ("seen", pa.int64())])


def output_of(result, schema=SCHEMA, **settings):
    with ps.ParameterStore(settings=settings) as store:
        return store.run(None, lambda worker, batches: result, schema=schema)


def test_every_form_of_rows_gets_the_declared_types():
    forms = [
        pa.record_batch([pa.array([[0.5]]), pa.array([0])], ["x", "id"]),
        pa.table({"id": [1.0], "x": [None]}),
        pd.DataFrame({"id": pd.Categorical([2]), "x": [np.array([1, 2])]}, index=["a"]),
        {"id": np.array([3, 4]), "x": np.eye(2).T},
        pd.DataFrame(),
        pd.DataFrame(columns=["id", "x"]),
    ]
    rows = output_of(forms)
    assert rows.schema == SCHEMA
    assert rows.to_pydict() == {"id": [0, 1, 2, 3, 4], "x": [[0.5], None, [1, 2], [1, 0], [0, 1]]}
    assert output_of(forms[2])["id"].to_pylist() == [2]
    assert output_of(None) == SCHEMA.empty_table()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"id": [1]}, r"columns \['id'\], but its schema has \['id', 'x'\]"),
        ({"id": [1], "x": [[1]], "y": [1]}, "its schema has"),
        ({"id": ["1"], "x": [[1]]}, "'id' is string, but its schema says int32"),
        ({"id": [1], "x": [1]}, "'x' is int64"),
        ({"id": [1.5], "x": [[1]]}, "'id' doesn't fit"),
        ({"id": [2**31], "x": [[1]]}, "'id' doesn't fit"),
        ({"id": 1, "x": [[1]]}, "'id' doesn't fit"),
        ({"id": [None], "x": [[1]]}, "'id' has nulls"),
        ({"id": [1], "x": [[1e300]]}, "'x' has a value beyond the range"),
        ({"id": [1, 2], "x": [[1]]}, "differ in length"),
        ([(1, [1.0])], "not tuple"),
        (7, "not int"),
    ],
)
def test_rows_that_dont_match_the_schema_are_refused(result, message):
    with pytest.raises((ps.DataError, ps.ArgumentError), match=message):
        output_of(result)


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        ([datetime.datetime(2020, 1, 1)], pa.timestamp("us", "UTC"), r"is timestamp\[us\], but"),
        ([[1, None]], pa.list_(pa.field("item", pa.int64(), nullable=False)), "null"),
        ([{"a": 1e300}, None], pa.struct({"a": pa.float32()}), "beyond the range"),
    ],
)
def test_no_value_is_changed_to_suit_the_schema(values, kind, message):
    with pytest.raises(ps.DataError, match=message):
        output_of({"c": values}, pa.schema({"c": kind}))


def test_a_generator_without_a_schema_is_refused():
    def work(worker, batches):
        yield {"id": [1]}

    with ps.ParameterStore() as store, pytest.raises(ps.ArgumentError, match="needs their schema"):
        store.run(None, work)


def test_rows_are_copied_as_they_come_and_spill(monkeypatch):
    def reusing():
        ids = np.zeros(50_000, np.int64)
        for _ in range(4):
            ids += 1
            yield {"id": ids}

    schema = pa.schema([("id", pa.int64())])
    ids = output_of(reusing(), schema, workerMemory="1m")["id"].to_numpy()
    assert (ids == np.repeat([1, 2, 3, 4], 50_000)).all()
    monkeypatch.setenv("SPARK_LOCAL_DIRS", "/no/such/folder")
    with pytest.raises(ps.StorageError, match="can't spill"):
        output_of(reusing(), schema, workerMemory="1m")


def stepping(cut, early, pulls=False, resumes=False):
    """Return a function that takes four steps. Worker 0 yields a row in each if `early`, and all do at the end."""

    def work(worker, batches):
        if resumes:
            worker.resume()
        table = worker.table("n")
        while worker.step < 4:
            assert worker.recall() == {}
            if early and worker.rank == 0:
                yield {"rank": [0], "step": [worker.step], "seen": table.pull() if pulls else [0]}
            cut(worker, worker.step)
            table.push([1])
            worker.clock()
        yield {"rank": [worker.rank], "step": [4], "seen": table.pull()}
        cut(worker, 4)

    return work


def rows_and_total(placement, work, **options):
    with ps.ParameterStore(None, placement) as store:
        table = store.array("n", 1, dtype="int64")
        return store.run(None, work, 2, schema=STEPS, **options).to_pylist(), table.sum()


@pytest.mark.parametrize("placement", ["driver", "workers"])
@pytest.mark.parametrize(("early", "resumes", "moment"), [(1, 0, 2), (1, 1, 2), (0, 1, 2), (1, 1, 4), (0, 0, 4)])
def test_every_row_appears_once_after_a_loss(placement, early, resumes, moment):
    calm = rows_and_total(placement, stepping(Cut(9, 0), early))
    assert (len(calm[0]), calm[1]) == (2 + 4 * early, 8)
    assert rows_and_total(placement, stepping(Cut(1, moment), early, resumes=resumes)) == calm


def test_a_replay_may_not_give_rows_from_later_tables(tmp_path):
    with pytest.raises(ps.WorkerError, match=r"didn't yield the same rows.*checkpoint_dir"):
        rows_and_total("driver", stepping(Cut(1, 2), early=True, pulls=True))
    rows, total = rows_and_total("driver", stepping(Cut(1, 2), early=True, pulls=True), checkpoint_dir=tmp_path)
    assert ([row["seen"] for row in rows], total) == ([0, 2, 4, 6, 8, 8], 8)


def test_a_frame_has_every_type_and_never_runs_its_workers_again(spark, tmp_path):
    schema = "`a.b` long, result string, v array<float>, s struct<x:int>, m map<string,int>, d decimal(5,2), t date"
    values = ["é", [1.5], {"x": 1}, {"k": 2}, decimal.Decimal("1.25"), datetime.date(2020, 1, 2)]

    def work(worker, batches):
        (tmp_path / os.urandom(8).hex()).touch()
        for batch in batches:
            worker.table("n").push([len(batch)])
            others = zip(["result", "v", "s", "m", "d", "t"], values, strict=True)
            yield {"a.b": batch["id"]} | {name: [value] * len(batch) for name, value in others}

    with ps.ParameterStore(spark) as store:
        table = store.array("n", 1, dtype="int64")
        rows = store.run(spark.range(6, numPartitions=2), work, schema=schema)
        first = rows.collect()
        assert table.sum() == 6
    spark.catalog.clearCache()
    assert rows.collect() == first
    assert rows.schema == spark.createDataFrame([], schema).schema
    assert [list(row.asDict(True).values()) for row in first] == [[number, *values] for number in range(6)]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("schema", ["id lon", "a int, a int", 7])
def test_a_bad_schema_is_refused_before_the_run(spark, schema):
    with ps.ParameterStore(spark) as store, pytest.raises(ps.ArgumentError, match="schema"):
        store.run(None, print, schema=schema)


@pytest.mark.cluster
@pytest.mark.parametrize("placement", ["barrier", "workers"])
def test_every_row_appears_once_after_a_process_dies(spark, tmp_path, placement):
    check_a_run_that_loses_a_worker(spark, placement, tmp_path)


@pytest.mark.cluster
def test_rows_that_go_before_the_run_ends_are_made_again_and_later_ones_never(spark, monkeypatch):
    def lose_rows():
        """Drop the newest stored rows, as the loss of their executor would."""
        held = spark.sparkContext._jsc.getPersistentRDDs()
        held[max(held)].unpersist(True)

    def store_and_lose(frame, real=task_rows.stored):
        monkeypatch.undo()
        held = real(frame)
        lose_rows()
        return held

    def work(worker, numbers):
        worker.table("n").push([1])
        return {"id": np.arange(5000) + 5000 * worker.rank, "total": np.full(5000, sum(numbers))}

    monkeypatch.setattr(task_rows, "stored", store_and_lose)
    with ps.ParameterStore(spark) as store:
        table = store.array("n", 1, dtype="int64")
        rows = store.run(spark.sparkContext.parallelize([1, 2, 3, 4], 2), work, schema="id long, total int")
        assert rows.collect() == [(number, 3 if number < 5000 else 7) for number in range(10_000)]
        lose_rows()
        with pytest.raises(Exception, match=r"Checkpoint block \S+ not found"):
            rows.count()
        assert (table.sum(), store.last_run.recoveries) == (2, 1)
