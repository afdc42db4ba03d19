"""A task's input: telling its end from a break, and reading what the task's function has left."""

import io
import select
import time
from collections.abc import Iterator
from typing import Any

from sparkps import spark_internals
from sparkps.errors import LostError

_DRAIN_SECONDS = 0.1


def detecting_loss(batches: Iterator[Any], index: int, of_frame: bool) -> Iterator[Any]:
    """Return the batches of partition `index`. They raise a `LostError` if they break off, since only Spark knows why.

    An RDD's own functions run in this process, though, so their errors pass as they are.
    """
    stream = spark_internals.task_input_stream() if of_frame else None  # Another thread may read the batches.

    def checked() -> Iterator[Any]:
        try:
            for batch in batches:  # noqa: UP028 (`yield from` would close the input)
                yield batch
            if stream is not None and _is_closed(stream):
                raise EOFError
        except Exception as error:
            if of_frame or isinstance(error, EOFError | ConnectionError):
                raise LostError(f"the input of partition {index} broke off ({type(error).__name__})") from error
            raise

    return checked()


def _is_closed(stream: io.BufferedReader) -> bool:
    """Say whether the JVM has closed the stream, as it does when the query fails or the task is killed.

    Arrow takes that for the end of the batches. After their true end, the JVM sends a mark of its own.
    """
    readable, _, _ = select.select([stream], [], [], 0)
    return bool(readable) and not stream.peek(1)


def drain(batches: Iterator[Any]) -> None:
    """Read the rest of a task's input, if that is quick.

    Spark reuses a Python process, with its imports and kernels, only if the task has read its input to the end.
    """
    deadline = time.monotonic() + _DRAIN_SECONDS
    for _ in batches:
        if time.monotonic() > deadline:
            break
