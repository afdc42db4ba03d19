"""The bound on the old copies of a table that whole-table pulls keep alive."""

import threading

import numpy as np
import pytest

import sparkps as ps
from sparkps.store import copy_on_write, protocol


@pytest.mark.parametrize("keyed", [False, True])
def test_slow_readers_keep_at_most_two_old_copies_of_a_table(keyed, monkeypatch):
    monkeypatch.setattr(copy_on_write, "_NEGLIGIBLE", 0)
    with ps.ParameterStore() as store:
        table = store.keyed("a") if keyed else store.array("a", 100_000)
        keys = np.arange(100_000)
        table.pull(keys)
        (shard,) = store._shards.hosts.local
        held = {}

        def pull(reader):
            if keyed:
                held[reader] = shard.handle(reader, [protocol.items(table.spec.reference)])[0][1]
            else:
                held[reader] = shard.handle(reader, [protocol.pull(table.spec.reference, None, True)])[0]

        for reader in ("first", "second"):
            pull(reader)
            table.push(np.ones(100_000), keys)
        third = threading.Thread(target=pull, args=["third"])
        third.start()
        third.join(0.2)
        assert "third" not in held
        assert table.push_pull([1], [0]) == 3  # Nothing else waits.
        del held["first"]
        third.join(10)
        assert (held["second"][0], held["third"][0]) == (1, 3)


def test_a_part_of_a_keyed_tables_state_is_read_only_and_outlasts_later_pushes():
    with ps.ParameterStore() as store:
        table = store.keyed("a", 2)
        assert not table.get_state()["groups"]["rows"]["cells"].size
        table.push(np.ones((100, 2)), np.arange(100))
        part = table.get_state()["groups"]["rows"]["cells"][:5]
        table.push(np.ones((100, 2)), np.arange(100))
        assert not part.flags.writeable
        assert (part.sum(), table.sum()) == (10, 400)
