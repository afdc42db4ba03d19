"""A shard's partitions of the tables, and the limit on their memory."""

from collections.abc import Iterable
from typing import Any

from sparkps.errors import ArgumentError, LimitError
from sparkps.io.directory import Directory
from sparkps.jit import Array
from sparkps.store import snapshots
from sparkps.store.keyed import KeyedPartition
from sparkps.store.memory_limit import table_limit
from sparkps.store.partition import Partition, RangePartition
from sparkps.store.spec import TableSpec


class LocalTables(dict[str, Partition]):
    """The partitions on shard number `index` of so many `shards`, by `TableSpec.reference`."""

    def __init__(self, index: int, shards: int, max_bytes: int | None) -> None:
        self.index = index
        self.shards = shards
        self.max_bytes = max_bytes or table_limit(shards, shards)
        self.scheduled = False  # whether any table's rate has come from a schedule
        self.lent: dict[str, Partition] = {}  # the last snapshot of those that are with a run's workers

    def __missing__(self, reference: str) -> Partition:
        name = reference.partition(":")[2]
        if reference in self.lent:
            raise ArgumentError(
                f'table {name!r} is with the workers until their run ends (placement="workers"); '
                "in a worker, take its handle from worker.table"
            )
        raise ArgumentError(f"table {name!r} was dropped")

    def by_name(self) -> dict[str, Partition]:
        """Return the partitions by their tables' names."""
        return {partition.spec.name: partition for partition in (*self.lent.values(), *self.values())}

    def nbytes(self) -> int:
        """Return the size of all rows."""
        return _bytes_of(self.values()) + _bytes_of(self.lent.values())

    def lend(self) -> None:
        """Set all partitions aside, so that nothing reads or writes them."""
        self.lent.update(self)
        self.clear()

    def take_back(self) -> None:
        """Undo `lend`."""
        self.update(self.lent)
        self.lent.clear()

    def new_partition(self, spec: TableSpec, expected: int) -> Partition:
        """Return this shard's partition of a table, for rows that are about to be restored: so many, if it is keyed."""
        if spec.rows is None:
            return KeyedPartition(spec, expected * 51 // 50)  # 2% to spare, since hashes spread unevenly
        start, stop = spec.bounds(self.shards)[self.index : self.index + 2]
        return RangePartition(spec, start, stop, None)

    def create(self, spec: TableSpec, values: Array | None) -> None:
        """Make this shard's partition of a table, with these first values or with the spec's own."""
        if spec.rows is None:
            self._install(KeyedPartition(spec))
        else:
            start, stop = spec.bounds(self.shards)[self.index : self.index + 2]
            self.check_capacity((stop - start) * spec.row_bytes, f"table {spec.name!r}")
            self._install(RangePartition(spec, start, stop, values))

    def check_growth(self, partition: Partition, keys: Array | None) -> None:
        """Raise if rows for these keys would take a keyed table beyond the limit."""
        if not isinstance(partition, KeyedPartition) or keys is None:
            return
        row_bytes = partition.spec.row_bytes_with(len(partition.writers))
        if _bytes_of(self.values()) + len(keys) * row_bytes <= self.max_bytes:  # They fit even if all are new.
            return
        if new := partition.new_among(keys):
            self.check_capacity(new * row_bytes, f"{new:,} new keys in table {partition.spec.name!r}")

    def expect_writers(self, partition: Partition, writers: Iterable[int]) -> None:
        """Reserve memory for the copy of the weights that the partition's optimizer keeps for each writer."""
        if new := set(writers) - partition.writers:
            spec = partition.spec
            more = partition.size * (spec.row_bytes_with(len(new)) - spec.row_bytes)
            self.check_capacity(more, f"the optimizer's copies of table {spec.name!r} for {len(new):,} writers")
            partition.writers |= new

    def read(
        self, folder: Directory, specs: list[TableSpec], saved: list[dict[str, Any]], saved_by: int
    ) -> list[Partition]:
        """Return partitions for `adopt`, from the files that `saved_by` shards wrote."""
        tables = list(zip(specs, saved, strict=True))
        more = sum(
            spec.row_bytes_with(len(table["counters"]["writers"])) * file["rows"]
            for spec, table in tables
            for file in table["files"]["rows"]
        )
        replaced = _bytes_of(self[spec.reference] for spec in specs if spec.reference in self)
        self.check_capacity(more // self.shards - replaced, str(folder))
        return [
            snapshots.read_partition(folder, spec, table, self.index, self.shards, saved_by) for spec, table in tables
        ]

    def adopt(self, loaded: Partition, version: int) -> None:
        """Put a loaded partition in the place of its table's present one, if there is any."""
        partition = self.get(loaded.spec.reference, loaded)
        partition.replace_with(loaded, version)
        self._install(partition)

    def _install(self, partition: Partition) -> None:
        optimizer = partition.spec.optimizer
        if optimizer is not None and callable(optimizer.lr):
            self.scheduled = True
        self[partition.spec.reference] = partition

    def check_capacity(self, more: int, what: str) -> None:
        """Raise unless so many more bytes are within the limit."""
        total = _bytes_of(self.values()) + more
        if total > self.max_bytes:
            raise LimitError(
                f"{what} would bring a shard's tables to {total:,} bytes, above the limit of {self.max_bytes:,}; "
                "use more shards, or raise spark.sparkps.maxTableBytes"
            )


def _bytes_of(partitions: Iterable[Partition]) -> int:
    return sum(each.size * each.spec.row_bytes_with(len(each.writers)) for each in partitions)
