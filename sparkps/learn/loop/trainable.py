"""What the loop needs of a model, and how a dict of numpy arrays with a gradient function provides it."""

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


class Trainable(Protocol):
    """A model, on the driver. Buffers are arrays that a worker changes by itself, such as a running mean."""

    parameters: Arrays
    buffer_shapes: dict[str, tuple[int, ...]]
    input_types: InputTypes
    has_keyed_tables: bool

    def declare(self, store: Store) -> dict[str, KeyedTable]:
        """Make the model's keyed tables, and return them by the names of their gradients."""

    def discard(self, store: Store) -> None:
        """Drop the tables that `declare` made."""

    def learner_factory(self, plan: Plan) -> LearnerFactory:
        """Return what makes a worker's `Learner`. It is pickled for the workers."""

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

    has_keyed_tables = False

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
        self.input_types = InputTypes(np.result_type(*{values.dtype for values in self.parameters.values()}))
        self._learner = _FunctionLearner(gradient, evaluate)

    def declare(self, store: Store) -> dict[str, KeyedTable]:
        """Return no tables, since a dict of arrays has no keyed ones."""
        return {}

    def discard(self, store: Store) -> None:
        """Do nothing, since `declare` made no table."""

    def learner_factory(self, plan: Plan) -> LearnerFactory:
        """Return the user's functions."""
        return self._learner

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
