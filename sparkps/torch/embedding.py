"""Embedding layers whose rows live in a keyed table."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import nn

from sparkps.client.table import KeyedTable
from sparkps.errors import require, require_count
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.bags import Bags
from sparkps.learn.loop.gradients import Gradient, sum_by_row
from sparkps.store.init import Initializer, Normal
from sparkps.store.optim import Optimizer
from sparkps.torch.internals import gradient_hooks
from sparkps.torch.pooling import pooled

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
        *others: Refused, since the layer needs no number of ids.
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
        *others: NoReturn,
        padding_idx: int | None = None,
        init: Initializer | None = None,
        optimizer: Optimizer | None = None,
        admit_after: int = 1,
        max_age: int | None = None,
    ) -> None:
        super().__init__()
        require(not others, "a sharded embedding takes any id, so give only the length of a row, as in Embedding(16)")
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
        ids = self._as_ids(ids)
        count = ids.numel()
        alone = torch.arange(count, device=ids.device)  # Each id is a bag of one.
        return self._pooled(ids.reshape(-1), alone, count, "sum").reshape(*ids.shape, self.dim)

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
        """Return the distinct ids that were looked up since `record_rows` and their gradients, and stop recording."""
        used = self._used or []
        self._used = None
        pairs = [(keys, rows.grad.cpu().numpy()) for keys, rows in used if rows.grad is not None]
        if len(pairs) < 2:
            return pairs[0] if pairs else None
        return sum_by_row([Gradient(*pair) for pair in pairs], self.dim)

    def _as_ids(self, ids: torch.Tensor) -> torch.Tensor:
        """Return ids as int64, and refuse what isn't a tensor of integers."""
        name = type(self).__name__
        require(not isinstance(ids, Bags), f"{name} takes a tensor; give it bags.keys, or pool with an EmbeddingBag")
        require(isinstance(ids, torch.Tensor), f"{name} takes a tensor of ids, not a {type(ids).__name__}")
        require(not ids.is_floating_point(), f"{name} takes integer ids, not {ids.dtype}; cast their column to long")
        return ids.long()

    def _pooled(
        self,
        ids: torch.Tensor,
        bags: torch.Tensor,
        count: int,
        mode: str,
        weights: torch.Tensor | None = None,
        real: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return the rows of `count` bags. The tensors are flat, with each id's bag, weight and whether it is real."""
        if self.padding_idx is not None:
            real = ids != self.padding_idx if real is None else real & (ids != self.padding_idx)
        if real is not None:
            ids, bags = ids[real], bags[real]
            weights = None if weights is None else weights[real]
        index = KeyIndex(len(ids))
        indices = torch.from_numpy(index.add(ids.cpu().numpy())).to(ids.device)
        dtype = self.stand_in.dtype
        rows = self._rows_of(index.keys, ids.device).to(torch.promote_types(dtype, torch.float32))
        return pooled(rows, indices, bags, count, weights, mode).to(dtype)

    def _rows_of(self, keys: Array, device: torch.device) -> torch.Tensor:
        """Return the rows of distinct keys, and record them if they are to get a gradient."""
        if self._used is None or not self.stand_in.requires_grad:
            return torch.from_numpy(self._lookup(keys)).to(device)
        # A pull makes the rows that the push will need, so the shard draws and finds them once instead of twice.
        table = self.table if torch.is_grad_enabled() else None
        rows = torch.from_numpy(self._lookup(keys) if table is None else table.pull(keys)).to(device)
        self._used.append((keys, rows.requires_grad_()))
        gradient_hooks(self.stand_in).register_on(rows)
        return rows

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
        bags, count = _bag_of_each_id(input, offsets)
        weights = per_sample_weights
        require(weights is None or self.mode != "max", 'mode="max" takes no per_sample_weights')
        if weights is None and isinstance(input, Bags) and self.mode != "max":
            weights = input.values
        if mask is not None:
            require(mask.dtype == torch.bool, f"mask must hold booleans, True for the real ids, not {mask.dtype}")
        weights, mask = _flat("per_sample_weights", weights, ids), _flat("mask", mask, ids)
        return self._pooled(ids.reshape(-1), bags, count, self.mode, weights, mask)

    def extra_repr(self) -> str:
        """Return what `repr` shows between the brackets."""
        return f"{super().extra_repr()}, mode={self.mode!r}"


def _bag_of_each_id(given: torch.Tensor | Bags, offsets: torch.Tensor | None) -> tuple[torch.Tensor, int]:
    """Return the bag that each id is in, end to end, and the number of bags."""
    if isinstance(given, Bags):
        require(offsets is None, "ps.Bags take no offsets")
        bags = given.rows.long()
        require(
            bags.dim() == 1 and bags.shape == given.keys.shape and _ascends(bags, 0, given.count - 1),
            f"the rows of ps.Bags must ascend, with one for each key, and be below their count of {given.count}",
        )
        return bags, given.count
    require(
        given.dim() == (2 if offsets is None else 1),
        "EmbeddingBag takes ps.Bags, 2-D ids, or 1-D ids with offsets, "
        f"not ids of shape {tuple(given.shape)} {'without' if offsets is None else 'with'} offsets",
    )
    if offsets is None:
        return torch.arange(len(given), device=given.device)[:, None].expand_as(given).reshape(-1), len(given)
    require(offsets.dim() == 1 and not offsets.is_floating_point(), "offsets must be a 1-D tensor of integers")
    bounds = nn.functional.pad(offsets.long(), (0, 1), value=len(given))
    require(
        bool(bounds[0] == 0) and _ascends(bounds, 0, len(given)),
        f"offsets must start at 0, never fall, and not pass the number of ids, which is {len(given)}",
    )
    return torch.repeat_interleave(bounds.diff(), output_size=len(given)), len(offsets)


def _ascends(values: torch.Tensor, low: int, high: int) -> bool:
    """Say whether some integers never fall, and stay from `low` to `high`."""
    return not len(values) or bool(values[0] >= low and values[-1] <= high and (values[:-1] <= values[1:]).all())


def _flat(name: str, given: torch.Tensor | None, ids: torch.Tensor) -> torch.Tensor | None:
    """Return an argument that has a value for each id, end to end."""
    if given is None:
        return None
    require(given.shape == ids.shape, f"{name} has the shape {tuple(given.shape)}, and the ids {tuple(ids.shape)}")
    return given.reshape(-1)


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
