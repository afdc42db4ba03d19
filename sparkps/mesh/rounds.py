"""A round: one collective's way through the stages, out to the shards and back.

Every worker contributes to every shard on the way out. So by its last stage, each has heard from all others, at second
hand. A message carries the name of the call and some flags, and all workers end up with the union of those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sparkps.client.timings import Timings
from sparkps.mesh.peers import Peers
from sparkps.mesh.stages import Stage

_SEPARATOR = "\n"  # between the names of calls that don't match


class Flow:
    """What one round carries. On the way out each stage calls `cut` and `merge`, and on the way back the others.

    This base class carries nothing, so its round is a barrier.
    """

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Return a piece for each of the stage's groups."""
        return [None] * len(stage.partners)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Take a piece from each of the stage's senders. In the last stage, they are for this worker's shard."""

    def split(self, stage: Stage) -> Sequence[Any]:
        """Return an answer for each of the stage's senders."""
        return [None] * len(stage.senders)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        """Take an answer from each of the stage's groups."""


class Heard(NamedTuple):
    """What all workers know once a round has reached the shards."""

    calls: list[str]  # the names of the calls that workers are in; the flow has arrived only if there is one
    flags: int  # those that any worker has set


class Rounds:
    """One worker's way through the stages. The way out counts as "push", and the way back as "pull"."""

    def __init__(self, peers: Peers, stages: list[Stage], position: int, timings: Timings) -> None:
        self.stages = stages
        self.count = 0  # of the rounds so far
        self._peers = peers
        self._position = position
        self._timings = timings

    def out(self, call: str, flow: Flow, flags: int = 0) -> Heard:
        """Carry a flow to the shards. It goes no further once some worker is known to be in another call."""
        self.count += 1
        calls = call
        with self._timings.phase("push"):
            for stage in self.stages:
                pieces = flow.cut(stage) if calls == call else [None] * len(stage.partners)
                messages = self._exchange(stage.partners, [[calls, flags, piece] for piece in pieces], stage.senders)
                for other_calls, other_flags, _ in messages:
                    flags |= other_flags
                    if other_calls != calls:
                        calls = _SEPARATOR.join(sorted({*calls.split(_SEPARATOR), *other_calls.split(_SEPARATOR)}))
                if calls == call:
                    flow.merge(stage, [piece for _, _, piece in messages])
        return Heard(calls.split(_SEPARATOR), flags)

    def back(self, flow: Flow) -> None:
        """Carry the shards' answers to the workers. By its end, every shard has done its part."""
        with self._timings.phase("pull"):
            for stage in reversed(self.stages):
                answers = self._exchange(stage.senders, [[answer] for answer in flow.split(stage)], stage.partners)
                flow.join(stage, [answer for (answer,) in answers])

    def _exchange(self, targets: list[int], messages: list[Any], sources: list[int]) -> list[Any]:
        """Send each target its message, and return each source's. This worker is among both."""
        outgoing = dict(zip(targets, messages, strict=True))
        own = outgoing.pop(self._position)
        at = sources.index(self._position)
        incoming = self._peers.exchange(outgoing, sources[:at] + sources[at + 1 :])
        incoming.insert(at, own)
        return incoming
