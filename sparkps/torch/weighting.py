"""The loss of several batches together, where it has means that divide by their labels' total weight.

Sample weights, class weights and null labels all give such means. Over the joined batches, each batch's term counts by
that total, and the rest of its loss by its rows.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.learn.loop.examples import Examples, HeldExamples
from sparkps.learn.loop.targets import count_labels
from sparkps.torch.builtin_losses import IGNORED
from sparkps.torch.losses import BatchLoss
from sparkps.torch.null_labels import label_name

_ROW_WEIGHTS = "the rows' weights"  # beside the keys of the means


class TargetSurvey(NamedTuple):
    """What all workers' labels and weights are like."""

    has_nulls: bool
    is_uneven: bool  # whether rows may differ in what they count for
    mean_weight: float

    @staticmethod
    def of(worker: Worker, examples: HeldExamples) -> "TargetSurvey":
        """Look at all rows, and refuse them if they have nothing to learn from. All workers with rows call this."""
        form = examples.first(0)
        own = np.sum([_survey(section) for section in examples], axis=0)
        ((rows, weight, nulls, ignored, *counts),) = worker.combine(_sum, [own])
        if not weight:
            raise DataError("all rows have the weight 0, so there is nothing to learn from")
        for name, count in zip(form.labels, counts, strict=True):
            if not count:
                raise DataError(f"{label_name(name)} is null in every row, so there is nothing to learn from")
        return TargetSurvey(bool(nulls), bool(nulls or ignored or form.weights is not None), float(weight / rows))


def _survey(rows: Examples) -> list[float]:
    """Return the rows, their weight, whether a label is null, whether one is ignored, and each label's values."""
    counts = [count_labels(labels) for labels in rows.labels.values()]
    dense = [labels for labels in rows.labels.values() if isinstance(labels, np.ndarray)]
    ignored = any(labels.dtype.kind in "if" and (labels == IGNORED).any() for labels in dense)
    weight = rows.size if rows.weights is None else rows.weights.sum()
    return [rows.size, weight, any(nulls for _, nulls in counts), ignored, *(count for count, _ in counts)]


def _sum(memory: dict[str, Any], by_worker: list[Any]) -> Any:
    return np.sum(by_worker, axis=0)


class LossRescaler:
    """Rescales a worker's loss, so that the workers' mean by rows is the loss of their joined batches.

    That takes a collective in every step. With one of torch's own losses, the first shows whether rows may differ in
    weight, and otherwise the workers do without. A user's function may have such a mean in any later batch.
    """

    def __init__(self, worker: Worker, enabled: bool, survey: TargetSurvey, is_builtin: bool) -> None:
        self._is_builtin = is_builtin
        self._worker = worker
        self._enabled = enabled
        self._survey = survey

    def rescaled(self, loss: BatchLoss, batch: Examples) -> tuple[torch.Tensor, float]:
        """Return the loss to differentiate, and a factor that makes the epoch's mean by rows one by their weights.

        Every worker calls this, or `skip_step`, once in each step.
        """
        if not self._enabled and batch.weights is None:
            return loss.value, 1.0
        rows = batch.size
        totals = {mean.key: mean.total_weight for mean in loss.means}
        totals[_ROW_WEIGHTS] = rows if batch.weights is None else float(batch.weights.sum())
        per_row = {}
        value = loss.value
        if self._enabled:
            per_row = self._exchange(rows, totals, any(mean.uneven for mean in loss.means))
        if per_row:
            for mean, term in zip(loss.means, loss.terms(), strict=True):
                if per_row[mean.key]:
                    value = value + (mean.total_weight / rows / per_row[mean.key] - 1) * term
        if not any(mean.weighted for mean in loss.means):
            return value, 1.0
        return value, per_row.get(_ROW_WEIGHTS, totals[_ROW_WEIGHTS] / rows) / self._survey.mean_weight

    def skip_step(self) -> None:
        """Take part in a step in which this worker has no rows."""
        if self._enabled:
            self._exchange(rows=0, totals={}, uneven=False)

    def _exchange(self, rows: int, totals: dict[str, float], uneven: bool) -> dict[str, float]:
        """Return each mean's weight per row over all workers, and learn whether to exchange in the next step."""
        own = [rows, totals, uneven or self._survey.is_uneven]
        ((is_uneven, per_row),) = self._worker.combine(_weights_per_row, [own])
        self._enabled = is_uneven or not self._is_builtin
        return dict(per_row)


def _weights_per_row(memory: dict[str, Any], by_worker: list[Any]) -> tuple[bool, dict[str, float]]:
    """On a shard, return whether any worker's rows may differ in weight, and if so, each mean's weight per row."""
    if not any(uneven for _, _, uneven in by_worker):
        return False, {}
    all_rows = sum(rows for rows, _, _ in by_worker)
    per_row: dict[str, float] = defaultdict(float)
    for _, totals, _ in by_worker:
        for key, total in totals.items():
            per_row[key] += total / all_rows
    return True, dict(per_row)


class ScoredBatch(NamedTuple):
    """A batch's loss in plain numbers. `means` has the term and the total weight of each weighted mean, by its key."""

    rows: int
    loss: float
    means: dict[str, tuple[float, float]]

    @staticmethod
    def of(loss: BatchLoss, rows: int) -> "ScoredBatch":
        """Return the numbers, so that the tensors can be freed."""
        means = {
            mean.key: (term.item(), mean.total_weight) for mean, term in zip(loss.means, loss.terms(), strict=True)
        }
        return ScoredBatch(rows, loss.value.item(), means)


def joined_loss(batches: list[ScoredBatch]) -> float:
    """Return the mean loss over all the batches' rows."""
    rest = [batch.rows * (batch.loss - sum(term for term, _ in batch.means.values())) for batch in batches]
    loss = sum(rest) / sum(batch.rows for batch in batches)
    for key in dict.fromkeys(key for batch in batches for key in batch.means):
        means = [batch.means[key] for batch in batches if key in batch.means]
        weight = sum(total for _, total in means)
        if weight:
            loss += sum(term * total for term, total in means) / weight
    return loss
