"""What the rows' offsets change before a solver sees them.

A regression learns its labels less the offsets. A classifier keeps them, and starts from the intercept that suits them.
"""

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.kernels.algebra import dot
from sparkps.learn.linear import scaling
from sparkps.learn.linear.batches import NO_OFFSETS
from sparkps.learn.linear.reading import Section
from sparkps.learn.predictor import probabilities

_ITERATIONS = 60
_TOLERANCE = 1e-3  # of the intercept


def from_labels(section: Section) -> Section:
    """Return a regression's rows with the offsets taken from the labels."""
    return section._replace(labels=section.labels - section.given_offsets, given_offsets=NO_OFFSETS)


def shift_of_intercept(worker: Worker, sections: SpillList[Section], log_odds: float) -> float:
    """Return what to add to these log odds, so that with the offsets they give the same mean probability.

    Newton's method finds it, and halves the interval that holds it where a step would leave that.
    """
    greatest = np.array([max(np.abs(section.given_offsets).max(initial=0) for section in sections)])
    (high,) = scaling.greatest_sizes(worker, np.zeros(1, np.int64), greatest).values.tolist()
    low = -high
    wanted = probabilities(np.array([[log_odds]]))[0, 1]
    shift = 0.0
    for _ in range(_ITERATIONS):
        sums = np.zeros(2)
        for section in sections:
            second = probabilities((log_odds + shift + section.given_offsets)[:, None])[:, 1]
            sums += [dot(section.weights, second - wanted), dot(section.weights, second * (1 - second))]
        excess, slope = worker.all_reduce(sums).tolist()
        if abs(excess) <= _TOLERANCE * slope:
            break
        low, high = (low, shift) if excess > 0 else (shift, high)
        stays_within = abs(excess) < slope * (high - low) / 2
        shift = shift - excess / slope if stays_within else (low + high) / 2
    return shift
