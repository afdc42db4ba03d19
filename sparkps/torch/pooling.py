"""Gathering and pooling an embedding's rows, with a fast gradient.

On the CPU, the gradients of `nn.functional.embedding` and `embedding_bag` take longer than all the rest of a click
model's step. Both operations are a product with a sparse matrix, and so is their gradient, so one kernel does it all.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from sparkps.jit import Array, kernel


def pooled(
    rows: torch.Tensor, indices: torch.Tensor, bags: torch.Tensor, count: int, weights: torch.Tensor | None, mode: str
) -> torch.Tensor:
    """Return a row for each of `count` bags. Entry i puts `rows[indices[i]]` in bag `bags[i]`, and `bags` ascend."""
    if mode == "max":
        starts = torch.searchsorted(bags, torch.arange(count, device=bags.device))
        return nn.functional.embedding_bag(indices, rows, starts, mode="max")
    if mode == "mean":  # The weights are scaled first and in full precision, since a large sum would overflow.
        weights = torch.ones_like(bags, dtype=torch.float64) if weights is None else weights.double()
        totals = weights.new_zeros(count).index_add(0, bags, weights.abs())
        weights = weights / totals.masked_fill(totals == 0, 1)[bags]
    weights = None if weights is None else weights.to(rows.dtype)
    if rows.is_cpu:
        return _SparseProduct.apply(rows, indices, bags, count, weights)
    entries = nn.functional.embedding(indices, rows)
    if weights is not None:
        entries = entries * weights[:, None]
    return rows.new_zeros(count, rows.shape[1]).index_add(0, bags, entries)


class _SparseProduct(torch.autograd.Function):
    """`sums[targets[i]] += weights[i] * rows[sources[i]]`, in the order of i. The indices aren't checked."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: torch.Tensor,
        sources: torch.Tensor,
        targets: torch.Tensor,
        count: int,
        weights: torch.Tensor | None,
    ) -> torch.Tensor:
        ctx.save_for_backward(rows, sources, targets, weights)
        sums = rows.new_zeros(count, rows.shape[1])
        scales = rows.new_empty(0) if weights is None else weights
        _add_rows(*(each.detach().contiguous().numpy() for each in (rows, sources, targets, scales, sums)))
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, sources, targets, weights = ctx.saved_tensors
        (gradient,) = gradients
        of_rows = of_weights = None
        if ctx.needs_input_grad[0]:
            of_rows = _SparseProduct.apply(gradient, targets, sources, len(rows), weights)
        if ctx.needs_input_grad[4]:
            of_weights = (gradient[targets] * rows[sources]).sum(dim=1)
        return of_rows, None, None, None, of_weights


@kernel
def _add_rows(rows: Array, sources: Array, targets: Array, weights: Array, sums: Array) -> None:
    """Do what `_SparseProduct` says. Without weights, the array of them is empty."""
    for i in range(len(sources)):
        source, target = np.uint64(sources[i]), np.uint64(targets[i])
        if len(weights):
            weight = weights[i]
            for j in range(rows.shape[1]):
                sums[target, j] += weight * rows[source, j]
        else:
            for j in range(rows.shape[1]):
                sums[target, j] += rows[source, j]
