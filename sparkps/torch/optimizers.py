"""A `torch.optim` optimizer and its scheduler, as every worker runs them on the joined gradient."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler

from sparkps.errors import ArgumentError, require
from sparkps.learn.loop.gradients import Gradient
from sparkps.learn.loop.trainable import Arrays
from sparkps.torch import internals, state_encoding
from sparkps.torch.copying import copy_with
from sparkps.torch.state import trained_parameters
from sparkps.torch.tensors import as_numpy

_FOR_EACH_BATCH = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)
_SCHEDULED = ("params", "param_names", "lr", "initial_lr", "momentum", "betas")  # A replay of the schedule sets these.


@dataclass(frozen=True)
class OptimizerSpec:
    """What makes each worker's optimizer. Where its functions referred to the user's module, they refer to `module`."""

    module: nn.Module
    new_optimizer: Callable[[nn.Module], Any]
    new_scheduler: Callable[..., Any] | None
    scheduler_step: str | None
    # A trial step tells these:
    watches_score: bool = False  # whether the scheduler is a `ReduceLROnPlateau`
    state_bytes: int = 0

    def __call__(self, total_steps: int) -> "ModuleOptimizer":
        """Return a worker's optimizer."""
        optimizer = ModuleOptimizer(self, total_steps)
        scheduler = optimizer.scheduler
        if isinstance(scheduler, lr_scheduler.OneCycleLR) and self.scheduler_step != "epoch":
            require(
                scheduler.total_steps >= total_steps,
                f"OneCycleLR ends after {scheduler.total_steps} steps, but training takes {total_steps}; write "
                "scheduler=lambda optimizer, total_steps: OneCycleLR(optimizer, max_lr, total_steps)",
            )
        return optimizer


class ModuleOptimizer:
    """A copy of the module with its optimizer and scheduler, as a `WorkerOptimizer`.

    A scheduler's state is never saved, since it may hold functions. It is restored by taking its steps again.

    Attributes:
        module: The copy, whose parameters the optimizer changes.
        optimizer: What the user's function made of the copy.
        scheduler: What the user's function made of the optimizer, or None.
    """

    def __init__(self, spec: OptimizerSpec, total_steps: int) -> None:
        self._spec = spec
        self._total_steps = total_steps
        self._has_state = False
        self._epochs = 0
        self._build()

    def parameters(self) -> Arrays:
        """Return the trained parameters' values, which the next step may change in place."""
        return {name: as_numpy(parameter) for name, parameter in self._parameters.items()}

    def assign(self, values: Arrays) -> None:
        """Set some of the parameters."""
        with torch.no_grad():
            for name, array in values.items():
                self._parameters[name].copy_(torch.tensor(array))

    def step(self, gradients: dict[str, Gradient]) -> None:
        """Take the optimizer's step, and that of a scheduler which steps after each batch."""
        for name, parameter in self._parameters.items():
            parameter.grad = _as_tensor(gradients[name], parameter) if name in gradients else None
        self.optimizer.step()
        if self._steps_each_batch:
            self._step_scheduler(None)

    def end_epoch(self, epochs: int, score: float | None) -> None:
        """Take the step of a scheduler that steps after each epoch, unless it has been taken."""
        if epochs > self._epochs and self.scheduler is not None and not self._steps_each_batch:
            self._step_scheduler(score)
        self._epochs = epochs

    def get_state(self) -> dict[str, Any]:
        """Return the parameters, the optimizer's state by their names, and the scheduler's steps so far."""
        own = self.optimizer.state
        # Some optimizers keep counts and estimates among their groups' settings.
        changed = [
            {key: value for key, value in group.items() if key not in _SCHEDULED and value is not first.get(key)}
            for group, first in zip(self.optimizer.param_groups, self._first_groups, strict=True)
        ]
        by_name = {name: own[parameter] for name, parameter in self._parameters.items() if parameter in own}
        return {
            "parameters": self.parameters(),
            "state": {name: state_encoding.encode(state) for name, state in by_name.items()},
            "groups": [state_encoding.encode(entries) for entries in changed],
            "epochs": self._epochs,
            "scheduler steps": self._scheduler_steps,
            "scores": list(self._scores),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from what `get_state` returned. Settings, such as the rate, come from this call's functions."""
        if self._has_state:
            self._build()
        self._has_state = True
        self.assign(state["parameters"])
        self._epochs = state["epochs"]
        if self.scheduler is not None:
            internals.note_optimizer_step(self.optimizer)
            for score in state["scores"] if self._spec.watches_score else [None] * state["scheduler steps"]:
                self._step_scheduler(score)
        for name, encoded in state["state"].items():
            self.optimizer.state[self._parameters[name]] = state_encoding.decode(encoded)
        for group, encoded in zip(self.optimizer.param_groups, state["groups"], strict=False):
            group.update(state_encoding.decode(encoded))

    def _build(self) -> None:
        spec = self._spec
        functions = [spec.new_optimizer, spec.new_scheduler]
        self.module, (new_optimizer, new_scheduler) = copy_with(spec.module, functions, rows=False)
        self._parameters = trained_parameters(self.module)
        self.optimizer = _checked_optimizer(new_optimizer(self.module), self.module)
        self.scheduler = None if new_scheduler is None else _scheduler(new_scheduler, self.optimizer, self._total_steps)
        usual = "batch" if isinstance(self.scheduler, _FOR_EACH_BATCH) else "epoch"
        self._steps_each_batch = self.scheduler is not None and (spec.scheduler_step or usual) == "batch"
        self._first_groups = [dict(group) for group in self.optimizer.param_groups]
        self._scheduler_steps = 0
        self._scores: list[float] = []

    def _step_scheduler(self, score: float | None) -> None:
        assert self.scheduler is not None
        self._scheduler_steps += 1
        if score is None:
            self.scheduler.step()
        else:
            self._scores.append(score)
            self.scheduler.step(score)


def _as_tensor(gradient: Gradient, parameter: nn.Parameter) -> torch.Tensor:
    """Return a gradient as autograd would leave it: sparse, if it has only some rows."""
    values = torch.as_tensor(gradient.values) if gradient.values.flags.writeable else torch.tensor(gradient.values)
    values = values.to(parameter.dtype)
    if gradient.rows is None:
        # Fused optimizers need a gradient that is laid out as its parameter is.
        return values if parameter.is_contiguous() else torch.empty_like(parameter).copy_(values)
    rows = torch.from_numpy(gradient.rows)[None]
    return torch.sparse_coo_tensor(rows, values, parameter.shape, is_coalesced=True, check_invariants=False)


def _checked_optimizer(optimizer: Any, module: nn.Module) -> torch.optim.Optimizer:
    require(
        isinstance(optimizer, torch.optim.Optimizer),
        f"the function for optimizer must return one of torch.optim, not a {type(optimizer).__name__}",
    )
    name = type(optimizer).__name__
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    require(
        closure is None or closure.default is not closure.empty,
        f"{name} runs the module again within a step, which workers can't do; use another optimizer",
    )
    own = set(map(id, module.parameters()))
    require(
        all(id(parameter) in own for group in optimizer.param_groups for parameter in group["params"]),
        f"{name} has a parameter that isn't the module's; build it from the module that the function is given",
    )
    return optimizer


def _scheduler(function: Callable[..., Any], optimizer: torch.optim.Optimizer, total_steps: int) -> Any:
    """Return the function's scheduler. It gets `total_steps` if it has a parameter of that name without a default."""
    parameter = inspect.signature(function).parameters.get("total_steps")
    wants_steps = parameter is not None and parameter.default is parameter.empty
    scheduler = function(optimizer, total_steps=total_steps) if wants_steps else function(optimizer)
    if not callable(getattr(scheduler, "step", None)) or scheduler is optimizer:
        raise ArgumentError(f"the function for scheduler must return a scheduler, not a {type(scheduler).__name__}")
    require(
        getattr(scheduler, "optimizer", optimizer) is optimizer,
        "the scheduler is for another optimizer; build it from the one that the function is given",
    )
    return scheduler
