"""`KeyRoute`: vectors that are divided among the shards by key, and of which each worker uses some rows."""

import abc
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.key_maps import Cut, Union
from sparkps.kernels.keys import bucket_count, bucket_owners, group, owners
from sparkps.store.collectives import ByRank, Combiner
from sparkps.store.functions import pack, unpack

Receiver = Callable[[Any, Array, Any], Array]  # of a shard's memory, its keys' sums and an argument
Provider = Callable[[Any, Any], Array]  # of a shard's memory and an argument
KEYS = "keys"  # where a shard's memory has its keys
_UNION = "union of the keys"


class KeyRoute(abc.ABC):
    """The way between each worker's keys and the shards that own them, from `worker.route`. Only rows travel on it.

    A shard's `memory["keys"]` has the distinct keys that it owns, in the order of their buckets; see
    `sparkps.kernels.keys.bucket_owners`. Every worker must make the same calls, with functions of a module.

    Attributes:
        firsts: A boolean for each of this worker's keys. Of the workers that have a key, it is true in just one.
    """

    firsts: Array

    @abc.abstractmethod
    def send(self, fn: Receiver, rows: Array, argument: Any = None) -> Array:
        """Sum the workers' rows by key, and have each shard call `fn(memory, its keys' sums, argument)`.

        Args:
            fn: It returns an array.
            rows: A matrix with a row for each of this worker's keys.
            argument: A value that is the same in all workers, and of a kind that `worker.combine` takes.

        Returns:
            The shards' arrays, end to end.
        """

    @abc.abstractmethod
    def fetch(self, fn: Provider, argument: Any = None) -> Array:
        """Have each shard call `fn(memory, argument)`, and return the rows for this worker's keys.

        Args:
            fn: It returns a matrix with a row for each of the shard's keys.
            argument: As in `send`.
        """


def by_bucket(keys: Array, union: Union, shards: int) -> tuple[Array, Union]:
    """Return a shard's distinct keys in the order of their buckets, and their union in that order."""
    buckets = bucket_count(shards)
    order, _ = group(owners(keys, buckets), buckets)
    return keys[order].astype(np.int64), union.reordered(order)


class ShardRoute(KeyRoute):
    """The route to shards that every worker reaches directly, through a function such as `Worker.combine`."""

    def __init__(self, combine: Callable[[Combiner, Sequence[Any]], list[Any]], shards: int, keys: Array) -> None:
        self._combine = combine
        self._shards = shards
        self._cut = Cut(bucket_owners(keys, shards), shards)
        self.firsts = self._cut.joined(combine(_take_keys, [[piece, shards] for piece in self._cut.pieces(keys)]))

    def send(self, fn: Receiver, rows: Array, argument: Any = None) -> Array:
        """Send each shard its rows."""
        parts = [[_packed(fn), argument, piece] for piece in self._cut.pieces(rows)]
        return np.concatenate(self._combine(_receive, parts))

    def fetch(self, fn: Provider, argument: Any = None) -> Array:
        """Ask each shard for its rows."""
        return self._cut.joined(self._combine(_provide, [[_packed(fn), argument]] * self._shards))


@cache
def _packed(fn: Callable[..., Array]) -> Array:
    return pack(fn)


def _take_keys(memory: dict[str, Any], parts: list[Any]) -> ByRank:
    lists, shards = zip(*parts, strict=True)
    memory[KEYS], memory[_UNION] = by_bucket(*Union.of(lists), shards[0])
    return ByRank(memory[_UNION].firsts())


def _receive(memory: dict[str, Any], parts: list[Any]) -> Any:
    packed, argument, _ = parts[0]
    return unpack(packed)(memory, memory[_UNION].sum([piece for _, _, piece in parts]), argument)


def _provide(memory: dict[str, Any], parts: list[Any]) -> ByRank:
    packed, argument = parts[0]
    return ByRank(memory[_UNION].spread(unpack(packed)(memory, argument)))
