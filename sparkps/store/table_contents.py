"""The part of a shard that hands out and replaces all that a partition holds. `client/table_states.py` steers it."""

import time
from typing import Any

from sparkps.jit import Array
from sparkps.store.local_tables import LocalTables
from sparkps.store.partition import Arrays, Partition
from sparkps.store.row_pieces import contents_of


class ContentsServer:
    """The handlers of the operations on a table's rows together with their optimizer state."""

    def __init__(self, tables: LocalTables) -> None:
        self._tables = tables
        self._incoming: Partition | None = None  # It waits here until all shards have theirs.

    def contents(self, client_id: str, table: str) -> tuple[dict[str, Any], dict[str, Arrays]]:
        """Return a partition's counters, and its rows by group, which no later write changes."""
        partition = self._tables[table]

        def kept(name: str, array: Array) -> Array:
            is_large = name == "cells" and partition.spec.rows is None  # as a keyed table may fill the memory
            return partition.copy_on_write_cells() if is_large else array.copy()

        groups = {
            piece.group: {name: kept(name, array) for name, array in piece.arrays.items()}
            for piece in contents_of([partition], {})
        }
        return partition.counters(), groups

    def begin_contents(self, client_id: str, table: str, counters: dict[str, Any], rows: int) -> None:
        """Start new contents for a partition, with room for so many rows."""
        partition = self._tables[table]
        spec = partition.spec
        more = (rows - partition.size) * spec.row_bytes_with(len(counters["writers"]))
        self._tables.check_capacity(more, f"the rows of table {spec.name!r}")
        self._incoming = self._tables.new_partition(spec, rows)
        self._incoming.restore_counters(counters)

    def add_contents(self, client_id: str, group: str, arrays: Arrays) -> None:
        """Add rows to the new contents."""
        assert self._incoming is not None
        self._incoming.restore(group, arrays)

    def copy_contents(self, client_id: str, table: str, source: str) -> None:
        """Start new contents for a partition, as a copy of another table's."""
        original = self._tables[source]
        self.begin_contents(client_id, table, original.counters(), original.size)
        for piece in contents_of([original], {}):
            self.add_contents(client_id, piece.group, piece.arrays)

    def end_contents(self, client_id: str, succeeded: bool) -> None:
        """Put the new contents in their partition's place, or else discard them."""
        incoming, self._incoming = self._incoming, None
        if succeeded and incoming is not None:
            self._tables.adopt(incoming, time.time_ns())
