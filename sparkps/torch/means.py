"""Finding the means within a loss that divide by something other than the batch's rows.

Each tensor of the loss gets tags that say what it was computed from. Three things count as such a mean: one of torch's
losses, the `mean()` of what a mask has chosen, and a number's division by the sum of a mask or of the weights.
"""

from collections import Counter
from typing import Any, NamedTuple

import torch

from sparkps.torch.builtin_losses import PARAMETERS, call_loss, reduction_in
from sparkps.torch.null_labels import NullFollower
from sparkps.torch.operations import CASTING, CONVERTING, names, tensors_in
from sparkps.torch.pairing import PairingTracer

# Beside these, a tensor has `(_LABEL, name)` for each label, and the `WeightedMean.key` of each mean.
OUTPUTS = "outputs"  # the module's floats, other than through a mean
WEIGHTS = "weights"
_LABEL = "label"
_DECIDED = "decided"  # integers, booleans or masks that come from the module
_SUMMED = "summed"  # one of torch's losses with reduction="sum"
_CHOSEN = "chosen"  # by a mask, so that its size depends on the rows
_INDEXED = "indexed"  # by a tensor, so that its rows may not be the batch's

_INDEXING = names("getitem masked_select index_select")
_FINDING = names("nonzero argwhere")
_DIVIDING = names("div idiv truediv itruediv divide true_divide")
_COUNTING = names("sum count_nonzero mean")
_KEEPING_COUNTS = CASTING | names("clamp clamp_min clip max maximum add radd mul rmul detach")

Tags = frozenset[Any]


class WeightedMean(NamedTuple):
    """A mean within a loss. It divides by `total_weight`, and not by the number of rows."""

    key: str  # which is the same for this mean in every batch
    value: torch.Tensor
    total_weight: float
    uneven: bool  # whether rows may differ in what they add to `total_weight`
    weighted: bool = False  # whether the rows' own weights are among the reasons


FIRST_KEY = "#0"  # of the first mean over a lone label


class MeanTracer(PairingTracer):
    """A mode that also lists a loss's means, leaves null labels out of torch's losses, and may weight their rows.

    Attributes:
        divides_by_weights: Whether the loss has summed the weights, other than to divide one of `means` by them.
    """

    def __init__(
        self, labels: dict[str | None, Any], nulls: NullFollower, weights: torch.Tensor | None, applies_weights: bool
    ) -> None:
        """With `applies_weights`, the function doesn't get the weights, and its calls of torch's losses do."""
        super().__init__([labels, weights])
        self.divides_by_weights = False
        self._nulls = nulls
        self._weights = weights if applies_weights else None
        self._means: dict[str, WeightedMean] = {}
        self._ordinals: Counter[str] = Counter()
        self._counts: dict[int, float] = {}  # for each sum of a mask or of weights, as it was before any clamp
        self._tags: dict[int, tuple[Tags, torch.Tensor]] = {}  # Holding a tensor keeps its id from another.
        self._tag(weights, frozenset([WEIGHTS]))
        for name, tensor in labels.items():
            self._tag(tensor, frozenset([(_LABEL, name or "")]))

    @property
    def means(self) -> list[WeightedMean]:
        """The means so far."""
        return list(self._means.values())

    def add_outputs(self, outputs: Any) -> None:
        """Note the tensors that the module has returned."""
        super().add_outputs(outputs)
        self._tag(outputs, frozenset([OUTPUTS]))
        tensors = list(tensors_in(outputs))
        for tensor in tensors if len(tensors) > 1 else ():
            if not tensor.requires_grad and ((tensor == 0) | (tensor == 1)).all():  # a mask, as floats
                self._tag(tensor, frozenset([_DECIDED]))

    def tags_of(self, value: Any) -> Tags:
        """Return the tags of all tensors in a value."""
        found = (self._tags.get(id(tensor)) for tensor in tensors_in(value))
        return frozenset().union(*(entry[0] for entry in found if entry))

    def has_unreduced_rows(self, value: Any) -> bool:
        """Say whether outputs or labels have reached a value other than through a mean, or torch's own sum."""
        return any(tag in (OUTPUTS, _DECIDED) or isinstance(tag, tuple) for tag in self.tags_of(value))

    def _tag(self, value: Any, tags: Tags) -> None:
        for tensor in tensors_in(value):
            is_decided = OUTPUTS in tags and not tensor.is_floating_point()
            self._tags[id(tensor)] = (tags - {OUTPUTS} | {_DECIDED} if is_decided else tags), tensor

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        tags = self.tags_of(args[0] if name in CONVERTING else [args, kwargs])
        if not tags or name.endswith("like") or name.startswith("new_"):
            return func(*args, **kwargs)
        if not tags.isdisjoint(self._means):
            self._forget_inner_means([args, kwargs], tags)
        if func in PARAMETERS:
            return self._loss(func, dict(zip(PARAMETERS[func], args, strict=False)) | kwargs, tags)
        if name in _DIVIDING and len(args) == 2 and id(args[1]) in self._counts:
            return self._divide(func, args, kwargs, tags)
        result = self._nulls.follow(func, name, args, kwargs, func(*args, **kwargs))
        is_number = isinstance(result, torch.Tensor) and not result.ndim
        if is_number and name == "mean" and {OUTPUTS, _CHOSEN} <= tags and self._weights is None:
            size = args[0].numel()
            return self._add_mean(result if size else args[0].sum(), size, tags, uneven=True)
        if is_number and OUTPUTS not in tags:
            self._follow_counts(name, args, result, tags)
        if name in _INDEXING:
            indices = list(tensors_in(args[1:]))
            tags |= {_INDEXED} if indices else set()
            tags |= {_CHOSEN} if any(each.dtype == torch.bool and self.tags_of(each) for each in indices) else set()
        elif name in _FINDING or (name == "where" and len(args) == 1):
            tags |= {_CHOSEN}
        self._tag(args[0] if name == "setitem" else result, tags)
        return result

    def _loss(self, func: Any, arguments: dict[str, Any], tags: Tags) -> torch.Tensor:
        """Call one of torch's losses."""
        weights = self._weights
        if weights is not None:
            first = next(tensors_in(arguments))
            has_the_rows = _INDEXED not in tags and (len(first) if first.ndim else 1) == len(weights)
            weights = weights if has_the_rows else None
        nulls = self._nulls.places_in(arguments.get("target"))
        value, total, uneven = call_loss(func, arguments, nulls, weights)
        if reduction_in(arguments) == "none" or weights is not self._weights:
            self._tag(value, tags)
        elif total is None:
            self._tag(value, frozenset([_SUMMED]))
        else:
            self._add_mean(value, total, tags, uneven or _CHOSEN in tags, weighted=weights is not None, kind="")
        return value

    def _divide(self, func: Any, args: Any, kwargs: dict[str, Any], tags: Tags) -> torch.Tensor:
        """Divide by a count. If that is 0, nothing was counted, and the mean is 0 and not 0/0."""
        dividend, count = args
        value = func(dividend, count if count else torch.ones_like(count), **kwargs)
        if value.ndim or self.tags_of(dividend).isdisjoint([OUTPUTS, _SUMMED]) or self._weights is not None:
            self._tag(value, tags)
            return value
        weighted = WEIGHTS in self.tags_of(count)
        self.divides_by_weights &= not weighted
        return self._add_mean(value, self._counts[id(count)], tags, uneven=True, weighted=weighted)

    def _follow_counts(self, name: str, args: Any, result: torch.Tensor, tags: Tags) -> None:
        """Note a number that doesn't come from the outputs, if it is a count."""
        counts = [self._counts[id(each)] for each in args if id(each) in self._counts]
        if counts and name in _KEEPING_COUNTS:
            self._counts[id(result)] = sum(counts)
        elif name in _COUNTING and _SUMMED not in tags and tags.isdisjoint(self._means):
            total = result.item() * (args[0].numel() if name == "mean" else 1)
            if total >= 0:  # It isn't NaN either.
                self._counts[id(result)] = total
                self.divides_by_weights |= WEIGHTS in tags

    def _add_mean(
        self, value: torch.Tensor, total: float, tags: Tags, uneven: bool, weighted: bool = False, kind: str = "own "
    ) -> Any:
        """List a mean. Workers match theirs by `kind`, which is empty for torch's losses, by labels, and by order."""
        labels = kind + "|".join(sorted(tag[1] for tag in tags if isinstance(tag, tuple)))
        key = f"{labels}#{self._ordinals[labels]}"
        self._ordinals[labels] += 1
        if torch.is_grad_enabled() and not value.requires_grad:
            value.requires_grad_()  # for `BatchLoss.terms`
        if value.requires_grad and not total:  # At this 0, a root would have an infinite slope.
            value.register_hook(torch.zeros_like)
        self._means[key] = WeightedMean(key, value, total, uneven, weighted)
        self._tag(value, frozenset([key]))
        return value

    def _forget_inner_means(self, arguments: Any, tags: Tags) -> None:
        """Forget the means that meet the rows again, as one that centers them does. They are no terms of the loss."""
        if any(tensor.ndim and self.has_unreduced_rows(tensor) for tensor in tensors_in(arguments)):
            self._means = {key: mean for key, mean in self._means.items() if key not in tags}
