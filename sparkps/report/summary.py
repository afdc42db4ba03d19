"""What a fit did, and where its time went."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sparkps.errors import require
from sparkps.io.credentials import without_credentials
from sparkps.report import html, timeline
from sparkps.report.breakdown import BYTES, OUTER_PHASES, Breakdown, plural, seconds
from sparkps.report.metrics import Metrics
from sparkps.report.run_record import RunRecord
from sparkps.report.stragglers import find_skew, find_straggler

if TYPE_CHECKING:
    import pandas as pd

_LISTED_WORKERS = 6  # This many fit side by side in text.
_SLIGHT = 0.005  # of the wall time; a shorter phase around the steps isn't listed


class TrainingSummary:
    """The record of a fit: its loss, where each worker's time went, and whether one held the others back.

    It is `model.summary`, or `result.summary` for `ps.train`. Print it, display it in a notebook, or take it
    apart.

    Attributes:
        history: The `"loss"` of each epoch or round, and the `"validation loss"` where there was validation.
            An estimator's `evalMetric` takes the place of that, as in `"validation areaUnderROC"`.
        bestIteration: The round, from 1, at which an estimator's validation rows were best. Otherwise None.
        numWorkers: How many workers ran.
        numShards: How many shards held the tables.
        shardsInWorkers: Whether those were in the workers, as with `placement="workers"`.
        counts: Bytes, steps and dropped pushes summed over the workers, and the greatest staleness.
        metrics: The times, in nanoseconds, and the counts, as a `ps.Metrics`. Its `names()` lists them.
        straggler: The rank of a worker that was slow for its rows, or None.
        skewed: The rank of a worker that had too many rows, or None.
        findings: A sentence on the straggler and one on the skew, where there is one.
        recoveries: How often the run restarted after a loss.
        resumedAt: The step at which its last workers started. The figures are from that step on.

    Examples:
        >>> import sparkps as ps
        >>> def gradient(params, features, labels):
        ...     error = params["w"] * features - labels
        ...     return (error**2).mean(), {"w": 2 * (error * features).mean()}
        >>> summary = ps.train(([1.0, 2.0], [3.0, 6.0]), {"w": 0.0}, gradient, epochs=3).summary
        >>> summary.totalIterations
        3
        >>> summary.toPandas()["rows"].tolist()
        [6]
    """

    def __init__(self, history: dict[str, list[float]], times: Breakdown, shards_in_workers: bool = False) -> None:
        self.history = history
        self.bestIteration: int | None = None
        self._times = times
        self.numWorkers = len(times.workers)
        self.numShards = len(times.aggregation)
        self.shardsInWorkers = shards_in_workers
        self.recoveries = times.recoveries
        self.resumedAt = times.resumed_at
        self.metrics = _metrics_of(times)
        self.counts = times.counts()
        straggler = find_straggler(times.workers)
        skew = find_skew(times.workers)
        self.straggler = straggler.rank if straggler else None
        self.skewed = skew.rank if skew else None
        self.findings = [finding.text for finding in (straggler, skew) if finding]

    @property
    def objectiveHistory(self) -> list[float]:
        """The training loss of each epoch or round."""
        return self.history.get("loss", [])

    @property
    def totalIterations(self) -> int:
        """The number of epochs or rounds that ran."""
        return max(map(len, self.history.values()), default=0)

    def __repr__(self) -> str:
        times = self._times
        curves = [
            f"{name}: {values[0]:.4g} at first, {values[-1]:.4g} after {plural(len(values), 'iteration')}"
            for name, values in self.history.items()
            if len(values)
        ]
        facts = [f"{name}: {text}" for name, text in times.facts().items()]
        blocks = [[f"{times.title}: {times.heading()}", *curves], _phase_table(times), facts, self.findings]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _repr_html_(self) -> str:
        marked = {rank for rank in (self.straggler, self.skewed) if rank is not None}
        return html.render(self._times, self.history, self.findings, marked)

    def toPandas(self, table: str = "workers") -> pd.DataFrame:
        """Return the figures as a pandas DataFrame. Times are in seconds.

        Args:
            table: What a row stands for. `"workers"` gives each worker's phases, busy time, steps, bytes,
                dropped pushes, staleness and rows. `"shards"` gives each shard's aggregation time, and
                `"history"` each iteration's losses.
        """
        import pandas as pd

        tables = ("workers", "shards", "history")
        require(table in tables, f"table must be one of {', '.join(tables)}, not {table!r}")
        if table == "history":
            curves = {
                name: pd.Series(values, range(1, len(values) + 1), float) for name, values in self.history.items()
            }
            return pd.DataFrame(curves).rename_axis("iteration")
        if table == "shards":
            return pd.DataFrame({"aggregation": _in_seconds(self._times.aggregation)}).rename_axis("shard")
        phases = {name: _in_seconds(values) for name, values in _phases_by_worker(self._times).items()}
        figures = _figures_by_worker(self._times)
        figures["busy"] = _in_seconds(figures["busy"])
        rows = pd.array([worker.rows for worker in self._times.workers], "Int64")
        return pd.DataFrame({**phases, **figures, "rows": rows}).rename_axis("worker")

    def saveTimeline(self, path: str | os.PathLike[str]) -> None:
        """Write the fit's timeline as a JSON file in the Trace Event format, which Perfetto opens.

        It has a track for the driver, for each worker and for each shard.

        Args:
            path: A file on the driver's own disk, in a folder that exists.
        """
        require(isinstance(path, str | os.PathLike), f"saveTimeline takes a file's path, not {path!r}")
        require(Path(path).parent.is_dir(), f"can't write {without_credentials(path)!r}: the driver has no such folder")
        Path(path).write_text(json.dumps(timeline.trace(self._times), separators=(",", ":")))


def summarize(history: dict[str, list[float]], record: RunRecord, wall_ns: int) -> TrainingSummary:
    """Return the summary of a fit that has just ended. `wall_ns` is its whole length."""
    return TrainingSummary(history, Breakdown.of(record, wall_ns), record.shards_in_workers)


def _in_seconds(nanoseconds: Sequence[float]) -> list[float]:
    return [value / 1e9 for value in nanoseconds]


def _phases_by_worker(times: Breakdown) -> dict[str, list[int]]:
    """Return each phase's times. A user's phase that has the name of another figure gets " (phase)" after it."""
    taken = {"fit", "rows", "shard aggregation", *_figures_by_worker(times)}
    phases = {}
    for name in times.phases():
        is_ambiguous = name in taken or not name or " by " in name
        phases[f"{name} (phase)" if is_ambiguous else name] = times.by_worker(name)
    return phases


def _figures_by_worker(times: Breakdown) -> dict[str, list[float]]:
    """Return each worker's figures other than its phases."""
    workers = times.workers
    figures: dict[str, list[float]] = {"busy": [worker.busy for worker in workers]}
    for name in ("steps", *BYTES, "dropped pushes", "greatest staleness"):
        figures[name] = [worker.counts[name] for worker in workers]
    figures["mean staleness"] = [worker.counts["staleness"] / max(1, worker.counts["steps"]) for worker in workers]
    return figures


def _metrics_of(times: Breakdown) -> Metrics:
    """Return all figures as metrics.

    Only times are listed, the longest first, since a summary has one unit.
    """
    metrics = Metrics(digits=3)
    workers = len(times.workers)
    phases = _phases_by_worker(times)
    metrics.local("fit", times.wall)
    for name, values in sorted(phases.items(), key=lambda item: -sum(item[1])):
        slight = name in OUTER_PHASES and sum(values) / workers < _SLIGHT * times.wall
        metrics.aggregate(name, sum(values), workers, listed=not slight)
    metrics.aggregate("shard aggregation", sum(times.aggregation), len(times.aggregation))
    for name, count in times.counts().items():
        metrics.aggregate(name, count, listed=False)
    metrics.aggregate("mean staleness", times.mean_staleness(), listed=False)
    by_worker: dict[str, Sequence[float]] = {**phases, **_figures_by_worker(times)}
    for name, figures in by_worker.items():
        listed = name == "busy" and 1 < workers <= _LISTED_WORKERS
        metrics.distributed(f"{name} by worker", figures, listed=listed)
    metrics.distributed("aggregation by shard", times.aggregation, listed=False)
    return metrics


def _phase_table(times: Breakdown) -> list[str]:
    """Return the lines of a table with a row for each phase."""
    lists_workers = len(times.workers) <= _LISTED_WORKERS
    if lists_workers:
        headings = [f"worker {rank}" for rank in range(len(times.workers))]
    else:
        headings = ["least", "greatest", "on worker"]
    rows = [["seconds", "mean", "share", *headings]]
    for name in times.phases():
        values = times.by_worker(name)
        mean = times.mean(name)
        if lists_workers:
            details = [seconds(value) for value in values]
        else:
            details = [seconds(min(values)), seconds(max(values)), str(values.index(max(values)))]
        rows.append([name, seconds(mean), f"{mean / times.wall:.0%}", *details])
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]
