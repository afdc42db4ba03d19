"""Pairing a module's outputs with labels row by row.

Spark's labels have no trailing axis, so in a user's function they would broadcast against outputs of shape (n, 1).
"""

import weakref
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sparkps.torch.operations import CONVERTING, name_of, names, tensors_in

# The names of the operations that broadcast their arguments, without the underscores of operators and in-place forms.
_BROADCASTING = names(
    """
    add radd iadd sub rsub isub subtract mul rmul imul multiply div rdiv idiv divide truediv rtruediv itruediv
    true_divide floor_divide floordiv rfloordiv mod rmod remainder fmod pow rpow ipow float_power addcmul addcdiv lerp
    xlogy special_xlogy special_xlog1py logaddexp hypot atan2 copysign max min maximum minimum fmax fmin clamp clip
    eq ne lt le gt ge isclose and or xor logical_and logical_or logical_xor where masked_fill masked_select
    broadcast_tensors dist cosine_similarity pairwise_distance mse_loss l1_loss huber_loss smooth_l1_loss kl_div
    binary_cross_entropy binary_cross_entropy_with_logits poisson_nll_loss gaussian_nll_loss hinge_embedding_loss
    margin_ranking_loss soft_margin_loss
    """
)


class PairingTracer(TorchFunctionMode):
    """A mode that sees each torch operation of a loss, and pairs outputs with labels.

    Where something computed from the outputs meets something computed from the labels alone, and one has the shape
    (n,) and the other (n, 1), the labels take the outputs' shape instead of being broadcast. A loss that adds that
    axis itself, as in `outputs[:, None] - labels`, means to compare all pairs, and still does.
    """

    def __init__(self, labels: Any) -> None:
        """`labels` has the tensors of the labels and the weights, nested in any way."""
        super().__init__()
        self._from_outputs: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._from_labels = weakref.WeakValueDictionary({id(tensor): tensor for tensor in tensors_in(labels)})
        # for each of those, the most axes of the outputs or the labels that it was computed from
        self._axes = {id(tensor): tensor.ndim for tensor in tensors_in(labels)}

    def add_outputs(self, outputs: Any) -> None:
        """Note the tensors that the module has returned."""
        for tensor in tensors_in(outputs):
            self._from_outputs[id(tensor)] = tensor
            self._axes[id(tensor)] = tensor.ndim

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = name_of(func)
        given = list(tensors_in([args, kwargs]))
        outputs = [tensor for tensor in given if id(tensor) in self._from_outputs]
        labels = [tensor for tensor in given if id(tensor) in self._from_labels]
        if name in _BROADCASTING:
            paired = {
                id(label): self._run(torch.reshape, "reshape", (label, output.shape), {})
                for label in labels
                for output in outputs
                if self._differ_by_an_axis(output, label)
            }
            args = [paired.get(id(value), value) for value in args]
            kwargs = {key: paired.get(id(value), value) for key, value in kwargs.items()}
        result = self._run(func, name, args, kwargs)

        # A result is computed from the outputs if any argument is, and otherwise from the labels if any is.
        converts_labels = name in CONVERTING and id(given[0]) in self._from_labels
        for tensor in tensors_in(result):
            if outputs and not converts_labels and id(tensor) not in self._from_labels:
                self._from_outputs[id(tensor)] = tensor
                self._axes[id(tensor)] = max(self._axes[id(each)] for each in outputs)
            elif labels and id(tensor) not in self._from_outputs:
                self._from_labels[id(tensor)] = tensor
                self._axes[id(tensor)] = max(self._axes[id(each)] for each in labels)
        return result

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operation whose arguments have been paired."""
        return func(*args, **kwargs)

    def _differ_by_an_axis(self, output: torch.Tensor, label: torch.Tensor) -> bool:
        """Say whether the shapes are (n,) and (n, 1), and the loss hasn't added that axis by itself."""
        if label.ndim > self._axes[id(label)] or output.ndim > self._axes[id(output)]:
            return False
        return {tuple(output.shape), tuple(label.shape)} == {(label.numel(),), (label.numel(), 1)}
