"""`store.run(partition_by=...)`: rows with equal values go to one worker, and follow each other."""

import itertools

import numpy as np
import pandas as pd
import pytest

import sparkps as ps
from sparkps.spark.data import by_key


def groups_in(worker, batches):
    groups = (group for batch in batches for group in batch["group"].to_pylist())
    return [group for group, _ in itertools.groupby(groups)]


def assert_whole(found, count):
    assert sorted(itertools.chain(*found)) == list(range(count))
    assert sum(map(bool, found)) > 1


def test_threads_get_whole_groups_whatever_the_order_and_the_types():
    numbers = np.arange(240)
    signs = np.where(numbers < 120, 1, -1)
    rows = pd.DataFrame({"group": numbers % 12, "x": np.array([0.0, np.nan, 1.5])[numbers % 3]})
    rows["x"] = np.where(rows.x == 0, 0.0 * signs, rows.x)
    rows["a b"] = np.array(["é", "", None, "b"])[numbers % 4]
    with ps.ParameterStore() as store:
        found = store.run(rows, groups_in, 3, partition_by=["x", "a b"])
        assert_whole(found, 12)
        other = rows[::-1].astype({"x": "float32", "a b": "category"})
        assert store.run(other, groups_in, 3, partition_by=("x", "a b")) == found


@pytest.mark.parametrize(
    ("data", "names", "message"),
    [
        (pd.DataFrame({"a": [1]}), "b", "'b' must be in the table"),
        (pd.DataFrame({"a": [1]}), [], "a column's name or a list"),
        (pd.DataFrame({"a": [1]}), 0, "a column's name or a list"),
        ([1, 2], "a", "not a list"),
        (None, "a", "not None"),
    ],
)
def test_bad_arguments_are_refused(data, names, message):
    with ps.ParameterStore() as store, pytest.raises((ps.ArgumentError, ps.DataError), match=message):
        store.run(data, groups_in, partition_by=names)


def test_spark_keeps_groups_whole_by_columns_of_any_type_and_name(spark):
    rows = spark.range(240, numPartitions=3).selectExpr(
        "id % 12 as group",
        "array(if(id < 120, 0d, -0d), double('nan'), null)[int(id % 3)] as `a.b ``c`",
        "named_struct('m', if(id < 120, map(1, id % 2, 2, 0), map(2, 0, 1, id % 2))) as s",
        "if(id % 4 < 2, null, array('x')) as tags",
        "id as twice",
        "id as twice",
    )
    keyed = by_key.of_frame(rows, 3, ["a.b `c", "s.m", "TAGS"])
    assert keyed.schema == rows.schema
    placed = [pair for pair, _ in itertools.groupby(keyed.selectExpr("spark_partition_id()", "group").collect())]
    assert_whole([[group for rank, group in placed if rank == own] for own in range(3)], 12)
    with ps.ParameterStore(spark) as store, pytest.raises(ps.DataError, match="partition_by's column 'user' isn't in"):
        store.run(rows, groups_in, partition_by="user")
