"""A worker's side of a loan: it fills its shard when the run starts, and sends it back in snapshots."""

from collections.abc import Collection

from sparkps import errors
from sparkps.client.checkpoints import SavedTables
from sparkps.client.client import Client
from sparkps.errors import StorageError
from sparkps.mesh.shard import WorkerShard
from sparkps.store import protocol, row_pieces, snapshots
from sparkps.store.functions import pack, unpack
from sparkps.store.resume_state import SnapshotPart
from sparkps.store.row_pieces import Assembly, RowPiece


def borrow(store: Client, generation: str, shard: WorkerShard) -> None:
    """Fill a shard with its rows of the store's tables."""
    tables = shard.tables
    for spec, counters, rows in unpack(store.ask_coordinator(protocol.lent_tables(generation))):
        tables.check_capacity(rows * spec.row_bytes // shard.count, f"table {spec.name!r}")
        partition = tables.new_partition(spec, rows // shard.count)
        partition.restore_counters(counters if shard.index == 0 else counters | {"unadmitted": 0})
        shard.adopt(partition)
    assembly = Assembly(tables)
    while piece := store.ask_coordinator(protocol.borrow_rows(generation, shard.index)):
        assembly.add(RowPiece(*piece))
    shard.memory.persistent = assembly.persistent()


def load(saved: SavedTables, shard: WorkerShard) -> None:
    """Fill a shard with its rows of a checkpoint."""
    folder = saved.folder
    contents = saved.contents
    for partition in shard.tables.read(folder, saved.specs, contents["tables"], contents["shards"]):
        shard.adopt(partition)
    shard.memory.persistent = snapshots.read_persistent_state(folder, contents["kept"], shard.index, shard.count)


def take(store: Client, generation: str, shard: WorkerShard, rank: int, part: SnapshotPart) -> None:
    """Send the store a snapshot of the shard, or write it where the store says. Every worker must make the call."""
    _send(store, generation, shard, rank, part, discarded=None)


def give_back(
    store: Client, generation: str, shard: WorkerShard, rank: int, part: SnapshotPart, discarded: Collection[str]
) -> None:
    """Send the store all tables but the `discarded` ones, at the end of the run. Every worker must make the call."""
    _send(store, generation, shard, rank, part, discarded)


def _send(
    store: Client, generation: str, shard: WorkerShard, rank: int, part: SnapshotPart, discarded: Collection[str] | None
) -> None:
    """No worker reads the shard meanwhile, since none goes on before all have sent theirs."""
    is_last = discarded is not None
    partitions = [each for name, each in sorted(shard.tables.by_name().items()) if name not in (discarded or ())]
    persistent = {} if is_last else shard.memory.persistent
    described = pack([(each.spec, each.counters(), each.size) for each in partitions])
    folder = store.ask_coordinator(protocol.begin_snapshot(generation, is_last, described))
    if folder is None:
        for whole in row_pieces.contents_of(partitions, persistent):
            for piece in row_pieces.cut_up(whole, shard.settings):
                store.ask_coordinator(protocol.return_rows(generation, is_last, piece))
    else:
        try:
            part = part._replace(written=snapshots.write(unpack(folder), shard.index, partitions, persistent))
        except StorageError as error:  # It costs only this checkpoint.
            part = part._replace(written={"error": errors.describe(error)})
    store.ask_coordinator(protocol.end_snapshot(generation, is_last, rank, part))
