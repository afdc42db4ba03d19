"""Calling a module with its ids as int64 and its other integers as floats. `integers` says how they are told apart."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from sparkps.errors import ArgumentError, DataError, DeadlineError, UnreachableError, WorkerError
from sparkps.learn.data.precision import WHOLE_IN_FLOAT32
from sparkps.learn.loop.rounding import Rounding
from sparkps.torch.embedding import Embedding
from sparkps.torch.integers import IntegerTracer
from sparkps.torch.internals import Normalization
from sparkps.torch.operations import with_tensors
from sparkps.torch.padding import embedding_layers

Tensors = dict[Any, Any]  # a module's inputs by name; a lone one is named None

_TYPE_ERRORS = (RuntimeError, IndexError, TypeError, ArgumentError)  # that a tensor of another type may cause


def input_name(name: str | None) -> str:
    """Return what messages call an input."""
    return "the input" if name is None else f"the input {name!r}"


class ModuleCaller:
    """Calls a module on tensors whose integers are all int64, or all floats if it has no embedding layer."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, unasked_keys: Collection[str | None]) -> None:
        """The inputs among `unasked_keys` were strings, and are refused unless the module only looks them up."""
        self.module = module
        self._float = dtype
        self._unasked_keys = unasked_keys
        self._takes_ids = bool(embedding_layers(module))
        self._whole_limit = 2 / torch.finfo(dtype).eps  # up to which the floats hold every integer
        self._normalizations = [layer for layer in module.modules() if isinstance(layer, Normalization)]
        # By the module's mode: the integer inputs that are numbers, and whether some id is used as a number too.
        self._numbers: dict[bool, set[str | None]] = {}
        self._needs_tracer: dict[bool, bool] = {}
        self._traced_calls = 0

    def __call__(self, tensors: Tensors) -> Any:
        """Return the module's outputs."""
        return self._outputs_with_ids(tensors) if self._takes_ids else self._call(tensors)

    def trial(self, tensors: Tensors) -> tuple[Any, IntegerTracer]:
        """Call the module in eval mode, on copies. Return its outputs or its error, and what the tracer has seen."""
        modes = {layer: layer.training for layer in self.module.modules()}
        copies = self._copies(tensors, [])
        self.module.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]), self.tracing(copies) as tracer:
            try:
                outcome = self._call(copies)
            except (UnreachableError, WorkerError, DeadlineError):
                raise
            except Exception as error:  # The trial's inputs may be at fault. If not, the real call raises this again.
                outcome = error
        for layer, training in modes.items():
            layer.training = training
        return outcome, tracer

    def _call(self, tensors: Tensors) -> Any:
        if None not in tensors:
            return self.module(**tensors)
        return self.module(tensors[None], **{name: mask for name, mask in tensors.items() if name is not None})

    def _outputs_with_ids(self, tensors: Tensors) -> Any:
        mode = self.module.training
        if mode not in self._numbers:
            return self._first_outputs(tensors)
        numbers = self._numbers[mode]
        floats = [name for name in numbers if self._fits(tensors[name])]
        # A branch that the traced batch didn't take may need another type. Any other error comes again.
        before = _Snapshot(each for layer in self._normalizations for each in layer.buffers(recurse=False))
        if not self._needs_tracer[mode] and len(floats) == len(numbers):
            with contextlib.suppress(*_TYPE_ERRORS):
                return self._call(self._copies(tensors, floats))
            before.restore()
            self._needs_tracer[mode] = True
        if floats:
            with contextlib.suppress(*_TYPE_ERRORS):
                return self._traced_call(self._copies(tensors, floats))[0]
            before.restore()
        outputs, tracer = self._traced_call(tensors)
        numbers -= tracer.as_integers
        return outputs

    def _first_outputs(self, tensors: Tensors) -> Any:
        """Trace a call, to learn which integers are numbers. If any are, undo that call, and make it with floats."""
        mode = self.module.training
        before = _Snapshot(self.module.buffers())
        outputs, tracer = self._traced_call(self._copies(tensors, []))
        self._require_keys_looked_up(tracer)
        self._numbers[mode] = tracer.lookups.keys() - tracer.as_integers
        self._needs_tracer[mode] = bool(tracer.converted.keys() & tracer.as_integers)
        if not self._numbers[mode]:
            return outputs
        before.restore()
        return self._outputs_with_ids(tensors)

    def _copies(self, tensors: Tensors, floats: Collection[str | None]) -> Tensors:
        """Return inputs that a call may change in place, with the named ones as floats."""
        return {
            name: each.to(self._float if name in floats else each.dtype, copy=True)
            if isinstance(each, torch.Tensor)
            else each
            for name, each in tensors.items()
        }

    def _fits(self, integers: torch.Tensor) -> bool:
        """Say whether the module's floats hold all these integers."""
        return not integers.numel() or integers.abs().max().item() < self._whole_limit

    def _traced_call(self, tensors: Tensors) -> tuple[Any, IntegerTracer]:
        with self.tracing(tensors) as tracer:
            outputs = self._call(tensors)
        tracer.note_as_integers(outputs)
        self._traced_calls += 1
        if self.module.training and self._traced_calls.bit_count() == 1:  # in calls 1, 2, 4, ...
            for name, integers in tracer.converted.items():
                self._require_precision(name, integers)
        return outputs, tracer

    @contextlib.contextmanager
    def tracing(self, tensors: Tensors) -> Iterator[IntegerTracer]:
        """Follow the integers among these tensors, which the module then takes wherever it needs floats."""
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
            doubles = integers.cpu().numpy().astype(np.float64).reshape(len(integers), -1)
            if np.abs(doubles).max() > WHOLE_IN_FLOAT32:
                rounding = Rounding()
                rounding.narrow(doubles, [input_name(name)], [doubles.shape[1]])
                rounding.report().require_fine()


class _Snapshot:
    """Some buffers' values and the random stream, from before a call that may have to be made again."""

    def __init__(self, buffers: Iterable[torch.Tensor]) -> None:
        self._buffers = [(buffer, buffer.clone()) for buffer in buffers if buffer.layout == torch.strided]
        self._stream = torch.get_rng_state()

    def restore(self) -> None:
        torch.set_rng_state(self._stream)
        for buffer, before in self._buffers:
            if buffer.shape == before.shape:
                buffer.data.copy_(before)
