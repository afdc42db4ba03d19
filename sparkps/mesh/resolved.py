"""Resolved keys: all workers have taken them to their shards once, so their pushes and pulls move values alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.key_maps import taken
from sparkps.mesh.key_paths import KeyMaps, KeyPath, RowsOut
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec


def can_resolve(spec: TableSpec) -> bool:
    """Say whether a table's pushes can go without keys: its rows must stay where they are, and take sums of floats."""
    rows_stay = spec.rows is None and spec.admit_after == 1 and spec.max_age is None
    return rows_stay and spec.dtype.kind == "f" and not (spec.codec and spec.codec.error_feedback)


class Resolution(NamedTuple):
    """All that a worker keeps of some resolved keys."""

    keys: Array
    maps: KeyMaps
    rows: Array  # of all workers' keys, in this worker's shard


class ResolvedKeys:
    """What `worker.resolve` returns with shards in the workers. Where it can't be used as such, it is its keys.

    Attributes:
        number: It is the same in all workers, and names these keys in messages.
    """

    def __init__(
        self, held: SpillList[Resolution], keys: Array, path: KeyPath, shard: WorkerShard, spec: TableSpec
    ) -> None:
        self.number = len(held)
        self._held = held
        self._size = len(keys)
        self._tables = shard.tables
        self._partition = shard.tables[spec.reference]
        held.append(Resolution(keys, path.maps, self._located(self._partition, path.keys)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._held[self.number].keys, dtype)

    def __len__(self) -> int:
        return self._size

    @property
    def maps(self) -> KeyMaps:
        """How each stage has cut and joined the keys."""
        return self._held[self.number].maps

    def rows_in(self, partition: Partition) -> Array:
        """Return the rows of all workers' keys in a partition of this worker's shard. The caller holds its lock."""
        rows = self._held[self.number].rows
        if partition is self._partition:
            return rows
        return self._located(partition, taken(self._partition.keys, rows))

    def _located(self, partition: Partition, keys: Array) -> Array:
        self._tables.check_growth(partition, keys)
        return partition.locate(keys).astype(np.uint32)


class ResolvedPush(RowsOut):
    """A push to resolved keys. `pieces` has this worker's rows for the first stage, encoded by any codec."""

    def __init__(self, spec: TableSpec, keys: ResolvedKeys, pieces: Sequence[Any] = ()) -> None:
        super().__init__(keys.maps, np.empty(0, spec.dtype))
        self.spec = spec
        self.keys = keys
        self._pieces = pieces

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Cut the sums so far."""
        return super().cut(stage) if stage.depth else self._pieces

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Decode the senders' rows, and sum them."""
        if any(piece is None for piece in pieces):
            raise ArgumentError(f"some workers pushed resolved keys to table {self.spec.name!r}, and others didn't")
        codec = self.spec.codec
        if codec and not stage.depth:
            decoded = [np.zeros((size, self.spec.columns), self.spec.dtype) for size in self._maps.unions[0].sizes()]
            for payload, rows in zip(pieces, decoded, strict=True):
                codec.add(payload, rows, None)
            pieces = decoded
        super().merge(stage, pieces)
