"""Consistency modes, and the clock that decides which pushes count. No I/O, no time.

Invariants, for any order of events and any repeats of them:
- a transaction (one worker's pushes of one step) appears in at most one commit record, as applied or as dropped;
- only a straggler under BSP with backups is ever dropped;
- BSP lists a step's transactions in rank order;
- a worker may start step s only when every unfinished worker has reached s − staleness (backups aside). Under SSP,
  a wait that a loss cuts short is taken up only at the worker's next clock, since a wait before its collectives could
  deadlock. So its first step after a recovery may start one step further ahead.

An event takes the same time for any number of workers, but for the one that closes a step of BSP.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkps.errors import ArgumentError, require, require_count


@dataclass(frozen=True)
class BSP:
    """Bulk synchronous parallel: all workers take each step together.

    A pull in step s sees exactly the pushes of earlier steps, and the optimizer runs once a step, on their sum.

    Args:
        backup: With `backup=b`, a step closes on the first W − b of W workers. A straggler's pushes are dropped and
            counted, and it moves on to the current step.
    """

    backup: int = 0

    def __post_init__(self) -> None:
        require_count("backup", self.backup, 0)


@dataclass(frozen=True)
class SSP:
    """Stale synchronous parallel: a worker may run some steps ahead of the slowest.

    A pull in step s sees at least every push of the steps before s − staleness. The optimizer runs once for each
    worker's step.

    Args:
        staleness: The number of steps by which a worker may lead.
    """

    staleness: int = 1

    def __post_init__(self) -> None:
        require_count("staleness", self.staleness, 0)


@dataclass(frozen=True)
class ASP:
    """Asynchronous parallel: no worker waits for another.

    A pull sees whatever is committed. The optimizer runs once for each worker's step.
    """


Consistency = BSP | SSP | ASP
NO_WRITER = -1


class CommitRecord(NamedTuple):
    """One decision of the coordinator, which every shard carries out."""

    apply: list[str]  # the transactions to apply, as one update of each table
    drop: list[str]  # the transactions to forget, or the clients whose every transaction is forgotten
    writer: int = NO_WRITER  # the rank whose pushes these are, for DCASGD
    # In the log, a step of BSP has these two in place of `apply`. See `sparkps.store.commit_log.abbreviated`.
    step: str = ""  # its name
    ranks: Sequence[int] = ()  # the start and the stop of each run of ranks that have a transaction in it


def check_consistency(consistency: object, workers: int) -> None:
    """Raise unless this is a consistency mode that suits so many workers."""
    require(
        isinstance(consistency, Consistency),
        f"consistency must be ps.BSP(), ps.SSP(k) or ps.ASP(), not {consistency!r}",
    )
    if isinstance(consistency, BSP) and consistency.backup >= workers:
        raise ArgumentError(f"backup ({consistency.backup}) must be less than the number of workers ({workers})")


class Clock:
    """The steps of one generation's workers. It takes their events, and returns the commit records that are due."""

    def __init__(self, workers: int, consistency: Consistency) -> None:
        check_consistency(consistency, workers)
        self.steps = [0] * workers  # the step that each worker is in
        self.dropped = [0] * workers  # how often each worker's pushes came too late
        # For each worker, pairs of a step that it ended too late and the step that it moved on to.
        self.skips: list[list[tuple[int, int]]] = [[] for _ in range(workers)]
        self.in_lockstep = consistency == BSP()  # whether all workers are always in the same step
        self.commits_each_worker = not isinstance(consistency, BSP)  # rather than all workers' pushes together
        self.releases = 0  # how many events so far may have ended a worker's wait
        self._consistency = consistency
        self._active = set(range(workers))  # the unfinished workers
        self._open_step = 0  # under BSP, the step that has yet to close
        self._arrived: dict[int, str | None] = {}  # by rank, the transactions of those that have ended it
        self._missing: set[int] = set()  # the unfinished workers that haven't
        self._by_step: dict[int, set[int]] = {}  # the unfinished workers
        self._slowest = 0  # the earliest of those steps
        self._index()

    def resume(self, steps: list[int], dropped: list[int], finished: list[int], skips: Sequence[Any] = ()) -> None:
        """Start where an earlier generation of the workers stood."""
        self.steps = list(steps)
        self.dropped = list(dropped)
        self._open_step = max(steps)
        self._active -= set(finished)
        for rank, skipped in enumerate(skips):
            self.skips[rank] = list(skipped)
        self._index()

    def is_late(self, step: int) -> bool:
        """Say whether a step has closed, so that a worker which only now ends it has its pushes dropped."""
        return isinstance(self._consistency, BSP) and step < self._open_step

    def clock(self, rank: int, step: int, transaction: str | None) -> list[CommitRecord]:
        """End a worker's step, and return the commit records. `transaction` is None if the worker pushed nothing."""
        if step != self.steps[rank] or rank in self._arrived or rank not in self._active:
            return []
        if self.commits_each_worker:
            self._move(rank, step + 1)
            return [CommitRecord([transaction], [], rank)] if transaction else []
        if self.is_late(step):
            self.skips[rank].append((step, self._open_step))
            self._move(rank, self._open_step)
            if transaction is None:
                return []
            self.dropped[rank] += 1
            return [CommitRecord([], [transaction])]
        self._arrived[rank] = transaction
        self._missing.remove(rank)
        return self._close_step()

    def finish(self, rank: int) -> list[CommitRecord]:
        """Finish a worker, so that it holds no one back, and return the commit records."""
        if rank in self._active:
            self._active.remove(rank)
            self._missing.discard(rank)
            self._leave_step(rank, self.steps[rank])
        return self._close_step()

    def awaited(self, rank: int) -> Collection[int]:
        """Return the workers that keep `rank` from starting its next step. Under SSP, only the slowest are named."""
        if rank in self._arrived:
            return self._missing
        if isinstance(self._consistency, SSP) and self.lead(rank) > self._consistency.staleness:
            return self._by_step[self._slowest]
        return ()

    def lead(self, rank: int) -> int:
        """Return how many steps `rank` is ahead of the slowest unfinished worker."""
        return self.steps[rank] - self._slowest if self._active else 0

    def _index(self) -> None:
        """Sort the unfinished workers by their steps, at a moment when none has ended the open step."""
        self._missing = set(self._active)
        self._by_step = {}
        for rank in self._active:
            self._by_step.setdefault(self.steps[rank], set()).add(rank)
        self._slowest = min(self._by_step, default=0)

    def _move(self, rank: int, step: int) -> None:
        """Put an unfinished worker in a later step."""
        self._by_step.setdefault(step, set()).add(rank)
        self._leave_step(rank, self.steps[rank])
        self.steps[rank] = step

    def _leave_step(self, rank: int, step: int) -> None:
        others = self._by_step[step]
        others.remove(rank)
        if others:
            return
        del self._by_step[step]
        if step == self._slowest:
            self._slowest = min(self._by_step, default=0)
            if isinstance(self._consistency, SSP):
                self.releases += 1

    def _close_step(self) -> list[CommitRecord]:
        """Close BSP's open step, if enough workers or all unfinished ones have ended it."""
        if not self._arrived:
            return []
        assert isinstance(self._consistency, BSP)
        quorum = len(self.steps) - self._consistency.backup
        if len(self._arrived) < quorum and self._missing:
            return []
        arrived = self._arrived
        self._arrived = {}
        self._open_step += 1
        for rank in arrived:
            self.steps[rank] = self._open_step
        self._index()
        self.releases += 1
        transactions = [transaction for _, transaction in sorted(arrived.items()) if transaction]
        return [CommitRecord(transactions, [])] if transactions else []
