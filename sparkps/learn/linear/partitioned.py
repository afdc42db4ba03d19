"""Weighing a linear model or a factorization machine, and writing one that is too large to collect as part files."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.directory import Directory
from sparkps.io.row_files import as_fixed_lists
from sparkps.jit import Array
from sparkps.kernels.keys import owners
from sparkps.learn.linear.batches import MOMENT_COLUMNS, count_keys, distinct_keys
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.scorer import COEFFICIENT, LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.model_limit import ModelLimit
from sparkps.learn.part_files import KEY, PartFiles
from sparkps.learn.row_source import PartFileRows
from sparkps.store.keyed import KeyedPartition
from sparkps.store.spec import KEY_BYTES

# By table: those of the linked keys that it has, in ascending order, and their rows
LinkedRows = dict[str, tuple[Array, Array]]


def too_large(
    worker: Worker, model_limit: ModelLimit, keys: Callable[[], Iterable[Array]], problem: Problem, names: pa.Table
) -> bool:
    """Say whether the model exceeds the limit. Every worker must make the call.

    The driver would collect a row for each distinct key in the lists that `keys` yields in all workers, and
    each worker's names.
    """
    if not model_limit.applies:
        return False
    row_bytes = _row_bytes(problem.model_spec.columns)
    model_limit = model_limit.with_tables(_table_bytes(problem) / row_bytes)
    # Counting a key once for each batch that has it gives a bound, which spares most fits the exact count.
    if worker.all_reduce(row_bytes * sum(map(len, keys())) + names.nbytes) <= model_limit.max_bytes:
        return False
    distinct = count_keys(worker, keys())
    own_bytes = names.nbytes
    if worker.rank == 0:
        own_bytes += row_bytes * distinct
    return model_limit.is_exceeded(worker, own_bytes)


def write(
    worker: Worker,
    folder: Directory,
    table: str,
    linked: Array,
    added: Array,
    finish: Callable[[TrainedTables, Array], LinearScorer],
) -> LinearScorer:
    """Have the shards write the model, a file at a time, and return the scorer that reads those files.

    The model has the keys of `table`, and perhaps of `added`. `finish(tables, keys)` returns the model at
    these ascending keys, from tables that show no others. They always include the few `linked` keys, on which
    the rows of others may depend.
    """
    linked_rows = _rows_at(worker, linked)
    further_keys = np.concatenate([linked, added])
    shards = worker.num_shards

    def make_batches(shard: int, partitions: dict[str, Any], rows: int) -> Iterator[pa.RecordBatch]:
        own_further = further_keys[owners(further_keys, shards) == shard]
        own = np.sort(distinct_keys([partitions[table].keys, own_further]))
        for start in range(0, len(own), rows):
            chunk = own[start : start + rows]
            keys = np.sort(distinct_keys([chunk, linked]))
            scorer = finish(_TablesAtKeys(keys, linked_rows, partitions), keys)
            in_chunk = np.isin(scorer.keys, chunk, assume_unique=True)
            columns = [scorer.keys[in_chunk], as_fixed_lists(scorer.coefficients[in_chunk])]
            yield pa.record_batch(columns, [KEY, COEFFICIENT])

    # The linked keys alone give the intercepts and the scale.
    core = finish(_TablesAtKeys(linked, linked_rows, {}), linked)
    parts = PartFiles.write(worker, folder, _row_bytes(core.rows.width), make_batches)
    core.rows = PartFileRows(parts, COEFFICIENT, core.rows.width, np.float64)
    return core


def _row_bytes(columns: int) -> int:
    """Return the size of a key and its doubles."""
    return 8 + 8 * columns


def _table_bytes(problem: Problem) -> int:
    """Return a bound on what the tables take for a key: a row in each, with up to three doubles for a coefficient."""
    columns = problem.model_spec.columns
    doubles = [3 * columns, MOMENT_COLUMNS, *[2 * columns] * bool(problem.l1.any())]
    return sum(KEY_BYTES + 8 * count for count in doubles)


def _rows_at(worker: Worker, keys: Array) -> LinkedRows:
    """Return the rows that each keyed table has for these keys, on any shard."""

    def own_rows(shard: int, partitions: dict[str, Any]) -> LinkedRows:
        found = {}
        for name, partition in partitions.items():
            if isinstance(partition, KeyedPartition):
                present = keys[partition.contains(keys)]
                found[name] = present, partition.read(present, create=False)
        return found

    answers = worker.map_shards(own_rows)
    merged = {}
    for name in answers[0]:
        present, rows = map(np.concatenate, zip(*(answer[name] for answer in answers), strict=True))
        order = np.argsort(present)
        merged[name] = present[order], rows[order]
    return merged


class _TablesAtKeys(NamedTuple):
    """The `TrainedTables` of a few `keys`, whose rows are in one shard's `partitions` or among the `linked_rows`."""

    keys: Array
    linked_rows: LinkedRows
    partitions: dict[str, KeyedPartition]

    def keyed_table(self, name: str) -> "_TableAtKeys":
        return _TableAtKeys(self.keys, *self.linked_rows[name], self.partitions.get(name))


class _TableAtKeys(NamedTuple):
    """One `TrainedTable` of those. The driver has no `partition`."""

    keys: Array
    linked_keys: Array
    linked_values: Array
    partition: KeyedPartition | None

    def items(self) -> tuple[Array, Array]:
        present = np.isin(self.keys, self.linked_keys)
        if self.partition is not None:
            present |= self.partition.contains(self.keys)
        keys = self.keys[present]
        return keys, self.lookup(keys)

    def lookup(self, keys: Array) -> Array:
        if self.partition is None:
            rows = np.zeros((len(keys), self.linked_values.shape[1]), self.linked_values.dtype)
        else:
            rows = self.partition.read(keys, create=False)
        is_linked = np.isin(keys, self.linked_keys)
        rows[is_linked] = self.linked_values[self.linked_keys.searchsorted(keys[is_linked])]
        return rows
