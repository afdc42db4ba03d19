"""A worker's client and handles, with shards in the workers. Writes wait for the step, and reads go to the shards."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client.checks import check_values
from sparkps.client.deferring_client import DeferringClient
from sparkps.client.table import KeyedTable, Table, handle_for
from sparkps.client.transfers import Pull, Selection
from sparkps.errors import LimitError, SparkPSError
from sparkps.jit import Array
from sparkps.kernels.keys import group, seed_of
from sparkps.mesh.pushes import Piece
from sparkps.mesh.resolved import ResolvedKeys, can_resolve
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.step import PUSHES, RESOLVED_PUSH, UPDATES, Label
from sparkps.net.link import Address, DirectLink, Link, SocketLink
from sparkps.store import protocol
from sparkps.store.buffers import size_of
from sparkps.store.protocol import AnswerBuffers, Answers, Operation, Requests, Writes
from sparkps.store.spec import TableSpec


class MeshClient(DeferringClient):
    """A worker's client. `bounds` are those of the first stage's groups, for which its pushes are cut.

    Attributes:
        staged: What this step gives to each flow, as `StepFlow` takes it.
    """

    staged: dict[Label, Any]

    def __init__(self, address: Address, shard: WorkerShard, bounds: list[int], name: str, rank: int) -> None:
        super().__init__(address, (), name, rank)
        self.bounds = bounds
        self._shard = shard

    @property
    def pending(self) -> bool:
        """Whether this step has writes to commit."""
        return bool(self.staged)

    def read(self, requests: Requests, into: AnswerBuffers = None) -> Answers:
        """Ask the shards, which are always up to date."""
        return self.exchange(requests, into)

    def write(
        self,
        writes: Writes,
        reads: Requests | None = None,
        into: AnswerBuffers = None,
        checksum: Callable[[], int] = int,
    ) -> Answers:
        """Keep a push, which has a write for each group, or a server function, which is the same for all."""
        (first,) = writes[0]
        tables = protocol.tables_of(first)
        if not self._may_stage(tables):
            return []
        if isinstance(tables, str):
            by_group = self.staged.setdefault((PUSHES, tables, 0, 0), [[] for _ in writes])
            for pieces, (write,) in zip(by_group, writes, strict=True):
                pieces.append(Piece(*write[2:]))
            self._count_staged(size_of(writes))
        else:
            self.staged.setdefault((UPDATES, "", 0, 0), []).append([self.rank, *first[1:]])
        return []

    def push_resolved(self, spec: TableSpec, keys: ResolvedKeys, rows: Array) -> None:
        """Keep a push to resolved keys. The caller may reuse `rows`."""
        if not self._may_stage(spec.reference):
            return
        pieces: list[Any] = keys.maps.cuts[0].pieces(rows)
        if spec.codec:
            position = self.position()
            with self.timings.phase("encode"):
                pieces = [spec.codec.encode(each, seed_of(spec.name, i, *position)) for i, each in enumerate(pieces)]
        elif len(pieces) == 1:
            pieces = [rows.copy()]
        size = size_of(pieces)
        self.timings.counts["bytes before the codec"] += rows.nbytes
        self.timings.counts["bytes after the codec"] += size
        like = sum(label[:3] == (RESOLVED_PUSH, spec.reference, keys.number) for label in self.staged)
        self.staged[RESOLVED_PUSH, spec.reference, keys.number, like] = pieces
        self._count_staged(size)

    def begin_step(self) -> None:
        """Start a step without writes."""
        self.staged = {}
        self._held_bytes = 0
        self._pushes = 0
        self._pushed = set()

    def connect(self) -> None:
        """Make a link for each shard. Those to other workers connect when they are first used."""
        self.check_open()
        if not self._links:
            self._links = [_LazyLink(self.address, index, self.client_id) for index in range(self.shards)]
            self._links[self._shard.index] = DirectLink(self._shard, self.client_id)

    def _count_staged(self, size: int) -> None:
        self._held_bytes += size
        limit = self.address.settings.max_staged_bytes
        with self.guard():
            if self._held_bytes > limit:
                raise LimitError(
                    f"this step's pushes take {self._held_bytes:,} bytes, above the limit of {limit:,}; "
                    "clock more often, or raise spark.sparkps.maxStagedBytes"
                )


class _LazyLink(Link):
    """A link to another worker's shard, which most workers never use."""

    def __init__(self, address: Address, index: int, client_id: str) -> None:
        self._arguments = address, index, client_id
        self._link: SocketLink | None = None

    def send(self, operations: Sequence[Operation]) -> None:
        self._link = self._link or SocketLink(*self._arguments)
        self._link.send(operations)

    def receive(self, into: Sequence[Array]) -> list[Any] | SparkPSError:
        assert self._link is not None
        return self._link.receive(into)

    def interrupt(self) -> None:
        if self._link:
            self._link.interrupt()

    def close(self) -> None:
        if self._link:
            self._link.close()

    def traffic(self) -> tuple[int, int]:
        return self._link.traffic() if self._link else (0, 0)


class _GroupSelection(Selection):
    """The rows that a push names, divided among the first stage's groups."""

    def __init__(self, spec: TableSpec, bounds: list[int], keys: ArrayLike | None) -> None:
        self._bounds = bounds
        super().__init__(spec, len(bounds) - 1, keys)

    def divide(self, keys: Array | None) -> Sequence[slice | Array]:
        spec = self.spec
        shards = self._bounds[-1]
        if shards == 1:
            return [slice(None)]
        if keys is None:
            assert spec.rows is not None
            return [slice(*pair) for pair in pairwise(spec.rows * bound // shards for bound in self._bounds)]
        groups = np.searchsorted(self._bounds[1:], spec.owners(keys, shards), side="right")
        order, starts = group(groups, len(self._bounds) - 1)
        return np.split(order, starts[1:-1])


class _MeshTable(Table):
    """A handle whose pushes are cut for the first stage."""

    _client: MeshClient

    def __reduce__(self) -> tuple[Any, ...]:
        return handle_for, (self._client, self.spec)

    def push(self, values: ArrayLike, keys: ArrayLike | None = None) -> None:
        if not (isinstance(keys, ResolvedKeys) and can_resolve(self.spec)):
            super().push(values, keys)
            return
        with self._client.timings.phase("push"), self._client.lock():
            checked = check_values(self.spec, values, (len(keys), *self.spec.row_shape), copy=False)
            rows = checked.rows
            if checked.integers:  # Their sums must stay exact, which only a push with keys checks.
                super().push(values, keys)
                rows = np.zeros_like(rows)  # Other workers may give floats.
            self._client.push_resolved(self.spec, keys, rows)

    def push_pull(self, values: ArrayLike, keys: ArrayLike | None = None, out: Array | None = None) -> Array:
        pull = self._plan_pull(keys, out)
        self.push(values, keys)
        with self._client.lock():
            return self._read(pull)

    def _plan_pull(self, keys: ArrayLike | None, out: Array | None = None, create: bool = True) -> Pull:
        return super()._select(keys).pull(out, create)

    def _select(self, keys: ArrayLike | None) -> Selection:
        return _GroupSelection(self.spec, self._client.bounds, keys)


class _MeshKeyedTable(_MeshTable, KeyedTable):
    """The same for a keyed table."""


def mesh_handle(client: MeshClient, spec: TableSpec) -> Table:
    """Return the handle of the class that suits a table."""
    return _MeshKeyedTable(client, spec) if spec.rows is None else _MeshTable(client, spec)
