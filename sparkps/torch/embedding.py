"""An embedding layer whose rows live in a keyed table."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from sparkps.client.table import KeyedTable
from sparkps.errors import require, require_count
from sparkps.jit import Array
from sparkps.store.init import Initializer, Normal
from sparkps.store.optim import Optimizer
from sparkps.torch.internals import gradient_hooks

_VERSION = 1  # of the layer's entry in a `state_dict`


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

    def __init__(
        self,
        dim: int,
        *,
        init: Initializer | None = None,
        optimizer: Optimizer | None = None,
        admit_after: int = 1,
        max_age: int | None = None,
    ) -> None:
        super().__init__()
        require_count("dim", dim)
        require(isinstance(init, Initializer | None), f"init must come from ps.init, not {init!r}")
        require(isinstance(optimizer, Optimizer | None), f"optimizer must come from ps.optim, not {optimizer!r}")
        self.dim = int(dim)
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
        require(not ids.is_floating_point(), f"Embedding takes integer ids, not {ids.dtype}; cast their column to long")
        flat_ids = ids.cpu().numpy().astype(np.int64, copy=False).reshape(-1)
        keys, indices = np.unique(flat_ids, return_inverse=True)
        rows = torch.from_numpy(self._lookup(keys)).to(ids.device)
        if self._used is not None and self.stand_in.requires_grad:
            self._used.append((keys, rows.requires_grad_()))
            gradient_hooks(self.stand_in).register_on(rows)
        index = torch.from_numpy(indices).to(ids.device).reshape(ids.shape)
        return nn.functional.embedding(index, rows.to(self.stand_in.dtype))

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
        return str(self.dim)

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


def _seeded(init: Any) -> Any:
    """Return an initializer that has a seed. If it had none, torch.manual_seed decides it, as for any other layer."""
    if init.seed is not None:
        return init
    return replace(init, seed=int(torch.randint(2**62, ())))


def embeddings_of(module: nn.Module) -> dict[str, Embedding]:
    """Return a module's `Embedding` layers by their paths."""
    return {path: layer for path, layer in module.named_modules() if isinstance(layer, Embedding)}
