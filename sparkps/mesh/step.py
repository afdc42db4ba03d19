"""A step as one round: pushes go out, each shard commits its own, and the next step's rows come back.

It is a bundle of flows, each under a label. A worker makes a flow when it first hears of its label, since workers may
push to different tables, and pull from different ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from sparkps.client.mirror import Mirror
from sparkps.jit import Array
from sparkps.mesh.key_paths import NO_KEYS, KeyPath, RowsBack
from sparkps.mesh.pushes import Pushes, Updates, summed_push
from sparkps.mesh.resolved import ResolvedKeys, ResolvedPush
from sparkps.mesh.rounds import Flow
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage
from sparkps.store.changes import Change, StagedPush
from sparkps.store.partition import Partition

# The kinds of flow, in the order in which a shard commits them
UPDATES, PUSHES, RESOLVED_PUSH, WHOLE_PULL, LISTED_PULL, RESOLVED_PULL, CHANGED_PULL = range(7)
# A flow's kind, its table's reference, the number of its resolved keys if it has any, and a number among its like
Label = tuple[int, str, int, int]


class StepFlow(Flow):
    """The flows of one step. `own` has, by label, what this worker gives to each: pieces, functions, keys or a mirror.

    `on_commit` is called when the shard has committed, and before any worker can go on.
    """

    def __init__(
        self,
        shard: WorkerShard,
        resolved: Sequence[ResolvedKeys],
        own: dict[Label, Any],
        on_commit: Callable[[], None] | None = None,
    ) -> None:
        self._shard = shard
        self._resolved = resolved
        self._on_commit = on_commit
        self._flows = {label: self._new_flow(label, given) for label, given in own.items()}
        self._sent: list[list[Label]] = []  # by stage, the pulls that this worker has passed on
        self._asked: list[list[list[Label]]] = []  # by stage, the pulls that each sender has

    def rows(self, label: Label) -> Array:
        """Return the rows of one of this worker's pulls."""
        flow = self._flows[label]
        if isinstance(flow, _ChangedPull):
            return flow.refreshed()
        assert isinstance(flow, RowsBack | _WholePull)
        return flow.rows

    def cut(self, stage: Stage) -> Sequence[Any]:
        """Give each group a list of the flows' labels and pieces."""
        self._sent.append([label for label in self._flows if label[0] >= WHOLE_PULL])
        bundles: list[list[Any]] = [[] for _ in stage.partners]
        for label, flow in self._flows.items():
            for bundle, piece in zip(bundles, flow.cut(stage), strict=True):
                bundle.append([*label, piece])
        return bundles

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        """Hand each flow its pieces, and commit in the last stage."""
        by_sender = [
            {(kind, table, keys, number): piece for kind, table, keys, number, piece in bundle} for bundle in pieces
        ]
        self._asked.append([[label for label in bundle if label[0] >= WHOLE_PULL] for bundle in by_sender])
        for label in sorted({label for bundle in by_sender for label in bundle}):
            if label not in self._flows:
                self._flows[label] = self._new_flow(label, None)
            self._flows[label].merge(stage, [bundle.get(label) for bundle in by_sender])
        if stage.is_last and self._on_commit:
            with self._shard.lock, self._shard.aggregating():
                self._commit()
                self._on_commit()

    def split(self, stage: Stage) -> Sequence[Any]:
        """Give each sender the answers to its pulls, in its own order."""
        asked = self._asked[stage.depth]
        answers = {label: self._flows[label].split(stage) for label in {label for own in asked for label in own}}
        return [[answers[label][sender] for label in own] for sender, own in enumerate(asked)]

    def join(self, stage: Stage, answers: list[Any]) -> None:
        """Hand each pull its answers."""
        for label, by_group in zip(self._sent[stage.depth], zip(*answers, strict=True), strict=True):
            self._flows[label].join(stage, list(by_group))

    def _new_flow(self, label: Label, given: Any) -> Flow:
        kind, table, number, _ = label
        shard = self._shard
        if kind == UPDATES:
            return Updates(shard, given or ())
        partition = shard.tables[table]
        if kind == RESOLVED_PUSH:
            return ResolvedPush(partition.spec, self._resolved[number], given or ())
        if kind == RESOLVED_PULL:
            return RowsBack(self._resolved[number].maps, partial(self._read_resolved, partition, number))
        if kind == PUSHES:
            return Pushes(shard, table, given or ())
        if kind == WHOLE_PULL:
            return _WholePull(partition)
        if kind == CHANGED_PULL:
            return _ChangedPull(shard, partition, given)
        return _ListedPull(shard, partition, NO_KEYS if given is None else given)

    def _read_resolved(self, partition: Partition, number: int) -> Array:
        with self._shard.lock:
            return partition.read_rows(self._resolved[number].rows_in(partition))

    def _commit(self) -> None:
        """Run the server functions, and then give each table one update."""
        staged: list[Change] = []
        resolved: defaultdict[Partition, list[ResolvedPush]] = defaultdict(list)
        for _, flow in sorted(self._flows.items()):
            if isinstance(flow, Updates | Pushes):
                staged += flow.changes
            elif isinstance(flow, ResolvedPush):
                resolved[self._shard.tables[flow.spec.reference]].append(flow)
        with_keys = {change.partition for change in staged if isinstance(change, StagedPush)}
        direct = []
        for partition, pushes in resolved.items():
            optimizer = partition.spec.optimizer
            is_direct = len(pushes) == 1 and partition not in with_keys and (optimizer is None or optimizer.lazy)
            for push in pushes:
                rows = push.keys.rows_in(partition)
                if is_direct:
                    direct.append((partition, rows, push.rows))
                else:
                    staged.append(summed_push(partition, partition.keys[rows], push.rows))
        if staged:
            self._shard.commit(staged)
        for update in direct:
            self._shard.commit_rows(*update)


class _WholePull(Flow):
    """All rows of an array or a matrix."""

    rows: Array

    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def split(self, stage: Stage) -> Sequence[Any]:
        rows = np.ascontiguousarray(self._partition.weights) if stage.is_last else self.rows
        return [rows] * len(stage.senders)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        self.rows = np.concatenate(answers)


class _ChangedPull(Flow):
    """The rows of an array or a matrix that any worker's mirror lacks. The mirrors' oldest versions go out."""

    _changes: list[Array]  # their keys, their values, and each shard's new version

    def __init__(self, shard: WorkerShard, partition: Partition, mirror: Mirror | None) -> None:
        self._shard = shard
        self._partition = partition
        self._mirror = mirror
        self._versions = NO_KEYS if mirror is None else mirror.versions  # of the shards that the next stage divides

    def refreshed(self) -> Array:
        """Refresh this worker's mirror, and return its values."""
        assert self._mirror is not None
        return self._mirror.take_changes(*self._changes)

    def cut(self, stage: Stage) -> Sequence[Any]:
        first = stage.bounds[0]
        return [self._versions[start - first : stop - first] for start, stop in pairwise(stage.bounds)]

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        self._versions = np.min([piece for piece in pieces if piece is not None], axis=0)

    def split(self, stage: Stage) -> Sequence[Any]:
        if stage.is_last:
            with self._shard.lock:
                answer = self._partition.changes(int(self._versions[0]))
                keys = self._partition.keys if answer["keys"] is None else answer["keys"]
                self._changes = [keys, answer["values"], np.array([answer["version"]])]
        return [self._changes] * len(stage.senders)

    def join(self, stage: Stage, answers: list[Any]) -> None:
        self._changes = [np.concatenate(arrays) for arrays in zip(*answers, strict=True)]


class _ListedPull(RowsBack):
    """The rows of keys that travel with the step."""

    def __init__(self, shard: WorkerShard, partition: Partition, keys: Array) -> None:
        path = KeyPath(keys, lambda listed: partition.spec.owners(listed, shard.count))

        def read() -> Array:
            with shard.lock:
                shard.tables.check_growth(partition, path.keys)
                return partition.read(path.keys)

        super().__init__(path.maps, read)  # They fill as the path is taken.
        self._path = path

    def cut(self, stage: Stage) -> Sequence[Any]:
        return self._path.cut(stage)

    def merge(self, stage: Stage, pieces: list[Any]) -> None:
        self._path.merge(stage, pieces)
