"""The range of every tensor in some runs, and which ranges a low type cannot hold."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.differences import MASKED
from engines.datatypes import datatype_name
from engines.graph.names import all_values
from engines.operators.traits import CASTS, MOVES, RESHAPES, op_of
from engines.reference.floats import finite_range, is_float, limits
from engines.rewrites.precision.lengths import Lengths
from engines.text import quote

# The huge numbers of a mask pass through these, and end at a Softmax or the like.
_CARRY_MASKS = MOVES | CASTS | {"Add", "Mul", "Neg", "Sub"}
# A backend may hold the squares, or the sum, that these compute on the way in the node's own type.
_SQUARING = frozenset({
    "GroupNormalization", "InstanceNormalization", "LRN", "LayerNormalization", "LpPool",
    "MeanVarianceNormalization", "RMSNormalization",
})  # fmt: skip
_ROOTING = frozenset({"GlobalLpPool", "ReduceL2"})
_EXPONENTIAL_SUMS = frozenset({"LogSoftmax", "ReduceLogSumExp", "Softmax"})  # Of terms up to 1.
_GUARDS = frozenset({"Add", "Clip", "Max", "Sum"})  # With an epsilon, these keep a tensor from 0.
_CARRY_SQUARES = RESHAPES | CASTS | _GUARDS | {"ReduceMean", "ReduceSum"}


class Trace:
    """An observer that notes the finite range of each float, in runs of one kind.

    Attributes:
        title: The inputs, for a message.
        headroom: How much further other inputs of this kind may go.
        inner: The largest number that each of some nodes computes on the way to its result.
        long_sums: The number of terms of each sum that has too many for a low type.
        grows: Whether a sum would be longer at the largest shapes than in the last run.
    """

    def __init__(self, title: str, headroom: float, lengths: Lengths) -> None:
        self.title, self.headroom, self._lengths = title, headroom, lengths
        self.ranges: dict[ir.Value, tuple[float, float]] = {}
        self.inner: dict[ir.Node, float] = {}
        self.long_sums: dict[ir.Node, int] = {}
        self._inputs: dict[ir.Value, Any] = {}
        self.seen: set[ir.Node] = set()
        self.grows = False

    def __call__(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self.seen.add(node)
        for value, array in zip(node.inputs, inputs, strict=True):
            # A loop reads the same input on every trip.
            if value and value.is_graph_input() and self._inputs.get(value) is not array:
                self._inputs[value] = array
                self._note(value, array)
        if op_of(node) != "Constant":
            for value, array in zip(node.outputs, results, strict=False):
                self._note(value, array)
        if inputs and is_float(inputs[0]) and not node.domain:
            self.grows |= self._lengths.growth(node, inputs) != 1
            if self._lengths.is_long(node, inputs):
                self.long_sums[node] = self._lengths.terms(node, inputs)
            if size := self._on_the_way(node, inputs):
                self.inner[node] = max(size, self.inner.get(node, 0))

    def size(self, value: ir.Value | None) -> float:
        return max(map(abs, self.ranges.get(value, (0, 0)))) if value else 0

    def _note(self, value: ir.Value, array: Any) -> None:
        if is_float(array) and (found := finite_range(array)):
            low, high = self.ranges.get(value, found)
            self.ranges[value] = min(low, found[0]), max(high, found[1])

    def _on_the_way(self, node: ir.Node, inputs: Sequence[Any]) -> float:
        op, given, made = op_of(node), self.size(node.inputs[0]), self.size(node.outputs[0])
        if op in _SQUARING:
            return given * given
        if op in _ROOTING:
            return made * made
        if op == "ReduceMean":
            return made * self._lengths.terms(node, inputs)
        if op in _EXPONENTIAL_SUMS:
            return self._lengths.terms(node, inputs)
        if op == "ReduceLogSum":
            return given * self._lengths.terms(node, inputs)
        if op == "LpNormalization" and inputs[0].size:
            powers = np.abs(inputs[0].astype(float)) ** node.attributes.get_int("p", 2)
            means = finite_range(np.asarray(powers.mean(node.attributes.get_int("axis", -1))))
            return means[1] * self._lengths.terms(node, inputs) if means else 0
        return 0


class Ranges:
    """Judges tensors by the constants of a model, and by each of `traces`."""

    def __init__(self, model: ir.Model, low: ir.DataType) -> None:
        self._name, self._limits = datatype_name(low.name), limits(low.numpy())
        self._largest = float(self._limits.max)
        self._end = f"{self._name} ends at {self._largest:.5g}"
        self._constants: dict[ir.Value, tuple[float, float]] = {}
        self._masks: dict[ir.Value, float] = {}
        self.traces: list[Trace] = []
        for value in all_values(model):
            if (tensor := _constant(value)) is not None and tensor.dtype.is_floating_point():
                may_overflow = tensor.dtype != low and is_float(array := tensor.numpy())
                self._constants[value] = (may_overflow and finite_range(array)) or (0, 0)
                # Either sign will do: `scores - (1 - mask) * 3.4e38` is a mask too.
                extreme = max(self._constants[value], key=abs)
                if abs(extreme) >= max(-MASKED, self._largest):
                    self._masks[value] = extreme
        self._spread_masks(model)
        self._epsilons = dict(self._find_epsilons(model))

    def has_seen(self, node: ir.Node) -> bool:
        return any(node in trace.seen for trace in self.traces)

    def trouble(self, node: ir.Node, values: Iterable[ir.Value]) -> str | None:
        """Why the low type cannot hold these tensors of the node, if it cannot."""
        if why := next(filter(None, map(self._trouble_with, values)), None):
            return why
        for trace in self.traces:
            if (size := trace.inner.get(node, 0)) * trace.headroom > self._largest:
                return f"the squares or sums inside it reach {size:.3g}{trace.title}: {self._end}"
        for trace in self.traces:
            if terms := trace.long_sums.get(node):
                return f"it adds up as many as {terms:,} numbers, and a sum in {self._name} stalls"
        return None

    def variances(self, nodes: Iterable[ir.Node]) -> dict[ir.Node, str]:
        """Those of the nodes that lead from a mean of overflowing squares to its root.

        Real text gives a few tokens values far beyond those of random ids. A mean of squares that
        happens to fit in the traces then overflows as its terms do.
        """
        squares: dict[ir.Value, ir.Value] = {}  # For each tensor, the square that it is made of.
        kept = {}
        for node in nodes:
            op = op_of(node)
            if square := next((squares[v] for v in node.inputs if v in squares), None):
                kept[node] = f"it reads a sum of {quote(square.name)}, whose terms can overflow"
                if op in _CARRY_SQUARES or (op == "Div" and node.inputs[1] not in squares):
                    squares[node.outputs[0]] = square
            terms = node.inputs[0] if op in ("ReduceMean", "ReduceSum") else None
            if terms and _is_power(terms) and any(self.overflows(terms, t) for t in self.traces):
                squares[node.outputs[0]] = terms
        return kept

    def overflows(self, value: ir.Value, trace: Trace) -> bool:
        return value not in self._constants and trace.size(value) * trace.headroom > self._largest

    def describe(self, value: ir.Value) -> str:
        for trace in self.traces:
            if value in trace.ranges:
                return _describe(value, trace.ranges[value]) + trace.title
        return f"{quote(value.name)} has no known range"

    def _trouble_with(self, value: ir.Value) -> str | None:
        # A tiny constant is most often a harmless bias. If it matters, the outputs will show it.
        if value in self._constants:
            if max(map(abs, found := self._constants[value])) > self._largest:
                return f"{_describe(value, found)}, and overflows: {self._end}"
            return None
        for trace in self.traces:
            if self.overflows(value, trace):
                verb = "overflows" if trace.size(value) > self._largest else "is close to overflow"
                seen = _describe(value, trace.ranges[value])
                return f"{seen}{trace.title}, and {verb}: {self._end}"
        if value in self._masks:
            mask = self._masks[value]
            return f"{quote(value.name)} can hold a mask's {mask:.3g}, and {self._end}"
        if value in self._epsilons:
            return (
                f"{quote(value.name)} is at times decided by an epsilon of "
                f"{self._epsilons[value]:.3g}, which is too small for {self._name}"
            )
        if (maker := value.producer()) and op_of(maker) == "Softmax":
            terms = max((trace.inner.get(maker, 0) for trace in self.traces), default=0)
            if terms > self._largest:
                return f"{quote(value.name)} shares 1 among {terms:,.0f} weights, which underflow"
        for trace in self.traces:
            if 0 < trace.size(value) < (smallest := float(self._limits.tiny)):
                return (
                    f"{_describe(value, trace.ranges[value])}{trace.title}, and underflows: "
                    f"{self._name} loses digits below {smallest:.3g}"
                )
        return None

    def _find_epsilons(self, model: ir.Model) -> Iterator[tuple[ir.Value, float]]:
        """What goes into and comes out of `log(x + 1e-10)` or `1 / (x + 1e-8)`.

        No trace may have made x zero. `x / (x + 1e-8)` is safe, since its numerator is 0 too.
        """
        for node in model.graph.all_nodes():
            is_inverse = op_of(node) == "Div" and node.inputs[0] in self._constants
            if not (is_inverse or op_of(node) in ("Log", "Reciprocal")):
                continue
            guarded = node.inputs[-1]
            if not (guarded and (guard := guarded.producer()) and op_of(guard) in _GUARDS):
                continue
            for _, size in (self._constants[v] for v in guard.inputs if v in self._constants):
                if 0 < size < float(self._limits.tiny):
                    yield guarded, size
                    if op_of(node) != "Log":
                        yield node.outputs[0], size

    def _spread_masks(self, model: ir.Model) -> None:
        """A trace with no padding in it never shows where a mask's numbers go."""
        for node in model.graph.all_nodes():
            if masks := [self._masks[v] for v in self._carried(node) if v in self._masks]:
                self._masks.update(dict.fromkeys(node.outputs, min(masks)))

    def _carried(self, node: ir.Node) -> Sequence[ir.Value | None]:
        """The inputs whose huge numbers reach the result. Those of a bound or a divisor do not."""
        if op_of(node) in ("Max", "Min"):
            return [value for value in node.inputs if value not in self._constants]
        if op_of(node) == "Div":
            return node.inputs[:1]
        return node.inputs if op_of(node) in _CARRY_MASKS else ()


def _is_power(value: ir.Value) -> bool:
    if (node := value.producer()) is None:
        return False
    return op_of(node) == "Pow" or (op_of(node) == "Mul" and node.inputs[0] is node.inputs[1])


def _describe(value: ir.Value, found: tuple[float, float]) -> str:
    return "{} ranges from {:.3g} to {:.3g}".format(quote(value.name), *found)


def _constant(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node and op_of(node) == "ConstantOfShape":
        return node.attributes.get_tensor("value")
    if node and "sparse_value" in node.attributes:
        return None
    return ir.convenience.get_const_tensor(value)
