"""Why a job failed, in one short error, and whether that is worth another try."""

import re

from sparkps import errors
from sparkps.errors import LostError, PackageError, SparkPSError, UnreachableError, WorkerError
from sparkps.spark.cluster.packages import diagnose
from sparkps.spark_internals import java_message

NO_ROUTE = "can't connect to"  # how a link's error starts when it never got through
EXECUTOR_LOST = "ExecutorLostFailure"  # in Spark's message for a task
_IDLE_KILL = "due to idle timeout"  # Spark's words
_LOSS = re.compile(  # Spark's words for the failures that aren't the fault of a task's code or rows
    r"ExecutorLostFailure|FetchFailed|TaskResultLost|Resubmitted|Python worker (exited|failed to connect|process)"
    r"|Connection reset|Broken pipe|ClosedChannelException|sparkps\.errors\.(Lost|Unreachable|Closed)Error"
    r"|SocketException: Socket is closed"  # After a cancelled job, Spark 3.5 may reuse an ended Python worker.
)


def classify(
    store_failure: dict[str, str] | None,
    job_error: BaseException | None,
    task_failure: str | None,
    shards_reached: bool,
) -> BaseException:
    """Return the one error that best explains a failed job. Only a `LostError` is worth another try.

    Args:
        store_failure: The first failure that the store has heard of, from `errors.describe`.
        job_error: The error with which the job ended.
        task_failure: Spark's message for the job's first failed task.
        shards_reached: Whether workers have reached the shards before, so that there is a route to them.
    """
    if isinstance(job_error, PackageError):
        return job_error
    at_store = errors.rebuild(store_failure) if store_failure else None
    if at_store and not isinstance(at_store, LostError):
        return at_store
    if job_error and was_cancelled(job_error):
        return WorkerError(f"the workers' job failed: {first_line(job_error)}")
    # Only a worker that is a thread raises an error of ours as it is.
    if isinstance(job_error, UnreachableError):
        return LostError(str(job_error))
    if isinstance(job_error, SparkPSError):
        return job_error

    # When the query beneath a worker fails, the worker itself sees only its input break off.
    if task_failure:
        what, cause = "a worker's task", task_failure
    elif job_error:
        what, cause = "the workers' job", message_of(job_error)
    else:
        return at_store or LostError("the workers' job ended before they did")
    if NO_ROUTE in cause and not shards_reached and not diagnose(cause):
        return UnreachableError(f"a worker {cause[cause.index(NO_ROUTE) :].splitlines()[0]}")
    error = error_for(what, cause, f"\n\nAt the store: {at_store}" if at_store else "")
    if not isinstance(error, PackageError):
        error.__cause__ = job_error
    return error


def error_for(what: str, message: str, more: str = "") -> SparkPSError:
    """Return the error to raise for Spark's message about `what` has failed. `more` may end a failure's text."""
    if _IDLE_KILL in message:
        return idle_kill()
    kind = LostError if is_loss(message) else WorkerError
    return diagnose(message) or kind(f"{what} failed: {first_line(message)}{more}")


def idle_kill() -> WorkerError:
    """Return the error for a worker that Spark has killed since it returned nothing. Another try would end alike."""
    return WorkerError(
        "Spark killed a worker for being idle, since a worker returns nothing until its work is done. Set "
        "spark.sql.execution.pyspark.udf.killOnIdleTimeout and spark.python.worker.killOnIdleTimeout to false, or "
        "raise the idleTimeoutSeconds beside them above the time of the whole fit"
    )


def was_cancelled(error: BaseException) -> bool:
    """Say whether this is the error of a Spark job that was cancelled."""
    message = java_message(error) or ""
    return "cancelled" in message.partition("\n")[0]


def is_loss(message: str) -> bool:
    """Say whether Spark's message tells of a lost process or connection, and not of a fault in the code or the rows."""
    return bool(_LOSS.search(message))


def message_of(error: BaseException) -> str:
    """Return an error's message, or that of the Java exception in it."""
    message = java_message(error)
    return str(error) if message is None else message


def first_line(error: BaseException | str) -> str:
    """Return the cause of a failed Spark job or task in one line: its last Python error, or else its first line."""
    message = error if isinstance(error, str) else message_of(error)
    lines = message.strip().splitlines() or [""]
    python_errors = [line for line in lines if "Error: " in line and line[0] not in " \t"]
    line = python_errors[-1] if python_errors else lines[0]
    return re.sub(r"org\.apache\.spark\.SparkException: |\. Consider setting.*", "", line)
