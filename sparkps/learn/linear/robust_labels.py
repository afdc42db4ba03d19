"""The centre and the spread of the labels for a Huber regression, which a few wild labels mustn't move."""

from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.linear.reading import LabeledRows, LabelStats

_SAMPLE_ROWS = 4096


def robust(worker: Worker, examples: LabeledRows, labels: LabelStats) -> LabelStats:
    """Return the statistics with a sample's median for the mean, and the median distance from it for the deviation."""
    limit = min(1.0, _SAMPLE_ROWS / examples.stats.rows) * 2.0**64
    sample = np.concatenate([section.labels[section.draws <= limit] for section in examples.sections])
    median, distance = worker.combine(_median_and_distance, [sample])[0]
    return labels._replace(mean=median, deviation=distance or labels.deviation)


def _median_and_distance(memory: dict[str, Any], samples: list[Array]) -> list[float]:
    """Return the median, and the median distance from it of the labels that differ from it, if any do."""
    sample = np.concatenate(samples)
    median = float(np.median(sample))
    distances = np.abs(sample[sample != median] - median)
    return [median, float(np.median(distances)) if len(distances) else 0.0]
