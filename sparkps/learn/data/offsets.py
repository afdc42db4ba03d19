"""The offset: a column that is added to the margin as it is, in fitting and in scoring."""

import math

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import numbers

OFFSET = "offset"  # its name in a batch


def read_offsets(batch: pa.RecordBatch, name: str) -> Array:
    """Return a copy of a batch's offsets, which must be finite. `name` is the user's name for the column."""
    column = batch.column(OFFSET)
    if column.null_count:
        raise DataError(f"column {name!r} has a null offset, as Spark's log gives for 0; drop or fill such rows")
    offsets = numbers(column) + 0.0  # -0.0 becomes 0.0
    if not np.isfinite(offsets).all():
        finite_offset(offsets[~np.isfinite(offsets)][0], name)
    return offsets


def finite_offset(offset: float, name: str) -> float:
    """Return one offset, unless it isn't finite."""
    if not math.isfinite(offset):
        raise DataError(f"column {name!r} has the offset {offset}; offsets must be finite")
    return offset


def for_one_margin(name: str, classes: int) -> DataError:
    """Return the error for an offset on a model that has a margin for each class."""
    return DataError(f"offsetCol {name!r} is added to one margin, but this model has one for each of {classes} classes")
