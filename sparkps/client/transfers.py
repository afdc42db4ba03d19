"""One push or pull, cut up by shard."""

import math
from collections.abc import Sequence
from itertools import pairwise
from time import perf_counter_ns

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client import attempts
from sparkps.client.checks import check_keys, check_values, scan_floats
from sparkps.client.client import Client
from sparkps.client.local_rows import LocalRows
from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.store import protocol
from sparkps.store.buffers import allocate, size_of
from sparkps.store.codec import PLAIN, SPARSE, Codec
from sparkps.store.partition import PushSlice, sum_by_key
from sparkps.store.protocol import Answers, Writes
from sparkps.store.spec import TableSpec

# A plain push that a worker only sets aside is quicker than this, and isn't worth a span.
_LEAST_TIMED = 30_000  # nanoseconds
_LEAST_SPARSE = 256  # values in a push that may travel as positions and values
_FEW = 4096  # values in a pull that is quicker to copy than to plan


def _indices_by_shard(spec: TableSpec, keys: Array | None, shards: int) -> Sequence[slice | Array]:
    """Return the indices of each shard's rows among the caller's."""
    if shards == 1:
        return [slice(None)]
    if keys is None:
        return [slice(start, stop) for start, stop in pairwise(spec.bounds(shards))]
    return spec.route(keys, shards)


def _with_residual(spec: TableSpec, values: Array, residual: Array) -> tuple[Array, float]:
    """Return the sum of a push's values and their residual, and its greatest magnitude."""
    with np.errstate(over="ignore"):
        values = values.astype(spec.dtype, copy=False) + residual
    _, largest = scan_floats(values)
    if not largest < math.inf:
        raise ArgumentError(f"with its codec's residual, a push to table {spec.name!r} overflows {spec.dtype}")
    return values, largest


class Selection:
    """The rows that a call names: checked keys, the shape of their values, and which of them each shard holds."""

    _pull: "Pull | None" = None

    def __init__(self, spec: TableSpec, shards: int, keys: ArrayLike | None) -> None:
        self.spec = spec
        self.keys, self.shape = check_keys(spec, keys)
        self._shards = shards
        self.by_shard = self.divide(self.keys)

    def divide(self, keys: Array | None) -> Sequence[slice | Array]:
        """Return the indices of each shard's rows among those of some keys."""
        return _indices_by_shard(self.spec, keys, self._shards)

    def pull(self, out: Array | None, create: bool = True) -> "Pull":
        """Return a pull of these rows. A small one of a whole table has no array of its own, so it is planned once."""
        if out is None and self._pull:
            return self._pull
        pull = Pull(self, out, create)
        if self.keys is None and pull.out is None:
            self._pull = pull
        return pull


class Pull:
    """A pull that is ready to send: its `requests` for each shard, and the arrays that answers may be read `into`."""

    def __init__(self, selection: Selection, out: Array | None = None, create: bool = True) -> None:
        spec = selection.spec
        flat = selection.keys
        shape = selection.shape
        if out is None and len(selection.by_shard) == 1 and math.prod(shape) <= _FEW:
            self.out = None
            self._shape = shape
            self.into: list[list[Array]] = [[]]
            self.requests = [[protocol.pull(spec.reference, flat, create)]]
            return
        if out is None:
            out = allocate(shape, spec.dtype)
        elif not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (shape, spec.dtype):
            raise ArgumentError(f"out must be a {spec.dtype} array of shape {shape}, to hold rows of {spec.name!r}")
        elif not (out.flags.c_contiguous and out.flags.writeable):
            raise ArgumentError("out must be contiguous and writable")
        self.out = out
        self._rows = out.reshape(-1, spec.columns)
        self._by_shard = selection.by_shard
        self.requests = []
        self.into = []
        for indices in self._by_shard:
            self.requests.append([protocol.pull(spec.reference, None if flat is None else flat[indices], create)])
            self.into.append([self._rows[indices]] if isinstance(indices, slice) else [])

    def result(self, answers: Answers) -> Array:
        """Return the rows in the caller's order, from the shards' answers."""
        if self.out is None:
            rows = answers[0][0].reshape(self._shape).copy()
            return rows if self._shape else rows[()]
        for indices, (values,), into in zip(self._by_shard, answers, self.into, strict=True):
            is_in_place = into and values is into[0]
            if not is_in_place:
                self._rows[indices] = values
        return self.out if self.out.ndim else self.out[()]


class Push:
    """A push that is ready to send.

    It is checked at once, but encoded only as it is sent, since residuals and rounding depend on the order of
    pushes.
    """

    def __init__(self, selection: Selection, values: ArrayLike, copy: bool) -> None:
        self._spec = selection.spec
        self._keys = selection.keys
        self._by_shard = selection.by_shard
        self._divide = selection.divide
        self._checked = checked = check_values(selection.spec, values, selection.shape, copy)
        # Positions double a value's size, and cost time to find, so they pay only well below a half.
        size = checked.rows.size
        self._is_plain = selection.spec.codec is None and (size < _LEAST_SPARSE or checked.non_zeros * 4 >= size)
        self._is_callers_array = not copy

    def send(self, client: Client, residual: LocalRows | None, pull: Pull | None = None) -> Answers:
        """Encode the push and write it, together with the pull if there is one. Return the pull's answers."""
        if self._is_plain and not client.needs_transactions():
            return self._send_at_once(client, pull)
        reads, into = (pull.requests, pull.into) if pull else (None, None)
        started = perf_counter_ns()
        if self._spec.codec:
            writes, rows, lost = self._encode(client, self._spec.codec, residual)
        else:
            writes = self._lossless_writes(client)
        encoded = perf_counter_ns()
        answers = client.write(writes, reads, into, self._checksum)
        if self._spec.codec or perf_counter_ns() - started > _LEAST_TIMED:
            client.timings.pushed(started, encoded)
        if residual is not None:
            residual.values[rows] = lost
        return answers

    def _send_at_once(self, client: Client, pull: Pull | None) -> Answers:
        """Send a plain push that needs no transaction, with the pull of the same rows if there is one."""
        checked = self._checked
        keys = self._keys
        values = checked.rows.ravel()
        push = protocol.commit_push(self._spec.reference, keys, False, [values], checked.largest, checked.integers)
        size = values.nbytes if keys is None else values.nbytes + 2 * keys.nbytes
        if pull is None:
            client.write_at_once([push], size, ())
            return []
        operations: list[protocol.Operation] = [push, pull.requests[0][0]]
        return [client.write_at_once(operations, size, pull.into[0])[1:]]

    def _checksum(self) -> int:
        """Return a hash by which a retried task's push is compared with the first.

        A gradient depends on the weights, which an earlier attempt has moved, so only its keys count.
        """
        return attempts.checksum(self._keys, self._checked.rows, with_values=self._spec.optimizer is None)

    def _lossless_writes(self, client: Client) -> Writes:
        """Return each shard's write, for a table without a codec."""
        checked = self._checked
        keys = self._keys
        values = checked.rows
        sparse = not self._is_plain
        codec = SPARSE if sparse else PLAIN
        # A worker's push is held until the clock, and the caller may reuse its array.
        must_copy = client.defers and self._is_callers_array and not sparse
        writes = []
        sent = 0
        for indices in self._by_shard:
            for_shard = values[indices]
            if must_copy and isinstance(indices, slice):
                for_shard = for_shard.copy()
            payload = codec.encode(for_shard, 0)
            sent += size_of(payload) if sparse else for_shard.nbytes
            shard_keys = None if keys is None else keys[indices]
            push = protocol.push(self._spec.reference, shard_keys, sparse, payload, checked.largest, checked.integers)
            writes.append([push])
        counts = client.timings.counts
        counts["bytes before the codec"] += values.nbytes
        counts["bytes after the codec"] += sent
        return writes

    def _encode(self, client: Client, codec: Codec, residual: LocalRows | None) -> tuple[Writes, Array | slice, Array]:
        """Return each shard's write, and the residual's rows with their new values."""
        spec = self._spec
        keys = self._keys
        values = self._checked.rows
        by_shard = self._by_shard
        rows: Array | slice = slice(0)
        largest = self._checked.largest
        client.timings.counts["bytes before the codec"] += values.nbytes
        if residual is not None:
            if keys is not None:  # A residual has one row for a key, so repeated keys are summed first.
                distinct, values = sum_by_key([PushSlice(keys, PLAIN, [values.reshape(-1)])], spec.columns)
                keys = distinct.astype(keys.dtype)
                by_shard = self._divide(keys)
            rows = residual.locate(keys)
            values, largest = _with_residual(spec, values, residual.values[rows])
        position = client.position()
        bound = codec.magnitude_bound(largest)
        writes = []
        for shard, indices in enumerate(by_shard):
            for_shard = values[indices]
            payload = codec.encode(for_shard, seed_of(spec.name, shard, *position))
            shard_keys = None if keys is None else keys[indices]
            writes.append([protocol.push(spec.reference, shard_keys, False, payload, bound, False)])
            client.timings.counts["bytes after the codec"] += size_of(payload)
            if residual is not None:
                sent = np.zeros_like(for_shard)
                codec.add(payload, sent, None)
                values[indices] = for_shard - sent
        return writes, rows, values
