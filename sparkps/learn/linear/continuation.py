"""How a fit of a linear model or a factorization machine takes up where its initial model left off."""

import math
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.targets import DatasetStats
from sparkps.learn.linear.batches import INTERCEPT
from sparkps.learn.linear.curvature import Block, Curvature, RowsSeen
from sparkps.learn.linear.gradients import ModelSpec
from sparkps.learn.linear.prior import Prior
from sparkps.learn.linear.problem import Problem, Remembered
from sparkps.learn.linear.reading import DIGESTS, LabeledRows, LabelStats
from sparkps.learn.linear.scaling import NO_VALUES, ByKey, Ranges
from sparkps.learn.linear.scorer import LinearScorer

_MORE_ROWS = 2  # times those that a penalty was chosen from, which are reason to choose it again
_WIDER = 10.0  # times its old spread, beyond which a number has outgrown what was learned of it
_SURE = 4.0  # standard errors
FORGET = "keep that Param as it was, or continue from model.forServing(), which doesn't stand for its rows"


def keys_in_rows(worker: Worker, examples: LabeledRows, old: Curvature | None) -> tuple[Array, Array]:
    """Return those keys that any worker's rows have, and those that none has, among the keys that every row may get.

    Those are the block's keys, the centred ones, and the slots of dense rows.
    """
    keys = NO_VALUES.keys if old is None else old.block_keys
    if worker.all_reduce(any(rows.is_dense for rows in examples.each_rows())):
        keys = np.union1d(keys, np.arange(examples.stats.width))
    index = KeyIndex.of(keys)
    found = np.zeros(len(keys) + 1, np.int64)  # The last stands for all other keys.
    for rows in examples.each_rows():
        if rows.is_dense:
            found[index.find(np.flatnonzero(rows.values.reshape(rows.size, -1).any(axis=0)))] = 1
        else:
            found[index.find(rows.keys)] = 1
    is_present = (worker.all_reduce(found)[:-1] > 0) | (keys == INTERCEPT)
    return keys[is_present], keys[~is_present]


class Continuation(NamedTuple):
    """The initial model's rows beside a fit's own. A fit that starts afresh has no `old` curvature."""

    old: Curvature | None
    decay: float
    stats: DatasetStats
    labels: LabelStats  # of the fit's own rows
    digest: int

    @staticmethod
    def of(
        old: Curvature | None, decay: float, examples: LabeledRows, labels: LabelStats, streamed: bool
    ) -> "Continuation":
        """Put the old rows beside the new. If they are the very same, they count once, unless a stream repeats them."""
        if old is not None and old.seen.digest == examples.digest and not streamed:
            decay = 0.0
        return Continuation(old, decay, examples.stats, labels, examples.digest)

    @property
    def old_weight(self) -> float:
        """The weight that the old rows keep, in the unit of the new ones."""
        if self.old is None:
            return 0.0
        return self.decay * self.old.seen.weight * self.old.seen.weight_unit / self.stats.mean_weight

    @property
    def growth(self) -> float:
        """The weight of all rows so far, as a multiple of that of the new ones."""
        return 1 + self.old_weight / self.labels.weight

    @property
    def all_labels(self) -> LabelStats:
        """The new rows' statistics, with the mean and the deviation of all labels so far."""
        if self.old is None:
            return self.labels
        seen = self.old.seen
        new = 1 / self.growth
        distance = self.labels.mean - seen.label_mean
        deviation = math.hypot(
            math.sqrt(1 - new) * seen.label_deviation,
            math.sqrt(new) * self.labels.deviation,
            math.sqrt(new * (1 - new)) * distance,
        )
        return self.labels._replace(mean=self.labels.mean - (1 - new) * distance, deviation=deviation)

    @property
    def chosen(self) -> RowsSeen | None:
        """What has the penalty that an earlier fit chose, unless the new rows are enough to choose a better one."""
        if self.old is None or self.old.seen.strength is None or not self.decay:
            return None
        return self.old.seen if self.stats.rows <= _MORE_ROWS * self.old.seen.chosen_from else None

    @property
    def chooses_trust(self) -> bool:
        """Whether to choose the trust in coefficients without a curvature: at first, and again from many more rows."""
        if self.old is None or not self.decay:
            return self.decay > 0
        return self.old.seen.assumed > 0 and self.stats.rows > _MORE_ROWS * self.old.seen.rows

    def excess(self, strength: float | None) -> float:
        """Return the old rows' chosen penalty as a multiple of this one, if it is the stronger, or else 1."""
        if self.old is None or not (strength and self.old.seen.strength):
            return 1.0
        return max(self.old.seen.strength / strength, 1.0)

    def require_same_loss(self, spec: ModelSpec) -> None:
        """Refuse a loss whose curvature can't be added to the old one."""
        is_same = self.old is None or self.old.seen.loss == spec.loss.name
        require(is_same, f"the initial model learned with another loss; {FORGET}")

    def seen(self, problem: Problem) -> RowsSeen:
        """Return the totals of the old rows and the new."""
        first = RowsSeen(problem.model_spec.loss.name, self.stats.mean_weight, problem.label_unit)
        old = self.old.seen if self.old else first
        labels = self.all_labels
        return old._replace(
            weight=self.decay * old.weight + labels.weight * self.stats.mean_weight / old.weight_unit,
            rows=self.decay * old.rows + self.stats.rows,
            entries=self.decay * old.entries + self.stats.entries,
            digest=(self.digest + (old.digest if self.decay else 0)) % DIGESTS,
            label_mean=labels.mean,
            label_deviation=labels.deviation,
            assumed=self.decay * old.assumed,
        )

    def units(self, problem: Problem) -> Array:
        """Return, for each column, the saved curvature that stands for one of the solver's, against the summed loss."""
        seen = self.seen(problem)
        spec = problem.model_spec
        ratio = problem.label_unit / seen.label_unit
        of_loss = math.prod([ratio] * spec.loss.label_power) * self.stats.mean_weight / seen.weight_unit
        return np.array([of_loss / ratio / ratio] * spec.outputs + [of_loss / ratio] * spec.factors)

    def outgrown(self, problem: Problem, ranges: Ranges, first: LinearScorer) -> ByKey:
        """Return the numbers that now range far wider than in the old rows, with 1 where their slopes are beyond doubt.

        What chance has given such a number now swamps the margins, and a stochastic solver's short steps can't undo it.
        """
        if self.old is None:
            return NO_VALUES
        keys = ranges.centres.keys
        curvatures = self.old.block.diagonals(np.append(keys, INTERCEPT)).max(axis=1) / self.units(problem)[0]
        is_outgrown = ranges.spread[: len(keys)] ** 2 * curvatures[-1] > _WIDER**2 * curvatures[:-1]
        slopes = np.abs(first.rows_of(keys)[:, : first.outputs]).max(axis=1) / problem.label_unit
        is_sure = slopes * np.sqrt(curvatures[:-1]) > _SURE
        return ByKey(keys, is_sure.astype(np.float64)).where(is_outgrown & (curvatures[:-1] > 0))

    def remembered(self, problem: Problem, present: Array, absent: Array, share: float) -> Remembered:
        """Return what the solver needs of the old rows. A known key pays so great a `share` of the penalty again."""
        spec = problem.model_spec
        conversion = self.decay / (self.units(problem) * problem.weight)
        if self.old is None:
            no_block = Block(NO_VALUES.keys, NO_VALUES.values, np.empty((spec.outputs, 0, 0)))
            return Remembered(conversion, no_block, absent, share)
        keys = np.intersect1d(self.old.block.keys, present)
        block = self.old.block.at_keys(keys[np.where(keys == INTERCEPT, spec.fit_intercept, spec.fit_linear)])
        block = block._replace(matrices=block.matrices * conversion[0])
        seen = self.old.seen
        (of_intercept,) = self.old.block.diagonals(np.array([INTERCEPT]))[:, 0]
        return Remembered(
            conversion,
            block,
            absent,
            share,
            prior=Prior(*seen.prior).decayed(self.decay) if seen.prior else None,
            assumed=self.decay * seen.assumed,
            weight=self.old_weight,
            of_a_row=of_intercept / self.units(problem)[0] / seen.rows,
        )
