"""The flows of `worker.reduce` and `worker.combine`. A worker whose function has returned has no value of its own."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from sparkps.errors import LimitError, require
from sparkps.mesh.rounds import Flow
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store.buffers import size_of
from sparkps.store.collectives import ByRank, Combiner, Reduction, name_of
from sparkps.store.functions import portable


class ReduceFlow(Flow):
    """A reduction. An answer travels in a list, so that None can stand for shards that had nothing to do."""

    def __init__(self, shard: WorkerShard, reduction: Reduction, value: Any) -> None:
        self._shard = shard
        self._reduction = reduction
        self._value = value
        self._answer: list[Any] | None = None

    @property
    def result(self) -> Any:
        """The joint answer of all shards."""
        return self._answer and self._answer[0]

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Cut the value, if there is one."""
        if self._value is None:
            return super().cut(stage)
        pieces = self._reduction.cut(self._value, stage.bounds)
        # A socket copies the others. `merge` may change the worker's own, or `finish` may keep it.
        return [portable(piece, copy=not stage.depth and index == stage.own) for index, piece in enumerate(pieces)]

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Merge the pieces, or have the shard finish them."""
        pieces = [piece for piece in pieces if piece is not None]
        if not pieces:
            self._value = None
        elif stage.is_last:
            self._answer = [portable(self._shard.run(self._reduction.finish, pieces))]
        else:
            self._value = pieces[0] if len(pieces) == 1 else self._reduction.merge(pieces)

    def split(self, stage: Stage) -> Sequence[Any]:
        """Give all senders the same answer."""
        return [self._answer] * len(stage.senders)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        """Join the groups' answers."""
        if given := [answer[0] for answer in answers if answer]:
            self._answer = [self._reduction.join(given)]


class CombineFlow(Flow):
    """A combiner's parts, each with its shard and its worker's rank, and then its answers.

    An answer is its shard, the rank that it is for or None for all, and a value.
    """

    def __init__(self, shard: WorkerShard, fn: Combiner, rank: int, parts: Mapping[int, Any]) -> None:
        self._shard = shard
        self._fn = fn
        self._parts: list[Any] = [[index, rank, portable(part)] for index, part in parts.items()]
        self._ranks: list[list[set[int]]] = []  # by stage, whose parts each sender brought
        self._answers: list[Any] = []

    @property
    def result(self) -> list[Any]:
        """The answer of each shard that got parts."""
        return [answer for _, _, answer in self._answers]

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Sort the parts by their shards' groups."""
        return [[part for part in self._parts if first <= part[0] < stop] for first, stop in pairwise(stage.bounds)]

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Keep the parts, or have the shard run the function on them."""
        self._ranks.append([{rank for _, rank, _ in piece} for piece in pieces])
        self._parts = [part for piece in pieces for part in piece]
        size = size_of(self._parts)
        limit = self._shard.settings.max_staged_bytes
        if size > limit:
            raise LimitError(
                f"the parts of {name_of(self._fn)} take {size:,} bytes in one worker, above the limit of {limit:,}; "
                "sum them on their way with worker.reduce, or raise spark.sparkps.maxStagedBytes"
            )
        if stage.is_last and self._parts:
            self._answers = self._combined(sorted(self._parts, key=lambda part: part[1]))

    def split(self, stage: Stage) -> Sequence[Any]:
        """Give each sender the answers for the workers whose parts it brought."""
        return [
            [answer for answer in self._answers if answer[1] in ranks or (ranks and answer[1] is None)]
            for ranks in self._ranks[stage.depth]
        ]

    def join(self, stage: Stage, answers: list[Any]) -> None:
        """Put the groups' answers end to end."""
        self._answers = [answer for listed in answers for answer in listed]

    def _combined(self, parts: list[Any]) -> list[Any]:
        index = self._shard.index
        answer = self._shard.run(self._fn, [part for _, _, part in parts])
        if not isinstance(answer, ByRank):
            return [[index, None, portable(answer)]]
        require(len(answer) == len(parts), f"{name_of(self._fn)} gave {len(answer)} answers for {len(parts)} workers")
        return [[index, rank, own] for (_, rank, _), own in zip(parts, portable(answer), strict=True)]
