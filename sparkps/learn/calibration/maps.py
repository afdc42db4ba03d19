"""The maps that turn a classifier's margins into calibrated ones.

Each output of the scorer has an increasing, piecewise-linear map. A single margin goes through its map as it is.
Several margins first become log_softmax(scale · margins + shifts). The results are the model's margins from then on,
so probabilities, thresholds and predictions follow from them as they do for any model.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.elementary import exp, expm1, log

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

CALIBRATION = "calibration"  # its field in a saved model's description, and its name in `requires`
_LEAST_STEP = 1e-12  # between two values, below which the slope from one to the other is mostly rounding


class Polyline(NamedTuple):
    """A function that is linear between its knots, and constant beyond the first and the last."""

    inputs: Array  # ascending
    outputs: Array

    def __call__(self, values: Array) -> Array:
        """Return the function's result for each value."""
        inside = np.clip(values, self.inputs[0], self.inputs[-1])
        left = self._segments(inside)
        return self.outputs[left] + self._slopes()[left] * (inside - self.inputs[left])

    def mean_slopes(self, starts: Array, ends: Array) -> Array:
        """Return the slope of the straight line from the function at each start to the function at its end."""
        steps = ends - starts
        local = self._slopes()[self._segments(starts)]
        return np.divide(self(ends) - self(starts), steps, out=local, where=np.abs(steps) > _LEAST_STEP)

    def _slopes(self) -> Array:
        return np.diff(self.outputs) / np.diff(self.inputs)

    def _segments(self, values: Array) -> Array:
        return np.searchsorted(self.inputs[1:-1], values)


class Scaling(NamedTuple):
    """What is done to the margins before their maps. The default, which a single margin has, changes nothing."""

    scale: float = 1.0
    shifts: Array = np.zeros(1)  # one for each output

    def __call__(self, margins: Array) -> Array:
        """Return the scaled and shifted margins."""
        return self.scale * margins + self.shifts


@dataclass(frozen=True, eq=False)
class Calibration:
    """A map for each of a scorer's outputs."""

    method: str  # by which they were fitted
    scaling: Scaling
    maps: list[Polyline]

    def margins(self, margins: Array) -> Array:
        """Return the calibrated margins, given the scorer's, as (rows, outputs)."""
        inputs = _map_inputs(self.scaling(margins))
        return np.column_stack([line(inputs[:, output]) for output, line in enumerate(self.maps)])

    def contributions(self, learned: "csr_matrix") -> "csr_matrix":
        """Return contributions that add up to the calibrated margins, given those that add up to the scorer's.

        The biases go through the maps as margins do. The features' contributions are multiplied by the mean slope
        from the biases to the row's margins, so with one margin they keep their signs and their proportions.
        """
        from scipy import sparse

        count = len(self.maps)
        width = learned.shape[1] // count
        blocks = [learned[:, output * width : (output + 1) * width] for output in range(count)]
        margins = self.scaling(np.hstack([np.asarray(block.sum(axis=1)) for block in blocks]))
        biases = self.scaling(np.hstack([block[:, -1].toarray() for block in blocks]))
        by_feature = [self.scaling.scale * block[:, :-1] for block in blocks]
        if count > 1:
            shares = _shares_of_log_total(biases, margins)
            to_log_total = sum(sparse.diags(shares[:, output]) @ by_feature[output] for output in range(count))
            by_feature = [block - to_log_total for block in by_feature]

        starts = _map_inputs(biases)
        ends = _map_inputs(margins)
        calibrated = []
        for output, line in enumerate(self.maps):
            slopes = line.mean_slopes(starts[:, output], ends[:, output])
            calibrated.append(sparse.diags(slopes) @ by_feature[output])
            calibrated.append(sparse.csr_matrix(line(starts[:, output])[:, None]))
        return sparse.hstack(calibrated, "csr").sorted_indices()

    def to_json(self) -> dict[str, Any]:
        """Return the calibration as a field of a saved model's manifest."""
        maps = [{"inputs": line.inputs.tolist(), "outputs": line.outputs.tolist()} for line in self.maps]
        return {
            "method": self.method,
            "scale": self.scaling.scale,
            "shifts": self.scaling.shifts.tolist(),
            "maps": maps,
        }

    @staticmethod
    def from_json(field: dict[str, Any]) -> "Calibration":
        """Return the calibration whose `to_json` gave this."""
        maps = [Polyline(np.array(line["inputs"]), np.array(line["outputs"])) for line in field["maps"]]
        return Calibration(field["method"], Scaling(field["scale"], np.array(field["shifts"])), maps)


def log_odds(margins: Array) -> Array:
    """Return the log odds of each output's class against all others, given margins as (rows, outputs)."""
    if margins.shape[1] == 1:
        return margins
    logs = log_softmax(margins)
    return logs - log(np.maximum(-expm1(logs), np.finfo(float).eps))


def log_softmax(margins: Array) -> Array:
    """Return the logarithms of the probabilities, given a margin for each class."""
    return margins - _log_totals(margins)


def _map_inputs(margins: Array) -> Array:
    """Return a single margin as it is, and several as the logarithms of their probabilities."""
    return margins if margins.shape[1] == 1 else log_softmax(margins)


def _log_totals(margins: Array) -> Array:
    """Return log Σ exp of each row, as a column."""
    greatest = margins.max(axis=1, keepdims=True)
    return greatest + log(exp(margins - greatest).sum(axis=1, keepdims=True))


def _shares_of_log_total(starts: Array, ends: Array) -> Array:
    """Return the factors s for which Σ s · (ends − starts) is the change in each row's `_log_totals`.

    They are the mean slopes of exp over each margin's step, divided by its mean slope over the total's step.
    """
    totals = _log_totals(starts), _log_totals(ends)
    scale = np.maximum(*totals)  # Without it, exp could overflow.

    def mean_slopes(first: Array, second: Array) -> Array:
        steps = np.maximum(np.abs(second - first), _LEAST_STEP)
        return exp(np.maximum(first, second) - scale) * -expm1(-steps) / steps

    return mean_slopes(starts, ends) / mean_slopes(*totals)
