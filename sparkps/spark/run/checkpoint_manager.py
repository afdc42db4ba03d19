"""A run's periodic checkpoints: when they are written, and going back to one."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any

from sparkps import errors
from sparkps.client import checkpoints
from sparkps.client.client import Client
from sparkps.errors import DataError, StorageError
from sparkps.io.directory import Directory
from sparkps.spark.data import fingerprints
from sparkps.spark.run import claims
from sparkps.spark.run.snapshot_schedule import SnapshotSchedule
from sparkps.store import protocol, snapshots
from sparkps.store.functions import pack, unpack
from sparkps.store.partition import Partition
from sparkps.store.resume_state import ResumeState
from sparkps.store.spec import TableSpec

_log = logging.getLogger("sparkps")


class CheckpointManager:
    """One run's checkpoints, in a folder under `base` that is named by the run's fingerprint.

    They are removed when the `with` block succeeds, and also when it fails before any of them holds a step.

    Attributes:
        in_workers: Whether the workers hold the shards. They then write and load the checkpoints that hold a step, and
            the store keeps the tables as the run found them.
        for_workers: The checkpoint that those workers start from, if there is one.
    """

    def __init__(
        self,
        client: Client,
        table_serials: Iterator[int],
        restart_shards: Callable[[], None],
        base: Directory,
        note: claims.SizeNote | None = None,
    ) -> None:
        self._client = client
        self._table_serials = table_serials
        self._restart_shards = restart_shards
        self._base = base
        self._note = note
        self._claim: claims.Claim | None = None
        self._fingerprint = ""
        self._keeps_start = False
        self._specs: dict[str, TableSpec] = {}
        self._marker = f"reach-{secrets.token_hex(4)}"
        self.in_workers = False
        self.for_workers: checkpoints.SavedTables | None = None
        self._draft: checkpoints.Draft | None = None  # that workers are writing
        self._schedule = SnapshotSchedule(client.address.settings.checkpoint_interval)
        self._saved_at: list[int] | None = []  # the workers' steps in the last checkpoint; None until they are known

    def __enter__(self) -> "CheckpointManager":
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        if self._claim:
            may_hold_steps = self._saved_at is None or any(self._saved_at)
            self._claim.release(remove=kind is None or not may_hold_steps)

    @property
    def marker(self) -> tuple[Directory, str]:
        """A file that workers must be able to see."""
        return self._home, self._marker

    def begin(self, identity: object, run_id: str, keep_start: bool = False) -> ResumeState | None:
        """Load what an earlier application has left of this very run; or else save the tables as the run finds them.

        With `keep_start`, that first checkpoint stays beside the later ones, for `rewind`.
        """
        self._fingerprint = fingerprints.of_value([identity, self._describe_tables()])
        self._keeps_start = keep_start
        self._saved_at = None
        self._claim_folder(take_over=True)
        self._schedule = SnapshotSchedule(self._client.address.settings.checkpoint_interval)
        began = time.monotonic()
        state = None
        if checkpoints.latest(self._home):
            state = self.load(run_id)
            _log.warning("sparkps: resuming at step %d from %s", min(state.steps) if state else 0, self._home)
        else:
            if others := claims.of_other_versions(self._base):
                left = ", ".join(map(str, others))
                _log.warning("sparkps: starting afresh; another version of sparkps wrote %s, which is left alone", left)
            self.save_start()
        self._schedule.taken(time.monotonic() - began)
        return state

    def save_start(self) -> None:
        """Save the tables as those of a run that has yet to take a step, in place of any progress."""
        self._keep_own_folder()
        self._saved_at = []
        self.for_workers = None
        self._specs = checkpoints.save(self._client, self._home)

    def tick(self, generation: str, steps: list[int]) -> None:
        """Save, if it is time and the run has moved on. A failure to write costs only this checkpoint."""
        started = time.monotonic()
        if not self._schedule.is_due() or steps == self._saved_at or not any(steps):
            return
        with self._client.lock(strict=False):
            has_residuals = self._client.ask_coordinator(protocol.request_residuals(generation))
        if not has_residuals:  # The workers send their codecs' residuals after this step.
            return
        saved_at = self._saved_at
        with _survived():
            self._keep_own_folder()
            self._specs = checkpoints.save(self._client, self._home, generation, self._keeps_start)
            saved_at = steps
        with self._client.lock(strict=False):
            self._client.ask_coordinator(protocol.release_workers(generation))
        self._saved_at = saved_at
        self._schedule.taken(time.monotonic() - started)

    def begin_for_workers(self) -> Directory | None:
        """Return a new folder for the workers' files, or None if it can't be made."""
        with _survived():
            self._keep_own_folder()
            self._draft = checkpoints.Draft(self._home)
        return self._draft.folder if self._draft else None

    def finish_for_workers(self, snapshot: dict[str, Any]) -> None:
        """Make the workers' files count. `snapshot` is as `protocol.loan_status` gives it."""
        assert self._draft is not None
        with _survived():
            for written in snapshot["written"]:
                if "error" in written:
                    self._draft.abandon()
                    raise errors.rebuild(written["error"])
            specs: list[TableSpec] = unpack(snapshot["specs"])
            self._draft.finish(specs, snapshot["written"], snapshot["resume state"], self._keeps_start)
            self._specs = {spec.name: spec for spec in specs}
            self._saved_at = ResumeState(*snapshot["resume state"]).steps
        self._draft = None

    def abandon_for_workers(self) -> None:
        """Remove what the workers have written of an unfinished checkpoint."""
        if self._draft:
            self._draft.abandon()
        self._draft = None

    def restore(self, run_id: str) -> ResumeState | None:
        """Start new shards, and go back to the last checkpoint."""
        self._restart_shards()
        return self.load(run_id)

    def load(self, run_id: str) -> ResumeState | None:
        """Go back to the last checkpoint, and return where its workers stood. That is None before their first step."""
        checkpoint = checkpoints.latest(self._home)
        if checkpoint is None:
            raise DataError(f"the checkpoints in {self._home} are gone")
        state = checkpoint.resume_state
        self.for_workers = None
        if state and self.in_workers:
            self.for_workers = checkpoints.saved_tables(self._client, checkpoint, self._specs, self._table_serials)
            self._specs = {spec.name: spec for spec in self.for_workers.specs}
        else:
            self._specs = checkpoints.load(self._client, checkpoint, self._specs, self._table_serials, run_id)
        self._saved_at = state.steps if state else []
        return state

    def rewind(self, run_id: str) -> bool:
        """Give the tables the values that the run began with, if those were kept. Say whether they were."""
        checkpoint = checkpoints.earliest(self._home) if self._keeps_start else None
        if checkpoint is None or checkpoint.resume_state:
            return False
        checkpoints.load(self._client, checkpoint, self._specs, self._table_serials, run_id)
        return True

    @property
    def _home(self) -> Directory:
        assert self._claim is not None
        return self._claim.folder

    def _claim_folder(self, take_over: bool) -> None:
        self._claim = claims.Claim(self._base, self._fingerprint, take_over)
        self._home.write(self._marker, b"")
        if self._note:
            self._note.write(self._home)

    def _keep_own_folder(self) -> None:
        """Move to a new folder if another application has taken this one for dead, as after a long pause."""
        assert self._claim is not None
        if not self._claim.holds():
            self._claim.release(remove=False)
            self._claim_folder(take_over=False)

    def _describe_tables(self) -> list[tuple[str, str, int]]:
        """Return each table's name, a hash of its declaration, and a digest of its rows."""
        with self._client.lock():
            shards = self._client.read_all(protocol.visit(pack(_describe_partitions)))
        described = []
        for name, first in sorted(shards[0].items()):
            digest = sum(shard[name]["digest"] for shard in shards) % 2**64
            described.append((name, first["declaration"], digest))
        return described


@contextlib.contextmanager
def _survived() -> Iterator[None]:
    """Let a failure to write cost only this checkpoint."""
    try:
        yield
    except StorageError as error:
        _log.warning("sparkps: training goes on without a new checkpoint: %s", error)


def _describe_partitions(shard: int, partitions: dict[str, Partition]) -> dict[str, dict[str, Any]]:
    def declaration(partition: Partition) -> str:
        spec = partition.spec
        options = spec.init, spec.optimizer, spec.codec, spec.admit_after, spec.max_age
        return fingerprints.of_value([spec.rows, spec.row_shape, spec.dtype.name, options, partition.updates])

    return {
        name: {"declaration": declaration(partition), "digest": snapshots.digest(partition)}
        for name, partition in partitions.items()
    }
