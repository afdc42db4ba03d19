"""The changes that a transaction holds: pushes, and server functions that write.

A commit that fails stops its shard, so whatever can be refused is refused earlier: when a change is staged, when the
coordinator is about to decide on it, or by the shards' vote (`sparkps.store.voting`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.store import functions
from sparkps.store.partition import Partition, PushSlice
from sparkps.store.value_bounds import PushBound


@dataclass(slots=True)
class StagedPush:
    """One shard's slice of a push, which has been checked."""

    partition: Partition
    push_slice: PushSlice
    bound: PushBound
    size: int  # the bytes of its keys and its payload


class StagedUpdate(NamedTuple):
    """A server function that writes, with the partitions that it runs on."""

    partitions: list[Partition]  # the first is written, and the others are read
    function: functions.Function
    with_keys: bool


Change = StagedPush | StagedUpdate


def checked_push(
    partition: Partition, keys: Array | None, sparse: bool, payload: list[Array], largest: float, integers: bool
) -> StagedPush:
    """Return a push that kernels may trust. `largest` is the sender's bound on its values' magnitudes."""
    partition.check_keys(keys)
    spec = partition.spec
    codec = spec.codec_for(sparse)
    count = (partition.size if keys is None else len(keys)) * spec.columns
    if not codec.fits(payload, count, spec.dtype):
        raise ArgumentError(f"a push to {spec.name!r} doesn't hold the {count} {spec.dtype} values due")
    size = 0
    for array in payload:
        size += array.nbytes
    repeats = 1
    if keys is not None and len(keys):
        size += keys.nbytes
        repeats = len(keys)  # All of the keys may be the same.
        if integers and partition.value_bound.is_heavy(largest * repeats):
            repeats = _most_repeats(keys)
    return StagedPush(partition, PushSlice(keys, codec, payload), PushBound(largest * repeats, integers), size)


def _most_repeats(keys: Array) -> int:
    return int(np.bincount(KeyIndex(len(keys)).add(keys)).max())


def pushed_partitions(changes: Sequence[Change]) -> set[Partition]:
    """Return the partitions that some of the changes push to."""
    return {change.partition for change in changes if isinstance(change, StagedPush)}


def approve(changes: Sequence[Change]) -> None:
    """Refuse a commit for which a schedule has no rate. By then its update number is known, and nothing is applied."""
    partitions = pushed_partitions(changes)
    for partition in partitions:
        if partition.spec.optimizer:
            partition.spec.optimizer.rate_at(partition.decided + 1)
    for partition in partitions:
        partition.decided += 1


def commit(changes: Sequence[Change], writer: int) -> None:
    """Run the functions in order, then apply each table's pushes as one update."""
    slices: dict[Partition, list[PushSlice]] = {}
    for change in changes:
        if isinstance(change, StagedPush):
            slices.setdefault(change.partition, []).append(change.push_slice)
        else:
            functions.update(change.function, change.partitions, change.with_keys)
    for partition, listed in slices.items():
        partition.commit(listed, writer)
