"""A worker's copy of the model, where workers see each step's joined gradient: to clip it, or to run the optimizer."""

from typing import Any

import numpy as np

from sparkps.client.worker import Worker
from sparkps.learn.loop.gradients import Gradient, ParameterSpec, require_finite, where
from sparkps.learn.loop.joining import GradientJoiner, clipped
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.replica import Replica
from sparkps.learn.loop.trainable import Arrays, WorkerOptimizer


class ClippingReplica(Replica):
    """Scales its pushes, so that the gradient that the shards sum has at most the plan's norm."""

    def __init__(self, worker: Worker, specs: dict[str, ParameterSpec], tables: dict[str, str], plan: Plan) -> None:
        super().__init__(worker, specs, tables, plan)
        self._joiner = GradientJoiner(worker, specs)
        self._taken: dict[str, Gradient] = {}

    def take(self, gradients: dict[str, Gradient], last: bool) -> None:
        """Hold the step's gradients until the workers have their norm."""
        self._taken = gradients

    def push(self, fraction: float, visit_weight: float) -> None:
        """Take part in the exchange, and stage the pushes."""
        own, self._taken = self._taken, {}
        weight = fraction if self._plan.reduce == "mean" else visit_weight
        super().take(self._exchange(own, weight), last=True)
        super().push(fraction, visit_weight)

    def skip_step(self) -> None:
        """Take part in the exchange without a gradient."""
        self.push(0, 0)

    def _exchange(self, own: dict[str, Gradient], weight: float) -> dict[str, Gradient]:
        """Return what to push in place of this worker's own gradients."""
        assert self._plan.max_grad_norm is not None
        joined = self._joiner.join(own, weight, edited=())
        return clipped(own, self._joiner.norm(joined, own, weight), self._plan.max_grad_norm)


class OptimizingReplica(ClippingReplica):
    """Runs the model's own optimizer on the joined gradient. Only keyed tables are in the store.

    All workers take the same steps, so one of them, the leader, commits the optimizer's state for all.
    """

    def __init__(
        self,
        worker: Worker,
        specs: dict[str, ParameterSpec],
        tables: dict[str, str],
        plan: Plan,
        optimizer: WorkerOptimizer,
        leader: int,
    ) -> None:
        super().__init__(worker, {name: spec for name, spec in specs.items() if spec.is_keyed}, tables, plan)
        self._joiner = GradientJoiner(worker, specs)
        self._own_optimizer = optimizer
        self._leader = leader
        self._edited: Arrays = {}
        # The model gets a copy, so that the optimizer's values show what it has written.
        self._values = {name: values.copy() for name, values in optimizer.parameters().items()}

    def model(self) -> Arrays:
        """Return the values for the next batch, by name."""
        return self._values

    def overwrite(self, edited: Arrays) -> None:
        """Hold the parameters that the model has written to, until the exchange."""
        for name, values in edited.items():
            require_finite(values, f"parameter {name!r} {where(self._worker)}")
        self._edited = edited

    def end_epoch(self, epochs: int, score: float | None) -> None:
        """Tell the optimizer that so many epochs have ended."""
        self._own_optimizer.end_epoch(epochs, score)

    def remember(self) -> None:
        """Have the parameters and the optimizer's state commit with this step."""
        if self._worker.rank == self._leader:
            self._worker.remember(optimizer=self._own_optimizer.get_state())

    def resume(self, committed: dict[str, Any]) -> None:
        """Restore what the leader has committed."""
        self.set_state(self._worker.recall(self._leader)["optimizer"])

    def get_state(self) -> dict[str, Any] | None:
        """Return the parameters and the optimizer's state, on the leader."""
        return self._own_optimizer.get_state() if self._worker.rank == self._leader else None

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from the leader's state."""
        self._own_optimizer.set_state(state)
        self._refresh()

    def _exchange(self, own: dict[str, Gradient], weight: float) -> dict[str, Gradient]:
        """Take the optimizer's step, and return the gradients of the keyed tables."""
        edited, self._edited = self._edited, {}
        joined = self._joiner.join(own, weight, edited)
        gradients = joined.gradients
        keyed = {name: gradient for name, gradient in own.items() if name not in self._values}
        if limit := self._plan.max_grad_norm:
            norm = self._joiner.norm(joined, own, weight)
            gradients = clipped(gradients, norm, limit)
            keyed = clipped(keyed, norm, limit)
        if joined.edited:
            self._own_optimizer.assign(self._joiner.join_edits(self._own_optimizer.parameters(), edited, joined.edited))
        self._own_optimizer.step(gradients)
        self._refresh()
        return keyed

    def _refresh(self) -> None:
        for name, values in self._own_optimizer.parameters().items():
            np.copyto(self._values[name], values)
