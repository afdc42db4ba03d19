"""Every use of PyTorch's private names, so that a new release needs checking in one place.

`Embedding` also overrides `_save_to_state_dict` and `_load_from_state_dict`, which PyTorch documents for subclasses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils import parametrize

Normalization = _NormBase  # the base of batch and instance normalization, which have running statistics
Convolution = _ConvNd
Dropout = _DropoutNd


class GradientHooks(NamedTuple):
    """One tensor's hooks, which neither a copy nor a pickle of it keeps."""

    before_accumulating: list[Callable[..., Any]]
    after_accumulating: list[Callable[..., Any]]

    def register_on(self, tensor: torch.Tensor) -> None:
        """Give another tensor these hooks."""
        for hook in self.before_accumulating:
            tensor.register_hook(hook)
        for hook in self.after_accumulating:
            tensor.register_post_accumulate_grad_hook(hook)


def gradient_hooks(tensor: torch.Tensor) -> GradientHooks:
    """Return the hooks that are registered on a tensor."""
    before = tensor._backward_hooks or {}
    after = tensor._post_accumulate_grad_hooks or {}
    return GradientHooks(list(before.values()), list(after.values()))


def write_count(tensor: torch.Tensor) -> int:
    """Return autograd's count of the writes to a tensor. It misses those that go through `data`."""
    return tensor._version


def sparse_rows(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the rows that a tensor with one sparse dimension lists, and their values, without coalescing it."""
    return tensor._indices()[0], tensor._values()


def is_non_persistent(layer: nn.Module, name: str) -> bool:
    """Return whether a layer has a buffer of this name that was registered with `persistent=False`."""
    return name in layer._non_persistent_buffers_set


def allow_pickling(module: nn.Module) -> None:
    """Lift torch's ban on pickling a copy's parametrized layers. cloudpickle can carry the classes made for them."""
    for layer in module.modules():
        if not parametrize.is_parametrized(layer):
            continue
        cls = type(layer)
        tensor_names = list(layer.get_submodule("parametrizations")._modules)
        left_out = ("__getstate__", *tensor_names)
        members = {name: value for name, value in vars(cls).items() if name not in left_out}
        layer.__class__ = type(cls.__name__, cls.__bases__, members)
        for name in tensor_names:  # The old properties refer to the original layer.
            parametrize._inject_property(layer, name)


def note_optimizer_step(optimizer: torch.optim.Optimizer) -> None:
    """Have a scheduler take it that the optimizer has stepped, so that it gives no warning of steps out of order."""
    vars(optimizer)["_opt_called"] = True
