"""A module as the loop's model, on the driver."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from sparkps.client.store import Store
from sparkps.client.table import KeyedTable
from sparkps.errors import require
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.resuming import last_rows_name
from sparkps.learn.loop.trainable import Arrays, OptimizerFactory
from sparkps.store.optim import Optimizer
from sparkps.torch import optimizer_checks
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.embedding_tables import EpochTable, table_for
from sparkps.torch.inputs import training_inputs
from sparkps.torch.learner import ModuleSpec
from sparkps.torch.optimizers import OptimizerSpec
from sparkps.torch.state import hooks_of, register_hooks, set_untrained, trained_parameters, untrained_tensors
from sparkps.torch.tensors import as_numpy
from sparkps.training.fitting import plan_of


class UserFunctions(NamedTuple):
    """The arguments of `train` that may refer to the module."""

    loss: Callable[..., torch.Tensor]
    evaluate: Callable[..., Any] | None
    optimizer: Callable[[nn.Module], Any] | None
    scheduler: Callable[..., Any] | None


class ModuleModel:
    """A copy of the user's module, as the loop's `Trainable`."""

    def __init__(
        self,
        module: nn.Module,
        functions: UserFunctions,
        scheduler_step: str | None,
        rows: Any,
        options: Mapping[str, Any],
    ) -> None:
        plan = plan_of(options)
        self._plan = plan
        self._embeddings = embeddings_of(module)  # the layers that have the first rows
        self._tables: dict[str, KeyedTable] = {}
        self._module, (self._hooks, *copied) = copy_with(module, [hooks_of(module), *functions], rows=False)
        self._functions = UserFunctions(*copied)
        self._module.cpu()
        if options["resume"] is not None:
            self._take_values_of(options["resume"].model)
        self.keyed_names = list(self._embeddings)
        self.keeps_tables = options["store"] is not None
        self.input_types = training_inputs(self._module, functions.loss, rows, options)
        self.parameters = {name: as_numpy(values) for name, values in trained_parameters(self._module).items()}
        self.buffer_shapes = {name: tuple(each.shape) for name, each in untrained_tensors(self._module).items()}
        self.own_optimizer: OptimizerFactory | None = None
        self.optimizer_name: str | None = None
        self._for_embeddings: dict[str, Optimizer] = {}
        if self._functions.optimizer is not None:
            spec = OptimizerSpec(self._module, self._functions.optimizer, self._functions.scheduler, scheduler_step)
            checked = optimizer_checks.checked(spec, plan, validates=options["validation"] is not None)
            self.own_optimizer, self.optimizer_name, self._for_embeddings = checked

    def declare(self, store: Store, with_rows: bool) -> dict[str, KeyedTable]:
        """Make a table for each sharded embedding."""
        for path, layer in embeddings_of(self._module).items():
            optimizer = self._for_embeddings.get(path, self._plan.optimizer)
            first = self._embeddings[path]
            self._tables[path] = table_for(layer, first, store, path, optimizer, self._plan.codec, with_rows)
        return self._tables

    def discard(self, store: Store) -> None:
        """Drop the tables that `declare` made, and any copy of their last rows."""
        names = store.table_names()
        for path, table in self._tables.items():
            made = [] if table is self._embeddings[path].table else [table.name, last_rows_name(table.name)]
            for name in filter(names.__contains__, made):
                store.drop(name)
        self._tables = {}

    def learner_factory(self, plan: Plan) -> ModuleSpec:
        """Return what makes a worker's learner."""
        names = {path: table.name for path, table in self._tables.items()}
        return ModuleSpec(self._module, self._functions.loss, self._functions.evaluate, self._hooks, names, plan)

    def copy_with(self, parameters: Arrays, buffers: Arrays, is_over: threading.Event) -> nn.Module:
        """Return a copy with these values and the tables' present rows, in eval mode."""
        module, _ = copy_with(self._module, [], rows=False)
        _set_values(module, parameters, buffers)
        self._give_rows(module, {path: EpochTable(table, is_over) for path, table in self._tables.items()})
        return module.eval()

    def finish(self, parameters: Arrays, buffers: Arrays, peaks: dict[str | None, float]) -> nn.Module:
        """Return the trained module."""
        _set_values(self._module, parameters, buffers)
        register_hooks(self._module, self._hooks)
        self._give_rows(self._module, self._tables)
        vars(self._module)["_sparkps_peaks"] = peaks  # for `transform`
        return self._module.eval()

    def _give_rows(self, module: nn.Module, tables: Mapping[str, KeyedTable]) -> None:
        """Have a module's embeddings read their tables if the store stays open, and otherwise hold the rows."""
        for path, layer in embeddings_of(module).items():
            if self.keeps_tables:
                layer.row_source = tables[path]
            else:
                layer.hold_rows_of(tables[path])

    def _take_values_of(self, earlier: Any) -> None:
        """Take from a result's model what its state lacks: the untrained tensors, and the embeddings' seeds."""
        require(isinstance(earlier, nn.Module), "resume takes a result of sparkps.torch.train, not one of ps.train")
        own = untrained_tensors(self._module)
        same = {name: each for name, each in untrained_tensors(earlier).items() if name in own}
        set_untrained(
            self._module, {name: as_numpy(each) for name, each in same.items() if each.shape == own[name].shape}
        )
        layers = embeddings_of(self._module)
        for path, layer in embeddings_of(earlier).items():
            if path in layers:
                layers[path].init = layer.init
                self._embeddings[path] = layer


def _set_values(module: nn.Module, parameters: Arrays, buffers: Arrays) -> None:
    for name, parameter in trained_parameters(module).items():
        parameter.data = torch.tensor(parameters[name], dtype=parameter.dtype)
        parameter.grad = None
    set_untrained(module, buffers)
