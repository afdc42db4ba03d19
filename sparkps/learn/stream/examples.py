"""What a stream finds out about a batch before it learns it: which keys it has, and how well the model predicts it.

The results are the same however the rows are ordered and cut into pieces.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.kernels.elementary import log
from sparkps.learn.data import classes, weights
from sparkps.learn.data.classes import Classes
from sparkps.learn.data.decoding import numbers
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import read_chunk
from sparkps.learn.data.targets import LabelSpec, check_class_number, checked_labels, positive_weights
from sparkps.learn.linear.entries import keyed_rows
from sparkps.learn.metrics import log_losses
from sparkps.learn.predictor import Predictor


class KeyCounts(NamedTuple):
    """Some ascending keys, and the number of rows that have each."""

    keys: Array
    counts: Array

    def plus(self, other: "KeyCounts") -> "KeyCounts":
        """Return the counts of both sets of rows."""
        keys, indices = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        return KeyCounts(keys, np.bincount(indices, np.concatenate([self.counts, other.counts])).astype(np.int64))


NO_COUNTS = KeyCounts(np.empty(0, np.int64), np.empty(0, np.int64))


class Score(NamedTuple):
    """How a model did on some rows. The sums are exact, in the units of `weights.exact_sum`."""

    rows: int = 0  # that have a positive weight
    weight: int = 0
    loss: int = 0
    classes: frozenset[Any] = frozenset()

    @staticmethod
    def total(scores: Iterable["Score"]) -> "Score":
        """Return the score of all these rows."""
        rows, weight, loss, found = zip(Score(), *scores, strict=True)
        return Score(sum(rows), sum(weight), sum(loss), frozenset().union(*found))

    @property
    def mean_loss(self) -> float:
        """The weighted mean of the log loss, or of a regression's squared error."""
        return float(Fraction(self.loss, self.weight))


class Batch(Protocol):
    """A micro-batch's rows, in the layout that a trainer reads."""

    @property
    def table(self) -> pa.Table | None:
        """The rows, if they are in this process."""

    def key_counts(self, count: Callable[[pa.RecordBatch], KeyCounts]) -> KeyCounts:
        """Return the sum of what `count` gives for the pieces of the rows."""

    def score(self, score: Callable[[pa.RecordBatch], Score]) -> Score:
        """Return the total of what `score` gives for the pieces of the rows."""


class LocalBatch(NamedTuple):
    """A `Batch` in this process."""

    table: pa.Table

    def key_counts(self, count: Callable[[pa.RecordBatch], KeyCounts]) -> KeyCounts:
        """Count all rows at once."""
        return count(self.table.combine_chunks().to_batches()[0]) if self.table else NO_COUNTS

    def score(self, score: Callable[[pa.RecordBatch], Score]) -> Score:
        """Score all rows at once."""
        return Score.total(map(score, self.table.combine_chunks().to_batches()))


def count_keys(spec: LabelSpec, features: Features, codes: bool, rows: pa.RecordBatch) -> KeyCounts:
    """Return the keys that the rows may have in a model with these features. `codes` is its scorer's."""
    rows, _ = _counted(spec, rows)
    if not rows.num_rows:
        return NO_COUNTS
    entries = keyed_rows(read_chunk(rows, features), features, codes, features.names)
    keys, counts = np.unique(entries.take(np.arange(entries.size)).keys, return_counts=True)
    return KeyCounts(keys.astype(np.int64), counts)


def score_rows(spec: LabelSpec, model: Predictor | None, rows: pa.RecordBatch) -> Score:
    """Return a model's score. Without a model, a regression predicts 0, and a classifier gives each row 1/2.

    A class that the model lacks gets the probability of a guess among its classes and one more.
    """
    rows, row_weights = _counted(spec, rows)
    if not rows.num_rows:
        return Score()
    labels = checked_labels(spec, rows.column("label"))
    margins = None if model is None else model.scorer_by_output().margins(rows, model.features)
    found: Classes = []
    with np.errstate(over="ignore", invalid="ignore"):
        if not spec.max_classes:
            losses = (numbers(labels) - (0 if margins is None else margins[:, 0])) ** 2
        else:
            encoded = labels.dictionary_encode()
            found = encoded.dictionary[: spec.max_classes + 1].to_pylist()
            check_class_number(spec, found)
            losses = np.full(len(labels), log(np.array([len(model.learned) + 1.0 if model else 2.0]))[0])
            if model and margins is not None:
                positions = [classes.position_of(model.learned, value) for value in found]
                by_row = np.array([-1 if at is None else at for at in positions])[encoded.indices.to_numpy()]
                losses[by_row >= 0] = log_losses(margins[by_row >= 0].T, by_row[by_row >= 0])
        losses *= row_weights
    if not math.isfinite(losses.max()):
        raise DataError(f"a row's loss is beyond the range of a double; look for a wild value of {spec.label!r}")
    return Score(rows.num_rows, weights.exact_sum(row_weights), weights.exact_sum(losses), frozenset(found))


def _counted(spec: LabelSpec, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
    """Return the rows that have a positive weight, and their weights."""
    return (rows, np.ones(rows.num_rows)) if spec.weight is None else positive_weights(rows, spec.weight)
