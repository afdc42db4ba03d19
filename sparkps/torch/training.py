"""`sparkps.torch.train`: a module as the loop's model."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from sparkps import training
from sparkps.client.store import Store
from sparkps.client.table import KeyedTable
from sparkps.errors import require
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.trainable import Arrays
from sparkps.store.optim import Adam, Optimizer
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.embedding_tables import table_for
from sparkps.torch.inputs import training_inputs
from sparkps.torch.learner import ModuleSpec
from sparkps.torch.state import hooks_of, register_hooks, set_untrained, trained_parameters, untrained_tensors
from sparkps.torch.tensors import as_numpy
from sparkps.training.fitting import TrainResult, fit

_DEFAULTS: Mapping[str, Any] = training.train.__kwdefaults__ or {}


def train(
    df: Any,
    model: nn.Module,
    loss: Callable[..., torch.Tensor],
    *,
    evaluate: Callable[..., Mapping[str, Any]] | None = None,
    optimizer: Optimizer | None = None,
    weight: str | None = None,
    **options: Any,
) -> TrainResult:
    """Train a copy of a module to minimize `loss(model(features), labels)`.

    It is `ps.train` with the gradient that PyTorch computes. Under BSP with `frequency="batch"`, each update is the one
    that plain PyTorch makes for all workers' batches joined.

    Args:
        df: A Spark DataFrame. Or a pair `(X, y)` of arrays, with threads for workers and no Spark.
        model: The module, which isn't changed. It gets a batch's features as one tensor, or as keywords if `features`
            is a dict. Numbers become its float type, but integers become int64 if it has an embedding layer. With
            `hash_strings=True`, such a module also takes strings, as the int64 keys that `ps.string_keys` gives.
        loss: A function of `(outputs, labels)` that returns the batch's mean loss, such as `nn.CrossEntropyLoss()`.
            PyTorch's common losses get labels of the type and shape that they need. If the function refers to `model`,
            it sees the copy that is being trained.
        evaluate: A function of `(module, features, labels)` that gets all rows of `validation` as tensors after each
            epoch, and returns numbers by name. By default validation reports the mean loss.
        optimizer: One of `ps.optim`, since the shards run it. By default it is `ps.optim.Adam()`.
        weight: A column with each row's weight in the loss.
        **options: The other keywords of `ps.train`, apart from `sparse`: such as `features`, `label`, `epochs`,
            `batch_size`, `validation`, `early_stopping` and `num_workers`. With `store`, the rows of
            `sparkps.torch.Embedding` layers stay in that store. `reduce` is "sum" by default if `loss` is a module
            with `reduction="sum"`.

    Returns:
        A `TrainResult`, whose `model` is the trained copy, on the CPU and in eval mode.

    Raises:
        ArgumentError: If an option is wrong, or the module has TorchScript, lazy layers without weights, or nothing
            to train.
        DataError: If the rows or the labels don't suit the module.
        DivergedError: If the loss or a gradient is NaN or infinite.

    Examples:
        >>> from torch import nn
        >>> import sparkps as ps
        >>> import sparkps.torch
        >>> rows = spark.range(1000).selectExpr("array(sin(id), cos(id)) as features", "2 * sin(id) as label")
        >>> result = sparkps.torch.train(rows, nn.Linear(2, 1), nn.MSELoss(), optimizer=ps.optim.SGD(0.3), epochs=3)
        >>> result.history["loss"][-1] < 0.001
        True
    """
    _check_arguments(model, loss, evaluate)
    unknown = [name for name in options if name not in _DEFAULTS or name == "sparse"]
    require(not unknown, f"unknown options {unknown}; see help(ps.train) for those there are, apart from sparse")
    if getattr(loss, "reduction", None) == "sum":  # The sum over the joined batches is the sum of the workers' sums.
        options.setdefault("reduce", "sum")
    options = {**_DEFAULTS, **options, "optimizer": Adam() if optimizer is None else optimizer, "weight": weight}
    require(evaluate is None or options["validation"] is not None, "evaluate needs validation rows")
    with torch.random.fork_rng(devices=[]):  # Workers that are threads seed this process's stream.
        return fit("torch.train", _ModuleModel(model, loss, evaluate, df, options), df, options)


def _check_arguments(model: nn.Module, loss: object, evaluate: object) -> None:
    require(isinstance(model, nn.Module), f"model must be a torch.nn.Module, not a {type(model).__name__}")
    require(
        not any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()),
        "a TorchScript module can't be copied to the workers; train the plain module, and script the result",
    )
    require(
        not any(map(nn.parameter.is_lazy, model.parameters())),
        "the module has lazy layers without weights; call it on one batch first",
    )
    require(
        callable(loss) and not isinstance(loss, type),
        f"loss must be a function of (outputs, labels), such as nn.CrossEntropyLoss(), not {loss!r}",
    )
    require(evaluate is None or callable(evaluate), f"evaluate must be a function, not {evaluate!r}")


def _require_trainable(module: nn.Module, loss: object) -> None:
    """Refuse a module that has nothing to train, and a loss that has parameters of its own to train."""
    trainable = any(parameter.requires_grad for parameter in module.parameters())
    require(trainable, "the module has no parameter that requires a gradient")
    if isinstance(loss, nn.Module):
        own = set(map(id, module.parameters()))
        others = [name for name, parameter in trained_parameters(loss).items() if id(parameter) not in own]
        require(not others, f"the loss has parameters {others}, which wouldn't be trained; move them into the module")


class _ModuleModel:
    """A copy of the user's module, as the loop's `Trainable`."""

    def __init__(self, module: nn.Module, loss: Any, evaluate: Any, rows: Any, options: Mapping[str, Any]) -> None:
        _require_trainable(module, loss)
        self._store_stays_open = options["store"] is not None
        self._optimizer = options["optimizer"]
        self._codec = options["codec"]
        self._embeddings = embeddings_of(module)
        self.has_keyed_tables = bool(self._embeddings)
        self._tables: dict[str, KeyedTable] = {}
        self._module, companions = copy_with(module, [loss, evaluate, hooks_of(module)], rows=False)
        self._loss, self._evaluate, self._hooks = companions
        self._module.cpu()
        self.input_types = training_inputs(self._module, loss, rows, options)
        self.parameters = {name: as_numpy(values) for name, values in trained_parameters(self._module).items()}
        self.buffer_shapes = {name: tuple(each.shape) for name, each in untrained_tensors(self._module).items()}

    def declare(self, store: Store) -> dict[str, KeyedTable]:
        for path, layer in self._embeddings.items():
            self._tables[path] = table_for(layer, store, path, self._optimizer, self._codec)
        return self._tables

    def discard(self, store: Store) -> None:
        for path, table in self._tables.items():
            if table is not self._embeddings[path].table:
                store.drop(table.name)
        self._tables = {}

    def learner_factory(self, plan: Plan) -> ModuleSpec:
        names = {path: table.name for path, table in self._tables.items()}
        return ModuleSpec(self._module, self._loss, self._evaluate, self._hooks, names, plan)

    def finish(self, parameters: Arrays, buffers: Arrays, peaks: dict[str | None, float]) -> nn.Module:
        for name, parameter in trained_parameters(self._module).items():
            parameter.data = torch.tensor(parameters[name], dtype=parameter.dtype)
            parameter.grad = None
        set_untrained(self._module, buffers)
        register_hooks(self._module, self._hooks)
        for path, layer in embeddings_of(self._module).items():
            if self._store_stays_open:
                layer.row_source = self._tables[path]
            else:
                layer.hold_rows_of(self._tables[path])
        vars(self._module)["_sparkps_peaks"] = peaks  # for `transform`
        return self._module.eval()
