"""Bringing a worker's outcome to the driver. A large one goes through the store, since Spark caps tasks' results."""

import contextlib
import hashlib
import pickle
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.assignment import Assignment, Outcome
from sparkps.client.client import Client
from sparkps.errors import WorkerError
from sparkps.spark.cluster.task_rows import WithRows
from sparkps.store import protocol

_SMALL_BYTES = 16 << 10
_PIECE_BYTES = 8 << 20


class Receipt(NamedTuple):
    """What a task returns in place of an outcome that it has left on a shard."""

    shard: int
    pieces: int
    sha256: str


def hand_over(assignment: Assignment, rank: int, outcome: Outcome) -> Any:
    """Return what a worker's task returns for its outcome. Rows that the worker has given are set apart from it."""
    rows = outcome.result
    if assignment.output:
        outcome = outcome._replace(result=None)
    returned = send(assignment, rank, outcome) if assignment.in_spark else outcome
    return WithRows(returned, rows) if assignment.output else returned


def send(assignment: Assignment, rank: int, outcome: Outcome) -> bytes | Receipt:
    """Return the pickled outcome if it is small, and otherwise a receipt for it."""
    from pyspark import cloudpickle

    pickled: bytes = cloudpickle.dumps(outcome)
    if len(pickled) <= _SMALL_BYTES:
        return pickled
    content = np.frombuffer(pickled, np.uint8)
    size = min(_PIECE_BYTES, assignment.address.settings.max_message_bytes // 2)
    starts = range(0, len(content), size)
    with contextlib.closing(Client(assignment.address)) as client:
        shard = rank % client.shards
        for start in starts:
            client.ask_shard(shard, protocol.deposit(assignment.job, rank, content[start : start + size]))
    return Receipt(shard, len(starts), hashlib.sha256(pickled).hexdigest())


def receive(client: Client, generation: str, rank: int, sent: bytes | Receipt) -> Outcome:
    """Return the outcome that `send` was given. The worker's generation must still be open."""
    pickled = _withdraw(client, generation, rank, sent) if isinstance(sent, Receipt) else sent
    outcome: Outcome = pickle.loads(pickled)
    return outcome


def _withdraw(client: Client, generation: str, rank: int, receipt: Receipt) -> bytes:
    """Return the pickle that a worker has left on a shard, if it is the one that the receipt vouches for."""
    next_piece = protocol.withdraw(generation, rank)
    with client.lock(strict=False):
        pickled = b"".join(client.ask_shard(receipt.shard, next_piece).tobytes() for _ in range(receipt.pieces))
    if hashlib.sha256(pickled).hexdigest() != receipt.sha256:
        raise WorkerError(f"the result of worker {rank} was damaged on its way through the store")
    return pickled
