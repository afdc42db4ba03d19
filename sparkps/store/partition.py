"""A shard's partition of a table: how its rows are read and updated, and the kind that holds a fixed range of them."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array, kernel, row_at
from sparkps.kernels.keys import KeyIndex, extent
from sparkps.store.clock import NO_WRITER
from sparkps.store.codec import PLAIN, Codec
from sparkps.store.init import Initializer
from sparkps.store.spec import TableSpec
from sparkps.store.value_bounds import ValueBound

Arrays = dict[str, Array]  # with a row for each key


@dataclass(slots=True)
class PushSlice:
    """What one push holds for one shard. Without keys it covers the whole partition."""

    keys: Array | None
    codec: Codec
    payload: list[Array]


class Partition:
    """The rows of one table that one shard holds.

    `store.map_shards` hands these to your function, which must change none of them. It may use `spec`,
    `size`, `keys`, `weights`, `cells`, `updates`, `stats()` and `read(keys, create=False)`. The other members
    are for the shard.

    Attributes:
        spec: The table's declaration.
        cells: The rows' weights with their optimizer state beside them, of shape (capacity, 1 + arrays of
            state, columns). The first `size` rows are in use.
        updates: How many commits have pushed to the table.

    Examples:
        >>> import sparkps as ps
        >>> with ps.ParameterStore(num_shards=2) as store:
        ...     table = store.array("w", 5)
        ...     store.map_shards(lambda shard, partitions: partitions["w"].keys.tolist())
        [[0, 1], [2, 3, 4]]
    """

    def __init__(self, spec: TableSpec, capacity: int) -> None:
        self.spec = spec
        self.updates = 0
        self.decided = 0  # on the coordinator: the updates that have a commit record, applied or not
        self.cells = np.zeros((capacity, spec.slots, spec.columns), spec.dtype)
        self.value_bound = ValueBound(spec)
        self.writers: set[int] = set()  # those that have their own copy of the weights, or have memory reserved for it
        self._version = 0
        self._renewed_at = 0  # mirrors older than this version hold rows that were evicted or loaded over
        self._versions: Array | None = None  # each row's last change; kept only once a mirror has asked
        self._row_indices = np.empty(0, np.uint32)  # scratch for `_renumber`
        self._writer_slots: dict[int, int] = {}
        self._views: list[weakref.ref[Array]] = []  # the copy-on-write views of `cells` that were handed out

    @property
    def size(self) -> int:
        """The number of rows."""
        raise NotImplementedError

    @property
    def keys(self) -> Array:
        """The key of each row."""
        raise NotImplementedError

    @property
    def weights(self) -> Array:
        """A view of the rows' weights, of shape (size, columns), in the order of `keys`."""
        return self.cells[: self.size, 0]

    def check_keys(self, keys: Array | None) -> None:
        """Refuse keys that kernels couldn't trust. None stands for all rows."""
        if keys is not None and (keys.ndim != 1 or keys.dtype.kind != "i"):
            raise ArgumentError(f"table {self.spec.name!r} got keys that aren't a list of integers")

    def locate(self, keys: Array) -> Array:
        """Return the keys' rows in `cells`, making any that are missing."""
        raise NotImplementedError

    def read(self, keys: Array, create: bool = True) -> Array:
        """Return a copy of some rows' weights, of shape (len(keys), columns).

        Args:
            keys: An array of integers, which must all belong to this shard. They aren't checked.
            create: Whether a keyed table makes the rows that it lacks. Otherwise it gives what they would
                start as.
        """
        return self.read_rows(self.locate(keys))

    def read_rows(self, rows: Array) -> Array:
        """Return a copy of the weights of rows that `locate` has given."""
        values = np.empty((len(rows), self.spec.columns), self.spec.dtype)
        _gather(self.cells, rows, values)
        return values

    def copy_on_write_view(self) -> Array:
        """Return all weights as a copy-on-write view: a write while the caller holds it goes to new memory."""
        return self._watched(self.weights)

    def copy_on_write_cells(self) -> Array:
        """Return all rows with their optimizer state likewise. It is read-only, and any part of it counts as held."""
        return np.asarray(self._watched(self.cells[: self.size]).data.toreadonly())

    def _watched(self, view: Array) -> Array:
        self._views = [held for held in self._views if held() is not None]
        self._views.append(weakref.ref(view))
        return view

    def changes(self, since: int) -> dict[str, Any]:
        """Return, for a mirror, the rows that have changed after version `since`.

        The answer is `whole`, and has every row, where the changes are unknown or would take more to send.
        """
        if self._versions is None:
            self._versions = np.zeros(len(self.cells), np.int64)
        if since >= self._renewed_at:
            rows = np.flatnonzero(self._versions[: self.size] > since)
            if len(rows) < self.size or self.spec.rows is None:
                values = self.read_rows(rows)
                return {"version": self._version, "whole": False, "keys": self.keys[rows], "values": values}
        keys = self.keys.copy() if self.spec.rows is None else None
        return {"version": self._version, "whole": True, "keys": keys, "values": self.copy_on_write_view()}

    def commit(self, pushes: list[PushSlice], writer: int) -> None:
        """Apply one update: add the pushes in order, or run the optimizer once on their sum."""
        self.updates += 1
        optimizer = self.spec.optimizer
        if optimizer is None:
            for push in pushes:
                rows = None if push.keys is None else self._pushed(push.keys)
                before = self.begin_write(rows)
                push.codec.add(push.payload, self.weights, rows)
                self.end_write(rows, before)
            return
        rows, gradient = self._sum(pushes, optimizer.lazy)
        slot = self._writer_slot(writer) if optimizer.state_per_writer else 0
        before = self.begin_write(rows)
        optimizer.update_rows(self.cells, rows, gradient, self.updates, slot)
        self.end_write(rows, before)

    def commit_rows(self, rows: Array, sums: Array) -> None:
        """Apply one lazy update to distinct rows that `locate` has given."""
        self.updates += 1
        optimizer = self.spec.optimizer
        before = self.begin_write(rows)
        if optimizer is None:
            PLAIN.add([sums], self.weights, rows)
        else:
            slot = self._writer_slot(NO_WRITER) if optimizer.state_per_writer else 0
            optimizer.update_rows(self.cells, rows, sums, self.updates, slot)
        self.end_write(rows, before)

    def begin_write(self, rows: Array | None) -> Array | None:
        """Prepare to change these rows' weights, or all, so that readers keep their snapshot.

        Call it before every change, and pass its answer to `end_write`.
        """
        if self._views:
            if any(held() is not None for held in self._views):
                self.cells = self.cells.copy()
            self._views = []
        if self._versions is None:
            return None
        return self.weights.copy() if rows is None else self.read_rows(rows)

    def end_write(self, rows: Array | None, before: Array | None) -> None:
        """Note, for mirrors, which rows the write changed."""
        if before is not None:
            self._version += 1
            rows = np.arange(self.size) if rows is None else rows
            _mark_changed(self.cells, rows, before, self._versions, self._version)

    def stats(self) -> dict[str, int]:
        """Return the partition's `rows` and `bytes`, and the table's `updates`."""
        size = self.cells.nbytes + self._row_indices.nbytes
        if self._versions is not None:
            size += self._versions.nbytes
        return {"rows": self.size, "bytes": size, "updates": self.updates}

    def contents(self) -> dict[str, Arrays]:
        """Return what a checkpoint holds beside the `counters`, in groups of arrays."""
        return {"rows": {"cells": self.cells[: self.size]}}

    def counters(self) -> dict[str, Any]:
        """Return what a checkpoint holds beside the `contents`, as JSON data."""
        writers = sorted(self._writer_slots, key=self._writer_slots.__getitem__)
        return {"updates": self.updates, "writers": writers}

    def restore_counters(self, counters: dict[str, Any]) -> None:
        """Take what `counters` returned."""
        self.updates = self.decided = counters["updates"]
        for writer in counters["writers"]:
            self._writer_slot(writer)

    def restore(self, group: str, rows: Arrays) -> None:
        """Take some rows of one group of `contents`, with their keys."""
        indices = self.locate(rows["keys"])
        self.cells[indices] = rows["cells"]

    def replace_with(self, loaded: "Partition", version: int) -> None:
        """Take over the contents of a loaded partition. Staged pushes refer to this object, so it stays."""
        version = max(version, self._version + 1)
        self.value_bound.measured = False
        vars(self).update(vars(loaded), value_bound=self.value_bound, _version=version, _renewed_at=version)

    def _pushed(self, keys: Array) -> Array:
        """Return the rows of a push's keys."""
        return self.locate(keys)

    def _first_values(self, values: Array, keys: Array) -> None:
        if isinstance(self.spec.init, Initializer):
            self.spec.init.fill(values, keys, self.spec.name)
        else:
            values[:] = self.spec.init

    def _sum(self, pushes: list[PushSlice], lazy: bool) -> tuple[Array, Array]:
        """Return the distinct rows to update and their gradient, summed in the pushes' order."""
        listed = [push.keys for push in pushes if push.keys is not None]
        if lazy and len(listed) == len(pushes):
            return self._sum_listed(pushes, [self._pushed(keys) for keys in listed])
        if not listed and len(pushes) == 1 and pushes[0].codec is PLAIN:
            return np.arange(self.size), pushes[0].payload[0].reshape(-1, self.spec.columns)
        targets = [None if push.keys is None else self._pushed(push.keys) for push in pushes]
        gradient = np.zeros((self.size, self.spec.columns))
        for push, rows in zip(pushes, targets, strict=True):
            push.codec.add(push.payload, gradient, rows)
        return np.arange(self.size), gradient

    def _sum_listed(self, pushes: list[PushSlice], targets: list[Array]) -> tuple[Array, Array]:
        """Do `_sum` for pushes that all list their keys.

        `targets` has each one's rows, and is overwritten.
        """
        if len(self._row_indices) < len(self.cells):
            self._row_indices = np.zeros(len(self.cells), np.uint32)
        distinct = np.empty(sum(map(len, targets)) + 1, np.int64)
        count = 0
        for rows in targets:
            count = _renumber(rows, self._row_indices, distinct, count)
        gradient = np.zeros((count, self.spec.columns))
        for push, indices in zip(pushes, targets, strict=True):
            push.codec.add(push.payload, gradient, indices)
        return distinct[:count], gradient

    def _writer_slot(self, writer: int) -> int:
        """Return the slot in `cells` of a writer's own copy of the last array of state, making it if need be."""
        if writer not in self._writer_slots:
            assert self.spec.optimizer is not None
            last = len(self.spec.optimizer.state)
            self.writers.add(writer)
            self._writer_slots[writer] = self.cells.shape[1]
            self.cells = np.concatenate([self.cells, self.cells[:, last : last + 1]], axis=1)
        return self._writer_slots[writer]


def sum_by_key(pushes: list[PushSlice], columns: int) -> tuple[Array, Array]:
    """Return the distinct keys of some pushes, which all list theirs, and each key's float64 sum."""
    listed = [push.keys for push in pushes if push.keys is not None]
    index = KeyIndex(sum(map(len, listed)))
    rows_by_push = [index.add(keys) for keys in listed]
    total = np.zeros((index.size, columns))
    for push, rows in zip(pushes, rows_by_push, strict=True):
        push.codec.add(push.payload, total, rows)
    return index.keys, total


@kernel
def _renumber(rows: Array, indices: Array, distinct: Array, count: int) -> int:
    """Replace each row by its index in `distinct[:count]`, appending new ones. Return the new count.

    `indices` is never cleared: an entry counts only if `distinct` agrees with it (Briggs and Torczon, 1993).
    """
    for i in range(len(rows)):
        row = row_at(indices, rows, i)
        distinct[np.uint64(count)] = row
        index = min(int(indices[row]), count)
        # A new row gets the index `count`. A branch on that would often be mispredicted.
        index += (count - index) * (distinct[np.uint64(index)] != np.int64(row))
        rows[i] = indices[row] = index
        count += index == count
    return count


@kernel
def _gather(cells: Array, rows: Array, values: Array) -> None:
    for i in range(len(rows)):
        row = row_at(cells, rows, i)
        for j in range(values.shape[1]):
            values[i, j] = cells[row, 0, j]


@kernel
def _mark_changed(cells: Array, rows: Array, before: Array, versions: Array, version: int) -> None:
    """Give `version` to each of the rows whose weights differ from those `before`."""
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for j in range(before.shape[1]):
            if cells[row, 0, j] != before[i, j]:
                versions[row] = version
                break


class RangePartition(Partition):
    """The partition of an array or a matrix: its rows from `start` up to `stop`."""

    def __init__(self, spec: TableSpec, start: int, stop: int, values: Array | None) -> None:
        super().__init__(spec, stop - start)
        self.start = start
        self.stop = stop
        if values is not None:
            self.weights[:] = values
        elif spec.init != 0:
            self._first_values(self.weights, self.keys)
        if spec.optimizer:
            spec.optimizer.init_state(self.cells)

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.stop - self.start

    @property
    def weights(self) -> Array:
        """A view of the rows' weights, of shape (size, columns), in the order of `keys`."""
        return self.cells[:, 0]

    @property
    def keys(self) -> Array:
        """The key of each row."""
        return np.arange(self.start, self.stop)

    def check_keys(self, keys: Array | None) -> None:
        """Also refuse keys outside the range."""
        if keys is None:
            return
        super().check_keys(keys)
        if not len(keys):
            return
        low, high = extent(keys)
        if low < self.start or high >= self.stop:
            raise ArgumentError(f"this shard of {self.spec.name!r} holds only rows {self.start} to {self.stop - 1}")

    def locate(self, keys: Array) -> Array:
        """Return the keys' rows in `cells`."""
        return np.subtract(keys, self.start, dtype=np.int64)
