"""One side of an ALS model: the factors of the users or of the items, by id."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.jit import Array
from sparkps.learn.als.ids import IdColumn
from sparkps.learn.als.top import Candidates, norms_of
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.row_source import MemoryRows, RowSource

# The names of the saved columns
ID = "id"
FEATURES = "features"
SEEN = "seen"


@dataclass(eq=False)
class Factors:
    """The factors of one side. It pickles without its caches.

    Attributes:
        column: Where the ids are in a table, and their type.
        rows: The factors by key. String ids are the attribute `ID`.
        seen: By key, what stands for the id's ratings, as `warm_start.py` describes it. A model for serving has None.
        typical: The mean count and weight in `seen`, which stand in for it where it is None.
    """

    column: IdColumn
    rows: RowSource
    seen: RowSource | None
    typical: tuple[float, float]
    _candidates: dict[bool, Candidates] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Factors, (self.column, self.rows, self.seen, self.typical)

    @staticmethod
    def from_table(column: IdColumn, table: pa.Table, typical: tuple[float, float]) -> "Factors":
        """Return the factors whose `to_table` gave this."""
        ids = table[ID].combine_chunks()
        keys = text_keys(ids, 0) if column.has_strings else ids.to_numpy()
        features = as_matrix(table[FEATURES].combine_chunks())
        rows = MemoryRows(keys, features, {ID: ids} if column.has_strings else {})
        seen = MemoryRows(keys, as_matrix(table[SEEN].combine_chunks())) if SEEN in table.schema.names else None
        return Factors(column, rows, seen, typical)

    def to_table(self) -> pa.Table:
        """Return the columns `ID`, as int64 or strings, `FEATURES`, and `SEEN` if there is one."""
        rows = self.rows.in_memory("a table of all factors", "use the model's userFactors and itemFactors, or ")
        columns = {ID: ids_in(rows), FEATURES: as_fixed_lists(rows.values)}
        if isinstance(self.seen, MemoryRows):
            columns[SEEN] = as_fixed_lists(self.seen.values)
        return pa.table(columns)

    def named(self, name: str) -> "Factors":
        """Return the same factors, for the ids in another column."""
        return self if name == self.column.name else replace(self, column=self.column._replace(name=name))

    def find(self, values: Any) -> tuple[Array, Array]:
        """Return the keys of some ids, and which of them the model knows."""
        keys, strings, present = self.column.read(values)
        known = present & self.rows.contains(keys)
        if strings is not None and known.any():  # An unknown string may have the hash of a known one.
            same = pc.equal(strings.filter(pa.array(known)), self.rows.attribute(ID, keys[known]))
            known[known] = same.to_numpy(zero_copy_only=False)
        return keys, known

    def ids_of(self, keys: Array) -> pa.Array:
        """Return the ids of some known keys, as int64 or strings."""
        if not self.column.has_strings:
            return pa.array(keys, pa.int64())
        return self.rows.attribute(ID, keys).cast(pa.string()) if len(keys) else pa.array([], pa.string())

    def candidates(self, normalized: bool) -> Iterator[Candidates]:
        """Yield all factors, or their directions, for a search. Those in memory are laid out only once."""

        def lay_out(rows: MemoryRows) -> Candidates:
            return Candidates.of(rows.keys, directions(rows.values) if normalized else rows.values)

        if not isinstance(self.rows, MemoryRows):
            yield from map(lay_out, self.rows.batches())
            return
        if normalized not in self._candidates:
            self._candidates[normalized] = lay_out(self.rows)
        yield self._candidates[normalized]


def ids_in(rows: MemoryRows) -> pa.Array:
    """Return the ids of some factors, as int64 or strings."""
    return rows.attributes[ID] if ID in rows.attributes else pa.array(rows.keys)


def directions(vectors: Array) -> Array:
    """Return float32 vectors with the length 1. Zeros stay as they are."""
    norms = norms_of(vectors)
    return (vectors / np.where(norms > 0, norms, 1)[:, None]).astype(np.float32)
