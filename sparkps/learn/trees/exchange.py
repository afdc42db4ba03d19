"""A worker's side of the split search: the reductions that take histograms to the shards that own their features.

A piece is a request and then the fields of `Histograms` or of a `Grid`. All workers make the same request. An answer
is a `SPLIT` for each node, as bytes.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels.keys import seed_of
from sparkps.learn.trees import grids, levels, pieces
from sparkps.learn.trees.binning import BinMapper
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.pieces import Histograms
from sparkps.learn.trees.split_records import SPLIT, SplitParams, root_request
from sparkps.store.buffers import size_of
from sparkps.store.collectives import Combiner, Reduction

_FEW_BINS = 1 << 22  # in all nodes of a tree: under 100 MB, which a worker can spare


class Exchange:
    """Finds the best splits for all workers' histograms. With `bits`, those are quantized as they leave a worker.

    `features` are all of the mapper's, and the shards hold the histograms of up to so many `nodes`.
    """

    def __init__(
        self, worker: Worker, mapper: BinMapper, features: OwnedFeatures, nodes: int, bits: int | None
    ) -> None:
        self._worker = worker
        self._bits = bits
        self._seed = 0

        # With nothing to add up, a worker searches its own histograms. On small data, round trips are half
        # of a fit.
        alone = worker.size == 1 and worker.num_shards == 1
        few_bins = mapper.bins * nodes <= _FEW_BINS
        self._local_memory: dict[str, Any] | None = {} if alone and few_bins and not bits else None

        owners = _Owners(mapper, worker.num_shards)
        self._root = _search_by(levels.split_root, owners)
        self._level = _search_by(levels.split_level, owners)
        set_up = Reduction(owners.cut_features, _longest, levels.set_up_shard, _longest, any_order=True)
        self._reduce(set_up, [] if worker.rank else features)

    def split_root(self, params: SplitParams, crowding: Array, histograms: Histograms) -> Array:
        """Start a tree, and return the root's `SPLIT` in an array."""
        self._seed = params.seed
        return self._search(self._root, root_request(params, crowding), histograms)

    def split_level(self, rules: Array, histograms: Histograms) -> Array:
        """Return the `SPLIT`s of the next level's new nodes. The histograms are those of the rules' built nodes."""
        return self._search(self._level, rules, histograms)

    def _search(self, reduction: Reduction, request: Array, histograms: Histograms) -> Array:
        exact_bytes = None
        if self._bits:
            # Once merged, they no longer show how threads or blocks have divided the rows.
            exact_bytes = size_of([request, histograms])
            self._seed = seed_of(self._seed, self._worker.rank)
            histograms = pieces.quantized(pieces.merged([histograms]), self._bits, self._seed)
        return self._reduce(reduction, [request, *histograms], exact_bytes).view(SPLIT)

    def _reduce(self, reduction: Reduction, value: Any, exact_bytes: int | None = None) -> Any:
        if self._local_memory is None:
            return self._worker.reduce(reduction, value, exact_bytes)
        return reduction.finish(self._local_memory, [value])


class _Owners:
    """Which shard owns which features. Shard 0 takes part even if there are none, since a root needs its totals."""

    def __init__(self, mapper: BinMapper, shards: int) -> None:
        self._first_features = mapper.shard_bounds(shards)
        self._first_bins = mapper.starts[self._first_features]

    def cut_features(self, value: Sequence[Any], bounds: Sequence[int]) -> list[Any]:
        """Cut the `OwnedFeatures` that worker 0 sends. The other workers send empty lists."""
        parts: list[Any] = [None] * (len(bounds) - 1)
        for run in self._runs_with_features(bounds):
            first, stop = self._first_features[[bounds[run], bounds[run + 1]]].tolist()
            parts[run] = OwnedFeatures(*value).within(first, stop) if value else []
        return parts

    def cut_histograms(self, value: Sequence[Any], bounds: Sequence[int]) -> list[Any]:
        """Cut a piece into one for each run of shards, or None where those own no feature."""
        request, *fields = value
        runs = self._runs_with_features(bounds)
        bin_bounds = self._first_bins.take([*(bounds[run] for run in runs), bounds[-1]])
        parts: list[Any] = [None] * (len(bounds) - 1)
        for run, histograms in zip(runs, grids.cut(grids.form_of(fields), bin_bounds), strict=True):
            parts[run] = [request, *histograms]
        return parts

    def _runs_with_features(self, bounds: Sequence[int]) -> list[int]:
        spans = itertools.pairwise(self._first_features.take(bounds).tolist())
        return [run for run, (first, stop) in enumerate(spans) if first < stop or bounds[run] == 0]


def _search_by(finish: Combiner, owners: _Owners) -> Reduction:
    return Reduction(owners.cut_histograms, _merge, finish, _best_splits, any_order=True)


def _longest(parts: list[Any]) -> Any:
    return max(parts, key=len)


def _merge(parts: list[Any]) -> list[Any]:
    return [parts[0][0], *grids.merged([grids.form_of(part[1:]) for part in parts])]


def _best_splits(answers: list[Array]) -> Array:
    """Return each node's best split. Earlier shards own the lower features, and win ties."""
    if len(answers) == 1:
        return answers[0]
    all_splits = np.concatenate(answers)
    best = all_splits[: len(answers[0])]
    _keep_best(all_splits.view(SPLIT), len(best) // SPLIT.itemsize)
    return best


@kernel
def _keep_best(splits: Array, nodes: int) -> None:
    """Write each node's best split to the first of several answers, which lie end to end."""
    for other in range(nodes, len(splits)):
        node = other % nodes
        if splits[other].penalized_gain > splits[node].penalized_gain:
            splits[node] = splits[other]
