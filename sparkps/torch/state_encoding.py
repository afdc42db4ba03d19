"""An optimizer's state as worker state, which has only numbers, text, arrays, lists and dicts with text for keys."""

from collections import deque
from typing import Any

import numpy as np
import torch

from sparkps.errors import ArgumentError
from sparkps.torch.tensors import as_numpy

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple}


def encode(value: Any) -> Any:
    """Return a number or text as it is, and anything else as a list that starts with its kind."""
    if isinstance(value, torch.Tensor):
        if value.is_sparse:
            return ["sparse", value.sparse_dim(), encode(value.to_dense())]
        return ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape), as_numpy(value).reshape(-1)]
    if isinstance(value, dict):
        return ["dict", *map(encode, value), *map(encode, value.values())]
    if isinstance(value, deque):
        return ["deque", value.maxlen, *map(encode, value)]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *map(encode, value)]
    if isinstance(value, int | float | str | np.number | None):
        return value
    raise ArgumentError(
        f"the optimizer's state has a {type(value).__name__}, which can't be kept for a recovery; "
        "it may have tensors, numbers, text, and lists or dicts of those"
    )


def decode(encoded: Any) -> Any:
    """Return a copy of what `encode` was given."""
    if not isinstance(encoded, list):
        return encoded
    kind, *parts = encoded
    if kind == "tensor":
        dtype, shape, values = parts
        return torch.tensor(values).to(getattr(torch, dtype)).reshape(shape)
    items = [decode(part) for part in parts]
    if kind == "sparse":
        return items[1].to_sparse(items[0])
    if kind == "dict":
        half = len(items) // 2
        return dict(zip(items[:half], items[half:], strict=True))
    if kind == "deque":
        return deque(items[1:], items[0])
    return _SEQUENCES[kind](items)
