"""Bringing a function's result back from a task as one Arrow row.

An error of sparkps's own travels in that row too. So Spark doesn't retry the task, and the driver raises the
error as it was, with no Java trace.
"""

import pickle
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sparkps import errors
from sparkps.errors import SparkPSError

RESULT_SCHEMA = "result binary"


def result_row(function: Callable[[], Any]) -> pa.RecordBatch:
    """Call a function in a task, and return one row of `RESULT_SCHEMA` that holds its result or its error."""
    try:
        pickled = pickle.dumps((function(), None))
    except SparkPSError as error:
        pickled = pickle.dumps((None, errors.describe(error)))
    return pa.RecordBatch.from_arrays([pa.array([pickled], pa.binary())], ["result"])


def result_in(pickled: bytes) -> Any:
    """Return the result that such a row holds, or raise its error."""
    result, failure = pickle.loads(pickled)
    if failure:
        raise errors.rebuild(failure)
    return result
