"""From Arrow batches of a DataFrame's columns to `Examples`, in the types that a user's model takes.

Each column's kind decodes it. This module puts the columns side by side, and gives them the model's type.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data import chunks, decoding
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.chunks import Columns
from sparkps.learn.data.kinds import TEXT
from sparkps.learn.data.kinds.numbers import ArrayKind
from sparkps.learn.data.kinds.sequences import SequenceKind
from sparkps.learn.data.layout import ColumnSpec, Matrix
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.examples import Examples, InputTypes, Loaded, Reading, check_finite, entries_of
from sparkps.learn.loop.rounding import Rounding, require_ids_fit, require_whole_numbers_fit
from sparkps.learn.loop.targets import check_labels, checked_weights, null_of, read_labels, require_no_null

POSITION = "position"  # where batches have this column, it gives the rows' order


class ColumnGroup(NamedTuple):
    """The columns that make one input, one label, or the weights."""

    columns: list[ColumnSpec]
    side_by_side: bool  # whether the user gave a list, whose columns make one matrix; a lone column keeps its shape

    @property
    def what(self) -> str:
        """What messages call the group."""
        if self.side_by_side:
            return f"columns {[column.name for column in self.columns]}"
        return self.columns[0].what

    @property
    def dtype(self) -> np.dtype:
        """The widest type that all the columns give, or float64 if they differ."""
        dtypes = {column.kind.dtype for column in self.columns}
        return dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64)

    def require_keys_stay_whole(self, input_types: InputTypes) -> None:
        """Refuse an input whose hashed keys would become floats, which can't hold them."""
        for column in self.columns:
            if column.kind.gives_bags and self.side_by_side:
                raise DataError(
                    f"{column.what} reaches the model as Bags of keys, so it can't be in a list of columns; give it as "
                    f"an input of its own, as in features={ {'bags': column.name} }"
                )
            if column.kind == SequenceKind(TEXT):  # As in Bags, no one takes these for numbers.
                input_types._replace(hash_strings=True).require_keys_accepted(column.what)
        hashed = next((column for column in self.columns if column.kind.hashed), None)
        if hashed is None:
            return
        input_types.require_keys_accepted(hashed.what)
        if self.dtype != np.int64:
            others = [column.name for column in self.columns if column.kind.dtype != np.int64]
            example = {"keys": hashed.name, "numbers": others}
            raise DataError(
                f"{hashed.what} holds strings, which reach the model as int64 keys, so it can't share a matrix with "
                f"{others[0]!r}; give it as an input of its own, as in features={example}"
            )


@dataclass(frozen=True)
class InputColumns:
    """Which columns make each input, each label and the weights, and how the model takes them."""

    inputs: dict[str | None, ColumnGroup]
    labels: dict[str | None, ColumnGroup]
    weight: ColumnGroup | None
    input_types: InputTypes
    densify: bool  # whether vectors reach the model as dense arrays

    @property
    def names(self) -> list[str]:
        """What messages call each of the examples' matrices."""
        return [group.what for group in (*self.inputs.values(), *self.labels.values(), self.weight) if group]

    def read(self, batches: Iterable[pa.RecordBatch]) -> Reading:
        """Read a few rows into memory."""
        readers = self._readers()
        decoded = [tuple(reader.read(batch) for reader in readers) for batch in batches if batch.num_rows]
        alike = [self._in_one_form(readers, chunk) for chunk in decoded]
        matrices = chunks.join(alike) if alike else [np.empty(0, self.input_types.dtype)] * len(readers)
        return Reading(self._examples(matrices), [reader.rounding.report(None) for reader in readers])

    def load(self, batches: Iterable[pa.RecordBatch], worker: Worker) -> Loaded:
        """Read a worker's rows, within its budget. The reports cover all workers' rows, so each must make the call."""
        readers = self._readers()
        decoded: SpillList[Columns] = worker.memory.hold()
        positions: SpillList[Array] = worker.memory.hold()
        for batch in filter(len, batches):
            decoded.append(tuple(reader.read(batch) for reader in readers))
            if POSITION in batch.schema.names:
                positions.append(batch.column(POSITION).to_numpy().copy())
        examples = decoded.map(lambda chunk: self._examples(self._in_one_form(readers, chunk)))
        return Loaded(examples, [reader.rounding.report(worker) for reader in readers], positions)

    def _in_one_form(self, readers: list["_GroupReader"], chunk: Columns) -> Columns:
        return tuple(reader.in_one_form(matrix, self.densify) for reader, matrix in zip(readers, chunk, strict=True))

    def _examples(self, matrices: Sequence[Matrix]) -> Examples:
        inputs = dict(zip(self.inputs, matrices, strict=False))
        labels = dict(zip(self.labels, matrices[len(inputs) :], strict=False))
        hashed = [name for name, group in self.inputs.items() if any(column.kind.hashed for column in group.columns)]
        unasked = frozenset([] if self.input_types.hash_strings else hashed)
        return Examples(inputs, labels, self.densify, matrices[-1] if self.weight else None, unasked)

    def _readers(self) -> list["_GroupReader"]:
        """Return a reader for each of the examples' matrices."""
        types = self.input_types
        columns = [column for group in self.inputs.values() for column in group.columns]
        ids = [column for column in columns if column.kind.dtype == np.int64 or column.kind.gives_bags]
        if types.ids_come_as_floats(has_integers=bool(ids)):
            ids = [column for column in columns if column.kind.dtype == np.float64]
        elif not types.integers:
            ids = []
        readers = []
        for name, group in self.inputs.items():
            keeps_integers = types.integers and group.dtype == np.int64
            keeps_booleans = types.tensors and group.dtype == np.bool_
            advice = decoding.RAGGED_ADVICE if group.side_by_side else types.ragged_advice(name)
            readers.append(_GroupReader(group, types.dtype, keeps_integers or keeps_booleans, ids, advice))
        for name, group in self.labels.items():
            keeps_integers = types.keeps_integers_of(name) and group.dtype == np.int64
            reader = _GroupReader if not types.tensors else _LoneLabelReader if name is None else _NullableReader
            readers.append(reader(group, types.dtype, keeps_integers, [], decoding.RAGGED_ADVICE))
        if self.weight:
            readers.append(_WeightReader(self.weight, np.dtype(np.float64), False, [], ""))
        return readers


class _GroupReader:
    """Decodes one input, or a label that has no nulls.

    With `keeps_type` its values stay as they are, and otherwise they become `dtype`. The `id_columns` may hold ids, so
    none of their whole numbers may change. `advice` says what to do about arrays of different lengths.
    """

    def __init__(
        self, group: ColumnGroup, dtype: np.dtype, keeps_type: bool, id_columns: list[ColumnSpec], advice: str
    ) -> None:
        self._advice = advice
        self._group = group
        self._dtype = dtype
        self._keeps_type = keeps_type
        self._id_positions = {column.position for column in id_columns}
        fits_float32 = all(np.can_cast(column.kind.dtype, np.float32) for column in group.columns)
        self._is_rounded = dtype == np.float32 and not keeps_type and not fits_float32
        self._shapes: set[tuple[int, ...]] = set()  # of the rows so far
        self._has_sparse = False
        self.rounding = Rounding()

    def read(self, batch: pa.RecordBatch) -> Matrix:
        """Return the group's matrix for one batch, in memory of its own."""
        parts = [self._decode(batch, column) for column in self._group.columns]
        first = parts[0]
        if isinstance(first, Bags):
            return replace(first, values=first.values.astype(self._dtype))
        if self._lacks_shape(first):
            return first
        matrix = first.with_values(self._typed([first.values])) if isinstance(first, Sequences) else self._typed(parts)
        self._shapes.add(matrix.shape[1:])
        self._has_sparse |= sparse.issparse(matrix)
        return matrix

    def _lacks_shape(self, matrix: Matrix) -> bool:
        """Say whether a batch has nothing that tells the shape of its column's values."""
        return isinstance(matrix, Sequences) and not len(matrix.values)

    def _typed(self, parts: list[Matrix]) -> Matrix:
        columns = self._group.columns
        if self._is_rounded:
            doubles = self._combine(parts, np.dtype(np.float64))
            widths = [_flat(part).shape[1] for part in parts]
            return self.rounding.narrow(doubles, [column.what for column in columns], widths)
        dtype = np.result_type(*(part.dtype for part in parts)) if self._keeps_type else self._dtype
        matrix = self._combine(parts, dtype)
        is_view_of_batch = isinstance(matrix, np.ndarray) and not matrix.flags.writeable
        return matrix.copy() if is_view_of_batch else matrix  # so that the batch is freed

    def in_one_form(self, matrix: Matrix, densify: bool) -> Matrix:
        """Return a batch's matrix in the form that suits all batches, once those have been read."""
        shapes = sorted(self._shapes)
        if len(shapes) > 1:
            advice = "" if isinstance(matrix, Sequences) else f". {self._advice}"
            raise DataError(f"{self._group.what} has rows of different sizes, {shapes[0]} and {shapes[-1]}{advice}")
        if self._lacks_shape(matrix):
            dtype = self._group.dtype if self._keeps_type else self._dtype
            shape = shapes[0] if shapes else ()
            if isinstance(matrix, Sequences):
                return matrix.with_values(np.empty((0, *shape), dtype))
            return np.full((len(matrix), *shape), null_of(dtype), dtype)
        wants_sparse = not densify and any(column.kind.sparse for column in self._group.columns)
        return sparse.csr_matrix(matrix) if wants_sparse or self._has_sparse else matrix

    def _decode(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        matrix = self._values(batch, column)
        if column.kind.whole and not self._keeps_type:
            require_whole_numbers_fit(entries_of(matrix), column.what)
        if self._is_rounded and column.position in self._id_positions:
            require_ids_fit(entries_of(matrix), column.what)
        return matrix

    def _values(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        if isinstance(column.kind, ArrayKind):
            matrix = decoding.nested_numbers(batch.column(column.alias()), column.what, self._advice)
        else:
            matrix = column.kind.to_matrix(batch, column)
        check_finite(matrix, column.what)
        return matrix

    def _combine(self, parts: list[Matrix], dtype: np.dtype) -> Matrix:
        """Return the columns' matrices as one of `dtype`. It may be one of them."""
        if not self._group.side_by_side:
            return parts[0].astype(dtype, copy=False)
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_matrix(_flat(part)) for part in parts], "csr", dtype)
        return np.hstack([_flat(part) for part in parts], dtype=dtype)


class _NullableReader(_GroupReader):
    """Decodes a label that may have nulls."""

    def _lacks_shape(self, matrix: Matrix) -> bool:
        return not (self._group.side_by_side or sparse.issparse(matrix) or matrix.size)

    def _values(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        if column.kind.sparse:  # A vector has several parts, and is never null.
            matrix = column.kind.to_matrix(batch, column)
        else:
            ragged = isinstance(column.kind, SequenceKind)
            matrix = read_labels(batch.column(column.alias()), column.what, self._keeps_type, ragged)
        check_labels(entries_of(matrix), column.what)
        return matrix


class _LoneLabelReader(_NullableReader):
    """Decodes a module's only label, which may have nulls only if a row has several values."""

    def _values(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        matrix = super()._values(batch, column)
        if not (self._group.side_by_side or isinstance(column.kind, ArrayKind | SequenceKind) or column.kind.sparse):
            require_no_null(matrix, column.what, f"label={ {column.name: column.name} }")
        return matrix


class _WeightReader(_GroupReader):
    """Decodes the rows' weights."""

    def _values(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        return checked_weights(decoding.numbers(batch.column(column.alias()), None), column.what)


def _flat(part: Matrix) -> Matrix:
    return part if sparse.issparse(part) else part.reshape(len(part), -1)
