"""What a stream's model holds for each key, in arrays that a batch changes in place.

The keys fill the *slots* 0, 1, 2, ... without gaps, so a key that is removed leaves its slot to one of the last.
Reading, writing and removing some keys take time in proportion to those keys, apart from the arrays' growth.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import KeyIndex, resized
from sparkps.learn.linear.names import NO_NAMES

_UNNAMED = -1  # the `column` of a key that stands for no string
_NULL = -1  # the number of a null among the `_Strings`
_FIELDS = {
    "coefficient": np.float64,
    "curvature": np.float32,
    "count": np.int64,  # the rows that have had the key
    "seen": np.int64,  # the stream's rows, up to the last batch that had the key
    "decayed": np.float64,  # the stream's total decay, as of that batch
    "column": np.int32,  # the feature whose string the key stands for
}
_MATRICES = ("coefficient", "curvature")
_FEW_STRINGS = 4096


class KeyTable:
    """A row for each key, with the `_FIELDS` and the key's string. `table["count"]` is a view of a field, by slot."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._index = _RemovableIndex()
        self._fields = {name: np.zeros((0, width) if name in _MATRICES else 0, kind) for name, kind in _FIELDS.items()}
        self._fields["string"] = np.zeros(0, np.int64)
        self._strings = _Strings()

    def __len__(self) -> int:
        return self._index.size

    def __getitem__(self, field: str) -> Array:
        return self._fields[field][: len(self)]

    @property
    def keys(self) -> Array:
        """The key in each slot."""
        return self._index.keys

    @property
    def nbytes(self) -> int:
        """The memory that the table has reserved."""
        return self._index.nbytes + self._strings.nbytes + sum(values.nbytes for values in self._fields.values())

    def find(self, keys: Array) -> Array:
        """Return each key's slot, or -1."""
        return self._index.find(keys)

    def add(self, keys: Array) -> Array:
        """Return each key's slot. A new key gets the next one, with zeros and no name."""
        before = len(self)
        slots = self._index.add(keys)
        self._reserve(len(self))
        for name, values in self._fields.items():
            values[before : len(self)] = {"column": _UNNAMED, "string": _NULL}.get(name, 0)
        return slots

    def remove(self, slots: Array) -> Array:
        """Remove the keys in these distinct slots. Return the slots to which others have moved."""
        holes, moved = self._index.remove(slots)
        for values in self._fields.values():
            values[holes] = values[moved]
        if self._strings.count > 2 * len(self) + _FEW_STRINGS:
            kept = self._strings.take(self["string"])
            self._strings = _Strings()
            self["string"][:] = self._strings.append(kept)
        return holes

    def name(self, names: pa.Table) -> None:
        """Give the keys that lack a name those of a scorer's `names`."""
        slots = self.find(names["key"].to_numpy())
        known = np.flatnonzero(slots >= 0)
        lacking = known[self["column"][slots[known]] == _UNNAMED]
        self["column"][slots[lacking]] = names["column"].to_numpy()[lacking]
        self["string"][slots[lacking]] = self._strings.append(names["value"].combine_chunks().take(lacking))

    def names(self, slots: Array) -> pa.Table:
        """Return the names that these slots have, as a scorer holds them."""
        slots = slots[self["column"][slots] != _UNNAMED]
        columns = [self.keys[slots], self["column"][slots], self._strings.take(self["string"][slots])]
        return pa.table(columns, schema=NO_NAMES.schema)

    def to_arrow(self, slots: Array) -> pa.RecordBatch:
        """Return all that these slots hold."""
        columns = {"slot": slots, "key": self.keys[slots]}
        for name in _FIELDS:
            values = self[name].take(slots, axis=0)
            columns[name] = as_fixed_lists(values) if name in _MATRICES else values
        return pa.RecordBatch.from_pydict(columns | {"value": self._strings.take(self["string"][slots])})

    @staticmethod
    def from_arrow(width: int, size: int, written: Iterable[pa.RecordBatch]) -> "KeyTable":
        """Return the table of `size` slots in which each holds what the last of these results of `to_arrow` had."""
        table = KeyTable(width)
        table._reserve(size)
        keys = np.zeros(size, np.int64)
        for rows in written:
            rows = rows.filter(pa.array(rows["slot"].to_numpy() < size))
            slots = rows["slot"].to_numpy()
            keys[slots] = rows["key"].to_numpy()
            for name in _FIELDS:
                table._fields[name][slots] = as_matrix(rows[name]) if name in _MATRICES else rows[name].to_numpy()
            table._fields["string"][slots] = table._strings.append(rows["value"])
        table._index = _RemovableIndex(size + size // 4)
        table._index.add(keys)
        return table

    def _reserve(self, size: int) -> None:
        if size > len(self._fields["count"]):  # The pages that no slot uses yet take no memory.
            self._fields = {name: resized(values, 2 * size) for name, values in self._fields.items()}


class _Strings:
    """Strings that are numbered as they are appended, in the buffers of one Arrow array."""

    def __init__(self) -> None:
        self.count = 0
        self._offsets = np.zeros(1, np.int64)
        self._bytes = np.zeros(0, np.uint8)

    @property
    def nbytes(self) -> int:
        return self._offsets.nbytes + self._bytes.nbytes

    def append(self, strings: pa.Array) -> Array:
        """Add some large strings, and return their numbers. A null takes no room."""
        numbers = np.full(len(strings), _NULL)
        present = strings.drop_null()
        if not len(present):
            return numbers
        _, offset_buffer, byte_buffer = present.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[present.offset :][: len(present) + 1]
        start = self._offsets[self.count]
        stop = start + offsets[-1] - offsets[0]
        count = self.count + len(present)
        if count >= len(self._offsets):
            self._offsets = resized(self._offsets, 2 * count)
        if stop > len(self._bytes):
            self._bytes = resized(self._bytes, 2 * stop)
        self._bytes[start:stop] = np.frombuffer(byte_buffer, np.uint8)[offsets[0] : offsets[-1]]
        self._offsets[self.count : count + 1] = offsets - offsets[0] + start
        numbers[strings.is_valid().to_numpy(zero_copy_only=False)] = np.arange(self.count, count)
        self.count = count
        return numbers

    def take(self, numbers: Array) -> pa.Array:
        """Return a copy of the strings with these numbers."""
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._bytes)]
        strings = pa.Array.from_buffers(pa.large_string(), self.count, buffers)
        return strings.take(pa.array(numbers, mask=numbers == _NULL))


class _RemovableIndex(KeyIndex):
    """A `KeyIndex` from which keys can be removed."""

    def remove(self, rows: Array) -> tuple[Array, Array]:
        """Remove the keys of these distinct rows. Return the rows that others have moved to, and those they left."""
        size = self.size - len(rows)
        holes = np.sort(rows[rows < size])
        moved = np.setdiff1d(np.arange(size, self.size), rows, assume_unique=True)
        _remove(self._slots, self._keys, rows.astype(np.int64), holes.astype(np.int64), moved)
        self.size = size
        return holes, moved


@kernel
def _remove(cells: Array, known: Array, rows: Array, holes: Array, moved: Array) -> None:
    """Take `rows` out of a table with linear probing, and give each of the rows `moved` the number of its hole."""
    mask = len(cells) - 1
    for row in rows:
        gap = _cell_of(cells, known, row)
        at = (gap + 1) & mask
        while cells[at] >= 0:  # A later entry fills the gap, unless a search for it would begin beyond the gap.
            home = np.int64(mix(known[cells[at]]) & np.uint64(mask))
            if (at - home) & mask >= (at - gap) & mask:
                cells[gap] = cells[at]
                gap = at
            at = (at + 1) & mask
        cells[gap] = -1
    for i in range(len(holes)):
        cells[_cell_of(cells, known, moved[i])] = holes[i]
        known[holes[i]] = known[moved[i]]


@kernel
def _cell_of(cells: Array, known: Array, row: int) -> int:
    mask = len(cells) - 1
    at = int(np.int64(mix(known[row]) & np.uint64(mask)))
    while cells[at] != row:
        at = (at + 1) & mask
    return at
