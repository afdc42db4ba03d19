"""The metrics that `evalMetric` names, over the validation rows of all workers.

Every sum is one of integers, so a figure doesn't depend on how the rows are partitioned.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DataError, require
from sparkps.jit import Array
from sparkps.kernels import elementary, exact_sums
from sparkps.learn import counters
from sparkps.learn.data.targets import DatasetStats

_WEIGHT_UNIT = 2**24  # Weights have a mean of about 1, and are counted in so many parts.
# Curves count rows by their margin's *grade*: the exponent and 11 more bits of its size plus `_LEAST`, as float32.
_LEAST = np.float32(2**-6)
_GRADE_SHIFT = 12
_GRADES = 1 << 15  # of one sign


class Scored(NamedTuple):
    """Some of a worker's validation rows."""

    scores: Array  # (outputs, rows): a classifier's margins, or a regression's predictions
    labels: Array  # positions among the classes, or values in the unit of the predictions
    weights: Array


class Metric(NamedTuple):
    """A way to measure validation rows."""

    measure: Callable[[Worker, Iterable[Scored], int], float]  # a collective; its last argument counts the classes
    task: str  # the estimators that have it, in words
    greater_is_better: bool
    power: int = 0  # of the label's unit, which its figure has


def metric_name(value: str) -> str:
    """Convert the name of a metric, in any letter case."""
    known = {name.lower(): name for name in METRICS}
    name = str(value).lower()
    is_known = name in known or ndcg_depth(name) is not None
    require(is_known, f"it must be one of {', '.join(map(repr, METRICS))}, or such as 'ndcg@10'")
    return known.get(name, name)


def ndcg_depth(name: str) -> int | None:
    """Return the k of "ndcg@k", or None for another name. Plain "ndcg" counts every position."""
    match = re.fullmatch(r"ndcg(?:@([1-9][0-9]{0,8}))?", name)
    return match and int(match[1] or 2**31)


def greater_is_better(name: str) -> bool:
    """Say whether a better model has a greater figure."""
    return name not in METRICS or METRICS[name].greater_is_better


def metric_for(name: str, stats: DatasetStats) -> Metric:
    """Return the metric of this name, unless it doesn't suit the classes, or the lack of them."""
    count = len(stats.classes)
    tasks = [_REGRESSION] if not count else [_CLASSES, _TWO_CLASSES] if count == 2 else [_CLASSES]
    suitable = [known for known, metric in METRICS.items() if metric.task in tasks]
    model = f"a model of {count} classes" if count else "a regression"
    require(name in suitable, f"evalMetric can't be {name!r} for {model}, which has {', '.join(suitable)}")
    return METRICS[name]


def weighted_means(worker: Worker, blocks: Iterable[Scored], terms: Callable[[Scored], list[Any]], count: int) -> Array:
    """Return the weighted mean over all workers' rows of each of the `count` terms that a block gives."""
    sums = np.zeros((count + 1, exact_sums.POWERS), np.int64)
    for block in blocks:
        with np.errstate(over="ignore", invalid="ignore"):
            sums += np.concatenate([exact_sums.binned_sums(block.weights * term) for term in [*terms(block), 1]])
    *totals, weight = map(exact_sums.total, counters.summed(worker, [sums])[0])
    return np.array(totals) / weight


def log_losses(margins: Array, labels: Array) -> Array:
    """Return each row's log loss, given its margins, (outputs, rows), and the position of its class."""
    if len(margins) == 1:
        return elementary.softplus(np.where(labels, -margins[0], margins[0]))
    shifted = margins - margins.max(axis=0)
    totals = sum(elementary.exp(shifted))  # class by class, since numpy's order would depend on the rows' number
    return elementary.log(totals) - shifted[labels.astype(np.int64), np.arange(len(labels))]


def _mean(term: Callable[[Array, Array], Array], worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    return float(weighted_means(worker, blocks, lambda block: [term(block.scores, block.labels)], 1)[0])


def _squared_errors(predictions: Array, labels: Array) -> Array:
    return (predictions[0] - labels) ** 2


def _absolute_errors(predictions: Array, labels: Array) -> Array:
    return np.abs(predictions[0] - labels)


def _rmse(worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    return math.sqrt(_mean(_squared_errors, worker, blocks, classes))


def _r2(worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    held = worker.memory.hold(blocks)
    mean = 0.0
    for _ in range(2):  # Sums are of float32, so a second pass corrects the first.
        mean += weighted_means(worker, held, lambda block, mean=mean: [block.labels - mean], 1)[0]  # type: ignore[misc]

    def squares(block: Scored) -> list[Array]:
        return [_squared_errors(block.scores, block.labels), (block.labels - mean) ** 2]

    error, variance = weighted_means(worker, held, squares, 2)
    held.clear()
    if not variance:
        raise DataError("the validation rows have only one label, so evalMetric has no r2 to measure")
    return float(1 - error / variance)


def _chosen(margins: Array) -> Array:
    return (margins[0] > 0).astype(np.int64) if len(margins) == 1 else margins.argmax(axis=0)


def _hits(margins: Array, labels: Array) -> Array:
    return _chosen(margins) == labels


def _weight_by(worker: Worker, blocks: Iterable[Scored], cells: Callable[[Scored], list[Array]], size: int) -> Array:
    """Return the weight of all workers' rows in each of `size` cells. A row counts once for each array of `cells`."""
    counts = np.zeros(size, np.int64)
    for block in blocks:
        units = np.ceil(block.weights * _WEIGHT_UNIT).astype(np.int64)
        for positions in cells(block):
            counters.add_at(counts, positions.astype(np.int64), units)
    return counters.summed(worker, [counts])[0].astype(np.float64)


def _f1(worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    """Return the mean of the classes' F1 scores, weighted by their rows, as Spark's evaluator does."""

    def cells(block: Scored) -> list[Array]:
        chosen = _chosen(block.scores)
        return [block.labels + classes * (chosen == block.labels), 2 * classes + chosen]

    missed, hit, predicted = _weight_by(worker, blocks, cells, 3 * classes).reshape(3, classes)
    actual = missed + hit
    return math.fsum(actual * 2 * hit / np.maximum(actual + predicted, 1)) / math.fsum(actual)


def _curve(worker: Worker, blocks: Iterable[Scored]) -> tuple[Array, Array]:
    """Return the weights of the negative and of the positive rows at each grade that has any, the greatest first."""

    def cells(block: Scored) -> list[Array]:
        margins = block.scores[0] if len(block.scores) == 1 else block.scores[1] - block.scores[0]
        sizes = np.minimum(np.abs(margins), 1000).astype(np.float32) + _LEAST
        grades = (sizes.view(np.int32) - _LEAST.view(np.int32)) >> _GRADE_SHIFT
        return [2 * np.where(margins < 0, _GRADES + grades, _GRADES - 1 - grades) + block.labels]

    weights = _weight_by(worker, blocks, cells, 4 * _GRADES).reshape(-1, 2)
    if not weights.any(axis=0).all():
        raise DataError("the validation rows have only one class, so evalMetric has no curve to measure")
    negatives, positives = weights[weights.any(axis=1)].T
    return negatives, positives


def _area_under_roc(worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    negatives, positives = _curve(worker, blocks)
    above = np.cumsum(positives) - positives / 2
    return math.fsum(negatives * above) / (math.fsum(negatives) * math.fsum(positives))


def _area_under_pr(worker: Worker, blocks: Iterable[Scored], classes: int) -> float:
    """Return the area by trapezoids, starting at the first point's precision, as Spark's evaluator does."""
    negatives, positives = _curve(worker, blocks)
    precisions = np.cumsum(positives) / np.cumsum(negatives + positives)
    earlier = np.concatenate([precisions[:1], precisions[:-1]])
    return math.fsum(positives * (precisions + earlier) / 2) / math.fsum(positives)


_REGRESSION, _CLASSES, _TWO_CLASSES = "regression", "classes", "two classes"
METRICS = {
    "areaUnderROC": Metric(_area_under_roc, _TWO_CLASSES, True),
    "areaUnderPR": Metric(_area_under_pr, _TWO_CLASSES, True),
    "logLoss": Metric(partial(_mean, log_losses), _CLASSES, False),
    "accuracy": Metric(partial(_mean, _hits), _CLASSES, True),
    "f1": Metric(_f1, _CLASSES, True),
    "rmse": Metric(_rmse, _REGRESSION, False, 1),
    "mse": Metric(partial(_mean, _squared_errors), _REGRESSION, False, 2),
    "r2": Metric(_r2, _REGRESSION, True),
    "mae": Metric(partial(_mean, _absolute_errors), _REGRESSION, False, 1),
}
