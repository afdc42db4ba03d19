"""Following null labels through a user's function, so that none is taken for a value.

A null reaches the function as NaN among floats, and as -100 among integers. The function has *masked* a label once it
has told its nulls from its values, as with `isnan` or `!= -100`. It has *used* the nulls if they went into anything but
a move, a cast or one of torch's losses. NaN in arithmetic needs no watching, since it shows in the result.
"""

import math
from typing import Any, NamedTuple

import torch

from sparkps.errors import DataError
from sparkps.torch.builtin_losses import IGNORED
from sparkps.torch.operations import CASTING, COMPARING, DESCRIBING, MOVING, names, tensors_in

# After the last three, the function may do anything with the values, unseen.
_MASKING = names("where masked_fill isin numpy tolist array")
_FINDING_NAN = names("isnan isfinite")


class _Nulls(NamedTuple):
    """What a tensor that has null labels knows of them."""

    label: str | None
    marker: float  # NaN or `IGNORED`
    tensor: torch.Tensor  # held, so that no other tensor gets its id

    def places(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return where a tensor has the marker."""
        return tensor.isnan() if math.isnan(self.marker) else tensor == IGNORED


def label_name(name: str | None) -> str:
    """Return what messages call a label."""
    return "the label" if name is None else f"the label {name!r}"


class NullFollower:
    """Knows which tensors have null labels, and what a function has done with them."""

    def __init__(self, labels: dict[str | None, torch.Tensor], ambiguous: list[str | None]) -> None:
        """`labels` are those that have nulls. The `ambiguous` ones also have -100 as a value."""
        self._ambiguous = ambiguous
        self._masked: set[str | None] = set()
        self._used: dict[str | None, str] = {}  # with the operation that used its nulls
        self._tensors: dict[int, _Nulls] = {}
        for name, tensor in labels.items():
            self._tensors[id(tensor)] = _Nulls(name, math.nan if tensor.is_floating_point() else IGNORED, tensor)

    def places_in(self, target: Any) -> torch.Tensor | None:
        """Return where the target of one of torch's losses has nulls, or None if it has none."""
        nulls = self._tensors.get(id(target))
        if nulls is None:
            return None
        if nulls.label in self._ambiguous and target.is_floating_point():
            raise DataError(f"{label_name(nulls.label)} has both nulls and the value -100; cast it to double")
        return nulls.places(target)

    def follow(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """Note what an operation has done with any nulls. Return its result, with -100 where it cast a NaN."""
        for given in tensors_in([args, kwargs]) if self._tensors else ():
            nulls = self._tensors.get(id(given))
            if nulls is None or name.endswith("like") or name.startswith("new_"):
                continue
            is_nan = math.isnan(nulls.marker)
            if name in _MASKING or (is_nan and name in _FINDING_NAN) or _separates(func, name, args, nulls):
                self._masked.add(nulls.label)
            elif is_nan and name in CASTING and given is args[0] and _holds_numbers_only(result):
                result = result.masked_fill(given.isnan(), IGNORED)
                self._tensors[id(result)] = _Nulls(nulls.label, IGNORED, result)
            elif not self._passes_on(name, nulls, result):
                self._used.setdefault(nulls.label, name)
        return result

    def require_left_out(self, what: str) -> None:
        """Refuse the function that messages call `what`, if it has used nulls and hasn't masked them."""
        for label, operation in self._used.items():
            if label not in self._masked:
                raise DataError(
                    f"{label_name(label)} has nulls, which {what} takes for values in `{operation}`; leave them out "
                    "with a mask, which is ~labels.isnan() for floats and labels != -100 for integers"
                )

    def _passes_on(self, name: str, nulls: _Nulls, result: Any) -> bool:
        """Say whether the result still shows its nulls, or has none since it was chosen without them."""
        results = list(tensors_in(result))
        moves = name in MOVING or name in DESCRIBING or name in CASTING
        moves = moves and all(tensor.dtype != torch.bool for tensor in results)
        if not (moves or math.isnan(nulls.marker)):
            return False
        kept = [tensor for tensor in results if nulls.places(tensor).any()]
        self._tensors |= {id(tensor): nulls._replace(tensor=tensor) for tensor in kept}
        return moves or bool(kept)


def _holds_numbers_only(result: Any) -> bool:
    """Say whether a result is a tensor of signed integers, which can't hold NaN."""
    return isinstance(result, torch.Tensor) and result.dtype.is_signed and not result.is_floating_point()


def _separates(func: Any, name: str, args: Any, nulls: _Nulls) -> bool:
    """Say whether this is a comparison that tells nulls from labels, and not some labels from others."""
    if name not in COMPARING or len(args) != 2 or args[0] is not nulls.tensor:
        return False
    other = args[1]
    if other is nulls.tensor:
        return math.isnan(nulls.marker)
    if isinstance(other, torch.Tensor) and other.ndim:
        return False
    null, zero, one, large = func(torch.tensor([nulls.marker, 0, 1, 1e30], dtype=torch.float64), float(other)).tolist()
    return bool(null != zero == one == large)
