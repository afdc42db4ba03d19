"""Learning to rank: the loss, and the booster that takes its derivatives group by group.

All rows of a group come to one worker, next to each other. Its validation rows count as a group of their own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.client.worker import Worker
from sparkps.errors import DataError, require
from sparkps.jit import Array
from sparkps.kernels import elementary
from sparkps.learn import metrics
from sparkps.learn.data.targets import Targets
from sparkps.learn.trees import lambdas
from sparkps.learn.trees.booster import Booster, Task, exact_sum
from sparkps.learn.trees.lambdas import Groups
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss, TrainingRows

DEFAULT_METRIC = "ndcg@10"
GREATEST_LABEL = 31  # with exponential gains
_GREATEST_GAIN = 1e30
_GROUP_FRACTION = 0.01  # of the groups: the most that a side of a split needs by default


@dataclass(frozen=True)
class LambdaRank(Loss):
    """LambdaMART: the logistic loss of pairs of a group's rows, each weighted by what its order means for the NDCG."""

    name = "ndcg"

    depth: int = 30  # A pair counts if one of its rows has one of so many ranks, so the work is linear in the rows.
    exponential: bool = True  # whether a label's gain is 2^label - 1, or else the label
    by_gain: bool = True  # whether pairs are weighted at all
    groups: int = 0  # that have an order to learn

    @property
    def target(self) -> str:
        """The order of a group's rows."""
        return "order"

    @property
    def row_hessian(self) -> float:
        """1, or less for few groups. A group's hessians sum to about 1, however many rows it has."""
        return min(1.0, _GROUP_FRACTION * self.groups)

    def first_guess(self, rows: TrainingRows) -> Array:
        """Return 0, since only differences of scores count."""
        return np.zeros(1)

    def check_labels(self, labels: Array, column: str) -> None:
        """Raise a DataError for a label that is no level of relevance."""
        greatest = GREATEST_LABEL if self.exponential else _GREATEST_GAIN
        if (bad := (labels < 0) | (labels > greatest)).any():
            advice = ". For larger ones, such as counts of clicks, set gainType='linear'" if self.exponential else ""
            raise DataError(
                f"column {column!r} has the label {labels[bad][0]:g}; a ranker's labels must be from 0 to {greatest:g}"
                + advice
            )

    def gains(self, labels: Array) -> Array:
        """Return what each row is worth at the first rank."""
        return (elementary.power(2.0, labels) - 1 if self.exponential else labels).astype(np.float32)


class _Block(NamedTuple):
    """What stays the same about a block's groups. All but the first two have a value for each group."""

    groups: Groups
    discounts: Array
    training_ideals: Array  # the best DCG at the loss's depth; 0 where there is nothing to learn
    ideals: Array  # at the metric's depth
    weights: Array  # the mean of the rows'
    held_out: Array


class RankingBooster(Booster[LambdaRank]):
    """The booster of a ranker. Its training loss is 1 less the NDCG."""

    def __init__(self, worker: Worker, data: BinnedRows, loss: LambdaRank, task: Task, group: str) -> None:
        depth = metrics.ndcg_depth(task.metric or DEFAULT_METRIC)
        require(depth, f"evalMetric can't be {task.metric!r} for a ranker, which has such as {DEFAULT_METRIC!r}")
        self._depth = depth or 0
        with worker.phase("prepare"):
            self._blocks = worker.memory.hold(
                self._describe(targets, hashes, loss) for targets, hashes in zip(data.targets, data.hashes, strict=True)
            )
        groups = int(worker.all_reduce(sum(np.count_nonzero(block.training_ideals) for block in self._blocks)))
        if not groups:
            raise DataError(
                f"no group of {group!r} has two different values of {task.label!r}, so there is no order to learn"
            )
        super().__init__(worker, data, replace(loss, groups=groups), task)

    def _describe(self, targets: Targets, hashes: Array, loss: LambdaRank) -> _Block:
        groups = _groups_of(targets, hashes, loss)
        discounts = lambdas.discounts_for(groups)
        best = lambdas.rank(groups, targets.labels)
        starts, stops = groups.bounds[:-1], groups.bounds[1:]
        held_out = ~targets.training[groups.rows[starts]]
        teaches = (groups.gains[best.order[starts]] > groups.gains[best.order[stops - 1]]) & ~held_out
        weights = np.ones(len(starts))
        if targets.weights is not None and len(starts):
            weights = np.add.reduceat(targets.weights[groups.rows].astype(np.float64), starts) / (stops - starts)
        training_ideals, ideals = (
            lambdas.discounted_gains(groups, best, discounts, k) for k in (loss.depth, self._depth)
        )
        return _Block(groups, discounts, training_ideals * teaches, ideals, weights, held_out)

    def _derive_block(self, loss: LambdaRank, block: int) -> list[list[Array]]:
        groups, discounts, training_ideals, ideals, weights, held_out = self._blocks[block]
        ranked = lambdas.rank(groups, self._state.margins[block][0])
        scales = training_ideals if loss.by_gain else np.empty(0)
        lambdas.write_derivatives(groups, ranked, discounts, loss.depth, scales, self._state.derivatives[block][0])
        reached = lambdas.discounted_gains(groups, ranked, discounts, self._depth)
        ndcg = np.divide(reached, ideals, out=np.ones(len(ideals)), where=ideals > 0)
        return [
            [exact_sum((weights * (1 - ndcg))[~held_out]), exact_sum(weights[~held_out])],
            [exact_sum((weights * ndcg)[held_out]), exact_sum(weights[held_out])],
        ]


def _groups_of(targets: Targets, hashes: Array, loss: LambdaRank) -> Groups:
    size = len(targets.labels)
    keys = np.zeros(size, np.int64) if targets.groups is None else targets.groups  # A worker without rows has none.
    training = targets.training
    rows = np.lexsort((hashes, training, np.cumsum(np.diff(keys, prepend=keys[:1]) != 0))).astype(np.uint32)
    is_first = np.ones(size, bool)
    is_first[1:] = (np.diff(keys) != 0) | np.diff(training[rows])
    return Groups(np.append(np.flatnonzero(is_first), size), rows, loss.gains(targets.labels[rows]))


def with_whole_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches that end where a group does, so that no group lies in two blocks."""
    pending: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        keys = batch.column("group")
        if keys.null_count:  # The reader refuses it.
            yield batch
            continue
        start = pc.index(keys, keys[-1]).as_py()  # of the last group, which may go on
        if start or (pending and pending[-1].column("group")[-1] != keys[0]):
            yield from pa.Table.from_batches([*pending, batch.slice(0, start)]).combine_chunks().to_batches()
            pending = []
        pending.append(batch.slice(start))
    if pending:
        yield from pa.Table.from_batches(pending).combine_chunks().to_batches()
