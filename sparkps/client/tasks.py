"""A worker's life around its function: its lease, joining and finishing, and how a failure is reported."""

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from sparkps import errors
from sparkps.client import attempts
from sparkps.client.assignment import Assignment, Outcome
from sparkps.client.deferring_client import DeferringClient
from sparkps.client.replay import ReplayError
from sparkps.client.timings import Timings
from sparkps.client.watchdog import ended_if_stopped
from sparkps.client.worker import Work, Worker
from sparkps.client.worker_session import WorkerSession
from sparkps.errors import (
    ArgumentError,
    ChangedInputError,
    DataError,
    DeadlineError,
    DivergedError,
    LostError,
    RouteError,
    SparkPSError,
    StorageError,
    UnreachableError,
    WorkerError,
)
from sparkps.net.link import SocketLink
from sparkps.store import protocol
from sparkps.store.protocol import Operation
from sparkps.store.resume_state import WorkerStart

_ORPHAN_SECONDS = 3.0  # that a task may run on after its store is gone
_COPY_SECONDS = 5.0  # for Spark to kill a speculative copy, once the worker that it copies has finished
_COPY_WITH_ROWS_SECONDS = 120.0  # the same, where that worker must first give Spark its rows


class _SetupError(Exception):
    """An `ArgumentError` that no line of the user's code caused, so that it is reported without a traceback."""


def work_in_run(session: WorkerSession, work: Work) -> Outcome | None:
    """Join the run, do the work, and finish. A failure goes to the store, where the first one ends the generation.

    Return None after a failure. It is raised only if the store can't be told.
    """
    assignment = session.assignment
    rank = session.rank
    client = session.store_client
    lease = client.address.settings.lease
    watchdog = ended_if_stopped(lease) if assignment.own_process else contextlib.nullcontext()
    with watchdog, _connected(session):
        client.timings = Timings(timed=True)  # The coordinator times the task's start, up to the join.
        try:
            with client.timings.phase("meet"):
                session.start_at(_join(client, assignment, rank))
            with attempts.running(session, assignment.own_process):
                result = work(Worker(session), session.batches)
                if session.output:
                    session.output.take(result, lambda: session.client.step)
                    result = session.output
            session.check_return(result)
            session.finish()
            return session.outcome(result)
        except Exception as error:
            if fault := _replay_fault(session, error):
                _tell_all(client, protocol.replay_failed(assignment.job, fault))
            failure = _describe(error, f"worker {rank}, in step {session.client.step},")
            if not _tell_all(client, protocol.fail(assignment.job, failure)):
                raise
            return None


def work_on_partition(
    assignment: Assignment, partition: int, count: int, work: Work, batches: Iterator[Any]
) -> Outcome:
    """Do the work and commit it, unless another attempt at this partition has. A failure is reported and raised."""
    session = WorkerSession(assignment, partition, count, batches, in_run=False)
    worker = Worker(session)
    client = session.client
    job = assignment.job
    with _connected(session):
        try:
            if client.shards > 1:
                client.decide(())  # This frees what a failed attempt left staged.
            with attempts.running(session, assignment.own_process):
                result = work(worker, session.batches)
            with client.lock(), worker.phase("push"):
                digest = session.batches.digest
                client.flush(lambda transaction: protocol.commit_partition(job, partition, transaction, digest))
            return session.outcome(result)
        except Exception as error:
            failure = _describe(error, f"partition {partition}")
            with contextlib.suppress(SparkPSError), client.lock(strict=False):
                client.ask_coordinator(protocol.fail_partition(job, partition, failure))
            raise


def _join(client: DeferringClient, assignment: Assignment, rank: int) -> WorkerStart:
    """Join the generation on every shard, once all workers have reached the coordinator."""
    generation = assignment.job
    if assignment.marker:
        folder, name = assignment.marker
        if not folder.has(name):
            raise _SetupError(
                f"worker {rank} doesn't see the driver's {folder}; checkpoints need a folder that all executors share"
            )
    join = protocol.join(generation, rank)
    start = client.ask_coordinator(join)
    if start is None:
        # Spark has started this task twice. If the copy ended first, Spark would kill the live worker.
        client.ask_coordinator(protocol.await_finish(generation, rank))
        is_giving_rows = assignment.output is not None and assignment.output.speculation
        time.sleep(_COPY_WITH_ROWS_SECONDS if is_giving_rows else _COPY_SECONDS)
        raise LostError(f"worker {rank} finished, but its result never reached the driver")
    client.exchange(client.for_other_shards(join))
    return WorkerStart(*start)


def _replay_fault(session: WorkerSession, error: Exception) -> str | None:
    """Return how a replay has failed, if the function might do better by starting at its committed step."""
    if isinstance(error, ReplayError):
        return "state"
    if session.replay and not isinstance(error, LostError | UnreachableError | ChangedInputError):
        return "error"
    return None


@contextlib.contextmanager
def _connected(session: WorkerSession) -> Iterator[None]:
    """Keep the session connected for a `with` block, and in a Spark task hold a lease too.

    A lease is an idle connection to the coordinator, whose end tells each side that the other is gone. The kernel keeps
    it alive, so code that holds the GIL can't lose it.
    """
    client = session.store_client
    with contextlib.ExitStack() as stack, contextlib.closing(client), contextlib.closing(session):
        client.connect()
        if session.assignment.in_spark:
            lease = stack.enter_context(contextlib.closing(SocketLink(client.address, 0, client.client_id)))
            released = threading.Event()
            watcher = threading.Thread(
                target=_watch, args=(lease, session, released), name="sparkps-lease", daemon=True
            )
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(lease.interrupt)
            stack.callback(released.set)
        yield


def _watch(lease: SocketLink, session: WorkerSession, released: threading.Event) -> None:
    """Stop the worker if its lease ends before it is `released`."""
    lease.await_close()
    if not released.is_set():
        session.interrupt()
        if not released.wait(_ORPHAN_SECONDS):  # Where the JVM outlives the driver's Python, nothing else ends a task.
            os._exit(1)


def _describe(error: Exception, who: str) -> dict[str, str]:
    """Return the error that the driver should raise for one that `who` got, with a traceback where that helps."""
    if isinstance(error, _SetupError):
        return errors.describe(ArgumentError(str(error)))
    if isinstance(error, ReplayError):
        return errors.describe(WorkerError(str(error)))
    if isinstance(error, RouteError):
        return errors.describe(error)
    if isinstance(error, UnreachableError):
        return errors.describe(LostError(f"{who} {error}"))
    if isinstance(error, DataError | DivergedError | WorkerError | DeadlineError | StorageError):
        return errors.describe(error)
    trace = "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, SparkPSError):
        return errors.describe(type(error)(f"{error}\n\n{who.capitalize()} got this error here:\n{trace}"))
    return errors.describe(WorkerError(f"{who} raised {type(error).__name__}: {error}\n\n{trace}"))


def _tell_all(client: DeferringClient, operation: Operation[None]) -> bool:
    """Tell every shard of a failure, the coordinator first. Return whether they could be told."""
    try:
        with client.lock(strict=False):
            client.ask_coordinator(operation)
            client.ask_all(operation)
    except SparkPSError:
        return False
    return True
