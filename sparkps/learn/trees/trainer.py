"""A fit of boosted trees: reading the rows, running the rounds, stopping early, and building the forest.

Whatever enters the model is an integer sum or a function of one row. So the model is the same, bit for bit,
however the rows are ordered or partitioned. A round is a step, which commits its trees. After a loss, new
workers replay those trees to get their margins back.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import LimitError
from sparkps.jit import Array
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.predictor import Predictor
from sparkps.learn.resume_log import ResumeLog
from sparkps.learn.trainer import Resources, Training
from sparkps.learn.trees import doubles, loading, warm_up
from sparkps.learn.trees.booster import Booster, Round, TreeParams
from sparkps.learn.trees.forest import NODE, Categories, Forest
from sparkps.learn.trees.label_scale import LabelScale, scale_labels
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss

_MAX_ROWS = 2**31
_MAX_BINS = 255  # so that a byte also holds the bin for missing values


class Boosted(NamedTuple):
    """The result of a fit: the model, and each round's losses by name."""

    predictor: Predictor
    history: dict[str, list[float]]


@dataclass(frozen=True)
class EarlyStopping:
    """When the validation loss ends a fit."""

    patience: int  # rounds without a better loss
    tolerance: float  # the fraction of the loss by which a better one must fall
    lenient_rounds: int  # the first rounds, in which `tolerance` doesn't apply

    def least_fall(self, number: int, loss: float) -> float:
        """Return by how much a `loss` of this size in round `number` must lie below the best so far."""
        if not self.tolerance or number <= self.lenient_rounds:
            return 0.0
        return self.tolerance * loss


@dataclass(frozen=True)
class TreeTrainer:
    """The `Trainer` of boosted trees."""

    label_spec: LabelSpec
    loss: Loss
    rounds: int
    params: TreeParams
    stopping: EarlyStopping
    threads: int = 1

    def start(self, store: Store, resources: Resources) -> Training:
        """Return the fit. It declares no table, since histograms last for one level and travel in collectives."""
        if store.placement != "barrier":  # Workers on this machine find the kernels in its cache.
            warm_up.start()
        trainer = replace(self, threads=resources.threads)
        return Training(trainer, partial(trainer.collect, store), any_order=True)

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> Boosted | None:
        """Train on this worker's rows. Only worker 0 returns the result."""
        worker.resume()
        data = self._load(worker, source)
        scale = scale_labels(worker, data.targets) if self.loss.scales_labels else LabelScale()
        booster = Booster(worker, data, self.loss.for_dataset(data.stats), self.params, scale, self.threads)
        trees, history = self._boost(worker, booster, scale)
        for number, tree in enumerate(trees):
            tree["tree"] = number
        nodes = np.concatenate([np.empty(0, NODE), *trees])
        scale.restore_model(nodes, booster.base, 2 * self.loss.gradient_power, self.label_spec.label)
        if worker.rank:
            return None
        return Boosted(self._predictor(data, nodes, booster.base), history)

    def collect(self, store: Store, results: list[Boosted]) -> Boosted:
        """Return worker 0's result."""
        return results[0]

    def _load(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> BinnedRows:
        max_bins = min(self.params.max_bins, _MAX_BINS)
        subsampled = self.params.row_fraction < 1
        data = loading.load(worker, source, self.label_spec, max_bins, subsampled)
        if data.stats.rows > _MAX_ROWS:
            raise LimitError(f"trees train on at most {_MAX_ROWS:,} rows, not {data.stats.rows:,}; sample the rows")
        for targets in data.targets:
            self.loss.check_labels(targets.labels, self.label_spec.label)
        return data

    def _boost(self, worker: Worker, booster: Booster, scale: LabelScale) -> tuple[list[Array], dict[str, list[float]]]:
        """Run the rounds. Return the trees up to the best round, in the unit of training, and all rounds' losses."""
        log = ResumeLog(worker, "round", shared=True)
        power = self.loss.value_power
        loss_floor = scale.scaled(self.loss.tolerance_floor, power)
        history: dict[str, list[float]] = {"loss": []}
        trees: list[Array] = []
        best_loss = math.inf
        best_round = 0
        for number in range(1, self.rounds + 1):
            new_trees, training, validation = _run_or_replay(worker, booster, log, number)
            trees += [nodes.view(NODE) for nodes, _ in new_trees]
            history["loss"].append(scale.restored(training, power))
            rows = number * booster.size
            worker.report(done=number, total=self.rounds, loss=history["loss"][-1], rows=rows)
            if validation is None:
                best_round = number
                continue
            history.setdefault("validation loss", []).append(scale.restored(validation, power))
            least_fall = self.stopping.least_fall(number, max(validation, loss_floor))
            if number == 1 or best_loss - validation > least_fall:
                best_loss = validation
                best_round = number
            elif number - best_round >= self.stopping.patience:
                break
        return trees[: best_round * len(booster.base)], history

    def _predictor(self, data: BinnedRows, nodes: Array, base: Array) -> Predictor:
        """Return the trained trees as a forest, with thresholds in the features' own type."""
        features = replace(self.label_spec.features, width=data.stats.width)
        if features.precise:
            nodes = doubles.with_thresholds(nodes, data.bin_mapper, data.edges)
        forest = Forest(nodes, base, _categories(data, nodes), self.loss.link)
        return Predictor(features, data.stats.classes, forest)


def _run_or_replay(worker: Worker, booster: Booster, log: ResumeLog, number: int) -> Round:
    """Run a round and commit it, or replay it if earlier workers have."""
    committed = log.take(number)
    if committed is not None:
        result = Round(*committed)
        with worker.phase("recovery"):
            booster.replay(result)
        return result
    result = booster.run_round(number)
    log.write(number, list(result))
    worker.clock()
    return result


def _categories(data: BinnedRows, nodes: Array) -> Categories:
    """Return the categories of each categorical feature that some node splits on."""
    edges = data.edges
    categories: Categories = {}
    for index in np.flatnonzero(edges.categorical & np.isin(edges.features, nodes["feature"])).tolist():
        feature = int(edges.features[index])
        categories[feature] = data.names.get(feature, edges.categories(index).tolist())
    return categories
