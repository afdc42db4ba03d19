"""Measuring an iteration's model on the validation rows, as it would score them."""

from collections.abc import Iterator

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn import metrics
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.targets import Targets
from sparkps.learn.glm import products
from sparkps.learn.glm.families import Family
from sparkps.learn.linear.entries import keyed_rows
from sparkps.learn.linear.reading import HeldOut
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.metrics import Metric, Scored


class ValidationRows:
    """One worker's validation rows. Without a `metric`, their figure is the mean deviance."""

    def __init__(
        self, worker: Worker, held_out: HeldOut, features: Features, family: Family, metric: Metric | None
    ) -> None:
        """Use the rows up. `features` has the bounds that training found."""
        self._worker = worker
        self._family = family
        self._metric = metric
        self._rows = held_out.chunks.map(lambda chunk: _as_scored(chunk, features))
        self._targets = held_out.targets

    def measure(self, scorer: LinearScorer) -> float:
        """Return a model's figure on all workers' rows. Every worker must make the call."""
        if self._metric is not None:
            return self._metric.measure(self._worker, self._scored(scorer, as_means=True), 0)

        def deviances(block: Scored) -> list[Array]:
            return [self._family.deviances(block.labels, self._family.scored(block.scores[0]))]

        return float(metrics.weighted_means(self._worker, self._scored(scorer, as_means=False), deviances, 1)[0])

    def _scored(self, scorer: LinearScorer, as_means: bool) -> Iterator[Scored]:
        for rows, targets in zip(self._rows, self._targets, strict=True):
            margins = _margins(scorer, rows, targets)
            scores = self._family.predictions(margins) if as_means else margins
            weights = np.ones(rows.size) if targets.weights is None else targets.weights.astype(np.float64)
            yield Scored(scores[None], targets.labels, weights)


def _as_scored(chunk: Chunk, features: Features) -> Rows:
    """Return a chunk's keyed rows, in which a number beyond its bounds is missing, and a missing number is 0."""
    for column, (low, high) in features.bounds.items():
        values = chunk.matrix[:, column]
        values[np.isfinite(values) & ((values < low) | (values > high))] = np.nan
    rows = keyed_rows(chunk, features, False)
    return rows._replace(values=np.nan_to_num(rows.values))


def _margins(scorer: LinearScorer, rows: Rows, targets: Targets) -> Array:
    keys = np.arange(rows.offsets[1]) if rows.is_dense else rows.keys
    if not rows.is_dense:  # Each entry gets a coefficient of its own.
        rows = rows._replace(keys=np.arange(rows.entries, dtype=np.uint32))
    margins = products.margins_of(rows, np.append(scorer.rows_of(keys), scorer.intercepts))
    return margins if targets.offsets is None else margins + targets.offsets
