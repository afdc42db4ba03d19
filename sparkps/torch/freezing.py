"""`sparkps.torch.freeze`: a module whose embeddings are made of torch's own operators."""

import functools
from importlib import resources
from typing import Any

import torch
from torch import nn

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.store.init import Normal, Uniform
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import Embedding, EmbeddingBag, embeddings_of
from sparkps.torch.state import hooks_of, register_hooks

_FROZEN_CLASSES = {Embedding: "FrozenEmbedding", EmbeddingBag: "FrozenEmbeddingBag"}


def freeze(module: nn.Module) -> nn.Module:
    """Return a copy of a module that needs only torch, so that `torch.export`, ONNX and `torch.optim` take it.

    Each `Embedding` and `EmbeddingBag` becomes a layer with the same outputs. Its buffer `keys` has the ids that were
    trained, and its parameter `rows.weight` has their rows. Any other id keeps its initial row, as a constant. Rows
    that are in a store are fetched.

    Args:
        module: A module, which isn't changed.

    Raises:
        ArgumentError: If a layer is of your own subclass of `Embedding`, or has your own initializer.

    Examples:
        >>> import torch
        >>> import sparkps.torch
        >>> layer = sparkps.torch.Embedding(8)
        >>> ids = torch.tensor([7, 2**60])
        >>> torch.allclose(sparkps.torch.freeze(layer)(ids), layer(ids))
        True
    """
    require(isinstance(module, nn.Module), f"freeze takes a torch.nn.Module, not a {type(module).__name__}")
    originals = embeddings_of(module)
    for path, layer in originals.items():
        _require_freezable(path, layer)
    copied, (hooks,) = copy_with(module, [hooks_of(module)], rows=False)
    register_hooks(copied, hooks)
    for path, layer in embeddings_of(copied).items():
        _freeze_in_place(layer, *originals[path].items())
    return copied


def _require_freezable(path: str, layer: Embedding) -> None:
    require(
        type(layer) in _FROZEN_CLASSES,
        f"layer {path!r} is a {type(layer).__name__}, whose code needs sparkps; "
        "make it a module that has the embedding as an attribute",
    )
    require(
        type(layer.init) in (Normal, Uniform),
        f"layer {path!r} has your own {type(layer.init).__name__}, which torch can't run for the ids that have no row; "
        "set the layer's init to one of ps.init, such as ps.init.Normal(std=0, seed=0) for zeros",
    )


def _freeze_in_place(layer: Any, keys: Array, rows: Array) -> None:
    """Turn a layer into a frozen one, so that its hooks, its settings and all references to it stay."""
    stand_in = layer.stand_in
    layer.initial = _initial(layer.init)
    layer.padding_idx = layer.padding_idx  # A layer that an earlier release pickled has it from its class.
    for name in ("stand_in", "optimizer", "admit_after", "max_age", "init", "_source", "_used"):
        delattr(layer, name)
    layer.__class__ = _frozen_layers()[_FROZEN_CLASSES[type(layer)]]
    layer.register_buffer("keys", torch.tensor(keys, device=stand_in.device))
    weight = torch.tensor(rows, dtype=stand_in.dtype, device=stand_in.device)
    layer.rows = nn.Embedding.from_pretrained(weight, freeze=not stand_in.requires_grad).train(layer.training)


def _initial(init: Normal | Uniform) -> tuple[int, float, float, bool]:
    """Return an initializer as `FrozenEmbedding.initial` has it."""
    if isinstance(init, Normal):
        return seed_of(init.seed), float(init.mean), float(init.std), True
    return seed_of(init.seed), float(init.low), float(init.high - init.low), False


@functools.cache
def _frozen_layers() -> dict[str, Any]:
    """Run `frozen_layers.py` as a module that belongs to no package, and return its names."""
    source = resources.files(__package__).joinpath("frozen_layers.py").read_text(encoding="utf-8")
    scope = {"__name__": "frozen_embeddings", "SOURCE": source}
    exec(source, scope)
    return scope
