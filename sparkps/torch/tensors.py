"""Feeding numpy batches to a module: the device, the tensors' types, and the call."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from pyspark import TaskContext
from torch import nn

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.examples import InputTypes
from sparkps.learn.loop.targets import NULL_INTEGER
from sparkps.torch.builtin_losses import IGNORED
from sparkps.torch.calling import ModuleCaller, Tensors
from sparkps.torch.integers import IntegerTracer
from sparkps.torch.internals import Convolution, Dropout, Normalization
from sparkps.torch.padder import Padder
from sparkps.torch.padding import (
    embedding_layers,
    mask_parameters,
    takes_ragged_ids,
)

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


def input_types_of(module: nn.Module, inputs: Collection[str | None]) -> InputTypes:
    """Return the types in which an `InputAdapter` gives the module the inputs of these names."""
    dtype = np.dtype(np.float64 if float_type(module) == torch.float64 else np.float32)
    masked = frozenset(mask_parameters(module, inputs))
    return InputTypes(
        dtype, bool(embedding_layers(module)), tensors=True, masked=masked, ragged_ids=takes_ragged_ids(module)
    )


class InputAdapter:
    """Makes tensors of a batch, and calls the module on them.

    Numbers become the module's float type. If it has an embedding layer, the integers that it uses as ids are int64
    instead. Booleans stay as they are, since torch reads a mask of floats in another way, until they reach a layer that
    does arithmetic. Sequences are padded as `padding` describes.
    """

    def __init__(self, module: nn.Module, device: torch.device, unasked_keys: Collection[str | None] = ()) -> None:
        """The inputs among `unasked_keys` were strings, and are refused unless the module only looks them up."""
        self.module = module.to(device)
        self.device = device
        self._float = float_type(module)
        self._integer = torch.int64 if embedding_layers(module) else self._float
        self._converts_booleans = False
        self._caller = ModuleCaller(self.module, self._float, unasked_keys)
        self._padder = Padder(self._caller, self._feature)

    def features(self, features: Any) -> Any:
        """Return a batch's features as a tensor, or as a dict of keywords, which includes any masks."""
        tensors = self._tensors(features)
        if None in tensors and len(tensors) > 1 and self._padder.masks:
            tensors[self._padder.masks[None].input] = tensors.pop(None)
        return tensors.get(None, tensors)

    def labels(self, labels: Any) -> Any:
        """Return a batch's labels as a tensor, or a dict of them: integers as int64, and all else as floats."""
        if labels is None:
            return None
        if isinstance(labels, dict):
            return {name: self.labels(values) for name, values in labels.items()}
        if labels.dtype.kind not in "iu":
            return self._tensor(labels, self._float)
        integers = self._tensor(labels, torch.int64)
        return integers.masked_fill(integers == NULL_INTEGER, IGNORED)

    def weights(self, weights: Array, exact: bool = False) -> torch.Tensor:
        """Return the rows' weights in the module's float type, or if they must be `exact`, as doubles."""
        return torch.tensor(weights, dtype=torch.float64 if exact else self._float, device=self.device)

    def outputs(self, features: Any) -> Any:
        """Return what the module makes of a batch's features."""
        return self._caller(self._tensors(features))

    def traced(self, features: Any) -> contextlib.AbstractContextManager[IntegerTracer]:
        """Return a context in which the module takes the integers among these features wherever it needs floats."""
        return self._caller.tracing(features if isinstance(features, dict) else {None: features})

    def padded_inputs(self, features: Any) -> list[str | None]:
        """Return the inputs that would be padded in this batch."""
        return self._padder.padded_inputs(features if isinstance(features, dict) else {None: features})

    def _tensors(self, features: Any) -> Tensors:
        inputs = features if isinstance(features, dict) else {None: features}
        if any(isinstance(values, Sequences) for values in inputs.values()):
            inputs = self._padder(inputs)
        return {name: self._feature(values) for name, values in inputs.items()}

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
