"""Keys on their way through the stages, and the rows that follow them later without them.

Each stage joins the lists of keys that meet, so a key that many workers have reaches its shard once (Zhao and Canny,
2014).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.key_route import KEYS, KeyRoute, Provider, Receiver, by_bucket
from sparkps.jit import Array
from sparkps.kernels.key_maps import Cut, Union
from sparkps.kernels.keys import bucket_owners
from sparkps.mesh.rounds import Flow
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store.collectives import name_of

NO_KEYS = np.empty(0, np.int32)


def cut_by_owner(stage: Stage, owners: Array) -> Cut:
    """Return the cut of some keys into the stage's groups, given their shards."""
    groups = len(stage.partners)
    group_of_shard = np.arange(groups, dtype=np.uint16).repeat(np.diff([0, *stage.bounds[1:]]))
    return Cut(group_of_shard.take(owners), groups)


class KeyMaps(NamedTuple):
    """How the stages have cut and joined some keys, by the stages' depths."""

    cuts: dict[int, Cut]
    unions: dict[int, Union]


class KeyPath(Flow):
    """The flow that takes keys to their shards, and remembers how each stage has cut and joined them.

    Attributes:
        keys: This worker's at first, and those of its shard in the end.
        cuts: By the stages' depths, as are `unions`.
    """

    def __init__(self, keys: Array, owners_of: Callable[[Array], Array]) -> None:
        self.keys = keys
        self.cuts: dict[int, Cut] = {}
        self.unions: dict[int, Union] = {}
        self._owners_of = owners_of

    @property
    def maps(self) -> KeyMaps:
        """All that rows need to follow the path."""
        return KeyMaps(self.cuts, self.unions)

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Cut the keys by their shards' groups."""
        cut = self.cuts[stage.depth] = cut_by_owner(stage, self._owners_of(self.keys))
        return cut.pieces(self.keys)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Join the senders' keys."""
        self.keys, self.unions[stage.depth] = Union.of([NO_KEYS if keys is None else keys for keys in pieces])


class RowsOut(Flow):
    """Rows that follow a path to the shards, and are summed by key in each stage. They travel in their own type."""

    def __init__(self, maps: KeyMaps, rows: Array) -> None:
        self.rows = rows  # in the end the float64 sums, for the shard's keys
        self._maps = maps
        self._dtype = rows.dtype

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Cut the rows as their keys were."""
        with np.errstate(over="ignore"):  # The shard finds what doesn't fit.
            return self._maps.cuts[stage.depth].pieces(self.rows.astype(self._dtype, copy=False))

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Sum the rows in the senders' order."""
        self.rows = self._maps.unions[stage.depth].sum(pieces)


class RowsBack(Flow):
    """Rows that follow a path back to the workers. `read` gives those of the shard's keys."""

    rows: Array  # in the end, for this worker's keys

    def __init__(self, maps: KeyMaps, read: Callable[[], Array]) -> None:
        self._maps = maps
        self._read = read

    def split(self, stage: Stage) -> Sequence[Any]:
        """Give each sender the rows of its keys."""
        return self._maps.unions[stage.depth].spread(self._read() if stage.is_last else self.rows)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        """Put the groups' rows in the order of the keys."""
        self.rows = self._maps.cuts[stage.depth].joined(answers)


class MeshRoute(KeyRoute):
    """The `KeyRoute` to shards in the workers. `run(name, flow)` takes a flow out and back, and returns it."""

    def __init__(self, run: Callable[[str, Callable[[], Flow]], Any], shard: WorkerShard, keys: Array) -> None:
        self._run = run
        self._shard = shard
        path: _RoutePath = run("route()", lambda: _RoutePath(shard, keys))
        self._maps = path.maps
        self.firsts = path.firsts

    def send(self, fn: Receiver, rows: Array, argument: Any = None) -> Array:
        """Sum the rows in stages, and gather the shards' arrays."""

        def receive(sums: Array) -> Any:
            return self._shard.run(fn, sums, argument)

        answers: Array = self._run(name_of(fn), lambda: _Send(self._maps, rows, receive)).answer
        return answers

    def fetch(self, fn: Provider, argument: Any = None) -> Array:
        """Bring the shards' rows back in stages."""
        rows: Array = self._run(name_of(fn), lambda: RowsBack(self._maps, lambda: self._shard.run(fn, argument))).rows
        return rows


class _RoutePath(KeyPath):
    """A path that leaves the keys in the shard's memory. On its way back, it finds the first holder of each."""

    firsts: Array

    def __init__(self, shard: WorkerShard, keys: Array) -> None:
        super().__init__(keys, lambda listed: bucket_owners(listed, shard.count))
        self._shard = shard

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        super().merge(stage, pieces)
        if stage.is_last:
            self.keys, self.unions[stage.depth] = by_bucket(self.keys, self.unions[stage.depth], self._shard.count)
            self._shard.memory[KEYS] = self.keys
            self.firsts = np.ones(len(self.keys), bool)

    def split(self, stage: Stage) -> Sequence[Any]:
        union = self.unions[stage.depth]
        return [here & further for here, further in zip(union.firsts(), union.spread(self.firsts), strict=True)]

    def join(self, stage: Stage, answers: list[Any]) -> None:
        self.firsts = self.cuts[stage.depth].joined(answers)


class _Send(RowsOut):
    """Rows on their way to a function of the shards, whose arrays come back end to end."""

    answer: Array

    def __init__(self, maps: KeyMaps, rows: Array, receive: Callable[[Array], Array]) -> None:
        super().__init__(maps, rows)
        self._receive = receive

    def split(self, stage: Stage) -> Sequence[Any]:
        return [self.answer] * len(stage.senders)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        super().merge(stage, pieces)
        if stage.is_last:
            self.answer = self._receive(self.rows)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        self.answer = np.concatenate(answers)
