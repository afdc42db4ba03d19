"""What a finished run leaves on the driver, for summaries and timelines."""

import time
from typing import Any, NamedTuple

from sparkps.client.assignment import Outcome
from sparkps.jit import Array


class RunRecord(NamedTuple):
    """The record of a finished run. Lists are by rank, unless they say otherwise.

    Times are in nanoseconds, and cover the last generation of the run's workers.
    """

    outcomes: list[Outcome]
    steps: list[int]
    dropped: list[int]  # steps whose pushes came too late, under BSP with backups
    description: str
    opened: int  # by the driver's `perf_counter_ns`, as is `closed`
    closed: int
    joined: list[int]  # since the run opened, by shard 0's clock, as is `finished`
    finished: list[int]
    aggregation: list[int]  # by shard
    aggregation_spans: list[Array]  # by shard: (start, end) rows, since the run opened
    recoveries: int = 0
    resumed_at: int = 0  # the step at which the last generation started
    rows: Any = None  # those that the workers gave, until `store.run` hands them over

    @property
    def shards_in_workers(self) -> bool:
        """Whether each worker held a shard."""
        return self.outcomes[0].shard is not None


def record_of(outcomes: list[Outcome], statuses: list[dict[str, Any]], description: str, opened: int) -> RunRecord:
    """Return the record of a run that has just closed, from its workers' outcomes and its shards' statuses."""
    coordinator = statuses[0]
    in_workers = [
        outcome.shard | {"spans": outcome.shard["spans"] + joined}
        for outcome, joined in zip(outcomes, coordinator["joined"], strict=True)
        if outcome.shard
    ]
    shards = in_workers or statuses
    return RunRecord(
        outcomes,
        description=description,
        opened=opened,
        closed=time.perf_counter_ns(),
        aggregation=[shard["aggregation"] for shard in shards],
        aggregation_spans=[shard["spans"] for shard in shards],
        steps=coordinator["steps"],
        dropped=coordinator["dropped"],
        joined=coordinator["joined"],
        finished=coordinator["finished"],
    )
