"""Collectives for ALS's workers: sending each row to one of them, and telling all of them something."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.keys import group
from sparkps.store.collectives import ByRank


def send_rows(worker: Worker, rows: pa.RecordBatch, ranks: Array) -> list[pa.RecordBatch]:
    """Send each row to the worker of its rank. Return what each worker has sent this one, by rank.

    Every worker must make the call.
    """
    if worker.size == 1:
        return [rows]
    order, bounds = group(ranks, worker.size)
    pieces = [np.frombuffer(rows.take(order[start:stop]).serialize(), np.uint8) for start, stop in pairwise(bounds)]
    own = pieces[worker.rank]
    pieces[worker.rank] = own[:0]
    shards = min(worker.num_shards, worker.size)
    answers = worker.combine(_pass_on, [[shard, shards, pieces[shard::shards]] for shard in range(shards)])
    received = answers[worker.rank % shards]
    received[worker.rank] = own
    return [pa.ipc.read_record_batch(pa.py_buffer(piece), rows.schema) for piece in received]


def gather(worker: Worker, value: Any) -> list[Any]:
    """Return every worker's value, by rank. Every worker must make the call."""
    (values,) = worker.combine(_to_all, [value])
    return list(values)


def _pass_on(memory: dict[str, Any], parts: list[Any]) -> ByRank:
    """Give each worker that this shard serves its piece from every sender."""
    shard, shards, _ = parts[0]
    answers = ByRank([None] * len(parts))
    answers[shard::shards] = [list(own) for own in zip(*(pieces for _, _, pieces in parts), strict=True)]
    return answers


def _to_all(memory: dict[str, Any], values: list[Any]) -> list[Any]:
    return values
