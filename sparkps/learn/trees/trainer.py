"""A fit of boosted trees: reading the rows, running the rounds, stopping early, and building the forest.

Whatever enters the model is an integer sum or a function of one row. So the model is the same, bit for bit,
however the rows are ordered or partitioned. A round is a step, which commits its trees. After a loss, new
workers replay those trees to get their margins back.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import LimitError
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.early_stopping import BEST_ROUND, BestRound, EarlyStopping
from sparkps.learn.metrics import METRICS
from sparkps.learn.predictor import Predictor
from sparkps.learn.resume_log import ResumeLog
from sparkps.learn.trainer import Resources, Training
from sparkps.learn.trees import assembly, joining, loading, warm_up
from sparkps.learn.trees.booster import Booster, Round, RowBooster, Task
from sparkps.learn.trees.builder import PackedTree, TreeParams
from sparkps.learn.trees.initial import InitialForest, matched
from sparkps.learn.trees.label_scale import LabelScale, scale_labels
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.losses import Loss, RowLoss
from sparkps.learn.trees.ranking import LambdaRank, RankingBooster, with_whole_groups
from sparkps.learn.trees.seen import Seen, category_keys

_MAX_ROWS = 2**31
_MAX_WEIGHT = 1e300  # that a model records, so that sums stay finite
History = dict[str, list[float]]


class Boosted(NamedTuple):
    """The result of a fit: the model, and each round's losses by name."""

    predictor: Predictor
    history: History


@dataclass(frozen=True)
class TreeTrainer:
    """The `Trainer` of boosted trees."""

    label_spec: LabelSpec
    loss: Loss
    rounds: int
    params: TreeParams
    stopping: EarlyStopping
    threads: int = 1
    initial: InitialForest | None = None

    def continuing(self, model: Predictor | None, decay: float) -> "TreeTrainer":
        """Return the trainer that adds its rounds to those of a model, if one is given."""
        if model is None:
            return self
        spec, initial = matched(model, decay, self.label_spec, self.loss)
        initial.require_obeys(self.params.constraints, spec.features)
        loss = replace(self.loss, first_margin=float(initial.forest.base[0]))  # The rows needn't give one.
        return replace(self, label_spec=spec, loss=loss, initial=initial)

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
        scale = LabelScale()
        if self.loss.scales_labels:
            scale = scale_labels(worker, data.targets, data.initial_margins, self.label_spec.label)
        booster = self._booster(worker, data, scale)
        earlier_weight = booster.restrain(self.initial, self.label_spec.features) if self.initial else 0.0
        trees, history = self._boost(worker, booster, scale)
        nodes = assembly.nodes_of(trees)
        if earlier_weight:
            trees = [tree[:-1] for tree in trees]  # without their withheld steps
        scale.restore_model(nodes, booster.base, 2 * self.loss.gradient_power, self.label_spec.label)
        if self.params.absolute_penalties:  # Gains and covers then count in the user's own weights too.
            nodes["gain"] *= data.stats.mean_weight
            nodes["cover"] *= data.stats.mean_weight
        if worker.rank:
            return None
        features = replace(self.label_spec.features, width=data.stats.width - len(data.terms))
        forest = assembly.forest_of(data, features, trees, nodes, booster.base, self.loss.link)
        if self.initial:
            forest = joining.joined(self.initial.forest, forest, data.stats.width - len(data.terms))
        forest = forest.with_seen(self._seen(data, earlier_weight, has_learned=bool(trees)))
        return Boosted(Predictor(features, data.stats.classes, forest), history)

    def collect(self, store: Store, results: list[Boosted]) -> Boosted:
        """Return worker 0's result."""
        return results[0]

    def _seen(self, data: BinnedRows, earlier_weight: float, has_learned: bool) -> Seen | None:
        """Return the new forest's record of its rows. Those from which no tree has learned don't count."""
        if not has_learned:
            return self.initial.forest.seen if self.initial else None
        known = self.initial.known_categories if self.initial else {}
        for feature, categories in data.categories().items():
            known[feature] = np.union1d(known.get(feature, np.empty(0, np.int64)), category_keys(categories))
        weight = min(data.stats.rows * data.stats.mean_weight, _MAX_WEIGHT)
        return Seen(min(earlier_weight, _MAX_WEIGHT), weight, data.digest, self.loss.target, known)

    def _load(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> BinnedRows:
        if self.label_spec.group:
            source = with_whole_groups(source)
        params = self.params
        data = loading.load(worker, source, self.label_spec, params.max_bins, params.row_fraction < 1, self.initial)
        if data.stats.rows > _MAX_ROWS:
            raise LimitError(f"trees train on at most {_MAX_ROWS:,} rows, not {data.stats.rows:,}; sample the rows")
        for targets in data.targets:
            self.loss.check_labels(targets.labels, self.label_spec.label)
            if targets.offsets is not None:
                self.loss.check_offsets(targets.offsets, str(self.label_spec.features.offset))
        return data

    def _booster(self, worker: Worker, data: BinnedRows, scale: LabelScale) -> Booster[Any]:
        spec = self.label_spec
        loss = self.loss.for_dataset(data.stats)
        task = Task(
            self.params, spec.label, spec.features.offset is not None, scale, self.stopping.metric, self.threads
        )
        if isinstance(loss, RowLoss):
            return RowBooster(worker, data, loss, task)
        assert isinstance(loss, LambdaRank)
        return RankingBooster(worker, data, loss, task, str(spec.group))

    def _boost(self, worker: Worker, booster: Booster[Any], scale: LabelScale) -> tuple[list[PackedTree], History]:
        """Run the rounds. Return the trees that the model keeps, in the unit of training, and all rounds' figures."""
        log = ResumeLog(worker, "round", shared=True)
        rule = self.stopping
        loss_power = self.loss.value_power
        power = METRICS[rule.metric].power if rule.metric in METRICS else loss_power
        best = BestRound(rule, scale.scaled(self.loss.tolerance_floor, power))
        history: History = {"loss": []}
        trees: list[PackedTree] = []
        earlier = self.initial.rounds if self.initial else 0
        for number in range(1, self.rounds + 1):
            new_trees, training, validation = _run_or_replay(worker, booster, log, earlier + number)
            trees += new_trees
            history["loss"].append(scale.restored(training, loss_power))
            worker.report(done=number, total=self.rounds, loss=history["loss"][-1], rows=number * booster.size)
            if validation is not None:
                history.setdefault(rule.curve, []).append(scale.restored(validation, power))
                best.add(validation)
                history[BEST_ROUND] = [best.number]
                if best.ends_fit:
                    break
        return trees[: best.number * len(booster.base)] if best.number and rule.keeps_best else trees, history


def _run_or_replay(worker: Worker, booster: Booster[Any], log: ResumeLog, number: int) -> Round:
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
