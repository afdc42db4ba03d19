"""PyTorch's own loss functions, with null labels left out and with a weight for each row."""

import inspect
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from sparkps.torch.operations import names

IGNORED = -100  # the label that torch's losses leave out by default, and so a null among integers

# each with the names of its parameters
PARAMETERS = {
    getattr(functional, name): list(inspect.signature(getattr(functional, name)).parameters)
    for name in names(
        """
        cross_entropy nll_loss multi_margin_loss mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy
        binary_cross_entropy_with_logits poisson_nll_loss gaussian_nll_loss kl_div soft_margin_loss hinge_embedding_loss
        multilabel_soft_margin_loss multilabel_margin_loss margin_ranking_loss cosine_embedding_loss triplet_margin_loss
        """
    )
}
_BY_CLASS = (functional.cross_entropy, functional.nll_loss)  # Their means divide by the labels' class weights.
_BY_ENTRY = (functional.mse_loss, functional.l1_loss)  # Their means divide by the sum of any `weight`.


class Reduced(NamedTuple):
    """What a loss function gave. If that is a mean, it divides by `total`, and otherwise `total` is None."""

    value: torch.Tensor
    total: float | None
    uneven: bool = False  # whether rows may differ in what they add to the total


def reduction_in(arguments: dict[str, Any]) -> str:
    """Return the reduction that a loss function's arguments ask for, perhaps by its two older options."""
    size_average, reduce = arguments.get("size_average"), arguments.get("reduce")
    if size_average is None and reduce is None:
        return str(arguments.get("reduction", "mean"))
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def call_loss(
    func: Any, arguments: dict[str, Any], nulls: torch.Tensor | None, weights: torch.Tensor | None
) -> Reduced:
    """Call a loss function, without the places of its target that `nulls` marks, and with the rows' `weights`."""
    reduction = reduction_in(arguments)
    older = {name: None for name in ("size_average", "reduce") if name in arguments}
    if nulls is not None:
        arguments = arguments | {"target": arguments["target"].masked_fill(nulls, 0)}
    each = func(**arguments | older | {"reduction": "none"})
    counts = _counts(func, arguments)
    factors = None if nulls is None else _aligned(~nulls, each)
    if reduction == "none":
        return Reduced(each if factors is None else each * factors, None)
    if weights is not None:
        weights = weights.reshape(-1, *[1] * (each.ndim - 1)) if each.ndim else weights[0]
        factors = weights if factors is None else weights * factors
    if factors is None and counts is None and reduction == "mean" and each.numel():
        return Reduced(each.mean(), each.numel())
    factors = each.new_ones((), dtype=torch.float64) if factors is None else factors.double()
    if reduction == "sum":
        return Reduced((each * factors.to(each.dtype)).sum(), None)
    shares = (factors if counts is None else factors * counts).expand(each.shape)
    if reduction == "batchmean" and each.ndim > 1:
        shares = shares.flatten(1).amax(1)
    total = shares.sum().item()
    # Dividing first keeps weights of any size within the floats' range. Without a total, the mean would be 0/0.
    return Reduced((each * (factors / (total or 1.0)).to(each.dtype)).sum(), total, uneven=True)


def _counts(func: Any, arguments: dict[str, Any]) -> torch.Tensor | None:
    """Return what each of a function's losses adds to the divisor of its mean, or None if each adds 1."""
    weight = arguments.get("weight")
    if func in _BY_ENTRY:
        return weight
    if func not in _BY_CLASS or arguments["target"].is_floating_point():
        return None
    target = arguments["target"]
    ignored = arguments.get("ignore_index", IGNORED)
    counted = target != ignored
    if weight is not None:
        return weight[target.long() * counted] * counted
    return None if ignored == IGNORED and counted.all() else counted


def _aligned(present: torch.Tensor, each: torch.Tensor) -> torch.Tensor:
    """Return which of the losses have their labels. One that covers a row's classes needs the labels of them all."""
    if present.ndim <= each.ndim:
        return present
    return present.all(1 if present.ndim > 1 else 0)
