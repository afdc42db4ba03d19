"""A worker's copy of the model: what it pulled, its local steps since then, and the pushes that follow from them.

A window is the batches between two exchanges with the store. A local step runs the optimizer on the worker's copy.
"""

import copy
import math
from functools import partial
from typing import Any

import numpy as np

from sparkps.client.checks import count_floats
from sparkps.client.mirror import Mirror
from sparkps.client.table import Table
from sparkps.client.worker import Worker
from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.loop.gradients import Gradient, ParameterSpec, require_finite, sum_by_row, where
from sparkps.learn.loop.local_optimizer import LocalOptimizer, OptimizerLog
from sparkps.learn.loop.plan import Plan
from sparkps.store.optim import Optimizer


class _WindowSum:
    """The sum of one table's gradients since the last exchange."""

    def __init__(self, table: Table, name: str, worker: Worker) -> None:
        self._table = table
        self._row_shape = _row_shape_of(table)
        self._name = name
        self._worker = worker
        self._dense: Array | None = None
        self._sparse: list[Gradient] = []

    def add(self, gradient: Gradient, last: bool) -> None:
        """Add a gradient. The model may reuse its arrays for the next batch, so all but the `last` are copied."""
        if gradient.rows is not None:
            self._sparse.append(gradient if last else Gradient(gradient.rows, gradient.values.copy()))
        elif self._dense is not None:
            with np.errstate(over="ignore"):
                self._dense += gradient.values
            self._check(self._dense)
        else:
            self._dense = gradient.values if last else gradient.values.copy()

    def push(self, weight: float) -> None:
        """Push the sum times `weight`, and start a new sum."""
        table = self._table
        if self._dense is not None:
            total = self._dense if weight == 1 else self._dense * weight
            table.push(total.reshape(-1, *self._row_shape))
        if len(self._sparse) == 1 and table.spec.rows is None:  # A keyed table's gradient lists each row once.
            ((rows, values),) = self._sparse
            table.push(values if weight == 1 else values * weight, rows)
        elif self._sparse:
            rows, total = sum_by_row(self._sparse, math.prod(self._row_shape))
            with np.errstate(over="ignore"):
                total = (total * weight).astype(table.dtype, copy=False)
            self._check(total)
            table.push(total.reshape(len(rows), *self._row_shape), rows)
        self._dense = None
        self._sparse = []

    def _check(self, total: Array) -> None:
        require_finite(total, f"the summed gradient of {self._name!r} {where(self._worker)}")


class _ParameterCopy:
    """A worker's copy of one parameter. Once it has had a row-sparse gradient, it pulls only the rows that changed.

    `_pulled` has the values at the window's start, and `_values` those that the model sees. They are one array until
    a local step or a mirror parts them. Both have the shape (rows, columns).
    """

    def __init__(self, table: Table, pulled: Array, shape: tuple[int, ...], optimizer: Optimizer | None) -> None:
        """Start from the values that were `pulled`. With an `optimizer`, it can take local steps."""
        self.table = table
        self.mirror: Mirror | None = None
        self._shape = shape
        self._local: LocalOptimizer | None = None
        self._log: OptimizerLog | None = None
        self._stepped: list[Array | None] = []  # the rows of each local step since the last pull; None for all
        self.receive(pulled)
        if optimizer is not None:
            self._local = LocalOptimizer(optimizer, self._pulled)
            self._log = OptimizerLog(self._local, table.name)

    @property
    def values(self) -> Array:
        """What the model sees, in the parameter's own shape."""
        return self._values.reshape(self._shape)

    def receive(self, pulled: Array) -> None:
        """Take the whole table's values, in place of the local steps. Any mirror has just been refreshed."""
        if self.mirror is not None:
            self._receive_changes(self.mirror)
            return
        self._pulled = pulled.reshape(len(pulled), -1)
        self._values = self._pulled
        if self._local is not None:
            self._local.weights[:] = self._pulled
        self._stepped = []

    def _receive_changes(self, mirror: Mirror) -> None:
        """Take the rows that the mirror's last refresh fetched, and undo the local steps."""
        self._pulled = mirror.values.reshape(self._values.shape)
        stepped = self._stepped_rows()
        rows = slice(None) if stepped is None else np.concatenate([mirror.changed, stepped])
        self._values[rows] = self._pulled[rows]
        if self._local is not None:
            self._local.weights[rows] = self._pulled[rows]
        self._stepped = []

    def step(self, gradient: Gradient, last: bool) -> None:
        """Take a local step. `last` says that the window ends with it."""
        local = self._local
        assert local is not None
        rows = local.step(gradient)
        self._stepped.append(rows)
        if last and self.mirror is None:
            return  # The next pull replaces `values` before any batch reads them.
        if self._values is self._pulled:
            self._values = local.weights.copy()
        elif rows is None:
            self._values[:] = local.weights
        else:
            self._values[rows] = local.weights[rows]

    def overwrite(self, edited: Array) -> None:
        """Take values that the model wrote by itself. It may have written them into `values` too."""
        edited = edited.reshape(self._values.shape)
        local = self._local
        if local is None:
            self._overwrite_table(edited)
            return
        if self._values is self._pulled:
            self._pulled = local.weights.copy()
        rows = np.flatnonzero((edited != local.weights).any(axis=1))
        local.weights[rows] = self._values[rows] = edited[rows]
        self._stepped.append(rows)

    def worker_state(self) -> dict[str, Any]:
        """Return what this window's local steps have changed in the optimizer's state."""
        if self._log is None or not self._stepped:
            return {}
        return self._log.append(self._stepped_rows())

    def resume(self, committed: dict[str, Any]) -> None:
        """Restore the optimizer's state from all that `worker_state` returned in committed steps."""
        if self._log is not None:
            self._log.replay(committed)

    def get_state(self) -> dict[str, Any] | None:
        """Return the whole state of the optimizer that takes local steps, if there is one."""
        return None if self._local is None else self._local.get_state()

    def set_state(self, state: dict[str, Any] | None) -> None:
        """Take what `get_state` returned in an earlier call."""
        if self._local is not None and state is not None:
            self._local.set_state(state)

    def push_change(self, weight: float, what: str) -> None:
        """Push this worker's part of the mean of the models, as a change: that suits codecs and sparse rows."""
        if self._local is None or not self._stepped:
            return
        rows = self._stepped_rows()
        chosen = slice(None) if rows is None else rows
        with np.errstate(over="ignore", invalid="ignore"):
            change = self._local.weights[chosen] - self._pulled[chosen]
        change *= weight
        _, not_finite = count_floats(change)
        if not_finite:
            require_finite(change, what)
        self.table.push(change.reshape(len(change), *_row_shape_of(self.table)), rows)

    def _overwrite_table(self, edited: Array) -> None:
        """Assign the edited values on the shards. If they were added, each worker's equal change would count."""
        before = self.table.pull().reshape(edited.shape)
        indices = np.flatnonzero(edited != before)
        if len(indices):
            self.table.update(partial(_assign, indices, edited.flat[indices]), keys=True)
        self._values[:] = before

    def _stepped_rows(self) -> Array | None:
        """Return the rows that local steps have changed since the last pull, or None for all."""
        listed = [rows for rows in self._stepped if rows is not None]
        if len(listed) < len(self._stepped):
            return None
        return np.unique(np.concatenate([np.empty(0, np.int64), *listed]))


def _row_shape_of(table: Table) -> tuple[Any, ...]:
    return table.shape[1:]


def _assign(indices: Array, assigned: Array, keys: Array, values: Array) -> None:
    """On a shard, set those of the table's flat `indices` that are in its partition."""
    columns = values.size // len(keys)
    own = indices - keys[0] * columns
    inside = (own >= 0) & (own < values.size)
    values.flat[own[inside]] = assigned[inside]


class Replica:
    """A worker's copy of all parameters.

    A keyed table has no copy here, since it may not fit. So its gradients are pushed even under model averaging.
    """

    def __init__(self, worker: Worker, specs: dict[str, ParameterSpec], tables: dict[str, str], plan: Plan) -> None:
        """Pull the model. `tables` has the name of each parameter's table."""
        self._worker = worker
        self._plan = plan
        takes_local_steps = plan.model_averaging or plan.window != 1
        self._optimizer = copy.copy(plan.optimizer) if takes_local_steps else None
        dense = {name: worker.table(tables[name]) for name, spec in specs.items() if not spec.is_keyed}
        pulled = worker.pull(*((table, None) for table in dense.values()))
        self._parameters = {
            name: _ParameterCopy(table, values, specs[name].shape, self._optimizer)
            for (name, table), values in zip(dense.items(), pulled, strict=True)
        }
        self._sums = {
            name: _WindowSum(worker.table(tables[name]), name, worker)
            for name, spec in specs.items()
            if spec.is_keyed or not plan.model_averaging
        }

    def model(self) -> dict[str, Array]:
        """Return the values for the next batch, by name."""
        return {name: parameter.values for name, parameter in self._parameters.items()}

    def match_table_rate(self, updates: int) -> None:
        """Give local steps between pushes of gradients the learning rate of the tables after so many updates."""
        if self._optimizer is not None and not self._plan.model_averaging:
            self._optimizer.lr = self._plan.optimizer.rate_at(updates + 1)

    def remember(self) -> None:
        """Have the local optimizer's state commit with this step."""
        if self._optimizer is not None:
            for parameter in self._parameters.values():
                self._worker.remember(**parameter.worker_state())

    def resume(self, committed: dict[str, Any]) -> None:
        """Restore the local optimizer's state from the committed worker state."""
        for parameter in self._parameters.values():
            parameter.resume(committed)

    def get_state(self) -> dict[str, Any] | None:
        """Return what this worker's optimizer needs to go on in a later call, or None if it takes no local steps."""
        if self._optimizer is None:
            return None
        return {name: parameter.get_state() for name, parameter in self._parameters.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take what `get_state` returned in an earlier call."""
        for name, parameter in self._parameters.items():
            parameter.set_state(state[name])

    def skip_step(self) -> None:
        """Take part in a step in which this worker has no rows. Here that takes nothing."""

    def end_epoch(self, epochs: int, score: float | None) -> None:
        """Learn that so many epochs have ended. The store's optimizers count only updates."""

    def overwrite(self, edited: dict[str, Array]) -> None:
        """Take the parameters that the model has written to in a batch, ahead of that batch's gradients."""
        for name, values in edited.items():
            require(
                self._plan.model_averaging or (self._plan.synchronous and self._plan.window == 1),
                f"the model writes to its parameter {name!r} as it runs, as nn.Embedding's max_norm does; "
                'to keep such changes, use ps.BSP() with either frequency="batch" or model_averaging=True',
            )
            require_finite(values, f"parameter {name!r} {where(self._worker)}")
            self._parameters[name].overwrite(values)

    def take(self, gradients: dict[str, Gradient], last: bool) -> None:
        """Take one batch's gradients. `last` says that the window ends with it."""
        for name, gradient in gradients.items():
            if name in self._sums:
                self._sums[name].add(gradient, last)
            parameter = self._parameters.get(name)
            if parameter is None:
                continue
            if gradient.rows is not None and parameter.mirror is None:
                parameter.mirror = parameter.table.mirror()
            if self._plan.model_averaging or not last:
                parameter.step(gradient, last)

    def push(self, fraction: float, visit_weight: float) -> None:
        """Stage the window's pushes. `EpochSchedule` describes the two weights."""
        for total in self._sums.values():
            total.push(fraction if self._plan.reduce == "mean" else visit_weight)
        if self._plan.model_averaging:
            for name, parameter in self._parameters.items():
                parameter.push_change(fraction, f"parameter {name!r} {where(self._worker)}")

    def clock(self, extra: Table | None) -> Array | None:
        """End the step and take the new model. Return the values of `extra`, which is pulled in the same round trip."""
        pulls = [(parameter.table, parameter.mirror) for parameter in self._parameters.values()]
        pulled = self._worker.clock(*pulls, *([] if extra is None else [(extra, None)]))
        for parameter, values in zip(self._parameters.values(), pulled, strict=False):
            parameter.receive(values)
        return None if extra is None else pulled[-1]

    def pull(self) -> None:
        """Take the model as the store has it, without ending a step."""
        for parameter in self._parameters.values():
            parameter.receive(parameter.table.pull() if parameter.mirror is None else parameter.mirror.refresh())
