"""Reading a worker's ratings, and counting those of each id."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import KeyIndex, ascending, owners, resized
from sparkps.learn.als.exchange import send_rows
from sparkps.learn.als.ids import IdColumn, require_same_strings

USERS, ITEMS = SIDES = (0, 1)  # as indices
COLUMNS = ("user", "item")  # in the batches that workers get
RATING = "rating"  # likewise, if there are ratings
_BYTES_A_ROW = 80  # about, while a chunk is being sent
_MOST_ROWS = 1 << 19  # in a chunk
DIGESTS = 1 << 44  # so that the sum of all workers' digests fits int64


class Chunk(NamedTuple):
    """Some ratings."""

    keys: tuple[Array, Array]  # of their users and of their items
    ratings: Array


class Tally:
    """The distinct ids of one side, in the order in which they came, with the number of ratings of each."""

    def __init__(self, column: IdColumn) -> None:
        self.column = column
        self._index = KeyIndex()
        self._counts = np.zeros(0, np.int64)
        self._strings = pa.array([], pa.large_string())

    def add(self, keys: Array, strings: pa.Array | None, counts: Array | int = 1) -> None:
        """Count some ids. Refuse two strings that have one key."""
        seen = self._index.size
        numbers = self._index.add(keys)
        if self._index.size > len(self._counts):
            self._counts = resized(self._counts, self._index.capacity)
        np.add.at(self._counts, numbers, counts)
        if strings is not None:
            first_appearances = np.searchsorted(np.maximum.accumulate(numbers), np.arange(seen, self._index.size))
            self._strings = pa.concat_arrays([self._strings, strings.take(first_appearances)])
            require_same_strings(self.column, strings, self._strings.take(numbers))

    def sorted(self) -> tuple[Array, pa.Array | None, Array]:
        """Return the keys in ascending order, with their strings and their counts."""
        order = ascending(self._index.keys)
        strings = self._strings.take(order) if self.column.has_strings else None
        return self._index.keys[order], strings, self._counts[order]

    def at_owners(self, worker: Worker) -> "Tally":
        """Return all workers' tally of the ids that this worker owns. Every worker must make the call."""
        keys, strings, counts = self.sorted()
        columns = {"key": keys, "count": counts} | ({} if strings is None else {"id": strings})
        owned = Tally(self.column)
        for rows in send_rows(worker, pa.RecordBatch.from_pydict(columns), owners(keys, worker.size)):
            owned.add(rows["key"].to_numpy(), None if strings is None else rows["id"], rows["count"].to_numpy())
        return owned


def read(
    worker: Worker, source: Iterable[pa.RecordBatch], columns: Sequence[IdColumn], rating: str | None
) -> tuple[SpillList[Chunk], list[Tally]]:
    """Check and hold a worker's rows. Without a `rating` column, each rating is 1."""
    tallies = [Tally(column) for column in columns]

    def decode(table: pa.Table) -> Chunk:
        users, items = (_counted(tally, table[name]) for tally, name in zip(tallies, COLUMNS, strict=True))
        return Chunk((users, items), _checked(table[RATING], rating) if rating else np.ones(len(table), np.float32))

    rows = min(_MOST_ROWS, worker.memory.block_bytes // _BYTES_A_ROW)
    return worker.memory.hold(map(decode, _joined(source, rows))), tallies


def digest_of(worker: Worker, chunks: SpillList[Chunk]) -> int:
    """Return the sum of all workers' rows' hashes, modulo `DIGESTS`. Every worker must make the call."""
    own = sum(int(_sum_hashes(*chunk.keys, chunk.ratings.view(np.uint32))) for chunk in chunks)
    return int(worker.all_reduce(own % DIGESTS)) % DIGESTS


@kernel
def _sum_hashes(users: Array, items: Array, ratings: Array) -> np.uint64:
    total = np.uint64(0)
    for i in range(len(users)):
        total += mix(mix(mix(users[i]) + np.uint64(items[i])) + np.uint64(ratings[i]))
    return total


def _joined(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Yield tables of consecutive batches, each with at least so many rows but for the last."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in filter(len, batches):
        held.append(batch)
        count += len(batch)
        if count >= rows:
            yield pa.Table.from_batches(held)
            held = []
            count = 0
    if held:
        yield pa.Table.from_batches(held)


def _counted(tally: Tally, values: pa.ChunkedArray) -> Array:
    ids = tally.column.read(values)
    if not ids.present.all():
        raise DataError(f"column {tally.column.name!r} has a null or NaN id; drop those rows")
    tally.add(ids.keys, ids.strings)
    return ids.keys


def _checked(values: pa.ChunkedArray, name: str) -> Array:
    ratings = pc.cast(values, pa.float32(), safe=False).to_numpy()
    if not np.isfinite(ratings).all():
        raise DataError(f"column {name!r} has a rating that is null, NaN, or too great for a float; drop those rows")
    return ratings
