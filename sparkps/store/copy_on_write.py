"""The whole-table pulls that are under way, and the bound on the old copies of tables that they keep alive.

Such a pull gets a copy-on-write view of its partition: a write while the view lives goes to a new copy. A slow reader
thus holds on to an old one. New pulls wait while the old copies outweigh the tables, so together they never take more
than three times the tables' memory, and `_NEGLIGIBLE`.
"""

import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.store.partition import Partition

_NEGLIGIBLE = 64 << 20  # bytes of old copies for which no one waits


class _SharedPull(NamedTuple):
    client_id: str
    partition: "weakref.ref[Partition]"
    view: "weakref.ref[Array]"
    nbytes: int  # of the cells that the view keeps alive


class SharedPulls:
    """The pulls that share a partition's memory. Each is under way for as long as its view lives."""

    def __init__(self) -> None:
        self._pulls: list[_SharedPull] = []

    def add(self, client_id: str, partition: Partition, view: Array) -> None:
        """Record that a client has been given a view of the partition's memory."""
        self._pulls.append(_SharedPull(client_id, weakref.ref(partition), weakref.ref(view), partition.cells.nbytes))

    def must_wait(self, client_id: str, partitions: Iterable[Partition]) -> bool:
        """Say whether a new pull has to wait. A client that holds a view never does, as others may wait for it."""
        self._pulls = [pull for pull in self._pulls if pull.view() is not None]
        old_copies: dict[int, int] = {}  # their bytes, by their ids
        for pull in self._pulls:
            if pull.client_id == client_id:
                return False
            view = pull.view()
            if view is None or view.base is None:
                continue
            partition = pull.partition()
            if partition is None or not np.may_share_memory(view, partition.cells):
                old_copies[id(view.base)] = pull.nbytes
        held = sum(old_copies.values())
        return held > _NEGLIGIBLE and held > sum(partition.cells.nbytes for partition in partitions)
