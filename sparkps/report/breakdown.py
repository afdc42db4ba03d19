"""Where a fit's time went, by worker and phase.

    driver | task start | meet | load, compute, encode, push, wait, pull, ... | task end | driver
           ^ opened     ^ joined                                     finished ^          ^ closed

The driver times its own part, shard 0 the tasks' starts, and each worker what lies between joining and
finishing. Only lengths of time are compared, never readings of two machines' clocks.
"""

import time
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sparkps.client.timings import Spans
from sparkps.jit import Array
from sparkps.report.run_record import RunRecord

STEP_PHASES = ("load", "compute", "encode", "push", "wait", "pull")
OUTER_PHASES = ("driver", "task start", "meet", "task end")
BYTES = ("bytes before the codec", "bytes after the codec", "bytes sent", "bytes received")


class WorkerTimes(NamedTuple):
    """One worker's times and counts in a run."""

    phases: Counter[str]  # nanoseconds
    counts: Counter[str]
    rows: int | None  # processed, in all epochs together, if the worker reported them
    joined: int  # nanoseconds since the run opened, as is `finished`
    finished: int
    spans: Spans

    @property
    def working(self) -> dict[str, int]:
        """The phases in which the worker neither waited for others nor was being scheduled."""
        return {name: spent for name, spent in self.phases.items() if name not in (*OUTER_PHASES, "wait")}

    @property
    def busy(self) -> int:
        """The nanoseconds in the `working` phases."""
        return sum(self.working.values())


@dataclass(frozen=True)
class Breakdown:
    """The times of one fit, all in nanoseconds. `opened` and `closed` count from the start of the fit."""

    title: str
    wall: int
    opened: int
    closed: int
    workers: list[WorkerTimes]
    aggregation: list[int]  # by shard
    aggregation_spans: list[Array]  # by shard: (start, end) rows, since the run opened
    recoveries: int = 0
    resumed_at: int = 0

    @classmethod
    def of(cls, record: RunRecord, wall: int) -> "Breakdown":
        """Return the breakdown of a fit that has just ended.

        `wall` is its length, of which the run was a part.
        """
        length = record.closed - record.opened
        driver = max(0, wall - length)
        since_closed = time.perf_counter_ns() - record.closed
        opened = max(0, driver - since_closed)
        return cls(
            title=record.description.removeprefix("sparkps: "),
            wall=wall,
            opened=opened,
            closed=opened + length,
            workers=[_worker_times(record, rank, driver) for rank in range(len(record.outcomes))],
            aggregation=record.aggregation,
            aggregation_spans=record.aggregation_spans,
            recoveries=record.recoveries,
            resumed_at=record.resumed_at,
        )

    def phases(self) -> list[str]:
        """Return every phase's name, roughly in the order of a fit."""
        named = dict.fromkeys(name for worker in self.workers for name in worker.phases)
        own = [name for name in named if name not in STEP_PHASES + OUTER_PHASES]
        *before_steps, task_end = OUTER_PHASES
        load, *after_load = STEP_PHASES
        return [*before_steps, load, *own, *after_load, task_end]

    def by_worker(self, phase: str) -> list[int]:
        """Return each worker's time in a phase."""
        return [worker.phases[phase] for worker in self.workers]

    def mean(self, phase: str) -> float:
        """Return the workers' mean time in a phase."""
        return sum(self.by_worker(phase)) / len(self.workers)

    def counts(self) -> dict[str, int]:
        """Return the bytes, steps and dropped pushes of all workers together, and the greatest staleness."""
        summed = (*BYTES, "bytes spilled", "steps", "dropped pushes")
        totals = {name: sum(worker.counts[name] for worker in self.workers) for name in summed}
        totals["greatest staleness"] = max(worker.counts["greatest staleness"] for worker in self.workers)
        return totals

    def mean_staleness(self) -> float:
        """Return the mean over all workers' steps."""
        return sum(worker.counts["staleness"] for worker in self.workers) / max(1, self.counts()["steps"])

    def heading(self) -> str:
        """Return a text such as "1.500 s on 4 workers and 1 shard"."""
        where = f"{plural(len(self.workers), 'worker')} and {plural(len(self.aggregation), 'shard')}"
        return f"{seconds(self.wall)} s on {where}"

    def facts(self) -> dict[str, str]:
        """Return, as text, what isn't a worker's phase."""
        counts = self.counts()
        before, after, sent, received = (_size(counts[name]) for name in BYTES)
        aggregation = f"{seconds(sum(self.aggregation) / len(self.aggregation))} s"
        if len(self.aggregation) > 1:
            aggregation += f" a shard, {seconds(max(self.aggregation))} s on the busiest"
        facts = {
            "shard aggregation": aggregation,
            "pushed": f"{before} before the codec, {after} after",
            "on sockets": f"{sent} sent, {received} received",
            "staleness": f"mean {self.mean_staleness():.2f}, greatest {counts['greatest staleness']}",
            "dropped pushes": f"{counts['dropped pushes']:,}",
        }
        if counts["bytes spilled"]:
            facts["spilled"] = f"{_size(counts['bytes spilled'])} of rows, beyond spark.sparkps.workerMemory"
        if self.recoveries or self.resumed_at:
            facts["recoveries"] = f"{self.recoveries}; the figures are from step {self.resumed_at:,} on"
        return facts


def _worker_times(record: RunRecord, rank: int, driver: int) -> WorkerTimes:
    """Return a worker's own times, with the phases around them.

    `driver` is the fit's time outside the run.
    """
    outcome = record.outcomes[rank]
    joined = record.joined[rank]
    finished = record.finished[rank]
    task_end = max(0, record.closed - record.opened - finished)
    phases = Counter(outcome.nanoseconds)
    phases.update({"driver": driver, "task start": joined, "task end": task_end})
    counts = Counter({**outcome.counts, "dropped pushes": record.dropped[rank]})
    reported = outcome.report.get("rows")  # A user's function may report anything.
    rows = int(reported) if isinstance(reported, int | float) and 0 <= reported < 2**63 else None
    assert outcome.spans is not None
    return WorkerTimes(phases, counts, rows, joined, finished, outcome.spans)


def seconds(nanoseconds: float) -> str:
    """Return a time as text, in seconds with three decimals."""
    return f"{nanoseconds / 1e9:.3f}"


def plural(count: int, noun: str) -> str:
    """Return a text such as "1 worker" or "1,200 workers"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _size(count: int) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
