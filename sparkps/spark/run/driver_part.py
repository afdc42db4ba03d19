"""The driver's part of a fit: it declares the trainer's tables, runs the workers, and collects the model."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from sparkps.client.worker import Work
from sparkps.io.directory import Directory
from sparkps.learn.trainer import Resources, Trainer
from sparkps.report.run_record import RunRecord
from sparkps.spark.run import runs
from sparkps.spark.run.claims import SizeNote
from sparkps.spark.run.loan import LoanTerms
from sparkps.spark.run.runs import Launch, Watcher
from sparkps.spark.run.table_store import TableStore
from sparkps.store.clock import Consistency
from sparkps.store.lending import SNAPSHOT_FRACTION
from sparkps.store.memory_limit import table_limit


class DriverPart(NamedTuple):
    """What the driver does in a fit, given a store. It must pickle, since under Spark Connect a task does it."""

    name: str
    trainer: Trainer
    consistency: Consistency
    folder: Directory | None  # for checkpoints
    identity: str | None = None  # as in `Launch`
    resources: Resources = Resources()
    loan: LoanTerms | None = None  # as in `Launch`
    note: SizeNote | None = None  # if the fit has chosen its workers itself
    may_shrink: bool = False  # as in `Launch`

    def run(
        self, store: TableStore, partitions: Any, workers: int, watch: Watcher | None = None
    ) -> tuple[RunRecord, Any]:
        """Declare the trainer's tables, run its workers, and return their record and what the trainer collects."""
        launcher = store.launcher
        room = launcher.settings.max_table_bytes or table_limit(1, 1)  # Under Spark Connect, it is this task's.
        resources = self.resources
        if self.loan:
            limit = resources.model_limit._replace(max_table_bytes=int((1 - SNAPSHOT_FRACTION) * room))
            resources = resources._replace(model_limit=limit)
        with launcher.checkpoint_manager(self.folder, self.note) as checkpoints:
            with launcher.detect_shard_loss():
                tables = _FitTables(store, self.trainer, resources)
                loan = self._loan_for(tables, room)
            description = f"sparkps: {self.name}"
            launch = Launch(
                tables.training.work,
                workers,
                self.consistency,
                description,
                self.identity,
                tables.renew,
                loan,
                self.may_shrink,
            )
            record = runs.run(launcher, partitions, launch, watch, checkpoints)
            with launcher.detect_shard_loss():
                return record, tables.training.collect([outcome.result for outcome in record.outcomes])

    def _loan_for(self, tables: _FitTables, room: int) -> LoanTerms | None:
        """Return the run's terms. Under "auto", tables stay with a store that couldn't take a second copy back."""
        if self.loan is None or (not self.loan.required and 2 * tables.nbytes() > room):
            return None
        return self.loan._replace(any_order=tables.training.any_order)


class _FitTables:
    """A fit's tables in a store, and the `training` that uses them."""

    def __init__(self, store: TableStore, trainer: Trainer, resources: Resources) -> None:
        self._store = store
        self._start = partial(trainer.start, store, resources)
        self._found = self._updates()  # A user's store may have tables already.
        self.training = self._start()

    def renew(self) -> Work | None:
        """Declare the tables afresh, and return their work; or None, if the fit has changed a table that it found."""
        updates = self._updates()
        if any(updates.get(name) != count for name, count in self._found.items()):
            return None
        for name in updates.keys() - self._found.keys():
            self._store.drop(name)
        self.training = self._start()
        return self.training.work

    def nbytes(self) -> int:
        """Return the size of all tables."""
        return sum(self._store.table(name).stats()["bytes"] for name in self._store.table_names())

    def _updates(self) -> dict[str, int]:
        """Return each table's number of updates."""
        return {name: self._store.table(name).stats()["updates"] for name in self._store.table_names()}
