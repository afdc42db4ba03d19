"""`sparkps.torch.train`, and the checks of its arguments."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from sparkps import training
from sparkps.errors import require
from sparkps.store.optim import Adam, Optimizer
from sparkps.torch.losses import as_loss
from sparkps.torch.optimizer_checks import check_options
from sparkps.torch.state import trained_parameters
from sparkps.torch.trainable import ModuleModel, UserFunctions
from sparkps.training.fitting import TrainResult, fit, plan_of

_DEFAULTS: Mapping[str, Any] = training.train.__kwdefaults__ or {}


def train(
    df: Any,
    model: nn.Module,
    loss: Callable[..., torch.Tensor] | Mapping[str, Callable[..., torch.Tensor]],
    *,
    evaluate: Callable[..., Mapping[str, Any]] | None = None,
    optimizer: Optimizer | Callable[[nn.Module], torch.optim.Optimizer] | None = None,
    scheduler: Callable[..., Any] | None = None,
    scheduler_step: str | None = None,
    weight: Any = None,
    **options: Any,
) -> TrainResult:
    """Train a copy of a module to minimize `loss(model(features), labels)`.

    It is `ps.train` with the gradient that PyTorch computes. Under BSP with `frequency="batch"`, each update is the one
    that plain PyTorch makes for all workers' batches joined.

    Args:
        df: A Spark DataFrame. Or a pair `(X, y)` of arrays, with threads for workers and no Spark.
        model: The module, which isn't changed. It gets a batch's features as one tensor, or as keywords if `features`
            is a dict. Numbers become its float type, apart from the integers that it uses as ids, which are int64.
            Strings that feed a `sparkps.torch.Embedding` become keys. Arrays of any lengths are padded for each batch
            if `forward` has a parameter `<input>_mask`. docs/pytorch-data.md has the rules.
        loss: A function of `(outputs, labels)` that returns the batch's mean loss, such as `nn.CrossEntropyLoss()`, or
            a loss for each row. If `label` is a dict, it gets a dict; or give a dict of losses by those names, which
            are added up. PyTorch's own losses get labels of the type and shape that they need, and leave out a task's
            null labels, which are NaN among floats and -100 among integers. If the function refers to `model`, it sees
            the copy that is being trained.
        evaluate: A function of `(module, features, labels)` that gets all rows of `validation` as tensors after each
            epoch, and returns numbers by name. By default validation reports the mean loss.
        optimizer: A function from the module to a `torch.optim` optimizer, which every worker then runs. Or one of
            `ps.optim`, which the shards run. By default it is `ps.optim.Adam()`.
        scheduler: A function from that `torch.optim` optimizer to a scheduler. If it has a parameter `total_steps`, it
            gets the number of updates. `ReduceLROnPlateau` watches the validation score that `monitor` names, or
            without validation the training loss.
        scheduler_step: Whether the scheduler steps after each "batch" or each "epoch". By default `OneCycleLR` and
            `CyclicLR` step after each batch, and all others after each epoch.
        weight: The column of the rows' weights, or beside `(X, y)` an array of them; `validation` may then be
            `(X, y, weights)`. The loss becomes the weighted mean. A function must return a loss for each row, be made
            of PyTorch's losses, or take the weights as a third argument. `evaluate` may take them as a fourth.
        **options: The other keywords of `ps.train`, apart from `sparse`: such as `features`, `label`, `epochs`,
            `batch_size`, `max_grad_norm`, `validation`, `early_stopping`, `callbacks`, `resume` and `num_workers`. With
            `store`, the rows of `sparkps.torch.Embedding` layers stay in that store. `reduce` is "sum" by default if
            `loss` is a module with `reduction="sum"`.

    Returns:
        A `TrainResult`, whose `model` is the trained copy, on the CPU and in eval mode.

    Raises:
        ArgumentError: If an option is wrong, if the optimizer fails a trial step, or if the module has TorchScript,
            lazy layers without weights, or nothing to train.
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
    function = as_loss(loss)
    _check_arguments(model, function, evaluate)
    unknown = [name for name in options if name not in _DEFAULTS or name == "sparse"]
    require(not unknown, f"unknown options {unknown}; see help(ps.train) for those there are, apart from sparse")
    if (
        getattr(function, "reduction", None) == "sum"
    ):  # The sum over the joined batches is the sum of the workers' sums.
        options.setdefault("reduce", "sum")
    check_options(optimizer, scheduler, scheduler_step)
    options = {
        **_DEFAULTS,
        **options,
        "optimizer": optimizer if isinstance(optimizer, Optimizer) else Adam(),
        "weight": weight,
    }
    require(evaluate is None or options["validation"] is not None, "evaluate needs validation rows")
    require(
        evaluate is not None or plan_of(options).monitor == "loss",
        f"monitor={options['monitor']!r} needs evaluate, a function that returns that score",
    )
    _require_trainable(model, function)
    functions = UserFunctions(function, evaluate, optimizer if callable(optimizer) else None, scheduler)
    with torch.random.fork_rng(devices=[]):  # Workers that are threads seed this process's stream.
        return fit("torch.train", ModuleModel(model, functions, scheduler_step, df, options), df, options)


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
    for name, parameter in model.named_parameters():
        require(not parameter.is_meta, f"parameter {name!r} is on the meta device, so it has no values to start from")
        require(
            not (parameter.is_complex() and parameter.requires_grad),
            f"parameter {name!r} is complex; keep it real, and use torch.view_as_complex in forward",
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
