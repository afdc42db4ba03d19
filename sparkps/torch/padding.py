"""How a module takes rows of different lengths. It must know of any padding: by a mask, or by a `padding_idx`."""

import inspect
from collections.abc import Collection
from typing import Any, NamedTuple

from torch import nn

from sparkps.errors import require
from sparkps.torch.embedding import Embedding, EmbeddingBag

_FROZEN = "frozen_embeddings"  # the module of the layers that `freeze` makes. Each pickle has classes of its own.
AS_BAGS = "bags"


class MaskParameter(NamedTuple):
    """The parameter of `forward` that takes an input's mask."""

    name: str
    is_optional: bool  # If so, a batch without padding leaves it out.
    input: str  # the parameter that takes the input itself


class Lookup(NamedTuple):
    """An embedding layer that an input has reached."""

    layer: Any
    is_direct: bool  # whether it got the input's very tensor
    is_unchanged: bool  # whether it got the input's values


def mask_parameters(module: nn.Module, inputs: Collection[str | None]) -> dict[str | None, MaskParameter]:
    """Return the parameter `<input>_mask` of each input that has one, or `mask` beside a lone input."""
    if str(getattr(module.forward, "__module__", "")).startswith(("torch.", "sparkps.", _FROZEN)):
        return {}  # The masks of torch's own layers mean other things.
    parameters = inspect.signature(module.forward).parameters
    first = next(iter(parameters), "")
    named = {name: first if name is None else name for name in inputs}
    free = {name: each for name, each in parameters.items() if name not in named.values()}
    masks = {}
    for name, parameter in named.items():
        mask = free.get(f"{parameter}_mask") or (free.get("mask") if len(named) == 1 else None)
        if mask is not None:
            masks[name] = MaskParameter(mask.name, mask.default is not mask.empty, parameter)
    require(
        len(named) == 1 or "mask" not in free or free["mask"].default is not inspect.Parameter.empty,
        f"forward needs mask, which could belong to any of {list(named)}; name it after its input, as <input>_mask",
    )
    return masks


def embedding_layers(module: nn.Module) -> list[Any]:
    """Return a module's layers that look up ids. Each has a `padding_idx`."""
    if isinstance(module, Embedding | nn.Embedding | nn.EmbeddingBag) or type(module).__module__ == _FROZEN:
        return [module]
    return list(dict.fromkeys(layer for child in module.children() for layer in embedding_layers(child)))


def takes_ragged_ids(module: nn.Module) -> bool:
    """Say whether the module has a layer that can take arrays of ids of any lengths without a mask."""
    return any(_takes_bags(layer) or layer.padding_idx is not None for layer in embedding_layers(module))


def _takes_bags(layer: nn.Module) -> bool:
    return isinstance(layer, EmbeddingBag) or (type(layer).__module__ == _FROZEN and hasattr(layer, "mode"))


def ragged_form(lookups: list[Lookup]) -> int | str | None:
    """Return how the layers that an input feeds can take it ragged: `AS_BAGS`, padded with an id, or in no way."""
    if lookups and all(_takes_bags(each.layer) and each.is_direct for each in lookups):
        return AS_BAGS
    fillers = {each.layer.padding_idx if each.is_unchanged else None for each in lookups}
    return fillers.pop() if len(fillers) == 1 else None
