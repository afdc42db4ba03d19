"""Bringing a regression's labels into float32's range, in which gradients are held.

Labels are divided by a power of two. That is exact, so labels of any size give the same trees.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data.targets import Targets

_LABEL_BITS = 30  # Scaled labels are below 2^30, so a squared residual times a weight still fits float32.
_GAIN_EXPONENT = 800  # Gains are scaled back by no more than this, so importances stay finite and above zero.


class LabelScale(NamedTuple):
    """The unit of training: the label's own unit times 2^`exponent`."""

    exponent: int = 0
    nearest: float = 0.0  # the point of the scaled training labels' range that is nearest to zero

    def scaled(self, value: float, power: int) -> float:
        """Convert a value from the label's unit, raised to `power`, to the unit of training."""
        return self.restored(value, -power)

    def restored(self, value: float, power: int) -> float:
        """Convert a value from the unit of training, raised to `power`, to the label's unit."""
        with np.errstate(over="ignore"):
            return float(np.ldexp(value, power * self.exponent))

    def restore_model(self, nodes: Array, base: Array, gain_power: int, label: str) -> None:
        """Convert leaves, gains and base margins to the label's unit, in place."""
        gain_exponent = np.clip(gain_power * self.exponent, -_GAIN_EXPONENT, _GAIN_EXPONENT)
        with np.errstate(over="ignore"):
            nodes["value"] = np.ldexp(nodes["value"], self.exponent)
            nodes["gain"] = np.ldexp(nodes["gain"], gain_exponent)
            base[:] = np.ldexp(base, self.exponent)
        if not np.isfinite(nodes["value"]).all():
            raise DataError(f"column {label!r} has labels whose differences are beyond float64; scale it down")


def scale_labels(worker: Worker, blocks: SpillList[Targets], margins: SpillList[Array], label: str) -> LabelScale:
    """Agree on a scale with the other workers, and divide the labels and any initial `margins` by it in place.

    The loss depends on the residuals alone, so any offsets are moved into the labels first.
    """
    for targets in blocks:
        if targets.offsets is not None:
            with np.errstate(over="ignore"):
                np.subtract(targets.labels, targets.offsets, out=targets.labels)
            targets.offsets[:] = 0
            if not np.isfinite(targets.labels).all():
                raise DataError(
                    f"column {label!r} differs from its offsets by more than float64 holds; scale both down"
                )
    own = np.max([_extremes(targets) for targets in blocks], axis=0)
    own[0] = max([own[0], *(np.abs(block).max(initial=0) for block in margins)])
    largest, negated_least, greatest = worker.combine(_greatest, [own])[0]
    _, largest_exponent = np.frexp(largest)
    exponent = int(largest_exponent) - _LABEL_BITS
    for targets in blocks:
        np.ldexp(targets.labels, -exponent, out=targets.labels)
    for block in margins:
        np.ldexp(block, -exponent, out=block)
    nearest = np.clip(0.0, -negated_least, greatest)
    return LabelScale(exponent, float(np.ldexp(nearest, -exponent)))


def _extremes(targets: Targets) -> list[float]:
    """Return the largest size of a label, and the training labels' range. Its low end is negated, to be a maximum."""
    labels = targets.labels
    training = labels if targets.validation is None else labels[targets.training]
    largest = max(labels.max(initial=0), -labels.min(initial=0))
    return [largest, -training.min(initial=np.inf), training.max(initial=-np.inf)]


def _greatest(memory: dict[str, Any], parts: list[Array]) -> Array:
    return np.max(parts, axis=0)
