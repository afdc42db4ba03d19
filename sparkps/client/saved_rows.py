"""Chosen keyed tables in a checkpoint of another kind than a store's, such as a saved module.

Rows that are on shards are written and read there. Each table has an entry in the manifest, which is that of a store's
checkpoint with the number of `shards` that wrote it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparkps.client import checkpoints
from sparkps.client.client import Client
from sparkps.client.table import KeyedTable
from sparkps.errors import require
from sparkps.io.directory import Directory
from sparkps.jit import Array
from sparkps.store import protocol, snapshots
from sparkps.store.functions import pack, unpack
from sparkps.store.keyed import KeyedPartition
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec

Entry = dict[str, Any]


def write_table(folder: Directory, number: int, table: KeyedTable) -> Entry:
    """Have the shards write a table with its optimizer's state, as it is at one commit. `number` names its files."""
    client = table.client
    with checkpoints.paused(client, None):
        current = unpack(client.ask_coordinator(protocol.specs())).get(table.name)
        require(current and current.reference == table.spec.reference, f"table {table.name!r} was dropped")
        # Files are numbered by the table's place in this list, and no table has an empty name.
        written = client.ask_all(protocol.save(pack(folder), [""] * number + [table.name], None))
    return _entry(table.spec, written)


def table_beside(table: KeyedTable, name: str) -> KeyedTable:
    """Return the handle of another keyed table in the same store."""
    with table.client.lock():
        return KeyedTable(table.client, unpack(table.client.ask_coordinator(protocol.describe(name))))


def write_rows(folder: Directory, number: int, spec: TableSpec, keys: Array, rows: Array) -> Entry:
    """Write rows that this process holds, as the only shard of a table without an optimizer would."""
    partition = KeyedPartition(spec, len(keys))
    partition.restore("rows", {"keys": keys, "cells": rows[:, None], "last push": np.zeros(len(keys), np.int64)})
    return _entry(spec, [snapshots.write(folder, 0, [*[None] * number, partition], {})])


def load_table(client: Client, folder: Directory, entry: Entry, spec: TableSpec, serials: Iterator[int]) -> None:
    """Have the shards read their rows as a new table. `spec` has a name and a serial number that they don't have."""
    manifest = {"shards": entry["shards"], "tables": [entry | {"name": spec.name}], "kept": []}
    checkpoints.load(client, checkpoints.Checkpoint(folder, manifest), {spec.name: spec}, serials)


def read_rows(folder: Directory, entry: Entry, spec: TableSpec) -> Partition:
    """Return all rows of a table, in this process."""
    return snapshots.read_partition(folder, spec, entry, 0, 1, entry["shards"])


def _entry(spec: TableSpec, written: list[dict[str, Any]]) -> Entry:
    return checkpoints.table_entry(spec, [shard["tables"][-1] for shard in written]) | {"shards": len(written)}
