"""A loss whose derivatives come from the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.trees.fixed_point import GRADIENT, HESSIAN
from sparkps.learn.trees.losses.base import LinkFunction, RowLoss, TrainingRows
from sparkps.learn.trees.losses.constants import best_constant, mean_derivative

Derivatives = Callable[[Array, Array], tuple[Any, Any]]  # (margins, labels) -> (gradients, hessians)


@dataclass(frozen=True)
class Custom(RowLoss):
    """A built-in loss with other derivatives. The link, the allowed labels and the reported loss stay its own."""

    name = "custom"

    function: Derivatives
    built_in: RowLoss
    mean_hessian: float = 1.0

    @property
    def link(self) -> LinkFunction:  # type: ignore[override]
        """The built-in loss's link."""
        return self.built_in.link

    @property
    def target(self) -> str:
        """Whatever the function's minimum is."""
        return "minimum of a custom loss"

    @property
    def outputs(self) -> int:
        """The built-in loss's number of margins."""
        return self.built_in.outputs

    @property
    def row_hessian(self) -> float:
        """The mean hessian at the first margin, so that the defaults suit a loss of any scale."""
        return self.mean_hessian

    def check_labels(self, labels: Array, column: str) -> None:
        """Raise a DataError if the built-in loss doesn't allow a label."""
        self.built_in.check_labels(labels, column)

    def for_dataset(self, stats: DatasetStats) -> "Custom":
        """Return the loss for these classes."""
        return replace(self, built_in=self.built_in.for_dataset(stats))

    def for_rows(self, rows: TrainingRows) -> "Custom":
        """Return the loss with its first margin. A regression's is that at which the gradients sum to 0."""
        if rows.stats.classes:
            return replace(self, first_margin=self.built_in.for_rows(rows).first_margin)
        margin = best_constant(self, rows) if self.first_margin is None else self.first_margin
        mean_hessian = mean_derivative(self, rows, margin, HESSIAN)
        if not mean_hessian:
            raise DataError("customLoss returned no hessian above 0; for a loss without curvature, return 1")
        return replace(self, first_margin=margin, mean_hessian=mean_hessian)

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return a classifier's usual first margins."""
        return self.built_in.first_guess(rows)

    def derivatives(self, margins: Array, labels: Array, out: Array) -> None:
        """Write what the function returns, with 0 for a negative hessian."""
        if not len(labels):
            return
        by_row = (margins[0] if self.outputs == 1 else margins.T).copy()
        result = self.function(by_row, labels.copy())
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise DataError(f"customLoss must return a pair of gradients and hessians, not a {type(result).__name__}")
        for column, what, values in zip((GRADIENT, HESSIAN), ("gradient", "hessian"), result, strict=True):
            if np.shape(values) not in (by_row.shape, ()):
                raise DataError(
                    f"customLoss returned {what}s of shape {np.shape(values)} for margins of {by_row.shape}"
                )
            with np.errstate(over="ignore"):
                out[:, column] = np.transpose(values)
            if not np.isfinite(out[:, column]).all():
                output, row = np.argwhere(~np.isfinite(out[:, column]))[0]
                value = str(out[output, column, row]).replace("nan", "NaN")
                raise DataError(
                    f"customLoss returned the {what} {value} for the margin {margins[output, row]:g} "
                    f"and the label {labels[row]:g}; it must be finite as a float32"
                )
        np.maximum(out[:, HESSIAN], 0, out=out[:, HESSIAN])

    def metric(self, margins: Array, labels: Array) -> Array:
        """Return the built-in loss, since the function gives only derivatives."""
        return self.built_in.metric(margins, labels)
