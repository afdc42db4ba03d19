"""Live progress of a run, from what its workers report: a bar in terminals and notebooks, and plain lines in logs."""

import math
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from tqdm import tqdm

from sparkps.errors import PrecisionError
from sparkps.spark_internals import jvm_has_terminal

_BAR_DELAY = 0.3  # seconds; a shorter run shows nothing
_FIRST_LINE = 10.0  # seconds before a log gets a line
_BETWEEN_LINES = 30.0
_RATE_WINDOW = 10.0  # seconds over which rates are taken
_SILENCE = 10.0  # seconds, after which a worker is named


class _Sample(NamedTuple):
    """The workers' reports at one moment. The step is that of the worker with the most still to do."""

    time: float
    done: int
    total: int | None
    loss: float | None
    rows: float | None
    waiting: float | None  # the fraction of the workers' time so far

    @property
    def fraction(self) -> float:
        """How much of the work is done, from 0 to 1."""
        return min(1.0, self.done / self.total) if self.total else 0.0

    def repeats(self, other: "_Sample") -> bool:
        """Say whether the two differ only in what changes with time alone."""
        return (self.done, self.total, self.loss, self.rows) == (other.done, other.total, other.loss, other.rows)


class _SilentWorker(NamedTuple):
    rank: int
    seconds: float


class Progress:
    """A run's progress display. Call it with each status of the run, inside its `with` block.

    It reads `done`, `total`, `loss` and `rows` of each worker's report.
    """

    def __init__(
        self, description: str, enabled: bool, clock: Callable[[], float] = time.monotonic, unprompted: bool = True
    ) -> None:
        """`unprompted` shows the time before the first report too, as that of reading rows."""
        self._description = description
        self._enabled = enabled
        self._clock = clock
        self._unprompted = unprompted
        self._started = clock()
        self._next_line = self._started + _FIRST_LINE
        self._first: _Sample | None = None
        self._recent: deque[_Sample] = deque()
        self._bar_options = _bar_options() if enabled else None
        self._bar: tqdm[Any] | None = None
        self._shown = False
        self._named: set[int] = set()  # workers whose silence has had a line of its own

    def __enter__(self) -> "Progress":
        return self

    def __call__(self, status: dict[str, Any]) -> None:
        """Take a status of the run, and show it if it is time to."""
        if not self._enabled:
            return
        now = self._clock()
        self._record(_read(now, status["reports"]))
        if not (self._recent or self._unprompted):
            return
        silent = self._most_silent(status)
        if silent and silent.rank not in self._named:
            self._named.add(silent.rank)
            self._next_line = now
        if self._is_due(now):
            self._show(self._running_text(now, silent))

    def of_tasks(self, running: int, done: int, total: int) -> None:
        """Show the counts of a query's tasks, which is all that Spark Connect tells of a run under way."""
        now = self._clock()
        if self._enabled and self._is_due(now):
            self._show(f"{running} of {total} tasks running, {done} done, {duration(now - self._started)}")

    def _is_due(self, now: float) -> bool:
        if self._bar_options is not None:
            return now >= self._started + _BAR_DELAY
        if now < self._next_line:
            return False
        self._next_line = now + _BETWEEN_LINES
        return True

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._shown:
            ending = "stopped after" if error else "took"
            # An estimator goes on, and reads them as doubles.
            if error is PrecisionError and not self._recent:
                ending = "checked the rows' precision in"
            took = f"{ending} {duration(self._clock() - self._started)}"
            self._show(self._figures(self._first, took) if self._recent else took)
        if self._bar is not None:
            self._bar.close()

    def _record(self, reading: _Sample | None) -> None:
        """Keep a sample that differs from the last, and drop those that are too old for the rates."""
        recent = self._recent
        if reading is None or (recent and reading.repeats(recent[-1])):
            return
        self._first = self._first or reading
        recent.append(reading)
        while len(recent) > 2 and recent[1].time < reading.time - _RATE_WINDOW:
            recent.popleft()

    def _most_silent(self, status: dict[str, Any]) -> _SilentWorker | None:
        """Return the worker that has been silent for longest, if any has been for too long.

        While all are reading their rows, all are silent, and none is named.
        """
        seconds = status.get("silent", [0.0])
        if max(seconds) < _SILENCE or not (self._recent or status["waiting"]):
            return None
        return _SilentWorker(seconds.index(max(seconds)), max(seconds))

    def _running_text(self, now: float, silent: _SilentWorker | None) -> str:
        """Return the text for a run that is under way."""
        silence = f"worker {silent.rank} silent for {duration(silent.seconds)}" if silent else None
        if not self._recent:
            return f"reading rows, {silence or duration(now - self._started)}"
        since = self._recent[0]
        last = self._recent[-1]
        gained = last.fraction - since.fraction
        left = None
        if gained > 0:
            left = f"{duration((1 - last.fraction) * (last.time - since.time) / gained)} left"
        return self._figures(since, silence or left)

    def _figures(self, since: _Sample | None, timing: str | None) -> str:
        """Return the last reading as text, with the rate of rows since an earlier one."""
        last = self._recent[-1]
        parts = [f"step {last.done}/{last.total}" if last.total else f"step {last.done}"]
        if last.loss is not None:
            parts.append(f"loss {last.loss:.4g}")
        if since and last.rows is not None and since.rows is not None and last.time > since.time:
            rate = (last.rows - since.rows) / (last.time - since.time)
            parts.append(f"{tqdm.format_sizeof(rate)} rows/s")
        if timing:
            parts.append(timing)
        if last.waiting is not None and self._bar_options is None:  # A bar has no room for it.
            parts.append(f"workers waited {last.waiting:.0%} of the time")
        return ", ".join(parts)

    def _show(self, text: str) -> None:
        self._shown = True
        if self._bar_options is None:
            print(f"sparkps: {self._description}: {text}", file=sys.stderr, flush=True)
            return
        fraction = self._recent[-1].fraction if self._recent else 0.0
        if self._bar is None:
            # `unit` is the one field that tqdm shows as it is given. A narrow terminal cuts off only the title.
            layout = "|{bar:16}| {unit}  {desc}"
            self._bar = tqdm(desc=self._description, total=1.0, unit=text, bar_format=layout, **self._bar_options)
        text = text.ljust(len(self._bar.unit))  # so that the bar's end doesn't jitter
        if (self._bar.n, self._bar.unit) != (fraction, text):
            self._bar.n = fraction
            self._bar.unit = text
            self._bar.refresh()


def duration(seconds: float) -> str:
    """Return a text such as "0.3 s", "1 min 30 s" or "1 h 2 min"."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _read(now: float, reports: list[dict[str, Any]]) -> _Sample | None:
    """Return the reading of the workers' reports, or None if none has reported a step."""
    stepping = [report for report in reports if _has(report, "done")]
    if not stepping:
        return None
    bounded = [report for report in stepping if _has(report, "total") and report["total"] > 0]
    if bounded:
        behind = min(bounded, key=lambda report: (report["done"] / report["total"], -report["total"]))
    else:
        behind = min(stepping, key=lambda report: report["done"])
    rows = [report["rows"] for report in reports if _has(report, "rows")]
    return _Sample(
        time=now,
        done=int(behind["done"]),
        total=int(behind["total"]) if bounded else None,
        loss=_mean_loss(reports),
        rows=sum(rows) if rows else None,
        waiting=_waiting_fraction(reports),
    )


def _mean_loss(reports: list[dict[str, Any]]) -> float | None:
    """Return the mean of the reported losses, weighted by the workers' rows."""
    weighted = total_weight = 0.0
    for report in reports:
        if _has(report, "loss"):
            weight = report["rows"] if _has(report, "rows") else 1
            weighted += weight * report["loss"]
            total_weight += weight
    return weighted / total_weight if total_weight else None


def _waiting_fraction(reports: list[dict[str, Any]]) -> float | None:
    timings = [report["nanoseconds"] for report in reports if "nanoseconds" in report]
    spent = sum(sum(phases.values()) for phases in timings)
    waited = sum(phases.get("wait", 0) for phases in timings)
    return waited / spent if spent else None


def _has(report: dict[str, Any], name: str) -> bool:
    """Say whether a report has a finite number under this name."""
    return isinstance(report.get(name), int | float) and math.isfinite(report[name])


def _bar_options() -> dict[str, Any] | None:
    """Return where and how to draw a bar, or None if the output goes to a log."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        # A notebook paints stderr red, and can go back to the start of a line but not up to another.
        return {"file": sys.stdout, "ncols": 110, "position": 0}
    if sys.stderr is not None and sys.stderr.isatty():
        return {"file": sys.stderr, "dynamic_ncols": True}
    if jvm_has_terminal():  # spark-submit gives Python a pipe, and copies it to the JVM's own output.
        return {"file": sys.stderr, "ncols": shutil.get_terminal_size().columns - 1}
    return None
