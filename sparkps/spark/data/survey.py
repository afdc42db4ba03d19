"""How large a fit's rows are, and how evenly their partitions hold them.

Spark's own estimate may be a hundred times off either way, so the rows are counted, and a few of them are measured.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sparkps import spark_internals
from sparkps.spark.cluster.cancellation import cancellable
from sparkps.spark.cluster.failures import error_for, message_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MEASURED_ROWS = 256
_BYTES_A_VALUE = 8  # of any type but text, so that a fit's size follows its number of values
_UNEVEN = 1.5  # times an even part of the rows
_SLIGHT_BYTES = 4 << 20  # beyond that part, which aren't worth a shuffle


class Survey:
    """A frame of a fit's columns. Each fact about it is found when it is first needed, mostly by a short job.

    Attributes:
        rows: The frame. Once it has been counted, it keeps the shuffles that the count has run.
    """

    def __init__(self, rows: DataFrame) -> None:
        self.rows = rows
        self._counts: list[float] | None = None
        self._width: float | None = None
        self._is_fixed = False

    @property
    def counts(self) -> list[float]:
        """Each partition's rows, up to the last one that has any. Those that the plan shows are rough."""
        if self._counts is None:
            self._counts = spark_internals.known_row_counts(self.rows) or self._count()
        return self._counts

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return round(sum(self.counts))

    @property
    def width(self) -> float:
        """The mean bytes of a row."""
        if self._width is None:
            self._width = self._measure()
        return self._width

    def bytes(self, enough: float = math.inf) -> float:
        """Return the size of all rows, or any lower bound of it that is `enough`."""
        least = self.row_count * _BYTES_A_VALUE * len(self.rows.columns)
        return least if least >= enough or not least else max(least, self.row_count * self.width)

    def is_uneven(self, workers: int) -> bool:
        """Say whether some worker might get far more than its part, if each took whole partitions."""
        partitions = spark_internals.known_partitions(self.rows)
        if workers == 1 or partitions is None or partitions < workers:
            return False
        even = self.row_count / workers
        most = sum(sorted(self.counts, reverse=True)[: math.ceil(partitions / workers)])
        return most > _UNEVEN * even and (most - even) * self.width > _SLIGHT_BYTES

    def _count(self) -> list[float]:
        from pyspark.sql import functions as F

        with self._running():
            found = dict(map(tuple, self.rows.groupBy(F.spark_partition_id()).count().collect()))
        return [found.get(partition, 0) for partition in range(max(found, default=-1) + 1)]

    def _measure(self) -> float:
        """Return the mean width of the first rows. Columns of one size need no job."""
        widths = [width_of(f"c{index}", field.dataType) for index, field in enumerate(self.rows.schema)]
        fixed = _BYTES_A_VALUE * widths.count(None)
        if not any(widths):
            return fixed
        with self._running():
            named = self.rows.toDF(*(f"c{index}" for index in range(len(widths))))
            terms = ", ".join(f"bigint(coalesce({width}, 0))" for width in widths if width)
            found = named.selectExpr(f"aggregate(array({terms}), 0L, (sum, x) -> sum + x)").take(_MEASURED_ROWS)
        return fixed + float(sum(row[0] for row in found)) / max(1, len(found))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Around a job, keep any shuffles for the later ones, and raise a failure as a worker's would be raised."""
        from py4j.protocol import Py4JJavaError
        from pyspark.errors import PySparkException

        try:
            with cancellable(self.rows.sparkSession):
                if not (self._is_fixed or spark_internals.is_connect(self.rows)):
                    self._is_fixed = True
                    if spark_internals.known_partitions(self.rows) is None or not spark_internals.is_stored(self.rows):
                        self.rows = spark_internals.frame_over_own_rdd(self.rows)
                yield
        except (PySparkException, Py4JJavaError) as error:
            raise error_for("reading the rows", message_of(error).partition("\nJVM stacktrace:")[0]) from error


def width_of(value: str, kind: Any) -> str | None:
    """Return an expression for the bytes of a value of this type, or None if they are those of any number."""
    name = kind.typeName()
    if name in ("string", "binary"):
        return f"{_BYTES_A_VALUE} + octet_length({value})"
    if name != "array":
        return None
    element = f"{value}x"
    if inner := width_of(element, kind.elementType):
        return f"aggregate({value}, 0L, (sum, {element}) -> sum + coalesce({inner}, 0))"
    return f"{_BYTES_A_VALUE}L * greatest(size({value}), 0)"
