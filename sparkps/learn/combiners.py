"""Functions for `worker.combine` by which worker 0 does something for all."""

from typing import Any

from sparkps.store.collectives import ByRank


def to_first_worker(memory: dict[str, Any], parts: list[Any]) -> ByRank:
    """Give worker 0 all workers' parts, and the others None."""
    return ByRank([parts] + [None] * (len(parts) - 1))


def from_first_worker(memory: dict[str, Any], parts: list[Any]) -> Any:
    """Give all workers the part of worker 0."""
    return parts[0]
