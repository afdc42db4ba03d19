"""Named metrics for any PySpark job, in three kinds: local, aggregate and distributed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from sparkps.errors import ArgumentError, require, require_count, require_positive
from sparkps.report.accumulators import Accumulator, ListAccumulator, SumAccumulator, finite_number, in_task
from sparkps.spark_internals import is_connect

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

_KINDS = ("local", "aggregate", "distributed")
_HEADING = "========== Metrics Summary =========="


class _Metric(NamedTuple):
    kind: str
    accumulator: Accumulator
    parallel: int
    listed: bool


class Metrics:
    """Named counters, timers and lists for any PySpark job. A retried partition counts once in its job.

    Declare each metric on the driver, then use this object in any task. Declaring a name again resets it.

    - A `local` metric is a sum, to which only the driver's threads add.
    - An `aggregate` metric is a sum, to which tasks add too.
    - A `distributed` metric is a list of all that was added.

    Args:
        spark: A SparkSession or a SparkContext. Without one, all three kinds live in this process, for its
            threads. Under Spark Connect, only the functions of `store.run` and `ps.train` can add to them in tasks.
        digits: The decimals to which `summary` rounds. By default it doesn't round.

    Examples:
        >>> import sparkps as ps
        >>> metrics = ps.Metrics()  # ps.Metrics(spark), for tasks to add to it
        >>> metrics.aggregate("rows")
        >>> metrics.add("rows", 100)
        >>> metrics.add("rows", 20)
        >>> metrics.get("rows")
        (120.0, 1)
    """

    def __init__(self, spark: SparkSession | SparkContext | None = None, *, digits: int | None = None) -> None:
        self._remote = is_connect(spark)
        self._context: Any = None if self._remote else getattr(spark, "sparkContext", spark)
        usable = self._context is None or hasattr(self._context, "accumulator")
        require(usable, f"spark must be a SparkSession or a SparkContext, not {spark!r}")
        if digits is not None:
            require_count("digits", digits, 0)
        self._digits = digits
        self._pickled = False
        self._metrics: dict[str, _Metric] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_context": None, "_pickled": True}

    def __repr__(self) -> str:
        return f"Metrics({self.names()})"

    def local(self, name: str, value: float = 0.0, parallel: int = 1, *, listed: bool = True) -> None:
        """Declare a thread-safe number on the driver.

        Args:
            name: The metric's name.
            value: What it starts at.
            parallel: What `summary` divides it by, such as the number of threads that add to it.
            listed: Whether `summary` shows it.
        """
        self._declare("local", name, [value], parallel, listed)

    def aggregate(self, name: str, value: float = 0.0, parallel: int = 1, *, listed: bool = True) -> None:
        """Declare a sum over tasks.

        Args:
            name: The metric's name.
            value: What it starts at.
            parallel: What `summary` divides it by, such as the number of tasks that add to it.
            listed: Whether `summary` shows it.
        """
        self._declare("aggregate", name, [value], parallel, listed)

    def distributed(self, name: str, values: Iterable[float] = (), *, listed: bool = True) -> None:
        """Declare a list that keeps every value that tasks add: stage by stage, and within a stage by partition.

        Args:
            name: The metric's name.
            values: What it starts with.
            listed: Whether `summary` shows it.
        """
        require(isinstance(values, Iterable), f"values must be a list of numbers, not {values!r}")
        self._declare("distributed", name, values, 1, listed)

    def add(self, name: str, value: float) -> None:
        """Add to a metric's sum, or append to its list.

        Args:
            name: A declared metric. A task can't add to a local one.
            value: A finite number.
        """
        self._writable(name).add(value)

    @contextlib.contextmanager
    def timer(self, name: str) -> Iterator[None]:
        """Add the nanoseconds that a `with` block takes to the metric `name`, even if the block raises."""
        accumulator = self._writable(name)
        started = time.perf_counter_ns()
        try:
            yield
        finally:
            accumulator.add(time.perf_counter_ns() - started)

    def get(self, name: str) -> tuple[float, int]:
        """Return the undivided total of a local or aggregate metric, and its `parallel`.

        Call it on the driver.
        """
        metric = self._find(name)
        require(metric.kind != "distributed", f"metric {name!r} is distributed: read it with values()")
        return metric.accumulator.value, metric.parallel

    def values(self, name: str, drop_last: int = 0) -> list[float]:
        """Return the values of a distributed metric. Call it on the driver.

        Args:
            name: A distributed metric.
            drop_last: How many values to leave out at the end.
        """
        metric = self._find(name)
        require(metric.kind == "distributed", f"metric {name!r} is {metric.kind}: read it with get()")
        require_count("drop_last", drop_last, 0)
        values: list[float] = metric.accumulator.value
        return values[: max(0, len(values) - drop_last)]

    def names(self) -> list[str]:
        """Return the local, aggregate, then distributed metrics' names, each kind in the order declared."""
        return sorted(self._metrics, key=lambda name: _KINDS.index(self._metrics[name].kind))

    def accumulator(self, name: str) -> Accumulator:
        """Return the accumulator behind a metric, which has `add`, `merge`, `reset`, `copy`, `is_zero` and `value`."""
        return self._writable(name)

    def summary(self, unit: str = "s", scale: float = 1e9) -> str:
        """Return a text with a line for each listed metric. The defaults show nanoseconds as seconds.

        Args:
            unit: What is written after each line's figures.
            scale: What every figure is divided by.
        """
        require_positive("scale", scale)
        lines = [_HEADING]
        for name in self.names():
            kind, accumulator, parallel, listed = self._metrics[name]
            if listed:
                values = accumulator.value if kind == "distributed" else [accumulator.value / parallel]
                figures = [self._figure(value / scale) for value in values]
                lines.append(" ".join([name, ":", *figures, str(unit)]))
        return "\n".join([*lines, "=" * len(_HEADING)])

    def _figure(self, value: float) -> str:
        return str(value if self._digits is None else round(value, self._digits))

    def _declare(self, kind: str, name: str, values: Iterable[float], parallel: int, listed: bool) -> None:
        require(isinstance(name, str) and name, f"a metric's name must be text, not {name!r}")
        require(not (self._pickled and in_task()), f"declare metric {name!r} on the driver, before the job starts")
        require_count("parallel", parallel)
        numbers = [finite_number(value) for value in values]
        if name in self._metrics:
            earlier = self._metrics[name].kind
            accumulator = self._metrics[name].accumulator
            require(earlier == kind, f"metric {name!r} is {earlier}, and can't be declared again as {kind}")
            accumulator.reset()  # Functions that Spark has pickled already go on adding to this accumulator.
        elif kind == "distributed":
            accumulator = ListAccumulator(self._context, self._remote)
        else:
            accumulator = SumAccumulator() if kind == "local" else SumAccumulator(self._context, self._remote)
        for number in numbers:
            accumulator.add(number)
        self._metrics[name] = _Metric(kind, accumulator, int(parallel), listed)

    def _find(self, name: str) -> _Metric:
        if not isinstance(name, str) or name not in self._metrics:
            raise ArgumentError(f"there is no metric {name!r}; those declared are {self.names()}")
        return self._metrics[name]

    def _writable(self, name: str) -> Accumulator:
        metric = self._find(name)
        if metric.kind == "local" and self._pickled and in_task():
            raise ArgumentError(f"metric {name!r} is local to the driver; for tasks to add to it, make it aggregate")
        return metric.accumulator
