"""A worker's features and labels, and the order in which it visits them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.data import sections
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.data.decoding import RAGGED_ADVICE
from sparkps.learn.data.kinds.sequences import SequenceKind, as_sequences
from sparkps.learn.data.layout import ColumnKind, Matrix
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.data.time_zones import TimeZone
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.rounding import RoundingReport
from sparkps.learn.loop.targets import filled

_BATCHES_A_SECTION = 8  # at least, so that large rows still meet others in their batches from epoch to epoch


class InputTypes(NamedTuple):
    """The types in which a model takes its rows."""

    dtype: np.dtype  # float32 or float64, for all that doesn't keep its own type
    integers: bool = True  # whether features that are integers stay so, since they may be ids
    integer_labels: bool = True
    tensors: bool = False  # whether boolean features stay so, and a user's arrays are converted as columns are
    hash_strings: bool = False  # whether the user has asked for strings as keys
    marks: Marks = Marks()
    zone: TimeZone | None = None  # on whose clocks instants are read; None for the session's, or a column's own
    guards_keys: bool = False  # whether strings become keys unasked, since the model checks that it only looks them up
    value_labels: frozenset[str] = frozenset()  # the named labels that become floats, whatever `integer_labels` says
    masked: frozenset[str | None] = frozenset()  # the inputs whose arrays may have any lengths, since it takes masks
    ragged_ids: bool = False  # whether any arrays of integers may, since it has a layer that can take them

    def keeps_integers_of(self, label: str | None) -> bool:
        """Say whether a label of this name stays integers, if it has them."""
        return self.integer_labels and label not in self.value_labels

    def sequence_kind(self, name: str | None, kind: ColumnKind) -> SequenceKind | None:
        """Return the kind that reads an input as `Sequences`, if the model takes arrays of this kind in that form."""
        may_be_ragged = name in self.masked or (self.ragged_ids and kind.dtype == np.int64)
        return as_sequences(kind) if may_be_ragged else None

    def ragged_advice(self, name: str | None) -> str:
        """Return what to do about an input whose arrays differ in length, if the model can't take them."""
        return f"{mask_advice(name)}. {RAGGED_ADVICE}" if self.tensors else RAGGED_ADVICE

    def ids_come_as_floats(self, has_integers: bool) -> bool:
        """Say whether the model is known to take ids, although none of its features are integers."""
        return self.tensors and self.integers and not has_integers

    def require_keys_accepted(self, what: str) -> None:
        """Refuse strings, which messages call `what`, unless their keys are wanted and stay integers."""
        if not self.integers:
            raise DataError(
                f"{what} holds strings, which reach a model as int64 keys, but this module takes only floats; look "
                "the keys up in a sparkps.torch.Embedding layer, or encode the strings as numbers first"
            )
        # Numbers that were read as text would otherwise train as huge integers.
        if not (self.hash_strings or self.guards_keys):
            raise DataError(
                f"{what} holds strings; cast them if they are numbers, or if they are ids or categories, give "
                "hash_strings=True to get them as int64 keys"
            )


def mask_advice(name: str | None) -> str:
    """Return the sentence that tells a module's author how to take an input's rows padded."""
    mask = "mask" if name is None else f"{name}_mask"
    return f"To get them padded, give forward a parameter {mask}, which is True for the real entries"


@dataclass(frozen=True)
class Examples:
    """Rows of features, labels and perhaps weights, by name. A lone input or label is named None."""

    inputs: dict[str | None, Matrix]
    labels: dict[str | None, Matrix]
    densify: bool = False  # whether rows that are stored sparse reach the model as dense arrays
    weights: Array | None = None
    unasked_keys: frozenset[str | None] = frozenset()  # the inputs whose strings became keys under `guards_keys` alone

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(next(iter(self.inputs.values())).shape[0])

    @property
    def matrices(self) -> list[Matrix]:
        """The inputs, then the labels, and then any weights."""
        return [*self.inputs.values(), *self.labels.values(), *([] if self.weights is None else [self.weights])]

    @property
    def widths(self) -> list[int]:
        """The number of values in a row of each of `matrices`."""
        return [math.prod(matrix.shape[1:]) for matrix in self.matrices]

    def take(self, rows: Array | slice) -> "Examples":
        """Return some of the rows."""
        return self.like([matrix[rows] for matrix in self.matrices])

    def like(self, matrices: Sequence[Matrix]) -> "Examples":
        """Return other rows of the same inputs, given their `matrices`."""
        inputs = dict(zip(self.inputs, matrices, strict=False))
        labels = dict(zip(self.labels, matrices[len(inputs) :], strict=False))
        return Examples(inputs, labels, self.densify, None if self.weights is None else matrices[-1], self.unasked_keys)

    def arguments(self) -> tuple[Any, Any]:
        """Return the features and the labels as the model takes them. It gets a lone one without a dict."""
        inputs = {name: self._presented(matrix) for name, matrix in self.inputs.items()}
        labels = {name: filled(self._presented(matrix)) for name, matrix in self.labels.items()}
        return inputs.get(None, inputs), labels.get(None, labels or None)

    def hashes(self) -> Array:
        """Return a hash of each row's features and label."""
        hashes = np.zeros(self.size, np.uint64)
        for matrix in self.matrices:
            hashes = _hashable_rows(matrix).hashes(hashes)
        return hashes

    def _presented(self, matrix: Matrix) -> Matrix:
        return matrix.toarray() if self.densify and hasattr(matrix, "toarray") else matrix


def _hashable_rows(matrix: Matrix) -> Rows:
    """Return a matrix's rows with values that floats hold exactly, since `Rows.hashes` hashes floats."""
    if isinstance(matrix, Bags):
        return Rows(matrix.rows.searchsorted(np.arange(len(matrix) + 1)), matrix.keys, matrix.values)
    if isinstance(matrix, Sequences):
        items = _hashable_rows(matrix.values.reshape(1, -1))
        return items._replace(offsets=matrix.offsets * (len(items.values) // max(len(matrix.values), 1)))
    if not isinstance(matrix, np.ndarray):
        values = matrix.data if matrix.dtype == np.float32 else matrix.data.astype(np.float64, copy=False)
        return Rows(matrix.indptr.astype(np.int64), matrix.indices, values)
    flat = np.ascontiguousarray(matrix).reshape(len(matrix), -1)
    if flat.dtype.kind == "f" and flat.itemsize in (4, 8):
        return Rows.dense(flat)
    return Rows.dense(flat.view(np.uint8 if flat.itemsize == 1 else np.uint16))  # An id goes in 16 bits at a time.


class Reading(NamedTuple):
    """Examples as they were read, with a report on the rounding of each of their matrices."""

    examples: Examples
    reports: list[RoundingReport]


class Loaded(NamedTuple):
    """A worker's training rows as they were read: in chunks of one form, none of them empty."""

    chunks: SpillList[Examples]
    reports: list[RoundingReport]
    positions: SpillList[Array] | None = None  # for each chunk, numbers that give the rows' order


def entries_of(matrix: Matrix) -> Array:
    """Return the values that a matrix of any form stores."""
    if isinstance(matrix, Bags | Sequences):
        return np.asarray(matrix.values)
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def check_finite(matrix: Matrix, what: str) -> None:
    """Refuse NaN, which is also how a null in a vector arrives, and infinity."""
    values = entries_of(matrix)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(f"{what} has a null, NaN or infinite value; drop or fill such rows")


def split_among_workers(examples: Examples, workers: int, plan: Plan, mix: bool) -> list[Examples]:
    """Return each worker's rows, by the plan's scheme. `mix` asks for random rows where the plan has none."""
    if plan.scheme == "overlap":
        return [examples] * workers
    if plan.scheme == "round_robin":
        return [examples.take(slice(rank, None, workers)) for rank in range(workers)]
    if plan.scheme == "random" or mix:
        order = np.random.default_rng(seed_of(plan.seed, "scheme")).permutation(examples.size)
        return [examples.take(np.sort(order[rank::workers])) for rank in range(workers)]
    size, longer = divmod(examples.size, workers)  # The first `longer` workers get one row more.
    starts = [rank * size + min(rank, longer) for rank in range(workers + 1)]
    return [examples.take(slice(starts[rank], starts[rank + 1])) for rank in range(workers)]


class HeldExamples:
    """A worker's rows, within its memory budget, and the order in which it visits them in each epoch.

    A shuffle starts from the order of the rows' hashes, so their order of arrival doesn't matter.

    Attributes:
        size: The number of rows.
        widths: As `Examples` has them.
    """

    def __init__(self, worker: Worker, loaded: Loaded, plan: Plan) -> None:
        """Empty the lists of `loaded`, which must have rows."""
        chunks = loaded.chunks
        self._plan = plan
        self._rank = worker.rank
        self._form = chunks[0].take(np.empty(0, np.int64))
        self.widths = self._form.widths
        memory = worker.memory
        if plan.shuffle:
            keys = sections.draw(memory, memory.hold(chunk.hashes() for chunk in chunks), seed=0)
        else:
            spans = slices_of(chunk.size for chunk in chunks)
            keys = loaded.positions or memory.hold(np.arange(at.start, at.stop) for at in spans)
        columns = chunks.map(lambda chunk: tuple(chunk.matrices))
        self._rows = sections.SortedRows(memory, keys, columns, _BATCHES_A_SECTION * plan.batch_size)
        self.size = self._rows.size

    def __iter__(self) -> Iterator[Examples]:
        """Yield all rows, some at a time."""
        return map(self._form.like, self._rows.sections)

    def first(self, count: int) -> Examples:
        """Return up to so many rows. Under a shuffle they are a random sample."""
        return self._form.like(self._rows.window(0, min(count, self.size)))

    def batch(self, epoch: int, start: int, stop: int) -> Examples:
        """Return a copy of the rows at these positions of an epoch's order, which goes round again after its end."""
        plan = self._plan
        seed = None
        if plan.shuffle or plan.scheme == "overlap":
            seed = seed_of(plan.seed, self._rank, epoch if plan.shuffle else 0)
        return self._form.like(self._rows.window(start, stop, seed))
