"""From the data that a user gives to `ps.train`, to the rows for the workers and the way in which they read them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DataError, require
from sparkps.learn.data.marks import Marks
from sparkps.learn.loop.columns import InputColumns
from sparkps.learn.loop.examples import Examples, InputTypes, Loaded, Reading
from sparkps.learn.loop.rounding import RoundingReport
from sparkps.learn.loop.targets import count_labels
from sparkps.learn.loop.trainer import Inputs
from sparkps.learn.loop.user_arrays import array_names, from_arrays, rounding_reports
from sparkps.spark.cluster.sessions import broadcast, is_frame
from sparkps.spark_internals import collect_batches

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Columns = str | Sequence[str]
Names = list[str | None]
_CHUNK_VALUES = 1 << 18  # of a user's arrays, that a worker takes at a time


class TrainingData(NamedTuple):
    """The arguments of `ps.train` that say what to learn from."""

    rows: Any
    validation: Any
    features: Columns | Mapping[str, Columns]
    label: Columns | Mapping[str, Columns] | None
    sparse: bool
    weight: Any  # None, a column's name, or an array beside arrays

    @staticmethod
    def of(rows: Any, options: Mapping[str, Any]) -> TrainingData:
        """Return the rows, with those of the options that concern them."""
        given = [options[name] for name in ("validation", "features", "label", "sparse")]
        return TrainingData._make([rows, *given, options.get("weight")])


def marked(types: InputTypes, options: Mapping[str, Any]) -> InputTypes:
    """Return a model's input types, with what the options say about strings, ids and prose."""
    return types._replace(hash_strings=options["hash_strings"], marks=Marks(options["categorical"], options["text"]))


@contextlib.contextmanager
def prepared(data: TrainingData, types: InputTypes) -> Iterator[tuple[DataFrame | Examples, Inputs]]:
    """Check the data, and yield the training rows with what the workers need to read them and to validate."""
    if data.weight is not None:
        require(
            isinstance(data.weight, str) == is_frame(data.rows),
            "weight must be the name of a column for a DataFrame, and an array of the rows' weights for (X, y)",
        )
    if not is_frame(data.rows):
        yield _from_arrays(data, types)
        return
    rows, columns = _select(data.rows, data, types)
    if is_frame(data.validation):
        _require_same_encodings(data)
    held_out = _read_validation(data, list(columns.inputs), list(columns.labels), types)
    validation = held_out and broadcast(rows.sparkSession, held_out)  # Only the worker that validates loads it.
    try:
        yield rows, Inputs(columns.load, columns.names, validation)
    finally:
        if validation:
            validation.destroy()


def _from_arrays(data: TrainingData, types: InputTypes) -> tuple[Examples, Inputs]:
    examples = from_arrays(data.rows, "the data", types, data.weight)
    names = array_names(examples)
    read = partial(_read_arrays, rounding_reports(examples, names, types))
    held_out = _read_validation(data, list(examples.inputs), list(examples.labels), types)
    validation = held_out and SimpleNamespace(value=held_out)  # Threads need no broadcast.
    return examples, Inputs(read, names, validation)


def _read_arrays(reports: list[RoundingReport], source: Iterable[Examples], worker: Worker) -> Loaded:
    (examples,) = source
    rows = max(1, _CHUNK_VALUES * examples.size // max(1, sum(matrix.size for matrix in examples.matrices)))
    parts = (np.arange(start, min(start + rows, examples.size)) for start in range(0, examples.size, rows))
    return Loaded(worker.memory.hold(map(examples.take, parts)), reports)


def _select(frame: DataFrame, data: TrainingData, types: InputTypes) -> tuple[DataFrame, InputColumns]:
    """Return the columns that are to leave the JVM, and what reads them."""
    from sparkps.spark.data.selection import choose_inputs

    require(not frame.isStreaming, "training needs a static DataFrame, not a stream")
    weight = data.weight if isinstance(data.weight, str) else None
    selected, columns = choose_inputs(frame, data.features, data.label, types, data.sparse, weight)
    return frame.select([column.alias(alias) for alias, column in selected.items()]), columns


def _require_same_encodings(data: TrainingData) -> None:
    from sparkps.training.encodings import encodings_of, require_same

    for columns in filter(None, (data.features, data.label)):
        require_same(encodings_of(data.rows, columns), encodings_of(data.validation, columns))


def _read_validation(data: TrainingData, inputs: Names, labels: Names, types: InputTypes) -> Reading | None:
    """Read the validation rows, if there are any, with their inputs and labels in the order of these names."""
    if data.validation is None:
        return None
    reports = None
    if is_frame(data.validation):
        rows, columns = _select(data.validation, data, types)
        examples, reports = columns.read(collect_batches(rows))
    elif data.weight is not None and isinstance(data.validation, tuple | list) and len(data.validation) == 3:
        examples = from_arrays(data.validation[:2], "validation", types, data.validation[2])
    else:
        examples = from_arrays(data.validation, "validation", types)
    if not examples.size:
        raise DataError("validation has no rows")
    for role, given, names in [("inputs", examples.inputs, inputs), ("labels", examples.labels, labels)]:
        if set(given) != set(names):
            raise DataError(f"validation has the {role} {list(given)}, but the training rows have {names}")
    if types.tensors:
        _require_something_to_score(examples)
    if data.weight is not None and examples.weights is None:
        examples = replace(examples, weights=np.ones(examples.size))
        reports = reports and [*reports, RoundingReport()]
    examples = replace(
        examples,
        inputs={name: examples.inputs[name] for name in inputs},
        labels={name: examples.labels[name] for name in labels},
    )
    if reports is None:
        reports = rounding_reports(examples, [f"{name} of validation" for name in array_names(examples)], types)
    return Reading(examples, reports)


def _require_something_to_score(validation: Examples) -> None:
    """Refuse validation rows whose loss would be 0 for any model."""
    if validation.weights is not None and not validation.weights.any():
        raise DataError("all rows of validation have the weight 0")
    if validation.labels and not any(count_labels(matrix)[0] for matrix in validation.labels.values()):
        raise DataError("all labels of validation are null")
