"""Nested plain values and tensors, as JSON data and one Arrow file. Nothing is a pickle.

docs/formats.md describes the format.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from sparkps.errors import ArgumentError, require


class Encoder:
    """Turns values into JSON data, and gathers the bytes of their arrays and tensors."""

    def __init__(self) -> None:
        self._contents: list[memoryview] = []

    def encode(self, value: Any, where: str) -> Any:
        """Return a value as JSON data. `where` names it in an error."""
        if isinstance(value, np.str_ | np.bool_ | np.integer | np.floating):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{where}[{index}]") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [[self.encode(key, where), self.encode(item, f"{where}[{key!r}]")] for key, item in value.items()]
            return {"dict": pairs}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            return {"array": value.dtype.str, **self._keep(value.reshape(-1), value.shape)}
        if isinstance(value, torch.Tensor):
            return self._encode_tensor(value, where)
        raise ArgumentError(f"{where} is a {type(value).__name__}, and only tensors and plain values can be saved")

    def contents(self) -> pa.RecordBatch:
        """Return the bytes of all arrays and tensors so far, with a row for each."""
        return pa.record_batch([pa.array(self._contents, pa.large_binary())], ["bytes"])

    def _encode_tensor(self, tensor: torch.Tensor, where: str) -> dict[str, Any]:
        require(not torch.nn.parameter.is_lazy(tensor), f"{where} has no values yet; call the module on one batch")
        tensor = tensor.detach().cpu()
        if tensor.is_sparse:  # as the adjacency of a graph often is
            tensor = tensor.coalesce()
            return {"sparse": self.encode([tensor.indices(), tensor.values(), list(tensor.shape)], where)}
        require(
            tensor.layout == torch.strided and not tensor.is_quantized,
            f"{where} is a quantized or compressed tensor, which can't be saved; use torch.save for this module",
        )
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        content = self._keep(flat.view(torch.uint8).numpy(), tensor.shape)
        return {"tensor": str(tensor.dtype).removeprefix("torch."), **content}

    def _keep(self, flat: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
        self._contents.append(np.ascontiguousarray(flat).view(np.uint8).data)
        return {"shape": list(shape), "row": len(self._contents) - 1}


def decode(data: Any, contents: pa.RecordBatch) -> Any:
    """Undo `Encoder.encode`, given that encoder's `contents`."""
    if isinstance(data, list):
        return [decode(item, contents) for item in data]
    if not isinstance(data, dict):
        return data
    if "float" in data:
        return float(data["float"])
    if "tuple" in data:
        return tuple(decode(data["tuple"], contents))
    if "dict" in data:
        return dict(decode(data["dict"], contents))
    if "sparse" in data:
        return torch.sparse_coo_tensor(*decode(data["sparse"], contents), check_invariants=True).coalesce()
    content = np.frombuffer(contents["bytes"][data["row"]].as_buffer(), np.uint8)
    if "array" in data:
        return content.view(data["array"]).reshape(data["shape"]).copy()
    tensor = torch.empty(data["shape"], dtype=getattr(torch, data["tensor"]))
    tensor.view(-1).view(torch.uint8).numpy()[:] = content
    return tensor
