"""Timing estimators beside each other, and beside Spark's bare cost of handing their rows to Python."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from results import Entry
from sklearn.metrics import log_loss, roc_auc_score

from sparkps.ml.estimator import StoreEstimator
from sparkps.spark.data import frame_columns

READING = "reading alone"
NOTHING = "a do-nothing Arrow UDF"
_EXCHANGES = ["push", "wait", "pull", "snapshot"]  # phases; the shards' summing and updating is in "push"
_LONG = 60.0  # seconds, above which one run is enough


def take_turns(calls: dict[str, Callable[[], Any]], repeats: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each call's median seconds and its last result. Turns spread a machine's drift over all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    results = {}
    for _ in range(repeats):
        for name, call in calls.items():
            if max(seconds[name], default=0) < _LONG:
                started = time.perf_counter()
                results[name] = call()
                seconds[name].append(time.perf_counter() - started)
    for name, times in seconds.items():
        print(f"{name}: {min(times):.3g} to {max(times):.3g} s in {len(times)} runs", flush=True)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


class Fit:
    """A call of `fit`. For our estimators, it keeps the share of each fit that its exchanges take."""

    def __init__(self, estimator: Any, rows: DataFrame) -> None:
        self._fit = partial(estimator.fit, rows)
        self._is_ours = isinstance(estimator, StoreEstimator)
        self._shares: list[float] = []

    def __call__(self) -> Any:
        model = self._fit()
        if self._is_ours:
            seconds = model.summary.toPandas().reindex(columns=_EXCHANGES).sum(axis=1).mean()
            self._shares.append(seconds * 1e9 / model.summary.metrics.get("fit")[0])
        return model

    def exchanges(self, most: float) -> str:
        """Return a note on the median share, whose target is `most`."""
        share = statistics.median(self._shares)
        return f"exchanges take {share:.0%} (at most {most:.0%}: {'met' if share <= most else '**missed**'})"


def warm_fit(estimator: Any, rows: DataFrame) -> Fit:
    """Return the whole `fit`, after a fit of one round has warmed up the JVM, the Python workers and the kernels."""
    rounds = "n_estimators" if estimator.hasParam("n_estimators") else "maxIter"
    estimator.fit(rows, {estimator.getParam(rounds): 1})
    return Fit(estimator, rows)


def warm_read(estimator: Any, rows: DataFrame) -> Callable[[], Any]:
    """Return a job that hands Python the very columns that one of our estimators reads, and does nothing with them."""

    def drain(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([[sum(batch.num_rows for batch in batches)]], ["rows"])

    columns = estimator._plan(rows)[0]
    return _warm(lambda: columns.mapInArrow(drain, "rows long").collect())


def warm_transform(model: Any, rows: DataFrame, outputs: tuple = ("prediction", "probability")) -> Callable[[], None]:
    """A sample warms it up, since MLlib takes minutes to score a wide model's rows."""
    _compute(model.transform(rows.sample(0.05, 0)).select(*outputs))
    return lambda: _compute(model.transform(rows).select(*outputs))


def warm_nothing(rows: DataFrame) -> Callable[[], None]:
    """The vectors are unwrapped as sparkps does it. Passed whole, they would take several times as long."""

    def zeros(*arrays):
        return pa.array(np.zeros(len(arrays[0])))

    def run() -> None:
        _compute(rows.select(F.arrow_udf(zeros, "double")(*frame_columns.vector(rows.schema["features"]).values())))

    return _warm(run)


def limit(name: str, seconds: dict[str, float], target: float | None = None) -> Entry:
    return Entry(name, seconds[name], "the limit", target, is_peer=False)


def quality(model: Any, test: DataFrame) -> str:
    scored = model.transform(test).select("label", vector_to_array("probability")[1].alias("p")).toPandas()
    return scores(scored.label, scored.p)


def scores(labels: Any, chances: Any) -> str:
    return f"AUC {roc_auc_score(labels, chances):.4f}, log loss {log_loss(labels, chances):.4f}"


def _compute(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def _warm(call: Callable[[], Any]) -> Callable[[], Any]:
    call()
    return call
