"""Where a run's next generation of workers starts, and with which tables, after each kind of fault."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from sparkps.client.client import Client
from sparkps.client.replay import StartMode
from sparkps.client.worker import Work
from sparkps.errors import ChangedInputError
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.store import protocol
from sparkps.store.functions import unpack
from sparkps.store.resume_state import ResumeState
from sparkps.store.spec import TableSpec

_log = logging.getLogger("sparkps")
Renew = Callable[[], Work | None]  # declares a fit's tables afresh and returns their work, unless it can't


class FailedReplay(NamedTuple):
    """How a generation ended whose function didn't come back to its committed step as it should."""

    error: BaseException
    raised: bool  # whether the function itself raised, perhaps for a reason that has nothing to do with the replay


class StartingPoint:
    """What one run's next generation starts with. Each `after_` method moves it, and the tables too if need be.

    `renew` is a fit's way to start over. With `any_partitioning`, the rows may be partitioned in another way
    than they were for a checkpoint.
    """

    def __init__(
        self,
        client: Client,
        checkpoints: CheckpointManager | None,
        run_id: str,
        work: Work,
        renew: Renew | None,
        any_partitioning: bool,
    ) -> None:
        self.work = work
        self.start_mode = StartMode.REPLAY
        self.state: ResumeState | None = None  # None before the first generation
        self.rewinds = 0  # how often the tables have gone back
        self._client = client
        self._checkpoints = checkpoints
        self._run_id = run_id
        self._renew = renew
        self._any_partitioning = any_partitioning
        self._first_tables: set[str] = set()
        self._failed_replay: FailedReplay | None = None

    def begin(self, identity: object) -> None:
        """Start from an earlier application's checkpoint of the run with this identity, if there is one."""
        with self._client.lock():
            self._first_tables = set(self._client.ask_coordinator(protocol.names()))
        if self._checkpoints:
            self._go_back_to(self._checkpoints.begin(identity, self._run_id, self._renew is None))

    def after_lost_worker(self) -> None:
        """Go on from the committed steps, unless their rows or a codec's residual went with the workers."""
        in_files = self._checkpoints and self._checkpoints.in_workers
        if not (in_files or (self.state and self.state.lacks_residuals())):
            return
        if self._checkpoints:
            self._go_back_to(self._checkpoints.load(self._run_id))
            self.rewinds += 1
        else:
            self._start_over()

    def after_lost_shard(self) -> None:
        """Start new shards from the last checkpoint."""
        assert self._checkpoints is not None
        self._go_back_to(self._checkpoints.restore(self._run_id))

    def after_failed_probe(self) -> None:
        """Have the store's shard do what shards in the workers were to do."""
        if self._checkpoints:
            self._checkpoints.in_workers = False
            self._go_back_to(self._checkpoints.load(self._run_id))

    def after_changed_input(self, change: ChangedInputError) -> None:
        """Go back to where the run began, or raise."""
        if not self._start_over():
            raise ChangedInputError(
                f"{change}, and the tables hold pushes from the first. Checkpoint the input; or give store.run a "
                "checkpoint_dir, and it starts over by itself"
            ) from None

    def after_failed_replay(self, failed: FailedReplay) -> None:
        """Try whether the function can start at its committed step. If that has failed too, start over, or raise."""
        if self.start_mode is StartMode.REPLAY:
            self.start_mode = StartMode.TRIAL
            self._failed_replay = failed
            return
        first = self._failed_replay
        assert first is not None
        if first.raised or not self._start_over():  # An error may pass, so it is no reason to drop a checkpoint.
            raise first.error
        _log.warning("sparkps: the run starts over, since %s", first.error)

    def after_passed_trial(self) -> None:
        """Have the workers start at their committed steps, as if the function had called `resume`."""
        self.start_mode = StartMode.RESUME

    def _start_over(self) -> bool:
        """Put the tables back as the run found them, if that can be done. Say whether it could."""
        untouched = self.state is None or not (any(self.state.steps) or self.state.finished)
        if self._renew:
            work = self._renew()
            if work is None:
                return False
            self.work = work
        elif untouched or (self._checkpoints and self._checkpoints.rewind(self._run_id)):
            self._drop_workers_tables()
        else:
            return False
        with self._client.lock():
            self._client.ask_all(protocol.forget(self._run_id))
        if self._checkpoints:
            self._checkpoints.save_start()
        self.state = None
        self.start_mode = StartMode.REPLAY
        if self._renew or not untouched:
            self.rewinds += 1
        return True

    def _drop_workers_tables(self) -> None:
        """Free the tables that the run has declared, since their shapes may depend on the rows."""
        with self._client.lock():
            specs: dict[str, TableSpec] = unpack(self._client.ask_coordinator(protocol.specs()))
            for name, spec in specs.items():
                if name not in self._first_tables:
                    self._client.ask_all(protocol.drop(spec.reference))

    def _go_back_to(self, saved: ResumeState | None) -> None:
        self.state = saved.pooled() if saved and self._any_partitioning else saved
