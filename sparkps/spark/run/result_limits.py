"""How large a model or a store's tables may be, to come back from a job."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from sparkps.errors import LimitError
from sparkps.settings import Settings
from sparkps.spark.cluster.properties import bytes_of
from sparkps.spark_internals import is_connect

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_RESULT_FRACTION = 0.9  # of Spark's limit on a result, for the model. The rest is for its curves and timings.


def model_limit(spark: SparkSession, settings: Settings) -> int:
    """Return the bytes above which a model stays in files.

    Under Spark Connect a collected model is a task's result, so Spark's own limit holds whatever ours is.
    """
    limit = settings.max_model_bytes or _result_limit(spark)
    return min(limit, returnable_bytes(spark)) if is_connect(spark) else limit


def check_returnable(spark: SparkSession, size: int, what: str) -> None:
    """Refuse, before any work, what Spark Connect couldn't hand back afterwards."""
    if is_connect(spark):
        check_within(returnable_bytes(spark), size, what)


def check_within(limit: int, size: int, what: str) -> None:
    """Refuse what is larger than a `limit` from `returnable_bytes`. It needs no session."""
    if size > limit:
        raise LimitError(
            f"{what} would take {size:,} bytes, and under Spark Connect at most {limit:,} can come back from a task; "
            "raise spark.driver.maxResultSize on the server"
        )


def returnable_bytes(spark: SparkSession) -> int:
    """Return the most that may come back as a task's result."""
    return int(_RESULT_FRACTION * _result_limit(spark))


def _result_limit(spark: SparkSession) -> int:
    """Return Spark's limit on the bytes of a job's results. To Spark, 0 and below mean none."""
    size = bytes_of(spark, "spark.driver.maxResultSize", "1g", "b")
    return size if size > 0 else sys.maxsize // 2
