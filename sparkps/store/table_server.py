"""The part of a shard that declares, reads and drops tables."""

import time
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError, DeadlineError
from sparkps.jit import Array
from sparkps.settings import Settings
from sparkps.store import functions
from sparkps.store.copy_on_write import SharedPulls
from sparkps.store.keyed import KeyedPartition
from sparkps.store.local_tables import LocalTables
from sparkps.store.monitor import Monitor
from sparkps.store.partition import Partition, RangePartition

_POLL_SECONDS = 0.005  # between looks at the shared pulls, whose ends no one announces
_SMALL_PARTITION = 64 << 10  # bytes; a copy for each reader is no more than its connection takes anyway


class TableServer:
    """The handlers of the operations on tables that need no commit."""

    def __init__(self, monitor: Monitor, tables: LocalTables, settings: Settings) -> None:
        self._monitor = monitor
        self._tables = tables
        self._settings = settings
        self._shared_pulls = SharedPulls()
        self._views: dict[str, tuple[Array | range, Array]] = {}  # keys and weights, by the view's name

    def create(self, client_id: str, packed: Array, values: Array | None) -> None:
        """Make this shard's partition of a new table."""
        self._tables.create(functions.unpack(packed), values)

    def ensure(self, client_id: str, name: str, packed: Array) -> None:
        """Make a table's partition, unless the name is taken."""
        if name not in self._tables.by_name():
            self.create(client_id, packed, None)

    def drop(self, client_id: str, table: str) -> None:
        """Free a table's partition."""
        self._tables.pop(table, None)

    def names(self, client_id: str) -> list[str]:
        """Return the names of all tables."""
        return list(self._tables.by_name())

    def describe(self, client_id: str, name: str) -> Array:
        """Return a table's packed spec."""
        partitions = self._tables.by_name()
        if name not in partitions:
            raise ArgumentError(f"the store has no table named {name!r}; it has {sorted(partitions)}")
        return functions.pack(partitions[name].spec)

    def specs(self, client_id: str) -> Array:
        """Return all specs, packed."""
        return functions.pack({name: partition.spec for name, partition in self._tables.by_name().items()})

    def pull(self, client_id: str, table: str, keys: Array | None, create: bool) -> Array:
        """Return the keys' rows, or a copy-on-write view of all rows."""
        partition = self._tables[table]
        partition.check_keys(keys)
        if keys is None:
            return self._view_of(client_id, partition)
        if create:
            self._tables.check_growth(partition, keys)
        return partition.read(keys, create)

    def items(self, client_id: str, table: str) -> tuple[Array, Array]:
        """Return all keys, and a copy-on-write view of their rows."""
        partition = self._tables[table]
        values = self._view_of(client_id, partition)  # This may wait, so the keys are read after it.
        return partition.keys.copy(), values

    def open_view(self, client_id: str, view: str, table: str) -> int:
        """Keep a copy-on-write view of a partition, and return its number of rows."""
        partition = self._tables[table]
        keys = (
            range(partition.start, partition.stop) if isinstance(partition, RangePartition) else partition.keys.copy()
        )
        self._views[view] = keys, partition.copy_on_write_view()
        return partition.size

    def read_view(self, client_id: str, view: str, start: int, stop: int) -> tuple[Array, Array]:
        """Return a copy of some of a view's keys and weights."""
        if view not in self._views:
            raise ArgumentError("this view of a table has been closed")
        keys, weights = self._views[view]
        chosen = keys[start:stop]
        listed = np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
        return listed, weights[start:stop].copy()

    def close_view(self, client_id: str, view: str) -> None:
        """Free a view."""
        self._views.pop(view, None)

    def changes(self, client_id: str, table: str, since: int) -> dict[str, Any]:
        """Return the rows that a mirror lacks."""
        partition = self._tables[table]
        self._await_readers(client_id)
        answer = partition.changes(since)
        if answer["whole"]:
            self._shared_pulls.add(client_id, partition, answer["values"])
        return answer

    def stats(self, client_id: str, table: str) -> dict[str, int]:
        """Return the partition's counts."""
        return self._tables[table].stats()

    def evict(self, client_id: str, table: str, max_age: int) -> int:
        """Free a keyed table's old rows, and return their number."""
        partition = self._tables[table]
        assert isinstance(partition, KeyedPartition)
        return partition.evict(max_age)

    def apply(self, client_id: str, tables: list[str], packed: Array, with_keys: bool) -> list[Any]:
        """Return a server function's result in a list, which is empty if this shard holds no row of the table."""
        partitions = [self._tables[table] for table in tables]
        if not partitions[0].size:
            return []
        return [functions.evaluate(functions.unpack(packed), partitions, with_keys)]

    def visit(self, client_id: str, packed: Array) -> Any:
        """Return a function's result for all of this shard's partitions."""
        function = functions.unpack(packed)
        return functions.portable(function(self._tables.index, self._tables.by_name()))

    def _view_of(self, client_id: str, partition: Partition) -> Array:
        """Return all of a partition's weights without a copy, unless they are few."""
        if partition.cells.nbytes <= _SMALL_PARTITION:
            return partition.weights.copy()
        self._await_readers(client_id)
        view = partition.copy_on_write_view()
        self._shared_pulls.add(client_id, partition, view)
        return view

    def _await_readers(self, client_id: str) -> None:
        """Wait while other clients' pulls keep too many old copies of the tables alive."""
        deadline = time.monotonic() + self._settings.timeout
        while self._shared_pulls.must_wait(client_id, self._tables.values()):
            if time.monotonic() > deadline:
                raise DeadlineError("a pull waited for spark.sparkps.timeout while other clients didn't read theirs")
            self._monitor.wait(_POLL_SECONDS)
            self._monitor.check_open()
