"""How one shard applies commit records: in order, with a stop to vote on each that needs a trial."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from sparkps import errors
from sparkps.errors import LimitError, SparkPSError
from sparkps.store import changes, trials
from sparkps.store.changes import Change, StagedPush
from sparkps.store.clock import NO_WRITER, CommitRecord
from sparkps.store.commit_log import StagingArea
from sparkps.store.local_tables import LocalTables
from sparkps.store.partition import Partition
from sparkps.store.value_bounds import PushBound
from sparkps.store.voting import Vote

_REMEMBERED = 4096  # verdicts other than plain consent


class Committer:
    """One shard's bounds, votes and commits. The caller holds the shard's lock.

    After each commit, `on_commit` is told the nanosecond at which it began. `stop` is told why the shard can serve no
    more, if a commit fails.
    """

    def __init__(
        self,
        staging: StagingArea[Change],
        tables: LocalTables,
        on_commit: Callable[[int], None],
        stop: Callable[[SparkPSError], None],
    ) -> None:
        self._staging = staging
        self._tables = tables
        self._on_commit = on_commit
        self._stop = stop
        self._undecided: CommitRecord | None = None  # the record that awaits its verdict
        self._open_vote: Vote | None = None  # this shard's vote on it
        self._foreseen: list[Partition] = []  # the partitions that its server functions write
        self._verdicts: dict[int, Vote] = {}  # by the record's number

    def doubts(self, push: StagedPush) -> bool:
        """Add a push that has just been staged to its partition's bound. Say whether its table must be made careful."""
        value_bound = push.partition.value_bound
        if not (value_bound.doubted or value_bound.careful or value_bound.add(push.bound)):
            value_bound.doubted = not self._measure(push.partition)
        return value_bound.doubted or (value_bound.careful and not value_bound.always_careful)

    def doubts_loaded(self, partition: Partition) -> bool:
        """Say whether a partition that was just loaded must be made careful, for the pushes that were staged before."""
        if self._staged_for(partition) and not self._measure(partition):
            partition.value_bound.doubted = True
        return partition.value_bound.doubted

    def make_careful(self, tables: Iterable[str]) -> None:
        """Try each later commit to these tables on a copy."""
        for table in tables:
            if table in self._tables:
                self._tables[table].value_bound.careful = True

    def approve(self, record: CommitRecord) -> None:
        """Refuse a commit for which a schedule has no rate. The coordinator asks this before it logs the record."""
        if self._tables.scheduled:
            changes.approve(self._changes_of(record))

    def apply_if_sure(self, client_id: str, push: StagedPush) -> bool:
        """Apply a push at once in a store of one shard, if the bound vouches for it. Say whether that was so."""
        self._staging.check_room(client_id, push.size)
        partition = push.partition
        value_bound = partition.value_bound
        if value_bound.doubted or value_bound.is_careful_at(partition.updates + 1) or not value_bound.add(push.bound):
            return False
        try:
            started = time.perf_counter_ns()
            partition.commit([push.push_slice], NO_WRITER)
            self._on_commit(started)
        except BaseException as error:
            self._fail(error)
        return True

    def apply_alone(self, record: CommitRecord) -> None:
        """Apply a record in a store of one shard, whose vote is the verdict. A refusal leaves its changes staged."""
        if vote := self._vote(record):
            self._close_vote(Vote())
            if vote.refusal:
                raise errors.rebuild(vote.refusal)
            self.make_careful(vote.careful)
        self._apply(record)

    def apply_log(self, first: int, records: Sequence[Sequence[Any]]) -> Vote | None:
        """Apply the records, numbered from `first`, up to one that needs a verdict. Return the vote on that one."""
        try:
            unapplied = self._staging.unapplied(first, records)
        except SparkPSError as error:
            self._fail(error)
        for fields in unapplied:
            record = self._staging.spelled_out(CommitRecord(*fields))
            if vote := self._vote(record):
                self._undecided = record
                return vote
            self._apply(record)
        return None

    def vote_on(self, number: int) -> Vote:
        """Return the vote on the record that this shard has stopped at, or the verdict on one that it has applied."""
        if number == self._staging.applied and self._open_vote is not None:
            return self._open_vote
        return self._verdicts.get(number, Vote())

    def conclude(self, number: int, verdict: Vote) -> list[str]:
        """Apply or refuse record `number` as its verdict says, unless that is done. Return the refused transactions."""
        record = self._undecided
        if record is None or number != self._staging.applied:
            return []
        self._undecided = None
        self._close_vote(verdict)
        self.make_careful(verdict.careful)
        if not verdict.refusal:
            self._apply(record)
            return []
        for partition in changes.pushed_partitions(self._changes_of(record)):
            partition.decided = max(partition.updates, partition.decided - 1)
        self._apply(CommitRecord([], [*record.apply, *record.drop]))
        return record.apply

    def _vote(self, record: CommitRecord) -> Vote | None:
        """Return this shard's vote on the next record, or None if that needs no trial."""
        if self._open_vote is None:
            try:
                self._open_vote = self._try(self._changes_of(record), record.writer)
            except SparkPSError as error:
                self._open_vote = Vote(errors.describe(error))
            except MemoryError:
                shortage = LimitError("a shard has no memory to try a commit; use more shards")
                self._open_vote = Vote(errors.describe(shortage))
        return self._open_vote

    def _try(self, staged: Sequence[Change], writer: int) -> Vote | None:
        """Try a commit on copies, if it needs that, and return the vote for it. Raise if it must be refused."""
        if not trials.needed(staged):
            return None
        written = trials.attempt(staged, writer)
        self._foreseen = list(written)
        for partition, copy in written.items():
            partition.value_bound.foresee(copy.cells[: copy.size])
        return Vote(None, [partition.spec.reference for partition in written if not self._measure(partition)])

    def _close_vote(self, verdict: Vote) -> None:
        """End the vote on the next record, and keep its verdict for clients that ask late."""
        for partition in self._foreseen:
            partition.value_bound.foresee(None)
        self._foreseen = []
        self._open_vote = None
        if verdict.refusal or verdict.careful:
            self._verdicts[self._staging.applied] = verdict
            if len(self._verdicts) > _REMEMBERED:
                del self._verdicts[next(iter(self._verdicts))]

    def _measure(self, partition: Partition) -> bool:
        """Start a partition's bound again from its rows. Say whether the staged pushes are sure to fit."""
        return partition.value_bound.measure(partition.cells[: partition.size], self._staged_for(partition))

    def _staged_for(self, partition: Partition) -> list[PushBound]:
        pushes = (change for change in self._staging.all() if isinstance(change, StagedPush))
        return [push.bound for push in pushes if push.partition is partition]

    def _changes_of(self, record: CommitRecord) -> list[Change]:
        return [change for transaction in record.apply for change in self._staging.changes(transaction)]

    def _apply(self, record: CommitRecord) -> None:
        try:
            if committed := self._staging.apply(record):
                started = time.perf_counter_ns()
                changes.commit(committed, record.writer)
                self._on_commit(started)
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        """Stop the shard. Others may have applied the commit that failed here, so any further answer could be wrong."""
        cause = errors.describe(error)["message"]
        end = SparkPSError(f"shard {self._tables.index} stopped, since a commit failed: {cause}")
        self._stop(end)
        if not isinstance(error, Exception):
            raise error
        raise end from error
