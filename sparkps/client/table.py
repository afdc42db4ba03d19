"""The handle through which a table is pushed and pulled."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client.arithmetic import Arithmetic
from sparkps.client.client import Client
from sparkps.client.local_rows import LocalRows
from sparkps.client.mirror import Mirror
from sparkps.client.table_states import WholeState
from sparkps.client.transfers import Pull, Push, Selection
from sparkps.errors import ArgumentError, require, require_count
from sparkps.jit import Array
from sparkps.kernels.key_maps import taken
from sparkps.kernels.keys import ascending
from sparkps.store import protocol
from sparkps.store.functions import pack
from sparkps.store.spec import TableSpec

Answer = TypeVar("Answer")


class Table(Arithmetic, WholeState):
    """A handle on a sharded table, from `store.array`, `store.matrix`, `store.table` or `worker.table`.

    Values have the shape of `keys`, followed by the shape of a row. When `push` returns, the push has been
    applied on every shard; a handle from `worker.table` instead stages it until the worker commits. A push
    that is refused changes nothing. Calls take effect in the order in which they were made, whether they
    block or return futures.

    A handle is small, and pickles into any Spark task. A pickled handle always applies its pushes at once.

    The arithmetic (`sum`, `norm`, `scale`, `axpy` and the rest) runs on the shards, so the table doesn't
    travel. It leaves optimizer state alone. A result that doesn't fit raises an ArgumentError, and changes
    nothing.

    Attributes:
        spec: The table's declaration, a `TableSpec`: its shape, optimizer, codec and so on.

    Examples:
        >>> import sparkps as ps
        >>> with ps.ParameterStore(num_shards=2) as store:
        ...     table = store.matrix("m", 3, 2)
        ...     table.push([[1, 2], [3, 4], [5, 6]], keys=[2, 0, 2])  # Repeated keys add up.
        ...     table.pull([2, 0]).tolist()
        ...     table.scale(2)
        ...     table.sum()
        [[6.0, 8.0], [3.0, 4.0]]
        42.0
    """

    def __init__(self, client: Client, spec: TableSpec) -> None:
        self._client = client
        self.spec = spec
        # What a codec with error feedback has held back. A worker saves it with its step.
        self.residual = LocalRows(spec) if spec.codec and spec.codec.error_feedback else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._client, self.spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    @property
    def name(self) -> str:
        """The table's name in its store."""
        return self.spec.name

    @property
    def shape(self) -> tuple[int | None, ...]:
        """`(rows,)` or `(rows, columns)`. A keyed table has None for its number of rows."""
        return (self.spec.rows, *self.spec.row_shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.spec.dtype

    @property
    def client(self) -> Client:
        """The handle's connections to the shards, for sparkps's own use. It may change in any release."""
        return self._client

    def push(self, values: ArrayLike, keys: ArrayLike | None = None) -> None:
        """Add values to rows, or hand them to the table's optimizer as a gradient.

        Args:
            values: Finite numbers, in the shape of `keys` followed by the shape of a row.
            keys: One key, an array of keys in any order, or None for the whole table. Repeated keys add up.

        Raises:
            ArgumentError: If a shape, type or key is wrong, or the result wouldn't fit in the table's type.
            DivergedError: If the optimizer would put NaN or infinity in the weights or in its state.
        """
        push = Push(self._select(keys), values, copy=False)
        with self._client.lock():
            push.send(self._client, self.residual)

    def pull(self, keys: ArrayLike | None = None, out: Array | None = None) -> Array:
        """Return the values of rows, in the shape of `keys` followed by the shape of a row.

        The result is the caller's own copy. In a keyed table, pulling a key makes its row, unless
        `admit_after` is above 1.

        Args:
            keys: One key, an array of keys in any order, or None for the whole table.
            out: A contiguous array of that shape and of the table's type, to be filled and returned.
        """
        pull = self._plan_pull(keys, out)
        with self._client.lock():
            return self._read(pull)

    def push_pull(self, values: ArrayLike, keys: ArrayLike | None = None, out: Array | None = None) -> Array:
        """Push, then pull the same rows. In a worker the push is still staged, so the pull doesn't show it.

        Args:
            values: As for `push`.
            keys: As for `push`.
            out: As for `pull`.
        """
        selection = self._select(keys)
        push = Push(selection, values, copy=False)
        pull = selection.pull(out)
        with self._client.lock():
            return pull.result(push.send(self._client, self.residual, pull))

    def push_async(self, values: ArrayLike, keys: ArrayLike | None = None) -> "Future[None]":
        """Push in the background, and return a future. Later calls see the push.

        The arguments are checked and copied at once. If the push fails and no one asks the future, the next
        blocking call, clock or `close` raises the error.

        Args:
            values: As for `push`.
            keys: As for `push`.
        """
        push = Push(self._select(keys), values, copy=True)

        def send() -> None:
            push.send(self._client, self.residual)

        return self._client.submit(send, writes=True)

    def pull_async(self, keys: ArrayLike | None = None, out: Array | None = None) -> "Future[Array]":
        """Pull in the background, as when prefetching the next batch's rows, and return a future of the values.

        Args:
            keys: As for `pull`.
            out: As for `pull`. Leave it alone until the future is done.
        """
        pull = self._plan_pull(keys, out)
        return self._client.submit(lambda: self._read(pull))

    def mirror(self) -> Mirror:
        """Return a local copy of the table, which holds none of its values until its first `refresh`."""
        return Mirror(self._client, self.spec)

    def stats(self) -> dict[str, int]:
        """Return the `rows` and `bytes` on all shards, and the number of `updates` so far.

        A keyed table adds `unadmitted`: how many pushed rows were left out because of `admit_after`.
        """
        answers = self._ask_all(protocol.stats(self.spec.reference))
        totals: Counter[str] = Counter()
        for answer in answers:
            totals.update(answer)
        return {**totals, "updates": answers[0]["updates"]}

    def apply(
        self, fn: Callable[..., Any], merge: Callable[[list[Any]], Any] = list, *others: "Table", keys: bool = False
    ) -> Any:
        """Run a function that only reads on each shard that has rows, and return the merged answers.

        Args:
            fn: Called as `fn(values, *values of others)`, with the shard's rows as read-only arrays. It
                returns a number, text, a numeric array, or lists and text-keyed dicts of those.
            merge: Called with the list of the shards' answers.
            *others: Tables of the same shape, whose rows are lined up with this one's.
            keys: Whether `fn` gets the rows' keys as its first argument.

        Examples:
            >>> import sparkps as ps
            >>> with ps.ParameterStore(num_shards=2) as store:
            ...     table = store.array("w", 4, init=[1, -2, 3, -4])
            ...     table.apply(lambda values: (values < 0).sum(), merge=sum)
            2
        """
        require(callable(fn) and callable(merge), "apply takes a function for the shards, and one to merge answers")
        answers = self._ask_all(protocol.apply(self._references(others), pack(fn), keys))
        return merge([answer for listed in answers for answer in listed])

    def update(self, fn: Callable[..., Any], *others: "Table", keys: bool = False) -> None:
        """Run a function that changes the values in place, on each shard that has rows.

        It commits as a push does: on all shards or on none, and in a worker with the step, ahead of its
        pushes. `fn` also runs on a copy, as a trial, so it must depend on its arguments alone.

        Args:
            fn: Called as `fn(values, *values of others)`. It changes `values`, and returns nothing.
            *others: Tables of the same shape, whose rows are lined up with this one's, and are read-only.
            keys: Whether `fn` gets the rows' keys as its first argument.
        """
        require(callable(fn), f"update takes a function, not {fn!r}")
        writes = [[protocol.update(self._references(others), pack(fn), keys)]] * self._client.shards
        with self._client.lock():
            self._client.write(writes)

    def _plan_pull(self, keys: ArrayLike | None, out: Array | None = None, create: bool = True) -> Pull:
        return self._select(keys).pull(out, create)

    def _select(self, keys: ArrayLike | None) -> Selection:
        return self._all_rows if keys is None else Selection(self.spec, self._client.shards, keys)

    @cached_property
    def _all_rows(self) -> Selection:
        return Selection(self.spec, self._client.shards, None)

    def _read(self, pull: Pull) -> Array:
        with self._client.timings.phase("pull"):
            return pull.result(self._client.read(pull.requests, pull.into))

    def _ask_all(self, operation: protocol.Operation[Answer]) -> list[Answer]:
        with self._client.lock():
            return self._client.read_all(operation)

    def _references(self, others: tuple["Table", ...]) -> list[str]:
        """Return the references of this table and of its operands, which must suit it."""
        for other in others:
            require(isinstance(other, Table), f"the operand must be a table, not {other!r}")
            require(other.address == self.address, f"table {other.name!r} is in another store")
            require(other.shape == self.shape, f"{self!r} and {other!r} differ in shape")
        return [table.spec.reference for table in (self, *others)]


class KeyedTable(Table):
    """A handle on a table that has a row for any int64 key that is used, from `store.keyed` or `worker.keyed`.

    It has all of `Table`'s methods, but `push` and `pull` need keys.

    Examples:
        >>> import sparkps as ps
        >>> with ps.ParameterStore() as store:
        ...     counts = store.keyed("counts", dtype="int64")
        ...     counts.push([1, 1, 1], keys=[2**40, -7, 2**40])
        ...     counts.lookup([-7, 99]).tolist()
        ...     keys, values = counts.items()
        [1, 0]
        >>> keys.tolist(), values.tolist()
        ([-7, 1099511627776], [1, 2])
    """

    def lookup(self, keys: ArrayLike, out: Array | None = None) -> Array:
        """Pull without making rows. An absent key gives the values that its row would start with.

        Args:
            keys: One key, or an array of keys in any order.
            out: As for `pull`.
        """
        pull = self._plan_pull(keys, out, create=False)
        with self._client.lock():
            return self._read(pull)

    def items(self) -> tuple[Array, Array]:
        """Return all keys, in ascending order, and their rows."""
        answers = self._ask_all(protocol.items(self.spec.reference))
        keys, values = answers[0] if len(answers) == 1 else map(np.concatenate, zip(*answers, strict=True))
        order = ascending(keys)
        return keys[order], taken(values, order.view(np.uint64)).reshape(len(keys), *self.spec.row_shape)

    def evict(self, max_age: int) -> int:
        """Free the rows that haven't been pushed to lately, with their optimizer state, and return how many.

        Workers can't call this. For them, declare the table with `max_age`.

        Args:
            max_age: A row stays if one of the last `max_age` updates listed it.
        """
        require_count("max_age", max_age, 0)
        require(not self._client.defers, "workers can't call evict(); call it on the driver, or give the table max_age")
        return sum(self._ask_all(protocol.evict(self.spec.reference, max_age)))


def require_keyed(table: Table) -> KeyedTable:
    """Return the handle if its table is keyed."""
    if not isinstance(table, KeyedTable):
        raise ArgumentError(f"table {table.name!r} has a fixed number of rows, so it isn't a keyed table")
    return table


def handle_for(client: Client, spec: TableSpec) -> Table:
    """Return the handle of the class that suits a table."""
    return KeyedTable(client, spec) if spec.rows is None else Table(client, spec)
