"""What a run has committed besides its pushes. A new generation of its workers starts from there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from sparkps.jit import Array

Residuals = dict[str, list[Array]]  # by table: the rows, and for a keyed table their keys


class InputMark(NamedTuple):
    """How much of its input a worker has read, and what was in it."""

    batches: int
    digest: int
    ended: bool


class StepState(TypedDict, total=False):
    """What a worker sends with a step, to commit with its pushes."""

    mark: InputMark  # This alone counts at once.
    worker_state: dict[str, Any]  # what it has given to `worker.remember`
    added: dict[str, Any]  # to metrics
    residuals: Residuals | None  # None if they are too large to travel with the step


@dataclass
class WorkerRecord:
    """What the store keeps of one worker, apart from its step and its worker state."""

    mark: Sequence[Any] | None = None  # an `InputMark`
    added: dict[str, Any] = field(default_factory=dict)  # the sum or the list that it has added to each metric
    residuals: Residuals | None = field(default_factory=dict)  # None if they were too large to travel with the step

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "WorkerRecord":
        """Return the record that `plain` gave. Later steps don't change the argument."""
        return cls(plain["mark"], _copy_of(plain["added"]), plain["residuals"])

    def plain(self) -> dict[str, Any]:
        """Return a copy that can be sent and saved, and that later steps don't change."""
        return {"mark": self.mark, "added": _copy_of(self.added), "residuals": self.residuals}

    def add(self, terms: dict[str, Any]) -> None:
        """Add a number to a metric's sum, or a list to its list."""
        for key, term in terms.items():
            self.added.setdefault(key, type(term)())
            self.added[key] += term


class ResumeState(NamedTuple):
    """A run at one commit. The lists are by rank, except for that of the finished ranks."""

    steps: list[int]
    dropped: list[int]
    finished: list[int]  # the ranks whose every push is in
    worker_states: list[dict[str, Any]]
    skips: Sequence[Any] = ()  # as in `Clock`
    records: Sequence[dict[str, Any]] = ()  # as `WorkerRecord.plain` gives them
    pooled_digest: int | None = None  # what the digests of all workers' inputs must add up to

    def lacks_residuals(self) -> bool:
        """Say whether some worker would have to go on without the residual of its codec."""
        unfinished = [record for rank, record in enumerate(self.records) if rank not in self.finished]
        return any(record["residuals"] is None for record in unfinished)

    def pooled(self) -> "ResumeState":
        """Return the resume state for workers that may divide the same rows among themselves in another way."""
        marks = [record["mark"] for record in self.records]
        if not marks or None in marks:
            return self
        records = [record | {"mark": None} for record in self.records]
        return self._replace(records=records, pooled_digest=pool(marks))


class WorkerStart(NamedTuple):
    """What a worker learns when it joins: where the worker that it replaces had come to."""

    step: int  # the committed one
    finished: bool  # whether every push of its function is in
    skips: Sequence[tuple[int, int]]  # as in `Clock`
    mark: Sequence[Any] | None  # an `InputMark`
    residuals: Residuals | None
    in_lockstep: bool  # whether all workers are always in the same step


class SnapshotPart(NamedTuple):
    """What a snapshot has of one worker that holds a shard, beside the shard's rows."""

    position: int  # the number of its shard
    step: int
    finished: bool  # whether every push of its function is in
    state: StepState  # of all steps since the last snapshot
    written: dict[str, Any] | None = None  # its files in a checkpoint, or the "error" for which it has none


def pool(marks: Sequence[Any]) -> int:
    """Return the digest of all workers' rows together."""
    return int(sum(InputMark(*mark).digest for mark in marks) % 2**64)


def _copy_of(added: dict[str, Any]) -> dict[str, Any]:
    return {key: list(term) if isinstance(term, list) else term for key, term in added.items()}
