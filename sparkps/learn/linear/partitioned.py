"""Weighing a linear model or a factorization machine, and writing one that is too large to collect as part files."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.directory import Directory
from sparkps.io.row_files import as_fixed_lists
from sparkps.jit import Array
from sparkps.kernels.keys import owners
from sparkps.learn.linear.batches import MOMENT_COLUMNS, count_keys, distinct_keys
from sparkps.learn.linear.curvature import CURVATURE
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
    first: LinearScorer | None,
    finish: Callable[[TrainedTables, Array], LinearScorer],
) -> LinearScorer:
    """Have the shards write the model, a file at a time, and return the scorer that reads those files.

    The model has the keys of `table`, and of the model that the fit started from. `finish(tables, keys)` returns the
    model at these ascending keys, from tables that show no others. They always include the few `linked` keys, on which
    the rows of others may depend.
    """
    linked_rows = _rows_at(worker, linked)
    shards = worker.num_shards

    def make_batches(shard: int, partitions: dict[str, Any], rows: int) -> Iterator[pa.RecordBatch]:
        further = (keys[owners(keys, shards) == shard] for keys in chain([linked], keys_of(first)))
        own = np.sort(distinct_keys(chain([partitions[table].keys], further)))
        for start in range(0, len(own), rows):
            chunk = own[start : start + rows]
            keys = np.sort(distinct_keys([chunk, linked]))
            yield _as_batch(finish(_TablesAtKeys(keys, linked_rows, partitions), keys), chunk)

    # The linked keys alone give the intercepts, the scale, and the curvature's block.
    core = finish(_TablesAtKeys(linked, linked_rows, {}), linked)
    parts = PartFiles.write(worker, folder, _row_bytes(core.rows.width), make_batches)
    core.rows = PartFileRows(parts, COEFFICIENT, core.rows.width, np.float64)
    core.curvature = core.curvature and core.curvature.at_keys(linked[:0])._replace(parts=parts)
    return core


def keys_of(scorer: LinearScorer | None) -> Iterator[Array]:
    """Yield the keys for which a model has coefficients or a curvature, some at a time. They may repeat."""
    if scorer is None:
        return
    if parts := scorer.parts:
        yield from (parts.memory_map(file)[KEY].to_numpy() for file in parts.files)
        return
    yield scorer.keys
    if scorer.curvature is not None:
        yield scorer.curvature.keys


def _as_batch(scorer: LinearScorer, keys: Array) -> pa.RecordBatch:
    """Return a part file's rows: those of these keys that have coefficients or a curvature."""
    columns = {COEFFICIENT: scorer.rows_of(keys)}
    if scorer.curvature is not None:
        columns[CURVATURE] = scorer.curvature.rows_of(keys)
    kept = np.any([rows.any(axis=1) for rows in columns.values()], axis=0)
    return pa.record_batch({KEY: keys[kept]} | {name: as_fixed_lists(rows[kept]) for name, rows in columns.items()})


def _row_bytes(columns: int) -> int:
    """Return the size of a key, its doubles, and their curvatures."""
    return 8 + 12 * columns


def _table_bytes(problem: Problem) -> int:
    """Return a bound on what the tables take for a key: a row in each, with up to three doubles for a coefficient."""
    columns = problem.model_spec.columns
    doubles = [3 * columns, columns, MOMENT_COLUMNS, *[2 * columns] * bool(problem.l1.any())]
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
