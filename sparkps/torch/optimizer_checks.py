"""Trying the user's `torch.optim` optimizer on the driver, so that what can't work is refused before a job starts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import CyclicLR, ReduceLROnPlateau

from sparkps.errors import ArgumentError, SparkPSError, require
from sparkps.learn.loop.gradients import Gradient
from sparkps.learn.loop.plan import Plan
from sparkps.store import optim
from sparkps.store.buffers import size_of
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.optimizers import ModuleOptimizer, OptimizerSpec

_EXAMPLE = "optimizer=lambda model: torch.optim.AdamW(model.parameters(), lr=0.001)"
_OWN_OPTIMIZER = "give the layer its own optimizer, as in Embedding(16, optimizer=ps.optim.AdaGrad(lr=0.1))"
_TRIAL_STEPS = 1_000_000  # what a scheduler is told, since the rows haven't been counted yet


class CheckedOptimizer(NamedTuple):
    """An optimizer that has taken a trial step."""

    spec: OptimizerSpec
    name: str
    for_embeddings: dict[str, optim.Optimizer]  # by path, for the layers that have none of their own


def check_options(optimizer: Any, scheduler: Any, scheduler_step: Any) -> None:
    """Refuse arguments of the wrong kind."""
    require(
        not isinstance(optimizer, torch.optim.Optimizer | type),
        f"each worker makes its own optimizer, so give a function of the module, as in {_EXAMPLE}",
    )
    require(
        callable(optimizer) or isinstance(optimizer, optim.Optimizer | None),
        f"optimizer must be one of ps.optim, or a function as in {_EXAMPLE}, not {optimizer!r:.80}",
    )
    require(
        scheduler is None or (callable(scheduler) and not isinstance(scheduler, type)),
        "each worker makes its own scheduler, so give a function of the optimizer, as in "
        "scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, step_size=5)",
    )
    require(
        scheduler is None or callable(optimizer),
        f"scheduler needs a torch.optim optimizer, as in {_EXAMPLE}; those of ps.optim take a schedule as their lr",
    )
    require(
        scheduler_step in (None, "batch", "epoch"), f'scheduler_step must be "batch" or "epoch", not {scheduler_step!r}'
    )
    require(scheduler_step is None or scheduler is not None, "scheduler_step needs a scheduler")


def checked(spec: OptimizerSpec, plan: Plan, validates: bool) -> CheckedOptimizer:
    """Build the optimizer and its scheduler on a copy of the module, and take one step on zeros."""
    _require_joined_batches(plan)
    trial = ModuleOptimizer(spec, _TRIAL_STEPS)
    for_embeddings = _for_embeddings(trial)
    if isinstance(trial.scheduler, ReduceLROnPlateau):
        _check_plateau(trial.scheduler.mode, spec, plan, validates)
        spec = replace(spec, watches_score=True)
    name = type(trial.optimizer).__name__
    try:
        trial.step(_zero_gradients(trial))
        trial.end_epoch(1, 0.0 if spec.watches_score else None)
    except SparkPSError:
        raise
    except Exception as error:
        raise ArgumentError(f"a trial step of {name} and its scheduler failed: {error}") from error
    spec = replace(spec, state_bytes=size_of([trial.get_state()]))
    return CheckedOptimizer(spec, f"torch.optim's {name}", for_embeddings)


def _require_joined_batches(plan: Plan) -> None:
    obstacles = {
        f"consistency={plan.consistency!r}": not plan.lockstep,
        f"frequency={plan.frequency!r}": plan.window != 1,
        "model_averaging=True": plan.model_averaging,
        "a codec": plan.codec is not None,
    }
    for option, applies in obstacles.items():
        require(
            not applies,
            f"a torch.optim optimizer can't be used with {option}, since every worker runs it on the exact gradient "
            "of each step's joined batches; leave that out, or use one of ps.optim",
        )


def _check_plateau(mode: str, spec: OptimizerSpec, plan: Plan, validates: bool) -> None:
    require(spec.scheduler_step != "batch", "ReduceLROnPlateau steps after each epoch; leave scheduler_step out")
    require(validates or plan.monitor == "loss", f'monitor="{plan.monitor}" needs validation rows and evaluate')
    wanted = plan.monitor_mode or ("min" if plan.monitor == "loss" else mode)
    require(
        mode == wanted,
        f'ReduceLROnPlateau has mode="{mode}", but it watches "{plan.monitor}", whose monitor_mode is "{wanted}"; '
        "make them agree, or set monitor",
    )


def _zero_gradients(trial: ModuleOptimizer) -> dict[str, Gradient]:
    """Return a gradient for each parameter: of one row, where the layer gives sparse ones."""
    layers = [layer for layer in trial.module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
    sparse = {id(layer.weight) for layer in layers if layer.sparse}
    return {
        name: Gradient(np.zeros(1, np.int64), np.zeros_like(values[:1]))
        if id(trial.module.get_parameter(name)) in sparse
        else Gradient(None, np.zeros_like(values))
        for name, values in trial.parameters().items()
    }


def _for_embeddings(trial: ModuleOptimizer) -> dict[str, optim.Optimizer]:
    """Return the store's optimizer that stands in for torch's, for each sharded embedding that needs one."""
    groups: dict[int, dict[str, Any]] = {}
    for index, group in enumerate(trial.optimizer.param_groups):
        peak = {"max_lr": trial.scheduler.max_lrs[index]} if isinstance(trial.scheduler, CyclicLR) else {}
        groups |= dict.fromkeys(map(id, group["params"]), group | peak)
    chosen = {}
    for path, layer in embeddings_of(trial.module).items():
        if layer.optimizer is None and layer.stand_in.requires_grad:
            require(
                id(layer.stand_in) in groups,
                f"the optimizer leaves out the sharded embedding {path!r}; to train it, {_OWN_OPTIMIZER}, and "
                "otherwise call its requires_grad_(False)",
            )
            chosen[path] = _counterpart(trial.optimizer, groups[id(layer.stand_in)], path)
    return chosen


def _counterpart(optimizer: torch.optim.Optimizer, group: dict[str, Any], path: str) -> optim.Optimizer:
    """Return the store's optimizer of the same family, at the group's highest rate and without its weight decay."""
    lr = float(group.get("max_lr", group.get("initial_lr", group["lr"])))
    kind = type(optimizer)
    if lr > 0 and not group.get("maximize"):
        if kind is torch.optim.SGD:
            return optim.SGD(lr, momentum=group["momentum"])
        if kind is torch.optim.Adagrad:
            return optim.AdaGrad(lr, eps=group["eps"] ** 2, initial_accumulator=group["initial_accumulator_value"])
        if kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SparseAdam):
            beta1, beta2 = map(float, group["betas"])
            return optim.Adam(lr, beta1=beta1, beta2=beta2, eps=group["eps"])
    raise ArgumentError(
        f"the shards train the rows of {path or 'the embedding'!r}, and have nothing like this {kind.__name__}; "
        + _OWN_OPTIMIZER
    )
