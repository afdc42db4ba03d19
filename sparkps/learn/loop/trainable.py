"""What the loop needs of a model, and how a dict of numpy arrays with a gradient function provides it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sparkps.client.checks import as_array
from sparkps.client.store import Store
from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.loop.examples import Examples, HeldExamples, InputTypes
from sparkps.learn.loop.gradients import Gradient
from sparkps.learn.loop.plan import Plan

Arrays = dict[str, Array]
ModelFunction = Callable[[Arrays, Any, Any], Any]  # of (model, features, labels)


class Learner(Protocol):
    """A model's code, on one worker."""

    def gradient(self, model: Arrays, batch: Examples, seed: int) -> tuple[Any, Any]:
        """Return the batch's mean loss, or None, and its mean gradient by name."""

    def skip_step(self) -> None:
        """Take part in a step in which only other workers have rows."""

    def edited(self, model: Arrays) -> Arrays:
        """Return the new values of the parameters that the last call of `gradient` wrote to, perhaps in `model`."""

    def evaluate(self, model: Arrays, buffers: Arrays, tables: dict[str, KeyedTable], rows: Examples) -> Any:
        """Return scores by name.

        `buffers` has the workers' mean of those that training has changed. `tables` replace the model's keyed ones.
        """

    def changed_buffers(self, compare: bool) -> Arrays:
        """Return the buffers that training has changed. Without `compare`, a newly changed one may be missed."""

    def set_buffers(self, buffers: Arrays) -> None:
        """Restore the buffers that `changed_buffers` returned before a recovery."""


LearnerFactory = Callable[[Worker, HeldExamples], Learner]


class WorkerOptimizer(Protocol):
    """A model's own optimizer with a copy of the parameters. Every worker has one, and all take the same steps."""

    def parameters(self) -> Arrays:
        """Return the values, which the next step may change in place."""

    def assign(self, values: Arrays) -> None:
        """Set some of the parameters."""

    def step(self, gradients: dict[str, Gradient]) -> None:
        """Update the parameters that have a gradient."""

    def end_epoch(self, epochs: int, score: float | None) -> None:
        """Learn that so many epochs have ended, unless that is known. `score` is given if the optimizer watches one."""

    def get_state(self) -> dict[str, Any]:
        """Return all that changes, as worker state, with the values under "parameters". It may share their memory."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Take what `get_state` returned. The optimizer has taken no step of its own."""


class OptimizerFactory(Protocol):
    """What makes each worker's `WorkerOptimizer`. It is pickled for the workers."""

    @property
    def watches_score(self) -> bool:
        """Whether the optimizer needs each epoch's score."""

    @property
    def state_bytes(self) -> int:
        """The size of the optimizer's `get_state`."""

    def __call__(self, total_steps: int) -> WorkerOptimizer:
        """Return an optimizer for a training of so many steps."""


class Trainable(Protocol):
    """A model, on the driver. Buffers are arrays that a worker changes by itself, such as a running mean."""

    parameters: Arrays
    buffer_shapes: dict[str, tuple[int, ...]]
    input_types: InputTypes
    keyed_names: list[str]  # those of the keyed tables' gradients
    keeps_tables: bool  # whether the trained model's keyed tables stay in the store
    own_optimizer: OptimizerFactory | None  # for the parameters, in place of the plan's
    optimizer_name: str | None  # of `own_optimizer`, for a check that training goes on with the same

    def declare(self, store: Store, with_rows: bool) -> dict[str, KeyedTable]:
        """Make the keyed tables, and return them by `keyed_names`. Without `with_rows`, they may be left empty."""

    def discard(self, store: Store) -> None:
        """Drop the tables that `declare` made."""

    def learner_factory(self, plan: Plan) -> LearnerFactory:
        """Return what makes a worker's `Learner`. It is pickled for the workers."""

    def copy_with(self, parameters: Arrays, buffers: Arrays, is_over: threading.Event) -> Any:
        """Return a copy of the model with these values. Its keyed tables go with them until `is_over` is set."""

    def finish(self, parameters: Arrays, buffers: Arrays, peaks: dict[str | None, float]) -> Any:
        """Return the trained model. The store is still open. `peaks` has each input's `RoundingReport.peak`."""


@dataclass(frozen=True)
class _FunctionLearner:
    """A user's functions as a `Learner`. It has no state, so it is also its own factory."""

    differentiate: ModelFunction
    score: ModelFunction | None

    def __call__(self, worker: Worker, examples: HeldExamples) -> Learner:
        return self

    def gradient(self, model: Arrays, batch: Examples, seed: int) -> tuple[Any, Any]:
        answer = self.differentiate(_read_only(model), *batch.arguments())
        has_loss = isinstance(answer, tuple) and len(answer) == 2
        return answer if has_loss else (None, answer)

    def skip_step(self) -> None:
        pass

    def edited(self, model: Arrays) -> Arrays:
        return {}

    def evaluate(self, model: Arrays, buffers: Arrays, tables: dict[str, KeyedTable], rows: Examples) -> Any:
        assert self.score is not None
        return self.score(_read_only(model), *rows.arguments())

    def changed_buffers(self, compare: bool) -> Arrays:
        return {}

    def set_buffers(self, buffers: Arrays) -> None:
        pass


def _read_only(model: Arrays) -> Arrays:
    views = {name: values.view() for name, values in model.items()}
    for view in views.values():
        view.flags.writeable = False
    return views


class ArrayModel:
    """A dict of arrays and its gradient function, as the loop's `Trainable`."""

    keeps_tables = False
    own_optimizer: OptimizerFactory | None = None
    optimizer_name: str | None = None

    def __init__(self, model: Mapping[str, Any], gradient: ModelFunction, evaluate: ModelFunction | None) -> None:
        require(
            isinstance(model, Mapping) and model and all(isinstance(name, str) for name in model),
            f'model must be a dict of named arrays, as in {{"w": np.zeros(3)}}, not {model!r:.80}',
        )
        _require_function("gradient", gradient)
        if evaluate is not None:
            _require_function("evaluate", evaluate)
        self.parameters = {name: _parameter(name, values) for name, values in model.items()}
        self.buffer_shapes: dict[str, tuple[int, ...]] = {}
        self.keyed_names: list[str] = []
        self.input_types = InputTypes(np.result_type(*{values.dtype for values in self.parameters.values()}))
        self._learner = _FunctionLearner(gradient, evaluate)

    def declare(self, store: Store, with_rows: bool) -> dict[str, KeyedTable]:
        """Return no tables, since a dict of arrays has no keyed ones."""
        return {}

    def discard(self, store: Store) -> None:
        """Do nothing, since `declare` made no table."""

    def learner_factory(self, plan: Plan) -> LearnerFactory:
        """Return the user's functions."""
        return self._learner

    def copy_with(self, parameters: Arrays, buffers: Arrays, is_over: threading.Event) -> Arrays:
        """Return a copy of the parameters."""
        return {name: values.copy() for name, values in parameters.items()}

    def finish(self, parameters: Arrays, buffers: Arrays, peaks: dict[str | None, float]) -> Arrays:
        """Return the parameters."""
        return parameters


def _require_function(name: str, function: object) -> None:
    require(callable(function), f"{name} must be a function of (model, features, labels), not {function!r}")


def _parameter(name: str, given: Any) -> Array:
    """Return a parameter's values as float32 if they are floats of at most that size, and otherwise as float64."""
    values = as_array(given, f"the values of parameter {name!r}")
    require(values.dtype.kind in "biuf", f"parameter {name!r} must hold real numbers, not {values.dtype}")
    narrow = values.dtype.kind == "f" and values.itemsize <= 4
    return values.astype(np.float32 if narrow else np.float64, copy=False)
