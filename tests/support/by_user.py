"""A run that uses `partition_by`, output rows, a maximum and `to_frame` together, in any kind of session."""

import os

import numpy as np
import pyarrow as pa

import sparkps as ps


def check_a_run_that_loses_a_worker(spark, placement, folder, **options):
    """Worker 1's process dies once, in step 2. Users are numbered from 0 to 9, and each has 30 rows."""

    def work(worker, batches):
        (folder / f"call {os.urandom(8).hex()}").touch()
        users = pa.Table.from_batches(list(batches))["user"].to_numpy().astype(np.int64)
        last = worker.all_reduce(users.max(), "max")
        while worker.step < 3:
            if (worker.rank, worker.step) == (1, 2) and not (folder / "died").exists():
                (folder / "died").touch()
                os._exit(1)
            worker.table("counts").push(np.ones(len(users), np.int64), users)
            own = np.unique(users)
            yield {"user": own, "step": np.full(len(own), worker.step), "last": np.full(len(own), last)}
            worker.clock()

    ratings = spark.range(300, numPartitions=3).selectExpr("string(id % 10) as user")
    with ps.ParameterStore(spark, placement) as store:
        counts = store.keyed("counts", dtype="int64")
        rows = store.run(ratings, work, 2, partition_by="user", schema="user long, step int, last int", **options)
        assert store.last_run.recoveries == 1
        frame = store.to_frame(counts)
        counts.push(1, 0)
    calls = len(list(folder.iterdir()))
    assert len(rows.take(1)) == 1
    assert sorted(rows.collect()) == [(user, step, 9) for user in range(10) for step in range(3)]
    assert sorted(frame.collect()) == [(user, 90) for user in range(10)]
    assert len(list(folder.iterdir())) == calls
