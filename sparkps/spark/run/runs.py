"""The driver's side of `store.run` and of fits: it watches the workers, and replaces lost ones.

A run's workers start and end together, as one *generation*. After a loss, a new generation takes over.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from sparkps.client.assignment import Outcome
from sparkps.client.output import MARK, OutputPlan
from sparkps.client.replay import StartMode
from sparkps.client.tasks import work_in_run
from sparkps.client.worker import Work
from sparkps.client.worker_session import WorkerSession
from sparkps.errors import (
    ChangedInputError,
    ClosedError,
    LostError,
    RendezvousError,
    RouteError,
    ShardLostError,
    SlotsError,
    SparkPSError,
    UnreachableError,
    require_count,
)
from sparkps.mesh.session import MeshPlan, MeshSession
from sparkps.report.run_record import RunRecord, record_of
from sparkps.spark.cluster.failures import EXECUTOR_LOST, NO_ROUTE, classify, was_cancelled
from sparkps.spark.cluster.jobs import Job, TaskFunction, ThreadJob
from sparkps.spark.cluster.properties import is_true
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.cluster.task_rows import RowSchema, TaskRows
from sparkps.spark.data import by_key, digests, fingerprints
from sparkps.spark.data.partitioning import count_whole_partitions, for_workers
from sparkps.spark.run import outcome_transfer, placement, sizing
from sparkps.spark.run.checkpoint_manager import CheckpointManager
from sparkps.spark.run.launch import JobInput, Launcher, RunningWorkers, name_of, require_spark_data
from sparkps.spark.run.loan import Loan, LoanTerms
from sparkps.spark.run.retries import MAX_MEETINGS, RestartScope, Retry, RetryLoop, meeting_seconds, pause_seconds
from sparkps.spark.run.starting_point import FailedReplay, Renew, StartingPoint
from sparkps.store import protocol
from sparkps.store.clock import Consistency, check_consistency
from sparkps.store.functions import pack
from sparkps.store.resume_state import ResumeState

Answer = TypeVar("Answer")
Status = dict[str, Any]  # a shard's, of one generation
Watcher = Callable[[Status], None]
_LOOK_SECONDS = 0.1  # between two looks at the workers' status
_ROUTE_CHECK_SECONDS = 2.0  # between two questions to Spark about workers that are absent or silent
_GRACE_SECONDS = 1.0  # for workers to leave a failed run by themselves, which is quieter than a cancelled job


class Launch(NamedTuple):
    """What a run is to do."""

    work: Work
    workers: int | None
    consistency: Consistency
    description: str
    identity: str | None = None  # for checkpoints: a hash of all this and the rows, if the caller has a better one
    renew: Renew | None = None
    loan: LoanTerms | None = None  # if the workers are to hold the shards
    may_shrink: bool = False  # whether the caller goes on with fewer workers after a `SlotsError`
    partition_by: tuple[str, ...] = ()  # the columns whose values choose a row's worker
    schema: RowSchema | None = None  # of the rows that `work` gives in place of a result

    @property
    def is_fit(self) -> bool:
        """Whether this is a fit, which reads all its rows before any step, in any order, and can start over."""
        return self.renew is not None

    @property
    def definition(self) -> tuple[Any, ...]:
        """What tells a `store.run` from others on the same rows."""
        columns = self.schema and str(self.schema.arrow)
        return self.work, self.workers, self.consistency, self.partition_by, columns

    def rows_by_worker(self, data: Any, workers: int) -> Any:
        """Return a DataFrame or an RDD with a partition for each worker."""
        if self.partition_by:
            return by_key.of_frame(data, workers, self.partition_by)
        return for_workers(data, workers, "whole")


def run(
    launcher: Launcher,
    data: Any,
    launch: Launch,
    watch: Watcher | None = None,
    checkpoints: CheckpointManager | None = None,
) -> RunRecord:
    """Run `launch.work` on each worker's rows, and return once all workers have finished.

    `watch` gets the coordinator's status ten times a second. The run may raise `retries.GaveUp`.
    """
    data, workers = _one_partition_each(launcher, data, launch)
    check_consistency(launch.consistency, workers)
    if launch.loan:
        placement.require_lockstep(launch.consistency)
    with Slots.of(launcher.spark).reserve(workers) if launcher.spark else contextlib.nullcontext():
        return _Run(launcher, data, launch._replace(workers=workers), watch, checkpoints).complete()


def _one_partition_each(launcher: Launcher, data: Any, launch: Launch) -> tuple[Any, int]:
    """Return the data with a partition for each worker, and the number of workers."""
    spark = launcher.spark
    if launch.workers is not None:
        require_count("num_workers", launch.workers)
    if spark is None:
        workers = int(launch.workers or 1)
        is_cut_here = launch.partition_by and not isinstance(data, RunningWorkers)
        return by_key.of_table(data, workers, launch.partition_by) if is_cut_here else data, workers
    if data is not None:
        require_spark_data(data)
    workers = int(launch.workers or sizing.workers_of_run(Slots.of(spark), data, launcher.settings))
    if data is None:
        return spark.sparkContext.parallelize([], workers), workers
    if launch.is_fit and count_whole_partitions(data) == workers:  # The order of its rows doesn't matter.
        return data, workers
    return launch.rows_by_worker(data, workers), workers


class _Run:
    """One run, through as many generations of workers as it takes."""

    def __init__(
        self,
        launcher: Launcher,
        data: Any,
        launch: Launch,
        watch: Watcher | None,
        checkpoints: CheckpointManager | None,
    ) -> None:
        assert launch.workers is not None
        self._launcher = launcher
        self._client = launcher.client
        self._data = JobInput(data)
        self._launch = launch
        self._workers = launch.workers
        self._watch = watch
        self._checkpoints = checkpoints
        self._run_id = secrets.token_hex(8)
        self._serial = next(launcher.job_serials)
        self._start = StartingPoint(
            self._client,
            checkpoints,
            self._run_id,
            launch.work,
            launch.renew,
            any_partitioning=launch.is_fit and bool(launch.identity),
        )
        self._loan = Loan(launcher, launch.loan, checkpoints) if launch.loan else None
        if checkpoints:
            checkpoints.in_workers = self._loan is not None
        self._retries = RetryLoop(launcher.settings, self._restart_scope())
        self._failed_rendezvous = 0
        self._shards_reached = False  # whether the workers have ever all reached the shards
        self._restarting_shards = False

    def complete(self) -> RunRecord:
        """Run generations until one finishes, and leave nothing of the run on the shards but its pushes."""
        try:
            identity = self._identity() if self._checkpoints else None
            with self._launcher.detect_shard_loss():
                self._start.begin(identity)
            return self._retries.run(self._attempt)
        finally:
            if self._start.state:
                for record in self._start.state.records:
                    self._launcher.add_to_metrics(self._run_id, record["added"])
            with contextlib.suppress(SparkPSError), self._client.lock(strict=False):
                if not self._restarting_shards:
                    self._client.ask_all(protocol.forget(self._run_id))

    def _restart_scope(self) -> RestartScope:
        if isinstance(self._data.given, RunningWorkers) and not self._data.given.restartable:
            return RestartScope.NOTHING
        return RestartScope.ALL if self._checkpoints else RestartScope.WORKERS

    def _identity(self) -> object:
        """Return what tells this run's checkpoints from those of any other, apart from the tables."""
        launch = self._launch
        if launch.identity:
            return launch.identity, self._serial
        data = self._data.fixed() if self._launcher.spark else self._data.given
        rows_hash = data.rows_hash if isinstance(data, RunningWorkers) else fingerprints.of_rows(data, True)
        return launch.definition, rows_hash, self._serial

    def _attempt(self, lost: RestartScope) -> RunRecord | Retry:
        """Make good what was lost, and run one generation."""
        try:
            with self._launcher.detect_shard_loss():
                if lost is RestartScope.ALL:
                    self._restarting_shards = True
                    self._start.after_lost_shard()
                    self._restarting_shards = False
                elif lost is RestartScope.WORKERS:
                    self._start.after_lost_worker()
                self._gather_slots()
                return self._record_or_retry()
        except RendezvousError as error:  # No worker has run. Other jobs may free their slots.
            self._failed_rendezvous += 1
            if self._failed_rendezvous == MAX_MEETINGS or (isinstance(error, SlotsError) and not self._waits_again):
                raise
            pause = Slots.of(self._launcher.spark).give_back if self._launcher.spark else time.sleep
            pause(pause_seconds(self._launcher.settings, self._failed_rendezvous))
            return Retry()
        except ShardLostError as loss:
            if self._checkpoints:
                return Retry(loss)
            return Retry(ShardLostError(f"{loss}. With checkpoint_dir, a run would restore it"))

    def _gather_slots(self) -> None:
        """Wait until the cluster has a slot for each worker, or raise."""
        if self._launcher.spark is None:
            return
        slots = Slots.of(self._launcher.spark)
        is_last = self._failed_rendezvous + 1 == MAX_MEETINGS or not self._waits_again
        seconds = meeting_seconds(self._launcher.settings, is_last)
        if (came := slots.gather(self._workers, seconds)) < self._workers:
            raise slots.shortage(self._workers, came, seconds)

    @property
    def _waits_again(self) -> bool:
        """Whether slots that haven't come are worth another wait: in a cluster that shares them, or after a loss."""
        spark = self._launcher.spark
        is_elastic = spark is not None and Slots.of(spark).capacity.elastic
        return not self._launch.may_shrink and (is_elastic or self._shards_reached)

    def _record_or_retry(self) -> RunRecord | Retry:
        """Run one generation, and return its record unless another may do better."""
        start = self._start
        try:
            ending = self._run_generation()
        except RouteError as error:
            return self._without_routes(error)
        except LostError as loss:
            committed = start.state.steps if start.state else [0] * self._workers
            return Retry(loss, progress=self._loan.step or 0 if self._loan else committed)
        except ChangedInputError as change:
            start.after_changed_input(change)
            return Retry(LostError(f"{change}, so the run starts over"))
        if isinstance(ending, FailedReplay):
            start.after_failed_replay(ending)
            return Retry()
        if self._in_trial:
            start.after_passed_trial()
            return Retry()
        return ending

    def _without_routes(self, error: RouteError) -> Retry:
        """Go on after the workers have failed to reach each other, or raise. None of them has read a row."""
        assert self._loan is not None
        if self._loan.step is not None:  # Earlier ones could, so the fault may pass.
            return Retry(LostError(str(error)))
        if self._loan.terms.required:
            raise RouteError(f'{error}. Open spark.sparkps.ports between the executors, or use placement="driver"')
        placement.note_missing_routes(self._launcher.spark, error)
        self._loan = None
        self._start.after_failed_probe()
        return Retry()

    @property
    def _in_trial(self) -> bool:
        """Whether this generation only tries whether the function can start at its committed step."""
        return self._start.start_mode is StartMode.TRIAL

    def _run_generation(self) -> RunRecord | FailedReplay:
        """Start the workers, and wait for their end. Raise their error, unless it is that of a replay."""
        generation = self._run_id + secrets.token_hex(4)
        before = self._start.state
        consistency = pack(self._launch.consistency)
        with self._client.lock():
            self._ask_all(protocol.open_run(generation, self._workers, consistency, self._run_id, before))
        opened = time.perf_counter_ns()
        job, job_error, results, statuses = self._run_workers(generation)

        coordinator = statuses[0]
        if not self._in_trial:
            self._start.state = ResumeState(*coordinator["resume state"])
        if not coordinator["absent"]:
            self._shards_reached = True
        failure = next((status["failure"] for status in statuses if status["failure"]), None)
        if failure or job_error or results is None:
            error = classify(failure, job_error, job.task_failure(), self._shards_reached)
            return self._as_failed_replay(error, coordinator)
        if not results and self._launcher.spark:  # Spark proved the frame empty, and ran no task.
            self._data = JobInput(self._launcher.spark.sparkContext.parallelize([], self._workers))
            return self._run_generation()

        outcomes = [results[rank] for rank in range(self._workers)]
        if self._watch and not self._in_trial:
            reports = [{**outcome.report, "nanoseconds": outcome.nanoseconds} for outcome in outcomes]
            self._watch(coordinator | {"reports": reports})
        record = record_of(outcomes, statuses, self._launch.description, opened)
        resumed_at = min(before.steps) if before else 0
        return record._replace(recoveries=self._retries.recoveries, resumed_at=resumed_at, rows=self._rows_of(job))

    def _rows_of(self, job: Job) -> Any:
        """Return the rows of a finished job: Spark's frame, or a table of those that threads have given."""
        schema = self._launch.schema
        if schema is None or not isinstance(job, ThreadJob):
            return job.rows
        batches = (batch for rank in range(self._workers) for batch in job.results[rank].rows)
        return pa.Table.from_batches(batches, schema.arrow)

    def _run_workers(self, generation: str) -> _Ending:
        """Run an open generation's job for as long as it may end well, then close the generation and end the job."""
        with contextlib.ExitStack() as stack:
            try:
                plan = self._loan.open(generation, self._run_id) if self._loan else None
                function = self._worker_function(generation, plan)
                starting = self._launcher.started(
                    self._data, self._workers, function, self._label(), self._launch.schema
                )
                job = stack.enter_context(starting)
                self._await(job, generation)
                results = self._results(job, generation)
            except BaseException:
                with contextlib.suppress(SparkPSError):
                    self._close(generation)
                raise
            try:
                statuses = self._close(generation, succeeded=bool(results) and not self._in_trial)
            except (UnreachableError, ClosedError):
                # Barrier shards are cancelled together with the workers, and that is no loss.
                if job.wait(_GRACE_SECONDS) and job.error and was_cancelled(job.error):
                    raise classify(None, job.error, None, self._shards_reached) from None
                raise
            job.wait(_GRACE_SECONDS)
            return _Ending(job, job.error, results, statuses)

    def _label(self) -> str:
        """Return the job's description in Spark's UI."""
        consistency = self._launch.consistency
        mode = repr(consistency) if any(vars(consistency).values()) else type(consistency).__name__
        workers = "1 worker" if self._workers == 1 else f"{self._workers} workers"
        return f"{self._launch.description}{name_of(self._start.work)} on {workers}, {mode}"

    def _as_failed_replay(self, error: BaseException, status: Status) -> FailedReplay:
        """Return a generation's error if it is that of a replay or of its trial, and otherwise raise it."""
        if isinstance(error, LostError | RendezvousError | ChangedInputError):
            raise error
        replay_fault = status["replay fault"]
        worker_raised = status["failure"] and status["failure"]["kind"] != LostError.__name__
        if not (replay_fault or (self._in_trial and worker_raised)):
            raise error
        return FailedReplay(error, raised=replay_fault != "state")

    def _worker_function(self, generation: str, plan: MeshPlan | None) -> TaskFunction:
        """Return what each worker of a generation runs. It is pickled, so it doesn't refer to this object."""
        workers = self._workers
        work = self._start.work
        assignment = self._launcher.assignment(generation, self._serial, self._data.given)._replace(
            marker=self._checkpoints.marker if self._checkpoints else None,
            ordered=not self._launch.is_fit,
            run_id=self._run_id,
            rewinds=self._start.rewinds,
            start_mode=self._start.start_mode,
            output=self._output_plan(),
        )

        def as_worker(rank: int, count: int, batches: Iterator[Any]) -> Any:
            new_session = partial(MeshSession, plan) if plan else WorkerSession
            outcome = work_in_run(new_session(assignment, rank, workers, batches), work)
            return outcome and outcome_transfer.hand_over(assignment, rank, outcome)

        return as_worker

    def _output_plan(self) -> OutputPlan | None:
        if self._launch.schema is None:
            return None
        states = self._start.state.worker_states if self._start.state else []
        spark = self._launcher.spark
        speculation = spark is not None and is_true(spark, "spark.speculation")
        return OutputPlan(
            self._launch.schema.arrow, digests.of_batch, any(MARK in state for state in states), speculation
        )

    def _results(self, job: Job, generation: str) -> dict[int, Outcome] | None:
        """Return the workers' outcomes by rank, or None unless all have finished and their outcomes have arrived."""
        if not job.wait(0) or job.error or None in job.results.values():
            return None
        if self._launcher.spark is None:
            return {rank: TaskRows().take_from(returned) for rank, returned in job.results.items()}
        try:
            return {
                rank: outcome_transfer.receive(self._client, generation, rank, sent)
                for rank, sent in job.results.items()
            }
        except (UnreachableError, ClosedError):
            return None

    def _await(self, job: Job, generation: str) -> None:
        """Return when the job has ended, or can't end well. Meanwhile write checkpoints, and show progress."""
        next_route_check = time.monotonic() + _ROUTE_CHECK_SECONDS
        while not (job.wait(_LOOK_SECONDS) or job.error):
            try:
                status = self._launcher.ask_coordinator(protocol.status(generation))
                if status["failure"]:
                    return
                if self._loan:
                    is_of_use = self._checkpoints is not None or self._restart_scope() > RestartScope.NOTHING
                    self._loan.tick(generation, may_save=is_of_use and not self._in_trial)
                elif self._checkpoints and not self._in_trial:
                    self._checkpoints.tick(generation, status["steps"])
            except (UnreachableError, ClosedError):
                if self._launcher.lost_shard():
                    return
                continue
            if self._watch:
                self._watch(status)
            if time.monotonic() > next_route_check:
                # A worker that can't reach the coordinator can't say so there, nor can one whose executor is frozen.
                if status["absent"] and NO_ROUTE in (job.task_failure() or ""):
                    return
                is_silent = max(status["silent"]) > self._launcher.settings.lease
                if is_silent and EXECUTOR_LOST in (job.task_failure() or ""):
                    return
                next_route_check = time.monotonic() + _ROUTE_CHECK_SECONDS

    def _close(self, generation: str, succeeded: bool = False) -> list[Status]:
        """Shut the generation's workers out, and return each shard's last status of it."""
        with self._client.lock(strict=False):
            try:
                if self._loan:
                    self._loan.close(generation, succeeded)
            finally:
                statuses = self._ask_all(protocol.close_run(generation))
            self._ask_all(protocol.names())  # Any read makes the shards drop what the workers have left staged.
        return statuses

    def _ask_all(self, operation: protocol.Operation[Answer]) -> list[Answer]:
        """Ask every shard something that is safe to ask twice, and ask again if only the connection broke."""
        try:
            return self._client.read_all(operation)
        except UnreachableError:
            if self._launcher.lost_shard():
                raise
            return self._client.read_all(operation)


class _Ending(NamedTuple):
    """How a generation's job ended."""

    job: Job
    job_error: BaseException | None  # from before the driver cancelled what was left of the job
    results: dict[int, Outcome] | None
    statuses: list[Status]  # by shard
