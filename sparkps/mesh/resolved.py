"""Resolved keys: all workers have taken them to their shards once, so their pushes and pulls move values alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.kernels.key_maps import taken
from sparkps.mesh.key_paths import NO_KEYS, KeyPath, RowsOut
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec


def can_resolve(spec: TableSpec) -> bool:
    """Say whether a table's pushes can go without keys: its rows must stay where they are, and take sums of floats."""
    rows_stay = spec.rows is None and spec.admit_after == 1 and spec.max_age is None
    return rows_stay and spec.dtype.kind == "f" and not (spec.codec and spec.codec.error_feedback)


class ResolvedKeys:
    """What `worker.resolve` returns with shards in the workers. Where it can't be used as such, it is its keys.

    Attributes:
        number: It is the same in all workers, and names these keys in messages.
        path: How each stage has cut and joined the keys.
    """

    def __init__(self, number: int, keys: Any, path: KeyPath, shard: WorkerShard, spec: TableSpec) -> None:
        self.number = number
        self.path = path
        self._keys = keys
        self._tables = shard.tables
        self._partition = shard.tables[spec.reference]
        self._rows = self._located(self._partition, path.keys)
        path.keys = NO_KEYS  # The partition has them now.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._keys, dtype)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def nbytes(self) -> int:
        """The memory that it takes, beside the caller's keys."""
        return self.path.nbytes + self._rows.nbytes

    def rows_in(self, partition: Partition) -> Array:
        """Return the rows of all workers' keys in a partition of this worker's shard. The caller holds its lock."""
        if partition is self._partition:
            return self._rows
        return self._located(partition, taken(self._partition.keys, self._rows))

    def _located(self, partition: Partition, keys: Array) -> Array:
        self._tables.check_growth(partition, keys)
        return partition.locate(keys).astype(np.uint32)


class ResolvedPush(RowsOut):
    """A push to resolved keys. `pieces` has this worker's rows for the first stage, encoded by any codec."""

    def __init__(self, spec: TableSpec, keys: ResolvedKeys, pieces: Sequence[Any] = ()) -> None:
        super().__init__(keys.path, np.empty(0, spec.dtype))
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
            decoded = [
                np.zeros((size, self.spec.columns), self.spec.dtype) for size in self.keys.path.unions[0].sizes()
            ]
            for payload, rows in zip(pieces, decoded, strict=True):
                codec.add(payload, rows, None)
            pieces = decoded
        super().merge(stage, pieces)
