"""A module and its loss as the loop's learner, on one worker."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import DataError, require
from sparkps.kernels.keys import seed_of
from sparkps.learn.loop.examples import Examples, HeldExamples
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.trainable import Arrays
from sparkps.torch import state
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.internals import GradientHooks
from sparkps.torch.losses import LossCaller, TaskLosses, follower_of, is_builtin, null_places, takes_weights
from sparkps.torch.means import MeanTracer
from sparkps.torch.tensors import InputAdapter, assigned_device
from sparkps.torch.weighting import LossRescaler, ScoredBatch, TargetSurvey, joined_loss

# torch has one random stream for a process, so workers that are threads take turns to seed it and run forward.
_RANDOM_STREAM = threading.Lock()


@dataclass(frozen=True)
class ModuleSpec:
    """What makes each worker's learner. Where its functions referred to the user's module, they refer to `module`."""

    module: nn.Module
    loss: Callable[..., torch.Tensor]
    evaluate: Callable[..., Any] | None
    hooks: dict[str, GradientHooks]
    tables: dict[str, str]  # the table of each embedding layer, by the layer's path
    plan: Plan

    def __call__(self, worker: Worker, examples: HeldExamples) -> "ModuleLearner":
        """Return a worker's learner."""
        return ModuleLearner(self, worker, examples)


class ModuleLearner:
    """One worker's copy of the module and the loss, as a `Learner`."""

    def __init__(self, spec: ModuleSpec, worker: Worker, examples: HeldExamples) -> None:
        companions = [spec.loss, spec.evaluate, spec.hooks]
        module, (self._loss, self._evaluate, hooks) = copy_with(spec.module, companions, rows=True)
        self._module = module
        self._plan = spec.plan
        self._unasked_keys = examples.first(0).unasked_keys
        self._adapter = InputAdapter(module, assigned_device(), self._unasked_keys)
        device = self._adapter.device
        if isinstance(self._loss, nn.Module):
            self._loss.to(device)
        state.register_hooks(module, hooks)
        self._trained = state.TrainedState(module)
        self._untrained = state.UntrainedState(module, spec.module)
        self._embeddings = embeddings_of(module)
        self._tables = {path: worker.keyed_table(name) for path, name in spec.tables.items()}
        self._frozen = state.frozen_layers(module)
        self._enter_training()
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d) and layer.track_running_stats and layer.training:
                layer.register_forward_pre_hook(self._use_running_statistics_for_one_row)

        plan = spec.plan
        joins_batches = plan.lockstep and plan.window == 1 and plan.reduce == "mean" and worker.size > 1
        survey = TargetSurvey.of(worker, examples)
        functions = self._loss.by_label.values() if isinstance(self._loss, TaskLosses) else [self._loss]
        is_torchs = all(map(is_builtin, functions))
        self._rescaler = LossRescaler(worker, joins_batches, survey, is_torchs)
        self._training_loss = LossCaller(self._loss, self._adapter, survey.has_nulls)
        self._random = torch.default_generator
        if device.type == "cuda":
            self._random = torch.cuda.default_generators[device.index]
        self._batches = 0

    def gradient(self, model: Arrays, batch: Examples, seed: int) -> tuple[Any, Any]:
        """Run the module forward and backward on a batch. Return the loss, and the gradients by name."""
        features, labels = batch.arguments()
        self._trained.load(model)
        for layer in self._embeddings.values():
            layer.record_rows()
        with _RANDOM_STREAM:
            self._random.manual_seed(seed)
            outputs = self._adapter.outputs(features)
            own_loss = self._training_loss(outputs, labels, batch.weights, batch.size)
        self._batches += 1
        if self._batches.bit_count() == 1:  # The check walks the graph, so it runs only in batches 1, 2, 4, ...
            _require_own_parameters(own_loss.value, self._module)
        loss, factor = self._rescaler.rescaled(own_loss, batch)
        loss.backward()
        rows = {path: layer.take_gradient() for path, layer in self._embeddings.items()}
        return loss.item() * factor, self._trained.gradients() | rows

    def skip_step(self) -> None:
        """Take part in the step's exchange of weights, without rows."""
        self._rescaler.skip_step()

    def edited(self, model: Arrays) -> Arrays:
        """Return the parameters that the module wrote to in the last batch."""
        return self._trained.edited(model)

    def evaluate(self, model: Arrays, buffers: Arrays, tables: dict[str, KeyedTable], rows: Examples) -> Any:
        """Score the model in eval mode, and then put this worker's own buffers and modes back."""
        if rows.unasked_keys != self._unasked_keys:  # "7" has another key than 7.
            raise DataError("validation has strings where the training rows have numbers, or the reverse")
        self._trained.load({name: values.copy() for name, values in model.items()})  # The module may write to them.
        own_buffers = {name: values.copy() for name, values in self._untrained.changed(compare=True).items()}
        self.set_buffers(buffers)
        for path, table in tables.items():
            self._embeddings[path].row_source = table
        self._module.eval()
        with torch.no_grad():
            scores = {"loss": self._mean_loss(rows)} if self._evaluate is None else self._user_scores(rows)
        self._untrained.restore(own_buffers)
        self._enter_training()
        return scores

    def changed_buffers(self, compare: bool) -> Arrays:
        """Return the buffers and frozen parameters that the module has changed."""
        return self._untrained.changed(compare)

    def set_buffers(self, buffers: Arrays) -> None:
        """Write into the module's buffers and frozen parameters."""
        state.set_untrained(self._module, buffers)

    def _enter_training(self) -> None:
        """Put the layers that aren't frozen in training mode, and give the embeddings the model's own tables."""
        self._module.train()
        for layer in self._frozen:
            layer.training = False
        for path, embedding in self._embeddings.items():
            embedding.row_source = self._tables[path]

    def _use_running_statistics_for_one_row(self, layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        """Put a batch normalization in eval mode for a batch of one row, which has no statistics of its own."""
        batch = inputs[0]
        channels = batch.shape[1]
        layer.training = self._module.training and batch.numel() > channels

    def _user_scores(self, rows: Examples) -> Any:
        """Return what the user's `evaluate` makes of all validation rows."""
        features, labels = rows.arguments()
        features = self._adapter.features(features)
        by_name = labels if isinstance(labels, dict) else {} if labels is None else {None: labels}
        tensors = self._adapter.labels(by_name)
        follower = follower_of(by_name, tensors, null_places(by_name))
        gets_weights = rows.weights is not None and takes_weights(self._evaluate, position=3)
        weights = [self._adapter.weights(rows.weights)] if rows.weights is not None and gets_weights else []
        tracer = MeanTracer(tensors, follower, weights[0] if weights else None, applies_weights=False)
        hook = self._module.register_forward_hook(lambda _, __, outputs: tracer.add_outputs(outputs))
        with hook, self._adapter.traced(features), tracer:
            scores = self._evaluate(self._module, features, tensors.get(None, tensors or None), *weights)
        follower.require_left_out("evaluate")
        return scores

    def _mean_loss(self, rows: Examples) -> float:
        """Return the mean loss, in batches made as in training, since a row's loss may depend on the others."""
        order = np.arange(rows.size)
        if self._plan.shuffle:
            np.random.default_rng(seed_of(self._plan.seed, "validation")).shuffle(order)
        scored = []
        batch_loss = LossCaller(self._loss, self._adapter)
        for start in range(0, rows.size, self._plan.batch_size):
            batch = rows.take(order[start : start + self._plan.batch_size])
            features, labels = batch.arguments()
            outputs = self._adapter.outputs(features)
            with torch.enable_grad():  # to tell what each weighted mean adds to the loss
                loss = batch_loss(outputs, labels, batch.weights, batch.size)
                scored.append(ScoredBatch.of(loss, batch.size))
        return joined_loss(scored)


def _require_own_parameters(loss: torch.Tensor, module: nn.Module) -> None:
    """Refuse a loss that has a gradient for a parameter outside the module, since that gradient would be lost."""
    own = set(map(id, module.parameters()))
    seen: set[Any] = {None}
    pending = [loss.grad_fn]
    while pending:
        node: Any = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter):
            require(
                id(leaf) in own,
                f"the loss uses a parameter of shape {tuple(leaf.shape)} outside the workers' copy of the module, "
                "which wouldn't be trained; move it into the module, or freeze it. If it is the module's, reach it "
                "through self or from a function: a class's methods that name a global keep seeing the original",
            )
