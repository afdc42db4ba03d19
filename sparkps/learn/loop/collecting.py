"""From the tables and the workers' results to the trained model, its history and its state."""

import math
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.store import Store
from sparkps.jit import Array
from sparkps.learn.loop import resuming
from sparkps.learn.loop.gradients import require_finite
from sparkps.learn.loop.resuming import State
from sparkps.learn.loop.setup import LoopSetup
from sparkps.learn.loop.trainable import Arrays, Trainable
from sparkps.learn.loop.validation import Validation

History = dict[str, list[float]]  # curves by name, with a number for each epoch


class LoopResult(NamedTuple):
    """What a worker that has rows hands back."""

    losses: Array  # for each epoch: the sum of its rows' losses, and the number of those rows
    validation: Validation | None
    peaks: dict[str | None, float]  # each input's `RoundingReport.peak`
    steps_an_epoch: int
    optimizer: dict[str, Any] | None  # what `Replica.get_state` returned
    buffers: Arrays  # those that this worker has changed, unless they are large


class Trained(NamedTuple):
    """The fields of a `TrainResult` that the loop gives."""

    model: Any
    history: History
    best_epoch: int | None
    state: State | None


class Collector:
    """The driver's last part of a training. A state of more than `max_bytes` is left out of the result."""

    def __init__(
        self, model: Trainable, store: Store, setup: LoopSetup, earlier: State | None, max_bytes: float
    ) -> None:
        self._model = model
        self._store = store
        self._setup = setup
        self._earlier = earlier
        self._max_bytes = max_bytes

    def __call__(self, results: list[LoopResult | None]) -> Trained | None:
        """Return what has been trained; or None, if the rows weren't well mixed."""
        setup = self._setup
        finished = [result for result in results if result is not None]
        if not finished:
            self._model.discard(self._store)
            return None
        leader = finished[0]
        validation = leader.validation or Validation(setup.plan)
        epochs = len(validation.scores) or setup.plan.epochs
        history = self._history(finished, validation, epochs)
        buffers = (setup.start.buffers or {}) | setup.buffers.means(self._store.keyed_table)
        parameters, best_buffers = validation.best or (self._last_values(leader), buffers)
        for name, values in parameters.items():
            require_finite(values, f"after the last step, parameter {name!r}")

        # Once early stopping has ended the training, a later call goes on from the best model, and else from the last.
        if validation.exhausted:
            setup.best_rows.restore(validation.improvements)
        state = self._state(results, validation, epochs, {"history": history, "buffers": buffers})
        if not validation.exhausted:
            setup.best_rows.restore(validation.improvements)
        elif state is not None:
            resuming.move_to(state, parameters, best_buffers)
        trained = self._model.finish(parameters, best_buffers, leader.peaks)
        curves = {name: list(curve) for name, curve in history.items()}
        return Trained(trained, curves, validation.best_epoch or None, state)

    def _history(self, results: list[LoopResult], validation: Validation, epochs: int) -> History:
        """Return each epoch's mean loss and validation scores, after the earlier ones. NaN fills what a call lacks."""
        totals = np.asarray(sum(result.losses for result in results))
        loss_sums, rows = totals[:epochs].T
        own = {"loss": (loss_sums / rows).tolist()} if rows.all() else {}
        for name in validation.scores[0] if validation.scores else ():
            own[f"validation {name}"] = [scores[name] for scores in validation.scores]
        earlier = self._earlier["history"] if self._earlier else {}
        before = [math.nan] * self._setup.plan.earlier_epochs
        return {name: [*earlier.get(name, before), *own.get(name, [math.nan] * epochs)] for name in earlier | own}

    def _last_values(self, leader: LoopResult) -> Arrays:
        """Return the parameters that aren't keyed."""
        setup = self._setup
        if setup.new_optimizer is not None:
            assert leader.optimizer is not None
            return dict(leader.optimizer["parameters"])
        return {
            name: self._store.table(setup.table_names[name]).pull().reshape(spec.shape)
            for name, spec in setup.specs.items()
            if not spec.is_keyed
        }

    def _state(
        self, results: list[LoopResult | None], validation: Validation, epochs: int, entries: State
    ) -> State | None:
        """Return the state with these further entries, unless it is too large."""
        setup = self._setup
        plan = setup.plan
        tables = {name: self._store.table(table) for name, table in setup.table_names.items()}
        kept = self._model.keyed_names if self._model.keeps_tables else []
        if sum(table.stats()["bytes"] for name, table in tables.items() if name not in kept) > self._max_bytes:
            return None
        states = {name: table.get_state() for name, table in tables.items() if name not in kept}
        best_is_earlier = 0 < validation.best_epoch < plan.earlier_epochs + epochs and not validation.exhausted
        for name in kept:
            table = tables[name]
            states[name] = {"table": resuming.kept_copy(self._store, table) if best_is_earlier else table.name}
        leader = next(filter(None, results))
        optimizers = [leader.optimizer] if setup.new_optimizer else [result and result.optimizer for result in results]
        if any(result and result.buffers for result in results):
            entries = {**entries, "own_buffers": [result.buffers if result else {} for result in results]}
        return resuming.describe(self._model, plan) | {
            **entries,
            "epochs": plan.earlier_epochs + epochs,
            "steps": setup.start.steps + epochs * leader.steps_an_epoch,
            "tables": states,
            "optimizers": optimizers,
            "early_stopping": validation.get_state(),
        }
