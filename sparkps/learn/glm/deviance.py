"""The deviance of all workers' rows at some coefficients, and what else a pass over them tells."""

import math
from typing import NamedTuple

import numpy as np

from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.glm import products
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.penalty import WorkingSums
from sparkps.learn.glm.pieces import SharedRows

_ROUNDING = 1e-13  # of a margin
_SLIGHT = 1e-4  # of the working labels' deviation
_FADED = 0.6  # of a row's working weight. A Newton step leaves 1/e of it where a mean runs to the edge of its range.


class Point(NamedTuple):
    """Some coefficients, and the rows' sums there. All of it follows from the coefficients alone."""

    values: Array  # one for each key, and last the intercept
    deviance: float  # infinite if any mean is invalid, and then the rest means nothing
    scores: Array  # the gradient of minus half the deviance
    sums: WorkingSums
    margins: SpillList[Array]  # of each of this worker's pieces
    information: SpillList[Array]  # likewise, the working weights
    curvatures: SpillList[Array]  # and the weighted `RowTerms.curvatures`
    old_deviance: float = 0.0  # about, of an initial model's rows. `scores` and `sums` then count those too.

    @property
    def whole_deviance(self) -> float:
        """The deviance of the new rows and the old."""
        return self.deviance + self.old_deviance


class Moves(NamedTuple):
    """What a step does to any row. Margins are measured by the deviation of the working labels."""

    beyond_tolerance: bool
    beyond_slight: bool  # Margins that move less have settled, whatever the tolerance.
    fade_rows: bool  # whether it takes much of a row's working weight
    leave_range: bool  # whether it gives an invalid mean


def evaluate(rows: SharedRows, family: Family, values: Array) -> Point:
    """Make a pass over the rows. Every worker must make the call."""
    memory = rows.worker.memory
    margins: SpillList[Array] = memory.hold()
    information: SpillList[Array] = memory.hold()
    curvatures: SpillList[Array] = memory.hold()
    scores = np.zeros(len(values))
    sums = np.zeros(1 + len(WorkingSums._fields))
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in rows.pieces:
            own = products.margins_of(piece.rows, values)
            terms = family.terms(piece.labels, own + piece.offsets)
            products.add_weighted_rows(piece.rows, piece.weights * terms.scores, scores)
            sums += [(piece.weights * terms.deviances).sum(), *WorkingSums.of(terms, piece.weights, own - values[-1])]
            margins.append(own)
            information.append(piece.weights * terms.information)
            curvatures.append(piece.weights * terms.curvatures)
    total = rows.total(np.concatenate([sums, scores]))
    deviance, *working = total[: len(sums)].tolist()
    return Point(values, deviance, total[len(sums) :], WorkingSums(*working), margins, information, curvatures)


def moments(rows: SharedRows, weights: SpillList[Array]) -> Array:
    """Return each feature's Σ weight·x and Σ weight·x² over all workers' rows, given the weights of each piece."""
    own = np.zeros((2, len(rows.counts)))
    for piece, piece_weights in zip(rows.pieces, weights, strict=True):
        products.add_moments(piece.rows, piece_weights, own)
    return rows.total(own)


def moves(rows: SharedRows, before: Point, after: Point, tolerance: float) -> Moves:
    """Return how all workers' rows differ between two points."""
    if after.deviance == math.inf:
        return Moves(beyond_tolerance=True, beyond_slight=True, fade_rows=False, leave_range=True)
    greatest = 0.0
    for old, new in zip(before.margins, after.margins, strict=True):
        greatest = (np.abs(new - old) - _ROUNDING * np.abs(old)).max(initial=greatest)
    fades = any((new < _FADED * old).any() for old, new in zip(before.information, after.information, strict=True))
    unit = min(before.sums.deviation, after.sums.deviation)
    counts = rows.worker.all_reduce([greatest > tolerance * unit, greatest > _SLIGHT * unit, fades, False])
    return Moves(*(counts > 0).tolist())
