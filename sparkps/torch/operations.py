"""Telling torch's operations apart, for the modes that follow a tensor through a module or a loss."""

from collections.abc import Callable, Iterator
from typing import Any

import torch


def names(text: str) -> frozenset[str]:
    """Return the words of a text, as names of operations."""
    return frozenset(text.split())


# These only move the values of their first argument.
MOVING = names(
    """
    getitem view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as repeat t transpose
    permute movedim narrow select split chunk unbind flip roll cat concat concatenate stack hstack column_stack clone
    contiguous detach cpu cuda masked_select index_select
    """
)
CASTING = names("to type type_as float double half bfloat16 long int")
CONVERTING = names("to type_as view_as reshape_as expand_as")  # Of a second tensor, they take only a type or a shape.
COMPARING = names("eq ne lt le gt ge")
# These read no value. `get` is any attribute, such as `shape`.
DESCRIBING = names("get size dim len numel is_floating_point")


def name_of(operation: Any) -> str:
    """Return an operation's name, without the underscores of operators and in-place forms."""
    return getattr(operation, "__name__", "").strip("_")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors in nested lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from tensors_in(item)


def with_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Return an operation's arguments with what `change` makes of each tensor."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(with_tensors(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(with_tensors(item, change) for item in value)
    if type(value) is dict:
        return {key: with_tensors(item, change) for key, item in value.items()}
    return value
