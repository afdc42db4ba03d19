"""Pushes and server functions on their way to the shards. Each flow ends with the `Change`s for this worker's shard."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.key_maps import Union
from sparkps.mesh.key_paths import cut_by_owner
from sparkps.mesh.rounds import Flow
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store import changes, checked_arithmetic
from sparkps.store.changes import Change, StagedPush, StagedUpdate
from sparkps.store.codec import PLAIN
from sparkps.store.functions import unpack
from sparkps.store.partition import Partition, PushSlice
from sparkps.store.value_bounds import PushBound


class Piece(NamedTuple):
    """A push's slice for one group of shards. The fields are those of `protocol.push`."""

    keys: Array | None
    sparse: bool
    payload: list[Array]
    largest: float
    integers: bool


class _Decoded(NamedTuple):
    keys: Array | None
    rows: Array  # in the table's type
    integers: bool


def summed_push(partition: Partition, keys: Array | None, rows: Array, integers: bool = False) -> StagedPush:
    """Return the change for rows that have been decoded on their way. Their keys may repeat."""
    mass = float(checked_arithmetic.largest(rows)) * (1 if keys is None else max(1, len(keys)))
    return StagedPush(partition, PushSlice(keys, PLAIN, [rows.reshape(-1)]), PushBound(mass, integers), rows.nbytes)


class Pushes(Flow):
    """The pushes of a step to one table, with their keys. `by_group` has this worker's own, cut for the first stage.

    Only the first stage carries a codec's payloads. Later ones carry their sums, in the table's type.
    """

    def __init__(self, shard: WorkerShard, table: str, by_group: Sequence[list[Piece]] = ()) -> None:
        self.changes: list[Change] = []
        self._partition = shard.tables[table]
        self._spec = self._partition.spec
        self._shards = shard.count
        self._by_group = by_group
        self._held: list[_Decoded] = []

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Cut each push by the shards' groups."""
        if not stage.depth:
            return self._by_group
        return [list(pieces) for pieces in zip(*(self._cut(stage, push) for push in self._held), strict=True)]

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Sum the pushes, or turn them into changes."""
        arrived = [push for listed in pieces for push in listed or ()]
        if stage.is_last and not stage.depth:
            self.changes = [changes.checked_push(self._partition, *push) for push in arrived]
            return
        decoded = [_Decoded(*push) if stage.depth else self._decoded(stage, Piece(*push)) for push in arrived]
        if stage.is_last:
            self.changes = [summed_push(self._partition, *push) for push in decoded]
            return
        whole = [push for push in decoded if push.keys is None]
        listed = [push for push in decoded if push.keys is not None]
        self._held = [*self._summed(whole), *self._summed(listed)]

    def _first_row(self, shard: int) -> int:
        assert self._spec.rows is not None
        return self._spec.rows * shard // self._shards

    def _cut(self, stage: Stage, push: _Decoded) -> list[_Decoded]:
        if push.keys is None:
            starts = [self._first_row(bound) - self._first_row(stage.bounds[0]) for bound in stage.bounds]
            return [push._replace(rows=push.rows[start:stop]) for start, stop in pairwise(starts)]
        cut = cut_by_owner(stage, self._spec.owners(push.keys, self._shards))
        pairs = zip(cut.pieces(push.keys), cut.pieces(push.rows), strict=True)
        return [_Decoded(keys, rows, push.integers) for keys, rows in pairs]

    def _decoded(self, stage: Stage, piece: Piece) -> _Decoded:
        spec = self._spec
        codec = spec.codec_for(piece.sparse)
        if codec is PLAIN:
            return _Decoded(piece.keys, piece.payload[0].reshape(-1, spec.columns), piece.integers)
        if piece.keys is None:
            count = self._first_row(stage.bounds[stage.own + 1]) - self._first_row(stage.bounds[stage.own])
        else:
            count = len(piece.keys)
        rows = np.zeros((count, spec.columns), spec.dtype)
        codec.add(piece.payload, rows, None)
        return _Decoded(piece.keys, rows, piece.integers)

    def _summed(self, pushes: list[_Decoded]) -> list[_Decoded]:
        """Return the sum of pushes that all have keys, or none has. They stay apart if it would lose anything."""
        if len(pushes) < 2 or not self._can_sum(pushes):
            return pushes
        keys = None
        if pushes[0].keys is None:
            total = pushes[0].rows.astype(np.float64)
            for push in pushes[1:]:
                total += push.rows
        else:
            keys, union = Union.of([push.keys for push in pushes if push.keys is not None])
            total = union.sum([push.rows for push in pushes])
        with np.errstate(over="ignore"):  # The shard finds what doesn't fit.
            return [_Decoded(keys, total.astype(self._spec.dtype), pushes[0].integers)]

    def _can_sum(self, pushes: list[_Decoded]) -> bool:
        """Say whether the sum is as good as its terms: admission counts the pushes, and integers must stay exact."""
        if self._spec.admit_after > 1 or len({push.integers for push in pushes}) > 1:
            return False
        if not pushes[0].integers:
            return True
        dtype = self._spec.dtype
        exact = min(np.iinfo(dtype).max, 2**52) if dtype.kind == "i" else 2 ** np.finfo(dtype).nmant
        return bool(sum(_mass(push) for push in pushes) <= exact)


def _mass(push: _Decoded) -> float:
    """Return the most that a push adds to any one cell."""
    sizes = np.abs(push.rows.astype(np.float64))
    if push.keys is not None:
        sizes = Union.of([push.keys])[1].sum([sizes])
    return float(sizes.max(initial=0))


class Updates(Flow):
    """A step's server functions, which go to all shards. Each is its worker's rank and `protocol.update`'s fields."""

    def __init__(self, shard: WorkerShard, updates: Sequence[Any] = ()) -> None:
        self.changes: list[Change] = []
        self._tables = shard.tables
        self._updates = list(updates)

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Give each group all of them."""
        return [self._updates] * len(stage.partners)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Keep them in the order of their workers."""
        self._updates = sorted((update for listed in pieces for update in listed or ()), key=lambda update: update[0])
        if stage.is_last:
            self.changes = [
                StagedUpdate([self._tables[table] for table in tables], unpack(packed), with_keys)
                for _, tables, packed, with_keys in self._updates
            ]
