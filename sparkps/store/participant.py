"""The part of a shard that takes part in commits: it stages changes, applies commit records, and votes."""

import time
from collections.abc import Sequence
from typing import Any

from sparkps.jit import Array
from sparkps.store import changes, functions
from sparkps.store.changes import Change, StagedPush, StagedUpdate
from sparkps.store.commit_log import StagingArea, client_of
from sparkps.store.committer import Committer
from sparkps.store.generations import Generations
from sparkps.store.local_tables import LocalTables
from sparkps.store.monitor import Monitor
from sparkps.store.refused_commits import RefusedCommits
from sparkps.store.voting import Vote


class Participant:
    """The handlers of the operations that every shard has in the commit protocol."""

    def __init__(
        self, monitor: Monitor, tables: LocalTables, staging: StagingArea[Change], generations: Generations
    ) -> None:
        self.is_alone = tables.shards == 1  # whether the store has no other shard
        self.committer = Committer(staging, tables, generations.aggregated, monitor.stop)
        self.refused = RefusedCommits()  # This stays empty except on the coordinator.
        self._monitor = monitor
        self._tables = tables
        self._staging = staging
        self._generations = generations

    def push(
        self,
        client_id: str,
        transaction: str,
        table: str,
        keys: Array | None,
        sparse: bool,
        payload: list[Array],
        largest: float,
        integers: bool,
    ) -> str | None:
        """Check and stage a push. Return its table if that must be made careful on all shards before the commit."""
        return self.stage(transaction, self.checked_push(client_id, table, keys, sparse, payload, largest, integers))

    def checked_push(
        self,
        client_id: str,
        table: str,
        keys: Array | None,
        sparse: bool,
        payload: list[Array],
        largest: float,
        integers: bool,
    ) -> StagedPush:
        """Return a push that kernels may trust, and for whose new rows the shard has room."""
        partition = self._tables[table]
        push = changes.checked_push(partition, keys, sparse, payload, largest, integers)
        optimizer = partition.spec.optimizer
        if optimizer and optimizer.state_per_writer:
            self._tables.expect_writers(partition, [self._generations.writer_of(client_id)])
        if keys is not None:
            self._tables.check_growth(partition, keys)
        return push

    def stage(self, transaction: str, push: StagedPush) -> str | None:
        """Stage a push that has been checked, and answer as `push` does."""
        self._staging.add(transaction, push, push.size)
        if not self.committer.doubts(push):
            return None
        table = push.partition.spec.reference
        if not self.is_alone:
            return table
        self.committer.make_careful([table])
        return None

    def update(self, client_id: str, transaction: str, tables: list[str], packed: Array, with_keys: bool) -> None:
        """Stage a server function that writes."""
        partitions = [self._tables[table] for table in tables]
        self._staging.add(transaction, StagedUpdate(partitions, functions.unpack(packed), with_keys), packed.nbytes)

    def make_careful(self, client_id: str, tables: list[str]) -> None:
        """Try each later commit to these tables on a copy."""
        self.committer.make_careful(tables)

    def check_loaded(self, client_id: str, table: str) -> str | None:
        """Return a table that was just loaded, if the pushes that were staged before need it to be careful."""
        return table if self.committer.doubts_loaded(self._tables[table]) else None

    def apply_log(self, client_id: str, first: int, records: Sequence[Sequence[Any]]) -> int | dict[str, Any]:
        """Apply commit records. Return a vote, the client's refusal, or else the nanoseconds since the request came."""
        if vote := self.committer.apply_log(first, records):
            return {"number": self._staging.applied, "vote": vote}
        if refusal := self.refused.take(client_id):
            return {"refusal": refusal}
        return time.perf_counter_ns() - self._monitor.arrived

    def vote(self, client_id: str, number: int) -> Vote:
        """Return this shard's vote on a commit record, or the verdict on it."""
        return self.committer.vote_on(number)

    def verdict(self, client_id: str, number: int, outcome: Sequence[Any]) -> None:
        """Apply or refuse a commit record. A run or a job that has counted a refused commit can't go on."""
        verdict = Vote(*outcome)
        transactions = self.committer.conclude(number, verdict)
        if transactions and verdict.refusal:
            client_ids = {client_of(transaction) for transaction in transactions}
            self._generations.refuse(client_ids, verdict.refusal)
            if self._tables.index == 0:
                self.refused.add(client_ids, verdict.refusal)
            self._monitor.notify_all()
