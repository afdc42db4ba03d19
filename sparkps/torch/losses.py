"""Calling a user's loss so that it gives what it would in plain PyTorch, on one machine.

Three things differ here. Labels come as Spark has them, so they may be null and have no trailing axis. Rows may have
weights. And workers' losses are joined by their rows, which is wrong for a mean that divides by something else.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sparkps.errors import ArgumentError, DataError, require
from sparkps.jit import Array
from sparkps.learn.loop.targets import nulls_in
from sparkps.torch.builtin_losses import IGNORED, PARAMETERS
from sparkps.torch.means import FIRST_KEY, OUTPUTS, WEIGHTS, MeanTracer, WeightedMean
from sparkps.torch.null_labels import NullFollower, label_name
from sparkps.torch.operations import tensors_in, with_tensors
from sparkps.torch.tensors import InputAdapter

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_VALUE_LOSSES = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss, nn.BCELoss, nn.BCEWithLogitsLoss)
_CLASS_FUNCTIONS = (functional.cross_entropy, functional.nll_loss, functional.multi_margin_loss)
_VALUE_FUNCTIONS = (
    functional.mse_loss,
    functional.l1_loss,
    functional.huber_loss,
    functional.smooth_l1_loss,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
)
_WEIGHT_NAMES = ("w", "weight", "weights", "sample_weight", "sample_weights")
_HOW_TO_WEIGHT = "make it return a loss for each row, or take the weights as a third argument"


class BatchLoss(NamedTuple):
    """A batch's loss, and the weighted means that it was computed from."""

    value: torch.Tensor
    means: list[WeightedMean]
    is_sum_of_means: bool = False

    def terms(self) -> list[torch.Tensor]:
        """Return what each of the means adds to the loss."""
        values = [mean.value for mean in self.means]
        if not values or self.is_sum_of_means or (len(values) == 1 and values[0] is self.value):
            return values
        if not self.value.requires_grad:
            return [0 * value for value in values]
        # A slope has a gradient of its own where the module learns the tasks' factors.
        slopes = torch.autograd.grad(self.value, values, create_graph=True, materialize_grads=True)
        return [slope * value for slope, value in zip(slopes, values, strict=True)]


class TaskLosses(nn.Module):
    """A dict of losses by their labels' names, as one module, so that it is copied and moved as a loss is."""

    def __init__(self, losses: Mapping[str, Any]) -> None:
        super().__init__()
        for name, loss in losses.items():
            require(callable(loss) and not isinstance(loss, type), f"the loss for {name!r} is no function: {loss!r}")
        self.by_label = dict(losses)
        self.layers = nn.ModuleList(loss for loss in losses.values() if isinstance(loss, nn.Module))
        sums = {getattr(loss, "reduction", None) == "sum" for loss in losses.values()}
        require(len(sums) == 1, 'a dict of losses needs at least one, and either all or none with reduction="sum"')
        self.reduction = "sum" if True in sums else "mean"


def as_loss(loss: Any) -> Any:
    """Return what the user gave as `loss` as one callable."""
    return TaskLosses(loss) if isinstance(loss, Mapping) else loss


def takes_values(function: Any) -> bool:
    """Say whether this is one of torch's losses that need labels of the outputs' type."""
    return isinstance(function, _VALUE_LOSSES) or function in _VALUE_FUNCTIONS


def is_builtin(function: Any) -> bool:
    """Say whether this is one of torch's own losses, as a module, a function or a partial call of one."""
    return str(getattr(_code_of(function), "__module__", "")).startswith("torch.nn.")


def _code_of(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    return function.forward if isinstance(function, nn.Module) else function


def _name_of(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return getattr(function, "__name__", type(function).__name__)


def _parameter_at(function: Any, position: int) -> inspect.Parameter | None:
    """Return the parameter of a function that takes the argument at a position, if one does so by itself."""
    try:
        signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    except ValueError:  # It is written in C.
        return None
    positional = [each for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return positional[position] if position < len(positional) else None


def takes_weights(function: Any, position: int = 2) -> bool:
    """Say whether a user's function has a parameter for the weights: one that it needs, or one of a weight's names."""
    parameter = None if is_builtin(function) else _parameter_at(function, position)
    return parameter is not None and (parameter.default is parameter.empty or parameter.name in _WEIGHT_NAMES)


def require_suitable(loss: Any, labels: list[str | None], has_weights: bool) -> None:
    """Refuse a loss that can't take these labels, or that can't be given the weights, or needs them."""
    functions = [loss]
    if isinstance(loss, TaskLosses):
        functions = list(loss.by_label.values())
        require(
            set(loss.by_label) == set(labels),
            f"a dict of losses needs a dict of labels with the same names, {list(loss.by_label)}, as in "
            f"label={ {name: name for name in loss.by_label} }",
        )
    for function in functions:
        name = _name_of(function)
        gets = 3 if has_weights and takes_weights(function) else 2
        needed = _parameter_at(function, gets)
        if needed is not None and needed.default is needed.empty:
            advice = "wrap it in a function of (outputs, labels)" + ("" if has_weights else ", or give weight=")
            raise ArgumentError(f"the loss {name} needs the further argument {needed.name!r}; {advice}")
        is_torch_function = is_builtin(function) and inspect.isfunction(_code_of(function))
        if has_weights and is_torch_function:
            require(_code_of(function) in PARAMETERS, f"the loss {name} can't be weighted; {_HOW_TO_WEIGHT}")


class LossCaller:
    """Calls a loss on a worker's batches."""

    def __init__(self, function: Any, adapter: InputAdapter, has_nulls: bool = True, label: str | None = None) -> None:
        """`label` is the name of the one label that it gets, if it is one of a dict of losses."""
        self._function = function
        self._adapter = adapter
        self._has_nulls = has_nulls
        self._label = label
        self._is_builtin = is_builtin(function)
        self._takes_values = takes_values(function)
        self._takes_classes = isinstance(function, _CLASS_LOSSES) or function in _CLASS_FUNCTIONS
        self._takes_weights = not isinstance(function, TaskLosses) and takes_weights(function)
        self._is_plain = self._is_builtin and _is_plain_mean(function)
        self._tasks: dict[str, LossCaller] = {}

    def __call__(self, outputs: Any, labels: Any, weights: Array | None, rows: int) -> BatchLoss:
        """Return the loss of a batch. For torch's own losses, labels first get the type and shape that is due."""
        if isinstance(labels, dict) and (self._is_builtin or isinstance(self._function, TaskLosses)):
            return self._sum_of_tasks(outputs, labels, weights, rows)
        if hasattr(labels, "toarray"):
            labels = labels.toarray()
        if self._is_builtin and not isinstance(outputs, torch.Tensor):
            raise ArgumentError(
                f"{_name_of(self._function)} takes one tensor, but the module returns a {type(outputs).__name__}; give "
                "a function of (outputs, labels), or a dict of labels and a dict of losses with the outputs' names"
            )
        by_name = labels if isinstance(labels, dict) else {} if labels is None else {self._label: labels}
        nulls = null_places(by_name) if self._has_nulls else {}
        if self._is_builtin and nulls and nulls[self._label].all():
            return BatchLoss(_zero(outputs), [])
        is_plain = self._is_plain and weights is None and not nulls
        if labels is None or not isinstance(outputs, torch.Tensor) or isinstance(labels, dict):
            target = self._adapter.labels(labels)
        elif self._takes_classes and labels.ndim < outputs.ndim:
            ignored = getattr(self._function, "ignore_index", IGNORED)
            classes, ignores_some = _classes(labels, nulls.get(self._label), outputs.shape[1], ignored)
            target = torch.from_numpy(classes).to(self._adapter.device)
            if is_plain and not ignores_some:  # Tracing would only cost time.
                return _one_mean(FIRST_KEY, self._function(outputs, target), labels.size, ignored != IGNORED)
        else:
            target = self._adapter.labels(labels)
            if self._takes_values:
                if target.numel() != outputs.numel():
                    raise DataError(f"the module gives the shape {tuple(outputs.shape)} for labels of {labels.shape}")
                target = target.to(outputs.dtype).reshape(outputs.shape)
                if is_plain:
                    return _one_mean(FIRST_KEY, self._function(outputs, target), labels.size, uneven=False)
        return self._traced(outputs, target, follower_of(by_name, self._named(target), nulls), nulls, weights, rows)

    def _named(self, target: Any) -> dict[str | None, torch.Tensor]:
        return target if isinstance(target, dict) else {} if target is None else {self._label: target}

    def _traced(
        self, outputs: Any, target: Any, follower: NullFollower, nulls: dict[Any, Array], weights: Any, rows: int
    ) -> BatchLoss:
        """Call the loss under a tracer, and make one number of what it returns."""
        what = f"the loss {_name_of(self._function)}"
        gets_weights = weights is not None and self._takes_weights
        tensor = None if weights is None else self._adapter.weights(weights, exact=not gets_weights)
        named = target if isinstance(target, dict) else {None: target}
        tracer = MeanTracer(named, follower, tensor, applies_weights=not gets_weights)
        tracer.add_outputs(outputs)
        with tracer:
            value = self._function(outputs, target, *[tensor] * gets_weights)
        follower.require_left_out(what)
        is_tensor = isinstance(value, torch.Tensor)
        require(
            is_tensor and (value.numel() == 1 or value.shape[:1] == (rows,)),
            "loss must return a tensor with one number, the mean over the batch, or with a loss for each row",
        )
        is_unweighted = weights is not None and not gets_weights and tracer.has_unreduced_rows(value)
        if value.numel() > 1 or (rows == 1 and (is_unweighted or (value.ndim and OUTPUTS in tracer.tags_of(value)))):
            is_per_label = value.ndim > 1 and isinstance(target, torch.Tensor) and value.shape == target.shape
            counted = np.ones(value.shape if is_per_label else rows, bool)
            if nulls and not isinstance(target, dict):
                own = nulls[self._label]
                counted = ~own.reshape(value.shape) if is_per_label else _have_labels(own)
            loss = _mean_of_rows(value, counted, weights, are_weighted=WEIGHTS in tracer.tags_of(value))
        elif is_unweighted:
            raise ArgumentError(
                f"{what} can't be weighted, since it joins the rows by itself, and not in PyTorch's losses of the "
                f"whole batch; {_HOW_TO_WEIGHT}"
            )
        elif tracer.divides_by_weights:  # in a way that no mean shows, so the whole loss is taken for their mean
            total = float(weights.sum())
            loss = _one_mean("weights", value.sum() if total else _zero(outputs), total, uneven=True, weighted=True)
        else:
            loss = BatchLoss(value.sum() if value.ndim else value, tracer.means)
        if nulls and not self._is_builtin:
            _require_no_nan(loss.value, outputs, f"{label_name(next(iter(nulls)))} has nulls, which make {what}")
        return loss

    def _sum_of_tasks(self, outputs: Any, labels: dict[str, Any], weights: Array | None, rows: int) -> BatchLoss:
        """Return the sum of each label's loss on the output of its name."""
        if not self._tasks:
            function = self._function
            losses = function.by_label if isinstance(function, TaskLosses) else dict.fromkeys(labels, function)
            self._tasks = {name: LossCaller(losses[name], self._adapter, self._has_nulls, name) for name in labels}
        means = []
        for name, output in _by_label(outputs, list(labels)).items():
            own = self._tasks[name].task_means(output, labels[name], weights, rows)
            means += [mean._replace(key=f"{name}/{mean.key}") for mean in own]
        return BatchLoss(functools.reduce(torch.add, [mean.value for mean in means]), means, is_sum_of_means=True)

    def task_means(self, outputs: Any, labels: Any, weights: Array | None, rows: int) -> list[WeightedMean]:
        """Return means that add up to this task's loss. A user's function gets only the rows that have the label."""
        nulls = null_places({None: labels}) if self._has_nulls and not self._is_builtin else {}
        if nulls:
            kept = np.flatnonzero(_have_labels(nulls[None]))
            if not len(kept):
                return [WeightedMean("rest", _zero(outputs), 0, uneven=True)]
            outputs = with_tensors(outputs, lambda tensor: tensor[kept] if tensor.shape[:1] == (rows,) else tensor)
            labels, weights, rows = labels[kept], None if weights is None else weights[kept], len(kept)
        loss = self(outputs, labels, weights, rows)
        terms = loss.terms()
        means = [mean._replace(value=term) for mean, term in zip(loss.means, terms, strict=True)]
        if len(terms) == 1 and terms[0] is loss.value:
            return means
        return [*means, WeightedMean("rest", loss.value - sum(terms), rows, uneven=bool(nulls))]


def null_places(labels: Mapping[Any, Any]) -> dict[Any, Array]:
    """Return where the nulls are, for each label that has any."""
    places = {name: nulls_in(each.toarray() if hasattr(each, "toarray") else each) for name, each in labels.items()}
    return {name: nulls for name, nulls in places.items() if nulls.any()}


def follower_of(labels: Mapping[Any, Any], tensors: Mapping[Any, torch.Tensor], nulls: Mapping[Any, Array]) -> Any:
    """Return what follows the `nulls` of some labels, which have become these tensors."""
    ambiguous = [name for name in nulls if labels[name].dtype.kind == "i" and (labels[name] == IGNORED).any()]
    return NullFollower({name: tensors[name] for name in nulls}, ambiguous)


def _by_label(outputs: Any, labels: list[str]) -> dict[str, Any]:
    """Return the output for each label: by its name, or in a plain tuple, by its position."""
    named = outputs._asdict() if hasattr(outputs, "_asdict") else outputs
    if isinstance(named, Mapping) and all(name in named for name in labels):
        return {name: named[name] for name in labels}
    if len(labels) == 1 and isinstance(named, torch.Tensor):
        return {labels[0]: named}
    if isinstance(named, tuple | list) and len(named) == len(labels):
        return dict(zip(labels, named, strict=True))
    given = list(named) if isinstance(named, Mapping) else f"a {type(named).__name__}"
    raise ArgumentError(
        f"the labels {labels} need a dict of outputs with those names, or a tuple of as many, but the module returns "
        f"{given}"
    )


def _is_plain_mean(function: Any) -> bool:
    """Say whether one of torch's losses takes a mean that divides by the number of labels."""
    if isinstance(function, nn.Module):
        has_class_weights = isinstance(function, _CLASS_LOSSES) and function.weight is not None
        return getattr(function, "reduction", None) == "mean" and not has_class_weights
    return function in PARAMETERS


def _one_mean(key: str, value: torch.Tensor, total: float, uneven: bool, weighted: bool = False) -> BatchLoss:
    return BatchLoss(value, [WeightedMean(key, value, total, uneven, weighted)])


def _zero(outputs: Any) -> torch.Tensor:
    """Return 0 as a function of the outputs, so that their parameters get a gradient of zeros."""
    sums = [tensor.flatten()[:0].sum() for tensor in tensors_in(outputs) if tensor.is_floating_point()]
    return functools.reduce(torch.add, sums)


def _have_labels(nulls: Array) -> Array:
    """Return which rows have a label that isn't null."""
    return np.logical_not(nulls.reshape(len(nulls), -1).all(axis=1))


def _mean_of_rows(losses: torch.Tensor, counted: Array, weights: Array | None, are_weighted: bool) -> BatchLoss:
    """Return the weighted mean of the `counted` losses. That has an entry for each label, or else for each row.

    A row that has several losses and one entry takes their mean.
    """
    by_row = counted.reshape(len(counted), -1).astype(np.float64)
    shares = by_row if weights is None else by_row * weights[:, None]
    total = float(shares.sum())
    factors = torch.from_numpy((by_row if are_weighted else shares).reshape(-1) / (total or 1.0)).to(losses)
    value = losses.reshape(counted.size, -1).mean(1) @ factors
    uneven = weights is not None or counted.ndim > 1 or not counted.all()
    return _one_mean("rows", value, total, uneven, weighted=weights is not None)


def _require_no_nan(loss: torch.Tensor, outputs: Any, problem: str) -> None:
    """Refuse a loss that null labels have made NaN, now or in its gradient. The message starts with `problem`."""
    tensors = list(tensors_in(outputs))

    def check(values: torch.Tensor | None) -> None:
        # If the outputs aren't finite, training has diverged, which the loop reports.
        if values is not None and values.isnan().any() and all(tensor.isfinite().all() for tensor in finite):
            raise DataError(
                f"{problem} or its gradient NaN; choose the rows before any arithmetic, as in outputs[known] - "
                "labels[known] with known = ~labels.isnan(), or give a dict of losses"
            )

    finite = [tensor.detach() for tensor in tensors]  # The hooks mustn't hold the graph that holds them.
    check(loss)
    for tensor in tensors:
        if tensor.grad_fn is not None:
            tensor.register_hook(check)


def _classes(labels: Array, nulls: Array | None, count: int, ignored: int) -> tuple[Array, bool]:
    """Return the labels as class indices, with -100 for the `nulls`, and whether any is the `ignored` one."""
    if nulls is not None:
        classes, ignores_some = _classes(np.where(nulls, 0, labels), None, count, ignored)
        return np.where(nulls, IGNORED, classes), ignores_some
    classes = labels.astype(np.int64)
    are_whole = labels.dtype.kind != "f" or np.array_equal(classes, labels)
    ignores_a_class = 0 <= ignored < count
    # As an unsigned number a negative label is huge, so one pass checks both ends of the range.
    if are_whole and not ignores_a_class and classes.view(np.uint64).max() < count:
        return classes, False
    outside = (classes < 0) | (classes >= count)
    wrong = (classes != labels) | (outside & (classes != ignored))
    if wrong.any():
        raise DataError(
            f"a label is {labels[wrong][0]}, but the module's classes are the whole numbers 0 to {count - 1}"
        )
    return classes, bool((classes == ignored).any())
