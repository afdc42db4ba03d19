"""Who exchanges with whom. No I/O.

Each worker has a *position*, which is also the number of its shard. A *stage* divides a run of positions into up to
`RADIX` groups. A worker sends one partner in each group what is bound for that group's shards, and the next stage
divides its own group. So every value reaches its shard by one path, and answers come back along it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

RADIX = 4


class Stage(NamedTuple):
    """One stage, as one worker sees it. Lists of positions include its own."""

    depth: int  # the stage's number, from 0
    bounds: list[int]  # where each group starts, and where the last one ends
    own: int  # the index of this worker's group
    partners: list[int]  # the position in each group that this worker sends to
    senders: list[int]  # the positions that send to this worker, in ascending order
    is_last: bool  # whether this worker is alone in its group, so that what reaches it is for its shard


def stages_of(position: int, size: int) -> list[Stage]:
    """Return the stages of one of `size` workers. A lone worker has one stage, with itself."""
    stages: list[Stage] = []
    first = 0
    stop = size
    while not stages or stop - first > 1:
        bounds = _bounds(first, stop)
        groups = [range(start, end) for start, end in pairwise(bounds)]
        own = next(index for index, group in enumerate(groups) if position in group)
        first, stop = bounds[own : own + 2]
        offset = position - first
        partners = [group[offset % len(group)] for group in groups]
        senders = [sender for group in groups for sender in group[offset :: stop - first]]
        stages.append(Stage(len(stages), bounds, own, partners, senders, stop - first == 1))
    return stages


def peers_of(stages: Sequence[Stage], position: int) -> list[int]:
    """Return the other positions that a worker exchanges with."""
    return sorted({peer for stage in stages for peer in (*stage.partners, *stage.senders)} - {position})


def ranks_by_host(hosts: Sequence[str]) -> list[int]:
    """Return the rank for each position, such that the early stages, which move the most, stay within hosts."""
    ranks = sorted(range(len(hosts)), key=hosts.__getitem__)
    positions = _partners_together(0, len(hosts))
    return [rank for _, rank in sorted(zip(positions, ranks, strict=True))]


def _bounds(first: int, stop: int) -> list[int]:
    groups = min(RADIX, stop - first)
    return [first + (stop - first) * index // groups for index in range(groups + 1)]


def _partners_together(first: int, stop: int) -> list[int]:
    """Return the positions in an order in which the partners of the first stage are adjacent, then of the second."""
    if stop - first == 1:
        return [first]
    groups = [range(start, end) for start, end in pairwise(_bounds(first, stop))]
    offsets = _partners_together(0, max(map(len, groups)))
    return [group[offset] for offset in offsets for group in groups if offset < len(group)]
