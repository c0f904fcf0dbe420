"""The range of every tensor in a trace, and which ranges a low type cannot hold."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.graph.names import all_values
from engines.graph.topology import MOVES
from engines.reference.comparison import MASKED
from engines.reference.floats import finite_range, is_float, limits
from engines.text import quote

# Other inputs than those of the trace may go this much further.
_HEADROOM = 2
# The huge numbers of a mask pass through these, and end at a Softmax or the like.
_CARRY_MASKS = MOVES | {"Add", "Cast", "CastLike", "Mul", "Neg", "Sub"}


class Ranges:
    """An observer that notes the finite range of each float, starting with the constants."""

    def __init__(self, model: ir.Model, low: ir.DataType) -> None:
        self._name, self._limits = datatype_name(low.name), limits(low.numpy())
        self._ranges: dict[ir.Value, tuple[float, float]] = {}
        self._constants: set[ir.Value] = set()
        self._masks: dict[ir.Value, float] = {}
        self.seen: set[ir.Node] = set()
        for value in all_values(model):
            if (tensor := _constant(value)) is not None and tensor.dtype.is_floating_point():
                self._constants.add(value)
                self._note(value, tensor.numpy())
                # Either sign will do: `scores - (1 - mask) * 3.4e38` is a mask too.
                extreme = max(self._ranges.get(value, (0, 0)), key=abs)
                if abs(extreme) >= max(-MASKED, self._largest):
                    self._masks[value] = extreme
        self._spread_masks(model)

    def __call__(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self.seen.add(node)
        for value, array in zip(node.inputs, inputs, strict=True):
            if value and value.is_graph_input():
                self._note(value, array)
        for value, array in zip(node.outputs, results, strict=False):
            self._note(value, array)

    def trouble(self, value: ir.Value) -> str | None:
        """Why the low type cannot hold this tensor, if it cannot."""
        size = max(map(abs, self._ranges.get(value, (0, 0))))
        end = f"{self._name} ends at {self._largest:.5g}"
        if size * (1 if value in self._constants else _HEADROOM) > self._largest:
            verb = "overflows" if size > self._largest else "is close to overflow"
            return f"{self.describe(value)}, and {verb}: {end}"
        if value in self._masks:
            return f"{quote(value.name)} can hold a mask's {self._masks[value]:.3g}, and {end}"
        # A tiny constant is most often a harmless bias. If it matters, the outputs will show it.
        if 0 < size < (smallest := float(self._limits.tiny)) and value not in self._constants:
            return (
                f"{self.describe(value)}, and underflows: {self._name} loses digits below "
                f"{smallest:.3g}"
            )
        return None

    def describe(self, value: ir.Value) -> str:
        if value not in self._ranges:
            return f"{quote(value.name)} has no known range"
        return "{} ranges from {:.3g} to {:.3g}".format(quote(value.name), *self._ranges[value])

    @property
    def _largest(self) -> float:
        return float(self._limits.max)

    def _note(self, value: ir.Value, array: Any) -> None:
        if is_float(array) and (found := finite_range(array)):
            low, high = self._ranges.get(value, found)
            self._ranges[value] = min(low, found[0]), max(high, found[1])

    def _spread_masks(self, model: ir.Model) -> None:
        """A trace with no padding in it never shows where a mask's numbers go."""
        for node in model.graph.all_nodes():
            if masks := [self._masks[v] for v in self._carried(node) if v in self._masks]:
                self._masks.update(dict.fromkeys(node.outputs, min(masks)))

    def _carried(self, node: ir.Node) -> Sequence[ir.Value | None]:
        """The inputs whose huge numbers reach the result. Those of a bound or a divisor do not."""
        if node.op_type in ("Max", "Min"):
            return [value for value in node.inputs if value not in self._constants]
        if node.op_type == "Div":
            return node.inputs[:1]
        return node.inputs if node.op_type in _CARRY_MASKS else ()


def _constant(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node and node.op_type == "ConstantOfShape":
        return node.attributes.get_tensor("value")
    if node and "sparse_value" in node.attributes:
        return None
    return ir.convenience.get_const_tensor(value)
