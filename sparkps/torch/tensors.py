"""Feeding numpy batches to a module: the device, the tensors' types, and the call."""

from typing import Any

import numpy as np
import torch
from pyspark import TaskContext
from torch import nn

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags
from sparkps.learn.loop.examples import InputTypes
from sparkps.torch.embedding import Embedding
from sparkps.torch.internals import Convolution, Dropout, Normalization

_ARITHMETIC_LAYERS = (nn.Linear, nn.LayerNorm, nn.GroupNorm, nn.RNNBase, Convolution, Normalization, Dropout)


def assigned_device() -> torch.device:
    """Return the GPU that Spark gave this task, or the CPU."""
    task = TaskContext.get()
    gpus = task.resources().get("gpu") if task else None
    if not (gpus and gpus.addresses):
        return torch.device("cpu")
    require(
        torch.cuda.is_available(),
        f"Spark gave this task GPU {gpus.addresses[0]}, but torch {torch.__version__} finds no CUDA device; "
        "install a CUDA build on the executors, or unset spark.task.resource.gpu.amount",
    )
    return torch.device("cuda", int(gpus.addresses[0]))


def as_numpy(tensor: torch.Tensor) -> Array:
    """Return a tensor's values as an array. Half precision becomes float32, which numpy and the store have."""
    tensor = tensor.detach()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.cpu().numpy()


def float_type(module: nn.Module) -> torch.dtype:
    """Return the type of the module's first parameter or, failing that, buffer that holds floats."""
    parameters = [each for each in module.parameters() if each.is_floating_point()]
    buffers = [each for each in module.buffers() if each.is_floating_point()]
    not_empty = [each for each in parameters if each.numel()]  # An `Embedding` has an empty parameter.
    candidates = not_empty or parameters or buffers
    return candidates[0].dtype if candidates else torch.float32


def takes_ids(module: nn.Module) -> bool:
    """Say whether the module has an embedding layer."""
    return any(isinstance(layer, Embedding | nn.Embedding | nn.EmbeddingBag) for layer in module.modules())


def input_types_of(module: nn.Module, integer_labels: bool = True) -> InputTypes:
    """Return the types in which an `InputAdapter` gives the module its rows."""
    dtype = np.dtype(np.float64 if float_type(module) == torch.float64 else np.float32)
    return InputTypes(dtype, integers=takes_ids(module), integer_labels=integer_labels, tensors=True)


class InputAdapter:
    """Makes tensors of a batch, and calls the module on them.

    Numbers become the module's float type. Integers become int64 ids instead, if it has an embedding layer. Booleans
    stay as they are, since torch reads a mask of floats in another way, until they reach a layer that does arithmetic.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module = module.to(device)
        self.device = device
        self._float = float_type(module)
        self._integer = torch.int64 if takes_ids(module) else self._float
        self._converts_booleans = False

    def features(self, features: Any) -> Any:
        """Return a batch's features as a tensor, or as a dict of them."""
        if isinstance(features, dict):
            return {name: self._feature(values) for name, values in features.items()}
        return self._feature(features)

    def labels(self, labels: Any) -> torch.Tensor | None:
        """Return a batch's labels as a tensor: integers as int64, and all else as floats."""
        if labels is None:
            return None
        return self._tensor(labels, torch.int64 if labels.dtype.kind in "iu" else self._float)

    def outputs(self, features: Any) -> Any:
        """Return what the module makes of a batch's features."""
        tensors = self.features(features)
        return self.module(**tensors) if isinstance(tensors, dict) else self.module(tensors)

    def _feature(self, values: Any) -> torch.Tensor | Bags:
        if isinstance(values, Bags):
            keys, rows = (self._tensor(array, torch.int64) for array in (values.keys, values.rows))
            return Bags(keys, self._tensor(values.values, self._float), rows, values.count)
        if values.dtype.kind != "b":
            return self._tensor(values, self._integer if values.dtype.kind in "iu" else self._float)
        if not self._converts_booleans:
            self._converts_booleans = True
            for layer in self.module.modules():
                if isinstance(layer, _ARITHMETIC_LAYERS):
                    layer.register_forward_pre_hook(self._booleans_as_floats, prepend=True)
        return self._tensor(values, torch.bool)

    def _booleans_as_floats(self, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if inputs and getattr(inputs[0], "dtype", None) == torch.bool:
            return inputs[0].to(self._float), *inputs[1:]
        return None

    def _tensor(self, values: Any, dtype: torch.dtype) -> torch.Tensor:
        array = values.toarray() if hasattr(values, "toarray") else values
        # A batch is a copy already. A view isn't, and a module may work in place on rows that are needed again.
        make = torch.as_tensor if array.flags.owndata else torch.tensor
        return make(array, dtype=dtype, device=self.device)
