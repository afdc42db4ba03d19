"""A worker's side of the collectives that shards run: it sends each shard a part, and waits for their answers."""

import hashlib
import types
from collections.abc import Mapping
from typing import Any

from sparkps.client.client import Client
from sparkps.jit import Array
from sparkps.store import protocol
from sparkps.store.buffers import size_of
from sparkps.store.collectives import Call, Combiner, Merging, Reduction, name_of
from sparkps.store.functions import pack, portable


class ShardCollectives:
    """One worker's calls in a generation. The caller holds the client's lock."""

    def __init__(self, client: Client, generation: str, rank: int, shards_are_local: bool) -> None:
        self._client = client
        self._generation = generation
        self._rank = rank
        self._shards_are_local = shards_are_local
        self._packed: dict[Combiner, tuple[str, Array]] = {}  # the functions that never change, with their digests
        self._sent: set[tuple[str, int]] = set()  # pairs of a digest and a shard that has its pickle

    def combine(self, fn: Combiner, parts: Mapping[int, Any], report: dict[str, Any], timed: bool = True) -> list[Any]:
        """Send the shards their parts, and return their answers in the same order. A `timed` call counts its wait."""
        client = self._client
        named, any_order = (fn.finish, bool(fn.any_order)) if isinstance(fn, Merging) else (fn, None)
        name = name_of(named)
        digest, packed = self._pack(fn)
        turn = self._turn_request(name, parts) if any_order is False and self._rank else []
        # Shards in this process are asked one after the other, so there each wait must go with its shard's part.
        if turn and not self._shards_are_local:
            waits = client.exchange([turn if shard in parts else () for shard in range(client.shards)])
            client.timings.round_trip(client.sent, max(held for reply in waits for held in reply))
            turn = []
        requests = list(client.nothing)
        for shard, part in parts.items():
            call = Call(name, any_order, digest, None if (digest, shard) in self._sent else packed)
            box = [portable(part, copy=self._shards_are_local)]  # A socket makes the copies that a call doesn't.
            requests[shard] = [*turn, protocol.combine(self._generation, self._rank, call, box, report)]
        by_shard = client.exchange(requests, watch=True)
        if digest:
            self._sent.update((digest, shard) for shard in parts)
        replies = [by_shard[shard][-1] for shard in parts]
        if timed:
            client.timings.round_trip(client.sent, max(held for _, held in replies))
        return [portable(answer) if self._shards_are_local else answer for answer, _ in replies]

    def reduce(self, reduction: Reduction, value: Any, report: dict[str, Any]) -> Any:
        """Run a reduction in one stage."""
        pieces = reduction.cut(value, range(self._client.shards + 1))
        parts = {shard: piece for shard, piece in enumerate(pieces) if piece is not None}
        merging = Merging(reduction.finish, reduction.merge, reduction.any_order)
        return reduction.join(self.combine(merging, parts, report))

    def _turn_request(self, name: str, parts: Mapping[int, Any]) -> list[protocol.Operation]:
        """Return the wait, if any, that keeps a shard from filling up with parts that it must merge by rank."""
        size = max(size_of([part]) for part in parts.values())
        window = max(1, self._client.address.settings.max_staged_bytes // max(1, 4 * size))
        return [protocol.await_turn(self._generation, self._rank, name, window)] if self._rank >= window else []

    def _pack(self, fn: Combiner) -> tuple[str, Array]:
        """Return a function's digest and its pickle. It has no digest if it may carry values that change."""
        functions = (fn.finish, fn.merge) if isinstance(fn, Merging) else (fn,)
        if not all(map(_is_of_a_module, functions)):
            return "", pack(fn)
        if fn not in self._packed:
            packed = pack(fn)
            self._packed[fn] = hashlib.blake2b(packed.tobytes(), digest_size=16).hexdigest(), packed
        return self._packed[fn]


def _is_of_a_module(fn: object) -> bool:
    return isinstance(fn, types.FunctionType) and "<" not in fn.__qualname__ and fn.__module__ != "__main__"
