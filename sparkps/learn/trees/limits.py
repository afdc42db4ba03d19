"""The default penalty on leaves, and the default for how light one side of a split may be.

Both keep a tree from fitting single rows. Fixed values would also keep it from learning anything from a few
rows, or about a rare class, whose hessians are tiny. So they shrink with the evidence that there is.
"""

import math
from typing import NamedTuple

from sparkps.learn.data.targets import DatasetStats

_L2_ROWS = 5.0  # In classification a row's hessian is about 0.2, so its penalty of 1 weighs as much.
_L2_FRACTION = 0.05  # of the rows, at most
_ROW_FRACTION = 0.01  # of the rows: the most that a side needs in regression
_CLASS_FRACTION = 0.1  # of a class's hessians before the first tree: the most that a side needs
_RARE_HESSIAN = 0.1  # a row's, below which ten rows don't reach a floor of 1
_TAIL_ROWS = 10  # beyond a side's quantile, in a tree with a ramp
_RAMP_FRACTION = 0.05  # of the rows: the most that such a side needs


class SplitLimits(NamedTuple):
    """The fields of `SplitParams` that the data sets."""

    l2: float
    min_hessian: float
    min_gradient: float


def choose(
    stats: DatasetStats, l2: float | None, min_hessian: float | None, row_hessian: float = 1.0
) -> list[SplitLimits]:
    """Return the limits for each output. A value that is given holds as it is.

    A regression's defaults count in rows, each of which has about `row_hessian`.
    """
    total = sum(stats.class_weights)
    if l2 is None:
        l2 = row_hessian * min(_L2_ROWS, _L2_FRACTION * total)
    # Two classes have one output, which is the second's.
    weights = stats.class_weights[1:] if len(stats.classes) == 2 else stats.class_weights
    if min_hessian is not None:
        return [SplitLimits(l2, min_hessian, math.inf)] * len(weights)
    if not stats.classes:
        return [SplitLimits(l2, row_hessian * min(1.0, _ROW_FRACTION * total), math.inf)]
    return [_for_class(weight, total, l2) for weight in weights]


def with_ramp(limits: SplitLimits, stats: DatasetStats, alpha: float) -> SplitLimits:
    """Return the default limits for a tree of quantiles that sees the residuals' sizes.

    Outliers among the labels attract its splits, so a side needs enough rows for its quantile to ignore them.
    """
    rows_needed = _TAIL_ROWS / min(alpha, 1 - alpha)
    return limits._replace(min_hessian=min(rows_needed, _RAMP_FRACTION * stats.rows))


def _for_class(weight: float, total: float, l2: float) -> SplitLimits:
    """Return the limits for a class that has this `weight` out of the `total`."""
    row_hessian = weight / total * (1 - weight / total)
    floor = min(1.0, _CLASS_FRACTION * row_hessian * total)
    if floor == 1 and row_hessian >= _RARE_HESSIAN:
        return SplitLimits(l2, floor, math.inf)
    # A row of a rare class starts with a tiny hessian but a gradient of nearly 1, so either sum may reach
    # the floor.
    return SplitLimits(l2, floor, floor)
