"""`store.to_frame`. Without a session, it gives an Arrow table."""

import numpy as np
import pytest

import sparkps as ps
from sparkps.spark.run import table_frames


@pytest.mark.parametrize(("placement", "shards"), [("driver", 3), ("workers", 1)])
def test_a_frame_has_the_weights_of_one_commit(placement, shards, monkeypatch):
    """After each piece, the tables are pushed to and evicted from."""
    monkeypatch.setattr(table_frames, "_PIECE_BYTES", 64)
    values = np.arange(60.0).reshape(20, 3)
    keys = np.arange(20) * 2**58 - 7
    with ps.ParameterStore(None, placement, shards) as store:
        dense = store.matrix("dense", 20, 3, init=values, optimizer=ps.optim.Adam())
        keyed = store.keyed("keyed", dtype="int64")
        assert store.to_frame(keyed).to_pydict() == {"key": [], "value": []}

        def read(view, client, piece, real=table_frames._View.read):
            if view.row_shape:
                dense.push(np.ones((20, 3)))
            else:
                keyed.push([1, 1], [keys[-1], piece.start])
                keyed.evict(1)
            return real(view, client, piece)

        monkeypatch.setattr(table_frames._View, "read", read)
        keyed.push_async(-keys, keys)
        assert store.to_frame("keyed").sort_by("key").to_pydict() == {"key": list(keys), "value": list(-keys)}
        assert store.to_frame(dense).to_pydict() == {"key": list(range(20)), "value": values.tolist()}
        assert (dense.pull() < values).all()


def test_only_the_stores_own_tables_are_taken():
    with ps.ParameterStore() as store, ps.ParameterStore() as other:
        dropped = store.array("a", 1)
        store.drop("a")
        for table, message in [(other.array("a", 1), "another store"), ("b", "no table"), (dropped, "dropped")]:
            with pytest.raises(ps.ArgumentError, match=message):
                store.to_frame(table)


def test_executors_read_a_table_beyond_one_message_and_keep_it(spark):
    values = np.arange(400_000, dtype=np.float32).reshape(-1, 200)
    with ps.ParameterStore(spark, num_shards=2, settings={"maxMessageBytes": "1m"}) as store:
        table = store.matrix("m", 2000, 200, init=values)
        frame = store.to_frame(table)
        table.fill(0)
    assert frame.dtypes == [("key", "bigint"), ("value", "array<float>")]
    assert sorted(frame.selectExpr("key", "value[199]").collect()) == list(enumerate(values[:, 199]))
