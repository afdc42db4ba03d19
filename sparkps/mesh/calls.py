"""Workers' collective calls, and how those whose function has returned go on taking part.

Such a worker has *left*. It stays for its shard, and for the values that pass through it, but doesn't know what the
others will call. So once any has left, each call is first announced in a round of its own. The others learn of the
first that leaves when their round meets its announcement, and they then start that call again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from sparkps.errors import ArgumentError
from sparkps.mesh.rounds import Flow, Heard, Rounds
from sparkps.mesh.stages import Stage
from sparkps.store.functions import pack, unpack

AnyFlow = TypeVar("AnyFlow", bound=Flow)
_ANNOUNCE = "announce"


class Call(NamedTuple):
    """A collective call."""

    name: str
    subject: Any = None  # what a worker that has left needs in order to take part; it is pickled only for those


class Calls:
    """One worker's calls. `last` is the name of its latest."""

    def __init__(self, rounds: Rounds, rank: int) -> None:
        self.last = ""
        self._rounds = rounds
        self._rank = rank
        self._some_have_left = False

    def make(self, call: Call, new_flow: Callable[[], AnyFlow], flags: int = 0) -> tuple[AnyFlow, int]:
        """Take a call's flow to the shards. Return it, and the flags that any worker has set."""
        self.last = call.name
        while True:
            if self._some_have_left:
                self._rounds.out(_ANNOUNCE, _Announcement([self._rank, call.name, pack(call.subject)]))
            flow = new_flow()
            heard = self._rounds.out(call.name, flow, flags)
            if _ANNOUNCE not in heard.calls:
                return flow, _agreed(heard)
            self._some_have_left = True

    def next_announced(self, flags: int) -> tuple[Call | None, int]:
        """In a worker that has left, return the others' next call, or None if all have left, and all workers' flags."""
        while True:
            announcement = _Announcement(None)
            heard = self._rounds.out(_ANNOUNCE, announcement, flags)
            if heard.calls == [_ANNOUNCE]:
                break
        if announcement.first is None:
            return None, heard.flags
        _, name, packed = announcement.first
        return Call(name, unpack(packed)), heard.flags

    def follow(self, call: Call, flow: Flow) -> int:
        """In a worker that has left, take the flow of an announced call to the shards. Return all workers' flags."""
        return _agreed(self._rounds.out(call.name, flow))


def _agreed(heard: Heard) -> int:
    if len(heard.calls) > 1:
        raise ArgumentError(f"the workers wait for each other, since their calls don't match: {', '.join(heard.calls)}")
    return heard.flags


class _Announcement(Flow):
    """The rank, name and packed subject of the lowest rank's call."""

    def __init__(self, own: list[Any] | None) -> None:
        self.first = own

    def cut(self, stage: Stage) -> Sequence[Any]:
        return [self.first] * len(stage.partners)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        self.first = min(filter(None, pieces), key=lambda piece: piece[0], default=None)
