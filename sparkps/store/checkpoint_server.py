"""The part of a shard that saves and loads its partitions. `sparkps.client.checkpoints` steers it."""

from collections.abc import Callable
from typing import Any

from sparkps import errors
from sparkps.errors import ArgumentError
from sparkps.io.directory import Directory
from sparkps.jit import Array
from sparkps.store import functions, snapshots
from sparkps.store.generations import Generations
from sparkps.store.local_tables import LocalTables
from sparkps.store.partition import Arrays, Partition

_REFUSALS = ("ArgumentError", "DivergedError")  # the kinds of error with which a commit is refused


class CheckpointServer:
    """The handlers of the operations on checkpoints. `is_busy` says whether a run or a job is under way."""

    def __init__(self, tables: LocalTables, generations: Generations, is_busy: Callable[[], bool]) -> None:
        self._tables = tables
        self._generations = generations
        self._is_busy = is_busy
        # What has been loaded waits here until all shards have theirs.
        self._loaded_partitions: list[Partition] = []
        self._loaded_state: Arrays = {}

    def save(self, client_id: str, folder: Array, names: list[str], generation: str | None) -> dict[str, Any]:
        """Write this shard's files, and return their descriptions."""
        persistent_state: Arrays = {}
        if generation:
            state = self._generations.find(generation)
            if state.failure and state.failure["kind"] in _REFUSALS:  # Its resume state may count the refused step.
                raise errors.rebuild(state.failure)
            persistent_state = state.collectives.memory.persistent
        by_name = self._tables.by_name()
        partitions = [by_name.get(name) for name in names]
        return snapshots.write(functions.unpack(folder), self._tables.index, partitions, persistent_state)

    def load(self, client_id: str, folder: Array, packed: Array, saved: dict[str, Any]) -> None:
        """Read this shard's rows from a checkpoint, and keep them aside."""
        if self._is_busy():
            raise ArgumentError("a store can't load while its run or map_partitions is under way")
        source: Directory = functions.unpack(folder)
        tables = self._tables
        partitions = tables.read(source, functions.unpack(packed), saved["tables"], saved["shards"])
        self._loaded_state = snapshots.read_persistent_state(source, saved["kept"], tables.index, tables.shards)
        self._loaded_partitions = partitions

    def unload(self, client_id: str) -> None:
        """Discard what has been loaded."""
        self._loaded_partitions = []
        self._loaded_state = {}

    def adopt(self, client_id: str, version: int, run_id: str) -> None:
        """Put what has been loaded in the tables' place."""
        partitions = self._loaded_partitions
        persistent_state = self._loaded_state
        self.unload(client_id)
        for loaded in partitions:
            self._tables.adopt(loaded, version)
        if run_id:
            self._generations.persistent_states[run_id] = persistent_state
