"""The reader of an estimator's features: from Arrow batches to arrays, for training and for scoring.

Batches come in the layout that `sparkps.learn.data.layout` describes. No row becomes a Python object.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sparkps.client.worker import Worker
from sparkps.errors import DataError, PrecisionError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import VECTOR
from sparkps.learn.data.layout import Form
from sparkps.learn.data.precision import PrecisionCheck
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.steps import AsMissing, through
from sparkps.learn.data.targets import DatasetStats, LabelSpec, TargetReader, Targets
from sparkps.learn.data.terms import Terms
from sparkps.learn.data.uniqueness import UniqueCount

_UNIQUE_FRACTION = 0.95  # of the rows, above which a string column is prose or a row id
_FEWEST_ROWS = 100  # Fewer rows with unique values may be a small table of cases.
_WIDEST_WITHOUT_ZEROS = 4096  # Where 0 counts as missing, sparse vectors are read as dense ones.


class Chunk(NamedTuple):
    """The features of one batch, whatever kinds of columns they come from.

    `numbers` has a vector's entries, or the raw features as dense rows, with NaN for a missing number and 0 under each
    other feature. `text` has the categorical features' strings and `terms` the other features' terms, by position.
    """

    numbers: Rows
    text: dict[int, pa.Array]
    width: int
    terms: dict[int, Terms]

    @property
    def matrix(self) -> Array:
        """The raw features' `numbers`, as a view of shape (rows, width)."""
        return self.numbers.values.reshape(-1, self.width)


class TrainingChunk(NamedTuple):
    """The features of one batch of training rows, and a hash of each row's label."""

    features: Chunk
    label_hashes: Array


def read_chunk(batch: pa.RecordBatch, features: Features, dtype: DTypeLike = np.float64) -> Chunk:
    """Return a batch's features, with numbers of `dtype` in an array of their own."""
    return _read(batch, features, features.width, dtype)


def _read(batch: pa.RecordBatch, features: Features, width: int | None, dtype: DTypeLike | None) -> Chunk:
    """Return a batch's features. With no `dtype`, numbers keep the batch's type, and may be a view of it."""
    if features.vector is None:
        return _read_raw(batch, features, dtype or np.float64)
    (column,) = features.columns
    rows, width = VECTOR.to_rows(batch, column, width, dtype)
    if features.missing is not None:
        rows = _with_missing(rows, width, features.missing, column.what)
    return Chunk(rows, {}, width, {})


def _with_missing(rows: Rows, width: int, missing: float, what: str) -> Rows:
    """Return a vector's rows with NaN in place of the value that counts as missing."""
    if missing == 0 and not rows.is_dense:
        if width > _WIDEST_WITHOUT_ZEROS:
            raise DataError(
                f"{what} has sparse vectors of size {width:,}, and missing=0 takes at most "
                f"{_WIDEST_WITHOUT_ZEROS:,}. Leave missing out: sparse vectors then stay sparse, with 0 as a value"
            )
        rows = rows.densified(width)
    return rows._replace(values=AsMissing(missing).batch(rows.explicit_values()))


def _read_raw(batch: pa.RecordBatch, features: Features, dtype: DTypeLike) -> Chunk:
    matrix = np.zeros((batch.num_rows, len(features.names)), dtype)
    text = {}
    terms = {}
    with np.errstate(over="ignore"):
        for column, own in features.encodings:
            raw = column.kind.read(batch, column)
            for position, form, steps in own:
                values = through(steps, raw)
                if form is Form.NUMBER:
                    matrix[:, position] = values
                elif form is Form.CATEGORY:
                    text[position] = values
                else:
                    terms[position] = values
    return Chunk(Rows.dense(matrix), dict(sorted(text.items())), len(features.names), terms)


class TrainingReader:
    """Decodes one worker's batches, and refuses rows from which no right model could be learned.

    `summed` says that the model takes weighted sums of the features.
    """

    def __init__(self, worker: Worker, spec: LabelSpec, summed: bool = False) -> None:
        features = spec.features
        self._worker = worker
        self._summed = summed
        self._features = features
        self._targets = TargetReader(worker, spec)
        self._precision = PrecisionCheck()
        self._width: int | None = None  # of the rows so far
        self._unique_counts: dict[int, UniqueCount] = {}
        if features.vector is None and len(features.text) == len(features.names) and not spec.streamed:
            self._unique_counts = {position: UniqueCount() for position in features.text}

    def read(self, batches: Iterable[pa.RecordBatch]) -> Iterator[TrainingChunk]:
        """Yield each batch's features without its rows of weight 0, unless no row is left.

        Numbers are float32, or float64 if the features are `precise`. The reader keeps the labels until `finish`.
        """
        return filter(None, (self._read_batch(batch) for batch in batches if batch.num_rows))

    def _read_batch(self, batch: pa.RecordBatch) -> TrainingChunk | None:
        features = self._features
        batch, label_hashes = self._targets.read(batch)
        if not batch.num_rows:
            return None
        width = self._width or features.width
        if features.precise:
            chunk = _read(batch, features, width, np.float64)
        else:
            chunk = _read(batch, features, width, None)
            chunk = chunk._replace(numbers=self._precision.narrow(chunk.numbers))
        self._width = chunk.width
        for position, count in self._unique_counts.items():
            count.add(text_keys(chunk.text[position], position))
        return TrainingChunk(chunk, label_hashes)

    def finish(self, entries: int) -> tuple[SpillList[Targets], DatasetStats]:
        """Agree with the other workers on the classes and the counts. This worker's rows have `entries` entries.

        The list has each chunk's targets. Raise `PrecisionError` if float32 has lost distinctions, so that the rows
        must be read again as `precise`.
        """
        worker = self._worker
        targets, stats = self._targets.finish(self._width, entries)
        coarse = self._precision.coarse_feature(worker, self._summed, regression=not stats.classes)
        if coarse is not None:
            raise PrecisionError(f"float32 can't tell the values of {self._features.name(coarse)!r} apart")
        self._require_repeats(worker, stats.rows + stats.validation_rows)
        return targets, stats

    def _require_repeats(self, worker: Worker, rows: int) -> None:
        """Refuse features that are all strings, if nearly all of their values are unique."""
        if not self._unique_counts or rows < _FEWEST_ROWS:
            return
        if all(count.total(worker) > _UNIQUE_FRACTION * rows for count in self._unique_counts.values()):
            names = " and ".join(map(repr, self._features.column_names))
            raise DataError(
                f"nearly every value of {names} is unique, so a model could only memorize the rows. A string counts as "
                "one category: list prose in textCols, and leave out row ids"
            )
