"""Building an ONNX graph from arithmetic on its tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from sparkps.errors import LimitError
from sparkps.export.models import inexpressible
from sparkps.jit import Array

ONNX = "ONNX"
ROWS = "rows"  # the name of the first dimension
_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 4}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_IR_VERSION = 9
_MOST_BYTES = 2**31 - 2**20  # of the operators and constants, since protobuf ends at 2 GiB


class Tensor:
    """A value in a graph. Beside one, a Python float is a double, and an int is an int64."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """Return an operator's first output, with this tensor as its first input."""
        return self.graph.op(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.op("Div", other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.graph.op("Div", other, self)

    def __mod__(self, other: int) -> "Tensor":
        return self.op("Mod", other)

    def __floordiv__(self, other: int) -> "Tensor":
        return (self - self % other) / other

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __lt__(self, other: Any) -> "Tensor":
        return self.op("Less", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.op("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.op("Or", other)

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def equals(self, other: Any) -> "Tensor":
        """Return which values equal the other's."""
        return self.op("Equal", other)

    def is_nan(self) -> "Tensor":
        """Return which values are NaN."""
        return self.op("IsNaN")

    def choose(self, if_true: Any, if_false: Any) -> "Tensor":
        """Return one of two values for each of these booleans."""
        return self.op("Where", if_true, if_false)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        """Return the values in another type."""
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def column(self) -> "Tensor":
        """Return a list of values as a matrix of one column."""
        return self.op("Unsqueeze", [1])

    def flat(self) -> "Tensor":
        """Return all values as one list."""
        return self.op("Reshape", [-1])

    def columns(self, indices: Any) -> "Tensor":
        """Return some columns of a matrix, or one as a list."""
        return self.op("Gather", indices, axis=1)

    def sum(self) -> "Tensor":
        """Return the sum of each row of a matrix, as a column."""
        return self.op("ReduceSum", [1])

    def length(self) -> "Tensor":
        """Return the size of the first dimension, as a list of one."""
        return self.op("Shape", end=1)

    def then(self, *others: Any, axis: int = 0) -> "Tensor":
        """Return these values followed by others."""
        return self.op("Concat", *others, axis=axis)

    def rows_in(self, table: Array) -> "Tensor":
        """Return the rows of a constant table that these indices name."""
        return self.graph.op("Gather", table, self)

    def looked_up(self, codes: Mapping[Any, int], default: int) -> "Tensor":
        """Return each value's int64 code. The keys have the values' type, and there is at least one."""
        keys, values, other = (numpy_helper.from_array(_array(own)) for own in ([*codes], [*codes.values()], [default]))
        return self.op("LabelEncoder", keys_tensor=keys, values_tensor=values, default_tensor=other)

    def count_below(self, ascending: Array) -> "Tensor":
        """Return how many of some constants are less than each value, by a binary search."""
        steps = len(ascending).bit_length()
        beyond = np.inf if ascending.dtype.kind == "f" else np.iinfo(np.int64).max
        table = np.append(ascending, np.full(2**steps - len(ascending), beyond))
        counts = self.graph.op("Expand", 0, self.op("Shape"))
        for span in 2 ** np.arange(steps)[::-1]:
            counts += ((counts + (span - 1)).rows_in(table) < self).cast(np.int64) * span
        return counts

    def unless(self, invalid: "Tensor", message: str) -> "Tensor":
        """Return these doubles. If any is `invalid`, a run fails at an operator that has the message for its name."""
        return self + self.graph.op("Gather", [0.0], invalid.cast(np.int64), name=f"{message} ({self.name})")


class Graph:
    """A graph that is being built."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Any, onnx.TensorProto] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str], description: str) -> Tensor:
        """Return an input, which has `shape` after its rows. Several features may share it."""
        declared = _declared(name, dtype, shape, description)
        if self._inputs.setdefault(name, declared).type != declared.type:
            raise inexpressible(ONNX, f"that column {name!r} is read in two different types")
        return Tensor(self, name)

    def output(self, name: str, values: Tensor, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        """Make a tensor an output."""
        if name in self._inputs:
            raise inexpressible(ONNX, f"an input with the name of the output {name!r}", "rename that column")
        self._nodes.append(helper.make_node("Identity", [values.name], [name]))
        self._outputs.append(_declared(name, dtype, shape, ""))

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add an operator, and return its first output. An input that isn't a tensor becomes a constant."""
        names = [value.name if isinstance(value, Tensor) else self._constant(value) for value in inputs]
        output = f"/{operator}/{len(self._nodes)}"
        outputs = [output, f"{output}/counts"] if operator == "StringSplit" else [output]
        domain = _ML if operator in _ML_OPERATORS else None
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return Tensor(self, output)

    def serialized(self) -> bytes:
        """Return the graph as the content of a model's file, without what no output depends on."""
        needed = {output.name for output in self._outputs}
        nodes = []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants.values() if constant.name in needed]
        size = sum(node.ByteSize() for node in nodes) + sum(constant.ByteSize() for constant in constants)
        if size > _MOST_BYTES:
            raise LimitError(f"the model would take {size:,} bytes, and an ONNX file holds at most {_MOST_BYTES:,}")
        graph = helper.make_graph(nodes[::-1], "sparkps", list(self._inputs.values()), self._outputs, constants)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="sparkps")
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array = _array(value)
        key = array.dtype, array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"/constant/{len(self._constants)}")
        return str(self._constants[key].name)


def _array(value: Any) -> Array:
    """Return an array, with strings as objects. numpy's own type of strings would drop their trailing zeros."""
    is_text = isinstance(value[0] if isinstance(value, list) and value else value, str)
    return np.asarray(value, object if is_text else None)


def _declared(name: str, dtype: DTypeLike, shape: Sequence[int | str], description: str) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, [ROWS, *shape], description)
