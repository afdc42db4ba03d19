"""A model's rows by key, in memory or in part files.

The scorers of linear models, factorization machines and Word2Vec each hold a `RowSource`, and work with
either kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sparkps.io.row_files import as_matrix
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex, group, owners
from sparkps.learn.part_files import KEY, PartFile, PartFiles, PartMapper

Result = TypeVar("Result")
_VALUES_A_BATCH = 1 << 24  # of rows in memory
_VALUES_AT_ONCE = 1 << 22  # that `gather` copies from part files


class Gathered(NamedTuple):
    """The model's rows that some consecutive examples need."""

    examples: slice
    entries: slice  # of those examples
    offsets: Array  # where each example starts among those entries, and where the last ends
    rows: "MemoryRows"
    indices: Array  # each entry's index in `rows`. For an unknown key it is -1, or that of a row of zeros.


class RowSource(ABC):
    """Rows of `width` numbers, one for each of some distinct int64 keys. It pickles without its caches."""

    width: int
    parts: PartFiles | None = None  # the files, if the rows aren't in memory

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of keys."""

    @abstractmethod
    def contains(self, keys: Array) -> Array:
        """Return which of these keys have a row."""

    @abstractmethod
    def lookup(self, keys: Array) -> Array:
        """Return a new matrix with the rows of these keys. An unknown key has zeros."""

    @abstractmethod
    def attribute(self, name: str, keys: Array) -> pa.Array:
        """Return the values in a further column for at least one key. All of the keys must have a row."""

    @abstractmethod
    def gather(self, offsets: Array, keys: Array) -> Iterator[Gathered]:
        """Yield the rows for scoring, in runs of examples.

        Example i has the entries `keys[offsets[i] : offsets[i + 1]]`. Rows in memory aren't copied, and from
        files a run copies only a bounded number.
        """

    @property
    @abstractmethod
    def batch_count(self) -> int:
        """The number of batches that the rows are cut into. Each fits in memory."""

    @abstractmethod
    def batch(self, number: int) -> "MemoryRows":
        """Return one batch of the rows."""

    def batches(self) -> Iterator["MemoryRows"]:
        """Yield all rows, a batch at a time."""
        return map(self.batch, range(self.batch_count))

    @abstractmethod
    def map_rows(self, function: Callable[["MemoryRows"], Result], each: PartMapper = map) -> list[Result]:
        """Return a function's results for pieces that together are all rows. `each` may spread the work on files."""

    @abstractmethod
    def in_memory(self, purpose: str, advice: str = "") -> "MemoryRows":
        """Return all rows at once. If they are in files, raise the LimitError of `PartFiles.refusal`."""


class MemoryRows(RowSource):
    """Rows in arrays. `attributes` are further columns, such as the words that the keys stand for."""

    def __init__(self, keys: Array, values: Array, attributes: Mapping[str, pa.Array] | None = None) -> None:
        self.keys = keys
        self.values = values
        self.attributes = attributes or {}
        self.width = values.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryRows, (self.keys, self.values, self.attributes)

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Array) -> Array:
        """Return each key's index in `values`, or -1."""
        return self._index.find(keys)

    def contains(self, keys: Array) -> Array:
        """Return which of these keys have a row."""
        return self.find(keys) >= 0

    def lookup(self, keys: Array) -> Array:
        """Return the rows of these keys, with zeros for unknown ones."""
        if not len(self):
            return np.zeros((len(keys), self.width), self.values.dtype)
        indices = self.find(keys)
        rows = self.values.take(indices, axis=0)
        rows[indices < 0] = 0
        return rows

    def attribute(self, name: str, keys: Array) -> pa.Array:
        """Return the values in a further column for some known keys."""
        return self.attributes[name].take(self.find(keys))

    def gather(self, offsets: Array, keys: Array) -> Iterator[Gathered]:
        """Yield one run, of all examples."""
        yield Gathered(slice(None), slice(None), offsets, self, self.find(keys))

    @property
    def batch_count(self) -> int:
        """The number of batches."""
        return 1 + self.values.size // _VALUES_A_BATCH

    def batch(self, number: int) -> "MemoryRows":
        """Return a view of some consecutive rows."""
        own = slice(len(self) * number // self.batch_count, len(self) * (number + 1) // self.batch_count)
        attributes = {name: column[own] for name, column in self.attributes.items()}
        return MemoryRows(self.keys[own], self.values[own], attributes)

    def map_rows(self, function: Callable[["MemoryRows"], Result], each: PartMapper = map) -> list[Result]:
        """Call the function once, here."""
        return [function(self)]

    def in_memory(self, purpose: str, advice: str = "") -> "MemoryRows":
        """Return these rows."""
        return self

    @cached_property
    def padded(self) -> Array:
        """A copy of `values` with a last row of zeros, which the index -1 finds."""
        return np.pad(self.values, ((0, 1), (0, 0)))

    @cached_property
    def norms(self) -> Array:
        """The Euclidean length of each row, as float64."""
        return np.sqrt(np.einsum("ij,ij->i", self.values, self.values, dtype=np.float64))

    @cached_property
    def _index(self) -> KeyIndex:
        index = KeyIndex(len(self.keys))
        index.add(self.keys)
        return index


class PartFileRows(RowSource):
    """The lists in one `column` of part files. A file is checked and mapped into memory when a key first needs it."""

    parts: PartFiles

    def __init__(self, parts: PartFiles, column: str, width: int, dtype: DTypeLike) -> None:
        self.parts = parts
        self.width = width
        self._column = column
        self._dtype = dtype
        self._mapped: dict[PartFile, MemoryRows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PartFileRows, (self.parts, self._column, self.width, self._dtype)

    def __len__(self) -> int:
        return sum(file.rows for file in self.parts.files)

    def contains(self, keys: Array) -> Array:
        """Return which of these keys have a row."""
        known = np.zeros(len(keys), bool)
        for positions, _, _ in self._locate(keys):
            known[positions] = True
        return known

    def lookup(self, keys: Array) -> Array:
        """Return the rows of these keys, with zeros for unknown ones."""
        rows = np.zeros((len(keys), self.width), self._dtype)
        for positions, stored, indices in self._locate(keys):
            rows[positions] = stored.values[indices]
        return rows

    def attribute(self, name: str, keys: Array) -> pa.Array:
        """Return the values in a further column for some known keys."""
        found = list(self._locate(keys))
        values = pa.concat_arrays([stored.attributes[name].take(indices) for _, stored, indices in found])
        return values.take(np.argsort(np.concatenate([positions for positions, _, _ in found])))

    def gather(self, offsets: Array, keys: Array) -> Iterator[Gathered]:
        """Yield runs of examples, each with a copy of the rows of its distinct keys."""
        entries_a_run = max(1, _VALUES_AT_ONCE // self.width)
        cuts = offsets.searchsorted(np.arange(0, offsets[-1], entries_a_run))
        for first, last in pairwise(np.union1d(cuts, [0, len(offsets) - 1])):
            entries = slice(offsets[first], offsets[last])
            distinct = KeyIndex()
            indices = distinct.add(keys[entries])
            rows = MemoryRows(distinct.keys, self.lookup(distinct.keys))
            yield Gathered(slice(first, last), entries, offsets[first : last + 1] - offsets[first], rows, indices)

    @property
    def batch_count(self) -> int:
        """The number of part files."""
        return len(self.parts.files)

    def batch(self, number: int) -> MemoryRows:
        """Return a copy of one file's rows."""
        return self._as_rows(self.parts.read(self.parts.files[number]))

    def map_rows(self, function: Callable[[MemoryRows], Result], each: PartMapper = map) -> list[Result]:
        """Call the function on each file's rows, wherever `each` runs it."""
        return list(each(partial(self._apply, function), self.parts.files))

    def in_memory(self, purpose: str, advice: str = "") -> MemoryRows:
        """Raise a LimitError, since the rows are too many."""
        raise self.parts.refusal(purpose, advice)

    def _apply(self, function: Callable[[MemoryRows], Result], file: PartFile) -> Result:
        return function(self._as_rows(self.parts.read(file)))

    def _locate(self, keys: Array) -> Iterator[tuple[Array, MemoryRows, Array]]:
        """Yield, for each file, the positions in `keys` of those that it has, its rows, and their indices there."""
        order = np.argsort(keys)
        by_shard, bounds = group(owners(keys[order], self.parts.shards), self.parts.shards)
        order = order[by_shard]
        keys = keys[order]  # by shard, and ascending within each
        for file in self.parts.files:
            base = bounds[file.shard]
            own = keys[base : bounds[file.shard + 1]]
            start = base + own.searchsorted(file.first)
            stop = base + own.searchsorted(file.last, "right")
            if start < stop:
                if file not in self._mapped:
                    self._mapped[file] = self._as_rows(self.parts.memory_map(file))
                stored = self._mapped[file]
                indices = stored.keys.searchsorted(keys[start:stop])
                found = stored.keys[indices] == keys[start:stop]
                yield order[start:stop][found], stored, indices[found]

    def _as_rows(self, batch: pa.RecordBatch) -> MemoryRows:
        attributes = {name: batch[name] for name in batch.schema.names if name not in (KEY, self._column)}
        return MemoryRows(batch[KEY].to_numpy(), as_matrix(batch[self._column]), attributes)
