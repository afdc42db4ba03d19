"""Collectives: every worker contributes a value, and a shard runs one function on all of them. No I/O, no waiting.

The values count against `spark.sparkps.maxStagedBytes`. Those of a `Merging` function are merged once they are many.
Unless any order will do, they are taken up by rank, so that which are merged with which doesn't depend on timing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkps.errors import ArgumentError, SparkPSError, WorkerError, require
from sparkps.jit import Array
from sparkps.store.buffers import size_of
from sparkps.store.commit_log import StagingArea
from sparkps.store.functions import portable, unpack

Combiner = Callable[[dict[str, Any], list[Any]], Any]  # of a `CombinerState`, and the contributions by rank
_MERGED_FROM = 16 << 20  # bytes of parts; merging fewer would cost time, and save no real memory


class ByRank(list[Any]):
    """A list of answers, one for each worker, that a function for `worker.combine` may return.

    The answers are in the order of the workers' parts, and each worker gets only its own.
    """


class Reduction(NamedTuple):
    """The four functions of a `worker.reduce`, which say how a value is divided among the shards and merged on its way.

    With shards in the workers, a value travels in stages. In each it is cut, and the pieces that meet are merged into
    the next stage's value. Elsewhere there is one stage, but a shard may merge pieces as they arrive. So the result
    must be right however often `cut` and `merge` run. Values, pieces and answers are as in `worker.combine`.

    Attributes:
        cut: `cut(value, bounds)` returns a piece for each run of shards, from `bounds[i]` up to `bounds[i + 1]`. The
            value has nothing for any other shard. A piece is None for shards that get nothing from any worker.
        merge: `merge(pieces)` returns one piece in place of several for the same shards. It must be the same in all
            workers.
        finish: `finish(memory, pieces)` returns a shard's answer, from the pieces that have reached it.
        join: `join(answers)` returns one answer in place of those of several runs of shards, which come in order.
        any_order: Whether the order of the pieces changes no bit, as in a sum of integers, so that they may be merged
            as they arrive. Otherwise their order depends on the ranks alone.
    """

    cut: Callable[[Any, Sequence[int]], Sequence[Any]]
    merge: Callable[[list[Any]], Any]
    finish: Combiner
    join: Callable[[list[Any]], Any]
    any_order: bool = False


def to_first_shard(value: Any, bounds: Sequence[int]) -> list[Any]:
    """Give the whole value to the first run of shards. This is the `cut` of a reduction whose values are small."""
    return [value] + [None] * (len(bounds) - 2)


@dataclass(frozen=True)
class Merging:
    """A function for `worker.combine` whose parts a shard may merge as they arrive. The fields are a `Reduction`'s."""

    finish: Combiner
    merge: Callable[[list[Any]], Any]
    any_order: bool = False

    def __call__(self, memory: dict[str, Any], parts: list[Any]) -> Any:
        """Return `finish`'s answer."""
        return self.finish(memory, parts)


class CombinerState(dict[str, Any]):
    """The `memory` that a shard hands to the functions for `worker.combine`: a dict that lasts from call to call.

    The dict starts empty after a recovery. Its attribute `persistent` doesn't: that outlasts the workers, and is saved
    in checkpoints. It is a dict of numeric arrays that all have one row for each key in its int64 array "keys". When a
    checkpoint or a snapshot is loaded, each row goes to the shard
    `sparkps.kernels.keys.bucket_owners(keys, number of shards)`.

    No commit guards `persistent`. So a function may change only those of its values that a recovery from the last
    committed step has no use for.
    """

    def __init__(self, persistent: dict[str, Array]) -> None:
        self.persistent = persistent


def name_of(fn: Callable[..., Any]) -> str:
    """Return what messages call a collective with this function."""
    return f"{getattr(fn, '__name__', 'combine')}()"


def run_on_shard(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Return what a collective's function does. Whatever it raises becomes a `SparkPSError`."""
    try:
        return fn(*arguments)
    except SparkPSError:
        raise
    except Exception as error:
        raise WorkerError(f"{name_of(fn)} raised {type(error).__name__} on a shard: {error}") from error


class Call(NamedTuple):
    """How a worker names the function of a collective to a shard."""

    name: str  # which all workers must agree on
    any_order: bool | None  # of a `Merging` function, and None for any other
    digest: str  # of a pickle that never changes, by which the shard keeps it; or else empty
    packed: Array | None  # None if this worker has sent the pickle with that digest before


class Collectives:
    """One generation's collectives on one shard. At most one is open at a time.

    Attributes:
        left: The workers whose function has returned, and for which no collective waits.
        turn: The lowest rank that has yet to contribute or to leave.
        takes_turns: Whether a worker has asked for its turn in this collective.
    """

    def __init__(self, workers: int, memory: CombinerState, staging: StagingArea[Any]) -> None:
        self.memory = memory
        self.left: set[int] = set()
        self._workers = workers
        self._staging = staging
        self._merged_from = min(_MERGED_FROM, staging.max_bytes // 8)
        self._pickles: dict[str, Array] = {}  # by digest
        self._loaded: dict[str, Any] = {}  # the functions of those that have been run
        self._answers: dict[int, Any] = {}
        self._reserved = 0  # the bytes of all parts that are held
        self.reset()

    def reset(self) -> None:
        """Free all parts, and start on the next collective."""
        self._staging.reserve(-self._reserved, "")
        self._reserved = 0
        self.takes_turns = False
        self._call: Call | None = None  # of the lowest rank so far
        self._caller = self._workers  # that rank
        self._missing = set(range(self._workers)) - self.left
        self.turn = min(self._missing, default=self._workers)
        self._ranks: list[int] = []  # of those that have contributed
        self._early: dict[int, tuple[Any, int]] = {}  # by rank, the parts that await their turn, with their bytes
        self._parts: list[Any] = []  # those that have had it, of which the first may be a merged one
        self._merged_bytes = 0  # of that one
        self._unmerged_bytes = 0  # of the others

    def contribute(self, rank: int, call: Call, value: Any) -> None:
        """Take a worker's value. Raise if the others are in another collective, or the shard has no room for it."""
        if self._call and self._call[:2] != call[:2]:
            raise ArgumentError(f"worker {rank} called {call.name} while others were in {self._call.name}")
        if call.digest and call.packed is not None:
            self._pickles.setdefault(call.digest, call.packed)
        if rank < self._caller:  # Which closure runs must not depend on timing.
            self._call = call
            self._caller = rank
        size = size_of([value])
        self._staging.reserve(size, call.name)
        self._reserved += size
        self._missing.discard(rank)
        self._ranks.append(rank)
        self._early[rank] = value, size

    def leave(self, rank: int) -> None:
        """Have no collective wait for this worker."""
        self.left.add(rank)
        self._missing.discard(rank)

    def advance(self) -> bool:
        """Merge what is due, and close the collective if it is complete. Say whether any of its functions has run.

        Whatever they raise becomes a `SparkPSError`.
        """
        call = self._call
        try:
            has_merged = self._take_up_parts()
            if call is None or self._missing:
                return has_merged
            self._finish(call)
        except SparkPSError:
            raise
        except Exception as error:
            assert call is not None
            raise WorkerError(f"{call.name} raised {type(error).__name__} on a shard: {error}") from error
        return True

    def awaited(self, rank: int) -> Collection[int]:
        """Return the workers whose contribution `rank` still waits for."""
        return () if rank in self._answers else self._missing

    def take_answer(self, rank: int) -> Any:
        """Hand over a worker's answer from the collective that has just closed."""
        return self._answers.pop(rank)

    def _take_up_parts(self) -> bool:
        """Take up the parts whose turn has come, and say whether that has led to a merge."""
        has_merged = False
        if self._call and self._call.any_order:
            for rank in list(self._early):
                has_merged |= self._take_up(rank, is_last=not self._missing)
        while self.turn < self._workers and self.turn not in self._missing:
            if self.turn in self._early:
                has_merged |= self._take_up(self.turn, is_last=self.turn == self._workers - 1)
            self.turn += 1
        return has_merged

    def _take_up(self, rank: int, is_last: bool) -> bool:
        """Line up a worker's part, and say whether it has been merged with those before it.

        New parts must outweigh the merged one, so the work stays linear even where merging makes nothing smaller.
        """
        assert self._call is not None
        part, size = self._early.pop(rank)
        self._parts.append(part)
        self._unmerged_bytes += size
        may_merge = self._call.any_order is not None and len(self._parts) > 1 and not is_last
        if not may_merge or self._unmerged_bytes < max(self._merged_from, self._merged_bytes):
            return False
        self._parts = [portable(self._function_of(self._call).merge(self._parts), copy=False)]
        merged_bytes = size_of(self._parts)
        growth = merged_bytes - self._merged_bytes - self._unmerged_bytes
        self._staging.reserve(growth, self._call.name)
        self._reserved += growth
        self._merged_bytes = merged_bytes
        self._unmerged_bytes = 0
        return True

    def _finish(self, call: Call) -> None:
        """Close the complete collective, and run its function once."""
        ranks = sorted(self._ranks)
        parts = self._parts
        self.reset()
        answer = self._function_of(call)(self.memory, parts)
        if isinstance(answer, ByRank):
            require(len(answer) == len(ranks), f"{call.name} gave {len(answer)} answers for {len(ranks)} workers")
            self._answers |= zip(ranks, portable(answer, copy=False), strict=True)
        else:
            self._answers |= dict.fromkeys(ranks, portable(answer, copy=False))

    def _function_of(self, call: Call) -> Any:
        if call.packed is not None and not call.digest:
            return unpack(call.packed)
        if call.digest not in self._loaded:
            self._loaded[call.digest] = unpack(self._pickles[call.digest])
        return self._loaded[call.digest]
