"""The kinds of columns that hold vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, DTypeLike

from sparkps.errors import DataError
from sparkps.learn.data import decoding
from sparkps.learn.data.decoding import first_object, is_list
from sparkps.learn.data.kinds.numbers import NUMBER
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, FeatureSpec, Form, Matrix
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.terms import Terms

# Spark's vectors, as Parquet holds them.
VECTOR_TYPE = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
_DOUBLES = pa.large_list(pa.float64())


class VectorKind(ColumnKind):
    """Dense or sparse vectors. A featuresCol of flat arrays is read as dense vectors too.

    A batch has three parts: `size`, which is -1 for a dense row and null for a null, and the lists `indices` and
    `values`. A sparse row without values holds ones.
    """

    name = "vectors"
    holds: tuple[str, ...] = ("vectors",)
    has_lists = True
    sparse = True
    parts = ("size", "indices", "values")

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize Spark's vectors."""
        return bool(given == VECTOR_TYPE)

    def as_arrow(self, values: Any, column: ColumnSpec) -> pa.Array:
        """Take Spark's own vectors too, as `toPandas` gives them."""
        if hasattr(first_object(values), "toArray"):
            structs = [vector.__UDT__.serialize(vector) if hasattr(vector, "toArray") else None for vector in values]
            return pa.array(structs, VECTOR_TYPE)
        return super().as_arrow(values, column)

    def convert(self, values: pa.Array, column: ColumnSpec) -> dict[str, pa.Array]:
        """Convert lists of numbers, or Spark's vectors as Parquet holds them."""
        if values.null_count == len(values):
            values = pa.nulls(len(values), _DOUBLES)
        try:
            if pa.types.is_struct(values.type):
                size = values.field("size").cast(pa.int32()).fill_null(decoding.DENSE)
                indices = values.field("indices").cast(pa.large_list(pa.int32()))
                parts = self._named(column, size, indices, values.field("values").cast(_DOUBLES))
            else:
                parts = self._dense(column, values.cast(_DOUBLES))
        except (pa.ArrowException, KeyError):
            raise self.mismatch(values.type, column) from None
        return parts | {column.alias("size"): pc.if_else(values.is_valid(), parts[column.alias("size")], None)}

    def slots_of_one(self, value: Any, column: ColumnSpec) -> dict[int, float]:
        """Return the entries of one vector, by slot."""
        if isinstance(value, list | tuple | np.ndarray) and len(value) == column.size:
            values = np.asarray(value)
            if values.ndim == 1 and values.dtype.kind in "fiub":
                return dict(enumerate(values.astype(np.float64).tolist()))
        batch = pa.RecordBatch.from_pydict(self.convert(self.as_arrow([value], column), column))
        rows, _ = self.to_rows(batch, column, column.size, np.float64)
        slots = range(rows.entries) if rows.is_dense else rows.keys.tolist()
        return dict(zip(slots, rows.explicit_values().tolist(), strict=True))

    def convert_matrix(self, matrix: Matrix, column: ColumnSpec) -> dict[str, pa.Array]:
        """Return the rows of a numpy or scipy matrix in the layout."""
        if matrix.ndim != 2:
            raise DataError(f"a matrix of features must have rows and columns, not the shape {matrix.shape}")
        rows, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            return self._dense(column, _lists(np.arange(rows + 1) * width, matrix.reshape(-1), np.float64))
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
        size = pa.array(np.full(rows, width, np.int32))
        indices = _lists(matrix.indptr, matrix.indices, np.int32)
        return self._named(column, size, indices, _lists(matrix.indptr, matrix.data, np.float64))

    def to_rows(
        self, batch: pa.RecordBatch, column: ColumnSpec, width: int | None, dtype: DTypeLike | None
    ) -> tuple[Rows, int]:
        """Return a batch's vectors and their size, as `decoding.vector_rows` does."""
        size, indices, values = (batch.column(column.alias(part)) for part in self.parts)
        return decoding.vector_rows(size, indices, values, column.what, width, dtype)

    def to_matrix(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        """Return an array if all of the batch's vectors are dense, or else a CSR matrix."""
        from scipy.sparse import csr_matrix

        rows, width = self.to_rows(batch, column, column.size, np.float64)
        if rows.entries and not len(rows.keys):
            return rows.values.reshape(rows.size, width)
        return csr_matrix((rows.explicit_values(), rows.keys, rows.offsets), (rows.size, width))

    def row_shape(self, metadata: Mapping[str, Any]) -> tuple[int] | None:
        """Return the size that pyspark.ml's transformers record."""
        size = metadata.get("ml_attr", {}).get("num_attrs")
        return None if size is None else (size,)

    def _dense(self, column: ColumnSpec, values: pa.Array) -> dict[str, pa.Array]:
        size = pa.array(np.full(len(values), decoding.DENSE, np.int32))
        no_indices = _lists(np.zeros(len(values) + 1), [], np.int32)
        return self._named(column, size, no_indices, values)

    def _named(self, column: ColumnSpec, *parts: pa.Array) -> dict[str, pa.Array]:
        return dict(zip(map(column.alias, self.parts), parts, strict=True))


class SlotsKind(VectorKind):
    """Vectors, or arrays of fractional numbers, among other columns. A slot is a term, and a null has none."""

    name = "vectors among columns"
    holds = ("vectors", "arrays of numbers")
    features = (FeatureSpec(Form.AMOUNTS),)

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize Spark's vectors, and flat lists of numbers."""
        return super().recognizes(given) or (is_list(given) and NUMBER.recognizes(given.value_type))

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> Terms:
        """Return the slots that aren't 0, named by their indices."""
        present = batch.column(column.alias("size")).is_valid()
        own = batch.select([column.alias(part) for part in self.parts]).filter(present)
        rows, _ = self.to_rows(own, column, column.size or 0, np.float64)
        rows = rows.take(np.arange(rows.size))
        offsets = rows.offsets[np.append(0, np.cumsum(present.to_numpy(zero_copy_only=False)))]
        slots = pa.array(rows.keys).dictionary_encode()
        codes = slots.indices.to_numpy().astype(np.int64)
        return Terms(offsets, codes, rows.explicit_values(), slots.dictionary.cast(pa.large_string()))


def _lists(offsets: ArrayLike, values: ArrayLike, dtype: DTypeLike) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.asarray(offsets, np.int64), np.asarray(values, dtype))


VECTOR = VectorKind()
SLOTS = SlotsKind()
