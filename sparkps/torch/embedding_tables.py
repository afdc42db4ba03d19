"""The tables in which a module's embedding layers are trained."""

import threading
from typing import Any

from sparkps.client.client import Client
from sparkps.client.store import Store
from sparkps.client.table import KeyedTable
from sparkps.errors import require
from sparkps.learn.loop.resuming import last_rows_name
from sparkps.store.codec import Codec
from sparkps.store.optim import Optimizer
from sparkps.torch.embedding import Embedding


class EpochTable(KeyedTable):
    """The handle on a table that a callback's module has. It refuses all use once training has gone on."""

    def __init__(self, table: KeyedTable, is_over: threading.Event) -> None:
        self._table = table
        self._is_over = is_over
        self.spec = table.spec
        self.residual = None

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyedTable, (self._client, self.spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EpochTable":
        return self

    @property
    def _client(self) -> Client:  # type: ignore[override]
        require(
            not self._is_over.is_set(),
            "the sharded embeddings have changed since this epoch; use epoch.model within the callback, and with "
            "store=, keep it by sparkps.torch.save or state_dict()",
        )
        return self._table.client


def table_for(
    layer: Embedding,
    first: Embedding,
    store: Store,
    path: str,
    optimizer: Optimizer,
    codec: Codec | None,
    with_rows: bool,
) -> KeyedTable:
    """Return a table of the store for a layer: a new one, unless a frozen layer has one there.

    A new one gets the rows that the layer `first` has, or without `with_rows` none.
    """
    current = first.table if first.table is not None and store.holds(first.table) else None
    if current is not None and not layer.stand_in.requires_grad:
        return current
    name = _unused_name(store, f"embedding/{path}")
    table = store.keyed(
        name,
        layer.dim,
        init=layer.init,
        optimizer=layer.optimizer or optimizer,
        codec=codec,
        admit_after=layer.admit_after,
        max_age=layer.max_age,
    )
    if not with_rows:
        return table
    if current is not None:
        table.copy_from(current)
        return table
    keys, rows = first.items()
    if len(keys):  # A push to the table itself would count as a gradient.
        start = store.keyed(f"{name}/start", layer.dim)
        start.push(rows, keys)
        table.copy_from(start)
        store.drop(start.name)
    return table


def _unused_name(store: Store, prefix: str) -> str:
    taken = set(store.table_names())
    number = 0
    while {f"{prefix}/{number}", last_rows_name(f"{prefix}/{number}")} & taken:
        number += 1
    return f"{prefix}/{number}"
