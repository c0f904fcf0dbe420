"""What a lowering sees of a node, and how it writes standard operators at the model's opset."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.rules import Dim, Facts
from engines.text import quote

Maybe: TypeAlias = ir.Value | None
# A number or a list stands for a constant in INT64.
Operand: TypeAlias = ir.Value | Array | int | Sequence[int] | None

# The opset from which an operator takes its axes as an input, if that is not 18.
_AXES_BECAME_INPUT = {"ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}


class Inexact(Exception):
    """The node has no exact lowering. The text continues a sentence after "because"."""


class Unknown(Inexact):
    """A fact is missing, which the lowering of another node may yet bring."""


class Site:
    """One node. What is added here stands before it, and is named after it."""

    def __init__(self, node: ir.Node, facts: Facts, names: Names, opset: int) -> None:
        self.node, self.facts, self.opset = node, facts, opset
        self._patch = Patch(node, names)
        self._made: list[ir.Value] = []

    def dtype(self, *alike: Maybe) -> ir.DataType:
        """The type that these tensors share."""
        for value in filter(None, alike):
            if dtype := self.facts[value].dtype or (value.const_value and value.const_value.dtype):
                return dtype
        raise Unknown(f"the type of {_named(alike[0])} is unknown")

    def shape(self, value: ir.Value) -> "tuple[Dim | None, ...]":
        if (shape := self.facts[value].shape) is None:
            raise Unknown(f"the rank of {_named(value)} is unknown")
        return shape

    def rank(self, value: ir.Value) -> int:
        return len(self.shape(value))

    def size(self, value: ir.Value, axis: int) -> int:
        if not isinstance(size := self.shape(value)[axis], int):
            raise Unknown(f"axis {axis} of {_named(value)} has no fixed size")
        return size

    def stored(self, value: ir.Value) -> ir.TensorProtocol:
        if (tensor := ir.convenience.get_const_tensor(value)) is None:
            raise Inexact(f"{_named(value)} is not a constant")
        return tensor

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(
        self, outputs: int, op_type: str, *inputs: Operand, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        while values and values[-1] is None:
            values.pop()
        node = ir.node(op_type, values, attributes, num_outputs=outputs)
        self._patch.adopt(node)
        self._made += node.outputs
        return node.outputs

    def constant(self, data: Array | int | Sequence[int]) -> ir.Value:
        array = data if isinstance(data, np.ndarray) else np.array(data, np.int64)
        self._made.append(self._patch.constant(array))
        return self._made[-1]

    def number(self, number: float, dtype: ir.DataType) -> ir.Value:
        return self.constant(np.array(number, dtype.numpy()))

    def weight(
        self, dtype: ir.DataType, shape: Sequence[int], compute: Callable[[], Array]
    ) -> ir.Value:
        """A weight that is computed only when somebody reads it."""

        def tensor() -> ir.TensorProtocol:
            return ir.tensor(np.ascontiguousarray(compute(), dtype.numpy()).reshape(shape))

        self._made.append(self._patch.constant(ir.LazyTensor(tensor, dtype, ir.Shape(shape))))
        return self._made[-1]

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return x if self.facts[x].dtype == dtype else self.op("Cast", x, to=int(dtype))

    def plus(self, x: ir.Value, *others: Maybe) -> ir.Value:
        for other in filter(None, others):
            x = self.op("Add", x, other)
        return x

    def times(self, x: ir.Value, factor: float, dtype: ir.DataType) -> ir.Value:
        return x if factor == 1 else self.op("Mul", x, self.number(factor, dtype))

    def along(self, op_type: str, x: ir.Value, *axes: int, **attributes: Any) -> ir.Value:
        """A reduction, a Squeeze or an Unsqueeze."""
        if self.opset >= _AXES_BECAME_INPUT.get(op_type, 18):
            return self.op(op_type, x, axes, **attributes)
        return self.op(op_type, x, axes=list(axes), **attributes)

    def cut(self, x: ir.Value, axis: int, *sizes: int) -> list[ir.Value]:
        """The first parts of an axis, with these sizes."""
        ends = np.cumsum(sizes).tolist()
        spans = zip([0, *ends], ends, strict=False)
        return [self.op("Slice", x, [start], [end], [axis]) for start, end in spans]

    def length(self, x: ir.Value, axis: int) -> ir.Value:
        """The size of an axis at run time, as a scalar."""
        return self.op("Gather", self.op("Shape", x), axis)

    def count_to(self, end: ir.Value) -> ir.Value:
        return self.op("Range", 0, end, 1)

    def finish(self, results: Sequence[Maybe]) -> None:
        """Put these in the place of the node's outputs, and drop whatever nothing reads."""
        inputs, made = self.node.inputs, set(self._made)
        # A result takes its output's name, so it must be a new tensor that a node computes.
        own = [
            x if x is None or (x in made and x.producer()) else self.op("Identity", x)
            for x in results
        ]
        self._patch.replace(*own)
        prune([*self._made, *inputs])

    def abandon(self) -> None:
        prune(self._made)


def _named(value: Maybe) -> str:
    return quote(value.name if value else "")
