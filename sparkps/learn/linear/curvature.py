"""What a linear model or a factorization machine keeps of the rows that it has seen, so that it can learn on.

Near the model w₀, the summed loss and penalty of those rows is about ½ (w − w₀)ᵀ H (w − w₀). A continued fit adds that
to the objective of its own rows. H is the sum of a diagonal, and of a whole *block* for the intercept and the commonest
keys, whose overlaps matter the most.

H is in the coordinates of the first fit, with its centres and magnitudes, and in that fit's units of weight and of the
label. Every later fit keeps those, so the curvatures of different fits add up.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.jit import Array
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.part_files import KEY, PartFiles
from sparkps.learn.row_source import MemoryRows, PartFileRows

CURVATURE = "curvature"  # the name of the saved field, table and column
_BLOCK = "block"  # that of the block's table
_VERSION = 1


class Block(NamedTuple):
    """The whole curvature among a few keys. In a factorization machine, it is that of their linear coefficients."""

    keys: Array  # ascending
    rows: Array  # how many have each key
    matrices: Array  # one for each output

    def at_keys(self, keys: Array) -> "Block":
        """Return the block of these keys. Those that it lacks have zeros."""
        indices = self.indices_of(keys)
        matrices = np.pad(self.matrices, ((0, 0), (0, 1), (0, 1)))
        return Block(keys, np.append(self.rows, 0.0)[indices], matrices[:, indices[:, None], indices])

    def indices_of(self, keys: Array) -> Array:
        """Return each key's index in the block, or -1."""
        return np.broadcast_to(ByKey(self.keys, np.arange(len(self.keys))).at(keys, -1), len(keys))

    def diagonals(self, keys: Array) -> Array:
        """Return each key's own curvature for each output, which is 0 outside the block."""
        diagonals = np.diagonal(self.matrices, axis1=1, axis2=2).T
        return np.pad(diagonals, ((0, 1), (0, 0)))[self.indices_of(keys)]

    def times(self, moves: Array) -> Array:
        """Return the gradient once the keys' coefficients have made these moves, with a column for each output."""
        return (self.matrices * moves.T[:, None, :]).sum(axis=2).T


class RowsSeen(NamedTuple):
    """The totals of all rows so far, each as far as `decay` has left it, and what their fits have settled."""

    loss: str  # its name
    weight_unit: float  # the mean weight of the first fit's rows
    label_unit: float  # that of the first fit
    weight: float = 0.0  # in that unit
    rows: float = 0.0
    entries: float = 0.0
    digest: int = 0  # as `LabeledRows` has it
    label_mean: float = 0.0
    label_deviation: float = 0.0
    strength: float | None = None  # of the penalty that was chosen from the rows
    noise: float = 1.0  # the size of the errors, as that choice found it
    chosen_from: int = 0  # rows
    prior: tuple[Any, ...] = ()  # the fields of the last `Prior`, if it is a factorization machine that has one
    assumed: float = 0.0  # the trust in a key that has a coefficient and no curvature; see `remembering.py`
    id_columns: tuple[int, ...] = ()


class Curvature(NamedTuple):
    """The curvature that stands for a model's rows. Only `keys` and `values` grow with the model."""

    keys: Array  # ascending. They include those whose coefficients an L1 penalty has made zeros.
    values: Array  # float32: the diagonal, with a column for each of the model's
    block: Block
    seen: RowsSeen
    centres: ByKey
    magnitudes: ByKey
    unread: Array  # the keys of numbers that no row has had a value for, and whose centres are still to be found
    parts: PartFiles | None = None  # which have the diagonal of a partitioned model, in place of `keys` and `values`

    @property
    def block_keys(self) -> Array:
        """The keys that a fit needs whatever its rows: those of the block, and those that have centres."""
        return np.union1d(self.block.keys, self.centres.keys)

    def rows_of(self, keys: Array) -> Array:
        """Return the diagonal at these keys, with zeros for unknown ones."""
        if self.parts:
            return PartFileRows(self.parts, CURVATURE, self.values.shape[1], np.float32).lookup(keys)
        return MemoryRows(self.keys, self.values).lookup(keys)

    def at_keys(self, keys: Array) -> "Curvature":
        """Return the curvature with its diagonal cut down to these ascending keys, in memory."""
        return self._replace(keys=keys, values=self.rows_of(keys), parts=None)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the saved fields and tables."""
        fields = {
            "version": _VERSION,
            **self.seen._asdict(),
            "centres": self.centres.to_json(),
            "magnitudes": self.magnitudes.to_json(),
            "unread": self.unread.tolist(),
        }
        keys, rows, matrices = self.block
        by_key = as_fixed_lists(np.ascontiguousarray(matrices.swapaxes(0, 1)).reshape(len(keys), -1))
        tables = {
            CURVATURE: pa.table({KEY: self.keys, CURVATURE: as_fixed_lists(self.values)}),
            _BLOCK: pa.table({KEY: keys, "rows": rows, CURVATURE: by_key}),
        }
        return {CURVATURE: fields}, tables

    @staticmethod
    def from_tables(
        fields: dict[str, Any], tables: dict[str, pa.Table], parts: PartFiles | None = None
    ) -> "Curvature | None":
        """Return the curvature among a saved model's fields and tables. None if it has none that this release reads."""
        own = fields.get(CURVATURE, {})
        if own.get("version") != _VERSION:
            return None
        seen = RowsSeen(**{name: own[name] for name in RowsSeen._fields})
        block_keys, by_key = _keys_and_rows(tables[_BLOCK])
        matrices = by_key.reshape(len(block_keys), -1, len(block_keys)).swapaxes(0, 1)
        return Curvature(
            *_keys_and_rows(tables[CURVATURE]),
            Block(block_keys, tables[_BLOCK]["rows"].to_numpy(), np.ascontiguousarray(matrices)),
            seen._replace(id_columns=tuple(seen.id_columns), prior=tuple(seen.prior)),
            ByKey.from_json(own["centres"]),
            ByKey.from_json(own["magnitudes"]),
            np.array(own["unread"], np.int64),
            parts,
        )


def _keys_and_rows(table: pa.Table) -> tuple[Array, Array]:
    return np.array(table[KEY], np.int64), np.array(as_matrix(table[CURVATURE].combine_chunks()))
