"""The driver's side of a run whose workers hold the shards: it lends them the tables, and asks for snapshots."""

from typing import NamedTuple

from sparkps.mesh.session import MeshPlan
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.spark.run.launch import Launcher
from sparkps.spark.run.snapshot_schedule import SnapshotSchedule
from sparkps.store import protocol
from sparkps.store.functions import pack

_BYTES_A_SECOND = 200e6  # at which a first snapshot is expected to go
_PROBE_SECONDS = 5.0  # for a worker to reach another, where the store's shard could stand in


class LoanTerms(NamedTuple):
    """How a run wants its shards in the workers."""

    required: bool = True  # Otherwise it uses the store's shard if the workers can't reach each other.
    any_order: bool = False  # whether the order of the workers changes none of its sums


class Loan:
    """The loans to one run's generations. With `checkpoints`, the snapshots are those, and the workers write them.

    Attributes:
        step: The furthest that the last generation is known to have come, or None if none has ever connected.
    """

    def __init__(self, launcher: Launcher, terms: LoanTerms, checkpoints: CheckpointManager | None) -> None:
        self.terms = terms
        self.step: int | None = None
        self._launcher = launcher
        self._checkpoints = checkpoints
        self._schedule = SnapshotSchedule(launcher.settings.checkpoint_interval)
        self._is_requested = False

    def open(self, generation: str, run_id: str) -> MeshPlan:
        """Lend the tables to a generation that has just been opened, and return what its workers must know."""
        self._launcher.ask_coordinator(protocol.lend(generation, run_id))
        self._is_requested = False
        seconds = self._launcher.settings.connect_timeout
        if not self.terms.required and self.step is None:
            seconds = min(seconds, _PROBE_SECONDS)
        return MeshPlan(self.terms.any_order, seconds, self._checkpoints.for_workers if self._checkpoints else None)

    def tick(self, generation: str, may_save: bool) -> None:
        """Take note of a finished snapshot, and if the generation `may_save`, ask for one when it is time."""
        status = self._launcher.ask_coordinator(protocol.loan_status(generation))
        if status["step"] is not None:
            self.step = status["step"]
        if taken := status["snapshot"]:
            self._is_requested = False
            if self._checkpoints:
                self._checkpoints.finish_for_workers(taken)
            self._schedule.taken(taken["seconds"])
        is_due = self._schedule.is_due(status["bytes"] / _BYTES_A_SECOND)
        if may_save and status["step"] and is_due and not self._is_requested:
            self._request(generation)

    def close(self, generation: str, succeeded: bool) -> None:
        """Take the tables back, before the generation is closed."""
        try:
            self.tick(generation, may_save=False)
        finally:
            if self._checkpoints:
                self._checkpoints.abandon_for_workers()
            self._launcher.ask_coordinator(protocol.end_loan(generation, succeeded))

    def _request(self, generation: str) -> None:
        folder = self._checkpoints.begin_for_workers() if self._checkpoints else None
        if folder or not self._checkpoints:
            request = protocol.request_snapshot(generation, pack(folder) if folder else None)
            self._is_requested = self._launcher.ask_coordinator(request)
        if not self._is_requested:
            self._schedule.taken(0.0)
