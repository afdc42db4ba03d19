"""Embedding layers whose rows live in a keyed table."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from sparkps.client.table import KeyedTable
from sparkps.errors import require, require_count
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags
from sparkps.store.init import Initializer, Normal
from sparkps.store.optim import Optimizer
from sparkps.torch.internals import gradient_hooks

_VERSION = 1  # of the layer's entry in a `state_dict`
_MODES = ("sum", "mean", "max")


class _Held(NamedTuple):
    """An embedding's rows in the layer's own memory, by ascending key. Saved modules name this class."""

    keys: Array
    rows: Array


class Embedding(nn.Module):
    """An embedding layer that maps any int64 id to a row of a keyed table, so it needs no vocabulary.

    Ids of any shape give an output of that shape followed by `dim`. A worker fetches only the rows of its batch, and
    pushes only their gradients. Only `sparkps.torch.train` changes the rows. `requires_grad_(False)` freezes the layer,
    as it does any other, and gradient hooks go on its empty parameter `stand_in`.

    A column of strings needs no indexer either: with `hash_strings=True` it reaches the module as int64 keys.
    Null has a key of its own, and `ps.string_keys` gives the keys of strings.

    A trained layer holds its rows, and `state_dict` has them. If it was trained with `store=`, they stay there, in
    `table`, and no one process needs memory for them all. `state_dict`, a pickle and `torch.save` then fetch them, so
    that what is saved outlives the store and doesn't hold its secret.

    Args:
        dim: The numbers in a row.
        padding_idx: An id whose row is zeros, gets no gradient and is never stored. A negative one is that very id.
        init: One of `ps.init`, which gives each id its first row, also an id that training never saw. By default it is
            `ps.init.Normal()`. Unless it has a seed, `torch.manual_seed` decides the values.
        optimizer: One of `ps.optim`, for this layer's rows. By default it is the one that `train` is given.
        admit_after: As in `store.keyed`: an id gets its row when pushes have listed it this often.
        max_age: As in `store.keyed`: after every so many updates, the rows that none of them listed are evicted.

    Examples:
        >>> import torch
        >>> import sparkps.torch
        >>> users = sparkps.torch.Embedding(8)
        >>> users(torch.tensor([[7, 2**60], [-3, 7]])).shape
        torch.Size([2, 2, 8])
    """

    padding_idx: int | None = None  # for saved modules that lack the attribute

    def __init__(
        self,
        dim: int,
        *,
        padding_idx: int | None = None,
        init: Initializer | None = None,
        optimizer: Optimizer | None = None,
        admit_after: int = 1,
        max_age: int | None = None,
    ) -> None:
        super().__init__()
        require_count("dim", dim)
        require(isinstance(init, Initializer | None), f"init must come from ps.init, not {init!r}")
        require(isinstance(optimizer, Optimizer | None), f"optimizer must come from ps.optim, not {optimizer!r}")
        require(
            padding_idx is None or _is_id(padding_idx), f"padding_idx must be an int64 id or None, not {padding_idx!r}"
        )
        self.dim = int(dim)
        self.padding_idx = None if padding_idx is None else int(padding_idx)
        self.optimizer = optimizer
        self.admit_after = admit_after
        self.max_age = max_age
        self.init = _seeded(init or Normal())
        self._source: KeyedTable | _Held = _Held(np.empty(0, np.int64), np.empty((0, dim), np.float32))
        # `requires_grad_`, `double` and their like act on parameters, so an empty one stands in for the rows. Its type
        # is that of the output; the table stays float32.
        self.stand_in = nn.Parameter(torch.empty(0, dtype=torch.float32))
        self._used: list[tuple[Array, torch.Tensor]] | None = None  # the keys and rows of each lookup, while recording

    @property
    def table(self) -> KeyedTable | None:
        """The table that has the rows, if the layer was trained with `store=`. Otherwise None."""
        return None if isinstance(self._source, _Held) else self._source

    def items(self) -> tuple[Array, Array]:
        """Return the ids that have been trained, in ascending order, and their rows."""
        if isinstance(self._source, _Held):
            return self._source.keys, self._source.rows
        return self._source.items()

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return the row of each of the integer `ids`."""
        flat_ids = self._as_ids(ids).reshape(-1)
        if self.padding_idx is None:
            rows, indices = self._distinct_rows(flat_ids)
        else:
            real = flat_ids != self.padding_idx
            rows, real_indices = self._distinct_rows(flat_ids[real])
            indices = torch.full_like(flat_ids, len(rows)).masked_scatter_(real, real_indices)
            rows = nn.functional.pad(rows, (0, 0, 0, 1))
        return nn.functional.embedding(indices.reshape(ids.shape), rows)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.table is not None:
            state["_source"] = _Held(*self.table.items())
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> "Embedding":
        """Return a copy which, unlike a pickle, goes on using the table."""
        copied = type(self).__new__(type(self))
        memo[id(self)] = copied
        copied.__setstate__(copy.deepcopy(super().__getstate__(), memo))
        return copied

    def extra_repr(self) -> str:
        """Return what `repr` shows between the brackets."""
        return str(self.dim) if self.padding_idx is None else f"{self.dim}, padding_idx={self.padding_idx}"

    def get_extra_state(self) -> dict[str, Any]:
        """Return the layer's entry in a `state_dict`: its rows, and the seed of the rows that it lacks."""
        keys, rows = self.items()
        arrays = {"keys": torch.from_numpy(keys), "rows": torch.from_numpy(rows)}
        return {"version": _VERSION, **arrays, "seed": self.init.seed}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Take the rows and the seed from an entry of a `state_dict`."""
        version = state.get("version", 1)
        require(version == _VERSION, f"the saved rows are in format {version}, and this sparkps reads {_VERSION}")
        keys, rows = (state[name].cpu().numpy().copy() for name in ("keys", "rows"))
        require(rows.shape[1] == self.dim, f"the saved rows have {rows.shape[1]} numbers, and this layer {self.dim}")
        self._source = _Held(keys, rows)
        self.init = replace(self.init, seed=state["seed"])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Leave `stand_in` out of a `state_dict`."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}stand_in"]

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any, **named: Any) -> None:  # type: ignore[override]
        """Load a `state_dict`, which lacks `stand_in`."""
        super()._load_from_state_dict({**state, f"{prefix}stand_in": self.stand_in}, prefix, *others, **named)

    @property
    def row_source(self) -> KeyedTable | _Held:
        """Where the layer looks up its rows. Training and scoring set it on their own copies of a module."""
        return self._source

    @row_source.setter
    def row_source(self, source: KeyedTable | _Held) -> None:
        self._source = source

    def hold_rows_of(self, table: KeyedTable) -> None:
        """Fetch all rows of a table, and keep them in this layer's own memory."""
        self._source = _Held(*table.items())

    def record_rows(self) -> None:
        """Start recording the rows that `forward` looks up, so that they get a gradient. Training calls this."""
        self._used = []

    def take_gradient(self) -> tuple[Array, Array] | None:
        """Return the ids that were looked up since `record_rows` and their gradients, if any, and stop recording."""
        used = self._used or []
        self._used = None
        pairs = [(keys, rows.grad.cpu().numpy()) for keys, rows in used if rows.grad is not None]
        if not pairs:
            return None
        return np.concatenate([keys for keys, _ in pairs]), np.concatenate([values for _, values in pairs])

    def _as_ids(self, ids: torch.Tensor) -> torch.Tensor:
        """Return ids as int64, and refuse what isn't a tensor of integers."""
        name = type(self).__name__
        require(not isinstance(ids, Bags), f"{name} takes a tensor; give it bags.keys, or pool with an EmbeddingBag")
        require(isinstance(ids, torch.Tensor), f"{name} takes a tensor of ids, not a {type(ids).__name__}")
        require(not ids.is_floating_point(), f"{name} takes integer ids, not {ids.dtype}; cast their column to long")
        return ids.long()

    def _distinct_rows(self, flat_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Look up each distinct id once. Return those rows, and the index of each id's row among them."""
        keys, indices = np.unique(flat_ids.cpu().numpy(), return_inverse=True)
        rows = torch.from_numpy(self._lookup(keys)).to(flat_ids.device)
        if self._used is not None and self.stand_in.requires_grad:
            self._used.append((keys, rows.requires_grad_()))
            gradient_hooks(self.stand_in).register_on(rows)
        return rows.to(self.stand_in.dtype), torch.from_numpy(indices).to(flat_ids.device)

    def _lookup(self, keys: Array) -> Array:
        if not isinstance(self._source, _Held):
            return self._source.lookup(keys)
        known, held = self._source
        indices = np.searchsorted(known, keys)
        found = indices < len(known)
        found[found] = known[indices[found]] == keys[found]
        unseen = keys[~found]
        initial = np.empty((len(unseen), self.dim), np.float32)
        self.init.fill(initial, unseen, "")
        rows = np.empty((len(keys), self.dim), np.float32)
        rows[found] = held[indices[found]]
        rows[~found] = initial
        return rows


class EmbeddingBag(Embedding):
    """An `Embedding` that pools the rows of each bag of ids into one, as `nn.EmbeddingBag` does.

    A column of tags, a map or a column that `text` marks reaches the module as `ps.Bags`, which this layer takes as
    they are. Their values are the weights, so a map's numbers scale its keys' rows. An empty bag gives zeros.

    Args:
        dim: The numbers in a row.
        mode: "sum", "mean" or "max". With weights, the mean is the weighted sum over the sum of the weights' absolute
            values. "max" takes no weights, and ignores the values of `ps.Bags`.
        **options: The keywords of `Embedding`. The id `padding_idx` is left out of its bag, so a mean doesn't count it.

    Examples:
        >>> import torch
        >>> import sparkps.torch
        >>> tags = sparkps.torch.EmbeddingBag(8, padding_idx=0)
        >>> pooled = tags(torch.tensor([[7, 2**60, 0], [0, 0, 0]]))
        >>> pooled.shape, pooled[1].any().item()
        (torch.Size([2, 8]), False)
    """

    def __init__(self, dim: int, mode: str = "mean", **options: Any) -> None:
        require(mode in _MODES, f"mode must be one of {_MODES}, not {mode!r}; a layer needs no number of ids")
        super().__init__(dim, **options)
        self.mode = mode

    def forward(
        self,
        input: torch.Tensor | Bags,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
        *,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return one row for each bag.

        Args:
            input: `ps.Bags` of tensors, a 2-D tensor with a bag in each row, or a 1-D tensor of all bags end to end.
            offsets: Where each bag starts, for a 1-D `input` only.
            per_sample_weights: One weight for each id, in the ids' shape. They replace the values of `ps.Bags`.
            mask: Booleans in the ids' shape. The ids where it is False are left out, and aren't looked up.
        """
        ids = self._as_ids(input.keys if isinstance(input, Bags) else input)
        starts = _bag_starts(input, offsets)
        weights = per_sample_weights
        require(weights is None or self.mode != "max", 'mode="max" takes no per_sample_weights')
        if weights is None and isinstance(input, Bags) and self.mode != "max":
            weights = input.values
        _require_shape("per_sample_weights", weights, ids)
        weights = None if weights is None else weights.reshape(-1).to(self.stand_in.dtype)
        real = self._real_ids(ids, mask)
        ids = ids.reshape(-1)
        if real is not None:
            starts = nn.functional.pad(real.cumsum(0), (1, 0))[starts]
            ids = ids[real]
            weights = None if weights is None else weights[real]
        rows, indices = self._distinct_rows(ids)
        return _pooled(rows, indices, starts, weights, self.mode)

    def extra_repr(self) -> str:
        """Return what `repr` shows between the brackets."""
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _real_ids(self, ids: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor | None:
        """Return a flat mask of the ids that aren't padding, or None if no id can be padding."""
        _require_shape("mask", mask, ids)
        if mask is not None:
            require(mask.dtype == torch.bool, f"mask must hold booleans, True for the real ids, not {mask.dtype}")
        if self.padding_idx is not None:
            mask = ids != self.padding_idx if mask is None else mask & (ids != self.padding_idx)
        return None if mask is None else mask.reshape(-1)


def _bag_starts(bags: torch.Tensor | Bags, offsets: torch.Tensor | None) -> torch.Tensor:
    """Return where each bag starts among all ids, end to end."""
    if isinstance(bags, Bags):
        require(offsets is None, "ps.Bags take no offsets")
        return torch.searchsorted(bags.rows, torch.arange(bags.count, device=bags.rows.device))
    require(
        bags.dim() == (2 if offsets is None else 1),
        "EmbeddingBag takes ps.Bags, 2-D ids, or 1-D ids with offsets, "
        f"not ids of shape {tuple(bags.shape)} {'without' if offsets is None else 'with'} offsets",
    )
    if offsets is None:
        return torch.arange(len(bags), device=bags.device) * bags.shape[1]
    require(offsets.dim() == 1 and not offsets.is_floating_point(), "offsets must be a 1-D tensor of integers")
    bounds = nn.functional.pad(offsets.long(), (0, 1), value=len(bags))
    require(
        bool(bounds[0] == 0) and bool((bounds.diff() >= 0).all()),
        f"offsets must start at 0, never fall, and not pass the number of ids, which is {len(bags)}",
    )
    return bounds[:-1]


def _require_shape(name: str, given: torch.Tensor | None, ids: torch.Tensor) -> None:
    if given is not None:
        require(given.shape == ids.shape, f"{name} has the shape {tuple(given.shape)}, and the ids {tuple(ids.shape)}")


def _pooled(
    rows: torch.Tensor, indices: torch.Tensor, starts: torch.Tensor, weights: torch.Tensor | None, mode: str
) -> torch.Tensor:
    """Pool the `rows` that each bag's `indices` choose."""
    if weights is None:
        return nn.functional.embedding_bag(indices, rows, starts, mode=mode)
    if mode == "mean":  # The weights are scaled first and in full precision, since a large sum would overflow.
        lengths = starts.diff(append=starts.new_tensor([len(indices)]))
        bag_of_id = torch.repeat_interleave(lengths, output_size=len(indices))
        totals = weights.new_zeros(len(starts), dtype=torch.float64).index_add(0, bag_of_id, weights.abs().double())
        weights = (weights / totals.masked_fill(totals == 0, 1)[bag_of_id]).to(rows.dtype)
    return nn.functional.embedding_bag(indices, rows, starts, mode="sum", per_sample_weights=weights)


def _is_id(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and -(2**63) <= int(value) < 2**63


def _seeded(init: Any) -> Any:
    """Return an initializer that has a seed. If it had none, torch.manual_seed decides it, as for any other layer."""
    if init.seed is not None:
        return init
    return replace(init, seed=int(torch.randint(2**62, ())))


def embeddings_of(module: nn.Module) -> dict[str, Embedding]:
    """Return a module's `Embedding` and `EmbeddingBag` layers by their paths."""
    return {path: layer for path, layer in module.named_modules() if isinstance(layer, Embedding)}
