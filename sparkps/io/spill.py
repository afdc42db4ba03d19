"""Holding a worker's rows within its memory budget, and spilling the rest to a local disk.

Rows lie in lists. When those outgrow the budget, the largest moves to a file, whole, and stays there. Its items are
then mapped into memory one at a time. A file has no name and only its owner may open it, so it goes with the process.
"""

import mmap
import os
import pickle
import random
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from sparkps.errors import LimitError, StorageError

Item = TypeVar("Item")
Changed = TypeVar("Changed")
_RESIDENT_FRACTION = 0.6  # of the budget, for lists. The rest is for the blocks that are being worked on.
_BLOCKS = 8  # in a budget
_ALIGNMENT = 64  # bytes, of each array in a file


def spill_folders() -> list[str]:
    """Return Spark's local directories in a task, and otherwise the system's temporary one."""
    return (os.environ.get("SPARK_LOCAL_DIRS") or tempfile.gettempdir()).split(",")


def bytes_in(item: Any) -> int:
    """Return the size of the arrays in a value."""
    _, buffers = _taken_apart(item)
    return sum(buffer.nbytes for buffer in buffers)


class RowMemory:
    """One worker's memory for rows, which `worker.memory` gives.

    Attributes:
        budget: The most bytes of rows that the worker is to hold at once, as `spark.sparkps.workerMemory` has it.
        block_bytes: How much to work on at a time. The budget has room for three such blocks beside the lists.
        resident_bytes: How much of its lists stays in memory.
        spilled_bytes: How much has gone to disk so far.

    Examples:
        >>> import numpy as np
        >>> import sparkps as ps
        >>> def two_passes(worker, batches):
        ...     held = worker.memory.hold(np.full(100_000, value) for value in batches)
        ...     mean = np.mean([block.mean() for block in held])
        ...     return [int(block[0] - mean) for block in held], worker.memory.spilled_bytes
        >>> with ps.ParameterStore(settings={"workerMemory": "1m"}) as store:
        ...     store.run([1, 2, 6], two_passes)
        [([-2, -1, 3], 2400000)]
    """

    def __init__(self, budget: int, may_spill: bool = True) -> None:
        self.budget = budget
        self.block_bytes = max(1, budget // _BLOCKS)
        self.resident_bytes = int(_RESIDENT_FRACTION * budget)
        self.spilled_bytes = 0
        self._may_spill = may_spill
        self._lists: weakref.WeakSet[SpillList[Any]] = weakref.WeakSet()

    def hold(self, items: Iterable[Item] = ()) -> "SpillList[Item]":
        """Return a list of the items, which goes to a local disk if the worker's lists outgrow the budget.

        Args:
            items: Values that pickle. Their contiguous numpy, scipy and Arrow arrays are what counts, and what spills.
        """
        held: SpillList[Item] = SpillList(self)
        self._lists.add(held)
        for item in items:
            held.append(item)
        return held

    def close(self) -> None:
        """Empty every list, and free its file. The end of the worker's function does this."""
        for held in list(self._lists):
            held.clear()

    def make_room(self) -> None:
        """Spill the largest lists until the others fit. A list calls this as it grows."""
        while sum(held.resident_bytes for held in self._lists) > self.resident_bytes:
            if not self._may_spill:
                raise LimitError(
                    f"a worker's rows outgrow spark.sparkps.workerMemory ({self.budget:,} bytes), and can't be spilled "
                    "unencrypted while spark.io.encryption.enabled is true; raise that budget, or use more workers"
                )
            max(self._lists, key=lambda held: held.resident_bytes).spill()


class _Spilled(NamedTuple):
    """An item whose arrays are in a file."""

    frame: bytes  # all but the arrays, pickled. It never leaves this process.
    spans: list[tuple[int, int]]  # each array's start and length


class SpillList(Generic[Item]):
    """A list that `RowMemory.hold` has made. It has a length, and can be indexed and iterated any number of times.

    Keep an item only while you work on it. A change to its arrays lasts, unless a list has grown since you took it.
    """

    def __init__(self, memory: RowMemory) -> None:
        self._memory = memory
        self._items: list[Any] = []
        self._sizes: list[int] = []
        self.resident_bytes = 0
        self._file: _SpillFile | None = None

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Item:
        item = self._items[index]
        return self._file.read(item) if self._file else item

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def append(self, item: Item) -> None:
        """Add an item at the end."""
        self._sizes.append(bytes_in(item))
        if self._file:
            self._items.append(self._file.write(item))
            self._memory.spilled_bytes += self._sizes[-1]
            return
        self._items.append(item)
        self.resident_bytes += self._sizes[-1]
        self._memory.make_room()

    def drain(self) -> Iterator[Item]:
        """Yield each item and let go of it, so that the items and what is made of them are never both whole."""
        for index in range(len(self)):
            yield self._pop(index)
        self.clear()

    def map(self, change: Callable[[Item], Changed]) -> "SpillList[Changed]":
        """Empty this list into a new one, which has what `change` makes of each item."""
        return self._memory.hold(map(change, self.drain()))

    def clear(self) -> None:
        """Remove all items."""
        self._items = []
        self._sizes = []
        self.resident_bytes = 0
        self._file = None

    def _pop(self, index: int) -> Item:
        item = self[index]
        self._items[index] = None
        if not self._file:
            self.resident_bytes -= self._sizes[index]
        return item

    def spill(self) -> None:
        """Move the list to disk, with all that is added to it later."""
        file = _SpillFile()
        self._items = [None if item is None else file.write(item) for item in self._items]
        self._file = file
        self._memory.spilled_bytes += self.resident_bytes
        self.resident_bytes = 0


class _SpillFile:
    """A file without a name, which is closed when nothing refers to it."""

    def __init__(self) -> None:
        self._folder = random.SystemRandom().choice(spill_folders())
        self._end = 0
        try:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise self._refused(error) from None
        weakref.finalize(self, self._file.raw.close)

    def write(self, item: Any) -> _Spilled:
        """Add an item's arrays. They are written, not mapped, so that a full disk gives an error and not a signal."""
        frame, buffers = _taken_apart(item)
        spans = []
        try:
            for buffer in buffers:
                padding = -buffer.nbytes % _ALIGNMENT
                self._file.writelines([buffer, bytes(padding)])
                spans.append((self._end, buffer.nbytes))
                self._end += buffer.nbytes + padding
            self._file.flush()
        except OSError as error:
            raise self._refused(error) from None
        return _Spilled(frame, spans)

    def read(self, item: _Spilled | None) -> Any:
        """Return the item over a map of its arrays, which lasts for as long as they do."""
        if item is None:
            return None
        frame, spans = item
        first = min((start for start, _ in spans), default=0)
        first -= first % mmap.ALLOCATIONGRANULARITY
        length = max((start + size - first for start, size in spans if size), default=0)
        pages = memoryview(mmap.mmap(self._file.fileno(), length, offset=first) if length else bytearray())
        return pickle.loads(frame, buffers=[pages[start - first :][:size] for start, size in spans])

    def _refused(self, error: OSError) -> StorageError:
        return StorageError(
            f"a worker's rows outgrow spark.sparkps.workerMemory, and it can't spill them to {self._folder}: "
            f"{error.strerror}. Give Spark's local directories (spark.local.dir) more room, or use more workers"
        )


def _taken_apart(item: Any) -> tuple[bytes, list[memoryview]]:
    """Return a value without its arrays, and their bytes. Nothing is copied."""
    buffers: list[pickle.PickleBuffer] = []
    frame = pickle.dumps(item, 5, buffer_callback=buffers.append)
    return frame, [buffer.raw() for buffer in buffers]
