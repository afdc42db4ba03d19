"""Holding a worker's rows within its memory budget, and spilling the rest to a local disk.

Rows lie in lists. When those outgrow the budget, the largest moves to a file, whole, and stays there. Its items are
then mapped into memory one at a time. A file has no name and only its owner may open it, so it goes with the process.
"""

import contextlib
import mmap
import os
import pickle
import random
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from sparkps.errors import LimitError, StorageError

Item = TypeVar("Item")
Changed = TypeVar("Changed")
_RESIDENT_FRACTION = 0.6  # of the budget, for lists. The rest is for the blocks that are being worked on.
_BLOCKS = 10  # in a budget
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


class _Span(NamedTuple):
    """Where an array's bytes are."""

    file: "_SpillFile"
    start: int
    size: int


class _Spilled(NamedTuple):
    """An item whose arrays are in files."""

    frame: bytes  # all but the arrays, pickled. It never leaves this process.
    spans: list[_Span]


class _Pages(mmap.mmap):
    """A map of a part of a file. An array that lies in one is on disk already, and needn't be written again."""

    span: _Span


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
        return _restored(item) if isinstance(item, _Spilled) else item

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def append(self, item: Item) -> None:
        """Add an item at the end."""
        _, buffers = _taken_apart(item)
        self._sizes.append(sum(buffer.nbytes for buffer in buffers))
        if not self._file and any(map(_span_on_disk, buffers)):  # To keep it here would be to keep its maps open.
            self.spill()
        if self._file:
            self._items.append(self._written(item, self._file))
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
        self._items = [None if item is None else self._written(item, file) for item in self._items]
        self._file = file
        self.resident_bytes = 0

    def _written(self, item: Item, file: "_SpillFile") -> _Spilled:
        frame, buffers = _taken_apart(item)
        before = file.size
        spans = [_span_on_disk(buffer) or file.add(buffer) for buffer in buffers]
        self._memory.spilled_bytes += file.size - before
        return _Spilled(frame, spans)


class _SpillFile:
    """A file without a name, which is closed when nothing refers to it."""

    def __init__(self) -> None:
        self._folder = random.SystemRandom().choice(spill_folders())
        self.size = 0
        with self._failing():
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)

    def add(self, buffer: memoryview) -> _Span:
        """Add bytes. They are written, not mapped, so that a full disk gives an error and not a signal."""
        span = _Span(self, self.size, buffer.nbytes)
        padding = -buffer.nbytes % _ALIGNMENT
        with self._failing():
            self._file.writelines([buffer, bytes(padding)])
            self._file.flush()
        self.size += buffer.nbytes + padding
        return span

    def map(self, start: int, size: int) -> memoryview:
        """Return some of the bytes, over a map that lasts for as long as anything refers to it."""
        skipped = start % mmap.ALLOCATIONGRANULARITY
        try:
            pages = _Pages(self._file.fileno(), skipped + size, offset=start - skipped)
        except OSError as error:
            raise StorageError(
                f"a worker can't map its spilled rows: {error.strerror}. Raise its limit on open files (ulimit -n), "
                "or lower spark.sparkps.workerMemory"
            ) from None
        pages.span = _Span(self, start - skipped, skipped + size)
        return memoryview(pages)[skipped:]

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"a worker's rows outgrow spark.sparkps.workerMemory, and it can't spill them to {self._folder}: "
                f"{error.strerror}. Give Spark's local directories (spark.local.dir) more room, or use more workers"
            ) from None


def _restored(item: _Spilled) -> Any:
    """Return an item over maps of its arrays."""
    buffers = [file.map(start, size) if size else bytearray() for file, start, size in item.spans]
    return pickle.loads(item.frame, buffers=buffers)


def _span_on_disk(buffer: memoryview) -> _Span | None:
    """Return where a numpy array's bytes are, if they lie in a map."""
    owner: Any = buffer.obj
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not (isinstance(owner, _Pages) and buffer.nbytes):
        return None
    offset = np.frombuffer(buffer, np.uint8).ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
    return _Span(owner.span.file, owner.span.start + offset, buffer.nbytes)


def _taken_apart(item: Any) -> tuple[bytes, list[memoryview]]:
    """Return a value without its arrays, and their bytes. Nothing is copied."""
    buffers: list[pickle.PickleBuffer] = []
    frame = pickle.dumps(item, 5, buffer_callback=buffers.append)
    return frame, [buffer.raw() for buffer in buffers]
