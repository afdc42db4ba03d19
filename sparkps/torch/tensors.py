"""Feeding numpy batches to a module: the device, the tensors' types, and the call."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from pyspark import TaskContext
from torch import nn

from sparkps.errors import ArgumentError, DataError, DeadlineError, UnreachableError, WorkerError, require
from sparkps.jit import Array
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.precision import WHOLE_IN_FLOAT32
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.examples import InputTypes, mask_advice
from sparkps.learn.loop.rounding import Rounding
from sparkps.learn.loop.targets import NULL_INTEGER
from sparkps.torch.builtin_losses import IGNORED
from sparkps.torch.embedding import Embedding
from sparkps.torch.integers import IntegerTracer
from sparkps.torch.internals import Convolution, Dropout, Normalization
from sparkps.torch.operations import with_tensors
from sparkps.torch.padding import (
    AS_BAGS,
    MaskParameter,
    embedding_layers,
    mask_parameters,
    ragged_form,
    takes_ragged_ids,
)

Tensors = dict[Any, Any]  # a module's inputs by name; a lone one is named None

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


def input_name(name: str | None) -> str:
    """Return what messages call an input."""
    return "the input" if name is None else f"the input {name!r}"


def takes_ids(module: nn.Module) -> bool:
    """Say whether the module has an embedding layer."""
    return bool(embedding_layers(module))


def input_types_of(module: nn.Module, inputs: Collection[str | None]) -> InputTypes:
    """Return the types in which an `InputAdapter` gives the module the inputs of these names."""
    dtype = np.dtype(np.float64 if float_type(module) == torch.float64 else np.float32)
    masked = frozenset(mask_parameters(module, inputs))
    return InputTypes(dtype, takes_ids(module), tensors=True, masked=masked, ragged_ids=takes_ragged_ids(module))


class InputAdapter:
    """Makes tensors of a batch, and calls the module on them.

    Numbers become the module's float type. If it has an embedding layer, the integers that it uses as ids are int64
    instead; `integers` says how those are found. Booleans stay as they are, since torch reads a mask of floats in
    another way, until they reach a layer that does arithmetic. Sequences are padded as `padding` describes.
    """

    def __init__(self, module: nn.Module, device: torch.device, unasked_keys: Collection[str | None] = ()) -> None:
        """The inputs among `unasked_keys` were strings, and are refused unless the module only looks them up."""
        self._unasked_keys = unasked_keys
        self.module = module.to(device)
        self.device = device
        self._float = float_type(module)
        self._integer = torch.int64 if takes_ids(module) else self._float
        self._whole_limit = 2 / torch.finfo(self._float).eps  # up to which the floats hold every integer
        self._converts_booleans = False
        # By the module's mode, the integer inputs that are numbers; or None, if every call needs the tracer.
        self._numbers: dict[bool, set[str | None] | None] = {}
        self._traced_calls = 0
        self._masks: dict[str | None, MaskParameter] | None = None
        self._ragged_forms: dict[str | None, int | str] = {}

    def features(self, features: Any) -> Any:
        """Return a batch's features as a tensor, or as a dict of keywords, which includes any masks."""
        tensors = self._tensors(features)
        if None in tensors and len(tensors) > 1 and self._masks:
            tensors[self._masks[None].input] = tensors.pop(None)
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
        tensors = self._tensors(features)
        return self._call(tensors) if self._integer.is_floating_point else self._outputs_with_ids(tensors)

    def traced(self, features: Any) -> contextlib.AbstractContextManager[IntegerTracer]:
        """Return a context in which the module takes the integers among these features wherever it needs floats."""
        return self._tracing(features if isinstance(features, dict) else {None: features})

    def padded_inputs(self, features: Any) -> list[str | None]:
        """Return the inputs that would be padded in this batch."""
        inputs = features if isinstance(features, dict) else {None: features}
        ragged = self._ragged_inputs(inputs)
        return [name for name in ragged if self._ragged_forms.get(name) != AS_BAGS]

    def _call(self, tensors: Tensors) -> Any:
        if None not in tensors:
            return self.module(**tensors)
        return self.module(tensors[None], **{name: mask for name, mask in tensors.items() if name is not None})

    def _tensors(self, features: Any) -> Tensors:
        inputs = features if isinstance(features, dict) else {None: features}
        if any(isinstance(values, Sequences) for values in inputs.values()):
            self._ragged_inputs(inputs)
            inputs = self._without_sequences(inputs)
        return {name: self._feature(values) for name, values in inputs.items()}

    def _ragged_inputs(self, inputs: dict[Any, Any]) -> list[str | None]:
        """Return the inputs whose rows differ in length or are empty, once it is known how the module takes them."""
        if self._masks is None:
            self._masks = mask_parameters(self.module, inputs)
        ragged = [name for name, values in inputs.items() if isinstance(values, Sequences) and not values.length]
        unknown = [name for name in ragged if name not in self._masks and name not in self._ragged_forms]
        if unknown:
            self._find_ragged_forms(inputs, unknown)
        return ragged

    def _without_sequences(self, inputs: dict[Any, Any]) -> dict[Any, Any]:
        """Return the inputs with their sequences padded or as bags, and with the masks that the module takes."""
        assert self._masks is not None
        given = dict(inputs)
        for name, rows in inputs.items():
            if not isinstance(rows, Sequences):
                continue
            form = self._ragged_forms.get(name, 0)
            if form == AS_BAGS and not rows.length:
                given[name] = Bags(rows.values, np.ones(len(rows.values), np.float32), rows.rows, len(rows))
                continue
            given[name] = rows.padded(form)
            mask = self._masks.get(name)
            if mask is not None and not (mask.is_optional and rows.length):
                given[mask.name] = rows.mask()
        return given

    def _find_ragged_forms(self, inputs: dict[Any, Any], unknown: list[str | None]) -> None:
        """Try the module in eval mode, to see which layers the `unknown` inputs feed. Refuse those that need a mask."""
        tensors = {name: self._feature(values) for name, values in self._without_sequences(inputs).items()}
        modes = {layer: layer.training for layer in self.module.modules()}
        failure = None
        self.module.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]), self._tracing(tensors) as tracer:
            try:
                self._call(tensors)
            except (UnreachableError, WorkerError, DeadlineError):
                raise
            except Exception as error:  # The padding may be at fault. If it isn't, the real call raises this again.
                failure = error
        for layer, training in modes.items():
            layer.training = training
        for name in unknown:
            form = ragged_form(tracer.lookups[name])
            if form is None or (form == AS_BAGS and inputs[name].values.ndim > 1):
                raise DataError(
                    f"{input_name(name)} has arrays of different sizes, or empty ones. {mask_advice(name)}. Or pass "
                    "the ids as they are to a sparkps.torch.EmbeddingBag, or to an embedding with a padding_idx"
                ) from failure
            self._ragged_forms[name] = form

    def _outputs_with_ids(self, tensors: Tensors) -> Any:
        numbers = self._numbers.get(self.module.training)
        if numbers is not None:
            floats = {name: tensors[name].to(self._float) for name in numbers}
            if all(not each.numel() or each.abs().max().item() < self._whole_limit for each in floats.values()):
                # A branch that the traced batch didn't take may need another type. Any other error comes again.
                with contextlib.suppress(RuntimeError, IndexError, ArgumentError):
                    return self._call(tensors | floats)
        with self._tracing(tensors) as tracer:
            outputs = self._call(tensors)
        if self.module.training not in self._numbers:
            self._require_keys_looked_up(tracer)
            has_both_uses = tracer.converted.keys() & tracer.as_integers
            self._numbers[self.module.training] = None if has_both_uses else tracer.as_floats - tracer.as_integers
        elif numbers is not None and (numbers & tracer.as_integers or tracer.converted.keys() - numbers):
            self._numbers[self.module.training] = None
        self._traced_calls += 1
        if self.module.training and self._traced_calls.bit_count() == 1:  # in calls 1, 2, 4, ...
            for name, integers in tracer.converted.items():
                self._require_precision(name, integers)
        return outputs

    @contextlib.contextmanager
    def _tracing(self, tensors: Tensors) -> Iterator[IntegerTracer]:
        integers = {name: each for name, each in tensors.items() if each.dtype == torch.int64}
        tracer = IntegerTracer(integers, self._float)
        with contextlib.ExitStack() as hooks:
            for layer in self.module.modules():
                if isinstance(layer, nn.RNNBase):  # It checks its input's type before any operation.
                    hook = layer.register_forward_pre_hook(lambda _, given: with_tensors(given, tracer.as_float))
                    hooks.enter_context(hook)
            for layer in embedding_layers(self.module):
                hooks.enter_context(layer.register_forward_pre_hook(tracer.note_lookup, with_kwargs=True))
            with tracer:
                yield tracer

    def _require_keys_looked_up(self, tracer: IntegerTracer) -> None:
        """Refuse strings that became keys unasked, unless they feed an `Embedding` and never become floats."""
        for name in self._unasked_keys if self.module.training else ():
            if name in tracer.as_floats or not any(isinstance(each.layer, Embedding) for each in tracer.lookups[name]):
                raise DataError(
                    f"{input_name(name)} holds strings, and the module doesn't just look them up in a "
                    "sparkps.torch.Embedding; cast them if they are numbers, or give hash_strings=True to get their "
                    "int64 keys anyway"
                )

    def _require_precision(self, name: str | None, integers: torch.Tensor) -> None:
        """Refuse integers that were made floats for the module, if that has robbed them of their meaning."""
        if self._float != torch.float64 and integers.ndim and integers.numel():
            doubles = as_numpy(integers).astype(np.float64).reshape(len(integers), -1)
            if np.abs(doubles).max() > WHOLE_IN_FLOAT32:
                rounding = Rounding()
                rounding.narrow(doubles, [input_name(name)], [doubles.shape[1]])
                rounding.report().require_fine()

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
