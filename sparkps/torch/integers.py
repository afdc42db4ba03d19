"""Finding out which integer inputs of a module are ids, and which are numbers.

A module with an embedding layer is first called with int64 inputs, under a mode that follows those tensors. An
operation that refuses integers, as a matrix product does, gets floats instead. Ids are the inputs that are looked up,
index a tensor, go through integer arithmetic, or come back as integers. All others are numbers, and arrive as floats.
"""

from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from sparkps.torch.operations import CASTING, MOVING, name_of, names, tensors_in, with_tensors
from sparkps.torch.padding import Lookup

Names = frozenset[str | None]

# Where these give floats, they give the same for integers as for those integers as floats.
_PROMOTING = CASTING | names(
    """
    add radd iadd sub rsub isub mul rmul imul div rdiv idiv truediv rtruediv itruediv pow rpow cat concat concatenate
    stack hstack column_stack log log2 log10 log1p exp sqrt rsqrt sin cos tanh sigmoid
    """
)
# These need integers, work on values that floats would round, or show that the module tells the types apart.
_ON_INTEGERS = names(
    """
    embedding embedding_bag one_hot bincount mod rmod imod remainder fmod floordiv rfloordiv ifloordiv floor_divide and
    rand iand or ror ior xor rxor ixor invert lshift rshift bitwise_and bitwise_or bitwise_xor bitwise_not
    bitwise_left_shift bitwise_right_shift gcd lcm numpy tolist item index is_floating_point
    """
)
# The integers among their further arguments are indices.
_INDEXING = names(
    """
    getitem setitem index_select gather take take_along_dim index_add index_copy index_fill index_put index_reduce
    scatter scatter_add scatter_reduce repeat_interleave
    """
)


class Origin(NamedTuple):
    """The inputs that a tensor of integers was computed from."""

    inputs: Names
    unchanged: bool  # whether its values are theirs, only moved
    tensor: torch.Tensor  # held, so that no other tensor gets its id


class IntegerTracer(TorchFunctionMode):
    """A mode that follows a module's integer inputs, and makes floats of them for an operation that needs floats.

    Attributes:
        as_integers: The inputs that something used as integers, such as a lookup, an index or `%`.
        as_floats: The inputs that became floats.
        converted: Those of `as_floats` that an operation refused, each with the last tensor that was converted.
        lookups: The embedding layers that each input has reached.
    """

    def __init__(self, inputs: dict[str | None, torch.Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.as_integers: set[str | None] = set()
        self.as_floats: set[str | None] = set()
        self.converted: dict[str | None, torch.Tensor] = {}
        self.lookups: dict[str | None, list[Lookup]] = {name: [] for name in inputs}
        self._inputs = inputs
        self._dtype = dtype
        self._origins = {id(tensor): Origin(frozenset([name]), True, tensor) for name, tensor in inputs.items()}

    def origin_of(self, value: Any) -> Origin | None:
        """Return where a tensor of integers comes from, or None if it comes from no input."""
        return self._origins.get(id(value))

    def as_float(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor as floats if it comes from an input, and otherwise as it is."""
        origin = self.origin_of(tensor)
        if origin is None:
            return tensor
        self.as_floats |= origin.inputs
        self.converted |= dict.fromkeys(origin.inputs, tensor)
        return tensor.to(self._dtype)

    def note_as_integers(self, value: Any) -> None:
        """Note that the inputs from which some tensors were computed are no mere numbers."""
        for origin in filter(None, map(self.origin_of, tensors_in(value))):
            self.as_integers |= origin.inputs

    def note_lookup(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Note the call of an embedding layer, as its hook."""
        ids = args[0] if args else kwargs.get("input", kwargs.get("ids"))
        origin = self.origin_of(ids)
        self.note_as_integers([ids, args[1:2], kwargs.get("offsets")])
        for name in origin.inputs if origin else ():
            self.lookups[name].append(Lookup(layer, ids is self._inputs[name], bool(origin and origin.unchanged)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        origins = [origin for origin in map(self.origin_of, tensors_in([args, kwargs])) if origin]
        if not origins:
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except RuntimeError as refusal:
            try:
                return func(*with_tensors(args, self.as_float), **with_tensors(kwargs, self.as_float))
            except (RuntimeError, IndexError, TypeError):
                raise refusal from None
        self._follow(name_of(func), args, kwargs, origins, result)
        return result

    def _follow(self, name: str, args: Any, kwargs: Any, origins: list[Origin], result: Any) -> None:
        """Note what an operation has done with integers of these origins."""
        inputs = frozenset().union(*(origin.inputs for origin in origins))
        results = list(tensors_in(result))
        if name in _PROMOTING and results and results[0].is_floating_point():
            self.as_floats |= inputs
            if results[0].element_size() > self._dtype.itemsize:  # The module's own floats would round its results.
                self.as_integers |= inputs
            return
        if name in _ON_INTEGERS:
            self.as_integers |= inputs
        elif name in _INDEXING:
            self.note_as_integers(args[1] if name == "setitem" else [args[1:], kwargs])
        moves = name in MOVING or name in ("get", "to", "long")
        moves = moves and not any(map(self.origin_of, tensors_in(args[1:])))
        unchanged = moves and all(origin.unchanged for origin in origins)
        for tensor in results:
            if not tensor.is_floating_point() and tensor.dtype != torch.bool:
                self._origins[id(tensor)] = Origin(inputs, unchanged, tensor)
        if name == "setitem" and not args[0].is_floating_point():
            self._origins[id(args[0])] = Origin(inputs, False, args[0])
