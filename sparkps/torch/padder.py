"""Turning a batch's sequences into what a module takes: padded arrays with their masks, or bags."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sparkps.errors import DataError
from sparkps.learn.data.bags import Bags
from sparkps.learn.data.sequences import Sequences
from sparkps.learn.loop.examples import mask_advice
from sparkps.torch.calling import ModuleCaller, input_name
from sparkps.torch.operations import tensors_in
from sparkps.torch.padding import (
    AS_BAGS,
    MaskParameter,
    mask_parameters,
    ragged_form,
)


class Padder:
    """Pads the sequences for one module. It tries the module on the first that have no mask, to see how it takes them.

    Attributes:
        masks: The parameter of `forward` for each input's mask, once a batch has been seen.
    """

    def __init__(self, caller: ModuleCaller, as_tensor: Callable[[Any], Any]) -> None:
        self.masks: dict[str | None, MaskParameter] | None = None
        self._caller = caller
        self._as_tensor = as_tensor
        self._forms: dict[str | None, int | str] = {}  # as `ragged_form` gives them

    def __call__(self, inputs: dict[Any, Any]) -> dict[Any, Any]:
        """Return a batch's inputs in the forms that the module takes."""
        self._ragged_inputs(inputs)
        return self._without_sequences(inputs, self._forms)

    def padded_inputs(self, inputs: dict[Any, Any]) -> list[str | None]:
        """Return the inputs that would be padded in this batch."""
        return [name for name in self._ragged_inputs(inputs) if self._forms.get(name) != AS_BAGS]

    def _ragged_inputs(self, inputs: dict[Any, Any]) -> list[str | None]:
        """Return the inputs whose rows differ in length or are empty, once it is known how the module takes them."""
        if self.masks is None:
            self.masks = mask_parameters(self._caller.module, inputs)
        ragged = [name for name, values in inputs.items() if isinstance(values, Sequences) and not values.length]
        unknown = [name for name in ragged if name not in self.masks and name not in self._forms]
        if unknown:
            self._find_forms(inputs, unknown)
        return ragged

    def _without_sequences(self, inputs: dict[Any, Any], forms: dict[Any, Any]) -> dict[Any, Any]:
        """Return the inputs with their sequences padded or as bags, and with the masks that the module takes."""
        assert self.masks is not None
        given = dict(inputs)
        for name, rows in inputs.items():
            if not isinstance(rows, Sequences):
                continue
            form = forms.get(name, 0)
            if form == AS_BAGS and not rows.length:
                given[name] = Bags(rows.values, np.ones(len(rows.values), np.float32), rows.rows, len(rows))
                continue
            given[name] = rows.padded(form)
            mask = self.masks.get(name)
            if mask is not None and not (mask.is_optional and rows.length):
                given[mask.name] = rows.mask()
        return given

    def _find_forms(self, inputs: dict[Any, Any], unknown: list[str | None]) -> None:
        """See which layers the `unknown` inputs feed, and refuse those that need a mask."""
        outcome, tracer = self._caller.trial(self._tensors(inputs, self._forms))
        forms = {}
        for name in unknown:
            form = ragged_form(tracer.lookups[name])
            if form is None or (form == AS_BAGS and inputs[name].values.ndim > 1):
                raise DataError(
                    f"{input_name(name)} has arrays of different sizes, or empty ones. {mask_advice(name)}. Or pass "
                    "the ids as they are to a sparkps.torch.EmbeddingBag, or to an embedding with a padding_idx"
                ) from (outcome if isinstance(outcome, Exception) else None)
            forms[name] = form
        for name, form in forms.items():
            if isinstance(form, int):
                self._require_padding_ignored(self._tensors(inputs, self._forms | forms), name, form)
        self._forms |= forms

    def _require_padding_ignored(self, tensors: dict[Any, Any], name: str | None, filler: int) -> None:
        """Refuse a module if further padding of an input changes an output that has no axis for the sequence."""
        longer = torch.cat([tensors[name], torch.full_like(tensors[name], filler)], dim=1)
        short, long = (tensors_in(self._caller.trial(each)[0]) for each in (tensors, tensors | {name: longer}))
        if not all(_are_close(*pair) for pair in zip(short, long, strict=False) if pair[0].shape == pair[1].shape):
            raise DataError(
                f"the module's outputs change with the padding of {input_name(name)}, as those of a mean or a "
                f"recurrent layer do, so a row's score would depend on its batch. {mask_advice(name)}"
            )

    def _tensors(self, inputs: dict[Any, Any], forms: dict[Any, Any]) -> dict[Any, Any]:
        return {name: self._as_tensor(values) for name, values in self._without_sequences(inputs, forms).items()}


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Say whether two outputs differ by no more than their roundings may."""
    if not (first.is_floating_point() and first.numel()):
        return True
    first, second, epsilon = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0), torch.finfo(first.dtype).eps
    return bool((first - second).abs().max() <= epsilon**0.5 * first.abs().max())
