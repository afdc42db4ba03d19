"""The layers that take the place of embeddings in a frozen module.

This file imports only torch. It isn't imported, but run as the source of a module named `frozen_embeddings`. A layer's
pickle carries that source, as the pickle of a `torch.fx.GraphModule` carries its own, so it loads without sparkps.
Every operator here has a counterpart in ONNX.
"""

import math
from typing import Any

import torch
from torch import nn

SOURCE: str  # this file's text, which whoever runs it provides
# What a pickle evaluates to get an empty layer
_NEW_LAYER = "exec(scope['SOURCE'], scope) or object.__new__(scope[name])"


class FrozenEmbedding(nn.Module):
    """An embedding of any int64 ids, whose rows are an ordinary parameter. Only freezing a module makes one.

    Attributes:
        keys: The ids that have a row, in ascending order.
        rows: An `nn.Embedding` with the row of each of the `keys`.
        initial: How the constant row of any other id is drawn: the stream, shift and scale, and whether it is normal.
    """

    keys: torch.Tensor
    rows: nn.Embedding
    initial: tuple[int, float, float, bool]
    dim: int
    padding_idx: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        names = {"scope": {"__name__": __name__, "SOURCE": SOURCE}, "name": type(self).__name__}  # noqa: F821
        return eval, (_NEW_LAYER, names), self.__getstate__()

    def get_extra_state(self) -> torch.Tensor:
        """Return the stream of the initial rows, for a `state_dict`."""
        return torch.tensor(self.initial[0])

    def set_extra_state(self, state: torch.Tensor) -> None:
        """Take the stream of the initial rows from a `state_dict`."""
        self.initial = (int(state), *self.initial[1:])

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return the row of each of the integer `ids`."""
        flat_ids = _flat_ids(ids)
        return self._rows_of(flat_ids, self._is_real(flat_ids)).reshape(*ids.shape, self.dim)

    def _is_real(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.ones_like(ids, dtype=torch.bool) if self.padding_idx is None else ids != self.padding_idx

    def _rows_of(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """Return the rows of flat ids, with zeros for those that aren't `real`."""
        rows = self.rows.weight.new_zeros(ids.shape[0], self.dim)
        unseen = real
        if self.keys.shape[0]:
            positions = _search(self.keys, ids)
            found = self.keys.index_select(0, positions) == ids
            rows = torch.where((real & found)[:, None], self.rows(positions), rows)
            unseen = real & ~found
        places = unseen.nonzero()[:, 0]
        initial = _initial_rows(ids.index_select(0, places), self.dim, *self.initial)
        return rows.index_put((places,), initial.to(rows.dtype))


class FrozenEmbeddingBag(FrozenEmbedding):
    """A `FrozenEmbedding` that pools each bag of ids by its `mode`: "sum", "mean" or "max"."""

    mode: str

    def forward(
        self,
        input: Any,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
        *,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return one row for each bag. The arguments are those of the layer that was frozen."""
        weights = per_sample_weights
        if weights is not None and self.mode == "max":
            raise ValueError('mode="max" takes no per_sample_weights')
        if isinstance(input, torch.Tensor):
            ids = input
            bag_of_id, count = _bags_of(input, offsets)
        else:
            ids, bag_of_id, count = input.keys, input.rows, input.count
            weights = input.values if weights is None else weights
        for name, given in (("mask", mask), ("per_sample_weights", weights)):
            if given is not None and given.shape != ids.shape:
                raise ValueError(f"{name} has the shape {tuple(given.shape)}, and the ids {tuple(ids.shape)}")
        ids = _flat_ids(ids)
        real = self._is_real(ids) if mask is None else self._is_real(ids) & mask.reshape(-1)
        rows = self._rows_of(ids, real)
        targets = bag_of_id[:, None].expand(-1, self.dim)
        if self.mode == "max":
            candidates = rows.masked_fill(~real[:, None], -math.inf)
            largest = rows.new_full((count, self.dim), -math.inf).scatter_reduce(0, targets, candidates, "amax")
            return largest.masked_fill(largest == -math.inf, 0)
        shares = real.double() if weights is None else weights.reshape(-1).double().masked_fill(~real, 0)
        if self.mode == "mean":
            totals = shares.new_zeros(count).scatter_add(0, bag_of_id, shares.abs())
            shares = shares / totals.masked_fill(totals == 0, 1).index_select(0, bag_of_id)
        return rows.new_zeros(count, self.dim).scatter_add(0, targets, rows * shares.to(rows.dtype)[:, None])


def _flat_ids(ids: torch.Tensor) -> torch.Tensor:
    if ids.is_floating_point():
        raise TypeError(f"an embedding takes integer ids, not {ids.dtype}")
    return ids.long().reshape(-1)


def _bags_of(ids: torch.Tensor, offsets: torch.Tensor | None) -> tuple[torch.Tensor, int]:
    """Return the bag of each id, end to end, and the number of bags."""
    if ids.dim() != (2 if offsets is None else 1):
        raise ValueError(f"bags are 2-D ids, or 1-D ids with offsets; these ids have the shape {tuple(ids.shape)}")
    if offsets is None:
        return torch.arange(ids.shape[0], device=ids.device)[:, None].expand_as(ids).reshape(-1), ids.shape[0]
    offsets = offsets.long()
    starting = offsets.new_zeros(ids.shape[0] + 1).scatter_add(0, offsets, torch.ones_like(offsets))
    return starting.cumsum(0)[:-1] - 1, offsets.shape[0]


def _search(keys: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Return the position of the last key that is at most each id, or 0. ONNX has no `searchsorted`."""
    positions = torch.zeros_like(ids)
    candidates = keys.shape[0]
    while candidates > 1:
        half = candidates // 2
        middle = positions + half
        positions = torch.where(keys.index_select(0, middle) <= ids, middle, positions)
        candidates -= half
    return positions


def _initial_rows(ids: torch.Tensor, dim: int, stream: int, shift: float, scale: float, normal: bool) -> torch.Tensor:
    """Return the float32 rows that `ps.init.Normal` or `ps.init.Uniform` draws for some ids."""
    streams = _mix(_mix(ids) ^ stream)[:, None]
    draws = 2 * torch.arange(dim, device=ids.device)
    values = _uniform(streams, draws)
    if normal:  # Box-Muller. Runtimes have the sine of a double more often than its cosine.
        turns = _uniform(streams, draws + 1)
        cosine = torch.sin(_double(2 * math.pi, ids) * ((turns - 0.5).abs() - 0.25))
        values = torch.sqrt(-2 * torch.log(1 - values)) * cosine
    return (_double(shift, ids) + _double(scale, ids) * values).float()


def _double(number: float, beside: torch.Tensor) -> torch.Tensor:
    """Return a number as a tensor. The exporter would round a Python float to float32."""
    return torch.tensor(number, dtype=torch.float64, device=beside.device)


def _uniform(streams: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Return the numbers in [0, 1) at some positions of random streams."""
    return _shifted(_mix(streams ^ _mix(positions)), 11).double() * 2.0**-53


def _mix(values: torch.Tensor) -> torch.Tensor:
    """Return SplitMix64's scrambling of some integers. An int64 wraps round as a uint64 does."""
    values = values + (0x9E3779B97F4A7C15 - 2**64)
    values = (values ^ _shifted(values, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    values = (values ^ _shifted(values, 27)) * (0x94D049BB133111EB - 2**64)
    return values ^ _shifted(values, 31)


def _shifted(values: torch.Tensor, bits: int) -> torch.Tensor:
    """Shift right, with zeros coming in."""
    return torch.bitwise_right_shift(values, bits) & (2 ** (64 - bits) - 1)
