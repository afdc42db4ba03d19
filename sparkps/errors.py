"""The errors that sparkps raises, and the checks of arguments that raise them.

An error keeps its class when it crosses a socket or leaves a task.
"""

import math
from numbers import Integral, Real


class SparkPSError(Exception):
    """The base of every error that sparkps raises. Catch it to catch them all."""


class ArgumentError(SparkPSError, ValueError):
    """An argument, Param or setting is wrong, or a result doesn't fit its table.

    It is also a `ValueError`.
    """


class DataError(SparkPSError, ValueError):
    """The input rows can't be used. It is also a `ValueError`."""


class PrecisionError(DataError):
    """Float32 is too coarse for a column's values. An estimator then reads its rows again, as doubles."""


class ChangedInputError(DataError):
    """A worker that read its rows again, after a loss, got other rows than before."""


class LimitError(SparkPSError):
    """A stated limit was reached. The message names the setting."""


class ClosedError(SparkPSError):
    """The store was closed, or the worker whose handle was used has finished."""


class UnreachableError(SparkPSError):
    """A shard can't be reached, or its connection broke.

    A push that raises it has counted on every shard or on none, and the caller can't tell which.
    """


class DeadlineError(SparkPSError):
    """A wait outlasted its deadline. The message names the setting."""


class RendezvousError(DeadlineError):
    """Some workers never reached the rendezvous, so none ran."""


class SlotsError(RendezvousError):
    """The cluster didn't bring a task slot for each worker in time."""


class WorkerError(SparkPSError):
    """A worker raised an error or was lost."""


class LostError(WorkerError):
    """A worker, its executor or its connection was lost, through no fault of its code or its rows."""


class RunEndedError(WorkerError):
    """The driver has closed this worker's generation. It follows from another failure, and is none itself."""


class ShardLostError(UnreachableError):
    """A shard that was running is gone, and its rows with it."""


class RouteError(UnreachableError):
    """Workers that were to hold the shards can't reach each other."""


class PackageError(SparkPSError):
    """An executor lacks a package, or has another version of sparkps or of Python than the driver."""


class StorageError(SparkPSError):
    """A file system refused to read or write, as when its disk is full."""


class DivergedError(SparkPSError):
    """Training diverged, as when an update would put NaN or infinity in the weights.

    A lower learning rate helps.
    """


def describe(error: BaseException) -> dict[str, str]:
    """Return plain data from which `rebuild` makes the error again."""
    if type(error).__module__ == __name__:
        return {"kind": type(error).__name__, "message": str(error)}
    return {"kind": "SparkPSError", "message": f"{type(error).__name__}: {error}"}


def rebuild(description: dict[str, str]) -> SparkPSError:
    """Return the error that `describe` described."""
    kind: type[SparkPSError] = globals()[description["kind"]]
    return kind(description["message"])


def require(condition: object, message: str) -> None:
    """Raise an ArgumentError with the message unless the condition holds."""
    if not condition:
        raise ArgumentError(message)


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Require an integer of at least `minimum`. A bool doesn't count as one."""
    fits = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
    require(fits, f"{name} must be a whole number of at least {minimum}, not {value!r}")


def require_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    """Require a finite number with low <= value < high."""
    fits = isinstance(value, Real) and low <= float(value) < high and math.isfinite(value)
    require(fits, f"{name} must be a finite number in [{low:g}, {high:g}), not {value!r}")


def require_positive(name: str, value: object) -> None:
    """Require a finite number above zero."""
    fits = isinstance(value, Real) and 0 < float(value) < math.inf
    require(fits, f"{name} must be a finite number above 0, not {value!r}")
