"""Keeping the best epoch's rows of a model's keyed tables, on the shards."""

from sparkps.client.store import Store
from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker


class BestRows:
    """Copies of the keyed tables.

    In lockstep nothing changes while an epoch is scored, so one copy is made ahead of the next step's pushes, and only
    of a better epoch. Otherwise the other workers go on pushing. Two copies then take turns: one has the best rows, and
    the other takes those that are about to be scored. They are written through the driver's handles, so that no step
    can drop the writes. `improvements` counts the better epochs so far, which says whose turn it is.
    """

    def __init__(self, store: Store, prefix: str, tables: dict[str, KeyedTable], lockstep: bool) -> None:
        self._tables = tables
        self._lockstep = lockstep
        turns = 1 if lockstep else 2
        self._copies = [_declare_like(store, f"{prefix}{turn}/", tables) for turn in range(turns)]

    def start_from_tables(self) -> None:
        """Take the tables' present rows for the best, before the first epoch."""
        _copy(self._tables, self._copies[0])

    def to_score(self, improvements: int) -> dict[str, KeyedTable]:
        """Return the tables to score in place of the model's own: none in lockstep, and otherwise fresh copies."""
        if self._lockstep:
            return {}
        spare = self._copies[(improvements + 1) % 2]
        _copy(self._tables, spare)
        return spare

    def keep(self, worker: Worker) -> None:
        """Keep the rows that were just scored. Outside lockstep they are in a copy already."""
        if self._lockstep:
            for name, table in self._tables.items():
                worker.table(self._copies[0][name].name).copy_from(worker.table(table.name))

    def restore(self, improvements: int) -> None:
        """Put the best rows back into the model's tables."""
        _copy(self._copies[improvements % len(self._copies)], self._tables)


def _declare_like(store: Store, prefix: str, tables: dict[str, KeyedTable]) -> dict[str, KeyedTable]:
    return {
        name: store.keyed(prefix + name, table.shape[1], dtype=table.dtype, init=table.spec.init)
        for name, table in tables.items()
    }


def _copy(sources: dict[str, KeyedTable], targets: dict[str, KeyedTable]) -> None:
    for name, source in sources.items():
        targets[name].copy_from(source)
