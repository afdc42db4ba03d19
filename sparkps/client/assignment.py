"""What a worker is told when it starts, and what it hands back when it ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sparkps.client.inputs import Digest
from sparkps.client.output import OutputPlan
from sparkps.client.replay import StartMode
from sparkps.client.timings import Spans
from sparkps.io.directory import Directory
from sparkps.net.link import Address
from sparkps.store.shard import Shard


class Assignment(NamedTuple):
    """What all workers of one generation of a run, or of one `map_partitions`, are told."""

    address: Address
    local: Sequence[Shard]  # the shards, if they are in the workers' process
    job: str  # the name of the generation, or of the `map_partitions`
    serial: int  # counts the store's jobs, so that each rounds differently, yet the same when the program runs again
    in_spark: bool = False  # whether each worker is a task, in a process of its own
    marker: tuple[Directory, str] | None = None  # a file that every worker must see
    own_process: bool = False  # as `in_spark`, but also under Spark Connect, where the driver's part is a task's
    digest: Digest | None = None  # for an input that may change between reads
    ordered: bool = False  # whether the order of the rows is part of their digest
    run_id: str = ""  # the run id, which is the same for all generations of a run's workers
    rewinds: int = 0  # how often the run's tables have gone back to an earlier state
    start_mode: StartMode = StartMode.REPLAY
    output: OutputPlan | None = None  # if the function gives rows


class Outcome(NamedTuple):
    """What a worker that has finished hands back."""

    result: Any  # of its function
    nanoseconds: dict[str, int]  # by phase
    counts: dict[str, int]  # of steps and bytes
    report: dict[str, Any]  # the last one
    spans: Spans | None  # its timeline, in a run
    added: dict[str, Any] | None = None  # to metrics, in `map_partitions`
    shard: dict[str, Any] | None = None  # the "aggregation" and the "spans" of its shard, if it holds one
