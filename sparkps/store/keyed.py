"""A shard's partition of a keyed table: the keys that hash to it, with their admission and eviction."""

from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array, kernel, row_at
from sparkps.kernels.keys import KeyIndex, RecentRows, resized
from sparkps.store.codec import PLAIN
from sparkps.store.growth import grown
from sparkps.store.partition import Arrays, Partition, PushSlice
from sparkps.store.spec import TableSpec

_COUNT = 0  # the columns of a key's admission counts
_LAST_PUSH = 1


class KeyedPartition(Partition):
    """The partition of a keyed table.

    Beside what `Partition` offers to `store.map_shards`, it has `contains`.

    A row appears at its key's first use, or once pushes have listed the key `admit_after` times, and leaves
    when it is evicted. Rows lie in the order in which they appeared.
    """

    def __init__(self, spec: TableSpec, expected: int = 0) -> None:
        self._index = KeyIndex(expected)
        super().__init__(spec, self._index.capacity)
        self._last_push = np.zeros(self._index.capacity, np.int64)
        self._candidates = KeyIndex()  # keys that were pushed while they had no row; `_admission` has their counts
        self._admission = np.zeros((self._candidates.capacity, 2), np.int64)
        self._unadmitted = 0
        self._pulled = RecentRows()

    @property
    def size(self) -> int:
        """The number of rows."""
        return self._index.size

    @property
    def keys(self) -> Array:
        """The key of each row."""
        return self._index.keys

    def check_keys(self, keys: Array | None) -> None:
        """Also refuse None, since a keyed table needs keys."""
        if keys is None:
            raise ArgumentError(f"keyed table {self.spec.name!r} needs keys")
        super().check_keys(keys)

    def locate(self, keys: Array) -> Array:
        """Return the keys' rows in `cells`, making any that are missing."""
        known = self.size
        rows = self._index.add(keys)
        if self.size > known:
            self._start_rows(known)
        return rows

    def contains(self, keys: Array) -> Array:
        """Return a boolean for each of an array of keys: whether it has a row on this shard."""
        return self._index.find(keys) >= 0

    def read(self, keys: Array, create: bool = True) -> Array:
        """Return a copy of the keys' weights.

        A key that gets no row gives the values that its row would start with.
        """
        if create and self.spec.admit_after == 1:
            rows = self.locate(keys)
            self._pulled.keep(keys, rows)
            return self.read_rows(rows)
        rows = self._index.find(keys)
        absent = rows < 0
        values = self.read_rows(np.maximum(rows, 0))
        first = np.empty((absent.sum(), self.spec.columns), self.spec.dtype)
        self._first_values(first, keys[absent].astype(np.int64))
        values[absent] = first
        return values

    def new_among(self, keys: Array) -> int:
        """Return how many distinct keys among these have no row."""
        return len(np.unique(keys[self._index.find(keys) < 0]))

    def contents(self) -> dict[str, Arrays]:
        """Return the rows, and the admission counts.

        Checkpoints call the latter "sighted" and "sightings".
        """
        rows = {"keys": self.keys, "cells": self.cells[: self.size], "last push": self._last_push[: self.size]}
        candidates = {"keys": self._candidates.keys, "sightings": self._admission[: self._candidates.size]}
        return {"rows": rows, "sighted": candidates}

    def counters(self) -> dict[str, Any]:
        """Also count the pushed rows that weren't admitted."""
        return super().counters() | {"unadmitted": self._unadmitted}

    def restore_counters(self, counters: dict[str, Any]) -> None:
        """Take what `counters` returned."""
        super().restore_counters(counters)
        self._unadmitted = counters["unadmitted"]

    def restore(self, group: str, rows: Arrays) -> None:
        """Take some rows, or some admission counts."""
        if group == "rows":
            known = self.size
            indices: Array | slice = self._index.add(rows["keys"])
            self._grow()
            if self.size - known == len(rows["keys"]):
                indices = slice(known, self.size)
            self.cells[indices] = rows["cells"]
            self._last_push[indices] = rows["last push"]
        else:
            indices = self._candidate_rows(rows["keys"])
            self._admission[indices] = rows["sightings"]

    def copy_rows(self, keys: Array | None) -> "KeyedPartition":
        """Return a copy of the rows and the admission counts that these distinct keys have, or of all."""
        copy = KeyedPartition(self.spec, self.size if keys is None else len(keys))
        copy.restore_counters(self.counters())
        for (group, arrays), index in zip(self.contents().items(), (self._index, self._candidates), strict=True):
            if keys is not None:
                rows = index.find(keys)
                arrays = {name: array[rows[rows >= 0]] for name, array in arrays.items()}
            copy.restore(group, arrays)
        return copy

    def commit(self, pushes: list[PushSlice], writer: int) -> None:
        """Apply one update to the admitted keys, and evict if it is time to."""
        if self.spec.admit_after > 1:
            pushes = self._admitted(pushes)
        super().commit(pushes, writer)
        if self.spec.max_age and self.updates % self.spec.max_age == 0:
            self.evict(self.spec.max_age)

    def commit_rows(self, rows: Array, sums: Array) -> None:
        """Also note that the rows were pushed, for a later `evict`."""
        _stamp(self._last_push, rows, self.updates + 1)
        super().commit_rows(rows, sums)

    def evict(self, max_age: int) -> int:
        """Free the rows and admission counts that none of the last `max_age` updates listed.

        Return how many rows.
        """
        recent = self._admission[: self._candidates.size, _LAST_PUSH] > self.updates - max_age
        self._candidates, (self._admission,) = _keep(self._candidates, recent, self._admission)
        keep = self._last_push[: self.size] > self.updates - max_age
        if not keep.all():
            self._index, (self.cells, self._last_push) = _keep(self._index, keep, self.cells, self._last_push)
            self._version += 1
            self._renewed_at = self._version
            self._versions = None
            self._pulled = RecentRows()
            self._row_indices = np.empty(0, np.uint32)
        return len(keep) - self.size

    def stats(self) -> dict[str, int]:
        """Also count the index's bytes, and as `unadmitted` the pushed rows that were left out."""
        stats = super().stats()
        stats["bytes"] += self._index.nbytes + self._last_push.nbytes
        stats["bytes"] += self._candidates.nbytes + self._admission.nbytes
        return stats | {"unadmitted": self._unadmitted}

    def _pushed(self, keys: Array) -> Array:
        rows = self._pulled.take(keys)
        rows = self.locate(keys) if rows is None else rows
        _stamp(self._last_push, rows, self.updates)
        return rows

    def _grow(self) -> None:
        """Grow the arrays to the index's capacity."""
        capacity = self._index.capacity
        if capacity > len(self.cells):
            self.cells = grown(self.cells, capacity)
            self._last_push = grown(self._last_push, capacity)
            if self._versions is not None:
                self._versions = grown(self._versions, capacity)

    def _start_rows(self, first: int) -> None:
        """Give the rows from `first` on their first values."""
        self._grow()
        new = slice(first, self.size)
        self._first_values(self.cells[new, 0], self.keys[new])
        if self.spec.optimizer:
            self.spec.optimizer.init_state(self.cells[new])
        self._last_push[new] = self.updates
        if self._versions is not None:
            self._version += 1
            self._versions[new] = self._version

    def _admitted(self, pushes: list[PushSlice]) -> list[PushSlice]:
        """Count the keys that have no row, and return the pushes without those whose counts are still too low."""
        keys = np.concatenate([push.keys for push in pushes])
        rows = self._candidate_rows(keys[self._index.find(keys) < 0])
        np.add.at(self._admission[:, _COUNT], rows, 1)
        self._admission[rows, _LAST_PUSH] = self.updates
        ready = self._admission[rows, _COUNT] >= self.spec.admit_after
        self._unadmitted += int((~ready).sum())
        self._admission[rows[ready], _COUNT] = 0
        self.locate(self._candidates.keys[rows[ready]])
        return [self._known_rows_of(push) for push in pushes]

    def _candidate_rows(self, keys: Array) -> Array:
        """Return the keys' rows in `_admission`, making any that are missing."""
        rows = self._candidates.add(keys)
        if self._candidates.capacity > len(self._admission):
            self._admission = resized(self._admission, self._candidates.capacity)
        return rows

    def _known_rows_of(self, push: PushSlice) -> PushSlice:
        """Return a push, decoded, without the keys that have no row."""
        assert push.keys is not None
        values = np.zeros((len(push.keys), self.spec.columns), self.spec.dtype)
        push.codec.add(push.payload, values, None)
        known = self._index.find(push.keys) >= 0
        return PushSlice(push.keys[known], PLAIN, [values[known].reshape(-1)])


def _keep(index: KeyIndex, keep: Array, *arrays: Array) -> tuple[KeyIndex, list[Array]]:
    """Return a tight index of the kept keys, and the same rows of `arrays`."""
    kept = KeyIndex(int(keep.sum()))
    kept.add(index.keys[keep])
    return kept, [resized(array[: index.size][keep], kept.capacity) for array in arrays]


@kernel
def _stamp(stamps: Array, rows: Array, value: int) -> None:
    for i in range(len(rows)):
        stamps[row_at(stamps, rows, i)] = value
