"""What a table is, and which shard holds which of its rows. Shards and handles share this description."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError, require, require_count, require_number
from sparkps.jit import Array
from sparkps.kernels.keys import group, owners
from sparkps.store.codec import PLAIN, SPARSE, Codec
from sparkps.store.init import Initializer
from sparkps.store.optim import Optimizer

_DTYPES = ("float32", "float64", "int32", "int64")
KEY_BYTES = 32  # the key, its slot in the index, and its age


@dataclass(frozen=True)
class TableSpec:
    """A table's declaration, which never changes. `table.spec` and `partition.spec` give it.

    Attributes:
        name: The table's name.
        rows: The number of rows, or None for a keyed table.
        row_shape: `()` where a row is one number, and otherwise `(columns,)`.
        dtype: float32, float64, int32 or int64.
        init: What a new row starts as: a number, or an initializer.
        optimizer: The rule that takes pushes as gradients. Without one, pushes are added.
        codec: How pushes travel. Without one, nothing is lost.
        admit_after: How often pushes must list a key before it gets a row.
        max_age: After how many updates a keyed table evicts the rows that none of them listed. None for
            never.
        serial: A number that tells this table from a dropped one of the same name.
    """

    name: str
    rows: int | None
    row_shape: tuple[int, ...]
    dtype: np.dtype
    init: float | Initializer = 0
    optimizer: Optimizer | None = None
    codec: Codec | None = None
    admit_after: int = 1
    max_age: int | None = None
    serial: int = 0

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name, f"a table's name must be some text, not {self.name!r}")
        if self.rows is not None:
            require_count("the number of rows", self.rows)
        require_count("the number of columns", self.columns)
        require_count("admit_after", self.admit_after)
        if self.max_age is not None:
            require_count("max_age", self.max_age)
        require(isinstance(self.codec, Codec | None), f"codec must come from ps.codec, not {self.codec!r}")
        require(
            isinstance(self.optimizer, Optimizer | None),
            f"optimizer must be a ps.optim.Optimizer, not {self.optimizer!r}",
        )
        if not isinstance(self.init, Initializer):
            require_number("init", self.init)
        if self.dtype.kind == "i":
            exact = self.optimizer is None and self.codec is None and not isinstance(self.init, Initializer)
            require(exact, f"table {self.name!r} is {self.dtype}: optimizers, codecs and random values need floats")
        elif isinstance(self.init, Initializer):
            overflows = np.finfo(self.dtype).max.item() < self.init.magnitude_bound() < math.inf
            require(not overflows, f"the values of {self.init!r} don't all fit in {self.dtype}")
        if self.optimizer is not None:
            self._try_optimizer(self.optimizer)

    @cached_property
    def columns(self) -> int:
        """The number of values in a row."""
        return self.row_shape[0] if self.row_shape else 1

    @cached_property
    def slots(self) -> int:
        """The number of arrays that a row has: its weights, and its optimizer's state."""
        return 1 + (len(self.optimizer.state) if self.optimizer else 0)

    @cached_property
    def row_bytes(self) -> int:
        """The memory that a row takes on its shard, with its optimizer state and any key."""
        key_bytes = KEY_BYTES if self.rows is None else 0
        return self.slots * self.columns * self.dtype.itemsize + key_bytes

    def row_bytes_with(self, writers: int) -> int:
        """Return `row_bytes`, with the copies that an optimizer such as DCASGD keeps for so many writers."""
        return self.row_bytes + writers * self.columns * self.dtype.itemsize

    @cached_property
    def reference(self) -> str:
        """What requests call the table."""
        return f"{self.serial}:{self.name}"

    def bounds(self, shards: int) -> list[int]:
        """Return where each shard's rows start, and where the last one's end. It isn't for keyed tables.

        Shard s holds the rows from `bounds[s]` up to `bounds[s + 1]`. Partitions differ in size by one row at
        most.
        """
        assert self.rows is not None
        return [self.rows * shard // shards for shard in range(shards + 1)]

    def owners(self, keys: Array, shards: int) -> Array:
        """Return each key's shard."""
        if self.rows is None:
            return owners(keys.astype(np.int64, copy=False), shards)
        return np.searchsorted(self.bounds(shards)[1:], keys, side="right").astype(np.uint16)

    def route(self, keys: Array, shards: int) -> list[Array]:
        """Return, for each shard, the indices in `keys` of its keys, in ascending order."""
        order, starts = group(self.owners(keys, shards), shards)
        return [order[start:stop] for start, stop in pairwise(starts.tolist())]

    def codec_for(self, sparse: bool) -> Codec:
        """Return the codec of a push: the sparse one if it is `sparse`, or else the table's."""
        return SPARSE if sparse else self.codec or PLAIN

    def _try_optimizer(self, optimizer: Optimizer) -> None:
        """Find the plain mistakes in a user's rule as its table is declared, and not at its first commit."""
        rule = type(optimizer)
        require(
            rule.update is Optimizer.update or rule.update_rows is Optimizer.update_rows,
            f"{rule.__name__} extends a built-in optimizer, which never calls update; extend ps.optim.Optimizer",
        )
        is_built_in = rule.__module__ == Optimizer.__module__ and rule is not Optimizer
        if is_built_in:
            return
        writer_slot = 1 + len(optimizer.state)
        cells = np.ones((2, writer_slot + 1, self.columns), self.dtype)
        try:
            optimizer.update_rows(cells, np.arange(2), np.ones((2, self.columns)), 1, writer_slot)
        except Exception as error:
            raise ArgumentError(f"{rule.__name__} failed on trial rows: {error!r}") from error


def table_dtype(dtype: Any) -> np.dtype:
    """Return the numpy type that a user's `dtype` names, if a table can have it."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    require(name in _DTYPES, f"dtype must be one of {', '.join(_DTYPES)}, not {name}")
    return np.dtype(name)
